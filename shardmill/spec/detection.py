"""What a config's sources imply about its boxes, and which lists go with them."""

from __future__ import annotations

from collections.abc import Sequence

from shardmill.spec.base import Mistake
from shardmill.spec.choosing.sections import written_columns
from shardmill.spec.columns import fold
from shardmill.spec.features import AnyFeature, Boxes, Features, boxes_in
from shardmill.spec.sources import BaseSource

_BOXES_COLUMN = "boxes"


def _only_column(name: str, feature: AnyFeature) -> str | None:
    columns = written_columns(name, feature)
    return fold(columns[0]) if len(columns) == 1 else None


def _convention(source: BaseSource) -> str:
    return f"{source.format} has {'normalized ' if source.boxes_are_normalized else ''}{source.box_format}"


def _imply_format(feature: Boxes, sources: Sequence[BaseSource]) -> None:
    """Takes the source options from the sources that have boxes of their own. Raises ValueError."""
    first, *others = (source for source in sources if source.box_format)
    implied = {"source_box_format": first.box_format, "source_normalized": first.boxes_are_normalized}
    for other in others:
        if (other.box_format, other.boxes_are_normalized) != tuple(implied.values()):
            raise ValueError(
                f"its sources write boxes differently: {_convention(first)}, and {_convention(other)}. "
                "Build a dataset from each format, and join them when reading."
            )
    if feature.source_box_format is None and not all(source.box_format for source in sources):
        raise ValueError(
            f"{_convention(first)} boxes. If the other sources have too, set `source_box_format: {first.box_format}`."
        )
    for option, value in implied.items():
        if getattr(feature, option) not in (None, value):
            raise ValueError(
                f"{_convention(first)} boxes, so remove `{option}`. `box_format` and `normalized` say what is stored."
            )
        setattr(feature, option, value)


def _imply_lengths(boxes: str, features: Features, sources: Sequence[BaseSource]) -> None:
    """Links the lists that the sources give with an entry for each box."""
    columns = {column for source in sources for column in source.per_box_columns}
    for name, feature in features.items():
        is_list = feature.dimensions[:1] == (None,) and not feature.is_media
        if is_list and name != boxes and _only_column(name, feature) in columns:
            feature.same_length_as = feature.same_length_as or boxes


def _equally_long(name: str, features: Features) -> tuple[str, ...]:
    """Lists the stored features that `same_length_as` joins to one, in either direction and through any others."""
    pairs = [{other, item.same_length_as} for other, item in features.items() if item.same_length_as]
    found = {name}
    while joined := [pair for pair in pairs if pair & found and pair - found]:
        found = found.union(*joined)
    return tuple(other for other, item in features.items() if other in found and other != name and item.store)


def link_boxes(features: Features, sources: Sequence[BaseSource], has_transform: bool) -> None:
    """Completes each `boxes` feature, and the lists that go with it. Raises Mistake."""
    have_boxes = any(source.box_format for source in sources)
    for name, feature in boxes_in(features).items():
        if have_boxes and _only_column(name, feature) == _BOXES_COLUMN:
            is_rewritten = has_transform and feature.source_box_format is not None
            try:
                if not is_rewritten:
                    _imply_format(feature, sources)
            except ValueError as error:
                raise Mistake(error, "features", name) from None
            _imply_lengths(name, features, sources)
        if feature.source_box_format is None:
            raise Mistake(
                "say how the source writes a box, with `source_box_format`: xyxy, xywh, cxcywh or yxyx. "
                "If its numbers are shares of the image's size, add `source_normalized: true`.",
                *("features", name),
            )
    for name, feature in boxes_in(features).items():
        feature.per_box = _equally_long(name, features)
