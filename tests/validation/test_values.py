import math

import numpy as np
import pyarrow as pa
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.spec.features import Feature
from shardmill.validation.files.loading import FileAccess
from shardmill.validation.handlers import handler_of
from shardmill.validation.table import validate
from tests.support import examples

FEATURE = pydantic.TypeAdapter(Feature)


class Rejected(str):
    pass


def check(feature, *columns):
    """Each row's stored value, or the reason for its rejection."""
    arrays = [column if isinstance(column, pa.Array) else pa.array(column, pa.binary()) for column in columns]
    [part] = validate({"x": arrays}, len(columns[0]), {"x": FEATURE.validate_python(feature)}, FileAccess())
    stored = handler_of("x", part.features["x"]).stored(part, None)
    reasons = {row: Rejected(reason.text) for row, _, reason in part.findings.rejects()}
    return [reasons.get(row, value) for row, value in enumerate(stored["x"].to_pylist())]


def vector(kind, *shape, **options):
    return {"type": kind, "shape": list(shape)} | options


CASES = [
    ("int64", {"180.0": 180, " 7 ": 7, "+7": 7, "007": 7, "-0": 0, "1.5e3": 1500, "5.": 5}),
    ("int64", {str(2**63 - 1): 2**63 - 1, str(-(2**63)): -(2**63), "9007199254740993.0": 2**53 + 1}),
    ("int64", dict.fromkeys(["180.5", "1e-1", "1.0000000000000000001", "1e-999999"], "is not a whole number")),
    ("int64", dict.fromkeys([str(2**63), str(-(2**63) - 1), "1e19", "1e999999999"], "does not fit int64")),
    ("int64", dict.fromkeys(["0x10", "1_000", "١٢", "1 2", "1-2", "1/2", "inf", b"\xff"], "is not a number")),
    ("int64", dict.fromkeys(["", " ", "NA", "null", "NaN"], "is missing")),
    ({"type": "int64", "default": -1, "min": 0}, {"": -1, "N/A": -1, "0": 0, "-1": "is below the minimum of 0"}),
    ({"type": "int64", "optional": True, "max": 2**53}, {"": None, str(2**53 + 1): f"is above the maximum of {2**53}"}),
    ("float32", {"0.5": 0.5, ".5": 0.5, "+1E2": 100, "-inf": -math.inf, "Infinity": math.inf, "1e-999": 0}),
    ("float32", {"1e39": "does not fit float32", "1e999": "is too large", "1.2.3": "is not a number"}),
    ({"type": "float32", "max": 0.1}, {"0.1": np.float32(0.1), "0.1000001": "is above the maximum of 0.1"}),
    ("bool", {"TRUE": 1, "no": 0, " 1": 1, "2": "is neither true nor false", "": "is missing"}),
    ("string", {"007": b"007", " a ": b" a ", "NA": b"NA", "é😀": "é😀".encode(), "": "is missing"}),
    ("string", dict.fromkeys([b"\xe9", b"\xed\xa0\x80", b"\xc0\x80", b"a\xf0\x9f"], "is not valid UTF-8")),
    ({"type": "string", "default": ""}, {"": b"", "a": b"a"}),
    ("bytes", {b"\xff\0": b"\xff\0"}),
    ({"type": "label", "classes": ["no", "yes"]}, {"yes": 1, " no": 0, "Yes": "is not one of the classes"}),
    ({"type": "label", "classes": ["a", "b"], "default": "b"}, {"": 1, "a": 0}),
    (vector("int64", 3), {cell: [1, 2, 3] for cell in ["1 2 3", "1,2,3", "[1, 2, 3]", " 1\t2  3.0 ", "[1 2\n 3]"]}),
    (vector("int64", 3), {"1 2": "does not have 3 values", "1 2 3 4": "does not have 3 values", "": "is missing"}),
    (vector("int64", 3), {"1 x 3": "is not a number", "1 NA 3": "has a missing value among its others"}),
    (vector("int64", 2), dict.fromkeys(["1,,2", ",1,2", "1,2,", "[1,2,]"], "has a comma with no value beside it")),
    (vector("int64", None), {"": [], "[]": [], "4": [4], "NA": "is missing", "[1, 2": "has a bracket with no partner"}),
    (vector("int64", None, optional=True), {"": [], "null": None, "1 2": [1, 2]}),
    (vector("int64", 2, default=9), {"": [9, 9], "1 NA": [1, 9], "1 2": [1, 2]}),
    (vector("float32", 2, default=[1, 2]), {"": [1, 2], "0.5 3": [0.5, 3]}),
    (vector("int64", 2, 2), {"[[1, 2], [3, 4]]": [1, 2, 3, 4], "[[1, 2, 3], [4]]": "does not have the shape [2, 2]"}),
    (vector("int64", None, 2), {"1 2 3 4": [1, 2, 3, 4], "1 2 3": "does not fill the shape [null, 2]"}),
    (vector("string", None), {"golden retriever, cat": [b"golden retriever", b"cat"], "": []}),
    (vector("label", None, classes=["a", "b"]), {"b,a": [1, 0], "a,c": "is not one of the classes"}),
    (
        vector("int64", 3, None),
        {"[[1,2],[3,4],[5,6]]": [1, 2, 3, 4, 5, 6], "[[1,2,3],[4,5,6]]": "does not have the shape [3, null]"},
    ),
    (vector("int64", None, 2, 1), {"[[[1],[2]]]": [1, 2], "[[[1]],[[2]]]": "does not have the shape [null, 2, 1]"}),
    (vector("label", None, classes=["a", "b"]), {"[b, a]": [1, 0], "[]": [], "['a']": [0], '["b", "a"]': [1, 0]}),
    (
        vector("string", None),
        {"[UNK]": [b"[UNK]"], "[]": [], """['a, b', "it's"]""": [b"a, b", b"it's"], "c,d": [b"c", b"d"]},
    ),
    ("float32", {"1e0000000001": 10, "foo": "is not a number"}),
    (vector("bool", 2), {"true false": [1, 0]}),
    (
        vector("raw", 2, dtype="uint8"),
        {"0 255": b"\0\xff", "0 256": "does not fit uint8", "-1 0": "does not fit uint8"},
    ),
    (vector("raw", 2, dtype="int16", default=1), {"": b"\1\0\1\0", "-2 3": b"\xfe\xff\3\0"}),
    (vector("raw", dtype="float64", optional=True), {"0.1": np.float64(0.1).tobytes(), "": None}),
    (vector("raw", 1, dtype="uint64"), {str(2**64 - 1): b"\xff" * 8, "-1": "does not fit uint64"}),
    (vector("raw", None, dtype="float16"), {"1.5": np.float16(1.5).tobytes(), "": b"", "1e5": "does not fit float16"}),
]


