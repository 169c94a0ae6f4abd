"""Starts the processes that render chats, and asks them. Each thread borrows one, so rendering needs no GIL here."""

from __future__ import annotations

import atexit
import contextlib
import datetime
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
from collections import defaultdict
from typing import Any

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.validation.chats.template import SECONDS, ChatTemplate

_COMMAND = "from shardmill.validation.chats.renderer import serve; serve()"
_idle: defaultdict[int, list[subprocess.Popen[bytes]]] = defaultdict(list)
"""The renderers that are not in use, by the id of the process that started them."""


def _start() -> subprocess.Popen[bytes]:
    if importlib.util.find_spec("jinja2") is None:
        raise ConfigError("A `chat` needs Jinja, which is not installed.\nInstall Shardmill's extra `text`.")
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _COMMAND],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,  # Ctrl-C is for the build, which then stops it.
    )


def _stop(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError), process:
        process.kill()


@atexit.register
def _stop_idle() -> None:
    for process in _idle.pop(os.getpid(), ()):
        _stop(process)


def ask(template: ChatTemplate, date: datetime.date, task: str, argument: object) -> Any:
    """Calls a method of the template's renderer. Raises ValueError if the template is at fault."""
    idle = _idle[os.getpid()]
    try:
        process = idle.pop()
    except IndexError:
        process = _start()
    assert process.stdin and process.stdout
    try:
        pickle.dump((template.to_json(), date, task, argument), process.stdin)
        process.stdin.flush()
        result, problem = pickle.load(process.stdout)
    except (EOFError, BrokenPipeError):
        status, result = process.wait(), None
        _stop(process)
        problem = (
            f"it takes over {SECONDS} seconds" if status == -signal.SIGPROF else f"its process ended with {status}"
        )
    except BaseException:
        _stop(process)
        raise
    else:
        idle.append(process)
    if problem:
        raise ValueError(
            f"its template cannot be used: {messages.printable(problem)}.\nCorrect it, or name another `template`."
        )
    return result
