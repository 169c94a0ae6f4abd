"""A whole config."""

from __future__ import annotations

import datetime
import os
import re
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

import pydantic

from shardmill import messages, storage
from shardmill.spec.base import (
    ANY_CASE,
    ONE_OR_MORE,
    Duration,
    FaultAt,
    Model,
    Name,
    Names,
    Share,
    Size,
    Sql,
    rejects_allowed,
)
from shardmill.spec.checks import EVERY, Checks, check_names
from shardmill.spec.choosing.ordering import check_order, link_order
from shardmill.spec.choosing.rules import check_rules
from shardmill.spec.choosing.sections import Dedupe, Exclusion, Grouping, Lookup, SplitLast, parse_dedupe, parse_where
from shardmill.spec.detection import link_boxes
from shardmill.spec.features import Feature, Features
from shardmill.spec.grouping import as_grouped
from shardmill.spec.limits import Limits
from shardmill.spec.marks import Affects, Is, paths_in
from shardmill.spec.relations import check_together
from shardmill.spec.sources import Source, SplitName, case_clash
from shardmill.sql.expression import Expression

MAX_SHARDS = 99_999
"""Shard numbers have five digits."""


def _parse_keep(value: Any) -> Any:
    return None if str(value).lower() == "all" else value


def _parse_runner(value: Any) -> Any:
    return {"runner": value} if isinstance(value, str) else value


