"""Runs the two steps that parse a Block, and takes from the cache whatever an earlier build has already done."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import cast

from shardmill import storage
from shardmill.spec.features import Features, needs_fitting
from shardmill.steps.cache import DamagedEntry, Pack
from shardmill.steps.encode.encoder import encode_block, hold_rows
from shardmill.steps.encode.validator import BlockReport, BlockValidator
from shardmill.steps.fit.base import Sees
from shardmill.steps.fit.fitting import Fitters
from shardmill.steps.monitor import Phase
from shardmill.steps.read.blocks import Block, position_of
from shardmill.steps.read.elements import Element
from shardmill.steps.reuse import naming, reasons
from shardmill.steps.reuse.files import FileMemo
from shardmill.steps.reuse.plan import ReusePlan
from shardmill.steps.reuse.work import Item, PackStash, Work
from shardmill.steps.stash import Stash
from shardmill.storage.checksums import checksum_of
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.versions.inputs import InputFile, from_lines

_Step = Callable[[Stash, FileMemo | None], Iterator[Item]]


class _Miss(Exception):
    """Earlier work cannot be used. Its text is the reason."""


def _is_unchanged(record: InputFile, folder: str) -> bool:
    """Checks a file that a cell named: by its stamp, and on a disk by its content too."""
    entry = storage.stat(path := storage.join(folder, record.path))
    if entry is None or record.bytes is None:
        return entry is None and record.bytes is None
    return entry.stamp == record.stamp and (storage.is_url(path) or f"{checksum_of(path):032x}" == record.xxh3_128)


@dataclass(frozen=True)
class Reuser:
    validator: BlockValidator
    plan: ReusePlan
    build: str
    """The digest of the settings that were known at the launch."""

    def encode_block(
        self, element: Element, features: Features, vocabularies: Vocabularies, stash: Stash
    ) -> Iterator[Item]:
        step = functools.partial(encode_block, element, features, self.validator, vocabularies)
        yield from self._run(element, step, lambda: naming.digest_settings(self.build, features, "encode"), stash)

    def hold_rows(self, element: Element, features: Features, fitters: Fitters, stash: Stash) -> Iterator[Item]:
        """Rows are held as on a first night, before any fitted value applies. So a vocabulary may grow."""
        declared = self.validator.config.features
        features = features | {name: feature for name, feature in declared.items() if needs_fitting(feature)}
        of_rejects = [[index, fitter.name] for index, fitter in enumerate(fitters) if fitter.sees is Sees.NOT_DROPPED]
        step = functools.partial(hold_rows, element, features, fitters, self.validator)
        yield from self._run(element, step, lambda: naming.digest_settings(self.build, features, of_rejects), stash)

    def _run(self, element: Element, step: _Step, settings: Callable[[], str], stash: Stash) -> Iterator[Item]:
        """Yields what a step does for an element."""
        config, plan = self.validator.config, self.plan
        with contextlib.ExitStack() as cleanup:
            folder = stash.folder or cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shardmill-"))
            pack = Pack(plan.earlier, self.validator.draft, folder)
            memo = FileMemo(config, pack) if config.reuse else None
            key = naming.name_block(element, config) if plan.keeps_rows and isinstance(element, Block) else None
            if key and isinstance(element, Block):
                items = self._recalled_or_done(element, key, step, settings(), pack, memo, stash)
            else:
                items = self._done(step(stash, memo), memo, plan.afresh or reasons.FORMAT)
            for item in items:
                if isinstance(item, BlockReport):
                    pack.close()
                    item = dataclasses.replace(item, cached=pack.entries)
                yield item

    def _done(self, items: Iterator[Item], memo: FileMemo | None, reason: str) -> Iterator[Item]:
        for item in items:
            if isinstance(item, BlockReport):
                item = dataclasses.replace(item, afresh=reason, reused=memo.hits if memo else 0)
            yield item

    def _recalled_or_done(
        self, block: Block, key: bytes, step: _Step, settings: str, pack: Pack, memo: FileMemo | None, stash: Stash
    ) -> Iterator[Item]:
        validator, first_row = self.validator, position_of(block)[0]
        try:
            work = self._recall(key, settings, pack)
            report = work.reused_report(first_row, validator.draft)
            validator.monitor.advance(Phase.ENCODE, report.counts.read)
            validator.monitor.count_rejects(first_row, report.counts.rejected)
        except _Miss as miss:
            items = list(self._done(step(PackStash(pack=pack), memo), memo, self.plan.afresh or str(miss)))
            if not items:  # The build is sure to fail, so the Block was skipped.
                return
            report = cast(BlockReport, items.pop())
            work = Work.of(
                items, dataclasses.replace(report, cached=pack.entries, reused=memo.files if memo else 0), settings
            )
            work.write(pack)
            # A row that names a file may be rejected for a cause that is not recorded, such as where a link leads.
            names_files = any(feature.reads_files for feature in validator.config.features.values())
            pack.close(None if names_files and report.counts.rejected else key)
        yield from work.outputs(first_row, validator.config, stash)
        yield report

    def _recall(self, key: bytes, settings: str, pack: Pack) -> Work:
        try:
            work = Work.read(whole := pack.fetch_whole(key))
        except KeyError:
            raise _Miss(reasons.NEW) from None
        except DamagedEntry:
            raise _Miss(reasons.DAMAGED) from None
        except (ValueError, TypeError):  # Another release wrote it, with other fields.
            raise _Miss(reasons.OTHER_SETTINGS) from None
        if work.settings != settings:
            raise _Miss(reasons.OTHER_SETTINGS)
        if not all(
            _is_unchanged(record, self.validator.config.folder) for record in from_lines(io.BytesIO(work.referred))
        ):
            raise _Miss(reasons.NEW)
        pack.adopt(key, whole, work.report.cached)
        return work
