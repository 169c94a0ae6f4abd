"""Checks an expression against some features, for a config and for the reader's `where` alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from shardmill import messages
from shardmill.sql.expression import Expression


def type_of(expression: Expression, types: Mapping[str, str | None], explain: Callable[[str], str]) -> str:
    """Gives the SQL type of an expression's result, from those of the names that it may use. Raises ValueError.

    A file's type is None. `explain` says why a name that is not among them cannot be used.
    """
    if unknown := expression.unknown(types):
        message = explain(unknown.name)
        for separator, word in ((".", "dot"), ("/", "slash")):
            if nested := [other for other in types if other.startswith(unknown.name + separator)]:
                message = f'a name with a {word} needs double quotes, as in "{messages.printable(nested[0])}".'
        raise expression.mistake(message, unknown.position)
    used = {name: types[name] for name in expression.inputs(types)}
    for name in (name for name, kind in used.items() if kind is None):
        advice = f"Make what it needs a feature, such as {{type: int64, column: {name}.height}}."
        raise expression.mistake(f"{name!r} is a file, which an expression cannot see. {advice}", None)
    if len({name.lower() for name in used}) < len(used):
        raise expression.mistake("SQL cannot tell apart two names that differ only in case. Rename one.", None)
    return expression.type_given({name: str(kind) for name, kind in used.items()})


def require_boolean(expression: Expression, kind: str) -> None:
    if kind != "BOOLEAN":
        raise expression.mistake(f"this must be true or false, and is a {kind}. Compare it with something.", None)
