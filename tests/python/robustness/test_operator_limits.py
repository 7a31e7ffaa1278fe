"""Operators at their edges, in any format: windows that do not fit, and numbers that ask for endless work."""

import graphdef as tf
import numpy as np
import pytest
import tflite_writer as tflite
from helpers import assert_outputs_close, node, random_floats
from mxnet_files import make_symbol, write_model
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from onnx_cases import INTERP, body, one_node, untyped_model

HUGE = 2**31 - 1
PICTURE = random_floats(1, 2, 4, 4)
SOON = {"timeout": 60}


def tensorflow(tenon, op, *operands, **attributes):
    """One node, named y, on an input that is the first operand, and int32 constants."""
    x, *others = operands
    nodes = [tf.placeholder("x", x.shape), *(tf.constant(f"c{i}", v, "int32") for i, v in enumerate(others))]
    names = " ".join(["x", *(f"c{i}" for i in range(len(others)))])
    return tf.write(tenon, *nodes, tf.node("y", op, names, **attributes)), {"x": x}


def lite(tenon, op, x, *others, **options):
    model = tflite.Model()
    model.op(op, model.input(x), *others, **options).name = "y"
    (tenon.folder / "model.tflite").write_bytes(model.bytes())
    return "model.tflite", model.examples


def mxnet(tenon, op, x, **attributes):
    return write_model(tenon.folder, make_symbol(("y", op, "x", attributes))), {"x": x}


def onnx(_, op, x, *others, opset=18, **attributes):
    constants = {f"c{i}": array for i, array in enumerate(others)}
    return one_node(op, {"x": x, **constants}, opset, fixed=constants, name="y", **attributes)


# ---- A pool whose window is larger than its padded input


