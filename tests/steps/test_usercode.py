"""A `transform` that fails on some rows, and the files that it depends on."""

import json

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from shardmill import ConfigError, DataError
from shardmill.transforms import ReadSources, WriteDataset
from tests.support import TINY, run_cli

HALVE = """
import pyarrow as pa

def apply(batch):
    halves = [None if text == "none" else int(text) // 2 for text in batch["n"].to_pylist()]
    return batch.append_column("half", pa.array(halves))
"""
ADD = """
import pathlib
import pyarrow.compute as pc
{}

def apply(batch):
    return batch.append_column("more", pc.add(batch["n"].cast("int64"), STEP))
"""
FROM_A_FILE = 'STEP = int((pathlib.Path(__file__).parent / "tables/step.txt").read_text())'
FROM_ELSEWHERE = 'import sys; sys.path.insert(0, str(pathlib.Path(__file__).parent / "lib")); from near import STEP'
HALF = {"half": {"type": "int64", "default": -1}, "kind": "label"}


@pytest.fixture
def odd_rows(project):
    project.write("prepare.py", HALVE)
    cells = [{3: "x", 4: "none", 5: "1.5", 99: "y"}.get(n, n) for n in range(100)]
    project.write("data.csv", "n,kind\n" + "".join(f"{n},{'odd' if n == 'x' else 'usual'}\n" for n in cells))
    return project


def test_the_rows_that_it_fails_on_are_rejects_whatever_the_chunks(odd_rows):
    built = odd_rows.build(HALF, transform="prepare:apply", max_rejects=3)
    assert built.column("half") == [0, 0, 1, -1, *(n // 2 for n in range(6, 99))]
    assert [(reject["line"], reject["text"]) for reject in built.rejects] == [
        (5, "x,odd"),
        (7, "1.5,usual"),
        (101, "y,usual"),
    ]
    assert built.rejects[0]["reason"] == "makes the transform fail with ValueError"
    assert "invalid literal" in built.rejects[0]["value"]
    assert built.manifest["features"]["kind"]["classes"] == ["usual"]
    assert odd_rows.run(tuning=TINY).files() == built.files()


def test_past_max_rejects_the_error_has_the_line_and_the_traceback(odd_rows):
    with pytest.raises(DataError, match=r"(?s)data\.csv:7, and on 1 row before it:.*prepare\.py.*ValueError"):
        odd_rows.build(HALF, transform="prepare:apply", max_rejects=1)


def test_a_fault_in_the_code_is_no_reject(odd_rows):
    odd_rows.write("prepare.py", "def apply(batch):\n    return bach\n")
    with pytest.raises(DataError, match="NameError"):
        odd_rows.build(HALF, transform="prepare:apply", max_rejects="100%")


@pytest.mark.parametrize("reader_applies", [True, False])
def test_your_own_pipeline_applies_it_once(odd_rows, reader_applies):
    built = odd_rows.build(HALF, transform="prepare:apply", max_rejects=3)
    config = odd_rows.folder / "config.yaml"
    with beam.Pipeline(FnApiRunner()) as pipeline:
        rows = pipeline | ReadSources(config, overrides={} if reader_applies else {"transform": None})
        rows | WriteDataset(config)
    assert odd_rows.latest.folder != built.folder
    assert odd_rows.latest.files() == built.files()


def test_dicts_cannot_pass_through_it(odd_rows):
    config = odd_rows.config({"n": "int64"}, transform="prepare:apply", key="n", shuffle=True)
    with pytest.raises(ConfigError, match="takes the Blocks of ReadSources"):
        beam.Pipeline(FnApiRunner()) | beam.Create([{"n": 1}]) | WriteDataset(config)
    assert not odd_rows.output.exists()


@pytest.mark.parametrize("watch", ["tables/step.txt", "tables", "tables/*.txt"])
def test_a_watched_file_is_a_change_even_in_one_process(project, watch):
    project.write("data.csv", "n\n1\n")
    project.write("prepare.py", ADD.format(FROM_A_FILE))
    project.write("tables/step.txt", "1")
    project.config({"more": "int64"}, transform="prepare:apply", watch=watch)
    project.night()
    unchanged = project.night()
    assert (unchanged["status"], unchanged["warnings"]) == ("unchanged", [])
    project.write("tables/step.txt", "5")
    assert project.night()["reasons"] == ["the transform has changed in 'tables/step.txt'"]
    assert project.latest.column("more") == [6]


def test_a_hidden_file_in_a_watched_folder_is_watched(project):
    project.write("data.csv", "n\n1\n")
    project.write("prepare.py", ADD.format("STEP = 1"))
    project.write("tables/.env", "1")
    project.config({"more": "int64"}, transform="prepare:apply", watch="tables")
    project.night()
    project.write("tables/.env", "2")
    assert project.night()["reasons"] == ["the transform has changed in 'tables/.env'"]


def test_no_night_is_skipped_unless_the_config_says_what_to_watch(project):
    project.write("data.csv", "n\n1\n")
    project.write("prepare.py", ADD.format("STEP = 1"))
    project.config({"more": "int64"}, transform="prepare:apply")
    assert project.night()["warnings"] == []
    assert "no `watch`" in project.night()["reasons"][0]
    assert project.night(overrides={"watch": []})["status"] == "unchanged"
    with pytest.raises(ConfigError, match=r"`watch` names .*tabel\.csv, which is not there"):
        project.night(overrides={"watch": "tabel.csv"})


def test_a_module_from_another_folder_is_watched_with_what_it_imports(project):
    project.write("data.csv", "n\n1\n")
    project.write("prepare.py", ADD.format(FROM_ELSEWHERE))
    project.write("lib/near.py", "from farther import STEP")
    project.write("lib/farther.py", "STEP = 1")
    config = project.config({"more": "int64"}, transform="prepare:apply", watch=[])

    def night():
        return json.loads(run_cli("build", config, "--json").stdout)

    night()
    assert project.night(dry_run=True)["status"] == "unchanged"
    project.write("lib/farther.py", "STEP = 20")
    assert night()["reasons"] == ["the transform has changed in 'lib/farther.py'"]
    assert project.latest.column("more") == [21]
