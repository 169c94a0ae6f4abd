"""The small files that describe a version."""

from __future__ import annotations

import datetime
import importlib.metadata
import io
import itertools
import platform
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import shardmill
from shardmill import codec, storage
from shardmill.codec.data import Spans
from shardmill.shards.records import RecordParser
from shardmill.sources.files import changed_error
from shardmill.spec.features import Features
from shardmill.statistics import sample
from shardmill.statistics.model import Statistics
from shardmill.statistics.totals import SplitTotals
from shardmill.steps import plan as planning
from shardmill.steps.classes import unsettled
from shardmill.steps.job import Job
from shardmill.steps.layout import KEYS, Layout
from shardmill.steps.merge import Written
from shardmill.steps.tally import Tally
from shardmill.storage.checksums import checksum_of
from shardmill.versions import inputs
from shardmill.versions.manifest import FORMAT_VERSION, Manifest, Split, fingerprint

_LIBRARIES = ("apache-beam", "numpy", "pillow", "protobuf", "pyarrow")


@dataclass(frozen=True)
class Outcome:
    """All that the earlier steps found."""

    written: Sequence[Written]
    surveys: Sequence[planning.Survey]
    totals: SplitTotals
    tally: Tally
    features: Features
    plan: planning.Plan | None
    layout: Layout


def manifest_of(outcome: Outcome, job: Job) -> Manifest:
    config, tally, splits = job.config, outcome.tally, {}
    for name in sorted({*config.split_names, *outcome.layout.splits} - {KEYS}):
        shards = sorted((item.shard for item in outcome.written if item.split == name), key=lambda shard: shard.path)
        splits[name] = Split(records=sum(shard.records for shard in shards), shards=shards)
    if (records := sum(split.records for split in splits.values())) + tally.rejected != tally.rows:
        raise RuntimeError(f"{tally.rows} rows became {records} records and {tally.rejected} rejects; this is a bug")
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        name=config.name,
        fingerprint=fingerprint(outcome.features, splits),
        features=outcome.features,
        key=list(config.key),
        split_by=list(config.split_by),
        shuffle=config.shuffle,
        seed=config.seed,
        compression=config.compression,
        rows_read=tally.rows,
        rejected=tally.rejected,
        sources=planning.source_entries(outcome.surveys),
        splits=splits,
    )
    return Manifest.model_validate_json(manifest.to_json())  # As it will be read: never publish what cannot be.


def statistics_of(outcome: Outcome, manifest: Manifest) -> Statistics:
    parse, samples = RecordParser(manifest.features), {}
    for split in {item.split for item in outcome.written}:
        frames = b"".join(item.sample for item in outcome.written if item.split == split)
        samples[split] = parse(Spans.between(frames, codec.scan(frames)[0]).payloads())
    records = {name: split.records for name, split in manifest.splits.items()}
    return sample.assemble(manifest.features, records, outcome.totals, samples)


def _still_the_same(file: inputs.InputFile, job: Job) -> inputs.InputFile:
    """A stamp on a disk only says whether to look again, so it is not kept."""
    if storage.is_url(path := job.config.locate(file.path)) or file.bytes is None:
        return file
    entry = storage.stat(path)
    if entry is None or (entry.stamp != file.stamp and f"{checksum_of(path):032x}" != file.xxh3_128):
        raise changed_error(path)
    return file._replace(stamp=None)


def input_lines(outcome: Outcome, job: Job) -> Iterator[bytes]:
    """Raises DataError if a file has changed since it was read."""
    listed = (survey.files for survey in planning.in_order(outcome.surveys))
    referred = (storage.read(report.referred) for report in outcome.tally.reports if report.referred)
    for part in itertools.chain(listed, referred):
        yield inputs.to_lines(_still_the_same(file, job) for file in inputs.from_lines(io.BytesIO(part)))


def _date_orders(features: Features, job: Job) -> list[str]:
    settled = {name: getattr(features[name], "format", "iso") for name in unsettled(job.config.features)}
    return [f"feature {name!r}: {order} dates." for name, order in settled.items() if order != "iso"]


def run_record(outcome: Outcome, manifest: Manifest, warnings: list[str], job: Job) -> dict[str, Any]:
    """It takes no time from this step's own clock, so that a second run of the step writes the same."""
    reports, planned = outcome.tally.reports, outcome.plan.finished if outcome.plan else job.started
    finished = max(item.finished for item in outcome.written if item.shard.records)
    causes: Counter[tuple[str | None, str]] = Counter()
    for report in reports:
        causes.update(report.rejects.causes)
    empty = [
        f"Split {name!r} is empty. Give it a larger share, or more rows with distinct values to split by."
        for name, split in manifest.splits.items()
        if not split.records
    ]
    return {
        "started": datetime.datetime.fromtimestamp(job.started, datetime.UTC).isoformat(timespec="seconds"),
        "reasons": job.reasons,
        "date": str(job.config.date),
        "runner": job.runner,
        "codec": codec.backend().__name__.rpartition(".")[2],
        "versions": {"shardmill": shardmill.__version__, "python": platform.python_version()}
        | {library: importlib.metadata.version(library) for library in _LIBRARIES}
        | {"zlib": zlib.ZLIB_RUNTIME_VERSION},
        "seconds": {
            "plan": round(planned - job.started, 3),
            "encode": round(outcome.layout.finished - planned, 3),
            "write": round(finished - outcome.layout.finished, 3),
            "total": round(finished - job.started, 3),
        },
        "reused": sum(report.reused for report in reports),
        "rejects": [{"feature": feature, "reason": reason, "rows": n} for (feature, reason), n in causes.most_common()],
        "detected": planning.detected_in(outcome.surveys) + _date_orders(outcome.features, job),
        "warnings": [*planning.warnings_of(outcome.surveys), *outcome.tally.warnings, *empty, *warnings],
        "recipe": job.recipe,
    }
