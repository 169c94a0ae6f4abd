"""The page about one dataset."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from shardmill import messages, storage
from shardmill.inspection import fits, foreign, wording
from shardmill.inspection.accounting import RowAccount
from shardmill.inspection.pages import plots
from shardmill.inspection.pages.boxes import boxes_by_class
from shardmill.inspection.pages.markup import Content, Markup, document, folded, table, tag, with_code
from shardmill.inspection.pages.samples import lines_of, sample_records
from shardmill.inspection.pages.sections import feature_cards, remark_list, section, tiles
from shardmill.inspection.remarks import Remark, remarks_on
from shardmill.inspection.subject import Subject
from shardmill.versions.locate import Version
from shardmill.versions.manifest import REJECTS, Matches

_ROWS_OF_A_REASON, _SHOWN_REASONS, _MOST_SOURCES, _SAMPLED_SPLITS = 10, 10, 200, 6


def _splits(subject: Subject) -> Markup:
    order = [*subject.filled, *(name for name in subject.splits if name not in subject.filled)]
    rows = (
        [
            plots.key(number, name),
            f"{subject.splits[name].records:,}",
            wording.share(subject.splits[name].records / max(subject.records, 1)),
            f"{len(subject.files[name]):,}",
            messages.size(subject.bytes_in(name)),
        ]
        for number, name in enumerate(order)
    )
    return tag("div.panel", table(["split", "records", "share", "shards", "size"], rows, range(1, 5)))


def _rows(account: RowAccount) -> Markup:
    """Shows what became of the rows, above their sum."""
    counts = account.fates() | {"read": account.rows_read}
    rows = (
        [with_code(fate), f"{count:,}", wording.share(count / max(account.rows_read, 1))]
        for fate, count in counts.items()
    )
    return section("Rows", tag("div.panel.summed", table(["", "rows", "share"], rows, [1, 2])))


def _lookups(lookups: Mapping[str, Matches]) -> Markup:
    rows = ([name, str(found)] for name, found in lookups.items())
    return section("Look-ups", tag("div.panel", table(["look-up", "matched"], rows, [1])))


def _near_duplicates(pairs: Sequence[Mapping[str, Any]]) -> Content:
    def side(row: Mapping[str, str]) -> Markup:
        return tag("div.decoded", tag("p", lines_of(row["text"])), tag("span.dim", row["place"]))

    rows = ([side(pair["dropped"]), side(pair["match"]), wording.share(pair["similarity"])] for pair in pairs)
    return (
        section("Near duplicates", tag("div.panel", table(["dropped", "its match", "similarity"], rows, [2])))
        if pairs
        else None
    )


def _rejects(version: Version) -> Content:
    counts: Counter[str] = Counter()
    first: dict[str, list[dict[str, Any]]] = {}
    with storage.open_file(version.path(REJECTS)) as file:
        for reject in map(json.loads, file):
            reason = f"{reject['feature'] or 'the row'} {reject['reason']}"
            counts[reason] += 1
            if counts[reason] <= _ROWS_OF_A_REASON:
                first.setdefault(reason, []).append(reject)

    def group(reason: str, count: int) -> Markup:
        rows = (
            [row["source"], str(row["line"] or ""), *(messages.shorten(row[k] or "", 160) for k in ("value", "text"))]
            for row in first[reason]
        )
        rest = tag("p.dim", f"The others are in {REJECTS}.") if count > _ROWS_OF_A_REASON else None
        heading = tag("h3", f"{reason}: {messages.count(count, 'row')}")
        return tag("div.panel", heading, table(["source", "line", "value", "row"], rows, [1]), rest)

    return section("Rejects", folded([group(*item) for item in counts.most_common()], _SHOWN_REASONS, "div"))


def _sources(version: Version) -> Content:
    sources = version.manifest.sources
    rows = ([s.path, s.format, f"{s.files:,}", f"{s.rows:,}", messages.size(s.bytes)] for s in sources[:_MOST_SOURCES])
    hidden = len(sources) - _MOST_SOURCES
    rest = tag("p.dim", f"The manifest lists {hidden:,} more.") if hidden > 0 else None
    return section(
        "Sources", tag("div.panel", table(["path", "format", "files", "rows", "size"], rows, [2, 3, 4]), rest)
    )


def _cards(subject: Subject, remarks: list[Remark]) -> Content:
    """Draws the features, with a scaled one in its source's units wherever a single scale can be undone."""
    features, series = dict(subject.features), dict.fromkeys(subject.features, subject.filled)
    notes = {name: [f"Stored as {fits.describe(item)}."] for name, item in features.items() if item.fit_options}
    for name, feature in subject.features.items():
        splits = subject.filled.items() if feature.fitted_values.center else ()
        found = {key: fits.unscaled(split.features[name], feature) for key, split in splits}
        if found and all(found.values()):
            series[name] = {key: split.model_copy(update={"features": {name: found[key]}}) for key, split in splits}
            features[name] = feature.with_fitted(center=None, spread=None)
            notes[name].append("Drawn in the source's units.")
    return feature_cards(features, series, remarks, notes)


def report_page(subject: Subject) -> str:
    version, remarks = subject.version, remarks_on(subject, thorough=True)
    figures = {
        "records": f"{subject.records:,}",
        "features": f"{len(subject.features):,}",
        "shards": f"{sum(map(len, subject.files.values())):,}",
        "stored": messages.size(sum(map(subject.bytes_in, subject.splits))),
    }
    if version:
        figures["rows rejected"] = f"{version.manifest.rejected:,}"
        if version.manifest.dropped:
            figures["rows dropped"] = f"{sum(version.manifest.dropped.values()):,}"
        about = f"Version {version.name} · fingerprint {version.manifest.fingerprint}"
    else:
        about = f"Kind of record: {subject.inventory.kind if subject.inventory else ''}"
    samples = [
        tag("div.panel", tag("p", plots.key(number, name)), sample_records(subject, name))
        for number, name in enumerate(list(subject.filled)[:_SAMPLED_SPLITS])
    ]
    spec = foreign.parsing_spec(subject.inventory) if subject.inventory else None
    spec_lines = [[line, Markup("\n")] for line in spec.split("\n")] if spec else None
    return document(
        subject.name,
        tag("h1", subject.name),
        tag("p.dim", f"{about} · compression: {subject.compression}"),
        tiles(figures),
        tag(
            "div.pair",
            _rows(RowAccount.of(version.manifest)) if version and version.manifest.dropped else None,
            section("Splits", _splits(subject)),
            _lookups(version.manifest.lookups) if version and version.manifest.lookups else None,
            section("Worth a look", remark_list(remarks, subject.features, "Nothing stands out.")),
        ),
        _cards(subject, remarks),
        boxes_by_class(subject),
        section("First records", samples) if samples else None,
        _near_duplicates(version.run_record().get("near_duplicates", [])) if version else None,
        _rejects(version) if version and version.manifest.rejected else None,
        _sources(version) if version else None,
        section("Parsing spec", tag("div.panel", tag("pre", spec_lines))) if spec else None,
    )
