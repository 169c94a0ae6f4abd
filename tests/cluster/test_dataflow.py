"""All that can be shown without Google's service: its dry run, a submission, and the staged job run elsewhere."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import time
import types
from pathlib import Path

import pytest
from apache_beam.runners.dataflow import dataflow_runner
from apache_beam.utils import retry
from google.cloud.dataflow_v1beta3 import Job, JobState

import shardmill
from shardmill import ConfigError, ShardmillError, storage
from shardmill.pipelines import dataflow, flex_template, nightly, version
from shardmill.pipelines.runners import choose_runner
from shardmill.spec.loading import load_config
from shardmill.versions.draft import Draft
from shardmill.versions.output import Output
from tests.cluster.conftest import Bucket, without_inputs
from tests.cluster.dataflow_worker import run_staged
from tests.cluster.stand_ins import Handler, serving
from tests.cluster.test_dataflow_package import install, requirements_of
from tests.support import ROOT, invoke_json

RUNNER = {
    "runner": "DataflowRunner",
    "project": "a-project",
    "region": "europe-west1",
    "temp_location": "gs://bucket/tmp",
}
OPTIONS = [f"--{key}={value}" for key, value in RUNNER.items()]


class Service(Handler):
    """A job that is asked to stop is only CANCELLING at first, and its workers go on."""

    def respond(self, body):
        if "/messages" in self.path:
            return self.answer(403, b"{}")
        if self.command == "POST":
            self.server.submitted.append(body)
            self.server.on_submit()
        if self.command == "PUT" and Job.from_json(body).requested_state == JobState.JOB_STATE_CANCELLED:
            self.server.state = "JOB_STATE_CANCELLING"
        job = {"id": "job-1", "currentState": self.server.state}
        return self.answer(200, json.dumps(job).encode(), [("Content-Type", "application/json")])


@pytest.fixture
def service(tmp_path, proxies):
    with serving(Service) as server:
        server.submitted, server.state, server.staging = [], "JOB_STATE_PENDING", tmp_path / "staging"
        server.on_submit = lambda: None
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


def run_on_a_worker(service, folder):
    """Runs the staged graph from the staged package. Having no compiler, it keeps the launcher's kernel."""
    site = folder / "site"
    install(staged(service, "shardmill-*.tar.gz"), site, CC=str(folder / "absent"))
    # -S keeps the checkout's own editable install out of reach.
    worker = [sys.executable, "-S", Path(__file__).with_name("dataflow_worker.py"), staged(service, "pipeline.pb")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])}
    kernel, counters = subprocess.check_output(worker, cwd=folder, env=environment, text=True).splitlines()
    assert kernel.startswith(str(site))
    return counters


@pytest.fixture
def small(project, proxies):
    """A bucket with a config of one row."""
    project.write("data.csv", "id\n1\n")
    project.config({"id": "int64"})
    bucket = Bucket("gs", proxies["gs"])
    bucket.upload(project.folder)
    return bucket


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
    shop.write("config.yaml", (shop.folder / "config.yaml").read_text() + "transform: prepare:run\nwatch: []\n")
    bucket.upload(shop.folder)
    summary = invoke_json("build", bucket / "config.yaml", "--no-wait", *service.options)
    assert (summary["status"], len(service.submitted)) == ("submitted", 1)
    assert summary["link"].endswith("/dataflow/jobs/europe-west1/job-1?project=a-project")
    assert storage.stat(bucket / "out/latest") is None

    assert any(item.startswith("gcsfs") for item in requirements_of(staged(service, "shardmill-*.tar.gz")))
    assert run_on_a_worker(service, tmp_path) == "[('records', 295), ('rejected', 5), ('rows_read', 300)]"
    assert bucket.files(summary["path"]) == without_inputs(shop.run())
    assert storage.names_in(bucket / "out") == [".cache", summary["version"], "classes.json", "latest"]
    assert shardmill.build(bucket / "config.yaml", beam_options=service.options)["status"] == "unchanged"


