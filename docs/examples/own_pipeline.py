import zlib

import apache_beam as beam
import pyarrow as pa

from shardmill.transforms import Block, ReadSources, WriteDataset

CONFIG = {
    "name": "reviews",
    "sources": {"format": "csv", "paths": "reviews"},
    "features": {"tokens": {"type": "int64", "shape": [None]}, "stars": "int64"},
    "max_rejects": 10,
}


def tokenize(block: Block) -> Block:
    texts = block.batch["text"].to_pylist()
    tokens = [[zlib.crc32(word.encode()) % 50_000 for word in (text or "").lower().split()] for text in texts]
    return block.replace(block.batch.append_column("tokens", pa.array(tokens)))


with beam.Pipeline() as pipeline:  # Its options come from the command line.
    pipeline | ReadSources(CONFIG) | beam.Map(tokenize) | WriteDataset(CONFIG)
