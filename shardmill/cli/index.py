"""`shardmill index`."""

from __future__ import annotations

import os

from shardmill import messages, storage
from shardmill.cli import display
from shardmill.shards import indexes
from shardmill.shards.finding import find_dataset
from shardmill.versions.locate import Version


def run_index(patterns: list[str], dali: str | None) -> None:
    dataset = find_dataset(patterns)
    if not isinstance(dataset, Version):
        paths = list(dict.fromkeys(map(storage.absolute, dataset)))
    elif dali is None:
        display.say(f"{messages.path(dataset.folder)} has its indexes already. Open it with shardmill.load.")
        return
    else:
        paths = [dataset.path(shard.path) for split in dataset.manifest.splits.values() for shard in split.shards]
    for path in paths:
        indexes.require_uncompressed(path)
    # Files of one name may come from several folders, which their indexes then keep.
    root, records = os.path.dirname(paths[0]), 0
    while not storage.is_root(root) and not all(path.startswith(f"{root}/") for path in paths):
        root = os.path.dirname(root)
    with display.progress_bar("Indexing") as update:
        for done, path in enumerate(paths):
            update("Indexing", done, len(paths))
            if dali is None:
                records += indexes.write_index(path)
            else:
                target = os.path.join(storage.absolute(dali), storage.relative(path, root) + ".idx")
                records += indexes.write_text_index(path, target)
    place = f"{indexes.FOLDER}, beside them" if dali is None else messages.path(dali)
    found = f"{messages.count(records, 'record')} in {messages.count(len(paths), 'file')}"
    display.say(f"Indexed {found}. The indexes are in {place}.")
