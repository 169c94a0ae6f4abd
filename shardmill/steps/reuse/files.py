"""Keeps what each feature made of each file in the cache, by the file's content and the feature's options."""

from __future__ import annotations

import functools
import json

from shardmill.reasons import Reason
from shardmill.spec.config import Config
from shardmill.steps.cache import Pack
from shardmill.steps.freshness.recipe import encoder_of, resolved
from shardmill.validation.files.loading import Loaded


@functools.lru_cache(1024)
def _header(*facts: object) -> bytes:
    """Makes an entry's first line. Small images mostly have one size, and so one such line."""
    return json.dumps(facts, separators=(",", ":")).encode() + b"\n"


class FileMemo:
    """The Memo of one block."""

    def __init__(self, config: Config, pack: Pack) -> None:
        media = {name: feature for name, feature in config.features.items() if feature.is_media}
        versions = {name: version for name, version in encoder_of(config).items() if name != "duckdb"} if media else {}
        self._options = {
            name: json.dumps(
                [versions, resolved(config.limits), resolved(item), sorted(item.model_fields_set)]
            ).encode()
            for name, item in media.items()
        }
        self._pack = pack
        self.hits = self.files = 0

    def get(self, feature: str, digest: bytes) -> Loaded | None:
        self.files += 1
        if (entry := self._pack.get(digest + self._options[feature])) is None:
            return None
        self.hits += 1
        header, _, stored = entry.partition(b"\n")
        shape, notices, fault, source_size = json.loads(header)
        reason = Reason(*fault) if fault else None
        return Loaded(
            stored or None, tuple(shape), None if fault else digest, tuple(notices), reason, tuple(source_size)
        )

    def put(self, feature: str, digest: bytes, loaded: Loaded) -> None:
        header = _header(loaded.shape, loaded.notices, loaded.fault, loaded.source_size)
        self._pack.put(digest + self._options[feature], header + (loaded.stored or b""))
