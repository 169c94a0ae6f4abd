"""Copies to JAX's devices. JAX has its own pinned buffers and copy streams."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from shardmill.codec.data import Array
from shardmill.errors import ConfigError, DataError
from shardmill.reader.context import ReadContext
from shardmill.reader.devices import is_tensor, map_arrays
from shardmill.reader.elements import structure
from shardmill.reader.elements.ragged import Ragged
from shardmill.reader.iterator import next_epoch
from shardmill.reader.nodes import Node
from shardmill.reader.ops.batch import Batch, Batching, StreamBatch
from shardmill.reader.sources.version import Load

_ELEMENTS_SAMPLED = 256

jax.tree_util.register_dataclass(Ragged, data_fields=["values", "row_splits"], meta_fields=["axis"])


def _narrowed(path: structure.Path, array: Array) -> Array:
    """Copies an array into the type that JAX would give it."""
    # Always a copy: on the CPU, JAX would share the memory of an array that its maker may yet change.
    narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    if array.dtype.kind in "iu" and narrowed.dtype != array.dtype and not np.array_equal(narrowed, array):
        raise DataError(
            f"JAX would cut {structure.name_of(path)} to {narrowed.dtype}, which cannot hold its values. "
            'Leave it out, or call jax.config.update("jax_enable_x64", True).'
        )
    return narrowed


def _from_torch(leaf: Any) -> Any:
    """Turns the tensors that a `map` may have made into arrays."""
    if not is_tensor(leaf):
        return leaf
    if isinstance(leaf, Ragged):
        return Ragged(_from_torch(leaf.values), _from_torch(leaf.row_splits), leaf.axis)
    tensor = leaf.detach().cpu()
    return tensor.float().numpy().astype(jax.numpy.bfloat16) if "bfloat16" in str(tensor.dtype) else tensor.numpy()


def _require_fixed_padding(step: Batching) -> None:
    """Refuses padding to each slice's longest element. A feature varies if its type says so, or its first few do."""
    if step.padding is None or step.pads_alike:
        return
    with ReadContext(next_epoch(step.parent)) as context:
        elements = step.parent.cursor(context).read(_ELEMENTS_SAMPLED)
    loaded = (item for node in step.walk() if isinstance(node, Load) for item in node.decoder.features.items())
    variable = {(name,) for name, feature in loaded if feature.has_length}
    for path in step.padding.free_paths(elements, variable):
        raise ConfigError(
            f"JAX joins the processes' slices of a batch, and each would pad {structure.name_of(path)} to its own "
            "longest. Use padded_batch, with its whole shape in padded_shapes."
        )


def _has_equal_slices(step: Batching) -> bool:
    """Checks whether every rank is sure to get as many elements of each batch."""
    if step.share.remainder == "pad":
        return True
    if not isinstance(step, Batch | StreamBatch) or not step.drop_remainder:
        return False
    return step.batch_size % step.share.world_size == 0


@dataclass(frozen=True)
class JaxDevice:
    device: Any
    """A device or a sharding."""
    ranks: int = 1
    """How many slices make up each array, if the sharding spans processes and each reads only its own."""

    def fed_by(self, node: Node) -> JaxDevice:
        step = next((step for step in node.walk() if isinstance(step, Batching) and step.is_distributed), None)
        spans_processes = isinstance(self.device, Sharding) and not self.device.is_fully_addressable
        if step is None or step.share.world_size == 1 or not spans_processes:
            return self
        if not _has_equal_slices(step):
            raise ConfigError(
                "JAX joins the processes' slices of a batch, so they must have one size. Pass distribute "
                f'remainder="pad", or remainder="drop" with a batch size that {step.share.world_size} divides.'
            )
        _require_fixed_padding(step)
        return JaxDevice(self.device, step.share.world_size)

    def send(self, batches: Iterator[Any]) -> Iterator[Callable[[], Any]]:
        for batch in batches:
            yield functools.partial(jax.block_until_ready, structure.combine(self._send_leaf, [batch]))

    def _send_leaf(self, path: structure.Path, leaves: Sequence[Any]) -> Any:
        leaf = _from_torch(leaves[0])

        def put(array: Array) -> Any:
            has_rows = array.ndim > 0 and not isinstance(leaf, Ragged)
            return (self._divide if has_rows else self._replicate)(path, _narrowed(path, array))

        return map_arrays(put, leaf)

    def _replicate(self, path: structure.Path, array: Array) -> Any:
        """Gives each device the whole of an array that has no row for each element."""
        if self.ranks > 1:
            raise ConfigError(
                f"JAX cannot join the processes' parts of {structure.name_of(path)}, which is ragged or a scalar. "
                "Use padded_batch with fixed padded_shapes, or leave it out."
            )
        if isinstance(self.device, NamedSharding):
            return jax.device_put(array, self.device.update(spec=PartitionSpec()))
        return jax.device_put(array, self.device)

    def _divide(self, path: structure.Path, array: Array) -> Any:
        name = structure.name_of(path)
        shape = (len(array) * self.ranks, *array.shape[1:])
        if isinstance(self.device, Sharding):
            try:
                self.device.shard_shape(shape)
            except (ValueError, IndexError) as error:
                raise ConfigError(
                    f"The sharding cannot divide {name}, of shape {shape}, among its devices. Choose a batch size "
                    'that they divide. For a short last batch, pass drop_remainder=True, or distribute remainder="pad".'
                ) from error
        if self.ranks == 1:
            return jax.device_put(array, self.device)
        joined = jax.make_array_from_process_local_data(self.device, array)
        if joined.shape != shape:
            raise ConfigError(
                f"The {self.ranks} ranks' slices of {name} make the shape {shape}, but this sharding joins them to "
                f"{joined.shape}. It must divide the first axis, and no other, among the ranks of distribute."
            )
        return joined
