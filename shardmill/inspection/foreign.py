"""Works out what anyone's TFRecords hold, from every record."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from shardmill import codec, storage
from shardmill.codec import reference
from shardmill.codec.data import BadRecord, Column, Hashes, Kind, Parsed, Spans
from shardmill.codec.streams import SNIFF_BYTES, detect_compression, read_checked_frames, record_error
from shardmill.media import images
from shardmill.spec import features as spec
from shardmill.statistics import sample, totals
from shardmill.statistics.model import Statistics

SPLIT = "all"
EXAMPLE, SEQUENCE_EXAMPLE, OTHER = "tf.train.Example", "tf.train.SequenceExample", "other"

_MOST_FEATURES = 100_000
_ANY_NUMBERS = spec.Int64.model_construct(type="int64")


class StoredFile(NamedTuple):
    path: str
    compression: str
    records: int
    bytes: int


@dataclass
class FoundFeature:
    """One feature, or one feature list, of the records so far."""

    is_list: bool
    kinds: set[Kind] = field(default_factory=set)
    present: int = 0
    """Records that have it."""
    lengths: tuple[int, int] | None = None
    """The least and most values in a record or, for a list, in a step."""
    totals: totals.Totals = field(default_factory=totals.Totals)

    @property
    def kind(self) -> Kind | None:
        """Its one kind, or None if it never has a value or has several kinds."""
        return next(iter(self.kinds)) if len(self.kinds) == 1 else None

    @property
    def width(self) -> int | None:
        """Its number of values, if that is always the same."""
        if self.lengths is None:
            return None
        least, most = self.lengths
        return least if least == most > 0 else None

    def add(self, parsed: Parsed) -> None:
        if self.is_list:
            counts = parsed.counts.clip(0)
            self.present += int(np.count_nonzero(parsed.steps >= 0))
        else:
            counts = parsed.counts[parsed.counts >= 0]
            self.present += len(counts)
        if len(counts):
            ends = [int(counts.min()), int(counts.max()), *(self.lengths or ())]
            self.lengths = min(ends), max(ends)
        self.totals = self.totals.plus(totals.of_parsed(parsed, _ANY_NUMBERS))


@dataclass(frozen=True)
class Inventory:
    """What some TFRecord files hold, where there is no manifest to say."""

    kind: str
    files: list[StoredFile]
    found: dict[str, FoundFeature]
    features: spec.Features
    """The nearest of our own types, for those that have a kind."""
    statistics: Statistics


def _parse_as_found(records: Spans, found: dict[str, FoundFeature], sequences: bool) -> dict[str, Parsed]:
    """Parses records, and learns each feature's kinds on the way. One that has several is left out."""
    kinds = {name: item.kind or Kind.BYTES for name, item in found.items() if len(item.kinds) < 2}
    while True:
        try:
            parsed = codec.parse(records, kinds, sequences=sequences)
        except BadRecord as bad:
            if bad.mismatch is None:
                raise
            name, kind = bad.mismatch
            # The first guess has failed for nothing, unless earlier records bore it out.
            earlier = codec.parse(records.select(slice(bad.index)), {name: kinds[name]}, sequences=sequences)
            found[name].kinds |= {kind, kinds[name]} if (earlier[name].counts >= 0).any() else {kind}
            kinds[name] = kind
            if len(found[name].kinds) > 1:
                del kinds[name]
        else:
            for name, item in parsed.items():
                if not found[name].kinds and (item.counts >= 0).any():
                    found[name].kinds.add(kinds[name])
            return parsed


