"""This installation of Shardmill as a source distribution, for workers that lack it."""

from __future__ import annotations

import importlib.metadata
import io
import os
import tarfile
from collections.abc import Collection, Iterator

from packaging.requirements import Requirement

import shardmill

_PINNED = ("duckdb", "numpy", "pillow", "pyarrow", "pydantic", "simplejpeg", "tokenizers")
"""Workers get the launcher's versions of these. They decide a record's bytes, or how the config unpickles, and it is
the launcher's versions that decide whether a night is skipped, or its work reused."""

# It carries the built kernel too, which serves a like machine that has no compiler. Without `force`, setuptools would
# take that for up to date, even if it was built for another system.
_SETUP = """\
from glob import glob

from setuptools import Extension, find_packages, setup

kernel = Extension(
    "shardmill.codec._kernel",
    sorted(glob("shardmill/codec/kernel/*.c")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    extra_compile_args=["-std=c11", "-O3", "-fvisibility=hidden"],
    py_limited_api=True,
    optional=True,
)
setup(
    name="shardmill",
    version={version!r},
    packages=find_packages(),
    package_data={{"": ["*.so", "*.pyi", "page.*"]}},
    ext_modules=[kernel],
    options={{"build_ext": {{"force": True}}}},
    install_requires={requirements!r},
)
"""


def _requirements(extras: Collection[str]) -> Iterator[str]:
    for item in map(Requirement, importlib.metadata.requires("shardmill") or ()):
        if not item.marker or any(item.marker.evaluate({"extra": extra}) for extra in extras):
            wanted = f"=={importlib.metadata.version(item.name)}" if item.name in _PINNED else item.specifier
            yield f"{item.name}{wanted}"


def _files() -> Iterator[tuple[str, bytes]]:
    """Reads the package's files. A checkout, an editable install and a wheel all hold the kernel's source."""
    root = os.path.dirname(shardmill.__file__)
    for folder, _, names in sorted(os.walk(root, followlinks=True)):
        if os.path.basename(folder) == "__pycache__":
            continue
        for name in sorted(names):
            with open(path := os.path.join(folder, name), "rb") as file:
                yield os.path.join("shardmill", os.path.relpath(path, root)), file.read()


def write_package(folder: str, extras: Collection[str]) -> str:
    """Writes the source distribution into a folder, and returns its path."""
    name = f"shardmill-{shardmill.__version__}"
    setup = _SETUP.format(version=shardmill.__version__, requirements=list(_requirements(extras)))
    with tarfile.open(path := os.path.join(folder, f"{name}.tar.gz"), "w:gz") as archive:
        for file, content in [("setup.py", setup.encode()), *_files()]:
            member = tarfile.TarInfo(f"{name}/{file}")
            member.size, member.mtime = len(content), 10**9  # A wheel cannot hold a time before 1980.
            archive.addfile(member, io.BytesIO(content))
    return path
