"""Which ids a row gets."""

import json

import pytest

import shardmill
from shardmill.errors import DataError
from tests.support import TINY
from tests.tokenizing import SPECIALS, TEXTS, own_ids, train_tokenizer

START, STOP, USER, END = map(SPECIALS.index, ["<s>", "</s>", "<|user|>", "<|end|>"])
UNSPACED = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": True}


def after_prompt(text):
    return own_ids(train_tokenizer(pre_tokenizer=UNSPACED))(text, False)


def lists(built, name="ids", split="train"):
    return [example.get(name) for example in built.examples(split)]


def reasons(built):
    return [(reject["line"], reject["reason"]) for reject in built.rejects]


@pytest.mark.parametrize("kind", ["BPE", "Unigram"])
@pytest.mark.parametrize("wrap", [True, False])
def test_ids_are_the_librarys_own(project, build, kind, wrap):
    ids_of = own_ids(project.write("tokenizer.json", train_tokenizer(kind)).read_text())
    texts = [*TEXTS, " \n", "猫 😀"]
    built = build(texts, {"special_tokens": wrap})
    assert lists(built) == [ids_of(text, wrap) for text in texts]
    assert built.manifest["splits"]["train"]["tokens"] == {"ids": sum(map(len, lists(built)))}


def test_the_files_padding_truncation_and_dropout_are_ignored(project, build, ids_of):
    padding = {"strategy": {"Fixed": 99}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<unk>"}
    truncation = {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    definition = json.loads(train_tokenizer(padding=padding, truncation=truncation))
    definition["model"]["dropout"] = 0.9
    project.write("tokenizer.json", "\ufeff" + json.dumps(definition))
    assert lists(build(TEXTS)) == list(map(ids_of, TEXTS))


def test_a_prompt_goes_first_and_is_masked(build, ids_of):
    options = {"prompt": "<|user|> {q} {{{n}}}<|end|>A {q}", "eos": "<|end|>"}
    built = build([{"q": "the cat?", "n": 12, "text": "that mat"}], options)
    prompt, text = ids_of("<|user|> the cat? {12}<|end|>A the cat?", False), after_prompt("that mat")
    assert (prompt[0], prompt.count(END)) == (USER, 1)
    assert lists(built) == [[START, *prompt, *text, STOP, END]]
    assert lists(built, "ids_loss_mask") == [[0] * (1 + len(prompt)) + [1] * (len(text) + 2)]


@pytest.mark.parametrize("kind", ["BPE", "Unigram"])
def test_a_special_tokens_spelling_stays_text_in_a_value(project, build, kind):
    project.write("tokenizer.json", train_tokenizer(kind))
    rows = [{"q": "a<|end|>", "text": "<s>the</s><|user|>"}, {"q": "end|>", "text": "cat"}]
    built = build(rows, {"prompt": "<|user|><|{q}<|end|>", "special_tokens": False})
    assert [[n for n in ids if n < len(SPECIALS)] for ids in lists(built)] == [[USER, END]] * 2


def test_a_prompt_may_lack_some_values_but_not_all(build, ids_of):
    rows = [
        {"a": "the", "b": "", "text": "cat"},
        {"a": None, "text": "cat"},
        {"a": ["x", "y"], "text": "cat"},
        {"a": "a"},
    ]
    built = build(rows, {"prompt": "{a}:{b}", "special_tokens": False}, max_rejects=3)
    assert lists(built) == [ids_of("the:", False) + after_prompt("cat")]
    assert reasons(built) == [(2, "has no value for its `prompt`"), (3, "is a list, and not text"), (4, "is missing")]
    assert built.warnings == ["Feature 'ids': the column 'b' of its `prompt` is empty in 1 row."]


def test_missing_text_takes_a_default_or_is_left_out(project, build, ids_of):
    rows = [{"q": "a", "text": "cat"}, {"q": "a"}]
    assert lists(build(rows, {"default": "the"})) == [ids_of("cat"), ids_of("the")]
    built = build(rows, {"optional": True, "prompt": "{q}"})
    assert built.examples()[1] == {}
    assert shardmill.load(built.folder).batch(2)[0]["ids_loss_mask_present"].tolist() == [True, False]


def test_sql_and_a_look_up_can_give_the_text(project, build, ids_of):
    others = {"text": {"type": "string", "store": False}}
    built = build([{"q": "a", "text": "CAT"}], {"column": None, "sql": "lower(text)", "prompt": "{q}"}, others)
    assert lists(built) == [[START, *ids_of("a", False), *after_prompt("cat"), STOP]]

    project.write("items.csv", "id,name,note\n7,hat,the mat\n")
    lookups = {"items": {"format": "csv", "paths": "items.csv", "key": "id"}}
    built = build([{"id": 7}], {"column": "items.note", "prompt": "{items.name}"}, lookups=lookups)
    assert lists(built) == [[START, *ids_of("hat", False), *after_prompt("the mat"), STOP]]


class TestMaxLength:
    """Each zero is a token, and a prompt starts with one more."""

    ROWS = tuple({"q": "0" * q, "text": "0" * text} for q, text in [(1, 3), (1, 4), (1, 6), (5, 2)])
    OPTIONS = (("prompt", "{q}"), ("eos", "<|end|>"), ("max_length", 8))

    def test_it_rejects_by_default(self, build):
        built = build(self.ROWS, self.OPTIONS, max_rejects=3)
        assert list(map(len, lists(built))) == [8]
        assert reasons(built) == [(line, "has more tokens than its `max_length` of 8") for line in (2, 3, 4)]

    def test_truncating_cuts_the_end_and_adds_no_eos(self, project, configure, ids_of):
        configure(self.ROWS, (*self.OPTIONS, ("too_long", "truncate")), max_rejects=1)
        summary, start = project.night(), [START, *ids_of("0", False)]
        assert lists(project.latest) == [[*start, *after_prompt("000"), STOP, END]] + 2 * [
            [*start, *after_prompt("0000"), STOP]
        ]
        assert lists(project.latest, "ids_loss_mask") == 3 * [[0] * 3 + [1] * 5]
        assert reasons(project.latest) == [(4, "has a prompt that leaves none of its `max_length` of 8 to its text")]
        assert (summary["truncated"], summary["splits"]["train"]["tokens"]) == ({"ids": 2}, {"ids": 24})

    def test_dropped_rows_are_counted_and_add_no_class(self, project, configure):
        rows = [row | {"kind": kind} for row, kind in zip(self.ROWS, "abcd", strict=True)]
        configure(rows, (*self.OPTIONS, ("too_long", "drop")), {"kind": "label"}, where="kind <> 'b'")
        assert project.night()["dropped"] == {"where": 1, "too_long": 2}
        configure(rows, (*self.OPTIONS, ("too_long", "drop")), {"kind": "label"})
        assert project.night()["dropped"] == {"too_long": 3}
        assert project.latest.manifest["features"]["kind"]["classes"] == ["a"]

    def test_dropping_every_row_is_an_error(self, build):
        with pytest.raises(DataError, match="`too_long` dropped 2 rows"):
            build(TEXTS[:2], {"max_length": 3, "too_long": "drop"})


def test_a_row_that_the_tokenizer_fails_on_is_rejected(project, build):
    model = {"type": "WordLevel", "vocab": {"▁cat": 0}, "unk_token": "[UNK]"}
    project.write("tokenizer.json", train_tokenizer(model=model, added_tokens=[], post_processor=None))
    built = build(["cat", "dog", "cat cat"], max_rejects=1)
    assert (lists(built), reasons(built)) == ([[0], [0, 0]], [(2, "cannot be tokenized")])


def test_rows_are_chosen_and_split_by_their_text(project, build, ids_of):
    rows = [{"q": q, "text": text} for q, text in ["aa", "ba", "aa", "ab"]] + [{"q": "a", "text": "drop me"}]
    built = build(rows, {"prompt": "{q}"}, where="length(ids) < 5", dedupe=True)
    assert (len(built.records()), built.manifest["dropped"]) == (3, {"where": 1, "duplicate": 1})

    def held_out(**options):
        built = build([{"text": f"cat {n}", "n": n} for n in range(40)], options, {"n": "int64"}, splits=halves)
        return built.column("n", "test")

    halves = {"train": 0.5, "test": 0.5}
    assert 0 < len(held_out()) < 40
    assert held_out() == held_out(eos="<|end|>", special_tokens=False)


def test_chunks_and_workers_change_no_byte(project, configure):
    rows = [{"q": TEXTS[n % 4], "text": f"{TEXTS[n % 3]} {n % 70}" * (n % 5)} for n in range(300)]
    options = {"prompt": "<|user|>{q}", "max_length": 90, "too_long": "truncate"}
    configure(rows, options, shuffle=True, dedupe=True, max_rejects=60, splits={"train": 0.8, "test": 0.2})
    assert project.run(workers=1).files() == project.run(workers=2, tuning=TINY, stash_on_disk=False).files()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-bert/bert-base-uncased"])
def test_real_tokenizers_on_gsm8k(project, public_data, name):
    source = public_data / "gsm8k-jsonl" / "test.jsonl"
    rows, tokens = (
        list(map(json.loads, source.read_bytes().splitlines())),
        {"type": "tokens", "tokenizer": f"hf:{name}"},
    )
    features = {"question": tokens, "ids": tokens | {"column": "answer", "prompt": "Q: {question}\nA:\n"}}
    built = project.build(features, {"format": "jsonl", "paths": str(source)})
    [stored] = built.folder.glob("tokenizer-*.json")
    ids_of = own_ids(stored.read_text())
    assert lists(built, "question") == [ids_of(row["question"]) for row in rows]
    before, after = ids_of("")[:1], ids_of("")[1:]
    prompts = (ids_of(f"Q: {row['question']}\nA:\n", False) for row in rows)
    assert lists(built) == [
        before + p + ids_of(row["answer"], False) + after for p, row in zip(prompts, rows, strict=True)
    ]

    packed = ["ids", "ids_loss_mask"]
    windows = shardmill.load(built.folder, features=packed).pack(packed, 1024, cut=False, segments=True)
    filled = sum(int((window["segment_ids"] > 0).sum()) for window in windows)
    assert filled == built.manifest["splits"]["train"]["tokens"]["ids"] >= 0.97 * 1024 * len(windows)
