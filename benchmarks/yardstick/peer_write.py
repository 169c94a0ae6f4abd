"""python peer_write.py PEER WORKLOAD INPUT OUTPUT: writes a workload as people do without Shardmill.

loop  TensorFlow's writer in a Python loop, with no shuffle and no checks
"""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workloads import CATEGORIES, COUNTERS

Row = dict[str, list[Any]]


def rows_of(workload: str, folder: Path) -> Iterator[Row]:
    if workload == "digits":
        with open(folder / "digits.txt") as lines:
            for sample, _, label in (line.partition("/") for line in lines):
                yield {"sample": list(map(int, sample.split())), "label": [int(label)]}
    else:
        with open(folder / "clicks.csv", newline="") as lines:
            for cells in csv.DictReader(lines):
                numbers: Row = {name: [int(cells[name] or 0)] for name in ("label", *COUNTERS)}
                yield numbers | {name: [cells[name].encode()] for name in CATEGORIES}


def to_record(row: Row, example: Any) -> bytes:
    """Fills the message in place, which is protobuf's fastest way."""
    slots = example.features.feature
    for name, values in row.items():
        (slots[name].bytes_list if isinstance(values[0], bytes) else slots[name].int64_list).value.extend(values)
    return example.SerializeToString()


def loop(workload: str, source: Path, target: Path) -> None:
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(target / "train.tfrecord")) as shard:
        for row in rows_of(workload, source):
            shard.write(to_record(row, tf.train.Example()))


if __name__ == "__main__":
    peer, name, input_folder, output_folder = sys.argv[1:]
    Path(output_folder).mkdir(parents=True)
    {"loop": loop}[peer](name, Path(input_folder), Path(output_folder))
