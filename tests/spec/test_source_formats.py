"""A new source format must be in the table that reads it."""

import typing

from shardmill.sources import FORMATS
from shardmill.spec.sources import AnySource


def test_every_format_has_a_reader():
    names = {typing.get_args(member.model_fields["format"].annotation)[0] for member in typing.get_args(AnySource)}
    assert FORMATS.keys() == names
