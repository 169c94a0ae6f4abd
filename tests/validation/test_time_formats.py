"""A strptime format means the same in every zone and locale."""

import _strptime
import datetime
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import ConfigError
from shardmill.spec.dates import write_day
from shardmill.spec.loading import load_config
from shardmill.validation.strptime import TimeFormat
from tests.validation.test_values import check

FORMATS = [
    *("%c", "%x %X", "%d%b%Y %I%p", "%A, %B %d, %Y at %I:%M:%S.%f %p", "%H:%M %p %j %Y", "Summary of %b %Y"),
    *("%Y %U %a", "%G-W%V %A", "%Y-%m-%d (%b) 100%%", "%d/%b/%Y:%H:%M:%S %z", "%a %b %d %H:%M:%S %Z %Y"),
]


@pytest.fixture
def in_tokyo(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


@given(st.sampled_from(FORMATS), st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2060, 1, 1)))
def test_it_reads_what_python_reads_in_the_c_locale(format, moment):
    text = moment.replace(tzinfo=datetime.UTC).strftime(format)
    assert TimeFormat(format).parse(text) == datetime.datetime.strptime(text, format).replace(tzinfo=datetime.UTC)


def test_the_locales_names_play_no_part(monkeypatch):
    """Few machines have a second locale, so this takes away what strptime would learn from one."""
    monkeypatch.setattr(_strptime, "_regex_cache", {})
    for letter in "aAbBpcxXZ":
        monkeypatch.setitem(_strptime._TimeRE_cache, letter, "never")
    assert check({"type": "timestamp", "format": "%a %d %B %Y %I %p"}, ["fri 02 JANUARY 1970 1 pm"]) == [133200]
    assert check({"type": "timestamp", "format": "%c"}, ["Fri Jan  2 00:00:01 1970"]) == [86401]


@pytest.mark.parametrize(
    ("format", "cell", "expected"),
    [
        ("%F %R %Z", "1970-01-01 09:00 JST", 0),
        ("%F %R %Z", "1970-01-01 00:00 PDT", 7 * 3600),
        ("%F %R %Z", "1970-01-01 00:01 GMT", 60),
        ("%F %R %Z", "1970-01-01 08:00 CST", "has a zone's name that does not tell its offset"),
        ("%F %R %z %Z", "1970-01-01 08:00 +0800 CST", 0),
        ("%F %R %Z", "1970-02-30 08:00 CST", "is not a date or time in a known form"),
    ],
)
def test_a_zones_name_gives_its_offset_or_a_reject(in_tokyo, format, cell, expected):
    assert check({"type": "timestamp", "format": format}, [cell]) == [expected]


@pytest.mark.parametrize(("format", "message"), [("%s", "epoch"), ("%Y %Q", "%Q is not"), ("%F %Y", "%Y twice")])
def test_a_format_that_can_read_nothing_is_refused(format, message):
    with pytest.raises(ConfigError, match=message):
        load_config({"features": {"at": {"type": "timestamp", "format": format}}}, needs=())


def test_a_date_in_a_path_is_in_utc(in_tokyo):
    assert write_day(datetime.date(1970, 1, 2), "%s/%a-%b/%d%%s") == "86400/Fri-Jan/02%s"
