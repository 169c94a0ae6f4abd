"""`shardmill inspect` and `shardmill report`."""

from __future__ import annotations

from typing import Any

from shardmill import messages
from shardmill.cli import display
from shardmill.errors import ConfigError
from shardmill.inspection import fits, foreign, wording
from shardmill.inspection.accounting import RowAccount, counts_of_dropping, describe_matches
from shardmill.inspection.pages.page import Page
from shardmill.inspection.remarks import remarks_on
from shardmill.inspection.subject import Subject, open_subject
from shardmill.spec.features import AnyFeature
from shardmill.statistics.model import SplitStatistics
from shardmill.versions import tfds
from shardmill.versions.manifest import describe_features

_MOST_REMARKS = 20


def read_subject(paths: list[str]) -> Subject:
    with display.progress_bar("Reading") as update:
        return open_subject(paths, lambda done, total: update("Reading", done, total))


def save_page(page: str, path: str) -> None:
    Page(page).save(path)
    display.say(f"Page: {messages.path(path)}")


def _summary(subject: Subject) -> dict[str, Any]:
    splits = {
        name: {
            "bytes": subject.bytes_in(name),
            "shards": [file._asdict() for file in subject.files[name]],
            **split.model_dump(exclude_none=True),
        }
        for name, split in subject.splits.items()
    }
    summary = {
        "name": subject.name,
        "kind": subject.inventory.kind if subject.inventory else foreign.EXAMPLE,
        "compression": subject.compression,
        "records": subject.records,
        "features": describe_features(subject.features),
        "splits": splits,
        "remarks": [str(remark) for remark in remarks_on(subject)],
    }
    if subject.inventory:
        return summary | {"spec": foreign.parsing_spec(subject.inventory)}
    assert subject.version is not None
    manifest = subject.version.manifest
    identity = {"version": subject.version.name, "path": subject.place, "fingerprint": manifest.fingerprint}
    counts = {"rejected": manifest.rejected, **counts_of_dropping(manifest)}
    counts |= manifest.model_dump(include={"lookups"}, exclude_defaults=True)
    return (
        identity
        | summary
        | counts
        | {"vocabularies": fits.vocabularies(subject), "tfds_obstacles": tfds.obstacles(manifest)}
    )


def _feature_row(name: str, feature: AnyFeature, split: SplitStatistics) -> tuple[str, ...]:
    missing = split.share_missing(name)
    return (
        name,
        feature.type_text,
        wording.share(missing) if missing else "",
        wording.exact_summary(split.features[name], feature),
        wording.sampled_summary(split.features[name], feature),
    )


def _show_features(subject: Subject, name: str) -> None:
    split = subject.splits[name]
    sampled = split.sample_records < split.records
    rows = (_feature_row(feature_name, feature, split) for feature_name, feature in subject.features.items())
    more = f"in a sample of {split.sample_records:,}" if sampled else ""
    title = f"{name} feature" if subject.version else "feature"
    display.show_table({title: False, "type": False, "missing": True, "values": False, more: False}, rows, display.out)


def _show_fits(subject: Subject) -> None:
    rows = [(name, fits.describe(feature)) for name, feature in subject.features.items() if feature.fit_options]
    if rows:
        display.show_table({"fitted feature": False, "stored as": False}, rows, display.out)


def _how_to_read(subject: Subject) -> list[str]:
    """Says whether TensorFlow Datasets opens a version, or how to parse plain files."""
    if subject.version:
        obstacles = tfds.obstacles(subject.version.manifest)
        if obstacles:
            return [f"TensorFlow Datasets cannot open it: {'; '.join(obstacles)}."]
        folder = messages.path(subject.version.folder)
        return [f"TensorFlow Datasets opens it with tfds.builder_from_directory({folder!r})."]
    spec = foreign.parsing_spec(subject.inventory) if subject.inventory else None
    if spec:
        return spec.split("\n")
    return ["shardmill.TFRecordDataset reads them as bytes, for the parser of whatever wrote them."]


def _show(subject: Subject, split: str | None) -> None:
    def say(text: str = "", style: str = "") -> None:
        display.say(text, style, display.out)

    kind = subject.inventory.kind if subject.inventory else foreign.EXAMPLE
    if kind == foreign.OTHER:
        records = messages.count(subject.records, "record that is no Example", "records that are not Examples")
    else:
        records = messages.count(subject.records, f"{kind} record")
    compression = "not compressed" if subject.compression == "none" else f"compression: {subject.compression}"
    say(f"{subject.name}: {records}, {compression}.", "bold")
    if version := subject.version:
        manifest = version.manifest
        identity = f"Version {version.name}, with fingerprint {manifest.fingerprint}."
        if manifest.dropped:
            say(identity)
            say(f"{RowAccount.of(manifest)}.")
        else:
            say(f"{identity} {messages.count(manifest.rejected, 'row')} rejected.")
        for line in describe_matches(manifest.lookups):
            say(line)
    rows = (
        (name, f"{item.records:,}", f"{len(subject.files[name]):,}", messages.size(subject.bytes_in(name)))
        for name, item in subject.splits.items()
    )
    display.show_table({"split": False, "records": True, "shards": True, "size": True}, rows, display.out)
    for name in subject.filled:
        if subject.features and split in (None, name):
            _show_features(subject, name)
    _show_fits(subject)
    if remarks := remarks_on(subject):
        say()
        say("Worth a look:", "yellow")
        for remark in remarks[:_MOST_REMARKS]:
            say(f"  {remark}")
        if len(remarks) > _MOST_REMARKS:
            say(f"  And {len(remarks) - _MOST_REMARKS:,} more, which `shardmill report` lists.")
    say()
    for line in _how_to_read(subject):
        say(line)


def run_inspect(paths: list[str], split: str | None, as_json: bool) -> None:
    subject = read_subject(paths)
    if split is not None and split not in subject.splits:
        raise ConfigError(f"There is no split {messages.quote(split)}. {messages.suggest(split, subject.splits)}")
    if as_json:
        summary = _summary(subject)
        if split:
            summary["splits"] = {split: summary["splits"][split]}
        print(messages.json_line(summary))
    else:
        _show(subject, split)


def run_report(paths: list[str], output: str) -> None:
    from shardmill.inspection.pages.report import report_page

    subject = read_subject(paths)
    with display.progress_bar("Reading"):
        page = report_page(subject)
    save_page(page, output)
