"""`shardmill.write`: a build whose one source is data in Python."""

from __future__ import annotations

import datetime
import os
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from shardmill import storage
from shardmill.errors import ConfigError
from shardmill.intake.census import Census, ColumnCensus
from shardmill.intake.features import Inferred, Keys, infer_features
from shardmill.intake.spooling import spooled
from shardmill.pipelines.nightly import check_workers, regenerate, root_logger_kept
from shardmill.sources import split_column, to_read
from shardmill.sources.base import Chunk
from shardmill.sources.python.columns import columns_of_batch
from shardmill.sources.python.containers import open_container
from shardmill.sources.python.needed import NeededColumns
from shardmill.sources.python.parts import Part, PartColumn
from shardmill.sources.python.spool import SpooledSource, SpoolFormat
from shardmill.spec.base import rejects_allowed
from shardmill.spec.columns import columns_in, object_columns, resolve_columns
from shardmill.spec.config import Config
from shardmill.spec.loading import load_config
from shardmill.steps.fit.classes import known_classes
from shardmill.steps.read.columns import parse_all
from shardmill.steps.read.lookups import Lookups
from shardmill.steps.read.reading import with_named_ranges
from shardmill.steps.tuning import Tuning
from shardmill.steps.usercode.calling import call_on_rows
from shardmill.steps.usercode.transform import UserTransform
from shardmill.validation.spellings import respelt
from shardmill.versions.history import History
from shardmill.versions.output import Output

_REST = "*"
_PART_SIZE = Tuning().chunk_size({})


def _prepared(source: SpooledSource, config: Config, rows: int) -> Iterator[pa.RecordBatch]:
    """Reads the rows as features will see them: joined to the look-ups, and then through the `transform`."""
    format, lookups = SpoolFormat(source, None, config.limits, config.folder), Lookups.of(config)
    transform = UserTransform.of(config)
    for chunk in format.scan(format.own_files(), _PART_SIZE):
        if isinstance(chunk, Chunk) and len((parsed := parse_all({}, format, chunk)).positions):
            batch = lookups.joined_to(pa.record_batch(parsed.columns), parsed.describe())
            if transform is None:
                yield batch
                continue
            allowed, doer = rejects_allowed(config.max_rejects, rows), f"The transform {transform.name}"
            called = call_on_rows(transform.load(), batch, allowed, doer, parsed.describe())
            yield from called.results  # The build itself will report the rows that it fails on.
            if called.gave_up:
                return


def _with_role(column: PartColumn, given: ColumnCensus | None) -> PartColumn:
    """Gives a column its role again, if it was passed on in the type that it had."""
    if given and column.values.type in given.usual.types:
        return column._replace(role=given.usual.role)
    return column


def _infer(source: SpooledSource, config: Config, given: Census, declared: Mapping[str, Any]) -> Inferred:
    """Infers the features. With look-ups or a `transform` it takes another pass, to see the columns that they add."""
    if not config.lookups and not config.transform:
        return infer_features(given, declared)
    keys = {f"{name}.{column}" for name, lookup in config.lookups.items() for column in lookup.key}
    prepared, before = Census(), given.columns
    for batch in _prepared(source, config, given.rows):
        columns = [_with_role(item, before.get(item.name)) for item in columns_of_batch(batch) if item.name not in keys]
        prepared.add(Part(len(batch), columns))
    return infer_features(prepared if prepared.rows else given, declared)


def _with_known_classes(features: dict[str, Keys], output: Output) -> dict[str, Keys]:
    """Puts a frame's categories after the classes that already have ids, since pandas sorts them anew each time.

    Ranked categories stay as they are if that would change their order. The build then stops.
    """
    past, completed = History(output).past(), dict(features)
    for name, keys in features.items():
        if categories := keys.get("classes"):
            known = known_classes(name, output, past)
            spelt = dict(zip(respelt(known), known, strict=True))  # A frame with a gap has 1.0 for 1.
            pairs = zip(categories, respelt(categories), strict=True)
            categories = [item if item in known else spelt.get(spelling, item) for item, spelling in pairs]
            classes = list(dict.fromkeys([*known, *categories]))
            places = {item: place for place, item in enumerate(classes)}
            if not keys["ordered"] or categories == sorted(categories, key=places.__getitem__):
                completed[name] = keys | {"classes": classes}
    return completed


