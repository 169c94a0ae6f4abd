"""Hashes the runs of consecutive words in texts. Words are compared in lower case, and without punctuation."""

from __future__ import annotations

import itertools
import re
import sys
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Array, Column, Hashes, Integers, Kind, offsets_of
from shardmill.validation.handlers import handler_of
from shardmill.validation.validated import Validated

_UNSEEN, _GAP, _DROPPED, _LETTER, _WORD = range(5)
_WITHOUT_SPACES = re.compile(r"CJK|HIRAGANA|KATAKANA|BOPOMOFO|THAI|LAO|KHMER|MYANMAR|TIBETAN|YI |TANGUT")
_APOSTROPHES = "'\u2019\u02bc"
_classes = np.zeros(sys.maxunicode + 1, np.uint8)
"""What each character is to a word. It is filled in as characters are met."""

_ODD = np.uint64(0x9E3779B97F4A7C15)
_SLAB_BYTES, _SLAB_ROWS = 1 << 19, 1024


def _class_of(character: str) -> int:
    category = unicodedata.category(character)
    if character in _APOSTROPHES or (category == "Cf" and character != "\u200b"):
        return _DROPPED
    if category[0] not in "LMN":
        return _GAP
    return _WORD if _WITHOUT_SPACES.match(unicodedata.name(character, "")) else _LETTER


def _classify(characters: Array) -> Array:
    classes = _classes.take(characters)
    if not classes.all():
        for code in np.unique(characters[classes == _UNSEEN]).tolist():
            _classes[code] = _class_of(chr(code))
        classes = _classes.take(characters)
    return classes


def _words(texts: list[str]) -> tuple[Hashes, Integers]:
    """Hashes each word, and gives the offsets between those of each text."""
    texts = [unicodedata.normalize("NFKC", item).lower() + " " for item in texts]
    characters = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
    classes, bounds = _classify(characters), offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))
    if len(dropped := np.flatnonzero(classes == _DROPPED)):
        characters, classes = np.delete(characters, dropped), np.delete(classes, dropped)
        bounds = bounds - np.searchsorted(dropped, bounds)
    changes = np.flatnonzero((np.diff(classes, prepend=np.uint8(_GAP)) != 0) | (classes == _WORD))
    is_word = classes[changes] != _GAP
    pieces = Column(b"", Kind.BYTES, characters.view(np.uint8), np.append(changes, len(classes)) * 4)
    return codec.hash_rows([pieces], len(changes), 0)[is_word], np.searchsorted(changes[is_word], bounds)


class Shingles(NamedTuple):
    hashes: Hashes
    texts: Integers
    """The index of the text that each is from."""


def shingles_of(texts: list[str], size: int) -> Shingles:
    """Hashes each run of `size` words. A text with fewer has one hash of them all, and one with no words has none.

    >>> found = shingles_of(["One, two: THREE!", "one two", "?"], 2)
    >>> found.texts.tolist(), bool(found.hashes[0] == found.hashes[2])
    ([0, 0, 1], True)
    """
    words, splits = _words(texts)
    counts, owners = np.diff(splits), np.repeat(np.arange(len(texts)), np.diff(splits))
    starts = max(len(words) - size + 1, 0)
    hashes = words[:starts].copy()
    for offset in range(1, size):
        hashes *= _ODD
        hashes += words[offset : offset + starts]
    is_whole = owners[:starts] == owners[size - 1 :]
    found = Shingles(hashes[is_whole], owners[:starts][is_whole])
    if not len(short := np.flatnonzero((counts > 0) & (counts < size))):
        return found
    wholes = codec.hash_rows([Column(b"", Kind.INT64, words.view(np.int64), None, splits)], len(texts), 0)
    return Shingles(np.append(found.hashes, wholes[short]), np.append(found.texts, short))


def in_slabs(texts: pa.Array) -> Iterator[tuple[int, list[str]]]:
    """Yields a few texts at a time, with the first one's index, so that the work on them stays in the cache."""
    slabs = arrow.offsets(texts)[:-1] // _SLAB_BYTES + np.arange(len(texts)) // _SLAB_ROWS
    for start, end in itertools.pairwise([*np.flatnonzero(np.diff(slabs, prepend=-1)).tolist(), len(texts)]):
        yield start, texts[start:end].fill_null("").to_numpy(zero_copy_only=False).tolist()


def texts_of(part: Validated, name: str, rows: Integers) -> pa.Array:
    """Gives a feature's text in some valid rows, as an expression sees it."""
    return handler_of(name, part.features[name]).for_sql(part.converted[name].take(rows)).cast(pa.large_string())
