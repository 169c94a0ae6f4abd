"""`shardmill build`."""

from __future__ import annotations

import os
from typing import Any

from shardmill import messages
from shardmill.cli import display, process
from shardmill.errors import ShardmillError
from shardmill.inspection.accounting import RowAccount, describe_matches
from shardmill.pipelines.nightly import prepare, regenerate
from shardmill.spec.overrides import parse_override
from shardmill.steps.reuse import reasons
from shardmill.versions.manifest import REJECTS, Matches

_MOST_REASONS_SHOWN = 10


def _show_splits(splits: dict[str, Any]) -> None:
    rows = []
    for name, split in splits.items():
        tokens = [f"{sum(split['tokens'].values()):,}"] if "tokens" in split else []
        rows.append([name, f"{split['records']:,}", *tokens, f"{split['shards']:,}", messages.size(split["bytes"])])
    counted = {"tokens": True} if any("tokens" in split for split in splits.values()) else {}
    display.show_table({"split": False, "records": True, **counted, "shards": True, "size": True}, rows)


def _show_reuse(summary: dict[str, Any]) -> None:
    if summary["reused"]:
        display.say(f"Reused the last build's work on {messages.count(summary['reused'], 'file')}.")
        return
    if summary["reused_rows"]:
        display.say(f"Reused the last build's work on {messages.count(summary['reused_rows'], 'row')}.")
    for item in summary["afresh"]:
        if item["reason"] not in reasons.EXPECTED:
            display.say(f"Built {messages.count(item['rows'], 'row')} afresh, since {item['reason']}.")


def _show_built(summary: dict[str, Any]) -> None:
    account = RowAccount(
        summary["rows_read"],
        summary["records"],
        summary["rejected"],
        summary.get("dropped", {}),
        summary.get("rows_kept"),
        summary.get("dropped_where", {}),
    )
    display.say(f"Built {summary['name']} in {summary['seconds']:.1f} s: {account}.", "bold")
    _show_splits(summary["splits"])
    if summary["rejects"]:
        shown, others = summary["rejects"][:_MOST_REASONS_SHOWN], summary["rejects"][_MOST_REASONS_SHOWN:]
        rows = [(f"{item['rows']:,}", f"{item['feature'] or 'the row'} {item['reason']}") for item in shown]
        if others:
            rows.append((f"{sum(item['rows'] for item in others):,}", messages.count(len(others), "other reason")))
        display.show_table({"rejected": True, "because": False}, rows)
    display.say("")
    for name, count in summary.get("truncated", {}).items():
        display.say(f"Truncated {name!r} to its `max_length` in {messages.count(count, 'record')}.")
    for line in describe_matches({name: Matches(**found) for name, found in summary.get("lookups", {}).items()}):
        display.say(line)
    _show_reuse(summary)
    for found in summary["detected"]:
        display.say(f"Detected in {found}")
    if summary["rejects"]:
        display.say(f"Rejects: {messages.path(os.path.join(summary['path'], REJECTS))}")


def _show(summary: dict[str, Any]) -> None:
    name, status = summary["name"], summary["status"]
    if status == "built":
        _show_built(summary)
    else:
        headlines = {
            "unchanged": f"Nothing has changed, so {name} needs no build.",
            "held": f"There is nothing new to publish for {name}.",
            "planned": f"Would build {name}, since {', and '.join(summary['reasons'])}.",
            "submitted": f"Submitted {name}. The job will check and publish it.",
        }
        display.say(headlines[status], "bold")
    for index, source in enumerate(summary.get("sources", ())):
        files, split = messages.count(source["files"], f"{source['format']} file"), source["split"]
        display.say(f"sources[{index}]: {files}, {messages.size(source['bytes'])}{f', for {split}' if split else ''}.")
    for key, verb in (("would_prune", "Would prune"), ("pruned", "Pruned")):
        if summary.get(key):
            display.say(f"{verb} {', '.join(summary[key])}.")
    for warning in summary["warnings"]:
        display.say(f"Warning: {warning}", "yellow")
    if "path" in summary:
        display.say(f"Dataset: {messages.path(summary['path'])}")


def run_build(
    path: str, output: str | None, settings: list[str], date: str | None, as_json: bool, **options: Any
) -> None:
    """`options` are those of `regenerate`."""
    try:
        config = prepare(path, output, dict(map(parse_override, settings)), date)
        with display.logging_to_stderr(), display.progress_bar("Starting", logs=True) as update:
            summary = regenerate(
                config,
                on_progress=lambda progress: update(*progress),
                on_build=lambda: process.import_beam_for_local_use(runs_users_code=bool(config.transform)),
                **options,
            )
    except KeyboardInterrupt:
        raise ShardmillError("Interrupted. The published versions are unharmed.") from None
    _show(summary)
    if as_json:
        print(messages.json_line(summary))
