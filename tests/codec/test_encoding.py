"""The kernel against the reference codec, and both against protobuf, crc32c and xxhash."""

import decimal
import struct

import crc32c
import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from shardmill import codec
from shardmill.codec import _kernel, arrow, native, reference
from shardmill.codec.data import Column, Kind, Spans
from tests.support import example_values

SCALARS = {
    pa.int64(): st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0, 127, 128, 2**14, 2**56, -1]),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.binary(): st.binary(max_size=40) | st.sampled_from([b"x" * size for size in (120, 127, 128, 16384)]),
}


@st.composite
def tables(draw):
    rows, table = draw(st.integers(0, 6)), {}
    for name in draw(st.lists(st.text(min_size=1, max_size=6), max_size=5, unique=True)):
        kind, listed = draw(st.sampled_from(list(SCALARS))), draw(st.booleans())
        cell = st.none() | (st.lists(SCALARS[kind], max_size=20) if listed else SCALARS[kind])
        cells = draw(st.lists(cell, min_size=rows + 1, max_size=rows + 1))
        table[name] = pa.array(cells, pa.list_(kind) if listed else kind).slice(1)
    return rows, table


def columns_of(table):
    return tuple(arrow.to_column(name, table[name]) for name in sorted(table))


@given(tables(), st.randoms())
def test_records_round_trip_through_protobuf_and_both_codecs_write_the_same_bytes(drawn, random):
    rows, table = drawn
    order = np.array(random.sample(range(rows), random.randint(0, rows)), np.int64)
    packed, names = native.pack(columns_of(table), rows).select(order), Spans.of(sorted(map(str.encode, table)))
    assert packed.tolist() == reference.pack(columns_of(table), rows).select(order).tolist()
    data, offsets, ends = native.expand(packed, names)
    assert (data, ends.tolist()) == (reference.expand(packed, names)[0], packed.ends.tolist())
    assert np.diff(offsets).tolist() == codec.frame_sizes(packed).tolist()
    data = bytes(data)
    for row, record in zip(order, Spans.between(data, offsets).payloads().tolist(), strict=True):
        cells = {name: array[row].as_py() for name, array in table.items() if array[row].is_valid}
        assert example_values(record) == {k: v if isinstance(v, list) else [v] for k, v in cells.items()}


@given(tables(), st.integers(0, 2**64 - 1))
def test_both_codecs_give_the_same_hashes(drawn, seed):
    rows, table = drawn
    columns = columns_of(table)
    assert native.hash_rows(columns, rows, seed).tolist() == reference.hash_rows(columns, rows, seed).tolist()


def test_the_hash_is_xxh64_at_every_length(each_codec):
    values = [bytes(range(size)) for size in range(130)]
    hashes = codec.hash_rows([arrow.to_column("x", pa.array(values))], len(values), 7)
    assert hashes.tolist() == [xxhash.xxh64_intdigest(value, 7) + 1 for value in values]


def test_features_are_written_in_the_byte_order_of_their_names(each_codec):
    names = ["é", "b", "aa", "a", "B", "\U0001f600", "\uffee"]
    data, _ = codec.encode([arrow.to_column(name, pa.array([1])) for name in names], 1, np.array([0]))
    assert list(reference.entries(data[12:-4])) == sorted(name.encode() for name in names)


def test_hardware_and_portable_checksums_are_crc32c():
    data = np.random.default_rng(0).bytes(300)
    for start in range(9):
        for end in range(start, len(data)):
            assert _kernel.crc32c(memoryview(data)[start:end]) == (crc32c.crc32c(data[start:end]),) * 2


def test_every_flipped_bit_and_every_cut_is_noticed(each_codec):
    frame = reference.frame(b"some payload")
    flips = [frame[:i] + bytes([frame[i] ^ 1 << bit]) + frame[i + 1 :] for i in range(len(frame)) for bit in range(8)]
    cuts = [frame[:size] for size in range(len(frame))]
    assert codec.check(Spans.of([frame, *flips, *cuts])).tolist() == [True] + [False] * (len(flips) + len(cuts))
    for cut in cuts:
        offsets, damaged = codec.scan(frame + cut)
        assert (offsets.tolist(), damaged) == ([0, len(frame)], False)
    assert all(codec.scan(frame + flip)[1] for flip in flips[: 12 * 8])


def test_a_huge_length_with_a_right_checksum_is_only_an_unfinished_frame(each_codec):
    length = struct.pack("<Q", 2**64 - 8)
    offsets, damaged = codec.scan(length + reference._masked_crc(length) + bytes(40))
    assert (offsets.tolist(), damaged) == ([0], False)


BYTES, THREE = np.zeros(4, np.uint8), np.zeros(3, np.int64)


@pytest.mark.parametrize(
    "column",
    [
        Column(b"x", Kind.INT64, THREE),
        Column(b"x", Kind.INT64, THREE, row_splits=np.array([0, 2, 4])),
        Column(b"x", Kind.INT64, THREE, row_splits=np.array([0, 3, 2])),
        Column(b"x", Kind.BYTES, BYTES, np.array([-1, 2, 4])),
        Column(b"x", Kind.BYTES, BYTES, np.array([0, 2, 5])),
        Column(b"x", Kind.INT64, THREE[:2], present=np.ones(1, bool)),
    ],
)
def test_the_kernel_refuses_columns_that_would_take_it_out_of_bounds(column):
    with pytest.raises(ValueError, match=r"rows|offsets|flag"):
        native.pack((column,), 2)


@pytest.mark.parametrize(("start", "end"), [(-1, 2), (3, 2), (0, 5)])
def test_the_kernel_refuses_spans_outside_their_data(start, end):
    with pytest.raises(ValueError, match="outside"):
        native.join(Spans(b"abcd", np.array([start]), np.array([end])))


@given(st.lists(st.from_regex(r"-?[0-9]{0,19}\.?[0-9]{0,9}x?", fullmatch=True)))
def test_the_numbers_that_the_kernel_reads_are_pythons(cells):
    spans = Spans.of([cell.encode() for cell in [*cells, "-2.0"]])
    for dtype, parse in ((np.int64, decimal.Decimal), (np.float64, float)):
        values, are_read = native.read_numbers(spans, np.dtype(dtype))
        assert values[are_read].tolist() == [parse(cell.decode()) for cell in spans.select(are_read).tolist()]
        assert are_read[-1]
