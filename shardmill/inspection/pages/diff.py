"""The page about two datasets."""

from __future__ import annotations

from shardmill.inspection import wording
from shardmill.inspection.comparison import Comparison
from shardmill.inspection.pages import plots
from shardmill.inspection.pages.markup import Markup, document, table, tag, with_code
from shardmill.inspection.pages.sections import feature_cards, remark_list, section, tiles
from shardmill.inspection.remarks import Remark
from shardmill.inspection.subject import Subject


def _title(subject: Subject) -> str:
    return f"{subject.name} {subject.version.name}" if subject.version else subject.name


def _counts(heading: str, counts: dict[str, tuple[int | None, int | None]]) -> Markup:
    rows = ([with_code(name), *wording.count_change(*pair)] for name, pair in counts.items())
    return tag("div.panel", table([heading, "before", "after", "change"], rows, [1, 2, 3]))


def diff_page(comparison: Comparison) -> str:
    """Writes the page. Each feature is drawn for the split in which it drifted most, and drifted ones come first."""
    before, after = comparison.before, comparison.after
    drifts = [
        Remark(item.feature, f"has drifted in {item.split}: its {item.aspect} are {wording.share(item.distance)} apart")
        for item in comparison.drift
    ]
    remarks = [*comparison.remarks(), *drifts]
    splits: dict[str, str] = {}
    for item in comparison.drift:
        splits.setdefault(item.feature, item.split)
    drifted = len(splits)
    if usual := next((name for name in after.filled if name in before.filled), None):
        splits |= {name: usual for name in after.features if name in before.features and name not in splits}
    features = {name: after.features[name] for name in splits}
    series = {name: {f"{s} before": before.splits[s], f"{s} after": after.splits[s]} for name, s in splits.items()}

    figures = {"records before": f"{before.records:,}", "records after": f"{after.records:,}"}
    if found := comparison.records:
        figures |= {"added": f"{found.added:,}", "removed": f"{found.removed:,}", "changed": f"{found.changed:,}"}
    return document(
        f"Changes in {after.name}",
        tag("h1", f"Changes in {after.name}"),
        tag("p.dim", plots.key(0, f"Before: {_title(before)}")),
        tag("p.dim", plots.key(1, f"After: {_title(after)}")),
        tiles(figures | {"features drifted": f"{drifted:,}"}),
        tag(
            "div.pair",
            section("Splits", _counts("split", comparison.counts)),
            section("What changed", remark_list(remarks, features, "Nothing that chance could not explain.")),
        ),
        section("Rows", _counts("rows", comparison.row_counts)) if comparison.row_counts else None,
        feature_cards(features, series, remarks),
    )
