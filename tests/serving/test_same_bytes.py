"""Each source row is encoded as its record's exact bytes, with nothing but the version."""

import csv
import datetime
import gzip
import json
import runpy
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import shardmill
from shardmill.spec.loading import load_config
from tests.releases.record import copy_configs
from tests.support import ROOT, Built, listed, plain


def table(path, **options):
    return list(csv.DictReader(path.read_text().splitlines(), **options))


def json_lines(*paths):
    contents = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in paths)
    return [json.loads(line) for content in contents for line in content.splitlines()]


def images(folder):
    return [
        {
            "image": path.read_bytes(),
            "label": path.parent.name,
            "path": str(path.relative_to(folder)),
            "stem": path.stem,
        }
        for path in sorted(folder.rglob("*.*"), key=str)
    ]


def kept_events(data):
    """The encoder ignores `where` and `dedupe`, so they are applied here. Today's log is not read."""
    events = json_lines(*sorted(data.glob("logs/*"))[:-1])
    return list({event["event"]: event for event in events if "Bot" not in event["agent"]}.values())


def kept_pages(data):
    books = [{"text": line} for line in (data / "corpus/books.txt").read_text().splitlines()]
    sources = {
        "web": json_lines(data / "corpus/web.jsonl")[:12],
        "code": json_lines(data / "corpus/code.jsonl"),
        "books": books,
    }
    return [row | {"_source": name} for name, rows in sources.items() for row in rows]


def coco_rows(data):
    coco = json.loads((data / "instances.json").read_text())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    rows = {
        image["id"]: {"image": image["file_name"], "boxes": [], "classes": [], "crowd": []} for image in coco["images"]
    }
    for item in coco["annotations"]:
        for name, value in {"boxes": item["bbox"], "classes": names[item["category_id"]], "crowd": 0}.items():
            rows[item["image_id"]][name].append(value)
    return list(rows.values())


CLICK_LOG = ["label", *(f"i{n}" for n in range(1, 14)), *(f"c{n}" for n in range(1, 27))]
ROWS = {
    "clicks.yaml": lambda data: table(data / "clicks.csv"),
    "digits.yaml": lambda data: table(data / "digits.txt", delimiter="/", fieldnames=["sample", "label"]),
    "shapes.yaml": lambda data: images(data / "shapes"),
    "jobs/answers.yaml": lambda data: json_lines(data / "problems.jsonl"),
    "jobs/audio.yaml": lambda data: [
        {"audio": path.read_bytes(), "stem": path.stem} for path in data.glob("recordings/*.wav")
    ],
    "jobs/speech.yaml": lambda data: table(data / "recordings/metadata.csv"),
    "jobs/click_log.yaml": lambda data: table(data / "day_0.tsv", delimiter="\t", fieldnames=CLICK_LOG),
    "jobs/corpus.yaml": kept_pages,
    "jobs/chats.yaml": lambda data: json_lines(data / "chats.jsonl"),
    "jobs/preferences.yaml": lambda data: json_lines(data / "preferences.jsonl"),
    "jobs/daily_logs.yaml": kept_events,
    "jobs/detection.yaml": coco_rows,
    "jobs/objects.yaml": lambda data: json_lines(data / "objects.jsonl"),
    "jobs/imagenet.yaml": lambda data: images(data / "imagenet/train"),
    "jobs/pixels.yaml": lambda data: table(data / "pixels.csv"),
    "jobs/segmentation.yaml": lambda data: images(data / "photos"),
    "jobs/tags.yaml": lambda data: table(data / "tags.csv"),
    "jobs/tokens.yaml": lambda data: json_lines(data / "tokens.jsonl"),
}
FILES_UNDER = {
    "speech": "data/recordings",
    "segmentation": ".",
    "detection": "data/photos",
    "objects": "data",
    "tags": "data",
}


def every_record(built):
    return [record for split in built.manifest["splits"] for record in built.records(split)]


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    return copy_configs(tmp_path_factory.mktemp("serving"))


OF_SEVERAL_ROWS = {
    f"jobs/{name}.yaml" for name in ("conversions", "forecast", "ranking", "sequences")
}  # See tests/events.


