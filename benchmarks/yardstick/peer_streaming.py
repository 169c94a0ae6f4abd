"""Writes a workload in LitData's or Mosaic's format, or prints its records a second over a first shuffled epoch.

python peer_streaming.py litdata|mosaic WORKLOAD write SOURCE FOLDER
python peer_streaming.py litdata|mosaic WORKLOAD read URL CACHE WORKERS

Photos are stored as their files' bytes and read at 224x224. Tokens are stored in 16 bits, and padded to the longest
row of their batch. Neither library checks a checksum.
"""

import io
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from workloads import BATCH_SIZES


def rows_of(workload: str, source: Path) -> Iterator[dict[str, Any]]:
    if workload == "photos":
        for path in sorted(source.glob("photos/*/*.jpg")):
            yield {"image": path.read_bytes(), "label": int(path.parent.name[-1])}
        return
    with open(source / "tokens.jsonl") as file:
        for row in map(json.loads, file):
            yield {"ids": np.array(row["ids"], np.uint16).tobytes(), "label": row["label"]}


def write(library: str, workload: str, source: Path, folder: str) -> None:
    if library == "mosaic":
        from streaming import MDSWriter

        columns = {"image" if workload == "photos" else "ids": "bytes", "label": "int"}
        with MDSWriter(out=folder, columns=columns) as writer:
            for row in rows_of(workload, source):
                writer.write(row)
        return
    from litdata.streaming import Cache

    Path(folder).mkdir()
    cache = Cache(folder, chunk_bytes="64MB")
    for index, row in enumerate(rows_of(workload, source)):
        cache[index] = row
    cache.done()
    cache.merge()


def pixels_of(content: bytes) -> np.ndarray:
    image = Image.open(io.BytesIO(content))
    image.draft("RGB", (224, 224))
    return np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR))


def collate(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    batch = {"label": np.array([row["label"] for row in rows])}
    if "image" in rows[0]:
        batch["image"] = np.stack([pixels_of(row["image"]) for row in rows])
    else:
        lists = [np.frombuffer(row["ids"], np.uint16) for row in rows]
        batch["ids"] = np.zeros((len(rows), max(map(len, lists))), np.int64)
        for target, ids in zip(batch["ids"], lists, strict=True):
            target[: len(ids)] = ids
    return {name: torch.from_numpy(array) for name, array in batch.items()}


def read(library: str, workload: str, url: str, cache: str, workers: int) -> int:
    if library == "mosaic":
        from streaming import StreamingDataLoader, StreamingDataset

        options = {"remote": url, "local": cache, "batch_size": BATCH_SIZES[workload]}
    else:
        from litdata import StreamingDataLoader, StreamingDataset
        from litdata.streaming import downloader

        downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # It has no option for a server without TLS.
        options = {"input_dir": url, "cache_dir": cache}
    import boto3  # noqa: F401  Imports are not timed.

    started = time.perf_counter()
    dataset = StreamingDataset(shuffle=True, **options)
    for stream in dataset.streams if library == "mosaic" else ():
        stream._downloader.clean_up()  # Forked workers would share its connection, and get one another's answers.
    loader = StreamingDataLoader(dataset, batch_size=BATCH_SIZES[workload], num_workers=workers, collate_fn=collate)
    return round(sum(len(batch["label"]) for batch in loader) / (time.perf_counter() - started))


if __name__ == "__main__":
    library, workload, action, place, folder, *workers = sys.argv[1:]
    if action == "write":
        write(library, workload, Path(place), folder)
    else:
        print(read(library, workload, place, folder, int(*workers)))
