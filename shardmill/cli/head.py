"""`shardmill head`."""

from __future__ import annotations

import itertools

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.inspection.records import as_json, read_values
from shardmill.shards.finding import find_dataset
from shardmill.versions.locate import Version


def run_head(paths: list[str], count: int, split: str | None) -> None:
    dataset = find_dataset(paths)
    if isinstance(dataset, Version):
        filled = [name for name, item in dataset.manifest.splits.items() if item.records]
        shards = dataset.split(split or ("train" if "train" in filled else filled[0])).shards
        records = read_values([dataset.path(shard.path) for shard in shards], dataset.manifest.features)
    elif split is None:
        records = read_values(dataset, None)
    else:
        raise ConfigError("--split needs a dataset with a manifest. Name the split's files instead.")
    for record in itertools.islice(records, count):
        print(messages.json_line({name: as_json(value) for name, value in record.items()}))
