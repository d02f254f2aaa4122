"""Small envs and probes that many tests share."""

import copy
import json
import zipfile

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

VECTOR = spaces.Box(-1, 1, (3,), np.float32)
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
#: An action with every kind of part, in which the choices come neither first nor together.
PARTS = spaces.Dict(
    arm=spaces.Tuple([spaces.Box(2, 3, (2,)), spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    dial=spaces.Box(-0.1, 0.1, (), np.float64),
    gears=spaces.MultiDiscrete([2, 4], start=[5, 0]),
)
REORDERED_PARTS = spaces.Dict(list(PARTS.items())[::-1])


class ToyEnv(gym.Env):
    """Random observations from any space, and a reward that depends on the action. Refuses an illegal action."""

    def __init__(self, observation_space=VECTOR, action_space=None, length=5, terminates=False):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = copy.deepcopy(action_space) or spaces.Discrete(3)
        self.length, self.terminates = length, terminates
        self.t = 0
        self.actions, self.observations = [], []

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.observations.append(self.observation_space.sample())
        return self.observations[-1]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        assert not hasattr(self, "action_masks") or is_legal(self, action), f"{action!r} is masked"
        if self.action_space.shape is None:  # it has parts
            action = spaces.flatten(self.action_space, action) * np.arange(spaces.flatdim(self.action_space)) / 4
        self.actions.append(np.array(action))
        self.t += 1
        done = self.t >= self.length
        reward = float(np.sum(action)) + 0.1 * self.np_random.random()
        return self.observe(), reward, done and self.terminates, done and not self.terminates, {}

    def get_snapshot(self):
        return self.t

    def restore_snapshot(self, snapshot):
        self.t = snapshot


def _chosen(space, action=None):
    """For each choice in an action: its number of options, and the option that was taken."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return [each for key, part in parts for each in _chosen(part, None if action is None else action[key])]
    if isinstance(space, spaces.Box):
        return []
    sizes = (
        [2] * space.n
        if isinstance(space, spaces.MultiBinary)
        else np.ravel(getattr(space, "nvec", None) if space.shape else space.n)
    )
    taken = [None] * len(sizes) if action is None else np.ravel(action - getattr(space, "start", 0)).astype(int)
    return list(zip(sizes, taken, strict=True))


def _choices(space):
    return [size for size, _ in _chosen(space)]


def is_legal(env, action):
    parts = np.split(env.action_masks(), np.cumsum(_choices(env.action_space))[:-1])
    return all(part[choice] for part, (_, choice) in zip(parts, _chosen(env.action_space, action), strict=True))


class MaskedEnv(ToyEnv):
    """In each part of an action, each step rules out another choice, or none."""

    def action_masks(self):
        sizes = enumerate(_choices(self.action_space))
        return np.concatenate([np.arange(size) != (self.t + part) % (size + 1) for part, size in sizes])


class _Revealed(gym.Env):
    """A ``MaskedEnv`` with no ``action_masks`` method."""

    def __init__(self):
        self.hidden = MaskedEnv()
        self.observation_space, self.action_space = self.hidden.observation_space, self.hidden.action_space

    def reset(self, *, seed=None, options=None):
        return self.show(self.hidden.reset(seed=seed)[0])

    def step(self, action):
        observation, *results, _ = self.hidden.step(action)
        observation, info = self.show(observation)
        return observation, *results, info

    def get_snapshot(self):
        return self.hidden.t

    def restore_snapshot(self, snapshot):
        self.hidden.t = snapshot


class MaskInObservation(_Revealed):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(observation=VECTOR, action_mask=spaces.Box(0, 1, (3,), np.int8))

    def show(self, observation):
        return {"observation": observation, "action_mask": self.hidden.action_masks().astype(np.int8)}, {}


class MaskInInfo(_Revealed):
    def show(self, observation):
        return observation, {"action_mask": self.hidden.action_masks().astype(np.int8)}


MASK_SOURCES = {"method": MaskedEnv, "observation": MaskInObservation, "info": MaskInInfo}


def toy_envs(n_envs=2, env_class=ToyEnv, seed=0, vec_env_cls=None, **kwargs):
    return make_vec_env(env_class, n_envs, seed=seed, env_kwargs=kwargs, vec_env_cls=vec_env_cls)


class SmallExtractor(BaseFeaturesExtractor):
    def __init__(self, observation_space, batch_norm=False):
        super().__init__(observation_space, 6)
        self.net = th.nn.Sequential(
            th.nn.Flatten(),
            th.nn.Linear(int(np.prod(observation_space.shape)), 6),
            th.nn.BatchNorm1d(6) if batch_norm else th.nn.Identity(),
            th.nn.Tanh(),
        )

    def forward(self, observations):
        return self.net(observations)


class Hook(BaseCallback):
    """Calls functions of itself at each step and at the end of each rollout."""

    def __init__(self, step=None, rollout_end=None):
        super().__init__()
        self.step, self.rollout_end = step, rollout_end

    def _on_step(self):
        return self.step is None or self.step(self) is not False

    def _on_rollout_end(self):
        if self.rollout_end is not None:
            self.rollout_end(self)


class History(Logger):
    """A logger that keeps every recorded value."""

    def __init__(self, model):
        super().__init__(None, [])
        self.values = {}
        model.set_logger(self)

    def record(self, key, value, exclude=None):
        self.values.setdefault(key, []).append(value)
        super().record(key, value, exclude)

    def __getitem__(self, key):
        return np.array(self.values[key])


def weights(model):
    return np.concatenate([each.detach().cpu().numpy().ravel() for each in model.policy.parameters()])


def stamp_as_version(version, path):
    """Make a model's file claim to be of another format version."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    attributes = json.loads(members["data"])
    attributes["_sb3_extra_format"]["version"] = version
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {**members, "data": json.dumps(attributes)}.items():
            archive.writestr(name, content)


def collect(model, callback=None):
    """Fill the model's rollout buffer, without an update."""
    _, callback = model._setup_learn(10**9, callback, reset_num_timesteps=False)
    assert model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)


def collect_twice(model):
    """Fill the buffer by the present policy. The first statistics change the policy that played the first rollout."""
    collect(model)
    collect(model)


def torch_distribution(policy, observations):
    """The policy's distributions as a list of torch's own, which later calls do not change."""
    inner = policy.get_distribution(observations).distribution
    return inner if isinstance(inner, list) else [inner]


def torch_kl(old, new):
    """Mean KL(old‖new), summed over action dimensions, by torch alone."""
    parts = [th.distributions.kl_divergence(p, q) for p, q in zip(old, new, strict=True)]
    return sum(part.reshape(len(part), -1).sum(dim=1) for part in parts).mean()


def buffer_observations(model):
    buffer = model.rollout_buffer
    return th.as_tensor(buffer.observations.reshape(-1, *buffer.obs_shape).copy(), device=model.device)


class KLMeter(BaseCallback):
    """Measures each update's KL on its own rollout, under its own statistics, without the algorithm's code."""

    def __init__(self):
        super().__init__()
        self.kls, self.old = [], None

    def _on_step(self):
        return True

    @th.no_grad()
    def _on_rollout_end(self):
        self.observations = buffer_observations(self.model)
        self.old = copy.deepcopy(self.model.policy)

    @th.no_grad()
    def _on_rollout_start(self):
        if self.old is not None:
            policy = self.model.policy
            if hasattr(policy, "obs_normalizer"):  # the first statistics come between the rollout and its update
                self.old.obs_normalizer.load_state_dict(policy.obs_normalizer.state_dict())
            old, new = (torch_distribution(each, self.observations) for each in (self.old, policy))
            self.kls.append(torch_kl(old, new).item())
        self.old = None

    _on_training_end = _on_rollout_start
