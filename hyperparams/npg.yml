# Settings for NPG. docs/results.md has the scores. A -v4 entry is an alias of the -v5 one, which was trained.

default:
  <<: &shared  # the tuned entries all start from this
    policy: MlpPolicy
    n_envs: 8
    n_timesteps: 1000000
    norm_obs: true
    norm_reward: true
    n_steps: 256
    target_kl: lin_0.04
  norm_action: true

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
  cg_damping: 0.1  # nothing checks NPG's steps, and with less they overshoot
  n_critic_updates: 3
  sub_sampling_factor: 4
  learning_rate: 0.0003
  # Fitting the critic never moves the policy, so it would not train a shared CNN.
  policy_kwargs: dict(share_features_extractor=False)

CartPole-v1:
  <<: *shared
  n_timesteps: 60000
  n_steps: 128
  target_kl: lin_0.02

Acrobot-v1:
  <<: *shared
  n_timesteps: 150000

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

LunarLander-v3:
  <<: *shared
  n_envs: 16
  n_timesteps: 995000
  gamma: 0.99
  gae_lambda: 0.95
  cg_damping: 1.0
  n_critic_updates: 5

HalfCheetah-v5: &halfcheetah
  <<: *shared
  n_steps: 512
  cg_max_steps: 20
  gamma: 0.98
  gae_lambda: 0.92
  target_kl: lin_0.12
  policy_kwargs: "dict(log_std_init=-0.5, activation_fn=nn.ReLU)"
HalfCheetah-v4: *halfcheetah
