"""--draw, on models that return fixed boxes."""

import numpy as np
import pytest
from helpers import load_arrays, make_model, node
from PIL import Image

GREY = (90, 90, 90)
# The picture is 200 by 100, and the model takes it at 40 by 50. Best first: class, score and x1, y1, x2, y2.
EXPECTED = [(2, 0.875, [20, 30, 80, 90]), (1, 0.625, [100, 20, 190, 60])]
CLASSES = np.float32([1, 3, 2])
SCORES = np.float32([0.625, 0.25, 0.875])
FRACTIONS = np.float32([[0.5, 0.2, 0.95, 0.6], [0.1, 0.1, 0.2, 0.2], [0.1, 0.3, 0.4, 0.9]])
PIXELS = FRACTIONS * np.float32([40, 50, 40, 50])
Y_FIRST = FRACTIONS[None, :, [1, 0, 3, 2]]
COUNT = np.float32([3])

TFLITE = {"out": Y_FIRST, "out:1": CLASSES[None], "out:2": SCORES[None], "out:3": COUNT}
TENSORFLOW = {
    "raw_detection_boxes:0": np.zeros((1, 9, 4), np.float32),
    "detection_scores:0": SCORES[None],
    "detection_anchor_indices:0": np.float32([[7, 8, 0]]),
    "detection_classes:0": CLASSES[None],
    "detection_boxes:0": Y_FIRST,
    "num_detections:0": COUNT,
}
ONNX = {"a": PIXELS, "b": CLASSES.astype(np.int64), "c": SCORES}


def rows(*columns):
    return {"rows": np.column_stack(columns).astype(np.float32)[None]}


def arguments(tenon, outputs, labels=None):
    Image.new("RGB", (200, 100), GREY).save(tenon.folder / "in.png")
    nodes = [node("Identity", [f"fixed {name}"], [name]) for name in outputs]
    constants = {f"fixed {name}": value for name, value in outputs.items()}
    model = tenon.save(make_model(nodes, {"x": (np.float32, [1, 3, 50, 40])}, outputs, constants))
    if labels is not None:
        (tenon.folder / "labels.txt").write_text(labels, "utf-8")
    named = ["--labels", "labels.txt"] * (labels is not None)
    return "run", model, "--target", "interp", "-i", "in.png", "--draw", "out.png", *named


def found(result):
    return [(entry["class"], entry["score"], [round(v, 3) for v in entry["box"]]) for entry in result["detections"]]


def drawn(tenon):
    with Image.open(tenon.folder / "out.png") as picture:
        assert (picture.format, picture.mode) == ("PNG", "RGB")
        return np.asarray(picture)


@pytest.mark.parametrize(
    ("convention", "outputs"),
    [
        ("tflite", TFLITE),
        ("tflite", {name: TFLITE[name] for name in ("out:2", "out", "out:3", "out:1")}),
        ("tensorflow", TENSORFLOW),
        ("gluoncv", {"a": CLASSES[None, :, None], "b": SCORES[None, :, None], "c": PIXELS[None]}),
        ("multibox", rows(CLASSES, SCORES, FRACTIONS)),
        ("multibox", rows(CLASSES, SCORES, PIXELS)),
        ("onnx", ONNX),
        ("onnx", ONNX | {"masks": np.zeros((3, 1, 5, 4), np.float32)}),
        ("onnx", {"a": FRACTIONS[None], "b": SCORES[None], "c": CLASSES[None].astype(np.int32)}),
        ("onnx", rows(PIXELS, SCORES) | {"labels": CLASSES[None].astype(np.int64)}),
        ("rows", rows(PIXELS, SCORES, CLASSES)),
        ("rows", {"rows": rows(FRACTIONS, SCORES, CLASSES)["rows"][0]}),
    ],
)
def test_conventions(tenon, convention, outputs):
    for options in [], ["--boxes", convention]:
        result = tenon.json(*arguments(tenon, outputs), *options)
        assert (result["convention"], found(result)) == (convention, EXPECTED)


