"""Completes a draft with its manifest, rejects and record of the run, and publishes it."""

from __future__ import annotations

import datetime
import importlib.metadata
import json
import platform
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import shardmill
from shardmill import codec
from shardmill.codec.data import Spans
from shardmill.spec.features import Features, Label
from shardmill.statistics.model import Statistics
from shardmill.statistics.sample import assemble
from shardmill.steps.classes import labels_to_infer, unsettled
from shardmill.steps.job import Job
from shardmill.steps.layout import KEYS, Layout
from shardmill.steps.plan import Plan
from shardmill.steps.rejects import join_rejects
from shardmill.steps.shuffle import Written, merge_shard
from shardmill.steps.tally import Tally
from shardmill.store import tfds
from shardmill.store.manifest import FORMAT_VERSION, MANIFEST, REJECTS, RUN, STATISTICS, Manifest, Split, fingerprint
from shardmill.store.records import RecordParser
from shardmill.store.shards import shard_name

_LIBRARIES = ("apache-beam", "numpy", "pillow", "protobuf", "pyarrow")


def _complete_splits(written: Sequence[Written], layout: Layout, job: Job) -> dict[str, Split]:
    """Writes the shards that no record fell in, which a grouping never sees."""
    by_name = {item.shard.path: item.shard for item in written}
    splits = {}
    for name in sorted({*job.config.split_names, *layout.splits} - {KEYS}):
        total = layout.splits[name].shards if name in layout.splits else 0
        shards = [
            by_name.get(shard_name(name, number, total, job.config.compression))
            or merge_shard(((name, number), []), layout, job).shard
            for number in range(total)
        ]
        splits[name] = Split(records=sum(shard.records for shard in shards), shards=shards)
    return splits


def _manifest(splits: dict[str, Split], features: Features, plan: Plan, tally: Tally, job: Job) -> Manifest:
    config, records = job.config, sum(split.records for split in splits.values())
    if records + tally.rejected != plan.rows:
        raise RuntimeError(f"{plan.rows} rows became {records} records and {tally.rejected} rejects; this is a bug")
    return Manifest(
        format_version=FORMAT_VERSION,
        name=config.name,
        fingerprint=fingerprint(features, splits),
        features=features,
        key=list(config.key),
        split_by=list(config.split_by),
        shuffle=config.shuffle,
        seed=config.seed,
        compression=config.compression,
        rows_read=plan.rows,
        rejected=tally.rejected,
        sources=plan.sources,
        splits=splits,
    )


def _statistics(written: Sequence[Written], manifest: Manifest, tally: Tally) -> Statistics:
    parse, samples = RecordParser(manifest.features), {}
    for split in {item.split for item in written}:
        frames = b"".join(item.sample for item in written if item.split == split)
        samples[split] = parse(Spans.between(frames, codec.scan(frames)[0]).payloads())
    records = {name: split.records for name, split in manifest.splits.items()}
    return assemble(manifest.features, records, tally.totals, samples)


def _hashed_aspects(features: Features) -> dict[str, Any]:
    """What of the features bears on the hash of a whole row."""
    bearing = {"type", "dtype", "default", "value"}
    return {name: feature.model_dump_json(include=bearing) for name, feature in features.items()}


def _split_warnings(manifest: Manifest, job: Job) -> Iterator[str]:
    config = job.config
    for name, split in manifest.splits.items():
        if not split.records:
            yield f"Split {name!r} is empty. Give it a larger share, or more rows with distinct values to split by."
    hashed = len(config.splits) > 1 and any(source.split is None for source in config.sources)
    previous = job.draft.output.latest_manifest() if hashed and not (config.key or config.split_by) else None
    if previous and _hashed_aspects(previous.features) != _hashed_aspects(manifest.features):
        yield (
            "The features have changed since the last version, so rows have moved between splits. "
            "Set `key` or `split_by` to keep each row in its split."
        )


def _date_orders(features: Features, job: Job) -> list[str]:
    settled = {name: getattr(features[name], "format", "iso") for name in unsettled(job.config.features)}
    return [f"feature {name!r}: {order} dates." for name, order in settled.items() if order != "iso"]


def _run_record(manifest: Manifest, plan: Plan, tally: Tally, layout: Layout, job: Job) -> dict[str, Any]:
    now = time.time()
    causes: Counter[tuple[str | None, str]] = sum((part.causes for part in tally.rejects), Counter())
    return {
        "started": datetime.datetime.fromtimestamp(job.started, datetime.UTC).isoformat(timespec="seconds"),
        "runner": job.runner,
        "codec": codec.backend().__name__.rpartition(".")[2],
        "versions": {"shardmill": shardmill.__version__, "python": platform.python_version()}
        | {library: importlib.metadata.version(library) for library in _LIBRARIES}
        | {"zlib": zlib.ZLIB_RUNTIME_VERSION},
        "seconds": {
            "plan": round(plan.finished - job.started, 3),
            "encode": round(layout.finished - plan.finished, 3),
            "write": round(now - layout.finished, 3),
            "total": round(now - job.started, 3),
        },
        "rejects": [{"feature": feature, "reason": reason, "rows": n} for (feature, reason), n in causes.most_common()],
        "detected": plan.detected + _date_orders(manifest.features, job),
        "warnings": [*plan.warnings, *tally.warnings, *_split_warnings(manifest, job)],
    }


def publish(written: Sequence[Written], plan: Plan, features: Features, tally: Tally, layout: Layout, job: Job) -> str:
    """Returns the version's folder."""
    draft = job.draft
    try:
        manifest = _manifest(_complete_splits(written, layout, job), features, plan, tally, job)
        Manifest.model_validate_json(manifest.to_json())  # Never publish what cannot be opened.
        with draft.create(REJECTS) as file:
            join_rejects(tally.rejects, file)
        described = {STATISTICS: _statistics(written, manifest, tally).to_json().encode()} | tfds.metadata(manifest)
        for name, content in described.items():
            with draft.create(name) as file:
                file.write(content)
        with draft.create(RUN) as file:
            file.write(json.dumps(_run_record(manifest, plan, tally, layout, job), indent=2).encode() + b"\n")
        with draft.create(MANIFEST) as file:
            file.write(manifest.to_json().encode())
    except FileNotFoundError:
        if not draft.is_published:  # Otherwise another run of this step has moved the draft away.
            raise
    inferred = {name: features[name] for name in labels_to_infer(job.config.features)}
    job.monitor.advance("Writing", 0)  # The last moment at which the build can be stopped.
    draft.add_classes({name: list(item.classes or ()) for name, item in inferred.items() if isinstance(item, Label)})
    draft.publish()
    return draft.published_folder
