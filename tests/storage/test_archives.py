"""Builds from zips and tars."""

import io
import json
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import storage
from shardmill.errors import DataError, ShardmillError
from shardmill.steps.freshness import changes
from shardmill.steps.publish import sources as publishing
from shardmill.storage.archives import base, tars
from tests.archiving import packed, photos, tarred, with_flags, zipped
from tests.support import TINY, slow

IMAGES = {"image": "image", "label": "label", "path": "string"}
PHOTOS = photos("dog/2.png", "cat/b.png", "cat/a.png", "dog/1.png")


def csv(paths):
    return {"format": "csv", "paths": paths}


def images(paths):
    return {"format": "images", "paths": paths}


@pytest.fixture(autouse=True)
def _closed():
    yield
    storage.close_archives()


@pytest.mark.parametrize("name", ["data.zip", *map(slow, ["data.tar.gz", "stored.zip", "data.tar"])])
def test_an_archive_gives_the_shards_of_its_folder(project, name):
    table = io.BytesIO()
    pq.write_table(pa.table({"n": range(50), "image": ["cat/a.png"] * 50}), table, row_group_size=10)
    rows = "n,image\n" + "".join(f"{n},../dog/{n % 2 + 1}.png\n" for n in range(100))
    files = PHOTOS | {"lists/a.csv": rows, "b.parquet": table.getvalue()}
    for path, content in files.items():
        project.write(f"data/{path}", content)
    project.write(name, packed(name, files))

    def shards(top):
        sources = [csv(f"{top}/**/*.csv"), {"format": "parquet", "paths": top}]
        tables = project.build({"n": "int64", "image": "image"}, sources, tuning=TINY, output=f"tables-{top}")
        assert tables.manifest["rows_read"] == 150
        return tables.shards(), project.build(IMAGES, images(top), output=f"images-{top}").shards()

    assert shards(name) == shards("data")


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_every_kind_of_tar_is_read(tmp_path, monkeypatch, format, compression):
    monkeypatch.setattr(tars, "_STEP", 700)
    files = {f"{'long' * 20}/{'name' * 15}.bin": bytes(range(256)) * 9, "é/empty": b"", "block": b"x" * 512}
    (tmp_path / "a.tar").write_bytes(tarred(files, compression, format))
    assert {name: storage.read(f"{tmp_path}/a.tar/{name}") for name in files} == files
    assert storage.names_in(f"{tmp_path}/a.tar") == ["block", "long" * 20, "é"]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_member_is_read_as_a_file_is(tmp_path, method):
    content, path = np.random.default_rng(0).bytes(50_000), f"{tmp_path}/a.zip/x"
    (tmp_path / "a.zip").write_bytes(zipped({"x": content}, method))
    assert (storage.read(path), storage.read(path, 49_990, 50)) == (content, content[-10:])
    with storage.open_file(path) as file:
        assert (file.read(9), file.seek(-4, 2), file.read()) == (content[:9], 49_996, content[-4:])
        assert (file.seek(20_000), file.read(5)) == (20_000, content[20_000:20_005])
    with pytest.raises(FileNotFoundError):
        storage.read(f"{path}y")


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_names_stay_inside_the_archive_and_the_last_copy_counts(tmp_path, pack):
    (tmp_path / "a.zip").write_bytes(pack([("./a", "old"), ("/b", "2"), ("../../c", "3"), ("a", "new")]))
    found = {entry.path[-1]: storage.read(entry.path) for entry in storage.entries(f"{tmp_path}/a.zip")}
    assert found == {"a": b"new", "b": b"2", "c": b"3"}


def test_tars_joined_end_to_end_are_read_whole(tmp_path):
    (tmp_path / "a.tar").write_bytes(tarred({"a": "1"}) + tarred({"b": "2"}))
    assert storage.names_in(f"{tmp_path}/a.tar") == ["a", "b"]


def test_a_damaged_header_is_not_taken_for_the_end_as_tarfile_takes_it(tmp_path):
    (path := tmp_path / "a.tar").write_bytes(tarred({"first": "1", "second": "2"}).replace(b"second", b"secomd"))
    with tarfile.open(path) as theirs:
        assert theirs.getnames() == ["first"]
    with pytest.raises(DataError, match="no valid header"):
        storage.names_in(str(path))


def test_a_template_reaches_members_however_their_names_were_saved(project):
    files = {"all\\one.txt": "windows", "all/cafe\u0301.txt": "mac", "secret.txt": "no"}
    project.write("texts.zip", with_flags(zipped(files)))
    project.write("data.csv", "name\none\ncaf\u00e9\n../secret\nabsent\n")
    built = project.build({"text": {"type": "bytes", "path": "texts.zip/all/{name}.txt"}}, max_rejects=2)
    assert built.column("text") == [b"windows", b"mac"]
    assert ["outside" in reject["reason"] for reject in built.rejects] == [True, False]


def test_a_look_up_is_read_from_an_archive(project):
    project.write("shop.zip", zipped({"orders.csv": "item\nb\n", "items.csv": "item,price\na,1\nb,2\n"}))
    lookups = {"items": csv("shop.zip/items.csv") | {"key": "item"}}
    features = {"price": {"type": "int64", "column": "items.price"}}
    assert project.build(features, csv("shop.zip/orders.csv"), lookups=lookups).column("price") == [2]


def test_a_cell_can_leave_its_archive(project):
    project.write("lists.zip", zipped({"a.csv": "image\n../photos.tar/cat/a.png\n"}))
    project.write("photos.tar", tarred(PHOTOS))
    assert project.build({"image": "image"}, csv("lists.zip")).column("image") == [PHOTOS["cat/a.png"]]


