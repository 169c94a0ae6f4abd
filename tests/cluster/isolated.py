"""A Dask cluster of real processes on loopback, each of which has a disk of its own."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.cluster.seaweed import free_ports
from tests.support import ROOT, skip_without

INSTALLED = [
    *("/usr", "/bin", "/lib", "/lib64", "/etc", "/sys", sys.prefix, sys.base_prefix),
    *(ROOT / package for package in ("shardmill", "pipelines", "transforms")),
]
"""All that a process sees of this machine's files."""

DYING = """
import os, signal
from distributed import WorkerPlugin

class Dying(WorkerPlugin):
    def __init__(self, worker, tasks_left):
        self.worker, self.tasks_left = worker, tasks_left

    def transition(self, key, start, finish, **_):
        self.tasks_left -= finish == "executing"
        if finish == "executing" and self.tasks_left <= 0 and len(self.worker.data) > 2:
            os.kill(os.getpid(), signal.SIGKILL)

async def dask_setup(worker):
    await worker.plugin_add(Dying(worker, TASKS))
"""


def isolated(command, mounts):
    """Runs a command where its root, /tmp and HOME are empty. It sees no other process, so /proc leads nowhere."""
    options = ["--die-with-parent", "--unshare-pid", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    options += ["--dir", "/home/worker", "--chdir", "/home/worker"]
    for path in INSTALLED:
        options += ["--ro-bind-try", path, path]
    for seen_as, path in mounts.items():
        options += ["--bind", path, seen_as]
    return ["bwrap", *options, *command]


def require_bubblewrap():
    if not shutil.which("bwrap"):
        skip_without("bubblewrap", "bubblewrap's `bwrap` is not on the PATH: see CONTRIBUTING.md")
    trial = subprocess.run(isolated(["true"], {}), capture_output=True, text=True)
    if trial.returncode:
        skip_without("bubblewrap", f"this machine does not let `bwrap` isolate a process: {trial.stderr.strip()}")


class Cluster(contextlib.ExitStack):
    """It starts with a scheduler and no worker. Each process has the environment of the moment, and a log."""

    def __init__(self, logs):
        super().__init__()
        self.logs, self.started = Path(logs), 0
        [self.port] = free_ports(1)
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.runner = ["--runner=DaskRunner", f"--dask_client_address={self.address}"]

    def __enter__(self):
        from dask.distributed import Client

        with contextlib.ExitStack() as stack:
            stack.enter_context(self._running("scheduler", f"--port={self.port}"))
            self.client = stack.enter_context(Client(self.address, timeout=120, set_as_default=False))
            self.push(stack.pop_all())
        return self

    @contextlib.contextmanager
    def _running(self, program, *arguments, mounts=None):
        self.started += 1
        on_loopback = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command = isolated([sys.executable, "-m", "dask", program, *on_loopback, *arguments], mounts or {})
        own = {"HOME": "/home/worker", "TMPDIR": "/tmp", "PYTHONPATH": str(ROOT), "PYTHONHASHSEED": str(self.started)}
        log = self.logs / f"{self.started}-{program}.log"
        with open(log, "w") as output:
            process = subprocess.Popen(command, env=os.environ | own, stdout=output, stderr=output)
        with process:
            try:
                yield process, log
            finally:
                process.kill()

    def _address_of(self, name):
        workers = self.client.run_on_scheduler(lambda dask_scheduler: dict(dask_scheduler.aliases))
        return workers.get(name)

    @contextlib.contextmanager
    def worker(self, *, mounts=None, dies_at_task=None):
        """Starts a worker, and gives its address.

        `mounts` has the folders that it does see, by its own paths for them. With `dies_at_task` it gets SIGKILL
        as it starts that task, or the next at which it holds results.
        """
        name = f"worker-{self.started}"
        arguments = [self.address, f"--name={name}", "--no-nanny", "--nthreads=1", "--memory-limit=0"]
        if dies_at_task:
            arguments += ["--preload", DYING.replace("TASKS", str(dies_at_task))]
        with self._running("worker", *arguments, mounts=mounts) as (process, log):
            while not (address := self._address_of(name)):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield address
        while self._address_of(name):
            time.sleep(0.1)

    def _set_status(self, workers, name):
        def set_status(dask_worker):
            dask_worker.status = type(dask_worker.status)[name]

        self.client.run(set_status, workers=workers)

    @contextlib.contextmanager
    def leaving_all_work_to(self, doomed):
        """Pauses the other workers until this one is dead. A small build might otherwise never reach it."""
        others, is_over = [worker for worker in self.client.nthreads() if worker != doomed], False

        def resume_the_others():
            while doomed in self.client.nthreads() and not is_over:
                time.sleep(0.1)
            self._set_status(others, "running")

        self._set_status(others, "paused")
        with ThreadPoolExecutor(1) as pool:
            resumed = pool.submit(resume_the_others)
            try:
                yield
            finally:
                is_over = True
        resumed.result()

    def work_lost_with(self, worker):
        """By the scheduler's account: how many tasks a dead worker was running, and how many results only it held."""
        [death] = [event for _, event in self.client.get_events(worker) if event.get("action") == "remove-worker"]
        return len(death["processing-tasks"]), len(death["lost-computed-tasks"])
