"""python timed_statistics.py build CONFIG ...: a build that prints the CPU seconds that its statistics took."""

import atexit
import time
from collections.abc import Callable
from typing import Any

from shardmill.cli import main, process

SPENT: list[float] = []


def timed(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        started = time.thread_time()
        result = function(*arguments)
        SPENT.append(time.thread_time() - started)
        return result

    return call


if __name__ == "__main__":
    process.prepare_for_build()
    from shardmill.steps.encode import encoder
    from shardmill.steps.publish import describe
    from shardmill.steps.shuffle import writer

    for module, name in ((encoder, "measure"), (writer, "take_sample"), (describe, "statistics_of")):
        setattr(module, name, timed(getattr(module, name)))
    atexit.register(lambda: print(sum(SPENT)))
    main()
