"""python timed_encoder.py DATASET CSV: prints the encoder's CPU seconds for a row, and its rows a second in batches."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.csv

import shardmill

ROWS, BATCH = 40_960, 4096


def median_seconds(function: Callable[[Any], object], inputs: Sequence[Any]) -> float:
    seconds = []
    for item in inputs:
        start = time.process_time()
        function(item)
        seconds.append(time.process_time() - start)
    return statistics.median(seconds)


if __name__ == "__main__":
    encode = shardmill.encoder(sys.argv[1])
    options = pyarrow.csv.ReadOptions(block_size=32 << 20)
    rows = next(pyarrow.csv.open_csv(sys.argv[2], options)).slice(0, ROWS)
    tables = [pa.table(rows.slice(start, BATCH)) for start in range(0, len(rows), BATCH)]
    print(median_seconds(encode, rows.slice(0, 1000).to_pylist()))
    for batches in ([table.to_pylist() for table in tables], [table.to_pandas() for table in tables], tables):
        print(len(tables[0]) / median_seconds(encode.batch, batches))