@pytest.mark.parametrize(
    "name", sorted({str(p.relative_to(ROOT / "configs")) for p in ROOT.glob("configs/**/*.yaml")} - OF_SEVERAL_ROWS)
)
def test_every_config(configs, tmp_path, name):
    path = configs[name]
    rows, config = ROWS[name](path.parent / "data"), load_config(path)
    built = Built(shardmill.build(path, output=tmp_path / "out", workers=1)["path"])
    options = {"date": json.loads((built.folder / "run.json").read_text())["date"]}
    if config.transform:
        module, function = config.transform.split(":")
        options["transform"] = runpy.run_path(str(path.with_name(f"{module}.py")))[function]
    if path.stem in FILES_UNDER:
        options["files_under"] = path.parent / FILES_UNDER[path.stem]
    for needless in (path, built.folder / "run.json", *(t for k in config.lookups.values() for t in k.table.paths)):
        (path.parent / needless).unlink()

    encode = shardmill.encoder(shutil.move(built.folder, tmp_path / "alone"), **options)
    built.folder = tmp_path / "alone"
    records = every_record(built)
    encoded = {encode.example(row): row for row in rows}
    assert sorted(map(encode.example, rows)) == sorted(records)

    in_order, data = [encoded[record] for record in built.records()], shardmill.load(built.folder)
    assert [plain(encode(row)) for row in in_order[:5]] == listed(data.take(5))
    assert [plain(encode.batch(in_order))] == listed(data.batch(len(data)))


def test_every_fitted_option_from_every_kind_of_rows(project):
    random = np.random.default_rng(0)
    rows = [
        {
            "id": n,
            "user": f"u{random.zipf(1.5)}",
            "other_user": f"u{random.zipf(1.5)}",
            "shop": int(random.integers(9)),
            "words": " ".join(random.choice(list("abcdefg"), n % 4)),
            **{name: round(random.normal(), 2) if random.random() < 0.9 else None for name in ("a", "b", "c", "d")},
            "age": int(random.integers(90)),
            "pair": [n % 7, n % 5],
        }
        for n in range(60)
    ]
    project.write("data.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    features = {
        "id": "int64",
        "user": {"type": "string", "vocabulary": {"min_count": 2, "max_size": 4}},
        "other_user": {"type": "string", "vocabulary": {"min_count": 2, "max_size": 4}},
        "shop": {"type": "int64", "vocabulary": True},
        "words": {"type": "string", "shape": [None], "separator": " ", "vocabulary": True},
        "a": {"type": "float32", "fill": "median", "scale": "standard"},
        "b": {"type": "float32", "fill": "median", "scale": "standard"},
        "c": {"type": "float32", "fill": "mean", "scale": "minmax"},
        "d": {"type": "float32", "optional": True, "buckets": [-1, 0.1]},
        "age": {"type": "int64", "buckets": 4},
        "pair": {"type": "float32", "shape": [2], "scale": "standard"},
        "twice": {"type": "float32", "sql": "2 * a", "fill": "mean"},
    }
    built = project.build(features, {"format": "jsonl", "paths": "data.jsonl"}, split_where={"test": "id >= 40"})
    encode, as_text = shardmill.encoder(project.output), [{k: v and str(v) for k, v in row.items()} for row in rows]
    for given in (rows, as_text):
        assert list(map(encode.example, given)) == built.records("train") + built.records("test")

    [expected] = listed(shardmill.load(project.output).batch(40))
    rows = rows[:40]
    for batch in (rows, iter(rows), pd.DataFrame(rows).set_index("id"), pa.Table.from_pylist(rows)):
        assert plain(encode.batch(batch)) == expected
    many = plain(encode.batch(rows * 30))  # Past the size at which alike features are validated together.
    assert many == {name: column * 30 for name, column in expected.items()}


def test_what_was_inferred_of_the_source(project):
    project.write("data.csv", "when;price;z;y;x\n13/02/2024;1.234,5;1;2;3\n01/02/2024;2,5;4;5;6\n")
    features = {"when": "timestamp", "price": "float32", "range": {"type": "int64", "column": "z..x", "shape": [3]}}
    built, encode = project.build(features), shardmill.encoder(project.output)
    rows = [dict(sorted(row.items())) for row in table(project.folder / "data.csv", delimiter=";")]
    assert list(map(encode.example, rows)) == built.records()
    assert encode.batch([rows[0], rows[1] | {"price": 2.5}])["price"].tolist() == [1234.5, 2.5]
    with pytest.raises(shardmill.DataError, match=r"Row 1: the column 'price' has '2\.5', but .* mark is ','"):
        encode.batch([rows[0], rows[1] | {"price": "2.5"}])


