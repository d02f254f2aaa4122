import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit, softmax

from sb3_extra.data.masks import MaskLayout, mask_logits
from sb3_extra.networks.distributions import Bernoulli, Categorical

LOGITS = arrays(np.float32, (2, 4), elements=st.floats(-20, 20, width=32))


@given(LOGITS, arrays(bool, 4).filter(np.any))
def test_a_masked_choice_is_the_choice_among_the_legal_actions(logits, mask):
    masked = Categorical(mask_logits(logits, np.stack([mask, mask])))
    new, old, probs = masked[:1], masked[1:], softmax(logits[:, mask].astype(float), axis=1)
    assert not masked.probs[:, ~mask].any()
    np.testing.assert_allclose(masked.probs[:, mask], probs, atol=1e-5)
    np.testing.assert_allclose(masked.entropy(None), -(probs * np.log(probs)).sum(axis=1), atol=1e-4)
    np.testing.assert_allclose(new.kl_from(old), (probs[1] * np.log(probs[1] / probs[0])).sum(), atol=1e-4)
    for derivative in (new.kl_gradient(old), new.entropy_gradient(None), new.fisher_product(logits[:1])):
        assert not derivative[:, ~mask].any()


@given(LOGITS, st.lists(st.sampled_from([(True, True), (True, False), (False, True)]), min_size=4, max_size=4))
def test_a_bit_with_one_legal_value_is_certain_and_adds_nothing(logits, pairs):
    may_be_off, may_be_on = np.transpose(pairs)
    free, masked = may_be_off & may_be_on, Bernoulli(mask_logits(logits, np.tile(np.ravel(pairs), (2, 1))))
    np.testing.assert_allclose(masked.probs, np.where(free, expit(logits), may_be_on), atol=1e-6)
    rest, actions = Bernoulli(logits[:, free]), np.tile(may_be_on, (2, 1))
    np.testing.assert_allclose(masked.log_prob(actions), rest.log_prob(actions[:, free]), atol=1e-4)
    np.testing.assert_allclose(masked.entropy(None), rest.entropy(None), atol=1e-4)
    np.testing.assert_allclose(masked[:1].kl_from(masked[1:]), rest[:1].kl_from(rest[1:]), atol=1e-4)
    assert not masked.score(actions)[:, ~free].any()


@pytest.mark.parametrize(
    "mask", [[1, 0, 0, 1, 1], np.float32([1, 0, 0, 1, 1]), ([True, False], np.int8([0, 1, 1])), [[1, 0, 0, 1, 1]]]
)
def test_a_mask_may_be_written_in_any_usual_way(mask):
    layout = MaskLayout(spaces.MultiDiscrete([2, 3]))
    assert layout.given(mask).tolist() == [[True, False, False, True, True]]
    assert layout.rows([mask, mask], str).tolist() == [[True, False, False, True, True]] * 2


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 1, 1, 1], r"env 1 has shape \(4,\), but MultiDiscrete.* needs 5"),
        ([1, 1, 0, 0, 0], "env 1 leaves no legal action"),
        ([1, 1, 0, -np.inf, 0], "env 1 holds -inf"),
        (None, r"env 1 has shape \(0,\)"),
    ],
)
def test_a_wrong_mask_is_named(mask, message):
    with pytest.raises(ValueError, match=message):
        MaskLayout(spaces.MultiDiscrete([2, 3])).rows([[1] * 5, mask], "env {}".format)
