"""Where a tokenizer comes from, and how a version keeps it."""

import pickle
import re
import shutil
import sys

import huggingface_hub
import pytest

import shardmill
from shardmill.errors import ConfigError, DataError, DataLossError, ShardmillError
from tests.support import invoke, plain
from tests.tokenizing import TEXTS, train_tokenizer

OTHER = train_tokenizer(texts=[*TEXTS, "mat " * 50])


def test_its_content_counts_toward_skipping(project, configure):
    configure(TEXTS, keep=1)
    first = project.night()
    assert project.night()["status"] == "unchanged"
    project.write("tokenizer.json", OTHER)
    second = project.night(overrides={"checks.allow_spec_change": True})
    assert second["reasons"] == ["the tokenizer has changed in 'tokenizer.json'"]
    assert second["warnings"] == ["Feature 'ids' has another tokenizer, so its ids may mean other tokens."]
    assert [path.read_text() for path in project.output.glob("2*/tokenizer-*.json")] == [OTHER]
    assert not (project.output / first["version"]).exists()


@pytest.mark.parametrize("scheme", ["hf:", "hf://"])
def test_the_hub_is_asked_once_until_a_refit(project, configure, monkeypatch, scheme):
    asked = []

    def download(repository, file, revision):
        asked.append((repository, revision))
        return str(project.folder / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    configure(TEXTS, {"tokenizer": f"{scheme}some/model@v2"}, keep=1)
    first = project.night()
    assert set(asked) == {("some/model", "v2")}

    asked.clear()
    project.write("tokenizer.json", OTHER)
    assert project.night()["status"] == "unchanged"
    assert [project.night(force=True)["fingerprint"] for _ in range(2)] == [first["fingerprint"]] * 2
    assert asked == []
    assert project.night(refit=True)["fingerprint"] != first["fingerprint"]


def test_a_models_folder_serves(project, build, ids_of):
    project.write("model/tokenizer.json", train_tokenizer())
    assert build(["cat"], {"tokenizer": "model"}).examples() == [{"ids": ids_of("cat")}]


def test_the_encoder_uses_the_stored_one(project, build):
    rows = [{"q": "the", "text": text} for text in ["cat", "a </s> hat"]]
    built = build(
        rows,
        {"prompt": "<|user|>{q}", "max_length": 20, "too_long": "drop"},
        {"n": {"type": "int64", "sql": "length(ids)"}},
    )
    records, batch = built.records(), plain(shardmill.load(project.output).batch(2)[0])
    encode, masks, lengths = (
        shardmill.encoder(project.output, features=names) for names in (None, ["ids_loss_mask"], ["n"])
    )
    shutil.rmtree(project.folder)

    assert [pickle.loads(pickle.dumps(encode)).example(row) for row in rows] == records
    assert plain(encode.batch(rows)) == batch
    assert plain(masks(rows[0])) == {"ids_loss_mask": batch["ids_loss_mask"][0]}
    assert lengths({"q": "a", "text": "1" * 30}) == {"n": 30}
    with pytest.raises(DataError, match="Row 0: feature 'ids' has more tokens than its `max_length` of 20"):
        encode({"q": "a", "text": "1" * 30})


def test_a_damaged_copy_is_noticed(project, configure):
    configure(TEXTS)
    project.night()
    invoke("verify", project.output)
    next(project.latest.folder.glob("tokenizer-*.json")).write_text(OTHER)
    with pytest.raises(DataLossError, match=r"tokenizer-\w+\.json is missing or damaged"):
        shardmill.encoder(project.output)
    with pytest.raises(ShardmillError):
        invoke("verify", project.output)


def test_a_sample_says_where_its_loss_starts(project, build, ids_of):
    build([{"q": "the hat", "text": "cat"}], {"prompt": "{q}"})
    invoke("report", project.output, "--output", project.folder / "report.html")
    trained = sum(project.latest.examples()[0]["ids_loss_mask"])
    assert 0 < trained < len(ids_of("the hatcat", True))
    assert f"with loss on the {trained} that are marked<" in (project.folder / "report.html").read_text()


def test_samples_are_shown_as_text(project, build, monkeypatch):
    build(["the <b>cat</b>\nsat"], {"eos": "<|end|>"})
    assert invoke("head", project.output, "--decode") == '{"ids": "<s> the <b>cat</b>\\nsat</s><|end|>"}\n'
    page = project.folder / "report.html"
    invoke("report", project.output, "--output", page)
    assert "the &lt;b&gt;cat&lt;/b&gt;\nsat" in page.read_text()
    assert "median length" in page.read_text()

    monkeypatch.setitem(sys.modules, "tokenizers", None)
    invoke("report", project.output, "--output", page)
    assert "To see tokens as text" in page.read_text()
    assert len(shardmill.load(project.output)[0]["ids"]) > 5
    with pytest.raises(ConfigError, match="extra `text`"):
        project.night()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": None}, "it needs a `tokenizer`"),
        ({"tokenizer": "gpt2"}, "write hf:gpt2"),
        ({"tokenizer": "other/tokenizer.json"}, "Paths start from the config file"),
        ({"tokenizer": "data.jsonl"}, "it is no tokenizer.json"),
        ({"tokenizer": "config.yaml"}, "it is no tokenizer.json"),
        ({"eos": "<|edn|>"}, "Did you mean '<|end|>'?"),
        ({"eos": 4}, "`eos` is the spelling of a token"),
        ({"eos": True}, "`eos` is the spelling of a token"),
        ({"max_length": 2}, "it adds 2 tokens to each text"),
        ({"too_long": "drop"}, "Set that too"),
        ({"shape": [8]}, "remove `shape`"),
        ({"column": ["a", "b"]}, "Join several with `sql`"),
        ({"prompt": '{"role": "user"}'}, "as {{ or }}"),
        ({"prompt": "{txet}"}, "has no column 'txet'"),
        ({"same_length_as": "ids"}, "tokens are read as text"),
    ],
)
def test_a_mistake_names_its_fix(build, options, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        build(["cat"], options)


def test_the_masks_name_is_taken(build):
    with pytest.raises(ConfigError, match="the name 'ids_loss_mask' is needed"):
        build(["cat"], {"prompt": "A:"}, {"ids_loss_mask": "int64"})


def test_a_table_has_the_text_if_it_is_decoded(project, build):
    build([{"text": "the cat"}], {"special_tokens": False})
    assert shardmill.load(project.output).to_pandas(decode=True)["ids"].tolist() == ["the cat"]
