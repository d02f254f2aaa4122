"""Resuming and playing a model with the state that it had."""

import pickle
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extra.zoo.cli import main
from tests.zoo.helpers import TINY, algorithm, final_model, run_folder, saved_config, tiny_config

RUN = run_folder("ppo_penalty")


def n_observations(path):
    return round(pickle.loads(Path(path).read_bytes()).obs_rms.count)


@pytest.fixture
def loaded_counts(monkeypatch):
    """How many observations were behind each set of statistics that gets loaded."""
    counts, load = [], VecNormalize.load

    def spy(path, env):
        counts.append(n_observations(path))
        return load(path, env)

    monkeypatch.setattr(VecNormalize, "load", spy)
    return counts


def test_resuming_keeps_the_adapted_beta(command):
    flags = tiny_config("ppo_penalty", initial_beta=1, target_kl=1e-9)  # Unreachable: each update doubles it.
    command(f"train {flags} -n 96")
    assert final_model("ppo_penalty").beta == 2**3
    command(f"train {flags} -n 64 -i {RUN}/CartPole-v1.zip")
    assert final_model("ppo_penalty", 2).beta == 2**5


def test_acer_resumes_a_checkpoint_with_its_replay_buffer(command, monkeypatch):
    flags = f"{tiny_config('acer')} --save-replay-buffer"
    with monkeypatch.context() as killed:
        killed.setattr("sb3_extra.zoo._training.train.finish", lambda *_: None)
        command(f"train {flags} -n 160 --save-freq 130")
    command(f"train {flags} -n 64 -i {run_folder('acer')}/rl_model_130_steps.zip")
    model = final_model("acer", 2)
    model.load_replay_buffer(run_folder("acer", 2) / "replay_buffer.pkl")
    assert len(model.replay_buffer) == 128 + 64


def test_each_model_plays_with_its_own_statistics(command, loaded_counts):
    command(f"train {tiny_config('ppo_penalty', normalize=True)} --save-freq 64 --eval-freq 100 --eval-episodes 1")
    best_at = algorithm("ppo_penalty").load(RUN / "best_model.zip").num_timesteps
    for choice in ("--load-checkpoint 64", "--load-best", ""):
        command(f"enjoy --algo ppo_penalty --no-render -n 1 {choice}")
    command("record_video --algo ppo_penalty --no-render -n 2 --load-checkpoint 128")
    assert loaded_counts == [steps + 2 for steps in (64, best_at, 256, 128)]  # The first reset counts too.


def test_a_checkpoint_of_a_killed_run_resumes_with_its_statistics(command):
    flags = tiny_config("ppo_penalty", normalize=True)
    command(f"train {flags} --save-freq 64 --eval-freq -1")
    (RUN / "CartPole-v1/vecnormalize.pkl").unlink()  # Written only at the end.
    command(f"train {flags} -n 32 -i {RUN}/rl_model_128_steps.zip")
    assert n_observations(run_folder("ppo_penalty", 2) / "CartPole-v1/vecnormalize.pkl") == (2 + 128) + (2 + 32)


def test_a_resumed_run_stays_normalised_if_the_flag_is_not_repeated(command):
    flags = tiny_config("ppo_penalty")
    command(f"train {flags} -n 32 -params normalize:true")
    command(f"train {flags} -n 32 -i {RUN}/CartPole-v1.zip")
    assert saved_config("ppo_penalty", 2)["normalize"] is True
    assert n_observations(run_folder("ppo_penalty", 2) / "CartPole-v1/vecnormalize.pkl") == 2 * (2 + 32)


def test_a_run_without_normalisation_goes_on_so_under_a_config_that_has_gained_it(command):
    flags = tiny_config("ppo_penalty")
    command(f"train {flags} -n 32")
    command(f"train {flags} -n 32 -i {RUN}/CartPole-v1.zip -params normalize:true")
    assert saved_config("ppo_penalty", 2)["normalize"] is False
    assert not (run_folder("ppo_penalty", 2) / "CartPole-v1/vecnormalize.pkl").exists()


def test_a_ga_that_reranked_goes_on_under_a_config_that_recombines(command):
    flags = f"{tiny_config('deep_ga')} -n 400 -params population_size:4 n_parents:2 n_elite_candidates:2"
    command(f"train {flags} n_elite_episodes:1 rerank_parents:true")
    command(f"train {flags} recombination:true -i {run_folder('deep_ga')}/CartPole-v1.zip")
    model = algorithm("deep_ga").load(run_folder("deep_ga", 2) / "CartPole-v1.zip")
    assert (model.recombination, model.rerank_parents) == (True, False)


