"""Apache Iceberg."""

from __future__ import annotations

import os
import re

from shardmill import messages, storage
from shardmill.errors import ConfigError
from shardmill.sources.lakes.base import LakeFormat, Snapshot
from shardmill.spec.sources import IcebergSource

METADATA_FILE = re.compile(r"(?:v(\d+)|(\d+)-[-\w]+)(?:\.gz)?\.metadata\.json(?:\.gz)?")


def current_metadata(table: str) -> str:
    """Finds the metadata file with the highest number in a table's folder."""
    folder = table if os.path.basename(table) == "metadata" else f"{table}/metadata"
    found = filter(None, map(METADATA_FILE.fullmatch, storage.names_in(folder)))
    numbers = {match[0]: int(match[1] or match[2]) for match in found}
    if not numbers:
        raise ConfigError(
            f"{messages.path(table)} is no Iceberg table, since it has no metadata/*.metadata.json.\n"
            "Give the table's own folder, or its metadata file, in `paths`. To choose partitions, use `where`."
        )
    newest = [name for name, number in numbers.items() if number == max(numbers.values())]
    if len(newest) > 1:
        raise ConfigError(
            f"{messages.path(table)} has {messages.listing(newest)}, and only its catalog knows which was committed.\n"
            "Name that metadata file in `paths`."
        )
    return f"{folder}/{newest[0]}"


class IcebergFormat(LakeFormat[IcebergSource]):
    library = "pyiceberg"

    def snapshot(self, path: str) -> Snapshot:
        from shardmill.sources.lakes.manifests import read_snapshot

        metadata = path if path.endswith((".json", ".json.gz")) else current_metadata(path)
        return read_snapshot(metadata, self.require_allowed)
