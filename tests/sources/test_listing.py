import os

import pytest

from shardmill import ConfigError, DataError
from shardmill.sources.listing import list_files
from shardmill.sources.textual.csv import CsvFormat
from shardmill.spec.sources import CsvSource

FILES = ["a.csv", "d/B.CSV", "d/a.csv.gz", "d/x[1].csv", "d/x1.csv", "d/é.csv", "d/e/z.csv"]
CLUTTER = ["d/.hidden.csv", "d/README.md", "d/__MACOSX/a.csv", "d/out/v1/rejects.csv"]


def listed(project, *paths):
    for name in FILES + CLUTTER:
        project.write(name, "")
    format = CsvFormat(CsvSource(format="csv", paths=paths))
    listing = list_files(format, str(project.folder), str(project.folder / "d" / "out"))
    return [os.path.relpath(file.path, project.folder) for file in listing.files]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["d"], ["d/B.CSV", "d/a.csv.gz", "d/e/z.csv", "d/x1.csv", "d/x[1].csv", "d/é.csv"]),
        (["**/*.csv"], ["a.csv", "d/e/z.csv", "d/x1.csv", "d/x[1].csv", "d/é.csv"]),
        (["d/x[1].csv"], ["d/x[1].csv"]),
        (["d/x[0-9].csv"], ["d/x1.csv"]),
        (["d/e", "./a.csv", "*.csv", "d/../a.csv"], ["a.csv", "d/e/z.csv"]),
        (["d/.hidden.csv", "d/README.md"], ["d/.hidden.csv", "d/README.md"]),
    ],
)
def test_files_folders_and_globs_in_source_order(project, paths, expected):
    assert listed(project, *paths) == expected


def test_a_loop_of_links_ends(project):
    project.write("d/e/z.csv", "")
    (project.folder / "d" / "e" / "again").symlink_to(".")
    assert listed(project, "d/e") == ["d/e/z.csv"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("d/x2.csv", r"'d/x2.csv' is not there.* Did you mean 'x1.csv'"), ("d/*.tsv", r"'d/\*.tsv' matches no file in")],
)
def test_a_path_that_finds_nothing(project, pattern, message):
    with pytest.raises(ConfigError, match=message):
        listed(project, "a.csv", pattern)


@pytest.mark.parametrize("content", ["", "n\n", "\n\n"])
def test_a_source_with_no_rows_is_an_error_but_one_empty_file_is_a_warning(project, content):
    project.write("d/empty.csv", content)
    with pytest.raises(DataError, match=r"no rows in .*empty\.csv"):
        project.build({"n": "int64"}, {"format": "csv", "paths": "d"})
    project.write("d/full.csv", "n\n1\n")
    assert "empty.csv" in project.run().warnings[0]


def test_a_file_cannot_be_in_two_splits(project):
    project.write("a.csv", "n\n1\n")
    project.write("test.csv", "n\n2\n")
    sources = [{"format": "csv", "paths": "*.csv"}, {"format": "csv", "paths": "test.csv", "split": "test"}]
    with pytest.raises(ConfigError, match=r"test.csv is matched by sources\[0\] and sources\[1\]"):
        project.build({"n": "int64"}, sources)


def test_a_file_behind_a_link_is_still_one_file(project):
    project.write("d/2024/a.csv", "n\n1\n")
    (project.folder / "d" / "current").symlink_to("2024")
    built = project.build({"n": "int64"}, {"format": "csv", "paths": "d"})
    assert (built.column("n"), "current/a.csv: the same file" in built.warnings[0]) == ([1], True)
    sources = [{"format": "csv", "paths": "d/2024"}, {"format": "csv", "paths": "d/current", "split": "test"}]
    with pytest.raises(ConfigError, match="for different splits"):
        project.build({"n": "int64"}, sources)


def test_a_datasets_description_is_not_its_rows(project):
    project.write("d/rows.jsonl", '{"n": 1}')
    project.write("d/dataset_info.json", '{"n": 2}')
    built = project.build({"n": "int64"}, {"format": "jsonl", "paths": "d"})
    assert (built.column("n"), "dataset_info.json" in built.warnings[0]) == ([1], True)
    assert project.build({"n": "int64"}, {"format": "jsonl", "paths": "d/dataset_info.json"}).column("n") == [2]
