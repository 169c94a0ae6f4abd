"""The small files that describe a version: its manifest, its statistics and run.json."""

from __future__ import annotations

import datetime
import importlib.metadata
import platform
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import shardmill
from shardmill import codec, messages
from shardmill.errors import DataError
from shardmill.shards.records import RecordParser
from shardmill.spec.choosing.sections import conditions_of
from shardmill.spec.config import Config
from shardmill.spec.features import Features, in_records, tokenized
from shardmill.statistics import sample
from shardmill.statistics.model import FeatureStatistics, Statistics
from shardmill.statistics.totals import SplitTotals, Totals
from shardmill.steps.encode.tally import Tally
from shardmill.steps.fit.dates import DateOrderFitter
from shardmill.steps.freshness.changes import changed_settings
from shardmill.steps.freshness.recipe import Recipe
from shardmill.steps.publish import sources
from shardmill.steps.read.plan import Plan
from shardmill.steps.read.scanning import ScanResult
from shardmill.steps.remember.fitted import FITTED_WITH, definitions
from shardmill.steps.reuse.reasons import OTHER_SETTINGS
from shardmill.steps.rules import drop_reasons
from shardmill.steps.shuffle.layout import Layout
from shardmill.steps.shuffle.sample import read_sample
from shardmill.steps.shuffle.writer import WrittenShard
from shardmill.versions.ids import Vocabulary
from shardmill.versions.manifest import FORMAT_VERSION, Manifest, Matches, Shard, Split, describe_features, fingerprint
from shardmill.versions.past import REMEMBERED, is_remembered

_LIBRARIES = ("apache-beam", "numpy", "pillow", "protobuf", "pyarrow")


@dataclass(frozen=True)
class Launch:
    """How and why a build was started."""

    recipe: Recipe
    runner: str
    started: float
    reasons: tuple[str, ...] = ()
    force: bool = False
    refit: bool = False


@dataclass(frozen=True)
class Outcome:
    """All that the earlier stages found."""

    scans: Sequence[ScanResult]
    plan: Plan | None
    features: Features
    tally: Tally
    totals: SplitTotals
    layout: Layout
    shards: Sequence[WrittenShard]
    near_duplicates: Sequence[dict[str, Any]]


def with_rates(features: Features, totals: SplitTotals) -> Features:
    """Gives each audio feature the rate of its recordings. Raises DataError if they have several."""
    completed = dict(features)
    for name, feature in features.items():
        if not feature.is_media:
            continue
        rates = sorted({rate for (_, own), found in totals.items() if own == name for rate in found.rates})
        if rates[1:]:
            raise DataError(
                f"The recordings of {name!r} have several rates, from {rates[0]:,} to {rates[-1]:,} Hz.\n"
                "Say which to resample them to, as in `rate: 16000`."
            )
        if rates:
            completed[name] = feature.model_copy(update={"rate": rates[0]})
    return completed


def _describe_split(split: str, shards: list[Shard], features: Features, totals: SplitTotals) -> Split:
    tokens, truncated = {}, {}
    for name, feature in tokenized(features).items():
        found = totals.get((split, name), Totals())
        tokens[name] = found.values
        if feature.too_long == "truncate":
            truncated[name] = found.truncated
    return Split(records=sum(shard.records for shard in shards), tokens=tokens, truncated=truncated, shards=shards)


def manifest_of(outcome: Outcome, config: Config, files: dict[str, str]) -> Manifest:
    counts, features, splits = outcome.tally.counts, in_records(outcome.features), {}
    for name in sorted({*config.split_names, *outcome.layout.splits}):
        shards = sorted((item.shard for item in outcome.shards if item.split == name), key=lambda shard: shard.path)
        splits[name] = _describe_split(name, shards, features, outcome.totals)
    written = sum(split.records for split in splits.values())
    if written != counts.records:
        raise RuntimeError(f"{counts} became {written} records; this is a bug")
    matches = sum((report.matches for report in outcome.tally.reports), Counter[tuple[str, bool]]())
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        name=config.name,
        fingerprint=fingerprint(features, splits),
        features=features,
        key=[] if config.group else list(config.key),
        split_by=list(config.split_by),
        shuffle=config.shuffle,
        seed=config.seed,
        compression=config.compression,
        lineage=config.lineage,
        rows_read=counts.read,
        rows_kept=counts.records + counts.merged if config.group else None,
        rejected=counts.rejected,
        dropped={reason: counts.dropped[reason] for reason in drop_reasons(config)},
        dropped_where={
            name: sum(report.unmet[name] for report in outcome.tally.reports)
            for name in conditions_of(config.where)
            if name
        },
        records_by_source={
            item.name: outcome.tally.records_by_source[item.name] for item in config.sources if item.name
        },
        lookups={
            name: Matches(rows=matches[name, True] + matches[name, False], matched=matches[name, True])
            for name in sorted({name for name, _ in matches})
        },
        sources=sources.source_entries(outcome.scans, config.folder),
        splits=splits,
        files=files,
    )
    return Manifest.model_validate_json(manifest.to_json())  # As it will be read: never publish what cannot be.


