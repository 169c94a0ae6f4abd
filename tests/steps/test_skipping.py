import gzip
import json
import os
import subprocess
import sys

import pytest

import shardmill
from shardmill import ConfigError, DataError
from shardmill.steps.encode import validator
from shardmill.steps.freshness import recipe
from tests.support import Project, image_file, invoke_json, noise, run_cli

PHOTOS = {"format": "images", "paths": "photos"}


def edit_in_disguise(path, old, new):
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, path.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns)


def reasons(project, **options):
    return project.night(dry_run=True, **options)["reasons"]


@pytest.fixture
def built(project):
    project.write("data/a.csv", "n\n1\n2\n")
    project.config({"n": "int64"}, {"format": "csv", "paths": "data"})
    assert project.night()["reasons"] == ["there is no version yet"]
    return project


def test_only_content_counts(built):
    first, path = built.latest.folder.name, built.folder / "data/a.csv"
    os.utime(path, (0, 0))
    built.write("data/README.txt", "not a table")
    built.write("config.yaml", "# a comment\nkeep: 9\nseed: 0\n" + (built.folder / "config.yaml").read_text())
    summary = built.night()
    assert (summary["status"], summary["version"], summary["records"]) == ("unchanged", first, 2)
    edit_in_disguise(path, b"2", b"7")
    summary = built.night()
    assert (summary["status"], summary["reasons"]) == ("built", ["'data/a.csv' has changed"])
    assert built.latest.column("n") == [1, 7]
    assert built.night(force=True)["reasons"] == ["it was forced"]


def test_a_build_says_why(built, monkeypatch):
    assert reasons(built, overrides={"features.n.max": 5}) == ["the config has changed at 'features.n.max'"]
    with monkeypatch.context() as patch:
        patch.setattr(recipe, "ENCODER", recipe.ENCODER + 1)
        assert reasons(built) == ["there is another version of 'shardmill'"]
    (built.folder / "data/a.csv").rename(built.folder / "data/b.csv")
    assert reasons(built) == ["'data/b.csv' is new", "'data/a.csv' is no longer read"]
    os.remove(built.latest.paths()[0])
    assert built.night()["reasons"] == ["the latest version has missing or damaged files"]
    assert built.latest.column("n") == [1, 2]
    os.remove(built.latest.folder / "features.json")
    assert reasons(built) == ["the latest version has missing or damaged files"]


def test_an_unchanged_night_does_not_import_beam(built):
    command = [sys.executable, "-X", "importtime", "-m", "shardmill", "build", "config.yaml", "--json"]
    result = subprocess.run(command, cwd=built.folder, capture_output=True, text=True, check=True)
    assert json.loads(result.stdout)["status"] == "unchanged"
    assert "pydantic" in result.stderr
    assert "apache_beam" not in result.stderr


def test_a_dry_run_writes_nothing(project):
    project.write("data.csv", "n\n1\n")
    plan = invoke_json("build", project.config({"n": "int64"}), "--dry-run")
    assert (plan["status"], plan["sources"]) == ("planned", [{"format": "csv", "split": None, "files": 1, "bytes": 4}])
    assert not project.output.exists()


def test_files_that_the_sources_refer_to(project):
    project.write("data.csv", "photo,id\na.png,1\nb.png,2\n")
    project.write("a.png", image_file(noise(4, 4, 3)))
    notes = [project.write(f"notes/{n}.txt", "old") for n in (1, 2)]
    classes = project.write("classes.txt", "1\n2\n")
    label = {"type": "label", "classes_file": "classes.txt"}
    project.config({"photo": "image", "note": {"type": "bytes", "path": "notes/{id}.txt"}, "id": label}, max_rejects=1)
    assert (project.night()["rejected"], reasons(project)) == (1, [])
    edit_in_disguise(notes[0], b"old", b"new")
    assert project.night()["reasons"] == ["'notes/1.txt' has changed"]
    project.write("b.png", image_file(noise(4, 4, 3)))
    assert (project.night()["rejected"], reasons(project)) == (0, [])
    classes.write_text("1\n2\n3\n")
    assert reasons(project) == ["the config has changed at 'features.id.classes'"]


