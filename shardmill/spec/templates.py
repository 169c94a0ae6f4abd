"""Text with names in braces, as in a source's `pattern` and a feature's `path`."""

from __future__ import annotations

import string


def split_template(template: str) -> tuple[list[str], list[str]]:
    """Splits a template into its names, and the text before, between and after them. Raises ValueError."""
    names, literals = [], [""]
    for literal, name, format_spec, conversion in string.Formatter().parse(template):
        literals[-1] += literal
        if name is not None:
            if not name or format_spec or conversion:
                raise ValueError("each field is a name in braces, such as {label}")
            names.append(name)
            literals.append("")
    return names, literals


def fixed_folder(template: str) -> str | None:
    """Finds the folder that a path's template names before its first field. It is None if the field decides that."""
    start = split_template(template)[1][0]
    folder = start[: start.rfind("/") + 1]
    if not start or folder == "/" or folder.endswith("://"):
        return None
    return folder or "./"
