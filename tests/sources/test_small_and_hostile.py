"""Small inputs that would take far too much time or memory, and archives that are not as most are."""

import base64
import io
import signal
import struct
import threading
import time
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest

import shardmill
from shardmill import DataError, ShardmillError
from shardmill.sql.engine import connection
from shardmill.storage.archives import base
from tests.archiving import tarred, zipped
from tests.support import image_file, noise

CSV = {"format": "csv", "paths": "a.zip"}
PHOTO = image_file(noise(4, 4, 3), "JPEG")


def zip_of(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return file.getvalue()


def peak_megabytes_of_refusal(project, source, message, **keys):
    tracemalloc.start()
    try:
        with pytest.raises((ShardmillError, OSError), match=message):
            project.build({"n": "int64"}, source, **keys)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def test_a_very_deep_member(project):
    project.write("a.tgz", tarred({"a.csv": "n\n1\n", "x/" * 100_000 + "b": ""}, "gz"))
    assert peak_megabytes_of_refusal(project, CSV | {"paths": "a.tgz"}, "over 200 folders deep") < 200


def test_members_that_are_too_large_between_them(project, monkeypatch):
    monkeypatch.setattr(base, "ALWAYS_ALLOWED", 1_500_000)
    project.write("a.zip", zip_of(((f"{n}.csv", bytes(1_000_000)) for n in range(9)), zipfile.ZIP_BZIP2))
    with pytest.raises(DataError, match=r"a\.zip expands to over 500 times"):
        project.build({"n": "int64"}, CSV)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_member_that_understates_its_size(project, method):
    project.write("a.zip", zip_of([("a.csv", "n\n7\n")], method))
    assert project.build({"n": "int64"}, CSV).column("n") == [7]
    size = 30_000_000
    project.write("a.zip", zip_of([("a.csv", bytes(size))], method).replace(struct.pack("<I", size), b"\7\0\0\0"))
    assert peak_megabytes_of_refusal(project, CSV, "damaged") < 20


def test_a_json_item_past_the_limit_is_not_parsed(project):
    project.write("a.json", '[{"n": [' + "[]," * 8_000_000 + "[]]}]")
    source = {"format": "json", "paths": "a.json"}
    assert peak_megabytes_of_refusal(project, source, "row_bytes", limits={"row_bytes": "20MB"}) < 200


@pytest.mark.parametrize(
    ("inner", "reason"), [("<a/>" * 300_000, "XML elements"), ("<a>" * 100, "nested too deep")], ids=["wide", "deep"]
)
def test_huge_or_deep_xml(project, inner, reason):
    project.write("set/a.jpg", PHOTO)
    project.write("set/a.xml", f"<annotation>{inner}</annotation>")
    with pytest.raises(DataError, match=reason):
        project.build({"image": "image"}, {"format": "voc", "paths": "set", "images": "set"})


@pytest.mark.parametrize(
    ("sql", "small"),
    [
        ("len(range(n))", 3),
        ("len(range(n, 0, -1))", 3),
        ("len(generate_series(1, n))", 3),
        ("len(repeat('xy', n))", 6),
        ("len(text.lpad(n::INT, ' '))", 3),
        ("len(list_resize([1], n))", 3),
        ("len(range(TIMESTAMP '2020-01-01', TIMESTAMP '2020-01-01' + to_seconds(n), INTERVAL 1 SECOND))", 3),
    ],
)
def test_an_expression_that_would_fill_memory_rejects_its_row(project, sql, small):
    project.write("data.csv", "n,text\n3,a\n1000000000,b\n")
    built = project.build({"n": "int64", "text": "string", "size": {"type": "int64", "sql": sql}}, max_rejects=1)
    assert (built.column("size"), built.rejects[0]["feature"]) == ([small], "size")


def test_a_huge_constant_is_never_computed(project):
    project.write("data.csv", "n\n3\n")
    with pytest.raises(DataError, match=r"(?s)size fails in its `sql`.*at most 100,000"):
        project.build({"n": "int64", "size": {"type": "int64", "sql": "len(range(10000000000))"}})


def test_dicts_whose_keys_are_data(project):
    def rows():
        return ({"n": n, "ratings": {f"item{n}": n}} for n in range(3000))

    features = {"n": "int64", "fifth": {"type": "int64", "column": "ratings.ITEM5", "default": -1}}
    shardmill.write(rows(), project.output, features=features, shuffle=False)
    assert project.latest.column("fifth")[4:7] == [-1, 5, -1]
    with pytest.raises(DataError, match="over 1,000 keys that differ from dict to dict"):
        shardmill.write(rows(), project.folder / "inferred")
    with pytest.raises(DataError, match="'n' has a dict"):
        shardmill.encoder(project.output)({"n": [{f"k{number}": 1} for number in range(20_000)]})


def test_a_zipped_table_beside_plain_ones_is_read_unless_it_is_unpacked_there(project):
    for year in (2024, 2025):
        project.write(f"data/{year}.csv.zip", zipped({f"{year}.csv": f"n\n{year}\n"}))
    project.write("data/2025.csv", "n\n2025\n")
    assert project.build({"n": "int64"}, CSV | {"paths": "data"}).column("n") == [2024, 2025]


def test_names_in_a_code_page(project):
    def archive(name, code_page, has_unicode_path=False):
        stored = name.encode(code_page)
        member = zipfile.ZipInfo("x" * len(stored))
        if has_unicode_path:
            member.extra = struct.pack("<HHBI", 0x7075, 5 + len(name.encode()), 1, zlib.crc32(stored)) + name.encode()
        project.write("a.zip", zip_of([(member, PHOTO)]).replace(b"x" * len(stored), stored))
        return project.build({"path": "string"}, {"format": "images", "paths": "a.zip"}).column("path")[0].decode()

    assert archive("кот/1.jpg", "cp866", has_unicode_path=True) == "кот/1.jpg"
    assert archive("陰謀片/1.jpg", "gbk").count("/") == 1
    with pytest.raises(DataError, match="code page"):
        archive("陰謀片\\1.jpg", "gbk")


def test_webdatasets_members_must_be_neighbours_and_may_be_in_any_folder(project):
    source = {"format": "webdataset", "paths": "a.tar"}
    project.write("a.tar", tarred({"me/.cache/0.txt": "a", "me/._1.txt": "b", "me/1.txt": "c"}))
    assert project.build({"txt": "string"}, source).column("txt") == [b"a", b"c"]
    project.write("a.tar", tarred({"0.txt": "a", "1.txt": "b", "0.cls": "1"}))
    with pytest.raises(DataError, match="members of '0' are not next to each other"):
        project.build({"txt": "string"}, source)


def test_a_jpeg_with_an_unusual_sampling_is_decoded_and_cropped_alike_by_both_paths(project):
    sampled_441 = base64.b64decode(
        "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDABALDA4MChAODQ4SERATGCgaGBYWGDEjJR0oOjM9PDkzODdASFxOQERXRTc4UG1RV19iZ2hnPk1xeX"
        "BkeFxlZ2P/2wBDARESEhgVGC8aGi9jQjhCY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2P/wAARCAAg"
        "AAgDARQAAhEBAxEB/8QAFQABAQAAAAAAAAAAAAAAAAAAAAT/xAAUEAEAAAAAAAAAAAAAAAAAAAAA/8QAFQEBAQAAAAAAAAAAAAAAAAAABQb/xA"
        "AUEQEAAAAAAAAAAAAAAAAAAAAA/9oADAMBAAIRAxEAPwCEAeon/9k="
    )
    project.write("photos/a.jpg", sampled_441)
    project.build({"image": "image"}, {"format": "images", "paths": "photos"})
    assert shardmill.load(project.output)[0]["image"].shape == (32, 8, 3)
    fast, plain = (
        shardmill.load(project.output).crop("image", (4, 4), fast=fast)[0]["image"] for fast in (True, False)
    )
    assert np.array_equal(fast, plain)


def interrupt_soon():
    threading.Timer(0.2, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()


@pytest.fixture
def usual_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_during_sql(usual_handler):
    with connection() as sql:
        sql.execute("SELECT 1")
    interrupt_soon()
    with pytest.raises(KeyboardInterrupt), connection() as sql:
        sql.execute("SELECT sum(hash(n)) FROM range(1000000000000) AS t(n)")


def test_ctrl_c_while_a_dropped_pass_waits_for_its_threads(usual_handler):
    def drop_a_pass():
        next(iter(shardmill.Dataset.range(9).map(lambda n: time.sleep(0.5 * bool(n)), num_parallel_calls=2)))
        for _ in range(300):
            time.sleep(0.01)

    interrupt_soon()
    with pytest.raises(KeyboardInterrupt):
        drop_a_pass()
