import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import ConfigError, DataError
from shardmill.sources.base import Chunk, ChunkSize, File, Wanted
from shardmill.sources.textual.csv import CsvFormat
from shardmill.spec.sources import CsvSource
from tests.support import TINY, examples

TEXT = {"type": "string", "default": ""}


def parse(path, size, **options):
    """(line, cells) for each row, with None for the cells of one that is unreadable."""
    format = CsvFormat(CsvSource(format="csv", paths=["x"], **options))
    parsed = []
    for chunk in format.scan([File(str(path), "", 0)], size):
        if isinstance(chunk, Chunk):
            names = format.columns(chunk.detail)
            rows = format.parse(chunk, Wanted.fromkeys(names))
            columns = [rows.columns[name].to_pylist() for name in names]
            cells = dict(zip(rows.positions.tolist(), map(list, zip(*columns, strict=True)), strict=True))
            assert sorted([*cells, *(item.row for item in rows.unreadable)]) == list(range(chunk.rows))
            parsed += [(line, cells.get(row)) for row, line in enumerate(rows.lines.tolist())]
    return parsed


def is_strict(lines):
    try:
        return bool(list(csv.reader(lines, strict=True)))
    except csv.Error:
        return False


@examples(600)
@given(
    st.lists(st.sampled_from(['"', '""', ",", ",", "\n", "\r\n", "\r", "a", "é", "a\ufeff"]), max_size=40),
    st.integers(1, 30).map(lambda size: size * 40),
    st.sampled_from([100, 101, 151, 301, 302, 303]),
)
def test_any_text_in_any_chunks_gives_the_rows_and_lines_of_pythons_parser(tmp_path_factory, pieces, size, rows):
    text = "x,y\n" * 300 + "".join(pieces)
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.encode())
    lines = io.StringIO(text + "\nend", newline="").readlines()
    reader, expected, line = csv.reader(lines), [], 1
    for cells in reader:
        if "".join(lines[line - 1 : reader.line_num]).strip(",\r\n"):
            readable = len(cells) == 2 and is_strict(lines[line - 1 : reader.line_num])
            expected.append((line, [cell.encode() for cell in cells] if readable else None))
        line = reader.line_num + 1
    if cells == ["end"]:
        assert parse(path, ChunkSize(size, rows), delimiter=",", columns=["x", "y"]) == expected[:-1]
    else:
        with pytest.raises(DataError, match=rf"any.csv:{expected[-1][0]}: a quote opens"):
            parse(path, ChunkSize(size, rows), delimiter=",", columns=["x", "y"])


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_a_file_larger_than_one_read_is_cut_between_rows(project, pack):
    path = project.write("data.csv", pack(b"a,b\r\n" + b"".join(b'%d,"x\r\ny"\r\n' % n for n in range(150_000))))
    assert parse(path, ChunkSize(99_999, 10**6)) == [(2 + 2 * n, [b"%d" % n, b"x\r\ny"]) for n in range(150_000)]


def test_every_csv_spectrum_case_gives_its_answer(project, public_data):
    cases = sorted((public_data / "csv-spectrum" / "csvs").glob("*.csv"))
    assert len(cases) == 11
    for case in cases:
        answer = json.loads((case.parent.parent / "json" / f"{case.stem}.json").read_text())
        built = project.build(dict.fromkeys(answer[0], TEXT), {"format": "csv", "paths": str(case)})
        assert [{k: v[0].decode() for k, v in row.items()} for row in built.examples()] == answer, case.name


def test_a_rejects_line_is_the_one_that_an_editor_shows(project):
    project.write("data.csv", 'n,note\n1,"two\nlines"\n\nx,27"\n3\n4,a,b\n' + "5,ok\n" * 300 + '6.5,"a\nb"')
    built = project.build({"n": "int64", "note": "string"}, max_rejects=4, tuning=TINY)
    assert [(r["source"], r["line"], r["feature"], r["reason"], r["text"]) for r in built.rejects] == [
        ("data.csv", 5, "n", "is not a number", 'x,27"'),
        ("data.csv", 6, None, "has 1 cell, not 2", "3"),
        ("data.csv", 7, None, "has 3 cells, not 2", "4,a,b"),
        ("data.csv", 308, "n", "is not a whole number", '6.5,"a\nb"'),
    ]
    assert (built.manifest["rows_read"], built.manifest["rejected"], len(built.records())) == (305, 4, 301)


def test_no_header_another_delimiter_and_no_quotes(project):
    project.write("data.csv", '"a|1\nb"|2\n')
    source = {"format": "csv", "paths": "data.csv", "columns": ["s", "n"], "delimiter": "|", "quote": "none"}
    assert project.build({"s": "string", "n": "int64"}, source).column("s") == [b'"a', b'b"']


def test_an_unknown_column_suggests_the_nearest(project):
    project.write("data.csv", "price,age\n1,2\n")
    with pytest.raises(ConfigError, match=r"data.csv has no column 'prise'.* Did you mean 'price'\?"):
        project.build({"prise": "int64"})


def test_a_repeated_column_matters_only_if_it_is_used(project):
    project.write("data.csv", "a,b,a\n1,2,3\n")
    assert project.build({"b": "int64"}).column("b") == [2]
    with pytest.raises(DataError, match="two columns named 'a'"):
        project.build({"a": "int64"})


def test_a_cut_archive_is_an_error(project):
    project.write("data.csv", gzip.compress(b"a\n" + b"1\n" * 999)[:-9])
    with pytest.raises(DataError, match=r"data\.csv is a cut or damaged archive"):
        project.build({"a": "int64"})


def test_a_file_that_changes_after_its_scan_is_an_error(project):
    path = project.write("data.csv", "a\n1\n")
    format = CsvFormat(CsvSource(format="csv", paths=["x"]))
    chunk, _ = format.scan([File(str(path), "", 0)], ChunkSize(99, 99))
    path.write_text("a\n2\n")
    with pytest.raises(DataError, match="changed while it was being read"):
        format.parse(chunk, Wanted(a=None))


def test_cells_whose_first_line_ends_in_a_comma_are_not_taken_for_rows(project):
    project.write("data.csv", "text,stars\n" + "".join(f'"Dear {n},\nthanks",{n % 5}\n' for n in range(30)))
    assert project.build({"text": "string", "stars": "int64"}).examples()[7] == {
        "text": [b"Dear 7,\nthanks"],
        "stars": [2],
    }
