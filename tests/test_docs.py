"""The manual's examples run, and give what it says."""

import datetime
import doctest
import re
import runpy
import shutil

import pytest

import shardmill
from shardmill.pipelines.version import build_version
from shardmill.spec.loading import load_config
from tests.support import ROOT, image_file, noise

DOCS = ROOT / "docs"


def run_examples(page):
    failed, attempted = doctest.testfile(str(page), module_relative=False)
    assert attempted > failed == 0


@pytest.mark.parametrize("page", ["reader", "training", "serving", "text"])
def test_a_page_on_the_example_dataset(project, monkeypatch, page):
    monkeypatch.chdir(project.folder)
    build_version(load_config(shutil.copytree(ROOT / "configs", project.folder / "configs") / "clicks.yaml"))
    run_examples(DOCS / f"{page}.md")


def test_the_python_page(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    run_examples(DOCS / "python.md")


def test_the_images_page(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    for n in range(20):
        project.write(f"photos/{n % 2}/{n}.jpg", image_file(noise(20 + n, 30, 3), "JPEG"))
    sources, splits = {"format": "images", "paths": "photos"}, {"train": 0.7, "test": 0.3}
    project.build({"image": "image"}, sources, splits=splits, output="out/photos")
    run_examples(DOCS / "images.md")


def test_the_porting_guide(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("digits.txt", "5 6 8 6 1/1\n" * 101)
    project.write("table.csv", "gmv,click,label\n" + "".join(f"{n},{n},{n}\n" for n in range(10)))
    header = ["label", *(f"pixel{n}" for n in range(784))]
    project.write("mnist.csv", "\n".join(",".join(map(str, row)) for row in [header, *noise(101, 785)]))
    project.write("speech.csv", f"fea,label\n{'1 ' * 732},1 2 3\n{'2 ' * 366},4\n")
    project.write("cifar.bin", noise(2, 3073).tobytes())
    for n in range(32):
        project.write(f"photos/{n % 2}/{n}.jpg", image_file(noise(20 + n, 30, 3), "JPEG"))
    configs = re.findall(r"```yaml\n(# (\w+\.yaml).*?)```", (DOCS / "porting.md").read_text(), re.DOTALL)
    assert len(configs) == 5
    for text, name in configs:
        build_version(load_config(project.write(name, text)))
    run_examples(DOCS / "porting.md")


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_readme(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    rows = (f"{n % 99},{n % 90 or ''},3.5,u17,{n % 7 == 0},{'no' if n % 7 == 0 else 'yes'}\n" for n in range(120))
    project.write("clicks/a.csv", "id,age,price,user,bot,clicked\n" + "".join(rows))
    [config], [program] = (blocks_of(ROOT / "README.md", language) for language in ("yaml", "python"))
    project.write("clicks.yaml", config)
    exec(program.replace('"cuda"', '"cpu"'), names := {})
    assert set(names["batch"]["clicked"].tolist()) == {1}
    assert names["encode"]({"price": "3.50", "user": "u17"}) == {"price": 0, "user": 1}


def test_the_nightly_page(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    for day in range(1, 30):
        rows = (f"{day * 100 + n},1.5,no\n" for n in range(40))
        project.write(
            f"logs/{datetime.date(2026, 3, 1) - datetime.timedelta(day)}.csv", "id,price,clicked\n" + "".join(rows)
        )
    [config], [program] = (blocks_of(DOCS / "nightly.md", language) for language in ("yaml", "python"))
    project.write("clicks.yaml", config)
    exec(program, names := {"shardmill": shardmill})
    assert {name: split["records"] for name, split in names["summary"]["splits"].items()} == {
        "train": 1120,
        "validation": 40,
    }


def test_the_chart_shows_the_figures():
    drawn = runpy.run_path(str(ROOT / "benchmarks/chart.py"))["chart"]()
    assert (drawn.count('class="bar"'), drawn + "\n") == (9, (DOCS / "speed.svg").read_text())


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in [ROOT / "README.md", *DOCS.glob("*.md")]) <= 30_000


@pytest.mark.parametrize("page", sorted(DOCS.glob("*.md")), ids=lambda page: page.name)
def test_every_config_loads(project, page):
    """A fragment gets a source and the features that it names."""
    for text in blocks_of(page, "yaml"):
        text += "" if "sources:" in text else "sources: {format: jsonl, paths: data.jsonl}\n"
        text += "" if "features:" in text else "features: {user: string, email: string}\n"
        assert load_config(project.write("config.yaml", text)).features


def test_the_tables_page(project):
    project.write("items.csv", "item_id,category\n1,toys\n")
    for day in range(1, 31):
        date = datetime.date(2026, 3, 1) - datetime.timedelta(day)
        rows = (f"{day * 10 + n % 5},{date} 10:00,{n == 0},u{n},{n},{n % 2},yes\n" for n in range(6))
        project.write(f"logs/{date}.csv", "id,ts,bot,user,price,item,clicked\n" + "".join(rows))
    [config] = blocks_of(DOCS / "tables.md", "yaml")
    summary = shardmill.build(project.write("tables.yaml", config), date="2026-03-01", output=project.output)
    assert (summary["records"], summary["splits"]["test"]["records"], summary["dropped"]["where"]) == (150, 5, 30)


def test_the_transform_on_the_config_page(project):
    project.write("prepare.py", *blocks_of(DOCS / "config.md", "python"))
    project.write("data.csv", "user\nANN\n")
    assert project.build({"user_lower": "string"}, transform="prepare:add_columns").examples() == [
        {"user_lower": [b"ann"]}
    ]
