import gzip
import zlib

import numpy as np
import pytest

from shardmill import DataLossError, codec
from shardmill.codec import reference
from shardmill.codec.streams import Compressor, read_checked_frames

RECORDS = [b"", b"a", np.random.default_rng(0).bytes(2_500_000), *(b"%d" % n * 50 for n in range(9000))]
FRAMES = b"".join(map(reference.frame, RECORDS))
PACKERS = {"none": bytes, "gzip": gzip.compress, "zlib": zlib.compress}


def read(path):
    return [record for block in read_checked_frames(str(path)) for record in block.frames.payloads().tolist()]


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_compression_is_told_by_content_and_joined_members_are_read(project, pack):
    assert read(project.write("data", pack(FRAMES[:1000]) + pack(b"") + pack(FRAMES[1000:]))) == RECORDS


@pytest.mark.parametrize("size", [0x088B1F, 0x9C78])
def test_a_first_length_that_looks_like_a_magic_number_is_not_compression(project, size):
    assert read(project.write("data", reference.frame(bytes(size)))) == [bytes(size)]


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_a_cut_file_is_an_error(project, pack):
    with pytest.raises(DataLossError, match=r"data, record 900[23]: .* cut"):
        read(project.write("data", pack(FRAMES)[:-3]))


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_compressed_bytes_do_not_depend_on_how_the_input_is_divided(compression):
    outputs = []
    offsets = codec.scan(FRAMES)[0]
    for step in (7, 5000):
        parts = []
        compressor = Compressor(compression, parts.append)
        for start in range(0, len(RECORDS), step):
            part = offsets[start : start + step + 1]
            compressor.write(FRAMES[part[0] : part[-1]], part - part[0])
        compressor.finish()
        outputs.append(b"".join(parts))
    assert outputs[0] == outputs[1]
    assert (gzip if compression == "gzip" else zlib).decompress(outputs[0]) == FRAMES


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_an_impossible_length_is_refused_before_the_record_is_read(project, pack):
    length = (2**31).to_bytes(8, "little")
    header = length + reference.frame(length)[-4:]  # A frame ends in its payload's checksum.
    with pytest.raises(DataLossError, match="data, record 1: its length is given as 2,147,483,648 bytes"):
        read(project.write("data", pack(reference.frame(b"a") + header + bytes(9000))))
