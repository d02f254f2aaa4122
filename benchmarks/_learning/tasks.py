"""The algorithms and tasks of the results page, in its order, and the scores that others have published."""

from dataclasses import dataclass, field

OURS = ["ppo_extra", "ppo_penalty", "acer", "trpo_extra", "npg", "trpo_vine", "acktr", "deep_ga"]
PEERS = ["ppo", "trpo", "ars"]


@dataclass(frozen=True)
class Group:
    """
    Tasks that share a table.

    :param name: Names the group's plot.
    :param published: By env, in the order of ``envs``. docs/results.md gives the sources.
    """

    name: str
    title: str
    envs: list[str]
    published: list[int] = field(default_factory=list)


MUJOCO = Group(
    "mujoco",
    "MuJoCo",
    ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5", "Swimmer-v5", "Humanoid-v5"],
    [5819, 3372, 4502, 3568, 359, 1726],
)
GROUPS = [
    MUJOCO,
    Group(
        "small",
        "Small tasks",
        ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "LunarLander-v3", "MountainCarContinuous-v0"],
    ),
    Group("memory", "Tasks that need memory", ["CartPoleNoVel-v1", "PendulumNoVel-v1"], [500, -218]),
]
ENVS = [env for group in GROUPS for env in group.envs]
