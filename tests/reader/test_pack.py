import numpy as np
import pytest

from shardmill import Dataset
from tests.support import listed

FORMS = {"indexed": lambda data: data, "stream": lambda data: data.filter(lambda _: True)}


@pytest.mark.parametrize("eos", [None, 9])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
def test_a_streams_windows_have_the_type_of_its_tokens(dtype, eos):
    rows = [[], np.array([1, 2], dtype), [], np.array([3, 4], dtype)]
    windows = list(Dataset.from_generator(lambda: ({"ids": row} for row in rows)).pack("ids", 2, eos))
    assert listed(window["ids"] for window in windows) == (
        [[9, 1], [2, 9], [9, 3], [4, 9]] if eos else [[1, 2], [3, 4]]
    )
    assert {window["ids"].dtype.name for window in windows} == {dtype}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_lists_that_are_left_out_are_named(form):
    rows = form(Dataset.from_tensor_slices({"ids": [[1, 2], [3, 4]], "tags": [[0, 1], [1, 0]], "number": [7, 8]}))
    with pytest.warns(UserWarning, match="keeps only 'ids', and leaves out 'tags'. ") as caught:
        assert listed(rows.pack("ids", 4)) == [{"ids": [1, 2, 3, 4]}]
    assert len(caught) == 1
