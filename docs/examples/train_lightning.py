"""python train_lightning.py out/digits CHECKPOINTS [CHECKPOINT]: trains on two processes, or resumes."""

import sys
from collections.abc import Iterable

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import shardmill


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(5, 2)

    def train_dataloader(self) -> Iterable[dict[str, torch.Tensor]]:
        batches = shardmill.load(sys.argv[1]).shuffle(seed=0).batch(32)
        batches = batches.distribute(self.global_rank, self.trainer.world_size, remainder="pad")
        return batches.to_lightning(self.trainer, num_workers=2)

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        losses = torch.nn.functional.cross_entropy(self.linear(batch["sample"] - 4.5), batch["label"], reduction="none")
        return (losses * batch["batch_mask"]).mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.5)


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Classifier()
    checkpoints = [
        ModelCheckpoint(sys.argv[2], "{step}", every_n_train_steps=2, save_top_k=-1),
        ModelCheckpoint(sys.argv[2], "{epoch}", save_top_k=-1),
    ]
    trainer = lightning.Trainer(devices=2, strategy="ddp", max_epochs=3, callbacks=checkpoints, logger=False)
    trainer.fit(model, ckpt_path=sys.argv[3] if len(sys.argv) > 3 else None)
