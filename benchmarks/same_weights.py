"""
Check that this checkout learns the weights that an earlier revision learns, from the same seed.

    python benchmarks/same_weights.py [REVISION] [--only TEXT]

Exits with status 1 if any case differs by more than rounding. The runs are short and take few steps of conjugate
gradient, since long ones amplify rounding until it cannot be told from a fault.
"""

import argparse
import inspect
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CHECKOUT = Path(__file__).resolve().parents[1]
#: The largest difference allowed, as a share of the largest move of a weight.
TOLERANCE = 1e-4

NATURAL = {"n_steps": 16, "batch_size": 16, "n_critic_updates": 2, "cg_max_steps": 3, "ent_coef": 0.01}
VINE = {"n_branch_states": 6, "n_branches": 3, "branch_length": 3}
GA = {"population_size": 6, "n_parents": 3, "n_elite_candidates": 3, "n_elite_episodes": 1, "mutation_std": 0.1}
PPO = {"n_steps": 16, "batch_size": 16, "n_epochs": 2, "learning_rate": 0.003, "ent_coef": 0.01}
ACER = {"n_steps": 8, "learning_starts": 0, "replay_ratio": 1, "learning_rate": 0.003}
#: A label, which starts with the class's name: its timesteps and its arguments.
ALGORITHMS = {
    "PPO": (96, PPO),
    "PPO early stop": (96, {**PPO, "target_kl": 1e-4}),
    "PPOPenalty recomputing": (96, {**PPO, "recompute_advantage": True}),
    "PPOPenalty": (96, PPO),
    "PPOPenalty clipped": (96, {**PPO, "clip_range": 0.02, "clip_range_vf": 0.02}),
    "TRPO": (96, NATURAL),
    "NPG": (96, NATURAL),
    "NPG trust-region critic": (64, {**NATURAL, "critic_update": "trust_region", "sub_sampling_factor": 2}),
    "VineTRPO": (160, {**NATURAL, **VINE}),
    "ACKTR": (96, {"n_steps": 16, "kfac_update": 2, "momentum": 0.5}),
    "ACER": (48, ACER),
    "ACER learned σ": (48, {**ACER, "learn_std": True, "use_q_opc": False, "delta": 0.1}),
    "DeepGA": (200, GA),
    "DeepGA recombination": (200, {**GA, "recombination": True, "n_record_episodes": 2}),
    "DeepGA novelty": (200, {**GA, "novelty_weight": 0.5, "archive_probability": 0.5, "n_neighbors": 2}),
}
VECTOR, BOX = spaces.Box(-1, 3, (3,), np.float32), spaces.Box(-1, 1, (2,), np.float32)
#: A label: the policy, and the spaces of observations and actions.
TASKS = {
    "Discrete": ("MlpPolicy", VECTOR, spaces.Discrete(3)),
    "Box": ("MlpPolicy", VECTOR, BOX),
    "MultiDiscrete": ("MlpPolicy", VECTOR, spaces.MultiDiscrete([2, 3])),
    "MultiBinary": ("MlpPolicy", VECTOR, spaces.MultiBinary(2)),
    "gSDE": ("MlpPolicy", VECTOR, BOX),
    "VecNormalize": ("MlpPolicy", VECTOR, BOX),
    "VecNormalize of a Dict": ("MultiInputPolicy", spaces.Dict({"a": VECTOR, "b": BOX}), spaces.Discrete(3)),
    "VecNormalize in VecFrameStack": ("MlpPolicy", VECTOR, BOX),
    "Masks": ("MlpPolicy", VECTOR, spaces.Discrete(3)),
    "LSTM": ("MlpLstmPolicy", VECTOR, BOX),
    "Dict": ("MultiInputPolicy", spaces.Dict({"vector": VECTOR, "choice": spaces.Discrete(3)}), BOX),
    "CNN": ("CnnPolicy", spaces.Box(0, 255, (1, 8, 8), np.uint8), spaces.Discrete(3)),
}


