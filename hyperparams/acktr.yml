# Settings for ACKTR. An entry marked "tuned" was chosen on seeds 100 and up, in a few trials;
# "untuned" was measured but not searched; "untested" was never trained. docs/results.md has the scores.

# untested
default: &default
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 1000000
  normalize: true
  n_steps: 100
  gae_lambda: 0.95
  ent_coef: 0.0
  kfac_clip: lin_0.01
  kfac_decay: 0.8
  kfac_update: 2
  normalize_advantage: true

# untuned, and only tried briefly
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  n_timesteps: 10000000
  n_envs: 32
  learning_rate: lin_0.25
  momentum: 0.9
  kfac_decay: 0.99
  # Stable Baselines 2's 0.001 and 1, converted as in docs/trpo.md
  kfac_clip: 0.0005
  vf_fisher_coef: 2.0

# tuned
CartPole-v1:
  <<: *default
  n_timesteps: 80000
  n_steps: 50

# untuned
Acrobot-v1:
  <<: *default
  n_timesteps: 150000

# tuned
Pendulum-v1:
  <<: *default
  n_timesteps: 200000
  gamma: 0.95
  gae_lambda: 0.9

# untested
MountainCar-v0:
  <<: *default
  gae_lambda: 0.98

# untested
MountainCarContinuous-v0:
  <<: *default
  gamma: 0.9999

# untuned
LunarLander-v3:
  <<: *default
  n_timesteps: 300000
  gamma: 0.999
  gae_lambda: 0.98

# untested
Ant-v5: &mujoco
  <<: *default
  policy_kwargs: "dict(log_std_init=-0.5)"
Ant-v4: *mujoco

# untuned on v5, untested on v4
HalfCheetah-v5: &halfcheetah
  <<: *mujoco
  gamma: 0.98
  gae_lambda: 0.92
  kfac_clip: lin_0.02
HalfCheetah-v4: *halfcheetah

# untested
Hopper-v5: &hopper
  <<: *mujoco
Hopper-v4: *hopper

# untested
Walker2d-v5: &walker2d
  <<: *mujoco
Walker2d-v4: *walker2d

# untested
Swimmer-v5: &swimmer
  <<: *mujoco
  gamma: 0.9999
Swimmer-v4: *swimmer

# untested
Humanoid-v4: *mujoco
Humanoid-v5: *mujoco
HumanoidStandup-v4: *mujoco
HumanoidStandup-v5: *mujoco
InvertedDoublePendulum-v4: *mujoco
InvertedDoublePendulum-v5: *mujoco
InvertedPendulum-v4: *mujoco
InvertedPendulum-v5: *mujoco
Reacher-v4: *mujoco
Reacher-v5: *mujoco
