"""The reference codec's packed rows. docs/contributing/architecture.md has their layout."""

from __future__ import annotations

from typing import Any

from shardmill.codec import protos
from shardmill.codec.data import Kind

_WHOLE_LIST = 0


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Gives a number, and the place after it."""
    if data[at] < 0x80:
        return data[at], at + 1
    rest, end = _read_varint(data, at + 1)
    return rest << 7 | data[at] & 0x7F, end


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _content(field: bytes) -> bytes:
    return field and field[_read_varint(field, 1)[1] :]


def _entries(features: dict[bytes, bytes]) -> bytes:
    entries = protos.Map()
    for name, feature in features.items():
        entries.entry.add(key=name, value=feature)
    return entries.SerializeToString()


def pack_row(values: list[tuple[bytes, Kind, Any]]) -> bytes:
    """Packs each feature's name, kind and values, which are None where the row lacks it."""
    features, packed = {}, []
    for name, kind, own in values:
        if own is None:
            packed.append(_varint(0))
            continue
        listed = own if kind is Kind.BYTES else own.tolist()
        features[name] = protos.Feature(**{protos.LIST_FIELDS[kind]: {"value": listed}}).SerializeToString()
        form = _WHOLE_LIST if kind is Kind.BYTES and len(own) != 1 else int(kind)
        content = _content(features[name]) if form == _WHOLE_LIST else _content(_content(features[name]))
        packed.append(_varint((len(content) << 2 | form) + 1) + content)
    return len(_entries(features)).to_bytes(4, "little") + b"".join(packed)


def expand_row(packed: bytes, names: list[bytes]) -> tuple[bytes, int]:
    """Gives a packed row's Example, and its own size. Other bytes may follow it."""
    features, at = {}, 4
    for name in names:
        mark, at = _read_varint(packed, at)
        if mark:
            size, form = divmod(mark - 1, 4)
            content, at = packed[at : at + size], at + size
            is_wrapped = form == Kind.BYTES or (form != _WHOLE_LIST and size)
            features[name] = _field(form or Kind.BYTES, _field(1, content) if is_wrapped else content)
    return protos.Record(features=[_entries(features)]).SerializeToString(), at
