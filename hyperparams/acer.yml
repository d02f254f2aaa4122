# Settings for ACER. docs/results.md has the scores. A -v4 entry is an alias of the -v5 one, which was trained.

# For an env that has no entry: see docs/defaults.md.
default:
  policy: MlpPolicy
  n_envs: 16
  n_timesteps: 1000000
  norm_obs: true
  norm_reward: true
  norm_action: true
  n_steps: 8
  n_replay_segments: 32
  replay_ratio: 2
  buffer_size: 100000
  learning_rate: lin_0.002
  alpha: 0.995
  correction_term: 1
  n_sdn_samples: 2
  use_q_opc: false
  ent_coef: lin_0.035
  bound_coef: 0.1
  policy_kwargs: dict(activation_fn=nn.ReLU,log_std_init=-0.35)

# Trained on Pong: see docs/acer.md. The buffer takes 1.6 GB.
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  norm_reward: false  # the wrapper clips them
  n_envs: 16
  n_timesteps: 10000000
  n_steps: 10
  learning_rate: lin_4e-4
  buffer_size: 50000
  learning_starts: 10000

CartPole-v1:
  <<: &shared  # the tuned entries all start from this
    policy: MlpPolicy
    n_envs: 8
    n_timesteps: 1000000
    norm_obs: true
    norm_reward: true
    learning_rate: lin_1e-3
  n_timesteps: 100000

Acrobot-v1:
  <<: *shared
  n_timesteps: 150000
  ent_coef: 0.0

Pendulum-v1:
  <<: *shared
  n_timesteps: 80000
  n_steps: 10
  gamma: 0.95
  learning_rate: lin_3e-3
  delta: 0.1
  policy_kwargs: dict(log_std_init=-0.2)

# Random actions find the goal most often at full throttle, so σ is far wider than the actions' range.
MountainCarContinuous-v0:
  <<: *shared
  n_envs: 32
  n_timesteps: 600000
  n_steps: 50
  gamma: 0.995
  replay_ratio: 2
  learning_rate: lin_5e-4
  policy_kwargs: dict(log_std_init=1.5, activation_fn=nn.Tanh)

HalfCheetah-v5: &half_cheetah
  <<: *shared
  n_envs: 16
  n_steps: 8
  gamma: 0.98
  alpha: 0.995
  buffer_size: 200000
  correction_term: 2
  delta: 0.3
  n_replay_segments: 24
  n_sdn_samples: 2
  replay_ratio: 6
  use_q_opc: false
  policy_kwargs: dict(log_std_init=-0.9,activation_fn=nn.Tanh,net_arch=[128,128],advantage_arch=[64,64])
HalfCheetah-v4: *half_cheetah

CartPoleNoVel-v1: &memory
  <<: *shared
  policy: MlpLstmPolicy
  n_timesteps: 200000
  learning_rate: lin_3e-3
  buffer_size: 20000
  policy_kwargs: dict(lstm_hidden_size=32, net_arch=[64])

PendulumNoVel-v1:
  <<: *memory
  n_envs: 16
  n_timesteps: 290000
  n_steps: 10
  gamma: 0.92
  delta: 0.1
  policy_kwargs: dict(lstm_hidden_size=32, net_arch=[64], log_std_init=0.2)
