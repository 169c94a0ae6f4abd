"""From a config's sources to Blocks."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import apache_beam as beam

from shardmill.spec.loading import ConfigLike, load_config
from shardmill.steps.read import listing
from shardmill.steps.read.blocks import Block, apply_transform, make_block
from shardmill.steps.read.lookups import Lookups
from shardmill.steps.read.plan import make_plan
from shardmill.steps.read.scanning import InputGroup, PlacedChunk, ScanResult, list_inputs, scan_inputs
from shardmill.steps.usercode.transform import UserTransform
from shardmill.transforms.internals import inputs_of, transforms_around
from shardmill.transforms.job import ReadJob
from shardmill.transforms.wiring import every, pick, spread


class Origin(NamedTuple):
    """What a writer needs to know of the sources that its rows came from."""

    plan: beam.PCollection
    """It has one element: the Plan, or None for rows that came from no `ReadSources`."""
    scans: beam.PCollection | None
    transform: str | None = None
    """The `transform` that the rows have been through."""


def _check_first(transform: UserTransform | None, lookups: Lookups) -> None:
    """Reports a mistake in the `transform` or in a look-up before any work is done."""
    if transform:
        transform.check()
    lookups.check()


def _keep_listing(groups: Sequence[InputGroup]) -> Iterator[InputGroup]:
    yield from groups


class ReadSources(beam.PTransform):
    """A PTransform that reads the `sources` of a config as Blocks of rows, after its `transform` if it has one.

    Args:
        config: The path of a config file, or the same keys as a dict.
        overrides: Keys to replace, as with `--set`.
        date: The day that a source's `days` count from. The default is today in UTC.
    """

    def __init__(
        self,
        config: ConfigLike | ReadJob,
        *,
        overrides: Mapping[str, Any] | None = None,
        date: datetime.date | str | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(config, ReadJob):
            loaded = load_config(config, overrides, date, needs=("sources",))
            config = ReadJob(
                config=loaded, lookups=Lookups.of(loaded), transform=UserTransform.of(loaded), has_user_step=True
            )
        self._job = config
        self._origins: dict[beam.PCollection, Origin] = {}

    def _list_inputs(self, start: beam.PCollection) -> beam.PCollection:
        job, steps, listings = self._job, self._job.wiring, None
        if job.transform or job.config.lookups:
            start |= steps.once(_check_first, transform=job.transform, lookups=job.lookups)
        if not job.is_local or listing.is_slow_to_list(job.config):
            branches = start | steps.once(listing.find_branches, config=job.config)
            branches = spread(branches, "Branches", listing.Branch, lambda branch: (branch.root.path, *branch.rest))
            listings = branches | steps.each(listing.list_branch, config=job.config)
        inputs = start | steps.once(
            list_inputs,
            listings=every(listings),
            launcher_files=job.launcher_files,
            config=job.config,
            has_user_step=job.has_user_step,
            size=job.tuning.chunk_size(job.config.features),
            monitor=job.monitor,
        )
        if not job.is_local:
            # Dask redoes a dead worker's tasks from the start of the graph, and a second listing may find other
            # files. It never redoes a side input.
            inputs = start | steps.once(_keep_listing, groups=every(inputs))
        return spread(inputs, "Inputs", InputGroup, lambda group: group.inputs[0].number)

    def expand(self, begin: Any) -> Any:
        """Adds the transform's steps to a pipeline. Beam calls this."""
        job, config, steps = self._job, self._job.config, self._job.wiring
        start = begin | "Start" >> beam.Create([None], reshuffle=False)
        scanned = self._list_inputs(start) | steps.each(
            scan_inputs,
            config=config,
            has_user_step=job.has_user_step,
            size=job.tuning.chunk_size(config.features),
            stash=job.stash,
            monitor=job.monitor,
        )
        scans = scanned | pick("Scans", ScanResult)
        plan = start | steps.once(make_plan, scans=every(scans), config=config, monitor=job.monitor)
        chunks = spread(scanned, "Chunks", PlacedChunk, lambda chunk: (chunk.input, chunk.rows_before))
        blocks = chunks | steps.each(make_block, plan=plan, config=config, has_user_step=job.has_user_step)
        if job.transform and job.has_user_step:  # Otherwise it is called when a Block is parsed.
            blocks |= steps.each(
                apply_transform, transform=job.transform, lookups=job.lookups, max_rejects=config.max_rejects
            )
        blocks.element_type = Block
        self._origins[blocks] = Origin(plan, scans, config.transform)
        return blocks

    def infer_output_type(self, _: Any) -> type:
        """Tells Beam that the elements are Blocks."""
        return Block


def _own_origin(elements: beam.PCollection) -> Origin | None:
    """Gives the origin of the very PCollection that a ReadSources returned."""
    readers = (transform for transform in transforms_around(elements) if isinstance(transform, ReadSources))
    return next(filter(None, (reader._origins.get(elements) for reader in readers)), None)  # noqa: SLF001


def origin_of(elements: beam.PCollection) -> Origin | None:
    """Follows Blocks back to their ReadSources. It gives None unless they are known to come from just one."""
    are_blocks = elements.element_type is Block
    while not (origin := _own_origin(elements)) and are_blocks and len(inputs := inputs_of(elements)) == 1:
        [elements] = inputs
    return origin


def transforms_before(elements: beam.PCollection) -> set[str | None]:
    """Names the `transform` of each ReadSources that a PCollection comes from, by whatever steps."""
    found, waiting, seen = set(), [elements], set()
    while waiting:
        item = waiting.pop()
        if origin := _own_origin(item):
            found.add(origin.transform)
        elif id(item) not in seen:
            seen.add(id(item))
            waiting += inputs_of(item)
    return found
