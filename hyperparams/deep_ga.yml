# Settings for DeepGA. docs/results.md has the scores. A -v4 entry is an alias of the -v5 one, which was trained.
# A VecEnv steps all its envs, so keep the episodes of each stage of a generation a multiple of n_envs.

default:
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 5000000
  norm_obs: true
  mutation_std: lin_0.05
  max_episode_steps: 10000

# Only tried briefly, with a small population: the settings of Such et al. 2017.
# Fitness must be the whole game's score, unclipped.
atari:
  policy: CnnPolicy
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper:
        terminal_on_life_loss: false
        clip_reward: false
  frame_stack: 4
  n_envs: 10
  n_timesteps: 250000000
  population_size: 1000
  n_parents: 20
  mutation_std: 0.002
  n_elite_candidates: 10
  n_elite_episodes: 30
  max_episode_steps: 5000

CartPole-v1:
  policy: MlpPolicy
  n_envs: 4
  n_timesteps: 100000
  norm_obs: true
  population_size: 16
  n_parents: 3
  mutation_std: 0.05
  n_elite_candidates: 4
  n_elite_episodes: 4
  rerank_parents: true
  policy_kwargs: "dict(net_arch=[])"

Acrobot-v1:
  policy: MlpPolicy
  n_envs: 4
  n_timesteps: 200000
  norm_obs: true
  population_size: 24
  n_parents: 3
  mutation_std: lin_0.1
  n_eval_episodes: 2
  n_elite_candidates: 4
  n_elite_episodes: 8
  rerank_parents: true
  common_env_seeds: true
  max_episode_steps: 200
  policy_kwargs: "dict(net_arch=[])"

# Half an episode is enough to swing up and balance.
Pendulum-v1:
  policy: MlpPolicy
  n_envs: 16
  n_timesteps: 1000000
  norm_obs: false
  population_size: 24
  n_parents: 4
  mutation_std: lin_0.6
  n_eval_episodes: 2
  n_elite_candidates: 8
  n_elite_episodes: 4
  rerank_parents: true
  common_env_seeds: true
  max_episode_steps: 100
  policy_kwargs: "dict(net_arch=[16])"

# A cost for each step keeps the lander from hovering until the limit.
LunarLander-v3:
  policy: MlpPolicy
  n_envs: 4
  n_timesteps: 3500000
  norm_obs: true
  recombination: true
  population_size: 64
  n_parents: 24
  mutation_std: lin_0.2_to_0.05
  alive_bonus_offset: -0.2
  n_elite_candidates: 2
  n_elite_episodes: 4
  n_record_episodes: 16
  common_env_seeds: true
  max_episode_steps: 400
  policy_kwargs: {net_arch: [16]}

# The maze has no randomness, so playing an episode again would tell nothing new.
DeceptiveMaze-v0:
  policy: MlpPolicy
  n_envs: 16
  n_timesteps: 80000
  norm_obs: false
  population_size: 48
  n_parents: 8
  mutation_std: 0.1
  n_elite_episodes: 0
  novelty_weight: 1.0
  n_neighbors: 10
  archive_probability: 0.05
  policy_kwargs: {net_arch: [16]}

# Short episodes find a fast gait cheaply; whole ones, in the last third, let the elite's record weed out falls.
HalfCheetah-v5: &half-cheetah
  policy: MlpPolicy
  n_envs: 16
  n_timesteps: 30000000
  norm_obs: true
  recombination: true
  population_size: 64
  n_parents: 32
  mutation_std: lin_0.06_to_0.02
  max_episode_steps: lin_100_to_1500
  n_elite_candidates: 2
  n_elite_episodes: 8
  n_record_episodes: 40
  policy_kwargs: "dict(net_arch=[64])"
HalfCheetah-v4: *half-cheetah

Swimmer-v5: &swimmer
  policy: MlpPolicy
  n_envs: 4
  n_timesteps: 1000000
  norm_obs: true
  recombination: true
  population_size: 16
  n_parents: 4
  mutation_std: lin_0.3
  n_elite_candidates: 2
  n_elite_episodes: 2
  n_record_episodes: 4
  policy_kwargs: {net_arch: []}
Swimmer-v4: *swimmer

# Episodes differ in length here, so fewer envs waste fewer steps. The whole alive bonus is cancelled: with a
# part of it left, some seeds learn to stand still and then dive. A σ that stays wide favours gaits that do not fall.
Hopper-v5: &may-fall
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 10000000
  norm_obs: true
  recombination: true
  population_size: 48
  n_parents: 24
  mutation_std: lin_0.1_to_0.04
  alive_bonus_offset: -1.0
  n_elite_candidates: 4
  n_elite_episodes: 4
  n_record_episodes: 24
  policy_kwargs: {net_arch: [], squash_output: false}
Hopper-v4: *may-fall

# Aliases of Hopper's entry, not trained on these tasks.
Walker2d-v5: *may-fall
Walker2d-v4: *may-fall
Ant-v5: *may-fall
Ant-v4: *may-fall
Humanoid-v5: *may-fall
Humanoid-v4: *may-fall
