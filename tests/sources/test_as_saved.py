"""Tables as people and spreadsheets save them give the shards of the clean file."""

import bz2
import gzip
import lzma
import sys

import pyarrow as pa
import pytest

from shardmill import DataError
from tests.support import TINY, Project, init_and_build

FEATURES = {
    "id": "int64",
    "name": "string",
    "price": {"type": "float32", "optional": True},
    "paid": "bool",
    "day": "timestamp",
}
HEADER = list(FEATURES)
ROWS = [
    ["1", "café au lait", "1234.5", "true", "2024-02-01"],
    ["2000", 'a 27" screen', "", "false", "2024-03-25"],
    ["3", "NA", "0.25", "true", "2024-12-31"],
] * 30
CLEAN = "".join(",".join(row) + "\n" for row in [HEADER, *ROWS])


def table(delimiter=",", header=HEADER, **cells):
    """With other spellings for some columns."""
    rows = [
        [cells[name][n % 3] if name in cells else row[i] for i, name in enumerate(HEADER)] for n, row in enumerate(ROWS)
    ]
    return "".join(delimiter.join(row) + "\n" for row in [header, *rows])


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


PACKERS = {"gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress, "zstd": zstd}
FORMS = {
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN[:-1],
    "semicolons": table(";"),
    "tabs": table("\t"),
    "pipes": table("|"),
    "sep line": "sep=;\n" + table(";"),
    "decimal commas": table(";", price=["1234,5", "", "0,25"]),
    "quoted decimal commas": table(price=['"1234,5"', "", '"0,25"']),
    "German thousands": table(";", price=["1.234,5", "", "0,25"], id=["1", "2.000", "3"]),
    "French thousands": table(";", price=["1\u202f234,5", "", "0,25"]),
    "English thousands": table(price=['"1,234.5"', "", "0.25"], id=["1", '"2,000"', "3"]),
    "titles": "Sales report\nExported on 1 May, 2024\n\n" + CLEAN,
    "padded title": "Sales report;;;;\n;;;;\n" + table(";"),
    "blank rows": CLEAN.replace("\n3,", "\n\n  \n3,"),
    "rows of delimiters": CLEAN.replace("\n3,", "\n,,,,\n3,") + ",,,,\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in rows": CLEAN.replace("\n", ",\n").replace("day,", "day"),
    "trailing delimiter in header": CLEAN.replace("day", "day,"),
    "spaces after delimiters": table(", ", name=['"café au lait"', 'a 27" screen', "NA"]),
    "missing numbers": table(price=["1234.5", "N/A", "0.25"]),
    "booleans": table(paid=["YES", "No", "True"]),
    "day first": table(day=["01.02.2024", "25/3/2024", "31-12-2024"]),
    "month first": table(day=["2/1/2024", "3/25/2024 12:00 AM", "12/31/2024 0:00"]),
    "month names": table(day=["1 Feb 2024", '"March 25, 2024"', "31-Dec-2024"]),
} | {name: pack(CLEAN[:99].encode()) + pack(CLEAN[99:].encode()) for name, pack in PACKERS.items()}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("clean"))
    project.write("data.csv", CLEAN)
    built = project.build(FEATURES)
    assert built.examples()[1] == {"id": [2000], "name": [b'a 27" screen'], "paid": [0], "day": [1711324800]}
    return built.shards()


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_clean_files_shards_with_a_config_or_with_init(project, clean, content):
    project.write("data.csv", content)
    assert project.build(FEATURES, tuning=TINY).shards() == clean
    built, config = init_and_build(project, "data.csv")
    assert built.shards() == clean, config


def test_headers_may_differ_from_file_to_file_and_the_summary_says_what_was_detected(project, clean):
    project.write("d/1.csv", "".join(",".join(row) + "\n" for row in [HEADER, *ROWS[:40]]))
    other = [[" ID", "Name ", "PRICE", "paid", "Day"], *ROWS[40:]]
    project.write("d/2.csv", ("Part two\n" + "".join(";".join(row[::-1]) + "\n" for row in other)).encode("utf-16"))
    built = project.build(FEATURES, {"format": "csv", "paths": "d"})
    assert built.shards() == init_and_build(project, "d")[0].shards() == clean
    assert "2.csv: the delimiter ';', 1 title row" in (built.folder / "run.json").read_text()


