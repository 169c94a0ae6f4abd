"""`shardmill verify`."""

from __future__ import annotations

from typing import Any

from shardmill import messages
from shardmill.cli import display
from shardmill.codec.streams import read_checked_frames
from shardmill.errors import DataLossError
from shardmill.inspection.accounting import RowAccount, counts_of_dropping
from shardmill.shards.finding import find_dataset
from shardmill.shards.verify import verify_version
from shardmill.versions.locate import Version

_MOST_PROBLEMS_SHOWN = 10


def _verify_files(paths: list[str]) -> dict[str, Any]:
    records, problems = 0, []
    with display.progress_bar("Verifying") as update:
        for done, path in enumerate(paths):
            update("Verifying", done, len(paths))
            try:
                records += sum(part.frames.size for part in read_checked_frames(path))
            except DataLossError as error:
                problems.append(str(error))
    return {"records": records, "files": len(paths), "fingerprint": None, "problems": problems}


def _verify_version(version: Version) -> dict[str, Any]:
    splits = version.manifest.splits.values()
    records = sum(split.records for split in splits)
    with display.progress_bar("Verifying") as update:
        problems = verify_version(version, lambda done: update("Verifying", done, records))
    files = sum(len(split.shards) for split in splits)
    summary = {"records": records, "files": files, "fingerprint": version.manifest.fingerprint, "problems": problems}
    return summary | counts_of_dropping(version.manifest)


def run_verify(paths: list[str], as_json: bool) -> None:
    dataset = find_dataset(paths)
    summary = _verify_version(dataset) if isinstance(dataset, Version) else _verify_files(dataset)
    problems = summary["problems"]
    if as_json:
        print(messages.json_line({"ok": not problems} | summary))
    if problems:
        lines = problems[:_MOST_PROBLEMS_SHOWN]
        if len(problems) > len(lines):
            lines.append(f"And {len(problems) - len(lines):,} more.")
        raise DataLossError("\n".join(lines))
    found = f"{messages.count(summary['records'], 'record')} in {messages.count(summary['files'], 'file')}"
    if isinstance(dataset, Version):
        display.say(f"OK: {messages.path(dataset.folder)} matches its manifest, with {found}.")
        if dataset.manifest.dropped:
            display.say(f"The counts add up: {RowAccount.of(dataset.manifest)}.")
    else:
        display.say(f"OK: {found}, all with the right checksums. There is no manifest to compare them with.")
