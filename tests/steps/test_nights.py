"""A night that reuses the work on rows must give the bytes of a clean build."""

import gzip
import io
import json
import os
import random
import shutil
import signal
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet
import pytest

from shardmill.errors import DataError
from shardmill.steps.reuse import reasons
from shardmill.steps.tuning import Tuning
from tests.steps.test_remembering import KILLED
from tests.support import TINY, Built, invoke, slow

FEATURES = {
    "id": "int64",
    "price": {"type": "float32", "default": 0},
    "kind": "label",
    "word": {"type": "string", "optional": True},
    "when": "timestamp",
    "parts": {"type": "int64", "shape": [-1]},
    "pair": {"type": "float32", "column": ["price", "id"], "shape": [2], "default": 0},
    "packed": {"type": "raw", "dtype": "uint8", "column": "parts", "shape": [-1]},
    "texts": {"type": "string", "column": "text", "shape": [-1], "separator": " "},
    "blob": {"type": "bytes", "column": "word"},
    "is_dear": {"type": "bool", "sql": "price > 4", "optional": True},
}
FITTED = FEATURES | {
    "price": {"type": "float32", "scale": "standard", "fill": "mean"},
    "word": {"type": "string", "optional": True, "vocabulary": True},
}
WORDS = [f"w{number}" for number in range(12)]
IDS = {"type": "tokens", "column": "text", "tokenizer": "words.json", "max_length": 4}
SPLITS = {"splits": {"train": 0.7, "test": 0.3}}
OVERLAP = {"checks": {"max_overlap": {"by": "word", "share": 1}}}
CONFIGS = {
    "plain": (FEATURES, {"shuffle": True, "lineage": True} | SPLITS | OVERLAP),
    "in order": (FEATURES | {"kind": "string"}, {"lineage": True, "where": "price < 8", "shards": 2}),
    "chosen": (FITTED, {"shuffle": True, "dedupe": {"by": ["id"], "keep": "last"}, "lineage": True} | SPLITS),
    "scaled": (FEATURES | {"price": FITTED["price"]}, {"shuffle": True, "compression": "gzip"}),
    "stratified": (FEATURES, {"stratify": "kind", "dedupe": {"by": ["word", "price"]}} | SPLITS | OVERLAP),
    "tokens": ({"id": "int64", "ids": IDS}, {"shuffle": True}),
    "prompts": ({"id": "int64", "ids": IDS | {"prompt": "{word} w1 ", "max_length": 6}}, {"dedupe": {"by": "id"}}),
}


class Logs:
    """Files of rows in three formats, which change at random."""

    def __init__(self, project, seed, repeats_ids=False):
        self.project, self.random, self.repeats_ids = project, random.Random(seed), repeats_ids
        self.files, self.rows = {}, 0
        for suffix in ("csv", "csv", "csv", "jsonl.gz", "parquet"):
            self.add(suffix)

    def row(self):
        pick, self.rows = self.random.choice, self.rows + 1
        is_repeat = self.repeats_ids and self.random.random() < 0.2
        return {
            "id": str(self.random.randrange(self.rows) if is_repeat else self.rows),
            "price": pick(["", "cheap", "0.123456789123", *"123456789"]),
            "kind": pick("abc") if self.rows < 250 else pick("abcd"),
            "word": f"v{self.random.randrange(self.rows // 10 + 1)}",
            "when": f"2026-01-{self.random.randrange(1, 29):02}",
            "parts": " ".join(self.random.choices("123", k=pick([1, 2, 3]))),
            "text": " ".join(self.random.choices(WORDS, k=pick([1, 2, 3, 5]))),
        }

    def save(self, name):
        rows = self.files[name]
        if name.endswith("csv"):
            content = "".join(",".join(cells) + "\n" for cells in [rows[0], *map(dict.values, rows)])
        elif name.endswith("gz"):
            content = gzip.compress("".join(json.dumps(row) + "\n" for row in rows).encode(), mtime=0)
        else:
            pyarrow.parquet.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
            content = file.getvalue()
        self.project.write(name, content)

    def add(self, suffix=None):
        """Its name may sort anywhere, as a late file's does."""
        suffix = suffix or self.random.choice(["csv", "jsonl.gz", "parquet"])
        name = f"logs/{self.random.randrange(10**6):06}.{suffix}"
        self.files[name] = [self.row() for _ in range(self.random.randrange(10, 40))]
        self.save(name)

    def append(self):
        name = self.random.choice(list(self.files))
        self.files[name].append(self.row())
        self.save(name)

    def edit(self):
        """It changes one character, and not the file's time."""
        name = self.random.choice(list(self.files))
        row, before = self.random.choice(self.files[name]), os.stat(self.project.folder / name)
        row["parts"], row["text"] = "7" + row["parts"][1:], "x" + row["text"][1:]
        self.save(name)
        os.utime(self.project.folder / name, ns=(before.st_atime_ns, before.st_mtime_ns))

    def delete(self):
        name = self.random.choice(list(self.files))
        if sum(other[-2:] == name[-2:] for other in self.files) > 1:
            (self.project.folder / name).unlink()
            return self.files.pop(name)
        return None

    def rename(self):
        if rows := self.delete():
            self.files[name := f"logs/{self.random.randrange(10**6):06}.csv"] = rows
            self.save(name)

    def change(self):
        for change in self.random.sample([self.add, self.append, self.edit, self.delete, self.rename], 2):
            change()


