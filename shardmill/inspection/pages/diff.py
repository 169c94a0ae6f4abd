"""The page about two datasets."""

from __future__ import annotations

from typing import NamedTuple

from shardmill.inspection import fits, wording
from shardmill.inspection.comparison import Comparison
from shardmill.inspection.pages import plots
from shardmill.inspection.pages.markup import Markup, document, table, tag, with_code
from shardmill.inspection.pages.sections import Series, feature_cards, remark_list, section, tiles
from shardmill.inspection.remarks import Remark
from shardmill.inspection.subject import Subject
from shardmill.spec.features import AnyFeature
from shardmill.statistics.unfitting import is_fitted_alike


def _title(subject: Subject) -> str:
    return f"{subject.name} {subject.version.name}" if subject.version else subject.name


def _counts(heading: str, counts: dict[str, tuple[int | None, int | None]]) -> Markup:
    rows = ([with_code(name), *wording.count_change(*pair)] for name, pair in counts.items())
    return tag("div.panel", table([heading, "before", "after", "change"], rows, [1, 2, 3]))


class _Card(NamedTuple):
    feature: AnyFeature
    series: Series
    notes: list[str]


def _fit_notes(old: AnyFeature, new: AnyFeature) -> list[str]:
    if not old.fit_options and not new.fit_options:
        return []
    before, after = fits.describe(old), fits.describe(new)
    return [f"Stored as {after}."] if before == after else [f"Before: {before}.", f"After: {after}."]


def _card(name: str, split: str, before: Subject, after: Subject) -> _Card:
    """Gathers what is drawn of one feature. Two different scales are undone, so that both sides share an axis."""
    old, new = before.features[name], after.features[name]
    sides = {f"{split} before": (old, before.splits[split]), f"{split} after": (new, after.splits[split])}
    stored = {label: statistics for label, (_, statistics) in sides.items()}
    notes = _fit_notes(old, new)
    if is_fitted_alike(old, new):
        return _Card(new, stored, notes)
    restated = {}
    for label, (feature, statistics) in sides.items():
        found = fits.unscaled(statistics.features[name], feature)
        if found is None:
            return _Card(new, stored, [*notes, "Each side is drawn as it is stored, so the two do not compare."])
        restated[label] = statistics.model_copy(update={"features": {name: found}})
    if old.fitted_values.center or new.fitted_values.center:
        notes.append("Drawn in the source's units.")
    return _Card(new.with_fitted(center=None, spread=None), restated, notes)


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
    cards = {name: _card(name, split, before, after) for name, split in splits.items()}
    features = {name: card.feature for name, card in cards.items()}
    series = {name: card.series for name, card in cards.items()}
    notes = {name: card.notes for name, card in cards.items()}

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
        feature_cards(features, series, remarks, notes),
    )
