"""where, select, slices, balance, fold and several splits, against the same choices made in plain Python."""

import collections
import datetime
import json
import pickle

import numpy as np
import pytest
import xxhash

from shardmill import ConfigError, DataError, Dataset, load
from shardmill.reader.elements.decoders import Decoder
from shardmill.reader.ops import stored
from shardmill.reader.ops.views import balance
from tests.support import Project, image_file, noise

START = datetime.datetime(2026, 1, 1)
ROWS = [
    {
        "n": n,
        "kind": "rare" if n % 50 == 0 else "some" if n % 5 == 0 else "most",
        "size": None if n % 9 == 0 else ["s", "l"][n % 2],
        "age": None if n % 7 == 0 else n % 90,
        "price": n / 4,
        "scaled": n,
        "at": (START + datetime.timedelta(hours=n)).isoformat(),
        "patient": f"pé{n % 61}",
        "city": ["oslo", "oslo", "rome"][n % 3],
        "bot": n % 4 == 0,
        "ids": [n] * (n % 4),
        "grid": [n, 1, 2, 3],
        "half": n % 8 / 2,
        "photo": "photo.png",
        "boxes": [[0, 0, 1, 2]] * (n % 3),
        "steps": None if n % 10 == 0 else [n % 256, 1, 2, 3],
        "tags": ["s", "l"][: n % 3],
        "exact": f"2026-01-01T00:00:00.{n:09}",
    }
    for n in range(600)
]
FEATURES = {
    "n": "int64",
    "kind": {"type": "label", "classes": ["most", "some", "rare", "unseen"]},
    "size": {"type": "label", "classes": ["s", "l"], "first_id": -5, "optional": True},
    "age": {"type": "int64", "optional": True},
    "price": "float32",
    "scaled": {"type": "int64", "scale": "minmax"},
    "at": {"type": "timestamp", "unit": "ms", "display_zone": "Asia/Tokyo"},
    "patient": "string",
    "city": {"type": "string", "vocabulary": True},
    "bot": "bool",
    "ids": {"type": "int64", "shape": [None]},
    "grid": {"type": "int64", "shape": [2, 2]},
    "half": {"type": "raw", "dtype": "float16"},
    "photo": {"type": "image", "path": "{photo}"},
    "boxes": {"type": "boxes", "source_box_format": "xyxy"},
    "steps": {"type": "raw", "dtype": "uint8", "shape": [2, None], "optional": True},
    "tags": {"type": "label", "shape": [None]},
    "exact": {"type": "timestamp", "unit": "ns"},
}
TRAIN = ROWS[:500]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("views"))
    project.write("photo.png", image_file(noise(2, 2, 3)))
    project.write("data.jsonl", "".join(json.dumps(row) + "\n" for row in ROWS))
    source = {"format": "jsonl", "paths": "data.jsonl"}
    project.build(FEATURES, source, key="n", split_where={"test": "n >= 500"}, shards=2)
    return project.output


@pytest.fixture
def data(path):
    """Every view has to reach past `features`."""
    return load(path, features=["n"])


def numbers_of(dataset, epoch=0):
    return [n for batch in dataset.batch(64).iterator(epoch) for n in batch["n"].tolist()]


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("kind != 'most' and price >= 20", lambda row: row["kind"] != "most" and row["price"] >= 20),
        ("age < 30", lambda row: row["age"] is not None and row["age"] < 30),
        ("AGE is null or size = 'l'", lambda row: row["age"] is None or row["size"] == "l"),
        ("size is null", lambda row: row["size"] is None),
        ("\"at\" < TIMESTAMP '2026-01-02 05:00'", lambda row: row["n"] < 29),
        ("patient like 'pé1_' and not bot", lambda row: 10 <= row["n"] % 61 < 20 and not row["bot"]),
        ("len(ids) = 2 and ids[1] > 100", lambda row: len(row["ids"]) == 2 and row["n"] > 100),
        ("grid[1] < 9 and grid[4] = 3", lambda row: row["n"] < 9),
        ("scaled > 0.5", lambda row: row["n"] > 249),
        ("city = 2", lambda row: row["city"] == "rome"),
        ("half = 1.5", lambda row: row["half"] == 1.5),
        ("boxes[2][4] = 2", lambda row: len(row["boxes"]) == 2),
        ("steps is null or (steps[1] = 7 and steps[2] = 1)", lambda row: not row["steps"] or row["steps"][0] == 7),
        ("'l' in tags", lambda row: "l" in row["tags"]),
        ("exact > '2026-01-01 00:00:00.000000490'", lambda row: row["n"] > 490),
        ("true", lambda row: True),
        ("n < 0", lambda row: False),
    ],
)
def test_where(data, condition, holds):
    expected = [row["n"] for row in TRAIN if holds(row)]
    view = data.where(condition)
    assert (len(view), numbers_of(view)) == (len(expected), expected)


