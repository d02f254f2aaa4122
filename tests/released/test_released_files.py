from pathlib import Path

import numpy as np
import pytest

import sb3_extra
from tests.helpers import weights
from tests.released import describe, describe_replay, make_env, read_expected

HERE = Path(__file__).parent
FILES = [f"{path.parent.name}/{name}" for path in sorted(HERE.glob("*/*.json")) for name in read_expected(path.parent)]
REPLAYS = [file for file in FILES if file.endswith("_replay")]
MODELS = [file for file in FILES if file not in REPLAYS]
#: These must open and predict. But an algorithm that cannot train through a policy's own ``forward`` may say so.
MAY_REFUSE_TO_LEARN = ("/ACER_OwnForward", "/DeepGA_OwnForward")


def class_name(file):
    return Path(file).name.partition("_")[0]


def load(file, env=None):
    return getattr(sb3_extra, class_name(file)).load(HERE / file, env)


def assert_as_released(actual, file):
    path = HERE / file
    for name, values in read_expected(path.parent)[path.name].items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-5, atol=1e-6, err_msg=name)


def test_every_class_has_a_file_and_every_file_is_listed():
    assert set(map(class_name, MODELS)) >= {
        name for name in sb3_extra.__all__ if hasattr(getattr(sb3_extra, name), "load")
    }
    assert {HERE / file for file in FILES} == {
        path.with_suffix("") for pattern in ("*/*.zip", "*/*.pkl") for path in HERE.glob(pattern)
    }


@pytest.mark.parametrize("file", MODELS)
def test_a_released_model_opens_whole(file):
    assert_as_released(describe(load(file, make_env(file))), file)


@pytest.mark.parametrize("file", [file for file in MODELS if not file.endswith(MAY_REFUSE_TO_LEARN)])
def test_a_released_model_goes_on_learning(file):
    model = load(file, make_env(file))
    before = weights(model)
    assert not np.array_equal(weights(model.learn(200, reset_num_timesteps=False)), before)


@pytest.mark.parametrize("file", REPLAYS)
def test_a_released_replay_buffer_opens_whole(file):
    model = load(file.removesuffix("_replay"))
    model.load_replay_buffer(HERE / f"{file}.pkl")
    assert_as_released(describe_replay(model), file)


def test_raw_frame_stacks_of_format_2_are_replayed_as_the_policy_sees_them():
    name = "format_2_b18eb04/ACER_VecNormalizeStacked"
    model = load(name, make_env(name))
    model.load_replay_buffer(HERE / f"{name}_replay.pkl")
    running = model.get_vec_normalize_env().obs_rms
    running.mean[:], running.var[:] = 0.5, 4
    raw = next(model.replay_buffer.chunks(2**30)).states().observations
    assert np.isnan(raw).any()
    model._sample_replay()
    seen = next(model.replay_buffer.chunks(2**30)).states().observations
    np.testing.assert_allclose(seen, np.nan_to_num((raw - 0.5) / 2), atol=1e-6)


@pytest.mark.parametrize("file", [file for file in MODELS if file.startswith(("format_1", "format_2"))])
def test_a_model_from_before_norm_obs_goes_on_without_it(file):
    model = load(file)
    assert model.norm_obs is False
    assert getattr(model, "norm_reward", False) is False
