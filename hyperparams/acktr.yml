# Settings for ACKTR. docs/results.md has the scores. A -v4 entry is an alias of the -v5 one, which was trained.

default:
  <<: &shared  # the tuned entries all start from this
    policy: MlpPolicy
    n_envs: 8
    n_timesteps: 1000000
    norm_obs: true
    norm_reward: true
    n_steps: 100
    gae_lambda: 0.95
    ent_coef: 0.0
    kfac_clip: lin_0.01
    kfac_decay: 0.8
    kfac_update: 2
    normalize_advantage: true
  norm_action: true

# Only tried briefly.
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  norm_reward: false  # the wrapper clips them
  n_timesteps: 10000000
  n_envs: 32
  learning_rate: lin_0.25
  momentum: 0.9
  kfac_decay: 0.99
  # Stable Baselines 2's 0.001 and 1, converted as in docs/trpo.md
  kfac_clip: 0.0005
  vf_fisher_coef: 2.0

CartPole-v1:
  <<: *shared
  n_timesteps: 80000
  n_steps: 50

Acrobot-v1:
  <<: *shared
  n_timesteps: 150000

Pendulum-v1:
  <<: *shared
  n_timesteps: 200000
  gamma: 0.95
  gae_lambda: 0.9

# Random actions find the goal most often at full throttle, so σ starts far wider than the actions' range.
MountainCarContinuous-v0:
  <<: *shared
  n_envs: 32
  n_timesteps: 500000
  n_steps: 50
  gamma: 0.995
  policy_kwargs: dict(log_std_init=1.5)

LunarLander-v3:
  <<: *shared
  n_envs: 16
  n_timesteps: 995000
  n_steps: 50
  gamma: 0.995
  gae_lambda: 0.9
  ent_coef: 0.002
  kfac_clip: lin_0.005
  policy_kwargs: dict(activation_fn=nn.ReLU)

HalfCheetah-v5: &halfcheetah
  <<: *shared
  n_steps: 128
  gamma: 0.98
  gae_lambda: 0.9
  kfac_clip: lin_0.02
  policy_kwargs: dict(log_std_init=-1.4,activation_fn=nn.ReLU,net_arch=dict(pi=[64,64],vf=[128,128]))
HalfCheetah-v4: *halfcheetah

Hopper-v5: &hopper
  <<: *shared
  n_steps: 256
  gamma: 0.993
  kfac_clip: lin_0.04
  policy_kwargs: "dict(log_std_init=-0.5)"
Hopper-v4: *hopper

Walker2d-v5: &walker2d
  <<: *shared
  n_steps: 256
  gamma: 0.99
  kfac_clip: lin_0.04
  policy_kwargs: "dict(log_std_init=-0.5)"
Walker2d-v4: *walker2d
