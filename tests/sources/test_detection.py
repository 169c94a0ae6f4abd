"""COCO, VOC and YOLO sources, and what `init` makes of them."""

import contextlib
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from shardmill.errors import DataError
from shardmill.inference.detection.proposal import find_detection_set
from shardmill.inference.render import infer_config
from shardmill.pipelines import dataflow
from shardmill.spec.loading import load_config
from shardmill.storage.globbing import Walker
from tests.archiving import link, tarred
from tests.support import TINY, image_file, init_and_build, noise, slow

pytestmark = pytest.mark.filterwarnings("ignore:Left out")

CLASSES, IDS = ["zebra", "no", "ant"], [2, 7, 90]
PHOTOS = {  # Each box is a class, and edges from 0, in a photo of 64 by 48.
    "train": {"a": [(0, 0, 0, 64, 48), (2, 10, 5, 31, 22)], "b": [], "c.1": [(1, 63, 47, 64, 48)]},
    "val": {"d": [(2, 3, 4, 20, 40)]},
}
PHOTO = image_file(noise(48, 64, 3), "JPEG")
FEATURES = {"image": "image", "boxes": "boxes", "classes": {"type": "label", "shape": [None]}, "path": "string"}
COCO = {"format": "coco", "paths": "coco.json", "images": "images"}
VOC = {"format": "voc", "paths": "labels", "images": "images"}
YOLO = {"format": "yolo", "paths": "labels", "images": "images", "names": CLASSES}


def coco(photos):
    images = [{"id": 10 * n, "file_name": f"{name}.jpg", "width": 64, "height": 48} for n, name in enumerate(photos)]
    annotations = [
        {"id": 10 * n + k, "image_id": 10 * n, "category_id": IDS[c], "bbox": [x, y, right - x, bottom - y]}
        | {"iscrowd": k, "area": 1.5 + x, "segmentation": {"counts": [[1], 2], "bbox": 0}}
        for n, boxes in enumerate(photos.values())
        for k, (c, x, y, right, bottom) in enumerate(boxes)
    ]
    categories = [{"id": number, "name": name} for number, name in zip(IDS, CLASSES, strict=True)]
    return {"annotations": annotations, "images": images, "categories": categories[::-1]}


def voc(boxes, width=64, height=48):
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    part = f"<part><name>head</name>{corners.format(2, 2, 3, 3)}</part>"
    objects = "".join(
        f"<object>{part}<name>{CLASSES[c]}</name><difficult>{k}</difficult>"
        f"{corners.format(x + 1, y + 1, *end)}</object>\n"
        for k, (c, x, y, *end) in enumerate(boxes)
    )
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation><filename>old.jpg</filename>{size}\n{objects}</annotation>"


def yolo(boxes):
    lines = ((c, (x + r) / 128, (y + b) / 96, (r - x) / 64, (b - y) / 48) for c, x, y, r, b in boxes)
    return "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*line) for line in lines)


LAYOUTS = {
    "coco": ("{split}2017", "annotations/instances_{split}2017.json"),
    "coco of Roboflow": ("{split}", "{split}/_annotations.coco.json"),
    "voc": ("VOC2012/JPEGImages", "VOC2012/Annotations/{name}.xml"),
    "voc of Roboflow": ("{split}", "{split}/{name}.xml"),
    "yolo": ("images/{split}", "labels/{split}/{name}.txt"),
    "yolo of Roboflow": ("{split}/images", "{split}/labels/{name}.txt"),
    "yolo with lists": ("images/all", "labels/all/{name}.txt"),
    "yolo with classes.txt": ("{split}", "{split}/{name}.txt"),
}


def download(project, layout):
    images, annotations = LAYOUTS[layout]
    files = {}
    for split, photos in PHOTOS.items():
        for name, boxes in photos.items():
            files[f"{images.format(split=split)}/{name}.jpg"] = PHOTO
            text = {"coc": json.dumps(coco(photos)), "voc": voc(boxes), "yol": yolo(boxes)}[layout[:3]]
            if text:
                files[annotations.format(split=split, name=name)] = text
        if layout == "coco":
            files[f"annotations/person_keypoints_{split}2017.json"] = text
            files[f"annotations/captions_{split}2017.json"] = json.dumps({"images": coco(photos)["images"]})
        elif layout == "voc":
            files[f"VOC2012/ImageSets/Main/{split}.txt"] = "\r\n".join(photos)
            files |= {f"VOC2012/SegmentationClass/{name}.png": image_file(noise(48, 64)) for name in photos}
        elif layout == "yolo with lists":
            files[f"{split}.txt"] = "".join(f"/home/someone/set/images/all/{name}.jpg\n" for name in photos)
    entry = {"yolo": "images/{}", "yolo of Roboflow": "../{}/images", "yolo with lists": "{}.txt"}.get(layout)
    if entry:
        splits = "".join(f"{split}: {entry.format(split)}\n" for split in PHOTOS)
        files["data.yaml"] = f"path: ../datasets/set\n{splits}test:\nnames: [zebra, no, ant]\n"
    elif layout.startswith("yolo"):
        files["train/classes.txt"] = "\n".join(CLASSES)
    for name, content in files.items():
        project.write(f"set/{name}", content)


