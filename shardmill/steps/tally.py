"""Accounts for every row, and fails the build if too many were rejected."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from shardmill import messages
from shardmill.errors import DataError
from shardmill.spec.base import rejects_allowed
from shardmill.steps.encode import Report
from shardmill.steps.job import Job
from shardmill.steps.layout import Layout, lay_out
from shardmill.steps.plan import Plan
from shardmill.steps.rejects import ChunkRejects, fail_on_rejects
from shardmill.steps.runs import RunTotals
from shardmill.validation.findings import Notice

Summary = Report | RunTotals


@dataclass(frozen=True)
class Tally:
    rows: int
    rejected: int
    reports: list[Report]
    """In source order."""
    warnings: list[str]


def tally_rows(summaries: Sequence[Summary], plan: Plan | None, job: Job) -> Tally:
    """Rows that came from a user's PCollection have no plan, and no order."""
    reports = [item for item in summaries if isinstance(item, Report)]
    reports.sort(key=lambda report: (report.first_row, report.rejects.path or ""))
    total = plan.rows if plan else sum(report.rows for report in reports)
    allowed = rejects_allowed(job.config.max_rejects, total)
    rejects: list[ChunkRejects] = []
    notices: Counter[Notice] = Counter()
    rows = rejected = 0
    for report in reports:
        rows, rejected = rows + report.rows, rejected + report.rejects.causes.total()
        notices += report.notices
        rejects.append(report.rejects)
        if rejected > allowed:
            among = f"the first {rows:,} of {total:,} rows" if rows < total else messages.count(rows, "row")
            headline = f"{messages.count(rejected, 'reject')} in {among}, and `max_rejects` allows {allowed:,}."
            raise fail_on_rejects(rejects, headline, "Correct the rows or the config, or raise `max_rejects`.", job)
    if rows != total:
        raise DataError(f"{total:,} rows were read, and {rows:,} reached WriteDataset. Pass each Block on, once.")
    if not rows:
        raise DataError("The PCollection is empty, so there is nothing to publish.")
    if rejected == rows:
        raise fail_on_rejects(rejects, "Every row was rejected.", "Correct the rows or the config.", job)
    warnings = [
        (f"Feature {notice.feature!r}: " if notice.feature else "In the sources, ")
        + notice.text.format(count=messages.count(count, "row"))
        for notice, count in sorted(notices.items())
        if not notice.needs_every_row or count == rows - rejected
    ]
    return Tally(rows, rejected, reports, warnings)


def count_shards(summaries: Sequence[Summary], plan: Plan | None, job: Job) -> Layout:
    """Nothing is written unless the rows add up."""
    tally_rows(summaries, plan, job)
    return lay_out([item for item in summaries if isinstance(item, RunTotals)], job)
