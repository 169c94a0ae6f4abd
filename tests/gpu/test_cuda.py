"""The CUDA calls of prefetch_to_device. Everything around them is tested on the CPU, in tests/reader."""

import threading

import jax
import numpy as np
import pytest
import torch

from shardmill import Dataset, Ragged
from shardmill.reader.devices.torch import CudaLink, open_link

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no CUDA device")
BUSY_CYCLES = 20_000_000
FILLED = Dataset.range(40).map(lambda n: np.full(1 << 22, n, np.int32))


@needs_cuda
def test_structure_types_and_values_arrive():
    rows = {
        "x": np.arange(6.0).reshape(3, 2),
        "ids": Ragged(np.arange(4), np.array([0, 1, 1, 4])),
        "s": ["a", "b", "c"],
    }
    [batch] = Dataset.from_tensor_slices(rows).batch(3).prefetch_to_device("cuda")
    assert batch["x"].is_cuda and batch["ids"].to_dense().is_cuda
    assert batch["x"].tolist() == rows["x"].tolist()
    assert batch["ids"].to_dense().tolist() == [[0, 0, 0], [0, 0, 0], [1, 2, 3]]
    assert batch["s"].tolist() == rows["s"]


@needs_cuda
def test_staged_arrays_are_pinned():
    link = open_link("cuda")
    assert isinstance(link, CudaLink)
    assert torch.from_numpy(link.allocate(4096)[64:].view(np.float32)).is_pinned()


@needs_cuda
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_batch_is_not_overwritten_while_the_gpu_lags_behind_the_host(own_stream):
    extremes = []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for batch in FILLED.prefetch_to_device("cuda", 4):
            torch.cuda._sleep(BUSY_CYCLES)
            extremes.append(torch.stack(batch.aminmax()))
    torch.cuda.synchronize()
    assert [pair.tolist() for pair in extremes] == [[n, n] for n in range(40)]


@needs_cuda
def test_a_batch_is_not_used_before_its_late_copy(monkeypatch):
    real = CudaLink.start

    def late(link, staged):
        with torch.cuda.stream(link._stream):
            torch.cuda._sleep(BUSY_CYCLES)
        return real(link, staged)

    monkeypatch.setattr(CudaLink, "start", late)
    extremes = [torch.stack(batch.aminmax()) for batch in FILLED.prefetch_to_device("cuda", 4)]
    assert [pair.tolist() for pair in extremes] == [[n, n] for n in range(40)]


@needs_cuda
def test_a_batch_of_many_small_features_is_one_copy():
    batches = Dataset.from_tensor_slices({f"f{n}": np.arange(640) + n for n in range(40)}).batch(64)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        arrived = list(batches.prefetch_to_device("cuda"))
        torch.cuda.synchronize()
    assert sum("Memcpy HtoD" in event.name for event in profile.events()) == len(arrived) == 10


@needs_cuda
def test_a_graph_is_captured_while_batches_are_on_their_way():
    is_capturing, has_copied = threading.Event(), threading.Event()

    def growing():
        for size in range(1, 9):
            yield np.full(size << 20, size, np.uint8)  # Each needs new memory, on the host and on the device.
            is_capturing.wait()
        has_copied.set()

    batches = iter(Dataset.from_generator(growing).prefetch_to_device("cuda", 16))
    first, graph = next(batches), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        is_capturing.set()
        has_copied.wait(30)
        doubled = first * 2
    graph.replay()
    assert [int(batch.max()) for batch in (doubled, *batches)] == [2, *range(2, 9)]


def test_jax():
    device = jax.devices()[0]
    if device.platform != "gpu":
        pytest.skip("JAX sees no GPU")
    arrived = [(batch.device, int(batch.min()), int(batch.max())) for batch in FILLED.prefetch_to_device(device)]
    assert arrived == [(device, n, n) for n in range(40)]
