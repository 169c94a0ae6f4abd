"""Dates and times."""

from __future__ import annotations

import datetime
import re
from typing import Annotated, Any, Literal

import pydantic

from shardmill.spec.base import Name
from shardmill.spec.dates import TIME_UNITS, check_readable
from shardmill.spec.features.base import ValueFeature


def _parse_unit(value: Any) -> Any:
    return {"seconds": "s", "milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}.get(str(value), value)


class Timestamp(ValueFeature):
    """Units since the epoch, in UTC."""

    stored_as = "int64"
    harmless_options = ("default", "value", "display_zone")
    type: Literal["timestamp"]
    unit: Annotated[Literal["s", "ms", "us", "ns"], pydantic.BeforeValidator(_parse_unit)] = "s"
    format: Name | None = pydantic.Field(default=None, exclude=True)
    display_zone: Name | None = None

    @property
    def sql_value_type(self) -> str:
        return "TIMESTAMP_NS" if self.unit == "ns" else "TIMESTAMP"

    @property
    def time_unit(self) -> str:
        return self.unit

    @property
    def time_zone(self) -> str | None:
        return self.display_zone

    @pydantic.field_validator("display_zone")
    @classmethod
    def _check_zone(cls, zone: str) -> str:
        # Only its form, since a machine that lacks a zone's rules must still be able to read the manifest.
        if not re.fullmatch(r"[+-]\d\d:\d\d|[A-Za-z][\w+/-]*", zone):
            raise ValueError('this is a zone\'s name, such as Europe/Paris, or an offset, such as "+05:30".')
        return zone

    @pydantic.field_validator("format")
    @classmethod
    def _check_format(cls, format: str) -> str:
        if "%" not in format and format not in ("iso", "day-first", "month-first", "epoch"):
            raise ValueError('this is iso, day-first, month-first, epoch, or a strptime format such as "%d/%m/%y".')
        check_readable(format)
        return format

    def parse_scalar(self, value: Any) -> Any:
        if re.fullmatch(r"-?[0-9]{1,19}", str(value)) and abs(int(value)) < 2**63:
            return int(value)
        moment = datetime.datetime.fromisoformat(str(value))
        since = moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - datetime.datetime.fromtimestamp(0, datetime.UTC)
        return since // datetime.timedelta(microseconds=1) * TIME_UNITS[self.unit] // 10**6
