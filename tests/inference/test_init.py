"""`init` and then `build`, with no edits, against other parsers."""

import csv
import datetime
import decimal
import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from tests.support import SHARED_DATA, image_file, init_and_build, noise, run_cli


def expected_value(cell, kind):
    if kind == "timestamp":
        return int(datetime.datetime.fromisoformat(cell).replace(tzinfo=datetime.UTC).timestamp())
    convert = {"int64": lambda: int(decimal.Decimal(cell)), "float32": lambda: float(np.float32(cell))}
    return (convert | {"bool": lambda: cell == "Yes", "string": cell.encode})[kind]()


@pytest.mark.parametrize("pattern", ["tfx-taxi/external/csv", "penguins/penguins.csv", "penguins/penguins-raw.csv"])
def test_public_tables(project, public_data, pattern):
    built, _ = init_and_build(project, public_data / pattern)
    kinds = {name: feature["type"] for name, feature in built.manifest["features"].items()}
    paths = sorted((public_data / pattern).glob("*.csv")) or [public_data / pattern]
    rows = [row for path in paths for row in csv.DictReader(path.read_text().splitlines())]
    assert built.examples() == [
        {name: [expected_value(cell, kinds[name])] for name, cell in row.items() if cell and cell != "NA"}
        for row in rows
    ]
    assert {kinds.get(name, "int64") for name in ("trip_seconds", "pickup_census_tract", "body_mass_g")} == {"int64"}


def test_gsm8k_fashion_mnist_and_grocery_photos(project, public_data):
    rows = map(json.loads, (public_data / "gsm8k-jsonl/test.jsonl").read_bytes().splitlines())
    assert init_and_build(project, public_data / "gsm8k-jsonl")[0].examples() == [
        {k: [v.encode()] for k, v in row.items()} for row in rows
    ]

    built, _ = init_and_build(project, public_data / "fashion-mnist-t10k")
    images, labels = (gzip.decompress(path.read_bytes()) for path in sorted(public_data.glob("fashion*/*.gz")))
    assert (b"".join(built.column("image")), built.column("label")) == (images[16:], list(labels[8:]))

    built, _ = init_and_build(project, public_data / "grocery-photos")
    paths, classes = (
        sorted(public_data.glob("grocery-photos/**/*.jpg"), key=str),
        built.manifest["features"]["label"]["classes"],
    )
    assert built.examples() == [
        {"image": [path.read_bytes()], "label": [classes.index(path.parent.name)]} for path in paths
    ]