class Noise(gym.Env):
    """Random observations, a reward that depends on the action, and episodes that end in both ways."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.t = 0

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        self.t += 1
        reward = float(np.sum(action)) + self.np_random.normal()
        return self._observe(), reward, self.np_random.random() < 0.1, self.t >= 6, {}

    def get_snapshot(self):
        return self.t

    def restore_snapshot(self, snapshot):
        self.t = snapshot


class MaskedNoise(Noise):
    def action_masks(self):
        return np.arange(3) != self.t % 4


def cases(only):
    for algorithm, task, fast_path in product(ALGORITHMS, TASKS, (True, False)):
        if " " in algorithm and task not in ("Discrete", "Box"):
            continue
        if task == "gSDE" and algorithm in ("ACKTR", "ACER", "DeepGA"):
            continue
        if task == "LSTM" and algorithm in ("ACKTR", "VineTRPO"):
            continue
        label = f"{algorithm}, {task}, fast_path={fast_path}"
        if only in label:
            yield label, (algorithm, task, fast_path)


def train(algorithm, task, fast_path):
    """Return the weights before and after, as two rows."""
    # Imported here, so that the process that only compares does not wait for torch.
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
    from torch import nn

    import sb3_extra

    class TinyCnn(BaseFeaturesExtractor):
        def __init__(self, observation_space):
            super().__init__(observation_space, 18)
            self.net = nn.Sequential(nn.Conv2d(1, 2, 4, stride=2), nn.Tanh(), nn.Flatten())

        def forward(self, observations):
            return self.net(observations)

    (steps, settings), (policy, *task_spaces) = ALGORITHMS[algorithm], TASKS[task]
    env = make_vec_env(lambda: (MaskedNoise if task == "Masks" else Noise)(*task_spaces), 2)
    env = VecNormalize(env) if "VecNormalize" in task else env
    env = VecFrameStack(env, 2) if "VecFrameStack" in task else env
    cls = getattr(sb3_extra, algorithm.split()[0])
    # Under VecNormalize the defaults must leave normalisation to it.
    names = [] if "VecNormalize" in task else ["norm_obs", "norm_reward"]
    unnormalized = {name: False for name in names if name in inspect.signature(cls).parameters}
    policy_kwargs = {"net_arch": [8], **({"lstm_hidden_size": 4} if task == "LSTM" else {})}
    if task == "CNN":
        policy_kwargs["features_extractor_class"] = TinyCnn
    if algorithm.startswith("ACER"):
        # Some of the dueling network's gradients are rounding alone, which Adam divides by its epsilon.
        policy_kwargs["optimizer_kwargs"] = {"eps": 1e-2}
    model = cls(
        policy,
        env,
        use_masking=task == "Masks",
        policy_kwargs=policy_kwargs,
        fast_path=fast_path,
        seed=0,
        device="cpu",
        **settings,
        **unnormalized,
        **({"use_sde": True, "sde_sample_freq": 4} if task == "gSDE" else {}),
    )
    before = model.policy.parameters_to_vector()
    return np.stack([before, model.learn(steps).policy.parameters_to_vector()])


def train_all(only, output):
    import sb3_extra

    if Path(sb3_extra.__file__).resolve().parents[1] != Path(os.environ["PYTHONPATH"]).resolve():
        sys.exit(f"{sb3_extra.__file__} was imported, in place of the package in {os.environ['PYTHONPATH']}")
    np.savez(output, **{label: train(*case) for label, case in cases(only)})


def weights_under(root, only, output):
    """Train in a process that imports the package from ``root``."""
    variables = {**os.environ, "PYTHONPATH": str(root), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, __file__, "--only", only, "--train-into", output], env=variables, check=True)
    with np.load(output) as arrays:
        return dict(arrays)


def compare(theirs, ours):
    """Print a row for each case, and return how many fail. One whose weights stood still shows nothing, and fails."""
    print(f"{'case':<56}{'difference':>12}{'moved':>12}")
    failures = 0
    for label, (before, after) in theirs.items():
        moved = np.abs(after - before).max()
        difference = np.abs(ours[label][1] - after).max() if ours[label][1].shape == after.shape else np.inf
        is_same = difference < TOLERANCE * moved
        failures += not is_same
        print(f"{label:<56}{difference:>12.1e}{moved:>12.1e}{'' if is_same else '  FAILS'}")
    print(f"{len(theirs) - failures} of {len(theirs)} cases agree to within {TOLERANCE:g} of how far the weights moved")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("revision", nargs="?", default="b18eb04", help="the git revision to compare with")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the cases whose label contains this")
    parser.add_argument("--train-into", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not any(cases(args.only)):
        parser.error(f"no case's label contains {args.only!r}")
    if args.train_into:
        return train_all(args.only, args.train_into)
    archive = subprocess.run(["git", "archive", args.revision, "sb3_extra"], cwd=CHECKOUT, stdout=subprocess.PIPE)
    if archive.returncode:
        parser.error(f"git could not read the package at {args.revision!r}")
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
        ours = weights_under(CHECKOUT, args.only, Path(folder, "ours.npz"))
        theirs = weights_under(folder, args.only, Path(folder, "theirs.npz"))
    return int(compare(theirs, ours) > 0)


if __name__ == "__main__":
    sys.exit(main())
