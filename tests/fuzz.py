"""python -m tests.fuzz [ROUNDS [SEED]]: mutated records against a kernel built with AddressSanitizer and UBSan.

The kernel must never crash, and must agree with the reference codec on every input.
"""

import contextlib
import importlib.util
import io
import json
import math
import os
import random
import struct
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from tests.wire import field, varint

ROOT = Path(__file__).parent.parent
NOISE = [b"\0", b"\x80", b"\xff" * 9, b"\x0b", b"\x0c", b"\x0b\x0c", b"\x08\1", b"\x0d1234", b"\x0912345678", b"\x8a\0"]


def mutate(data, rng):
    at = rng.randint(0, len(data))
    extra = rng.choice([b"", rng.randbytes(1), rng.choice(NOISE), data[rng.randint(0, at) : at]])
    return data[:at] + extra + data[at + rng.choice([0, 0, 1, 1, 3, len(data)]) :]


def make_record(rng):
    """Any level may be mutated before its length is written, so that damage reaches the innermost parsers."""

    def wrap(number, content):
        return field(number, mutate(content, rng) if rng.random() < 0.03 else content)

    def feature(name):
        count = rng.choice([0, 1, 1, 1, 2, 3])
        if name == b"b":
            return wrap(1, b"".join(wrap(1, rng.randbytes(rng.choice([0, 3, 8, 15, 16, 130]))) for _ in range(count)))
        if name == b"f":
            return wrap(2, wrap(1, struct.pack(f"<{count}f", *(rng.random() for _ in range(count)))))
        bits = 64
        if rng.random() < 0.2:  # A long list of short varints is read in blocks.
            count, bits = rng.randint(30, 200), rng.choice([7, 16, 28, 29])
        return wrap(3, wrap(1, b"".join(varint(rng.getrandbits(rng.randint(1, bits))) for _ in range(count))))

    def entries(value):
        names = rng.choices([b"b", b"f", b"i", b"other"], k=rng.randint(0, 4))
        return b"".join(wrap(1, wrap(1, name) + wrap(2, value(name))) for name in names)

    def feature_list(name):
        return b"".join(wrap(1, feature(name)) for _ in range(rng.randint(0, 2)))

    record = wrap(1, entries(feature)) + wrap(2, entries(feature_list))
    if rng.random() < 0.4:  # As we write them, which the kernel has a short cut for.
        record = wrap(1, b"".join(wrap(1, wrap(1, name) + wrap(2, feature(name))) for name in (b"b", b"f", b"i")))
    return mutate(record, rng) if rng.random() < 0.3 else record


def make_jpeg(rng, longest=40, **given):
    """Of any baseline kind, and from flat to as noisy as can be."""
    shape = rng.randint(1, longest), rng.randint(1, longest), 3
    pixels = np.frombuffer(rng.randbytes(math.prod(shape)), np.uint8).reshape(shape) // rng.choice([1, 8, 64])
    options = {"quality": rng.choice([5, 75, 100]), "optimize": rng.random() < 0.5} | given
    options |= rng.choice([{}, {"restart_marker_blocks": rng.randint(1, 3)}, {"icc_profile": b"icc", "comment": "c"}])
    image, file = Image.fromarray(pixels), io.BytesIO()
    if rng.random() < 0.3:
        image.convert("L").save(file, "JPEG", **options)
    else:
        image.save(file, "JPEG", subsampling=rng.randint(0, 2), **options)
    return file.getvalue()


