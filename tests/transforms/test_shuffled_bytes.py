"""On a cluster, rules send small notes through the shuffle, and the rows stay where they are."""

import pickle

import apache_beam as beam
import numpy as np

from shardmill.steps.tuning import CLUSTER

ROWS, sizes = 20_000, []


class CountingGroupByKey(beam.PTransform):
    real = beam.GroupByKey

    def expand(self, pairs):
        return pairs | beam.Map(count) | self.real()


def count(pair):
    sizes.append(len(pickle.dumps(pair)))
    return pair


def shuffled_bytes(project, features, **keys):
    sizes.clear()
    project.config(features, shuffle=True, splits={"train": 0.9, "test": 0.1}, **keys)
    project.run(tuning=CLUSTER, stash_on_disk=False, workers=1, refit=True)
    return sum(sizes)


def test_dedupe_stratify_and_a_vocabulary_add_little_to_the_shuffle_of_clicks(project, monkeypatch):
    monkeypatch.setattr(beam, "GroupByKey", CountingGroupByKey)
    features = {"y": "label"} | {f"i{n}": "int64" for n in range(13)} | {f"c{n}": "string" for n in range(26)}
    values = np.random.default_rng(0).integers(0, [2, *[1000] * 13, *[2**32] * 26], (ROWS, 40)).tolist()
    lines = [",".join([*map(str, row[:14]), *(f"{value:08x}" for value in row[14:])]) for row in values]
    project.write("data.csv", "\n".join([",".join(features), *lines, *lines[:500]]))

    plain = shuffled_bytes(project, features)
    features["c0"] = {"type": "string", "vocabulary": True}
    with_rules = shuffled_bytes(project, features, dedupe=True, stratify="y")
    assert project.latest.manifest["dropped"] == {"duplicate": 500}
    assert 250 * ROWS < plain < with_rules < 1.5 * plain < 500 * ROWS
