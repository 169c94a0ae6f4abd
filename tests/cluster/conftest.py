import contextlib
import gzip
import http.client
import json
import secrets

import pytest

from shardmill import storage
from shardmill.storage import clients
from tests.cluster.stand_ins import stand_in
from tests.support import image_file, noise

ENDPOINTS = {"s3": "AWS_ENDPOINT_URL", "gs": "STORAGE_EMULATOR_HOST"}


@pytest.fixture(scope="module")
def proxies(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        stand_in("s3", tmp_path_factory.mktemp("s3")) as s3,
        stand_in("gs", tmp_path_factory.mktemp("gs")) as gs,
    ):
        for scheme, proxy in {"s3": s3, "gs": gs}.items():
            patch.setenv(ENDPOINTS[scheme], f"http://127.0.0.1:{proxy.server_port}")
        patch.setattr(clients, "_clients", {})
        yield {"s3": s3, "gs": gs}


class Bucket:
    def __init__(self, scheme, proxy):
        self.url, self.proxy = f"{scheme}://b{secrets.token_hex(4)}", proxy
        self.client = clients.client_for(self.url)
        name = self.url[5:]
        creation = (
            ("PUT", f"/{name}")
            if scheme == "s3"
            else ("POST", "/storage/v1/b", json.dumps({"name": name}), {"Content-Type": "application/json"})
        )
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.upstream)) as connection:
            connection.request(*creation)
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


@pytest.fixture(params=["s3", "gs"])
def bucket(request, proxies):
    yield Bucket(request.param, proxies[request.param])
    proxies[request.param].fault = lambda _: None


@pytest.fixture
def shop(project):
    """Several files, one compressed, with rejects, a key, inferred classes and images that rows refer to."""
    for n in range(2):
        project.write(f"photos/{n}.png", image_file(noise(6, 6, 3, seed=n)))
    rows = [
        f"{'bad' if n % 70 == 5 else n},k{n // 90},{f'../../photos/{n % 2}.png' * (n % 40 == 0)}\n" for n in range(300)
    ]
    for part, name in enumerate(["a/1.csv", "a/2 [é].csv", "b/3.csv.gz"]):
        content = "".join(["id,kind,photo\n", *rows[part * 100 : part * 100 + 100]]).encode()
        project.write(f"logs/{name}", gzip.compress(content, mtime=0) if part == 2 else content)
    features = {"id": "int64", "kind": "label", "photo": {"type": "image", "resize": [4, 4], "optional": True}}
    keys = {"key": "id", "shuffle": True, "splits": {"train": 0.8, "test": 0.2}, "max_rejects": 5, "shard_size": "5kB"}
    project.config(features, {"format": "csv", "paths": "logs/**/*.csv*"}, **keys)
    return project


def without_inputs(built):
    return {name: content for name, content in built.files().items() if name != "inputs.jsonl"}
