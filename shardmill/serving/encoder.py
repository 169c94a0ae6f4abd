"""`shardmill.encoder`."""

from __future__ import annotations

import contextlib
import datetime
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardmill import messages, storage
from shardmill.codec.data import Spans
from shardmill.errors import ConfigError
from shardmill.reader.elements import collate
from shardmill.reader.elements.decoders import Decoder
from shardmill.reader.threads import ThreadPool
from shardmill.serving.columns import Transform
from shardmill.serving.files import Folders, file_access
from shardmill.serving.identity import require_same_transform
from shardmill.serving.requests import Requests
from shardmill.serving.restoring import restore
from shardmill.spec.loading import parse_date
from shardmill.versions.locate import open_version


class Encoder:
    """Encodes new rows as one version's build did. `shardmill.encoder` makes it.

    Call it with a dict of source columns, and it returns what `load` would give for that row's record. It holds all
    that it needs in memory, can be pickled, and can be shared by threads. A call, and each method, raises DataError
    for a row that the build would have rejected.
    """

    def __init__(self, requests: Requests, decoder: Decoder, version: str, date: datetime.date | None) -> None:
        self._requests, self._decoder, self._version, self._date = requests, decoder, version, date

    def __repr__(self) -> str:
        return f"<Encoder of version {self._version}>"

    def __call__(self, row: Mapping[str, Any], *, past: Any = None) -> dict[str, Any]:
        """Encodes a dict of source columns as what `load` gives for its record.

        `past` is the raw rows from which features with `past` are worked out, in any form that `batch` takes. Without
        it, the row must have those features' values.
        """
        return next(collate.unstack(self._decode(self._records([row], past), stacked=False)))

    def batch(self, rows: Any, *, past: Any = None) -> dict[str, Any]:
        """Encodes a list of dicts, a DataFrame or an Arrow table as what `Dataset.batch` gives for their records.

        All of the rows share one `past`, and they do not see each other.
        """
        try:
            return self._decode(self._records(rows, past), stacked=True)
        except collate.ShapeMismatch as mismatch:
            name, first, other, _ = mismatch.args
            fix = "Encode such rows one at a time, or build with a `resize` for that feature."
            raise collate.ShapeMismatch(name, first, other, fix) from None

    def group(self, rows: Any, *, past: Any = None) -> dict[str, Any]:
        """Encodes the rows of one group as its record, for a dataset that was built with `group`.

        They are filtered by `where`, ordered by `time` and cut to `last`, as in the build.
        """
        return next(collate.unstack(self._decode(self._requests.of_group(rows, past, self._today()), stacked=False)))

    def example(self, row: Mapping[str, Any], *, past: Any = None) -> bytes:
        """Encodes a dict of source columns as a serialized `tf.train.Example`."""
        return self._records([row], past).tolist()[0]

    def prompt(self, row: Mapping[str, Any], feature: str | None = None) -> np.ndarray:
        """Gives the ids to generate an answer from, for a `tokens` feature with a `chat` or a `prompt`.

        The row needs no answer, and one that it has is left out. Name the `feature` if several have different prompts.
        """
        return self._requests.prompt(row, feature, self._today())

    def _today(self) -> datetime.date:
        return self._date or datetime.datetime.now(datetime.UTC).date()

    def _records(self, rows: Any, past: Any) -> Spans:
        return self._requests.of_rows(rows, past, self._today())

    def _decode(self, records: Spans, stacked: bool) -> dict[str, Any]:
        with contextlib.closing(ThreadPool()) as pool:
            return self._decoder(records, stacked, pool)


def _require_transform(given: object, named: str | None, folder: str) -> None:
    place = messages.path(folder)
    if named and not callable(given):
        raise ConfigError(
            f"{place} was built with the transform {messages.quote(named)}, and opening a dataset runs no code from "
            "it.\nImport that function, and pass it as transform=."
        )
    if given is not None and not named:
        raise ConfigError(f"{place} was built without a `transform`. Leave transform= out.")


def encoder(
    path: str | os.PathLike[str],
    *,
    features: Sequence[str] | None = None,
    version: str | None = None,
    transform: Transform | None = None,
    date: datetime.date | str | None = None,
    files_under: Folders | None = None,
    check_transform: bool = True,
    lookups: Mapping[str, Any] | None = None,
) -> Encoder:
    """Opens a dataset's encoder, which gives new rows the values that a build would have given them.

    `latest` is resolved once, here, and nothing is read from the version afterwards. No rule drops a row.

    Args:
        path: An output folder, or one version in it, on a disk or in a bucket.
        features: The features to encode. The default is all but those with `future`. A row needs only the columns
            that they use.
        version: A version's name. The default is the latest. Name the one that the model was trained on.
        transform: The function that the config's `transform` named, if it had one.
        date: What expressions see as `_date`. The default is the day of each call, in UTC.
        files_under: A folder, or several, in which rows may name files. A relative path starts from the first.
            By default no path is opened.
        check_transform: False accepts a `transform` whose files are not those that the build ran.
        lookups: Newer tables for some look-ups, by their names. Each is a path, a DataFrame or an Arrow table.

    Examples:
        >>> encode = shardmill.encoder("out/clicks", features=["price", "clicked"])
        >>> record = encode({"price": "3.50", "clicked": "yes"})
        >>> float(record["price"]), int(record["clicked"])
        (3.5, 1)
    """
    opened = open_version(storage.absolute(os.fspath(path)), version)
    restored, chosen = restore(opened, features, lookups or {})
    _require_transform(transform, restored.config.transform, opened.folder)
    if transform and check_transform:
        require_same_transform(transform, str(restored.config.transform), restored.stored.transform)
    requests = Requests(restored, transform, file_access(files_under, restored.config.limits))
    return Encoder(requests, Decoder(chosen, decode=True, image_size=None), opened.name, parse_date(date))
