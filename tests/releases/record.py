"""Records what a release makes, for later code to be compared with.

Install the release, and then run `python tests/releases/record.py FOLDER`, with the release's commit as the
folder's name. It uses only the public surface. Never record a release again.
"""

import base64
import csv
import json
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import shardmill
from shardmill import Dataset

CONFIGS = Path(__file__).parents[2] / "configs"
STEPS_BEFORE_SAVING = 3

NIGHTLY_CONFIG = """\
name: visits
sources: {format: csv, paths: "days/*.csv"}
features:
  id: int64
  pet: label
  when: timestamp
  tokens: {type: int64, shape: [null]}
key: id
splits: {train: 0.8, test: 0.2}
shards: 2
max_rejects: 2
keep: 2
output: out
"""

FITTED_CONFIG = """\
name: orders
sources: {format: csv, paths: "days/*.csv"}
lookups:
  shops: {format: csv, paths: shops.csv, key: shop}
transform: prepare:add_initial
watch: []
features:
  id:       int64
  user:     {type: string, vocabulary: true}
  initial:  {type: string, hash_buckets: 100}
  size:     {type: label, classes: [small, large]}
  price:    {type: float32, missing: [-200], fill: median, scale: standard}
  discount: {type: float32, scale: standard}
  views:    int64
  rate:     {type: float32, sql: id / views, default: 0}
  ts:       timestamp
  hour:     {type: int64, sql: "hour(ts AT TIME ZONE 'Asia/Tokyo')"}
  sent:     {type: timestamp, format: epoch}
  items:    {type: string, shape: [null]}
  rent:     {type: int64, column: shops.rent, default: -1}
  ids:      {type: tokens, column: answer, prompt: "{user}?", tokenizer: tokenizer.json}
split_by: id
splits: {train: 0.8, test: 0.2}
output: out
"""
TRANSFORM = """\
import pyarrow.compute as pc


def add_initial(batch):
    return batch.append_column("initial", pc.utf8_slice_codeunits(batch["user"], 0, 1))
"""

# Each has the train split of the nightly dataset as its argument.
PIPELINES = {
    "plain": lambda data: data,
    "shuffled": lambda data: data.shuffle(seed=1).repeat(2).batch(4),
    "unseeded": lambda data: data.shuffle().repeat(2).batch(5, drop_remainder=True),
    "buffered": lambda data: data.shuffle(8, seed=2, reshuffle_each_iteration=False).skip(2).take(20),
    "in_runs": lambda data: data.shuffle(8, seed=3, run_length=4).shard(2, 1),
    "mapped": lambda data: data.map(lambda row, random: row["id"] + random.integers(1000), 2, seed=4).prefetch(2),
    "padded": lambda data: data.padded_batch(3).prefetch(1),
    "packed": lambda data: data.pack("tokens", 8, eos=0).shuffle(seed=5).batch(2),
    "distributed": lambda data: data.shuffle(seed=6).batch(6).distribute(1, 2, "pad"),
    "zipped": lambda data: Dataset.zip({"row": data, "number": Dataset.range(100, 200)}).cache(),
    "joined": lambda data: data.take(4).concatenate(data.skip(20)),
    "mixed": lambda data: Dataset.sample_from_datasets([data, data.take(9)], [3, 1], seed=7),
    "in_memory": lambda data: Dataset.from_tensor_slices(np.arange(12)).shuffle(seed=8).repeat(2).batch(3),
    "stream": lambda data: data.filter(lambda row: row["id"] % 3).shuffle(4, seed=9).batch(2),
    "stream_packed": lambda data: data.filter(bool).pack("tokens", 8, cut=False, segments=True),
    "folded": lambda data: data.fold(1, of=4)[0].where("id > 3").shuffle(seed=10).batch(3),
    "balanced": lambda data: data.balance("pet", seed=11).batch(4),
    "by_length": lambda data: data.shuffle(seed=12).batch_by_length("tokens", 12),
}


def day_of_visits(day, pets):
    rows = [
        f"{day * 100 + n},{pets[n % len(pets)]},{13 + day}/01/2026,{' '.join(map(str, range(1, 2 + n % 5)))}\n"
        for n in range(20)
    ]
    if day == 1:
        rows.append(f"not a number,{pets[0]},13/01/2026,1\n")
    return "id,pet,when,tokens\n" + "".join(rows)


def as_json(value):
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    return value.to_list() if isinstance(value, shardmill.Ragged) else np.asarray(value).tolist()