def test_typed_times_beside_text_in_a_format(project):
    project.write("data.csv", "day\n02.01.70\n")
    project.build({"day": {"type": "timestamp", "format": "%d.%m.%y"}})
    rows = [{"day": "02.01.70"}, {"day": datetime.date(1970, 1, 3)}]
    assert shardmill.encoder(project.output).batch(rows)["day"].tolist() == [86_400, 2 * 86_400]


def test_a_frame_that_was_written(tmp_path):
    times = pd.to_datetime(["2024-01-02", "2024-07-04"]).tz_localize("Europe/Paris")
    frame = pd.DataFrame({"time": times, "kind": pd.Categorical(["b", "a"]), "vector": list(np.eye(2)), "n": [1, None]})
    shardmill.write(frame, tmp_path / "out", shuffle=False)
    assert [plain(shardmill.encoder(tmp_path / "out").batch(frame))] == listed(
        shardmill.load(tmp_path / "out").batch(2)
    )


def test_nested_fields(project):
    rows = [{"user": {"age": 3}, "items": [{"n": 1, "on": True}, {"n": 2}]}, {"user": {"age": 4}, "items": [{"n": 5}]}]
    project.write("data.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    features = {
        "age": {"type": "int64", "column": "user.age"},
        "on": {"type": "bool", "column": "items[].on", "shape": [None], "default": False},
        "last": {"type": "int64", "column": "items[1].n", "default": -1},
    }
    built = project.build(features, {"format": "jsonl", "paths": "data.jsonl"})
    encode = shardmill.encoder(project.output)
    assert list(map(encode.example, rows)) == built.records()
    assert encode.example({"USER": {"Age": "4"}, "Items": [{"N": 5}]}) == built.records()[1]
    assert encode.example({"user.age": 4, "items[].on": [None]}) == built.records()[1]
    for batch in (rows, pd.DataFrame(rows), pa.Table.from_pylist(rows)):
        assert [plain(encode.batch(batch))] == listed(shardmill.load(project.output).batch(2))


def test_the_date(project):
    project.write("data.csv", "born\n2026-01-01\n")
    features = {"born": {"type": "timestamp", "store": False}, "days": {"type": "int64", "sql": "_date - born::date"}}
    project.build(features)
    assert shardmill.encoder(project.output, date="2026-01-31")({"born": datetime.date(2026, 1, 1)}) == {"days": 30}
    assert shardmill.encoder(project.output)({"born": datetime.datetime.now(datetime.UTC)})["days"] in (0, 1)


SEEING = """
import pyarrow as pa

def describe(batch):
    seen = [f"{batch.schema.names} {[str(kind) for kind in batch.schema.types]} {row}" for row in batch.to_pylist()]
    return batch.append_column("seen", pa.array(seen))
"""


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_transform_gets_what_it_got_in_the_build(project, format):
    project.write("data.csv", "Item,n,note\n1,2.5,\n2,3,x\n")
    columns = {"Item": pa.array([1, 2], pa.int16()), "n": pa.array([2.5, 3], pa.float32()), "note": [None, "x"]}
    pyarrow.parquet.write_table(pa.table(columns), project.folder / "data.parquet")
    project.write("items.csv", "item,name\n1,hat\n")
    describe = runpy.run_path(str(project.write("seeing.py", SEEING)))["describe"]
    built = project.build(
        {"seen": "string"},
        {"format": format, "paths": f"data.{format}"},
        transform="seeing:describe",
        lookups={"items": {"format": "csv", "paths": "items.csv", "key": "item"}},
    )
    rows = [{"n": 2.5, "item": 1, "unknown": 0}, {"note": "x", "n": "3", "item": "2"}]
    encode = shardmill.encoder(project.output, transform=describe)
    assert list(map(encode.example, rows)) == built.records()
    assert encode.batch(rows)["seen"].tolist() == built.column("seen")
    with pytest.raises(shardmill.DataError, match=r"Row 2: the column 'n' must be (text|float), and has"):
        encode.batch([*rows, {"n": b"\xff"}])

    with pytest.raises(shardmill.ConfigError, match=r"(?s)'seeing:describe'.*pass it as transform="):
        shardmill.encoder(project.output)
    failing = shardmill.encoder(
        project.output, transform=lambda batch: describe(batch) if len(batch) > 9 else 1 / 0, check_transform=False
    )
    with pytest.raises(shardmill.DataError, match="Row 0: it makes the transform fail with ZeroDivisionError") as error:
        failing(rows[0])
    assert isinstance(error.value.__cause__, ZeroDivisionError)
