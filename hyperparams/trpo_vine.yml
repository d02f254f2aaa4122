# Settings for VineTRPO. An entry marked "tuned" was chosen on seeds 100 and up, in a few trials;
# "untuned" was measured but not searched; "untested" was never trained. docs/results.md has the scores.

# untested
default: &default
  policy: MlpPolicy
  n_envs: 8
  n_timesteps: 1000000
  normalize: true
  n_steps: 256
  target_kl: lin_0.04
  n_branch_states: 256
  n_branches: 4
  branch_length: 8

# untuned, and only tried briefly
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

# tuned
CartPole-v1:
  <<: *default
  n_timesteps: 150000
  n_steps: 128
  n_branch_states: 128
  target_kl: lin_0.02

# untuned
Acrobot-v1:
  <<: *default
  n_timesteps: 400000
  branch_length: 4

# tuned
Pendulum-v1:
  <<: *default
  n_timesteps: 300000
  n_steps: 200
  gamma: 0.9
  n_branches: 2

# untested
MountainCar-v0:
  <<: *default
  gae_lambda: 0.98

# untested
MountainCarContinuous-v0:
  <<: *default
  gamma: 0.9999

# tuned. Few, long branches: each restore plays its episode again, and short branches inherit the critic's errors.
LunarLander-v3:
  <<: *default
  n_timesteps: 2700000
  n_steps: 1024
  gamma: 0.995
  gae_lambda: 0.98
  target_kl: lin_0.1
  n_branch_states: 128
  branch_length: 32

# untested
Ant-v5: &mujoco
  <<: *default
  n_timesteps: 5000000
  n_branch_states: 512
  policy_kwargs: "dict(log_std_init=-0.5)"
Ant-v4: *mujoco

# untested
HalfCheetah-v5: &halfcheetah
  <<: *mujoco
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
