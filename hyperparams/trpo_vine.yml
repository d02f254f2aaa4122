# Settings for VineTRPO. docs/results.md has the scores.

default:
  <<: &shared  # the tuned entries all start from this
    policy: MlpPolicy
    n_envs: 8
    n_timesteps: 1000000
    norm_obs: true
    norm_reward: true
    n_steps: 256
    target_kl: lin_0.04
    n_branch_states: 256
    n_branches: 4
    branch_length: 8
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
  n_branch_states: 64
  target_kl: 0.001
  n_critic_updates: 3
  learning_rate: 0.0003
  policy_kwargs: dict(share_features_extractor=False)

CartPole-v1:
  <<: *shared
  n_timesteps: 150000
  n_steps: 128
  n_branch_states: 128
  target_kl: lin_0.02

Acrobot-v1:
  <<: *shared
  n_timesteps: 400000
  branch_length: 4

Pendulum-v1:
  <<: *shared
  n_timesteps: 300000
  n_steps: 200
  gamma: 0.9
  n_branches: 2

# Few, long branches: each restore plays its episode again, and short branches inherit the critic's errors.
LunarLander-v3:
  <<: *shared
  n_timesteps: 4970000
  n_steps: 1024
  gae_lambda: 0.98
  target_kl: lin_0.05
  n_branch_states: 128
  branch_length: 32
