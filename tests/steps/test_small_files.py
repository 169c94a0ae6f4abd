"""Small files are joined into one Block, and nothing in the dataset shows it."""

import gzip
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import DataError
from shardmill.sources.textual import decimals
from shardmill.steps.encode.validator import BlockValidator
from shardmill.steps.read import scanning
from tests.support import image_file, noise


@pytest.fixture
def build_both_ways(project, monkeypatch):
    """Checks a build against one that joins nothing. Gives it, and its number of Blocks."""
    blocks, validate = [], BlockValidator.validate
    monkeypatch.setattr(BlockValidator, "validate", lambda *given: blocks.append(given[1]) or validate(*given))

    def build(features, source, **keys):
        joined = project.build(features, source, lineage=True, max_rejects=20, **keys)
        count = len(blocks)
        monkeypatch.setattr(scanning, "_MOST_GROUPED", 1)
        apart = project.run()
        assert joined.folder != apart.folder
        assert joined.files() == apart.files()
        assert joined.warnings == apart.warnings
        return joined, count

    return build


def places(built):
    return [(reject["source"], reject["line"]) for reject in built.rejects]


def test_csv_files_keep_their_lines_partitions_and_dialects(project, build_both_ways):
    project.write("logs/day=1/a.csv", "id,note\n1,no line end")
    project.write("logs/day=1/b.csv", 'id,note\r\n\r\n2,"two\r\nlines"\r\nbad,x\r\n')
    project.write("logs/day=1/c.csv", "id,note\n")
    project.write("logs/day=2/a.csv", "id,note\n3,größer\n".encode("utf-16"))
    project.write("logs/day=2/b.csv.gz", gzip.compress(b"id,note\r4,x\r5,x,x\r"))
    project.write("logs/day=3/a.csv", "id,note\nid,note\n6,x\n")
    project.write("logs/day=4/a.csv", "note;id\nx;7\n")
    project.write("logs/day=4/b.csv", "id\n8\n")
    project.write("logs/day=5/a.csv", "id\n9\n")
    features = {"id": "int64", "day": "int64", "note": {"type": "string", "default": ""}}
    built, blocks = build_both_ways(features, {"format": "csv", "paths": "logs"}, key="id")
    assert blocks == 3
    assert built.column("id") == [1, 2, 3, 4, 6, 7, 8, 9]
    assert built.column("day") == [1, 1, 2, 2, 3, 4, 4, 5]
    assert places(built) == [("logs/day=1/b.csv", 5), ("logs/day=2/b.csv.gz", 3), ("logs/day=3/a.csv", 2)]


def test_an_error_names_the_file_that_has_it(project):
    project.write("logs/a.csv", "x,y\n1,2\n")
    project.write("logs/b.csv", "x,y\n1,2\ny,x\n")
    with pytest.raises(DataError, match=r"b\.csv:3: this is the header in another order"):
        project.build({"x": "int64"}, {"format": "csv", "paths": "logs"})


def test_parquet_files_are_joined_while_their_types_agree(project, build_both_ways):
    columns = [[1, None], [2, 3], [None, 4], [5.0], pa.array(["6"]).dictionary_encode()]
    for day, column in enumerate(columns):
        pq.write_table(pa.table({"id": column}), project.write(f"logs/day={day}/a.parquet", b""))
    built, blocks = build_both_ways({"id": "int64", "day": "int64"}, {"format": "parquet", "paths": "logs"})
    assert blocks == 3
    assert built.column("day") == [0, 1, 1, 2, 3, 4]
    assert places(built) == [("logs/day=0/a.parquet", 2), ("logs/day=2/a.parquet", 1)]


def test_a_path_starts_from_its_own_files_folder(project, build_both_ways):
    images = {"a": image_file(noise(2, 2, 3)), "b": image_file(noise(3, 3, 3))}
    for folder, image in images.items():
        project.write(f"logs/{folder}/photo.png", image)
        project.write(f"logs/{folder}/1.txt", "photo.png\n")
        project.write(f"logs/{folder}/2.txt", "photo.png\n")
    source = {"format": "text", "paths": "logs/*/*.txt", "pattern": "{file}"}
    built, blocks = build_both_ways({"file": "image"}, source)
    assert blocks == 2
    assert built.column("file") == [images[folder] for folder in "aabb"]


def test_a_transform_gets_one_files_rows_at_a_time(project):
    project.write("logs/a.csv", "x\n1\n2\n")
    project.write("logs/b.csv", "x\n3\n")
    project.write(
        "sizes.py", "def add(batch):\n    return batch.append_column('rows', [max(len(batch), 2)] * len(batch))\n"
    )
    built = project.build({"rows": "int64"}, {"format": "csv", "paths": "logs"}, transform="sizes:add")
    assert built.column("rows") == [2, 2, 2]


def test_the_short_way_to_a_decimal_mark_agrees_with_the_votes():
    spellings = ["1", "1.5", "1.234", "1.000", "0.123", "1.234.567", "1,5", "1,234", "1 234.5", "v1.2", ""]
    draw, short = random.Random(0), 0
    for _ in range(2000):
        cells, delimiter = draw.choices(spellings, k=3), draw.choice(",;\t")
        if not decimals.may_have_commas("\n".join(cells), delimiter):
            short += 1
            votes = decimals.find_mark([(cell, draw.random() < 0.5) for cell in cells], delimiter)
            assert votes == (decimals.find_point(cells), None)
    assert short > 100
