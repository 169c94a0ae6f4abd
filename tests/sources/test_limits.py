"""Each limit, in a process whose memory and CPU time are capped."""

import gzip
import struct
import subprocess
import sys
import tracemalloc
import zlib

import pytest

from shardmill import DataError
from shardmill.sources.base import ChunkSize, File
from shardmill.sources.textual.csv import CsvFormat
from shardmill.spec.limits import Limits
from shardmill.spec.sources import CsvSource
from tests.support import image_file, noise

CAPPED = (
    "import resource; from shardmill.cli import main\n"
    "resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)); resource.setrlimit(resource.RLIMIT_CPU, (60, 60))\n"
    "main()"
)


def huge_png():
    png = image_file(noise(1, 1))
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize(
    ("limit", "format", "content"),
    [
        ("row_bytes", "text", lambda: gzip.compress(b"x" * 10**7) * 1000),
        ("row_bytes", "csv", lambda: gzip.compress(b'text\n"') + gzip.compress(b"xxxxxxxxx\n" * 10**6) * 1000),
        ("columns", "csv", lambda: b"text" + b",c" * 5_000_000 + b"\n1\n"),
        ("nesting", "jsonl", lambda: b'{"text": "a"}\n{"text": ' + b"[" * 10**6 + b"]" * 10**6 + b"}"),
        ("image_pixels", "images", huge_png),
        ("config_values", "text", lambda: b"a"),
    ],
)
def test_past_a_limit_the_refusal_names_it(project, limit, format, content):
    project.write("data", content())
    config = project.config(
        {"image": "image"} if format == "images" else {"text": "string"}, {"format": format, "paths": "data"}
    )
    if limit == "config_values":
        levels = "".join(f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 10)}]\n" for n in range(12))
        config.write_text("l0: &l0 x\n" + levels)
    result = subprocess.run(
        [sys.executable, "-c", CAPPED, "build", config, "--workers=2"], capture_output=True, text=True
    )
    assert result.returncode in (1, 2)
    assert f"`limits.{limit}`" in result.stderr and "Traceback" not in result.stderr, result.stderr


def test_limits_can_be_moved(project):
    project.write("data", '{"a": "' + "[" * 99 + '", "b": ' + "[" * 70 + "]" * 70 + '}\n{"a": "x"}')
    source = {"format": "jsonl", "paths": "data"}
    assert len(project.build({"a": "string"}, source, max_rejects=1).rejects) == 1
    assert project.build({"a": "string"}, source, limits={"nesting": 71}).rejects == []
    with pytest.raises(Exception, match=r"data:1: this row is over `limits.row_bytes` \(200\)"):
        project.build({"a": "string"}, source, limits={"row_bytes": 200})


@pytest.mark.parametrize("line", [b"a\n", b'""\n'])
def test_an_open_quote_is_refused_without_an_index_of_its_lines(project, line):
    path = project.write("data.csv", b'text\n"\n' + line * 20_000_000)
    format = CsvFormat(CsvSource(format="csv", paths="x", delimiter=","), limits=Limits(row_bytes=30_000_000))
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=r"data\.csv:2: a quote opens .* `limits.row_bytes`"):
            list(format.scan([File(str(path), "", 0)], ChunkSize(1 << 20, 1000)))
        assert tracemalloc.get_traced_memory()[1] < 6 * 30_000_000
    finally:
        tracemalloc.stop()
