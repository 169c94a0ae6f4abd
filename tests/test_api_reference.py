"""docs/api.md has every public Python name, each has a docstring, and the docstrings' examples run."""

import doctest
import re
import runpy
import shutil
import textwrap

import griffe
import numpy as np
import pytest

import shardmill
from tests.support import ROOT

TORCH_DATASET = "shardmill.reader.frameworks.torch.TorchDataset"


def public_names():
    lines = (
        (ROOT / "tests/public_surface.txt").read_text().replace("shardmill.Dataset.to_torch().", f"{TORCH_DATASET}.")
    )
    return set(re.findall(r"^shardmill\.[\w.]+", lines, re.MULTILINE))


@pytest.fixture(scope="module")
def docstrings():
    """Each public name's docstring, as the site reads it. Unlike `__doc__`, that includes those of attributes."""
    package = griffe.load("shardmill", search_paths=[ROOT])
    found = {name: package[name.removeprefix("shardmill.")].docstring for name in public_names()}
    return {name: docstring.value if docstring else "" for name, docstring in sorted(found.items())}


def test_the_page_is_current_and_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text()
    assert page == runpy.run_path(str(ROOT / "scripts/api_page.py"))["page"]()
    assert [
        name for name in public_names() if f"{name.rpartition('.')[2]}`" not in page and TORCH_DATASET not in name
    ] == []


def test_every_public_name_has_a_docstring(docstrings):
    assert [name for name, docstring in docstrings.items() if not docstring] == []


def test_the_examples_run(docstrings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "configs", "configs", ignore=shutil.ignore_patterns("jobs"))
    shardmill.build("configs/clicks.yaml")
    imports = {"np": np, "shardmill": shardmill} | {name: getattr(shardmill, name) for name in shardmill.__all__}
    runner = doctest.DocTestRunner(verbose=False)
    for name, docstring in docstrings.items():
        runner.run(doctest.DocTestParser().get_doctest(docstring, imports, name, None, None))
        for program in re.findall(r"```python\n(.*?) *```", docstring, re.DOTALL):
            exec(textwrap.dedent(program), dict(imports))
    assert runner.tries > runner.failures == 0
