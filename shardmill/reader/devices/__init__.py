"""Copies batches to an accelerator. Neither framework is imported until it is asked for."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from shardmill.codec.data import Array
from shardmill.errors import ConfigError
from shardmill.reader.elements import structure
from shardmill.reader.elements.ragged import Ragged
from shardmill.reader.ops.prefetch import Device


def is_tensor(leaf: Any) -> bool:
    """Tells whether a leaf is PyTorch's, as a `map` may make it."""
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(leaf.values if isinstance(leaf, Ragged) else leaf, torch.Tensor))


def is_numeric(leaf: Any) -> bool:
    """Tells whether a leaf has numbers that NumPy can take. Types such as bfloat16 come from ml_dtypes."""
    if isinstance(leaf, Ragged):
        return is_numeric(leaf.values)
    dtype = getattr(leaf, "dtype", None)
    is_array = isinstance(dtype, np.dtype) and (dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes")
    return is_array or isinstance(leaf, int | float)


def map_arrays(function: Callable[[Array], Any], batch: Any) -> Any:
    """Replaces each array of numbers, those inside a Ragged included. Strings stay as they are."""

    def convert(leaf: Any) -> Any:
        if not is_numeric(leaf):
            return leaf
        if isinstance(leaf, Ragged):
            return Ragged(convert(leaf.values), convert(leaf.row_splits), leaf.axis)
        array = np.asarray(leaf)
        return function(array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("=")))

    return structure.map_leaves(convert, batch)


def find_device(device: Any) -> Device:
    """Opens a JAX device or sharding with JAX, and anything else with PyTorch."""
    if type(device).__module__.startswith("jax") or hasattr(device, "device_kind"):
        from shardmill.reader.devices.jax import JaxDevice

        return JaxDevice(device)
    if importlib.util.find_spec("torch") is None:
        raise ConfigError(
            f"The device {device!r} needs PyTorch, which is not installed. For JAX, pass one of jax.devices()."
        )
    from shardmill.reader.devices.staging import StagedDevice
    from shardmill.reader.devices.torch import open_link

    link = open_link(device)
    return StagedDevice(link, link.device)
