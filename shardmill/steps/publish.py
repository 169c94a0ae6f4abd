"""Completes a draft, checks it, and publishes it."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence

from shardmill import messages, storage
from shardmill.errors import CheckError, DataLossError
from shardmill.shards.files import shard_name
from shardmill.spec.features import Features, Label
from shardmill.statistics.model import Statistics
from shardmill.statistics.totals import SplitTotals, add_up
from shardmill.steps import describe, reuse
from shardmill.steps.checks import Candidate, breaking_changes, failed_checks
from shardmill.steps.classes import labels_to_infer
from shardmill.steps.job import Job
from shardmill.steps.layout import KEYS, Layout
from shardmill.steps.merge import Written, write_shards
from shardmill.steps.plan import Plan, Survey
from shardmill.steps.rejects import joined
from shardmill.steps.tally import Summary, tally_rows
from shardmill.versions import tfds
from shardmill.versions.draft import clear_leftovers
from shardmill.versions.history import History
from shardmill.versions.locate import Version
from shardmill.versions.manifest import INPUTS, MANIFEST, REJECTS, RUN, STATISTICS

_MOST_FAILURES = 8


def _with_empty_shards(written: Sequence[Written], layout: Layout, job: Job) -> Iterator[Written]:
    """Writes the groups that no record fell in, which a grouping never sees."""
    yield from written
    names = {item.shard.path for item in written}
    for name, split in layout.splits.items():
        for group in range(split.groups if name != KEYS else 0):
            if shard_name(name, split.shards_of(group).start, split.shards, job.config.compression) not in names:
                yield from write_shards(((name, group), []), layout, job)


def _previous(job: Job) -> Candidate | None:
    """Even if `latest` is lost, or the checks would let anything through just then."""
    others = (version for version in History(job.draft.output).good_versions() if version.name != job.draft.version)
    if (version := next(others, None)) is None:
        return None
    statistics = Statistics(splits={})
    with contextlib.suppress(DataLossError):
        statistics = version.statistics()
    return Candidate(version, statistics, version.run_record().get("recipe", {}))


def _write(name: str, parts: Iterable[bytes], job: Job) -> None:
    with job.draft.create(name) as file:
        for part in parts:
            file.write(part)


def _warnings(old: Candidate | None, new: Candidate, job: Job) -> Iterator[str]:
    if old is None:
        return
    yield from itertools.islice(breaking_changes(old, new), _MOST_FAILURES)
    if not old.statistics.splits:
        yield "The last version's statistics cannot be read, so drift was not checked."
    for version, hold in History(job.draft.output).holds():
        if files := hold.returning(new.version, old.version):
            yield f"This version brings back {messages.listing(files, 3)}, as in {version}, which was rolled back."


def _complete(outcome: describe.Outcome, old: Candidate | None, job: Job) -> Candidate:
    """The manifest comes last, since it is what makes a folder a version."""
    manifest = describe.manifest_of(outcome, job)
    new = Candidate(Version(job.draft.folder, manifest), describe.statistics_of(outcome, manifest), job.recipe)
    _write(INPUTS, describe.input_lines(outcome, job), job)
    warnings = list(_warnings(old, new, job))
    files: dict[str, Iterable[bytes]] = {
        REJECTS: joined(report.rejects for report in outcome.tally.reports),
        STATISTICS: [new.statistics.to_json().encode()],
        **{name: [content] for name, content in tfds.metadata(manifest).items()},
        RUN: [json.dumps(describe.run_record(outcome, manifest, warnings, job), indent=2).encode(), b"\n"],
        MANIFEST: [manifest.to_json().encode()],
    }
    for name, parts in files.items():
        _write(name, parts, job)
    return new


def _require_passed(old: Candidate | None, new: Candidate, job: Job) -> list[str]:
    """Returns the rollbacks that --force has overruled."""
    objections = {
        version: f"It {objection} version {version}, which was rolled back."
        for version, hold in History(job.draft.output).holds()
        if (objection := hold.objection(new.version, old.version if old else None, job.recipe, job.config.folder))
    }
    failures = failed_checks(old, new, job.config.checks) if job.config.checks else []
    remedies = ["Mend the data or, if it is right, change `checks` for one run with --set."] * bool(failures)
    if objections and not job.force:
        failures += objections.values()
        remedies.append("Mend what was wrong with that version, or pass --force to publish all the same.")
    if not failures:
        return list(objections)
    place = messages.path(job.draft.set_aside())
    shown = failures[:_MOST_FAILURES] + [f"And {len(failures) - _MOST_FAILURES:,} more."] * (
        len(failures) > _MOST_FAILURES
    )
    look = f"`shardmill inspect` and `shardmill diff` can open it as {place}, until the next build."
    raise CheckError(
        "\n".join(["The new version was not published:", *(f"  {line}" for line in shown), look, *remedies])
    )


def publish(
    written: Sequence[Written],
    summaries: Sequence[Summary],
    surveys: Sequence[Survey],
    totals: Sequence[SplitTotals],
    features: Features | None,
    plan: Plan | None,
    layout: Layout,
    job: Job,
) -> str:
    """Returns the version's folder."""
    draft, features = job.draft, features or job.config.features
    if draft.is_published:
        return draft.published_folder
    tally, old = tally_rows(summaries, plan, job), _previous(job)
    try:
        written = list(_with_empty_shards(written, layout, job))
        new = _complete(describe.Outcome(written, surveys, add_up(totals), tally, features, plan, layout), old, job)
    except FileNotFoundError:
        if not storage.is_file(draft.output.path(draft.version, MANIFEST)):
            raise
        draft.publish()  # Another run of this step has checked it, and moved it into place.
        return draft.published_folder
    overruled = _require_passed(old, new, job)
    room = sum(item.shard.bytes for item in written) + sum(len(survey.files) for survey in surveys)
    reuse.write_index((report.cached for report in tally.reports), room, job)
    job.monitor.advance("Writing", 0)  # The last moment at which the build can be stopped.
    inferred = {name: features[name] for name in labels_to_infer(job.config.features)}
    classes = {name: list(label.classes or ()) for name, label in inferred.items() if isinstance(label, Label)}
    draft.output.add_classes(classes, draft.scratch())
    draft.publish()
    for version in overruled:
        History(draft.output).release(version)
    return draft.published_folder


def tidy(folder: str, job: Job) -> str:
    """Where no process waits for the build. It is a step of its own, since it removes what `publish` reads."""
    job.draft.clear()
    clear_leftovers(job.draft.output)
    History(job.draft.output).prune(job.config.keep, job.config.keep_for)
    return folder
