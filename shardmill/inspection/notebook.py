"""`shardmill.report` and `shardmill.diff`: the commands' pages, for Python."""

from __future__ import annotations

import os

from shardmill.inspection.comparison import compare, last_two_versions
from shardmill.inspection.pages.diff import diff_page
from shardmill.inspection.pages.page import Page
from shardmill.inspection.pages.report import report_page
from shardmill.inspection.subject import open_subject


def report(path: str | os.PathLike[str]) -> Page:
    """Makes the page of `shardmill report`, for an output folder, a version or any TFRecord files.

    Examples:
        >>> shardmill.report("out/clicks").save("report.html")
    """
    return Page(report_page(open_subject([os.fspath(path)])))


def diff(a: str | os.PathLike[str], b: str | os.PathLike[str] | None = None) -> Page:
    """Makes the page of `shardmill diff`, from `a` to `b`. With no `b`, it shows what the last build of `a` changed."""
    paths = last_two_versions(os.fspath(a)) if b is None else (os.fspath(a), os.fspath(b))
    return Page(diff_page(compare(*(open_subject([path]) for path in paths))))
