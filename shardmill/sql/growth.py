"""Limits the functions whose results can be far larger than their arguments, which DuckDB's `memory_limit` misses."""

from __future__ import annotations

from collections.abc import Sequence

MOST_VALUES = 100_000
"""The most values or characters that one call may make for one row."""
_SERIES = ("range", "generate_series")
_SIZED = ("lpad", "rpad", "list_resize", "array_resize", "bitstring")
GROWING = (*_SERIES, *_SIZED, "repeat")


def _size(function: str, arguments: Sequence[str]) -> str:
    """Spells the size of a call's result."""
    numbers = [f"({argument})::DOUBLE" for argument in arguments]
    if function in _SIZED:
        return numbers[1]
    if function == "repeat":
        return f"CASE WHEN {numbers[1]} > 4 THEN {numbers[1]} * len({arguments[0]}) END"
    start, stop, step = ["0", *numbers, "1"] if len(numbers) == 1 else [*numbers, "1"][:3]
    return f"({stop} - {start}) / {step}"


def guarded(function: str, arguments: Sequence[str], are_times: bool) -> str:
    """Spells a call's last argument so that it fails where the result would be too large. TRY can catch that."""
    size = _size(function, [f"epoch({argument})" for argument in arguments] if are_times else arguments)
    refusal = f"'{function}() may make at most {MOST_VALUES:,} values or characters for a row'"
    return (
        f"CASE WHEN (CASE WHEN {size} > {MOST_VALUES} THEN {refusal} ELSE 'true' END)::BOOLEAN THEN {arguments[-1]} END"
    )
