"""The user's own envs, configs and algorithms."""

import shlex
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import spaces

import sb3_extra
from sb3_extra.zoo import register
from sb3_extra.zoo._catalog import CLASS_NAMES, PARENTS
from tests.zoo.helpers import TINY, final_model, run_folder, saved_config, tiny_config


class Showing(gym.Env):
    """Never ends, pays 1 a step, and shows samples of any space."""

    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


@pytest.fixture
def showing(monkeypatch):
    def add(space):
        monkeypatch.setitem(gym.registry, "Show-v0", gym.envs.registration.EnvSpec("Show-v0", lambda: Showing(space)))
        return "--env Show-v0"

    return add


VECTOR, IMAGE = spaces.Box(-1, 1, (2,)), spaces.Box(0, 255, (36, 36, 3), np.uint8)
#: A space, its policy, and what is normalised.
SPACES = {
    "box": (VECTOR, "MlpPolicy", [""]),
    "discrete": (spaces.Discrete(3, start=1), "MlpPolicy", []),
    "multi": (spaces.MultiDiscrete([2, 3]), "MlpPolicy", []),
    "binary": (spaces.MultiBinary(3), "MlpPolicy", []),
    "image": (IMAGE, "CnnPolicy", []),
    "tiny image": (spaces.Box(0, 255, (7, 7, 3), np.uint8), "MlpPolicy", [""]),
    "tuple": (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), "MlpPolicy", []),
    "dict": (spaces.Dict(a=VECTOR, b=spaces.Discrete(2), c=IMAGE), "MultiInputPolicy", ["a"]),
    "two sizes": (spaces.Dict(a=spaces.Box(0, 255, (7, 7, 3), np.uint8), c=IMAGE), "MultiInputPolicy", ["a"]),
}


@pytest.mark.filterwarnings("ignore:.*one generation", "ignore:.*truncated mini-batch")
@pytest.mark.parametrize(
    ("algo", "name"),
    [*(("ppo_penalty", name) for name in SPACES), *((algo, "dict") for algo in ("acer", "deep_ga", "acktr"))],
)
def test_the_default_entry_fits_the_observations(command, showing, algo, name):
    space, policy, normalized = SPACES[name]
    small = " ".join(f"{key}:{value}" for key, value in TINY[algo].items())
    command(f"train --algo {algo} {showing(space)} -n 16 --verbose 0 -params n_envs:1 {small}")
    assert saved_config(algo, env="Show-v0")["policy"] == policy
    model = final_model(algo, env="Show-v0")
    if algo == "ppo_penalty":
        has_cnn = name in ("image", "dict", "two sizes")
        assert model.lr_schedule(1) == (0.0003 if has_cnn else 0.0015)
    assert list(getattr(getattr(model.policy, "obs_normalizer", None), "shapes", [])) == normalized
    assert algo == "deep_ga" or model.norm_reward
    assert not list(run_folder(algo, env="Show-v0").glob("*/*.pkl"))
    command(f"enjoy --algo {algo} --env Show-v0 --no-render -n 2")


@pytest.mark.parametrize(("normalize", "files"), [("true", ["vecnormalize.pkl"]), ("false", [])])
def test_normalize_on_the_command_line_replaces_the_entrys_normalisation(command, normalize, files):
    command(f"train --algo acer -n 16 --eval-freq -1 -params n_steps:2 normalize:{normalize}")
    model = final_model("acer")
    assert not hasattr(model.policy, "obs_normalizer") and model._reward_scaler.count == 0
    assert [path.name for path in run_folder("acer").glob("*/*.pkl")] == files


def test_a_model_keeps_its_kind_of_normalisation_under_i(command):
    train = "train --algo acer -n 16 --eval-freq -1 -params n_steps:2"
    command(f"{train} normalize:true")
    command(f"{train} -i {run_folder('acer')}/CartPole-v1.zip")
    assert not hasattr(final_model("acer", 2).policy, "obs_normalizer")
    assert [saved_config("acer", 2)[key] for key in ("normalize", "norm_obs", "norm_reward")] == [True, None, None]


@pytest.mark.parametrize(
    ("observed", "acted", "ent_coef"),
    [
        (spaces.Discrete(3), spaces.Discrete(2), 0.25),
        (spaces.Discrete(3), VECTOR, 0.015),
        (VECTOR, spaces.Discrete(2), 0.015),
    ],
)
def test_trpo_explores_more_only_where_states_and_actions_are_both_discrete(
    command, showing, monkeypatch, observed, acted, ent_coef
):
    monkeypatch.setattr(Showing, "action_space", acted)
    command(f"train --algo trpo_extra {showing(observed)} -n 1 -params n_envs:1 n_steps:2 cg_damping:0.5")
    model = final_model("trpo_extra", env="Show-v0")
    assert (model.ent_coef, model.cg_damping) == (ent_coef, 0.5)