@pytest.mark.parametrize("count", [0, 1, 4, 5, 6])
def test_any_number_of_boxes(tenon, count):
    picks = [2] * count
    tflite = {name: value[:, picks] for name, value in TFLITE.items() if value.ndim > 1} | {"n": np.float32([count])}
    for outputs in tflite, {k: v[picks] for k, v in ONNX.items()}, rows(PIXELS[picks], SCORES[picks], CLASSES[picks]):
        assert found(tenon.json(*arguments(tenon, outputs))) == EXPECTED[:1] * count
        assert (drawn(tenon) == GREY).all() == (count == 0)


def test_rows_that_are_not_boxes_are_left_out(tenon):
    assert found(tenon.json(*arguments(tenon, TFLITE | {"out:3": np.float32([2])}))) == EXPECTED[1:]
    assert found(tenon.json(*arguments(tenon, rows([-1, 3, 2], SCORES, FRACTIONS)))) == EXPECTED[:1]
    assert found(tenon.json(*arguments(tenon, ONNX | {"a": PIXELS * np.float32([[np.nan], [1], [1]])}))) == EXPECTED[:1]
    assert found(tenon.json(*arguments(tenon, rows(np.full((3, 6), -1))))) == []


def test_min_score(tenon):
    call = arguments(tenon, ONNX | {"c": np.float32([0.7, 0.25, 0.875])})
    assert [len(found(tenon.json(*call, "--min-score", least))) for least in (0, 0.7, 0.71, 0.9)] == [3, 2, 1, 0]


def test_the_picture_has_outlines_and_tags_and_is_otherwise_untouched(tenon):
    text = tenon.call(*arguments(tenon, TFLITE, "cat\ndog\nTiger\nowl\n"), "-o", "out.npz").stdout
    assert [line.split() for line in text.splitlines()[2:]] == [
        ["2", "0.875", "20", "30", "80", "90", "Tiger"],
        ["1", "0.625", "100", "20", "190", "60", "dog"],
    ]
    assert list(load_arrays(tenon.folder / "out.npz")) == list(TFLITE)
    picture, painted = drawn(tenon), np.zeros((100, 200), bool)
    for (_, _, (x1, y1, x2, y2)), tag in zip(EXPECTED, ["Tiger: 0.88", "dog: 0.62"], strict=True):
        painted[y1:y2, x1:x2] = painted[y1 - 10 : y1, x1 : x1 + 6 * len(tag) + 1] = True
        painted[y1 + 2 : y2 - 2, x1 + 2 : x2 - 2] = False
    np.testing.assert_array_equal((picture != GREY).any(-1), painted)
    assert picture[30, 20].tolist() != picture[20, 100].tolist()
    first_letter = ["".join(".#"[int(not pixel.any())] for pixel in row) for row in picture[21:29, 21:26]]
    assert first_letter == ["#####", *["..#.."] * 6, "....."]


def test_boxes_and_tags_stay_within_the_picture(tenon):
    boxes = np.float32([[-1e30, -5, np.inf, 1e9], [39, 49, 500, 500], [30, 25, 10, 5]])
    result = tenon.json(*arguments(tenon, ONNX | {"a": boxes}, "-\n" + "long é🐈" * 99 + "\nb\nc"), "--min-score", 0)
    assert [box for _, _, box in found(result)] == [[50, 10, 150, 50], [0, 0, 200, 100], [195, 98, 200, 100]]
    assert drawn(tenon).shape == (100, 200, 3)


def test_a_turned_photo_is_drawn_upright_and_in_colour(tenon):
    call = list(arguments(tenon, TFLITE))
    constants = {f"fixed {name}": value for name, value in TFLITE.items()}
    nodes = [node("Identity", [f"fixed {name}"], [name]) for name in TFLITE]
    tenon.save(make_model(nodes, {"x": (np.float32, [1, 1, 8, 8])}, TFLITE, constants))
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new("RGB", (100, 200), (200, 10, 10)).save(tenon.folder / "in.png", exif=exif)
    assert found(tenon.json(*call)) == EXPECTED
    assert drawn(tenon)[0, 0].tolist() == [200, 10, 10]


