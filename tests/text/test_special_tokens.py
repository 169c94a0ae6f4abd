"""What becomes of a special token's spelling in a value, and of the space that some tokenizers put before a text."""

import json

import pytest

import shardmill
from shardmill.errors import DataError
from tests.tokenizing import SPECIALS, json_lines, own_ids, train_tokenizer

SOURCE = {"format": "jsonl", "paths": "data.jsonl"}
END = SPECIALS.index("<|end|>")


def build(project, definition, texts, **options):
    project.write("tokenizer.json", definition)
    project.write("data.jsonl", json_lines({"q": "cat", "ids": text} for text in texts))
    built = project.build({"ids": {"type": "tokens", "tokenizer": "tokenizer.json", **options}}, SOURCE)
    return [example["ids"] for example in built.examples()]


def test_most_rows_with_a_special_token_are_asked_about(project):
    definition, texts = train_tokenizer(), ["cat<|end|>"] * 3
    with pytest.raises(DataError, match="special_in_text: tokens"):
        build(project, definition, [*texts, "cat", "cat"])
    assert END not in build(project, definition, [*texts, "cat", "cat", "cat"])[0]
    assert END not in build(project, definition, texts, special_in_text="text")[0]
    assert build(project, definition, texts, special_in_text="tokens")[0] == own_ids(definition)(texts[0])
    assert END in shardmill.encoder(project.output)({"ids": texts[0]})["ids"]


SPACES = {"type": "Metaspace", "replacement": "▁", "split": True}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}


@pytest.mark.parametrize(
    "keys",
    [
        {"pre_tokenizer": SPACES | {"prepend_scheme": "first"}},
        {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [SPACES | {"prepend_scheme": "always"}]}},
        {
            "pre_tokenizer": None,
            "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, REPLACE]},
        },
    ],
    ids=["first", "always", "normalizer"],
)
@pytest.mark.parametrize("answer", ["cat", " cat"])
def test_a_prompt_and_its_answer_get_the_ids_of_the_whole_text(project, keys, answer):
    definition = train_tokenizer(**keys)
    assert build(project, definition, [answer], prompt="Q: {q}\n") == [own_ids(definition)(f"Q: cat\n{answer}")]


def words_tokenizer(model):
    matching = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [{"id": 1, "content": "<end>", "special": True, **matching}]
    parts = {"added_tokens": added, "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": {"unk_token": "?"} | model}
    return json.dumps({"version": "1.0"} | parts)


def test_a_gap_in_the_ids_turns_no_word_into_a_special_token(project):
    definition = words_tokenizer({"type": "WordLevel", "vocab": {"?": 0, "<end>": 1, "cat": 2, "dog": 4}})
    assert build(project, definition, ["dog"], prompt="{q} <end>") == [[2, 1, 4]]


def test_a_special_token_stays_text_where_whole_words_are_looked_up(project):
    vocabulary = {piece: number for number, piece in enumerate(["?", "<end>", *"<end>"])}
    definition = words_tokenizer({"type": "BPE", "ignore_merges": True, "vocab": vocabulary, "merges": []})
    assert build(project, definition, ["<end>"]) == [[2, 3, 4, 5, 6]]
