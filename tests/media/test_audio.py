"""Recordings, against soundfile, soxr and TensorFlow."""

import io
import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr

import shardmill
from shardmill import ConfigError, DataError
from tests.support import TINY, init_and_build, invoke, listed, plain
from tests.tokenizing import json_lines

FOLDER = {"format": "audio", "paths": "clips"}


def tone(samples=4000, pitch=1):
    return (np.sin(np.arange(samples) * pitch / 9) * 0.5).astype(np.float32)


def file_of(samples, rate=8000, format="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


def expected(data, rate):
    samples, own = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    return samples.mean(axis=1) if own == rate else soxr.resample(samples.mean(axis=1), own, rate)


@pytest.mark.parametrize(
    ("format", "subtype", "rate"),
    [
        ("WAV", None, 8000),
        ("FLAC", None, 44100),
        ("MP3", None, 22050),
        ("OGG", "OPUS", 48000),
        ("OGG", None, 8000),
        ("WAV", "FLOAT", 11025),
    ],
)
def test_the_spoken_digits_in_the_right_channel(project, public_data, format, subtype, rate):
    files = []
    for path in sorted((public_data / "spoken-digits").glob("*.wav"))[::4]:
        right = soxr.resample(soundfile.read(path)[0] * 0.8, 8000, rate)
        files.append(file_of(np.column_stack([right * 0, right]), rate, format, subtype))
        project.write(f"clips/{path.stem}.{format.lower()}", files[-1])
    built = project.build({"audio": {"type": "audio", "rate": 16000}}, FOLDER, tuning=TINY)
    for data, record in zip(files, shardmill.load(project.output), strict=True):
        np.testing.assert_allclose(record["audio"], expected(data, 16000), atol=2**-15)
        assert np.abs(record["audio"]).max() > 0.001
    assert [shardmill.encoder(project.output).example({"audio": data}) for data in files[:2]] == built.records()[:2]
    invoke("verify", project.output)


@pytest.fixture
def clips(project):
    files = [file_of(tone(900)), file_of(tone(4000, 2), format="FLAC"), file_of(tone(2500, 3), subtype="PCM_24")]
    for n, data in enumerate(files):
        project.write(f"clips/k{n % 2}/{n}.{'flac' if n == 1 else 'wav'}", data)
    return [files[0], files[2], files[1]]


def test_a_file_that_needs_no_change_keeps_its_bytes_and_tensorflow_decodes_wav(project, clips, tf):
    features = {"audio": "audio", "label": "label", "seconds": {"type": "float32", "column": "audio.seconds"}}
    built = project.build(features, FOLDER)
    assert (built.column("audio"), built.manifest["features"]["audio"]["rate"]) == (clips, 8000)
    assert built.column("seconds") == pytest.approx([900 / 8000, 2500 / 8000, 0.5])
    as_wav = project.build({"audio": {"type": "audio", "encoding": "wav", "channels": 2}}, FOLDER, output="wav")
    for data, stored, record in zip(clips, as_wav.column("audio"), shardmill.load(as_wav.folder), strict=True):
        assert plain(tf.audio.decode_wav(stored).audio) == plain(record["audio"])
        np.testing.assert_allclose(record["audio"][:, 1], expected(data, 8000), atol=2**-15)


def test_batches_crops_and_pages(project, clips, monkeypatch):
    project.build({"audio": "audio"}, FOLDER)
    data, whole = shardmill.load(project.output), [expected(item, 8000).tolist() for item in clips]
    assert data.batch(3)[0]["audio"].to_list() == whole
    assert data.padded_batch(3, lengths=True)[0]["audio_length"].tolist() == [900, 2500, 4000]
    assert [batch["audio"].shape for batch in data.batch_by_length("audio", 5000)] == [(2, 2500), (1, 4000)]
    assert data.crop("audio", 1000).batch(3)[0]["audio"].tolist() == [
        whole[0] + [0] * 100,
        whole[1][750:1750],
        whole[2][1500:2500],
    ]
    drawn = data.crop("audio", 1000, random=True, seed=0).repeat(2)
    crops = [item["audio"] for item in listed(drawn)]
    assert crops[2] != crops[5]
    assert str(crops[2])[1:-1] in str(whole[2])
    assert crops == data.crop("audio", 1000, random=True, seed=0).repeat(2).batch(6)[0]["audio"].tolist()
    with pytest.raises(ConfigError, match="number of samples"):
        data.crop("audio", (1, 1000))
    assert json.loads(invoke("head", project.output).splitlines()[2])["audio"]["seconds"] == 0.5
    invoke("report", project.output, "--output", project.folder / "report.html")
    page = (project.folder / "report.html").read_text()
    assert (page.count("<audio"), "0.9 seconds" in page, "durations in seconds" in page) == (3, True, True)
    assert "0.9 seconds" in " ".join(invoke("inspect", project.output).split())


def test_rates_must_agree_and_a_night_reuses_the_files(project, clips):
    project.write("clips/k0/9.wav", file_of(np.sign(tone()), 16000, subtype="FLOAT"))
    with pytest.raises(DataError, match=r"(?s)8,000 to 16,000 Hz.*`rate"):
        project.build({"audio": "audio"}, FOLDER)
    project.config({"audio": {"type": "audio", "rate": 12000}}, FOLDER)
    assert "recordings in 1 row went beyond full scale" in project.night()["warnings"][0]
    project.write("clips/k1/new.wav", file_of(tone(50)))
    assert project.night()["reused"] == 4


def with_length(flac, samples):
    return flac[:21] + (int.from_bytes(flac[21:26]) >> 36 << 36 | samples).to_bytes(5) + flac[26:]


NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 40_000)
FLAC = file_of(NOISE, format="FLAC")
BAD = {
    **{
        f"cut {kind}": (file_of(NOISE, format=kind)[:-3000], "cut or damaged") for kind in ("WAV", "FLAC", "MP3", "OGG")
    },
    "overwritten": (FLAC[:30_000] + bytes(50) + FLAC[30_050:], "cut or damaged"),
    "hours": (with_length(FLAC, 8000 * 3600 * 99), "audio_samples"),
    "swollen": (with_length(FLAC, 8000 * 3600 * 9), "far more sound"),
    "slow": (file_of(tone(60_000), 1), "audio_samples"),
    "empty": (file_of(tone(0)), "no samples"),
    "nan": (file_of(tone() * np.nan, subtype="FLOAT"), "not finite"),
    "text": (b"hello", "not WAV"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_recording_is_a_reject(project, clips, name):
    project.write("clips/k0/bad.wav", BAD[name][0])
    [reject] = project.build({"audio": {"type": "audio", "rate": 8000}}, FOLDER, max_rejects=1).rejects
    assert (reject["source"], BAD[name][1] in reject["reason"]) == ("clips/k0/bad.wav", True), reject


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF])
def test_a_wav_that_was_written_to_a_pipe(project, size):
    data = file_of(tone())
    project.write("clips/a.wav", data[:40] + size.to_bytes(4, "little") + data[44:])
    assert project.build({"audio": "audio"}, FOLDER).column("audio") == [data]


