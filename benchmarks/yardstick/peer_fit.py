"""python peer_fit.py WAY CLICKS_CSV OUTPUT: fits ids and scales with pandas, and writes them with TensorFlow.

The records have the values that Shardmill's do. It neither validates nor shuffles.

loop    makes an Example for each row, as peer_write.py does
reused  overwrites the values of one Example
"""

import sys
from pathlib import Path

import pandas as pd
import tensorflow as tf
from workloads import CATEGORIES, COUNTERS


def fit(frame: pd.DataFrame) -> pd.DataFrame:
    for name in COUNTERS:
        column = frame[name]
        frame[name] = ((column - column.mean()) / column.std(ddof=0)).fillna(0).astype("float32")
    for name in CATEGORIES:
        ranked = frame[name].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        frame[name] = ranked.index.get_indexer(frame[name]) + 1
    return frame


def loop(frame: pd.DataFrame, path: Path) -> None:
    kinds = [(name, name in COUNTERS) for name in frame.columns]
    with tf.io.TFRecordWriter(str(path)) as shard:
        for row in frame.itertuples(index=False, name=None):
            example = tf.train.Example()
            slots = example.features.feature
            for (name, is_float), value in zip(kinds, row, strict=True):
                (slots[name].float_list if is_float else slots[name].int64_list).value.append(value)
            shard.write(example.SerializeToString())


def reused(frame: pd.DataFrame, path: Path) -> None:
    example = tf.train.Example()
    slots = []
    for name in frame.columns:
        feature = example.features.feature[name]
        slots.append((feature.float_list if name in COUNTERS else feature.int64_list).value)
        slots[-1].append(0)
    with tf.io.TFRecordWriter(str(path)) as shard:
        for row in frame.itertuples(index=False, name=None):
            for slot, value in zip(slots, row, strict=True):
                slot[0] = value
            shard.write(example.SerializeToString())


if __name__ == "__main__":
    write = {"loop": loop, "reused": reused}[sys.argv[1]]
    source, target = map(Path, sys.argv[2:])
    target.mkdir(parents=True)
    write(fit(pd.read_csv(source, dtype=dict.fromkeys(CATEGORIES, str))), target / "train.tfrecord")
