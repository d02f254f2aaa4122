import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_extra.data.actions import ActionLayout
from sb3_extra.data.masks import MaskLayout
from tests.helpers import PARTS

LEAVES = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 4], start=[5, 0]),
        spaces.MultiBinary(2),
        spaces.Box(-1, 2, (2, 2)),
        spaces.Box(0, 1, ()),
    ]
)


def combined(parts):
    return st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple) | st.dictionaries(
        st.sampled_from("abc"), parts, min_size=1
    ).map(spaces.Dict)


@given(combined(st.recursive(LEAVES, combined, max_leaves=4)), st.integers(0, 1000))
def test_an_action_comes_back_from_its_flat_row(space, seed):
    space.seed(seed)
    layout, actions = ActionLayout(space), [space.sample() for _ in range(3)]
    rows = np.stack([layout.flatten(each) for each in actions])
    assert all(map(layout.flat_space.contains, rows))
    assert all(map(space.contains, layout.unflatten(rows)))
    np.testing.assert_equal(layout.unflatten(rows).tolist(), actions)


def test_choices_come_first_and_amounts_are_clipped_or_scaled():
    layout, rows = ActionLayout(PARTS), np.float32([[2, 1, 0, 1, 3, 1, -1, 0.5]])
    arm = (np.float32([2, 2]), 1, np.int8([1, 0]))
    np.testing.assert_equal(layout.unflatten(rows)[0], {"arm": arm, "dial": 0.1, "gears": [6, 3]})
    np.testing.assert_allclose(layout.unsquashed(rows), [[2, 1, 0, 1, 3, 3, 2, 0.05]])


LEVER, BITS, GEARS = [0, 1, 1], [1, 0, 1, 1], [[0, 1], [1, 0, 0, 1]]
JOINED = [*LEVER, *BITS, *GEARS[0], *GEARS[1]]


@pytest.mark.parametrize(
    "mask",
    [
        JOINED,
        np.array(JOINED, bool),
        [LEVER, BITS, *GEARS],
        {"gears": GEARS, "arm": (None, np.int8(LEVER), BITS)},
        {"arm": [LEVER, BITS], "dial": None, "gears": np.concatenate(GEARS)},
    ],
)
def test_every_form_of_a_mask_gives_the_same_row(mask):
    layout = MaskLayout(PARTS)
    assert layout.rows([mask, mask], str).tolist() == layout.given([mask, mask]).tolist() == [JOINED] * 2
    assert layout.given(mask).tolist() == layout.given([mask]).tolist() == [JOINED]


def test_masks_that_are_dicts_may_come_in_an_array():
    mask = {"arm": [LEVER, BITS], "gears": GEARS}
    assert MaskLayout(PARTS).given(np.stack([mask, mask])).tolist() == [JOINED] * 2


def test_a_mask_for_a_part_that_does_not_exist_is_named():
    with pytest.raises(ValueError, match=r"row 0 of action_masks has the keys \['gear'\]"):
        MaskLayout(PARTS).given({"gear": GEARS})
