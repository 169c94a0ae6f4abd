"""The parts that the report and the page of a diff share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from shardmill import messages
from shardmill.inspection import wording
from shardmill.inspection.pages import plots
from shardmill.inspection.pages.markup import Content, Markup, folded, table, tag, with_code
from shardmill.inspection.remarks import Remark
from shardmill.inspection.subject import type_text
from shardmill.spec import features as spec
from shardmill.statistics.drift import ASPECTS
from shardmill.statistics.model import SplitStatistics

Series = Mapping[str, SplitStatistics]
"""What is drawn side by side, by name: the splits of a dataset, or one split before and after."""

_MOST_BARS, _MOST_COLUMNS = 8, 64
_SHOWN_REMARKS = 8


def tiles(figures: Mapping[str, str]) -> Markup:
    return tag("div.tiles", (tag("div.tile", tag("b", figure), name) for name, figure in figures.items()))


def section(title: str, *content: Content) -> Markup:
    return tag("section", tag("h2", title), content)


def remark_list(remarks: Sequence[Remark], features: spec.Features, nothing: str) -> Markup:
    """Lists remarks, with each feature's name linked to its card."""
    anchors = {name: f"#feature{number}" for number, name in enumerate(features)}

    def item(remark: Remark) -> Markup:
        if remark.feature is None:
            return tag("li", with_code(str(remark)) if remark.marks_code else str(remark))
        name = tag("a" if remark.feature in anchors else "b", remark.feature, href=anchors.get(remark.feature))
        return tag("li", name, f" {remark.text}.")

    return tag("div.panel", folded(list(map(item, remarks)), _SHOWN_REMARKS, "ul") if remarks else nothing)


