"""Reads text files as UTF-8, whatever they were saved in."""

from __future__ import annotations

import codecs
import re

from shardmill import messages
from shardmill.errors import DataError
from shardmill.sources.files import SourceStream
from shardmill.sources.textual.foreign import refuse_foreign

_SAMPLE_BYTES = 1 << 20
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_CELL = re.compile(rb"[^,;\t|\r\n]+")

_LEAST_CONFIDENCE = {"cp1252": 0.0005, "gb18030": 0.02}
"""The encodings that may be guessed, and the confidence that each needs. chardet's scores differ in scale."""
_LOOK_ALIKES = ("cp949", "euc_jis_2004")
"""Korean and Japanese are valid GB18030 too. As candidates, they keep such text from passing for Chinese."""


def guess_encoding(sample: bytes) -> str | None:
    """Asks chardet whether text is Windows-1252 or GB18030. Returns None if it is unsure."""
    import chardet

    # In a table most cells are ASCII, and would drown out the few that tell encodings apart.
    cells = b" ".join(cell for cell in _CELL.findall(sample) if not cell.isascii())
    candidates = [*_LEAST_CONFIDENCE, *_LOOK_ALIKES]
    guess = chardet.detect(cells, include_encodings=candidates, no_match_encoding=None, compat_names=False)
    encoding = guess["encoding"]
    if encoding in _LEAST_CONFIDENCE and guess["confidence"] >= _LEAST_CONFIDENCE[encoding]:
        return encoding
    return None


def _is_utf8(sample: bytes) -> bool:
    """Checks that a sample is UTF-8, allowing for a few damaged rows, which are rejected later."""
    is_whole_file = len(sample) < _SAMPLE_BYTES
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample, is_whole_file)
    invalid = len(re.findall("[\udc80-\udcff]", text))
    valid = len(re.findall("[^\0-\x7f\udc80-\udcff]", text))
    return invalid <= valid


def _unmarked_utf16(head: bytes) -> str | None:
    """Recognizes UTF-16 that has no byte order mark, by the zero byte in each of its ASCII characters."""
    even, odd = head[0:2000:2], head[1:2000:2]
    for encoding, high, low in (("utf-16-le", odd, even), ("utf-16-be", even, odd)):
        if len(high) > 2 and high.count(0) > 0.6 * len(high) and 0 not in low:
            return encoding
    return None


class TextStream(SourceStream):
    """Reads a file's content as UTF-8. Call `start` before `read`.

    ASCII is the same in every encoding that is guessed, so a guess waits for the first other byte.
    """

    def __init__(self, path: str, encoding: str | None) -> None:
        super().__init__(path)
        self.notes: list[str] = []
        """What was detected, for the build's summary."""
        self.libraries: tuple[str, ...] = ()
        """The distributions whose guess decided the encoding."""
        self.mark_size = 0
        """The length of the byte order mark."""
        self._declared = encoding
        self._knows_encoding = False
        self._decoder: codecs.IncrementalDecoder | None = None
        self._ahead = b""

    def start(self) -> None:
        """Reads the first bytes, which may show the encoding, or that the file is not text."""
        head = super().read(4096)
        refuse_foreign(self.path, head)
        mark = next((mark for mark in _BYTE_ORDER_MARKS if head.startswith(mark)), b"")
        self.mark_size = len(mark)
        encoding = _BYTE_ORDER_MARKS.get(mark) or self._declared or _unmarked_utf16(head)
        if encoding:
            self._use(encoding)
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
        """Converts the next bytes. If they call for a guess, it reads more, and returns those too."""
        if not self._knows_encoding and not data.isascii():
            data += super().read(_SAMPLE_BYTES)
            self._use(self._detect(data))
        if self._decoder is None:
            return data
        try:
            return self._decoder.decode(data, final).encode(errors="surrogateescape")
        except UnicodeError as error:
            raise DataError(
                f"{messages.path(self.path)} is cut, or in another encoding: {error}.\nSet `encoding`."
            ) from None

    def _detect(self, data: bytes) -> str:
        """Finds the encoding of data that is not all ASCII. Raises DataError if it cannot be told."""
        first = _NOT_ASCII.search(data)
        assert first is not None
        sample = data[max(first.start() - 1, 0) :][:_SAMPLE_BYTES]
        if _is_utf8(sample):
            return "utf-8"
        encoding = guess_encoding(sample)
        if encoding is None:
            raise DataError(
                f"{messages.path(self.path)} is not UTF-8, and its encoding cannot be told from text such as "
                f"{sample[:24]!r}.\nSet `encoding` on the source, for example to gbk, shift_jis, cp1251 or cp1252."
            )
        self.libraries = ("chardet",)
        return encoding

    def _use(self, encoding: str) -> None:
        self._knows_encoding = True
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
            return
        self._decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        self.is_verbatim = False
        if not self._declared:
            self.notes.append(f"the encoding {encoding}")