def start(project, name, seed=0, **keys):
    features, options = CONFIGS[name]
    formats = {"csv": "csv", "jsonl": "jsonl.gz", "parquet": "parquet"}
    sources = [{"format": kind, "paths": f"logs/*.{suffix}"} for kind, suffix in formats.items()]
    model = {"type": "WordLevel", "vocab": {word: number for number, word in enumerate(WORDS)}, "unk_token": "w0"}
    project.write("words.json", json.dumps({"model": model, "pre_tokenizer": {"type": "Whitespace"}}))
    project.config(features, sources, **{"key": "id", "max_rejects": "50%"} | options | keys)
    return Logs(project, seed, repeats_ids=name == "chosen")


def run_record(built):
    return json.loads((built.folder / "run.json").read_text())


def afresh(built):
    return {item["reason"]: item["rows"] for item in run_record(built)["afresh"]}


def night_and_clean_build(project, **options):
    """Builds both from the same remembered values, compares them, and returns the night's."""
    from shardmill.pipelines.version import build_version
    from shardmill.spec.loading import load_config

    copy = project.folder / "clean"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(project.output, copy, symlinks=True)
    config = load_config(project.folder / "config.yaml", {"output": str(copy), "reuse": False})
    clean, night = Built(build_version(config, force=True, workers=1).folder), project.run(**options)
    assert night.files() == clean.files()
    for key in ("warnings", "rejects", "detected"):
        assert run_record(night)[key] == run_record(clean)[key]
    assert run_record(clean)["reused_rows"] == 0
    return night


@pytest.mark.parametrize(
    ("name", "seed", "nights"),
    [("plain", 0, 2), ("chosen", 0, 2), *(slow(name, 1, 12) for name in CONFIGS)],
)
def test_nights_of_random_changes_are_as_clean_builds(project, name, seed, nights):
    logs, reused, read = start(project, name, seed), 0, 0
    project.run(tuning=TINY, workers=1)
    for number in range(nights):
        logs.change()
        night = night_and_clean_build(project, tuning=TINY, stash_on_disk=number % 3 != 1)
        assert set(afresh(night)) <= {reasons.NEW, reasons.OTHER_SETTINGS}
        reused, read = reused + run_record(night)["reused_rows"], read + night.manifest["rows_read"]
    assert night.rejects
    assert reused > read / 2


@pytest.fixture
def logs(project):
    logs = start(project, "in order")
    project.night()
    return logs


