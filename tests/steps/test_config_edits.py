"""Any edit of a config that changes what a build gives also makes the next night build."""

import copy
import random
import shutil

import pytest
import yaml

import shardmill
from shardmill import ConfigError, ShardmillError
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
    "max_rejects": 1,
    "seed": 3,
    "shards": 2,
    "output": "out",
}
AT_THEIR_DEFAULTS = {"splits": {"train": 1}, "shuffle": True, "compression": "none", "keep": 3, "reuse": True}
DATE = "2026-03-02"


def places(value, above=()):
    yield above, value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*above, key))


def edited(place, replacement):
    """With None, the key is removed."""
    config = holder = copy.deepcopy(CONFIG)
    for key in place[:-1]:
        holder = holder[key]
    if replacement is None:
        del holder[place[-1]]
    else:
        holder[place[-1]] = replacement
    return config


def edits(seed):
    """Every reordering and every added default, and a sample of the other changes."""
    always = [((key,), value) for key, value in AT_THEIR_DEFAULTS.items()]
    others = []
    for place, value in places(CONFIG):
        if place in ((), ("output",), ("name",)):
            continue
        others.append((place, None))
        if isinstance(value, dict) and place[-1] in ("layout", "features"):
            always.append((place, dict(reversed(value.items()))))
        elif isinstance(value, list):
            always.append((place, value[::-1]))
        elif isinstance(value, int):
            always.append((place, value - 1))
    return always + random.Random(seed).sample(others, 20)


def outcome(path, output):
    try:
        files = Built(shardmill.build(path, output=output, date=DATE, workers=1)["path"]).files()
    except ShardmillError as error:
        files = str(error)
    shutil.rmtree(output, ignore_errors=True)
    return files


def test_an_edit_that_changes_the_result_is_never_skipped(project, tmp_path):
    project.write("a.bin", bytes([1, 2, 3, 1]))
    project.write("b.bin", bytes([2, 3]))
    project.write("2026-03-01.csv", "n,kind\n")
    project.write("2026-03-02.csv", "n,kind\n,1\n90,2\n91,3\n")
    project.write("c.txt", "4/1\n5/2\n6/3\n")
    path = project.write("config.yaml", yaml.safe_dump(CONFIG, sort_keys=False))
    original = Built(project.night(date=DATE)["path"]).files()
    skipped = []
    for place, replacement in edits(seed=0):
        project.write("config.yaml", yaml.safe_dump(edited(place, replacement), sort_keys=False))
        try:
            status = project.night(date=DATE, dry_run=True)["status"]
        except ConfigError:
            continue
        if status == "unchanged":
            skipped.append(place)
            assert outcome(path, tmp_path / "afresh") == original, (place, replacement)
    assert ("keep",) in skipped
    assert ("splits",) not in skipped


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
