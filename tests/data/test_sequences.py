import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sb3_extra.data.inputs import Inputs
from sb3_extra.data.sequences import numbered, padding

RESTARTS = st.lists(st.booleans(), max_size=30).map(lambda rest: np.array([True, *rest]))


@given(RESTARTS, st.none() | st.integers(1, 5))
def test_a_sequence_ends_at_a_restart_or_at_its_longest(restarts, longest):
    expected, number, length = [], -1, 0
    for restart in restarts:
        if restart or length == longest:
            number, length = number + 1, 0
        expected.append(number)
        length += 1
    assert numbered(restarts, longest).tolist() == expected


@given(st.lists(st.integers(0, 5), min_size=1, max_size=30).map(np.array))
def test_padding_puts_each_sequence_in_order_at_the_start_of_its_own_line(sequences):
    firsts, sources, places = padding(sequences)
    for line, first, number in zip(sources.reshape(len(firsts), -1), firsts, np.unique(sequences), strict=True):
        rows = np.flatnonzero(sequences == number)
        assert line[: len(rows)].tolist() == rows.tolist() and first == rows[0]
    assert sources[places].tolist() == list(range(len(sequences)))


@given(RESTARTS, st.integers(1, 8), st.integers(0, 99))
def test_chunking_shuffling_and_sampling_keep_sequences_whole(restarts, size, seed):
    sequences, rng = numbered(restarts, None), np.random.default_rng(seed)
    inputs = Inputs(np.arange(len(sequences)), sequences=sequences)
    chunks = [inputs.observations[rows] for rows in inputs.chunks(size)]
    shuffled, sampled = inputs.shuffled_rows(rng), inputs.sampled_rows(size, rng)
    assert np.concatenate(chunks).tolist() == sorted(shuffled) == inputs.observations.tolist()
    assert len(set(sequences[sampled])) == -(-(sequences[-1] + 1) // size)
    for rows in (*chunks, shuffled, sampled):
        for number in set(sequences[rows]):
            whole, first = np.flatnonzero(sequences == number), np.argmax(sequences[rows] == number)
            assert rows[first : first + len(whole)].tolist() == whole.tolist()