def check_set(built, classes):
    assert built.manifest["features"]["classes"]["classes"] == classes
    for split, photos in zip(["train", "validation"], PHOTOS.values(), strict=True):
        for example, (name, boxes) in zip(built.examples(split), photos.items(), strict=True):
            assert example["path"][0].endswith(f"{name}.jpg".encode())
            assert example["image"] == [PHOTO]
            assert example.get("boxes", []) == pytest.approx([edge for box in boxes for edge in box[1:]], abs=1e-3)
            assert [classes[number] for number in example.get("classes", [])] == [CLASSES[box[0]] for box in boxes]


@pytest.mark.parametrize("layout", [layout if layout in ("voc", "yolo") else slow(layout) for layout in LAYOUTS])
def test_every_layout_gives_the_same_boxes(project, layout):
    download(project, layout)
    check_set(init_and_build(project, "set")[0], sorted(CLASSES) if "voc" in layout else CLASSES)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_init_finds_the_splits_of_every_layout(project, layout):
    download(project, layout)
    found = find_detection_set([str(project.folder / "set")], Walker())
    assert [(source["format"], source["split"]) for source in found.sources] == [
        (layout.split()[0], split) for split in ("train", "validation")
    ]
    assert (found.table.rows, found.table.unreadable) == (4, 0)


def test_init_finds_the_images_of_yolo_labels_that_are_given_alone(project):
    download(project, "yolo")
    [source] = find_detection_set([str(project.folder / "set/labels/train")], Walker()).sources
    assert (source["format"], source["images"]) == ("yolo", str(project.folder / "set/images/train"))


def test_yolo_labels_beside_their_images_in_a_tar_are_no_webdataset(project):
    files = {f"{name}.{kind}": PHOTO if kind == "jpg" else "0 .5 .5 .1 .1" for name in "ab" for kind in ("jpg", "txt")}
    with pytest.warns(UserWarning, match="names the classes"):
        assert "format: yolo" in infer_config([str(project.write("set.tar", tarred(files)))])


@pytest.mark.parametrize(
    ("layout", "member"),
    [
        ("coco", "train2017/a.jpg"),
        ("voc", "VOC2012/Annotations/a.xml"),
        slow("voc", "VOC2012/JPEGImages/a.jpg"),
        ("yolo", "labels/train/a.txt"),
        slow("yolo", "images/train/a.jpg"),
    ],
)
def test_a_member_that_cannot_be_read_costs_only_its_row(project, layout, member):
    download(project, layout)
    top = project.folder / "set"
    files = {str(path.relative_to(top)): path.read_bytes() for path in top.rglob("*") if path.is_file()}
    del files[member]
    path = project.write("set.tar", tarred(files | {link(member): ""}))
    with warnings.catch_warnings(action="ignore"):
        config = infer_config([str(path)])  # It opens no images, so it foresees only an annotation's reject.
    project.write("config.yaml", config if "max_rejects" in config else f"{config}max_rejects: 1\n")
    built = project.run()
    assert built.manifest["rows_read"] == 4
    assert ["is a link" in reject["reason"] for reject in built.rejects] == [True]


@pytest.mark.parametrize("layout", [slow("coco"), slow("voc"), "yolo"])
def test_a_zip_gives_the_same_boxes(project, layout):
    download(project, layout)
    shutil.make_archive(project.folder / "set", "zip", project.folder, "set")
    shutil.rmtree(project.folder / "set")
    check_set(init_and_build(project, "set.zip")[0], sorted(CLASSES) if layout == "voc" else CLASSES)


def test_coco_agrees_with_pycocotools(project):
    from pycocotools.coco import COCO

    download(project, "coco")
    path = project.folder / "set/annotations/instances_train2017.json"
    built, theirs = init_and_build(project, path)[0], COCO(path)
    for example, image_id in zip(built.examples(), theirs.getImgIds(), strict=True):
        found = theirs.loadAnns(theirs.getAnnIds(image_id))
        corners = np.reshape(example.get("boxes", []), (-1, 2, 2))
        assert np.hstack([corners[:, 0], corners[:, 1] - corners[:, 0]]).tolist() == [item["bbox"] for item in found]
        assert example["image_id"] == [image_id]
        assert example.get("crowd", []) == [item["iscrowd"] for item in found]
        assert example.get("area", []) == [item["area"] for item in found]
        assert [sorted(theirs.getCatIds())[n] for n in example.get("classes", [])] == [i["category_id"] for i in found]


