"""A file holds the wrappers that it can, and names the others."""

import json
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from sb3_extra import PPO, DeepGA
from sb3_extra.vec_env import BatchedVecEnv
from sb3_extra.vec_env._wrappers import describe_wrappers
from sb3_extra.zoo.wrappers import FlattenParts
from tests.exporting.helpers import assert_same_actions, exported, onnx_session, samples, scrambled
from tests.helpers import VECTOR, ToyEnv, toy_envs
from tests.released import OBSERVATIONS, make_env

BOX = spaces.Box(-2, 2, (2,))
PRESSURE = spaces.Box(9e4, 11e4, (2,))
WIDE_IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
RELEASED = Path(__file__).parents[1] / "released/format_2_b18eb04"


def trained(env, policy="MlpPolicy", algorithm=PPO):
    return scrambled(algorithm(policy, env, n_steps=16, batch_size=32, n_epochs=1, seed=0).learn(64))


def reloaded(model, folder):
    model.save(folder / "model")
    return PPO.load(folder / "model")


def metadata(path):
    return onnx_session(path).get_modelmeta().custom_metadata_map


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_vec_normalize_goes_along_with_its_own_clipping(tmp_path, is_loaded):
    space = spaces.Dict(pressure=PRESSURE, raw=VECTOR, image=WIDE_IMAGE)
    env = VecNormalize(toy_envs(observation_space=space, action_space=BOX), clip_obs=0.7, norm_obs_keys=["pressure"])
    model, observations = trained(env, "MultiInputPolicy"), samples(space)
    run = exported(reloaded(model, tmp_path) if is_loaded else model, tmp_path / "policy.onnx")
    assert_same_actions(run(observations), model.predict(env.normalize_obs(observations), deterministic=True)[0], BOX)


def test_an_image_under_a_vec_normalize_is_taken_as_the_env_gives_it(tmp_path):
    space = spaces.Box(0, 255, (1, 4, 5), np.uint8)
    env = VecNormalize(toy_envs(observation_space=space, action_space=BOX))
    model, observations = trained(env), samples(space)
    run = exported(reloaded(model, tmp_path), tmp_path / "policy.onnx")
    assert_same_actions(run(observations), model.predict(env.normalize_obs(observations), deterministic=True)[0], BOX)


def test_two_normalisers_apply_in_their_order_and_with_their_own_settings(tmp_path):
    inner = VecNormalize(toy_envs(observation_space=PRESSURE, action_space=BOX), clip_obs=1.0)
    env = VecNormalize(VecNormalize(inner, norm_obs=False), epsilon=0.5)
    model, observations = trained(env), samples(PRESSURE)
    wanted = model.predict(env.normalize_obs(inner.normalize_obs(observations)), deterministic=True)[0]
    assert_same_actions(exported(reloaded(model, tmp_path), tmp_path / "policy.pt2")(observations), wanted, BOX)


@pytest.mark.parametrize("shape", [(36, 40, 3), (3, 36, 40)])
def test_a_loaded_model_remembers_where_the_envs_images_have_their_channels(tmp_path, shape):
    space = spaces.Box(0, 255, shape, np.uint8)
    model = reloaded(scrambled(PPO("CnnPolicy", ToyEnv(space, BOX))), tmp_path)
    outputs = exported(model, tmp_path / "policy.onnx")(samples(space, 3))
    assert_same_actions(outputs, model.predict(samples(space, 3), deterministic=True)[0], BOX)


def test_a_vec_transpose_image_that_skips_its_work_leaves_the_channels_last(tmp_path):
    space = spaces.Box(0, 255, (4, 5, 3), np.uint8)
    model = scrambled(PPO("MlpPolicy", VecTransposeImage(toy_envs(observation_space=space, action_space=BOX), True)))
    outputs = exported(model, tmp_path / "policy.pt2")(samples(space, 3))
    assert_same_actions(outputs, model.predict(samples(space, 3), deterministic=True)[0], BOX)


def test_set_env_changes_the_wrappers_that_are_named(tmp_path):
    model = PPO("MlpPolicy", "Pendulum-v1")
    model.set_env(make_vec_env("Pendulum-v1", wrapper_class=Reversed))
    with pytest.warns(UserWarning, match="through them: Reversed$"):
        model.export(tmp_path / "policy.pt2")


def test_frame_stacking_and_the_envs_own_wrappers_are_named(tmp_path):
    single = make_vec_env("Pendulum-v1", 2, wrapper_class=gym.wrappers.TimeAwareObservation)
    env = VecNormalize(VecFrameStack(single, 2))
    model, observations = trained(env), np.float32(np.random.default_rng(0).normal(size=(5, 8)))
    with pytest.warns(UserWarning, match=r"through them: TimeAwareObservation, VecFrameStack\(n_stack=2\)$"):
        run = exported(reloaded(model, tmp_path), tmp_path / "policy.onnx")
    wanted = model.predict(env.normalize_obs(observations), deterministic=True)[0]
    assert_same_actions(run(observations.astype(env.observation_space.dtype)), wanted, env.action_space)
    left_out = json.loads(metadata(tmp_path / "policy.onnx")["wrappers_left_out"])
    assert left_out == ["TimeAwareObservation", "VecFrameStack(n_stack=2)"]