@pytest.mark.parametrize(
    ("outputs", "labels"),
    [
        (TFLITE, "zero\none\ntwo\n"),
        (TFLITE, "???\nzero\none\ntwo\n"),
        (TFLITE, "0 zero\n1  one\n2  two\n7  seven\n"),
        (TFLITE, "0 background\n1 zero\n2 one\n3 two\n"),
        (TENSORFLOW, "0 background\n1 one\n2 two\n"),
        (TENSORFLOW, "1\xa0one\n2\xa0two\xa0\n"),
        (TENSORFLOW, "one\ntwo\n"),
        (TENSORFLOW, "Background\none\ntwo\n"),
        (ONNX, "__background__\none\ntwo\n"),
        (ONNX, "0: zero\r\n1: one\r\n2: two\r\n \r\n"),
    ],
)
def test_labels(tenon, outputs, labels):
    assert [entry["label"] for entry in tenon.json(*arguments(tenon, outputs, labels))["detections"]] == ["two", "one"]


def test_labels_that_start_with_numbers(tenon):
    result = tenon.json(*arguments(tenon, ONNX, "20 km/h\n30 km/h\n50 km/h\n"))
    assert [entry["label"] for entry in result["detections"]] == ["50 km/h", "30 km/h"]


@pytest.mark.parametrize(
    ("outputs", "labels", "options", "words"),
    [
        (TFLITE, "zero\none\n", [], "found class 2, but"),
        (TFLITE, "", [], "no label for it in its 0 lines"),
        (TFLITE, "zero\n\none\ntwo\n", [], "line 2 of"),
        (TFLITE, "1 zero\n2 one\n3 two\n", [], "numbers its labels from 1, but this model numbers its classes from 0"),
        (TENSORFLOW, "0 one\n1 two\n2 three\n", [], "numbers its labels from 0"),
        (TFLITE, "# COCO\nzero\none\ntwo\n", [], "looks like a heading"),
        (TFLITE, "id,title\n0,zero\n1,one\n2,two\n", [], "looks like a heading"),
        (ONNX | {"b": np.zeros_like(CLASSES, np.int64)}, "background\nzero\n", [], "each label is off by one"),
        (TFLITE, "item {\n  id: 1\n}\n", [], ".pbtxt"),
        (TFLITE | {"out:3": np.int32([3])}, None, [], "--boxes tflite "),
        (rows([0], [0.75], [[0.25, 0.5, 0.75, 1]]), None, [], "--boxes rows "),
        ({"scores": np.zeros((1, 9, 2), np.float32), "boxes": np.zeros((1, 9, 4), np.float32)}, None, [], "and NMS"),
        (TFLITE, None, ["--boxes", "rows"], "needs rows [N, 6]"),
        (rows(FRACTIONS, SCORES, CLASSES), None, ["--boxes", "multibox"], "whole numbers as classes"),
        (TFLITE, None, ["--draw", "in.png"], "will not overwrite"),
    ],
)
def test_a_failure_writes_nothing(tenon, outputs, labels, options, words):
    assert words in tenon.error(*arguments(tenon, outputs, labels), "-o", "out.npz", *options)
    assert not list(tenon.folder.glob("out.*"))


def test_wrong_calls(tenon):
    call = arguments(tenon, TFLITE)
    assert "one of tensorflow, tflite" in tenon.error(*call, "--boxes", "yolo", status=2)
    assert 'end "out.jpg" with .png' in tenon.error(*call, "--draw", "out.jpg", status=2)
    assert "a file of its own" in tenon.error(*call, "-o", "out.png", status=2)
    assert "use --min-score" in tenon.error(*call, "--top", 3, status=2)
    assert "only applies to --draw" in tenon.error(*call[:-2], "--min-score", 0.1, status=2)
    assert "the inputs have 0 pictures" in tenon.error(*call[:4], *call[6:], status=2)


@pytest.mark.full
def test_the_tflite_ssd_finds_what_is_in_the_street(tenon, shared):
    model = shared / "models/tflite/ssd_mobilenet_v1_coco_uint8.tflite"
    files = ["-i", shared / "inputs/photos/street.jpg", "--labels", shared / "inputs/labels/coco_ssd_91.txt"]
    result = tenon.json("run", model, *files, "--draw", "out.png")
    assert {"person", "car", "bicycle"} <= {entry["label"] for entry in result["detections"]}
