"""The base of every config model, and the units that configs are written in."""

from __future__ import annotations

import datetime
import math
import re
import sys
from fractions import Fraction
from typing import Annotated, Any

import pydantic

from shardmill import messages
from shardmill.sql.expression import Expression, parse_expression


class FaultAt(ValueError):
    """A fault that a model finds below itself. `keys` lead from the model to where it is written."""

    def __init__(self, problem: str, *keys: str) -> None:
        super().__init__(problem)
        self.keys = keys


class Mistake(ValueError):
    """A mistake that is found in one place of a config, and is written at some keys below it."""

    def __init__(self, message: object, *keys: str) -> None:
        super().__init__(str(message))
        self.keys = keys


class Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(defer_build=True, ser_json_inf_nan="strings")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        """Refuses unknown keys, and treats a key with no value as absent."""
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                suggestion = messages.suggest(key, cls.model_fields, limit=len(cls.model_fields))
                raise FaultAt(f"unknown key {messages.quote(key)}. {suggestion}", str(key))
        return {key: value for key, value in data.items() if value is not None}


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def parse_switch(value: Any, example: str) -> Any:
    """Expands a section that may be written as `true`, for its defaults, or as `false`."""
    if isinstance(value, dict | pydantic.BaseModel):
        return value
    if str(value).lower() in ("true", "yes"):
        return {}
    if str(value).lower() in ("false", "no"):
        return None
    raise ValueError(f"this is true, or keys such as {example}.")


def require_distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"{messages.quote(name)} is listed twice. Remove one.")
        seen.add(name)
    return names


ONE_OR_MORE = pydantic.BeforeValidator(_as_list)
ANY_CASE = pydantic.BeforeValidator(_lower)
Name = Annotated[str, pydantic.Field(min_length=1)]
Names = Annotated[tuple[Name, ...], ONE_OR_MORE, pydantic.AfterValidator(require_distinct)]

_BYTE_UNITS = {"": 1} | {
    prefix + infix: base**power for power, prefix in enumerate("kmgt", 1) for infix, base in (("", 1000), ("i", 1024))
}


def parse_size(value: Any) -> int:
    match = re.fullmatch(r"(\d[\d_]{0,40}(?:\.\d{1,40})?) *([kmgt]i?|)b?", str(value).strip().lower())
    size = int(Fraction(match[1]) * _BYTE_UNITS[match[2]]) if match else 0
    if not 0 < size < 2**63:
        raise ValueError(f"{messages.quote(value)} is not a size. Write it like 128MB, 64MiB or 1000000.")
    return size


def _as_fraction(text: str) -> Fraction | None:
    """Parses a number exactly. It declines a long exponent, whose power of ten could take hours to work out."""
    if re.search(r"[eE][+-]?[\d_]{4}", text):
        return None
    try:
        return Fraction(text[:-1]) / 100 if text.endswith("%") else Fraction(text)
    except (ValueError, ZeroDivisionError):
        return None


def parse_share(value: Any, most: int | None = 1) -> Fraction:
    share = _as_fraction(str(value).strip())
    if share is None or not 0 <= share <= (sys.float_info.max if most is None else most):
        raise ValueError(f"{messages.quote(value)} is not a share. Write it like 0.1 or 10%.")
    return share


def parse_duration(value: Any) -> datetime.timedelta:
    if isinstance(value, datetime.timedelta):
        return value
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) *(h|hours?|d|days?|w|weeks?)", str(value).strip().lower())
    if not match:
        raise ValueError(f"{messages.quote(value)} is not a length of time. Write it like 36h, 14d or 2w.")
    return datetime.timedelta(hours=float(match[1]) * {"h": 1, "d": 24, "w": 168}[match[2][0]])


def rejects_allowed(max_rejects: str, rows: int) -> int:
    """Works out how many of the rows may be rejected. `max_rejects` is a count, or a percentage."""
    if max_rejects.endswith("%"):
        return math.floor(parse_share(max_rejects) * rows)
    if not re.fullmatch(r"\d+(_\d+)*", max_rejects):
        raise ValueError(f"{messages.quote(max_rejects)} is neither a count, like 10, nor a share, like 0.1%.")
    return int(max_rejects)


Sql = Annotated[Expression, pydantic.PlainValidator(parse_expression)]
Size = Annotated[int, pydantic.BeforeValidator(parse_size)]
Share = Annotated[Fraction, pydantic.PlainValidator(lambda value: parse_share(value))]
Duration = Annotated[datetime.timedelta, pydantic.PlainValidator(parse_duration)]