def test_a_job_that_fails_while_it_is_awaited(bucket, service):
    service.state = "JOB_STATE_FAILED"
    with pytest.raises(ShardmillError, match=r"The job failed on DataflowRunner.*\n.*FAILED"):
        shardmill.build(bucket / "config.yaml", beam_options=service.options)
    assert storage.names_in(bucket / "out") == []


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_worker_needs_none_of_the_launchers_files(project, small, service, tmp_path):
    model = {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "b": 2}, "unk_token": "?"}
    project.write("words.json", json.dumps({"model": model, "pre_tokenizer": {"type": "Whitespace"}}))
    project.write("classes.txt", "no\nyes\n")
    rows = "".join(f"{n % 40},u{n % 7},{n},a b c,{['no', 'yes'][n % 2]}\n" for n in range(50))
    packed = shutil.make_archive(
        tmp_path / "logs", "gztar", project.write("logs/1.csv", f"id,user,price,text,y\n{rows}").parent
    )
    storage.write(small / "logs.tar.gz", [Path(packed).read_bytes()])
    storage.write(small / "users.csv", [b"user,age\nu1,30\n"])
    features = {
        "id": "int64",
        "user": {"type": "string", "vocabulary": True},
        "price": {"type": "float32", "buckets": 4},
        "twice": {"type": "int64", "sql": "2 * id"},
        "age": {"type": "int64", "column": "users.age", "default": 0},
        "text": {"type": "tokens", "tokenizer": "words.json"},
        "y": {"type": "label", "classes_file": "classes.txt"},
    }
    keys = {"lookups": {"users": {"format": "csv", "paths": small / "users.csv", "key": "user"}}, "key": "id"}
    keys |= {"where": "id > 0", "dedupe": {"by": "id"}, "output": small / "out"}
    config = project.config(features, {"format": "csv", "paths": small / "logs.tar.gz/*.csv"}, **keys)
    expected = shardmill.build(config, output=tmp_path / "local")["fingerprint"]
    assert shardmill.build(config, beam_options=[*OPTIONS, "--dry_run=True"])["status"] == "planned"
    summary = shardmill.build(config, beam_options=service.options, wait=False)
    assert any(item.startswith("tokenizers==") for item in requirements_of(staged(service, "shardmill-*.tar.gz")))
    shutil.rmtree(project.folder)
    run_on_a_worker(service, tmp_path)
    assert json.loads(storage.read(f"{summary['path']}/manifest.json"))["fingerprint"] == expected


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("min_records", [1, 2])
def test_a_job_that_is_lost_is_cancelled_and_never_counts_as_published(small, service, monkeypatch, min_records):
    """Beam's polling thread dies once it gives up on a request. Waiting then raises, and the job goes on."""
    monkeypatch.setattr(retry.Clock, "sleep", lambda *_: None)
    monkeypatch.setattr(dataflow_runner, "time", types.SimpleNamespace(sleep=lambda _: time.sleep(0.01)))
    service.state, output = "JOB_STATE_RUNNING", Output(small / "out")
    with pytest.raises(ShardmillError, match="Lost touch with the job on DataflowRunner"):
        shardmill.build(
            small / "config.yaml", overrides={"checks.min_records": min_records}, beam_options=service.options
        )
    assert service.state == "JOB_STATE_CANCELLING"
    [name] = output.own_names(".drafts")
    assert not Draft(output, name).is_dead()
    with pytest.raises(Exception, match="This build was stopped"):
        run_staged(staged(service, "pipeline.pb"))
    assert (output.versions(), output.target_of("latest")) == ([], None)
    Draft(output, name).clear()
    assert storage.names_in(output.folder) == []


def test_a_job_that_outlives_its_draft_never_counts_as_published(small, service):
    """As when a later night takes a slow job for dead."""
    summary = shardmill.build(small / "config.yaml", beam_options=service.options, wait=False)
    Draft(output := Output(small / "out"), summary["version"]).clear()
    with pytest.raises(Exception, match="this build was stopped or taken for dead"):
        run_staged(staged(service, "pipeline.pb"))
    assert output.versions() == []


def test_ctrl_c_while_the_job_is_being_submitted_cancels_it(small, service, monkeypatch, request):
    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert cancelled.wait(30)

    def cancel(runner, original=dataflow.Dataflow.cancel):
        original(runner)
        cancelled.set()

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    cancelled, service.on_submit = threading.Event(), interrupt
    monkeypatch.setattr(dataflow.Dataflow, "cancel", cancel)
    monkeypatch.setattr(version, "_STOP_SECONDS", 30)
    with pytest.raises(KeyboardInterrupt):
        shardmill.build(small / "config.yaml", beam_options=service.options)
    assert service.state == "JOB_STATE_CANCELLING"


