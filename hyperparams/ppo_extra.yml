# Settings for PPO. An env that has no entry here gets its entry in RL Zoo's ppo.yml, and so does Atari.
# docs/results.md has the scores.

# For an env that has no entry: see docs/defaults.md.
default:
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 1000000
  norm_obs: true
  norm_reward: true
  norm_action: true
  n_steps: 512
  batch_size: 256
  n_epochs: 8
  gamma: 0.995
  learning_rate: lin_0.0015
  clip_range: 0.25
  ent_coef: 0.01
  bound_coef: 0.1
  policy_kwargs: dict(activation_fn=nn.ReLU,net_arch=dict(pi=[64,64],vf=[128,128]))

InvertedDoublePendulum-v5: &mujoco
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 1000000
  norm_obs: true
  norm_reward: true
  n_steps: 256
  batch_size: 128
  learning_rate: lin_0.0005
  policy_kwargs: "dict(log_std_init=-0.5)"

# Aliases of that entry, not trained on these tasks.
Ant-v5: *mujoco
HalfCheetah-v5: *mujoco
Hopper-v5: *mujoco
Humanoid-v5: *mujoco
HumanoidStandup-v5: *mujoco
InvertedPendulum-v5: *mujoco
Pusher-v5: *mujoco
Reacher-v5: *mujoco
Swimmer-v5: *mujoco
Walker2d-v5: *mujoco

# With Zoo's entry, some seeds never reach the goal.
MountainCarContinuous-v0:
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 100000
  norm_obs: true
  norm_reward: true
  n_steps: 256
  learning_rate: lin_0.0005
  use_sde: true
  policy_kwargs: dict(log_std_init=-1)

CartPoleNoVel-v1:
  policy: MlpLstmPolicy
  n_envs: 16
  n_timesteps: 250000
  norm_obs: true
  norm_reward: true
  n_steps: 64
  batch_size: 256
  n_epochs: 6
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate: lin_0.002
  clip_range: lin_0.2
  sequence_length: 16
  policy_kwargs: "dict(lstm_hidden_size=32, net_arch=[32])"

PendulumNoVel-v1:
  policy: MlpLstmPolicy
  n_envs: 8
  n_timesteps: 200000
  norm_obs: true
  norm_reward: true
  n_steps: 512
  batch_size: 256
  n_epochs: 10
  gamma: 0.9
  gae_lambda: 0.95
  learning_rate: lin_0.002
  clip_range: 0.2
  use_sde: true
  sde_sample_freq: 4
  sequence_length: 16
  policy_kwargs: "dict(lstm_hidden_size=64, net_arch=[64], activation_fn=nn.ReLU, ortho_init=False)"
