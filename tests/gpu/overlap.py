"""python -m tests.gpu.overlap: how much of the copy to the GPU hides behind a training step."""

import time

import numpy as np
import torch

from shardmill import Dataset

STEPS = 200


def milliseconds_a_step(batches, weights):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for batch in batches:
        state = weights + batch.ravel()[0]
        for _ in range(4):
            state = state @ weights
        state[0, 0].item()  # As a loop that logs its loss does.
    return (time.perf_counter() - start) / STEPS * 1000


def main():
    if not torch.cuda.is_available():
        print("Skipped: PyTorch sees no CUDA device.")
        return
    images = np.random.default_rng(0).integers(0, 256, (256, 224, 224, 3), np.uint8)
    batches = Dataset.range(STEPS).map(lambda _: images)
    resident, weights = torch.from_numpy(images).cuda(), torch.eye(4096, device="cuda")
    ways = {
        "already on the GPU": lambda: (resident for _ in range(STEPS)),
        "copied in the loop": lambda: (torch.from_numpy(batch).cuda() for batch in batches),
        "prefetch_to_device": lambda: batches.prefetch_to_device("cuda"),
    }
    print(f"{torch.cuda.get_device_name()}, batches of {images.nbytes / 1e6:.0f} MB")
    for name, make in ways.items():
        print(f"{name}: {min(milliseconds_a_step(make(), weights) for _ in range(3)):.2f} ms a step")


if __name__ == "__main__":
    main()
