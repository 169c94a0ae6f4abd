import pytest

from tests.support import Project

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


@pytest.fixture(scope="package")
def taxi(public_data, tmp_path_factory):
    source = {"format": "csv", "paths": str(public_data / "tfx-taxi" / "external" / "csv")}
    project = Project(tmp_path_factory.mktemp("taxi"))
    return project.build(TAXI, source, shuffle=True, splits={"train": 0.8, "test": 0.2}, shards=3)
