"""Which device a command takes on a machine with a GPU."""

import pytest
import torch as th

from sb3_extra.zoo._catalog import CLASS_NAMES
from tests.zoo.helpers import final_model, run_folder, tiny_config

SAID = "Using the CPU, where this policy takes the fast path; --device cuda overrides that"


@pytest.fixture
def asked(monkeypatch):
    """The command sees a GPU. Lists the device that each model is asked for, and gives it the CPU."""
    devices = []
    monkeypatch.setattr("sb3_extra.zoo._playing.device.get_device", lambda _: th.device("cuda"))
    monkeypatch.setattr(
        "stable_baselines3.common.base_class.get_device", lambda device: devices.append(device) or th.device("cpu")
    )
    return devices


@pytest.mark.filterwarnings("ignore:.*one generation")
@pytest.mark.parametrize("algo", CLASS_NAMES)
def test_a_plain_mlp_trains_on_the_cpu(command, asked, algo):
    train = f"train {tiny_config(algo, normalize=True)} -n 32"
    for line in (train, f"{train} -i {run_folder(algo)}/CartPole-v1.zip"):
        assert SAID in command(line) and set(map(str, asked)) == {"cpu"}


@pytest.mark.parametrize(
    ("flags", "device"),
    [
        ("--device auto", "auto"),
        ("--device cuda:1", "cuda:1"),
        ("-params fast_path:false", "auto"),
        ("-params policy_kwargs:dict(activation_fn=nn.PReLU)", "auto"),
        ("--algo a2c -conf a2c.yml", "auto"),
    ],
)
def test_any_other_choice_is_sb3s_or_the_users(command, asked, tmp_path, flags, device):
    (tmp_path / "a2c.yml").write_text("default: {policy: MlpPolicy, n_timesteps: 5}")
    assert SAID not in command(f"train {tiny_config('ppo_penalty')} -n 32 {flags}")
    assert asked[-1] == device


@pytest.mark.parametrize(
    ("line", "device"), [("enjoy", "cpu"), ("enjoy --device auto", "auto"), ("record_video", "cpu")]
)
def test_a_plain_mlp_plays_on_the_cpu(command, asked, line, device):
    command(f"train {tiny_config('ppo_penalty')} -n 32")
    command(f"{line} --algo ppo_penalty --no-render -n 2")
    assert asked[-1] == device


def test_the_choice_does_not_change_the_run(command, request):
    command(f"train {tiny_config('acer', normalize=True)} --device cpu")
    request.getfixturevalue("asked")
    assert SAID in command(f"train {tiny_config('acer', normalize=True)}")
    first, second = (final_model("acer", number).policy.parameters_to_vector() for number in (1, 2))
    assert (first == second).all()
