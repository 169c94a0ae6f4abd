"""Text that could be read in two ways is asked about: its encoding, a stray quote, and a dump's null."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.errors import DataError
from shardmill.sources.textual.lines import Syntax, find_rows
from shardmill.sources.textual.strays import find_swallowing_row
from tests.support import examples, init_and_build

CSV = {"format": "csv", "paths": "data.csv"}
NOTES = {"id": "int64", "note": "string", "y": "int64"}
NAMES = {"cp1250": "Łódź i Kraków", "cp1252": "São Paulo e Málaga", "gb18030": "北京市朝阳区", "utf-16-le": "plain"}


@pytest.mark.parametrize("encoding", NAMES)
def test_text_that_is_not_utf8_needs_an_encoding_which_init_suggests(project, encoding):
    project.write("data.csv", ("id,name\n" + "1,a\n" * 3000 + f"2,{NAMES[encoding]}\n").encode(encoding))
    with pytest.raises(DataError, match=f"(?s)data.csv is not UTF-8.*`encoding: {encoding}`"):
        project.build({"name": "string"}, max_rejects=5)
    with pytest.warns(UserWarning, match="`encoding` is a guess"):
        built, _ = init_and_build(project, "data.csv")
    assert built.column("name")[-1].decode() == NAMES[encoding]


def test_init_asks_where_two_encodings_are_about_as_likely(project):
    project.write("data.csv", "id,name\n1,Işık ağacı şöyle güzel\n".encode("cp1254"))  # noqa: RUF001
    with pytest.raises(DataError, match="init --encoding"):
        init_and_build(project, "data.csv")


def test_init_suggests_no_encoding_that_would_garble_other_files(project):
    for encoding in ("cp1252", "utf-8"):
        project.write(f"data/{encoding}.csv", "id,name\n1,São Paulo e Málaga\n".encode(encoding))
    with pytest.raises(DataError, match=r"utf-8\.csv is UTF-8, so give each encoding a source"):
        init_and_build(project, "data")


def test_damaged_rows_are_rejected_once_the_source_says_utf8(project):
    project.write("data.csv", "name\nété\n".encode() + b"\xff\n")
    with pytest.raises(DataError, match="It may be `encoding: utf-8`"):
        project.build({"name": "string"}, max_rejects=1)
    assert project.build({"name": "string"}, CSV | {"encoding": "utf-8"}, max_rejects=1).column("name") == [
        "été".encode()
    ]


@pytest.mark.parametrize(
    "rows",
    [
        '1,"big,0\n2,screen 27",1\n',
        '1,"big,0\n2,plain,1\n3,this, that,1\n4,screen 27",1\n',
        '1,"big, bad,0\r\n\r\n2,plain,1\r\n3,"a, b",1\r\n',
    ],
)
def test_a_stray_quote_stops_the_build_however_many_rejects_are_allowed(project, rows):
    project.write("data.csv", f"id,note,y\n0,first,0\n{rows}9,last,0\n")
    with pytest.raises(DataError, match=r"data\.csv:3: a quote opens here"):
        project.build(NOTES, max_rejects="100%")


def test_quote_says_that_lines_which_look_like_rows_are_one_cell(project):
    project.write("data.csv", 'id,note,y\n1,"a,0\n2,b",1\n')
    assert project.build(NOTES, CSV | {"quote": '"'}).column("note") == [b"a,0\n2,b"]


PROSE = st.lists(st.sampled_from(["Main St", "Apt 4", "1,000 or so", ", ", "\n", "\n\n", '"', " "]), max_size=9).map(
    "".join
)


@examples(400)
@given(notes=st.lists(PROSE, max_size=5), place=st.integers(0, 2))
def test_prose_of_several_lines_is_not_taken_for_rows(notes, place):
    file = io.StringIO()
    for number, note in enumerate(["plain", *notes]):
        cells = [number, number % 2]
        csv.writer(file).writerow([*cells[:place], f"it {note} ends", *cells[place:]])
    syntax = Syntax(",", '"')
    assert find_swallowing_row(find_rows(file.getvalue().encode(), syntax, final=True).rows, syntax, 3) is None


def test_a_dumps_null_is_not_taken_for_text(project):
    project.write("data.tsv", "id\tnote\n1\tplain\n2\t\\N\n")
    source, features = {"format": "csv", "paths": "data.tsv"}, {"note": {"type": "string", "optional": True}}
    with pytest.raises(DataError, match="set `escapes: all`"):
        project.build(features, source)
    assert project.build(features, source | {"escapes": "all"}).column("note") == [b"plain", None]
    assert project.build(features, source | {"escapes": "none"}).column("note") == [b"plain", b"\\N"]
    assert init_and_build(project, "data.tsv")[0].column("note") == [b"plain", None]


def test_bytes_that_all_name_files_are_asked_about(project):
    project.write("a.wav", "sound")
    project.write("data.csv", "clip\na.wav\n")
    with pytest.raises(DataError, match=r"(?s)names a file.*path:"):
        project.build({"clip": "bytes"})
    project.write("data.csv", "clip\na.wav\nplain text\n")
    assert project.build({"clip": "bytes"}).column("clip") == [b"a.wav", b"plain text"]


def test_a_stray_quote_among_sorted_rows_stops_the_build(project):
    notes = {600: '"big', 900: 'tv 27"'}
    project.write("data.csv", "id,day,note\n" + "".join(f"{n},day{n // 50},{notes.get(n, n)}\n" for n in range(1000)))
    with pytest.raises(DataError, match=r"data\.csv:602: a quote opens here"):
        project.build({"note": "string"})


def test_a_file_full_of_sound_cells_of_several_lines_builds(project):
    rows = ['a,"one\ntwo\nthree"\n'] * 30 + ['b,"costs 1\nthen 88,000\nin all"\n']
    project.write("data.csv", "question,answer\n" + "".join(rows))
    assert len(project.build({"answer": "string"}).column("answer")) == 31
