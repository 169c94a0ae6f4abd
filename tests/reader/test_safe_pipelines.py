"""Pipelines that would leak held-out records, or part the ranks, are right or refused."""

import numpy as np
import pytest

from shardmill import Dataset, Ragged
from shardmill.errors import ConfigError
from tests.support import listed


def shuffled(**options):
    return Dataset.range(40).shuffle(seed=0, **options)


HOLDING_OUT = {
    "skip": lambda data: data.skip(2),
    "select": lambda data: data.select([0, 3]),
    "slice": lambda data: data[2:],
    "backwards": lambda data: data[:1:-1],
    "after a map": lambda data: data.map(np.copy).take(9).skip(2),
}


@pytest.mark.parametrize("step", HOLDING_OUT.values(), ids=HOLDING_OUT)
def test_holding_records_out_after_a_changing_shuffle_is_refused(step):
    with pytest.raises(ConfigError, match="held-out rows would reach training"):
        step(shuffled())
    fixed = step(shuffled(reshuffle_each_iteration=False))
    assert listed(fixed) == listed(fixed)
    assert len(step(shuffled().batch(4))) and len(step(shuffled().repeat(2)))


def test_shards_need_a_seed():
    with pytest.raises(ConfigError, match="shuffle has no seed"):
        Dataset.range(9).shuffle().shard(2, 0)
    assert len(Dataset.range(9).shuffle().shard(1, 0)) == 9


def torch_loader(data, **options):
    from torch.utils.data import DataLoader

    return DataLoader(data.to_torch(), batch_size=None, **options)


@pytest.mark.parametrize(
    ("wrap", "look"),
    [
        (lambda data: data, lambda data: next(iter(data))),
        (lambda data: data, lambda data: list(data.take(1))),
        (lambda data: data, iter),
        (torch_loader, lambda loader: next(iter(loader))),
        (torch_loader, iter),
    ],
    ids=["next", "take", "iter", "a loader's next", "a loader's iter"],
)
def test_a_look_on_one_rank_uses_no_epoch(wrap, look):
    ranks, alone = [wrap(shuffled().batch(8).distribute(rank, 2)) for rank in (0, 1)], shuffled().batch(8)
    for _ in range(2):
        look(ranks[0])
        assert [first + second for first, second in zip(*map(listed, ranks), strict=True)] == listed(alone)


def test_passes_that_overlap_or_have_one_element_read_an_epoch_each():
    expected, data = [listed(shuffled().iterator(epoch)) for epoch in range(3)], shuffled()
    first, second = zip(*zip(data, data, strict=True), strict=True)
    assert [list(first), list(second), listed(data)] == expected
    whole = shuffled().batch(40)
    assert [listed(whole)[0] for _ in range(3)] == expected


def test_workers_that_cannot_tell_a_look_from_training_ask_for_the_epoch():
    loader = torch_loader(shuffled().batch(2).distribute(0, 2), num_workers=1)
    next(iter(loader))
    with pytest.raises(ConfigError, match="set_epoch"):
        list(loader)
    loader.dataset.set_epoch(0)
    expected = shuffled().batch(2).distribute(0, 2)
    assert [listed(loader), listed(loader)] == [listed(expected), listed(expected)]


def test_pack_keeps_the_loss_mask_or_on_a_stream_asks_for_it():
    splits = np.array([0, 2, 4])
    data = Dataset.from_tensor_slices(
        {"ids": Ragged(np.arange(4), splits), "ids_loss_mask": Ragged(np.arange(4) % 2, splits)}
    )
    assert listed(data.pack("ids", 4)) == [{"ids": [0, 1, 2, 3], "ids_loss_mask": [0, 1, 0, 1]}]
    assert "loss_mask" not in iter(data.pack("ids", 4)).state_dict()["pipeline"]
    with pytest.raises(ConfigError, match="name it too"):
        list(data.filter(bool).pack("ids", 4))


def test_tensors_and_bfloat16_from_a_map_reach_either_frameworks_device():
    import jax
    import torch

    def convert(batch):
        return torch.tensor(batch), torch.tensor(batch).bfloat16(), batch.astype(jax.numpy.bfloat16)

    batches = Dataset.range(2).batch(2).map(convert)
    [on_torch], [on_jax] = batches.prefetch_to_device("meta"), batches.prefetch_to_device(jax.devices("cpu")[0])
    assert [(leaf.is_meta, leaf.dtype) for leaf in on_torch] == [(True, torch.int64)] + [(True, torch.bfloat16)] * 2
    assert [(isinstance(leaf, jax.Array), leaf.tolist()) for leaf in on_jax] == [(True, [0, 1])] * 3


def test_a_look_at_a_batch_that_the_loader_makes_uses_no_epoch():
    from torch.utils.data import DataLoader

    looked, plain = (DataLoader(Dataset.range(20).shuffle(seed=0).to_torch(), batch_size=8) for _ in "ab")
    next(iter(looked))
    epochs = [[batch.tolist() for batch in loader] for loader in (looked, plain, plain)]
    assert epochs[0] == epochs[1] != epochs[2]


def test_pack_keeps_the_mask_of_renamed_tokens():
    rows = {"input_ids": np.arange(8).reshape(2, 4), "ids_loss_mask": np.ones((2, 4), np.int64)}
    assert "ids_loss_mask" in Dataset.from_tensor_slices(rows).pack("input_ids", 4)[0]
