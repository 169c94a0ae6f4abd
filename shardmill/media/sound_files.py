"""Recognizes and measures recordings, and decodes the WAV and FLAC files that records hold."""

from __future__ import annotations

import contextlib
import importlib
import io
import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from shardmill.codec.data import Array
from shardmill.errors import ConfigError, DataError
from shardmill.media import wav

EXTENSIONS = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus")
_SIGNATURE = re.compile(rb"(?s)(RIFF|RF64)....WAVE|fLaC[\0\x80]|OggS\0|ID3[\2-\4]\0|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")


class Measures(NamedTuple):
    samples: int
    channels: int
    rate: int


def require(library: str) -> Any:
    """Imports soundfile or soxr."""
    try:
        return importlib.import_module(library)
    except ImportError:
        raise ConfigError(
            f"Audio needs {library}, which is not installed.\n"
            f"Install Shardmill's extra `audio`: in its folder, run pip install '.[audio]'."
        ) from None


def has_signature(data: bytes) -> bool:
    return _SIGNATURE.match(data) is not None


def measure(stored: bytes | memoryview) -> Measures:
    """Reads the header of a FLAC file, or of a plain WAV file. Raises DataError."""
    if stored[:4] == b"fLaC":
        packed = int.from_bytes(stored[18:26])
        return Measures(packed & (2**36 - 1), (packed >> 41 & 7) + 1, packed >> 44)
    layout = wav.read_layout(stored)
    return Measures(layout.samples if layout.is_plain else 0, layout.channels, layout.rate)


@contextlib.contextmanager
def _as_file(stored: bytes) -> Iterator[int | io.BytesIO]:
    """Gives a descriptor where it can. libsndfile takes the GIL for each few kilobytes that it reads of a BytesIO."""
    if not hasattr(os, "memfd_create"):
        yield io.BytesIO(stored)
        return
    with open(os.memfd_create("recording"), "w+b") as file:
        file.write(stored)
        file.seek(0)
        file.flush()
        yield file.fileno()


def decode_into(out: Array, stored: bytes, start: int = 0) -> None:
    """Fills float32 [samples, channels] from a place in a stored file, which must have so many. Raises DataError."""
    if wav.is_wav(stored):
        layout = wav.read_layout(stored)
        step = layout.bits // 8 * layout.channels
        out[:] = wav.decode_wav(
            layout._replace(content=layout.content[start * step : (start + len(out)) * step]).to_file()
        ).audio
        return
    soundfile = require("soundfile")
    try:
        with _as_file(stored) as file, soundfile.SoundFile(file, closefd=False) as sound:
            if start:
                sound.seek(start)
            count = len(sound.read(out=out))
    except soundfile.SoundFileError as error:
        raise DataError(str(error)) from None
    if count < len(out):
        raise DataError("It ends early.")


def from_array(value: Any) -> bytes | None:
    """Makes a WAV file of `(samples, rate)`, or of a dict with `array` and `sampling_rate`.

    Anything else gives None.
    """
    if isinstance(value, Mapping) and {"array", "sampling_rate"} <= value.keys():
        value = np.asarray(value["array"]), value["sampling_rate"]
    is_pair = isinstance(value, tuple) and len(value) == 2 and getattr(value[0], "ndim", 0) in (1, 2)
    if not is_pair or not isinstance(value[1], int | np.integer) or not 0 < value[1] < 2**20:
        return None
    samples = np.asarray(value[0])
    samples = samples.T if samples.ndim == 2 and len(samples) < samples.shape[1] else samples  # As PyTorch has them.
    fits = (samples.dtype.kind == "f" or samples.dtype.name in ("int16", "int32")) and math.prod(
        samples.shape[1:]
    ) < 256
    return wav.to_wav(samples, int(value[1])) if fits else None
