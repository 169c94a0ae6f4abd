"""Applies a rule's replies to the held rows of one part, and accounts for the rows that do not go on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.spec.features import Features
from shardmill.steps.counts import RowCounts, RowReport
from shardmill.steps.rejects import rejects_in, save_rejects
from shardmill.steps.rows.held import HeldRows
from shardmill.steps.rows.valid import ValidRows
from shardmill.steps.rules.base import Changes, RowRule
from shardmill.steps.rules.exchange import load_for
from shardmill.steps.stash import Stash, Stashed, read_together
from shardmill.validation.findings import Least, Notice
from shardmill.versions.draft import Draft


def _replies_in(stashed: Sequence[Stashed], rule: RowRule) -> Any:
    if rule.reply is None:
        return [arrow.from_file(pa.py_buffer(item.view())) for item in stashed]
    return np.frombuffer(read_together(stashed), rule.reply)


def _account(rows: ValidRows, changes: Changes, draft: Draft) -> RowReport:
    """Marks the rows that are gone in the part's findings. A dropped row is no reject, whatever its faults."""
    findings, dropped, notices = rows.part.findings, Counter[str](), Counter[Notice]()
    for reason, indices in changes.dropped.items():
        is_dropped = np.bincount(indices, minlength=rows.part.size).astype(np.bool_)
        dropped[reason] = int(np.count_nonzero(is_dropped & ~findings.dropped))
        findings.drop(is_dropped)
    rejects = list(rejects_in(rows.part, {}, np.arange(rows.part.size)))
    saved = save_rejects(rejects, lambda row: (rows.source_of(row), rows.lines[row], None), draft) if rejects else None
    merged = np.zeros(rows.part.size, np.bool_)
    if changes.merged is not None:
        merged[changes.merged] = True
        notices.update({key: count for key, count in findings.notices(merged).items() if key.least is Least.ONE})
        findings.drop(merged)
    return RowReport(
        RowCounts(0, len(rejects), +dropped, int(merged.sum())), notices, rows.first_row, saved, list(changes.pairs)
    )


def apply_rule(
    held: HeldRows, replies: Any, rule: RowRule, features: Features, stash: Stash, draft: Draft
) -> Iterator[HeldRows | RowReport]:
    rows = load_for(held, rule, features)
    if not rows.part.findings.accepted.any():
        yield held
        return
    changes = rule.apply(rows, replies)
    yield _account(rows, changes, draft)
    is_kept = rows.part.findings.accepted
    splits = {name: members[is_kept[members]] for name, members in (changes.splits or rows.splits).items()}
    yield held.changed(rows.part, changes.columns, splits, stash)


def apply_replies(
    grouped: tuple[int, Iterable[HeldRows | Stashed]], rule: RowRule, features: Features, stash: Stash, draft: Draft
) -> Iterator[HeldRows | RowReport]:
    """Takes what Beam has grouped under one part's first row, which is the part and the replies to it."""
    items = list(grouped[1])
    [held] = [item for item in items if isinstance(item, HeldRows)]
    replies = [item for item in items if not isinstance(item, HeldRows)]
    if replies or rule.answers_every_part:
        yield from apply_rule(held, _replies_in(replies, rule), rule, features, stash, draft)
    else:
        yield held
