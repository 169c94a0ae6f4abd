"""Times the encoder on clicks: as it is, and with 26 vocabularies and 13 scales. The times are of the CPU."""

from harness import HERE, Bench, measure, print_heading, print_row

FITTED = [
    *(f"i{n}.scale=standard" for n in range(13)),
    *(f"c{n}={{type: string, vocabulary: true}}" for n in range(26)),
]
VARIANTS = {"plain": [], "26 vocabularies and 13 scales": FITTED}


def main(bench: Bench) -> None:
    print_heading("clicks", "one row", "rows/s from dicts", "from pandas", "from Arrow")
    config = bench.prepare("clicks")
    for name, settings in VARIANTS.items():
        output = bench.scratch("built")
        measure("-m", "shardmill", "build", config, "--output", output, *(f"--set=features.{s}" for s in settings))
        timed = measure(HERE / "timed_encoder.py", output, config.with_suffix(".csv"))
        seconds, *rates = map(float, timed.stdout.split())
        print_row(name, f"{seconds * 1000:.1f} ms", *(f"{rate:,.0f}" for rate in rates))
    bench.scratch("built")
