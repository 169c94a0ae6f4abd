"""The order of a shuffle with lanes, its ranks and states, and `mix`."""

import collections
import gzip
import itertools
import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill import ConfigError, DataLossError, Dataset
from shardmill.codec import members
from shardmill.reader.ops.lanes import shuffle
from shardmill.reader.ops.pack import indexed
from shardmill.reader.sources import memory
from shardmill.shards import access
from tests.support import examples, invoke, listed

RECORDS = 3000


def write(folder, compression):
    numbers = np.arange(RECORDS)
    ends = np.append(0, np.cumsum(1 + numbers % 7))
    table = {"n": numbers, "ids": pa.ListArray.from_arrays(ends, np.arange(1, ends[-1] + 1))}
    features = {"n": "int64", "ids": {"type": "int64", "shape": [None]}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(members, "MEMBER_BYTES", 1000)
        shardmill.write(pa.table(table), folder, features=features, shuffle=False, shards=3, compression=compression)
    return folder


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: write(tmp_path_factory.mktemp(name) / "out", name) for name in ("none", "gzip", "zlib")}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """Makes these small splits count as large ones, whose runs are read ahead and held."""
    monkeypatch.setattr(access, "IN_MEMORY_LIMIT", 1000)
    monkeypatch.setattr(shuffle, "_RUN_BYTES", 5000)
    monkeypatch.setattr(memory, "MAX_FETCH_SIZE", 64)
    monkeypatch.setattr(indexed, "_TOKENS_PER_FETCH", 512)
    monkeypatch.setattr(indexed, "_STRETCH_TOKENS", 1000)
    monkeypatch.setattr(indexed, "_SHORT_STRETCH_TOKENS", 64)
    monkeypatch.setattr(indexed, "_LEAST_SHORT_STRETCH_WINDOWS", 2)


def numbers_of(dataset):
    return [int(n) for batch in dataset for n in np.ravel(batch)]


@examples(2000)
@given(st.integers(0, 3000), st.integers(1, 70), st.none() | st.integers(1, 90), st.none() | st.integers(1, 4000))
def test_an_epoch_has_every_element_once(size, lanes, run_length, buffer_size):
    shuffled = Dataset.range(size).shuffle(buffer_size, seed=size, run_length=run_length, lanes=lanes)
    assert sorted(numbers_of(shuffled.batch(lanes * 16))) == list(range(size))