def test_a_model_without_its_statistics_is_not_resumed_with_fresh_ones(command, refusal):
    flags = tiny_config("ppo_penalty", normalize=True)
    command(f"train {flags} -n 32")
    shutil.copy(RUN / "CartPole-v1.zip", "alone.zip")
    assert "alone.zip has no normalisation statistics" in refusal(f"train {flags} -i alone.zip")


def test_a_truncated_model_gets_one_message(command, refusal):
    flags = tiny_config("ppo_penalty")
    command(f"train {flags} -n 32")
    model = RUN / "CartPole-v1.zip"
    model.write_bytes(model.read_bytes()[:1000])
    assert "CartPole-v1.zip" in refusal(f"train {flags} -i {model}")
    assert "CartPole-v1.zip" in refusal("enjoy --algo ppo_penalty --no-render")


def test_the_configs_env_kwargs_reach_evaluation_and_playing(command):
    flags = tiny_config("ppo_penalty", env_kwargs={"sutton_barto_reward": True})  # -1 for a fall, not +1 a step
    command(f"train {flags} -n 32 --eval-freq 32")
    assert set(np.load(RUN / "evaluations.npz")["results"].flat) <= {-1, 0}
    assert "Episode Reward: -1.00" in command("enjoy --algo ppo_penalty --no-render -n 1500")


@pytest.mark.parametrize("use_sde", [False, True])
def test_a_model_keeps_its_noise_and_layers_under_a_retuned_entry(command, use_sde):
    env, old = "Pendulum-v1", {"use_sde": use_sde, "policy_kwargs": "dict(activation_fn=nn.ReLU)", "gae_lambda": 0.5}
    command(f"train {tiny_config('ppo_penalty', **old)} --env {env} -n 32")
    flags = tiny_config("ppo_penalty", use_sde=not use_sde, policy_kwargs="dict(net_arch=[4])", gamma=0.9, n_envs=3)
    command(f"train {flags} --env {env} -n 32 -i {run_folder('ppo_penalty', env=env)}/{env}.zip")
    model = final_model("ppo_penalty", 2, env)
    assert model.use_sde == model.policy.use_sde == saved_config("ppo_penalty", 2, env)["use_sde"] == use_sde
    assert (model.policy.activation_fn.__name__, model.gae_lambda, model.gamma, model.n_envs) == ("ReLU", 0.5, 0.9, 3)
    assert "Episode Reward" in command(f"enjoy --algo ppo_penalty --env {env} --no-render -n 200")


NORMALIZER = "stable_baselines3.common.vec_env.VecNormalize"
CHECK = "stable_baselines3.common.vec_env.VecCheckNan"


@pytest.mark.parametrize("algo", TINY)
@pytest.mark.parametrize("wrappers", [NORMALIZER, [{NORMALIZER: {"clip_obs": 5.0}}, CHECK]], ids=["last", "inner"])
def test_a_normaliser_among_the_vec_env_wrappers_gets_its_statistics_back(command, stepped, algo, wrappers):
    flags = f"{tiny_config(algo, vec_env_wrapper=wrappers, frame_stack=2)} --eval-freq -1"
    command(f"train {flags}")
    first = n_observations(run_folder(algo) / "CartPole-v1/vecnormalize.pkl")

    stepped.clear()
    command(f"train {flags} -i {run_folder(algo)}/CartPole-v1.zip")
    second = n_observations(run_folder(algo, 2) / "CartPole-v1/vecnormalize.pkl")
    assert second > 1.5 * first
    assert [round(each.obs_rms.count) for each in stepped] == [second]
    assert "normalize" not in saved_config(algo, 2)

    for number, count in [(1, first), (2, second)]:
        stepped.clear()
        command(f"enjoy --algo {algo} --exp-id {number} --no-render -n 3")
        assert [(round(each.obs_rms.count), each.norm_reward) for each in stepped] == [(count, False)]


def test_a_run_with_other_vec_env_wrappers_stays_normalised(command, loaded_counts):
    flags = tiny_config("ppo_penalty", vec_env_wrapper=CHECK)
    command(f"train {flags} -n 32 --eval-freq -1 -params normalize:true")
    command(f"train {flags} -n 32 --eval-freq -1 -i {RUN}/CartPole-v1.zip")
    assert saved_config("ppo_penalty", 2)["normalize"] is True
    assert loaded_counts == [2 + 32]


