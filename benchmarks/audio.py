"""Builds and reads speech, beside one-process loops of soundfile and soxr that write and decode the same FLAC."""

import sys
from pathlib import Path

from harness import Bench, measure, median, print_heading, print_row

CONFIG = "{sources: {format: audio, paths: FOLDER}, features: {audio: {type: audio, rate: 16000}}}"
CONVERT = """
import os, pathlib, soundfile, soxr, sys
os.makedirs(sys.argv[2])
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    soundfile.write(f"{sys.argv[2]}/{path.stem}.flac", soxr.resample(samples.mean(1), rate, 16000), 16000)
os.sync()
"""
DECODE = """
import pathlib, soundfile, sys
print(sum(len(soundfile.read(path, dtype="float32")[0]) for path in pathlib.Path(sys.argv[1]).iterdir()))
"""
READ = """
import shardmill, sys
print(sum(len(batch["audio"].values) for batch in shardmill.load(sys.argv[1]).shuffle(seed=0).batch(32)))
"""


def write_all(folder: Path, scale: float) -> None:
    import numpy as np
    import soundfile

    random = np.random.default_rng(0)
    voice = np.convolve(random.normal(size=1 << 22), np.hanning(24), "same") * np.sin(np.arange(1 << 22) / 3000) / 30
    for name in ("clips", "hours"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for n in range(round(3000 * scale)):
        clip = voice[random.integers(1 << 21) :][: random.integers(2 * 44_100, 15 * 44_100)]
        soundfile.write(folder / "clips" / f"{n}.flac", np.column_stack([clip, clip / 2]), 44_100)
    for n in range(4):
        with soundfile.SoundFile(folder / "hours" / f"{n}.flac", "w", 22_050, 1) as file:
            for _ in range(60):
                file.write(voice[random.integers(1 << 21) :][: 60 * 22_050])


def main(bench: Bench) -> None:
    folder = bench.folder / f"audio-{bench.scale}"
    if not (folder / "hours" / "3.flac").exists():
        measure(__file__, folder, bench.scale)

    def build(name: str):
        (config := folder / f"{name}.yaml").write_text(CONFIG.replace("FOLDER", name))
        command = ("-m", "shardmill", "build", config, "--workers", 2, "--output")
        return median(measure(*command, bench.scratch("built")) for _ in range(bench.repeats))

    def show(job: str, ours, theirs) -> None:
        peer = (f"{theirs.seconds:.1f} s", f"{theirs.seconds / ours.seconds:.2f}") if theirs else ("", "")
        print_row(job, f"{ours.seconds:.1f} s", f"{ours.peak_megabytes:.0f} MB", *peer)

    print_heading("job", "Shardmill", "peak memory", "loop", "times as fast")
    show("build", build("clips"), measure("-c", CONVERT, folder / "clips", bench.scratch("converted")))
    bench.shards()
    ours, theirs = measure("-c", READ, bench.folder / "built"), measure("-c", DECODE, bench.folder / "converted")
    assert ours.stdout == theirs.stdout
    show("read", ours, theirs)
    show("build four recordings of an hour", build("hours"), None)


if __name__ == "__main__":
    write_all(Path(sys.argv[1]), float(sys.argv[2]))