def _needed_columns(config: Config) -> NeededColumns | None:
    """Finds the columns that are read. It is None if any may be, or if their order matters, as it does to a range."""
    features = to_read(config.features | split_column(config), config)
    if not config.features or config.transform or with_named_ranges(features):
        return None
    resolved = resolve_columns(features, [], "The data", any_absent=True)
    return NeededColumns(columns_in(resolved), object_columns(resolved, features))


def _declared_beside_the_rest(features: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Gives the features that were declared if the others are to be inferred, and otherwise None."""
    if features is None:
        return {}
    if not isinstance(features, Mapping) or _REST not in features:
        return None
    if features[_REST] != "infer":
        raise ConfigError(f'In `features`, "*" takes only "infer", and not {features[_REST]!r}.')
    return {name: keys for name, keys in features.items() if name != _REST}


def write(
    data: object,
    output: str | os.PathLike[str],
    *,
    features: Mapping[str, Any] | None = None,
    date: datetime.date | str | None = None,
    force: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    refit: bool = False,
    **config: Any,
) -> dict[str, Any]:
    """Builds a dataset from data in Python, as `build` does from files, and returns the same summary.

    The data is read once, and need not fit in memory. Its order is the source order, and a reject names its row,
    counted from 1. The same data and config again give the status "unchanged".

    Args:
        data: A pandas or Polars frame, anything with an Arrow stream, a dict of arrays, or an iterable of dicts.
        output: The output folder, on a disk or in a bucket.
        features: As in a config. By default every column is a feature, whose type is inferred from its values.
            `{"*": "infer", "price": {...}}` declares some, and infers one for each column that those do not read.
        date: What expressions see as `_date`. The default is today in UTC.
        force: Builds even if nothing has changed, the data was rolled back, or the output holds another dataset.
        dry_run: Reports whether and why it would build, and writes nothing to the output.
        workers: The local runner's threads. The default is one per core.
        refit: Fits vocabularies, scales and buckets afresh, and lets ids and splits differ from earlier versions'.
        **config: Any other keys of a config, except `sources`. Paths are from the current folder.

    Examples:
        >>> summary = shardmill.write({"x": [0.5, 1.5], "y": [0, 1]}, "out/points")
        >>> summary["status"], summary["records"]
        ('built', 2)
    """
    if "sources" in config:
        raise ConfigError("write reads `data`, so it takes no `sources`. Remove them, or use shardmill.build.")
    if not isinstance(output, str | os.PathLike) or not os.fspath(output):
        raise ConfigError("`output` is the path of a folder, as in write(frame, 'out/clicks').")
    check_workers(workers)
    folder = storage.absolute(os.fspath(output))
    declared = _declared_beside_the_rest(features)
    keys = {"name": os.path.basename(folder) or "dataset", **config, "output": folder}
    keys["features"] = features if declared is None else None
    loaded = load_config(keys, date=date, needs=())  # Now, so that a mistake does not use up an iterator.
    if transform := UserTransform.of(loaded):
        transform.check()

    opened = open_container(data, _PART_SIZE, _needed_columns(loaded))
    with spooled(opened, Output(folder), dry_run) as (spool, census), root_logger_kept():
        source = SpooledSource.of(spool, rejects_other_kinds=declared == {})
        warnings: list[str] = []
        if declared is not None:
            inferred, warnings = _infer(source, loaded, census, declared)
            inferred = inferred if refit else _with_known_classes(inferred, Output(folder))
            in_order = dict.fromkeys(name for name in census.columns if name in inferred or name in declared)
            features = in_order | inferred | declared if declared else inferred
            loaded = load_config(keys | {"features": features}, date=loaded.date, needs=("features",))
        complete = loaded.model_copy(update={"sources": (source,)})
        summary = regenerate(complete, force=force, refit=refit, dry_run=dry_run, workers=workers)
    return summary | {"warnings": [*opened.notes, *warnings, *summary["warnings"]]}
