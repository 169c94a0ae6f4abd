import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import shardmill
from shardmill import ConfigError, DataError, DataLossError, Ragged
from shardmill.shards import access
from tests.reader.conftest import RECORDS
from tests.support import image_file, listed, noise, plain, write_examples

FEATURES = {
    "flag": "bool",
    "age": {"type": "int64", "optional": True},
    "blob": "bytes",
    "pair": {"type": "float32", "shape": [2], "optional": True},
    "tags": {"type": "label", "shape": [None]},
    "grid": {"type": "raw", "dtype": "float64", "shape": [1, 2]},
    "steps": {"type": "raw", "dtype": "int16", "shape": [None, 2], "optional": True},
    "wide": {"type": "int64", "shape": [2, None]},
}
LINES = ['yes,30,a\0\0,1 2,"b,a",0.1 2,1 2 3 4,1 2 3 4', "no,,\0,,,3 4,NA,5 6"]
ROWS = [
    {"flag": True, "age": 30, "age_present": True, "blob": b"a\0\0", "pair": [1, 2], "pair_present": True}
    | {"tags": [1, 0], "grid": [[0.1, 2]], "steps": [[1, 2], [3, 4]], "steps_shape": [2, 2], "steps_present": True}
    | {"wide": [[1, 2], [3, 4]], "wide_shape": [2, 2]},
    {"flag": False, "age": 0, "age_present": False, "blob": b"\0", "pair": [0, 0], "pair_present": False}
    | {"tags": [], "grid": [[3, 4]], "steps": [], "steps_shape": [0, 0], "steps_present": False}
    | {"wide": [[5], [6]], "wide_shape": [2, 1]},
]


def test_every_type_comes_back_at_its_shape_however_it_is_batched(each_codec, project, tf):
    project.write("data.csv", "\n".join([",".join(FEATURES), *LINES]))
    built = project.build(FEATURES)
    rows = shardmill.load(project.output)
    assert (len(rows), listed(rows), plain(rows[-1])) == (2, ROWS, ROWS[1])
    assert rows.manifest["features"]["tags"]["classes"] == ["a", "b"]
    for source in (rows, rows.map(dict), rows.filter(bool), rows.cache(), rows.batch(1).unbatch()):
        [batch] = source.batch(2)
        assert plain(batch) == {name: [row[name] for row in ROWS] for name in ROWS[0]}
        assert [batch[name].dtype for name in ("flag", "age", "pair", "grid")] == ["bool", "i8", "f4", "f8"]
        assert batch["wide"].to_dense(-1).tolist() == [[[1, 2], [3, 4]], [[5, -1], [6, -1]]]
        assert all(isinstance(one["tags"], Ragged) for one in source.batch(1))
    assert listed(shardmill.load(project.output, features=["blob"])) == [{"blob": b"a\0\0"}, {"blob": b"\0"}]

    parsed = plain(tf.io.parse_example(built.records(), shardmill.tf_feature_spec(project.output)))
    assert (parsed["flag"], parsed["age"], parsed["tags"]) == ([1, 0], [[30], []], [[1, 0], []])
    assert (parsed["grid"][1], parsed["wide_shape"]) == (np.array([3.0, 4.0]).tobytes(), [[2, 2], [2, 1]])


def test_a_map_decides_whether_a_variable_feature_stays_ragged(numbers):
    def change(row):
        ids = row["ids"]
        return {"kept": (ids[:2] + 1).astype("i4"), "fixed": np.pad(ids, (0, 3 - len(ids))), "sum": ids.sum()}

    batch = shardmill.load(numbers).map(change).batch(4)[0]
    assert plain(batch) == {
        "kept": [[], [2], [3, 3], [4, 4]],
        "fixed": [[0, 0, 0], [1, 0, 0], [2, 2, 0], [3, 3, 3]],
        "sum": [0, 1, 4, 9],
    }
    assert [type(value) for value in batch.values()] == [Ragged, np.ndarray, np.ndarray]


