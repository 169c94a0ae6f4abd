"""The machine's cores and memory."""

import functools
import os


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def expect_large_buffers() -> None:
    """glibc keeps freed memory for reuse up to twice the largest block that it has seen freed, if that
    is under 32 MiB. Otherwise each group of batches would have its pages mapped and zeroed again."""
    bytes(31 << 20)