def copy_configs(folder, *released_jobs):
    """Copies `configs/` with the data that its jobs read, and returns each config's path by its name.

    `released_jobs` are files as they were released, to take the place of those that have been rewritten since.
    """
    copy = shutil.copytree(CONFIGS, folder / "configs", ignore=shutil.ignore_patterns("out"))
    shutil.rmtree(copy / "jobs" / "data", ignore_errors=True)
    for path in released_jobs:
        shutil.copy(path, copy / "jobs")
    runpy.run_path(str(copy / "jobs" / "make_data.py"), run_name="__main__")
    return {path.relative_to(copy).as_posix(): path for path in sorted(copy.rglob("*.yaml"))}


def record_fingerprints():
    with tempfile.TemporaryDirectory() as folder:
        return {name: shardmill.build(path)["fingerprint"] for name, path in copy_configs(Path(folder)).items()}


def record_nights(folder):
    """Three nights: the first is pinned, the second adds a class, and the third is rolled back."""
    (folder / "days").mkdir(parents=True)
    (folder / "config.yaml").write_text(NIGHTLY_CONFIG)
    versions = []
    for day, pets in enumerate([["dog", "eel"], ["cat", "dog"], ["bug"]]):
        (folder / "days" / f"{day}.csv").write_text(day_of_visits(day, pets))
        versions.append(shardmill.build(folder / "config.yaml")["version"])
        if day == 0:
            command("versions", folder / "out", "--pin", versions[0])
    command("rollback", folder / "out")


def day_of_orders(day):
    """Rows whose values later releases may read differently, as a server's client would send them."""
    return [
        {
            "id": str(day * 100 + n + 1),
            "user": "abc"[n % 3] + "ab"[day % 2],
            "size": ["small", "large"][n % 2],
            "price": ["-200", "-200.0", "3.5", str(n)][n % 4],
            "discount": str(day * n),
            "views": str(n % 3),
            "ts": f"2026-03-0{day + 1}T{n:02}:00:00Z",
            "sent": str(1_260_000_000_000 + n),
            "items": f"[{n}, 8]",
            "shop": ["7", "1e+05"][n % 2],
            "answer": "a cab",
        }
        for n in range(12)
    ]


def write_orders(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def record_fitted(folder):
    """Two nights with every kind of fitted value, a look-up, a transform and a tokenizer, and what they serve."""
    (folder / "days").mkdir(parents=True)
    (folder / "config.yaml").write_text(FITTED_CONFIG)
    (folder / "prepare.py").write_text(TRANSFORM)
    (folder / "shops.csv").write_text("shop,rent\n7,70\n100000,90\n")
    model = {"type": "BPE", "vocab": {piece: n for n, piece in enumerate("\u2581?abc")}, "merges": []}
    spaces = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "first", "split": False}
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", "pre_tokenizer": spaces, "model": model}))
    for day in range(2):
        write_orders(folder / "days" / f"{day}.csv", day_of_orders(day))
        shardmill.build(folder / "config.yaml")
    rows = [*day_of_orders(0), *day_of_orders(1)]
    (folder / "served.jsonl").write_text("".join(json.dumps(record) + "\n" for record in serve(folder, rows)))


def serve(folder, rows):
    transform = runpy.run_path(str(folder / "prepare.py"))["add_initial"]
    encode = shardmill.encoder(folder / "out", transform=transform)
    return [base64.b64encode(encode.example(row)).decode() for row in rows]


def command(*arguments):
    subprocess.run([sys.executable, "-m", "shardmill", *map(str, arguments)], check=True)


def record_states(output):
    """For each pipeline, a state from its second epoch, and the elements that came after it."""
    states = {}
    for name, pipeline in PIPELINES.items():
        iterator = pipeline(shardmill.load(output)).iterator(epoch=1)
        for _ in range(STEPS_BEFORE_SAVING):
            next(iterator)
        states[name] = {"state": iterator.state_dict(), "rest": [as_json(element) for element in iterator]}
    return states


def main(folder):
    folder.mkdir()
    (folder / "fingerprints.json").write_text(json.dumps(record_fingerprints(), indent=2) + "\n")
    record_nights(folder / "nightly")
    record_fitted(folder / "fitted")
    lines = [f"{json.dumps(name)}: {json.dumps(item)}" for name, item in record_states(folder / "nightly/out").items()]
    (folder / "states.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