CHINESE = "这是一个用于测试的中文句子，北京上海"  # noqa: RUF001


@pytest.mark.parametrize("encoding", ["utf-16-be", "cp1252"])
@pytest.mark.filterwarnings("ignore:`encoding` is a guess")
def test_another_encoding_gives_the_clean_files_shards_once_it_is_named(project, clean, encoding):
    project.write("data.csv", CLEAN.encode(encoding))
    assert project.build(FEATURES, {"format": "csv", "paths": "data.csv", "encoding": encoding}).shards() == clean
    assert init_and_build(project, "data.csv")[0].shards() == clean


def test_gbk_that_starts_after_the_first_megabytes(project, monkeypatch):
    project.write("data.csv", ("s\n" + ("a" * 999 + "\n") * 2500 + CHINESE).encode("gbk"))
    with pytest.raises(DataError, match="encoding: gb18030"):
        project.build({"s": "string"})
    monkeypatch.setitem(sys.modules, "chardet", None)  # Importing it now fails.
    built = project.build({"s": "string"}, {"format": "csv", "paths": "data.csv", "encoding": "gbk"})
    assert built.column("s")[-1].decode() == CHINESE


@pytest.mark.parametrize(
    ("content", "feature", "message", "fix", "value"),
    [
        ("x\n张伟\n".encode("gbk"), "string", "set `encoding`", {"encoding": "gbk"}, "张伟".encode()),
        ('x\n"1,250"\n', "float32", "'1,250', which can be read two ways", {"decimal": ","}, 1.25),
        ("x;y\n1.250;a\n", "float32", "Set `decimal", {"decimal": ","}, 1250),
        ('x,y\n"Hi" she said,1\n', "string", "set `quote: none`", {"quote": "none"}, b'"Hi" she said'),
        ('x,y\n"a,1\nb,2\n"c,3\n', "string", "data.csv:2: a quote opens here", {"quote": "none"}, b'"a'),
    ],
)
def test_what_is_ambiguous_names_the_key_that_settles_it(project, content, feature, message, fix, value):
    project.write("data.csv", content)
    with pytest.raises(DataError, match=message):
        project.build({"x": feature})
    assert project.build({"x": feature}, {"format": "csv", "paths": "data.csv"} | fix).column("x")[0] == value


def test_day_and_month_are_settled_by_the_whole_column_or_asked_for(project):
    project.write("data.csv", "d\n" + "01/02/1970\n" * 500)
    with pytest.raises(DataError, match=r"'01/02/1970'.*\nSet its `format` to day-first or month-first"):
        project.build({"d": "timestamp"}, tuning=TINY)
    project.write("data.csv", "d\n" + "01/02/1970\n" * 500 + "13/02/1970\n")
    assert project.run(tuning=TINY).column("d")[0] == 31 * 86400


def test_skip_rows_and_missing_override(project):
    project.write("data.csv", "s,n\ns,n\nNA,-999\nb,1\n")
    features = {
        "s": {"type": "string", "missing": "NA", "default": "?"},
        "n": {"type": "int64", "missing": [-999], "optional": True},
    }
    built = project.build(features, {"format": "csv", "paths": "data.csv", "skip_rows": 1})
    assert built.examples() == [{"s": [b"?"]}, {"s": [b"b"], "n": [1]}]


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_a_cut_archive_is_an_error(project, pack):
    project.write("data.csv", pack(CLEAN.encode())[:-6])
    with pytest.raises(DataError, match="cut or damaged archive"):
        project.build(FEATURES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\3\4" + bytes(26) + b"[Content_Types].xml", "workbook. Save it as CSV"),
        (b"MATLAB 5.0 MAT-file, Platform", "scipy.io.loadmat"),
        (b"[[1, 2], [3, 4]]", 'orient="records"'),
    ],
)
def test_other_kinds_of_file_say_how_to_convert_them(project, content, message):
    project.write("data", content)
    with pytest.raises(DataError, match=message):
        init_and_build(project, "data")
