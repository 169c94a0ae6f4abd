"""What `init` proposes for JSON documents, and for folders in which each file is a row."""

import json
import warnings

import pandas as pd
import pytest
import yaml

from shardmill.errors import DataError
from shardmill.inference.render import infer_config
from tests.archiving import link, photos, tarred
from tests.support import slow

ROWS = [{"id": 1, "note": "a"}, {"id": 2, "note": "b"}]
FRAME = pd.DataFrame(ROWS)


@pytest.fixture
def propose(project, monkeypatch):
    """Writes some files and the config that `init` proposes for their folder. Returns the config and its text."""
    monkeypatch.chdir(project.folder)

    def run(files):
        for name, content in files.items():
            project.write(f"data/{name}", content)
        with warnings.catch_warnings(action="ignore"):
            text = infer_config(["data"])
        project.write("config.yaml", text + "shuffle: false\n")
        return yaml.safe_load(text), text

    return run


def test_reviews_as_imdb_has_them(project, propose):
    files = {"README": "Reviews", "imdb.vocab": "the\n", "imdbEr.txt": "0.1\n", "train/unsup/0_0.txt": "Who knows."}
    for split in ("train", "test"):
        files[f"{split}/labeledBow.feat"] = "9 0:9 1:1\n"
        for label in ("pos", "neg"):
            files[f"{split}/urls_{label}.txt"] = "a/b\nc/d\n"
            files[f"{split}/{label}/0_9.txt"] = f"Well, it is {label}.<br />In {split}."
    config, text = propose(files)
    assert config["sources"] == [
        {"format": "files", "paths": ["data/train/neg/*.txt", "data/train/pos/*.txt"], "split": "train"},
        {"format": "files", "paths": "data/test/*/*.txt", "split": "test"},
    ]
    assert "Left out the files in data/train/unsup" in text
    built = project.run()
    assert built.column("text", "test") == [b"Well, it is neg.<br />In test.", b"Well, it is pos.<br />In test."]
    assert built.column("label") == [0, 1]


def test_posts_with_no_extension_of_which_one_is_damaged(project, propose):
    post = b"From: a\nSubject: b, c\n\nFirst line.\nSecond line.\n"
    files = {
        f"news-{split}/{group}/{number}": post
        for split in ("train", "test")
        for group in ("sci.med", "comp.windows.x")
        for number in (101, 102)
    }
    config, _ = propose(files | {"news-test/sci.med/103": post + b"\0\1"})
    assert [source["paths"] for source in config["sources"]] == ["data/news-train/*/*", "data/news-test/*/*"]
    assert config["max_rejects"] == 1
    assert project.run().column("text", "test") == [post] * 4


@pytest.mark.parametrize(("kind", "format"), [("txt", "files"), ("png", "images")])
def test_a_member_that_cannot_be_read_does_not_stop_init(propose, kind, format):
    files = photos(*(f"{label}/{number}.{kind}" for label in ("neg", "pos") for number in (1, 2)))
    files = files if kind == "png" else dict.fromkeys(files, "Well, it is a film.")
    config, _ = propose({"a.tar": tarred(files | {link(f"neg/0.{kind}"): ""})})
    assert [source["format"] for source in config["sources"]] == [format]


def test_recordings_in_a_folder_for_each_class(project, propose):
    sound = b"RIFF\x24\0\0\0WAVEfmt \xff"
    names = ["yes/a.wav", "no [1]/test.WAV", "_background_noise_/hum.wav"]
    propose(dict.fromkeys(names, sound) | {"testing_list.txt": "yes/a.wav\n"})
    built = project.run()
    assert (built.column("content"), built.column("label")) == ([sound] * 2, [0, 1])


@pytest.mark.parametrize(
    ("names", "content", "format"),
    [
        (["a.txt", "b.txt"], "one\ntwo\n", "text"),
        (["train/a.txt", "test/a.txt"], "one\n", "text"),
        (["en/a.txt", "fr/a.txt"], "one\ntwo\n", "text"),
        (["2024-01-01/a.txt", "2024-01-02/a.txt"], "one\n", "text"),
        (["x/a.txt", "y/a.txt"], "1 2/cat\n", "text"),
        (["x/a.txt", "y/a.txt"], "n,m\n1,2\n3,4\n", "csv"),
        (["a.json"], '{"a": [{"b": 1}]}\n{"a": []}\n', "jsonl"),
    ],
)
def test_files_with_a_row_on_each_line_stay_so(propose, names, content, format):
    assert {source["format"] for source in propose(dict.fromkeys(names, content))[0]["sources"]} == {format}


@pytest.mark.parametrize(
    ("files", "records"),
    [
        ({"a.json": FRAME.to_json(orient="records")}, None),
        slow({"a.json": FRAME.to_json(orient="table", indent=2)}, "data"),
        ({"a.json": json.dumps({"tags": [{"x": 1}], "result": {"hits": ROWS}})}, "result.hits"),
        ({"a.json": "\n".join(json.dumps(row | {"t": [{"x": 1}]}, indent=2) for row in ROWS)}, None),
        ({f"{row['id']}.json": json.dumps(row | {"t": [{"x": 1}]}, indent=2) for row in ROWS}, None),
    ],
)
def test_the_rows_of_json_are_found(project, propose, files, records):
    config, _ = propose(files)
    assert config["sources"][0].get("records") == records
    assert project.run().column("note") == [b"a", b"b"]


def test_arrays_or_files_that_are_named_after_splits(propose):
    config, _ = propose({"a.json": json.dumps({"dev": ROWS, "train": ROWS})})
    assert [(item["records"], item["split"]) for item in config["sources"]] == [
        ("train", "train"),
        ("dev", "validation"),
    ]


@pytest.mark.parametrize("orient", ["columns", "index", "split", "values"])
def test_other_shapes_from_pandas_say_how_to_save_them(propose, orient):
    with pytest.raises(DataError, match='orient="records"'):
        propose({"a.json": FRAME.to_json(orient=orient)})
