"""WAV files whose headers do not give their length."""

import struct

import pytest

from shardmill import DataError, decode_wav

FORMAT = b"fmt " + struct.pack("<IHHIIHH", 16, 1, 1, 16000, 32000, 2, 16)


def wav(size, rest):
    return b"RIFF\xff\xff\xff\xffWAVE" + FORMAT + b"data" + struct.pack("<I", size) + rest


@pytest.mark.parametrize("size", [0, 0x7FFF0000, 0x7FFFEFFC, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF], ids=hex)
def test_a_size_that_the_recorder_could_not_know(size):
    samples = struct.pack("<5h", 0, 0, 0, 0, -8192)
    assert decode_wav(wav(size, samples)).audio.ravel().tolist() == [0, 0, 0, 0, -0.25]


def test_tags_after_no_samples_are_not_sound():
    assert decode_wav(wav(0, b"LIST\4\0\0\0INFO")).audio.shape == (0, 1)


def test_a_known_size_still_shows_a_cut():
    with pytest.raises(DataError, match="was cut"):
        decode_wav(wav(100, bytes(10)))
