"""Checks that a server's `transform` is the one that the build ran."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Mapping
from typing import Any

from shardmill import messages
from shardmill.errors import DataError
from shardmill.storage.checksums import checksum_of

_REMEDY = (
    "Serve with the code that this version was built with, or build and train again. "
    "If you know that it gives the same values, pass check_transform=False."
)


def _innermost(transform: Any) -> Any:
    """Finds the function that has a callable's code."""
    while isinstance(transform := inspect.unwrap(transform), functools.partial):
        transform = transform.func
    return transform if hasattr(transform, "__code__") else type(transform).__call__


def require_same_transform(transform: Any, name: str, digests: Mapping[str, str]) -> None:
    """Compares the files of a function's modules, and those that `watch` named, with the build's. Raises DataError."""
    function = _innermost(transform)
    path = os.path.abspath(function.__code__.co_filename) if hasattr(function, "__code__") else ""
    modules = [file for file in digests if file.endswith(".py")]
    own = max((file for file in modules if path.endswith(os.sep + file)), key=len, default=None)
    if not modules:  # A version from the user's own pipeline may not have recorded them.
        return
    module, _, attribute = name.partition(":")
    is_main = own in [module.replace(".", "/") + suffix for suffix in (".py", "/__init__.py")]
    if own is None or (is_main and _innermost(function.__globals__.get(attribute, function)) is not function):
        raise DataError(f"transform= is not the function {messages.quote(name)}, which the build ran.\n{_REMEDY}")
    for file, digest in digests.items():
        beside = os.path.join(path.removesuffix(own), file)
        if os.path.isfile(beside) and f"{checksum_of(beside):032x}" != digest:
            raise DataError(f"{messages.path(beside)} has changed since the build ran its transform.\n{_REMEDY}")
