"""When the fast path is taken, and that the policy stays an ordinary SB3 policy on it."""

import gc
import tracemalloc

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_extra import TRPO, PPOPenalty
from sb3_extra.ppo_penalty import MlpPolicy
from tests.helpers import IMAGE, Hook, SmallExtractor, toy_envs, weights

BOX = spaces.Box(-1, 1, (2,), np.float32)


class Subclassed(MlpPolicy):
    pass


def make(policy="MlpPolicy", env=None, algorithm=PPOPenalty, **kwargs):
    return algorithm(
        policy, env or toy_envs(action_space=BOX), n_steps=16, batch_size=16, seed=0, device="cpu", **kwargs
    )


def reports(capsys):
    return [line for line in capsys.readouterr().out.splitlines() if line.startswith(("Using torch", "Using the fast"))]


@pytest.mark.parametrize(
    ("kwargs", "reason"),
    [
        ({"policy": Subclassed}, "the policy is a custom class, Subclassed"),
        ({"policy_kwargs": {"features_extractor_class": SmallExtractor}}, "the features extractor is SmallExtractor"),
        ({"policy_kwargs": {"optimizer_class": th.optim.AdamW}}, "the optimiser is AdamW"),
        ({"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1}}}, "the optimiser uses weight_decay"),
        ({"policy_kwargs": {"activation_fn": th.nn.GELU}}, "the network has a GELU layer"),
        (
            {"policy": "MultiInputPolicy", "env": lambda: toy_envs(observation_space=spaces.Dict(a=IMAGE, b=BOX))},
            "the observations are images",
        ),
        ({"env": lambda: toy_envs(observation_space=IMAGE)}, "the observations are images"),
    ],
)
def test_anything_unusual_falls_back_to_torch_and_says_why(capsys, kwargs, reason):
    def trained(**more):
        return weights(make(**{**kwargs, "env": kwargs.get("env", lambda: None)()}, n_epochs=1, **more).learn(32))

    np.testing.assert_array_equal(trained(verbose=1), trained(fast_path=False))
    assert reports(capsys) == [f"Using torch: {reason}"]


@pytest.mark.parametrize("policy", ["MlpPolicy", ActorCriticPolicy])
def test_a_plain_policy_takes_the_fast_path_and_never_calls_torch(capsys, monkeypatch, policy):
    model = make(policy, verbose=1)
    monkeypatch.setattr(th.nn.Linear, "forward", None)
    model.learn(32)
    assert reports(capsys) == ["Using the fast path: a plain MLP on the CPU"]


@pytest.mark.parametrize(
    "intercept",
    [
        lambda policy, spy: policy.action_net.register_forward_hook(spy),
        lambda policy, spy: policy.log_std.register_hook(spy),
        lambda policy, spy: policy.optimizer.register_step_post_hook(spy),
        lambda policy, spy: th.nn.modules.module.register_module_forward_hook(spy),
    ],
)
def test_a_hook_added_later_is_called(capsys, intercept):
    model, calls = make(verbose=1).learn(32), []
    handle = intercept(model.policy, lambda *_: calls.append(1))
    try:
        model.learn(32)
    finally:
        handle.remove()
    model.learn(32)
    assert calls
    assert [line.startswith("Using the fast") for line in reports(capsys)] == [True, False, True]


def in_place(policy):
    with th.no_grad():
        policy.action_net.bias += 1


def new_arrays(policy):
    policy.load_from_vector(policy.parameters_to_vector() * 0.9)


def new_optimiser(policy):
    policy.optimizer = th.optim.Adam(policy.parameters(), betas=(0.5, 0.9), eps=1e-4)


def reset_optimiser(policy):
    policy.optimizer.state.clear()


@pytest.mark.parametrize("edit", [lambda policy: None, in_place, new_arrays, new_optimiser, reset_optimiser])
def test_both_paths_learn_the_same_weights_whatever_a_callback_edits(edit):
    def trained(fast_path):
        editing = Hook(lambda hook: edit(hook.model.policy) if hook.n_calls == 20 else None)
        return weights(make(fast_path=fast_path, n_epochs=2, learning_rate=1e-3).learn(96, editing))

    np.testing.assert_allclose(trained(True), trained(False), atol=2e-5)


@pytest.mark.parametrize("algorithm", [PPOPenalty, TRPO])
@pytest.mark.parametrize("first", [True, False])
def test_a_model_saved_on_one_path_goes_on_on_the_other(tmp_path, first, algorithm):
    settings = {"cg_max_steps": 2} if algorithm is TRPO else {}
    make(algorithm=algorithm, fast_path=first, **settings).learn(64).save(tmp_path / "model")

    def continued(fast_path, forget=False):
        model = algorithm.load(tmp_path / "model", toy_envs(action_space=BOX), "cpu", fast_path=fast_path)
        if forget:
            model.policy.optimizer.state.clear()
        return weights(model.learn(32))

    np.testing.assert_allclose(continued(not first), continued(first), atol=5e-5)
    assert not np.allclose(continued(not first, forget=True), continued(first), atol=5e-4)


def test_the_policy_exports():
    class Actor(th.nn.Module):
        def __init__(self, policy):
            super().__init__()
            self.layers = th.nn.Sequential(
                policy.features_extractor, policy.mlp_extractor.policy_net, policy.action_net
            )
            self.statistics = policy.obs_normalizer

        def forward(self, observations):
            return self.layers(observations)

    model, observations = make().learn(64), th.rand(4, 3)
    exported = th.export.export(Actor(model.policy), (observations,)).module()
    expected, _ = model.predict(observations.numpy(), deterministic=True)
    np.testing.assert_allclose(exported(observations).detach(), expected, atol=1e-6)


def test_memory_does_not_grow_with_the_steps():
    model = PPOPenalty("MlpPolicy", make_vec_env("Pendulum-v1", 2), n_steps=64, n_epochs=2, device="cpu")
    held = []
    tracemalloc.start()
    try:
        for steps in (256, 2560):
            model.learn(steps)
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 30_000


@pytest.mark.parametrize("algorithm", [PPOPenalty, TRPO])
@pytest.mark.parametrize("squash_output", [False, True])
def test_both_paths_learn_the_same_weights_with_gsde(algorithm, squash_output):
    def trained(fast_path):
        own = {"cg_max_steps": 2} if algorithm is TRPO else {"n_epochs": 2}
        sde = {
            "use_sde": True,
            "sde_sample_freq": 3,
            "policy_kwargs": {"squash_output": squash_output, "log_std_init": -2},
        }
        return weights(make(algorithm=algorithm, fast_path=fast_path, **sde, **own).learn(64))

    np.testing.assert_allclose(trained(True), trained(False), atol=1e-4)


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.MultiDiscrete([3, 2])])
def test_an_observation_outside_a_discrete_space_is_refused(space):
    with pytest.raises(ValueError, match="an observation is not in"):
        make(env=toy_envs(observation_space=space)).predict(np.full(space.shape, 3))