def test_the_entropy_bonus_of_ppo_and_acer_depends_on_the_spaces():
    from sb3_extra.zoo._config.defaults import OPEN_KEYS, fitted

    def changes(algo, observed):
        return fitted(algo, {"policy": "MlpPolicy"}, observed, spaces.Discrete(2))

    assert changes("ppo_extra", spaces.Discrete(3)) == {"ent_coef": 0.05} and changes("ppo_extra", VECTOR) == {}
    assert changes("ppo_penalty", spaces.Discrete(3)) == {"ent_coef": 0.4} and changes("ppo_penalty", VECTOR) == {}
    assert changes("acer", VECTOR) == {"gamma": 0.995, "ent_coef": "lin_0.002"}
    assert changes("acer", spaces.Discrete(3)) == {} and {"gamma", "ent_coef"} <= OPEN_KEYS


def test_trpo_gets_every_setting_for_tables(command, showing):
    command(f"train --algo trpo_extra {showing(spaces.Discrete(3))} -n 1 --seed 0 -params n_envs:1 n_steps:2")
    model = final_model("trpo_extra", env="Show-v0")
    assert (model.cg_damping, model.cg_max_steps, model.ent_coef, model.target_kl(1)) == (0.001, 20, 0.25, 0.03)


@pytest.mark.parametrize(
    ("space", "wrapper", "expected"),
    [
        (spaces.Discrete(3), "VecCheckNan", {"ent_coef": 0.25}),
        (spaces.Dict(a=VECTOR), "VecCheckNan", {"policy": "MultiInputPolicy"}),
        (spaces.Dict(a=VECTOR), "VecExtractDictObs: {key: a}", {"policy": "MlpPolicy"}),
    ],
)
def test_the_entry_fits_what_a_vec_env_wrapper_shows(command, showing, space, wrapper, expected):
    wrappers = [yaml.safe_load(f"stable_baselines3.common.vec_env.{wrapper}")]
    changes = f"n_envs:1 n_steps:2 {shlex.quote(f'vec_env_wrapper:{wrappers}')}"
    command(f"train --algo trpo_extra {showing(space)} -n 1 --eval-freq -1 -params {changes}")
    assert saved_config("trpo_extra", env="Show-v0").items() >= expected.items()


def four_players(envs):
    if envs.num_envs != 4:
        raise ValueError("the game has four players")
    return envs


def test_a_vec_env_wrapper_may_need_several_envs(command, showing):
    changes = f"n_envs:4 n_steps:2 vec_env_wrapper:{__name__}.four_players"
    command(f"train --algo trpo_extra {showing(spaces.Dict(a=VECTOR))} -n 1 --n-eval-envs 4 -params {changes}")
    assert saved_config("trpo_extra", env="Show-v0")["policy"] == "MultiInputPolicy"


def test_actions_without_a_real_bound_are_not_scaled(command, showing, monkeypatch):
    largest = np.finfo(np.float32).max
    monkeypatch.setattr(Showing, "action_space", spaces.Box(-largest, largest, (1,)))
    command(f"train --algo trpo_extra {showing(VECTOR)} -n 1 --eval-freq -1 -params n_envs:1 n_steps:2")
    assert abs(final_model("trpo_extra", env="Show-v0").predict(np.zeros(2))[0]) < 10


def test_a_subclass_is_fitted_as_its_parent_is(monkeypatch):
    from sb3_extra.zoo._config.defaults import fitted
    from sb3_extra.zoo._rl_zoo import ALGOS

    monkeypatch.setitem(ALGOS, "mine", ALGOS["acer"])
    monkeypatch.setitem(PARENTS, "mine", "acer")
    own, parents = (fitted(algo, {"policy": "MlpPolicy"}, IMAGE, spaces.Discrete(2)) for algo in ("mine", "acer"))
    assert own == parents and {"buffer_size", "gamma"} <= own.keys()


def test_acer_keeps_fewer_transitions_only_of_images():
    from sb3_extra.zoo._config.defaults import OPEN_KEYS, fitted

    on_images, on_vectors = (fitted("acer", {"policy": "MlpPolicy"}, space, VECTOR) for space in (IMAGE, VECTOR))
    assert on_images == {"policy": "CnnPolicy", "learning_rate": "lin_0.0007", "buffer_size": 50_000}
    assert on_images.keys() <= OPEN_KEYS and on_vectors == {}


FLATTEN = "gymnasium.wrappers.FlattenObservation"
WITHOUT_BOUND = spaces.Box(-1e9, 1e9, (1,))


