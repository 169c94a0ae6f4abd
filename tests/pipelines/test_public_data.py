from collections import Counter

import pytest

from shardmill.pipelines.version import build_version
from shardmill.shards.verify import verify_version
from shardmill.spec.loading import load_config
from tests.support import ROOT, example_values, read_with_tensorflow


def test_taxi_gives_the_examples_that_tfx_made(project, public_data):
    taxi = public_data / "tfx-taxi"
    theirs = [example_values(record) for record in read_with_tensorflow(taxi.glob("csv_example_gen/*/*.gz"), "gzip")]
    types = {int: "int64", float: "float32", bytes: "string"}
    features = {name: {"type": types[type(v[0])], "optional": True} for row in theirs for name, v in row.items()}
    features.setdefault("pickup_census_tract", {"type": "int64", "optional": True})
    built = project.build(features, {"format": "csv", "paths": str(taxi / "external" / "csv")}, shuffle=True)
    ours, theirs = (Counter(str(sorted(row.items())) for row in rows) for rows in (built.examples(), theirs))
    assert ours.total() == theirs.total() == 15_000
    assert (ours - theirs).total() == 1  # TFX's own copy differs from its CSV in one row.


def test_grocery_photos_from_folders_and_from_a_list(project, public_data):
    photos = public_data / "grocery-photos"
    built = project.build({"image": "image", "label": "label"}, {"format": "images", "paths": str(photos / "val")})
    classes = built.manifest["features"]["label"]["classes"]
    found = Counter((row["image"][0], classes[row["label"][0]]) for row in built.examples())
    assert (len(classes), found.total()) == (60, 296)
    assert found == Counter((path.read_bytes(), path.parent.name) for path in photos.rglob("*.jpg"))

    source = {"format": "csv", "paths": str(photos / "val.txt"), "columns": ["image", "fine", "coarse"]}
    built = project.build({"image": "image", "fine": "int64", "coarse": "int64"}, source)
    rows = [line.split(", ") for line in (photos / "val.txt").read_text().splitlines()]
    assert built.examples() == [
        {"image": [(photos / path).read_bytes()], "fine": [int(fine)], "coarse": [int(coarse)]}
        for path, fine, coarse in rows
    ]


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_each_example_config_builds_and_verifies(tmp_path, path):
    version = build_version(load_config(path, {"output": str(tmp_path)}))
    assert version.manifest.rows_read > version.manifest.rejected == 0
    assert verify_version(version) == []
