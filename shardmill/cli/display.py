"""Progress and tables. Nothing here reads users' text as markup."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

import rich.progress
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from shardmill import messages

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
"""For a command whose result is what it prints."""

_UNWRAPPED = 1000


def say(text: str, style: str = "", to: Console = console) -> None:
    to.print(Text(messages.printable(text), style))


def show_table(headings: dict[str, bool], rows: Iterable[Iterable[str]], to: Console = console) -> None:
    """`headings` says of each column whether it holds numbers."""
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


@contextlib.contextmanager
def progress_bar(first_phase: str) -> Iterator[Callable[[str, int, int], None]]:
    """Gives a function that takes a phase, the work done and its total. Only a terminal shows the bar."""
    columns = (
        rich.progress.TextColumn("{task.description}"),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(),
    )
    with rich.progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(first_phase, total=None)

        def update(phase: str, done: int, total: int) -> None:
            if phase != bar.tasks[0].description:
                bar.reset(task, description=phase)
            bar.update(task, completed=done, total=total or None)

        yield update
