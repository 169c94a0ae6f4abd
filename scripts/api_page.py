"""python scripts/api_page.py > docs/api.md: lists the public Python names, from their docstrings."""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent
INTRO = """# Python reference

These are all the public names, under `shardmill`. Any other is private, and may change. Each links to its source,
whose docstring has the arguments and examples. `help(shardmill.load)` shows those too, and so does `mkdocs serve`.
"""
SECTIONS = {
    "Building and inspecting": r"build|write|init|report|diff|Page",
    "Opening data": r"load|mix|tf_feature_spec|\w+Dataset|AUTOTUNE",
    "Dataset": r"Dataset",
    "Iterators": r"\w+Iterator",
    "Serving": r"[eE]ncoder",
    "Errors": r"\w+Error",
    "Beam": r"transforms|pipelines",
    "Queues": r"queues",
    "Parsing and decoding": r".*",
}
"""Each heading, with the first parts of the names under it. The first that matches has a name."""
IN_FULL = ("Dataset", "DatasetIterator", "Encoder", "Page")
"""The classes whose members get a line each. Those of the others are only named."""


def public_names() -> list[str]:
    lines = (ROOT / "tests/public_surface.txt").read_text()
    return re.findall(r"^shardmill\.([\w.]+)(?:\((?!\)\.).*)?$", lines, re.MULTILINE)


def by_section() -> dict[str, list[str]]:
    sections: dict[str, list[str]] = {heading: [] for heading in SECTIONS}
    for name in sorted(public_names(), key=str.casefold):
        first = name.partition(".")[0]
        sections[next(heading for heading, pattern in SECTIONS.items() if re.fullmatch(pattern, first))].append(name)
    return sections


def line_for(name: str, members: list[str]) -> str:
    value = pkgutil.resolve_name(f"shardmill.{name}")
    value = getattr(value, "fget", value)
    if not callable(value) or not inspect.getdoc(value):
        return f"- `{name}`"
    path = Path(inspect.getfile(inspect.unwrap(value))).resolve().relative_to(ROOT.resolve())
    summary = re.split(r"(?<=\.)\s", inspect.getdoc(value) or "")[0]
    named = f" It has {', '.join(f'`{member}`' for member in members)}." if members else ""
    return f"- [`{name}`](../{path}): {' '.join(summary.split())}{named}"


def lines_for(names: list[str]) -> Iterator[str]:
    for name in names:
        owner = name.rpartition(".")[0]
        if owner not in names or owner in IN_FULL:
            members = [item.rpartition(".")[2] for item in names if item.rpartition(".")[0] == name]
            yield line_for(name, [] if name in IN_FULL else members)


def page() -> str:
    sections = (f"\n## {heading}\n\n" + "\n".join(lines_for(names)) + "\n" for heading, names in by_section().items())
    return INTRO + "".join(sections)


def site_page() -> str:
    """Makes the site's version of the page, on which mkdocstrings shows each docstring whole."""
    parts = ["# Python reference\n"]
    for heading, names in by_section().items():
        parts += [f"## {heading}\n", *(f"::: shardmill.{name}\n" for name in names)]
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
