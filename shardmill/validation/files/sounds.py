"""Recordings: each is decoded to its end, a block at a time, and stored as WAV or FLAC at the feature's rate."""

from __future__ import annotations

import collections
import functools
import io
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.codec.data import Array
from shardmill.errors import DataError
from shardmill.media import sound_files, wav
from shardmill.reasons import Reason
from shardmill.spec.features import Audio
from shardmill.spec.limits import Limits
from shardmill.validation.files.loading import Loaded

_BLOCK = 1 << 18
_ALWAYS_PLAUSIBLE, _MOST_SAMPLES_IN_A_BYTE = 50_000_000, 200
_END_SLACK = 0.1
"""The seconds by which a segment may pass the end of its recording, since such times are rounded."""
_WIDE = ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")
_CLIPPED = "recordings in {count} went beyond full scale, and those samples were clipped."
_DAMAGED = "is a cut or damaged recording"

Segment = tuple[float, float]


class _Unusable(Exception):
    """Its arguments are those of a Reason."""


def _mended(data: bytes) -> bytes:
    """Refuses the cut files that libsndfile would read without a word, and gives a streamed WAV its true size."""
    if data.startswith(b"OggS"):
        last = data[data.rfind(b"OggS\0") :]
        if len(last) < 27 or not last[5] & 4 or len(last) < 27 + last[26] + sum(last[27 : 27 + last[26]]):
            raise _Unusable(_DAMAGED)
    if wav.is_wav(data) and (layout := wav.read_layout(data)).is_plain:
        stated = struct.pack("<4sI", b"data", len(layout.content))
        return data if stated in data[: len(data) - len(layout.content)] else layout.to_file()
    return data


def _span(sound: Any, segment: Segment | None) -> range:
    if segment is None:
        return range(sound.frames)
    if segment[1] > sound.frames / sound.samplerate + _END_SLACK:
        raise _Unusable("has a segment that ends after its recording does", "A `segment` is in seconds.")
    return range(*(min(round(seconds * sound.samplerate), sound.frames) for seconds in segment))


