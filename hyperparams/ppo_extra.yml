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

HalfCheetah-v5:
  <<: &mujoco  # the MuJoCo entries all start from this
    policy: MlpPolicy
    n_envs: 8
    n_timesteps: 1000000
    norm_obs: true
    norm_reward: true
    gamma: 0.98
    gae_lambda: 0.9
  n_steps: 512
  batch_size: 128
  learning_rate: lin_0.0006
  clip_range: 0.25
  ent_coef: 0.003
  policy_kwargs: dict(log_std_init=-1.0,activation_fn=nn.ReLU,net_arch=dict(pi=[64,64],vf=[128,128]))

Ant-v5:
  <<: *mujoco
  n_steps: 128
  batch_size: 256
  n_epochs: 6
  learning_rate: lin_0.0004
  policy_kwargs: dict(log_std_init=-1.2,net_arch=dict(pi=[64,64],vf=[128,128]))

Swimmer-v5:
  <<: *mujoco
  n_steps: 500
  batch_size: 500
  n_epochs: 6
  gamma: 0.9999
  gae_lambda: 0.995
  learning_rate: lin_0.001

Humanoid-v5:
  <<: *mujoco
  n_steps: 128
  batch_size: 512
  n_epochs: 8
  learning_rate: lin_0.0003
  clip_range: 0.4
  policy_kwargs: dict(log_std_init=-1.9,net_arch=dict(pi=[64,64],vf=[128,128]))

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
