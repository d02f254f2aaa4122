# What PPO("MlpPolicy", env) has in SB3: one env, and no argument changed.
default:
  policy: MlpPolicy
  n_timesteps: 1000000
