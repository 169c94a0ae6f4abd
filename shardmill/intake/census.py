"""What all the rows show of each column: its type, its shape and its gaps."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.sources.python.parts import WHOLE_ROW, ColumnTypes, Part, PartColumn, Role
from shardmill.spec.features.numbers import COARSE_FLOAT32
from shardmill.validation import text

IMAGE_CHANNELS = {Role.GREY_IMAGE: 1, Role.RGB_IMAGE: 3, Role.RGBA_IMAGE: 4}


class Kind(enum.Enum):
    """A family of types that one feature can hold."""

    NOTHING = enum.auto()
    """Nulls, and lists with no values. They suit a feature of any type."""
    BOOL = enum.auto()
    NUMBER = enum.auto()
    TEXT = enum.auto()
    BYTES = enum.auto()
    CATEGORY = enum.auto()
    TIME = enum.auto()
    IMAGE = enum.auto()
    UNFIT = enum.auto()


def _kind_of(leaf: pa.DataType, role: Role) -> Kind:
    if role is Role.UNFIT:
        return Kind.UNFIT
    if role in IMAGE_CHANNELS:
        return Kind.IMAGE
    tests = {
        Kind.NOTHING: pa.types.is_null(leaf),
        Kind.BOOL: pa.types.is_boolean(leaf),
        Kind.NUMBER: leaf in arrow.DTYPES or pa.types.is_decimal(leaf),
        Kind.TEXT: leaf in (pa.string(), pa.large_string()),
        Kind.BYTES: leaf in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(leaf),
        Kind.CATEGORY: pa.types.is_dictionary(leaf),
        Kind.TIME: pa.types.is_timestamp(leaf) or pa.types.is_date(leaf),
    }
    return next((kind for kind, fits in tests.items() if fits), Kind.UNFIT)


@dataclass
class Facts:
    """What is known of those values of a column that are of one kind, and equally deep in lists."""

    kind: Kind
    sizes: list[set[int]]
    """For each level of lists, some of their lengths: one, unless they differ."""
    rows: int = 0
    types: dict[pa.DataType, None] = field(default_factory=dict)
    """The types of whole cells, in the order that they came. So are the leaves and the categories."""
    leaves: dict[pa.DataType, None] = field(default_factory=dict)
    categories: dict[str, None] = field(default_factory=dict)
    roles: set[Role] = field(default_factory=set)
    has_gap_in_list: bool = False
    has_empty_text: bool = False
    has_fine_times: bool = False
    """Whether a time is finer than a microsecond."""
    overflows: bool = False
    """Whether a number is too large for an int64."""
    loses_digits: bool = False
    """Whether a float32 would round a number."""
    merges_numbers: bool = False
    """Whether it would round one that is large enough to be an id or a time."""
    has_fractions: bool = False
    """Whether a float or a decimal is no whole number that an int64 would hold."""
    description: str = ""
    """What the first value is, if no feature can hold it."""
    _dictionary: pa.Array | None = None

    @property
    def role(self) -> Role:
        """The last of its roles, in the order of their definition. So among images, it has the most channels."""
        return max(self.roles, key=list(Role).index)

    def add_leaves(self, values: pa.Array) -> None:
        self.leaves[values.type] = None
        if self.kind is Kind.NUMBER:
            self._add_numbers(values.drop_null())
        elif self.kind in (Kind.TEXT, Kind.BYTES):
            self.has_empty_text |= bool(pc.any(pc.equal(pc.binary_length(values), 0)).as_py())
        elif self.kind is Kind.TIME and getattr(values.type, "unit", None) == "ns":
            self.has_fine_times |= bool((arrow.numbers(values.drop_null().view(pa.int64())) % 1000).any())
        elif self.kind is Kind.CATEGORY and not (self._dictionary and self._dictionary.equals(values.dictionary)):
            self._dictionary = values.dictionary
            names = text.from_any(values.dictionary.drop_null()).to_pylist()
            self.categories |= dict.fromkeys(name.decode(errors="replace") for name in names)
        elif self.kind is Kind.UNFIT and not self.description:
            is_described = Role.UNFIT in self.roles
            self.description = values.drop_null()[0].as_py() if is_described else f"a value of type {values.type}"

    def _add_numbers(self, values: pa.Array) -> None:
        if values.type == pa.uint64():
            self.overflows |= bool((arrow.numbers(values) >= 2**63).any())
        elif pa.types.is_floating(values.type) or (pa.types.is_decimal(values.type) and values.type.scale > 0):
            if values.type in (pa.float16(), pa.float32()):
                self.has_fractions = True
                return
            exact = arrow.numbers(values.cast(pa.float64()))
            exact = exact[~np.isnan(exact)]
            self.has_fractions |= bool(((np.floor(exact) != exact) | (np.abs(exact) > 2**53)).any())
            exact = exact[np.isfinite(exact)]
            with np.errstate(over="ignore"):
                rounded = exact[exact.astype(np.float32) != exact]
            self.loses_digits |= bool(len(rounded))
            self.merges_numbers |= bool((np.abs(rounded) >= COARSE_FLOAT32).any())


def _is_gap(values: pa.Array) -> pa.Array:
    return values.is_null(nan_is_null=values.type in arrow.DTYPES)


class ColumnCensus:
    def __init__(self) -> None:
        self._facts: dict[tuple[Kind, int], Facts] = {}

    def add(self, column: PartColumn) -> None:
        values, lengths, has_gap = column.values, [], False
        while arrow.is_list(values.type):
            values, row_splits = arrow.unpack_lists(values.drop_null())
            lengths.append(np.diff(row_splits))
            has_gap |= _is_gap(values).true_count > 0
        kind = _kind_of(values.type, column.role)
        facts = self._facts.setdefault((kind, len(lengths)), Facts(kind, [set() for _ in lengths]))
        facts.rows += _is_gap(column.values).false_count
        facts.types[column.values.type] = None
        facts.roles.add(column.role)
        facts.has_gap_in_list |= has_gap
        for sizes, found in zip(facts.sizes, lengths, strict=True):
            if len(found) and len(sizes) < 2:
                sizes.update((int(found.min()), int(found.max())))
        facts.add_leaves(values)

    @property
    def rows(self) -> int:
        """The number of rows that have a value."""
        return sum(facts.rows for facts in self._facts.values())

    @property
    def usual(self) -> Facts:
        """The facts of the commonest kind that a feature can hold. The column's feature is made for that."""
        rank = {Kind.NOTHING: 0, Kind.UNFIT: 1}
        usual = max(self._facts.values(), key=lambda facts: (rank.get(facts.kind, 2), facts.rows))
        empty_lists = max(self._untyped(), key=lambda facts: facts.rows, default=usual)
        return empty_lists if usual.kind is Kind.UNFIT and empty_lists.rows > usual.rows else usual

    def _untyped(self) -> Iterator[Facts]:
        return (facts for facts in self._facts.values() if facts.kind is Kind.NOTHING)

    def _blank(self) -> Iterator[Facts]:
        """Yields the facts of the nulls and empty lists that are no deeper than the usual values."""
        return (facts for facts in self._untyped() if len(facts.sizes) <= len(self.usual.sizes))

    @property
    def shape(self) -> list[int | None]:
        """The usual values' shape, with None where lists differ in length, or are all empty."""
        levels = [set(sizes) for sizes in self.usual.sizes]
        for facts in self._blank():
            for sizes, more in zip(levels, facts.sizes, strict=False):
                sizes |= more
        return [min(sizes) or None if len(sizes) == 1 else None for sizes in levels]

    @property
    def types(self) -> ColumnTypes:
        alike = list(self.usual.types)
        usual = alike[0]
        with contextlib.suppress(pa.ArrowException):  # As for times in several zones, which can all be cast to one.
            usual = pa.unify_schemas([pa.schema({"": kind}) for kind in alike], promote_options="permissive")[0].type
        return ColumnTypes(usual, frozenset([*alike, *(kind for facts in self._blank() for kind in facts.types)]))


