import datetime
import gc
import runpy
import sys

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

import shardmill
from shardmill import ConfigError
from shardmill.transforms import Block, ReadDataset, ReadSources, WriteDataset
from tests.support import ROOT, Built, listed, noise


def pipeline():
    return beam.Pipeline(FnApiRunner(), argv=[])


def write(project, elements, features, **keys):
    with pipeline() as root:
        (
            root
            | beam.Create(elements, reshuffle=False)
            | WriteDataset({"features": features, "key": "id", "output": project.output} | keys)
        )
    return project.latest


def test_the_example_in_the_docs(project, monkeypatch, caplog):
    path = ROOT / "docs/examples/own_pipeline.py"
    project.write("reviews/a.csv", 'text,stars\nGood value,5\n"broken\nrow",1,extra\nnot good,2\n')
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(sys, "argv", ["own_pipeline.py", "--runner=FnApiRunner"])
    runpy.run_path(str(path), run_name="__main__")
    rows = {row["stars"]: row["tokens"] for row in listed(shardmill.load("out/reviews"))}
    assert (len(rows[5]), rows[5][0]) == (2, rows[2][1])
    assert [(row["source"], row["line"]) for row in Built("out/reviews/latest").rejects] == [("reviews/a.csv", 3)]
    assert "type hint" not in caplog.text


def test_reading_and_writing_give_the_bytes_of_a_build(shop):
    def unchanged(block: Block) -> Block:
        assert len(block.row_numbers) == len(block.batch)
        return block.replace(block.batch)

    config, expected = shop.folder / "config.yaml", shop.run().files()
    with pipeline() as root:
        blocks = root | ReadSources(config) | beam.Map(unchanged) | beam.Reshuffle().with_output_types(Block)
        blocks | WriteDataset(config)
    assert shop.latest.files() == expected
    assert shop.night(dry_run=True)["status"] == "planned"


def test_dicts_and_arrow_batches_give_the_bytes_of_a_table(project):
    features = {
        "id": "int64",
        "x": {"type": "float32", "optional": True},
        "pet": "label",
        "ids": {"type": "int64", "shape": [None]},
    }
    rows = [{"id": n, "x": n / 4 if n % 3 else None, "pet": "ab"[n % 2], "ids": [n] * (n % 3)} for n in range(50)]
    project.write(
        "data.csv", "id,x,pet,ids\n" + "".join(f'{r["id"]},{r["x"] or ""},{r["pet"]},"{r["ids"]}"\n' for r in rows)
    )
    expected = project.build(features, key="id", shuffle=True).shards()
    mixed = [
        {"id": np.int32(r["id"]), "pet": r["pet"], "ids": np.array(r["ids"], int)}
        | ({"x": str(r["x"])} if r["x"] else {})
        for r in rows
    ]
    for elements in (
        rows[::-1],
        [*mixed[:20], *rows[20:]],
        [pa.RecordBatch.from_pylist(rows[30:]), pa.Table.from_pylist(rows[:30])],
    ):
        assert write(project, elements, features).shards() == expected


def test_bad_dicts_are_rejected_and_images_and_times_are_understood(project):
    good = {"id": 1, "photo": noise(3, 4, 3), "when": datetime.datetime(1970, 1, 2)}
    rows = [good, good | {"id": 1.5}, good | {"id": {"a": 1}}, {"id": 2, "when": good["when"]}]
    built = write(project, rows, {"id": "int64", "photo": "image", "when": "timestamp"}, max_rejects=3)
    assert listed(shardmill.load(project.output)) == [{"id": 1, "photo": good["photo"].tolist(), "when": 86400}]
    reasons = ["is not a whole number", "has a dict in 'id'", "is missing"]
    assert {(row["source"], row["reason"]) for row in built.rejects} == {(None, reason) for reason in reasons}


