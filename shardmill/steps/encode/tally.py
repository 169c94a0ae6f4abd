"""Accounts for every row, and fails the build if too many were rejected."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from shardmill import messages
from shardmill.errors import DataError
from shardmill.spec.base import rejects_allowed
from shardmill.spec.columns import no_column
from shardmill.spec.config import Config
from shardmill.steps.counts import RowCounts, RowReport
from shardmill.steps.encode.validator import BlockReport
from shardmill.steps.read.plan import Plan
from shardmill.steps.read.reading import merge_readings
from shardmill.steps.rejects import SavedRejects, fail_on_rejects
from shardmill.validation.findings import Notice
from shardmill.versions.draft import Draft

Report = BlockReport | RowReport


@dataclass(frozen=True)
class Tally:
    counts: RowCounts
    reports: list[BlockReport]
    """They are in source order."""
    rejects: list[SavedRejects]
    """Those of the blocks in source order, and then those that rules have found."""
    warnings: list[str]
    records_by_source: Counter[str | None]


def _warnings(reports: Sequence[Report], records: int) -> list[str]:
    """Words the notices that count. Raises DataError for one that stops the build."""
    notices: Counter[Notice] = Counter()
    for report in reports:
        notices.update(report.notices)
    warnings = []
    for notice, count in sorted(notices.items()):
        if notice.least.is_met(count, records):
            subject = f"Feature {notice.feature!r}: " if notice.feature else "In the sources, "
            warnings.append(subject + notice.text.format(count=messages.count(count, "row")))
            if notice.stops_build:
                raise DataError(warnings[-1])
    return warnings


def _require_columns(reports: Sequence[BlockReport]) -> None:
    """Refuses a column that no row has. Where rows name their own columns, only all of them can show that."""
    unseen = frozenset.intersection(*(report.unseen for report in reports))
    for name, column in sorted(unseen):
        known = merge_readings(report.reading for report in reports).columns
        raise no_column(f"No row has the column {messages.quote(column)}", name, column, known)


def _by_source(found: Sequence[Report], blocks: Sequence[BlockReport]) -> Counter[str | None]:
    """Counts the records of each source. A rule's report takes rows off those of the block that it is about."""
    starts, records = [block.first_row for block in blocks], Counter[str | None]()
    for report in found:
        records[blocks[bisect.bisect_right(starts, report.first_row) - 1].source_name] += report.counts.records
    return records


def tally_rows(found: Sequence[Report], plan: Plan | None, config: Config, draft: Draft) -> Tally:
    """Adds up the blocks' reports. Rows that came from a user's PCollection have no plan, and no order."""
    blocks = (report for report in found if isinstance(report, BlockReport))
    reports = sorted(blocks, key=lambda report: (report.first_row, report.rejects.path or ""))
    total = plan.rows if plan else sum(report.counts.read for report in reports)
    allowed = rejects_allowed(config.max_rejects, total)
    counts = RowCounts()
    rejects: list[SavedRejects] = []
    later = sorted(
        (item for item in found if isinstance(item, RowReport) and item.rejects), key=lambda item: item.first_row
    )
    in_order: list[Report] = [*reports, *later]
    for report in in_order:
        counts += report.counts
        rejects += [report.rejects] if report.rejects else []
        if counts.rejected > allowed:
            among = messages.count(counts.read, "row")
            if counts.read < total:
                among = f"the first {counts.read:,} of {total:,} rows"
            headline = f"{messages.count(counts.rejected, 'reject')} in {among}, and `max_rejects` allows {allowed:,}."
            remedy = "Correct the rows or the config, or raise `max_rejects`."
            raise fail_on_rejects(rejects, headline, remedy, draft, config.folder)
    if counts.read != total:
        raise DataError(
            f"{total:,} rows were read, and {counts.read:,} reached WriteDataset. Pass each Block on, once."
        )
    if not counts.read:
        raise DataError("The PCollection is empty, so there is nothing to publish.")
    counts = sum((report.counts for report in found), RowCounts())
    if not counts.records and counts.dropped:
        rejected = f", and the other {counts.rejected:,} were rejected" if counts.rejected else ""
        rules = " and ".join(f"`{rule}`" for rule in sorted(counts.dropped))
        raise DataError(
            f"{rules} dropped {messages.count(counts.dropped.total(), 'row')}{rejected}, so there is nothing to "
            f"publish.\nCorrect {rules}, or check that the data is right for --date {config.date}."
        )
    if not counts.records:
        remedy = "Correct the rows or the config."
        raise fail_on_rejects(rejects, "Every row was rejected.", remedy, draft, config.folder)
    _require_columns(reports)
    return Tally(counts, reports, rejects, _warnings(found, counts.records), _by_source(found, reports))
