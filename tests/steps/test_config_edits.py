"""Any edit of a config that changes what a build gives also makes the next night build."""

import copy
import json
import shutil
import typing

import pydantic
import pytest

import shardmill
from shardmill import ShardmillError
from shardmill.spec.config import Config
from shardmill.spec.loading import load_config
from shardmill.spec.marks import Affects, marked
from tests.support import Built, image_file, noise

BYTE = {"dtype": "uint8"}
CONFIG = {
    "name": "edits",
    "sources": [
        {"format": "fixed", "paths": ["a.bin", "b.bin"], "layout": {"n": BYTE, "kind": BYTE}, "split": "test"},
        {"format": "csv", "paths": "{date}.csv", "days": [-1, 0], "allow_missing_days": 1, "split": "test"},
        {"format": "text", "paths": "c.txt", "pattern": "{n}/{kind}", "split": "validation"},
    ],
    "features": {
        "n": {"type": "int64", "default": 7, "max": 90},
        "kind": {"type": "label", "classes": ["1", "2", "3"], "first_id": 1},
        "pair": {"type": "float32", "column": ["n", "kind"], "shape": [2], "default": 0},
        "text": {"type": "string", "column": "kind", "hash_buckets": 5},
    },
    "dedupe": {"by": ["kind"]},
    "limits": {"columns": 9},
    "checks": {"min_records": {"*": 1}},
    "max_rejects": 1,
    "seed": 3,
    "shards": 2,
    "output": "out",
}
DATE = "2026-03-02"
SCALARS = [True, False, 0, 2, "n", "kind", "test", "n > 4", "1h", ";", "latin-1"]
COLLECTIONS = [
    ["n"],
    ["kind"],
    [1],
    [2, 1],
    {"n": "kind"},
    {"train": 1},
    {"train": 0.5, "other": 0.5},
    {"other": "n > 4"},
]


def sections(value, written, above=()):
    """Yields each model that the config spells out, with its place and its keys."""
    if isinstance(value, pydantic.BaseModel):
        yield above, type(value), written
        value = vars(value)
    for key in written if isinstance(written, dict) else range(len(written)):
        if isinstance(written[key], dict | list) and isinstance(value[key], pydantic.BaseModel | dict | tuple):
            yield from sections(value[key], written[key], (*above, key))


def choices_in(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for inner in typing.get_args(annotation) for choice in choices_in(inner)]


def edits():
    """Yields values to try for every field of every model: its removal, its reverse, its choices, and some others."""
    for above, model, written in sections(load_config(CONFIG), CONFIG):
        for name, field in model.model_fields.items():
            now = written.get(name)
            reverse = (
                dict(reversed(now.items())) if isinstance(now, dict) else now[::-1] if isinstance(now, list) else None
            )
            for value in [None, reverse, *choices_in(field.annotation), *SCALARS, *COLLECTIONS]:
                if json.dumps(value) != json.dumps(now) and name not in ("output", "runner"):
                    yield (*above, name), value


def edited(place, replacement):
    config = holder = copy.deepcopy(CONFIG)
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = replacement
    return config


def outcome(path, output):
    try:
        files = Built(shardmill.build(path, output=output, date=DATE, workers=1)["path"]).files()
    except ShardmillError as error:
        files = str(error)
    shutil.rmtree(output, ignore_errors=True)
    return files


def test_an_edit_that_changes_the_result_is_never_skipped(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("a.bin", bytes([1, 2, 3, 1]))
    project.write("b.bin", bytes([2, 3]))
    project.write("2026-03-01.csv", "n,kind\n")
    project.write("2026-03-02.csv", "n,kind\n,1\n90,2\n91,3\n")
    project.write("c.txt", "4/1\n5/2\n6/3\n")
    original = Built(shardmill.build(CONFIG, date=DATE, workers=1)["path"]).files()
    skipped, rebuilt = {}, set()
    for place, replacement in edits():
        try:
            status = shardmill.build(edited(place, replacement), date=DATE, dry_run=True)["status"]
        except ShardmillError:
            continue
        if status == "unchanged":
            skipped.setdefault(place, []).append(replacement)
        else:
            rebuilt.add(place)
    assert {("dedupe", "keep"), ("sources", 0, "layout"), ("features", "n", "min"), ("splits",)} <= rebuilt
    assert ("keep",) in skipped

    # A value that only spells out a default gives an equal config. A check may stop a build, but changes no byte.
    before = load_config(CONFIG)
    for place, replacements in skipped.items():
        others = [item for item in replacements if repr(load_config(edited(place, item))) != repr(before)]
        for replacement in others[:1] if place[0] != "checks" else ():
            assert outcome(edited(place, replacement), tmp_path / "afresh") == original, (place, replacement)


def test_every_key_of_a_config_says_what_it_affects():
    unmarked = set(Config.model_fields) - {name for mark in Affects for name in marked(Config, mark)}
    assert unmarked == set()


def test_reordered_classes_of_the_output_folder_are_a_change(project):
    project.write("data.csv", "pet\ncat\ndog\n")
    project.config({"pet": "label"})
    project.night()
    project.write("out/classes.json", '{"pet": ["dog", "cat"]}')
    with pytest.raises(shardmill.ConfigError, match="'cat' had the id 0"):
        project.night()
    allowed = {"checks.allow_spec_change": True}
    assert project.night(overrides=allowed)["reasons"] == ["classes.json has changed for 'pet'"]
    assert project.latest.column("pet") == [1, 0]
    assert project.night()["status"] == "unchanged"


@pytest.mark.parametrize(
    ("format", "photo", "status"),
    [("images", "1.png", "built"), ("images", "cat/1.png", "unchanged"), ("files", "1.png", "built")],
)
def test_a_renamed_folder_is_a_change_only_if_it_is_a_class(project, format, photo, status):
    project.write(photo, image_file(noise(4, 4, 3)))
    image = {"type": "image", "column": "content"} if format == "files" else "image"
    project.config({"image": image, "label": "label"}, {"format": format, "paths": "**/*.png"})
    project.night()
    renamed = project.folder.rename(project.folder.with_name("dog"))
    assert shardmill.build(renamed / "config.yaml")["status"] == status


def test_sources_above_a_linked_project(project, tmp_path):
    (tmp_path / "rows.csv").write_text("n\n1\n")
    project.config({"n": "int64"}, {"format": "csv", "paths": "../rows.csv"})
    (tmp_path / "far" / "away").mkdir(parents=True)
    (link := tmp_path / "far" / "away" / "link").symlink_to(project.folder)
    assert [shardmill.build(link / "config.yaml")["status"] for _ in range(2)] == ["built", "unchanged"]
    assert project.night()["status"] == "unchanged"
    (tmp_path / "rows.csv").write_text("n\n2\n")
    assert shardmill.build(link / "config.yaml")["status"] == "built"