def pooled_size(size, window, stride, ceil_mode):
    """ONNX's formula, in which ceil_mode drops a window that would start past the input."""
    rounded = -((window - size) // stride) if ceil_mode else (size - window) // stride
    return min(rounded + 1, -(-size // stride))


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_a_pool_has_the_size_that_onnx_gives_unless_that_is_negative(tenon, op, ceil_mode):
    operator = node(op, "x", "y", name="pool", kernel_shape=[2, 7], strides=[1, 2], ceil_mode=ceil_mode)
    model = untyped_model([operator], {"x": (np.float32, [1, 2, 4, "width"])}, ["y"])
    for width in range(1, 9):
        feed, size = {"x": random_floats(1, 2, 4, width)}, pooled_size(width, 7, 2, ceil_mode)
        if size < 0:
            words = f"node 'pool' ({op}): its window spans 7 elements, but its padded input has only {width}"
            assert words in tenon.refusal(model, feed, *INTERP)
        else:
            assert tenon.run(model, feed, *INTERP)["y"].shape == (1, 2, 3, size)


def test_one_artifact_pools_to_nothing_or_to_something(tenon):
    operator = node("MaxPool", "x", "y", kernel_shape=[5, 5], strides=[2, 2])
    model = untyped_model([operator], {"x": (np.float32, [1, 2, "height", "width"])}, ["y"])
    tenon.call("compile", tenon.save(model), "-o", "model.tenon")
    for sizes in (3, 9), (9, 4), (4, 3), (7, 5):
        feed = {"x": random_floats(1, 2, *sizes)}
        assert_outputs_close(tenon.run("model.tenon", feed), {"y": ReferenceEvaluator(model).run(None, feed)[0]})
    assert "its window spans 5 elements" in tenon.refusal("model.tenon", {"x": random_floats(1, 2, 2, 9)})


def test_tensorflow_and_tflite_pool_to_nothing_too(tenon):
    for model in [
        tensorflow(tenon, "MaxPool", PICTURE, ksize=[1, 3, 2, 1], strides=[1, 1, 1, 1], padding="VALID"),
        lite(tenon, "AVERAGE_POOL_2D", PICTURE, padding=tflite.VALID, stride_h=1, stride_w=1, height=3, width=2),
    ]:
        assert tenon.run(*model, *INTERP)["y"].shape == (1, 0, 3, 4)


# ---- What is refused

SAME = {"strides": [1, 1, 1, 1], "padding": "SAME"}
ONES = np.ones(5000, np.int64)
KERNEL = random_floats(1, 2, 2, 2)
REFUSED = {
    "its window spans 5 elements, but its padded input has only 4": [
        (onnx, "Conv", [PICTURE, KERNEL], {"dilations": [4, 1], "strides": [2, 2]}),
        (mxnet, "Pooling", [PICTURE], {"kernel": (5, 5), "stride": (2, 2)}),
    ],
    "and Tenon allows 2^26 elements": [
        (onnx, "MaxPool", [PICTURE], {"kernel_shape": [2**14, 2**14], "auto_pad": "SAME_UPPER"}),
        (tensorflow, "AvgPool", [PICTURE], {"ksize": [1, HUGE, 1, 1], **SAME}),
        (lite, "MAX_POOL_2D", [PICTURE], {"stride_h": 1, "stride_w": 1, "height": 1, "width": HUGE}),
    ],
    "its padding makes a picture of": [
        (onnx, "Conv", [PICTURE, KERNEL], {"dilations": [HUGE, HUGE], "auto_pad": "SAME_UPPER"}),
        (mxnet, "Pooling", [PICTURE], {"kernel": (1, 1), "pad": (HUGE, HUGE), "stride": (HUGE, HUGE)}),
    ],
    "its result would have 5000 axes": [
        (onnx, "Expand", [PICTURE, ONES], {}),
        (tensorflow, "Reshape", [PICTURE, ONES], {}),
        (lite, "BROADCAST_TO", [PICTURE, ONES], {}),
        (mxnet, "tile", [PICTURE], {"reps": (1,) * 5000}),
        (mxnet, "Reshape", [PICTURE], {"shape": (1,) * 5000}),
    ],
    "cannot have over 1024 values": [
        (onnx, "ReduceSum", [PICTURE, ONES], {}),
        (tensorflow, "Roll", [PICTURE, ONES, ONES], {}),
        (lite, "SUM", [PICTURE, ONES], {}),
    ],
    "a size of 4 does not split into 3 equal parts": [
        (onnx, "Split", [PICTURE], {"opset": 13, "axis": 2, "outputs": "y a b"}),
        (mxnet, "SliceChannel", [PICTURE], {"axis": 2, "num_outputs": 3}),
    ],
    "its kernel_shape is [3, 2], but its weights are [1, 2, 2, 2]": [
        (onnx, "Conv", [PICTURE, KERNEL], {"kernel_shape": [3, 2]}),
    ],
    "both align_corners and half_pixel_centers": [
        (tensorflow, "ResizeBilinear", [PICTURE, [3, 3]], {"align_corners": True, "half_pixel_centers": True}),
        (lite, "RESIZE_BILINEAR", [PICTURE, [3, 3]], {"align_corners": 1, "half_pixels": 1}),
    ],
    "the distance from its start to its limit overflows, or is a NaN": [
        (onnx, "Range", [np.int64(-3 * 2**61), np.int64(3 * 2**61), np.int64(2**62)], {}),
        (lite, "RANGE", [np.float32(np.nan), 1.0, 1.0], {}),
    ],
    "a size of 3 cannot hold a diagonal of 4": [
        (tensorflow, "MatrixDiagV2", [PICTURE, 0, 3, -1, 0], {}),
    ],
    "its attribute 'align_corners' is not supported": [
        (tensorflow, "ScaleAndTranslate", [PICTURE, [3, 3], [1, 1], [0, 0]], {"align_corners": True}),
    ],
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_refusal_names_the_node(tenon, words):
    for write, op, operands, attributes in REFUSED[words]:
        message = tenon.refusal(*write(tenon, op, *operands, **attributes), *INTERP, **SOON)
        assert f"node 'y' ({op}): " in message
        assert words in message


def test_a_sequence_is_no_trip_count(tenon):
    loop_body = body(
        [node("Identity", "on", "still")], {"iteration": (np.int64, []), "on": (np.bool_, [])}, "still iteration"
    )
    nodes = [node("SequenceConstruct", "count", "list"), node("Loop", "list off", "y", body=loop_body)]
    model = untyped_model(nodes, {}, ["y"], {"count": np.int64(2), "off": np.bool_(False)})
    assert "its trip count must be a tensor" in tenon.refusal(model, {}, *INTERP)


# ---- What is valid, and must not take for ever


def test_a_norm_over_more_channels_than_there_are(tenon):
    x = random_floats(1, 2, 16, 16)
    (y,) = tenon.run(*mxnet(tenon, "LRN", x, nsize=HUGE, alpha=HUGE, beta=0.5, knorm=1), *INTERP, **SOON).values()
    np.testing.assert_allclose(y, x / np.sqrt(1 + (x * x).sum(1, keepdims=True)), rtol=1e-5)


def test_many_shifts_of_one_axis(tenon):
    shifts, axes = np.arange(1001) % 7 - 2, np.arange(1001) % 2 + 2
    got = tenon.run(*tensorflow(tenon, "Roll", PICTURE, shifts, axes), *INTERP, **SOON)
    assert_outputs_close(got, {"y": np.roll(PICTURE, shifts, axes)})


def filled(name, *shape):
    return [node("Constant", [], f"{name}_shape", value_ints=shape), node("ConstantOfShape", f"{name}_shape", name)]


COSTLY = {
    "DFT": [*filled("x", 1, 1, 1), node("Constant", [], "prime", value_int=32749), node("DFT", "x prime", "y")],
    "RoiAlign": [
        *filled("x", 1, 1, 1, 1),
        *filled("rois", 1, 4),
        *filled("zero", 1),
        node("Cast", "zero", "batches", to=TensorProto.INT64),
        node("RoiAlign", "x rois batches", "y", sampling_ratio=2**16, output_height=8),
    ],
    "NonMaxSuppression": [
        *filled("boxes", 1, 16384, 4),
        *filled("scores", 1, 1, 16384),
        node("Constant", [], "max_boxes", value_int=16384),
        node("NonMaxSuppression", "boxes scores max_boxes", "y"),
    ],
}


@pytest.mark.parametrize("op", COSTLY)
def test_a_costly_constant_is_left_for_run_time(tenon, op):
    model = tenon.save(untyped_model(COSTLY[op], {}, ["y"]))
    tenon.call("compile", model, "-o", "model.tenon", "--dump-code", "dump", **SOON)
    (folded,) = (tenon.folder / "dump").glob("*-fold.txt")
    assert {"DFT": "fourier", "RoiAlign": "align regions", "NonMaxSuppression": "suppress"}[op] in folded.read_text()


# ---- Values at the ends of their types


def test_a_mean_of_integers_does_not_wrap(tenon):
    small, words = np.full((2, 300), 200, np.uint8), np.full((2, 3), 2**30, np.int32)
    (got,) = tenon.run(*mxnet(tenon, "mean", small, axis=1), *INTERP).values()
    np.testing.assert_array_equal(got, small[:, 0], strict=True)
    assert_outputs_close(tenon.run(*onnx(tenon, "ReduceMean", words, np.int64([1])), *INTERP), {"y": words[:, :1]})


def test_a_nan_is_in_the_last_bucket(tenon):
    x, boundaries = np.float32([np.nan, -np.inf, 0, 1, np.inf]), np.float32([0, 0.5])
    listed = tf.field(1, tf.field(4, boundaries.tobytes()))
    for model in [
        tensorflow(tenon, "Bucketize", x, boundaries=listed),
        lite(tenon, "BUCKETIZE", x, boundaries=boundaries, to="int32"),
    ]:
        assert_outputs_close(tenon.run(*model, *INTERP), {"y": np.searchsorted(boundaries, x, "right").astype("int32")})


def test_a_magnitude_whose_square_overflows(tenon):
    model, x = tflite.Model(), np.float32([-3e30, 4e-30, 0])
    model.op("COMPLEX_ABS", model.op("CAST", model.input(x), to="complex64"), to="float32").name = "y"
    (tenon.folder / "model.tflite").write_bytes(model.bytes())
    np.testing.assert_array_equal(tenon.run("model.tflite", model.examples, *INTERP)["y"], abs(x))


def test_a_bitcast_between_widths(tenon):
    x = random_floats(3, 2)
    got = tenon.run(*tensorflow(tenon, "Bitcast", x, type=tf.dtype("uint8")), *INTERP)
    assert_outputs_close(got, {"y": x.view(np.uint8).reshape(3, 2, 4)})
    got = tenon.run(*tensorflow(tenon, "Bitcast", x, type=tf.dtype("float64")), *INTERP)
    np.testing.assert_array_equal(got["y"], x.view(np.float64)[:, 0], strict=True)
