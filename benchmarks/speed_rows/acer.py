"""ACER beside SB3's A2C, which Stable Baselines 2's ACER is about level with."""

from benchmarks.speed_rows import BARE, Row, bare, learner

ENV, N_ENVS = "CartPole-v1", 8

ROWS = [
    Row(
        "acer-cartpole-8",
        f"{ENV}, n_envs {N_ENVS}, replay ratio 4; A2C at its defaults",
        8000,
        {
            "ACER": learner("sb3_extra.ACER", ENV, N_ENVS, replay_ratio=4),
            "SB3 A2C": learner("stable_baselines3.A2C", ENV, N_ENVS),
            BARE: bare(ENV, N_ENVS),
        },
        # Past ``learning_starts``, so that every timed rollout is followed by replay.
        warm_up_steps=1600,
    )
]
