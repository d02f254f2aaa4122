"""Our PPO beside SB3's and sb3-contrib's, with the default policy and with others."""

import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.speed_rows import Maker, Row, Runner, learner, make_envs

OURS, SB3, N_ENVS = "sb3_extra.PPO", "stable_baselines3.PPO", 8


def split_in_two(env: Any) -> Any:
    import gymnasium as gym

    low, high = env.observation_space.low, env.observation_space.high
    space = gym.spaces.Dict(cart=gym.spaces.Box(low[:2], high[:2]), pole=gym.spaces.Box(low[2:], high[2:]))
    return gym.wrappers.TransformObservation(env, lambda state: {"cart": state[:2], "pole": state[2:]}, space)


def make_dicts(env_id: str, n_envs: int) -> Any:
    from stable_baselines3.common.env_util import make_vec_env

    return make_vec_env(env_id, n_envs, seed=0, wrapper_class=split_in_two)


def make_masked(name: str, n_envs: int) -> Any:
    from sb3_contrib.common import envs
    from stable_baselines3.common.env_util import make_vec_env

    return make_vec_env(getattr(envs, name), n_envs, seed=0, env_kwargs={"dim": 9, "n_invalid_actions": 4})


def make_normalized(env_id: str, n_envs: int) -> Any:
    from stable_baselines3.common.vec_env import VecNormalize

    return VecNormalize(make_envs(env_id, n_envs))


def make_parking(_: str, n_envs: int, as_box: bool = False) -> Any:
    from stable_baselines3.common.env_util import make_vec_env

    from benchmarks._box_actions import BoxWithArgmax
    from sb3_extra.envs import Parking

    return make_vec_env(Parking, n_envs, seed=0, wrapper_class=BoxWithArgmax if as_box else None)


def _with_elu(algorithm: str, **settings: Any) -> Runner:
    from torch import nn

    return learner(algorithm, "CartPole-v1", N_ENVS, policy_kwargs={"activation_fn": nn.ELU}, **settings)()


def _predictor(algorithm: str) -> Runner:
    module, name = algorithm.rsplit(".", 1)
    env = make_envs("HalfCheetah-v5", 1)
    model, observation = getattr(import_module(module), name)("MlpPolicy", env, device="cpu"), env.reset()

    def run(steps: int) -> int:
        for _ in range(steps):
            model.predict(observation, deterministic=True)
        return steps

    return run


def _onnx_predictor() -> Runner:
    import onnxruntime

    from sb3_extra import PPO

    env, options = make_envs("HalfCheetah-v5", 1), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        PPO("MlpPolicy", env, device="cpu").export(path := Path(folder, "policy.onnx"))
        session = onnxruntime.InferenceSession(path, options)
    inputs = {"observation": env.reset()}

    def run(steps: int) -> int:
        for _ in range(steps):
            session.run(None, inputs)
        return steps

    return run


def beside_sb3(name: str, words: str, env_id: str, envs: Maker = make_envs, **settings: Any) -> Row:
    contender = partial(learner, env_id=env_id, n_envs=N_ENVS, envs=envs, n_steps=1024, **settings)
    return Row(f"policy-{name}", words, 8192, {"PPO": contender(OURS), "SB3 PPO": contender(SB3)})


recurrent = partial(
    learner,
    env_id="Pendulum-v1",
    n_envs=N_ENVS,
    policy="MlpLstmPolicy",
    n_steps=128,
    batch_size=256,
    policy_kwargs={"lstm_hidden_size": 64},
)
masked = partial(learner, env_id="InvalidActionEnvDiscrete", n_envs=N_ENVS, envs=make_masked, n_steps=1024)
pendulum = partial(learner, env_id="Pendulum-v1", n_envs=N_ENVS, n_steps=1024)
parking = partial(learner, env_id="Parking-v0", n_envs=N_ENVS, n_steps=1024)

ROWS = [
    beside_sb3("cartpole", "CartPole-v1", "CartPole-v1"),
    beside_sb3("cheetah", "HalfCheetah-v5", "HalfCheetah-v5"),
    Row(
        "policy-parts",
        "Parking-v0, with Dict actions or a Box with an argmax",
        8192,
        {
            "PPO, Dict": parking(OURS, envs=make_parking),
            "SB3 PPO, Box": parking(SB3, envs=partial(make_parking, as_box=True)),
        },
    ),
    Row(
        "policy-normalized",
        "Pendulum-v1, observations and rewards normalised",
        8192,
        {
            "PPO": pendulum(OURS, norm_obs=True, norm_reward=True),
            "PPO under VecNormalize": pendulum(OURS, envs=make_normalized),
            "SB3 PPO under VecNormalize": pendulum(SB3, envs=make_normalized),
        },
    ),
    Row(
        "policy-elu",
        "CartPole-v1, ELU",
        8192,
        {"PPO": partial(_with_elu, OURS, n_steps=1024), "SB3 PPO": partial(_with_elu, SB3, n_steps=1024)},
    ),
    beside_sb3("gsde", "Pendulum-v1, gSDE drawn every 4 steps", "Pendulum-v1", use_sde=True, sde_sample_freq=4),
    beside_sb3("dict", "CartPole-v1 as a Dict of two vectors", "CartPole-v1", make_dicts, policy="MultiInputPolicy"),
    Row(
        "policy-masks",
        "sb3-contrib's InvalidActionEnvDiscrete, 4 of 9 actions masked",
        8192,
        {"PPO": masked(OURS, use_masking=True), "sb3-contrib MaskablePPO": masked("sb3_contrib.MaskablePPO")},
    ),
    Row(
        "policy-lstm",
        "Pendulum-v1, an LSTM of 64, n_steps 128, batch 256",
        4096,
        {"PPO": recurrent(OURS), "sb3-contrib RecurrentPPO": recurrent("sb3_contrib.RecurrentPPO")},
    ),
    Row(
        "predict",
        "one observation of HalfCheetah-v5, deterministic; calls, not steps",
        10_000,
        {"PPO": partial(_predictor, OURS), "SB3 PPO": partial(_predictor, SB3)},
    ),
    Row(
        "predict-onnx",
        "the same, with the exported policy",
        10_000,
        {
            "onnxruntime": _onnx_predictor,
            "predict": partial(_predictor, OURS),
            "SB3's predict": partial(_predictor, SB3),
        },
    ),
]
