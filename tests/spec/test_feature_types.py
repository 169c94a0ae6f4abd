"""A new feature type must be in the tables that convert and decode it."""

import typing

from shardmill.reader.elements.decoders import DECODERS
from shardmill.spec.features import AnyFeature
from shardmill.validation.converters import CONVERTERS
from shardmill.validation.table import FILE_LOADERS

TYPES = {typing.get_args(member.model_fields["type"].annotation)[0] for member in typing.get_args(AnyFeature)}


def test_every_type_has_a_converter_or_a_file_loader():
    assert CONVERTERS.keys() | FILE_LOADERS.keys() == TYPES


def test_every_type_has_a_decoder():
    assert DECODERS.keys() == TYPES
