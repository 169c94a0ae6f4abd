"""Copies to JAX's devices. JAX has its own pinned buffers and copy streams."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from shardmill.codec.data import Array
from shardmill.errors import DataError
from shardmill.reader.devices import map_arrays
from shardmill.reader.elements import structure
from shardmill.reader.elements.ragged import Ragged

jax.tree_util.register_dataclass(Ragged, data_fields=["values", "row_splits"], meta_fields=["axis"])


@dataclass(frozen=True)
class JaxDevice:
    device: Any
    """A device or a sharding."""

    def _put(self, path: structure.Path, array: Array) -> Any:
        # Always a copy: on the CPU, JAX would share the memory of an array that its maker may yet change.
        narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
        if array.dtype.kind in "iu" and narrowed.dtype != array.dtype and not np.array_equal(narrowed, array):
            raise DataError(
                f"JAX would cut {structure.name_of(path)} to {narrowed.dtype}, which cannot hold its values. "
                'Leave it out, or call jax.config.update("jax_enable_x64", True).'
            )
        return jax.device_put(narrowed, self.device)

    def send(self, batches: Iterator[Any]) -> Iterator[Callable[[], Any]]:
        for batch in batches:
            sent = structure.combine(lambda path, one: map_arrays(functools.partial(self._put, path), one[0]), [batch])
            yield functools.partial(jax.block_until_ready, sent)
