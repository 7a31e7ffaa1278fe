"""--top and --labels, and the demo that uses them."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, identity_model

SCORES = np.float32([[0.25, 0.5, 0.125]])
LABELS = "café\nsea lion, seal\n🐈\n"


def arguments(tenon, scores, labels=None):
    np.save(tenon.folder / "scores.npy", scores)
    model = tenon.save(identity_model(scores.dtype, scores.shape))
    if labels is not None:
        (tenon.folder / "labels.txt").write_bytes(labels)
    return "run", model, "--target", "interp", "-i", "scores.npy", *["--labels", "labels.txt"] * (labels is not None)


def test_text(tenon):
    lines = tenon.call(*arguments(tenon, SCORES, LABELS.encode()), "--top", 2).stdout.splitlines()
    assert [line.split(None, 2) for line in lines[1:]] == [["1", "0.50000", "sea lion, seal"], ["0", "0.25000", "café"]]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (np.float32([1, np.nan, 3, 3, -np.inf]), [[2, 3, 0, 4, 1]]),
        (np.int8([[1, -2, 3], [6, 5, 4]]), [[2, 0, 1], [0, 1, 2]]),
        (SCORES.reshape(1, 3, 1, 1), [[1, 0, 2]]),
        (SCORES.reshape(1, 1, 1, 3), [[1, 0, 2]]),
    ],
)
def test_order(tenon, scores, expected):
    top = tenon.json(*arguments(tenon, scores), "--top", 9)["top"]
    assert [[entry["class"] for entry in row] for row in top] == expected


def test_output_that_is_not_scores(tenon):
    assert "is float32 [1, 4, 5]" in tenon.error(*arguments(tenon, np.zeros((1, 4, 5), np.float32)), "--top", 1)


@pytest.mark.parametrize(
    "content",
    [
        LABELS.encode(),
        LABELS.rstrip().encode(),
        LABELS.replace("\n", "\r\n").encode("utf-8-sig"),
        LABELS.replace("\n", "\r").encode(),
        LABELS.replace("\n", "\r\r\n").encode(),
        LABELS.replace("\n", " \t\n").encode(),
        LABELS.encode("utf-16"),
        f"\ufeff{LABELS}".encode("utf-16-be"),
        f"{LABELS}\n\n".encode(),
        f"{LABELS}  \n".encode(),
        f"{LABELS}\x1a".encode(),
        f"background\n{LABELS}".encode(),
        f"__Background__\n{LABELS}".encode(),
        f"0:dummy\n{LABELS}".encode(),
        f"\n{LABELS}".encode(),
    ],
)
def test_labels_as_editors_save_them(tenon, content):
    (top,) = tenon.json(*arguments(tenon, SCORES, content))["top"]
    assert [entry["label"] for entry in top] == ["sea lion, seal", "café", "🐈"]


def test_latin_1_and_a_label_that_is_a_space(tenon):
    (top,) = tenon.json(*arguments(tenon, SCORES, b"caf\xe9\nb\n \n"))["top"]
    assert [entry["label"] for entry in top] == ["b", "café", " "]


def test_lines_in_two_encodings_and_a_latin_1_letter_at_the_end(tenon):
    content = "Käse\n".encode("utf-8-sig") + "año\ncafé".encode("latin-1")
    (top,) = tenon.json(*arguments(tenon, SCORES, content))["top"]
    assert [entry["label"] for entry in top] == ["año", "Käse", "café"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "has 0 lines, but the model has 3 classes"),
        (b"a\nb\n\n", "has 2 lines, but the model has 3 classes"),
        (b"a\nb\nc\nd\ne\n", "has 5 lines, but the model has 3 classes"),
        (b"a\nb\n\nc\n", "line 3 is blank"),
        (b"a\nb\nc\nbackground\n", "no telling which is extra: the first is 'a', and the last 'background'"),
        (b"a\nb\nc\nd\n", "no telling which is extra"),
        (b"???\nb\nc\nbackground\n", "no telling which is extra"),
        (b"a\0\nb\nc\n", "is not text"),
    ],
)
def test_labels_that_do_not_match(tenon, content, expected):
    assert expected in tenon.error(*arguments(tenon, SCORES, content), "-o", "out.npz")
    assert not (tenon.folder / "out.npz").exists()


def test_the_demo_tells_stripes_apart(tenon):
    script = ROOT / "examples/demo/make_demo.py"
    subprocess.run([sys.executable, script, tenon.folder], check=True)

    def best(picture):
        result = tenon.json("run", "demo.onnx", "-i", picture, "--scale", "1/255", "--labels", "labels.txt")
        return result["top"][0][0]["label"]

    assert best("input.png") == "rising stripes"
    draw_stripes = runpy.run_path(str(script))["draw_stripes"]
    for degrees, direction in (5, "horizontal"), (85, "vertical"), (140, "falling"):
        draw_stripes(degrees).save(tenon.folder / "other.jpg")
        assert best("other.jpg") == f"{direction} stripes"
