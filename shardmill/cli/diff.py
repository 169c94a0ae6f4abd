"""`shardmill diff`."""

from __future__ import annotations

from shardmill import messages
from shardmill.cli import display
from shardmill.cli.inspect import read_subject, save_page
from shardmill.inspection import fits, wording
from shardmill.inspection.comparison import Comparison, compare, last_two_versions

_MOST_DRIFTS = 30


def _show_counts(heading: str, counts: dict[str, tuple[int | None, int | None]]) -> None:
    rows = ((name, *wording.count_change(*pair)) for name, pair in counts.items())
    display.show_table({heading: False, "before": True, "after": True, "change": True}, rows, display.out)


def _show_refits(comparison: Comparison) -> None:
    rows = []
    for name in comparison.refitted:
        rows.append((name, "before", fits.describe(comparison.before.features[name])))
        rows.append(("", "after", fits.describe(comparison.after.features[name])))
    if rows:
        display.show_table({"fitted afresh": False, "": False, "stored as": False}, rows, display.out)


def _show_drifts(comparison: Comparison) -> None:
    shown, hidden = comparison.drift[:_MOST_DRIFTS], len(comparison.drift) - _MOST_DRIFTS
    drifts = ((item.feature, item.split, wording.share(item.distance), str(item.aspect)) for item in shown)
    display.show_table({"feature": False, "split": False, "drift": True, "in its": False}, drifts, display.out)
    if hidden > 0:
        display.say(f"And {hidden:,} smaller ones, which --json and --output list.", to=display.out)


def _show(comparison: Comparison) -> None:
    def say(text: str = "", style: str = "") -> None:
        display.say(text, style, display.out)

    say(f"Before: {messages.path(comparison.before.place)}")
    say(f"After:  {messages.path(comparison.after.place)}")
    if comparison.row_counts:
        _show_counts("rows", comparison.row_counts)
    _show_counts("split", comparison.counts)
    say()
    for remark in comparison.remarks():
        say(str(remark))
    if not comparison.drift:
        say("No feature has drifted by more than chance could explain.")
    _show_refits(comparison)
    if comparison.drift:
        _show_drifts(comparison)


def run_diff(before: str, after: str | None, output: str | None, as_json: bool) -> None:
    if after is None:
        before, after = last_two_versions(before)
    subjects = read_subject([before]), read_subject([after])
    with display.progress_bar("Comparing"):
        comparison = compare(*subjects)
    if as_json:
        print(messages.json_line(comparison.to_json()))
    else:
        _show(comparison)
    if output:
        from shardmill.inspection.pages.diff import diff_page

        save_page(diff_page(comparison), output)
