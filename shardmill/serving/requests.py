"""Makes the records of one call of the encoder: of rows by themselves, of rows with their `past`, or of a group."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill import codec, messages
from shardmill.codec.data import Integers, Kind, Spans
from shardmill.errors import ConfigError, DataError
from shardmill.serving.columns import Transform
from shardmill.serving.faults import RowFault, require_accepted
from shardmill.serving.history import OtherRows, OtherRowsReader, aggregates_for
from shardmill.serving.records import Finish, RecordMaker
from shardmill.serving.restoring import Restored
from shardmill.spec.choosing.dependencies import framed
from shardmill.spec.choosing.sections import Grouping
from shardmill.spec.features import AnyFeature, stored_only, tokenized
from shardmill.spec.grouping import CONTEXT_ROWS, as_grouped, listed_features
from shardmill.sql.aggregates import take_apart
from shardmill.steps.frames.groups import as_lists
from shardmill.steps.frames.series import Series
from shardmill.steps.rows.values import first_alike
from shardmill.validation.files.loading import FileAccess
from shardmill.validation.findings import Findings
from shardmill.validation.frames import prepare_for_frames
from shardmill.validation.table import Cells, complete
from shardmill.validation.validated import Validated

_NO_PAST = "It comes from earlier rows. Pass those as past=, or give its value in the row."


def _as_given(name: str, feature: AnyFeature) -> AnyFeature:
    """Has a feature read its value from the row, in place of its frame."""
    return feature.model_copy(update={"sql": None, "past": None, "column": name})


def _without_frame_inputs(feature: AnyFeature) -> AnyFeature:
    """Leaves out what a feature needs only of other rows, such as whether they were clicked."""
    assert feature.frame and feature.expression
    frame = feature.frame.model_copy(update={"where": None, "known_at": None})
    return feature.model_copy(update={"sql": take_apart(feature.expression).outer, "past": frame})


class Requests:
    def __init__(self, restored: Restored, transform: Transform | None, access: FileAccess) -> None:
        features, self._config = restored.features, restored.config
        self._features, self._series, chosen = features, Series.all_in(features), stored_only(features)
        make, frames = functools.partial(RecordMaker, transform=transform, access=access), framed(features)
        given = restored.narrowed(chosen, features | {name: _as_given(name, features[name]) for name in frames})
        self._alone = make(given, required=dict.fromkeys(frames.keys() & given.features.keys(), _NO_PAST))
        sources = {*restored.stored.reading.columns, *restored.written_columns}
        self._needing_past = sorted(name for name in frames if transform or name in sources)
        """The features that no row can give, since their names mean a source's columns, or rows go to a transform."""
        if frames:
            own = features | {name: _without_frame_inputs(features[name]) for name in frames}
            narrowed = restored.narrowed(chosen, own)
            self._with_past = make(
                narrowed._replace(features=narrowed.features | {name: features[name] for name in frames})
            )
            self._past = OtherRowsReader(self._series, restored, make)
        self._prompters = {
            name: make(restored._replace(features={name: feature.for_generation()}))
            for name, feature in tokenized(features).items()
            if feature.loss_mask
        }
        if self._config.group:
            self._members = OtherRowsReader([Series(self._config.group.by, {}, features)], restored, make)

    def _with_frames(
        self, part: Validated, cells: Cells, history: OtherRows, date: datetime.date, then: Finish
    ) -> Spans:
        assert self._config.time
        prepare_for_frames(part, self._config.time, {}, date)
        require_accepted(part, cells)
        results: dict[str, dict[str, pa.Array]] = {}
        for series, keyed in zip(self._series, history.keyed, strict=True):
            results |= aggregates_for(part, self._config.time, series, history, keyed)
        own, part.features = part.features, self._features  # The types of the aggregates follow from their inputs'.
        complete(part, results, date)
        part.features = own
        return then(part, cells)

    def _make(self, rows: Any, past: Any, date: datetime.date, then: Finish, only: Integers | None = None) -> Spans:
        if past is None and self._needing_past:
            raise DataError(f"{messages.quote(self._needing_past[0])} comes from earlier rows. Pass those as past=.")
        if past is None or not self._series:
            return self._alone.make(rows, date, then, only)
        history = self._past.read(past, date, "In past=, row")
        return self._with_past.make(
            rows, date, functools.partial(self._with_frames, history=history, date=date, then=then), only
        )

    def of_rows(self, rows: Any, past: Any, date: datetime.date) -> Spans:
        """Gives the serialized Example of each row."""
        if self._config.group:
            raise ConfigError("Each record of this dataset is a group of rows. Call encode.group(rows).")
        return self._make(rows, past, date, functools.partial(self._alone.records, date=date))

    def prompt(self, row: Mapping[str, Any], feature: str | None, date: datetime.date) -> Integers:
        """Gives the ids to generate from. Where no feature is named, all that have a chat or a prompt must agree."""
        names = [name for name in self._prompters if feature in (None, name)]
        if not names:
            wanted = f"no feature {messages.quote(feature)}" if feature else "no feature"
            raise ConfigError(f"The encoder has {wanted} with a `chat` or a `prompt`.")
        found = []
        for name, maker in ((name, self._prompters[name]) for name in names):
            record = maker.make([row], date, functools.partial(maker.records, date=date))
            found.append(codec.parse(record, {name: Kind.INT64})[name].values)
        if not all(np.array_equal(ids, found[0]) for ids in found):
            raise ConfigError(
                f"{messages.listing(names)} have different prompts. Name one, as in prompt(row, {names[0]!r})."
            )
        return found[0]

    def _merged(self, part: Validated, cells: Cells, group: Grouping, size: int, date: datetime.date) -> Spans:
        require_accepted(part, cells)
        if part.size < size:
            raise RowFault(
                part.start, "the rows of a group must all give their files in one form, as paths or as bytes."
            )
        record = Validated(0, as_grouped(part.features, group), Findings(1))
        record.converted = {name: column.slice(0, 1) for name, column in part.converted.items()} | {
            CONTEXT_ROWS: pa.array([0])
        }
        record.extras = {
            name: {role: item.slice(0, 1) for role, item in own.items()} for name, own in part.extras.items()
        }
        for name in listed_features(part.features, group):
            record.converted[name] = as_lists(part.converted[name], np.array([0, part.size]), part.features[name])
        return self._alone.records(record, {}, date)

    def of_group(self, rows: Any, past: Any, date: datetime.date) -> Spans:
        """Gives the one serialized Example of some rows."""
        if not (group := self._config.group):
            raise ConfigError("This dataset was built without `group`. Call the encoder itself, or its `batch`.")
        rows = list(rows) if isinstance(rows, Iterator) else rows
        is_kept, times, [keyed] = self._members.read(rows, date, "Row")
        if not len(kept := np.flatnonzero(is_kept)):
            raise DataError("A group needs at least one row that `where` keeps.")
        if len(others := kept[first_alike(keyed.hashes[kept], keyed.checks[kept]) > 0]):
            raise DataError(
                f"Rows {kept[0]} and {others[0]} differ in {messages.listing(group.by)}. "
                f"Pass one group's rows at a time."
            )
        if self._config.time:
            kept = kept[np.argsort(times[kept], kind="stable")]
        kept = kept[-(group.last or len(kept)) :]
        return self._make(
            rows, past, date, functools.partial(self._merged, group=group, size=len(kept), date=date), kept
        )
