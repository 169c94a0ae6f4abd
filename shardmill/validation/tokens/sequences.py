"""Makes each row's sequence of ids, and keeps it to `max_length`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.codec.data import Flags, Integers, offsets_of
from shardmill.reasons import Reason
from shardmill.spec.features import Tokens
from shardmill.spec.features.tokens import loss_mask_name
from shardmill.spec.templates import split_template
from shardmill.validation import text
from shardmill.validation.findings import Fault, Findings, Least, Notice
from shardmill.validation.lists import Items
from shardmill.validation.text import as_string
from shardmill.validation.tokens.tokenizer import NO_IDS, Tokenizer
from shardmill.validation.validated import Validated

_BYTES_AT_ONCE = 2 << 20
"""The text in one call of the library, whose results can take thirty times as much memory."""
HAS_SPECIALS = (
    "its text spells one of the tokenizer's special tokens in {count}, as a chat does once its template is applied.\n"
    "To store them as those tokens, set `special_in_text: tokens`. To spell them out, set `special_in_text: text`."
)

Encode = Callable[[list[str]], list[Integers]]


def leave_out_long(name: str, feature: Tokens, rows: Flags, findings: Findings, may_drop: bool) -> None:
    """Drops or rejects the rows that have too many tokens."""
    if feature.too_long == "drop" and may_drop:
        findings.drop(rows)
    else:
        remedy = "Raise `max_length`, or set `too_long` to `truncate` or `drop`."
        findings.reject(
            name, Fault(rows, Reason(f"has more tokens than its `max_length` of {feature.max_length}", remedy))
        )


def no_room(feature: Tokens) -> Reason:
    text = f"has a prompt that leaves none of its `max_length` of {feature.max_length} to its text"
    return Reason(text, "Raise `max_length`, or leave out long prompts with `where`.")


def _lengths(pieces: list[Integers]) -> Integers:
    return np.fromiter(map(len, pieces), np.int64, len(pieces))


def texts_in(rows: pa.Array, feature: Tokens) -> pa.Array:
    """Gives the text of each converted row, without its prompt."""
    place = len(feature.prompt_fields)
    return text.as_string(pc.list_element(rows, place) if place else rows)


def _prompts_in(rows: pa.Array, feature: Tokens, literals: Sequence[str]) -> pa.Array:
    """Makes the prompt of each converted row, from the text around its fields."""
    first, *others = (pa.scalar(literal.encode(), pa.large_binary()) for literal in literals)
    parts = [pa.repeat(first, len(rows))]
    for field, literal in zip(split_template(feature.prompt or "")[0], others, strict=True):
        parts += [pc.list_element(rows, feature.prompt_fields.index(field)), literal]
    return text.as_string(pc.binary_join_element_wise(*parts, pa.scalar(b"", pa.large_binary())))


class Sequences:
    """The sequences of one feature in some rows. Each is: before, prompt, text, after, eos."""

    def __init__(self, name: str, feature: Tokens, tokenizer: Tokenizer, part: Validated) -> None:
        self._name, self._feature, self._tokenizer = name, feature, tokenizer
        self._findings: Findings = part.findings
        rows = part.converted[name]
        self._present = part.findings.accepted & arrow.flags(rows.is_valid())
        self._rows = np.flatnonzero(self._present)
        if len(self._rows) < part.size:
            rows = rows.filter(self._present)

        if not feature.special_in_text and tokenizer.specials:
            self._notice_specials(rows)
        self._texts = self._encode(texts_in(rows, feature), tokenizer.encode_after_prompt)
        self._prompts = [NO_IDS] * len(rows)
        if feature.prompt:
            self._prompts = self._encode(_prompts_in(rows, feature, tokenizer.literals), tokenizer.encode)
        self._ends = [np.concatenate([tokenizer.after, tokenizer.eos])] * len(rows)
        if feature.generates:
            self._texts = self._ends = [NO_IDS] * len(rows)
        self._prompt_lengths = len(tokenizer.before) + _lengths(self._prompts)
        self._lengths = self._prompt_lengths + _lengths(self._texts) + _lengths(self._ends)

    def _in_part(self, some: Flags | int) -> Flags:
        """Flags some of these rows among all of the part's."""
        flags = np.zeros(len(self._present), np.bool_)
        flags[self._rows[some]] = True
        return flags

    def _notice_specials(self, rows: pa.Array) -> None:
        items = Items(*arrow.unpack_lists(rows), []) if arrow.is_list(rows.type) else Items(rows, None, [])
        pattern = "|".join(re.escape(spelling) for spelling in self._tokenizer.specials)
        found = items.any_in_row(arrow.flags(pc.match_substring_regex(as_string(items.values), pattern)))
        self._findings.notice(Notice(self._name, HAS_SPECIALS, Least.MOST, stops_build=True), self._in_part(found))

    def _encode_alone(self, text: str, index: int, encode: Encode) -> Integers:
        try:
            return encode([text])[0]
        except ValueError as error:
            reason = Reason("cannot be tokenized", f"The tokenizer says: {error}")
            self._findings.reject(self._name, Fault(self._in_part(index), reason))
            return NO_IDS

    def _encode(self, strings: pa.Array, encode: Encode) -> list[Integers]:
        ids: list[Integers] = []
        starts = np.flatnonzero(np.diff(arrow.offsets(strings)[:-1] // _BYTES_AT_ONCE, prepend=-1))
        for start, end in itertools.pairwise([*starts.tolist(), len(strings)]):
            texts = strings[start:end].to_numpy(zero_copy_only=False).tolist()
            try:
                ids += encode(texts)
            except ValueError:
                ids += [self._encode_alone(text, index, encode) for index, text in enumerate(texts, start)]
        return ids

    def _truncate(self, are_long: Flags, max_length: int) -> None:
        room = max_length - self._prompt_lengths - len(self._tokenizer.after)
        self._findings.reject(self._name, Fault(self._in_part(are_long & (room < 1)), no_room(self._feature)))
        are_cut = are_long & (room > 0)
        for index in np.flatnonzero(are_cut).tolist():
            self._texts[index], self._ends[index] = self._texts[index][: room[index]], self._tokenizer.after
        self._lengths[are_cut] = max_length
        self._findings.truncated[self._name] = self._in_part(are_cut)

    def apply_max_length(self, may_drop: bool) -> None:
        feature = self._feature
        if feature.max_length is None:
            return
        are_long = self._lengths > feature.max_length
        if feature.too_long == "truncate":
            self._truncate(are_long, feature.max_length)
        else:
            leave_out_long(self._name, feature, self._in_part(are_long), self._findings, may_drop)

    def _as_lists(self, values: Integers) -> pa.Array:
        lengths = np.zeros(len(self._present), np.int64)
        lengths[self._rows] = self._lengths
        return arrow.with_nulls(arrow.list_array(arrow.number_array(values), offsets_of(lengths)), ~self._present)

    def columns(self) -> dict[str, pa.Array]:
        """Makes the ids and any loss mask, by what their names in a record add to the feature's."""
        pieces = zip(itertools.repeat(self._tokenizer.before), self._prompts, self._texts, self._ends)
        ids = np.concatenate([NO_IDS, *filter(len, itertools.chain.from_iterable(pieces))])
        self._tokenizer.resolve_aliases(ids)
        columns = {"": self._as_lists(ids)}
        if self._feature.prompt:
            runs = np.column_stack([self._prompt_lengths, self._lengths - self._prompt_lengths]).ravel()
            columns[loss_mask_name("")] = self._as_lists(np.repeat(np.arange(len(runs)) % 2, runs))
        return columns
