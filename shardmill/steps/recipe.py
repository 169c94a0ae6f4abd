"""Everything but the data that decides a version: the config, the `transform`'s source, and the encoder."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import PIL
import pydantic
import xxhash

from shardmill import storage
from shardmill.spec.config import Config
from shardmill.spec.features import Image

ENCODER = 1
"""Raise it whenever the same sources and config could give other records or rejects than before."""

_NO_BEARING = ("output", "runner", "keep", "keep_for", "checks", "reuse", "allow_missing_days", "classes_file")


def resolved(value: Any) -> Any:
    """As JSON data, without keys that are at their defaults."""
    if isinstance(value, pydantic.BaseModel):
        fields = {name: field for name, field in type(value).model_fields.items() if name not in _NO_BEARING}
        given = (
            (name, getattr(value, name), field.get_default(call_default_factory=True)) for name, field in fields.items()
        )
        return {
            name: resolved(item) for name, item, default in given if item != default or type(item) is not type(default)
        }
    if isinstance(value, dict):
        return {name: resolved(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(resolved, value))
    return value if value is None or isinstance(value, int | str) else str(value)


def _imported_by(name: str, source: bytes, is_package: bool) -> Iterator[str]:
    """Every name that might be a module. An error in the source is reported when it is run."""
    package = name if is_package else name.rpartition(".")[0]
    with contextlib.suppress(SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)


def _modules_in(folder: str, first: str, is_own: Callable[[str], bool]) -> dict[str, bytes]:
    """By their paths in a folder: the source of a module, and of those there that it imports."""
    found: dict[str, bytes] = {}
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


def local_code(config: Config) -> dict[str, bytes]:
    """The `transform`'s modules that lie beside the config."""
    return _modules_in(config.folder, config.transform.partition(":")[0], bool) if config.transform else {}


def installed_code(config: Config) -> dict[str, bytes]:
    name = str(config.transform).partition(":")[0]
    top = name.partition(".")[0]
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            place = next(iter(spec.submodule_search_locations or ()), spec.origin or "")
            return _modules_in(os.path.dirname(place), name, lambda other: other.partition(".")[0] == top)
    return {}


def encoder_of(config: Config) -> dict[str, Any]:
    encoder: dict[str, Any] = {"shardmill": ENCODER}
    if any(isinstance(feature, Image) for feature in config.features.values()):
        encoder["pillow"] = PIL.__version__
    if config.compression != "none":
        encoder["zlib"] = zlib.ZLIB_RUNTIME_VERSION
    return encoder


def recipe_of(config: Config, code: dict[str, bytes]) -> dict[str, Any]:
    modules = code or (installed_code(config) if config.transform else {})
    return {
        "config": resolved(config) | {"feature_order": list(config.features)},
        "transform": {file: xxhash.xxh3_128_hexdigest(source) for file, source in modules.items()},
        "encoder": encoder_of(config),
    }