def test_views_read_in_many_blocks(data, monkeypatch):
    views = [lambda: data.where("bot"), lambda: data.balance("patient", seed=0), lambda: data.fold(1, 3)[1]]
    expected = [numbers_of(make()) for make in views]
    monkeypatch.setattr("shardmill.reader.sources.memory.MAX_FETCH_SIZE", 50)
    monkeypatch.setattr(stored, "_FETCHES_IN_A_BLOCK", 2)
    assert [numbers_of(make()) for make in views] == expected


def test_views_of_shards_that_are_slow_to_read_out_of_order(project, monkeypatch):
    project.write("data.csv", "n,ids\n" + "".join(f"{n},{f'{n} ' * (n % 3)}\n" for n in range(30)))
    project.build({"n": "int64", "ids": FEATURES["ids"]}, compression="gzip")
    monkeypatch.setattr("shardmill.shards.access.IN_MEMORY_LIMIT", 0)
    data = load(project.output)
    assert sorted(numbers_of(data.where("n % 2 = 0").shuffle(8, run_length=2))) == list(range(0, 30, 2))
    assert data.padded_batch(3)[0]["ids"].tolist() == [[0, 0], [1, 0], [2, 2]]
    for view in (lambda: data.balance("n"), lambda: data.batch_by_length("ids", 9)):
        with pytest.raises(ConfigError, match="reads records out of order"):
            view()


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("prise > 1", "'prise' is not a stored feature. Did you mean 'price'"),
        ("kind = 'raer'", "kind is never 'raer'. Did you mean 'rare'"),
        ("city = 'oslo'", "city is stored as ids"),
        ("price + 1", "must be true or false"),
        ("random() < 0.5", "use fold"),
        ('"at" < now()', "Write the date out"),
        ('"at" < current_date', "Write the date out"),
        ("n in (select 1)", "a subquery is not allowed"),
        ("n > avg(n)", "is an aggregate"),
        ("photo is null", "'photo' is a file"),
        ("n > 1; select 2", "must be one SQL expression"),
        ("", "must be a SQL expression"),
        (lambda row: True, "For a function, use filter"),
    ],
)
def test_where_refuses(data, condition, message):
    with pytest.raises(ConfigError, match=message):
        data.where(condition)


def test_where_names_the_element_that_it_fails_on(data):
    with pytest.raises(DataError, match=r"(?s)fails on element 7\..*TRY_CAST"):
        data.where("n >= 7 and patient::int > 0")


def test_where_after_a_shuffle_or_a_repeat(data):
    after, before = data.shuffle(seed=1).repeat().where("bot"), data.where("bot").shuffle(seed=1).repeat()
    assert numbers_of(after.take(300)) == numbers_of(before.take(300))
    fixed = data.shuffle(seed=1, reshuffle_each_iteration=False).take(99)
    assert numbers_of(fixed.where("bot")) == [n for n in numbers_of(fixed) if n % 4 == 0]


def test_a_view_parses_only_what_it_needs_and_only_once(path, monkeypatch):
    parsed, decode = [], Decoder.__call__

    def spy(self, records, *others):
        parsed.append((list(self.features), records.size))
        return decode(self, records, *others)

    monkeypatch.setattr(Decoder, "__call__", spy)
    view = load(path, features=["n", "ids"]).where("bot").balance("kind", seed=0)
    assert parsed == [(["bot"], 500), (["kind"], 125)]
    parsed.clear()
    assert len(list(view.batch(10))) + len(list(view.padded_batch(10))) == 26
    assert parsed == [(["n", "ids"], 125)] * 2


VIEWS = {
    "where": lambda data: data.where("not bot"),
    "balance": lambda data: data.balance("kind", seed=3),
    "fold": lambda data: data.fold(0, of=4, by="patient")[0],
}


@pytest.mark.parametrize("name", VIEWS)
def test_what_a_view_cannot_follow(data, name):
    cases = [
        (data.map(lambda row: row), f"{name} reads the stored features of records, so it cannot follow map"),
        (data.batch(2), "cannot follow batch"),
        (Dataset.zip(data, data), "cannot follow zip"),
        (data.filter(bool), "unknown after filter"),
        (Dataset.range(3), "range has none"),
        (data.shuffle(seed=0).take(9), "cannot follow shuffle"),
        (data.balance("kind"), "cannot follow balance"),
        (data.shuffle(reshuffle_each_iteration=False).take(9), "shuffle has no seed|cannot follow shuffle"),
    ]
    for dataset, message in cases:
        with pytest.raises(ConfigError, match=message):
            VIEWS[name](dataset)


