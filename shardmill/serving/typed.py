"""Gives a number or a boolean the spelling that the build read, where a feature takes it as text.

JSON and pandas make the same float of `17`, `17.0` and `17.00`, which are three strings to a vocabulary or a hash.
"""

from __future__ import annotations

import functools
from decimal import Decimal

import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.serving.faults import RowFault
from shardmill.validation import text
from shardmill.validation.fitted.vocabulary import Vocabulary
from shardmill.validation.lists import Items, flatten_levels
from shardmill.validation.spellings import as_text

_NUMBER_OR_BOOL = r"\A(?:[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?|(?i:true|false))\z"
_PLAIN_INTEGER = r"\A(?:0|-?[1-9][0-9]*)\z"


def _value_of(spelling: bytes) -> Decimal | bytes:
    return spelling.lower() if spelling.isalpha() else Decimal(spelling.decode())


class Respeller:
    """Respells the typed values of one column."""

    def __init__(self, column: str, vocabulary: Vocabulary | None, keeps_bools: bool) -> None:
        """With no vocabulary only integers have a known spelling, and booleans too if the source `keeps_bools`."""
        self._column, self._vocabulary, self._keeps_bools = column, vocabulary, keeps_bools

    @functools.cached_property
    def _other_spellings(self) -> dict[Decimal | bytes, list[bytes]]:
        """The vocabulary's numbers and booleans, by their values. Plain integers, often many, are left out."""
        assert self._vocabulary
        values, found = self._vocabulary.values, dict[Decimal | bytes, list[bytes]]()
        for item in values.filter(text.matches(values, _NUMBER_OR_BOOL) & ~text.matches(values, _PLAIN_INTEGER)):
            found.setdefault(_value_of(item.as_py()), []).append(item.as_py())
        return found

    def _known_spellings(self, distinct: pa.Array) -> list[list[bytes]]:
        assert self._vocabulary
        is_known = arrow.numbers(self._vocabulary.ids(distinct)) > 0
        return [
            list(dict.fromkeys([item] * known + self._other_spellings.get(_value_of(item), []))) or [item]
            for item, known in zip(distinct.to_pylist(), is_known.tolist(), strict=True)
        ]

    def _fault(self, array: pa.Array, wrong: pa.Array, problem: str) -> RowFault:
        flags, (values, levels) = arrow.flags(wrong), flatten_levels(array)
        value = values[int(flags.argmax())].as_py()
        for splits in reversed(levels):
            flags = Items(values, splits, []).any_in_row(flags)
        return RowFault(
            int(flags.argmax()),
            f"the column {messages.quote(self._column)} is read as text, and {value!r} {problem}.\n"
            "Give it as a string, spelt as the source spells it. In pandas, read that column with dtype=str.",
        )

    def __call__(self, array: pa.Array) -> pa.Array:
        """Raises RowFault for a value whose spelling cannot be known."""
        values, levels = flatten_levels(array)
        is_bool, is_float = pa.types.is_boolean(values.type), pa.types.is_floating(values.type)
        if not (is_bool or is_float or pa.types.is_integer(values.type)):
            return array
        spelt = as_text(values).cast(pa.large_binary())
        if self._vocabulary:
            encoded = spelt.dictionary_encode()
            options = self._known_spellings(encoded.dictionary)
            if doubtful := next((item for item in options if len(item) > 1), None):
                wrong = pa.array([item is doubtful for item in options]).take(encoded.indices)
                raise self._fault(array, wrong, f"could be any of {messages.listing(doubtful)}")
            spelt = pa.array([first for first, *_ in options], spelt.type).take(encoded.indices)
        elif (is_float or (is_bool and not self._keeps_bools)) and spelt.null_count < len(spelt):
            raise self._fault(array, spelt.is_valid(), "has several spellings")
        spelt = text.as_string(spelt)
        for splits in reversed(levels):
            spelt = arrow.list_array(spelt, splits)
        return arrow.with_nulls(spelt, arrow.flags(array.is_null())) if levels else spelt
