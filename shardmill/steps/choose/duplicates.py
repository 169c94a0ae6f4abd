"""Finds the duplicates among all rows, exactly, in two rounds through the shuffle.

The first round sends only hashes, and finds the suspects: rows whose hash another row has too. The second sends
the suspects' values, and compares those. So a dataset with few duplicates shuffles little but its hashes.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from shardmill import codec
from shardmill.codec.data import Array, Flags, Hashes, Integers
from shardmill.spec.choosing.sections import Dedupe
from shardmill.spec.config import Config
from shardmill.spec.features import stored_only
from shardmill.steps.choose.rows import ROW, HeldRows, ValidRows, with_replies
from shardmill.steps.choose.splits import STRATIFIED, TRAIN
from shardmill.steps.choose.values import RowValues, number_alike
from shardmill.steps.counts import RowCounts, RowReport
from shardmill.steps.shuffle.exchange import NoteRun, Notes, Reply, receive, reply, send
from shardmill.steps.shuffle.layout import Layout
from shardmill.steps.shuffle.merge import Merger
from shardmill.steps.shuffle.partition import Group
from shardmill.steps.stash import Stash, Stashed, read_together

_SIGHTING = np.dtype([("part", "<i8")])
_SUSPICION = np.dtype([("part", "<i8"), ("hash", "<u8")])
_CONTENDER = np.dtype([*ROW.descr, ("rank", "<i8")])
"""The best of one part's copies of a value. The copy with the lowest rank is kept."""


def _compared(rows: ValidRows, config: Config) -> tuple[RowValues, Flags]:
    """Gives the values that are compared, and the rows that take part."""
    assert config.dedupe
    values = RowValues(rows.part, config.dedupe.by or stored_only(config.features))
    accepted = rows.part.findings.accepted
    taking_part = accepted & values.are_whole() if config.dedupe.by else accepted
    return values.with_losses(), taking_part


def _same_as_neighbour(ordered: Hashes, distance: int = 1) -> Flags:
    return np.append(np.zeros(min(distance, len(ordered)), np.bool_), ordered[distance:] == ordered[:-distance])


def send_hashes(held: HeldRows, config: Config, stash: Stash) -> Iterator[NoteRun]:
    """Starts the first round. Two sightings of a hash prove as much as many, and overfill no range."""
    values, taking_part = _compared(held.load(config.features), config)
    hashes = np.sort(values.hashes()[taking_part])
    hashes = hashes[~_same_as_neighbour(hashes, 2)]
    yield from send(Notes(hashes, np.full(len(hashes), held.first_row).view(_SIGHTING)), stash)


def _suspicions(sightings: Notes) -> Array:
    order = codec.key_order(sightings.hashes)
    repeats = _same_as_neighbour(sightings.hashes[order])
    found = order[repeats | np.append(repeats[1:], False)]
    suspicions = np.empty(len(found), _SUSPICION)
    suspicions["part"], suspicions["hash"] = sightings.notes["part"][found], sightings.hashes[found]
    return suspicions


def find_suspects(group: Group, layout: Layout, merger: Merger) -> Iterator[Reply]:
    """Tells each part which of its hashes were sighted more than once."""
    yield from reply(map(_suspicions, receive(group, layout, merger, _SIGHTING)), merger)


def _winners(alike: Integers, contenders: Array, dedupe: Dedupe) -> Integers:
    """Picks the best contender of each set of equal ones. The result is in the order of the sets' numbers."""
    lateness = contenders["row"] if dedupe.keep == "first" else -contenders["row"]
    order = np.lexsort([lateness, contenders["rank"], alike])
    return order[np.append(True, np.diff(alike[order]) != 0)]


def _losers(contenders: Array, winners: Integers) -> Array:
    return np.delete(contenders, winners)[list(ROW.names or ())].astype(ROW)


def _rank(split: str, config: Config) -> int:
    """Ranks the preferred splits first, and then those that hold rows out by name or by a condition.

    Hashed splits rank with the training split, since favouring some of them would change their shares.
    """
    assert config.dedupe
    preferred = config.dedupe.prefer
    if split in preferred:
        return preferred.index(split)
    is_chosen = split in config.split_where or any(source.split == split for source in config.sources)
    is_hashed = split == STRATIFIED or (split in config.shares and not is_chosen)
    return len(preferred) + (is_hashed or split in (TRAIN, config.fit_on))


def _contenders(rows: ValidRows, suspects: Integers, config: Config) -> Array:
    contenders = rows.identify(suspects, _CONTENDER)
    for name, members in rows.splits.items():
        contenders["rank"][np.isin(suspects, members, kind="table")] = _rank(name, config)
    return contenders


def send_values(
    grouped: tuple[int, Iterable[HeldRows | Stashed]], config: Config, merger: Merger
) -> Iterator[NoteRun | Reply]:
    """Starts the second round. Copies within the part are decided here, so a common value overfills no range."""
    assert config.dedupe
    held, suspicions = with_replies(grouped[1])
    if not suspicions:
        return
    rows = held.load(config.features)
    values, taking_part = _compared(rows, config)
    hashes = values.hashes()
    suspects = np.flatnonzero(
        taking_part & np.isin(hashes, np.frombuffer(read_together(suspicions), _SUSPICION)["hash"])
    )
    encoded, contenders = values.encoded(suspects), _contenders(rows, suspects, config)
    alike = number_alike(encoded)
    winners = _winners(alike, contenders, config.dedupe)
    yield from reply([_losers(contenders, winners)], merger)
    yield from send(Notes(hashes[suspects[winners]], contenders[winners], encoded.take(winners)), merger.stash)


def find_duplicates(group: Group, layout: Layout, dedupe: Dedupe, merger: Merger) -> Iterator[Reply]:
    """Compares the suspects' values, and tells each part which of its rows have lost."""
    losers = (
        _losers(contenders, _winners(number_alike(encoded), contenders, dedupe))
        for _, contenders, encoded in receive(group, layout, merger, _CONTENDER)
    )
    yield from reply(losers, merger)


def drop_duplicates(grouped: tuple[int, Iterable[HeldRows | Stashed]]) -> HeldRows:
    held, duplicates = with_replies(grouped[1])
    return dataclasses.replace(held, duplicates=duplicates)


def report_duplicates(held: HeldRows, rows: ValidRows) -> RowReport:
    return RowReport(RowCounts(dropped=Counter(duplicate=int(np.count_nonzero(held.duplicates_among(rows))))))
