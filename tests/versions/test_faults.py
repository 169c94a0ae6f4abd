"""However a build ends, `latest` is the old version or the new one, and the next build succeeds."""

import builtins
import contextlib
import errno
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest

from shardmill import ShardmillError
from shardmill.shards.verify import verify_version
from shardmill.versions.locate import open_version
from tests.support import ROOT, Project, image_file, noise, sweep_size

NEEDS_ROOM = ("open", "write", "fsync", "mkdir", "rename", "replace", "symlink")


@contextlib.contextmanager
def before_each_file_operation(action):
    """Calls `action(name)` before everything that changes the disk, in any thread."""
    busy = threading.local()

    def hook(name):
        if not getattr(busy, "now", False):
            busy.now = True
            try:
                action(name)
            finally:
                busy.now = False

    def hooked(name, real):
        return lambda *arguments, **options: hook(name) or real(*arguments, **options)

    class Writer(io.BufferedWriter):
        write = hooked("write", io.BufferedWriter.write)

    def open_file(path, mode="r", *arguments, real=open, **options):
        return (
            hook("open") or Writer(io.FileIO(path, mode)) if mode == "xb" else real(path, mode, *arguments, **options)
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builtins, "open", open_file)
        for name in ("fsync", "mkdir", "rename", "replace", "symlink", "remove", "unlink", "rmdir"):
            patch.setattr(os, name, hooked(name, getattr(os, name)))
        yield


def fingerprint_of(output):
    version = open_version(str(output))
    assert verify_version(version) == []
    return version.manifest.fingerprint


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """An old version, and sources that bring a new class and a reject. The next build also reuses and prunes."""
    project = Project(tmp_path_factory.mktemp("faults"))
    project.write("a.png", image_file(noise(4, 4, 3)))
    project.write("data.csv", "pet,photo\ncat,a.png\n")
    project.config({"pet": "label", "photo": "image"}, keep=1, max_rejects=1, compression="gzip")
    old = project.night()["fingerprint"]
    project.write("data.csv", "pet,photo\ncat,a.png\ndog,a.png\nbad\n")
    new = project.night(output=project.folder / "clean")["fingerprint"]
    return project, old, new


def assert_recovers(night, output):
    project, old, new = night
    found = fingerprint_of(output)
    assert found in (old, new)
    summary = project.night(output=output)
    assert fingerprint_of(output) == new
    assert sorted(os.listdir(output)) == [".cache", summary["version"], "classes.json", "latest"]
    assert os.listdir(output / ".cache") == [summary["version"]]
    return found


def test_a_crash_at_each_file_operation(night, tmp_path):
    """What is on the disk before an operation is what a crash there would leave, so that is copied."""
    project, old, new = night
    output, states = shutil.copytree(project.output, tmp_path / "out", symlinks=True), {}

    def copy(_):
        state = tuple(sorted(re.sub(r"/\.?[0-9a-f]{24}$", "", str(path)) for path in output.rglob("*")))
        if (key := (state, os.readlink(output / "latest"))) not in states:
            states[key] = shutil.copytree(output, tmp_path / str(len(states)), symlinks=True)

    with before_each_file_operation(copy):
        project.night(output=output)
    assert len(states) > 40
    assert {assert_recovers(night, state) for state in states.values()} == {old, new}


@pytest.mark.sweep
def test_a_disk_that_is_full_from_each_file_operation_on(night, tmp_path):
    project, old, new = night
    for room in range(0, 1000, sweep_size(5, 1)):
        output, used = shutil.copytree(project.output, tmp_path / str(room), symlinks=True), []

        def fill(name, room=room, used=used):
            used += [name] * (name in NEEDS_ROOM)
            if name in NEEDS_ROOM and len(used) > room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        try:
            with before_each_file_operation(fill):
                project.night(output=output)
        except ShardmillError as error:
            assert "No space left on device" in str(error)
            assert fingerprint_of(output) == old
            if sorted(os.listdir(output)) == sorted(os.listdir(project.output)) and room % 8:
                continue  # It has left nothing behind.
        else:
            assert fingerprint_of(output) == new
        assert_recovers(night, output)
        if len(used) <= room:
            break
    assert room > 50


def test_everything_is_synced_before_latest_moves(night, tmp_path, monkeypatch):
    project, _, _ = night
    output, synced, moved = shutil.copytree(project.output, tmp_path / "out", symlinks=True), set(), []
    fsync, replace = os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino) or fsync(descriptor))
    monkeypatch.setattr(
        os, "replace", lambda a, b: moved.extend([set(synced)] * b.endswith("/latest")) or replace(a, b)
    )
    version = output / project.night(output=output)["version"]
    assert {path.stat().st_ino for path in (output, output / "classes.json", version, *version.rglob("*"))} <= moved[0]


@pytest.mark.slow
def test_real_kills(tmp_path):
    command = [sys.executable, "-m", "tests.versions.kills", tmp_path, "4"]
    counts = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert counts["old"] + counts["new"] == 4


def test_sigterm_does_not_wait_for_a_stuck_transform(project):
    project.write("data.csv", "n\n1\n")
    project.write("prepare.py", "import time\ndef wait(batch):\n    open('stuck', 'w').close()\n    time.sleep(999)\n")
    project.config({"n": "int64"}, transform="prepare:wait")
    command = [sys.executable, "-m", "shardmill", "build", "config.yaml"]
    with subprocess.Popen(command, cwd=project.folder, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (project.folder / "stuck").exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert "Interrupted" in process.communicate(timeout=200)[1]
    assert (process.returncode, list(project.output.glob("*"))) == (1, [])
