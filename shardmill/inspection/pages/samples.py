"""A few records of each split, with thumbnails."""

from __future__ import annotations

import base64
import io
import itertools
import json
from typing import Any

import numpy as np
from PIL import Image

from shardmill import messages
from shardmill.errors import ConfigError, ShardmillError
from shardmill.inspection import fits, wording
from shardmill.inspection.pages.boxes import with_boxes
from shardmill.inspection.pages.markup import Content, Markup, table, tag
from shardmill.inspection.records import Decoded, Picture, Recording, as_json, decode_ids, decode_tokens, read_values
from shardmill.inspection.subject import Subject
from shardmill.media import images, sound_files, wav
from shardmill.spec import features as spec
from shardmill.versions.locate import Version

_ROWS, _PICTURES, _CAPTIONS, _LIST_ITEMS, _RUNS = 6, 16, 4, 12, 12
_THUMBNAIL, _BOXED_THUMBNAIL, _TEXT_END = 192, 320, 300
_PLAYED_SAMPLES = 160_000


def _is_pixels(feature: spec.AnyFeature) -> bool:
    """Checks whether a feature's bytes are shaped like a picture, as MNIST's digits are."""
    shape = feature.dimensions
    fits = len(shape) > 1 and all(size and size >= 8 for size in shape[:2]) and shape[2:] in ((), (1,), (3,))
    return feature.packed_type == np.uint8 and fits


def _to_image(value: Any, feature: spec.AnyFeature) -> Image.Image:
    if isinstance(value, Picture) and value.shape:
        value = np.frombuffer(value.data, np.uint8).reshape(value.shape)
    if isinstance(value, np.ndarray) and value.dtype == np.uint8:
        return Image.fromarray(value.reshape(value.shape[:2]) if value.shape[2:] == (1,) else value)
    data = value.data if isinstance(value, Picture) else np.ravel(value)[0]
    image = images.open_image(data)
    if isinstance(feature, spec.Image) and feature.holds_class_ids:  # Neighbouring ids get colours far apart.
        return Image.fromarray((images.class_ids(data, image)[..., None] * np.array([67, 149, 211])).astype(np.uint8))
    return image


def _thumbnail(name: str, record: dict[str, Any], features: spec.Features) -> Content:
    side = _BOXED_THUMBNAIL if spec.boxes_in(features) else _THUMBNAIL
    try:
        image = _to_image(record[name], features[name])
        stored_size = image.height, image.width
        image.draft(None, (side, side))
        image = images.to_channels(image, 3)
    except (*images.DECODE_ERRORS, IndexError):
        return tag("p.dim", f"{name} cannot be shown")
    is_small, file = max(image.size) < _THUMBNAIL // 2, io.BytesIO()
    image.thumbnail((side, side))
    kind = "png" if is_small else "jpeg"
    image.save(file, kind)
    source = f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
    thumbnail = tag("img", src=source, alt=name, style="image-rendering:pixelated" if is_small else None)
    return with_boxes(thumbnail, name, stored_size, record, features)


def _text(value: Any, feature: spec.AnyFeature | None) -> str:
    if value is None:
        return ""
    if isinstance(value, Decoded):
        return messages.shorten(value.text, 80)
    if isinstance(value, Recording):
        return f"{value.describe()['seconds']} s"
    if feature and isinstance(feature, spec.Boxes):
        return f"{len(value):,}"
    values = np.concatenate(value) if isinstance(value, list) and value else np.ravel(value)
    items = as_json(values[:_LIST_ITEMS])
    if feature and feature.vocabulary_options:
        items = ["(unknown)" if item is None else item for item in items]
    elif feature and feature.fitted_values.center:
        items = fits.unscaled_values(values[:_LIST_ITEMS], feature)
    elif feature and feature.time_unit:
        items = [wording.number(item, feature) for item in items]
    text = ", ".join(item if isinstance(item, str) else json.dumps(item) for item in items)
    return messages.shorten(text, 80) + (f" ({len(values):,} values)" if len(values) > _LIST_ITEMS else "")


def lines_of(text: str) -> Content:
    """Keeps a text's line breaks. Of a long text it shows both ends, where special tokens are."""
    text = text if len(text) <= 2 * _TEXT_END else f"{text[:_TEXT_END]} … {text[-_TEXT_END:]}"
    return [[Markup("\n" * bool(number)), line] for number, line in enumerate(text.split("\n"))]


def _player(recording: Recording) -> Content:
    """Plays the start of a recording."""
    samples, channels, rate = sound_files.measure(recording.data)
    start = np.empty((min(samples, _PLAYED_SAMPLES // channels), channels), np.float32)
    try:
        sound_files.decode_into(start, recording.data)
    except ShardmillError:
        return tag("span.dim", "It cannot be decoded here.")
    file = wav.to_wav((start.clip(-1, 1) * 32767).astype(np.int16), rate)
    length = f"{samples / rate:,.1f} s" + (
        f", of which the first {len(start) / rate:.0f} play" if len(start) < samples else ""
    )
    return [
        tag("audio", controls="", src=f"data:audio/wav;base64,{base64.b64encode(file).decode()}"),
        tag("p.dim", length),
    ]


def _cell(value: Any, feature: spec.AnyFeature | None) -> Content:
    """Marks the decoded tokens that a model is trained on."""
    if isinstance(value, Recording):
        return _player(value)
    if not isinstance(value, Decoded):
        return _text(value, feature)
    runs = (tag("mark" if is_trained else "span", lines_of(text)) for text, is_trained in value.runs[:_RUNS])
    trained = "" if value.trained is None else f", with loss on the {value.trained:,} that are marked"
    return tag(
        "div.decoded",
        tag("p", runs, " …" * (len(value.runs) > _RUNS)),
        tag("span.dim", messages.count(value.tokens, "token"), trained),
    )


def _decode(records: list[dict[str, Any]], version: Version) -> Content:
    """Puts values and text in place of ids. Returns a note if some must stay."""
    decode_ids(records, version)
    try:
        decode_tokens(records, version)
    except ConfigError:
        return tag("p.dim", "To see tokens as text, install Shardmill's extra for text.")
    return None


def sample_records(subject: Subject, split: str) -> Content:
    features = subject.features
    pictures = {name: item for name, item in features.items() if isinstance(item, spec.Image) or _is_pixels(item)}
    every = read_values([file.path for file in subject.files[split]], features if subject.version else None)
    records = list(itertools.islice(every, _PICTURES if pictures else _ROWS))
    note = _decode(records, subject.version) if subject.version else None
    names = [name for name in features or records[0] if name not in pictures]
    if not pictures:
        rows = ([_cell(record.get(name), features.get(name)) for name in names] for record in records)
        return [table(names, rows), note]

    def figure(record: dict[str, Any]) -> Markup:
        texts = {name: _text(record.get(name), features[name]) for name in names[:_CAPTIONS]}
        return tag(
            "figure",
            (_thumbnail(name, record, features) for name in pictures if name in record),
            (tag("p", tag("span.dim", f"{name} "), text, title=text) for name, text in texts.items()),
        )

    return [tag("div.gallery.boxed" if spec.boxes_in(features) else "div.gallery", map(figure, records)), note]
