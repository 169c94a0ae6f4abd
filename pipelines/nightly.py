"""The whole of `shardmill build`: decide, build, and tidy up. It imports Beam only if there is work to do."""

from __future__ import annotations

import contextlib
import datetime
import errno
import functools
import importlib.util
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardmill import messages, storage
from shardmill.errors import ConfigError, ShardmillError, SupersededError
from shardmill.spec.config import Config
from shardmill.spec.loading import ConfigLike, load_config
from shardmill.steps.background import within
from shardmill.steps.freshness.changes import changes_since, class_changes
from shardmill.steps.freshness.recipe import Recipe, recipe_of
from shardmill.steps.monitor import Progress
from shardmill.steps.publish.checks import require_same_dataset
from shardmill.steps.read.listing import Listed, list_here
from shardmill.steps.read.lookups import Lookups
from shardmill.steps.remember import recall
from shardmill.steps.usercode.transform import UserTransform
from shardmill.storage.failures import describe_os_error
from shardmill.versions.draft import Draft, clear_leftovers
from shardmill.versions.history import History
from shardmill.versions.locate import Version
from shardmill.versions.output import LATEST, Output

_ATTEMPTS = 3
_log = logging.getLogger("shardmill")


class _Decision(NamedTuple):
    base: str | None
    reasons: list[str]
    """Why to build. With none, `latest` stays."""
    latest: Version | None = None
    held: str | None = None
    """A version that was rolled back, and that a build would only make again."""
    listed: list[Listed] | None = None


def _open(output: Output, name: str | None) -> Version | None:
    manifest = output.manifest_of(name)
    return Version(storage.real(output.path(str(name))), manifest) if manifest else None


def _compare(config: Config, output: Output, base: str | None, latest: Version, recipe: Recipe) -> _Decision:
    """Lists the sources, and compares them and the recipe with `latest`. It only reads."""
    listed = list_here(config)
    sources = [item.files for item in listed]
    reasons = changes_since(latest, config, recipe, sources) or class_changes(latest, config)
    if not reasons and config.transform and config.watch is None:
        reasons = ["its `transform` may open files, and there is no `watch` to list them"]
    if reasons:
        for name, hold in History(output).holds():
            rolled_back = _open(output, name) if hold.is_made_alike(recipe) else None
            if rolled_back and not changes_since(rolled_back, config, hold.recipe, sources):
                return _Decision(base, [], latest, name, listed)
    return _Decision(base, reasons, latest, None, listed)


def _decide(config: Config, output: Output, force: bool, refit: bool, patience: float | None) -> _Decision:
    base = output.target_of(LATEST)
    latest = _open(output, base)
    if latest and not force:
        require_same_dataset(config, latest.manifest)
    config, memory = recall(config, refit)
    if force or latest is None:
        cause = "`latest` is missing or damaged" if base or output.versions() else "there is no version yet"
        return _Decision(base, ["it was forced" if force else cause])
    if refit:
        return _Decision(base, ["its features are to be fitted afresh"])
    recipe = recipe_of(config, UserTransform.of(config), Lookups.of(config), memory)
    compare = functools.partial(_compare, config, output, base, latest, recipe)
    if patience is None:
        return compare()
    return within(patience, compare) or _Decision(base, [f"its sources could not be checked in {patience:g} s"])


def _summarize(version: Version) -> dict[str, Any]:
    manifest, run = version.manifest, version.run_record()
    splits = {
        name: {"records": split.records, "shards": len(split.shards), "bytes": sum(s.bytes for s in split.shards)}
        | split.model_dump(include={"tokens"}, exclude_defaults=True)
        for name, split in manifest.splits.items()
    }
    return {
        "version": version.name,
        "path": version.folder,
        "fingerprint": manifest.fingerprint,
        "rows_read": manifest.rows_read,
        "records": manifest.records,
        "rejected": manifest.rejected,
        **manifest.model_dump(
            include={"rows_kept", "dropped", "dropped_where", "lookups", "records_by_source"}, exclude_defaults=True
        ),
        **({"truncated": manifest.truncated} if manifest.truncated else {}),
        "splits": splits,
        "bytes": sum(split["bytes"] for split in splits.values()),
        "reused": run.get("reused", 0),
        "reused_rows": run.get("reused_rows", 0),
    } | {key: run.get(key, []) for key in ("afresh", "rejects", "detected", "warnings")}