def test_a_dict_means_the_same_whichever_are_beside_it(project):
    values = {
        "text": [1.0, 1, "1", bytearray(b"ab"), None, 2**70, True],
        "n": [float(2**60), 1, "7", np.uint8(3), None],
        "a.b": [None, 2],
        "photo": [noise(2, 2, 3), noise(2, 2), None],
        "pairs": [[[1, 2.5]], np.ones((2, 2), np.float16), [], None, [np.array([3, 4])]],
    }
    types = {"text": {"type": "string"}, "n": {"type": "int64"}, "photo": {"type": "image"}}
    types |= {"a.b": {"type": "int64"}, "pairs": {"type": "float32", "shape": [None, 2]}}
    features = {"id": "int64"} | {name: options | {"optional": True} for name, options in types.items()}
    rows = [
        {"id": n}
        | ({} if n % 2 else {"a": {"b": 5}})
        | {k: v[n % len(v)] for k, v in values.items() if k != "a.b" or v[n % len(v)]}
        for n in range(7)
    ]
    together = sorted(write(project, rows, features).examples(), key=lambda row: row["id"])
    assert together == [write(project, [row], features).examples()[0] for row in rows]
    assert (together[0]["n"], together[0]["a.b"], together[3]["text"]) == ([2**60], [5], [b"ab"])


def test_a_buffer_that_is_used_again(project):
    def rows(_):
        buffer = np.zeros(1, int)
        for buffer[0] in range(3):
            yield {"id": buffer}

    with pipeline() as root:
        config = {"features": {"id": "int64"}, "key": "id", "output": project.output}
        root | beam.Create([0]) | beam.FlatMap(rows) | WriteDataset(config)
    assert sorted(project.latest.column("id")) == [0, 1, 2]


def test_other_pcollections_need_a_key_at_construction(shop):
    config = {"features": {"id": "int64"}, "output": shop.output}
    blocks = pipeline() | ReadSources(shop.folder / "config.yaml")
    for rows in (pipeline() | beam.Create([{"id": 1}]), blocks | beam.FlatMap(lambda block: block.batch.to_pylist())):
        with pytest.raises(ConfigError, match="no row order, so writing it needs a `key`"):
            rows | WriteDataset(config)
    with pytest.raises(ConfigError, match="no files or lines, which `lineage` needs"):
        pipeline() | beam.Create([{"id": 1}]) | WriteDataset(config | {"key": "id", "lineage": True})
    assert not shop.output.exists()


def test_nothing_is_published_if_keys_repeat_or_blocks_are_lost(shop):
    with pytest.raises(Exception, match="`key` must be unique"):
        write(shop, [{"id": 1}] * 2, {"id": "int64"})
    config = shop.folder / "config.yaml"
    with pytest.raises(Exception, match="300 rows were read, and 200 reached"), pipeline() as root:
        root | ReadSources(config) | beam.Filter(lambda block: block.row_numbers[0] > 0) | WriteDataset(config)
    assert not (shop.output / "latest").exists()


def test_a_dataset_is_read_back(shop):
    built, again = shop.run(), {"output": str(shop.folder / "again")}
    with pipeline() as root:
        splits = [root | name >> ReadDataset(shop.output, name) for name in ("train", "test")]
        assert_that(splits[1] | beam.Map(lambda row: row["id"]), equal_to(built.column("id", "test")))
        splits | beam.Flatten() | WriteDataset(shop.folder / "config.yaml", overrides=again)
    assert Built(shop.folder / "again" / "latest").shards() == built.shards()
    with pytest.raises(ConfigError, match="Did you mean 'test'"):
        ReadDataset(shop.output, "tset")


def test_the_two_configs_may_be_in_different_folders(project):
    project.write("logs/rows.csv", "n\n1\n2\n")
    reading = project.write("logs/read.yaml", "sources: {format: csv, paths: rows.csv}")
    project.write("rows.csv", "n\n7\n")
    with beam.Pipeline(FnApiRunner()) as pipeline:
        pipeline | ReadSources(reading) | WriteDataset(project.config({"n": "int64"}))
    assert project.latest.column("n") == [1, 2]
    assert project.latest.manifest["sources"][0]["path"] == "logs/rows.csv"
    assert '"logs/rows.csv"' in (project.latest.folder / "inputs.jsonl").read_text()


def test_the_next_build_clears_a_pipeline_that_failed_or_never_ran(project):
    config = project.config({"n": "int64"}, key="n", shuffle=True)

    def pipeline_of(numbers):
        pipeline = beam.Pipeline(FnApiRunner())
        pipeline | beam.Create([{"n": n} for n in numbers]) | WriteDataset(config)
        return pipeline

    pipeline_of([1])
    with pytest.raises(Exception, match="must be unique"):
        pipeline_of([1, 1]).run()
    gc.collect()
    pipeline_of([1, 2]).run()
    assert not (project.output / ".drafts").exists()
