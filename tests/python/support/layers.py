"""A small model that reaches every kernel template, for the tests of each processor and device."""

import numpy as np
from helpers import make_model, node, random_floats


def every_template():
    """The model and its inputs. The integer layers are exact, with operands whose products would saturate int16."""
    rng = np.random.default_rng(5)
    nodes = [
        node("Conv", "x w1 b1", "a", pads=[1, 1, 1, 1]),
        node("Relu", "a", "b"),
        node("Conv", "b w2", "c", group=20, pads=[1, 1, 1, 1], strides=[2, 2]),
        node("Tanh", "c", "d"),
        node("MaxPool", "d", "pooled", kernel_shape=[2, 2]),
        node("Reshape", "d rows", "e"),
        node("LayerNormalization", "e gain", "f"),
        node("Transpose", "f", "keys", perm=[0, 2, 1]),
        node("MatMul", "f keys", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights e", "g"),
        node("MatMul", "g w3", "h"),
        node("Erf", "h", "i"),
        node("Exp", "i", "j"),
        node("ReduceMean", "j last", "mean"),
        node("ConvInteger", "q k1 zero", "sums", pads=[1, 1, 1, 1]),
        node("ConvInteger", "q k2 zero", "depthwise_sums", group=7),
        node("ConvInteger", "q k3 zero", "signed_sums", pads=[1, 0, 2, 1]),
        node("MatMulInteger", "q k4 zero", "dense_sums"),
        node("QuantizeLinear", "x step zero", "quantized"),
    ]
    constants = {
        "w1": random_floats(20, 3, 3, 3, seed=1) / 5,
        "b1": random_floats(20, seed=2),
        "w2": random_floats(20, 1, 3, 3, seed=3) / 3,
        "w3": random_floats(30, 37, seed=4) / 5,
        "gain": random_floats(30, seed=5) / 2,
        "rows": np.array([1, 20, 30]),
        "last": np.array([-1]),
        "k1": rng.integers(0, 256, (19, 7, 3, 3), np.uint8),
        "k2": rng.integers(0, 256, (7, 1, 3, 3), np.uint8),
        "k3": rng.integers(-64, 64, (9, 7, 2, 3), np.int8),  # ONNX Runtime saturates with larger ones
        "k4": rng.integers(-64, 64, (6, 5), np.int8),
        "zero": np.uint8(3),
        "step": np.float32(1 / 128),
    }
    inputs = {"x": random_floats(1, 3, 9, 11), "q": rng.integers(0, 256, (1, 7, 5, 6), np.uint8)}
    outputs = ["pooled", "j", "mean", "sums", "depthwise_sums", "signed_sums", "dense_sums", "quantized"]
    return make_model(nodes, inputs, outputs, constants), inputs


def random_boxes(*shape, seed=0):
    corners = np.random.default_rng(seed).uniform(0, 10, (*shape, 2)).astype(np.float32)
    return np.concatenate([corners, corners + 2 + abs(random_floats(*shape, 2, seed=seed))], -1)


def every_list_operator(length):
    """Scans, sorts and the like, on lists of this length. The scores have many ties."""
    nodes = [
        node("CumSum", "counts axis", "totals", reverse=1, exclusive=1),
        node("TopK", "scores few", "best where_best"),
        node("TopK", "counts all", "sorted where_sorted", largest=0),
        node("NonZero", "counts", "nonzero"),
        node("NonMaxSuppression", "boxes scores max_boxes overlap threshold", "kept"),
        node("ScatterElements", "counts where_sorted sorted", "scattered", axis=1, reduction="add"),
        node("Softmax", "scores", "shares"),
        node("ReduceMax", "boxes axis_list", "extent"),
    ]
    constants = {
        "axis": np.int64(1),
        "axis_list": np.array([1]),
        "few": np.array([min(length, 7)]),
        "all": np.array([length]),
        "max_boxes": np.array([45]),
        "overlap": np.float32([0.4]),
        "threshold": np.float32([-0.5]),
    }
    inputs = {
        "counts": np.random.default_rng(1).integers(0, 3, (2, length), np.int32),
        "scores": random_floats(1, 2, length).round(1),
        "boxes": random_boxes(1, length),
    }
    outputs = ["totals", "best", "where_best", "where_sorted", "nonzero", "kept", "scattered", "shares", "extent"]
    return make_model(nodes, inputs, outputs, constants), inputs