@pytest.mark.parametrize(
    "options", [{"column": "file", "segment": ["a", "b"]}, {"path": "{file}", "segment": ["a", "+d"]}]
)
def test_segments(project, tmp_path, options):
    project.write("long.flac", FLAC)
    (tmp_path / "outside.flac").write_bytes(FLAC)
    project.write(
        "data.csv",
        "file,a,b,d\nlong.flac,0.5,1,0.5\nlong.flac,4,5.01,1.01\nlong.flac,4,9,5\nlong.flac,2,1,-1\n../outside.flac,0,1,1\n",
    )
    built = project.build({"audio": {"type": "audio"} | options}, max_rejects=3, dedupe=True)
    whole = expected(FLAC, 8000).tolist()
    assert listed(shardmill.load(project.output)) == [{"audio": whole[4000:8000]}, {"audio": whole[32_000:]}]
    assert [item["line"] for item in built.rejects] == [4, 5, 6]
    row = {"file" if "column" in options else "audio": FLAC, "a": 0.5, "b": 1, "d": 0.5}
    assert plain(shardmill.encoder(project.output)(row)) == {"audio": whole[4000:8000]}


def test_arrays_with_their_rate(project):
    features = {"audio": {"type": "audio", "rate": 8000}}
    shardmill.write([{"audio": {"array": tone(), "sampling_rate": 16000}}], project.output, features=features)
    encode, [record] = shardmill.encoder(project.output), listed(shardmill.load(project.output))
    np.testing.assert_allclose(record["audio"], soxr.resample(tone(), 16000, 8000), atol=2**-22)
    assert plain(encode({"audio": (np.stack([tone(), tone()]), 16000)})) == record
    with pytest.raises(DataError, match="no rate"):
        encode({"audio": tone()})