class Config(Model):
    name: Annotated[Name, Affects.VALUES]
    sources: Annotated[tuple[Source, ...], ONE_OR_MORE, pydantic.Field(min_length=1), Affects.SOURCES] = ()
    features: Annotated[dict[Name, Feature], Affects.VALUES] = pydantic.Field(default_factory=dict, min_length=1)
    lookups: Annotated[dict[Name, Lookup], Affects.VALUES] = pydantic.Field(default_factory=dict)
    key: Annotated[Names, Affects.SPLITS] = ()
    time: Annotated[Name | None, Affects.VALUES] = None
    where: Annotated[Annotated[Expression, pydantic.PlainValidator(parse_where)] | None, Affects.ROWS] = None
    exclude: Annotated[dict[Name, Exclusion], Affects.ROWS] = pydantic.Field(default_factory=dict)
    dedupe: Annotated[Dedupe | None, pydantic.BeforeValidator(parse_dedupe), Affects.ROWS] = None
    min_rows: Annotated[dict[Name, pydantic.PositiveInt], Affects.ROWS, Is.ORDERED] = pydantic.Field(
        default_factory=dict
    )
    qualify: Annotated[Sql | None, Affects.ROWS] = None
    group: Annotated[Grouping | None, Affects.VALUES] = None
    splits: Annotated[dict[SplitName, Share], Affects.SPLITS] = pydantic.Field(default={"train": Fraction(1)})
    split_by: Annotated[Names, Affects.SPLITS] = ()
    split_from: Annotated[Name | None, Affects.SPLITS] = None
    split_where: Annotated[dict[SplitName, Sql], Affects.SPLITS, Is.ORDERED] = pydantic.Field(default_factory=dict)
    stratify: Annotated[Name | None, Affects.SPLITS] = None
    split_last: Annotated[SplitLast | None, Affects.SPLITS] = None
    fit_on: Annotated[SplitName, Affects.FITTED] = "train"
    fit_from: Annotated[Name | None, Affects.FITTED, Is.PATH] = None
    transform: Annotated[str | None, Affects.VALUES] = None
    watch: Annotated[Annotated[tuple[Name, ...], ONE_OR_MORE] | None, Affects.NOTHING, Is.PATH] = None
    """The files that the `transform` opens. An empty list says that it opens none."""
    shuffle: Annotated[bool, Affects.VERSION] = True
    seed: Annotated[int, pydantic.Field(ge=0, lt=2**64), Affects.VERSION] = 0
    shard_size: Annotated[Size, Affects.VERSION] = 128_000_000
    shards: Annotated[Annotated[int, pydantic.Field(ge=1, le=MAX_SHARDS)] | None, Affects.VERSION] = None
    compression: Annotated[Literal["none", "gzip", "zlib"], ANY_CASE, Affects.VERSION] = "none"
    lineage: Annotated[bool, Affects.VERSION] = False
    max_rejects: Annotated[str, pydantic.BeforeValidator(str), Affects.VERSION] = "0"
    output: Annotated[Name | None, Affects.NOTHING, Is.PATH] = None
    keep: Annotated[pydantic.PositiveInt | None, pydantic.BeforeValidator(_parse_keep), Affects.NOTHING] = 3
    keep_for: Annotated[Duration | None, Affects.NOTHING] = None
    checks: Annotated[Checks | None, Affects.NOTHING] = None
    reuse: Annotated[bool, Affects.NOTHING] = True
    runner: Annotated[dict[Name, Any], pydantic.BeforeValidator(_parse_runner), Affects.NOTHING] = pydantic.Field(
        default_factory=dict
    )
    limits: Annotated[Limits, Affects.VALUES] = pydantic.Field(default_factory=Limits)

    _folder: str = pydantic.PrivateAttr(default_factory=os.getcwd)
    _date: datetime.date = pydantic.PrivateAttr(default_factory=lambda: datetime.datetime.now(datetime.UTC).date())
    _hashed: dict[str, list[str]] = pydantic.PrivateAttr(default_factory=dict)

    def model_post_init(self, context: dict[str, Any] | None, /) -> None:
        if context:
            self._folder, self._date = context["folder"], context["date"] or self._date

    @property
    def date(self) -> datetime.date:
        """What a source's `days` count from."""
        return self._date

    @property
    def folder(self) -> str:
        """What relative paths start from."""
        return self._folder

    @property
    def hashed(self) -> dict[str, list[str]]:
        """The features that the output folder hashes for `splits` and for `_draw`, where this config names none."""
        return self._hashed

    def with_hashed(self, hashed: dict[str, list[str]]) -> Config:
        clone = self.model_copy()
        clone._hashed = hashed
        return clone

    @property
    def output_folder(self) -> str:
        return storage.absolute(self.locate(self.output or os.path.join("out", self.name)))

    def locate(self, path: str) -> str:
        """Resolves a path that is written in the config."""
        return storage.join(self.folder, path)

    @property
    def record_features(self) -> Features:
        """The features as records have them. With `group`, most are lists of the rows' values."""
        return as_grouped(self.features, self.group) if self.group else self.features

    @property
    def split_names(self) -> list[str]:
        """Every split that the config names, in the order of their names."""
        names = {source.split for source in self.sources if source.split}
        sources_decide = bool(self.sources) and all(source.split for source in self.sources)
        if "splits" in self.model_fields_set or not (self.split_from or sources_decide):
            names.update(self.splits)
        return sorted(names.union(self.split_where, self.split_last.rows if self.split_last else ()))

    @property
    def shares(self) -> dict[str, Fraction]:
        """The `splits` that get any rows, in the order of their names."""
        return {name: share for name, share in sorted(self.splits.items()) if share}

    @property
    def hashes_splits(self) -> bool:
        """Whether a hash decides the split of any row."""
        all_named = self.sources and all(source.split for source in self.sources)
        return len(self.shares) > 1 and not all_named

    @pydantic.field_validator("features")
    @classmethod
    def _check_features(cls, features: Features) -> Features:
        check_together(features)
        return features

    @pydantic.field_validator("key", "split_by")
    @classmethod
    def _check_names(cls, names: tuple[str, ...], info: pydantic.ValidationInfo) -> tuple[str, ...]:
        features = info.data.get("features")  # Absent if they had errors of their own.
        for name in names:
            if features and name not in features:
                raise ValueError(f"{messages.quote(name)} is not a feature. {messages.suggest(name, features)}")
            if (
                features
                and info.field_name == "key"
                and (features[name].optional or "fill" in features[name].fit_options)
            ):
                raise ValueError(
                    f"{messages.quote(name)} identifies a row, so it cannot be `optional`, or have `fill`."
                )
        return names

    @pydantic.field_validator("checks")
    @classmethod
    def _check_checks(cls, checks: Checks, info: pydantic.ValidationInfo) -> Checks:
        if features := info.data.get("features"):
            check_names(checks, features)
        return checks

    @pydantic.field_validator("splits")
    @classmethod
    def _check_shares(cls, splits: dict[str, Fraction]) -> dict[str, Fraction]:
        total = float(sum(splits.values()))
        if abs(total - 1) > 1e-6:
            raise ValueError(f"the shares add up to {total:g}. Make them add up to 1.")
        return splits

    @pydantic.field_validator("transform")
    @classmethod
    def _check_transform(cls, transform: str) -> str:
        if not re.fullmatch(r"[\w.-]+:\w+", transform) or ".py:" in transform:
            raise ValueError("write it as module:function, such as prepare:add_columns for a file prepare.py.")
        return transform

    @pydantic.field_validator("max_rejects")
    @classmethod
    def _check_max_rejects(cls, max_rejects: str) -> str:
        rejects_allowed(max_rejects, 0)
        return max_rejects

    @pydantic.model_validator(mode="after")
    def _link_boxes(self) -> Self:
        link_boxes(self.features, self.sources, has_transform=self.transform is not None)
        return self

    @pydantic.model_validator(mode="after")
    def _check_sizes(self) -> Self:
        for name, feature in self.features.items():
            try:
                feature.check_size(self.limits)
            except ValueError as error:
                raise FaultAt(f"features.{messages.printable(name)}: {error}", "features", name) from None
        return self

    @pydantic.model_validator(mode="after")
    def _check_whole(self) -> Self:
        given = {"splits", "split_by"} & self.model_fields_set
        if self.split_from and given:
            raise ValueError(f"`split_from` decides each row's split. Remove `{min(given)}`.")
        if problem := case_clash(self.split_names):
            raise ValueError(problem)
        if {"shards", "shard_size"} <= self.model_fields_set:
            raise ValueError("`shards` and `shard_size` each decide the number of shards. Keep one.")
        for _, path in paths_in(self):
            if "://" in path and not path.startswith(storage.SCHEMES):
                raise ValueError(f"{messages.quote(path)} is a URL, and only gs:// and s3:// are supported.")
        if self.checks and not self.split_from:
            if self.checks.max_overlap and "train" not in self.split_names:
                raise FaultAt(
                    "`max_overlap` compares the other splits with train, and there is none. Name one so.",
                    "checks",
                    "max_overlap",
                )
            for name in self.checks.min_records:
                if name != EVERY and name not in self.split_names:
                    suggestion = messages.suggest(name, self.split_names)
                    raise ValueError(f"in `min_records`, {messages.quote(name)} is no split. {suggestion}")
        if self.features:
            link_order(self)
            check_rules(self)
            check_order(self)
        return self