def test_only_a_new_files_group_is_built_and_the_summary_says_so(project, logs, capsys):
    logs.add("parquet")
    before = sum(len(rows) for name, rows in logs.files.items() if not name.endswith("parquet"))
    invoke("build", project.folder / "config.yaml", "--workers", 1)
    lines = capsys.readouterr().err.splitlines()
    assert f"Reused the last build's work on {before} rows." in lines
    assert f"Built {logs.rows - before} rows afresh, since {reasons.NEW}." in lines
    assert os.listdir(project.output / ".cache") == [project.latest.folder.name]
    summary = project.night(force=True)
    assert (summary["reused_rows"], summary["afresh"]) == (0, [{"reason": reasons.FORCED, "rows": logs.rows}])


def test_a_moving_window_of_small_files_keeps_most_of_its_groups(project):
    for day in range(61):
        project.write(f"{day:02}.csv", f"id\n{100 + day}\n")
    project.config({"id": "int64"}, {"format": "csv", "paths": "*.csv"}, key="id", shuffle=True)
    tuning, late = Tuning(chunk_bytes=140), project.folder / "late"
    (project.folder / "60.csv").rename(late)
    project.run(tuning=tuning, workers=1)
    assert len(list((project.output / ".cache").glob("*/*"))) < 30
    late.rename(project.folder / "60.csv")
    (project.folder / "00.csv").unlink()
    assert run_record(night_and_clean_build(project, tuning=tuning))["reused_rows"] >= 40


def test_damaged_work_is_done_again(project):
    logs = start(project, "in order")
    project.run(tuning=TINY, workers=1)
    flipped, cut, emptied, lost, swapped, *whole = sorted((project.output / ".cache").glob("*/" + "?" * 16))
    swapped.write_bytes(flipped.read_bytes())
    flipped.write_bytes(bytes([flipped.read_bytes()[0] ^ 1]) + flipped.read_bytes()[1:])
    cut.write_bytes(cut.read_bytes()[:-1])
    emptied.write_bytes(b"")
    lost.unlink()
    night = night_and_clean_build(project, tuning=TINY)
    assert set(afresh(night)) == {reasons.DAMAGED}
    assert 0 < run_record(night)["reused_rows"] < logs.rows
    assert len(list((project.output / ".cache" / night.folder.name).iterdir())) == 5 + len(whole) + 1


@pytest.mark.slow
@pytest.mark.parametrize("moment", [("create", 1), ("confirm", 1), ("confirm", 2)])
def test_a_killed_night_leaves_work_that_the_next_can_use(project, logs, moment):
    logs.add("parquet")
    command = [sys.executable, "-c", KILLED, project.folder / "config.yaml", *map(str, moment)]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    logs.add("parquet")
    assert run_record(night_and_clean_build(project))["reused_rows"] > 0


def test_the_cache_may_go_during_a_build(project, logs, monkeypatch):
    from shardmill.transforms import stages

    real = stages.lay_out
    monkeypatch.setattr(stages, "lay_out", lambda *given: shutil.rmtree(project.output / ".cache") or real(*given))
    before, night = project.latest.files(), project.run()
    assert (night.files(), run_record(night)["reused_rows"]) == (before, logs.rows)


def test_a_key_that_repeats_a_reused_row_is_found(project, logs):
    name, rows = next(iter(logs.files.items()))
    line, row = next((line, row) for line, row in enumerate(rows, 2) if row["price"] in list("1234567"))
    logs.files["logs/!.csv"] = [row]
    logs.save("logs/!.csv")
    with pytest.raises(DataError, match=rf"(?s)must be unique.*!\.csv:2\n.*{name}:{line}\n"):
        project.run()


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"where": "price < 5"}, reasons.OTHER_SETTINGS),
        slow({"reuse": False}, reasons.TURNED_OFF),
        slow({"key": []}, reasons.NO_KEY),
        slow({"transform": "same:same"}, reasons.TRANSFORM),
    ],
)
def test_it_says_why_nothing_was_reused(project, logs, keys, reason):
    project.write("same.py", "def same(batch):\n    return batch\n")
    start(project, "in order", **keys)
    assert afresh(project.run()) == {reason: logs.rows}


def test_a_disk_without_hard_links_gets_copies(project, logs, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    before, night = project.latest.files(), project.run()
    assert (night.files(), run_record(night)["reused_rows"]) == (before, logs.rows)
    assert list((project.output / ".cache" / night.folder.name).iterdir())
