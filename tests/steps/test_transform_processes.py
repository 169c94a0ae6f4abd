"""A `transform` that computes for long runs in other processes, and one with large results gets small batches."""

import os

import pytest

from shardmill import DataError
from shardmill.steps.usercode import processes

NOTING = """
import os
import pyarrow as pa

def note(batch):
    numbers = [1 // (int(n) != BAD) for n in batch["n"].to_pylist()]
    batch = batch.append_column("process", pa.array([os.getpid()] * len(batch)))
    return batch.append_column("rows", pa.array([len(batch)] * len(batch))).append_column("wide", WIDE)
"""


def prepare(project, rows, bad=-1, width=0, **keys):
    project.write("data.csv", "n\n" + "".join(f"{n}\n" for n in range(rows)))
    project.write(
        "mine.py", NOTING.replace("BAD", str(bad)).replace("WIDE", f"pa.array([bytes({width})] * len(batch))")
    )
    project.config({"n": "int64", "process": "int64", "rows": "int64"}, transform="mine:note", **keys)


def test_a_slow_transform_runs_in_other_processes_and_its_faults_are_still_placed(project, monkeypatch):
    monkeypatch.setattr(processes, "_WORTH_SECONDS", 0)
    prepare(project, 9000)
    built = project.run(workers=2)
    assert built.column("n") == list(range(9000))
    assert os.getpid() not in built.column("process")
    prepare(project, 9000, bad=8000)
    with pytest.raises(DataError, match=r"(?s)data\.csv:8002.*mine\.py.*ZeroDivisionError"):
        project.run(workers=2)


def test_a_quick_one_stays_in_the_launcher(project):
    prepare(project, 50)
    assert set(project.run(workers=2).column("process")) == {os.getpid()}


def test_batches_are_sized_by_the_bytes_of_their_results(project):
    prepare(project, 100, width=1_000_000)
    assert max(project.run().column("rows")) < 30
