"""Links to PyTorch's devices."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from shardmill.codec.data import Array
from shardmill.errors import ConfigError
from shardmill.reader.devices.staging import Transfer
from shardmill.reader.elements.ragged import as_tensor

_RELAXED = 2
"""CUDA's CU_STREAM_CAPTURE_MODE_RELAXED."""


@functools.cache
def _tensor_type(dtype: np.dtype[Any]) -> torch.dtype:
    return as_tensor(np.empty(0, dtype)).dtype


class _TorchLink:
    def view(self, block: torch.Tensor, start: int, like: Array) -> torch.Tensor:
        """It is not a view to autograd, which would take a change to one feature for a change to all the others."""
        tensor = torch.empty(0, dtype=_tensor_type(like.dtype), device=block.device)
        return tensor.set_(block.untyped_storage(), start // like.itemsize, like.shape)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@contextlib.contextmanager
def _beside_captures() -> Iterator[None]:
    """Lets this thread allocate and wait while another captures a CUDA graph, which by default that would spoil."""
    if torch.version.hip:
        yield
        return
    mode = ctypes.c_int(_RELAXED)
    _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        yield
    finally:
        _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))


@dataclass(frozen=True)
class _Finished:
    tensors: list[torch.Tensor]

    def wait(self) -> None:
        pass

    def receive(self) -> Sequence[Any]:
        return self.tensors


@dataclass(frozen=True)
class BlockingLink(_TorchLink):
    """Copies in the background thread's own time. It serves the CPU, and any device without streams."""

    device: torch.device

    def allocate(self, size: int) -> Array:
        return np.empty(size, np.uint8)

    def start(self, staged: Sequence[Array]) -> Transfer:
        return _Finished([as_tensor(array).to(self.device, copy=True) for array in staged])


@dataclass(frozen=True)
class _InFlight:
    tensors: list[torch.Tensor]
    copied: torch.cuda.Event
    device: torch.device

    def wait(self) -> None:
        with _beside_captures():
            self.copied.synchronize()

    def receive(self) -> Sequence[Any]:
        """Makes the consumer's CUDA stream wait for the copy, so that the host need not."""
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(self.copied)
        for tensor in self.tensors:
            tensor.record_stream(stream)  # Or the allocator could give its memory to the next copy too soon.
        return self.tensors


class CudaLink(_TorchLink):
    """Copies from pinned memory, on a stream of its own."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device, priority=-1)  # From another pool than the stream of a capture.

    def allocate(self, size: int) -> Array:
        # A new thread starts on device 0, and would open a context there.
        with _beside_captures(), torch.cuda.device(self.device):
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()

    def start(self, staged: Sequence[Array]) -> Transfer:
        with _beside_captures(), torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            tensors = [as_tensor(array).to(self.device, non_blocking=True) for array in staged]
            copied = torch.cuda.Event(blocking=True)
            copied.record(self._stream)
        return _InFlight(tensors, copied, self.device)


def open_link(name: Any) -> CudaLink | BlockingLink:
    """Checks that PyTorch has the device, and makes the kind of link that suits it."""
    try:
        # This also fixes a bare "cuda" to the calling thread's current device.
        device = torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        reason = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise ConfigError(
            f"PyTorch has no device {name!r} here: {reason}. Choose one that is present, such as 'cpu'."
        ) from error
    return CudaLink(device) if device.type == "cuda" else BlockingLink(device)