class _Reservoir:
    """Keeps the records whose numbers have the least hashes, which are a uniform sample."""

    def __init__(self) -> None:
        self.records: list[bytes] = []
        self._hashes: Hashes = np.empty(0, np.uint64)
        self._bar = np.uint64(2**64 - 1)
        self.seen = self._bytes = 0

    def add(self, records: Spans) -> None:
        numbers = self.seen + np.arange(records.size)
        hashes = codec.hash_rows([Column(b"", Kind.INT64, numbers)], records.size, 0)
        self.seen, self._bytes = self.seen + records.size, self._bytes + int((records.ends - records.starts).sum())
        self.records += records.select(hashes <= self._bar).tolist()
        self._hashes = np.append(self._hashes, hashes[hashes <= self._bar])
        if len(self.records) > 2 * sample.sample_size(2**62, 2**62 // self.seen * self._bytes):
            self.trim()

    def trim(self) -> None:
        kept = np.argsort(self._hashes)[: sample.sample_size(self.seen, self._bytes)]
        if len(kept) < len(self.records):
            self.records, self._hashes = [self.records[index] for index in kept], self._hashes[kept]
            self._bar = self._hashes[-1]


def by_record(parsed: Parsed) -> Parsed:
    """Flattens a feature list into one feature with the values of all its steps."""
    bounds = np.append(0, np.cumsum(parsed.steps.clip(0)))
    counts = np.diff(np.append(0, np.cumsum(parsed.counts.clip(0)))[bounds])
    return parsed._replace(counts=np.where(parsed.steps < 0, -1, counts))


def parse_found(records: Spans, found: dict[str, FoundFeature]) -> dict[str, Parsed]:
    """Parses every feature that has a kind. Raises BadRecord."""
    parsed = {}
    for sequences in {item.is_list for item in found.values()}:
        kinds = {name: item.kind for name, item in found.items() if item.kind and item.is_list == sequences}
        for name, item in codec.parse(records, kinds, sequences=sequences).items():
            parsed[name] = by_record(item) if sequences else item
    return parsed


def _nearest_type(found: FoundFeature, records: int, sampled: Parsed) -> spec.AnyFeature:
    optional, width = found.present < records, None if found.is_list else found.width
    options: dict[str, Any] = {"shape": () if width == 1 else (width,), "optional": optional}
    if found.kind is Kind.INT64:
        return spec.Int64(type="int64", **options)
    if found.kind is Kind.FLOAT:
        return spec.Float32(type="float32", **options)
    if width == 1 and len(sampled.values) and all(map(images.has_signature, sampled.values)):
        return spec.Image(type="image", optional=optional)
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in b"\n".join(sampled.values).decode():
            return spec.String(type="string", **options)
    return spec.Bytes(type="bytes", **options)


class _InventoryBuilder:
    def __init__(self) -> None:
        self.found: dict[str, FoundFeature] = {}
        self.kind = EXAMPLE
        self.sample = _Reservoir()

    def _add_examples(self, records: Spans) -> None:
        for sequences, names in zip((False, True), reference.names_in(codec.join(records)), strict=True):
            here = {name: self.found.setdefault(name, FoundFeature(sequences)) for name in names}
            here = {name: item for name, item in here.items() if item.is_list == sequences}
            if len(self.found) > _MOST_FEATURES:
                raise DecodeError("its names are data, not features")
            if here or not sequences:
                for name, parsed in _parse_as_found(records, here, sequences).items():
                    here[name].add(parsed)
            if sequences and names:
                self.kind = SEQUENCE_EXAMPLE

    def add(self, path: str, first: int, records: Spans) -> None:
        if self.kind != OTHER:
            try:
                self._add_examples(records)
            except (BadRecord, DecodeError, UnicodeDecodeError) as error:
                if self.sample.seen and self.found:
                    index = getattr(error, "index", 0)
                    problem = "from here on are records that are not Examples, unlike the earlier ones."
                    raise record_error(path, first + index, f"{problem} Inspect each kind by itself.") from None
                self.kind, self.found = OTHER, {}
        self.sample.add(records)

    def finish(self, files: list[StoredFile]) -> Inventory:
        self.sample.trim()
        records, found = self.sample.seen, dict(sorted(self.found.items()))
        sampled = parse_found(Spans.of(self.sample.records), found)
        features = {name: _nearest_type(found[name], records, sampled[name]) for name in found if name in sampled}
        exact = {(SPLIT, name): item.totals._replace(missing=records - item.present) for name, item in found.items()}
        statistics = sample.assemble(features, {SPLIT: records}, exact, {SPLIT: sampled} if features else {})
        return Inventory(self.kind if records else OTHER, files, found, features, statistics)


def read_records(path: str) -> Iterator[tuple[int, Spans]]:
    """Reads a file's records in parts. Yields the number of each part's first record, and its records."""
    return ((part.first, part.frames.payloads()) for part in read_checked_frames(path) if part.frames.size)


def take_inventory(paths: list[str], on_progress: Callable[[int, int], None]) -> Inventory:
    """Reads every record of some files, and describes what they hold."""
    builder, files = _InventoryBuilder(), []
    for done, path in enumerate(paths):
        on_progress(done, len(paths))
        before = builder.sample.seen
        for first, records in read_records(path):
            builder.add(path, first, records)
        compression = detect_compression(storage.read(path, 0, SNIFF_BYTES))
        files.append(StoredFile(path, compression, builder.sample.seen - before, storage.entry_of(path).size))
    return builder.finish(files)


def _spec_line(found: FoundFeature, records: int) -> str:
    assert found.kind is not None
    dtype, shape = f'"{found.kind.label}"', [] if found.width == 1 else [found.width]
    if found.width and found.is_list:
        option = ", allow_missing=True" if found.present < records else ""
        return f"shardmill.FixedLenSequenceFeature({shape}, {dtype}{option})"
    if found.width and found.present == records:
        return f"shardmill.FixedLenFeature({shape}, {dtype})"
    return f"shardmill.VarLenFeature({dtype})"


def parsing_spec(inventory: Inventory) -> str | None:
    """Writes Python that defines a spec for `parse_example` or `parse_sequence_example`, if either can be used."""
    if inventory.kind == OTHER:
        return None
    records, lines = inventory.statistics.splits[SPLIT].records, []
    names = {False: "spec"} if inventory.kind == EXAMPLE else {False: "context_spec", True: "sequence_spec"}
    for is_list, variable in names.items():
        found = {name: item for name, item in inventory.found.items() if item.kind and item.is_list == is_list}
        lines += [f"{variable} = {{", *(f"    {name!r}: {_spec_line(f, records)}," for name, f in found.items()), "}"]
    return "\n".join(lines)
