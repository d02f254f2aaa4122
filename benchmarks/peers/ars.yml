# RL Zoo 2.9 has tuned ARS for the -v4 tasks only. These are its settings for them, under the -v5 names.

HalfCheetah-v5:
  policy: LinearPolicy
  n_timesteps: 12500000
  normalize: {norm_obs: true, norm_reward: false}
  learning_rate: 0.02
  delta_std: 0.03
  n_delta: 32
  n_top: 4

Swimmer-v5:
  policy: LinearPolicy
  n_timesteps: 2000000
  learning_rate: 0.02
  delta_std: 0.01
  n_delta: 1
  n_top: 1
