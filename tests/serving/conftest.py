import pytest

from tests.support import Project


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For a dataset that a whole module reads."""
    return Project(tmp_path_factory.mktemp("project"))
