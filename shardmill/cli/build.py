"""`shardmill build`."""

from __future__ import annotations

import json
import os
import time
from typing import TYPE_CHECKING, Any

from shardmill import messages
from shardmill.cli import display, process
from shardmill.errors import ShardmillError
from shardmill.spec.loading import load_config
from shardmill.store.manifest import REJECTS, RUN

if TYPE_CHECKING:
    from shardmill.store.locate import Version

_MOST_REASONS_SHOWN = 10


def summarize(version: Version, seconds: float) -> dict[str, Any]:
    manifest = version.manifest
    with open(version.path(RUN), "rb") as file:
        run = json.load(file)
    splits = {
        name: {"records": split.records, "shards": len(split.shards), "bytes": sum(s.bytes for s in split.shards)}
        for name, split in manifest.splits.items()
    }
    return {
        "name": manifest.name,
        "version": version.name,
        "path": version.folder,
        "fingerprint": manifest.fingerprint,
        "rows_read": manifest.rows_read,
        "records": manifest.rows_read - manifest.rejected,
        "rejected": manifest.rejected,
        "rejects": run["rejects"],
        "splits": splits,
        "bytes": sum(split["bytes"] for split in splits.values()),
        "seconds": round(seconds, 3),
        "detected": run["detected"],
        "warnings": run["warnings"],
    }


def _show(summary: dict[str, Any]) -> None:
    display.say(
        f"Built {summary['name']} in {summary['seconds']:.1f} s: {messages.count(summary['rows_read'], 'row')} read, "
        f"{summary['records']:,} written, {summary['rejected']:,} rejected.",
        "bold",
    )
    display.show_table(
        {"split": False, "records": True, "shards": True, "size": True},
        (
            (name, f"{split['records']:,}", f"{split['shards']:,}", messages.size(split["bytes"]))
            for name, split in summary["splits"].items()
        ),
    )
    if summary["rejects"]:
        shown, others = summary["rejects"][:_MOST_REASONS_SHOWN], summary["rejects"][_MOST_REASONS_SHOWN:]
        rows = [(f"{item['rows']:,}", f"{item['feature'] or 'the row'} {item['reason']}") for item in shown]
        if others:
            rows.append((f"{sum(item['rows'] for item in others):,}", messages.count(len(others), "other reason")))
        display.show_table({"rejected": True, "because": False}, rows)
    display.say("")
    for found in summary["detected"]:
        display.say(f"Detected in {found}")
    for warning in summary["warnings"]:
        display.say(f"Warning: {warning}", "yellow")
    if summary["rejects"]:
        display.say(f"Rejects: {messages.path(os.path.join(summary['path'], REJECTS))}")
    display.say(f"Dataset: {messages.path(summary['path'])}")


def run_build(path: str, output: str | None, workers: int | None, beam_arguments: list[str], as_json: bool) -> None:
    started = time.monotonic()
    try:
        overrides = {} if output is None else {"output": output if "://" in output else os.path.abspath(output)}
        config = load_config(path, **overrides)
        with display.progress_bar("Starting") as update:
            with process.importing():  # Only now, so that a wrong config is told at once.
                from shardmill.pipelines.build import build

            version = build(config, workers=workers, beam_arguments=beam_arguments, on_progress=lambda p: update(*p))
    except KeyboardInterrupt:
        raise ShardmillError("Interrupted. Nothing was published, and earlier versions are untouched.") from None
    summary = summarize(version, time.monotonic() - started)
    _show(summary)
    if as_json:
        print(messages.json_line(summary))
