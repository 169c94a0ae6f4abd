"""config.json and the look-up tables: what a version keeps so that new rows can be encoded as its own were."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pydantic
import xxhash

from shardmill import messages, storage
from shardmill.errors import AGAIN, DataLossError
from shardmill.versions.locate import Version

CONFIG = "config.json"
TEXT = "text"
"""The type of a text format's values: strings, with null for an empty cell."""
LOOKUP_FILE = r"lookup-\d+\.arrow"
"""A pattern for what `lookup_file` gives."""
MOST_COLUMNS = 2000


@dataclass
class Reading:
    """What the sources showed about how their columns are read, which the config does not say."""

    ranges: dict[str, list[str]] = field(default_factory=dict)
    """The columns of each feature that has a range such as `open..close`, which follows the order of a header."""
    decimal: str | None = None
    """The decimal mark of numbers in CSV cells."""
    transform_columns: dict[str, str | None] = field(default_factory=dict)
    """The columns that the `transform` got, each with the type of its single values: TEXT, or Arrow's name for it."""
    columns: list[str] = field(default_factory=list)
    """The sources' columns, up to MOST_COLUMNS. They tell a column that is not read from a misspelling of one."""


class StoredConfig(pydantic.BaseModel):
    """The content of config.json. docs/contributing/format.md defines it."""

    model_config = pydantic.ConfigDict(defer_build=True)

    config: dict[str, Any]
    reading: Reading = pydantic.Field(default_factory=Reading)
    lookups: dict[str, str] = pydantic.Field(default_factory=dict)
    """The file of each look-up."""
    encoder: int = 2
    """The revision of the code that turned its rows into records. The file has had this key since revision 3."""
    transform: dict[str, str] = pydantic.Field(default_factory=dict)
    """The checksums of the `transform`'s modules, and of the files that `watch` names, by their paths."""
    hashed: dict[str, list[str]] = pydantic.Field(default_factory=dict)
    """The features that were hashed for `splits` and for `_draw`, where the config names none."""

    @classmethod
    def from_recipe(cls, recipe: Mapping[str, Any]) -> StoredConfig | None:
        """Makes one of what a recipe has, which is all but the reading and the look-ups."""
        if "features" not in recipe.get("config", {}):
            return None
        parts = {name: recipe[name] for name in ("config", "transform", "hashed") if name in recipe}
        return cls(**parts, encoder=recipe["encoder"]["shardmill"])

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_defaults=True) + "\n"


def lookup_file(index: int) -> str:
    """Names a look-up's file by a number, since its own name may not suit a file."""
    return f"lookup-{index}.arrow"


def read_checked(version: Version, name: str) -> bytes:
    """Reads one of the manifest's `files`. Raises DataLossError unless it is as the manifest says."""
    content = storage.read_if_there(version.path(name)) if name in version.manifest.files else None
    if content is None or xxhash.xxh3_128_hexdigest(content) != version.manifest.files[name]:
        raise DataLossError(f"{messages.path(version.path(name))} is missing or damaged. {AGAIN}")
    return content
