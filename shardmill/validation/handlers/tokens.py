"""The handler of tokens. Until `finish` tokenizes them, its rows are text.

With a prompt, a converted row is a list: the value of each of the prompt's fields, and then the text. So keys,
splits and `dedupe` tell apart two rows that give one answer to different questions.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.reasons import NOT_UTF8, Reason
from shardmill.spec.features import String, Tokens
from shardmill.validation import text
from shardmill.validation.findings import Fault, Findings, Notice
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.validation.handlers.base import Handler, Resources
from shardmill.validation.handlers.strings import StringHandler
from shardmill.validation.tokens.sequences import Sequences, texts_in
from shardmill.validation.validated import Validated
from shardmill.validation.vectors import items_of

_NOT_TEXT = Reason(
    "is a list, and not text",
    "Name one of its items, as in `column: messages[1].content`. "
    "For a conversation, use `chat`. For ids, use {type: int64, shape: [null]}.",
)


_NO_PROMPT = Reason("has no value for its `prompt`")


def _cells_of(name: str, column: pa.Array, findings: Findings) -> pa.Array:
    items = items_of([column], String(type="string"))
    for fault in items.faults:
        findings.reject(name, Fault(fault.where, _NOT_TEXT))
    return text.from_any(items.values)


def _empty_field(name: str, field: str) -> Notice:
    shown = messages.quote(field).replace("{", "{{").replace("}", "}}")
    return Notice(name, f"the column {shown} of its `prompt` is empty in {{count}}.")


class TokensHandler(Handler[Tokens]):
    def convert(self, columns: Sequence[pa.Array], part: Validated) -> pa.Array:
        """Takes the columns of the prompt, some of which may be empty, and then the text's."""
        name, findings = self.name, part.findings
        *fields, cells = (_cells_of(name, column, findings) for column in columns)
        texts = StringHandler(name, self.feature.text).convert([cells], part)
        if not fields:
            return texts

        present, empty = arrow.flags(texts.is_valid()), [text.is_empty(values) for values in fields]
        findings.reject(name, Fault(present & np.logical_and.reduce(empty), _NO_PROMPT))
        for field, values, is_empty in zip(self.feature.prompt_fields, fields, empty, strict=True):
            findings.reject(name, Fault(present & text.is_not_utf8(values), NOT_UTF8))
            findings.notice(_empty_field(name, field), present & is_empty)
        by_column = pa.concat_arrays([values.cast(pa.large_binary()).fill_null(b"") for values in (*fields, texts)])
        width, rows = len(columns), len(texts)
        by_row = by_column.take(np.arange(width * rows).reshape(width, rows).T.ravel())
        return arrow.with_nulls(arrow.list_array(by_row, np.arange(rows + 1) * width), ~present)

    def finish(self, part: Validated, resources: Resources) -> None:
        sequences = Sequences(self.name, self.feature, resources.tokenizers.of(self.name, self.feature), part)
        sequences.apply_max_length(resources.may_drop)
        part.extras[self.name] = sequences.columns()

    def stored(self, part: Validated, vocabularies: Vocabularies) -> dict[str, pa.Array]:
        return {self.name + suffix: column for suffix, column in part.extras[self.name].items()}

    def for_sql(self, rows: pa.Array) -> pa.Array:
        return texts_in(rows, self.feature)
