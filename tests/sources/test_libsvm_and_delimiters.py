"""LIBSVM, against scikit-learn, and delimiters that are not one character, against pandas."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from shardmill import ConfigError
from tests.support import TINY, init_and_build

SPARSE = {"indices": {"type": "int64", "shape": [None]}, "values": {"type": "float32", "shape": [None]}}


@pytest.mark.parametrize("first_index", [0, 1])
def test_what_scikit_learn_writes(project, first_index):
    random = np.random.default_rng(0)
    matrix = (random.normal(size=(30, 6)) * (random.random((30, 6)) < 0.4)).astype(np.float32)
    labels, queries = random.choice([-1, 1], 30), np.arange(30) // 4
    path = str(project.write("a.svm", ""))
    dump_svmlight_file(matrix.astype(float), labels, path, zero_based=not first_index, query_id=queries, comment="x")
    features = SPARSE | {"label": "int64", "qid": "int64", "dense": {"type": "float32", "shape": [6]}}
    source = {"format": "libsvm", "paths": "a.svm", "width": 6, "first_index": first_index}
    whole = [{"label": [y], "qid": [q], "dense": x.tolist()} for x, y, q in zip(matrix, labels, queries, strict=True)]
    sparse = [{"indices": np.flatnonzero(x).tolist(), "values": x[x != 0].tolist()} for x in matrix]
    assert project.build(features, source, tuning=TINY).examples() == [
        a | b for a, b in zip(whole, sparse, strict=True)
    ]
    assert init_and_build(project, "a.svm")[0].examples() == whole


def test_faulty_lines_are_rejected_and_odd_ones_are_read(project):
    lines = ["+1 2:1e-1 1:3 # note: a", "1,3", " 2:5", "1 0:1", "1 4:1", "1 2:1 2:1", "1 2:x", "1 2 3"]
    project.write("a.svm", "\r\n".join(lines))
    features = SPARSE | {"label": {"type": "int64", "shape": [None]}}
    built = project.build(features, {"format": "libsvm", "paths": "a.svm", "width": 3}, max_rejects=5)
    assert [(row["label"], row["indices"]) for row in built.examples()] == [([1], [1, 0]), ([1, 3], []), ([], [1])]
    rejects = [json.loads(line) for line in (built.folder / "rejects.jsonl").read_text().splitlines()]
    words = ["first_index", "width", "twice", "pairs", "pairs"]
    assert [(r["line"], word in r["reason"]) for r, word in zip(rejects, words, strict=True)] == [
        (line, True) for line in range(4, 9)
    ]


def test_dense_needs_a_width(project):
    project.write("a.svm", "1 1:1\n")
    with pytest.raises(ConfigError, match="Set `width`"):
        project.build({"dense": {"type": "float32", "shape": [1]}}, {"format": "libsvm", "paths": "a.svm"})


@pytest.mark.parametrize("tuning", [None, TINY])
@pytest.mark.parametrize("delimiter", ["::", "|~|", "§"])
def test_a_long_delimiter(project, delimiter, tuning):
    texts = ["Alien: Resurrection", f"a{delimiter}b\nc", "x, y"] * 30
    lines = [f'{n}{delimiter}"{text}"' if "\n" in text else f"{n}{delimiter}{text}" for n, text in enumerate(texts)]
    project.write("a.dat", "\n".join([f"n{delimiter}text", *lines]))
    source = {"format": "csv", "paths": "a.dat", "delimiter": delimiter}
    built = project.build({"n": "int64", "text": "string"}, source, tuning=tuning)
    assert built.examples() == [{"n": [n], "text": [text.encode()]} for n, text in enumerate(texts)]


def test_aligned_columns(project):
    table = " mpg   cylinders\tname\n" + "".join(f'  {n}.5 {n:5} \t"ford  {n}" \r\n' for n in range(9000))
    project.write("cars.data", table)
    frame = pd.read_csv(io.StringIO(table), sep=r"\s+")
    expected = [{"mpg": [a], "cylinders": [b], "name": [c.encode()]} for a, b, c in frame.itertuples(index=False)]
    assert init_and_build(project, "cars.data")[0].examples() == expected
