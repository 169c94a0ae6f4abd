"""The same bytes on other runners, and with bundles run twice."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardmill
from shardmill import CheckError, ConfigError, DataError
from shardmill.pipelines.runners import choose_runner
from shardmill.spec.loading import load_config
from shardmill.steps.shuffle import partition
from shardmill.steps.tuning import Tuning
from shardmill.transforms import wiring
from tests.archiving import packed, photos
from tests.cluster.conftest import Bucket, without_inputs
from tests.events.test_frames import csv_of, events, everything
from tests.steps.test_nights import night_and_clean_build, run_record, start
from tests.support import TINY, slow
from tests.tokenizing import train_tokenizer

WITNESS = """
import os, signal
from pathlib import Path

HERE = Path(__file__).parent

def note(batch):
    (HERE / f"pid-{os.getpid()}").touch()
    if "250" in batch["id"].to_pylist() and (HERE / "kill a worker").exists():
        (HERE / "kill a worker").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return batch
"""


@pytest.fixture(scope="module")
def dask(proxies):
    from dask.distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        yield ["--runner=DaskRunner", f"--dask_client_address={cluster.scheduler_address}"]


def on(runner, project, **options):
    shutil.rmtree(project.output)
    return project.run(beam_arguments=runner, tuning=TINY, **options)


@pytest.mark.parametrize("kill", [pytest.param(False, marks=pytest.mark.slow), True])
def test_dask(shop, dask, kill):
    shop.write("witness.py", WITNESS)
    shop.write("config.yaml", (shop.folder / "config.yaml").read_text() + "transform: witness:note\nlineage: true\n")
    local = shop.run().files()
    if kill:
        shop.write("kill a worker", "")
    built = on(dask, shop)
    assert built.files() == local
    assert len(built.rejects) == 5
    assert len({path.name for path in shop.folder.glob("pid-*")} - {f"pid-{os.getpid()}"}) >= 2
    assert not (shop.folder / "kill a worker").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain", "chosen"])
def test_a_night_on_dask_reuses_work(project, dask, name):
    logs = start(project, name)
    project.run(beam_arguments=dask, tuning=TINY)
    logs.change()
    night = night_and_clean_build(project, beam_arguments=dask, tuning=TINY)
    assert run_record(night)["reused_rows"] > 0


@pytest.mark.slow
def test_archives_are_read_alike_on_dask(project, dask):
    names = ["a.zip", "b.tar", "c.tar.gz"]
    for name in names:
        project.write(name, packed(name, photos(*(f"{n % 3}/{n}.png" for n in range(20)))))
    local = project.build({"image": "image", "label": "label"}, {"format": "images", "paths": names})
    assert local.manifest["rows_read"] == 60
    expected = local.files()
    assert on(dask, project).files() == expected


CHOOSING = """
sources: {format: csv, paths: rows}
lookups: {sizes: {format: csv, paths: sizes.csv, key: group}}
features:
  n: int64
  id: {type: string, store: false}
  size: {type: label, column: sizes.size, default: none}
  half: {type: float32, sql: n / 2, fill: median, scale: standard}
  word: {type: string, column: id, vocabulary: {max_size: 150}}
  tenth: {type: int64, column: n, buckets: 10}
  ids: {type: tokens, column: id, prompt: "<|user|>{group}", tokenizer: tokenizer.json}
