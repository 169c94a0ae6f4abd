"""Reads and writes WAV files, with no library."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

import numpy as np

from shardmill.codec.data import Array
from shardmill.errors import DataError

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_UNKNOWN_SIZES = 0x7FFE0000
"""A recorder that writes to a pipe gives its samples a size of 0, or else one of about 2 or 4 GiB."""


class Wav(NamedTuple):
    audio: Array
    sample_rate: int


def _starts_a_section(contents: bytes | memoryview, at: int) -> bool:
    has_name = re.fullmatch(rb"[\w ]{4}", contents[at : at + 4]) is not None
    return has_name and at + 8 + int.from_bytes(contents[at + 4 : at + 8], "little") <= len(contents)


def _sections(contents: bytes | memoryview) -> dict[bytes, memoryview]:
    """Splits a RIFF file into its sections by name, up to the one that holds the samples."""
    sections: dict[bytes, memoryview] = {}
    at = 12
    while at + 8 <= len(contents) and b"data" not in sections:
        name, size = struct.unpack_from("<4sI", contents, at)
        if name == b"data" and size == 0 and not _starts_a_section(contents, at + 8):
            size = len(contents) - at - 8
        sections[name] = memoryview(contents)[at + 8 : at + 8 + size]
        if len(sections[name]) < size < _UNKNOWN_SIZES:
            raise DataError("This WAV file was cut. Copy it again.")
        at += 8 + size + size % 2
    return sections


class WavLayout(NamedTuple):
    coding: int
    channels: int
    rate: int
    bits: int
    content: memoryview
    """The samples."""

    @property
    def is_plain(self) -> bool:
        """Whether the samples are PCM or floats, and so all have one size."""
        return self.channels > 0 and self.bits in {_PCM: (8, 16, 24, 32), _FLOAT: (32, 64)}.get(self.coding, ())

    @property
    def samples(self) -> int:
        return len(self.content) // (self.bits // 8 * self.channels)

    def to_file(self) -> bytes:
        """Writes a plain file with the 44 bytes of header that every program reads."""
        step, size = self.bits // 8 * self.channels, len(self.content)
        form = struct.pack("<HHIIHH", self.coding, self.channels, self.rate, self.rate * step, step, self.bits)
        header = struct.pack("<4sI8sI16s4sI", b"RIFF", size + 36, b"WAVEfmt ", 16, form, b"data", size)
        return b"".join([header, self.content])


def is_wav(contents: bytes | memoryview) -> bool:
    return contents[:4] == b"RIFF" and contents[8:12] == b"WAVE"


def read_layout(contents: bytes | memoryview) -> WavLayout:
    """Raises DataError for a file that is cut, or is no WAV."""
    sections = _sections(contents) if is_wav(contents) else {}
    if len(sections.get(b"fmt ", b"")) < 16 or b"data" not in sections:
        raise DataError("These bytes are not a WAV file. Convert it, for example with ffmpeg.")
    coding, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", sections[b"fmt "])
    coding = int.from_bytes(sections[b"fmt "][24:26], "little") if coding == _EXTENSIBLE else coding
    return WavLayout(coding, channels, rate, bits, sections[b"data"])


def to_wav(samples: Array, rate: int) -> bytes:
    """Writes [samples] or [samples, channels] of int16, int32 or floats."""
    is_float = samples.dtype.kind == "f"
    samples = np.ascontiguousarray(samples, "<f4" if is_float else samples.dtype.newbyteorder("<"))
    channels = samples.shape[1] if samples.ndim > 1 else 1
    return WavLayout(
        _FLOAT if is_float else _PCM, channels, rate, 8 * samples.itemsize, samples.reshape(-1).view(np.uint8).data
    ).to_file()


def decode_wav(contents: bytes, desired_channels: int = -1, desired_samples: int = -1) -> Wav:
    """Decodes a WAV file of PCM with 8 to 32 bits, or of floats.

    Returns float32 [samples, channels] from -1 to 1, and the sample rate. As in TensorFlow, extra channels repeat
    the last one, and extra samples are silence.
    """
    coding, channels, rate, bits, content = layout = read_layout(contents)
    if not layout.is_plain:
        raise DataError(f"This WAV file has coding {coding} with {bits} bits. Convert it to PCM.")
    width = bits // 8
    data = np.frombuffer(content, np.uint8, layout.samples * width * channels)
    if coding == _FLOAT:
        samples = data.view(f"<f{width}")
    elif width == 1:
        samples = data / 128 - 1
    elif width == 2:
        samples = data.view("<i2") * np.float32(2**-15)
    else:
        samples = np.pad(data.reshape(-1, width), [(0, 0), (4 - width, 0)]).view("<i4") / 2**31
    audio = samples.astype(np.float32).reshape(-1, channels)
    if desired_channels > 0:
        audio = audio[:, np.arange(desired_channels).clip(max=channels - 1)]
    if desired_samples > 0:
        audio = np.pad(audio[:desired_samples], [(0, max(desired_samples - len(audio), 0)), (0, 0)])
    return Wav(audio, rate)
