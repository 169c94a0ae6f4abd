import gc
import gzip
import os

import hypothesis
import pytest

from tests.reader.conftest import RECORDS
from tests.support import SHARED_DATA, Project, image_file, noise, skip_without

# No library may look for cloud credentials or a metadata server.
os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", TF_CPP_MIN_LOG_LEVEL="3")
os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test", AWS_DEFAULT_REGION="us-east-1")
os.environ.update(FSSPEC_GS_TOKEN="anon", FSSPEC_GS_PROJECT="test", GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def frozen_imports():
    """Keeps the collector from walking through TensorFlow, PyTorch and Beam again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "a project")


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture(scope="session")
def public_data():
    if not SHARED_DATA.is_dir():
        skip_without("data", "the public test data is not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(params=["native", "reference"])
def each_codec(request, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CODEC", request.param)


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


@pytest.fixture(scope="session")
def numbers(tmp_path_factory):
    """A dataset whose record n has `n`, and n % 4 `ids`, in three shards."""
    project = Project(tmp_path_factory.mktemp("numbers"))
    project.write("data.csv", "n,ids,name\n" + "".join(f"{n},{f'{n} ' * (n % 4)},r{n}\n" for n in range(RECORDS)))
    project.build({"n": "int64", "ids": {"type": "int64", "shape": [None]}, "name": "string"}, shards=3)
    return project.output


TAXI = {
    "fare": "float32",
    "trip_miles": "float32",
    "trip_start_hour": "int64",
    "trip_start_timestamp": {"type": "timestamp", "format": "epoch"},
    "trip_seconds": {"type": "int64", "default": 0},
    "dropoff_latitude": {"type": "float32", "optional": True},
    "pickup_census_tract": {"type": "int64", "optional": True},
    "company": {"type": "string", "optional": True},
    "payment_type": "label",
}


@pytest.fixture(scope="session")
def taxi(public_data, tmp_path_factory):
    source = {"format": "csv", "paths": str(public_data / "tfx-taxi" / "external" / "csv")}
    project = Project(tmp_path_factory.mktemp("taxi"))
    return project.build(TAXI, source, shuffle=True, splits={"train": 0.8, "test": 0.2}, shards=3)
