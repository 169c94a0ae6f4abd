"""python python_readers.py grain|tfrecord WORKLOAD FILE...: records a second over one shuffled epoch of batches.

Each runs in one process, with a shuffle buffer. Neither checks a checksum.
"""

import io
import itertools
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image
from workloads import BATCH_SIZES

BUFFER = 1000


def finish(row: dict[str, Any]) -> dict[str, Any]:
    if "image" in row:
        return row | {
            "image": np.asarray(Image.open(io.BytesIO(row["image"])).resize((224, 224), Image.Resampling.BILINEAR))
        }
    return row | {"ids": np.pad(row["ids"], (0, 500 - len(row["ids"])))} if "ids" in row else row


def with_grain(paths: list[str], size: int) -> Iterable[dict[str, Any]]:
    import grain
    from tfrecord import example_pb2

    def parse(record: bytes) -> dict[str, Any]:
        found = example_pb2.Example.FromString(record).features.feature.items()
        return {
            name: f.bytes_list.value[0] if f.HasField("bytes_list") else np.array(f.int64_list.value)
            for name, f in found
        }

    records = grain.experimental.InterleaveIterDataset(
        list(map(grain.experimental.TFRecordIterDataset, paths)), cycle_length=1
    )
    return (
        grain.experimental.WindowShuffleIterDataset(records, window_size=BUFFER, seed=0)
        .map(parse)
        .map(finish)
        .batch(size)
    )


def with_tfrecord(paths: list[str], size: int) -> Iterator[dict[str, Any]]:
    import tfrecord

    def batches() -> Iterator[dict[str, Any]]:
        rows = itertools.chain.from_iterable(tfrecord.tfrecord_loader(path, None) for path in paths)
        shuffled = map(finish, tfrecord.iterator_utils.shuffle_iterator(rows, BUFFER))
        while some := list(itertools.islice(shuffled, size)):
            yield {name: np.array([row[name] for row in some]) for name in some[0]}

    return batches()


if __name__ == "__main__":
    library, workload, *files = sys.argv[1:]
    dataset = {"grain": with_grain, "tfrecord": with_tfrecord}[library](files, BATCH_SIZES[workload])
    started = time.perf_counter()
    print(round(sum(len(batch["label"]) for batch in dataset) / (time.perf_counter() - started)))