@pytest.mark.parametrize(("lanes", "run_length"), [(1, 500), (4, 30), (64, 300), (64, 4000)])
def test_records_that_share_a_batch_seldom_do_in_the_next_epoch(lanes, run_length):
    size, batch_size = 256_000, 256
    shuffled = Dataset.range(size).shuffle(seed=0, run_length=run_length, lanes=lanes).batch(batch_size)
    first, second = (np.argsort(np.concatenate(list(shuffled))) // batch_size for _ in range(2))
    together = np.unique(first * size + second, return_counts=True)[1]
    again = (together * (together - 1)).sum() / (size * (batch_size - 1))
    assert again < 0.01  # A full shuffle gives 0.001.


def test_every_batch_draws_on_the_whole_of_sorted_data():
    for batch in Dataset.range(100_000).shuffle(seed=0, run_length=200, lanes=64).batch(256, drop_remainder=True):
        assert len(set(batch // 25_000)) == 4


VIEWS = {
    "load": lambda data: data,
    "where": lambda data: data.where("n % 3 > 0"),
    "fold": lambda data: data.fold(0, of=4, by="n")[0],
    "joined": lambda data: data.skip(1000).concatenate(data.take(500)),
    "any order": lambda data: data.select(np.random.default_rng(0).permutation(RECORDS)[:200]),
    "in part in order": lambda data: data.take(900).concatenate(data[:2000:-1]),
    "zip": lambda data: Dataset.zip(data, data.skip(7)).map(lambda a, b: {"ids": [a["n"], b["n"]]}),
    "pack": lambda data: data.pack("ids", 16),
    "whole pack": lambda data: data.pack("ids", 16, cut=False),
}


def tokens_of(batch):
    return [int(n) for n in np.ravel(getattr(batch["ids"], "values", batch["ids"])) if n]


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_buffered_runs_give_what_random_access_gives(folders, view):
    def epoch(compression):
        return listed(view(shardmill.load(folders[compression])).shuffle(seed=0, run_length=40, lanes=4).batch(32))

    assert epoch("gzip") == epoch("zlib") == epoch("none")
    data = view(shardmill.load(folders["gzip"]))
    shuffled = [token for batch in data.shuffle(seed=0, lanes=8).batch(64) for token in tokens_of(batch)]
    assert sorted(shuffled) == sorted(token for batch in data.batch(64) for token in tokens_of(batch))


def test_where_after_the_shuffle_and_a_look_at_one_element(folders):
    data = shardmill.load(folders["gzip"], features=["n"])
    shuffled = data.shuffle(seed=0, lanes=4).where("n < 1000")
    third = shuffled[2]["n"]
    epoch = [int(element["n"]) for element in shuffled]
    assert epoch[2] == third
    assert epoch == [int(element["n"]) for element in data.where("n < 1000").shuffle(seed=0, lanes=4)]


def global_batches(batches, ranks, state, count):
    """Gives the sorted tokens of the next global batches, and the state after them."""
    iterators = [batches.distribute(rank, ranks).iterator(epoch=0) for rank in range(ranks)]
    for iterator in iterators if state else ():
        iterator.load_state_dict(json.loads(state))
    steps = itertools.islice(zip(*iterators, strict=True), count)
    tokens = [sorted(token for batch in step for token in tokens_of(batch)) for step in steps]
    [state] = {json.dumps(iterator.state_dict()) for iterator in iterators}
    return tokens, state


@examples(200)
@given(
    views=st.lists(st.sampled_from(["load", "where"]), min_size=1, max_size=2)
    | st.lists(st.sampled_from(["pack", "whole pack"]), min_size=1, max_size=2),
    compression=st.sampled_from(["none", "gzip"]),
    lanes=st.sampled_from([1, 4, 6]),
    rows=st.integers(5, 20),
    legs=st.lists(st.tuples(st.integers(1, 5), st.integers(0, 15)), min_size=2, max_size=3),
)
def test_a_run_that_is_cut_resumes_on_any_number_of_ranks(folders, views, compression, lanes, rows, legs):
    def batches():
        data = shardmill.load(folders[compression])
        parts = {f"part {n}": VIEWS[view](data).shuffle(seed=n, lanes=lanes) for n, view in enumerate(views)}
        return (shardmill.mix(parts, seed=0) if len(parts) > 1 else parts["part 0"].repeat(2)).batch(lanes * rows)

    resumed, state = [], None
    for ranks, count in legs:
        tokens, state = global_batches(batches(), ranks, state, count)
        resumed += tokens
    assert resumed == global_batches(batches(), 1, None, sum(count for _, count in legs))[0]


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_padding_marks_each_record_once(ranks):
    batches = Dataset.range(101).shuffle(seed=0, lanes=4).batch(20)
    parts = [part for rank in range(ranks) for part in batches.distribute(rank, ranks, "pad").iterator(epoch=0)]
    assert len({len(numbers) for numbers, _ in parts}) == 1
    assert sorted(numbers_of(numbers[mask] for numbers, mask in parts)) == list(range(101))


def named(name, lanes):
    return Dataset.range(1000 * "abc".index(name), 1000 * "abc".index(name) + 50).shuffle(seed=7, lanes=lanes)


@examples(500)
@given(
    lanes=st.sampled_from([1, 4]),
    batch_size=st.sampled_from([None, 12, 400]),
    legs=st.lists(st.tuples(st.tuples(*[st.integers(0, 3)] * 3), st.integers(0, 9)), min_size=2, max_size=4),
)
def test_with_other_weights_and_more_names_each_name_goes_on_in_its_own_order(lanes, batch_size, legs):
    seen, state = [], None
    for leg, (shares, count) in enumerate(legs):
        weights = dict(zip("bca"[: 2 + leg], np.add(shares, [0.5, 0, 0]), strict=False))
        mixed = shardmill.mix({name: named(name, lanes) for name in weights}, weights)
        iterator = iter((mixed.batch(batch_size) if batch_size else mixed).prefetch())
        if state:
            iterator.load_state_dict(json.loads(state))
        seen += numbers_of(itertools.islice(iterator, count))
        state, epochs = json.dumps(iterator.state_dict()), iterator.stats()["epochs"]
        iterator.close()
    for place, name in enumerate("abc"):
        own = [number for number in seen if number // 1000 == place]
        assert own == numbers_of(named(name, lanes).repeat().take(len(own)))
        assert epochs[name] == len(own) / 50


def test_new_weights_apply_at_once_and_a_later_resume_keeps_to_them():
    def start(weights, state=None):
        iterator = iter(shardmill.mix({name: named(name, 4) for name in weights}, weights, seed=0).batch(4096))
        if state:
            iterator.load_state_dict(state)
        return iterator

    first = start({"a": 1, "b": 1})
    next(first)
    second = start({"a": 0, "b": 1, "c": 3}, first.state_dict())
    assert collections.Counter(next(second) // 1000) == {1: 1024, 2: 3072}
    assert next(start({"c": 3, "b": 1, "a": 0}, second.state_dict())).tolist() == next(second).tolist()
    with pytest.raises(ConfigError, match=r"place in 'a'.*weight of 0"):
        start({"b": 1}, first.state_dict())
    other = iter(shardmill.mix({"a": named("a", 4), "b": named("c", 4)}, seed=0).batch(4096))
    with pytest.raises(ConfigError, match="another pipeline"):
        other.load_state_dict(first.state_dict())


TEN = Dataset.range(10)
MISTAKES = {
    "multiple of that, such as 12": lambda: TEN.shuffle(lanes=4).batch(10),
    "Shuffle before repeat": lambda: TEN.repeat().shuffle(lanes=4),
    "unknown after filter": lambda: TEN.filter(bool).shuffle(lanes=4),
    "lanes is at most": lambda: TEN.shuffle(lanes=10**9),
    "skip follows a shuffle": lambda: TEN.shuffle(lanes=2).skip(3),
    "takes Datasets by name": lambda: shardmill.mix([TEN]),
    "needs the same lanes": lambda: shardmill.mix({"a": TEN, "b": TEN.shuffle(lanes=2)}),
    "no share for 'b'": lambda: shardmill.mix({"a": TEN, "b": TEN}, {"a": 1}),
    "'c', which is not in the mix": lambda: shardmill.mix({"a": TEN}, {"a": 1, "c": 1}),
    "not all 0": lambda: shardmill.mix({"a": TEN}, {"a": 0}),
    "no elements to mix": lambda: shardmill.mix({"a": TEN.take(0)}),
    "mix keeps a position in 'a'": lambda: shardmill.mix({"a": TEN.filter(bool)}),
    "mix has no seed": lambda: shardmill.mix({"a": TEN}).batch(2).distribute(0, 2),
}


@pytest.mark.parametrize(("message", "mistake"), MISTAKES.items(), ids=MISTAKES)
def test_mistakes(message, mistake):
    with pytest.raises(ConfigError, match=message):
        mistake()


def test_the_refusal_of_a_full_shuffle_names_lanes(folders):
    with pytest.raises(ConfigError, match="lanes=64"):
        shardmill.load(folders["gzip"]).shuffle()


def test_a_gzip_shard_can_be_entered_where_its_list_of_members_says(folders):
    [shard] = folders["gzip"].glob("latest/train-00001*")
    [listing] = folders["gzip"].glob("latest/index/train-00001*.members")
    rows, stored = np.frombuffer(listing.read_bytes()[:-16], "<i8").reshape(-1, 3), shard.read_bytes()
    offsets = np.fromfile(listing.with_suffix(".index"), "<i8")
    assert len(rows) > 20
    for record, offset, stored_offset in rows:
        assert offsets[record] == offset
        assert gzip.decompress(stored[stored_offset:]) == gzip.decompress(stored)[offset:]


def test_a_damaged_list_of_members_is_passed_over_and_a_damaged_member_is_named(tmp_path):
    folder = write(tmp_path / "out", "gzip")

    def epoch():
        return listed(shardmill.load(folder).shuffle(seed=0, lanes=4).batch(100))

    intact = epoch()
    [listing] = folder.glob("latest/index/train-00001*.members")
    listing.write_bytes(listing.read_bytes()[24:])
    assert epoch() == intact
    with pytest.raises(DataLossError, match="members does not match its shard"):
        invoke("verify", folder)
    [shard] = folder.glob("latest/train-00002*")
    stored = shard.read_bytes()
    shard.write_bytes(stored[:5000] + bytes(50) + stored[5050:])
    with pytest.raises(DataLossError, match=r"train-00002.*record \d+"):
        epoch()
