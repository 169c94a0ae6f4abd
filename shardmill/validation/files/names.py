"""Notices a `bytes` feature that would store the names of files, where their content was meant."""

from __future__ import annotations

import os

from shardmill import storage
from shardmill.spec.features import Bytes
from shardmill.validation import text
from shardmill.validation.files.fences import Fence
from shardmill.validation.findings import Least, Notice
from shardmill.validation.validated import Validated

_FILE_NAME = r"\A[^\x00-\x1f]+\.[A-Za-z][A-Za-z0-9]{0,6}\z"
_ONLY_NAMES = (
    "each of its {count} names a file, and it would store those names.\n"
    'To store the files, give it a template in place of its `column`, as in `path: "clips/{{file_name}}"`, '
    "which starts from the config's folder. To store the names, make it a `string`."
)


def notice_file_names(part: Validated, folder: str, fence: Fence) -> None:
    """Looks at the spelling of every cell, and for the file of the first. Paths start from `folder`."""
    for name, feature in part.features.items():
        if not isinstance(feature, Bytes) or feature.reads_files or feature.shape or not feature.store:
            continue
        cells = part.converted[name]
        first = cells.drop_null()[:1]
        if not text.matches(first, _FILE_NAME).any():
            continue
        written = os.fsdecode(first[0].as_py())
        path = os.path.join(folder, written)
        if not storage.is_url(written) and len(written) < 256 and not fence(path) and storage.is_file(path):
            are_names = text.matches(cells, _FILE_NAME) | text.is_empty(cells)
            part.findings.notice(Notice(name, _ONLY_NAMES, Least.ALL, stops_build=True), are_names)
