import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from shardmill import ConfigError, Dataset
from shardmill.codec import native, reference
from tests.support import listed

UNLIKELY = 1e-4


def order(dataset):
    return np.concatenate(list(dataset.batch(10**6)))


@given(
    st.integers(1, 2**63 - 1) | st.integers(1, 5000), st.integers(1, 2**63 - 1), st.integers(0, 2**64 - 1), st.data()
)
def test_both_codecs_permute_alike(size, window, seed, data):
    positions = np.array(data.draw(st.lists(st.integers(0, size - 1))), np.int64)
    assert (
        native.permute(positions, size, window, seed).tolist()
        == reference.permute(positions, size, window, seed).tolist()
    )


@given(st.integers(0, 300), st.none() | st.integers(1, 400), st.booleans(), st.integers(1, 20))
def test_every_kind_of_shuffle_is_a_permutation(size, buffer, stream, run_length):
    source = Dataset.range(size)
    plain_shuffle = source.filter(lambda _: True).shuffle(buffer or 7, 0) if stream else source.shuffle(buffer, 0)
    elements = listed(plain_shuffle)
    assert sorted(elements) == list(range(size))
    assert buffer is None or all(value - position < buffer for position, value in enumerate(elements))
    assert sorted(listed(source.shuffle(run_length + (buffer or 0), 0, run_length=run_length))) == list(range(size))


@pytest.mark.parametrize("size", [2, 3, 5])
def test_every_order_of_a_few_is_equally_likely(size):
    orders = Counter(map(tuple, order(Dataset.range(size).shuffle(seed=1).repeat(6000)).reshape(-1, size).tolist()))
    assert stats.chisquare([orders[item] for item in itertools.permutations(range(size))]).pvalue > UNLIKELY


@pytest.mark.parametrize("size", [2049, 100_000])
def test_a_full_shuffle_is_unrelated_to_position_neighbour_and_epoch(size):
    first, second = order(Dataset.range(size).shuffle(seed=0).repeat(2)).reshape(2, -1)
    for pairs in (
        (np.arange(size), first),
        (first[:-1], first[1:]),
        (first[:-1] % 16, first[1:] % 16),
        (first, second),
    ):
        assert stats.chi2_contingency(np.histogram2d(*pairs, bins=16)[0]).pvalue > UNLIKELY


def test_a_trillion_records_need_no_table():
    batch = Dataset.range(10**12).shuffle(seed=0).batch(5000)[10**8]
    assert len(set(batch)) == 5000
    assert stats.kstest(batch / 10**12, "uniform").pvalue > UNLIKELY


def test_runs_are_read_whole_in_a_new_order_and_mixed_in_a_window():
    first, second = order(Dataset.range(100_000).shuffle(5000, 0, run_length=500).repeat(2)).reshape(2, -1)
    for window in first.reshape(-1, 5000):
        assert 3 <= np.count_nonzero(np.diff(np.sort(window)) > 1) <= 10
        assert np.count_nonzero(np.diff(window) == 1) < 15
    assert len(set(first[:5000]) & set(second[:5000])) < 2500


@pytest.mark.parametrize(
    "source", [Dataset.range(50), Dataset.range(50).filter(lambda _: True)], ids=["indexed", "stream"]
)
def test_each_new_iterator_starts_the_next_epoch_even_of_a_derived_dataset(source):
    shuffled = source.shuffle(50, seed=3)
    epochs = [order(shuffled).tolist() for _ in range(3)]
    assert len(set(map(tuple, epochs))) == 3
    assert order(source.shuffle(50, seed=3).repeat(3)).reshape(3, -1).tolist() == epochs
    assert listed(shuffled.iterator(epoch=1)) == epochs[1]
    for fixed in (source.shuffle(50, reshuffle_each_iteration=False), source.shuffle(50).cache()):
        assert listed(fixed) == listed(fixed) != list(range(50))


def test_a_full_shuffle_says_why_it_cannot_be_done():
    with pytest.raises(ConfigError, match="unknown after filter"):
        Dataset.range(9).filter(bool).shuffle()
    with pytest.raises(ConfigError, match="Shuffle before repeat"):
        Dataset.range(9).repeat().shuffle()


@given(
    st.lists(st.tuples(st.integers(0, 1500), st.floats(0.01, 5)), min_size=1, max_size=4), st.booleans(), st.booleans()
)
def test_a_mixture_keeps_each_datasets_order_and_loses_nothing(parts, stop, stream):
    sources = [Dataset.range(n * 10**4, n * 10**4 + size) for n, (size, _) in enumerate(parts)]
    sources = [source.filter(lambda _: True) for source in sources] if stream else sources
    mixed = np.array(listed(Dataset.sample_from_datasets(sources, [weight for _, weight in parts], 0, stop)), int)
    taken = [(mixed[mixed // 10**4 == n] % 10**4).tolist() for n in range(len(parts))]
    assert all(values == list(range(len(values))) for values in taken)
    assert (any if stop else all)(len(values) == size for values, (size, _) in zip(taken, parts, strict=True))


def test_a_mixture_has_its_proportions_at_any_position():
    mixture = Dataset.sample_from_datasets([Dataset.range(n, n + 1).repeat() for n in range(4)], [7, 2, 0, 1], seed=0)
    batch = mixture.batch(10_240)[10**12]
    assert np.abs(np.bincount(batch) - [7168, 2048, 0, 1024]).max() <= 2
    assert stats.chi2_contingency(np.histogram2d(batch[:-1] > 0, batch[1:] > 0, bins=2)[0]).pvalue > UNLIKELY


def test_windows_move_from_epoch_to_epoch():
    batches = listed(Dataset.range(12).shuffle(4, seed=0).batch(4).repeat(10))
    assert len({frozenset(batch) for batch in batches}) > 10
