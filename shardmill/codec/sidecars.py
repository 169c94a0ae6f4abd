"""Tells TFRecord files from the notes, indexes and statistics that their writers leave beside them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from shardmill import codec, storage
from shardmill.codec.data import FRAME_HEADER
from shardmill.codec.streams import SNIFF_BYTES, detect_compression

_SIDECAR = re.compile(
    r"""
    .*\.(jsonl?|txt|md|rst|html?|pdf|xml|ya?ml|toml|ini|cfg|[ct]sv|log|py|sh|png|pb|pbtxt|proto|textproto
        |idx|index|tfindex|names|model|parquet|md5|sha1|sha256|lock|npy|pkl|vocab)
    |.*_index
    |_\D*
    |(readme|licen[cs]e|copying|notice|checksums?|md5sums|sha\d+sums|manifest|metadata|schema|labels|label_map|version|done)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_OF_A_VERSION = re.compile(r"vocabulary-[0-9a-f]{32}\.bin|lookup-\d+\.arrow")
"""A version's own binary files. They hold no records, even where their first bytes look like gzip's."""


def _is_of_a_version(path: str) -> bool:
    return _OF_A_VERSION.fullmatch(os.path.basename(path)) is not None


def is_named_as_sidecar(path: str) -> bool:
    if _is_of_a_version(path):
        return True
    name = os.path.basename(path)
    return _SIDECAR.fullmatch(name) is not None and not re.search(r"(?i)\.tfrec\w*(?<!_index)(\.gz|\.zz)?$", name)


def _may_hold_records(path: str) -> bool:
    if _is_of_a_version(path):
        return False
    head = storage.read(path, 0, SNIFF_BYTES)
    starts_with_a_frame = len(head) >= FRAME_HEADER and not codec.scan(head[:FRAME_HEADER])[1]
    return starts_with_a_frame or detect_compression(head) != "none"


def _family(path: str) -> tuple[bool, str]:
    """Gives what the names of one writer's shards share: whether they start with `_`, and their extension."""
    name = os.path.basename(path)
    return name.startswith("_"), os.path.splitext(name)[1].lower()


def find_sidecars(paths: Sequence[str]) -> set[str]:
    """Picks out the sidecars among some TFRecord files.

    Content alone would pass over a damaged shard. So a sidecar must also be named as one, and unlike the shards.
    """
    suspects = {path for path in paths if is_named_as_sidecar(path) and not _may_hold_records(path)}
    families = {_family(path) for path in paths if path not in suspects}
    if not families:
        return set()
    return {path for path in suspects if _family(path) not in families - {(False, "")}}