def _skipped(decision: _Decision, config: Config) -> dict[str, Any]:
    assert decision.latest is not None
    warnings = [warning for item in decision.listed or () for warning in item.warnings]
    if decision.held:
        warnings.append(
            f"The sources and config are still those of {decision.held}, which was rolled back. "
            "Mend them, or pass --force if they are right. A change to a look-up is not enough."
        )
    status = "held" if decision.held else "unchanged"
    no_work = {"reused": 0, "reused_rows": 0, "afresh": [], "detected": []}
    return {"status": status} | _summarize(decision.latest) | no_work | {"warnings": warnings}


def _plan(config: Config, decision: _Decision) -> dict[str, Any]:
    listed, history = decision.listed or list_here(config), History(Output(config.output_folder))
    sources = [
        {"format": source.format, "split": source.split, "files": len(files), "bytes": sum(f.size for f in files)}
        for source, (files, *_) in zip(config.sources, listed, strict=True)
    ]
    warnings = [warning for item in listed for warning in item.warnings] + [
        f"{version} was rolled back. Without --force, a build that still has its data is refused."
        for version, _ in history.holds()
        if version > (decision.base or "")
    ]
    planned = {"status": "planned", "warnings": warnings}
    would_prune = history.expired(config.keep, config.keep_for, coming=int(bool(decision.reasons)))
    return (planned if decision.reasons else _skipped(decision, config)) | {
        "sources": sources,
        "would_prune": would_prune,
    }


def _tidy(config: Config, output: Output, summary: dict[str, Any]) -> None:
    """Prunes old versions. Trouble here is no reason to call the night a failure."""
    try:
        summary["pruned"] = History(output).prune(config.keep, config.keep_for)
        clear_leftovers(output)
    except OSError as error:
        summary["warnings"].append(f"Old versions were not all pruned: {error}")


@contextlib.contextmanager
def _explained(output: Output) -> Iterator[None]:
    """Turns the system's errors into messages that say what to do."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise ShardmillError(
                f"Cannot write to {messages.path(output.folder)}: {error.strerror}.\n"
                "A build needs room for twice the uncompressed dataset, or three times if its sources are compressed "
                "or binary. Free some, or choose another --output."
            ) from error
        raise ShardmillError(f"Cannot use {describe_os_error(error, output.folder)}") from error


@contextlib.contextmanager
def root_logger_kept() -> Iterator[None]:
    """Stops Beam from giving the root logger a handler, after which the caller's `basicConfig` would do nothing."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _require_beam() -> None:
    if importlib.util.find_spec("apache_beam") is None:
        raise ConfigError("Building needs Apache Beam. Run `pip install .` in Shardmill's folder, without --no-deps.")


def _attempt(
    config: Config,
    force: bool,
    refit: bool,
    dry_run: bool,
    patience: float | None,
    on_build: Callable[[], None],
    options: dict[str, Any],
) -> dict[str, Any]:
    output = Output(config.output_folder)
    decision = _decide(config, output, force, refit, patience)
    if dry_run:
        return {"reasons": decision.reasons} | _plan(config, decision)
    if decision.reasons:
        _log.info("Building %s, since %s.", config.name, ", and ".join(decision.reasons))
        _require_beam()
        on_build()
        from shardmill.pipelines.version import build_version

        clear_leftovers(output)
        draft = Draft.following(output, decision.base)
        result = build_version(config, draft, reasons=decision.reasons, force=force, refit=refit, **options)
        if not isinstance(result, Version):
            return {"reasons": decision.reasons} | result
        summary = {"status": "built"} | _summarize(result)
    else:
        summary = _skipped(decision, config)
    _tidy(config, output, summary)
    return {"reasons": decision.reasons} | summary


