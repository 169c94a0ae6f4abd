import doctest
import importlib
import pickle
import re
import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader

import shardmill
from shardmill import ConfigError
from tests.reader.conftest import RECORDS
from tests.support import ROOT, listed, plain, run_cli

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")


def batches_of(numbers, rank):
    return shardmill.load(numbers).shuffle(seed=0).batch(90).distribute(rank, 2)


@pytest.mark.parametrize(
    ("workers", "context", "persistent"),
    [
        (0, None, False),
        (3, "fork", False),
        (2, "fork", True),
        pytest.param(2, "spawn", False, marks=pytest.mark.slow),
        (2, "spawn", True),
    ],
)
def test_workers_and_ranks_never_repeat_a_record_and_each_epoch_is_new(numbers, workers, context, persistent):
    options = {"num_workers": workers, "multiprocessing_context": context, "persistent_workers": persistent}
    loader = DataLoader(batches_of(numbers, 0).to_torch(), batch_size=None, **options)
    in_process, other_rank, orders = batches_of(numbers, 0), batches_of(numbers, 1), []
    for _ in range(2):
        torch.manual_seed(0)  # The loader's own seeds repeat, and must not matter.
        batches = list(loader)
        assert isinstance(batches[0]["ids"].values, torch.Tensor)
        assert (listed(batches), len(loader)) == (listed(in_process), 12)
        orders.append([n for batch in listed([*batches, *other_rank]) for n in batch["n"]])
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(RECORDS))
    assert orders[0] != orders[1]


def test_a_stream_is_shared_among_workers_and_an_epoch_can_be_chosen(numbers):
    records = shardmill.TFRecordDataset(numbers / "latest" / "train-*").shuffle(100)
    dataset = records.to_torch()
    dataset.set_epoch(4)
    loader = DataLoader(dataset, batch_size=None, num_workers=2, collate_fn=bytes)
    assert list(loader) == list(records.iterator(epoch=4))


def test_ranks_that_would_all_read_the_same_are_refused(numbers, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    with pytest.raises(ConfigError, match="All 2 ranks would read the same records"):
        shardmill.load(numbers).batch(8).to_torch()


@pytest.mark.parametrize("method", [None, "batch", "padded_batch"])
def test_to_tf_dataset_gives_the_same_epochs(numbers, tf, method):
    def make():
        rows = shardmill.load(numbers).shuffle(seed=0).take(20)
        return getattr(rows, method)(3) if method else rows

    ours, theirs = make(), make().to_tf_dataset()
    assert int(theirs.cardinality()) == len(ours)
    theirs = theirs.apply(tf.data.experimental.prefetch_to_device("/cpu:0"))
    for _ in range(2):
        assert [plain(element) for element in theirs] == listed(ours)


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["torch", "jax", "keras"])
def test_each_example_trains_a_model(tmp_path, framework):
    assert run_cli("build", ROOT / "configs" / "digits.yaml", "--output", tmp_path).returncode == 0
    script = ROOT / "docs" / "examples" / f"train_{framework}.py"
    result = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss:? (\d+\.\d+)", result.stdout)]
    assert losses[-1] < 0.6 * losses[0]


@pytest.mark.parametrize("module", ["reader.dataset", "reader.iterator", "reader.elements.ragged", "queues"])
def test_the_examples_in_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"shardmill.{module}"))
    assert attempted > failed == 0


def test_an_indexed_dataset_is_a_source_for_grain(numbers):
    import grain

    source = shardmill.load(numbers, features=["n"])
    batches = grain.MapDataset.source(source).shuffle(seed=0).batch(50).to_iter_dataset()
    assert sorted(n for batch in batches for n in batch["n"].tolist()) == list(range(len(source)))

    def loader_of(data):
        sampler = grain.samplers.IndexSampler(len(data), shuffle=True, num_epochs=1, seed=0)
        return iter(grain.DataLoader(data_source=data, sampler=sampler))

    first, second = loader_of(source), loader_of(pickle.loads(pickle.dumps(source)))
    next(first)
    second.set_state(first.get_state())
    assert next(second) == next(first)
    with pytest.raises(ValueError, match="DataSource in checkpoint does not match"):
        loader_of(shardmill.load(numbers, features=["n"])[::-1]).set_state(first.get_state())