def test_an_archive_for_each_class_names_it(project):
    project.write("data/cat.zip", zipped(photos("1.png")))
    project.write("data/dog.tar.gz", tarred(photos("1.png"), "gz"))
    assert project.build({"label": "string"}, images("data")).column("label") == [b"cat", b"dog"]


@pytest.mark.parametrize("paths", ["data", slow("data/**/*.csv"), slow(["data/*/*.csv"])])
def test_an_archive_beside_the_data_is_passed_over(project, paths):
    project.write("data/new/a.csv", "n\n1\n")
    project.write("data/old.zip", zipped({"a.csv": "n\n2\n"}))
    assert project.build({"n": "int64"}, csv(paths)).column("n") == [1]


def test_a_zip_of_arrays_is_still_an_npz_file(project):
    buffer = io.BytesIO()
    np.savez(buffer, x=[1, 2], y=[3, 4])
    project.write("arrays.zip", buffer.getvalue())
    built = project.build({"x": "int64", "y": "int64"}, {"format": "numpy", "paths": "arrays.zip"})
    assert (built.column("x"), built.column("y")) == ([1, 2], [3, 4])


def test_a_zip_of_one_file_is_that_file_even_in_another_zip(project):
    project.write("all.zip", zipped({"train.csv.zip": zipped({"train.csv": "n\n1\n", "__MACOSX/._train.csv": "x"})}))
    assert project.build({"n": "int64"}, csv("all.zip/train.csv.zip")).column("n") == [1]


def test_a_reject_names_the_archive_and_the_member(project):
    link = tarfile.TarInfo("cat/link.png")
    link.type, link.linkname = tarfile.SYMTYPE, str(project.write("outside.png", PHOTOS["cat/a.png"]))
    project.write("a.tar", tarred(PHOTOS | {link: "", "cat/large.png": bytes(2000)}))
    good = PHOTOS["cat/a.png"]
    project.write("b.zip", zipped(PHOTOS, zipfile.ZIP_STORED).replace(good, good[:-1] + b"!"))
    built = project.build(IMAGES, images(["a.tar", "b.zip"]), max_rejects=3, limits={"row_bytes": 1000})
    assert [(reject["source"], reject["reason"]) for reject in built.rejects] == [
        ("a.tar/cat/large.png", "names a member of an archive that is over `limits.row_bytes` (1,000)"),
        ("a.tar/cat/link.png", "names a file that is a link or a device in its archive, and those are not followed"),
        ("b.zip/cat/a.png", "names a file that is damaged in its archive"),
    ]


TABLES = {"a.csv": "n\n" + "1\n" * 300, "b.csv": "n\n2\n"}
BOMB = {"a.csv": bytes(3_000_000)}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.zip", zipped(TABLES)[:-30], "a.zip is a cut or damaged archive"),
        ("a.tar", tarred(TABLES)[:1536], "a.tar is a cut or damaged archive"),
        ("a.tar", tarred(TABLES).replace(b"b.csv", b"c.csv"), "no valid header at byte 1,536"),
        ("a.tgz", tarred(TABLES, "gz")[:-9], "a.tgz is a cut or damaged archive"),
        ("a.zip", with_flags(zipped(TABLES), 1), "a.zip/a.csv: it is encrypted"),
        ("a.zip", with_flags(zipped(TABLES), method=9), "a.zip/a.csv: it is compressed with Deflate64"),
        ("a.zip", zipped(BOMB), "a.zip/a.csv: it expands to over 500 times"),
        ("a.tgz", tarred(BOMB, "gz"), "a.tgz/a.csv expands to over 500 times"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_archive_that_cannot_be_read_says_why(project, monkeypatch, name, content, message):
    monkeypatch.setattr(base, "ALWAYS_ALLOWED", 1_500_000)
    project.write(name, content)
    project.config({"n": "int64"}, csv(name))
    with pytest.raises(ShardmillError, match=message):
        project.night()


def test_a_compressed_tar_is_decompressed_once(project, monkeypatch):
    copies, members = [], tars._Copy.members
    monkeypatch.setattr(tars._Copy, "members", lambda copy: copies.append(1) or members(copy))
    project.write("a.tgz", tarred(PHOTOS, "gz"))
    project.config(IMAGES, images("a.tgz"))
    assert (project.run(tuning=TINY, workers=2).manifest["rows_read"], copies) == (4, [1])


def test_a_night_hashes_the_archive_and_not_its_members(project, monkeypatch):
    hashed, checksum_of = [], changes.checksum_of
    monkeypatch.setattr(changes, "checksum_of", lambda path: hashed.append(path) or checksum_of(path))
    project.write("a.tar", tarred(TABLES))
    project.config({"n": "int64"}, csv("a.tar"))
    project.night()
    lines = (project.latest.folder / "inputs.jsonl").read_text().splitlines()
    assert [json.loads(line)["path"] for line in lines] == ["a.tar/a.csv", "a.tar/b.csv", "a.tar"]
    path = project.write("a.tar", tarred(TABLES))
    assert (project.night()["status"], hashed) == ("unchanged", [str(path)])
    project.write("a.tar", tarred(TABLES | {"b.csv": "n\n3\n"}))
    assert (project.night()["reasons"], project.latest.column("n")[-1]) == (["'a.tar' has changed"], 3)


def test_an_archive_that_changes_during_the_build_fails_it(project, monkeypatch):
    checksum_of = publishing.checksum_of
    changed = zipped(TABLES | {"c.csv": "n\n3\n"})
    monkeypatch.setattr(publishing, "checksum_of", lambda path: checksum_of(str(project.write("a.zip", changed))))
    project.write("a.zip", zipped(TABLES))
    with pytest.raises(DataError, match=r"a\.zip changed while it was being read"):
        project.build({"n": "int64"}, csv("a.zip"))
