"""A feature's `past` or `future`: which other rows its `sql` aggregates."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Annotated, Any, Self

import pydantic

from shardmill import messages
from shardmill.spec.base import Model, Names, Sql
from shardmill.spec.dates import TIME_UNITS
from shardmill.sql.aggregates import take_apart
from shardmill.sql.expression import Expression, parse_expression

_SECONDS: dict[str, Fraction | int] = {
    "ms": Fraction(1, 1000),
    "s": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
    "d": 86_400,
    "w": 604_800,
}
_SECONDS |= {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}


def _split_width(text: str) -> tuple[Fraction, str]:
    match = re.fullmatch(
        r"(\d{1,18}(?:\.\d{1,9})?) *(ms|[smhdw]|min|(?:second|minute|hour|day|week)(?=s?$)|)(?:(?<=[a-z]{3})s)?",
        text.lower(),
    )
    if not match or not Fraction(match[1]):
        raise ValueError(f"{messages.quote(text)} is not a length of time. Write it like 30s, 15m, 36h, 7d or 2w.")
    return Fraction(match[1]), match[2]


def _parse_width(value: Any) -> str:
    _split_width(text := str(value).strip())
    return text


class Frame(Model):
    by: Names = ()
    """With none, all rows are one series."""
    within: Annotated[str, pydantic.PlainValidator(_parse_width)] | None = None
    where: Sql | None = None
    _time: str = pydantic.PrivateAttr(default="")

    @property
    def time(self) -> str:
        """The feature that the config's `time` names."""
        return self._time

    def set_time(self, name: str) -> None:
        self._time = name

    @property
    def most_rows(self) -> int | None:
        raise NotImplementedError

    @property
    def known(self) -> Expression | None:
        """What stands for a row's time when other rows look at it."""
        return None

    def width(self, unit: str | None) -> int | None:
        """Gives `within` in the units of `time`, which has none if it is an int64. Raises ValueError."""
        if self.within is None:
            return None
        amount, suffix = _split_width(self.within)
        if bool(suffix) != bool(unit):
            kind, example = ("a timestamp", "7d") if unit else ("an int64", "100")
            raise ValueError(f"`time` is {kind}, so write this like {example}.")
        ticks = amount * _SECONDS[suffix] * TIME_UNITS[unit] if unit else amount
        if ticks.denominator != 1:
            raise ValueError("this must be a whole number of the units of `time`.")
        return min(int(ticks), 2**63 - 1)


class Past(Frame):
    last: pydantic.PositiveInt | None = None
    known_at: Sql | None = None

    @property
    def most_rows(self) -> int | None:
        return self.last

    @property
    def known(self) -> Expression | None:
        return self.known_at


class Future(Frame):
    first: pydantic.PositiveInt | None = None

    @property
    def most_rows(self) -> int | None:
        return self.first

    @pydantic.model_validator(mode="after")
    def _check_end(self) -> Self:
        if not self.within and not self.first:
            raise ValueError("it needs `within` or `first`, or a label would depend on where the data ends.")
        return self


def _parse_feature_sql(value: Any, info: pydantic.ValidationInfo) -> Expression:
    in_frame = any(info.data.get(key, "a frame with a mistake") for key in ("past", "future"))
    expression = parse_expression(value, in_frame=in_frame)
    if info.data.get("past") or info.data.get("future"):
        take_apart(expression)
    return expression


FeatureSql = Annotated[Expression, pydantic.PlainValidator(_parse_feature_sql)]
