# untested
default: &default
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 1000000
  normalize: true

# untested
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  n_envs: 16
  n_timesteps: 10000000

# untested
CartPole-v1:
  <<: *default
  n_timesteps: 100000

# untested
Pendulum-v1:
  <<: *default
  n_timesteps: 200000
  gamma: 0.95
