"""Streams the arrays of a JSON document, an item at a time.

Python's `json` parses each item, as it does a row of JSON Lines, so the two agree on NaN, on long numbers and on
damaged text. This module only moves a window over the file, and steps through the brackets around the items.
"""

from __future__ import annotations

import codecs
import collections
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from shardmill import messages
from shardmill.errors import DataError
from shardmill.sources.textual.encodings import TextStream
from shardmill.sources.textual.objects import STRING
from shardmill.spec.limits import Limits

_WINDOW_BYTES = 1 << 20
_LONG_ITEM = 4 << 20
_MARGIN = 16
"""A token that stops this near the window's end may go on beyond it, as `1` does in `1e+5`."""
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")  # Joined files have byte order marks between them.
_CUT_TOKEN = re.compile(r"[-+.\w\\]{1,16}")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*(?=\{)")


def _is_open(text: str) -> bool:
    """Checks whether the brackets that some JSON starts with stay open. Parsing could take twenty times its size.

    >>> _is_open('[[], "]"'), _is_open('[[], "]"], [')
    (True, False)
    """
    bare, depth = STRING.sub(b"", text.encode("ascii", "replace")), 0
    for start in range(0, len(bare), _WINDOW_BYTES):
        codes = np.frombuffer(bare[start : start + _WINDOW_BYTES], np.uint8) | 0x20  # `[` becomes `{`.
        depths = depth + np.cumsum((codes == ord("{")).astype(np.int32) - (codes == ord("}")))
        if depths.min() <= 0:
            return False
        depth = int(depths[-1])
    return depth > 0


class Item(NamedTuple):
    """A value in a document."""

    value: Any
    text: str
    """As it was written. Bytes that are not UTF-8 are surrogates, as `surrogateescape` makes them."""
    line: int
    """The line that it starts on, from 1."""


class Document:
    """Reads a JSON file once, from start to end, and holds one item of it at a time.

        with TextStream(path, encoding=None) as stream:
            for keys, items in Document(stream, limits).arrays():
                if keys == ("annotations",):
                    areas = [item.value["area"] for item in items]

    Bad syntax, a cut file and an item past the limits raise DataError, with the file, line and column.
    """

    def __init__(self, stream: TextStream, limits: Limits, decoder: json.JSONDecoder | None = None) -> None:
        stream.start()
        self._stream, self._limits = stream, limits
        self._decode = (decoder or json.JSONDecoder()).raw_decode
        self._utf8 = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._window, self._at, self._is_final = "", 0, False
        self._line, self._counted = 1, 0  # The line of an offset in the window.
        self._column = 0  # How much of the window's first line came before it.

    def arrays(self) -> Iterator[tuple[tuple[str, ...], Iterator[Item]]]:
        """Yields each array that is not inside another: the keys that lead to it, and its items.

        Items that are left unread are skipped. Documents may follow one another, as in joined files.
        """
        while self.peek():
            yield from self._arrays_below(())

    def peek(self) -> str:
        """Gives the first character of what comes next, or "" at the end of the file."""
        while True:
            self._at = _SPACE.match(self._window, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._window) or self._is_final:
                return self._window[self._at : self._at + 1]
            self._read_on()

    def value(self) -> Item:
        """Reads the next value whole."""
        self.peek()
        return self._value()

    def items(self) -> Iterator[Item]:
        """Reads the next value, which is an array, an item at a time."""
        self._take("[")
        if self.peek() == "]":
            self._take("]")
            return
        while True:
            yield self._value()
            if comma := _COMMA.match(self._window, self._at):  # The usual case, in one step.
                self._at = comma.end()
            elif self._take(",]") == "]":
                return
            else:
                self.peek()

    def _arrays_below(self, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Iterator[Item]]]:
        opening = self.peek()
        if opening == "[":
            items = self.items()
            yield keys, items
            collections.deque(items, maxlen=0)
        elif opening == "{":
            if len(keys) >= self._limits.nesting:
                raise self._too_deep()
            for key in self._keys():
                yield from self._arrays_below((*keys, key))
        else:
            self._value()

    def _keys(self) -> Iterator[str]:
        """Steps through an object. The caller reads the value after each key."""
        self._take("{")
        if self.peek() == "}":
            self._take("}")
            return
        while True:
            if self.peek() != '"':
                raise self._invalid("expecting a name in double quotes", self._at)
            key = self._value().value
            self._take(":")
            yield key
            if self._take(",}") == "}":
                return

    def _take(self, expected: str) -> str:
        """Reads one of some punctuation marks."""
        found = self.peek()
        if not found or found not in expected:
            raise self._invalid(f"expecting {' or '.join(map(repr, expected))}", self._at)
        self._at += 1
        return found

    def _value(self) -> Item:
        """Parses the value that starts here, and reads on until the window holds all of it."""
        while True:
            try:
                value, end = self._decode(self._window, self._at)
            except json.JSONDecodeError as error:
                stop = len(self._window) if error.msg.startswith("Unterminated string") else error.pos
                if self._is_final or stop < len(self._window) - _MARGIN:
                    if self._is_final and _CUT_TOKEN.fullmatch(self._window, stop):
                        stop = len(self._window)
                    raise self._invalid(error.msg.removesuffix(" at").lower(), stop) from None
            except RecursionError:
                raise self._too_deep() from None
            except ValueError:  # Python will not convert an integer of thousands of digits.
                raise DataError(f"{self._place(self._at)}: this item has a number with too many digits.") from None
            else:
                if self._is_final or end < len(self._window) - _MARGIN:
                    break
            if len(self._window) - self._at > self._limits.row_bytes + _MARGIN:
                raise self._too_long()
            self._read_on()
            longest = self._limits.row_bytes + _MARGIN
            while len(self._window) > _LONG_ITEM and not self._is_final and _is_open(self._window[:longest]):
                if len(self._window) > longest:
                    raise self._too_long()
                self._read_on()
        text = self._window[self._at : end]
        most = self._limits.row_bytes
        if len(text) > most // 4 and len(text.encode(errors="surrogateescape")) > most:
            raise self._too_long()
        item = Item(value, text, self._line_at(self._at))
        self._at = end
        return item

    def _read_on(self) -> None:
        """Drops what has been used, and at least doubles the rest, so that a long item is parsed only a few times."""
        self._line_at(self._at)
        self._column = self._column_at(self._at)
        rest = self._window[self._at :]
        data = self._stream.read(max(_WINDOW_BYTES, len(rest)))
        self._is_final = not data
        self._window = rest + self._utf8.decode(data, self._is_final)
        self._at = self._counted = 0

    def _line_at(self, offset: int) -> int:
        """Counts lines up to an offset, which is never before the one last asked for."""
        self._line += self._window.count("\n", self._counted, offset)
        self._counted = offset
        return self._line

    def _column_at(self, offset: int) -> int:
        start = self._window.rfind("\n", 0, offset) + 1
        return offset - start if start else self._column + offset

    def _place(self, offset: int) -> str:
        return f"{messages.path(self._stream.path)}:{self._line_at(offset)}:{self._column_at(offset) + 1}"

    def _invalid(self, problem: str, offset: int) -> DataError:
        if offset >= len(self._window):
            return DataError(
                f"{self._place(offset)}: the file ends before its JSON does, so it may be cut.\n"
                "Copy or export it again."
            )
        return DataError(
            f"{self._place(offset)}: this is not valid JSON: {problem}, at {self._window[offset : offset + 24]!r}.\n"
            "Correct it. JSON has double quotes, no comments, and no comma after the last item."
        )

    def _too_long(self) -> DataError:
        return DataError(
            f"{self._place(self._at)}: this item is {self._limits.exceeded('row_bytes')}.\n"
            "If the rows are in an array inside it, name that with `records`."
        )

    def _too_deep(self) -> DataError:
        return DataError(f"{self._place(self._at)}: this is nested too deep: {self._limits.exceeded('nesting')}.")
