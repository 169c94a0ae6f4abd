"""Runs the examples in the docstrings of private modules. `test_api_reference.py` runs those of the public ones."""

import doctest
import importlib

import pytest

from tests.support import ROOT

PRIVATE = ["bisection.py", "spec/**/*.py", "steps/**/*.py", "validation/**/*.py", "sources/**/*.py", "storage/**/*.py"]
FILES = sorted(path for glob in PRIVATE for path in (ROOT / "shardmill").glob(glob) if ">>>" in path.read_text())


@pytest.mark.parametrize("name", [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in FILES])
def test_the_examples_run(name):
    failed, attempted = doctest.testmod(importlib.import_module(name), optionflags=doctest.ELLIPSIS)
    assert (failed, attempted > 0) == (0, True)
