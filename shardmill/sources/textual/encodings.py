"""Text files as UTF-8, whatever they were saved in."""

from __future__ import annotations

import codecs
import re

from shardmill import messages
from shardmill.errors import DataError
from shardmill.sources.files import SourceStream, refuse_foreign

_SAMPLE_BYTES = 1 << 20
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_HIGH = re.compile(rb"[\x80-\xff]+")
_RARE_IN_WESTERN = re.compile(rb"[\x81\x83\x86-\x89\x8d\x8f\x90\x98\x9d\xa4\xa6\xa8\xac\xaf\xb8]|[\x80-\xff]{4}")
_LATIN_WORD = re.compile(
    rb"(?<=[A-Za-z])[\x80-\xff]+|[\x80-\xff]+(?=[A-Za-z])|(?<![\x80-\xff])[\x80-\xff](?![\x80-\xff])"
)


def _is_chinese(sample: bytes) -> bool:
    """Mostly GB 2312's common characters, some beyond where Korean's end, and none where Japanese has its kana."""
    text = sample.decode("gb18030", "replace")[:-1]
    leads = [char.encode("gb2312", "replace")[0] for char in text[:100_000] if not char.isascii()]
    letters = [lead for lead in leads if lead not in (0xA1, 0xA3)]
    common, late = (sum(first <= lead <= 0xD7 for lead in letters) for first in (0xB0, 0xC9))
    foreign = "\ufffd" in text or sum(lead in (0xA4, 0xA5) for lead in letters) > len(letters) / 20
    return not foreign and common >= max(4, 0.85 * len(letters)) and late >= 0.1 * common


def guess_encoding(sample: bytes) -> str | None:
    """For text that is not all ASCII. None where it cannot be told."""
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample, len(sample) < _SAMPLE_BYTES)
    if len(re.findall("[\udc80-\udcff]", text)) <= len(re.findall("[^\0-\x7f\udc80-\udcff]", text)):
        return "utf-8"  # A few damaged rows do not make it something else. They are rejected.
    high, in_words = (sum(map(len, pattern.findall(sample))) for pattern in (_HIGH, _LATIN_WORD))
    western, chinese = in_words >= 0.8 * high and not _RARE_IN_WESTERN.search(sample), _is_chinese(sample + b" ")
    return None if western == chinese else "cp1252" if western else "gb18030"


def _unmarked_utf16(head: bytes) -> str | None:
    even, odd = head[0:2000:2], head[1:2000:2]
    if len(odd) > 2 and odd.count(0) > 0.6 * len(odd) and not even.count(0):
        return "utf-16-le"
    return "utf-16-be" if len(even) > 2 and even.count(0) > 0.6 * len(even) and not odd.count(0) else None


class TextStream(SourceStream):
    """ASCII is the same in every encoding that is guessed, so the guess waits for the first other byte."""

    def __init__(self, path: str, encoding: str | None) -> None:
        super().__init__(path)
        self.notes: list[str] = []
        self._decoder: codecs.IncrementalDecoder | None = None
        self._is_settled = False
        self._declared = encoding
        self._ahead = b""
        self.mark_size = 0

    def _settle(self, encoding: str) -> None:
        self._is_settled = True
        if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
            self._decoder, self.is_verbatim = codecs.getincrementaldecoder(encoding)("surrogateescape"), False
            self.notes += [] if self._declared else [f"the encoding {encoding}"]

    def _decode(self, data: bytes, final: bool) -> bytes:
        try:
            return self._decoder.decode(data, final).encode(errors="surrogateescape") if self._decoder else data
        except UnicodeError as error:
            raise DataError(
                f"{messages.path(self.path)} is cut, or in another encoding: {error}.\nSet `encoding`."
            ) from None

    def _guess(self, data: bytes) -> bytes:
        """Returns the data and whatever more had to be read, decoded."""
        first = _HIGH.search(data)
        assert first is not None
        data += super().read(_SAMPLE_BYTES)
        sample = data[max(first.start() - 1, 0) :][:_SAMPLE_BYTES]
        if (encoding := guess_encoding(sample)) is None:
            raise DataError(
                f"{messages.path(self.path)} is not UTF-8, and its encoding cannot be told from text such as "
                f"{sample[:24]!r}.\nSet `encoding` on the source, for example to gbk, shift_jis, cp1251 or cp1252."
            )
        self._settle(encoding)
        return self._decode(data, False)

    def start(self) -> None:
        head = super().read(4096)
        refuse_foreign(self.path, head)
        mark = next((mark for mark in _MARKS if head.startswith(mark)), b"")
        self.mark_size = len(mark)
        if encoding := _MARKS.get(mark) or self._declared or _unmarked_utf16(head):
            self._settle(encoding)
        self._ahead = self._convert(head[len(mark) :], False)

    def _convert(self, data: bytes, final: bool) -> bytes:
        return self._decode(data, final) if self._is_settled or data.isascii() else self._guess(data)

    def read(self, size: int) -> bytes:
        parts, held = [self._ahead] * bool(self._ahead), len(self._ahead)
        while held < size:
            data = super().read(size - held)
            parts.append(self._convert(data, not data))
            held += len(parts[-1])
            if not data:
                break
        content = b"".join(parts)
        self._ahead = content[size:]
        return content[:size]
