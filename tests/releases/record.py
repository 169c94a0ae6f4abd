"""Records what a release makes, for later code to be compared with.

Install the release, and then run `python tests/releases/record.py FOLDER`, with the release's commit as the
folder's name. It uses only the public surface, so it runs against any release. Never record a release again.
"""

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


def copy_configs(folder):
    """Copies `configs/` with the data that its jobs read, and returns each config's path by its name."""
    copy = shutil.copytree(CONFIGS, folder / "configs", ignore=shutil.ignore_patterns("out"))
    shutil.rmtree(copy / "jobs" / "data", ignore_errors=True)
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
    lines = [f"{json.dumps(name)}: {json.dumps(item)}" for name, item in record_states(folder / "nightly/out").items()]
    (folder / "states.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
