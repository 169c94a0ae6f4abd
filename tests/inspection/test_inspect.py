import pytest

import shardmill
from shardmill import DataLossError
from tests.support import image_file, invoke, invoke_json, noise, run_cli, write_examples


def specs_in(text):
    names = {"shardmill": shardmill}
    exec(text, names)
    return names


def test_a_version(taxi):
    summary = invoke_json("inspect", taxi.folder.parent)
    assert (summary["records"], summary["version"]) == (15_000, taxi.folder.name)
    assert summary["splits"]["test"]["features"] == taxi.statistics["test"]["features"]
    assert "pickup_census_tract is missing in >99.9% of the rows." in summary["remarks"]
    text = invoke("inspect", taxi.folder)
    assert "in a sample of" in text
    assert "TensorFlow Datasets cannot open it" in text
    assert "'dropoff_latitude'" in text.splitlines()[-1]


def test_the_examples_of_tfx(public_data, tf):
    folder = public_data / "tfx-taxi" / "csv_example_gen"
    summary = invoke_json("inspect", folder)
    assert (summary["kind"], summary["compression"], summary["records"]) == ("tf.train.Example", "gzip", 15_000)
    assert summary["features"]["company"] == {"type": "string", "optional": True}
    found = summary["splits"]["all"]["features"]
    assert (found["pickup_census_tract"]["missing"], found["company"]["missing"]) == (14_999, 5_140)

    text = invoke("inspect", folder)
    spec = specs_in(text[text.index("spec = {") :])["spec"]
    batch = shardmill.parse_example(list(shardmill.TFRecordDataset(folder)), spec)
    assert (len(spec), batch["fare"].shape, len(batch["company"].values)) == (18, (15_000,), 9_860)
    assert found["fare"]["max"] == batch["fare"].max()


def test_the_sequence_examples_of_tfx(public_data):
    folder = public_data / "tfx-taxi" / "external" / "tfrecord_sequence"
    summary = invoke_json("inspect", folder)
    assert (summary["kind"], summary["records"]) == ("tf.train.SequenceExample", 15_000)
    specs, records = specs_in(summary["spec"]), list(shardmill.TFRecordDataset(folder))
    context, lists, _ = shardmill.parse_sequence_example(records, specs["context_spec"], specs["sequence_spec"])
    assert (sorted(context), lists["s"].shape) == (["f", "i"], (15_000, 2))


def test_records_that_are_not_examples(public_data):
    paths = sorted((public_data / "nucleus-tfrecords").glob("*.tfrecord*"))
    assert len(paths) == 6
    for path in paths:
        summary = invoke_json("inspect", path)
        assert (summary["kind"], summary["spec"]) == ("other", None)
        assert summary["records"] == len(list(shardmill.TFRecordDataset(path)))
        assert summary["compression"] == ("gzip" if path.suffix == ".gz" else "none")


def test_every_record_is_looked_at(each_codec, tmp_path):
    png = image_file(noise(4, 5, 3))
    rows = [
        {"pair": [1, 2], "ids": [3] * (n % 3 + 1), "mixed": [b"a"], "png": [png], "blob": [b"\xff"]} for n in range(900)
    ]
    rows[700] |= {"rare": [0.5], "mixed": [1]}
    summary = invoke_json("inspect", write_examples(tmp_path / "a", rows, "ZLIB"))
    assert summary["compression"] == "zlib"
    assert summary["features"] == {
        "blob": {"type": "bytes"},
        "ids": {"type": "int64", "shape": [None]},
        "pair": {"type": "int64", "shape": [2]},
        "png": {"type": "image"},
        "rare": {"type": "float32", "optional": True},
    }
    assert "mixed holds bytes and int64 in different records, so no spec can parse it." in summary["remarks"]


def test_an_empty_file_and_a_mix_of_kinds(tmp_path):
    assert invoke_json("inspect", write_examples(tmp_path / "empty", []))["records"] == 0
    invoke("report", tmp_path / "empty", "--output", tmp_path / "page.html")
    files = write_examples(tmp_path / "a", [{"n": [1]}]), write_examples(tmp_path / "b", [b"\xff\xff"])
    with pytest.raises(DataLossError, match=r"b, record 0: .* not Examples"):
        invoke("inspect", *files)


def test_control_characters_never_reach_the_terminal(tmp_path):
    hostile = '\x1b[2J\x9b[red]"\n'
    path = write_examples(tmp_path / "a\x1b[2J", [{hostile: [hostile.encode()]}] * 2)
    for arguments in (
        ["inspect", path],
        ["inspect", path, "--json"],
        ["diff", path, write_examples(tmp_path / "b", [])],
    ):
        result = run_cli(*arguments)
        assert result.returncode == 0, result.stderr
        assert (result.stdout + result.stderr).replace("\n", "").isprintable()
        assert "[red]" in result.stdout
    assert list(specs_in(invoke_json("inspect", path)["spec"])["spec"]) == [hostile]
