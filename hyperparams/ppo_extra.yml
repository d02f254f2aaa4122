# Settings for PPO where RL Zoo's ppo.yml has none. Every other env gets its entry, or "atari" or "default", from that
# file. An entry marked "untested" was never trained. docs/results.md has the scores.

# untested
Ant-v5: &mujoco
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 1000000
  normalize: true
  n_steps: 256
  batch_size: 128
  learning_rate: lin_0.0005
  policy_kwargs: "dict(log_std_init=-0.5)"

# untested
HalfCheetah-v5:
  <<: *mujoco
  gamma: 0.98
  gae_lambda: 0.92
  policy_kwargs: "dict(log_std_init=-1, activation_fn=nn.ReLU)"

# untested
Hopper-v5:
  <<: *mujoco
  batch_size: 256
  learning_rate: lin_0.001
  policy_kwargs: "dict(log_std_init=-0.3)"

# untested
Walker2d-v5:
  <<: *mujoco
  batch_size: 256
  learning_rate: lin_0.001
  policy_kwargs: "dict(log_std_init=-1)"

# untested
Swimmer-v5:
  <<: *mujoco
  gamma: 0.9999

# untested
Humanoid-v5: *mujoco
HumanoidStandup-v5: *mujoco
InvertedDoublePendulum-v5: *mujoco
InvertedPendulum-v5: *mujoco
Pusher-v5: *mujoco
Reacher-v5: *mujoco

# tuned
CartPoleNoVel-v1:
  policy: MlpLstmPolicy
  n_envs: 16
  n_timesteps: 250000
  normalize: true
  n_steps: 64
  batch_size: 256
  n_epochs: 6
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate: lin_0.002
  clip_range: lin_0.2
  sequence_length: 16
  policy_kwargs: "dict(lstm_hidden_size=32, net_arch=[32])"

# tuned
PendulumNoVel-v1:
  policy: MlpLstmPolicy
  n_envs: 8
  n_timesteps: 200000
  normalize: true
  n_steps: 512
  batch_size: 256
  n_epochs: 10
  gamma: 0.9
  gae_lambda: 0.95
  learning_rate: lin_0.002
  clip_range: 0.2
  use_sde: true
  sde_sample_freq: 4
  sequence_length: 16
  policy_kwargs: "dict(lstm_hidden_size=64, net_arch=[64], activation_fn=nn.ReLU, ortho_init=False)"