def statistics_of(outcome: Outcome, manifest: Manifest, folder: str) -> Statistics:
    """Makes the statistics of the version in a folder. They speak of a vocabulary's values, and not of its ids."""
    parse, samples = RecordParser(manifest.features), {}
    for split in {item.split for item in outcome.shards}:
        runs = [run for item in outcome.shards if item.split == split for run in item.sample]
        samples[split] = parse(read_sample(runs, outcome.layout.splits[split]).payloads())
    for name, feature in manifest.features.items():
        if feature.vocabulary_options:
            vocabulary = Vocabulary.read(folder, feature)
            for parsed in samples.values():
                parsed[name] = parsed[name]._replace(values=vocabulary.known_texts(parsed[name].values))
    records = {name: split.records for name, split in manifest.splits.items()}
    return sample.assemble(manifest.features, records, outcome.totals, samples)


def unstored_in(outcome: Outcome) -> dict[str, dict[str, FeatureStatistics]]:
    """Gives what was counted of each feature with `store: false`, by split."""
    found: dict[str, dict[str, FeatureStatistics]] = {}
    for (split, name), totals in outcome.totals.items():
        if name in outcome.features and not outcome.features[name].store:
            found.setdefault(name, {})[split] = totals.describe(outcome.features[name])
    return found


def _inferred_date_orders(fitted: Features, declared: Features) -> list[str]:
    inferred = [name for name, feature in declared.items() if DateOrderFitter.is_needed(feature)]
    orders = {name: getattr(fitted[name], "format", "iso") for name in inferred}
    return [f"feature {name!r}: {order} dates." for name, order in orders.items() if order != "iso"]


def _versions() -> dict[str, str]:
    return {
        "shardmill": shardmill.__version__,
        "python": platform.python_version(),
        **{library: importlib.metadata.version(library) for library in _LIBRARIES},
        "zlib": zlib.ZLIB_RUNTIME_VERSION,
    }


def _seconds(outcome: Outcome, started: float) -> dict[str, float]:
    """Times the stages. It does not read the clock, so that a retry of this step writes the same."""
    planned = outcome.plan.finished if outcome.plan else started
    encoded = outcome.layout.finished
    written = max(item.finished for item in outcome.shards if item.shard.records)
    return {
        "plan": round(planned - started, 3),
        "encode": round(encoded - planned, 3),
        "write": round(written - encoded, 3),
        "total": round(written - started, 3),
    }


def _empty_advice(split: str, config: Config) -> str:
    if split in config.split_where:
        return f"No row that was kept meets its condition, on --date {config.date}."
    if config.where or config.split_where:
        return "Check `where` and `split_where`, and its share."
    return "Give it a larger share, or more rows with distinct values to split by."


def _idle_rules(manifest: Manifest, config: Config) -> Iterator[str]:
    """Warns of settings that came to nothing, which only the data could show."""
    preferred = config.dedupe.prefer if config.dedupe else ()
    for name in preferred:
        if name not in manifest.splits:
            suggestion = messages.suggest(name, manifest.splits)
            yield f"`dedupe.prefer` names {name!r}, and no row is in that split. {suggestion}"
    for name, feature in manifest.features.items():
        if feature.vocabulary_options and feature.id_count == 1:
            yield f"The vocabulary of {name!r} is empty, so every value is stored as 0. Check its `min_count`."


def run_record(
    outcome: Outcome, manifest: Manifest, warnings: list[str], config: Config, launch: Launch
) -> dict[str, Any]:
    """Makes the content of run.json."""
    reports = outcome.tally.reports
    causes: Counter[tuple[str | None, str]] = Counter()
    afresh: Counter[str] = Counter()
    for saved in outcome.tally.rejects:
        causes.update(saved.causes)
    named = {OTHER_SETTINGS: ", and ".join(changed_settings(launch.reasons))}
    for report in reports:
        if report.afresh:
            afresh[named.get(report.afresh) or report.afresh] += report.counts.read
    empty = [
        f"Split {name!r} is empty. {_empty_advice(name, config)}"
        for name, split in manifest.splits.items()
        if not split.records
    ]
    return {
        "started": datetime.datetime.fromtimestamp(launch.started, datetime.UTC).isoformat(timespec="seconds"),
        "reasons": launch.reasons,
        "date": str(config.date),
        "runner": launch.runner,
        "codec": codec.backend().__name__.rpartition(".")[2],
        "versions": _versions(),
        "seconds": _seconds(outcome, launch.started),
        "reused": sum(report.reused for report in reports),
        "reused_rows": sum(report.counts.read for report in reports if not report.afresh),
        "afresh": [{"reason": reason, "rows": rows} for reason, rows in afresh.most_common()],
        "rejects": [{"feature": feature, "reason": reason, "rows": n} for (feature, reason), n in causes.most_common()],
        **({"near_duplicates": outcome.near_duplicates} if outcome.near_duplicates else {}),
        "detected": sources.detected_in(outcome.scans) + _inferred_date_orders(outcome.features, config.features),
        "warnings": [
            *sources.warnings_of(outcome.scans),
            *outcome.tally.warnings,
            *empty,
            *_idle_rules(manifest, config),
            *warnings,
        ],
        "recipe": launch.recipe,
        "imported": {path: digest for report in reports for path, digest in report.imported.items()},
        "folder": config.folder,
        FITTED_WITH: definitions(config),
        REMEMBERED: describe_features({name: item for name, item in manifest.features.items() if is_remembered(item)}),
    }