def test_the_transform_and_what_it_imports(project):
    project.write("data.csv", "n\n1\n")
    helper = project.write("nightly_helper.py", "STEP = 1\n")
    code = "import pyarrow as pa\nfrom nightly_helper import STEP\ndef add(b): return pa.record_batch({'n': [STEP]})\n"
    project.write("prepare.py", code)
    project.config({"n": "int64"}, transform="prepare:add", watch=[])
    project.night()
    assert reasons(project) == []
    edit_in_disguise(helper, b"1", b"5")
    assert project.night()["reasons"] == ["the transform has changed in 'nightly_helper.py'"]
    assert project.latest.column("n") == [5]


@pytest.mark.parametrize("change", ["append", "touch", "image"])
def test_a_source_that_changes_during_the_build(project, monkeypatch, change):
    table, photo = project.write("data.csv", "n\n1\n"), project.write("photos/a/1.png", image_file(noise(4, 4, 3)))
    project.config(*[{"image": "image"}, PHOTOS] if change == "image" else [{"n": "int64"}])
    real = validator.validate

    def validate(*arguments):
        table.write_text("n\n1\n" if change == "touch" else "n\n1\n2\n")
        photo.write_bytes(image_file(noise(4, 4, 3, seed=1)))
        return real(*arguments)

    monkeypatch.setattr(validator, "validate", validate)
    if change == "touch":
        assert project.night()["status"] == "built"
    else:
        with pytest.raises(DataError, match="changed while it was being read"):
            project.night()
        assert list(project.output.iterdir()) == []


@pytest.fixture
def window(project):
    for day in (1, 2, 3, 5):
        project.write(f"logs/2026/03/0{day}/part.csv", f"n\n{day}\n")
    source = {"format": "csv", "paths": "logs/{date:%Y/%m/%d}"}
    project.config({"n": "int64"}, [source | {"days": [-3, -2]}, source | {"days": -1, "split": "validation"}])
    return project


def test_a_rolling_window(window):
    window.night(date="2026-03-04")
    assert (window.latest.column("n"), window.latest.column("n", "validation")) == ([1, 2], [3])
    message = r"no data for 1 day: '2026-03-04'\. No file with rows matches 'logs/2026/03/04'"
    with pytest.raises(DataError, match=message):
        window.night(date="2026-03-06")
    summary = window.night(date="2026-03-06", overrides={"sources[0].allow_missing_days": True})
    assert summary["warnings"] == ["sources[0] has no data for '2026-03-04'."]
    assert (window.latest.column("n"), window.latest.column("n", "validation")) == ([3], [5])
    with pytest.raises(DataError, match="every day is missing"):
        window.night(date="2026-03-05", overrides={"sources.1.allow_missing_days": 1})


@pytest.mark.parametrize("content", [b"", b"\n", b"n\n", gzip.compress(b"n\n", mtime=0)])
def test_a_day_without_rows_is_missing(window, content):
    window.write("logs/2026/03/02/part.csv", content)
    message = r"no data for 1 day: '2026-03-02'\. No file with rows matches 'logs/2026/03/02'"
    with pytest.raises(DataError, match=message):
        window.night(date="2026-03-04")
    one = {"sources.0.allow_missing_days": 1}
    assert window.night(date="2026-03-04", overrides=one)["records"] == 2
    wider = one | {"sources.0.days": [-5, -2]}
    with pytest.raises(DataError, match="no data for 2 days: '2026-03-02', '2026-03-04'"):
        window.night(date="2026-03-06", overrides=wider)
    window.write("logs/2026/03/02/more.csv", "n\n2\n")
    assert window.night(date="2026-03-06", overrides=wider)["records"] == 4


