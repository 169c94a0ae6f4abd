"""Reads times by a strptime format, in the same way on every machine.

Python matches the names of months and days in the current locale, and knows only the local zone's name, whose
offset it then ignores. So names are turned into numbers here, and Python reads only numbers.
"""

from __future__ import annotations

import datetime
import re

from shardmill.spec.dates import DIRECTIVE, MONTHS, WEEKDAYS, spell_out

_ZONE_HOURS = {
    "utc": 0,
    "ut": 0,
    "gmt": 0,
    "z": 0,
    "est": -5,
    "edt": -4,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
    "akst": -9,
    "akdt": -8,
    "hst": -10,
    "wet": 0,
    "west": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "hkt": 8,
    "sgt": 8,
    "jst": 9,
    "kst": 9,
    "awst": 8,
    "aest": 10,
    "aedt": 11,
    "nzst": 12,
    "nzdt": 13,
}
"""CST, IST and BST are left out, since each is in wide use for several zones."""

_NAMES = {
    "a": [name[:3].lower() for name in WEEKDAYS],
    "A": [name.lower() for name in WEEKDAYS],
    "b": [name[:3].lower() for name in MONTHS],
    "B": [name.lower() for name in MONTHS],
    "p": ["am", "pm"],
}
_AS_NUMBER = {"a": "u", "A": "u", "b": "m", "B": "m"}
"""The directive that reads a name's place in its list, from 1."""
_PATTERNS = {letter: "|".join(names) for letter, names in _NAMES.items()} | {"Z": r"[a-z]{1,5}"}
_NAMELESS = {"z": r"(?:[+-][\d:.]{4,15}|Z)", "%": "%"}
_GAP = "|"
"""It stands where a name was, so that the numbers on either side stay apart."""


class UnknownZone(ValueError):
    """A zone's name that does not tell its offset."""


def _literal(text: str) -> str:
    return r"\s+".join(map(re.escape, re.split(r"\s+", text)))


class TimeFormat:
    """A strptime format whose names are English, and whose `%Z` gives the zone's offset."""

    def __init__(self, format: str) -> None:
        first, *rest = DIRECTIVE.split(spell_out(format))
        self._letters = rest[::2]
        pattern, self._format = _literal(first), first
        for letter, text in zip(self._letters, rest[1::2], strict=True):
            if letter in _PATTERNS:
                pattern += f"(?P<{letter}>{_PATTERNS[letter]})"
                self._format += _GAP
            else:
                pattern += _NAMELESS.get(letter, r" ?\d{1,6}")
                self._format += f"%{letter}"
            pattern += _literal(text)
            self._format += text
        self._pattern = re.compile(pattern, re.IGNORECASE)
        self._numbered = {
            number: letter
            for letter, number in _AS_NUMBER.items()
            if letter in self._letters and number not in self._letters
        }
        self._format += "".join(f"{_GAP}%{number}" for number in self._numbered)

    def _without_names(self, text: str) -> tuple[str, dict[str, str]]:
        """Takes the names out of a time, and puts their numbers at its end. Also returns them, by directive."""
        if not self._pattern.groups:
            return text, {}
        match = self._pattern.fullmatch(text)
        if match is None:
            raise ValueError(f"{text!r} does not fit the format")
        names = {letter: name.lower() for letter, name in match.groupdict().items()}
        for letter in reversed(names):
            text = text[: match.start(letter)] + _GAP + text[match.end(letter) :]
        for letter in self._numbered.values():
            text += f"{_GAP}{_NAMES[letter].index(names[letter]) + 1}"
        return text, names

    def parse(self, text: str) -> datetime.datetime:
        """Reads a time, which is in UTC unless it gives an offset or a zone. Raises ValueError."""
        text, names = self._without_names(text)
        moment = datetime.datetime.strptime(text, self._format)
        if names.get("p") == "pm" and "I" in self._letters:
            moment = moment.replace(hour=moment.hour % 12 + 12)
        if moment.tzinfo:
            return moment
        zone = names.get("Z", "utc")
        if zone not in _ZONE_HOURS:
            raise UnknownZone(zone)
        return moment.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=_ZONE_HOURS[zone])))
