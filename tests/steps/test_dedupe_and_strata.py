"""The rules that need all rows: `dedupe`, `stratify`, and the checks on splits and classes."""

import itertools
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import CheckError, DataError
from shardmill.steps.rows.values import RowValues
from shardmill.steps.tuning import Tuning
from tests.support import TINY, Project, examples, image_file, noise

FEATURES = {"n": "int64", "id": {"type": "string", "optional": True}, "kind": "label"}
SHARES = {"train": 0.7, "validation": 0.2, "test": 0.1}


def write_rows(project, rows, name="data.csv", header="n,id,kind,part"):
    project.write(name, "".join(",".join(map(str, row)) + "\n" for row in [[header], *rows]))


def by_split(built, name="n"):
    return {split: found for split in built.manifest["splits"] if (found := built.column(name, split))}


def expected_rows(rows, keep, prefer):
    """The plain way. A row is n, id, kind and split."""
    best = {}
    for row in rows if keep == "first" else rows[::-1]:
        rank = prefer.index(row[3]) if row[3] in prefer else len(prefer)
        identity = row[1] or ("none", row[0])
        if row[2] != "bot" and (identity not in best or rank < best[identity][0]):
            best[identity] = rank, row
    return sorted(row for _, row in best.values())


@examples(8)
@given(
    seed=st.integers(0, 1000),
    ids=st.sampled_from([3, 40, 400]),
    keep=st.sampled_from(["first", "last"]),
    prefer=st.sampled_from([[], ["test"], ["validation", "test"]]),
    ends=st.sets(st.integers(1, 199), min_size=1, max_size=5),
    chunk_rows=st.integers(7, 90),
    workers=st.integers(1, 3),
    stash_on_disk=st.booleans(),
)
def test_the_same_bytes_however_the_rows_are_divided(
    tmp_path_factory, seed, ids, keep, prefer, ends, chunk_rows, workers, stash_on_disk
):
    project, random = Project(tmp_path_factory.mktemp("divided")), np.random.default_rng(seed)
    rows = [
        (n, f"u{random.integers(ids)}" if n % 9 else "", random.choice(["bot", f"k{n}", "a"]), random.choice([*SHARES]))
        for n in range(200)
    ]
    dedupe = {"by": "id", "keep": keep, "prefer": prefer}
    source = {"format": "csv", "paths": "data"}
    project.config(FEATURES, source, where="kind <> 'bot'", dedupe=dedupe, split_from="part", shuffle=True, key="n")
    write_rows(project, rows, "data/0.csv")
    whole = project.run(workers=1)

    kept = expected_rows(rows, keep, prefer)
    assert sorted((n, split) for split, found in by_split(whole).items() for n in found) == [(r[0], r[3]) for r in kept]
    assert whole.manifest["features"]["kind"]["classes"] == sorted({row[2] for row in kept})
    bots = sum(row[2] == "bot" for row in rows)
    assert whole.manifest["dropped"] == {"where": bots, "duplicate": 200 - bots - len(kept)}

    shards = whole.shards()
    shutil.rmtree(project.output)
    for index, (start, end) in enumerate(itertools.pairwise([0, *sorted(ends), 200])):
        write_rows(project, rows[start:end], f"data/{index}.csv")
    tuning = Tuning(chunk_rows=chunk_rows, merge_bytes=900, join_bytes=500, piece_bytes=100, groups=3)
    divided = project.run(tuning=tuning, workers=workers, stash_on_disk=stash_on_disk)
    assert (divided.shards(), divided.statistics, divided.warnings) == (shards, whole.statistics, whole.warnings)


def test_values_decide_and_not_their_hashes(project, monkeypatch):
    real = RowValues.hashes
    monkeypatch.setattr(RowValues, "hashes", lambda values: real(values) >> np.uint64(62) << np.uint64(62))
    write_rows(project, [(n, f"u{n % 70}", "a", "") for n in range(200)])
    assert project.build(FEATURES, dedupe={"by": "id"}, tuning=TINY).column("n") == list(range(70))


def test_whole_rows_are_compared_in_what_is_stored(project):
    project.write("data.csv", 'x,tags,note\n0,a,1\n-0.0,a,2\n,,3\nNA,,4\n0,"a,b",5\n0,ab,6\n')
    features = {
        "x": {"type": "float32", "optional": True},
        "tags": {"type": "string", "shape": [None], "hash_buckets": 1},
        "note": {"type": "int64", "store": False},
    }
    built = project.build(features, dedupe=True)
    assert [len(example["tags"]) for example in built.examples()] == [1, 0, 2, 1]
    assert built.manifest["dropped"] == {"duplicate": 2}
    assert "dropped" not in project.build(features, dedupe=False).manifest


def test_copies_of_an_image(project):
    for name, seed in {"a/1": 0, "a/2": 1, "b/1": 0}.items():
        project.write(f"photos/{name}.png", image_file(noise(4, 4, 3, seed=seed)))
    features = {"image": {"type": "image", "encoding": "raw"}, "label": "label"}
    built = project.build(features, {"format": "images", "paths": "photos"}, dedupe={"by": "image", "keep": "last"})
    assert (built.column("label"), built.manifest["dropped"]) == ([0, 1], {"duplicate": 1})


