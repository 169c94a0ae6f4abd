"""python train_torch.py out/digits: trains on what configs/digits.yaml builds."""

import sys

import torch

import shardmill

device = "cuda" if torch.cuda.is_available() else "cpu"
batches = shardmill.load(sys.argv[1]).shuffle(seed=0).batch(32)

torch.manual_seed(0)
model = torch.nn.Linear(5, 2).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.02)

for epoch in range(8):
    total = torch.zeros((), device=device)
    for batch in batches.prefetch_to_device(device):
        loss = torch.nn.functional.cross_entropy(model(batch["sample"] - 4.5), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach()
    print(f"epoch {epoch}: loss {total / len(batches):.3f}")
