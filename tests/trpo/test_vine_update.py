"""Whole updates of vine TRPO, against the branches that the env saw, autograd and a dense Fisher matrix."""

import copy
from collections import defaultdict
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from sb3_extra import VineTRPO
from tests.helpers import History, buffer_observations, collect, torch_distribution, torch_kl, toy_envs, weights

GAMMA, ENT_COEF, DAMPING, TARGET_KL, SHRINK, N_STATES, N_BRANCHES, LENGTH = 0.8, 0.1, 0.05, 0.05, 0.7, 10, 3, 3


class Step(NamedTuple):
    state: np.ndarray
    action: np.ndarray
    reward: float
    following: np.ndarray
    terminated: bool
    truncated: bool


class Diary(gym.Env):
    """Actions push a point about. It writes down each step, and starts a new page whenever it is restored."""

    def __init__(self, action_space):
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (2,), np.float32), action_space
        self.pages = [[]]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.t = self.np_random.normal(size=2).astype(np.float32), 0
        return self.point, {}

    def step(self, action):
        state, push = self.point, float(np.sum(action)) - 0.5
        self.point, self.t = np.float32([0.5 * state[1] + 0.4 * push, self.np_random.normal()]), self.t + 1
        ends = bool(self.point[1] > 1), self.t >= 5
        self.pages[-1].append(Step(state, np.array(action), push * float(state[0]) + 1, self.point, *ends))
        return self.point, self.pages[-1][-1].reward, *ends, {}

    def get_snapshot(self):
        return self.point, self.t

    def restore_snapshot(self, snapshot):
        self.point, self.t = snapshot
        self.pages.append([])


def until_the_end(page):
    """An env whose branch has ended goes on stepping beside the others."""
    return page[: next((t + 1 for t, step in enumerate(page) if step.terminated or step.truncated), len(page))]


def collect_vines(model):
    """Collect a rollout, and return the branches from each state."""
    diaries = [env.unwrapped for env in model.env.envs]
    for diary in diaries:
        diary.pages = [[]]
    collect(model)
    vines = defaultdict(list)
    for diary in diaries:
        trunk, *branches = filter(None, diary.pages)
        for branch in map(until_the_end, branches):
            assert any(np.array_equal(branch[0].state, step.state) for step in trunk)
            assert len(branch) == LENGTH or branch[-1].terminated or branch[-1].truncated
            vines[branch[0].state.tobytes()].append(branch)
    assert [len(vine) for vine in vines.values()] == [N_BRANCHES] * N_STATES
    return list(vines.values())


@th.no_grad()
def branch_return(policy, branch):
    total = 0.0 if branch[-1].terminated else policy.predict_values(th.as_tensor(branch[-1].following[None])).item()
    for step in reversed(branch):
        total = step.reward + GAMMA * total
    return total


def dense_update(model, vines, is_enumerated):
    """Return the step, and the objective after it."""
    policy, rollout = copy.deepcopy(model.policy), buffer_observations(model)
    parameters = list(policy.parameters())
    states = th.as_tensor(np.array([branch[0].state for vine in vines for branch in vine]))
    actions = th.as_tensor(np.array([branch[0].action for vine in vines for branch in vine]))
    q = th.tensor([[branch_return(policy, branch) for branch in vine] for vine in vines])
    q = q - q.mean(1, keepdim=True)
    if model.normalize_advantage:
        q = q / q.std(correction=0)
    if is_enumerated:
        assert actions.reshape(q.shape).sort().values.tolist() == [list(range(N_BRANCHES))] * N_STATES

    def log_pi():
        return policy.get_distribution(states).log_prob(actions).reshape(q.shape)

    with th.no_grad():
        old, old_log_pi, origin = torch_distribution(policy, rollout), log_pi(), parameters_to_vector(parameters)

    def objective():
        ratios = (log_pi() - old_log_pi).exp()
        shares = log_pi().exp() if is_enumerated else ratios / ratios.sum(1, keepdim=True)
        return (shares * q).sum(1).mean() + ENT_COEF * policy.get_distribution(rollout).entropy().mean()

    def kl():
        return torch_kl(old, torch_distribution(policy, rollout))

    def gradient_of(scalar):
        return parameters_to_vector(th.autograd.grad(scalar, parameters, create_graph=True, materialize_grads=True))

    fisher = th.stack([gradient_of(each) for each in gradient_of(kl())]).detach().double()
    fisher += DAMPING * th.eye(len(fisher))
    start = objective()
    direction = th.linalg.solve(fisher, gradient_of(start).detach().double())
    step = (direction * (2 * TARGET_KL / (direction @ fisher @ direction)).sqrt()).float()
    while True:
        vector_to_parameters(origin + step, parameters)
        if kl() <= TARGET_KL and objective() > start:
            return step.numpy(), objective().item()
        assert step.any()
        step = SHRINK * step


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize(
    ("action_space", "is_enumerated", "normalize_advantage"),
    [
        (spaces.Discrete(N_BRANCHES), True, True),
        (spaces.Discrete(N_BRANCHES), True, False),
        (spaces.Discrete(N_BRANCHES + 2), False, True),
        (spaces.Box(-100, 100, (2,), np.float32), False, True),  # so wide that the env gets the actions unclipped
    ],
)
def test_each_of_two_updates_is_the_dense_one(action_space, is_enumerated, normalize_advantage, fast_path):
    model = VineTRPO(
        "MlpPolicy",
        toy_envs(2, Diary, action_space=action_space),
        n_steps=12,
        n_branch_states=N_STATES,
        n_branches=N_BRANCHES,
        branch_length=LENGTH,
        gamma=GAMMA,
        ent_coef=ENT_COEF,
        target_kl=TARGET_KL,
        cg_damping=DAMPING,
        cg_max_steps=100,
        line_search_shrinking_factor=SHRINK,
        normalize_advantage=normalize_advantage,
        n_critic_updates=0,
        policy_kwargs={"net_arch": [3], "ortho_init": False},
        fast_path=fast_path,
        seed=0,
        device="cpu",
    )
    collect(model)  # for the first statistics
    history, endings = History(model), set()
    for _ in range(2):
        vines = collect_vines(model)
        endings |= {(branch[-1].terminated, branch[-1].truncated) for vine in vines for branch in vine}
        expected, objective = dense_update(model, vines, is_enumerated)
        before = weights(model)
        model.train()
        np.testing.assert_allclose(weights(model) - before, expected, atol=2e-3 * np.abs(expected).max())
        assert history["train/policy_objective"][-1] == pytest.approx(objective, abs=1e-3)
    assert endings >= {(False, False), (True, False), (False, True)}
