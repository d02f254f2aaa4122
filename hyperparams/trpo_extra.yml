# Settings for TRPO. An entry marked "tuned" was chosen on seeds 100 and up, in a few trials;
# "untuned" was measured but not searched; "untested" was never trained. docs/results.md has the scores.

# untested
default: &default
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 1000000
  normalize: true
  n_steps: 256
  target_kl: lin_0.04

# untuned, and only tried briefly
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 10000000
  n_envs: 8
  n_steps: 128
  target_kl: 0.001
  cg_max_steps: 10
  cg_damping: 0.001
  n_critic_updates: 3
  sub_sampling_factor: 4
  learning_rate: 0.0003
  # Fitting the critic never moves the policy, so it would not train a shared CNN.
  policy_kwargs: dict(share_features_extractor=False)

# tuned
CartPole-v1:
  <<: *default
  n_timesteps: 60000
  n_steps: 128
  target_kl: lin_0.02

# tuned
Acrobot-v1:
  <<: *default
  n_timesteps: 150000

# tuned
Pendulum-v1:
  <<: *default
  n_timesteps: 200000
  n_steps: 200
  gamma: 0.9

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

# tuned
LunarLander-v3:
  <<: *default
  n_timesteps: 995000
  n_steps: 512
  gae_lambda: 0.98

# untested
Ant-v5: &mujoco
  <<: *default
  n_steps: 512
  cg_max_steps: 20
  target_kl: lin_0.08
  policy_kwargs: "dict(log_std_init=-0.5)"
Ant-v4: *mujoco

# untuned on v5, untested on v4
HalfCheetah-v5: &halfcheetah
  <<: *mujoco
  gamma: 0.98
  gae_lambda: 0.92
  target_kl: lin_0.12
  policy_kwargs: "dict(log_std_init=-0.5, activation_fn=nn.ReLU)"
HalfCheetah-v4: *halfcheetah

# tuned on v5, untested on v4
Hopper-v5: &hopper
  <<: *mujoco
  gamma: 0.993
  target_kl: lin_0.09
Hopper-v4: *hopper

# tuned on v5, untested on v4
Walker2d-v5: &walker2d
  <<: *mujoco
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

# tuned
CartPoleNoVel-v1: &memory
  <<: *default
  policy: MlpLstmPolicy
  n_envs: 16
  n_timesteps: 290000
  n_steps: 128
  gamma: 0.99
  gae_lambda: 0.95
  target_kl: lin_0.03
  cg_max_steps: 10
  cg_damping: 0.001
  batch_size: 512
  n_critic_updates: 4
  learning_rate: 0.003
  sequence_length: 16
  policy_kwargs: "dict(lstm_hidden_size=32, net_arch=[32])"

# tuned
PendulumNoVel-v1:
  <<: *memory
  n_steps: 200
  gae_lambda: 0.9
  target_kl: lin_0.05
  cg_damping: 0.03
  batch_size: 256
  n_critic_updates: 8
  policy_kwargs: "dict(lstm_hidden_size=32, net_arch=[32], log_std_init=0.7)"
