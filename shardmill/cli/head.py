"""`shardmill head`."""

from __future__ import annotations

import base64
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from shardmill import messages
from shardmill.codec import images, reference
from shardmill.codec.data import Array, BadRecord, Kind, Spans
from shardmill.codec.streams import read_checked_frames, record_error
from shardmill.errors import ConfigError
from shardmill.spec import features as spec
from shardmill.store.locate import Version, find_dataset
from shardmill.store.records import RecordParser


def _plain(value: Any) -> Any:
    """As JSON data. JSON has no bytes, NaN or infinity."""
    if isinstance(value, np.ndarray):
        return [_plain(item) for item in value] if value.ndim else _plain(value[()])
    if isinstance(value, np.floating):
        return float(str(value)) if math.isfinite(value) else str(value)  # With a float32's own few digits.
    if not isinstance(value, bytes):
        return value.item()
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}


def _describe_image(data: bytes, feature: spec.Image, shape: Array | None) -> dict[str, Any]:
    if feature.encoding == "raw":
        encoding, (height, width) = "raw", feature.dimensions[:2] if shape is None else shape[:2].tolist()
    else:
        image = images.open_image(data)
        encoding, height, width = "png" if image.format == "PNG" else "jpeg", image.height, image.width
    return {"encoding": encoding, "height": height, "width": width, "bytes": len(data)}


def _describe_ours(record: bytes, features: spec.Features) -> dict[str, Any]:
    parsed = RecordParser(features)(Spans.of([record]))
    described = {}
    for name, feature in features.items():
        if parsed[name].counts[0] < 0:
            continue
        values = parsed[name].values
        if isinstance(feature, spec.Image):
            shape = parsed[spec.shape_name(name)].values if feature.stores_shape else None
            described[name] = _describe_image(values[0], feature, shape)
            continue
        if isinstance(feature, spec.Raw):
            values = np.frombuffer(values[0], feature.number_type)
        described[name] = _plain(values.reshape([size or len(values) // feature.stride for size in feature.shape]))
    return described


def _describe_feature(serialized: bytes) -> Any:
    kind, values = reference.feature_values(serialized)
    return _plain(np.array(values, (kind or Kind.BYTES).dtype))


def _describe_foreign(record: bytes) -> dict[str, Any]:
    """Every feature as a list, and every feature list as a list of them. Other messages are shown as bytes."""
    try:
        described = {name: _describe_feature(value) for name, value in reference.entries(record).items()}
        for name, value in reference.entries(record, sequences=True).items():
            described[name] = [_describe_feature(step) for step in reference.feature_list(value)]
        return {name.decode(): described[name] for name in sorted(described)}
    except (DecodeError, UnicodeDecodeError):
        return {"base64": base64.b64encode(record).decode()}


def _describe_all(paths: list[str], features: spec.Features | None) -> Iterator[dict[str, Any]]:
    for path in paths:
        for block in read_checked_frames(path):
            for number, record in enumerate(block.frames.payloads().tolist(), block.first):
                try:
                    yield _describe_foreign(record) if features is None else _describe_ours(record, features)
                except BadRecord as bad:
                    raise record_error(path, number, bad.problem) from None


def run_head(paths: list[str], count: int, split: str | None) -> None:
    dataset = find_dataset(paths)
    if isinstance(dataset, Version):
        filled = [name for name, item in dataset.manifest.splits.items() if item.records]
        shards = dataset.split(split or ("train" if "train" in filled else filled[0])).shards
        records = _describe_all([dataset.path(shard.path) for shard in shards], dataset.manifest.features)
    elif split is None:
        records = _describe_all(dataset, None)
    else:
        raise ConfigError("--split needs a dataset with a manifest. Name the split's files instead.")
    for record in itertools.islice(records, count):
        print(messages.json_line(record))
