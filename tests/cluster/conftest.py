import contextlib
import functools
import http.client
import json
import secrets
import threading

import boto3
import pytest

from shardmill import storage
from shardmill.storage import clients
from tests.cluster.seaweed import seaweedfs
from tests.cluster.stand_ins import behave, emulator, proxy_to

ENDPOINTS = {"s3": "AWS_ENDPOINT_URL", "gs": "STORAGE_EMULATOR_HOST"}


@pytest.fixture(scope="session")
def port_of(tmp_path_factory):
    """Gives the port of "s3", "gs" or "seaweedfs". Each starts when it is first asked for."""
    ports, starting = {}, threading.Lock()

    def port_of(name):
        with starting:
            if name not in ports:
                start = seaweedfs if name == "seaweedfs" else functools.partial(emulator, name)
                ports[name] = servers.enter_context(start(tmp_path_factory.mktemp(name)))
            return ports[name]

    with contextlib.ExitStack() as servers:
        yield port_of


def point_at(proxy, scheme, patch):
    patch.setenv(ENDPOINTS[scheme], f"http://127.0.0.1:{proxy.server_port}")
    patch.setattr(clients, "_clients", {})


@pytest.fixture(scope="module")
def proxies(port_of):
    with (
        pytest.MonkeyPatch.context() as patch,
        proxy_to(lambda: port_of("s3")) as s3,
        proxy_to(lambda: port_of("gs")) as gs,
    ):
        point_at(s3, "s3", patch)
        point_at(gs, "gs", patch)
        yield {"s3": s3, "gs": gs}


class Bucket:
    def __init__(self, scheme, proxy):
        self.url, self.proxy = f"{scheme}://b{secrets.token_hex(4)}", proxy
        self.client = clients.client_for(self.url)
        name = self.url[5:]
        if scheme == "s3":
            endpoint = f"http://127.0.0.1:{proxy.upstream}"
            with contextlib.closing(boto3.client("s3", endpoint_url=endpoint)) as signing:
                signing.create_bucket(Bucket=name)
            return
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.upstream)) as connection:
            creation = json.dumps({"name": name})
            connection.request("POST", "/storage/v1/b", creation, {"Content-Type": "application/json"})
            assert connection.getresponse().status == 200

    def __truediv__(self, name):
        return f"{self.url}/{name}"

    def upload(self, folder):
        for path in folder.rglob("*"):
            if path.is_file() and not path.relative_to(folder).parts[0].startswith("out"):
                storage.write(self / path.relative_to(folder), [path.read_bytes()])

    def files(self, folder):
        """What must be the same as on a disk."""
        names = (name.partition(folder.partition("://")[2])[2][1:] for name in self.client.find(folder))
        return {name: storage.read(f"{folder}/{name}") for name in names if name not in ("run.json", "inputs.jsonl")}


@contextlib.contextmanager
def bucket_in(store, proxies, port_of):
    """Gives a new bucket in "s3", "gs" or "seaweedfs". Meanwhile, its scheme leads to that store."""
    if store == "seaweedfs":
        port = port_of(store)
        with pytest.MonkeyPatch.context() as patch, proxy_to(lambda: port) as proxy:
            point_at(proxy, "s3", patch)
            yield Bucket("s3", proxy)
    else:
        yield Bucket(store, proxies[store])
        behave(proxies[store])


@pytest.fixture(params=["s3", "gs", "seaweedfs"])
def bucket(request, proxies, port_of):
    with bucket_in(request.param, proxies, port_of) as bucket:
        yield bucket


on_s3 = pytest.mark.parametrize("bucket", ["s3", "seaweedfs"], indirect=True)
on_gcs = pytest.mark.parametrize("bucket", ["gs"], indirect=True)


def without_inputs(built):
    return {name: content for name, content in built.files().items() if name != "inputs.jsonl"}
