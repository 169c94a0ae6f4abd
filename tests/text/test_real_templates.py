"""Published tokenizers and templates, against Transformers. It needs the hub, and the extra `slow`."""

import importlib.util
import itertools
import json
import re
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

import shardmill
from tests.support import listed
from tests.tokenizing import json_lines, own_ids

pytestmark = pytest.mark.slow
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
TEMPLATES = "llama3 llama3_1 llama3_2 qwen2_5 qwen3 qwen3_instruct_2507 qwen3_coder gemma gemma3 phi3 phi4 mistral_nemo"
TEMPLATES += " mistral_7b_v0_3 deepseekv3 cohere smollm2 smollm3 olmo3_instruct lfm2 tinyllama gptoss"


@pytest.fixture
def tokenizer():
    return pytest.importorskip("transformers").AutoTokenizer.from_pretrained(MODEL)


def build(project, rows, **options):
    project.write("data.jsonl", json_lines(rows))
    feature = {"type": "tokens", "chat": "messages", "tokenizer": f"hf:{MODEL}"} | options
    project.build({"ids": feature}, {"format": "jsonl", "paths": "data.jsonl"})
    return listed(shardmill.load(project.output))


def test_the_ids_of_glaives_chats(project, tokenizer, public_data):
    rows = json.loads((public_data / "glaive-chats" / "glaive_toolcall_en_demo.json").read_text())
    ids_of = own_ids(Path(hf_hub_download(MODEL, "tokenizer.json")).read_text())
    chats = [[{"from": "system", "value": "Be brief."}] * (n % 2) + row["conversations"] for n, row in enumerate(rows)]
    for chat, record in zip(chats, build(project, ({"messages": chat} for chat in chats)), strict=True):
        messages = [{"role": ROLES.get(item["from"], "system"), "content": item["value"]} for item in chat]
        assert record["ids"] == ids_of(tokenizer.apply_chat_template(messages, tokenize=False), wrap=False)
        said = "".join(item["content"] + "<|im_end|>" for item in messages if item["role"] == "assistant")
        assert (
            tokenizer.decode(list(itertools.compress(record["ids"], record["ids_loss_mask"]))).split() == said.split()
        )


def words(tokenizer, ids, mask):
    """Without empty thoughts, which the marked copies of some templates add to every turn."""
    return re.findall(r"\w+", re.sub(r"<think>\s*</think>", "", tokenizer.decode(list(itertools.compress(ids, mask)))))


@pytest.mark.parametrize("name", TEMPLATES.split())
def test_the_mask_of_a_stock_template_is_that_of_its_marked_copy(project, tokenizer, name):
    if not (trl := importlib.util.find_spec("trl")):
        pytest.skip("trl is not installed")
    stock, marked = (Path(trl.origin).with_name("chat_templates") / f"{name}{end}.jinja" for end in ("", "_training"))
    texts = ["Two and two?", " Four.\n", "Say Four. again", "Four."]
    chats = [
        [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts[:size])]
        for size in (2, 4)
    ]
    rows = [{"messages": chat, "tools": None} for chat in chats]
    if "tool_calls" in stock.read_text() and name != "deepseekv3":
        call = {"id": "123456789", "type": "function", "function": {"name": "add", "arguments": {"a": 2}}}
        used = [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "secret", "tool_call_id": "123456789"},
        ]
        rows.append({"messages": [chats[0][0], *used, chats[0][1]]})
    for row, record in zip(rows, build(project, rows, template=str(stock)), strict=True):
        assert (
            record["ids"]
            == tokenizer.apply_chat_template(row["messages"], chat_template=stock.read_text())["input_ids"]
        )
        theirs = tokenizer.apply_chat_template(
            row["messages"], chat_template=marked.read_text(), return_assistant_tokens_mask=True
        )
        marked_words = words(tokenizer, theirs["input_ids"], theirs["assistant_masks"])
        if name == "phi3":  # It ends the whole chat with a second stop token, which its marked copy trains too.
            marked_words.pop()
        assert words(tokenizer, *record.values()) == marked_words
