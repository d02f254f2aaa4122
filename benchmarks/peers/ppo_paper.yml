# What the comparison of PPO's objectives starts from. benchmarks/_learning/objectives.py adds the paper's settings.
default:
  policy: MlpPolicy
  n_timesteps: 1000000
  normalize: true
