"""python -m tests.versions.kills FOLDER COUNT: kills builds with SIGKILL at random moments, and checks each outcome.

Each build is a fork of this process, which has imported Beam, so that the kills land in the work itself.
"""

import json
import logging
import multiprocessing
import os
import random
import sys
import time
from collections import Counter

from shardmill.shards.verify import verify_version
from shardmill.versions.locate import open_version
from tests.support import Project


def main(folder, count):
    logging.getLogger().addHandler(logging.NullHandler())
    import shardmill.pipelines.version  # noqa: F401

    project, chance, counts, rows = Project(folder), random.Random(0), Counter(old=0, new=0, finished=0), 100_000
    project.config({"n": "int64", "pet": "label"}, keep=1, shards=4, shuffle=True)
    table = "n,pet\n" + "".join(f"{n},cat\n" for n in range(rows))

    def night(seconds=None):
        process = multiprocessing.get_context("fork").Process(target=project.night, kwargs={"workers": 2})
        process.start()
        process.join(seconds)
        process.kill()
        process.join()
        version = open_version(str(project.output))
        assert verify_version(version) == []
        return process.exitcode, version.manifest.rows_read

    project.write("data.csv", table)
    started = time.monotonic()
    night()
    usual = time.monotonic() - started
    while counts["old"] + counts["new"] < count:
        project.write("data.csv", table := f"{table}0,pet{rows}\n")
        status, found = night(chance.uniform(0.2, 1) * usual)
        assert status in (0, -9)
        assert found == rows + 1 or (status and found == rows)
        counts["finished" if status == 0 else "old" if found == rows else "new"] += 1
        usual *= 0.9 if status == 0 else 1.02
        rows += 1
        assert night() == (0, rows)
        assert len(os.listdir(project.output)) == 3  # The version, `latest` and the classes.
    print(json.dumps(counts))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
