"""Builds chats beside Transformers with Datasets' `map`, and drops near duplicates beside datasketch."""

import json
import random
import sys
from pathlib import Path

from harness import Bench, measure, median, print_heading, print_row

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATS = f"""
sources: {{format: jsonl, paths: chats.jsonl}}
features: {{ids: {{type: tokens, chat: messages, tokenizer: "hf:{MODEL}"}}}}
"""
MAP = f"""
import datasets, sys, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained("{MODEL}")
rows = datasets.Dataset.from_json(sys.argv[1], cache_dir=sys.argv[2])
def encode(batch):
    return {{"ids": tokenizer.apply_chat_template(batch["messages"])["input_ids"]}}
rows.map(encode, batched=True, num_proc=2, remove_columns=rows.column_names)
"""
PAGES = "{sources: {format: jsonl, paths: NAME}, features: {text: string}, dedupe: {by: text, near: 0.8}}"
SKETCH = """
import datasketch, json, re, sys
index = datasketch.MinHashLSH(0.8, 128)
blank = datasketch.MinHash(128)
for number, line in enumerate(open(sys.argv[1])):
    words, sketch = re.findall(r"\\w+", json.loads(line)["text"].lower()), blank.copy()
    sketch.update_batch([" ".join(words[n : n + 5]).encode() for n in range(len(words) - 4)])
    if not index.query(sketch):
        index.insert(number, sketch)
"""


def write_all(folder: Path, scale: float) -> None:
    draw = random.Random(0)
    words = ["".join(draw.choices("etaoinshrdlucmfw", k=draw.randint(2, 9))) for _ in range(30_000)]
    common = [words[int(len(words) * draw.random() ** 4)] for _ in range(1 << 20)]

    def text(count: int) -> str:
        return " ".join(
            " ".join(common[(at := draw.randrange(len(common))) : at + 12]).capitalize() + "."
            for _ in range(count // 12)
        )

    with open(folder / "chats.jsonl", "w") as file:
        for _ in range(round(40_000 * scale)):
            turns = [
                {"role": ("user", "assistant")[n % 2], "content": text(draw.randint(12, 40 + 120 * (n % 2)))}
                for n in range(draw.choice([2, 4, 8]))
            ]
            print(json.dumps({"messages": turns}), file=file)
    page = ""
    for name, count in (("pages.jsonl", 50_000), ("tenfold.jsonl", 500_000)):
        with open(folder / name, "w") as file:
            for n in range(round(count * scale)):
                page = page + " Share this." if n % 10 == 9 else text(draw.randint(60, 900))
                print(json.dumps({"text": page}), file=file)
    with open(folder / "boilerplate.jsonl", "w") as file:
        page = text(48)
        file.writelines(json.dumps({"text": f"{page} {n}"}) + "\n" for n in range(round(1_000_000 * scale)))


def main(bench: Bench) -> None:
    folder = bench.folder / f"language-{bench.scale}"
    if not (folder / "boilerplate.jsonl").exists():
        folder.mkdir(parents=True, exist_ok=True)
        measure(__file__, folder, bench.scale)

    def build(config: str, repeats: int = bench.repeats):
        (folder / "config.yaml").write_text(config)
        command = ("-m", "shardmill", "build", folder / "config.yaml", "--workers", 2, "--output")
        return median(measure(*command, bench.scratch("built")) for _ in range(repeats))

    def show(job: str, name: str, ours, theirs=None) -> None:
        size, peer = (folder / name).stat().st_size / 1e6, ("", "")
        if theirs:
            peer = f"{theirs.seconds:.1f} s", f"{theirs.seconds / ours.seconds:.1f}"
        print_row(job, f"{size:.0f} MB", f"{ours.seconds:.1f} s", f"{ours.peak_megabytes:.0f} MB", *peer)

    print_heading("job", "input", "build", "peak memory", "peer", "times as fast")
    peer = measure("-c", MAP, folder / "chats.jsonl", bench.scratch("cache"), python=bench.text_python)
    show("chats", "chats.jsonl", build(CHATS), peer)
    near, peer = build(PAGES.replace("NAME", "pages.jsonl")), measure("-c", SKETCH, folder / "pages.jsonl")
    show("`near`", "pages.jsonl", near, peer)
    show(
        "the same with no `near`", "pages.jsonl", build(PAGES.replace("NAME", "pages.jsonl").replace(", near: 0.8", ""))
    )
    show("`near`, ten times the text", "tenfold.jsonl", build(PAGES.replace("NAME", "tenfold.jsonl"), 1))
    show("`near`, one page a million times", "boilerplate.jsonl", build(PAGES.replace("NAME", "boilerplate.jsonl"), 1))


if __name__ == "__main__":
    write_all(Path(sys.argv[1]), float(sys.argv[2]))