def regenerate(
    config: Config,
    *,
    force: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    beam_arguments: Sequence[str] = (),
    wait: bool = True,
    refit: bool = False,
    patience: float | None = None,
    on_build: Callable[[], None] = lambda: None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> dict[str, Any]:
    """Builds if anything has changed, and returns the summary. A build that another overtakes decides again.

    If finding out takes more than `patience` seconds, it builds. `on_build` is called just before Beam is needed.
    """
    options = {"workers": workers, "beam_arguments": beam_arguments, "wait": wait, "on_progress": on_progress}
    started = time.monotonic()
    common: dict[str, Any] = {"name": config.name, "status": None, "warnings": [], "pruned": []}
    if beam_arguments or config.runner or not wait:
        _require_beam()
        from shardmill.pipelines.runners import choose_runner
        from shardmill.pipelines.version import validate_graph

        # Even if there is nothing to build, or a wrong option would show only on some later night.
        runner = choose_runner(config, beam_arguments, workers, wait)
        if runner.is_dry:
            validate_graph(config, runner)
            return common | {"status": "planned", "reasons": ["Dataflow accepts its graph"], "seconds": 0}
    with _explained(Output(config.output_folder)), contextlib.ExitStack() as cleanup:
        cleanup.callback(storage.close_archives)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                summary = _attempt(config, force, refit, dry_run, patience, on_build, options)
                break
            except SupersededError:
                if attempt == _ATTEMPTS:
                    raise
                _log.info("Another build or a rollback has overtaken this one. Starting again.")
    return common | summary | {"seconds": round(time.monotonic() - started, 3)}


def check_workers(workers: int | None) -> None:
    if workers is not None and workers < 1:
        raise ConfigError(f"workers must be at least 1, not {workers}.")


def prepare(
    config: ConfigLike,
    output: str | os.PathLike[str] | None,
    overrides: Mapping[str, Any] | None,
    date: datetime.date | str | None,
) -> Config:
    placed = {} if output is None else {"output": storage.absolute(os.fspath(output))}
    return load_config(config, {**(overrides or {}), **placed}, date)


def build(
    config: ConfigLike,
    *,
    output: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    date: datetime.date | str | None = None,
    force: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    beam_options: Sequence[str] = (),
    wait: bool = True,
    refit: bool = False,
) -> dict[str, Any]:
    """Builds a new version of a dataset and publishes it as `latest`, unless nothing has changed.

    This is `shardmill build` as a function. It logs to the logger `shardmill`.

    Args:
        config: The path of a config file, or the same keys as a dict, with paths from the current folder.
        output: Replaces the config's `output`.
        overrides: Keys to replace, as with `--set`: `{"checks.min_records": 1000}`.
        date: The day that a source's `days` count from, and `_date` in expressions. The default is today in UTC.
        force: Builds even if nothing has changed, the data was rolled back, or the output holds another dataset.
        dry_run: Reports whether and why it would build, and writes nothing.
        workers: The local runner's threads. The default is one per core.
        beam_options: Options for Beam, such as `["--runner=DataflowRunner", "--project=..."]`.
        wait: False returns as soon as a Dataflow job is submitted.
        refit: Fits vocabularies, scales and buckets afresh, and lets ids and splits differ from earlier versions'.

    Returns:
        The summary that [`shardmill build --json`](commands.md#build) prints.

    Raises:
        ConfigError: If the config or an argument is wrong.
        CheckError: If the new version fails the config's `checks`.
        ShardmillError: For any other failure. A failed build leaves `latest` as it was.

    Examples:
        >>> summary = shardmill.build("configs/clicks.yaml")
        >>> summary["records"], list(summary["splits"])
        (200, ['train', 'validation'])
    """
    if isinstance(beam_options, str):
        raise ConfigError('beam_options is a list, such as ["--runner=DaskRunner"].')
    check_workers(workers)
    options: dict[str, Any] = {"workers": workers, "beam_arguments": beam_options, "wait": wait, "refit": refit}
    with root_logger_kept():
        return regenerate(prepare(config, output, overrides, date), force=force, dry_run=dry_run, **options)
