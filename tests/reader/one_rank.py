"""python -m tests.reader.one_rank FRAMEWORK FOLDER RUNS: runs an example as one of two ranks, on loopback alone.

RUNS is JSON: the example's arguments for each run, and the step to stop it at. What each run read, and the
weights that it ended with, go to FOLDER/RANK.json.
"""

import functools
import json
import os
import runpy
import sys
from pathlib import Path
from unittest import mock

import shardmill

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
RANK = int(os.environ["RANK"])


class Stopped(Exception):
    pass


def run_example(name, arguments):
    sys.argv = [name, *(argument.replace("RANK", str(RANK)) for argument in arguments)]
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def run_torch(framework, store, arguments, stop):
    import torch
    from torch.utils.data.dataloader import _BaseDataLoaderIter as LoaderIterator

    if not torch.distributed.is_initialized():  # Through a file, since a TCP store listens on every interface.
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=RANK, world_size=2)
    seen, real_next = [], LoaderIterator.__next__

    def watched_next(iterator):
        if len(seen) == stop:
            torch.distributed.barrier()  # Rank 0 may still be writing its checkpoint.
            iterator._shutdown_workers()
            raise Stopped
        batch = real_next(iterator)
        seen.append(batch["id"][batch["batch_mask"]].tolist())
        return batch

    with mock.patch.object(LoaderIterator, "__next__", watched_next):
        try:
            model = run_example(f"train_{framework}.py", arguments)["model"]
        except Stopped:
            return {"seen": seen}
    return {"seen": seen, "weights": [weights.tolist() for weights in model.parameters()]}


def refusal(batches):
    try:
        list(batches())
    except shardmill.ConfigError as error:
        return str(error)
    return None


def run_jax(framework, store, arguments, stop):
    import numpy as np
    from jax._src.lib import _jax
    from jax.experimental.multihost_utils import process_allgather
    from jax.sharding import PartitionSpec

    from shardmill.reader.iterator import DatasetIterator

    # By default, the collectives listen on the address of the machine's name.
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    seen, real_next = [], DatasetIterator.__next__

    def watched_next(iterator):
        batch = real_next(iterator)
        whole = process_allgather(batch, tiled=True)
        seen.append(whole["id"][whole["batch_mask"]].tolist())
        return batch

    with mock.patch.object(DatasetIterator, "__next__", watched_next):
        names = run_example("train_jax_processes.py", arguments)

    rows, numbers = names["by_rows"], shardmill.Dataset.range(8)
    lists = shardmill.Dataset.from_tensor_slices(shardmill.Ragged(np.arange(8), np.arange(9)))
    wrong = {
        "short": lambda: numbers.batch(4).prefetch_to_device(rows).distribute(RANK, 2),
        "odd": lambda: numbers.batch(5).distribute(RANK, 2, "drop").prefetch_to_device(rows),
        "ragged": lambda: lists.batch(4).distribute(RANK, 2, "drop").prefetch_to_device(rows),
        "replicated": lambda: (
            numbers.batch(4).distribute(RANK, 2, "drop").prefetch_to_device(rows.update(spec=PartitionSpec()))
        ),
    }
    undistributed = numbers.batch(4).prefetch_to_device(rows)[1]
    return {
        "seen": seen,
        "weights": names["weights"].tolist(),
        "undistributed": process_allgather(undistributed, tiled=True).tolist(),
        "refusals": {name: refusal(batches) for name, batches in wrong.items()},
    }


if __name__ == "__main__":
    framework, folder, runs = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
    run = run_jax if framework == "jax" else run_torch
    results = [run(framework, folder / f"store-{number}", *plan) for number, plan in enumerate(runs)]
    (folder / f"{RANK}.json").write_text(json.dumps(results))
