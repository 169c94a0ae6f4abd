import math
import os

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from shardmill import DataError, codec
from shardmill.codec import arrow
from shardmill.steps import hashing
from shardmill.steps.shuffle.writer import record_order
from shardmill.steps.tuning import Tuning
from tests.support import TINY

SPLITS = {"train": 0.7, "validation": 0.2, "test": 0.1}
UNLIKELY = 1e-4


def write_numbers(project, numbers):
    project.write("data.csv", "n,group\n" + "".join(f"{n},{n // 20}\n" for n in numbers))


def split_of(built, name="n"):
    return {value: split for split in built.manifest["splits"] for value in built.column(name, split)}


@pytest.mark.parametrize("key", [[], ["n"]], ids=["no key", "key"])
def test_sorted_input_comes_out_uniformly_mixed_in_even_shards(project, key):
    rows = 40_000
    write_numbers(project, range(rows))
    tuning = Tuning(chunk_rows=3000, merge_bytes=50_000)
    built = project.build({"n": "int64"}, shuffle=True, key=key, splits=SPLITS, shards=8, tuning=tuning)
    sizes = [built.manifest["splits"][split]["records"] for split in SPLITS]
    assert stats.chisquare(sizes, [share * rows for share in SPLITS.values()]).pvalue > UNLIKELY
    for split in SPLITS:
        shards = built.manifest["splits"][split]["shards"]
        assert stats.chisquare([shard["records"] for shard in shards]).pvalue > UNLIKELY
        numbers = np.array(built.column("n", split))
        for pairs in ((np.arange(len(numbers)), numbers), (numbers[:-1], numbers[1:])):  # Place, then neighbour.
            assert stats.chi2_contingency(np.histogram2d(*pairs, bins=10)[0]).pvalue > UNLIKELY


def test_runs_of_duplicate_rows_are_scattered_but_never_straddle_splits(project):
    write_numbers(project, range(40_000))
    built = project.build({"group": "int64"}, shuffle=True, splits=SPLITS, shards=4)
    groups = {split: np.array(built.column("group", split)) for split in SPLITS}
    assert sum(len(set(values)) for values in groups.values()) == 2000
    for split, values in groups.items():
        # Each record's neighbour is one of its 19 twins with probability 19 / len(values).
        assert np.count_nonzero(values[1:] == values[:-1]) < stats.poisson(19).isf(UNLIKELY)
        assert stats.chisquare([s["records"] for s in built.manifest["splits"][split]["shards"]]).pvalue > UNLIKELY


def test_another_seed_gives_an_unrelated_order_and_the_same_splits(project):
    write_numbers(project, range(3000))
    first, second = (project.build({"n": "int64"}, shuffle=True, splits=SPLITS, seed=seed) for seed in (0, 1))
    assert split_of(first) == split_of(second)
    assert stats.spearmanr(np.argsort(first.column("n")), np.argsort(second.column("n"))).pvalue > UNLIKELY


def test_a_row_keeps_its_split_as_data_grows_and_a_group_stays_together(project):
    write_numbers(project, range(1000))
    keys = {"splits": SPLITS, "split_by": "group"}
    before = split_of(project.build({"n": "int64", "group": "label"}, **keys))
    write_numbers(project, range(1999, -1001, -1))
    after = split_of(project.build({"n": "int64", "group": "label"}, output="elsewhere", **keys))
    assert before.items() <= after.items()  # Though every class has another id now.
    assert all(split == after[n - n % 20] for n, split in after.items())


def test_with_a_key_the_order_of_rows_does_not_matter(project):
    shards = []
    for numbers in (range(500), range(499, -1, -1)):
        write_numbers(project, numbers)
        shards.append(project.build({"n": "int64"}, shuffle=True, key="n", shards=2).shards())
    assert shards[0] == shards[1]


def test_records_whose_keys_collide_are_ordered_by_their_bytes():
    rows = codec.pack([arrow.to_column("x", pa.array(["c", "z", "a", "b"]))], 4)
    assert record_order(np.array([5, 1, 5, 5], np.uint64), rows, [b"x"]).tolist() == [1, 2, 3, 0]


def test_shard_size_decides_the_count_and_source_order_is_kept(project):
    write_numbers(project, range(1000))
    project.write("held.csv", "n\n-1\n-2\n")
    sources = [{"format": "csv", "paths": "data.csv"}, {"format": "csv", "paths": "held.csv", "split": "test"}]
    built = project.build({"n": "int64"}, sources, shard_size=5000, tuning=TINY)
    sizes = [os.path.getsize(path) for path in built.paths()]
    assert len(sizes) == math.ceil(sum(sizes) / 5000)
    assert max(sizes) - min(sizes) < 80
    assert (built.column("n"), built.column("n", "test")) == (list(range(1000)), [-1, -2])


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_more_shards_than_records_and_an_empty_split(project, compression):
    write_numbers(project, [1, 2])
    splits = {"train": 0.999999, "test": 0.000001}
    built = project.build({"n": "int64"}, shuffle=True, shards=5, splits=splits, compression=compression)
    assert (len(built.paths()), sorted(built.column("n"))) == (5, [1, 2])
    assert built.manifest["splits"]["test"] == {"records": 0, "shards": []}
    assert built.warnings[0].startswith("Split 'test' is empty")


def test_a_removed_feature_is_a_warning(project):
    write_numbers(project, range(100))
    project.build({"n": "int64", "group": "int64"}, splits=SPLITS, key="n")
    assert project.build({"n": "int64"}, splits=SPLITS, key="n").warnings == ["Feature 'group' was removed."]


def test_a_repeated_key_names_both_rows_even_across_splits(project):
    write_numbers(project, range(500))
    project.write("held.csv", "n,group\n900,0\n\n321.0,16\n7,0\n")
    sources = [{"format": "csv", "paths": "data.csv"}, {"format": "csv", "paths": "held.csv", "split": "test"}]
    with pytest.raises(DataError, match=r"n = '321', group = '16':\n.*data.csv:323\n.*held.csv:4\n"):
        project.build({"n": "int64", "group": "label"}, sources, key=["n", "group"], tuning=TINY)
    assert os.listdir(project.output) == []


def test_keys_that_merely_share_a_hash_are_not_repeats(project, monkeypatch):
    real = hashing.hash_features
    monkeypatch.setattr(hashing, "hash_features", lambda *arguments: real(*arguments) >> np.uint64(58))
    write_numbers(project, range(200))
    assert sorted(project.build({"n": "int64"}, key="n", shuffle=True).column("n")) == list(range(200))


def test_inferred_classes_are_sorted_and_then_only_appended_to(project):
    def classes(*names):
        project.write("data.csv", "\n".join(["c", *names]))
        built = project.build({"c": "label"})
        listed = built.manifest["features"]["c"]["classes"]
        assert [listed[index] for index in built.column("c")] == list(names)
        return listed

    assert classes("10", "9", "-1.5") == ["-1.5", "9", "10"]
    assert classes("b", "10", "a", "2") == ["-1.5", "9", "10", "2", "a", "b"]


@pytest.mark.parametrize("keys", [{}, {"where": "n >= 0"}])
def test_rows_that_differ_only_in_an_inferred_class_have_different_keys(project, keys):
    project.write("data.csv", "n,group\n1,a\n1,b\n2,a\n")
    assert len(project.build({"n": "int64", "group": "label"}, key=["n", "group"], **keys).examples()) == 3
