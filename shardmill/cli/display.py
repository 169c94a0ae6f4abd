"""Progress and tables. Nothing here reads users' text as markup."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from shardmill import messages

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
"""The console for a command whose result is what it prints."""

_UNWRAPPED = 1000
_LOG_SECONDS = 30


def say(text: str, style: str = "", to: Console = console) -> None:
    to.print(Text(messages.printable(text), style))


def show_table(headings: dict[str, bool], rows: Iterable[Iterable[str]], to: Console = console) -> None:
    """Prints a table. `headings` says of each column whether it holds numbers."""
    columns = [Column(name, justify="right" if right else "left", overflow="fold") for name, right in headings.items()]
    table = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(*(Text(messages.printable(cell)) for cell in row))
    to.print()
    if to.is_terminal:
        to.print(table, soft_wrap=False)
        return
    for line in to.render_lines(table, to.options.update_width(_UNWRAPPED), pad=False):
        to.print("".join(segment.text for segment in line).rstrip())


def log(text: str) -> None:
    """Prints a line, with the time where it is likely to be read later."""
    say(text if console.is_terminal else f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {text}")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log(("Warning: " if record.levelno > logging.INFO else "") + record.getMessage())


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("shardmill"), _Handler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _progress_lines() -> Callable[[str, int, int], None]:
    """Makes a callback that logs a line when a phase has gone on for a moment, and then every so often."""
    last_phase, due = "", 0.0

    def update(phase: str, done: int, total: int) -> None:
        nonlocal last_phase, due
        if phase != last_phase:
            last_phase, due = phase, time.monotonic() + 1
        elif time.monotonic() >= due:
            log(f"{phase}: {done / total:.0%}" if total else phase)
            due = time.monotonic() + _LOG_SECONDS

    return update


@contextlib.contextmanager
def progress_bar(first_phase: str, logs: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """Gives a function that takes a phase, the work done and its total. Only a terminal shows the bar."""
    if not console.is_terminal:
        yield _progress_lines() if logs else lambda *_: None
        return
    import rich.progress

    columns = (
        rich.progress.TextColumn("{task.description}"),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(),
    )
    with rich.progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(first_phase, total=None)

        def update(phase: str, done: int, total: int) -> None:
            if phase != bar.tasks[0].description:
                bar.reset(task, description=phase)
            bar.update(task, completed=done, total=total or None)

        yield update