def _require_fit(sound: Any, count: int, size: int, feature: Audio, limits: Limits) -> None:
    most = max(count * sound.channels, count * (feature.rate or 0) // sound.samplerate * feature.channels)
    if most > limits.audio_samples:
        raise _Unusable(
            f"has too many samples: {limits.exceeded('audio_samples')}", "Cut it with `segment`, or raise the limit."
        )
    if most > max(_ALWAYS_PLAUSIBLE, size * _MOST_SAMPLES_IN_A_BYTE):
        raise _Unusable("claims far more sound than a file of its size holds")
    if 1 not in (sound.channels, feature.channels) and sound.channels != feature.channels:
        raise _Unusable(f"has {sound.channels} channels, which cannot become {feature.channels}")


def _blocks(sound: Any, span: range, has_exact_length: bool) -> Iterator[Array]:
    """Decodes float32 [samples, channels]."""
    if span.start:
        sound.seek(span.start)
    left = len(span)
    while left and len(block := sound.read(min(left, _BLOCK), "float32", always_2d=True)):
        if sound.subtype in ("FLOAT", "DOUBLE") and not np.isfinite(block).all():
            raise _Unusable("has samples that are not finite")
        left -= len(block)
        yield block
    if left and has_exact_length:
        raise _Unusable(_DAMAGED)


def _mixed(block: Array, channels: int) -> Array:
    if block.shape[1] == channels:
        return block
    if channels > 1:
        return np.repeat(block, channels, axis=1)
    return (functools.reduce(np.add, block.T) / np.float32(block.shape[1]))[:, None]  # `mean` is slow along this axis.


def _resampled(blocks: Iterator[Array], before: int, after: int, channels: int) -> Iterator[Array]:
    stream = sound_files.require("soxr").ResampleStream(before, after, channels)
    step = max(_BLOCK * before // after // 4, 1)
    for block in blocks:
        yield from (stream.resample_chunk(block[start : start + step]) for start in range(0, len(block), step))
    yield stream.resample_chunk(np.zeros((0, channels), np.float32), last=True)


def _encoded(blocks: Iterator[Array], rate: int, bits: int, feature: Audio) -> tuple[bytes, bool]:
    """Writes a file, and says whether any sample was clipped."""
    file, full, is_clipped = io.BytesIO(), 2 ** (bits - 1), False
    kind = "WAV" if feature.encoding == "wav" else "FLAC"
    with sound_files.require("soundfile").SoundFile(
        file, "w", rate, feature.channels, f"PCM_{bits}", format=kind
    ) as out:
        for block in filter(len, blocks):
            whole = np.rint(block * np.float32(full))
            is_clipped |= bool(whole.max() > full or whole.min() < -full)
            np.clip(whole, -full, full - 1, out=whole)
            out.write(whole.astype(np.int16) if bits == 16 else whole.astype(np.int32) << 8)
    return file.getvalue(), is_clipped


def _is_as_stored(data: bytes, sound: Any, feature: Audio) -> bool:
    if feature.encoding == "wav":  # TensorFlow reads only the plainest header.
        is_wanted = sound.subtype == "PCM_16" and data[12:22] == b"fmt \x10\0\0\0\1\0" and data[36:40] == b"data"
        is_wanted = is_wanted and len(data) == 44 + 2 * sound.frames * sound.channels
    else:
        is_wanted = data.startswith(b"fLaC") or (feature.encoding == "original" and wav.is_wav(data))
    return is_wanted and sound_files.measure(data) == (sound.frames, feature.channels, feature.rate or sound.samplerate)


def _convert(data: bytes, digest: bytes, segment: Segment | None, feature: Audio, limits: Limits) -> Loaded:
    data, notices = _mended(data), list[str]()
    with sound_files.require("soundfile").SoundFile(io.BytesIO(data)) as sound:
        span, rate = _span(sound, segment), feature.rate or sound.samplerate
        _require_fit(sound, len(span), len(data), feature, limits)
        blocks = _blocks(sound, span, sound.format != "MP3" or _states_its_length(data))
        if segment is None and _is_as_stored(data, sound, feature):
            collections.deque(blocks, maxlen=0)
        else:
            blocks = (_mixed(block, feature.channels) for block in blocks)
            if rate != sound.samplerate:
                blocks = _resampled(blocks, sound.samplerate, rate, feature.channels)
            data, is_clipped = _encoded(
                blocks, rate, 24 if sound.subtype in _WIDE and feature.encoding != "wav" else 16, feature
            )
            notices += [_CLIPPED] * is_clipped
        if not data or not (measures := sound_files.measure(data)).samples:
            raise _Unusable("has no samples")
        return Loaded(data, measures, digest, tuple(notices), source_size=(sound.samplerate, sound.channels))


def _states_its_length(mp3: bytes) -> bool:
    """Looks for the first frame's count of the others. Without it, an MP3's length is only an estimate."""
    tag = 10 + sum(byte << 7 * place for place, byte in enumerate(mp3[9:5:-1])) if mp3.startswith(b"ID3") else 0
    return re.search(b"Xing|Info", mp3[tag : tag + 64]) is not None


def convert_sound(data: bytes, digest: bytes, segment: Segment | None, feature: Audio, limits: Limits) -> Loaded:
    """Checks a recording, and converts it only if it cannot be stored as it is."""
    try:
        return _convert(data, digest, segment, feature, limits)
    except _Unusable as error:
        return Loaded(fault=Reason(*error.args))
    except (DataError, sound_files.require("soundfile").SoundFileError):
        return Loaded(
            fault=Reason(_DAMAGED if sound_files.has_signature(data) else "is not WAV, FLAC, MP3, Ogg or Opus")
        )