@pytest.mark.parametrize(
    "view", [*VIEWS.values(), lambda data: data[400:10:-3], lambda data: data.select([5, 5, 499, 0] * 30)]
)
def test_a_view_pickles_distributes_and_resumes(data, view):
    batches = view(data).shuffle(seed=1).repeat(2).batch(32)
    iterator = batches.iterator(epoch=2)
    next(iterator)
    state = json.loads(json.dumps(iterator.state_dict()))
    ranks = [iter(pickle.loads(pickle.dumps(batches.distribute(rank, 2)))) for rank in range(2)]
    for rank in ranks:
        rank.load_state_dict(state)
    resumed = [[*first["n"], *second["n"]] for first, second in zip(*ranks, strict=True)]
    assert resumed == [list(batch["n"]) for batch in iterator] != []


def test_a_state_belongs_to_one_view(data):
    views = [
        *(data.where(condition) for condition in ("n < 9", "n < 10")),
        *(data.select(positions) for positions in ([1, 2], [2, 1], [1, 2, 0])),
        *(data[bounds] for bounds in (slice(9), slice(1, 9), slice(1, 9, 2))),
        *data.fold(0, 2),
        *data.fold(0, 2, by="patient"),
        *(data.balance(name, seed=seed) for name in ("kind", "bot") for seed in (0, 1)),
        data.balance("bot", {True: 1, False: 2}, seed=0),
    ]
    assert len({iter(view).state_dict()["pipeline"] for view in views}) == len(views)


@pytest.mark.parametrize("start", [None, 0, 3, -4, 99])
@pytest.mark.parametrize("stop", [None, 0, 7, -2, 99])
def test_slices_are_those_of_a_list(start, stop):
    for step in (None, 2, -1, -3):
        view, expected = Dataset.range(10)[start:stop:step], list(range(10))[start:stop:step]
        assert (len(view), list(view), [view[n] for n in range(len(view))]) == (len(expected), expected, expected)


def test_slices_and_select_of_an_endless_dataset():
    endless = Dataset.range(3).repeat()
    assert (list(endless[2:7:2]), list(endless[4:].take(3)), list(endless.select([2**40]))) == (
        [2, 1, 0],
        [1, 2, 0],
        [1],
    )
    with pytest.raises(TypeError, match="repeats for ever"):
        len(endless[4:])
    with pytest.raises(ConfigError, match="cannot count from its end"):
        endless[-3:]


def test_select():
    data = Dataset.range(4).map(lambda n: n * 10)
    assert list(data.select(np.array([3, 3, 0], np.uint8))) == [30, 30, 0]
    assert list(data.select([True, False, False, True])) == list(data.select(iter([-4, -1]))) == [0, 30]
    assert list(data.select([])) == []
    cases = {"no element 4": [4], "no element -5": [-5], "3 booleans for 4": [True] * 3, "whole numbers": [1.5]}
    for message, positions in cases.items():
        with pytest.raises(ConfigError, match=message):
            data.select(positions)
    with pytest.raises(ConfigError, match="no element 1 "):
        data.batch(3).select([1]).distribute(0, 2, "drop")
    with pytest.raises(ConfigError, match="unknown after filter"):
        data.filter(bool).select([0])
    with pytest.raises(TypeError, match="cannot be sliced"):
        data.filter(bool)[:2]


@pytest.mark.parametrize(
    ("name", "weights", "expected"),
    [
        ("kind", None, {"most": 167, "some": 166, "rare": 167}),
        ("kind", {"most": 3, "some": 0, "rare": 1, "unseen": 0}, {"most": 375, "rare": 125}),
        ("bot", {True: 0.9, False: 0.1}, {True: 450, False: 50}),
    ],
)
@pytest.mark.parametrize("window", [37, 1000])
def test_balance_meets_its_shares_and_uses_each_class_up(data, name, weights, expected, window, monkeypatch):
    monkeypatch.setattr(balance, "_WINDOW", window)
    monkeypatch.setattr(balance, "_WINDOW_PER_CLASS", 1)
    view = data.balance(name, weights, seed=0)
    drawn = numbers_of(view)
    assert len(view) == 500
    assert [data.balance(name, weights, seed=0)[position]["n"] for position in (300, 499)] == [drawn[300], drawn[499]]
    assert collections.Counter(ROWS[n][name] for n in drawn) == expected
    for value in expected:
        members = {row["n"] for row in TRAIN if row[name] == value}
        own = [n for n in drawn if n in members]
        rounds = [own[first : first + len(members)] for first in range(0, len(own), len(members))]
        assert all(len(set(one)) == len(one) for one in rounds)
        assert len(rounds) < 2 or rounds[0] != rounds[1]
    assert {ROWS[n][name] for n in drawn[:50]} == set(expected)


