from fractions import Fraction

import pytest

from shardmill import ConfigError
from shardmill.spec.columns import resolve_columns
from shardmill.spec.loading import load_config

START = "sources: {format: csv, paths: a.csv}\nfeatures:\n  x: {type: int64}\n"


def load(project, text):
    return load_config(project.write("nightly.yaml", text))


def test_every_key_of_a_full_config(project):
    config = load(
        project,
        """
name: clicks
sources:
  - format: csv
    paths: logs/**/*.csv
  - {format: csv, paths: holdout.csv, split: test}
features:
  id:      {type: int64}
  user:    {type: string, column: User ID}
  age:     {type: int64, min: 0, max: 130, optional: true}
  price:   {type: float32, default: 0}
  clicked: {type: label, classes: ["no", "yes"]}
  sample:  {type: int64, shape: [5]}
  ids:     {type: int64, shape: [null]}
key: [id]
splits: {train: 0.9, validation: 0.1}
split_by: [user]
shuffle: true
seed: 0
shard_size: 128MB
compression: none
max_rejects: 0
output: out/clicks
""",
    )
    assert config.split_names == ["test", "train", "validation"]
    assert config.splits == {"train": Fraction(9, 10), "validation": Fraction(1, 10)}
    assert (config.key, config.split_by, config.shard_size) == (("id",), ("user",), 128_000_000)
    assert (config.features["ids"].shape, config.features["age"].max) == ((None,), 130)
    assert config.output_folder == str(project.folder / "out" / "clicks")


def test_the_name_and_output_default_to_the_files_name(project):
    assert load(project, START).output_folder == str(project.folder / "out" / "nightly")


def test_yaml_does_not_guess(project):
    config = load(
        project,
        START
        + """\
  no: {type: label, classes: [no, yes, 01, 1.10, null, 12:30, 2024-01-01], default: 01}
  007: {type: string, default: 1e3}
  ten: {type: int64, default: 010}
  empty: {type: string, default: ""}
key: no
""",
    )
    assert config.features["no"].classes == ("no", "yes", "01", "1.10", "null", "12:30", "2024-01-01")
    assert [config.features[name].default for name in ("no", "007", "ten", "empty")] == ["01", "1e3", 10, ""]
    assert config.key == ("no",)


def test_anchors_merges_and_the_short_form(project):
    features = load(project, START + "  a: &n {type: int64, min: 1}\n  b: {<<: *n, min: 2}\n  c: string\n").features
    assert (features["a"].min, features["b"].min, features["b"].type, features["c"].type) == (1, 2, "int64", "string")


@pytest.mark.parametrize(
    ("text", "size"), [("128MB", 128 * 10**6), ("1.5 gb", 15 * 10**8), ("2MiB", 2**21), ("77", 77)]
)
def test_sizes(project, text, size):
    assert load(project, START + f"shard_size: {text}").shard_size == size


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shufle: true", r"yaml:4: unknown key 'shufle'. Did you mean 'shuffle'\?"),
        ("  y:\n    type: int64\n    defualt: 1", r"yaml:6: features.y: unknown key 'defualt'. Did you mean 'default'"),
        ("  x: {type: string}", r"yaml:4: 'x' is already set on line 3"),
        ("seed: 1\nseed: 2", r"yaml:5: 'seed' is already set on line 4"),
        ("  y: {type: int}", r"yaml:4: features.y: unknown type 'int'. Did you mean 'int64'"),
        ("  y: {shape: [2]}", r"features.y: `type` is missing"),
        ("  y: {type:int64}", r"yaml:4: 'type:int64' needs a space after the colon"),
        ("  y: {type: raw}", r"features.y: `dtype` is missing"),
        ("  y: {type: string, min: 1}", r"unknown key 'min'"),
        ("  y: {type: int64, default: 1.5}", r"`default`, '1.5' does not fit int64"),
        ("  y: {type: raw, dtype: uint8, value: 256}", r"'256' does not fit uint8"),
        ("  y: {type: int64, shape: [3], default: [1, 2]}", r"2 values cannot fill the shape \[3\]"),
        ("  y: {type: int64, shape: [null, null]}", r"features.y.shape: only one dimension"),
        ("  y: {type: int64, shape: [0]}", r"features.y.shape\[0\]: '0' should be greater than 0"),
        ("  y: {type: int64, min: 5, max: 1}", r"`min` \(5\) is above"),
        ("  y: {type: int64, default: 1, optional: true}", r"Keep one"),
        ("  y: {type: label, classes: [a, a]}", r"'a' is listed twice"),
        ("  y: {type: label, classes: [cat], default: cta}", r"'cta' is not a class. Did you mean 'cat'"),
        ("  y: {type: int64, shape: [null, 2]}\n  y_shape: int64", r"'y_shape' is needed to describe 'y'"),
        ("  y: {type: image, channels: 2}", r"`channels` is 1"),
        ("  y: {type: image, resize: [2]}", r"features.y.resize: this list needs more values"),
        ("  y: {type: label, default: ''}", r"'' cannot name a class"),
        ("  y: {type: int64, column: []}", r"features.y.column: "),
        ("key: xx", r"yaml:4: key: 'xx' is not a feature. Did you mean 'x'"),
        ("splits: {train: 0.8, test: 0.1}", r"add up to 0.9"),
        ("splits: {train: 80, test: 20}", r"splits.train: '80' is not a share"),
        ("splits: {../x: 1}", r"becomes a file name"),
        ("compression: gz", r"Did you mean 'gzip'"),
        ("shuffle: maybe", r"expected true or false, but found 'maybe'"),
        ("shards: 2\nshard_size: 1MB", r"Keep one"),
        ("shard_size: big", r"'big' is not a size"),
        ("max_rejects: 0.1", r"neither a count, like 10, nor a share"),
        ("seed: [1", r"yaml:4: this is not valid YAML"),
        ("\tseed: 1", r"yaml:4: .*\nUse spaces"),
        ("a: &a [*a]", r"nested more than"),
    ],
)
def test_a_fault_names_its_place_and_fix(project, text, message):
    with pytest.raises(ConfigError, match=message):
        load(project, START + text)


def test_aliases_cannot_fill_the_memory(project):
    levels = "".join(f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 10)}]\n" for n in range(12))
    with pytest.raises(ConfigError, match="aliases expand"):
        load(project, "l0: &l0 x\n" + levels)


@pytest.mark.parametrize(
    ("column", "header", "expected"),
    [
        ("p8..p10", ["p10", "p9", "p8"], ["p8", "p9", "p10"]),
        ("p08..p10", ["p08", "p09", "p10"], ["p08", "p09", "p10"]),
        ("west..east", ["id", "west", "mid", "east"], ["west", "mid", "east"]),
        ("[c, p0..p1]", ["p0", "p1", "c"], ["c", "p0", "p1"]),
    ],
)
def test_column_ranges(project, column, header, expected):
    features = load(project, START + f"  v: {{type: int64, shape: [3], column: {column}}}").features
    assert resolve_columns(features, ["x", *header], "a.csv")["v"] == expected