def leaves(value, steps):
    """The values at a column's path, by plain Python."""
    if isinstance(value, list):
        return [leaf for item in value for leaf in leaves(item, steps)]
    if steps and value is not None:
        return leaves(
            (dict(zip(("key", "value"), value, strict=True)) if isinstance(value, tuple) else value)[steps[0]],
            steps[1:],
        )
    return [value]


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(SHARED_DATA.glob("parquet-testing/*.parquet")), ids=lambda path: path.stem)
def test_each_parquet_file_builds_to_its_values_or_names_the_column_and_why(project, path):
    built, config = init_and_build(project, path)
    table, features = pq.read_table(path, coerce_int96_timestamp_unit="us"), built.manifest["features"]
    for field in table.schema:
        assert (
            any(name.startswith(field.name) for name in features)
            or f"{field.name} is left out: " in config.replace('"', "")
            or f'# "{field.name}' in config
        )
    for name, feature in features.items():
        first, *steps = name.replace("[]", "").split(".")
        column = table[first].cast(pa.int64()) if feature["type"] == "timestamp" else table[first]
        for example, cell in zip(built.examples(), column.to_pylist(), strict=True):
            values = [
                v.encode() if isinstance(v, str) else v for v in leaves(cell, steps) if v == v and v not in (None, "")
            ]
            if feature["type"] == "timestamp":
                values = [value // {"s": 10**6, "ms": 1000, "us": 1}[feature.get("unit", "s")] for value in values]
            stored = [value for value in example.get(name, []) if value != b"" and value == value]
            assert stored == ([float(np.float32(v)) for v in values] if feature["type"] == "float32" else values), name
    if (answer := path.with_name(f"{path.stem}_expect.csv")).exists():
        rows = list(csv.reader(answer.read_text().splitlines()))[1:]
        texts = [
            [v.decode() if isinstance(v := e.get(name, [""])[0], bytes) else str(v) for name in features]
            for e in built.examples()
        ]
        assert texts == rows


@pytest.mark.parametrize(
    ("cells", "last", "feature"),
    [
        ("12", "007", {"type": "string"}),
        ("12", str(2**63), {"type": "string"}),
        ("12", "12e3", {"type": "string"}),
        ("12", "NA", {"type": "int64", "optional": True}),
        ("12", "0.5", {"type": "float32"}),
        ("12", "1e+300", {"type": "raw", "dtype": "float64"}),
        ("1 2", "3 4 5", {"type": "int64", "shape": [None]}),
        ('"[0.5, 2]"', '"[1, 2]"', {"type": "float32", "shape": [2]}),
        ("01/02/2024", "01/13/2024", {"type": "timestamp", "format": "month-first"}),
        ("01/02/2024", "01/03/2024", {"type": "string"}),
        ("2024-01-02", "2024-01-02 10:00:00.5", {"type": "timestamp", "unit": "ms", "format": "iso"}),
    ],
)
def test_the_last_row_counts(project, cells, last, feature):
    project.write("data.csv", "n,x\n" + f"1,{cells}\n" * 70_000 + f"1,{last}\n")
    assert yaml.safe_load(init_and_build(project, "data.csv")[1])["features"]["x"] == feature


@pytest.mark.parametrize("line", ["{} 2.5 3", '"[{}, 2.5, 3]"'])
def test_a_list_of_numbers_is_no_header(project, line):
    project.write("data.csv", "\n".join(map(line.format, range(3))))
    built, config = init_and_build(project, "data.csv")
    assert built.examples() == [{"column1": [n, 2.5, 3]} for n in range(3)]
    assert "The first row looks like data" in config


@pytest.mark.parametrize("name", ["data.csv", "data.txt"])
def test_numbers_under_a_header_may_be_parted_by_spaces(project, name):
    project.write(name, "chins jumps\n5 60.5\n2 7\n")
    assert init_and_build(project, name)[0].examples() == [
        {"chins": [5], "jumps": [60.5]},
        {"chins": [2], "jumps": [7]},
    ]


def test_lines_of_samples_and_plain_lines(project):
    project.write("a.txt", "5 6 8 6 1/1\n0 0 0 0 0/0\n")
    assert init_and_build(project, "a.txt")[0].examples()[0] == {"sample": [5, 6, 8, 6, 1], "label": [1]}
    project.write("a.txt", "Hello, world\nWell, 2\n")
    assert init_and_build(project, "a.txt")[0].column("text") == [b"Hello, world", b"Well, 2"]


def test_awkward_names_stay_text_and_suggestions_stay_comments(project):
    names = ["no", "a: #b", "\x1b[2J😀", "id", "x", "x_present", "price"]
    project.write("my data.csv", ",".join(names) + "\n" + "a,b,c,1,,1,0.123456789012\na,b,c,2,3,1,1\n")
    result = run_cli("init", "my data.csv", cwd=project.folder)
    assert result.stdout.replace("\n", "").isprintable()
    assert "# key: id" in result.stdout and "float32 rounds values such as 0.123456789012" in result.stdout
    built, _ = init_and_build(project, "my data.csv")
    assert (list(built.manifest["features"]), built.manifest["key"]) == ([*names[:5], "x_present_", "price"], [])


def test_train_and_val_folders_are_splits_with_one_class_list_and_no_clutter(project):
    photo = image_file(noise(4, 4, 3))
    for name in (
        "train/猫 [1]/a.PNG",
        "train/dog/no extension",
        "val/dog/b.jpg",
        "train/.cache/x.png",
        "__MACOSX/train/x.png",
    ):
        project.write(f"photos/{name}", photo)
    for name in ("train/dog/Thumbs.db", "train/notes/read.txt"):
        project.write(f"photos/{name}", "no image")
    built, _ = init_and_build(project, "photos")
    assert built.manifest["features"]["label"]["classes"] == ["dog", "猫 [1]"]
    assert (built.column("label"), built.column("label", "validation")) == ([0, 1], [0])
    assert "and 2 others" in built.warnings[0]


def test_pixel_columns_become_one_raw_feature(project):
    digits = noise(3, 785)
    header = ["label", *(f"pixel{n}" for n in range(784))]
    project.write("data.csv", "\n".join(",".join(map(str, row)) for row in [header, *digits]))
    built, _ = init_and_build(project, "data.csv")
    assert built.manifest["features"]["image"] == {"type": "raw", "dtype": "uint8", "shape": [28, 28]}
    assert built.column("image") == [row[1:].tobytes() for row in digits]


@pytest.mark.parametrize(
    ("name", "content", "first", "count"),
    [
        ("a.jsonl", '{"o": []}\n{"o": [{"b": [1, 2]}]}\n', {"o[].b": [], "o[].b_shape": [0, 2]}, 2),
        ("a.jsonl", '{"u": {"n": 1}, "t": "1.10"}\n{"u": null, "t": "2"}\n', {"u.n": [1], "t": [b"1.10"]}, 2),
        ("a.csv", 'w,ids\n1.125,"1,2"\n2.345,"3,4"\n', {"w": [1.125], "ids": [b"1,2"]}, 2),
        ("a.csv", "a;b\n1.125;x\n2.345;y\n", {"a": [1.125], "b": [b"x"]}, 2),
        ("a.tsv", "ham\tGo\nspam\tFree\nham\tok\n", {"column1": [b"ham"], "column2": [b"Go"]}, 3),
        ("a.csv", "1970-01-02,a\n1970-01-03,b\n", {"column1": [86400], "column2": [b"a"]}, 2),
        ("a.csv", "c,2000,2005\nFR,1.5,2.5\n", {"c": [b"FR"], "2000": [1.5], "2005": [2.5]}, 1),
        ("a.csv", "0,1\n7,8\n", {"0": [7], "1": [8]}, 1),
        ("a.csv", "text\nhello, world\nfoo, bar\nbaz, x\n", {"text": [b"hello, world"]}, 3),
        ("a.csv", "price\n1,5\n2,25\n3,75\n", {"price": [1.5]}, 3),
    ],
)
def test_files_that_are_easy_to_misread(project, name, content, first, count):
    project.write(name, content)
    built, config = init_and_build(project, name)
    assert (built.examples()[0], len(built.records())) == (first, count), config


def test_parquet_partitions_and_uint64(project):
    for label in ("cat", "a%20dog"):
        pq.write_table(
            pa.table({"x": pa.array([2**64 - 1], pa.uint64())}), project.write(f"d/label={label}/p.parquet", "")
        )
    assert init_and_build(project, "d")[0].examples() == [
        {"x": [b"\xff" * 8], "label": [n]} for n in (b"a dog", b"cat")
    ]


def test_a_vocabulary_is_suggested_for_text_that_repeats(project):
    rows = (f"c{n % 3},s{n % 50},u{n % 1200},note {n}\n" for n in range(3000))
    project.write("data.csv", "colour,shop,user,note\n" + "".join(rows))
    built, config = init_and_build(project, "data.csv")
    lines = {line.split(":")[0].strip(): line for line in config.splitlines()}
    assert "vocabulary: true" in lines["colour"]
    assert "50 distinct values: vocabulary: true" in lines["shop"]
    assert "vocabulary: {min_count: 5}" in lines["user"]
    assert "vocabulary" not in lines["note"]
    assert all(feature == {"type": "string"} for feature in built.manifest["features"].values())
