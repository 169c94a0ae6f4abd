"""The program that a Dataflow Flex Template launches. It submits the job, and does not wait."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from shardmill.pipelines.nightly import build
from shardmill.spec.overrides import parse_override


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--config", required=True)
    parser.add_argument("--date")
    parser.add_argument("--force", choices=["true", "false"], default="false")
    parser.add_argument("--refit", choices=["true", "false"], default="false")
    parser.add_argument("--set", default="", help="KEY=VALUE, or several with ; between them")
    own, others = parser.parse_known_args(arguments)
    overrides = dict(map(parse_override, filter(None, own.set.split(";"))))
    summary = build(
        own.config,
        overrides=overrides,
        date=own.date,
        force=own.force == "true",
        refit=own.refit == "true",
        beam_options=others,
        wait=False,
    )
    print(json.dumps(summary))
    if summary["status"] != "submitted":  # A launch that gives no job counts as a failure.
        pipeline = beam.Pipeline(options=PipelineOptions(others))
        pipeline | "NothingHasChanged" >> beam.Impulse() | beam.Map(len)
        pipeline.run()
