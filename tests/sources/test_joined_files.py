"""Files that were joined with `cat`, and so repeat their headers, titles and byte order marks."""

import gzip

import pytest

from shardmill import DataError
from shardmill.sources.base import ChunkSize
from tests.sources.test_csv import parse
from tests.support import TINY

SIZES = [ChunkSize(1 << 20, 1000), ChunkSize(1, 1)]
MARK = "\ufeff"


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("first", "again"),
    [
        ("town,size\n", "town,size\n"),
        ("town,size\r\n", f"{MARK}town,size\r\n"),
        (f'{MARK}"town, or city","size"\n', f'{MARK}{MARK}"town, or city","size"\n'),
        ("town,size\n", '"Town", "SIZE",\n'),
        (",größe\n", ",größe\n"),
        ("town,2024\n", "town,2024\n"),
        ("Census,\ntown,size\n", "Census,\ntown,size\n"),
    ],
)
def test_what_comes_again_has_no_cells(project, size, first, again):
    path = project.write("data.csv", f"{first}Ely,town\ntown,town\n{again}size,big\n")
    cells = [cells for _, cells in parse(path, size)]
    assert cells == [[b"Ely", b"town"], [b"town", b"town"], *[None] * again.count("\n"), [b"size", b"big"]]


def test_a_repeated_header_is_a_reject_and_no_class(project):
    part = gzip.compress(("kind,n\n" + "oak,1\nash,2\n" * 30).encode("utf-8-sig"))
    project.write("data.csv", part * 3)
    built = project.build({"kind": "label"}, max_rejects=2, tuning=TINY)
    assert built.manifest["features"]["kind"]["classes"] == ["ash", "oak"]
    assert [(r["line"], r["reason"]) for r in built.rejects] == [(n, "repeats the header") for n in (62, 123)]
    assert built.manifest["rows_read"] == 182


def test_a_header_that_is_skipped_and_renamed_is_found_again(project):
    path = project.write("data.csv", "A,B\nx,y\nA,B\n")
    assert parse(path, SIZES[0], columns=["a", "b"], skip_rows=1) == [(2, [b"x", b"y"]), (3, None)]


def test_a_header_in_another_order_stops_the_build(project):
    with pytest.raises(DataError, match=r"data\.csv:3: this is the header in another order"):
        parse(project.write("data.csv", "a,b\n1,2\nb,a\n3,4\n"), SIZES[0])


def test_rows_that_only_look_like_the_header_can_be_kept(project):
    assert parse(project.write("data.csv", "0,1\n0,1\n"), SIZES[0]) == [(2, [b"0", b"1"])]
    path = project.write("data.csv", "word\nWord\nword\n")
    assert parse(path, SIZES[0]) == [(2, [b"Word"]), (3, None)]
    assert parse(path, SIZES[0], repeated_headers="keep") == [(2, [b"Word"]), (3, [b"word"])]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize(("format", "line"), [("text", "{}\n"), ("jsonl", '{{"text": "{}"}}\n'), ("csv", '"{}"\n')])
def test_a_mark_that_starts_a_row_is_dropped(project, format, line, encoding):
    words = [f"a{MARK}{n}" for n in range(150)]
    project.write("data", "".join(MARK + line.format(word) for word in words).encode(encoding) + MARK.encode(encoding))
    source = {"format": format, "paths": "data"} | ({"columns": "text"} if format == "csv" else {})
    assert project.build({"text": "string"}, source, tuning=TINY).column("text") == [word.encode() for word in words]


def test_rows_far_beyond_a_mark_are_read_from_their_own_bytes(project):
    path = project.write("data.csv", f"a,b\n{MARK}1,2\n" + f"3,{'x' * 9999}\n" * 300)
    assert parse(path, ChunkSize(99_999, 1000))[-1] == (302, [b"3", b"x" * 9999])
