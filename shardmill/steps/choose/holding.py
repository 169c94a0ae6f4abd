"""Validates rows and holds them, where something must be decided from all of them before any is encoded."""

from __future__ import annotations

from collections.abc import Iterator

from shardmill.spec.features import Features
from shardmill.steps.choose.rows import HeldRows
from shardmill.steps.encode.validator import BlockReport, BlockValidator
from shardmill.steps.fit.fitting import Fitters, accumulate_rejected
from shardmill.steps.read.elements import Element
from shardmill.steps.stash import Stash


def hold_rows(
    element: Element, features: Features, fitters: Fitters, validator: BlockValidator, stash: Stash
) -> Iterator[HeldRows | BlockReport]:
    """Yields the parts of a block that `where` has left, and then the block's report."""
    for item in validator.validate(element, features):
        if isinstance(item, BlockReport):
            yield item
        else:
            yield HeldRows.of(item.rows, accumulate_rejected(item.rows.part, item.cells, fitters), stash)
