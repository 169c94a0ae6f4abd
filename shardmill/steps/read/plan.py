"""Numbers the rows of all sources, once every input has been scanned."""

from __future__ import annotations

import datetime
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass

from shardmill import messages
from shardmill.errors import DataError
from shardmill.sources.listing import check_days
from shardmill.spec.config import Config
from shardmill.spec.sources import Source
from shardmill.steps.monitor import Monitor, Phase
from shardmill.steps.read.headers import require_no_renaming
from shardmill.steps.read.scanning import ScanResult, in_source_order


@dataclass(frozen=True)
class Plan:
    first_rows: list[int]
    """The number of each input's first row."""
    rows: int
    finished: float
    """When the scan ended."""


def _require_rows(source: Source, scans: Sequence[ScanResult], date: datetime.date) -> None:
    """Refuses a source that has no rows, or too many days without any."""
    days_with_rows = {day for scan in scans if scan.entry.rows for day in scan.days}
    days = {day for scan in scans for day in (*scan.days, *scan.empty_days)}
    check_days(source, days - days_with_rows, date)
    if not any(scan.entry.rows for scan in scans):
        paths = messages.paths([scan.path for scan in scans])
        raise DataError(f"There are no rows in {paths}.\nExport the data again, or correct `paths`.")


def _require_read_alike(subject: str, scans: Sequence[ScanResult]) -> None:
    """Refuses a source whose files were read by different rules, since one program likely wrote them all."""
    examples: dict[str, dict[str, str]] = {}
    for scan in scans:
        for key, value in scan.guesses.items():
            examples.setdefault(key, {}).setdefault(value, scan.path)
    for key, paths in examples.items():
        if len(paths) > 1:
            found = ", and ".join(f"{messages.path(path)} with `{key}: {value}`" for value, path in paths.items())
            raise DataError(
                f"The files of {subject} would not be read alike: {found}.\n"
                f"Set `{key}` on the source or, if they really differ, give each kind a source of its own."
            )


def require_consistent(subject: str, source: Source, scans: Sequence[ScanResult], date: datetime.date) -> None:
    """Checks the files of one table against each other. `subject` names it, as in "sources[0]"."""
    _require_rows(source, scans, date)
    _require_read_alike(subject, scans)
    require_no_renaming([scan.header for scan in scans])


def make_plan(scans: Sequence[ScanResult], config: Config, monitor: Monitor) -> Plan:
    scans = in_source_order(scans)
    for index, group in itertools.groupby(scans, lambda scan: scan.source):
        require_consistent(f"sources[{index}]", config.sources[index], list(group), config.date)
    *first_rows, rows = itertools.accumulate((scan.entry.rows for scan in scans), initial=0)
    monitor.expect(Phase.FIT, rows)
    monitor.expect(Phase.ENCODE, rows)
    return Plan(first_rows, rows, time.time())