@pytest.mark.parametrize(
    "feature", [{"type": "raw", "dtype": "int16"}, {"type": "float32"}, {"type": "int64"}, {"type": "string"}]
)
def test_any_list_has_stored_lengths(project, feature, monkeypatch):
    project.write("data.jsonl", json_lines({"wave": size and [[1, 2]] * size} for size in (3, None, 5)))
    project.build(
        {"wave": feature | {"shape": [None, 2], "optional": True}}, {"format": "jsonl", "paths": "data.jsonl"}
    )
    invoke("verify", project.output)
    monkeypatch.delattr("shardmill.reader.nodes.IndexedNode.lengths")
    assert [batch["wave"].shape for batch in shardmill.load(project.output).batch_by_length("wave", 6)] == [
        (2, 3, 2),
        (1, 5, 2),
    ]


# In each layout, recording n has 100 + n samples, and says "say n".


def clip(n, format="WAV"):
    return file_of(tone(100 + n), format=format)


def librispeech():
    for subset, speaker, numbers in (
        ("train-clean-100", 19, (0, 1)),
        ("train-other-500", 20, (2,)),
        ("dev-clean", 84, (3,)),
    ):
        folder = f"LibriSpeech/{subset}/{speaker}/7/{speaker}-7"
        yield from ((f"{folder}-{n:04}.flac", clip(n, "FLAC")) for n in numbers)
        yield f"{folder}.trans.txt", "".join(f"{speaker}-7-{n:04} say {n}\n" for n in numbers)
    yield "LibriSpeech/SPEAKERS.TXT", "; notes"


def common_voice():
    yield from ((f"cv/en/clips/c{n}.mp3", clip(n, "MP3")) for n in range(4))
    for name, numbers in (("train", (0, 1, 2)), ("dev", (3,)), ("test", ()), ("validated", range(4))):
        yield (
            f"cv/en/{name}.tsv",
            "client_id\tpath\tsentence\tage\n" + "".join(f's{n}\tc{n}.mp3\t"say {n}\t\n' for n in numbers),
        )


def ljspeech():
    yield from ((f"LJ/wavs/LJ001-{n}.wav", clip(n)) for n in range(3))
    yield "LJ/metadata.csv", "".join(f'LJ001-{n}|"Well, say {n}|well\n' for n in range(3))


def with_metadata():
    for split, numbers in (("train", (0, 1, 2)), ("validation", (3,))):
        yield from ((f"set/{split}/{n}.wav", clip(n)) for n in numbers)
        yield (
            f"set/{split}/metadata.csv",
            "file_name,text,speaker\n" + "".join(f"{n}.wav,say {n},s{n}\n" for n in numbers),
        )


def nemo():
    yield "nemo/audio/all.wav", clip(900)
    for split, numbers in (("train", (0, 1, 2)), ("dev", (3,))):
        rows = (
            {"audio_filepath": "audio/all.wav", "offset": n / 100, "duration": (100 + n) / 8000, "text": f"say {n}"}
            for n in numbers
        )
        yield f"nemo/{split}_manifest.json", json_lines(rows)


def speech_commands():
    yield from ((f"commands/say {n}/ab{n // 3}_nohash_0.wav", clip(n)) for n in range(4))
    yield from {
        "commands/_background_noise_/hum.wav": clip(9),
        "commands/validation_list.txt": "say 3/ab1_nohash_0.wav\n",
    }.items()


@pytest.mark.parametrize("archive", [None, "gztar"])
@pytest.mark.parametrize(
    ("layout", "text", "speaker"),
    [
        (librispeech, "text", "speaker"),
        (common_voice, "sentence", "client_id"),
        (ljspeech, "text", None),
        (with_metadata, "text", "speaker"),
        (nemo, "text", None),
        (speech_commands, "label", "speaker"),
    ],
)
def test_a_download_builds_from_init_alone(project, layout, text, speaker, archive):
    for name, content in layout():
        project.write(name, content)
    source = name.partition("/")[0]
    if archive:
        shutil.make_archive(project.folder / "download", archive, project.folder, source)
        shutil.rmtree(project.folder / source)
    built, config = init_and_build(project, "download.tar.gz" if archive else source)
    assert built.manifest["split_by"] == [speaker] * bool(speaker), config
    for split, numbers in (("train", (0, 1, 2)), ("validation", (3,)))[: 1 if layout is ljspeech else 2]:
        frame = shardmill.load(built.folder, split).to_pandas()
        assert [(len(audio) - 100, said[-5:]) for audio, said in zip(frame["audio"], frame[text], strict=True)] == [
            (n, f"say {n}") for n in numbers
        ]
