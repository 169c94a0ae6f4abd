"""What workers install: the package that is staged with a job, or the image."""

import ast
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib

import pytest
from packaging.requirements import Requirement

import shardmill
from shardmill.pipelines.package import write_package
from tests.support import ROOT

DOCKERFILE = (ROOT / "configs/dataflow/Dockerfile").read_text()
FOREIGN_KERNEL = b"\xcf\xfa\xed\xfe, as a Mac's library begins"


def install(package, site, **environment):
    """As Beam's container does, which builds without isolation."""
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--quiet", "--target", site]
    command = [sys.executable, "-m", "pip", "install", *options, package]
    subprocess.run(command, check=True, cwd=site.parent, env=os.environ | environment)


def requirements_of(package):
    with tarfile.open(package) as archive:
        setup = archive.extractfile(archive.getmembers()[0]).read().decode()
    return ast.literal_eval(re.search(r"install_requires=(.*),", setup)[1])


@pytest.fixture
def package_from_a_mac(tmp_path, monkeypatch):
    copy = shutil.copytree(ROOT / "shardmill", tmp_path / "mac/shardmill", ignore=shutil.ignore_patterns("*.pyc"))
    (copy / "codec/_kernel.abi3.so").write_bytes(FOREIGN_KERNEL)
    monkeypatch.setattr(shardmill, "__file__", str(copy / "__init__.py"))
    return write_package(str(tmp_path), ["gcs"])


def test_a_worker_calls_its_compiler_though_the_package_has_a_kernel(package_from_a_mac, tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\necho compiled > "$2"\n')
    compiler.chmod(0o755)
    install(package_from_a_mac, tmp_path / "site", CC=str(compiler), LDSHARED=str(compiler))
    assert (tmp_path / "site/shardmill/codec/_kernel.abi3.so").read_bytes() == b"compiled\n"


@pytest.mark.slow
def test_the_kernel_that_a_worker_compiles_loads(package_from_a_mac, tmp_path):
    install(package_from_a_mac, tmp_path / "site")
    code = "import _kernel; print(_kernel.__file__)"
    found = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=tmp_path / "site/shardmill/codec")
    assert found.decode().startswith(str(tmp_path / "site"))


def test_workers_get_the_versions_that_skipping_and_reuse_take_them_to_have(tmp_path):
    names = ["duckdb", "numpy", "pillow", "pyarrow", "tokenizers"]
    wanted = {f"{name}=={importlib.metadata.version(name)}" for name in names}
    assert wanted <= set(requirements_of(write_package(str(tmp_path), ["gcs", "text"])))


def test_the_image_can_tokenize_and_has_a_beam_that_is_supported():
    arguments = dict(re.findall(r"^ARG (\w+)=(.*)", DOCKERFILE, re.MULTILINE))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert {"dataflow", "text"} <= set(arguments["EXTRAS"].split(",")) <= project["optional-dependencies"].keys()
    [beam] = (item for item in map(Requirement, project["dependencies"]) if item.name == "apache-beam")
    assert arguments["BEAM"] in beam.specifier


@pytest.mark.slow
def test_the_files_that_the_image_copies_are_enough_to_install(tmp_path):
    folder = tmp_path / "opt"
    folder.mkdir()
    for line in re.findall(r"^COPY ([^-].*) [^/]\S*$", DOCKERFILE, re.MULTILINE):
        subprocess.run(["cp", "-R", "-P", *line.split(), folder], check=True, cwd=ROOT)
    install(folder, tmp_path / "site")
    assert (tmp_path / "site/shardmill/codec/_kernel.abi3.so").is_file()
    assert (tmp_path / "site/shardmill/pipelines/flex_template.py").is_file()
