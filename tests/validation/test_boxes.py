"""Boxes, from a source's cells to what the reader gives."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

import shardmill
from shardmill import ConfigError, DataError
from shardmill.spec.loading import load_config
from tests.support import SHARED_DATA, TINY, image_file, invoke, listed, skip_without, slow

JSONL = {"format": "jsonl", "paths": "data.jsonl"}
XYXY = {"type": "boxes", "source_box_format": "xyxy"}
CLASSES = {"type": "label", "shape": [None], "same_length_as": "boxes"}
COLOURS = [(255, 0, 0), (0, 255, 0)]
PHOTOS = [
    ((120, 200), [[20, 10, 80, 50], [120, 70, 200, 120]]),
    ((240, 90), [[0, 100, 45, 220]]),
    ((30, 40), [[10, 5, 30, 20]]),
    ((64, 64), []),
]
"""The (height, width) of each, and the corners of its patches."""

WRITTEN = {"xyxy": [20, 10, 80, 50], "xywh": [20, 10, 60, 40], "cxcywh": [50, 30, 60, 40], "yxyx": [10, 20, 50, 80]}
"""One box in an image 100 high and 200 wide."""


def spelled(box_format, normalized):
    sides = [100, 200, 100, 200] if box_format == "yxyx" else [200, 100, 200, 100]
    return (np.array(WRITTEN[box_format]) / (sides if normalized else 1)).tolist()


def write_rows(project, rows):
    project.write("blank.png", image_file(np.zeros((100, 200, 3), np.uint8)))
    project.write("data.jsonl", "".join(json.dumps({"image": "blank.png"} | row) + "\n" for row in rows))


def write_photos(project):
    rows = []
    for number, (size, patches) in enumerate(PHOTOS):
        pixels = np.zeros((*size, 3), np.uint8)
        for colour, (left, top, right, bottom) in zip(COLOURS, patches, strict=False):
            pixels[top:bottom, left:right] = colour
        project.write(f"{number}.png", image_file(pixels))
        project.write(f"{number}.mask.png", image_file(pixels[..., 0] // 255))
        classes = ["red", "green"][: len(patches)]
        rows.append({"image": f"{number}.png", "mask": f"{number}.mask.png", "boxes": patches, "classes": classes})
    write_rows(project, rows)


def outline(flags):
    rows, columns = np.nonzero(flags)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(
    ("image", "sizes"),
    [
        slow({}, [size for size, _ in PHOTOS]),
        ({"resize": [70, 50]}, [(70, 50)] * 4),
        slow({"resize": {"shorter": 45}}, [(45, 75), (120, 45), (30, 40), (45, 45)]),
        ({"resize": {"longer": 100}, "encoding": "raw"}, [(60, 100), (100, 38), (30, 40), (64, 64)]),
        slow(
            {"resize": {"shorter": 60, "longer": 120}, "encoding": "jpeg"}, [(60, 100), (120, 45), (30, 40), (60, 60)]
        ),
    ],
)
def test_a_box_still_covers_its_patch_after_resize_and_image_size(project, image, sizes):
    write_photos(project)
    stored = {"boxes": XYXY, "swapped": XYXY | {"column": "boxes", "box_format": "yxyx"}}
    stored["shares"] = XYXY | {"column": "boxes", "normalized": True}
    project.build({**stored, "image": {"type": "image"} | image, "mask": "mask"}, JSONL, tuning=TINY)
    invoke("verify", project.output)
    for image_size in (None, (96, 36)):
        records = list(shardmill.load(project.output, image_size=image_size))
        assert [record["image"].shape[:2] for record in records] == ([image_size] * 4 if image_size else sizes)
        assert [record["boxes"].shape for record in records] == [(2, 4), (1, 4), (1, 4), (0, 4)]
        for record in records:
            height, width = record["mask"].shape
            assert (height, width) == record["image"].shape[:2] and record["boxes"].dtype == np.float32
            for channel, box in enumerate(record["boxes"]):
                assert np.abs(box - outline(record["image"][..., channel] > 127)).max() <= 1
            np.testing.assert_allclose(record["swapped"][:, [1, 0, 3, 2]], record["boxes"], rtol=1e-6)
            np.testing.assert_allclose(record["shares"] * [width, height, width, height], record["boxes"], rtol=1e-6)
    without_image = shardmill.load(project.output, features=["mask", "boxes"], image_size=(96, 36))
    assert [record["boxes"] for record in listed(without_image)] == [record["boxes"].tolist() for record in records]


def test_every_format_converts_to_every_other(project):
    ways = {f"{name}_{normalized}": (name, normalized) for name in WRITTEN for normalized in (False, True)}
    write_rows(project, [{column: [spelled(*way)] for column, way in ways.items()}])
    features = {
        f"{source} to {target}": {"type": "boxes", "column": source}
        | dict(zip(["source_box_format", "source_normalized"], ways[source], strict=True))
        | dict(zip(["box_format", "normalized"], ways[target], strict=True))
        for source in ways
        for target in ways
    }
    [example] = project.build({"image": "image", **features}, JSONL).examples()
    for name in features:
        assert example[name] == np.float32(spelled(*ways[name.partition(" to ")[2]])).tolist(), name


@pytest.mark.parametrize("optional", [False, True])
def test_four_empty_columns_are_no_box(project, optional):
    write_rows(project, [])
    project.write("data.csv", "image,x1,y1,x2,y2\nblank.png,,,,\nblank.png,1,2,,\nblank.png,1,2,3,4\n")
    built = project.build(
        {"image": "image", "boxes": XYXY | {"column": ["x1..y2"], "optional": optional}}, max_rejects=1
    )
    assert [example.get("boxes") for example in built.examples()] == [None if optional else [], [1, 2, 3, 4]]
    assert [reject["reason"] for reject in built.rejects] == ["has a missing value among its others"]


def test_boxes_from_text_cells_columns_and_sql(project):
    write_rows(project, [])
    project.write("data.csv", 'image,boxes,x,y,w,h\nblank.png,"[[1,2,3,4],[5,6,7,8]]",1,2,3,4\nblank.png,,5,6,7,8\n')
    stacked = {"type": "boxes", "column": ["x", "y", "w", "h"], "source_box_format": "xywh"}
    computed = XYXY | {"sql": "[[x, 0, x + 2, 9]]"}
    features = {"image": "image", "boxes": XYXY, "stacked": stacked, "x": "int64", "computed": computed}
    examples = project.build(features).examples()
    assert [example["boxes"] for example in examples] == [[1, 2, 3, 4, 5, 6, 7, 8], []]
    assert [example["stacked"] for example in examples] == [[1, 2, 4, 6], [5, 6, 12, 14]]
    assert [example["computed"] for example in examples] == [[1, 0, 3, 9], [5, 0, 7, 9]]


FAULTY = [
    {"boxes": [[0, 0, 200.01, 100]]},
    {"boxes": [[-1, 0, 10, 100.6]]},
    {"boxes": [[1, 1, 2, 2], [150, -20, 230, 50]]},
    {"boxes": [[10, 10, 10, 20]]},
    {"boxes": [[30, 30, 10, 10]]},
    {"boxes": [[200, 0, 220, 10]]},
    {"boxes": [[1, 2, 3]]},
    {"boxes": [[1, 2, None, 4]]},
    {"boxes": "1 2 inf 4"},
    {"boxes": [[1, 2, 3, 4]], "image": "gone.png"},
    {"boxes": [[1, 2, 3, 4]], "image": None},
    {"boxes": [], "image": None},
    {"boxes": [[1, 2, 3, 4]]},
]


@pytest.mark.parametrize("clip", [False, True])
def test_bad_boxes_reject_their_rows_and_clipping_is_counted(project, clip):
    write_rows(project, FAULTY)
    features = {"boxes": XYXY | {"clip": clip}, "image": {"type": "image", "optional": True}}
    built = project.build(features, JSONL, max_rejects=20)
    assert {reject["line"]: reject["reason"] for reject in built.rejects} == {
        **({} if clip else {3: "has a box that is partly outside its image"}),
        4: "has a box with no width or no height",
        5: "has a box with no width or no height",
        6: "has a box that is wholly outside its image",
        7: "does not have the shape [null, 4]",
        8: "has a missing value among its others",
        9: "has a box that is not finite",
        10: "names a file that is not there",
        11: "has boxes, but no image",
    }
    clipped = [[1, 1, 2, 2, 150, 0, 200, 50]] if clip else []
    boxes = [example["boxes"] for example in built.examples()]
    assert boxes == [[0, 0, 200, 100], [0, 0, 10, 100], *clipped, [], [1, 2, 3, 4]]
    [warning] = built.warnings
    assert ("in 2 rows were clipped" if clip else "in 1 row passed their images' edges") in warning
    resized = listed(shardmill.load(project.output, image_size=(50, 50)))
    assert [record["boxes"] for record in resized[-2:]] == [[], [[0.25, 1, 0.75, 2]]]


@pytest.mark.parametrize("exif", ["apply", slow("ignore")])
def test_boxes_are_on_the_upright_photo_unless_exif_is_ignored(project, exif):
    paths = sorted((SHARED_DATA / "exif-orientation").glob("*.jpg"))
    if not paths:
        skip_without("data", "there are no photos with EXIF orientations")
    seen = [ImageOps.exif_transpose(Image.open(path)) if exif == "apply" else Image.open(path) for path in paths]
    drawn = [[photo.width - 600, photo.height - 900, photo.width, photo.height - 300] for photo in seen]
    write_rows(project, [{"image": str(path), "boxes": [box]} for path, box in zip(paths, drawn, strict=True)])
    project.build(
        {"image": {"type": "image", "exif": exif, "resize": {"shorter": 120}}, "boxes": XYXY},
        JSONL,
        limits={"files_under": str(SHARED_DATA)},
    )
    for record, photo, box in zip(shardmill.load(project.output), seen, drawn, strict=True):
        left, top, right, bottom = record["boxes"][0].round().astype(int)
        expected = np.asarray(photo.resize((60, 60), Image.Resampling.BILINEAR, box), float)
        assert np.abs(record["image"][top:bottom, left:right] - expected).mean() < 5


def test_expressions_see_a_list_of_stored_boxes(project):
    write_photos(project)
    features = {
        "widest": {"type": "float32", "sql": "list_max([box[3] - box[1] for box in boxes])", "default": 0},
        "image": {"type": "image", "resize": {"longer": 100}},
        "boxes": XYXY,
    }
    built = project.build(features, JSONL, where="len(boxes) > 0", dedupe=True)
    assert built.column("widest") == [40, 19, 20]
    assert built.manifest["dropped"]["where"] == 1
    assert built.statistics["train"]["features"]["boxes"]["sampled"]["lengths"]["percentiles"][::100] == [1, 2]


def test_boxes_decide_no_split(project):
    write_rows(project, [{"id": number, "boxes": [[0, 0, 1 + number, 5]]} for number in range(40)])
    keys = {"splits": {"train": 0.5, "test": 0.5}, "where": "_draw < 0.8"}
    keys["checks"] = {"allow_spec_change": False}
    plain = project.build({"id": "int64", "image": "image"}, JSONL, **keys).column("id")
    assert project.build({"id": "int64", "image": "image", "boxes": XYXY}, JSONL, **keys).column("id") == plain


def test_boxes_read_alike_everywhere(project):
    import tensorflow as tf

    write_photos(project)
    built = project.build({"image": {"type": "image", "resize": [60, 100]}, "boxes": XYXY, "classes": CLASSES}, JSONL)
    assert built.manifest["features"]["boxes"] == {"type": "boxes", "image": "image", "per_box": ["classes"]}
    data = shardmill.load(project.output)
    boxes = [record["boxes"] for record in listed(data)]
    assert boxes[0] == [[10, 5, 40, 25], [60, 35, 100, 60]]

    assert tf.io.parse_example(built.records(), shardmill.tf_feature_spec(project.output))["boxes"].to_list() == boxes
    assert next(iter(data.batch(4).to_tf_dataset()))["boxes"].to_list() == boxes
    assert [[box.tolist() for box in cell] for cell in data.to_pandas()["boxes"]] == boxes
    assert data.to_pandas()["boxes"][3].shape == (0, 4)
    padded = next(iter(data.padded_batch(4)))["boxes"]
    assert padded.tolist() == [own + [[0] * 4] * (2 - len(own)) for own in boxes]

    rows = [json.loads(line) for line in (project.folder / "data.jsonl").read_text().splitlines()]
    encode = shardmill.encoder(project.output, files_under=project.folder)
    assert [encode.example(row) for row in rows] == built.records()
    alone = shardmill.encoder(project.output, features=["boxes"], files_under=project.folder)
    assert alone.batch(rows)["boxes"].to_list() == boxes
    with pytest.raises(DataError, match="feature 'boxes' has a box that is partly outside"):
        alone(rows[0] | {"boxes": np.array([[0, 0, 500, 5]])})


def sources(*formats):
    own = {"yolo": {"images": "photos", "names": ["cat"]}, "jsonl": {}}
    return [{"format": name, "paths": "labels"} | own.get(name, {"images": "photos"}) for name in formats]


@pytest.mark.parametrize(
    ("format", "implied", "per_box"),
    [
        ("coco", ("xywh", False), ("kind", "crowd", "scores")),
        ("voc", ("xyxy", False), ("kind", "scores")),
        ("yolo", ("cxcywh", True), ("kind", "scores")),
    ],
)
def test_a_detection_source_implies_its_format_and_its_lists(format, implied, per_box):
    features = {"image": "image", "boxes": "boxes", "kind": {"type": "label", "shape": [None], "column": "classes"}}
    features["crowd"] = {"type": "bool", "shape": [None]}
    features["scores"] = {"type": "float32", "shape": [None], "same_length_as": "kind"}
    linked = load_config({"sources": sources(format, format), "features": features}).features
    assert (linked["boxes"].source_box_format, linked["boxes"].source_normalized) == implied
    assert (linked["kind"].same_length_as, linked["boxes"].per_box) == ("boxes", per_box)


@pytest.mark.parametrize(
    ("formats", "features", "message"),
    [
        (["jsonl"], {"boxes": "boxes"}, "features.boxes: say how the source writes a box"),
        (["coco", "yolo"], {"boxes": "boxes"}, "coco has xywh, and yolo has normalized cxcywh"),
        (["coco", "jsonl"], {"boxes": "boxes"}, "set `source_box_format: xywh`"),
        (["coco"], {"boxes": XYXY}, "coco has xywh boxes, so remove `source_box_format`"),
        (["jsonl"], {"boxes": XYXY, "image": "string"}, "need an image to belong to"),
        (["jsonl"], {"boxes": XYXY, "other": "image"}, "say which image the boxes 'boxes' belong to"),
        (["jsonl"], {"boxes": XYXY | {"image": "imag"}}, "is no image feature. Did you mean 'image'"),
        (["jsonl"], {"boxes": XYXY, "image": {"type": "image", "store": False}}, "remove its `store: false`"),
        (["jsonl"], {"boxes": XYXY | {"shape": [4]}}, "Remove `shape`"),
        (["jsonl"], {"boxes": XYXY | {"default": 0}}, "Remove `default`"),
        (["jsonl"], {"boxes": XYXY | {"per_box": ["image"]}}, "the build works out `per_box`"),
        (["jsonl"], {"image": {"type": "image", "resize": {}}}, "image.resize: this is .height, width., .shorter"),
        (["jsonl"], {"image": {"type": "image", "resize": 256}}, "image.resize: this is .height, width., .shorter"),
        (["jsonl"], {"image": {"type": "image", "resize": {"short": 9}}}, "Did you mean 'shorter'"),
        (["jsonl"], {"image": {"type": "image", "resize": {"longer": 0}}}, "image.resize.longer: "),
    ],
)
def test_mistakes_in_the_config(formats, features, message):
    with pytest.raises(ConfigError, match=message):
        load_config({"sources": sources(*formats), "features": {"image": "image"} | features})
