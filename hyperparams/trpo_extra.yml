# Settings for TRPO. docs/results.md has the scores. A -v4 entry is an alias of the -v5 one, which was trained.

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
  gamma: 0.995
  learning_rate: lin_0.002
  n_critic_updates: 6
  target_kl: lin_0.05
  ent_coef: 0.015
  bound_coef: 0.1
  policy_kwargs: dict(activation_fn=nn.ReLU,net_arch=dict(pi=[64,64],vf=[128,128]))

# Only tried briefly.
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

CartPole-v1:
  <<: &shared  # the tuned entries all start from this
    policy: MlpPolicy
    n_envs: 8
    n_timesteps: 1000000
    norm_obs: true
    norm_reward: true
    n_steps: 256
    target_kl: lin_0.04
  n_timesteps: 60000
  n_steps: 128
  target_kl: lin_0.02

Acrobot-v1:
  <<: *shared
  n_timesteps: 150000

# With larger steps on shorter rollouts, some seeds collapse.
Pendulum-v1:
  <<: *shared
  n_timesteps: 200000
  n_steps: 400
  gamma: 0.95
  gae_lambda: 0.9
  target_kl: lin_0.025

MountainCarContinuous-v0:
  <<: *shared
  n_timesteps: 100000
  use_sde: true
  policy_kwargs: dict(log_std_init=-1)

HalfCheetah-v5: &halfcheetah
  <<: *shared
  batch_size: 256
  gamma: 0.98
  gae_lambda: 0.9
  target_kl: lin_0.1
  cg_damping: 0.3
  cg_max_steps: 20
  n_critic_updates: 8
  policy_kwargs: dict(log_std_init=-1.0,activation_fn=nn.ReLU,net_arch=dict(pi=[64,64],vf=[128,128]))
HalfCheetah-v4: *halfcheetah

Ant-v5: &ant
  <<: *shared
  n_steps: 128
  batch_size: 256
  gamma: 0.98
  gae_lambda: 0.85
  target_kl: lin_0.15
  cg_damping: 10
  cg_max_steps: 5
  n_critic_updates: 4
  policy_kwargs: dict(log_std_init=-1.3,activation_fn=nn.Tanh,net_arch=dict(pi=[64,64],vf=[128,128]))
Ant-v4: *ant

Swimmer-v5: &swimmer
  <<: *shared
  n_steps: 500
  batch_size: 500
  gamma: 0.9999
  gae_lambda: 0.995
  cg_damping: 1
  cg_max_steps: 10
  n_critic_updates: 5
  policy_kwargs: dict(log_std_init=0)
Swimmer-v4: *swimmer

# With rollouts of 128 steps, some seeds stall below 1000.
Humanoid-v5: &humanoid
  <<: *shared
  n_steps: 384
  batch_size: 256
  gamma: 0.99
  gae_lambda: 0.9
  target_kl: lin_0.45
  cg_damping: 3
  cg_max_steps: 12
  n_critic_updates: 6
  policy_kwargs: dict(log_std_init=-0.9,activation_fn=nn.Tanh,net_arch=dict(pi=[128,128],vf=[128,128]))
Humanoid-v4: *humanoid

CartPoleNoVel-v1: &memory
  <<: *shared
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

PendulumNoVel-v1:
  <<: *memory
  n_steps: 200
  gae_lambda: 0.9
  target_kl: lin_0.05
  cg_damping: 0.03
  batch_size: 256
  n_critic_updates: 8
  policy_kwargs: "dict(lstm_hidden_size=32, net_arch=[32], log_std_init=0.7)"