@pytest.mark.parametrize("content", ["", "n\n"])
def test_each_path_needs_each_day(project, content):
    for name in ("eu/01", "eu/02", "us/01"):
        project.write(f"{name}.csv", "n\n1\n")
    project.write("us/02.csv", content)
    project.config(
        {"n": "int64"}, {"format": "csv", "paths": ["eu/{date:%d}.csv", "us/{date:%d}.csv"], "days": [-1, 0]}
    )
    with pytest.raises(DataError, match=r"no data for 1 day: '2026-03-02'\. No file with rows matches 'us/02\.csv'"):
        project.night(date="2026-03-02")


def test_date_and_set_on_the_command_line(window):
    settings = ["--set", "features.n.max=2", "--set", "max_rejects=50%", "--set", "sources.0.days=[-3, -3]"]
    result = run_cli("build", "config.yaml", "--date", "2026-03-04", *settings, "--json", cwd=window.folder)
    assert (json.loads(result.stdout)["records"], json.loads(result.stdout)["rejected"]) == (1, 1)
    assert result.stderr.splitlines()[0].endswith("Z Building test, since there is no version yet.")
    assert "\x1b" not in result.stderr


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"date": "yesterday"}, "'yesterday' is not a date"),
        ({"overrides": {"sede": 1}}, "--set sede: unknown key 'sede'. Did you mean 'seed'"),
        ({"overrides": {"sources.7.split": "a"}}, "a list of 2"),
        ({"overrides": {"sources.0.days": None}}, "say which days"),
        ({"overrides": {"sources.0.days": [-1, -9]}}, r"as in \[-9, -1\]"),
        ({"overrides": {"sources.0.paths": "logs"}}, "`paths` has neither"),
        ({"overrides": {"keep_for": "3 months"}}, "36h, 14d or 2w"),
        ({"overrides": {"checks.max_drift.m": 0.1}}, "'m' is not a feature"),
        ({"overrides": {"checks.min_records.tset": 1}}, "'tset' is no split"),
        ({"overrides": {"runner.projcet": "p"}}, "Did you mean '--project'"),
        ({"wait": False}, "cannot take --no-wait"),
    ],
)
def test_wrong_arguments(window, options, phrase):
    with pytest.raises(ConfigError, match=phrase):
        window.night(**options)


def test_a_config_as_a_dict(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    config = {"sources": {"format": "csv", "paths": project.write("a.csv", "n\n1\n")}, "features": {"n": "int64"}}
    assert [shardmill.build(config, output="here")["status"] for _ in range(2)] == ["built", "unchanged"]
    assert len(shardmill.load("here")) == 1


def test_each_config_gets_its_own_modules_and_packages(tmp_path):
    for step in (1, 2):
        project = Project(tmp_path / str(step))
        project.write("data.csv", "n\n1\n")
        project.write("pack/__init__.py", "from .own import add\n")
        project.write(
            "pack/own.py",
            "import pyarrow as pa\nimport space.step\ndef add(b): return pa.record_batch({'n': [space.step.STEP]})\n",
        )
        project.write("space/step.py", f"STEP = {step}\n")
        assert project.build({"n": "int64"}, transform="pack:add").column("n") == [step]


def test_an_installed_transform_that_this_process_has_already_imported(project, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (module := tmp_path / "installed_for_a_night.py").write_text("def same(batch): return batch\n")
    project.write("data.csv", "n\n1\n")
    project.build({"n": "int64"}, transform="installed_for_a_night:same")
    module.write_text("def same(batch): return batch[:]\n")
    with pytest.raises(ConfigError, match="has changed since this process imported it"):
        project.night()


def test_a_build_leaves_the_callers_logging_alone(project):
    project.write("data.csv", "n\n1\n")
    project.config({"n": "int64"})
    code = "import logging, shardmill; shardmill.build('config.yaml'); print(logging.root.handlers, logging.root.level)"
    command = [sys.executable, "-Wignore::FutureWarning", "-c", code]  # Google's clients warn of ageing Pythons.
    result = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[] 30\n", "")
