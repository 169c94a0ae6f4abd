"""python peer_write.py PEER WORKLOAD INPUT OUTPUT: writes a workload as people do without Shardmill.

loop  TensorFlow's writer in a Python loop, with no shuffle and no checks
beam  Beam's own transforms on two processes: a Map for each row, Reshuffle and WriteToTFRecord
tfds  a TensorFlow Datasets builder, which checks and shuffles
"""

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workloads import CATEGORIES, COUNTERS

Row = dict[str, list[Any]]
TABLES = {"digits": "digits.txt", "clicks": "clicks.csv", "tokens": "tokens.jsonl"}


def items_of(workload: str, folder: Path) -> Iterator[str]:
    """Lines, or the paths of photos."""
    if workload == "photos":
        yield from map(str, sorted(folder.glob("photos/*/*")))
    else:
        with open(folder / TABLES[workload]) as lines:
            yield from itertools.islice(lines, workload == "clicks", None)


def to_row(item: str, workload: str) -> Row:
    if workload == "digits":
        sample, _, label = item.partition("/")
        return {"sample": list(map(int, sample.split())), "label": [int(label)]}
    if workload == "tokens":
        return {name: value if name == "ids" else [value] for name, value in json.loads(item).items()}
    if workload == "photos":
        return {"image": [Path(item).read_bytes()], "label": [int(Path(item).parent.name.removeprefix("class"))]}
    cells = item.rstrip().split(",")
    numbers: Row = {name: [int(cell or 0)] for name, cell in zip(("label", *COUNTERS), cells, strict=False)}
    return numbers | {name: [cell.encode()] for name, cell in zip(CATEGORIES, cells[len(numbers) :], strict=True)}


def to_record(row: Row, example: Any) -> bytes:
    """Fills the message in place, which is protobuf's fastest way."""
    slots = example.features.feature
    for name, values in row.items():
        (slots[name].bytes_list if isinstance(values[0], bytes) else slots[name].int64_list).value.extend(values)
    return example.SerializeToString()


def loop(workload: str, source: Path, target: Path) -> None:
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(target / "train.tfrecord")) as shard:
        for item in items_of(workload, source):
            shard.write(to_record(to_row(item, workload), tf.train.Example()))


def beam(workload: str, source: Path, target: Path) -> None:
    import apache_beam as beam

    def convert(item: str) -> bytes:
        from tfrecord import example_pb2  # Far quicker to import than TensorFlow's.

        return to_record(to_row(item, workload), example_pb2.Example())

    if workload == "photos":
        read = beam.Create(list(items_of(workload, source)))
    else:
        read = beam.io.ReadFromText(str(source / TABLES[workload]), skip_header_lines=int(workload == "clicks"))
    options = ["--runner=FnApiRunner", "--direct_running_mode=multi_processing", "--direct_num_workers=2"]
    with beam.Pipeline(argv=options) as pipeline:
        pipeline | read | beam.Map(convert) | beam.Reshuffle() | beam.io.WriteToTFRecord(str(target / "train"))


def tfds(workload: str, source: Path, target: Path) -> None:
    import numpy as np
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    first = to_row(next(items_of(workload, source)), workload)
    kinds: dict[str, Any] = {name: np.str_ if isinstance(row[0], bytes) else np.int64 for name, row in first.items()}
    lists = {name: tfds.features.Tensor(shape=(None,), dtype=np.int64) for name in ("sample", "ids") if name in first}
    features = kinds | lists | ({"image": tfds.features.Image()} if "image" in first else {})
    rows = (to_row(item, workload) for item in items_of(workload, source))
    examples = ({name: values if name in lists else values[0] for name, values in row.items()} for row in rows)
    tfds.dataset_builders.store_as_tfds_dataset(
        name=workload,
        version="1.0.0",
        features=tfds.features.FeaturesDict(features),
        split_datasets={"train": enumerate(examples)},
        data_dir=target,
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
    )


if __name__ == "__main__":
    peer, name, input_folder, output_folder = sys.argv[1:]
    Path(output_folder).mkdir(parents=True)
    {"loop": loop, "beam": beam, "tfds": tfds}[peer](name, Path(input_folder), Path(output_folder))
