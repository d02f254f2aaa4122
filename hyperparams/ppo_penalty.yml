# Settings for PPOPenalty. docs/results.md has the scores. A -v4 entry is an alias of the -v5 one, which was trained.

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
  target_kl: lin_0.04_to_0.005
  recompute_advantage: true
  ent_coef: 0.01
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
  batch_size: 256
  n_epochs: 4
  learning_rate: lin_0.00025
  ent_coef: 0.01
  target_kl: lin_0.003
  early_stop_kl: 0.01  # a new CNN hardly moves, so β is near its floor when it starts to learn

CartPole-v1:
  <<: &shared  # the tuned entries all start from this
    policy: MlpPolicy
    n_envs: 8
    n_timesteps: 1000000
    norm_obs: true
    norm_reward: true
    n_steps: 256
    batch_size: 64
    learning_rate: lin_0.0005
    target_kl: lin_0.02
  n_timesteps: 100000
  batch_size: 256
  learning_rate: lin_0.001
  target_kl: lin_0.005
  normalize_advantage: false  # once no episode fails the advantages are noise, which this would scale up

Acrobot-v1:
  <<: *shared
  n_timesteps: 150000
  batch_size: 128
  learning_rate: lin_0.001

Pendulum-v1:
  <<: *shared
  n_timesteps: 200000
  n_steps: 400
  batch_size: 200
  gamma: 0.95
  gae_lambda: 0.9
  learning_rate: lin_0.001
  target_kl: lin_0.015

MountainCarContinuous-v0:
  <<: *shared
  n_timesteps: 100000
  use_sde: true
  policy_kwargs: dict(log_std_init=-1)

HalfCheetah-v5: &halfcheetah
  <<: *shared
  n_steps: 512
  batch_size: 128
  n_epochs: 10
  gamma: 0.98
  gae_lambda: 0.9
  learning_rate: lin_0.0006
  target_kl: lin_0.08
  ent_coef: 0.005
  recompute_advantage: true
  policy_kwargs: dict(log_std_init=-1.0,activation_fn=nn.ReLU,net_arch=dict(pi=[64,64],vf=[128,128]))
HalfCheetah-v4: *halfcheetah

Walker2d-v5: &walker2d
  <<: *shared
  n_steps: 512
  batch_size: 256
  n_epochs: 10
  gamma: 0.99
  learning_rate: lin_0.0006
  target_kl: lin_0.04
  recompute_advantage: true
  policy_kwargs: dict(log_std_init=-0.8,activation_fn=nn.Tanh,net_arch=dict(pi=[64,64],vf=[128,128]))
Walker2d-v4: *walker2d

Ant-v5: &ant
  <<: *shared
  n_steps: 128
  batch_size: 256
  n_epochs: 6
  gamma: 0.98
  gae_lambda: 0.9
  learning_rate: lin_0.0004
  target_kl: lin_0.06
  recompute_advantage: true
  policy_kwargs: dict(log_std_init=-1.2,activation_fn=nn.Tanh,net_arch=dict(pi=[64,64],vf=[128,128]))
Ant-v4: *ant

Swimmer-v5: &swimmer
  <<: *shared
  n_steps: 500
  batch_size: 500
  n_epochs: 6
  gamma: 0.9999
  gae_lambda: 0.995
  learning_rate: lin_0.001
  target_kl: lin_0.04
  policy_kwargs: dict(log_std_init=0)
Swimmer-v4: *swimmer

Humanoid-v5: &humanoid
  <<: *shared
  n_steps: 64
  batch_size: 512
  n_epochs: 4
  gamma: 0.98
  gae_lambda: 0.9
  target_kl: lin_0.1
  recompute_advantage: true
  policy_kwargs: dict(log_std_init=-1.9,activation_fn=nn.Tanh,net_arch=dict(pi=[64,64],vf=[128,128]))
Humanoid-v4: *humanoid
