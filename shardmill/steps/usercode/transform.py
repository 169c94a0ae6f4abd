"""Loads and calls the config's `transform`."""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

from shardmill import bisection, messages, storage
from shardmill.errors import ConfigError
from shardmill.spec.config import Config
from shardmill.steps.usercode.importing import import_from, others_imported
from shardmill.steps.usercode.modules import Code, installed_code, local_code
from shardmill.steps.usercode.watching import Digests, files_behind, watched_files

if TYPE_CHECKING:
    import pyarrow as pa

_importing = threading.Lock()

_installed: dict[str, Code] = {}
"""The source that each installed module had when this process first used it."""


@functools.cache
def _files_when_imported(module: ModuleType) -> Digests:
    return dict(files_behind(module))


def _stale(module: str) -> ConfigError:
    return ConfigError(f"The module {module!r} has changed since this process imported it. Build in a new process.")


def own_traceback(error: BaseException) -> str:
    """Formats an error with the frames of the user's code alone."""
    ours = ("<frozen", bisection.__file__, os.path.dirname(__file__), os.path.dirname(importlib.__file__))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    return "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)]).rstrip()


def _is_absent(module: str, error: Exception) -> bool:
    """Tells whether an import failed for want of the module itself, and not of one that it imports."""
    if not isinstance(error, ModuleNotFoundError):
        return False
    missing = re.sub(r"^shardmill_\w+\.", "", f"{error.name}.")
    return f"{module}.".startswith(missing)


@dataclass(frozen=True)
class UserTransform:
    """The function that a config names as `module:function`."""

    name: str
    folder: str
    """The config's folder."""
    code: Code
    """The source of its modules, if they lie beside the config. Workers may lack the files."""
    watched: Digests
    """The files that `watch` names."""

    @classmethod
    def of(cls, config: Config) -> UserTransform | None:
        if not config.transform:
            return None
        code = local_code(config.transform.partition(":")[0], config.folder)
        watched = watched_files(config.watch or (), config.folder, config.output_folder)
        return cls(config.transform, config.folder, code, watched)

    @property
    def _module_name(self) -> str:
        return self.name.partition(":")[0]

    def source(self) -> Code:
        """Gives the source of its modules, whether they lie beside the config or are installed."""
        return self.code or installed_code(self._module_name)

    def check(self) -> None:
        """Raises ConfigError if it cannot be loaded, or if this process would run an earlier edit of it."""
        name = self._module_name
        source = {} if self.code else installed_code(name)
        first_seen = _installed.setdefault(name, source)  # Python imports an installed module only once.
        if source and source != first_seen and name in sys.modules:
            raise _stale(name)
        self.load()
        for module in self._others():
            if dict(files_behind(module)) != _files_when_imported(module):
                raise _stale(module.__name__)

    def _others(self) -> list[ModuleType]:
        with _importing:
            return others_imported(self.folder, self.code, self.watched) if self.code else []

    def imported_files(self) -> Digests:
        """Hashes the modules that it has imported from elsewhere, as after `sys.path.insert`, but not libraries."""
        files = (item for module in self._others() for item in _files_when_imported(module).items())
        return {storage.relative(path, self.folder): digest for path, digest in files}

    def _import(self) -> ModuleType:
        name = self._module_name
        try:
            with _importing:
                if self.code:
                    return import_from(name, self.folder, self.code, self.watched)
                return importlib.import_module(name)
        except Exception as error:
            if _is_absent(name, error):
                place = messages.path(storage.join(self.folder, name.replace(".", "/") + ".py"))
                raise ConfigError(f"`transform` names the module {name!r}, but there is no {place}.") from None
            raise ConfigError(f"The module of `transform` cannot be imported:\n{own_traceback(error)}") from error

    def load(self) -> Callable[[pa.RecordBatch], Any]:
        module, function = self._import(), self.name.partition(":")[2]
        if not callable(getattr(module, function, None)):
            defined = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
            raise ConfigError(
                f"The module {self._module_name!r} has no function {function!r}. {messages.suggest(function, defined)}"
            )
        return getattr(module, function)