def rejects(project, source, images, features=FEATURES):
    for name in images:
        project.write(f"images/{name}.jpg", PHOTO)
    built = project.build(features, source, max_rejects=20, tuning=TINY)
    return built, [(item["source"], item.get("line"), item["reason"], item.get("value")) for item in built.rejects]


def test_every_coco_annotation_is_accounted_for(project):
    data = coco({name: [(0, 1, 1, 9, 9)] for name in "abcdef"})
    data["annotations"][1]["bbox"] = [1, 2, 3]
    data["annotations"][2]["category_id"] = 5
    data["annotations"][3]["image_id"] = 99
    data["images"][4]["width"] = 128
    project.write("coco.json", json.dumps(data).replace('{"id"', '\n{"id"'))
    built, found = rejects(project, COCO, "abcde")
    assert built.column("path") == [b"a.jpg", b"d.jpg"]
    assert found[0][3].startswith("annotations[1]")
    assert [item[1:] for item in found[1:]] == [
        (4, "has an annotation whose `category_id` is not in `categories`", "annotations[2]: 5"),
        (12, "states another size than its image has", "128x48, and the image is 64x48"),
        (13, "names a file that is not there", "f.jpg"),
        (5, "is an annotation whose `image_id` is not in `images`", "annotations[3]: 99"),
    ]


def test_a_cut_coco_file_names_the_place(project):
    project.write("coco.json", json.dumps(coco(PHOTOS["train"]))[:200])
    with pytest.raises(DataError, match=r"coco.json:1:\d+: "):
        rejects(project, COCO, "a")


def test_bad_voc_files_are_rejected_at_their_lines(project):
    good = voc([(0, 1, 1, 9, 9)])
    entity = '<!DOCTYPE annotation [<!ENTITY e "zebra">]>' + good.replace("zebra", "&e;")
    texts = [good.replace("<xmin>2", "<xmin>0"), entity, good[:-3], good.replace("<xmax>9", "<xmax>9,5"), good]
    for name, text in zip("abcde", texts, strict=True):
        project.write(f"labels/{name}.xml", text)
    built, found = rejects(project, VOC, "abcd")
    assert built.examples()[0]["boxes"] == [0, 1, 9, 9]
    assert [item[:3] for item in found] == [
        ("labels/b.xml", 1, "has an XML entity, and those are not read"),
        ("labels/c.xml", 3, "is not valid XML"),
        ("labels/d.xml", 2, "has an object whose <xmax> is not a number"),
        ("labels/e.xml", None, "names a file that is not there"),
    ]


def test_bad_yolo_files_are_rejected_at_their_lines(project):
    lines = ["1 .25 .25 .75 .25 .5 .5", "3 .5 .5 .1 .1", "0 .5 .5 .1 .1 .9", "0 20 20 9 9", "0 .5 .5 .1 .1"]
    for name, line in zip("abcde", lines, strict=True):
        project.write(f"labels/{name}.txt", f"\ufeff\r\n{line}\r\n")
    built, found = rejects(project, YOLO, "abcd")
    assert built.examples()[0]["boxes"] == [16, 12, 48, 24]
    assert [item[:3] for item in found] == [
        ("labels/b.txt", 2, "has a class id that is not in `names`"),
        ("labels/c.txt", 2, "has a line that is neither a box nor a polygon"),
        ("labels/d.txt", 2, "has a box in pixels, and not from 0 to 1"),
        ("labels/e.txt", None, "has no image of the same name"),
    ]


def test_an_image_whose_labels_are_left_out_is_not_taken_to_have_no_boxes(project):
    for name in "ab":
        project.write(f"labels/{name}.txt", "0 .5 .5 .1 .1")
    assert rejects(project, YOLO | {"paths": "labels/a*"}, "abc")[0].column("path") == [b"a.jpg", b"c.jpg"]


@pytest.mark.parametrize(("exif", "kept", "when"), [("apply", b"b.jpg", "before"), slow("ignore", b"a.jpg", "after")])
def test_a_stated_size_shows_on_which_side_of_a_rotation_boxes_were_drawn(project, exif, kept, when):
    tags = Image.Exif()
    tags[274] = 6
    for name, size in {"a": (64, 48), "b": (48, 64)}.items():
        project.write(f"images/{name}.jpg", image_file(noise(48, 64, 3), "JPEG", exif=tags))
        project.write(f"labels/{name}.xml", voc([(0, 1, 1, 9, 9)], *size))
    built, found = rejects(project, VOC, "", FEATURES | {"image": {"type": "image", "exif": exif}})
    assert built.column("path") == [kept]
    assert [item[2] for item in found] == [f"states the size that its image has {when} its EXIF rotation"]