def test_a_vec_normalize_beneath_a_frame_stack_is_named_with_its_statistics(tmp_path):
    normalizer = VecNormalize(toy_envs(action_space=BOX))
    model, seen = trained(VecFrameStack(normalizer, 2)), samples(spaces.Box(-2, 2, (6,)))
    with pytest.warns(UserWarning, match="VecNormalize, VecFrameStack.* in the file's metadata"):
        run = exported(model, tmp_path / "policy.onnx")
    assert_same_actions(run(seen), model.predict(seen, deterministic=True)[0], BOX)
    (saved,) = json.loads(metadata(tmp_path / "policy.onnx")["vec_normalize_left_out"])
    assert saved["observations"][0][1:3] == [normalizer.obs_rms.mean.tolist(), normalizer.obs_rms.var.tolist()]


def test_a_vec_normalize_that_computes_in_its_own_way_is_left_out(tmp_path):
    class Unclipped(VecNormalize):
        def _normalize_obs(self, obs, obs_rms):
            return obs - obs_rms.mean

    with pytest.warns(UserWarning, match="through them: Unclipped"):
        trained(Unclipped(toy_envs())).export(tmp_path / "policy.pt2")


class Reversed(gym.Wrapper):
    """A plain ``Wrapper``, as are RL Zoo's for frame skipping, smoothing and history."""

    def step(self, action):
        return self.env.step(-action)


def wrapped(env):
    return gym.wrappers.FlattenObservation(gym.wrappers.ClipReward(Reversed(env), -1, 1))


def test_wrappers_in_other_processes_are_named(tmp_path):
    env = make_vec_env("Pendulum-v1", wrapper_class=wrapped, vec_env_cls=SubprocVecEnv)
    model = PPO("MlpPolicy", env)
    assert not env.has_attr("sb3_extra_wrapper_names")
    env.close()
    with pytest.warns(UserWarning, match="through them: Reversed, FlattenObservation$"):
        model.export(tmp_path / "policy.pt2")


@pytest.mark.parametrize(
    ("mode", "within"), [("sync", "Reversed, FlattenObservation"), ("async", "any wrappers inside AsyncVectorEnv")]
)
def test_the_wrappers_within_and_around_a_gymnasium_vector_env_are_named(tmp_path, mode, within):
    inner = gym.make_vec("Pendulum-v1", 1, mode, wrappers=[wrapped])
    model = PPO("MlpPolicy", gym.wrappers.vector.ClipReward(gym.wrappers.vector.RescaleAction(inner, 0, 1), -1, 1))
    inner.close()
    with pytest.warns(UserWarning, match=f"through them: {within}, RescaleAction$"):
        model.export(tmp_path / "policy.pt2")


@pytest.mark.parametrize("library", ["ale_py", "envpool"])
def test_the_preprocessing_of_a_batched_atari_simulator_is_named(library):
    module = pytest.importorskip(library)
    env = module.AtariVectorEnv("pong", 1) if library == "ale_py" else module.make_gymnasium("Pong-v5", num_envs=1)
    with closing(BatchedVecEnv(env)) as batched:
        [wrapper] = describe_wrappers(batched)
    assert wrapper["name"].startswith("the Atari preprocessing of ")


@pytest.mark.parametrize(
    ("policy", "space", "wrapper", "unknown"),
    [("MlpPolicy", PRESSURE, VecNormalize, "statistics"), ("CnnPolicy", WIDE_IMAGE, lambda env: env, "channels")],
)
def test_a_file_that_does_not_record_its_wrappers_needs_its_env(tmp_path, policy, space, wrapper, unknown):
    env = wrapper(toy_envs(observation_space=space, action_space=BOX))
    model, observations = trained(env, policy, sb3.PPO), samples(space, 4)
    with pytest.raises(ValueError, match=f"does not record .*{unknown}.*Pass the env"):
        reloaded(model, tmp_path).export(tmp_path / "policy.pt2")
    run = exported(PPO.load(tmp_path / "model", env), tmp_path / "policy.pt2")
    seen = env.normalize_obs(observations) if isinstance(env, VecNormalize) else observations
    assert_same_actions(run(observations), model.predict(seen, deterministic=True)[0], BOX)


def test_an_old_ga_file_is_exported_without_its_env_only_if_it_had_no_vec_normalize(tmp_path):
    with pytest.raises(ValueError, match="does not record the statistics"):
        DeepGA.load(RELEASED / "DeepGA_VecNormalize").export(tmp_path / "policy.pt2")
    model = DeepGA.load(RELEASED / "DeepGA")
    outputs = exported(model, tmp_path / "policy.pt2")(OBSERVATIONS)
    assert_same_actions(outputs, model.predict(OBSERVATIONS)[0], model.action_space)


def test_a_new_vec_normalize_does_not_stand_in_for_statistics_that_the_file_lacks(tmp_path):
    model = DeepGA.load(RELEASED / "DeepGA_VecNormalize", make_env("VecNormalize"))
    with pytest.raises(ValueError, match=r"no statistics to give it.*VecNormalize\.load"):
        model.export(tmp_path / "policy.pt2")


def test_statistics_that_came_with_other_weights_are_not_dropped(tmp_path):
    model = reloaded(PPO("MlpPolicy", toy_envs()), tmp_path)
    trained(VecNormalize(toy_envs())).save(tmp_path / "other")
    model.set_parameters(tmp_path / "other")
    with pytest.raises(ValueError, match="where the VecNormalize of its weights stands"):
        model.export(tmp_path / "policy.pt2")


def test_this_packages_own_observation_wrapper_is_named():
    space = spaces.Dict(view=spaces.Box(0, 255, (7, 7, 3), np.uint8), vector=VECTOR)
    env = make_vec_env(lambda: FlattenParts(ToyEnv(space), keys=["view"]))
    assert [wrapper["name"] for wrapper in describe_wrappers(env)] == ["FlattenParts"]
