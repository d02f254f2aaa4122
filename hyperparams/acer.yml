# Untested: the class's defaults, normalised.
default: &default
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 1000000
  normalize: true
  learning_rate: lin_1e-3

# Untested beyond a short run. The buffer takes 2.4 GB.
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  n_envs: 16
  n_timesteps: 10000000
  learning_rate: lin_3e-4
  buffer_size: 80000
  learning_starts: 10000

# Tuned.
CartPole-v1:
  <<: *default
  n_timesteps: 100000

# Tuned.
Acrobot-v1:
  <<: *default
  n_timesteps: 150000
  ent_coef: 0.0

# Tuned.
Pendulum-v1:
  <<: *default
  n_timesteps: 80000
  n_steps: 10
  gamma: 0.95
  learning_rate: lin_3e-3
  delta: 0.1
  policy_kwargs: dict(log_std_init=-0.2)

# Untested.
MountainCar-v0:
  <<: *default
  ent_coef: 0.0

# Untested.
MountainCarContinuous-v0:
  <<: *default
  n_timesteps: 300000
  policy_kwargs: dict(log_std_init=0.0)
