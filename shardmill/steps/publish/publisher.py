"""Completes a draft, checks it, and publishes it."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardmill import messages, storage
from shardmill.errors import CheckError, DataError, DataLossError
from shardmill.shards.verify import verify_version
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.spec.sources import case_clash
from shardmill.statistics.model import Statistics
from shardmill.statistics.totals import SplitTotals, add_up
from shardmill.steps import rejects
from shardmill.steps.cache import write_index
from shardmill.steps.encode.tally import Report, tally_rows
from shardmill.steps.fit.classes import ClassFitter
from shardmill.steps.fit.memory import Memory
from shardmill.steps.fit.tokenizers import tokenizer_warnings
from shardmill.steps.monitor import Phase
from shardmill.steps.publish import describe, sources
from shardmill.steps.publish.candidate import Candidate
from shardmill.steps.publish.checks import advice_on, breaking_changes, failed_checks
from shardmill.steps.publish.classes import class_warnings, vanished_classes
from shardmill.steps.publish.describe import Launch, Outcome
from shardmill.steps.publish.fits import fit_warnings, require_useful_fits
from shardmill.steps.publish.stored_config import store_config
from shardmill.steps.read.lookups import Lookups
from shardmill.steps.read.plan import Plan
from shardmill.steps.read.reading import merge_readings
from shardmill.steps.read.scanning import ScanResult
from shardmill.steps.shuffle.layout import Layout
from shardmill.steps.shuffle.writer import ShardWriter, WrittenShard
from shardmill.versions import tfds
from shardmill.versions.draft import Draft, clear_leftovers
from shardmill.versions.history import History
from shardmill.versions.locate import Version
from shardmill.versions.manifest import INPUTS, MANIFEST, REJECTS, RUN, STATISTICS

_MOST_FAILURES = 8


def _previous_version(draft: Draft) -> Candidate | None:
    """Finds the version to compare with, even if `latest` is lost, or the checks would then let anything through."""
    for version in History(draft.output).good_versions():
        if version.name != draft.version:
            statistics = Statistics(splits={})
            with contextlib.suppress(DataLossError):
                statistics = version.statistics()
            return Candidate(version, statistics, version.run_record().get("recipe", {}))
    return None


def _warnings(old: Candidate, new: Candidate, history: History) -> Iterator[str]:
    yield from itertools.islice(breaking_changes(old, new), _MOST_FAILURES)
    yield from itertools.islice(vanished_classes(old, new), _MOST_FAILURES)
    if not old.statistics.splits:
        yield "The last version's statistics cannot be read, so drift was not checked."
    for version, hold in history.holds():
        if files := hold.returning(new.version, old.version):
            yield f"This version brings back {messages.listing(files, 3)}, as in {version}, which was rolled back."


def _not_published(failures: list[str], remedies: list[str], place: str) -> CheckError:
    shown = failures[:_MOST_FAILURES]
    if len(failures) > len(shown):
        shown.append(f"And {len(failures) - len(shown):,} more.")
    look = f"`shardmill inspect` and `shardmill diff` can open it as {messages.path(place)}, until the next build."
    lines = ["The new version was not published:", *(f"  {line}" for line in shown), look, *remedies]
    return CheckError("\n".join(lines))


@dataclass(frozen=True)
class Publisher:
    config: Config
    launch: Launch
    memory: Memory
    draft: Draft
    writer: ShardWriter
    lookups: Lookups
    keeps_rows: bool
    """Whether the cache has the work on rows. If it has only that on files, it is no larger than the version."""

    def publish(
        self,
        scans: Sequence[ScanResult],
        plan: Plan | None,
        features: Features,
        reports: Sequence[Report],
        totals: Sequence[SplitTotals],
        layout: Layout,
        shards: Sequence[WrittenShard],
        overlaps: Sequence[Counter[int]],
        pairs: Sequence[dict[str, Any]],
    ) -> str:
        """Makes the draft the latest version, and returns its folder. A runner may call it again, even at once."""
        draft = self.draft
        if draft.is_published:
            return draft.published_folder
        tally, old = tally_rows(reports, plan, self.config, draft), _previous_version(draft)
        features = describe.with_rates(features, added := add_up(totals))
        outcome = Outcome(
            scans, plan, features, tally, added, layout, shards, sorted(pairs, key=lambda pair: pair["row"])
        )
        require_useful_fits(outcome, self.config, self.memory)
        if problem := case_clash({*layout.splits, *self.config.split_names}):
            raise DataError(f"In the column that `split_from` names, {problem}")
        try:
            shards = [*shards, *self.writer.write_empty_groups(shards, layout)]
            new = self._complete(replace(outcome, shards=shards), old)
        except (FileNotFoundError, DataLossError):
            if not storage.is_file(draft.output.path(draft.version, MANIFEST)):
                raise
            draft.publish()  # Another call has checked it, and moved it into place.
            return draft.published_folder
        overruled = self._require_passed(old, new, sum(overlaps, Counter[int]()))
        room = sum(item.shard.bytes for item in shards) + sum(len(scan.files) for scan in scans)
        write_index((report.cached for report in tally.reports), math.inf if self.keeps_rows else room, draft)
        self.writer.monitor.advance(Phase.WRITE, 0)  # The last moment at which the build can be stopped.
        self.memory.require_current(draft.output, draft.version)
        self._remember_classes(features)
        draft.publish()
        for version in overruled:
            History(draft.output).release(version)
        return draft.published_folder

    def _write(self, name: str, parts: Iterable[bytes]) -> None:
        with self.draft.create(name) as file:
            for part in parts:
                file.write(part)

    def _complete(self, outcome: Outcome, old: Candidate | None) -> Candidate:
        """Writes the small files. The manifest comes last, since it is what makes a folder a version."""
        reports = outcome.tally.reports
        reading = merge_readings(report.reading for report in reports)
        files = store_config(self.config, self.launch.recipe, outcome.features, reading, self.lookups, self.draft)
        manifest = describe.manifest_of(outcome, self.config, files)
        statistics = describe.statistics_of(outcome, manifest, self.draft.folder)
        new = Candidate(
            Version(self.draft.folder, manifest), statistics, self.launch.recipe, describe.unstored_in(outcome)
        )
        self._write(INPUTS, sources.input_lines(outcome.scans, reports, self.config.folder))
        self._write(REJECTS, rejects.joined(outcome.tally.rejects))
        self._write(STATISTICS, [statistics.to_json().encode()])
        for name, content in tfds.metadata(manifest).items():
            self._write(name, [content])
        by_folder = any(source.has_class_folders for source in self.config.sources)
        warnings = list(class_warnings(old, new, self._inferred_labels, by_folder))
        warnings += fit_warnings(outcome, self.config, self.memory)
        warnings += tokenizer_warnings(outcome.features, self.draft)
        if old:
            warnings += _warnings(old, new, History(self.draft.output))
        record = describe.run_record(outcome, manifest, warnings, self.config, self.launch)
        self._write(RUN, [json.dumps(record, indent=2).encode(), b"\n"])
        self._write(MANIFEST, [manifest.to_json().encode()])
        return new

    def _require_passed(self, old: Candidate | None, new: Candidate, overlap: Counter[int]) -> list[str]:
        """Applies the `checks` and the rollbacks. Returns the rolled-back versions that --force has overruled."""
        objections = {}
        for version, hold in History(self.draft.output).holds():
            objection = hold.objection(new.version, old.version if old else None, new.recipe, self.config.folder)
            if objection:
                objections[version] = f"It {objection} version {version}, which was rolled back."
        failures = failed_checks(old, new, self.config.checks, overlap, self.launch.refit) if self.config.checks else []
        remedies = []
        if failures:
            remedies.append(advice_on(failures))
        if objections and not self.launch.force:
            failures += objections.values()
            remedies.append("Mend what was wrong with that version, or pass --force to publish all the same.")
        elif objections and self._is_repair(old):
            failures += objections.values()
            remedies.append(
                "The latest version is damaged, so --force is taken as a repair, which ends no hold. Take out what "
                "was wrong with that version or, if it was right, return to it with `shardmill rollback --to`."
            )
        if failures:
            raise _not_published(failures, remedies, self.draft.set_aside())
        return list(objections)

    def _is_repair(self, old: Candidate | None) -> bool:
        """Tells whether the version that this one replaces is damaged, which is another reason to pass --force."""
        if self.draft.base is None:
            return False
        return old is None or old.version.name != self.draft.base or bool(verify_version(old.version))

    @property
    def _inferred_labels(self) -> list[str]:
        return [name for name, feature in self.memory.features.items() if ClassFitter.is_needed(feature)]

    def _remember_classes(self, features: Features) -> None:
        classes = {name: list(features[name].class_names or ()) for name in self._inferred_labels}
        listed = {name: list(item.class_names) for name, item in self.memory.features.items() if item.class_names}
        self.draft.output.add_classes(classes, self.draft.scratch(), listed)


def tidy(folder: str, draft: Draft, config: Config) -> str:
    """Clears scratch files and old versions, where no process waits for the build to do that.

    It is a step of its own, since it removes what `publish` reads.
    """
    draft.clear()
    clear_leftovers(draft.output)
    History(draft.output).prune(config.keep, config.keep_for)
    return folder