@pytest.mark.parametrize(
    ("observed", "acted", "expected"),
    [
        pytest.param(IMAGE, VECTOR, {"policy": "CnnPolicy", "learning_rate": "lin_0.0003"}, id="image"),
        pytest.param(
            spaces.Box(0, 255, (35, 64, 3), np.uint8),
            VECTOR,
            {"env_wrapper": ["mine.Wrapper", FLATTEN]},
            id="one side too short for the CNN",
        ),
        pytest.param(
            spaces.Tuple([spaces.Discrete(2), VECTOR]),
            VECTOR,
            {"env_wrapper": ["mine.Wrapper", FLATTEN]},
            id="a Tuple with measurements stays normalised",
        ),
        pytest.param(spaces.MultiDiscrete([2, 3]), spaces.Discrete(2), {}, id="MultiDiscrete states are no table"),
        pytest.param(VECTOR, spaces.Dict(a=VECTOR, b=WITHOUT_BOUND), {"norm_action": False}, id="one unbounded part"),
    ],
)
def test_fitting_changes_only_what_the_spaces_need(observed, acted, expected):
    from sb3_extra.zoo._config.defaults import fitted

    entry = {"policy": "MlpPolicy", "norm_action": True, "env_wrapper": ["mine.Wrapper"]}
    assert fitted("ppo_extra", entry, observed, acted) == expected


def test_a_part_that_no_policy_reads_is_named(refusal, showing):
    flags = showing(spaces.Dict(place=VECTOR, mission=spaces.Text(5)))
    assert "observation['mission'] is a Text" in refusal(f"train --algo ppo_penalty {flags}")


def test_what_the_user_chose_is_not_fitted(command, showing):
    command(f"train --algo ppo_penalty {showing(IMAGE)} -n 1 -params n_envs:1 n_steps:2 policy:MlpPolicy")
    assert saved_config("ppo_penalty", env="Show-v0")["policy"] == "MlpPolicy"
    command(f"train --algo ppo_penalty {showing(IMAGE)} -n 1 -params n_envs:1 n_steps:2 learning_rate:0.02")
    assert final_model("ppo_penalty", 2, env="Show-v0").lr_schedule(1) == 0.02


def test_an_env_a_config_and_schedules_in_the_current_folder(command, refusal, monkeypatch):
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    env = "Fall-9.8-v0"
    Path("my_fall.py").write_text(
        f"import gymnasium\ngymnasium.register('{env}', gymnasium.spec('CartPole-v1').entry_point)\n"
        "def halved(left): return left / 2"
    )
    Path("mine.py").write_text(
        "import gymnasium\nRATE = 0.004\n"
        "class Doubled(gymnasium.RewardWrapper):\n    def reward(self, reward): return 2 * reward\n"
        "hyperparams = {'default': dict(policy='MlpPolicy', n_timesteps=8, n_steps=8, batch_size=8, "
        "env_wrapper=Doubled, env_kwargs={'max_episode_steps': 3}, learning_rate=lambda left: RATE * left)}",
        encoding="utf-8-sig",
    )
    train = f"train --algo ppo_penalty --env {env} -conf mine.py -params target_kl:my_fall.halved"
    assert "leave out .py" in refusal(f"{train} --gym-packages my_fall.py")
    try:
        command(f"{train} --gym-packages my_fall")
        model = final_model("ppo_penalty", env=env)
        assert (model.learning_rate(0.5), model.target_kl(0.5)) == (0.002, 0.25)
        del gym.registry[env], sys.modules["my_fall"]
        Path("mine.py").unlink()
        assert "Episode Reward: 6.00" in command(f"enjoy --algo ppo_penalty --env {env} --no-render -n 3")
    finally:
        gym.registry.pop(env, None)
        sys.modules.pop("my_fall", None)


def test_a_package_that_changes_a_stock_env_is_imported_for_playing(command, monkeypatch):
    stock = gym.spec("CartPole-v1")
    monkeypatch.setitem(gym.registry, stock.id, stock)
    Path("my_short.py").write_text(
        "import dataclasses, gymnasium as gym\n"
        "gym.registry['CartPole-v1'] = dataclasses.replace(gym.spec('CartPole-v1'), max_episode_steps=3)"
    )

    def as_new_process(line):
        try:
            return command(line)
        finally:
            gym.registry[stock.id] = stock
            sys.modules.pop("my_short", None)

    as_new_process(f"train {tiny_config('ppo_penalty')} -n 32 --gym-packages my_short")
    enjoy = "enjoy --algo ppo_penalty --no-render -n 3"
    assert "Episode Reward: 3.00" in as_new_process(enjoy)
    assert "Episode Reward" not in as_new_process(f"{enjoy} --gym-packages json")
    Path("my_short.py").unlink()
    assert "Loading" in as_new_process(enjoy)