@pytest.mark.parametrize(
    "settings",
    [{"vec_env_wrapper": NORMALIZER, "normalize": True}, {"vec_env_wrapper": [NORMALIZER, NORMALIZER]}],
    ids=["key and wrapper", "two wrappers"],
)
def test_two_normalisers_both_play_with_their_statistics_and_scale_no_return(command, stepped, settings):
    command(f"train {tiny_config('ppo_penalty', env_kwargs={'max_episode_steps': 5}, **settings)} -n 32")
    stepped.clear()
    assert "Mean reward: 5.00 +/- 0.00" in command("enjoy --algo ppo_penalty --no-render -n 20")
    assert [round(each.obs_rms.count) for each in stepped] == [2 + 32, 2 + 32]


def test_two_normalisers_are_refused_where_one_could_not_be_saved(refusal):
    assert "two VecNormalize" in refusal(f"train --algo a2c -params normalize:true vec_env_wrapper:{NORMALIZER}")


@pytest.fixture
def stepped(monkeypatch):
    """The normalisers that have stepped: outer before inner, training before evaluation."""
    seen, step_wait = {}, VecNormalize.step_wait
    monkeypatch.setattr(VecNormalize, "step_wait", lambda self: seen.setdefault(self) or step_wait(self))
    return seen


def go_on(command, stepped, before, after):
    """Train for 64 steps, then for 32 more under other settings. Only the latter are left in ``stepped``."""
    command(f"train {tiny_config('ppo_penalty', **before)} -n 64 --eval-freq -1")
    stepped.clear()
    command(f"train {tiny_config('ppo_penalty', **after)} -n 32 --eval-freq -1 -i {RUN}/CartPole-v1.zip")


def test_the_wrappers_around_a_restored_normaliser_stay(command):
    stack = {"stable_baselines3.common.vec_env.VecFrameStack": {"n_stack": 3}}
    flags = f"{tiny_config('ppo_penalty', vec_env_wrapper=[NORMALIZER, stack])} -n 32"
    command(f"train {flags}")
    command(f"train {flags} -i {RUN}/CartPole-v1.zip")
    assert final_model("ppo_penalty", 2).observation_space.shape == (12,)
    assert "Episode Reward" in command("enjoy --algo ppo_penalty --no-render -n 200")


def test_training_goes_on_with_both_of_two_normalisers(command, stepped):
    both = {"normalize": True, "vec_env_wrapper": NORMALIZER}
    go_on(command, stepped, both, both)
    assert [round(each.obs_rms.count) for each in stepped] == [66 + 34, 66 + 34]


@pytest.mark.parametrize("settings", [{"normalize": True}, {"vec_env_wrapper": NORMALIZER}], ids=["key", "wrapper"])
def test_a_restored_normaliser_learns_in_training_and_not_in_evaluation(command, capsys, stepped, settings):
    flags = f"{tiny_config('ppo_penalty', **settings)} -n 32 --eval-freq 32 --eval-episodes 1"
    command(f"train {flags}")
    stepped.clear()
    main(shlex.split(f"train {flags} -i {RUN}/CartPole-v1.zip"))
    assert [(each.training, each.norm_reward) for each in stepped] == [(True, True), (False, False)]
    assert "warning" not in capsys.readouterr().err


def test_a_config_that_has_lost_its_normaliser_gets_normalize(command, stepped):
    go_on(command, stepped, {"vec_env_wrapper": NORMALIZER}, {})
    assert [round(each.obs_rms.count) for each in stepped] == [66 + 34]
    assert saved_config("ppo_penalty", 2)["normalize"] is True


@pytest.mark.parametrize(
    ("before", "after", "normalize"),
    [
        ({"vec_env_wrapper": NORMALIZER}, {"vec_env_wrapper": NORMALIZER, "normalize": True}, False),
        ({"normalize": True}, {"vec_env_wrapper": NORMALIZER}, None),
        ({"vec_env_wrapper": [NORMALIZER, CHECK]}, {"vec_env_wrapper": CHECK}, True),
        ({"vec_env_wrapper": f"{__name__}.normalized"}, {"vec_env_wrapper": f"{__name__}.normalized"}, None),
    ],
    ids=["gains normalize", "moves to a wrapper", "keeps another wrapper", "from a function"],
)
def test_a_model_is_normalised_once_under_a_changed_config(command, stepped, before, after, normalize):
    go_on(command, stepped, before, after)
    assert [round(each.obs_rms.count) for each in stepped] == [66 + 34]
    assert saved_config("ppo_penalty", 2).get("normalize") is normalize


