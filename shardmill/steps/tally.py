"""Accounts for every row, and fails the build if too many were rejected."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from shardmill import messages
from shardmill.spec.base import rejects_allowed
from shardmill.statistics.totals import SplitTotals, add_up
from shardmill.steps.encode import Report
from shardmill.steps.job import Job
from shardmill.steps.plan import Plan
from shardmill.steps.rejects import ChunkRejects, fail_on_rejects
from shardmill.validation.findings import Notice
from shardmill.validation.values import ALWAYS_MISSING


@dataclass(frozen=True)
class Tally:
    rejected: int
    rejects: list[ChunkRejects]
    """In source order."""
    warnings: list[str]
    totals: SplitTotals


def tally_rows(reports: Sequence[Report], plan: Plan, job: Job) -> Tally:
    allowed = rejects_allowed(job.config.max_rejects, plan.rows)
    rejects: list[ChunkRejects] = []
    notices: Counter[Notice] = Counter()
    rows = rejected = 0
    for report in sorted(reports, key=lambda report: report.first_row):
        rows, rejected = rows + report.rows, rejected + report.rejects.causes.total()
        notices += report.notices
        if report.rejects.path:
            rejects.append(report.rejects)
        if rejected > allowed:
            among = f"the first {rows:,} of {plan.rows:,} rows" if rows < plan.rows else messages.count(rows, "row")
            headline = f"{messages.count(rejected, 'reject')} in {among}, and `max_rejects` allows {allowed:,}."
            raise fail_on_rejects(rejects, headline, "Correct the rows or the config, or raise `max_rejects`.", job)
    if rejected == rows:
        raise fail_on_rejects(rejects, "Every row was rejected.", "Correct the rows or the config.", job)
    warnings = [
        (f"Feature {notice.feature!r}: " if notice.feature else "In the sources, ")
        + notice.text.format(count=messages.count(count, "row"))
        for notice, count in sorted(notices.items())
        if notice.text != ALWAYS_MISSING or count == rows - rejected
    ]
    return Tally(rejected, rejects, warnings, add_up(report.totals for report in reports))
