# untested
default:
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 1000000
  n_steps: 256
