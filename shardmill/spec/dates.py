"""Date formats that mean the same on every machine. Python's own follow the locale and the local zone."""

from __future__ import annotations

import calendar
import datetime
import re
import zoneinfo

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

DIRECTIVE = re.compile(r"%(.?)", re.DOTALL)

_READABLE = frozenset("aAbBdfGHIjmMpSuUVwWyYzZ%")
_SHORTHANDS = {
    "c": "%a %b %e %H:%M:%S %Y",
    "D": "%m/%d/%y",
    "F": "%Y-%m-%d",
    "h": "%b",
    "r": "%I:%M:%S %p",
    "R": "%H:%M",
    "T": "%H:%M:%S",
    "x": "%m/%d/%y",
    "X": "%H:%M:%S",
}
"""What they stand for in the C locale."""


def _replace(format: str, replacements: dict[str, str]) -> str:
    return DIRECTIVE.sub(lambda directive: replacements.get(directive[1], directive[0]), format)


def spell_out(format: str) -> str:
    """Rewrites a format for reading, without shorthands such as `%c`."""
    return _replace(_replace(format, _SHORTHANDS), {"e": "%d"})


def check_readable(format: str) -> None:
    """Raises ValueError for a format with which no date could be read."""
    letters = DIRECTIVE.findall(spell_out(format))
    for letter in letters:
        if letter == "s":
            raise ValueError("for a count since 1970, write `format: epoch` in place of %s.")
        if letter not in _READABLE:
            raise ValueError(f"%{letter} is not a strptime directive. Correct it, or write a literal % twice.")
        if letter != "%" and letters.count(letter) > 1:
            raise ValueError(f"it reads %{letter} twice. Keep one.")


def write_day(day: datetime.date, format: str) -> str:
    """Formats a day with English names, taking it to start at midnight in UTC."""
    month, weekday = MONTHS[day.month - 1], WEEKDAYS[day.weekday()]
    fixed = {"a": weekday[:3], "A": weekday, "b": month[:3], "B": month, "p": "AM"}
    fixed["s"] = str(calendar.timegm(day.timetuple()))
    return day.strftime(_replace(_replace(format, _SHORTHANDS), fixed))


TIME_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def _zone_named(name: str | None) -> datetime.tzinfo:
    """Finds a `display_zone`. It is UTC on a machine that lacks the zone's rules, and times then say so."""
    if name and name[0] in "+-":
        return datetime.datetime.strptime(name, "%z").tzinfo or datetime.UTC
    try:
        return zoneinfo.ZoneInfo(name) if name else datetime.UTC
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return datetime.UTC


def time_text(value: float, unit: str, zone: str | None) -> str:
    """Writes a stored time to the second, and with its zone if it has one. Raises OverflowError."""
    time = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC) + datetime.timedelta(seconds=value // TIME_UNITS[unit])
    time = time.astimezone(_zone_named(zone))
    text = str(time.replace(tzinfo=None)).removesuffix(" 00:00:00")
    return f"{text} {time.tzname()}" if zone else text
