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
        node("QuantizeLinear", "x step zero", "codes"),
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
        "zero": np.uint8(3),
        "step": np.float32(1 / 128),
    }
    inputs = {"x": random_floats(1, 3, 9, 11), "q": rng.integers(0, 256, (1, 7, 5, 6), np.uint8)}
    outputs = ["pooled", "j", "mean", "sums", "depthwise_sums", "codes"]
    return make_model(nodes, inputs, outputs, constants), inputs
