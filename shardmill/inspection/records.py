"""Single records, as values to show."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from shardmill.codec import reference
from shardmill.codec.data import BadRecord, Kind, Spans
from shardmill.codec.streams import read_checked_frames, record_error
from shardmill.media import images, sound_files, wav
from shardmill.shards.records import RecordParser
from shardmill.spec import features as spec
from shardmill.spec.features.tokens import loss_mask_name
from shardmill.validation.tokens.definitions import parse_definition
from shardmill.validation.tokens.library import LibraryTokenizer
from shardmill.versions.ids import Vocabulary
from shardmill.versions.locate import Version
from shardmill.versions.tokenizers import read_stored


@dataclass(frozen=True)
class Picture:
    """An image in a record."""

    data: bytes
    shape: tuple[int, ...] | None = None
    """The shape of raw pixels. Without one, the data is an image file."""

    def describe(self) -> dict[str, Any]:
        if self.shape:
            encoding, (height, width) = "raw", self.shape[:2]
        else:
            image = images.open_image(self.data)
            encoding, height, width = "png" if image.format == "PNG" else "jpeg", image.height, image.width
        return {"encoding": encoding, "height": height, "width": width, "bytes": len(self.data)}


@dataclass(frozen=True)
class Recording:
    """A sound file in a record."""

    data: bytes

    def describe(self) -> dict[str, Any]:
        samples, channels, rate = sound_files.measure(self.data)
        encoding = "wav" if wav.is_wav(self.data) else "flac"
        return {
            "encoding": encoding,
            "seconds": round(samples / rate, 3),
            "rate": rate,
            "channels": channels,
            "bytes": len(self.data),
        }


@dataclass(frozen=True)
class Decoded:
    """Tokens, as the text that they stand for."""

    runs: list[tuple[str, bool]]
    """The text in pieces, each with whether its loss mask is 1. With no mask, that is False."""
    tokens: int
    trained: int | None
    """How many tokens have a loss mask of 1, if they have a mask."""
    is_chat: bool

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.runs)


def as_json(value: Any) -> Any:
    """Converts a value to what JSON can hold, which has no bytes, NaN or infinity."""
    if isinstance(value, Picture | Recording):
        return value.describe()
    if isinstance(value, Decoded):
        return "".join(f"⟦{text}⟧" if is_trained and value.is_chat else text for text, is_trained in value.runs)
    if isinstance(value, np.ndarray) and not value.ndim:
        return as_json(value[()])
    if isinstance(value, np.ndarray | list):
        return [as_json(item) for item in value]
    if isinstance(value, np.floating):
        return float(str(value)) if math.isfinite(value) else str(value)  # With a float32's own few digits.
    if not isinstance(value, bytes):
        return value.item() if isinstance(value, np.generic) else value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}


def _our_values(record: bytes, features: spec.Features) -> dict[str, Any]:
    parsed = RecordParser(features)(Spans.of([record]))
    described: dict[str, Any] = {}
    for name, feature in features.items():
        if parsed[name].counts[0] < 0:
            continue
        values = parsed[name].values
        if isinstance(feature, spec.Image):
            shape: Any = parsed[spec.shape_name(name)].values.tolist() if feature.stores_shape else feature.dimensions
            described[name] = Picture(values[0], tuple(shape) if feature.encoding == "raw" else None)
            continue
        if isinstance(feature, spec.Audio):
            described[name] = Recording(values[0])
            continue
        if feature.packed_type:
            values = np.frombuffer(values[0], feature.packed_type)
        described[name] = values.reshape([size or len(values) // feature.stride for size in feature.shape])
    return described


def _feature_values(serialized: bytes) -> Any:
    kind, values = reference.feature_values(serialized)
    return np.array(values, (kind or Kind.BYTES).dtype)


def _foreign_values(record: bytes) -> dict[str, Any]:
    """Reads each feature as a list, and each feature list as a list of them. Other messages are shown as bytes."""
    try:
        described = {name: _feature_values(value) for name, value in reference.entries(record).items()}
        for name, value in reference.entries(record, sequences=True).items():
            described[name] = [_feature_values(step) for step in reference.feature_list(value)]
        return {name.decode(): described[name] for name in sorted(described)}
    except (DecodeError, UnicodeDecodeError):
        return {"base64": base64.b64encode(record).decode()}


def _meaning_of_ids(feature: spec.AnyFeature, folder: str) -> Callable[[int], str | int | None] | None:
    if feature.vocabulary_options:
        return Vocabulary.read(folder, feature).value_of
    if feature.class_names is not None:
        return dict(enumerate(feature.class_names, feature.first_class_id)).get
    return None


def _runs(ids: list[int], mask: list[int], tokenizer: LibraryTokenizer) -> Iterator[tuple[str, bool]]:
    """Decodes the whole, and cuts it where the mask changes. Decoded apart, a piece could lose its first space."""
    text, start = tokenizer.decode(ids), 0
    for end in range(1, len(ids) + 1):
        if end == len(ids) or mask[end] != mask[end - 1]:
            stop = len(tokenizer.decode(ids[:end]))
            yield text[start:stop], bool(mask[end - 1])
            start = stop


def decode_tokens(records: list[dict[str, Any]], version: Version) -> None:
    """Puts text in place of tokens. Raises ConfigError if that needs the tokenizers library, and it is absent."""
    for name, feature in spec.tokenized(version.manifest.features).items():
        tokenizer = LibraryTokenizer(parse_definition(read_stored(version.folder, feature.checksum)))
        for record in records:
            if name in record:
                ids = record[name].tolist()
                mask = record[loss_mask_name(name)].tolist() if feature.loss_mask else [0] * len(ids)
                runs = list(_runs(ids, mask, tokenizer))
                record[name] = Decoded(
                    runs, len(ids), sum(mask) if feature.loss_mask else None, bool(feature.template_checksum)
                )


def decode_ids(records: list[dict[str, Any]], version: Version) -> None:
    """Puts values in place of the ids of vocabularies and labels, and None for an unknown one.

    It reads each vocabulary once, and holds one at a time.
    """
    for name, feature in version.manifest.features.items():
        if meaning := _meaning_of_ids(feature, version.folder):
            for record in records:
                if name in record:
                    record[name] = np.array(np.frompyfunc(meaning, 1, 1)(record[name]), object)


def read_values(paths: list[str], features: spec.Features | None) -> Iterator[dict[str, Any]]:
    """Yields the values of each record in some files, by a manifest's features if there are any."""
    for path in paths:
        for part in read_checked_frames(path):
            for number, record in enumerate(part.frames.payloads().tolist(), part.first):
                try:
                    yield _foreign_values(record) if features is None else _our_values(record, features)
                except BadRecord as bad:
                    raise record_error(path, number, bad.problem) from None
