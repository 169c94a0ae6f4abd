"""A real language model cannot tell a packed window from its records. These download distilgpt2."""

import json
import runpy
import subprocess
import sys

import pytest

import shardmill
from tests.support import ROOT, Project

pytestmark = pytest.mark.slow

MODEL = "distilbert/distilgpt2"
FEATURES = ["ids", "ids_loss_mask"]
PAIRS = [
    ("What is the capital of France?", "The capital of France is Paris."),
    ("Add 17 and 25.", "17 + 25 = 42"),
    ("Name three colours that a rainbow has, from the outside in.", "Red, orange and yellow."),
    (None, "A record with no prompt has a target in its very first place, which nothing predicts."),
    ("Spell cat.", "C, A, T."),
    (None, "So has this one."),
]


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers", reason="it needs transformers: pip install transformers")


@pytest.fixture(scope="module")
def example(transformers):
    return runpy.run_path(str(ROOT / "docs" / "examples" / "fine_tune.py"))


@pytest.fixture(scope="module")
def folder(transformers, example, tmp_path_factory):
    tokenizer, rows = transformers.AutoTokenizer.from_pretrained(MODEL), []
    for question, answer in PAIRS:
        prompt = tokenizer.encode(f"Q: {question}\nA:\n") if question else []
        text = [*tokenizer.encode(answer), tokenizer.eos_token_id]
        rows.append({"ids": prompt + text, "ids_loss_mask": [0] * len(prompt) + [1] * len(text)})
    project = Project(tmp_path_factory.mktemp("answers"))
    project.write("data.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    project.build(
        {name: {"type": "int64", "shape": [None]} for name in FEATURES}, {"format": "jsonl", "paths": "data.jsonl"}
    )
    return project.output


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_packed_windows_have_the_loss_of_their_records(transformers, example, folder, attention):
    import torch

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation=attention, use_cache=False)
    model.eval().requires_grad_(False)
    records, losses = shardmill.load(folder), []
    for record in records:
        ids, is_target = torch.tensor(record["ids"]), torch.tensor(record["ids_loss_mask"]) == 1
        each = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        losses.append(each[is_target[1:]])
    alone = torch.cat(losses).mean().item()

    [batch] = records.pack(FEATURES, 80, cut=False, segments=True, labels=True).batch(8).prefetch_to_device("cpu")
    assert len(batch["ids"]) == 2
    assert (batch["segment_ids"] == 0).any()
    inputs = example["as_model_inputs"](batch)
    assert model(**inputs).loss.item() == pytest.approx(alone, rel=1e-5)
    assert model(**inputs | {"position_ids": None}).loss.item() != pytest.approx(alone, rel=1e-2)


STOPPED = """
import runpy, sys, transformers
class Stop(transformers.TrainerCallback):
    def on_save(self, arguments, state, control, **others):
        control.should_training_stop = state.global_step == 4
trainer = runpy.run_path(sys.argv[1])["make_trainer"](*sys.argv[2:])
trainer.add_callback(Stop)
trainer.train()
"""


def test_the_example_resumes_on_two_ranks_to_the_weights_of_an_unbroken_run(transformers, project):
    tiny = {"n_layer": 1, "n_head": 1, "n_embd": 8, "vocab_size": 99, "bos_token_id": 0, "eos_token_id": 0}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**tiny)).save_pretrained(project.folder / "model")
    rows = ({"ids": [n % 99] * (40 + n), "ids_loss_mask": [0] * 9 + [1] * (31 + n)} for n in range(60))
    shardmill.write(rows, project.output)
    example, stopped = ROOT / "docs" / "examples" / "fine_tune.py", project.write("stopped.py", STOPPED)
    for scripts, output in (([example], "unbroken"), ([stopped, example], "resumed"), ([example], "resumed")):
        launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        subprocess.run([*launch, *scripts, "out", "model", output], cwd=project.folder, check=True)
    weights = [(project.folder / name / "model.safetensors").read_bytes() for name in ("unbroken", "resumed", "model")]
    assert weights[0] == weights[1] != weights[2]
