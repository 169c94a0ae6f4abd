"""python epoch.py WORKLOAD DATASET: Shardmill's records a second over one shuffled epoch of NumPy batches."""

import sys
import time

from yardstick.workloads import BATCH_SIZES

from shardmill import load

if __name__ == "__main__":
    workload, path = sys.argv[1:]
    started = time.perf_counter()
    batches = (
        load(path, image_size=(224, 224) if workload == "photos" else None).shuffle(seed=0).batch(BATCH_SIZES[workload])
    )
    records = sum(len(batch["label"]) for batch in batches)
    print(round(records / (time.perf_counter() - started)))
