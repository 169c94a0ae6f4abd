"""A proposed config as commented YAML."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

from shardmill import messages
from shardmill.errors import DataError
from shardmill.inference.detect import detect_sources
from shardmill.inference.proposal import Proposal, propose_all
from shardmill.inference.survey import Survey, survey_sources

_IMAGE_FEATURES = [
    Proposal("image", {"type": "image"}, "Add resize: [224, 224] to store them at one size."),
    Proposal("label", {"type": "label"}, "Each file's folder. If a CSV has the labels, run init on that instead."),
]


def _yaml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z_][\w./-]*", value, re.ASCII) and value.lower() != "null":
        return value
    if not isinstance(value, str) or value.isprintable():
        return messages.json_line(value)
    return (
        '"'
        + "".join(f"\\U{ord(char):08x}" if not char.isprintable() or char in '"\\' else char for char in value)
        + '"'
    )


def _feature_line(proposal: Proposal, width: int) -> str:
    if proposal.options is None:
        return f"  # {_yaml(proposal.name)} is left out: {messages.printable(proposal.comment)}."
    line = f"  {_yaml(proposal.name) + ':':{width}} {_yaml(proposal.options)}"
    return f"{line}  # {messages.printable(proposal.comment)}" if proposal.comment else line


def _assumptions(sources: list[dict[str, Any]], survey: Survey) -> list[str]:
    tables = [source for source in sources if source["format"] == "csv"]
    is_all_text = all(profile.best in ("string", "bytes") for profile in survey.profiles.values())
    notes = {
        f"Detected {', '.join(survey.detected)}.": survey.detected,
        "The first row looks like data. If it is a header, remove `columns`.": any("columns" in t for t in tables),
        "The first row is taken as a header. If it is data, add `columns`.": is_all_text
        and any("columns" not in t for t in tables),
        'In numbers such as 1.250, the point may group thousands. If so, set decimal: ",".': survey.has_doubtful_points,
    }
    return [f"  # {note}" for note, applies in notes.items() if applies]


def _suggestions(proposals: list[Proposal], survey: Survey, has_splits: bool) -> list[str]:
    lines = []
    plain = [
        p.name for p in proposals if p.options in ({"type": "int64"}, {"type": "string"}) and p.name in survey.profiles
    ]
    keys = [
        name for name in plain if survey.profiles[name].may_be_key and re.search(r"(?i)id$|key|^id|index|number", name)
    ]
    if keys and survey.rows > 1:
        lines.append(
            f"# key: {_yaml(keys[0])}  # It looks unique. A key keeps each row in its split as features change."
        )
    if not has_splits:
        lines.append("# splits: {train: 0.9, validation: 0.1}")
    if survey.unreadable:
        place = messages.printable(survey.first_unreadable)
        lines.append(f"# max_rejects: {survey.unreadable}  # So many rows cannot be read. The first: {place}.")
    return lines


def infer_config(
    paths: list[str],
    most_rows: int | None = None,
    encoding: str | None = None,
    on_progress: Callable[[int], None] = lambda rows: None,
) -> str:
    sources, survey = detect_sources(paths, encoding), Survey()
    if all(source["format"] == "images" for source in sources):
        proposals, basis = _IMAGE_FEATURES, "the folders' names"
    else:
        survey = survey_sources(sources, most_rows, on_progress)
        if any("pattern" in source for source in sources) and survey.unreadable:  # Then they are plain lines.
            sources = [{key: value for key, value in source.items() if key != "pattern"} for source in sources]
            survey = survey_sources(sources, most_rows, on_progress)
        if survey.has_doubtful_points:
            sources = [source | {"decimal": "."} if source["format"] == "csv" else source for source in sources]
        proposals = propose_all(survey.profiles) + [Proposal(name, None, why) for name, why in survey.left_out.items()]
        basis = f"{'the first' if most_rows else 'all'} {messages.count(survey.rows, 'row')}"
    if not any(proposal.options for proposal in proposals):
        raise DataError("\n".join(["No column can be a feature.", *(_feature_line(p, 0) for p in proposals[:5])]))
    stem = os.path.basename(os.path.abspath(re.split(r"[*?]", paths[0])[0])).partition(".")[0]
    name = re.sub(r"\W+", "_", stem).strip("_") or "dataset"
    width = min(max(len(_yaml(proposal.name)) for proposal in proposals) + 1, 32)
    lines = [
        f"# Inferred from {basis}. Paths are relative to this file, so save it in the current folder.",
        f"name: {_yaml(name)}",
        "sources:",
        *(f"  - {_yaml(source)}" for source in sources),
        *_assumptions(sources, survey),
        "features:",
        *(_feature_line(proposal, width) for proposal in proposals),
        *_suggestions(proposals, survey, any("split" in source for source in sources)),
        f"output: {_yaml(f'out/{name}')}",
    ]
    return "\n".join(lines) + "\n"
