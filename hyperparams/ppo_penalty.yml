# Settings for PPOPenalty. An entry marked "tuned" was chosen on seeds 100 and up, in a few trials;
# "untuned" was measured but not searched; "untested" was never trained. docs/results.md has the scores.

# untested
default: &default
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 1000000
  normalize: true
  n_steps: 256
  batch_size: 64
  learning_rate: lin_0.0005
  target_kl: lin_0.02

# untuned, and only tried briefly
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 10000000
  n_envs: 8
  n_steps: 128
  batch_size: 256
  n_epochs: 4
  learning_rate: lin_0.00025
  ent_coef: 0.01
  target_kl: lin_0.003
  early_stop_kl: 0.01  # a new CNN hardly moves, so β is near its floor when it starts to learn

# tuned: 11 of 12 tuning seeds end at 500. The other ends at 378.
CartPole-v1:
  <<: *default
  n_timesteps: 60000
  batch_size: 256
  learning_rate: lin_0.001
  target_kl: lin_0.005

# tuned
Acrobot-v1:
  <<: *default
  n_timesteps: 150000
  batch_size: 128
  learning_rate: lin_0.001

# tuned
Pendulum-v1:
  <<: *default
  n_timesteps: 200000
  n_steps: 400
  batch_size: 200
  gamma: 0.95
  gae_lambda: 0.9
  learning_rate: lin_0.001
  target_kl: lin_0.015

# untested
MountainCar-v0:
  <<: *default
  gae_lambda: 0.98

# untuned
MountainCarContinuous-v0:
  <<: *default
  n_timesteps: 100000
  use_sde: true
  policy_kwargs: dict(log_std_init=-1)

# untuned
LunarLander-v3:
  <<: *default
  n_timesteps: 300000
  n_steps: 512
  batch_size: 128
  gamma: 0.999
  gae_lambda: 0.98
  learning_rate: lin_0.001
  target_kl: lin_0.03

# untested
Ant-v5: &mujoco
  <<: *default
  batch_size: 128
  learning_rate: lin_0.0006
  target_kl: lin_0.04
  policy_kwargs: "dict(log_std_init=-0.5)"
Ant-v4: *mujoco

# untuned on v5, untested on v4
HalfCheetah-v5: &halfcheetah
  <<: *mujoco
  gamma: 0.98
  gae_lambda: 0.92
  policy_kwargs: "dict(log_std_init=-1, activation_fn=nn.ReLU)"
HalfCheetah-v4: *halfcheetah

# tuned on v5, untested on v4
Hopper-v5: &hopper
  <<: *mujoco
  batch_size: 256
  learning_rate: lin_0.001
  target_kl: lin_0.03
  policy_kwargs: "dict(log_std_init=-0.3)"
Hopper-v4: *hopper

# tuned on v5, untested on v4
Walker2d-v5: &walker2d
  <<: *mujoco
  batch_size: 256
  learning_rate: lin_0.001
  target_kl: lin_0.06
  policy_kwargs: "dict(log_std_init=-1)"
Walker2d-v4: *walker2d

# untested
Swimmer-v5: &swimmer
  <<: *mujoco
  gamma: 0.9999
Swimmer-v4: *swimmer

# untested
Humanoid-v4: *mujoco
Humanoid-v5: *mujoco
HumanoidStandup-v4: *mujoco
HumanoidStandup-v5: *mujoco
InvertedDoublePendulum-v4: *mujoco
InvertedDoublePendulum-v5: *mujoco
InvertedPendulum-v4: *mujoco
InvertedPendulum-v5: *mujoco
Reacher-v4: *mujoco
Reacher-v5: *mujoco
