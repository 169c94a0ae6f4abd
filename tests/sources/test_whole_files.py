import gzip
import json

import pytest

from shardmill.errors import DataError
from shardmill.steps.freshness import changes

FILES = {"format": "files", "paths": "data"}
TEXT = {"text": {"type": "string", "column": "content"}}
REVIEW = "Un café très réussi, déjà célèbre à Genève.\n\nÀ voir cet été.\n"
AUDIO = b"RIFF\x24\0\0\0WAVEfmt \r\n\xff\xfe"


def test_text_is_the_same_however_it_is_saved(project):
    saved = [REVIEW.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16")]
    saved += [REVIEW.replace("\n", end).encode() for end in ("\r\n", "\r")] + [gzip.compress(REVIEW.encode())]
    for number, content in enumerate(saved):
        project.write(f"data/pos/{number}.txt", content)
    project.write("data/README.md", "Reviews")
    project.config(TEXT, FILES)
    project.night()
    assert project.latest.column("text") == [REVIEW.encode()] * len(saved)
    project.write("data/pos/other.txt", REVIEW.encode("cp1252"))
    with pytest.raises(DataError, match=r"(?s)other\.txt: the row is not text in UTF-8.*set `encoding`"):
        project.night()


def test_bytes_stay_as_they_are_and_a_night_notices_only_changes(project):
    project.write("data/no/b.wav", b"\xef\xbb\xbfa\r\n")
    project.write("data/yes/a.1.wav", AUDIO)
    project.config({"content": "bytes", "label": "string", "path": "string", "stem": "string"}, FILES)
    project.night()
    assert [project.latest.column(name)[1] for name in ("label", "path", "stem")] == [b"yes", b"yes/a.1.wav", b"a.1"]
    assert project.latest.column("content") == [b"\xef\xbb\xbfa\r\n", AUDIO]
    assert project.night()["status"] == "unchanged"
    project.write("data/yes/a.1.wav", AUDIO[::-1])
    project.night()
    assert project.latest.column("content")[1] == AUDIO[::-1]


def test_a_file_that_is_no_text_is_rejected_by_name(project):
    project.write("data/a", "Привет".encode("cp1251"))
    project.write("data/b", AUDIO)
    (project.folder / "data/c").symlink_to("gone")
    built = project.build(TEXT, FILES | {"encoding": "cp1251"}, max_rejects=2)
    assert built.column("text") == ["Привет".encode()]
    rejects = map(json.loads, (built.folder / "rejects.jsonl").read_text().splitlines())
    assert {item["source"]: item["reason"] for item in rejects} == {
        "data/b": "is not text in UTF-8, or in the source's `encoding`",
        "data/c": "names a link whose target is not there",
    }


def test_a_transform_gets_bytes_and_names(project):
    project.write("data/yes/a.wav", AUDIO)
    project.write(
        "measure.py",
        "def measure(batch):\n"
        "    about = [row['label'] + ' ' + repr(row['content'][:4]) for row in batch.to_pylist()]\n"
        "    return batch.append_column('about', [about])",
    )
    assert project.build({"about": "string"}, FILES, transform="measure:measure").column("about") == [b"yes b'RIFF'"]


@pytest.mark.parametrize("content", [b"a" * 2000, gzip.compress(b"a" * 2000)], ids=["plain", "compressed"])
def test_a_file_over_the_limit_is_refused(project, content):
    project.write("data/a.txt", content)
    with pytest.raises(DataError, match=r"a\.txt .*limits\.row_bytes"):
        project.build(TEXT, FILES, limits={"row_bytes": 1000})


def test_a_night_notices_an_edit_of_any_one_of_many_files(project, monkeypatch):
    monkeypatch.setattr(changes, "_TASK_FILES", 2)
    for name in "abcde":
        project.write(f"data/{name}.txt", "old")
    project.config(TEXT | {"label": "label"}, FILES)
    [warning] = project.night()["warnings"]
    assert warning.endswith("Check its `column`. A file's label is the name of the folder that holds it.")
    for name in "abcde":
        project.write(f"data/{name}.txt", "new")
        assert project.night(dry_run=True)["reasons"] == [f"'data/{name}.txt' has changed"]
        project.write(f"data/{name}.txt", "old")
