"""A new feature type must be in the table of handlers."""

import typing

from shardmill.spec.features import AnyFeature
from shardmill.validation.handlers import HANDLERS


def test_every_type_has_a_handler():
    types = {typing.get_args(member.model_fields["type"].annotation)[0] for member in typing.get_args(AnyFeature)}
    assert HANDLERS.keys() == types