@pytest.mark.parametrize(("feature", "cases"), CASES)
def test_each_cell_alone_and_among_the_others(each_codec, feature, cases):
    assert [check(feature, [cell])[0] for cell in cases] == list(cases.values())
    assert check(feature, list(cases)) == list(cases.values())


@examples(500)
@given(
    st.sampled_from(["int64", "float32", vector("int64", None), vector("raw", None, dtype="uint8")]),
    st.lists(st.text("0119 -+.,e[]xn", max_size=6) | st.integers(-(2**64), 2**64).map(str), min_size=1, max_size=4),
)
def test_a_cell_means_the_same_on_the_fast_and_general_paths(feature, cells):
    assert [check(feature, [cell])[0] for cell in cells] == check(feature, [*cells, "junk"])[:-1]


@given(st.lists(st.binary(min_size=1, max_size=4) | st.text(min_size=1, max_size=2).map(str.encode), min_size=1))
def test_strings_are_accepted_exactly_if_python_decodes_them(cells):
    valid = [cell.decode(errors="ignore").encode() == cell for cell in cells]
    assert [not isinstance(result, Rejected) for result in check("string", cells)] == valid


def test_columns_stack_into_a_vector():
    results = check(vector("int64", 2, optional=True), ["1", "", "", "5"], ["2", "", "4", "x"])
    assert results == [[1, 2], None, "has a missing value among its others", "is not a number"]


def test_whole_numbers_that_float32_rounds_give_one_warning_with_a_count(project):
    project.write("data.csv", "id\n16777216\n16777217\n0.1\n" + "17031081000\n" * 2)
    [warning] = project.build({"id": "float32"}).warnings
    assert warning.startswith("Feature 'id': large or whole numbers in 3 rows were rounded")


@pytest.mark.parametrize(
    ("feature", "dtype"),
    [
        ({"type": "float32"}, "f4"),
        ({"type": "raw", "dtype": "float64"}, "f4"),
        ({"type": "raw", "dtype": "float16"}, "f2"),
    ],
)
def test_a_narrow_float_is_compared_with_bounds_of_its_own_precision(feature, dtype):
    bounds = np.array([0.9, 1.1], dtype)
    beyond = np.nextafter(bounds, np.array([0, 2], dtype))
    results = check(feature | {"min": 0.9, "max": 1.1}, pa.array(np.concatenate([bounds, beyond])))
    assert [isinstance(result, Rejected) for result in results] == [False, False, True, True]