key: n
where: _draw < 0.9
dedupe: {by: id, keep: last}
split_where: {test: n >= 390}
splits: {train: 0.8, validation: 0.2}
stratify: size
checks: {max_overlap: {by: id}}
output: out
"""


@pytest.fixture
def chosen(project):
    for file in range(4):
        rows = (f"{n},u{n % 270},{n % 5}\n" for n in range(100 * file, 100 * file + 100))
        project.write(f"rows/{file}.csv", "n,id,group\n" + "".join(rows))
    project.write("sizes.csv", "group,size\n0,small\n1,small\n2,large\n")
    project.write("tokenizer.json", train_tokenizer())
    project.write("config.yaml", CHOOSING)
    return project


def test_rows_are_chosen_and_fitted_alike_on_dask(chosen, dask):
    local = chosen.run().files()
    built = on(dask, chosen)
    assert built.files() == local
    assert min(built.manifest["dropped"].values()) > 20


def test_rows_are_chosen_and_fitted_alike_when_bundles_run_twice(chosen):
    local = chosen.run().files()
    assert on(["--direct_runner_bundle_repeat=1"], chosen).files() == local


def test_dask_between_buckets_and_its_errors(shop, dask, proxies):
    bucket = Bucket("s3", proxies["s3"])
    bucket.upload(shop.folder)
    summary = shardmill.build(bucket / "config.yaml", beam_options=dask)
    assert bucket.files(summary["path"]) == without_inputs(shop.run())
    with pytest.raises(DataError, match=r"1\.csv:7: id is not a number: 'bad'"):
        shop.night(workers=None, beam_options=dask, overrides={"max_rejects": 0})
    with pytest.raises(ConfigError, match="needs a scheduler"):
        shop.night(workers=None, beam_options=dask[:1])


@pytest.mark.slow
def test_the_portable_runner(shop):
    from apache_beam.runners.portability.local_job_service import LocalJobServicer

    service = LocalJobServicer()
    runner = [
        "--runner=PortableRunner",
        f"--job_endpoint=localhost:{service.start_grpc_server(0)}",
        "--environment_type=LOOPBACK",
    ]
    try:
        local = shop.run().files()
        assert on(runner, shop).files() == local
        with pytest.raises(CheckError, match="has 295 records, and needs 999"):
            shop.night(workers=None, beam_options=runner, force=True, overrides={"checks.min_records": 999})
    finally:
        service.stop()


@pytest.mark.parametrize("stash_on_disk", [slow(True), False])
def test_every_step_run_twice_at_once_and_then_again(shop, monkeypatch, stash_on_disk):
    local, real = shop.run().files(), wiring._CallFn.process

    def process(self, element, **side_inputs):
        with ThreadPoolExecutor(2) as pool:
            first, _ = pool.map(lambda _: list(real(self, element, **side_inputs)), range(2))
        list(real(self, element, **side_inputs))
        return first

    monkeypatch.setattr(wiring._CallFn, "process", process)
    assert on(["--direct_runner_bundle_repeat=1"], shop, stash_on_disk=stash_on_disk).files() == local
    assert len(os.listdir(shop.output)) == 4


def test_many_shards_and_many_files_make_few_pieces(project, monkeypatch):
    for file in range(100):
        project.write(f"data/{file}.csv", "n\n" + "".join(f"{file * 200 + n}\n" for n in range(200)))
    project.config({"n": "int64"}, {"format": "csv", "paths": "data"}, shards=300, shuffle=True)
    expected, pieces, real = project.run().files(), [], partition.partition
    monkeypatch.setattr(partition, "partition", lambda *given: [pieces.append(1) or piece for piece in real(*given)])
    tuning = Tuning(chunk_rows=200, merge_bytes=10_000, join_bytes=200_000, piece_bytes=10_000, groups=16)
    assert project.run(tuning=tuning, workers=1, stash_on_disk=False).files() == expected
    assert 16 <= len(pieces) <= 4 * 16  # And not one for each file and shard.


@pytest.mark.parametrize("switch", ["use_public_ips", "save_main_session"])
@pytest.mark.parametrize("value", [True, False])
def test_a_switch_that_is_false_reaches_beam(project, switch, value):
    config = load_config(project.config({"id": "int64"}, runner={switch: value}))
    assert choose_runner(config, [], None, True).options.get_all_options()[switch] is value


def test_rules_over_several_rows_give_the_same_bytes_on_dask(project, dask):
    features, keys = everything()
    texts = [f"text {n // 2} has a few words and then {'more' + '!' * (n % 2)} {n // 2}" for n in range(300)]
    project.write(
        "data.csv", csv_of([row | {"text": text} for row, text in zip(events(300, 2, 60), texts, strict=True)])
    )
    project.write("quiz.csv", "question\nthen more 7\n")
    keys["exclude"] = {"quiz": {"format": "csv", "paths": "quiz.csv", "column": "question", "from": "text", "words": 3}}
    keys |= {"dedupe": {"by": "text", "near": 0.8}, "min_rows": {"x": 5}, "group": {"by": "user", "last": 20}}
    features["recent"] = {"type": "int64", "sql": "last(x)", "past": {"by": "user"}, "default": 0}
    local = project.build(features | {"text": "string", "both": {"type": "int64", "sql": "crowd + recent"}}, **keys)
    assert all(local.manifest["dropped"][reason] for reason in ("excluded", "near_duplicate", "no_future", "too_old"))
    expected = local.files()
    assert on(dask, project).files() == expected