def test_a_rejected_copy_does_not_win_and_the_key_is_checked_afterwards(project):
    write_rows(project, [(1, "u", "a", ""), (2, "u", "a", ""), ("x", "u", "a", ""), (4, "v", "a", "")])
    features = FEATURES | {"id": "string"}
    assert project.build(features, dedupe={"by": "id", "keep": "last"}, key="id", max_rejects=1).column("n") == [2, 4]
    with pytest.raises(DataError, match=r"both have id = 'u':\n.*csv:2\n.*csv:3\n"):
        project.build(features, dedupe=True, key="id", max_rejects=1)


def test_a_held_out_copy_wins_unless_training_is_preferred(project):
    splits = ["train", "test", "test", "test", "train"]
    write_rows(project, [(n, "uuuvv"[n], "ab"[n % 2], split) for n, split in enumerate(splits)])
    built = project.build(FEATURES, dedupe={"by": "id"}, split_from="part")
    assert by_split(built) == {"test": [1, 3]}
    built = project.build(FEATURES, dedupe={"by": "id", "prefer": "train"}, split_from="part")
    assert by_split(built) == {"train": [0, 4]}


@pytest.mark.parametrize("key", [[], ["n"]])
def test_strata_meet_the_shares_in_each_class_to_within_a_row(project, key):
    sizes = {"common": 600, "rare": 21, "one": 1} | {f"tiny{index}": 2 for index in range(100)}
    kinds = np.random.default_rng(0).permutation([kind for kind, size in sizes.items() for _ in range(size)])
    write_rows(project, [(n, f"u{n}", kind, "") for n, kind in enumerate([*kinds, *["late"] * 5])] * 2)
    keys = {"stratify": "kind", "splits": SHARES, "dedupe": True, "split_where": {"test": "kind = 'late'"}, "key": key}
    built = project.build(FEATURES, **keys)
    classes = built.manifest["features"]["kind"]["classes"]
    for split, share in SHARES.items():
        found = Counter(classes[index] for index in built.column("kind", split))
        assert found.pop("late", 0) == (5 if split == "test" else 0)
        assert all(abs(found[kind] - size * share) < 1 for kind, size in sizes.items())
        assert abs(sum(count for kind, count in found.items() if "tiny" in kind) - 200 * share) < 15
    assert project.run(tuning=TINY, workers=3).files() == built.files()

    write_rows(project, [(n, f"u{n}", kind, "") for n, kind in enumerate([*kinds, *["common"] * 10])])
    assert len(set(project.run().column("n", "test")) & set(built.column("n"))) < 10


def test_max_overlap(project):
    rows = [(n, f"u{n}", "a", "train") for n in range(100)] + [(n, f"v{n}", "a", "test") for n in range(7)]
    write_rows(
        project, [*rows, (0, "u3", "a", "test"), (0, "u3", "b", "test"), (0, "", "a", "test"), (0, "", "a", "train")]
    )
    features = FEATURES | {"id": FEATURES["id"] | {"store": False}}
    project.config(features, split_from="part", checks={"max_overlap": {"by": "id"}})
    with pytest.raises(CheckError, match=r"max_overlap: 2 of the 10 records in split test \(20\.0%\) have the 'id'"):
        project.run(tuning=TINY)
    assert project.night(overrides={"checks.max_overlap.share": "20%"})["status"] == "built"
    cleaned = project.night(overrides={"dedupe": {"by": "id", "prefer": "test"}})
    assert cleaned["dropped"] == {"duplicate": 2}


def test_class_share_and_max_new_classes(project):
    checks = {"class_share": {"kind": {"yes": ["10%", "30%"]}}, "max_new_classes": 0}
    project.config(FEATURES, where="n >= 0", checks=checks)

    def night(*kinds):
        write_rows(project, [(-1, "", "yes", ""), (-1, "", "junk", ""), *((0, "u", kind, "") for kind in kinds)])
        return project.night()

    assert night("yes", "no", "no", "no")["status"] == "built"
    with pytest.raises(CheckError, match=r"class_share: 'yes' is 0\.00% of 'kind', and must be from 10% to 30%"):
        night("no", "no")
    with pytest.raises(CheckError, match=r"max_new_classes: 'kind' has 1 new class \('No'\), and the limit is 0"):
        night("yes", "No", "no", "no")


def test_rules_that_may_not_do_what_was_meant_are_pointed_out(project):
    project.write("data.csv", "x,kind,part\n16777216,a,train\n16777217,a,test\n1,b,test\n")
    built = project.build({"x": "float32", "kind": "label"}, split_from="part", dedupe={"by": "x", "prefer": "tset"})
    rounded, preferred = built.warnings
    assert "whole numbers in 1 row were rounded" in rounded
    assert preferred == "`dedupe.prefer` names 'tset', and no row is in that split. Did you mean 'test'?"
    with pytest.raises(CheckError, match="'kind' has no class 'A'"):
        project.night(force=True, overrides={"checks.class_share": {"kind": {"A": [0, 0.1]}}})