def normalized(env):
    return VecNormalize(env)


def test_a_wrapper_gets_statistics_that_were_moved_without_the_config(command, stepped):
    flags = f"{tiny_config('ppo_penalty', vec_env_wrapper=NORMALIZER)} -n 32 --eval-freq -1"
    command(f"train {flags}")
    (RUN / "CartPole-v1/config.yml").unlink()
    stepped.clear()
    command(f"train {flags} -i {RUN}/CartPole-v1.zip")
    assert [round(each.obs_rms.count) for each in stepped] == [34 + 34]


@pytest.mark.parametrize("switch", ["training", "norm_reward"])
@pytest.mark.parametrize("value", [False, True])
def test_a_wrappers_switches_are_those_of_the_config(command, stepped, switch, value):
    go_on(command, stepped, *({"vec_env_wrapper": [{NORMALIZER: {switch: each}}]} for each in (not value, value)))
    assert [getattr(each, switch) for each in stepped] == [value]


def test_a_new_runs_wrapper_does_not_learn_in_evaluation(command, stepped):
    command(f"train {tiny_config('ppo_penalty', vec_env_wrapper=NORMALIZER)} -n 32 --eval-freq 32 --eval-episodes 1")
    assert [(round(each.obs_rms.count), each.norm_reward) for each in stepped] == [(34, True), (34, False)]


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("wrapper", [None, CHECK, NORMALIZER])
def test_a_model_goes_on_although_its_config_needs_a_module_that_is_gone(command, normalize, wrapper):
    flags = tiny_config("ppo_penalty", normalize=normalize, vec_env_wrapper=wrapper)
    command(f"train {flags} -n 32")
    (RUN / "CartPole-v1/config.yml").write_text("callback: !!python/name:gone.Callback ''")
    command(f"train {flags} -n 32 -i {RUN}/CartPole-v1.zip")
    assert saved_config("ppo_penalty", 2)["normalize"] is normalize


@pytest.mark.parametrize("algo", ["ppo_penalty", "a2c"])
def test_training_further_keeps_the_envs_arguments_and_records_the_models_settings(command, algo):
    train = f"train --algo {algo} -n 32 --eval-freq -1 -params n_envs:1 n_steps:32"
    command(f"{train} vf_coef:0.25 --env-kwargs max_episode_steps:4 sutton_barto_reward:True")
    command(f"{train} -i {run_folder(algo)}/CartPole-v1.zip")
    command(f"{train} -i {run_folder(algo, 2)}/CartPole-v1.zip --env-kwargs max_episode_steps:2")
    for number, length in [(2, 4), (3, 2)]:
        episodes = load_results(str(run_folder(algo, number)))
        assert (set(episodes["l"]), set(episodes["r"])) == ({length}, {0})
        assert saved_config(algo, number)["vf_coef"] == 0.25


def test_a_kept_schedule_is_recorded_as_it_was_spelt(command):
    command(f"train {tiny_config('ppo_penalty', early_stop_kl='lin_0.4')} -n 32")
    command(f"train {tiny_config('ppo_penalty')} -n 32 -i {RUN}/CartPole-v1.zip")
    assert saved_config("ppo_penalty", 2)["early_stop_kl"] == "lin_0.4"


@pytest.mark.parametrize("algo", ["ppo_penalty", "ppo"])
def test_a_runs_own_config_repeats_the_run(command, algo):
    train = f"train --algo {algo} -n 32 --seed 0"
    small = "n_envs:1 n_steps:32 batch_size:16 n_epochs:1 policy_kwargs:dict(activation_fn=nn.ReLU)"
    command(f"{train} -params {small} --env-kwargs max_episode_steps:4")
    command(f"{train} -conf {run_folder(algo)}/CartPole-v1/config.yml")
    first, second = (load_from_zip_file(run_folder(algo, number) / "CartPole-v1.zip")[1] for number in (1, 2))
    assert all(value.equal(second["policy"][name]) for name, value in first["policy"].items())
    assert saved_config(algo, 2) == saved_config(algo, 1)
