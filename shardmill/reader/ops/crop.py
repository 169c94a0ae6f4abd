"""crop: has the records' source decode only a window of each image."""

from __future__ import annotations

from shardmill.codec.data import Integers
from shardmill.errors import ConfigError
from shardmill.reader.context import Randomness, ReadContext
from shardmill.reader.elements.crops import Cropping, Crops
from shardmill.reader.elements.decoders import Decoder
from shardmill.reader.elements.selections import Selection
from shardmill.reader.nodes import IndexedNode, Node
from shardmill.reader.ops.shuffle import Shuffle
from shardmill.reader.sources.memory import fetch_size_for
from shardmill.reader.sources.version import Load
from shardmill.spec.features import Image

_DECODING_STEPS = ("cache", "prefetch", "prefetch_to_device", "zip")
"""They pass their parents' elements on, but not as records that have yet to be decoded."""


def _require_records(node: Node) -> IndexedNode:
    """Checks that the pipeline only chooses among the records of `load`."""
    for step in node.walk():
        if isinstance(step, Load | Crop):
            continue
        if not step.parents:
            raise ConfigError(f"crop needs the images of shardmill.load, and these elements come from {step.name}.")
        if not isinstance(step, IndexedNode) or not step.keeps_batches or step.name in _DECODING_STEPS:
            raise ConfigError(f"crop acts while images are decoded, so it cannot follow {step.name}. Move it before.")
    assert isinstance(node, IndexedNode)
    return node


class Crop(IndexedNode):
    name = "crop"
    keeps_positions = True

    def __init__(self, parent: Node, cropping: Cropping, seed: int | None) -> None:
        self.cropping = cropping
        self.randomness = Randomness(seed) if cropping.is_random else None
        if seed is not None and not cropping.is_random:
            raise ConfigError("A centre crop draws nothing. Pass random=True, or leave the seed out.")
        super().__init__(_require_records(parent))
        if any(isinstance(step, Crop) and step.cropping.image == cropping.image for step in parent.walk()):
            raise ConfigError(f"{cropping.image!r} is already cropped. For two views, zip two crops.")
        for decoder in self._decoders():
            decoder.check_crop(cropping)

    def arguments(self) -> str:
        return self.cropping.describe() + (f", {self.randomness.describe()}" if self.randomness else "")

    @property
    def fetch_size(self) -> int:
        height, width = self.cropping.size
        return min(self.parent.fetch_size, fetch_size_for(3 * height * width, 1))

    @property
    def is_columnar(self) -> bool:
        """Its parent is not, since whole images do not stack. Crops do, unless a window of them is held in memory."""
        steps = list(self.walk())
        if any(isinstance(step, Load) and step.is_sequential for step in steps):
            return False
        if any(isinstance(step, Shuffle) and step.holds_windows for step in steps):
            return False
        croppings = [step.cropping for step in steps if isinstance(step, Crop)]
        for decoder in self._decoders():
            cropped = set().union(*map(decoder.changed_by, croppings))
            if any(isinstance(feature, Image) and name not in cropped for name, feature in decoder.features.items()):
                return False
        return True

    def _decoders(self) -> list[Decoder]:
        return [step.decoder for step in self.walk() if isinstance(step, Load)]

    def changes(self, feature: str) -> bool:
        """Tells whether it changes a feature's shape."""
        return any(feature in decoder.changed_by(self.cropping) for decoder in self._decoders())

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        key = self.randomness.key(context, "crop") if self.randomness else 0
        return self.parent.fetch(positions, context).cropped(Crops(self.cropping, key, positions))

    def lengths(self, feature: str, positions: Integers, context: ReadContext) -> Integers:
        if self.changes(feature):
            return super().lengths(feature, positions, context)
        return self.parent.lengths(feature, positions, context)
