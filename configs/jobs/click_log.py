"""The `transform` of click_log.yaml."""

import pyarrow as pa
import pyarrow.compute as pc


def add_activity(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Text comes as strings, with null for an empty cell."""
    return batch.append_column("activity", pc.log1p(batch["i1"].cast(pa.float64())))
