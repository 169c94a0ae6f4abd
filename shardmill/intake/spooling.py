"""Reads the data once, into a spool, and takes a census of its columns on the way."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator

from shardmill import messages, storage
from shardmill.errors import DataError, ShardmillError
from shardmill.intake.census import Census
from shardmill.intake.digest import Digest
from shardmill.sources.python.containers import Opened
from shardmill.sources.python.spool import Spool, write_part
from shardmill.versions.draft import Draft
from shardmill.versions.output import Output


@contextlib.contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ShardmillError(
            f"Cannot keep a copy of the data in {messages.path(place)}: {error.strerror or error}.\n"
            "It goes in the output folder or, for a bucket or a dry run, in $TMPDIR. Make room, or choose another."
        ) from error


def _scratch_folder(output: Output, in_output: bool, cleanup: contextlib.ExitStack) -> str:
    if not in_output:
        return cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shardmill-"))
    # A draft that is never published. If this process is killed, the next build clears it.
    draft = Draft.following(output, None)
    draft.begin(cleanup)
    cleanup.callback(draft.clear)
    return draft.scratch()


@contextlib.contextmanager
def spooled(data: Opened, output: Output, dry_run: bool) -> Iterator[tuple[Spool, Census]]:
    """Copies the data to a scratch file, which lasts as long as the context. The data's own errors pass through."""
    census, digest, extents = Census(), Digest(), []
    in_output = not dry_run and not storage.is_url(output.folder)
    place = output.folder if in_output else tempfile.gettempdir()
    with contextlib.ExitStack() as cleanup:
        with _explained(place):
            path = storage.join(_scratch_folder(output, in_output, cleanup), "spool")
        for part in data.parts:
            with _explained(place), open(path, "ab") as file:
                extents.append(write_part(part, census.rows, file))
            census.add(part)
            digest.add(part)
        columns = {name: column.types for name, column in census.columns.items()}
        if not columns:
            lacking = "columns" if census.rows else "rows"
            raise DataError(f"The data has no {lacking}, so there is nothing to write. An iterator can be read once.")
        yield Spool(path, tuple(extents), columns, data.has_header, digest.size, digest.checksum), census
