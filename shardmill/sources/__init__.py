"""One module for each input format: bytes in, Arrow columns and row positions out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from shardmill.sources.base import Format
from shardmill.sources.columnar import avro, fixed, idx, ipc, numpy, orc, parquet
from shardmill.sources.detection import coco, voc, yolo
from shardmill.sources.folders import audio, images, whole_files
from shardmill.sources.lakes import delta, iceberg
from shardmill.sources.python.spool import SpoolFormat
from shardmill.sources.records import tfrecord, webdataset
from shardmill.sources.textual import csv, json, jsonl, libsvm, text
from shardmill.spec.choosing.dependencies import lookup_of
from shardmill.spec.choosing.sections import written_columns
from shardmill.spec.config import Config
from shardmill.spec.features import AnyFeature, Features, String, as_read

FORMATS: dict[str, type[Format[Any, Any]]] = {
    "arrow": ipc.ArrowFormat,
    "audio": audio.AudioFormat,
    "avro": avro.AvroFormat,
    "coco": coco.CocoFormat,
    "csv": csv.CsvFormat,
    "delta": delta.DeltaFormat,
    "files": whole_files.FilesFormat,
    "fixed": fixed.FixedFormat,
    "iceberg": iceberg.IcebergFormat,
    "idx": idx.IdxFormat,
    "images": images.ImagesFormat,
    "json": json.JsonFormat,
    "jsonl": jsonl.JsonlFormat,
    "libsvm": libsvm.LibsvmFormat,
    "numpy": numpy.NumpyFormat,
    "orc": orc.OrcFormat,
    "parquet": parquet.ParquetFormat,
    "text": text.TextFormat,
    "tfrecord": tfrecord.TfrecordFormat,
    "voc": voc.VocFormat,
    "webdataset": webdataset.WebdatasetFormat,
    "yolo": yolo.YoloFormat,
}


SOURCE_NAME = "_source"
SPLIT_FROM = "`split_from`"


JOIN_TIME = "`time`"
"""The stand-in feature for the column that an `as_of` is compared with."""


def join_name(lookup: str, index: int) -> str:
    """Names the stand-in feature for one of the columns that a look-up is joined on."""
    return f"`lookups.{lookup}.column[{index}]`"


def join_columns(config: Config, lookups: Iterable[str]) -> Features:
    """Describes the columns that some look-ups are joined on, as features that are read and not stored."""
    columns: Features = {}
    for name in lookups:
        for index, column in enumerate(config.lookups[name].source_columns):
            columns[join_name(name, index)] = String(type="string", column=column)
        if config.lookups[name].as_of and config.time:
            [column] = written_columns(config.time, config.features[config.time])
            columns[JOIN_TIME] = config.features[config.time].model_copy(update={"column": column})
    return columns


def split_column(config: Config) -> Features:
    """Describes the column that names each row's split, in the same way."""
    return {SPLIT_FROM: String(type="string", column=config.split_from)} if config.split_from else {}


def source_name_places(name: str, feature: AnyFeature, config: Config) -> list[int]:
    """Finds `_source` as a feature's only column, or among the fields of its `path`.

    Where no source has a `name`, it is a column like any other. A `transform` gets it as one too.
    """
    if config.transform or not any(source.name for source in config.sources):
        return []
    columns = written_columns(name, feature)
    return (
        [place for place, column in enumerate(columns) if column == SOURCE_NAME]
        if feature.path_template or not columns[1:]
        else []
    )


def to_read(features: Features, config: Config) -> Features:
    """Works out what must be read from the rows, for some features to get their cells.

    An `sql` feature reads nothing. One from a look-up reads the columns that it is joined on, unless there is a
    `transform`, whose result has the look-up's columns too.
    """
    own, lookups = {}, set()
    for name, feature in features.items():
        if not config.transform and (lookup := lookup_of(name, feature, config)):
            lookups.add(lookup)
        elif not source_name_places(name, feature, config):
            own[name] = feature
        elif template := feature.path_template:
            own[name] = feature.model_copy(update={"path": template.replace(f"{{{SOURCE_NAME}}}", SOURCE_NAME)})
    return as_read(own) | join_columns(config, sorted(lookups))


def format_of(config: Config, source: int, has_user_step: bool = False) -> Format[Any, Any]:
    """Makes the Format that reads one of a config's sources.

    With a `transform` or a user's step, the features say nothing certain about the source's own columns, so the
    format is not told them.
    """
    options = config.sources[source]
    features: Features | None
    if config.transform or has_user_step:
        features = None
    elif options.split:
        features = to_read(config.features, config)
    else:
        features = to_read(config.features | split_column(config), config)
    kind = FORMATS.get(options.format, SpoolFormat)  # No config can name that one, which `write` gives it.
    return kind(options, features, config.limits, config.folder)