def _class_balance(name: str, series: Series) -> Iterator[Content]:
    counts = {index: split.features[name].classes or {} for index, split in enumerate(series.values())}
    sizes = {index: max(sum(found.values()), 1) for index, found in counts.items()}
    classes = list({item: None for found in counts.values() for item in found})
    shares = {index: {item: n / sizes[index] for item, n in found.items()} for index, found in counts.items()}
    if len(classes) <= _MOST_BARS:
        yield plots.bars("classes", shares, _MOST_BARS)
        return
    classes.sort(key=lambda item: -sum(found.get(item, 0) for found in counts.values()))
    step = -(-len(classes) // _MOST_COLUMNS)
    groups = [classes[start : start + step] for start in range(0, len(classes), step)]
    yield plots.columns(
        f"{len(classes):,} classes, the largest first" + (f", {step} to a column" if step > 1 else ""),
        {index: np.array([sum(found.get(item, 0) for item in g) for g in groups]) for index, found in shares.items()},
        [messages.listing(group, 2) for group in groups],
        [messages.shorten(item, 24) for item in (classes[0], classes[-1])],
    )
    rows = ([messages.shorten(item), *(f"{found.get(item, 0):,}" for found in counts.values())] for item in classes)
    yield tag("details", tag("summary", "Every class"), table(["class", *series], rows, range(1, len(series) + 1)))


def _title(aspect: str, label: str, feature: spec.AnyFeature) -> str:
    if isinstance(feature, spec.Boxes):
        return "boxes in a record" if aspect == "lengths" else "coordinates"
    if aspect == "values" and feature.bucket_boundaries:
        return "buckets"
    if aspect == "values" and feature.fitted_values.center:
        return "scaled values"
    return f"{label} in {aspect}" if aspect in ("bytes", "seconds") else label


def _plots(name: str, feature: spec.AnyFeature, series: Series) -> Iterator[Content]:
    sampled = {index: split.features[name].sampled for index, split in enumerate(series.values())}
    mark = " (sampled)" if any(split.sample_records < split.records for split in series.values()) else ""
    if any(split.features[name].classes is not None for split in series.values()):
        yield from _class_balance(name, series)
    frequent = {index: item.frequent for index, item in sampled.items() if item.frequent}
    repeats = any(item.top[0][1] > 1 for item in frequent.values())
    if feature.vocabulary_options and not repeats:
        yield tag("p.dim", f"No known value repeats{mark}.")
    elif (feature.holds_strings or feature.vocabulary_options) and repeats:
        shares = {index: {value: n / item.count for value, n in item.top} for index, item in frequent.items()}
        yield plots.bars(f"commonest values{mark}", shares, _MOST_BARS)
    for aspect, label in ASPECTS.items():
        found = {index: getattr(item, aspect) for index, item in sampled.items() if getattr(item, aspect)}
        ends = {item.percentiles[percent] for item in found.values() for percent in (0, 100)}
        title = _title(aspect, label, feature)
        if not found or (aspect in ("bytes", "values") and feature.holds_strings and repeats):
            continue
        if aspect == "values" and isinstance(feature, spec.Tokens):
            continue
        if len(ends) == 1:
            yield tag(
                "p.dim", f"{title}{mark}: all {wording.number(ends.pop(), feature if aspect == 'values' else None)}"
            )
        else:
            yield plots.histogram(title + mark, found, feature if aspect == "values" else None)


def _figures(name: str, feature: spec.AnyFeature, series: Series) -> Markup:
    rows: dict[str, dict[str, str]] = {}
    for label, split in series.items():
        found, column = split.features[name], {"missing": wording.share(split.share_missing(name))}
        if found.classes is not None:
            column["classes"] = f"{sum(map(bool, found.classes.values())):,}"
        elif isinstance(feature, spec.Tokens):
            column["tokens"] = f"{found.values:,}"
        elif isinstance(feature, spec.Audio):
            column["in all"] = wording.duration(found, feature)
        elif isinstance(feature, spec.Boxes):
            column["boxes"] = f"{found.values // feature.stride:,}"
        elif found.unknown is not None:
            column["unknown"] = wording.share(found.share_unknown)
        elif found.min is not None and found.max is not None:
            column |= {"min": wording.number(found.min, feature), "max": wording.number(found.max, feature)}
        mark = "*" if any(item.sample_records < item.records for item in series.values()) else ""
        if isinstance(feature, spec.Tokens) and (lengths := found.sampled.lengths):
            for heading, percent in {"shortest": 0, "median length": 50, "longest": 100}.items():
                column[heading + mark] = f"{lengths.percentiles[percent]:,}"
        elif found.sampled.values and not feature.is_hashed and not isinstance(feature, spec.Boxes):
            column[f"median{mark}"] = wording.number(found.sampled.values.percentiles[50], feature)
        elif found.sampled.frequent:
            column[f"distinct{mark}"] = f"{found.sampled.frequent.distinct:,}"
        for heading, cell in column.items():
            rows.setdefault(heading, {})[label] = cell
    headings = ["", *(plots.key(number, label) for number, label in enumerate(series))]
    cells = ([tag("span.dim", heading), *(row.get(label, "") for label in series)] for heading, row in rows.items())
    return table(headings, cells, range(1, len(headings)))


def feature_cards(
    features: spec.Features, series: Mapping[str, Series], remarks: Iterable[Remark], notes: Mapping[str, list[str]]
) -> Content:
    """Draws a card for each feature, from that feature's own entries in `series` and `notes`."""
    flags: dict[str | None, list[Markup]] = {}
    for remark in remarks:
        flags.setdefault(remark.feature, []).append(tag("p.flag", f"It {remark.text}."))
    cards = (
        tag(
            "article.card",
            tag("header", tag("h3", name), tag("span.dim", type_text(feature))),
            (tag("p.dim", note) for note in notes.get(name, ())),
            flags.get(name),
            _plots(name, feature, series[name]),
            _figures(name, feature, series[name]),
            id=f"feature{number}",
        )
        for number, (name, feature) in enumerate(features.items())
    )
    sampled = any(split.sample_records < split.records for own in series.values() for split in own.values())
    tools = [
        tag("input", id="search", type="search", placeholder="Find a feature", aria_label="Find a feature"),
        tag("label", tag("input", id="flagged", type="checkbox"), " only those with remarks"),
        tag("span.dim", id="shown"),
        tag("span.dim", "* From a uniform sample. Other figures are exact.") if sampled else None,
    ]
    return section("Features", tag("div.tools", tools), tag("div.cards", cards)) if features else None
