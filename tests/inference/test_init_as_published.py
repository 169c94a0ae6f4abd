"""Tables and annotated images as they are published. What `init` proposes must build, and be right."""

import contextlib
import json

import pytest
import yaml

from shardmill import DataError
from shardmill.inference.render import infer_config
from tests.support import image_file, init_and_build, noise

pytestmark = pytest.mark.filterwarnings("ignore:(Skipped|Left out|Each file)")
PHOTO = image_file(noise(16, 32, 3), "JPEG")
MESSAGES = [f"see you at {n}" for n in range(300)] + ['"Soon" was then', '"Never mind', "ok", '"Fine"']


@pytest.mark.parametrize(
    ("name", "content", "column", "values", "options"),
    [
        (
            "movies.dat",
            "1::Up: A Tale, The::9\n2::Heat::7\n",
            "column2",
            [b"Up: A Tale, The", b"Heat"],
            {"delimiter": "::"},
        ),
        ("housing.data", " 0.5  18.00   2\n11.5   0.00  24\n", "column3", [2, 24], {"delimiter": "whitespace"}),
        (
            "a.csv",
            "Prices\n\nn;p\n1;2,5\n2;3,25\n",
            "p",
            [2.5, 3.25],
            {"delimiter": ";", "decimal": ",", "skip_rows": 2},
        ),
        ("r.tsv", '"dose"\t"yield"\n"1"\t10\t55\n"2"\t20\t61\n', "dose", [10, 20], {"skip_rows": 1}),
        ("r.txt", '"dose" "yield"\n"1" 10 55\n"2" 20 61\n', "yield", [55, 61], {"delimiter": " "}),
        ("a.csv", "n,p\n1,1012.5\n2,1e3\n", "p", [1012.5, 1000], {}),
        ("a.csv", "n,code\n1,1012\n2,1e3\n", "code", [b"1012", b"1e3"], {}),
        ("a.csv", "n,alley\nNA,NA\n2,paved\n", "alley", [None, b"paved"], {}),
        ("a.csv", "n,country\n1,NA\n2,DE\n", "country", [b"NA", b"DE"], {}),
        ("a.jsonl", '{"id": 1, "user": {"id": "u1"}}\n', "id", [1], {}),
        (
            "sms",
            "".join(f"ham\t{text}\n" for text in MESSAGES),
            "column2",
            [*map(str.encode, MESSAGES)],
            {"quote": "none"},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 15 else "",
)
def test_a_table(project, name, content, column, values, options):
    project.write(name, content)
    built, config = init_and_build(project, name)
    assert [example.get(column, [None])[0] for example in built.examples()] == values
    assert yaml.safe_load(config)["sources"][0].items() >= options.items()


def test_a_damaged_row_is_allowed_for_and_costs_no_other_its_quotes(project):
    project.write("a.csv", 'n,text\n1,"a"\n2,"b" c\n3,"d"\n')
    with contextlib.chdir(project.folder), pytest.warns(UserWarning, match="1 row cannot be read"):
        project.write("config.yaml", infer_config(["a.csv"]) + "shuffle: false\n")
    assert project.run().column("text") == [b"a", b"d"]


def test_an_object_whose_keys_are_data_is_left_out(project):
    project.write("a.jsonl", "".join(json.dumps({"n": n, "ratings": {f"item{n}": 4}}) + "\n" for n in range(3000)))
    built, config = init_and_build(project, "a.jsonl")
    assert (list(built.manifest["features"]), "ratings is left out: it has over 1,000 keys" in config) == (["n"], True)


def test_short_reviews_are_files_and_an_unlabelled_split_is_kept(project):
    for name in ("train/pos/1", "train/pos/2", "train/neg/3", "train/neg/4"):
        project.write(f"reviews/{name}.txt", "A title\nand its text.\n")
    assert init_and_build(project, "reviews")[0].column("label") == [1, 1, 0, 0][::-1]
    for name in ("train/cat/1", "train/dog/2", "test/3"):
        project.write(f"photos/{name}.jpg", PHOTO)
    built, _ = init_and_build(project, "photos")
    assert (built.manifest["features"]["label"]["classes"], list(built.examples("test")[0])) == (
        ["cat", "dog"],
        ["image"],
    )


def counts(built):
    return {name: split["records"] for name, split in built.manifest["splits"].items()}


def test_cvats_voc_has_its_own_lists_folders_and_first_pixel(project):
    box = "<bndbox><xmin>{}</xmin><ymin>2</ymin><xmax>12</xmax><ymax>10</ymax></bndbox>"
    for subset, names in {"Train": ["day/a", "night/b"], "Validation": ["day/c"]}.items():
        project.write(f"set/ImageSets/Main/{subset}.txt", "\n".join(names))
        for left, name in enumerate(names):
            project.write(f"set/JPEGImages/{name}.jpg", PHOTO)
            thing = f"<object><name>cat</name>{box.format(left)}</object>"
            project.write(f"set/Annotations/{name}.xml", f"<annotation>{thing}</annotation>")
    built, _ = init_and_build(project, "set")
    assert counts(built) == {"train": 2, "validation": 1}
    assert [example["boxes"] for example in built.examples()] == [[0, 2, 12, 10], [1, 2, 12, 10]]


def test_darknets_lists_a_repeated_name_and_visible_keypoints(project):
    for subset, names in {"train": "ab", "valid": "c"}.items():
        project.write(f"set/{subset}.txt", "".join(f"data/obj/{name}.jpg\n" for name in names))
        for name in names:
            project.write(f"set/obj/{name}.jpg", PHOTO)
            project.write(f"set/obj/{name}.txt", "3 0.5 0.5 0.25 0.5 0.45 0.4 2 0.55 0.6 1\n")
    project.write("set/obj.names", "cat\nunused\nunused\ndog\n")
    built, _ = init_and_build(project, "set")
    assert counts(built) == {"train": 2, "validation": 1}
    assert (built.examples()[0]["classes"], built.examples()[0]["boxes"]) == ([3], [12, 4, 20, 12])


def test_a_line_that_may_be_a_pose_needs_a_key(project):
    project.write("images/a.jpg", PHOTO)
    project.write("labels/a.txt", "0 0.5 0.5 0.25 0.25 0.45 0.45 0.55 0.55\n")
    source, features = {"format": "yolo", "paths": "labels", "images": "images", "names": ["hand"]}, {"image": "image"}
    features["boxes"] = "boxes"
    with pytest.raises(DataError, match=r"`polygons: true`.*kpt_shape"):
        project.build(features, source)
    assert project.build(features, source | {"kpt_shape": [2, 2]}).examples()[0]["boxes"] == [12, 6, 20, 10]
    assert project.build(features, source | {"polygons": True}).examples()[0]["boxes"][:2] == [8, 4]


@pytest.mark.parametrize(("top", "keys"), [(20, {}), (2, {"stated_size": "stored"})])
def test_label_studios_names_and_turned_photos(project, top, keys):
    turn = b"Exif\0\0II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0\0\0\0\0"
    project.write("images/a.jpg", image_file(noise(16, 32, 3), "JPEG", exif=turn))
    images = [{"id": 0, "file_name": "../../studio/upload/4/a.jpg", "width": 32, "height": 16}]
    boxes = [{"image_id": 0, "category_id": 0, "bbox": [2, top, 12, 10]}]
    project.write(
        "a.json", json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 0, "name": "x"}]})
    )
    source = {"format": "coco", "paths": "a.json", "images": "images"} | keys
    assert project.build({"image": "image", "boxes": "boxes"}, source).examples()[0]["boxes"] == [2, top, 14, top + 10]


@pytest.mark.parametrize(
    ("name", "content", "tool"),
    [
        ("a.json", '{"shapes": [{"label": "cat", "shape_type": "rectangle"}], "imagePath": "a.jpg"}', "LabelMe"),
        ("annotations.xml", '<annotations><version>1.1</version><image id="0" name="a.jpg"/></annotations>', "CVAT"),
    ],
)
def test_a_tools_own_format_is_not_taken_for_images_alone(project, name, content, tool):
    for path, data in {name: content, "a.jpg": PHOTO, "b.jpg": PHOTO}.items():
        project.write(f"set/{path}", data)
    with pytest.raises(DataError, match=f"{tool}'s own format. Export it as COCO"):
        init_and_build(project, "set")
