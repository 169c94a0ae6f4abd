"""The recipe in docs/serving.md runs, and its model has learnt something."""

from tests.test_docs import DOCS, blocks_of


def test_the_taxi_recipe(project, public_data, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "trips").symlink_to(public_data / "tfx-taxi/external/csv")
    [config], programs = (blocks_of(DOCS / "serving.md", language) for language in ("yaml", "python"))
    project.write("taxi.yaml", config)
    exec("\n".join(programs), names := {})
    assert names["answer"]('{"payment_type": "Cash", "fare": 9.25}') < 0.1
    assert names["chance"] > 0.5
    assert names["encode"]({"payment_type": "Cash", "company": "New Cabs"})["company"] == 0