def fuzz_jpeg(read_jpeg, rng):
    """Whatever the kernel takes, libjpeg must decode without a warning, and Pillow must see as it does."""
    whole = make_jpeg(rng)
    assert read_jpeg(exact(whole)), whole
    for _ in range(10):
        flipped = bytearray(whole)
        flipped[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        for data in (mutate(whole, rng), bytes(flipped)):
            if found := read_jpeg(exact(data)):
                simplejpeg.decode_jpeg(data, "GRAY", strict=True)
            if found and not found.has_metadata:
                assert np.atleast_3d(Image.open(io.BytesIO(data))).shape == found[:3]


def fuzz_crop(native, rng):
    """The kernel's window must be the plain path's, to the last bit. No file or cut may take it out of bounds."""
    from shardmill.media import cropping, images, windows

    whole, channels = make_jpeg(rng, 90, progressive=rng.random() < 0.2), rng.choice([1, 3, 3])
    shapes, size, fast = (
        native.measure_jpegs((exact(whole),)),
        (rng.randint(1, 24), rng.randint(1, 24)),
        rng.random() < 0.5,
    )
    assert np.atleast_3d(Image.open(io.BytesIO(whole))).shape == tuple(shapes[0])
    if rng.random() < 0.3:
        chosen = windows.centre_windows(shapes[:, :2], size, max(size) + rng.choice([0, 1, 7, 100]))
    else:
        draws = np.array([[rng.random() for _ in range(windows.DRAWS)]])
        chosen = windows.random_windows(shapes[:, :2], size, (0.001, rng.choice([0.05, 1])), (0.2, 5), draws)
    chosen = chosen._replace(flipped=np.array([rng.random() < 0.5]))
    cuts, out = cropping.cuts_to_crop(chosen, shapes, channels, fast), np.empty((1, *size, channels), np.uint8)
    assert native.crop_jpegs((exact(whole),), cuts, out)[0] == cuts.any()
    if cuts.any():
        assert np.array_equal(out[0], cropping.crop_file(whole, channels, chosen, 0, size, fast)), (whole, cuts)
    if channels == 3 and native.crop_jpegs((exact(whole),), cropping.cuts_to_resize(shapes, size), out)[0]:
        assert np.array_equal(out[0], images.decode(whole, 3, size)), (whole, size)

    for data in (mutate(whole, rng) for _ in range(3)):
        if native.measure_jpegs((exact(data),))[0, :2].prod() < 10**6:  # The reader has a limit too.
            native.crop_jpegs((exact(data),), cuts, out)
    for _ in range(3):
        cuts[0, rng.randrange(11)] = rng.choice([0, -1, rng.randint(1, 100), 2**16, 2**30, 2**63 - 1, -(2**63)])
        native.crop_jpegs((exact(whole),), cuts, out)


def fuzz_pad(native, reference, rng):
    """A row that is longer than the blank must be refused."""
    from shardmill.codec.data import Spans

    rows = Spans.of([rng.randbytes(rng.randint(0, 9)) for _ in range(rng.randint(0, 4))])
    rows, blank = rows._replace(data=exact(rows.data)), exact(rng.randbytes(rng.randint(0, 12)))
    fits = all(len(row) <= len(blank) for row in rows.tolist())
    try:
        padded = native.pad(rows, blank)
    except ValueError:
        assert not fits
    else:
        assert fits and np.array_equal(padded, reference.pad(rows, blank.tobytes()))


def fuzz_files(native, rng):
    content = rng.randbytes(rng.randrange(40))
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        paths = rng.choices([file.name, file.name, f"{file.name}\0", f"{file.name}/below", ""], k=rng.randrange(5))
        sizes = [rng.choice([len(content), rng.randrange(40)]) for _ in paths]
        expected = [content if item == (file.name, len(content)) else None for item in zip(paths, sizes, strict=True)]
        assert native.read_files(paths, sizes) == expected


def exact(data):
    """In an allocation of its own, so that the sanitizer sees a read of even one byte past it."""
    return np.frombuffer(data, np.uint8).copy()


def fuzz(rounds, seed):
    from shardmill.codec import arrow, native, reference
    from shardmill.codec.data import BadRecord, IndexedFrames, Kind, Spans
    from shardmill.media import images

    def whole(data):
        return Spans.between(exact(data), np.array([0, len(data)]))

    def parse(codec, record, sequences, joined):
        wanted = (b"b", Kind.BYTES), (b"f", Kind.FLOAT), (b"i", Kind.INT64)
        try:
            parsed = codec.parse(whole(record), wanted, sequences, joined)
        except BadRecord as bad:
            return bad.problem
        return repr([[array.tolist() for array in feature if array is not None] for feature in parsed])

    def count(codec, record):
        try:
            return codec.count_integers(whole(record), b"i").tolist()
        except BadRecord:
            return None

    def frames(codec, data, offsets):
        found, damaged = codec.scan(exact(data))
        gathered = codec.gather((IndexedFrames(exact(data), offsets),), np.zeros(1, np.int64), np.arange(2))
        return found.tolist(), damaged, codec.check(whole(data)).tolist(), gathered.tolist()

    def encode(codec, record):
        numbers = arrow.number_array(np.frombuffer(record[: len(record) // 8 * 8], np.int64).copy())
        lists = arrow.list_array(numbers, np.array([0, len(numbers)]))
        columns = (
            arrow.to_column("a", lists),
            arrow.to_column("b", arrow.binary_array(exact(record), np.array([0, len(record)]))),
        )
        [packed], names = codec.pack(columns, 1).tolist(), Spans.of([b"a", b"b" * 40])
        if codec is native:
            with contextlib.suppress(ValueError):
                codec.expand(whole(mutate(packed, rng)), names)
            codec.read_numbers(whole(b"-1234567.89"[: len(record) % 12]), np.dtype(np.float64))
        return bytes(codec.expand(whole(packed), Spans.of([b"a", b"b"]))[0]), codec.hash_rows(columns, 1, 0).tolist()

    rng, outcomes = random.Random(seed), Counter()
    for _ in range(rounds):
        record = make_record(rng)
        for sequences in (False, True):
            joined = rng.choice([(), (b"b",)])
            result = parse(native, record, sequences, joined)
            assert result == parse(reference, record, sequences, joined), (record, sequences, joined, result)
            outcomes["parsed" if result.startswith("[") else "refused"] += 1
        counted, expected = count(native, record), count(reference, record)
        assert expected is None or counted == expected, record
        data = mutate(reference.frame(record) * rng.randint(1, 2), rng)
        offsets = np.array([rng.choice([rng.randint(-2, len(data) + 2), rng.getrandbits(63)]) for _ in range(3)])
        assert frames(native, data, offsets) == frames(reference, data, offsets), (data, offsets)
        assert encode(native, record) == encode(reference, record), record
        text = "".join(rng.choices("0199 ,-[]", k=rng.randint(0, 25)))
        if read := native.read_integers(whole(text.encode())):
            assert read[0].tolist() == [int(word) for word in text.strip("[]").replace(",", " ").split()], text
        cells = record.split(b"\n")
        columns = native.split_cells(whole(record), 10, len(cells), range(len(cells)))
        assert [data.tobytes() for data, _ in columns] == cells, record
        assert native.split_cells(whole(record), 10, len(cells) - 1 or 2, [0]) is None, record
        keys = np.array([rng.getrandbits(rng.choice([2, 20, 64])) for _ in range(rng.randint(0, 60))], np.uint64)
        assert native.key_order(keys).tolist() == reference.key_order(keys).tolist(), keys
        row = mutate(b'{"ids": [1, 0, -23456789, 123456789012], "s": "x", "n": 7}', rng)
        if members := native.read_json(whole(row), [b"ids", b"n"]):
            assert [np.ravel(json.loads(row)[name]).tolist() for name in ("ids", "n")] == [
                m[0].tolist() for m in members
            ]
        table, sought = (
            Spans.of([rng.randbytes(1) * rng.choice([0, 3, 9, 17]) for _ in range(rng.randint(0, 40))]) for _ in "ab"
        )
        table = table._replace(data=exact(table.data))
        ours, theirs = native.index_values(table), reference.index_values(table)
        assert (ours[0](sought).tolist(), ours[1].tolist()) == (theirs[0](sought).tolist(), theirs[1].tolist())
        table.ends[:] = [rng.choice([-1, rng.getrandbits(62), len(table.data) + 9]) for _ in range(table.size)]
        assert set(ours[0](sought).tolist()) <= {-1}
        assert native.find(exact(record), 10).tolist() == reference.find(record, 10).tolist()
        fuzz_pad(native, reference, rng)
        if rng.random() < 0.1:
            fuzz_jpeg(native.read_jpeg, rng)
            height, width, *size = (rng.randint(1, 40) for _ in range(4))
            pixels = exact(rng.randbytes(height * width * rng.choice([1, 3, 3, 4]))).reshape(height, width, -1)
            taps = images._bilinear(height, size[0]), images._bilinear(width, size[1])
            assert np.array_equal(native.resize(pixels, *taps), reference.resize(pixels, *taps))
            fuzz_crop(native, rng)
            fuzz_files(native, rng)
    print(f"{outcomes['parsed']} parsed and {outcomes['refused']} refused, as by the reference")


def sanitizer_runtime():
    """None where gcc or its runtime is absent."""
    try:
        path = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return None
    return path if os.path.isabs(path) else None


def main(rounds=200_000, seed=0):
    if library := os.environ.get("SANITIZED_KERNEL"):
        spec = importlib.util.spec_from_file_location("shardmill.codec._kernel", library)
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        return fuzz(rounds, seed)
    with tempfile.TemporaryDirectory() as folder:
        library = os.path.join(folder, "_kernel.so")
        flags = [
            "-std=c11",
            "-O1",
            "-g",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-shared",
            "-fPIC",
            "-DPy_LIMITED_API=0x030B0000",
        ]
        flags += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-I", sysconfig.get_path("include")]
        subprocess.run(["gcc", *flags, "-o", library, *ROOT.glob("shardmill/codec/kernel/*.c")], check=True)
        cpp = subprocess.run(["gcc", "-print-file-name=libstdc++.so.6"], capture_output=True, text=True).stdout.strip()
        settings = {"SANITIZED_KERNEL": library, "LD_PRELOAD": f"{sanitizer_runtime()} {cpp}"}
        settings |= {"ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
        command = [sys.executable, "-m", "tests.fuzz", str(rounds), str(seed)]
        return subprocess.run(command, cwd=ROOT, env=os.environ | settings).returncode


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
