"""The GA beside sb3-contrib's ARS and EvoTorch's GA, all on a 17-64-6 tanh network and one episode per candidate."""

import threading
from functools import partial
from multiprocessing.util import Finalize
from queue import Queue
from typing import Any

from benchmarks.speed_rows import BARE, Row, Runner, bare, learner, make_envs

ENV, N_ENVS, HIDDEN = "HalfCheetah-v5", 16, 64
# Both stages of a generation fill all the envs.
SETTINGS: dict[str, Any] = {"population_size": 16, "n_elite_candidates": 4, "n_elite_episodes": 4}
# One network's weights are 290 kB, so a population that held them would take 1.2 GB.
WIDE: dict[str, Any] = {"policy_kwargs": {"net_arch": [256, 256]}, "max_episode_steps": 4}


def deep_ga(n_workers: int, **changes: Any) -> Runner:
    """Whole generations of one ``learn()`` that waits between runs, since each call would start its workers anew."""
    from stable_baselines3.common.callbacks import BaseCallback

    from sb3_extra import DeepGA

    orders: Queue[int] = Queue()
    results: Queue[int | BaseException] = Queue()

    class Pacer(BaseCallback):
        def _on_training_start(self) -> None:
            self.first, self.wanted = self.model.num_timesteps, orders.get()

        def _on_step(self) -> bool:
            return self.wanted > 0

        def _on_rollout_end(self) -> None:
            if (taken := self.model.num_timesteps - self.first) >= self.wanted:
                results.put(taken)
                self._on_training_start()

    def learn() -> None:
        try:
            model = DeepGA(
                "MlpPolicy",
                make_envs(ENV, N_ENVS),
                n_workers=n_workers,
                env_factory=partial(make_envs, ENV, N_ENVS // 2),
                seed=0,
                device="cpu",
                **{"policy_kwargs": {"net_arch": [HIDDEN]}, **SETTINGS, **changes},
            )
            model.learn(10**12, Pacer())
        except BaseException as error:
            results.put(error)

    def run(steps: int) -> int:
        orders.put(steps)
        if isinstance(result := results.get(), BaseException):
            raise result
        return result

    def stop() -> None:
        orders.put(0)
        thread.join()

    thread = threading.Thread(target=learn, daemon=True)
    thread.start()
    # Not atexit: a child process waits for its own children, the workers, before that.
    Finalize(None, stop, exitpriority=100)
    return run


def ars() -> Runner:
    """On one env, since it plays one candidate at a time and would throw the other envs' steps away."""
    from torch import nn

    policy_kwargs = {"net_arch": [HIDDEN], "activation_fn": nn.Tanh}
    return learner("sb3_contrib.ARS", ENV, 1, n_delta=2, zero_policy=False, policy_kwargs=policy_kwargs)()


def evotorch_ga() -> Runner:
    from evotorch.algorithms import GeneticAlgorithm
    from evotorch.neuroevolution import GymNE
    from evotorch.operators import GaussianMutation

    network = f"Linear(obs_length, {HIDDEN}) >> Tanh() >> Linear({HIDDEN}, act_length) >> Tanh()"
    # Without actors it stays in this process, and does not start Ray.
    problem = GymNE(ENV, network, num_actors=None, initial_bounds=(-0.1, 0.1))
    search = GeneticAlgorithm(problem, operators=[GaussianMutation(problem, stdev=0.02)], popsize=4, re_evaluate=False)

    def run(steps: int) -> int:
        before = problem.interaction_count
        while problem.interaction_count - before < steps:
            search.step()
        return problem.interaction_count - before

    return run


ROWS = [
    Row(
        "ga-cheetah",
        f"{ENV}, one episode per candidate",
        12_000,
        {"DeepGA": partial(deep_ga, 0), "sb3-contrib ARS": ars, "EvoTorch GymNE": evotorch_ga, BARE: bare(ENV, N_ENVS)},
    ),
    Row(
        "ga-recombination",
        f"{ENV}, recombination and the elite's record",
        12_000,
        {"DeepGA": partial(deep_ga, 0, recombination=True, n_record_episodes=12), BARE: bare(ENV, N_ENVS)},
    ),
    Row(
        "ga-population",
        f"{ENV}, 17-256-256-6, episodes of 4 steps",
        16_000,
        {f"DeepGA, {size} children": partial(deep_ga, 0, population_size=size, **WIDE) for size in (4096, 16)},
    ),
    Row(
        "ga-workers",
        f"{ENV}, two cores, {N_ENVS // 2} envs per worker",
        32_000,
        {"DeepGA, 2 workers": partial(deep_ga, 2), "DeepGA, 1 worker": partial(deep_ga, 1)},
        cores=2,
    ),
]
