"""A first shuffled epoch from SeaweedFS, with 50 ms added to each request, beside LitData and Mosaic."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

from harness import HERE, Bench, measure, print_heading, print_row

DELAY = 0.05
PEERS = {"litdata": "LitData", "mosaic": "Mosaic"}
WORKERS = (0, 2, 4)
UPLOAD = """
import s3fs, sys
address, folder, name = sys.argv[1:]
client = s3fs.S3FileSystem(endpoint_url=address)
client.mkdir(name)
client.put(f"{folder}/", f"{name}/data", recursive=True)
"""


@contextlib.contextmanager
def server(bench: Bench) -> Iterator[tuple[str, str]]:
    """Gives the address of a new server, and that of a proxy to it that delays each request."""
    sys.path.append(str(HERE.parent))
    from tests.cluster.seaweed import free_ports, seaweedfs

    (folder := bench.scratch("seaweedfs")).mkdir(parents=True)
    with seaweedfs(folder) as port:
        [slow_port] = free_ports(1)
        with subprocess.Popen(map(str, [sys.executable, HERE / "delay.py", slow_port, port, DELAY])) as proxy:
            try:
                yield f"http://127.0.0.1:{port}", f"http://127.0.0.1:{slow_port}"
            finally:
                proxy.kill()


def upload(address: str, folder: os.PathLike[str], name: str) -> str:
    """In a process of its own, since a child's peak memory starts at its parent's."""
    measure("-c", UPLOAD, address, os.path.realpath(folder), name)
    return f"s3://{name}/data"


def main(bench: Bench) -> None:
    os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test", AWS_DEFAULT_REGION="us-east-1")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", LITDATA_DISABLE_VERSION_CHECK="1")
    peer = bench.yardstick / "peer_streaming.py"
    print_heading("records a second", "Shardmill", "peak memory", *PEERS.values(), "times the faster")
    with server(bench) as (direct, slow):
        os.environ.update(AWS_ENDPOINT_URL=slow, S3_ENDPOINT_URL=slow)
        for workload in (name for name in ("photos", "tokens", "clicks") if name in bench.workloads):
            bench.build(workload)
            url = upload(direct, bench.folder / "built" / "latest", workload)
            runs = (measure(HERE / "epoch.py", workload, url, "lanes") for _ in range(bench.repeats))
            ours = sorted(runs, key=lambda run: int(run.stdout))[bench.repeats // 2]
            rates = []
            for name in PEERS if bench.streaming_python and workload != "clicks" else ():
                source, copy = bench.prepare(workload).parent, bench.scratch(name)
                measure(peer, name, workload, "write", source, copy, python=bench.streaming_python)
                command = peer, name, workload, "read", upload(direct, copy, f"{workload}-{name}")
                runs = (measure(*command, bench.scratch("cache"), n, python=bench.streaming_python) for n in WORKERS)
                rates.append(max(int(run.stdout.split()[-1]) for run in runs))
            peers = [*(f"{rate:,}" for rate in rates), f"{int(ours.stdout) / max(rates):.2f}"] if rates else [""] * 3
            print_row(workload, f"{int(ours.stdout):,}", f"{ours.peak_megabytes:.0f} MB", *peers)
