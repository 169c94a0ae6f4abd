"""Reads text files as UTF-8: they are in that, or in what their byte order mark or the source's `encoding` says."""

from __future__ import annotations

import codecs
from typing import NamedTuple

import numpy as np

from shardmill import messages
from shardmill.errors import DataError
from shardmill.sources.files import SourceStream
from shardmill.sources.textual.foreign import refuse_foreign

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_LATIN = ("cp1250", "cp1252", "cp1254", "cp1257")
_LIKELY = (
    *_LATIN,
    "cp1251",
    "cp1253",
    "cp1255",
    "cp1256",
    "gb18030",
    "big5hkscs",
    "cp932",
    "cp949",
    "utf-16-le",
    "utf-16-be",
)
"""What Windows saves text in."""


class Suggestion(NamedTuple):
    encoding: str | None
    is_clear: bool
    """Whether every encoding that reads the text otherwise is far less likely."""


def suggest_encoding(sample: bytes) -> Suggestion:
    """Guesses the encoding of text that is not UTF-8, for a person to check. In doubt it names the commonest."""
    import chardet

    as_utf8 = sample.decode(errors="replace")
    if len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) >= 2 * as_utf8.count("\ufffd") > 0:
        return Suggestion("utf-8", True)  # It has some damaged rows.
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_LIKELY, compat_names=False)
    near = [
        name for item in guesses if (name := item["encoding"]) and 1.5 * item["confidence"] >= guesses[0]["confidence"]
    ]
    near = [name for name in near if name in _LATIN] or near  # Text in another script wins by far, or not at all.
    readings = {sample.decode(name, "replace") for name in near}
    is_western = sample.decode("cp1252", "replace") in readings
    return Suggestion("cp1252" if is_western else next(iter(near), None), len(readings) == 1)


class NotUtf8Error(DataError):
    """A file that names no encoding is not UTF-8."""

    suggestion = Suggestion(None, False)
    example: str = ""
    """The first line that is not UTF-8, as the suggested encoding reads it."""

    @classmethod
    def at(cls, path: str, data: bytes, offset: int) -> NotUtf8Error:
        line = data[max(data.rfind(b"\n", 0, offset) + 1, offset - 30) :].partition(b"\n")[0][:60]
        sample = data if b"\0" in data[:4] else b"\n".join(item for item in data.splitlines() if not item.isascii())
        suggestion = suggest_encoding(sample)
        example = line.decode(suggestion.encoding or "ascii", "replace").strip()
        advice = ""
        if suggestion.encoding:
            advice = f"It may be `encoding: {suggestion.encoding}`, which reads that as {example!r}."
        error = cls(
            f"{messages.path(path)} is not UTF-8: it has {line!r}.\nSave it as UTF-8, or set `encoding` on the source, "
            f"as `init --encoding` does. {advice} With `encoding: utf-8`, only the damaged rows are rejected. "
            "If the source's other files are UTF-8, give this one a source of its own."
        )
        error.suggestion, error.example = suggestion, example
        return error


def _is_ascii(data: bytes) -> bool:
    """Unlike `bytes.isascii`, it lets other threads run."""
    return bool(np.frombuffer(data, np.uint8).max(initial=0) < 0x80)


class TextStream(SourceStream):
    """Reads a file's content as UTF-8. Call `start` before `read`."""

    def __init__(self, path: str, encoding: str | None) -> None:
        super().__init__(path)
        self.mark_size = 0
        """The length of the byte order mark."""
        self._encoding = encoding
        self._decoder: codecs.IncrementalDecoder = codecs.getincrementaldecoder("utf-8")()
        self._is_utf8 = True
        self._ahead = b""

    def start(self) -> None:
        """Reads the first bytes, which may show the encoding, or that the file is not text."""
        head = super().read(4096)
        refuse_foreign(self.path, head)
        mark = next((mark for mark in _BYTE_ORDER_MARKS if head.startswith(mark)), b"")
        self.mark_size, self._encoding = len(mark), _BYTE_ORDER_MARKS.get(mark, self._encoding)
        if not self._encoding and b"\0" in head[:2]:  # ASCII in UTF-16 would pass for UTF-8.
            raise NotUtf8Error.at(self.path, head, 0)
        if self._encoding and codecs.lookup(self._encoding).name not in ("utf-8", "utf-8-sig"):
            self._decoder = codecs.getincrementaldecoder(self._encoding)("surrogateescape")
            self._is_utf8 = self.is_verbatim = False
        self._ahead = self._to_utf8(head[len(mark) :], final=False)

    def read(self, size: int) -> bytes:
        parts = [self._ahead] if self._ahead else []  # Joining a single part does not copy it.
        held = len(self._ahead)
        while held < size:
            data = super().read(size - held)
            parts.append(self._to_utf8(data, final=not data))
            held += len(parts[-1])
            if not data:
                break
        content = b"".join(parts)
        self._ahead = content[size:]
        return content[:size]

    def _to_utf8(self, data: bytes, final: bool) -> bytes:
        """Converts the next bytes. Where the encoding is known, those that do not fit it later reject their rows."""
        try:
            if not self._is_utf8:
                return self._decoder.decode(data, final).encode(errors="surrogateescape")
            if not self._encoding and (not _is_ascii(data) or self._decoder.getstate()[0]):
                self._decoder.decode(data, final)
            return data
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError) and not self._encoding:
                raise NotUtf8Error.at(self.path, error.object + super().read(1 << 16), error.start) from None
            raise DataError(
                f"{messages.path(self.path)} is cut, or in another encoding: {error}.\nSet `encoding`."
            ) from None
