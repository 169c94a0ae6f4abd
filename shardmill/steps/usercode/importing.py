"""Imports modules from the very source that was hashed, apart from any others of the same names.

They go in a package that is named after their content. So neither another config's `helper`, nor an
earlier edit, nor stale bytecode can stand in for one, and a worker needs no copy of the files.
"""

from __future__ import annotations

import builtins
import importlib
import importlib.abc
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import xxhash


class _Sources(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, root: str, folder: str, code: Mapping[str, bytes]) -> None:
        self.root, self._folder, self._code = root, folder, code
        self.others: set[str] = set()
        """The other modules that these have imported so far."""
        self._own = {file.partition("/")[0].removesuffix(".py") for file in code} - sys.stdlib_module_names

    def _import(
        self, name: str, scope: Any = None, local: Any = None, names: Sequence[str] = (), level: int = 0
    ) -> Any:
        top = name.partition(".")[0]
        if level:
            return builtins.__import__(name, scope, local, names, level)
        if top not in self._own:
            self.others.update([name, *(f"{name}.{item}" for item in names or ())])
            return builtins.__import__(name, scope, local, names)
        module = builtins.__import__(f"{self.root}.{name}", scope, local, names)
        return module if names else sys.modules[f"{self.root}.{top}"]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        root, *parts = name.split(".")
        stem = "/".join(parts)
        is_package = not parts or any(file.startswith(f"{stem}/") for file in self._code)
        if root != self.root or not (is_package or f"{stem}.py" in self._code):
            return None
        file = f"{stem}/__init__.py" if is_package else f"{stem}.py"
        spec = ModuleSpec(name, self, origin=os.path.join(self._folder, file), loader_state=self._code.get(file, b""))
        spec.has_location = True
        spec.submodule_search_locations = [os.path.join(self._folder, stem)] if is_package else None
        return spec

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(
            compile(module.__spec__.loader_state, str(module.__spec__.origin), "exec", dont_inherit=True), vars(module)
        )


def _finder_for(folder: str, code: Mapping[str, bytes], watched: Mapping[str, str]) -> _Sources:
    content = repr((folder, sorted(code.items()), sorted(watched.items()))).encode()
    root = "shardmill_transform_" + xxhash.xxh3_64_hexdigest(content)
    for finder in sys.meta_path:
        if isinstance(finder, _Sources) and finder.root == root:
            return finder
    finder = _Sources(root, folder, code)
    sys.meta_path.insert(0, finder)
    return finder


def import_from(name: str, folder: str, code: Mapping[str, bytes], watched: Mapping[str, str]) -> ModuleType:
    """Imports a module from `code`, which has the source of each file by its path in the folder.

    It is imported afresh when a `watched` file has changed, since it may have read that file on import.
    """
    return importlib.import_module(f"{_finder_for(folder, code, watched).root}.{name}")


def others_imported(folder: str, code: Mapping[str, bytes], watched: Mapping[str, str]) -> list[ModuleType]:
    """Lists the modules outside `code` that it has imported in this process."""
    names = sorted(_finder_for(folder, code, watched).others.copy())
    return [sys.modules[name] for name in names if sys.modules.get(name)]