class Census:
    """Counts what each column holds, one part after another."""

    def __init__(self) -> None:
        self._columns: dict[str, ColumnCensus] = {}
        self.rows = 0
        self._no_rows = 0

    def add(self, part: Part) -> None:
        self.rows += part.rows
        for column in part.columns:
            if column.name == WHOLE_ROW:
                self._no_rows += len(column.values) - column.values.null_count
            else:
                self._columns.setdefault(column.name, ColumnCensus()).add(column)

    @property
    def columns(self) -> dict[str, ColumnCensus]:
        """The columns, in the order that they came. A None or an empty list where other rows have dicts is none."""

        def is_parent(name: str) -> bool:
            return any(other.startswith((f"{name}.", f"{name}[]")) for other in self._columns)

        return {
            name: column
            for name, column in self._columns.items()
            if column.usual.kind is not Kind.NOTHING or not is_parent(name)
        }

    def has_gaps(self, name: str) -> bool:
        """Checks whether any row lacks a value. `a[].b` has one wherever `a` is an empty list."""
        present = self._columns[name].rows + self._no_rows
        parent = self._columns.get(name.partition("[]")[0]) if "[]" in name else None
        if parent and parent.usual.kind is Kind.NOTHING:
            present += parent.rows
        return present < self.rows

    def shape_of(self, name: str) -> list[int | None]:
        shape = self._columns[name].shape
        parent = self._columns.get(name.partition("[]")[0]) if "[]" in name else None
        return [None, *shape[1:]] if parent and parent.rows and shape else shape