@pytest.mark.parametrize("encoding", ["original", "raw"])
def test_images_are_decoded_and_resized(project, encoding):
    photos = [noise(8, 12, 3), noise(300, 200, 3), noise(5, 5, 1).repeat(3, axis=2)]
    for n, photo in enumerate(photos):
        project.write(f"{n}.png", image_file(photo if n < 2 else photo[..., 0]))
    project.write("data.csv", "n,image\n0,0.png\n1,1.png\n2,2.png\n3,\n")
    built = project.build({"image": {"type": "image", "encoding": encoding, "optional": True}})
    rows = shardmill.load(project.output)
    assert [row["image"].tolist() for row in rows.take(3)] == [photo.tolist() for photo in photos]
    with pytest.raises(DataError, match=r"feature 'image'.* \(8, 12, 3\) and \(300, 200, 3\).*image_size"):
        rows.batch(2)[0]
    [batch] = shardmill.load(project.output, image_size=(4, 6)).batch(4)
    assert np.array_equal(batch["image"], [*(shardmill.resize_image(p, (4, 6)) for p in photos), np.zeros((4, 6, 3))])
    assert batch["image_present"].tolist() == [True, True, True, False]
    assert shardmill.load(project.output, decode=False)[1]["image"] == built.column("image")[1]


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_compressed_shards_give_the_same_batches_in_memory_or_streamed(project, monkeypatch, compression):
    random = np.random.default_rng(0)
    project.write("data.csv", "n,s\n" + "".join(f"{n},{random.bytes(200).hex()}\n" for n in range(6000)))
    for kind in ("none", compression):
        project.build({"n": "int64", "s": "string"}, shards=2, compression=kind, output=kind)

    def read(kind):
        rows = shardmill.load(project.folder / kind)
        shuffles = [rows, rows.shuffle(900, 0), rows.shuffle(1000, 0, run_length=300).repeat(2)]
        return [listed(dataset.batch(256)) for dataset in shuffles], plain(rows[5999])

    expected = read("none")
    assert read(compression) == expected
    assert len(set(shardmill.load(project.folder / compression).shuffle().batch(6000)[0]["n"])) == 6000
    monkeypatch.setattr(access, "IN_MEMORY_LIMIT", 2_000_000)
    assert read(compression) == expected
    with pytest.raises(ConfigError, match="lanes"):
        shardmill.load(project.folder / compression).shuffle()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "trian"}, "Did you mean 'train'"),
        ({"features": ["nme"]}, "Did you mean 'name'"),
        ({"version": "1"}, "has no version '1'"),
        ({"image_size": (2, 2)}, "there are none here"),
    ],
)
def test_wrong_arguments(numbers, options, message):
    with pytest.raises(ConfigError, match=message):
        shardmill.load(numbers, **options)


def test_paths_that_find_nothing(tmp_path):
    with pytest.raises(ConfigError, match="has no manifest"):
        shardmill.load(tmp_path)
    for function in (shardmill.TFRecordDataset, shardmill.TextLineDataset, shardmill.Dataset.list_files):
        with pytest.raises(ConfigError, match="No file matches"):
            function(tmp_path / "*.tfrecord")


