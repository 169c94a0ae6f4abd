"""Backslash escapes, and the files whose backslashes are none."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import DataError
from shardmill.sources.base import ChunkSize
from tests.sources.test_csv import parse

SIZE = ChunkSize(1 << 20, 1000)
CELLS = st.text('a,\t"\\\nNné', max_size=5)


def as_spark(cell):
    return '"' + re.sub(r'["\\]', r"\\\g<0>", cell) + '"' if re.search('[,"\n]', cell) else cell


def as_mysql(cell):
    return re.sub(r'[,"\\\n]', r"\\\g<0>", cell)


def as_mysql_in_quotes(cell):
    return f'"{as_mysql(cell)}"'


def cells_of(project, content, **options):
    return [
        cells and [cell.decode() for cell in cells]
        for _, cells in parse(project.write("d.csv", content), SIZE, **options)
    ]


@settings(max_examples=150)
@given(
    st.sampled_from([("quoted", as_spark), ("all", as_mysql), ("all", as_mysql_in_quotes)]),
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4),
    st.sampled_from([SIZE, ChunkSize(1, 1)]),
)
def test_any_cells_come_back_on_their_lines(tmp_path_factory, writer, rows, size):
    escapes, write = writer
    path, text, expected = tmp_path_factory.getbasetemp() / "escaped.csv", "x,n,y\n", []
    for first, last in rows:
        expected.append((text.count("\n") + 1, [first.encode(), b"1", last.encode()]))
        text += f"{write(first)},1,{write(last)}\n"
    path.write_bytes(text.encode())
    assert parse(path, size, escapes=escapes, delimiter=",", skip_rows=0) == expected


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('a,b\n"say \\"hi\\", Al",C:\\new\n', [['say "hi", Al', "C:\\new"]]),
        ('a\tb\n1\t"5\\" nail"\n2\t"a \\"b\\" c"\n', [["1", '5" nail'], ["2", 'a "b" c']]),
        ("a,b\n1,x\\,y\n2,\\N\n3,\\\\N\n4,z\n", [["1", "x,y"], ["2", ""], ["3", "\\N"], ["4", "z"]]),
    ],
)
def test_escapes_are_detected_where_they_make_a_file_valid(project, content, rows):
    assert cells_of(project, content) == rows


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('a,b\n"C:\\tmp\\","D:\\"\n', [["C:\\tmp\\", "D:\\"]]),
        ("a,b\n1,C:\\tmp\\,\n2,D:\\,\n", [["1", "C:\\tmp\\", ""], ["2", "D:\\", ""]]),
        ('a,b\n1,"{""k"": ""\\""v\\""""}"\n', [["1", '{"k": "\\"v\\""}']]),
        ("a,b\n1,C:\\work\n2,D:\\,3\n4,x\n", [["1", "C:\\work"], None, ["4", "x"]]),
    ],
)
def test_other_backslashes_stay(project, content, rows):
    assert cells_of(project, content) == rows


@pytest.mark.parametrize(("row", "rule"), [('1,"a \\"b\\" c"', "quoted"), ('1,"a\\""', "quoted"), ("1,a\\,b", "all")])
def test_where_they_are_not_detected_the_message_names_the_key(project, row, rule):
    project.write("data.csv", f"n,s\n2,fine\n3,fine\n{row}\n")
    with pytest.raises(DataError, match=f"set `escapes: {rule}`"):
        project.build({"s": "string"}, {"format": "csv", "paths": "data.csv", "escapes": "none"})
