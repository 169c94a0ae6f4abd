"""Packs what a step yielded as bytes, and unpacks it so that its runs and held rows refer to those bytes.

A pack is the stashed bytes, then a pickle of the outputs, and then the pickle's size. Whoever can write in an
output folder could forge one, so unpickling admits only the few types that a step yields.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from shardmill.codec.data import Buffer
from shardmill.steps.stash import InElement, Stash, Stashed, StashedObject

_ALIGNMENT = 16
_SIZE_BYTES = 8
_ADMITTED = {
    "collections": {"Counter"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "numpy.core.multiarray": {"_reconstruct", "scalar"},
    "numpy.core.numeric": {"_frombuffer"},
    "pyarrow.lib": {
        *("_restore_array", "py_buffer", "type_for_alias", "field", "binary", "timestamp"),
        *("dictionary", "list_", "large_list", "struct"),
    },
    "shardmill.reasons": {"Reason"},
    "shardmill.statistics.totals": {"Totals"},
    "shardmill.steps.choose.rows": {"HeldRows", "ValidRows"},
    "shardmill.steps.counts": {"RowCounts", "RowReport"},
    "shardmill.steps.encode.rejects": {"SavedRejects"},
    "shardmill.steps.encode.validator": {"BlockReport"},
    "shardmill.steps.reuse.work": {"Work"},
    "shardmill.steps.shuffle.runs": {"Run"},
    "shardmill.steps.stash": {"StashedObject"},
    "shardmill.validation.findings": {"Findings", "Least", "Notice"},
    "shardmill.validation.validated": {"Validated"},
    "shardmill.versions.stored_config": {"Reading"},
}


@dataclass(frozen=True)
class UnpackedStash(Stash):
    """Leaves bytes where they are, uncopied, for outputs that are about to be packed."""

    def put(self, *buffers: Buffer) -> list[Stashed]:
        return [InElement(cast(bytes, memoryview(buffer))) for buffer in buffers]


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.parts: list[Buffer] = []
        self._size = 0

    def persistent_id(self, value: object) -> tuple[int, int] | None:
        if not isinstance(value, InElement):
            return None
        start, padding = self._size, bytes(-value.size % _ALIGNMENT)
        self.parts += [value.data, padding]
        self._size += value.size + len(padding)
        return start, start + value.size


class _Unpacker(pickle.Unpickler):
    def __init__(self, pickled: Buffer, content: Stashed, buffers: Iterable[Buffer] = ()) -> None:
        super().__init__(io.BytesIO(pickled), buffers=buffers)
        self._content = content

    def persistent_load(self, bounds: Sequence[int]) -> Stashed:
        return self._content.part(*bounds)


class _WaryUnpacker(_Unpacker):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ADMITTED.get(module, ()):
            raise pickle.UnpicklingError(f"no step yields a {module}.{name}")
        return super().find_class(module, name)


def pack(value: object) -> list[Buffer]:
    """Gives the parts of a pack. What the value has stashed must be in an UnpackedStash."""
    packer = _Packer(file := io.BytesIO())
    packer.dump(value)
    return [*packer.parts, file.getvalue(), file.tell().to_bytes(_SIZE_BYTES, "little")]


def unpack(content: Stashed, *, is_own: bool = False) -> Any:
    """Undoes `pack`, and reads none of the stashed bytes.

    Unless this build made the pack, it raises UnpicklingError for a type that is not admitted.
    """
    end = content.size - _SIZE_BYTES
    size = int.from_bytes(content.part(end, content.size).read(), "little")
    unpacker = _Unpacker if is_own else _WaryUnpacker
    return unpacker(content.part(end - size, end).read(), content).load()


def require_admitted(stashed: StashedObject) -> None:
    """Tries an object in a pack, which later steps load with no such care. Raises UnpicklingError."""
    view = stashed.content.view()
    pickled, *buffers = (view[start:end] for start, end in stashed.bounds)
    _WaryUnpacker(pickled, InElement(b""), buffers).load()
