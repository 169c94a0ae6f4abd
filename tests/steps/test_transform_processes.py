"""A `transform` that computes for long runs in other processes, and one with large results gets small batches."""

import os

import pytest

from shardmill import DataError
from shardmill.errors import ConfigError
from shardmill.steps.read import probing
from shardmill.steps.usercode import processes

NOTING = """
import os
import pyarrow as pa

def note(batch):
    numbers = [1 // (int(n) != BAD) for n in batch["n"].to_pylist()]
    batch = batch.append_column("process", pa.array([os.getpid()] * len(batch)))
    with open(os.path.join(os.path.dirname(__file__), "sizes.txt"), "a") as sizes:
        print(len(batch), file=sizes)
    return batch.append_column("wide", WIDE)
"""


def prepare(project, rows, bad=-1, width=0, **keys):
    project.write("data.csv", "n\n" + "".join(f"{n}\n" for n in range(rows)))
    project.write(
        "mine.py", NOTING.replace("BAD", str(bad)).replace("WIDE", f"pa.array([bytes({width})] * len(batch))")
    )
    project.config({"n": "int64", "process": "int64"}, transform="mine:note", **keys)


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
    project.run()
    sizes = (project.folder / "sizes.txt").read_text().split()
    assert max(map(int, sizes[5:])) < 30  # The first calls are trials.


@pytest.mark.parametrize(
    "result",
    ["n - n.mean()", "n.cumsum()", "n.groupby(n % 100).shift().fillna(0)", "n.groupby(n % 7).transform('count')"],
)
def test_one_that_looks_at_other_rows_is_sent_to_frames(project, result, monkeypatch):
    monkeypatch.setattr(probing, "_CHECK_SECONDS", 10)
    project.write("data.csv", "n\n" + "".join(f"{n}\n" for n in range(500)))
    code = (
        f"def add(batch):\n    n = batch['n'].to_pandas().astype(int)\n    return batch.append_column('x', [{result}])"
    )
    project.write("mine.py", code.replace(f"[{result}]", f"list({result})"))
    project.config({"n": "int64", "x": "float32"}, transform="mine:add")
    with pytest.raises(ConfigError, match=r"(?s)'x' other values.*`past`"):
        project.run()
