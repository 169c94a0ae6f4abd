"""Each config in configs/jobs, read back by our reader and by TensorFlow, against its source."""

import csv
import datetime
import doctest
import gzip
import itertools
import json
import math
import runpy
import shutil

import numpy as np
import pytest
import xxhash
from PIL import Image

import shardmill
from shardmill.pipelines.version import build_version
from shardmill.shards.verify import verify_version
from shardmill.spec.loading import load_config
from tests.support import ROOT, listed, plain


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    ignored = shutil.ignore_patterns("data", "out")
    folder = shutil.copytree(ROOT / "configs" / "jobs", tmp_path_factory.mktemp("jobs") / "jobs", ignore=ignored)
    runpy.run_path(str(folder / "make_data.py"), run_name="__main__")
    for config in folder.glob("*.yaml"):
        for options in ({}, {"shuffle": False, "output": f"ordered/{config.stem}"}):
            assert verify_version(build_version(load_config(config, options))) == []
    return folder


@pytest.fixture
def read(jobs, tf):
    """Our elements, and TensorFlow's."""

    def both(name, split="train"):
        folder = jobs / "ordered" / name
        records = tf.data.TFRecordDataset([str(path) for path in folder.glob(f"latest/{split}-*")])
        spec = shardmill.tf_feature_spec(folder)
        return listed(shardmill.load(folder, split)), [
            plain(tf.io.parse_single_example(record, spec)) for record in records
        ]

    return both


def table(path, **options):
    return list(csv.reader(path.read_text().splitlines(), **options))


def pixels(path):
    return np.asarray(Image.open(path)).tolist()


def test_imagenet(jobs, read):
    paths = sorted(jobs.glob("data/imagenet/train/*/*"), key=str)
    for path, ours, theirs in zip(paths, *read("imagenet"), strict=True):
        expected = {"image/height": 40, "image/width": 48, "image/filename": f"{path.parent.name}/{path.name}".encode()}
        expected["image/class/label"] = {"n02": 1, "n01": 2}[path.parent.name]
        assert ours == expected | {"image/encoded": pixels(path)}
        assert theirs == expected | {"image/encoded": path.read_bytes()}


def test_click_log(jobs, read):
    for row, ours, theirs in zip(table(jobs / "data/day_0.tsv", delimiter="\t"), *read("click_log"), strict=True):
        counters = [int(cell or 0) for cell in row[1:14]]
        categories = [xxhash.xxh64_intdigest(cell.encode()) % 10000 for cell in row[14:]]
        expected = {"label": int(row[0]), "counters": counters, "categories": categories}
        assert ours == theirs == expected | {"activity": np.float32(math.log1p(counters[0]))}


def test_daily_logs_move_on_with_the_date(jobs, tmp_path):
    today = datetime.date.fromisoformat(max(jobs.glob("data/logs/*")).name[:10])
    for day in (today, today + datetime.timedelta(1)):
        assert shardmill.build(jobs / "daily_logs.yaml", output=tmp_path, date=day)["status"] == "built"
        lines = gzip.decompress((jobs / f"data/logs/{day - datetime.timedelta(1)}.jsonl.gz").read_bytes()).splitlines()
        events = {row["event"]: row for row in map(json.loads, lines) if "Bot" not in row["agent"]}
        expected = [
            (int(row["time"][11:13]), row["clicked"], np.float32(math.log1p(5 * row["item"] * (row["item"] < 4))))
            for row in events.values()
        ]
        found = [(row["hour"], row["clicked"], row["log_price"]) for row in shardmill.load(tmp_path, "test")]
        assert sorted(found) == sorted(expected)


@pytest.mark.parametrize("split", ["train", "test"])
def test_tags(jobs, read, tf, split):
    rows = [row for row in table(jobs / "data/tags.csv") if row[2] == split]
    for row, ours, theirs in zip(rows, *read("tags", split), strict=True):
        ids = [["beach", "cat", "golden retriever"].index(tag) for tag in row[1].split("|") if tag]
        photo = np.asarray(Image.open(jobs / "data" / row[0]).resize((32, 32), Image.BILINEAR)).tolist()
        assert ours == theirs | {"photo": plain(tf.io.decode_png(theirs["photo"]))} == {"photo": photo, "tags": ids}
    tags = shardmill.load(jobs / "ordered/tags", split).batch(3)[0]["tags"]
    assert shardmill.multi_hot(tags, 3).tolist() == [[1, 0, 1], [0, 0, 0], [1, 0, 0]]
    assert shardmill.multi_hot(tags[0], 3).tolist() == [1, 0, 1]


def test_segmentation(jobs, read, tf):
    for path, ours, theirs in zip(sorted(jobs.glob("data/photos/*"), key=str), *read("segmentation"), strict=True):
        mask = pixels(jobs / "data/masks" / path.name)
        assert ours == {"image": pixels(path), "mask": mask}
        assert (theirs["image"], plain(tf.io.decode_png(theirs["mask"])[..., 0])) == (path.read_bytes(), mask)