class Mine(sb3_extra.PPOPenalty):
    def __init__(self, *args, bonus=0.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.bonus = bonus


def test_a_subclass_gets_its_parents_settings_and_its_own(command, refusal):
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER
    from rl_zoo3.utils import ALGOS

    register(mine=Mine)
    try:
        printed = command("train --algo mine -n 1 -params n_steps:8 bonus:1e-3")
        model = Mine.load(run_folder("mine") / "CartPole-v1.zip")
        assert "hyperparams/ppo_penalty.yml" in printed and (model.bonus, model.n_steps) == (0.001, 8)
        assert HYPERPARAMS_SAMPLER["mine"] is HYPERPARAMS_SAMPLER["ppo_penalty"]
        assert "did you mean bonus" in refusal("train --algo mine -params bonsu:1")
        command("enjoy --algo mine --no-render -n 1")
    finally:
        del ALGOS["mine"], PARENTS["mine"]
    for wrong in ({"ppo": Mine}, {next(iter(CLASS_NAMES)): Mine}, {"a/b": Mine}, {"other": dict}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            register(**wrong)


def test_i_warns_of_what_it_cannot_apply_and_records_what_it_used(command, capsys):
    from sb3_extra.zoo.cli import main

    flags = tiny_config("ppo_penalty", normalize={"clip_obs": 5}, policy_kwargs={"net_arch": [4]})
    command(f"train {flags} -n 32")
    again = f"train {flags.replace(chr(39), '')} -n 32 -i {run_folder('ppo_penalty')}/CartPole-v1.zip".split()
    main(again)
    assert "cannot apply" not in capsys.readouterr().err
    main([*again, "-params", "policy_kwargs:dict(net_arch=[9])", "normalize:dict(clip_obs=2)", "gamma:0.5"])
    warnings = [line.split(": ")[2] for line in capsys.readouterr().err.splitlines() if "cannot apply" in line]
    assert warnings == ["policy_kwargs", "normalize"]
    saved = saved_config("ppo_penalty", 3)
    assert (saved["policy_kwargs"], saved["normalize"], saved["gamma"]) == ({"net_arch": [4]}, {"clip_obs": 5}, 0.5)


@pytest.mark.parametrize("saved_with", [False, True])
def test_a_model_keeps_the_units_of_its_actions_under_i(capsys, saved_with):
    from sb3_extra.zoo.cli import main

    sb3_extra.PPOPenalty("MlpPolicy", "Pendulum-v1", norm_action=saved_with, seed=0, device="cpu").save("earlier")
    flags = tiny_config("ppo_penalty", norm_action=not saved_with)
    main(shlex.split(f"train {flags} --env Pendulum-v1 -n 32 --eval-freq -1 -i earlier.zip"))
    assert f"norm_action: {not saved_with} cannot apply" in capsys.readouterr().err
    assert final_model("ppo_penalty", env="Pendulum-v1").policy.norm_action is saved_with
    assert saved_config("ppo_penalty", env="Pendulum-v1")["norm_action"] is saved_with


@pytest.mark.parametrize("normalize", [False, True])
def test_the_gas_limit_holds_and_an_elite_is_evaluated_once(command, showing, monkeypatch, normalize):
    from sb3_extra.zoo._playing import evaluation

    players, play = [], evaluation.play_episodes

    def noting(model, *args):
        players.append((model.policy.parameters_to_vector().tobytes(), normalize and model.env.obs_rms.count))
        return play(model, *args)

    monkeypatch.setattr(evaluation, "play_episodes", noting)
    flags = tiny_config("deep_ga", max_episode_steps=8, normalize=normalize)
    command(f"train {flags} {showing(VECTOR)} --eval-freq 8 --eval-episodes 2")
    evaluations = np.load(run_folder("deep_ga", env="Show-v0") / "evaluations.npz")
    assert evaluations["results"].tolist() == [[8, 8]] * 32
    assert 1 <= len(players) == len(set(players)) <= final_model("deep_ga", env="Show-v0").generation + 1
    assert "Mean episode length: 8.00" in command("enjoy --algo deep_ga --env Show-v0 --no-render -n 30")


@pytest.mark.parametrize(
    ("limit", "env_kwargs", "expected"),
    [
        (7, {}, 7),
        ("lin_50.0", {}, 50),
        ("lin_5_to_60", {}, 60),
        (lambda left: 90 - 80 * left, {}, 90),
        (7, {"max_episode_steps": 9}, None),
    ],
)
def test_a_scheduled_limit_counts_at_its_longer_end(limit, env_kwargs, expected):
    from sb3_extra.zoo._config.settings import episode_limit

    assert episode_limit({"max_episode_steps": limit}, env_kwargs) == expected
