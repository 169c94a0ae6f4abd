"""Tells a column that only some files of a source lack from a wrong name, which none has."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

from shardmill.errors import ConfigError
from shardmill.sources.base import File, Format
from shardmill.spec.columns import absent_columns, columns_in, resolve_columns
from shardmill.spec.features import Features, image_dimension

_FILES_SAMPLED = 16


def _with_columns(features: Features) -> Features:
    """Leaves out the dimensions of images, which name no column."""
    return {name: feature for name, feature in features.items() if not image_dimension(feature, features)}


def _has_columns(name: str, features: Features, available: Sequence[str]) -> bool:
    with contextlib.suppress(ConfigError):
        resolve_columns({name: features[name]}, available, "")
        return True
    return False


def find_shared(format: Format[Any, Any], files: Sequence[File], features: Features) -> list[str]:
    """Names the features that take missing values, and whose columns some file has. The others may lack them.

    It reads headers from the last file back, since that is mostly the newest, until it has found them all. Where a
    user's code may be what makes a column, it reads only a few.
    """
    sought = [name for name, feature in _with_columns(features).items() if feature.takes_missing]
    needs_none = format.samples_columns and format.features  # Its rows may lack such columns anyway.
    if len(files) < 2 or not format.columns_vary or needs_none:
        return []
    step = 1 if format.features else math.ceil(len(files) / _FILES_SAMPLED)
    found: list[str] = []
    for file in [*files[:0:-step], files[0]]:
        if len(found) == len(sought):
            break
        header = format.header(file)
        found += [name for name in sought if name not in found and _has_columns(name, features, header)]
    return found


def check_columns(format: Format[Any, Any], available: Sequence[str], shared: Features, place: str) -> tuple[str, ...]:
    """Checks that a file has the columns of all features but the `shared` ones. Returns those that it lacks.

    It must have at least one column that is read, or it is likely some other table. Raises ConfigError.
    """
    resolved = resolve_columns(shared, available, place, partial=True)
    lacking = absent_columns(resolved, available)
    if format.features:
        resolved = format.resolve(format.features, available, place)
        has_any = len(absent_columns(resolved, available)) < len(columns_in(resolved))
        excused = shared if has_any else {}
        required = {name: feature for name, feature in _with_columns(format.features).items() if name not in excused}
        resolve_columns(required, available, place, sampled=format.samples_columns)
    return tuple(lacking)