def is_noticed(project, name, content):
    before = project.latest.folder
    project.write(name, content)
    project.night()
    return project.latest.folder != before


def test_a_night_notices_yolo_images_and_names(project):
    project.write("labels/a.txt", "0 .5 .5 .1 .1")
    project.write("data.yaml", "names: [cat]")
    project.write("images/a.jpg", PHOTO)
    project.config(FEATURES, YOLO | {"names": "data.yaml"})
    project.night()
    assert not is_noticed(project, "images/a.jpg", PHOTO)
    assert is_noticed(project, "images/unlabelled.jpg", PHOTO)
    assert is_noticed(project, "images/a.jpg", image_file(noise(48, 64, 3, seed=1), "JPEG"))
    assert is_noticed(project, "data.yaml", "names: [dog]")


def test_a_night_notices_that_a_rejected_coco_image_was_replaced(project):
    project.write("coco.json", json.dumps(coco({name: [(0, 1, 1, 9, 9)] for name in "ab"})))
    project.write("images/a.jpg", PHOTO)
    project.write("images/b.jpg", image_file(noise(24, 32, 3), "JPEG"))
    project.config(FEATURES, COCO, max_rejects=1)
    project.night()
    assert not is_noticed(project, "images/a.jpg", PHOTO)
    assert is_noticed(project, "images/b.jpg", PHOTO)
    assert project.latest.rejects == []


def test_init_says_what_it_cannot_tell(project):
    project.write("set/labels/a.txt", "1 .5 .5 .1 .1")
    project.write("set/images/a.jpg", PHOTO)
    project.write("alone/deep/coco.json", json.dumps(coco(PHOTOS["train"])))
    with contextlib.chdir(project.folder):
        with pytest.warns(UserWarning, match="No data.yaml or classes.txt names the classes"):
            assert yaml.safe_load(infer_config(["set"]))["sources"][0]["names"] == ["0", "1"]
        with pytest.raises(DataError, match="its images were not found"):
            infer_config(["alone"])


def test_init_says_which_voc_files_it_leaves_out(project):
    download(project, "voc")
    project.write("set/VOC2012/ImageSets/Main/train.txt", "a\nb\n")
    project.write("set/VOC2012/ImageSets/Main/test.txt", "d\n")
    with contextlib.chdir(project.folder):
        config = infer_config(["set"])
    assert [source["split"] for source in yaml.safe_load(config)["sources"]] == ["train", "validation"]
    assert "Annotations/c.1.xml: in no split" in config
    assert "test.txt as test: an earlier source has 1 of its images" in config


def test_captions_alone_are_no_detection_set(project):
    path = project.write("captions.json", json.dumps({"images": coco(PHOTOS["val"])["images"], "annotations": []}))
    assert find_detection_set([str(path)], Walker()) is None


def test_the_official_zips_of_coco_need_no_unpacking(project):
    download(project, "coco")
    for name in ("annotations", "train2017", "val2017"):
        shutil.make_archive(project.folder / "zips" / name, "zip", project.folder / "set", name)
    check_set(init_and_build(project, "zips")[0], CLASSES)


@pytest.mark.parametrize("layout", [slow("coco"), "yolo"])
def test_chunks_do_not_change_the_result(project, layout):
    download(project, layout)
    built = init_and_build(project, "set")[0]
    shards, sources = built.shards(), built.manifest["sources"]
    shutil.rmtree(project.output)
    again = project.run(tuning=TINY)
    assert (again.shards(), again.manifest["sources"]) == (shards, sources)


@pytest.mark.parametrize("kind", ["json", slow("xml"), "txt"])
def test_init_foresees_clipped_and_rejected_boxes(project, kind):
    photos = {"a": [(0, 50, 8, 70, 24)], "b": [(0, 8, 8, 8, 24)]}
    for name, boxes in photos.items():
        project.write(f"set/{name}.jpg", PHOTO)
        text = {"json": json.dumps(coco(photos)), "xml": voc(boxes), "txt": yolo(boxes)}[kind]
        project.write(f"set/{'all' if kind == 'json' else name}.{kind}", text)
    with contextlib.chdir(project.folder), pytest.warns(UserWarning) as warned:
        project.write("config.yaml", infer_config(["set"]))
    assert "1 row cannot be read" in str(warned[-1].message)
    built = project.run()
    assert [example["boxes"] for example in built.examples()] == [pytest.approx([50, 8, 64, 24], abs=1e-3)]
    assert len(built.rejects) == 1


def test_dataflow_is_told_of_every_path(project):
    config = load_config(project.config(FEATURES, YOLO | {"names": "data.yaml", "image_list": "train.txt"}))
    paths = [Path(path).name for key, path in dataflow._places(config) if key == "sources[0]"]
    assert sorted(paths) == ["data.yaml", "images", "labels", "train.txt"]
