"""python make_data.py: writes small synthetic inputs for the configs in this folder, to data/."""

import csv
import datetime
import gzip
import json
import string
import wave
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

DATA = Path(__file__).parent / "data"
ROWS = 16
random = np.random.default_rng(0)


def place(name: str) -> Path:
    (DATA / name).parent.mkdir(parents=True, exist_ok=True)
    return DATA / name


def write_table(name: str, rows: Iterable[Iterable[Any]], delimiter: str = ",") -> None:
    with open(place(name), "w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


def write_json_lines(name: str, rows: Iterable[Any]) -> None:
    place(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_files(row: int) -> None:
    photo = Image.fromarray(random.integers(0, 256, (5, 6, 3), np.uint8)).resize((48, 40))
    photo.save(place(f"imagenet/train/n0{row % 2 + 1}/{row}.JPEG"))
    photo.save(place(f"photos/{row}.png"))
    mask = Image.fromarray(random.choice(np.array([0, 7, 20], np.uint8), (40, 48)))
    mask.putpalette(random.bytes(768))
    mask.save(place(f"masks/{row}.png"))
    with wave.open(str(place(f"clips/{row}.wav")), "wb") as clip:
        clip.setparams((1, 2, 8000, 0, "NONE", ""))
        clip.writeframes((np.sin(np.arange(700 + 9 * row) * (1 + row % 2) / 4) * 9000).astype("<i2").tobytes())


def click(row: int) -> list[Any]:
    counters = [number if number % 9 else "" for number in random.integers(0, 500, 13)]
    return [row % 2, *counters, *(random.bytes(4).hex() if random.random() < 0.9 else "" for _ in range(26))]


def objects(row: int) -> dict[str, Any]:
    found = [{"bbox": [n, row, 20.5, 30], "class": ["cat", "dog"][(row + n) % 2]} for n in range(row % 4)]
    return {"file": f"photos/{row}.png", "objects": found}


def write_coco() -> None:
    category_ids = {"dog": 3, "cat": 17}
    found = [(row, item["class"]) for row in range(ROWS) for item in objects(row)["objects"]]
    document = {
        "images": [{"id": row, "file_name": f"{row}.png", "width": 48, "height": 40} for row in range(ROWS)],
        "annotations": [
            {"id": n, "image_id": row, "category_id": category_ids[name], "bbox": [n, row, 20.5, 24], "iscrowd": 0}
            for n, (row, name) in enumerate(found)
        ],
        "categories": [{"id": number, "name": name} for name, number in category_ids.items()],
    }
    place("instances.json").write_text(json.dumps(document))


def write_log(day: datetime.date) -> None:
    events = [
        {
            "event": f"{day}/{n}",
            "time": f"{day}T{n:02}:30:00Z",
            "agent": "ExampleBot/2.1" if n % 8 == 7 else "Mozilla/5.0",
            "user": f"u{random.integers(50)}",
            "item": int(random.integers(5)),
            "clicked": False,
        }
        for n in range(24)
    ]
    clicks = [event | {"clicked": True} for event in events[::4]]
    lines = "".join(json.dumps(event) + "\n" for event in events + clicks)
    place(f"logs/{day}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))


def write_text() -> None:
    problems = [{"question": f"What is {n} and {n * n} more?", "answer": f"It is {n + n * n}."} for n in range(ROWS)]
    write_json_lines("problems.jsonl", problems)
    pages = [f"Page {n} says that" + " and so on" * n for n in range(ROWS)]
    leaked = problems[3]["question"].upper()
    write_json_lines("corpus/0.jsonl", ({"text": text} for text in [*pages, pages[5] + "!", leaked]))

    vocabulary = {token: number for number, token in enumerate(["<|endoftext|>", *string.printable])}
    matching = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": "<|endoftext|>", "special": True, **matching}],
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    place("tokenizer.json").write_text(json.dumps(tokenizer))


if __name__ == "__main__":
    for number in range(ROWS):
        write_files(number)
    place("imagenet/synsets.txt").write_text("n02\nn01\nn03\n")
    write_table("day_0.tsv", map(click, range(ROWS)), "\t")
    tags = ["golden retriever|beach", "", "beach", "cat"]
    tagged = ([f"photos/{n}.png", tags[n % 4], "train" if n < 12 else "test"] for n in range(ROWS))
    write_table("tags.csv", [["photo", "tags", "split"], *tagged])
    write_json_lines("objects.jsonl", map(objects, range(ROWS)))
    write_coco()
    pixels = ([n % 10, *random.integers(0, 256, 784)] for n in range(ROWS))
    write_table("pixels.csv", [["label", *(f"pixel{n}" for n in range(784))], *pixels])
    write_json_lines("tokens.jsonl", ({"ids": random.integers(1, 100, n * 7 % 50).tolist()} for n in range(ROWS)))
    write_table("clips.csv", [["clip", "label"], *([n, ["low", "high"][n % 2]] for n in range(ROWS))])
    items = ([n, ["hats", "toys"][n % 2], 5 * n] for n in range(4))
    write_table("items.csv", [["item_id", "category", "price"], *items])
    write_text()
    for days_ago in range(8):
        write_log(datetime.date(2027, 1, 1) - datetime.timedelta(days_ago))
