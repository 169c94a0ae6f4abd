"""All that can be shown without Google's service: its dry run, a submission, and the staged job run elsewhere."""

import json
import os
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

import shardmill
from shardmill import ConfigError, ShardmillError, storage
from shardmill.pipelines import flex_template
from tests.cluster.conftest import Bucket, without_inputs
from tests.cluster.stand_ins import Handler, serving
from tests.support import ROOT, invoke_json

RUNNER = {
    "runner": "DataflowRunner",
    "project": "a-project",
    "region": "europe-west1",
    "temp_location": "gs://bucket/tmp",
}
OPTIONS = [f"--{key}={value}" for key, value in RUNNER.items()]


class Service(Handler):
    def respond(self, body):
        if self.command == "POST":
            self.server.submitted.append(body)
        job = {"id": "job-1", "currentState": self.server.state}
        self.answer(200, json.dumps(job).encode(), [("Content-Type", "application/json")])


@pytest.fixture
def service(tmp_path, proxies):
    with serving(Service) as server:
        server.submitted, server.state, server.staging = [], "JOB_STATE_PENDING", tmp_path / "staging"
        server.staging.mkdir()
        endpoint = f"--dataflow_endpoint=http://localhost:{server.server_port}"
        server.options = [*OPTIONS, endpoint, "--no_auth", f"--staging_location={server.staging}"]
        yield server


@pytest.fixture
def bucket(shop, proxies):
    bucket = Bucket("gs", proxies["gs"])
    bucket.upload(shop.folder)
    return bucket


def staged(service, name):
    [path] = service.staging.rglob(name)
    return path


def test_the_dry_run_needs_no_store(shop, proxies):
    keys = {"runner": RUNNER | {"dry_run": True}, "sources.paths": "gs://bucket/logs", "output": "gs://bucket/out"}
    proxies["gs"].requests.clear()
    assert shop.night(workers=None, overrides=keys)["status"] == "planned"
    assert proxies["gs"].requests == []


def test_local_paths_and_missing_options_are_refused(shop):
    with pytest.raises(ConfigError) as error:
        shop.night(workers=None, beam_options=OPTIONS[:2])
    lines = str(error.value).splitlines()
    assert lines[0].startswith("Dataflow needs --region=REGION --temp_location=gs://BUCKET/tmp")
    assert [line.split(" is ")[0] for line in lines[1:]] == ["`output`", "`sources[0]`"]


def test_a_submitted_job_publishes_by_itself_from_the_staged_package(shop, bucket, service, tmp_path):
    code = "from helpers_for_dataflow import same\ndef run(batch): return same(batch)\n"
    shop.write("prepare.py", code)
    shop.write("helpers_for_dataflow.py", "def same(batch): return batch\n")
    shop.write("config.yaml", (shop.folder / "config.yaml").read_text() + "transform: prepare:run\n")
    bucket.upload(shop.folder)
    summary = invoke_json("build", bucket / "config.yaml", "--no-wait", *service.options)
    assert (summary["status"], len(service.submitted)) == ("submitted", 1)
    assert summary["link"].endswith("/dataflow/jobs/europe-west1/job-1?project=a-project")
    assert storage.stat(bucket / "out/latest") is None

    site, package = tmp_path / "site", staged(service, "shardmill-*.tar.gz")
    with tarfile.open(package) as archive:
        assert "'gcsfs" in archive.extractfile(archive.getmembers()[0]).read().decode()
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, package], check=True, cwd=tmp_path)
    # -S keeps the checkout's own editable install out of reach.
    worker = [sys.executable, "-S", Path(__file__).with_name("dataflow_worker.py"), staged(service, "pipeline.pb")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])}
    kernel, counters = subprocess.check_output(worker, cwd=tmp_path, env=environment, text=True).splitlines()
    assert kernel.startswith(str(site))
    assert counters == "[('records', 295), ('rejected', 5), ('rows_read', 300)]"
    assert bucket.files(summary["path"]) == without_inputs(shop.run())
    assert storage.names_in(bucket / "out") == [".cache", summary["version"], "classes.json", "latest"]
    assert shardmill.build(bucket / "config.yaml", beam_options=service.options)["status"] == "unchanged"


def test_a_job_that_fails_while_it_is_awaited(bucket, service):
    service.state = "JOB_STATE_FAILED"
    with pytest.raises(ShardmillError, match=r"The job failed on DataflowRunner.*\n.*FAILED"):
        shardmill.build(bucket / "config.yaml", beam_options=service.options)
    assert storage.names_in(bucket / "out") == []


def test_the_request_does_not_grow_with_the_files(bucket, service):
    sizes = []
    for files in (0, 200):
        bucket.client.pipe({bucket / f"logs/c/{n}.csv": b"id\n" for n in range(files)})
        shardmill.build(bucket / "config.yaml", beam_options=service.options, wait=False)
        graph = staged(service, "pipeline.pb")
        sizes.append(len(service.submitted[-1]) + graph.stat().st_size)
        graph.unlink()
    assert sizes[1] == pytest.approx(sizes[0], rel=0.01)
    assert sizes[0] < 500_000


def test_the_flex_template_gives_a_job_whether_or_not_there_is_work(bucket, service, tmp_path, capsys):
    parameters = {"config": bucket / "config.yaml", "date": "2026-01-31", "force": "false", "refit": "false"}
    parameters["set"] = "seed=3;keep=5"
    metadata = json.loads((ROOT / "configs/dataflow/metadata.json").read_text())
    assert [parameter["name"] for parameter in metadata["parameters"]] == list(parameters)
    for status in ("submitted", "unchanged"):
        own = [f"--template_location={tmp_path / status}", "--sdk_container_image=an/image"]
        flex_template.main([*(f"--{key}={value}" for key, value in parameters.items()), *service.options, *own])
        assert json.loads(capsys.readouterr().out)["status"] == status
        assert json.loads((tmp_path / status).read_text())["name"]
        shardmill.build(bucket / "config.yaml", overrides={"seed": 3})
    assert (service.submitted, list(service.staging.rglob("*.tar.gz"))) == ([], [])
