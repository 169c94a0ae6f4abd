"""The functions that open files as a Dataset."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

from shardmill import messages, storage
from shardmill.errors import ConfigError
from shardmill.reader import state as states
from shardmill.reader.arguments import Paths, match_files, thread_count, whole_number
from shardmill.reader.dataset import Dataset
from shardmill.reader.elements.decoders import Decoder
from shardmill.reader.nodes import Node
from shardmill.reader.sources.files import (
    FileFormat,
    FilePaths,
    Files,
    FixedLengthRecords,
    TextLines,
    TFRecords,
    parse_compression,
)
from shardmill.reader.sources.indexed import open_indexed
from shardmill.reader.sources.version import POSITION, Load
from shardmill.reader.tfds.decoder import TfdsDecoder
from shardmill.reader.tfds.folder import TfdsReader, TfdsVersion, find_tfds, index_split
from shardmill.shards.access import SplitReader
from shardmill.shards.cache import ShardCache
from shardmill.shards.finding import Pins, is_our_manifest
from shardmill.spec.base import parse_size
from shardmill.spec.features import Features, Image
from shardmill.versions.locate import KEEP_IT, Version, find_version, list_versions, open_version
from shardmill.versions.manifest import read_manifest


def _version_of_state(path: str, saved: Any) -> Version:
    """Opens the version that a state came from: by its name or, failing that, any with the same content."""
    versions = states.read(saved).versions
    present = list_versions(path)
    for name in sorted(present, key=lambda name: name not in versions.values()):
        if read_manifest(os.path.join(path, name)).fingerprint in versions:
            return open_version(path, name)
    if not present:  # The path may be a version itself.
        version = find_version(path)
        if version and version.manifest.fingerprint in versions:
            return version
    raise ConfigError(
        f"{messages.path(path)} does not have the version that this state came from "
        f"({', '.join(versions.values())}), which may have been pruned. Restore it, or start from the latest "
        f"without the state. {KEEP_IT}"
    )


def _open(path: str, name: str | None, state: Any) -> Version:
    if name is not None and state is not None:
        raise ConfigError("`version` and `state` each choose the version. Pass one.")
    try:
        return open_version(path, name) if state is None else _version_of_state(path, state)
    except ConfigError:
        if written_by_tfds := find_tfds(path, name, None if state is None else list(states.read(state).versions)):
            return written_by_tfds
        raise


def _reader(version: Version, split: str, cache: ShardCache | None) -> SplitReader:
    if isinstance(version, TfdsVersion):  # Its shards have no checksums, by which copies could be cached.
        return TfdsReader(version, split, files=index_split(version, split, cache.folder if cache else None))
    return SplitReader(version, split, cache)


def select_features(version: Version, names: Sequence[str] | str | None) -> Features:
    """Looks features up by name. None selects them all."""
    features = version.manifest.features
    if names is None:
        names = list(features)
    wanted = [names] if isinstance(names, str) else list(names)
    if not wanted:
        raise ConfigError("features is empty. Name some, or pass None for all.")
    for name in wanted:
        if not isinstance(name, str) or name not in features:
            suggestion = messages.suggest(name, features)
            raise ConfigError(f"{messages.path(version.folder)} has no feature {name!r}. {suggestion}")
    return {name: features[name] for name in wanted}


def _split_names(split: str | Sequence[str]) -> Sequence[str]:
    names = [split] if isinstance(split, str) or not isinstance(split, Sequence) else split
    if not names:
        raise ConfigError("split is empty. Name one or more.")
    for index, name in enumerate(names):
        if name in names[:index]:
            raise ConfigError(f"split names {messages.quote(name)} twice. To read it again, use repeat.")
    return names


def _cache(folder: str | os.PathLike[str], size: int | str) -> ShardCache:
    if storage.is_url(os.fspath(folder)):
        raise ConfigError(f"cache_dir is a folder on this machine, and not {folder}.")
    try:
        return ShardCache(storage.absolute(os.fspath(folder)), parse_size(size))
    except ValueError as error:
        raise ConfigError(f"In cache_size, {error}") from None


def load(
    path: str | os.PathLike[str],
    split: str | Sequence[str] = "train",
    *,
    version: str | None = None,
    state: dict[str, Any] | None = None,
    features: Sequence[str] | None = None,
    decode: bool = True,
    image_size: tuple[int, int] | None = None,
    checksums: bool = True,
    skip_damaged: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str = "50GB",
    positions: bool = False,
    strings: str = "bytes",
) -> Dataset:
    """Opens one or more splits of a dataset that Shardmill built, as dicts of arrays.

    `latest` is resolved once, here, so a later build never changes what this Dataset reads.

    Args:
        path: An output folder, or one version in it, or a TFDS folder of TFRecords, on a disk or in a bucket.
        split: The split's name, or several names, whose records are read end to end.
        version: A version's name. The default is the latest.
        state: An iterator's saved state. It only chooses the version: `load_state_dict` goes on from its place.
        features: The features to parse. The default is all of them.
        decode: Whether images come as pixels, or as their stored bytes.
        image_size: The (height, width) to resize images to. Masks and boxes follow.
        checksums: Whether each record's checksum is checked.
        skip_damaged: Reads the split through now, and leaves out the records that are damaged.
        cache_dir: For a dataset in a bucket, a local folder to keep copies of its shards in.
        cache_size: The most that folder may hold.
        positions: Adds `_position` to each element: its number in what is loaded, by which `locate` traces it.
        strings: "arrow" gives a batch's strings as Arrow arrays, which is faster than a bytes object for each.

    Raises:
        ConfigError: If the dataset, or a version, split or feature that was named, is not there.

    Examples:
        >>> train = shardmill.load("out/clicks", features=["price", "clicked"])
        >>> batch = next(iter(train.shuffle(seed=0).batch(32)))
        >>> len(train), batch["price"].shape
        (170, (32,))
    """
    if strings not in ("bytes", "arrow"):
        raise ConfigError(f"strings is 'bytes' or 'arrow', not {strings!r}.")
    opened = _open(storage.absolute(os.fspath(path)), version, state)
    leaves = opened.select(features) if isinstance(opened, TfdsVersion) else None
    if leaves:
        features = [name for leaf in leaves for name in leaf.stored]
    selected = select_features(opened, features)
    if image_size is not None:
        if not decode or not any(isinstance(feature, Image) for feature in selected.values()):
            raise ConfigError("image_size resizes decoded images, and there are none here. Leave it out.")
        if not isinstance(image_size, tuple | list) or len(image_size) != 2:
            raise ConfigError(f"image_size is (height, width), not {image_size!r}.")
        image_size = whole_number("The height", image_size[0], 1), whole_number("The width", image_size[1], 1)
    if positions and POSITION in selected:
        raise ConfigError(f"positions=True adds {POSITION!r}, but a feature has that name. Leave it out of `features`.")
    cache = None if cache_dir is None else _cache(cache_dir, cache_size)
    options = decode, image_size, opened.manifest.features, strings == "arrow"
    decoder = TfdsDecoder(leaves, *options) if leaves else Decoder(selected, *options)
    loads: list[Load] = []
    for name in _split_names(split):
        first_position = sum(earlier.limit for earlier in loads) if positions else None
        loads.append(Load(_reader(opened, name, cache), decoder, checksums, skip_damaged, first_position))
    return functools.reduce(Dataset.concatenate, map(Dataset, loads))


def _pinned_files(filenames: Paths, *, tfrecords: bool = False) -> list[str]:
    """Lists the files to read, by paths that stay right when `latest` moves."""
    paths = match_files(filenames, tfrecords=tfrecords)
    for path in filter(is_our_manifest, paths):
        folder = messages.path(os.path.dirname(path))
        raise ConfigError(f"{folder} is a built dataset. Open it with load, or name its shards: '{folder}/train-*'.")
    return list(map(Pins().pin, paths))


def _read_files(name: str, filenames: Paths | Dataset, format: FileFormat, num_parallel_reads: int | None) -> Node:
    paths = filenames._node if isinstance(filenames, Dataset) else FilePaths(_pinned_files(filenames))
    return Files(name, paths, format, thread_count(num_parallel_reads))


class TFRecordDataset(Dataset):
    """A Dataset of the records in any TFRecord files, as bytes. `parse_example` turns them into arrays.

    It is a stream, unless `shardmill index` has indexed the files. Then it has a length, random access and a full
    shuffle, and resumes at once.

    Args:
        filenames: Paths, globs or folders, or a Dataset of paths.
        compression_type: "GZIP", "ZLIB", or "" for none. By default it is detected from each file's content.
        num_parallel_reads: Takes a record in turn from this many files.
        checksums: Whether each record's checksum is checked.
        skip_damaged: Skips a damaged record with a warning, and counts it in `skipped`. Otherwise reading it raises
            DataLossError.

    Examples:
        >>> records = shardmill.TFRecordDataset("out/clicks/latest/train-*")
        >>> spec = {"price": shardmill.FixedLenFeature([], "float32")}
        >>> batches = records.batch(32).map(lambda batch: shardmill.parse_example(batch, spec))
        >>> next(iter(batches))["price"].shape
        (32,)
    """

    def __init__(
        self,
        filenames: Paths | Dataset,
        compression_type: str | None = None,
        *,
        num_parallel_reads: int | None = None,
        checksums: bool = True,
        skip_damaged: bool = False,
    ) -> None:
        format = TFRecords(parse_compression(compression_type), checksums, skip_damaged)
        indexed = None
        if not isinstance(filenames, Dataset):
            paths = _pinned_files(filenames, tfrecords=True)
            filenames = Dataset(FilePaths(paths))
            if format.compression in (None, "none") and thread_count(num_parallel_reads) == 1 and not skip_damaged:
                indexed = open_indexed(paths)
        super().__init__(indexed or _read_files("TFRecordDataset", filenames, format, num_parallel_reads))


class TextLineDataset(Dataset):
    """A stream of the lines of text files, as bytes, without their LF or CRLF. Arguments are as for TFRecordDataset."""

    def __init__(
        self, filenames: Paths | Dataset, compression_type: str | None = None, *, num_parallel_reads: int | None = None
    ) -> None:
        format = TextLines(parse_compression(compression_type))
        super().__init__(_read_files("TextLineDataset", filenames, format, num_parallel_reads))


class FixedLengthRecordDataset(Dataset):
    """A stream of the records in binary files, as bytes, each `record_bytes` long.

    Each file's first `header_bytes` and last `footer_bytes` are skipped. Other arguments are as for TFRecordDataset.
    """

    def __init__(
        self,
        filenames: Paths | Dataset,
        record_bytes: int,
        header_bytes: int = 0,
        footer_bytes: int = 0,
        *,
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
    ) -> None:
        format = FixedLengthRecords(
            whole_number("record_bytes", record_bytes, 1),
            whole_number("header_bytes", header_bytes, 0),
            whole_number("footer_bytes", footer_bytes, 0),
            parse_compression(compression_type),
        )
        super().__init__(_read_files("FixedLengthRecordDataset", filenames, format, num_parallel_reads))