def test_balance_draws_afresh_in_each_epoch(data):
    view = data.balance("kind", seed=0)
    first, second = ([int(row["n"]) for row in view] for _ in range(2))
    assert (first, second) == (numbers_of(view, 0), numbers_of(view, 1))
    assert set(first) != set(second)
    assert numbers_of(view.repeat(2)) == first + second
    assert numbers_of(data.where("false").balance("kind")) == []


def test_balance_resumes_without_a_seed(data):
    first, second = (iter(data.balance("kind").batch(50)) for _ in range(2))
    next(first), next(second)
    second.load_state_dict(first.state_dict())
    assert next(second)["n"].tolist() == next(first)["n"].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["knid"], "Did you mean 'kind'"),
        (["price"], "needs one class in each record"),
        (["ids"], "needs one class in each record"),
        (["size"], "Element 0 has no 'size'"),
        (["kind", {"most": 1, "raer": 1}], "not a class of 'kind'. Did you mean 'rare'"),
        (["kind", {0: 1}], "Write each class as in 'most'"),
        (["kind", {"most": 1}], "no share for 'some', 'rare'"),
        (["kind", {"unseen": 1}], "no record here has that class"),
        (["kind", {"most": -1}], "a share of 0 or more"),
        (["kind", [1, 2, 3]], "a share of 0 or more"),
    ],
)
def test_balance_refuses(data, arguments, message):
    with pytest.raises((ConfigError, DataError), match=message):
        data.balance(*arguments)


def test_a_fold_is_the_documented_hash(data):
    def fold_of(value):
        return (xxhash.xxh64_intdigest(value, 0x666F6C64) + 1) % 5

    for index in range(5):
        rest, held_out = map(numbers_of, data.fold(index, of=5, by="patient"))
        assert held_out == [row["n"] for row in TRAIN if fold_of(row["patient"].encode()) == index]
        assert sorted(rest + held_out) == list(range(500))
    cases = {
        None: lambda row: row["n"].to_bytes(8, "little"),
        "kind": lambda row: row["kind"].encode(),
        "half": lambda row: np.float16(row["half"]).tobytes(),
    }
    for by, bytes_of in cases.items():
        index = fold_of(bytes_of(TRAIN[0]))
        expected = [row["n"] for row in TRAIN if fold_of(bytes_of(row)) == index]
        assert numbers_of(data.fold(index, of=5, by=by)[1]) == expected


@pytest.mark.parametrize("by", [["age", "size"], ["ids"], ["half", "bot"], ["price"], ["steps", "tags"]])
def test_folds_keep_groups_whole(data, by):
    folds = [{str([ROWS[n][name] for name in by]) for n in numbers_of(data.fold(k, 2, by=by)[1])} for k in range(2)]
    assert all(folds) and not folds[0] & folds[1]


def test_fold_refuses(data, numbers):
    cases = {
        "index must be below 5": lambda: data.fold(5, of=5),
        "of must be a whole number of at least 2": lambda: data.fold(0, of=1),
        "cannot follow repeat": lambda: data.repeat(2).fold(0, 2),
        "Did you mean 'patient'": lambda: data.fold(0, 2, by="patients"),
        "by is empty": lambda: data.fold(0, 2, by=[]),
        "has no `key`": lambda: load(numbers).fold(0, 2),
    }
    for message, call in cases.items():
        with pytest.raises(ConfigError, match=message):
            call()


def test_several_splits(path):
    both = load(path, ["test", "train"], features=["n"])
    assert numbers_of(both) == [*range(500, 600), *range(500)]
    assert sorted(numbers_of(both.where("kind = 'rare'").shuffle(seed=0))) == list(range(0, 600, 50))
    assert (both.manifest["name"], both.vocabulary("kind")[2]) == ("test", "rare")
    marked = load(path, ["test", "train"], features=["n"], positions=True).where("n in (3, 503)")
    assert marked.batch(2)[0]["_position"].tolist() == [3, 103]
    assert iter(load(path, ["test"])).state_dict() == iter(load(path, "test")).state_dict()
    for split, message in [([], "is empty"), (["test", "test"], "twice"), (["train", "tset"], "Did you mean 'test'")]:
        with pytest.raises(ConfigError, match=message):
            load(path, split)


def test_joined_datasets_must_agree_on_what_a_view_reads(data, project):
    project.write("data.csv", "n,kind\n900,rare\n")
    project.build({"n": "int64", "kind": "label"})
    joined = data.concatenate(load(project.output, features=["n"]))
    assert numbers_of(joined.where("n > 498")) == [499, 900]
    with pytest.raises(ConfigError, match="'kind' differs in its type, classes or fitted values"):
        joined.balance("kind")
