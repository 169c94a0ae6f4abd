"""Named sources and conditions, near duplicates, and `exclude`."""

import json
import random

import pytest

import shardmill
from shardmill import ConfigError
from tests.support import TINY, invoke
from tests.tokenizing import json_lines

FEATURES = {"n": "int64", "text": "string"}
JSONL = {"format": "jsonl", "paths": "data.jsonl"}


def words(draw, count):
    return [f"w{draw.randrange(50_000)}" for _ in range(count)]


def write(project, texts, name="data.jsonl"):
    project.write(name, json_lines({"n": n, "text": text} for n, text in enumerate(texts)))


def jaccard(one, other):
    first, second = ({tuple(text[n : n + 5]) for n in range(len(text) - 4)} for text in (one, other))
    return len(first & second) / len(first | second)


@pytest.mark.parametrize("threshold", [0.5, 0.8, 0.9])
def test_the_rates_against_exact_similarity(project, threshold):
    draw, pairs = random.Random(0), []
    for n in range(6000):
        page, target = words(draw, draw.choice([30, 80, 300])), threshold + (0.1 if n % 3 == 0 else -0.15)
        shared = (len(page) - 4) * 2 * target / (1 + target)
        kept = min(int(shared) + 4 + (n % 3 == 0), len(page))
        pairs.append((page, page[:kept] + words(draw, len(page) - kept)))
    write(project, [" ".join(pair[0]) for pair in pairs] + [", ".join(pair[1]).upper() for pair in pairs])
    kept = set(project.build(FEATURES, JSONL, dedupe={"by": "text", "near": threshold}).column("n"))
    assert kept >= set(range(6000))
    similar = [6000 + n not in kept for n, pair in enumerate(pairs) if jaccard(*pair) >= threshold + 0.0999]
    unlike = [6000 + n not in kept for n, pair in enumerate(pairs) if jaccard(*pair) <= threshold - 0.1499]
    assert len(similar) + len(unlike) == 6000
    assert sum(similar) >= 0.99 * len(similar)
    assert sum(unlike) < 0.001 * len(unlike)


def test_the_winner_stays_whatever_the_chunks_and_the_report_shows_it(project):
    page = words(random.Random(1), 60)
    write(
        project,
        [
            *(" ".join([*page, f"copy{n}"]) for n in range(60)),
            "Hi there",
            "hi, THERE!",
            "hi",
            "?",
            "!",
            "猫が座った。",
            "猫が 座った",
        ],
    )
    keys = {"dedupe": {"near": 0.8, "keep": "last"}}
    built = project.build(FEATURES, JSONL, **keys)
    assert built.column("n") == [59, 61, 62, 63, 64, 66]
    assert built.manifest["dropped"] == {"duplicate": 0, "near_duplicate": 61}
    assert project.build(FEATURES, JSONL, tuning=TINY, output="again", **keys).files() == built.files()
    first = json.loads((built.folder / "run.json").read_text())["near_duplicates"][0]
    assert (first["dropped"]["place"], first["match"]["place"]) == ("data.jsonl:1", "data.jsonl:60")
    invoke("report", project.output, "--output", project.folder / "report.html")
    assert "copy59" in (project.folder / "report.html").read_text().partition("Near duplicates")[2]


def test_a_held_out_copy_wins(project):
    page = " ".join(words(random.Random(2), 50))
    write(project, [page, "other"])
    write(project, [page + " more"], "test.jsonl")
    sources = [JSONL | {"split": "train"}, {"format": "jsonl", "paths": "test.jsonl", "split": "test"}]
    assert project.build(FEATURES, sources, dedupe={"by": "text", "near": 0.8}).column("n") == [1]


def test_no_quoted_question_survives(project):
    draw = random.Random(3)
    questions = [*(words(draw, 20) for _ in range(30)), ["What's", "love?"]]
    pages = [
        " ".join([*words(draw, 30), "Q:" + "\n".join(item[n % 7 :][: 13 - n % 2]).upper() + "!", *words(draw, 9)])
        for n, item in enumerate(questions)
    ]
    write(project, [*pages, "whats LOVE"])
    write(project, map(" ".join, questions), "test.jsonl")
    sources = [JSONL, {"format": "jsonl", "paths": "test.jsonl", "split": "test"}]
    exclude = {"quiz": {"format": "jsonl", "paths": "quiz.jsonl", "column": "question", "from": "text"}}
    project.write("quiz.jsonl", json_lines({"question": " ".join(item)} for item in questions))
    built = project.build(FEATURES, sources, exclude=exclude, tuning=TINY)
    assert built.column("n") == [*range(1, 30, 2), 30]
    assert (len(built.column("n", "test")), built.manifest["dropped"]) == (31, {"excluded": 16})
    assert project.night()["status"] == "unchanged"
    project.write("quiz.jsonl", json_lines([{"question": "whats love"}]))
    assert project.night()["dropped"] == {"excluded": 1}
    with pytest.raises(ConfigError, match=r"no column 'q'"):
        project.build(FEATURES, sources, exclude={"quiz": exclude["quiz"] | {"column": "q"}})


@pytest.mark.parametrize("keys", [{}, {"transform": "same:rows"}, {"dedupe": {"by": "text"}, "key": ["n", "corpus"]}])
def test_sources_and_conditions_are_counted_by_name(project, keys):
    write(project, ["a", "lorem ipsum", "long enough", "l"])
    project.write("code.csv", "n,content\n0,print(1)\n1,print(2)\n")
    project.write("same.py", "def rows(batch):\n    return batch")
    sources = [
        JSONL | {"name": "web"},
        {"name": "code", "format": "csv", "paths": "code.csv", "rename": {"content": "text"}},
    ]
    where = {"long_enough": "length(text) > 1", "no_filler": "text not in ('lorem ipsum', 'l')"}
    built = project.build(FEATURES | {"corpus": {"type": "label", "column": "_source"}}, sources, where=where, **keys)
    assert built.column("corpus") == [1, 0, 0]
    assert built.manifest["records_by_source"] == {"web": 1, "code": 2}
    assert built.manifest["dropped_where"] == {"long_enough": 2, "no_filler": 1}
    assert "1 dropped by `where.no_filler`" in " ".join(invoke("inspect", project.output).split())
    if not keys:
        assert shardmill.encoder(project.output)({"n": 1, "text": "a", "_source": "web"})["corpus"] == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"where": {"short": "lenght(text) > 1"}}, r"where\.short"),
        ({"where": {"short": "n >"}}, r"where\.short"),
        ({"dedupe": {"by": "n", "near": 0.8}}, "not a row's own text"),
        ({"dedupe": {"near": 80}}, r"dedupe\.near"),
        ({"exclude": {"quiz": JSONL | {"column": "text", "from": "txt"}}}, r"exclude\.quiz\.from"),
        ({"splits": {"web": 0.5, "test": 0.5}, "checks": {"max_overlap": {"by": "text"}}}, "max_overlap"),
    ],
)
def test_mistakes(project, keys, message):
    with pytest.raises(ConfigError, match=message):
        project.build(FEATURES, JSONL, **keys)