@pytest.mark.parametrize(
    ("keys", "options", "expected"),
    [
        ({}, [], None),
        (
            {"output": "s3://bucket/out"},
            [],
            "none of this machine's AWS keys or settings, and must open s3://bucket/out",
        ),
        ({"watch": ["/srv/table.txt"], "transform": "json:loads"}, [], "`watch` names /srv/table.txt"),
        ({"watch": ["/srv/table.txt"], "transform": "json:loads"}, ["--sdk_container_image=an/image"], None),
        ({"sources.paths": "gs://bucket/a.tgz/*.csv"}, [], "on a disk of 25 GB. Set --disk_size_gb"),
        ({"sources.paths": "gs://bucket/a.tgz/*.csv"}, ["--disk_size_gb=100"], None),
        ({"sources": {"format": "webdataset", "paths": "gs://bucket/a.tgz"}}, [], None),
    ],
)
def test_what_workers_may_lack_is_named_before_the_job_is_submitted(
    project, monkeypatch, caplog, keys, options, expected
):
    path = project.config({"id": "int64"}, {"format": "csv", "paths": "gs://bucket/a.csv"}, output="gs://bucket/out")
    runner = choose_runner(load_config(path, keys), [*OPTIONS, "--dry_run=True", *options], None, True)
    warned = []
    monkeypatch.setattr(runner, "_submit", lambda _: warned.extend(caplog.messages))
    runner.run(None)
    assert [expected in warning for warning in warned] == [True] * bool(expected)


def launch(bucket, service, job_file, capsys, *parameters):
    """Calls the template's program as its launcher does. Gives the summary, and the job that it is to start."""
    own = [f"--config={bucket / 'config.yaml'}", f"--template_location={job_file}", "--job_name=nightly"]
    flex_template.main([*own, *parameters, *service.options])
    return json.loads(capsys.readouterr().out), json.loads(job_file.read_text())


def test_the_empty_job_has_the_network_account_and_key_of_a_real_one(small, service, tmp_path, capsys):
    shardmill.build(small / "config.yaml")
    keys = {"subnetwork": "regions/r/subnetworks/s", "service_account_email": "a@b.c", "dataflow_kms_key": "key"}
    keys |= {"no_use_public_ips": "true", "num_workers": 50, "job_name": "another"}
    overrides = ";".join(f"runner.{key}={value}" for key, value in keys.items())
    summary, job = launch(small, service, tmp_path / "job", capsys, f"--set={overrides}")
    environment, [pool] = job["environment"], job["environment"]["workerPools"]
    assert (summary["status"], job["name"], pool["numWorkers"]) == ("unchanged", "nightly", 1)
    assert (environment["serviceAccountEmail"], environment["serviceKmsKeyName"]) == ("a@b.c", "key")
    assert (pool["subnetwork"], pool["ipConfiguration"]) == (keys["subnetwork"], "WORKER_IP_PRIVATE")


def test_a_launch_builds_if_finding_changes_would_outlast_it(small, service, tmp_path, capsys, monkeypatch):
    shardmill.build(small / "config.yaml")
    monkeypatch.setattr(nightly, "changes_since", lambda *_: time.sleep(2))
    monkeypatch.setattr(flex_template, "_PATIENCE", 0.2)
    summary, _ = launch(small, service, tmp_path / "job", capsys, "--sdk_container_image=an/image")
    assert (summary["status"], summary["reasons"]) == ("submitted", ["its sources could not be checked in 0.2 s"])


def test_the_launch_program_ends_without_waiting_for_a_listing():
    stuck = """if True:
        import concurrent.futures, runpy, sys, time, types
        main = lambda: concurrent.futures.ThreadPoolExecutor().submit(time.sleep, 600)
        sys.modules["shardmill.pipelines.flex_template"] = types.SimpleNamespace(main=main)
        runpy.run_path(sys.argv[1])
    """
    subprocess.run([sys.executable, "-c", stuck, ROOT / "configs/dataflow/launch.py"], check=True, timeout=60)
