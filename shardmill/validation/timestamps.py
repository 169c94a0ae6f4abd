"""Parses dates and times as int64s since the epoch, in UTC."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.codec.data import Flags, Integers
from shardmill.reasons import Reason
from shardmill.spec import features as spec
from shardmill.spec.dates import MONTHS, TIME_UNITS
from shardmill.validation import text
from shardmill.validation.findings import Fault
from shardmill.validation.numbers import Numbers, narrow, parse_numbers
from shardmill.validation.strptime import TimeFormat, UnknownZone

_UNKNOWN_ZONE = Reason(
    "has a zone's name that does not tell its offset",
    "Export the times with offsets, which %z reads, or replace the name in a `transform`.",
)
_NOT_A_DATE = Reason(
    "is not a date or time in a known form",
    'To say how dates are written, set the feature\'s `format`, such as "%d/%m/%y" or epoch.',
)

_YEAR_10000 = 253_402_300_800
_MONTH_NUMBERS = {
    spelling.encode(): number
    for number, name in enumerate(map(str.lower, MONTHS), 1)
    for spelling in (name, name[:3], name[:4], str(number), f"{number:02}")
}
_TIME = (
    r"(?:(?:t|,?\s+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"\s*(?P<half>[ap]m)?\s*(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
_WEEKDAY, _DAY, _YEAR = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?", r"(?P<day>\d\d?)", r"(?P<year>\d{4})"
_NUMERIC, _NAMED, _ORDINAL = r"(?P<month>\d\d?)", r"(?P<month>[a-z]{3,9})\.?", "(?:st|nd|rd|th)?"
_CERTAIN = [
    rf"{_YEAR}[-/.]{_NUMERIC}[-/.]{_DAY}",
    rf"{_WEEKDAY}{_DAY}{_ORDINAL}[-\s]{_NAMED},?[-\s]{_YEAR}",
    rf"{_WEEKDAY}{_NAMED}\s+{_DAY}{_ORDINAL},?\s+{_YEAR}",
]
_ORDERS = {"day-first": rf"{_DAY}[-/.]{_NUMERIC}[-/.]{_YEAR}", "month-first": rf"{_NUMERIC}[-/.]{_DAY}[-/.]{_YEAR}"}


class _Instants(NamedTuple):
    seconds: Integers
    nanoseconds: Integers
    valid: Flags


def _match(cells: pa.Array, date: str) -> _Instants:
    """Parses the lower-case cells that are one form of date, with or without a time."""
    parts = pc.extract_regex(cells, rf"\A{date}{_TIME}\z")

    def number(name: str) -> Integers:
        digits = pc.struct_field(parts, name)
        if name == "fraction":
            digits = text.as_binary(pc.ascii_rpad(text.as_string(digits), 9, "0"))
        parsed = parse_numbers(digits, np.dtype(np.int64))
        return np.where(parsed.missing, 0, parsed.values)

    names = pa.array(list(_MONTH_NUMBERS), cells.type)
    month = arrow.numbers(
        pa.array(list(_MONTH_NUMBERS.values())).take(pc.index_in(pc.struct_field(parts, "month"), names)).fill_null(0)
    )
    year, day, hour, minute, second = map(number, ("year", "day", "hour", "minute", "second"))
    first, following = (
        ((year - 1970) * 12 + month - back).astype("M8[M]").astype("M8[D]").astype(np.int64) for back in (1, 0)
    )
    am, pm, west = (
        text.is_among(pc.struct_field(parts, n), [v]) for n, v in (("half", "am"), ("half", "pm"), ("sign", "-"))
    )
    valid = (month > 0) & (day > 0) & (day <= following - first) & (minute < 60) & (second < 60)
    valid &= np.where(am | pm, (hour >= 1) & (hour <= 12), hour < 24)
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    zone = (number("zone_hour") * 60 + number("zone_minute")) * np.where(west, -1, 1)
    return _Instants((((first + day - 1) * 24 + hour) * 60 + minute - zone) * 60 + second, number("fraction"), valid)


def _lower(cells: pa.Array) -> pa.Array:
    return text.as_binary(pc.ascii_lower(text.as_string(text.trim(cells))))


def _from_typed(times: pa.Array) -> _Instants:
    times = times.cast(pa.timestamp("ms")) if pa.types.is_date(times.type) else times
    per_second = TIME_UNITS[times.type.unit]
    seconds, rest = np.divmod(arrow.numbers(times.cast(pa.int64())), per_second)
    return _Instants(seconds, rest * (10**9 // per_second), arrow.flags(times.is_valid()))


def _cast_iso(cells: pa.Array) -> _Instants | None:
    """Has Arrow parse cells that are all in ISO 8601, or empty. It gives None for any others."""
    (data, starts, ends), is_empty = arrow.spans(cells), text.is_empty(cells)
    lengths = ends - starts
    if is_empty.all() or not ((lengths == 10) | (np.take(data, starts + 13, mode="clip") == ord(":")) | is_empty).all():
        return None  # Arrow also takes an hour with no minutes.
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            present, kind = text.as_string(arrow.with_nulls(cells, is_empty)), pa.timestamp("us", zone)
            present.slice(int(is_empty.argmin()), 1).cast(kind)  # A cast that fails is slow, so it tries one first.
            return _from_typed(present.cast(kind))
    return None


def _recognize(cells: pa.Array, missing: Flags, order: str | None) -> _Instants:
    """Tries each known form of date on the cells that no earlier form has fitted."""
    found = _Instants(np.zeros(len(cells), np.int64), np.zeros(len(cells), np.int64), np.zeros(len(cells), np.bool_))
    forms = [_ORDERS[order], *_CERTAIN] if order in _ORDERS else _CERTAIN
    for date in forms:
        rest = np.flatnonzero(~found.valid & ~missing)
        if not len(rest):
            break
        for whole, part in zip(found, _match(_lower(cells.take(rest)), date), strict=True):
            whole[rest] = part
    return found


def _by_format(cells: pa.Array, format: TimeFormat) -> tuple[_Instants, Flags]:
    """Parses each cell in Python, and also flags the cells whose zone is unknown.

    Arrow's own strptime takes the 31st of February.
    """

    def parse(cell: bytes) -> tuple[int, int, bool, bool]:
        try:
            moment = format.parse(cell.decode())
        except ValueError as error:
            return 0, 0, False, isinstance(error, UnknownZone)
        return int(moment.replace(microsecond=0).timestamp()), moment.microsecond * 1000, True, False

    table = np.array(list(map(parse, text.trim(cells).fill_null(b"").to_pylist())), np.int64).reshape(-1, 4)
    seconds, nanoseconds, valid, unknown_zone = table.T
    return _Instants(seconds, nanoseconds, valid > 0), unknown_zone > 0


def _since_epoch(cells: pa.Array, feature: spec.Timestamp) -> Numbers:
    """Parses numbers that are already in the feature's unit. One in a finer unit would be thousands of years away."""
    numbers = narrow(parse_numbers(cells, np.dtype(np.int64)), np.dtype(np.int64))
    if feature.is_legacy:
        return numbers
    too_late = (numbers.values // TIME_UNITS[feature.unit] >= _YEAR_10000) & ~numbers.missing
    remedy = "If the numbers count milliseconds, microseconds or nanoseconds, set `unit` to ms, us or ns."
    reason = Reason(f"is after the year 9999, if its `unit` is {feature.unit}", remedy)
    return numbers._replace(faults=[*numbers.faults, Fault(too_late, reason)])


def parse_timestamps(cells: pa.Array, feature: spec.Timestamp) -> tuple[Numbers, Integers]:
    """Parses cells as times. Also gives the nanoseconds of each that were finer than the unit."""
    unknown_zone = np.zeros(len(cells), np.bool_)
    if pa.types.is_temporal(cells.type) and not pa.types.is_time(cells.type) and not pa.types.is_duration(cells.type):
        found = _from_typed(cells)
        missing = ~found.valid
    elif feature.format == "epoch":
        return _since_epoch(cells, feature), np.zeros(len(cells), np.int64)
    elif "%" not in (feature.format or "") and (cast := _cast_iso(text.from_any(cells))):
        found, missing = cast, ~cast.valid
    else:
        spellings = text.from_any(cells).dictionary_encode(null_encoding="encode")  # Each is parsed once.
        cells, which = spellings.dictionary, arrow.numbers(spellings.indices)
        missing = text.is_empty(cells) | text.is_among(text.trim(cells), (*text.NO_NUMBER, "nat"))
        if feature.format and "%" in feature.format:
            found, unknown_zone = _by_format(cells, TimeFormat(feature.format))
        else:
            found = _recognize(cells, missing, feature.format)
        found, missing, unknown_zone = (
            _Instants(found.seconds[which], found.nanoseconds[which], found.valid[which]),
            missing[which],
            unknown_zone[which],
        )
    per_second = TIME_UNITS[feature.unit]
    ticks, finer = np.divmod(found.nanoseconds, 10**9 // per_second)
    outside = found.valid & (np.abs(found.seconds) >= (2**63 - 1) // per_second)
    faults = [
        Fault(unknown_zone & ~missing, _UNKNOWN_ZONE),
        Fault(~found.valid & ~missing, _NOT_A_DATE),
        Fault(outside, Reason(f"does not fit int64 in {feature.unit}")),
    ]
    return Numbers(found.seconds * per_second + ticks, missing, faults), np.where(found.valid, finer, 0)


class DateOrders(NamedTuple):
    """What dates like 01/02/2024 have shown about which number is the day."""

    proven: frozenset[str] = frozenset()
    """Each of "day-first" and "month-first" that some date fits alone."""
    ambiguous: str | None = None
    """An example of a date that fits both."""

    def merge(self, other: DateOrders) -> DateOrders:
        examples = [example for example in (self.ambiguous, other.ambiguous) if example is not None]
        return DateOrders(self.proven | other.proven, min(examples, default=None))

    @property
    def order(self) -> str | None:
        """The order of the whole column, if it has shown just one."""
        return min(self.proven) if len(self.proven) == 1 else None

    @property
    def doubt(self) -> str | None:
        """Why the column's order cannot be told, as a predicate. None if it can, or if it does not matter."""
        if len(self.proven) > 1:
            return "has some dates with the day first, and others with the month first"
        if self.ambiguous and not self.proven:
            return f"has dates such as {self.ambiguous!r}, and none that shows which number is the day"
        return None


def find_orders(cells: pa.Array) -> DateOrders:
    """Looks through cells for dates that show whether the day comes first."""
    if pa.types.is_temporal(cells.type):
        return DateOrders()
    cells = text.from_any(cells)
    cells = _lower(cells.filter(text.matches(cells, r"\A\s*\d\d?[-/.]")).unique())
    if not len(cells):
        return DateOrders()
    day, month = (_match(cells, date).valid for date in _ORDERS.values())
    fits_alone = {"day-first": day & ~month, "month-first": month & ~day}
    ambiguous = cells.filter(day & month)
    proven = frozenset(order for order, where in fits_alone.items() if where.any())
    return DateOrders(proven, ambiguous[0].as_py().decode() if len(ambiguous) else None)
