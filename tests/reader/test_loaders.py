"""to_torch() under PyTorch's and torchdata's loaders, and Ragged among tensors."""

import copy
import itertools
import json
import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import shardmill
from shardmill import ConfigError, Dataset, Ragged
from tests.reader.conftest import reader_threads, wait_until
from tests.support import listed

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes|set_vital)")

LOADERS = {
    "no workers": {},
    "forked": {"num_workers": 2, "multiprocessing_context": "fork"},
    "persistent": {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": True},
    "few snapshots": {"num_workers": 2, "multiprocessing_context": "fork", "snapshot_every_n_steps": 2},
    "spawned": {"num_workers": 2, "multiprocessing_context": "spawn"},
}
BATCHES = 5


def batches_of(numbers, seed=0):
    return shardmill.load(numbers, features=["n"]).shuffle(seed=seed).take(18).batch(4)


def stateful(batches, kind):
    return StatefulDataLoader(batches.to_torch(), batch_size=None, **LOADERS[kind])


def check_resuming(make, kind, stop):
    """Stops after that many batches of the second epoch, and compares the rest of it and the next."""
    loader = stateful(make(), kind)
    first = listed(loader)
    second = iter(loader)
    head = listed(itertools.islice(second, stop))
    saved = json.dumps(loader.state_dict())
    rest, third = listed(second), listed(loader)
    assert first != head + rest != third

    resumed = stateful(make(), kind)
    resumed.load_state_dict(json.loads(saved))
    assert (listed(resumed), listed(resumed)) == (rest, third)


@pytest.mark.parametrize(
    ("kind", "stop"),
    [
        *itertools.product(["no workers", "forked"], [0, 3, BATCHES]),
        ("persistent", 2),
        ("few snapshots", 3),
        pytest.param("spawned", 3, marks=pytest.mark.slow),
    ],
)
def test_a_loader_resumes_in_a_later_epoch_even_with_a_seed_that_was_drawn(numbers, kind, stop):
    check_resuming(lambda: batches_of(numbers, seed=None), kind, stop)


@pytest.mark.parametrize("kind", ["no workers", "forked"])
def test_a_loader_resumes_a_stream(numbers, kind):
    check_resuming(lambda: shardmill.load(numbers).shuffle(seed=0).take(30).filter(has_ids).batch(4), kind, 3)


@pytest.mark.parametrize("kind", ["no workers", "forked", "persistent"])
def test_a_state_saved_after_an_epoch_starts_the_next(numbers, kind):
    loader, resumed = stateful(batches_of(numbers), kind), stateful(batches_of(numbers), kind)
    listed(loader)
    resumed.load_state_dict(loader.state_dict())
    assert listed(resumed) == listed(batches_of(numbers).iterator(epoch=1))


def test_one_ranks_state_resumes_another_number_of_ranks(numbers):
    loader = stateful(batches_of(numbers).distribute(0, 2), "forked")
    next(iter(loader))
    resumed = stateful(batches_of(numbers).distribute(2, 3), "forked")
    resumed.load_state_dict(loader.state_dict())
    assert listed(resumed) == listed(batches_of(numbers).distribute(2, 3))[1:]


def test_the_datasets_own_state_is_an_iterators(numbers):
    batches, dataset = batches_of(numbers), batches_of(numbers).to_torch()
    iterator = iter(batches)
    assert dataset.state_dict() == iterator.state_dict()
    next(iterator)
    dataset.load_state_dict(iterator.state_dict())
    assert dataset.state_dict() == iterator.state_dict()
    next(iter(dataset)), next(iterator)
    assert dataset.state_dict() == iterator.state_dict()
    with pytest.raises(ConfigError, match="another pipeline"):
        dataset.load_state_dict(iter(batches.take(2)).state_dict())


@pytest.mark.parametrize(("epoch", "start"), [(3, 1), (4, 0)])
def test_set_epoch_keeps_a_loaded_place_only_in_its_own_epoch(numbers, epoch, start):
    iterator, dataset = batches_of(numbers).iterator(epoch=3), batches_of(numbers).to_torch()
    next(iterator)
    dataset.load_state_dict(iterator.state_dict())
    dataset.set_epoch(epoch)
    assert listed(dataset) == listed(batches_of(numbers).iterator(epoch))[start:]


def test_a_plain_loaders_workers_refuse_to_save_or_resume(numbers):
    dataset = batches_of(numbers).to_torch()
    saved, loader = dataset.state_dict(), DataLoader(dataset, batch_size=None, **LOADERS["forked"])
    listed(loader)
    with pytest.raises(ConfigError, match=r"only they know its place.*StatefulDataLoader"):
        dataset.state_dict()
    dataset.load_state_dict(saved)
    refused = iter(loader)
    with pytest.raises(ConfigError, match=r"cannot share a state.*StatefulDataLoader"):
        next(refused)
    refused._shutdown_workers()  # Left to the garbage collector, this takes five seconds for each.


def test_leaving_a_loop_ends_its_threads(numbers):
    dataset = batches_of(numbers).repeat().prefetch(2).to_torch()
    for _ in DataLoader(dataset, batch_size=None):
        assert reader_threads()
        break
    wait_until(lambda: not reader_threads())
    assert dataset.state_dict()["position"] == 1


@pytest.mark.parametrize("clone", [lambda dataset: pickle.loads(pickle.dumps(dataset)), copy.deepcopy])
def test_a_copy_goes_on_from_the_same_epoch_and_counts_by_itself(numbers, clone):
    dataset = batches_of(numbers, seed=None).to_torch()
    running = iter(dataset)
    next(running)
    copied = clone(dataset)
    assert len(copied) == BATCHES
    assert (listed(copied), listed(copied)) == (listed(dataset), listed(dataset))


def has_ids(record):
    return len(record["ids"]) > 0


def read_file(path):
    return shardmill.TFRecordDataset(path).take(3)


PIPELINES = {
    "padded": lambda path: shardmill.load(path).take(9).cache().padded_batch(4).distribute(0, 2, "pad").prefetch(),
    "packed": lambda path: shardmill.load(path, features=["ids"]).pack("ids", 8, cut=False).take(3),
    "filtered": lambda path: shardmill.load(path).filter(has_ids).shuffle(5).take(9).batch(2),
    "files": lambda path: Dataset.list_files(path / "latest" / "train-*").interleave(read_file),
    "mixed": lambda path: Dataset.sample_from_datasets([Dataset.range(5), Dataset.range(5, 9)]).map(abs),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_that_has_been_read_can_be_pickled(numbers, name):
    dataset = PIPELINES[name](numbers).to_torch()
    assert listed(dataset)
    assert listed(pickle.loads(pickle.dumps(dataset))) == listed(dataset)


def test_ranks_that_start_after_to_torch_are_kept_from_reading_the_same(numbers, monkeypatch):
    dataset = batches_of(numbers).to_torch()
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    with pytest.raises(ConfigError, match=r"All 2 ranks would read the same records.*once the ranks have started"):
        next(iter(dataset))


NESTED = Ragged(Ragged(np.array([7, 8, 9]), np.array([0, 2, 2, 3])), np.array([0, 1, 3]))


def test_ragged_to_casts_the_values_and_moves_every_level():
    cast = NESTED.to(torch.float16)
    assert cast.to_list() == [[[7, 8]], [[], [9]]]
    moved = cast.to("meta", non_blocking=True)
    tensors = [moved.values.values, moved.values.row_splits, moved.row_splits]
    assert [tensor.dtype for tensor in tensors] == [torch.float16, torch.int64, torch.int64]
    assert all(tensor.is_meta for tensor in tensors)


def test_a_ragged_of_strings_stays_on_the_host():
    words = Ragged(np.array([b"a", b"b"], object), np.array([0, 2]))
    assert words.to("meta") is words.pin_memory() is words


def test_a_loader_pins_every_level_of_a_ragged(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.to("meta"))  # Real pinning needs a GPU.
    pinned = torch.utils.data._utils.pin_memory.pin_memory({"ids": NESTED.to("cpu")})["ids"]
    assert all(tensor.is_meta for tensor in (pinned.values.values, pinned.values.row_splits, pinned.row_splits))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_unsigned_tensors_can_be_padded(dtype):
    most = int(np.iinfo(dtype).max)
    ragged = Ragged(np.array([1, most, 3], dtype), np.array([0, 2, 3])).to("cpu")
    dense = ragged.to_dense(5)
    assert (dense.tolist(), dense.dtype) == ([[1, most], [3, 5]], getattr(torch, dtype))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [[2, 0], [True, False, True], torch.tensor([-1, 1]), slice(None, None, -1), []])
def test_a_ragged_of_tensors_gives_rows_as_one_of_arrays_does(rows):
    arrays = Ragged(Ragged(np.arange(5), np.array([0, 2, 3, 5])), np.array([0, 2, 2, 3]))
    chosen = arrays.to("cpu")[rows]
    assert chosen.to_list() == [[[[0, 1], [2]], [], [[3, 4]]][row] for row in np.arange(3)[rows]]
    assert all(map(torch.is_tensor, (chosen.row_splits, chosen.values.row_splits, chosen.values.values)))
