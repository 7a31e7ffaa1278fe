"""WAV files as inputs. The expected values are the samples that the files were written from."""

import io
import struct
import wave

import numpy as np
import pytest
from helpers import identity_model, load_arrays
from numpy.testing import assert_array_equal

FRAMES = 50
STEREO = np.random.default_rng(0).integers(-32768, 32768, (FRAMES, 2), np.int16)
STEREO[:2, 0] = -32768, 32767
MONO = STEREO[:, 0]
ONE, TWO = MONO / 32768, STEREO / 32768


def pcm(data, width=2, channels=1, rate=16000):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, width, rate, 0, "NONE", ""))
        writer.writeframes(data.tobytes())
    return file.getvalue()


def floats(values):
    content = bytearray(pcm(np.float32(values), 4))
    content[20:22] = struct.pack("<H", 3)
    return bytes(content)


def streamed():
    content = bytearray(pcm(MONO))
    content[4:8] = content[40:44] = b"\xff" * 4
    return bytes(content)


def arguments(tenon, content, dtype, shape):
    (tenon.folder / "sound").write_bytes(content)
    return "run", tenon.save(identity_model(dtype, shape)), "--target", "interp", "-i", "sound", "-o", "out.npz"


def read(tenon, content, shape, dtype=np.float32):
    assert not tenon.call(*arguments(tenon, content, dtype, shape)).stderr
    return load_arrays(tenon.folder / "out.npz")["y"]


WIDE = MONO.astype("<i4") << 16
FILES = {
    "16": (pcm(MONO), ONE),
    "8": (pcm(((MONO >> 8) + 128).astype(np.uint8), 1), (MONO >> 8) / 128),
    "24": (pcm(WIDE.view(np.uint8).reshape(-1, 4)[:, 1:], 3), ONE),
    "32": (pcm(WIDE, 4), ONE),
    "float": (floats(ONE), ONE),
    "streamed": (streamed(), ONE),
}


@pytest.mark.parametrize("kind", FILES)
def test_encodings(tenon, kind):
    content, expected = FILES[kind]
    assert_array_equal(read(tenon, content, ["time"]), np.float32(expected), strict=True)
    assert_array_equal(read(tenon, content, ["time"], np.int16), np.int16(expected * 32768), strict=True)


@pytest.mark.parametrize(
    ("channels", "shape", "expected"),
    [
        (1, ["batch", "time"], ONE[None]),
        (1, [1, FRAMES], ONE[None]),
        (1, [FRAMES, 1], ONE[:, None]),
        (1, ["time", 1], ONE[:, None]),
        (1, ["batch", "channels", "time"], ONE[None, None]),
        (1, [1, "time", 1], ONE[None, :, None]),
        (2, ["batch", "time"], TWO.mean(1)[None]),
        (2, [1, 1, "time"], TWO.mean(1)[None, None]),
        (2, [2, "time"], TWO.T),
        (2, ["time", 2], TWO),
        (2, ["batch", 2, FRAMES], TWO.T[None]),
        (2, [1, "channels", "time"], TWO.T[None]),
    ],
)
def test_layouts(tenon, channels, shape, expected):
    content = pcm(STEREO[:, :channels], channels=channels)
    assert_array_equal(read(tenon, content, shape), np.float32(expected), strict=True)


@pytest.mark.parametrize(
    ("content", "dtype", "shape", "words"),
    [
        (pcm(MONO), np.float32, [1, FRAMES + 1], "does not cut, pad or resample"),
        (pcm(MONO), np.float32, ["batch", FRAMES - 1], "a sound of 50 samples in 1 channel cannot fill"),
        (pcm(MONO), np.float32, ["batch", 80, "time"], "or compute features"),
        (pcm(MONO), np.int8, ["time"], "floats or of int16"),
        (floats([1.5]), np.int16, ["time"], "cannot hold"),
        (pcm(MONO)[:-20], np.float32, ["time"], "fewer samples than its header says"),
        (pcm(MONO)[:30], np.float32, ["time"], "the WAV file is damaged"),
        (pcm(MONO[:0]), np.float32, ["time"], "but this has 0"),
    ],
    ids=["short", "long", "features", "int8", "loud", "truncated", "header", "empty"],
)
def test_refusals(tenon, content, dtype, shape, words):
    assert words in tenon.error(*arguments(tenon, content, dtype, shape))


def test_the_sample_rate(tenon):
    words = arguments(tenon, pcm(MONO, rate=44100), np.float32, ["time"])
    assert "a sound at 44100 Hz is passed on at that rate" in tenon.call(*words).stderr
    assert not tenon.call(*words, "--sample-rate", 44100).stderr
    assert "is at 44100 Hz, but --sample-rate is 16000" in tenon.error(*words, "--sample-rate", 16000)


def test_a_folder_of_samples(tenon):
    (tenon.folder / "set").mkdir()
    for frames in 10, 20, 30:
        (tenon.folder / f"set/{frames}.wav").write_bytes(pcm(MONO[:frames]))
    model = tenon.save(identity_model(np.float32, [1, "time"]))
    words = "compare", model, "--target", "interp", "--dtype", "float16", "-i", "set"
    report = tenon.json(*words)
    assert report["samples"] == 3
    assert report["types"][1]["largest_error"] == pytest.approx(np.abs(np.float16(ONE) - ONE)[:30].max())
    (tenon.folder / "set/40.wav").write_bytes(pcm(MONO, rate=8000))
    assert "at 8000 Hz, but those before it are at 16000" in tenon.error(*words)


def test_a_recording(tenon, shared):
    path = shared / "inputs/samples/yes_1s.wav"
    with wave.open(str(path)) as file:
        expected = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    assert_array_equal(read(tenon, path.read_bytes(), [1, 16000], np.int16)[0], expected)
