"""`shardmill versions` and `shardmill rollback`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shardmill import messages, storage
from shardmill.cli import display
from shardmill.errors import ConfigError
from shardmill.inspection.accounting import counts_of_dropping
from shardmill.versions.history import History
from shardmill.versions.locate import Version
from shardmill.versions.output import FAILED, LATEST, Output, time_of

_STATES = ("latest", "pinned", "rolled_back", "failed")


def _history_of(path: str) -> History:
    output = Output(storage.absolute(path))
    if not output.own_names() and not output.target_of(FAILED):
        raise ConfigError(f"{messages.path(output.folder)} has no versions. Name the output folder of a build.")
    return History(output)


def _describe(history: History) -> list[dict[str, Any]]:
    output, found = history.output, []
    latest, failed = output.target_of(LATEST), output.target_of(FAILED)
    states: dict[str, Sequence[str | None]] = {
        "latest": [latest],
        "pinned": history.pinned(),
        "rolled_back": history.rolled_back(),
        "failed": [failed],
    }
    for place in [*output.versions(), *filter(None, [failed])]:
        manifest, name = output.manifest_of(place), place.rpartition("/")[2]
        record = Version(output.path(place), manifest).run_record() if manifest else {}
        shards = [shard for split in manifest.splits.values() for shard in split.shards] if manifest else []
        started = time_of(name)
        found.append(
            {
                "version": name,
                "started": started.isoformat() if started else None,
                "fingerprint": manifest.fingerprint if manifest else None,
                "reasons": record.get("reasons", []),
                "records": sum(shard.records for shard in shards),
                "bytes": sum(shard.bytes for shard in shards),
                **(counts_of_dropping(manifest) if manifest else {}),
                **{state: place in names for state, names in states.items()},
            }
        )
    return found


def _row_counts(item: dict[str, Any]) -> list[str]:
    """Writes the rows that a version read, rejected and dropped, or blanks if its config had no rule that drops any."""
    if "dropped" not in item:
        return ["", "", ""]
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in item["dropped"].items())
    return [f"{item['rows_read']:,}", f"{item['rejected']:,}", dropped]


def _show(versions: list[dict[str, Any]]) -> None:
    has_drops = any("dropped" in item for item in versions)
    counts = {"read": True, "rejected": True, "dropped": False} if has_drops else {}
    headings = {"version": False, **counts, "records": True, "size": True, "": False, "built since": False}
    rows = (
        (
            item["version"],
            *(_row_counts(item) if has_drops else ()),
            f"{item['records']:,}" if item["fingerprint"] else "damaged",
            messages.size(item["bytes"]),
            ", ".join(state.replace("_", " ") for state in _STATES if item[state]),
            messages.shorten(", and ".join(item["reasons"]), 70),
        )
        for item in versions
    )
    display.show_table(headings, rows, display.out)


def run_versions(path: str, pin: list[str], unpin: list[str], as_json: bool) -> None:
    history = _history_of(path)
    for name in pin:
        history.pin(name)
    for name in unpin:
        history.unpin(name)
    versions = _describe(history)
    if as_json:
        print(messages.json_line(versions))
    else:
        _show(versions)


def run_rollback(path: str, to: str | None, as_json: bool) -> None:
    before, after = _history_of(path).roll_back(to)
    display.say(f"`latest` is now {after}, and was {before}.", "bold")
    if before and after < before:
        display.say("Builds will refuse that data until it is mended, the config changes, or one has --force.")
    if as_json:
        print(messages.json_line({"from": before, "to": after}))
