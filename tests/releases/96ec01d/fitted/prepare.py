import pyarrow.compute as pc


def add_initial(batch):
    return batch.append_column("initial", pc.utf8_slice_codeunits(batch["user"], 0, 1))