def test_detection(jobs, read):
    coco = json.loads((jobs / "data/instances.json").read_text())
    for image, ours, theirs in zip(coco["images"], *read("detection"), strict=True):
        found = [item for item in coco["annotations"] if item["image_id"] == image["id"]]
        boxes = [[x, y, x + width, y + height] for x, y, width, height in (item["bbox"] for item in found)]
        assert ours["boxes"] == theirs["boxes"] == boxes
        assert ours["classes"] == theirs["classes"] == [int(item["category_id"] == 17) for item in found]
        assert ours["image"] == pixels(jobs / "data/photos" / image["file_name"])


def test_objects(jobs, read):
    rows = map(json.loads, (jobs / "data/objects.jsonl").read_text().splitlines())
    for row, ours, theirs in zip(rows, *read("objects"), strict=True):
        boxes = [item["bbox"] for item in row["objects"]]
        expected = {"classes": [int(item["class"] == "dog") for item in row["objects"]], "boxes_shape": [len(boxes), 4]}
        assert ours == expected | {"boxes": boxes, "image": pixels(jobs / "data" / row["file"])}
        assert theirs == expected | {
            "boxes": np.ravel(boxes).tolist(),
            "image": (jobs / "data" / row["file"]).read_bytes(),
        }


def test_pixels(jobs, read):
    for row, ours, theirs in zip(np.array(table(jobs / "data/pixels.csv")[1:], np.uint8), *read("pixels"), strict=True):
        assert ours == {"label": row[0], "image": row[1:].reshape(28, 28).tolist()}
        assert theirs == {"label": row[0], "image": row[1:].tobytes()}


def test_audio(jobs, read, tf):
    for path, ours, theirs in zip(sorted(jobs.glob("data/recordings/*lucas*")), *read("audio"), strict=True):
        assert theirs == {"audio": path.read_bytes(), "digit": int(path.name[0]), "speaker": b"lucas"}
        assert ours == theirs | {"audio": plain(tf.audio.decode_wav(theirs["audio"]).audio[:, 0])}
        for options in ((), (2, 750)):
            assert plain(tuple(shardmill.decode_wav(theirs["audio"], *options))) == plain(
                tuple(tf.audio.decode_wav(theirs["audio"], *options))
            )


@pytest.mark.parametrize("eos", [None, 0])
@pytest.mark.parametrize("length", [1, 8, 61])
def test_packing_loses_and_repeats_no_token_but_the_tail(jobs, read, eos, length):
    documents = list(map(json.loads, (jobs / "data/tokens.jsonl").read_text().splitlines()))
    assert read("tokens") == (documents, documents)
    tokens = [token for document in documents for token in document["ids"] + [eos] * (eos is not None)]
    expected = [{"ids": tokens[at : at + length]} for at in range(0, len(tokens) - length + 1, length)]
    rows = shardmill.load(jobs / "ordered/tokens")
    for source in (rows, rows.map(dict), rows.filter(bool)):
        assert listed(source.pack("ids", length, eos)) == expected
    shuffled = listed(rows.pack("ids", length, eos).shuffle().batch(5).unbatch())
    assert sorted(shuffled, key=str) == sorted(expected, key=str)


def resumed(make, ranks_before, ranks_after):
    """Every step's global batch, with a stop after the second."""
    before = [iter(make().distribute(rank, ranks_before)) for rank in range(ranks_before)]
    steps = list(itertools.islice(zip(*before, strict=True), 2))
    after = [iter(make().distribute(rank, ranks_after)) for rank in range(ranks_after)]
    for iterator in after:
        iterator.load_state_dict(before[0].state_dict())
    return [np.concatenate(slices).tolist() for slices in (*steps, *zip(*after, strict=True))]


def test_a_packed_run_resumes_exactly_on_another_number_of_ranks(jobs):
    def make():
        windows = shardmill.load(jobs / "out/tokens").pack("ids", 16, eos=0)
        return windows.shuffle(seed=0).repeat(2).map(lambda row: row["ids"]).batch(6)

    assert resumed(make, 2, 3) == listed(make())


def test_an_augmented_run_resumes_with_the_same_pixels(jobs):
    def crop(row, random):
        return row["image/encoded"][random.integers(30) :, :: random.choice([1, -1])][:8]

    def make():
        return shardmill.load(jobs / "out/imagenet").shuffle(seed=0).map(crop, 2, seed=1).repeat(2).batch(6)

    assert resumed(make, 1, 2) == listed(make())


def test_the_recipes(jobs, monkeypatch):
    monkeypatch.chdir(jobs)
    failed, attempted = doctest.testfile(str(ROOT / "docs" / "recipes.md"), module_relative=False)
    assert attempted > failed == 0
