"""python epoch.py WORKLOAD DATASET [memory|arrow|lanes]: our records a second over one shuffled epoch of batches.

Tokens are padded to the longest row of their batch, as tf.data's are.
With `memory` it prints the most megabytes that Linux counts as its own, which mapped shards are not.
With `arrow`, strings come as Arrow arrays. With `lanes`, the shuffle has 64, and opening the dataset is timed too.
"""

import sys
import time
from pathlib import Path

from yardstick.workloads import BATCH_SIZES

from shardmill import load


def own_megabytes() -> int:
    return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) * 1024 // 10**6


if __name__ == "__main__":
    workload, path, *options = sys.argv[1:]
    size, strings = (224, 224) if workload == "photos" else None, "arrow" if "arrow" in options else "bytes"
    lanes = 64 if "lanes" in options else None
    if lanes:
        import s3fs  # noqa: F401  Imports are not timed.
    opened = time.perf_counter()
    records = load(path, image_size=size, strings=strings).shuffle(seed=0, lanes=lanes)
    if workload == "crops":
        records = records.crop("image", (224, 224), random=True, flip=True, seed=0)
    batch_size = BATCH_SIZES[workload]
    batches = records.padded_batch(batch_size) if workload == "tokens" else records.batch(batch_size)
    started = opened if lanes else time.perf_counter()
    if "memory" in options:
        print(max(own_megabytes() for _ in batches))
    else:
        print(round(sum(len(batch["label"]) for batch in batches) / (time.perf_counter() - started)))
