"""Lightning and Accelerate see each record once, or are refused."""

import pytest

from shardmill import Dataset
from shardmill.errors import ConfigError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def fit(folder, make_loader, checkpoint=None, **options):
    """Trains for three epochs, with a checkpoint after each step and each epoch. Returns the batches that it saw."""
    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.linear, self.seen = torch.nn.Linear(1, 1), []

        def train_dataloader(self):
            return make_loader(Dataset.range(12).shuffle(seed=0).batch(3), self.trainer)

        def val_dataloader(self):
            return [0]

        def training_step(self, batch):
            self.seen.append(batch.tolist())
            return self.linear(batch.float()[:, None]).mean()

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    savers = [
        ModelCheckpoint(folder, "batch-{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(folder, "epoch-{step}", save_on_train_epoch_end=True, save_top_k=-1),
        ModelCheckpoint(folder, "validation-{step}", save_on_train_epoch_end=False, save_top_k=-1, mode="max"),
    ]
    model, quiet = Model(), {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=savers, **quiet, **options)
    trainer.fit(model, ckpt_path=checkpoint)
    return model.seen


def checkpoints(folder):
    return [(path, int(path.stem.partition("=")[2])) for path in sorted(folder.glob("*.ckpt"))]


@pytest.mark.parametrize(
    ("options", "workers"), [({}, 0), ({"limit_train_batches": 2}, 0), ({"val_check_interval": 2}, 0), ({}, 2)], ids=str
)
def test_to_lightning_resumes_from_every_checkpoint(tmp_path, options, workers):
    def make_loader(batches, trainer):
        return batches.to_lightning(trainer, num_workers=workers)

    whole, batches = fit(tmp_path / "first", make_loader, **options), Dataset.range(12).shuffle(seed=0).batch(3)
    assert whole == [batch.tolist() for _ in range(3) for batch in list(batches)[: options.get("limit_train_batches")]]
    for path, step in checkpoints(tmp_path / "first"):
        assert fit(tmp_path / "later", make_loader, path, **options) == whole[step:], path.name


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_plain_loader_resumes_exactly_or_is_refused(tmp_path, is_stream):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def make_loader(batches, trainer):
        return StatefulDataLoader((batches.filter(len) if is_stream else batches).to_torch(), batch_size=None)

    whole, resumed = fit(tmp_path / "first", make_loader), 0
    for path, step in checkpoints(tmp_path / "first"):
        try:
            assert fit(tmp_path / "later", make_loader, path) == whole[step:], path.name
            resumed += step < len(whole)
        except ConfigError as error:
            assert "to_lightning" in str(error)
    assert resumed == (0 if is_stream else 11)


@pytest.fixture
def two_ranks():
    from torch import distributed
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    yield
    distributed.destroy_process_group()


@pytest.mark.parametrize(
    ("pipeline", "dispatches", "problem"),
    [
        (lambda: Dataset.range(8).batch(2).distribute(0, 2), True, "get_train_dataloader"),
        (lambda: Dataset.range(8).shard(2, 0), False, "most records would be lost"),
        (lambda: Dataset.range(8).shuffle().shard(1, 0), False, "has no seed"),
        (lambda: Dataset.from_tensor_slices({"s": ["a", "b"]}).batch(2).shard(1, 0), True, "only tensors of numbers"),
    ],
)
def test_a_prepared_loader_that_would_lose_records_is_refused(two_ranks, pipeline, dispatches, problem):
    from accelerate.data_loader import prepare_data_loader
    from torch.utils.data import DataLoader

    loader = DataLoader(pipeline().to_torch(), batch_size=None if dispatches else 2)
    prepared = prepare_data_loader(loader, "cpu", 2, 0, put_on_device=True, dispatch_batches=dispatches)
    with pytest.raises(ConfigError, match=problem):
        list(prepared)
