"""Binary records of one length, such as CIFAR-10's."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.errors import DataError
from shardmill.sources.base import ChunkSize, File
from shardmill.sources.columnar.arrays import check_row_bytes, to_arrow
from shardmill.sources.columnar.batches import BatchFormat
from shardmill.sources.files import SourceStream
from shardmill.spec.sources import FixedSource


class FixedFormat(BatchFormat[FixedSource]):
    extensions = (".bin",)

    def batches(self, file: File, size: ChunkSize) -> Iterator[pa.RecordBatch]:
        path = file.path
        fields = [(name, np.dtype(field.dtype), field.shape) for name, field in self.source.layout.items()]
        check_row_bytes(path, sum(dtype.itemsize * math.prod(shape) for _, dtype, shape in fields), self.limits)
        row = np.dtype(fields)
        with SourceStream(path) as stream:
            while data := stream.read(size.rows_of(row.itemsize) * row.itemsize):
                if left := len(data) % row.itemsize:
                    raise DataError(
                        f"{messages.path(path)} has {messages.count(left, 'byte')} left over after its records of "
                        f"{row.itemsize:,}.\nCorrect `layout`, or copy the file again if it was cut."
                    )
                yield pa.RecordBatch.from_struct_array(to_arrow(np.frombuffer(data, row)))
