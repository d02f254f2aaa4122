"""The line search refuses a step that is within the trust region but makes the objective worse."""

import pytest
import torch as th

from sb3_extra import NPG, TRPO
from tests.helpers import History, buffer_observations, collect, torch_distribution, torch_kl, toy_envs

ENT_COEF, TARGET_KL = 20.0, 1.0


def one_update(algorithm, **settings):
    """
    Return the objective's gain, the KL and the logged fraction of the full step.

    The objective is mostly entropy, whose peak is much nearer than the edge of the trust region.
    """
    settings |= {"n_steps": 16, "n_critic_updates": 0, "normalize_advantage": False, "seed": 0, "device": "cpu"}
    policy_kwargs = {"net_arch": [4], "ortho_init": False}
    model = algorithm(
        "MlpPolicy", toy_envs(), ent_coef=ENT_COEF, target_kl=TARGET_KL, policy_kwargs=policy_kwargs, **settings
    )
    history = History(model)
    collect(model)
    buffer, observations = model.rollout_buffer, buffer_observations(model)
    actions, log_probs, advantages = (
        th.tensor(each.ravel()) for each in (buffer.actions, buffer.log_probs, buffer.advantages)
    )

    def objective(pi):
        return ((pi.log_prob(actions) - log_probs).exp() * advantages + ENT_COEF * pi.entropy()).mean().item()

    old = torch_distribution(model.policy, observations)
    start = objective(*old)
    model.train()
    new = torch_distribution(model.policy, observations)
    return objective(*new) - start, torch_kl(old, new).item(), history["train/step_fraction"][-1]


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_step_past_the_peak_is_shortened_or_not_taken(fast_path):
    gain, kl, _ = one_update(NPG, fast_path=fast_path)  # TRPO's full step, unchecked
    assert gain < 0 < kl < TARGET_KL

    assert one_update(TRPO, line_search_max_iter=1, fast_path=fast_path) == (0, 0, 0)
    gain, _, fraction = one_update(TRPO, line_search_shrinking_factor=0.5, fast_path=fast_path)
    assert gain > 0
    assert 0 < fraction < 1
