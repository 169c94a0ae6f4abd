import itertools
import random
import threading
import time

import jax
import numpy as np
import pytest
import torch

import shardmill
from shardmill import ConfigError, DataError, Dataset
from shardmill.reader.devices import staging
from shardmill.reader.ops.prefetch import Prefetch
from tests.reader.conftest import wait_until
from tests.support import listed, plain


def nested(batch):
    return {"pair": (batch["n"][::-1], batch["n"] > 2), "ids": batch["ids"], "name": batch["name"], "rate": 0.5}


@pytest.mark.parametrize(
    ("device", "kind"), [("cpu", torch.Tensor), (jax.devices("cpu")[0], jax.Array)], ids=["torch", "jax"]
)
def test_structure_is_kept_ragged_is_moved_and_strings_stay(numbers, device, kind):
    batches = shardmill.load(numbers).batch(64).take(4).map(nested)
    moved = list(batches.prefetch_to_device(device))
    assert listed(moved) == listed(batches)
    first = moved[0]
    assert all(isinstance(leaf, kind) for leaf in (*first["pair"], first["ids"].values, first["ids"].row_splits))
    assert isinstance(first["name"], np.ndarray)
    assert isinstance(first["ids"].to_dense(), kind)
    assert plain(first["ids"].to_dense(-1)) == plain(batches[0]["ids"].to_dense(-1))


def test_a_state_counts_what_was_consumed(numbers):
    batches = shardmill.load(numbers).shuffle(seed=0).batch(10)
    iterator = iter(batches.prefetch_to_device("cpu", 5))
    next(iterator)
    resumed = iter(batches)
    resumed.load_state_dict(iterator.state_dict())
    assert plain(next(resumed)) == plain(next(iterator))


@pytest.mark.parametrize("device", [f"cuda:{torch.cuda.device_count()}", "gpu", 3.5])
def test_an_absent_device_is_an_error(device):
    with pytest.raises(ConfigError, match="PyTorch has no device"):
        Dataset.range(3).prefetch_to_device(device)


def test_jax_does_not_cut_large_integers_in_silence():
    with pytest.raises(DataError, match="feature 'id' to int32"):
        list(Dataset.from_tensor_slices({"id": [1, 2**40]}).batch(2).prefetch_to_device(jax.devices("cpu")[0]))


class LateLink:
    """Each copy reads its staged arrays at some later moment, on a thread of its own."""

    def __init__(self):
        self.allocated, self.started, self.finished = [], [], []
        self._random = random.Random(0)

    def allocate(self, size):
        self.allocated.append(size)
        return np.empty(size, np.uint8)

    def start(self, staged):
        self.started.append(LateCopy(staged, self._random.choice([0, 0.002, 0.02]), len(self.started), self.finished))
        return self.started[-1]

    def view(self, block, start, like):
        return block[start : start + like.nbytes].view(like.dtype).reshape(like.shape)


class LateCopy:
    def __init__(self, staged, delay, number, finished):
        self._tensors = [np.full_like(array, 255) for array in staged]

        def copy():
            time.sleep(delay)
            for tensor, array in zip(self._tensors, staged, strict=True):
                tensor[...] = array
            finished.append(number)

        thread = threading.Thread(target=copy)
        thread.start()
        self.wait = thread.join

    def receive(self):
        self.wait()
        return self._tensors


def through(link, batches, depth):
    return Dataset(Prefetch(batches._node, depth, staging.StagedDevice(link)))


BATCHES = Dataset.range(600).batch(10)


def test_the_stage_works_ahead_of_its_consumer_as_far_as_its_depth():
    link = LateLink()
    iterator = iter(through(link, BATCHES, 3))
    for consumed in range(1, 6):
        next(iterator)
        wait_until(lambda ahead=consumed + 3: len(link.finished) == ahead)
        assert len(link.started) == consumed + 3


def test_late_copies_out_of_step_never_overwrite_a_batch_and_buffers_are_reused():
    link = LateLink()
    held = list(through(link, BATCHES, 8))
    assert listed(held) == listed(BATCHES)
    assert link.finished != sorted(link.finished)
    assert len(link.allocated) == staging.BUFFERS


def test_that_check_would_notice_a_buffer_reused_early(monkeypatch):
    monkeypatch.setattr(staging._Buffer, "wait", lambda self: None)
    assert listed(list(through(LateLink(), BATCHES, 8))) != listed(BATCHES)


def test_leaving_early_waits_for_the_copies_in_flight():
    link = LateLink()
    list(itertools.islice(through(link, BATCHES, 4), 2))
    assert len(link.finished) == len(link.started) < 60


def test_small_features_are_one_copy_and_a_large_one_has_its_own():
    columns = {f"f{n}": np.arange(64, dtype=["int8", "float32", "int64", "bool"][n % 4 % 3]) + n for n in range(40)}
    batches = Dataset.from_tensor_slices({"image": np.ones((64, 1 << 15), np.uint8), **columns}).batch(32)
    link = LateLink()
    assert listed(through(link, batches, 2)) == listed(batches)
    assert [len(copy.receive()) for copy in link.started] == [2, 2]


def test_features_that_were_copied_together_keep_their_types_and_change_apart():
    element = {"x": np.ones((2, 3), np.float32), "flag": np.True_, "none": np.ones((0, 4), np.int16), "y": np.arange(3)}
    [batch] = Dataset.from_generator(lambda: [element]).prefetch_to_device("cpu")
    for name, array in element.items():
        np.testing.assert_array_equal(batch[name].numpy(), array, strict=True)
    weight = torch.ones(3, requires_grad=True)
    loss = (batch["x"] * weight).sum()
    batch["y"].add_(1)
    loss.backward()
    assert weight.grad.tolist() == [2, 2, 2]
