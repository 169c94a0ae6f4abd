"""Why a row is rejected."""

from __future__ import annotations

from typing import NamedTuple


class Reason(NamedTuple):
    text: str
    """A predicate of the row or of one feature, such as "is missing". It is what rejects.jsonl gives."""
    remedy: str = ""
    """A sentence that says how to accept such rows, where the config has a way."""
    detail: str = ""
    """What is particular to one row, such as an error's message. It is the `value` in rejects.jsonl."""


MISSING = Reason("is missing", "To accept missing values, give the feature a `default`, or `optional: true`.")
NOT_UTF8 = Reason("is not valid UTF-8", "To say how the file was saved, set `encoding` on the source.")
NOT_THERE = Reason("names a file that is not there")
