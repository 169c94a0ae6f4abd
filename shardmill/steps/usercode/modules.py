"""Collects the source of a `transform`, without running it."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import os
from collections.abc import Callable, Iterator

from shardmill import storage

Code = dict[str, bytes]
"""The source of some modules, by their paths in the folder that they are imported from."""


def _imported_by(name: str, source: bytes, is_package: bool) -> Iterator[str]:
    """Lists every name that might be an imported module. An error in the source is reported when it is run."""
    package = name if is_package else name.rpartition(".")[0]
    with contextlib.suppress(SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)


def _modules_in(folder: str, first: str, is_own: Callable[[str], bool]) -> Code:
    """Reads a module and those in the same folder that it imports, and gives their source by path."""
    found: Code = {}
    waiting, seen = [first], {""}
    while waiting:
        if (name := waiting.pop()) in seen or not is_own(name):
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        for file in (name.replace(".", "/") + suffix for suffix in ("/__init__.py", ".py")):
            if storage.is_file(path := storage.join(folder, file)):
                found[file] = storage.read(path)
                waiting += _imported_by(name, found[file], file.endswith("/__init__.py"))
                break
    return dict(sorted(found.items()))


def local_code(module: str, folder: str) -> Code:
    """Reads a module that lies in a folder, with those there that it imports. It is empty if there is none."""
    return _modules_in(folder, module, is_own=bool)


def installed_code(module: str) -> Code:
    """Reads an installed module, with those of its own package that it imports."""
    top = module.partition(".")[0]
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            place = next(iter(spec.submodule_search_locations or ()), spec.origin or "")
            return _modules_in(os.path.dirname(place), module, lambda other: other.partition(".")[0] == top)
    return {}