@pytest.fixture
def shard(numbers, tmp_path):
    return shutil.copytree(numbers / "latest", tmp_path / "copy") / "train-00001-of-00003.tfrecord"


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def test_a_flipped_byte_is_an_error_or_is_skipped_and_counted(each_codec, shard):
    index = np.fromfile(next(shard.parent.glob("index/*00001-of*")), np.int64)
    flip(shard, index[5] - 1)
    lost = shardmill.load(shard.parent).manifest["splits"]["train"]["shards"][0]["records"] + 4
    for open_it, source in ((shardmill.load, shard.parent), (shardmill.TFRecordDataset, shard.parent / "train-*")):
        with pytest.raises(DataLossError, match=f"{shard.name}, record 4: its checksum is wrong"):
            list(open_it(source))
        assert len(list(open_it(source, checksums=False))) == RECORDS
        with pytest.warns(UserWarning, match=f"Skipped .*{shard.name}"):
            dataset = open_it(source, skip_damaged=True).repeat(2)
            assert (len(list(dataset)), dataset.skipped) == (2 * RECORDS - 2, 1)
    with pytest.warns(UserWarning, match="Skipped 1 damaged record"):
        rows = shardmill.load(shard.parent, skip_damaged=True)
    assert sorted(rows.shuffle().batch(RECORDS)[0]["n"]) == [n for n in range(RECORDS) if n != lost]


def test_a_cut_shard(shard):
    shard.write_bytes(shard.read_bytes()[:-5])
    with pytest.raises(DataLossError, match=f"{shard.name} has .* bytes, but should have"):
        shardmill.load(shard.parent)
    with pytest.raises(DataLossError, match=rf"{shard.name}, record \d+: the file ends inside it"):
        list(shardmill.TFRecordDataset(shard))
    with pytest.warns(UserWarning, match="Skipped"):
        assert len(shardmill.load(shard.parent, skip_damaged=True)) == RECORDS - 1
        assert len(list(shardmill.TFRecordDataset(shard.parent / "train-*", skip_damaged=True))) == RECORDS - 1


@pytest.mark.parametrize("byte", [8, 15])
def test_a_damaged_index(shard, byte):
    flip(next(shard.parent.glob("index/*00001-of*")), byte)
    with pytest.raises(DataLossError, match=r"record 0: .* or its index is damaged"):
        list(shardmill.load(shard.parent))


def test_records_that_do_not_fit_their_manifest(shard):
    manifest = shard.parent / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"name": {', '"title": {'))
    with pytest.raises(DataError, match=r"00000-of-00003.tfrecord, record 3: feature 'title' is missing"):
        shardmill.load(shard.parent)[3]


def test_a_dataset_can_be_pickled_after_use(numbers, tmp_path):
    dataset = shardmill.load(numbers).shuffle(seed=0).batch(3).take(2)
    list(dataset)
    assert listed(pickle.loads(pickle.dumps(dataset))) == listed(dataset)
    [record] = shardmill.TFRecordDataset(write_examples(tmp_path / "a", [b"abc"]))
    assert (pickle.loads(pickle.dumps(record)), record.find(b"c")) == (b"abc", 2)


def test_thousands_of_shards_need_few_descriptors_and_no_framework(project):
    project.write("data.csv", "n\n" + "".join(f"{n}\n" for n in range(6000)))
    project.build({"n": "int64"}, shards=2000)
    code = (
        "import resource, shardmill, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))\n"
        "print(sum(int(b['n'].sum()) for b in shardmill.load('out').shuffle().batch(3000)))\n"
        "print(sum(1 for _ in shardmill.TFRecordDataset('out/latest/train-*', num_parallel_reads=4)))\n"
        "print({'apache_beam', 'tensorflow', 'torch', 'jax', 'pyarrow', 'pandas'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=project.folder, capture_output=True, text=True)
    assert result.stdout.split() == [str(sum(range(6000))), "6000", "set()"], result.stderr


def test_indexing_in_a_loop_gives_each_element_once_and_meets_damage_only_at_its_record(project):
    project.write("data.csv", "n\n" + "".join(f"{n}\n" for n in range(40)))
    built = project.build({"n": {"type": "int64", "shape": [1]}})
    [shard] = built.folder.glob("*.tfrecord")
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    data = shardmill.load(project.output)
    for position in (*range(20), 19, 5, 6, 7, 7, 8, *range(9, 39)):
        element = data[position]
        assert element["n"].tolist() == [position]
        element["n"] += 100
    with pytest.raises(shardmill.DataLossError, match="record 39"):
        data[39]
