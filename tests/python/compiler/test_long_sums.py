"""Every reduction's error stays small at any length. NumPy gives the answers, in float64.

The terms are mostly equal, as in a blank page, so that rounding errors all lean one way."""

import numpy as np
import pytest
from helpers import make_model, node
from opencl import needs_opencl

from boards import run_export
from tenon import compile as compile_model

F, MILLION = np.float32, 1 << 20
full = pytest.mark.full


def page(*shape):
    x = np.full(shape, 0.7, F)
    x.ravel()[:: 1 + shape[-1] // 3 * 2] = 0.1
    return x


def normalized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def layer(op, x, function, constants=None, **attributes):
    return [node(op, ["x", *(constants or {})], "y", **attributes)], x, constants, function


def attention(keys=1 << 16):
    k, v = page(1, 4, keys), page(1, keys, 4)
    nodes = [node("MatMul", "x k", "s"), node("Softmax", "s", "p"), node("MatMul", "p v", "y")]
    return nodes, page(1, 5, 4), {"k": k, "v": v}, lambda x: softmax(x @ k) @ v


def scatter():
    nodes = [node("ScatterElements", "zeros places x", "y", reduction="add")]
    return nodes, page(MILLION), {"zeros": F([0, 0]), "places": np.zeros(MILLION, np.int64)}, lambda x: [x.sum(), 0]


def matmul(rows, depth, columns):
    w = page(depth, columns)
    return layer("MatMul", page(rows, depth), lambda x: x @ w, {"w": w})


def window(op, channels, size, function, **options):
    return layer(op, page(1, channels, size, size), function, kernel_shape=[size, size], **options)


# Each makes the nodes, the input, the constants, and the function that they compute.
LAYERS = {
    "sum": lambda: layer("ReduceSum", page(16 * MILLION), np.sum, keepdims=0),
    "sum_of_columns": lambda: layer("ReduceSum", page(MILLION // 2, 19), lambda x: x.sum(0, keepdims=True), {"a": [0]}),
    "sum_of_short_runs": lambda: layer(
        "ReduceSum", page(MILLION // 2, 2, 5), lambda x: x.sum((0, 2)), {"a": [0, 2]}, keepdims=0
    ),
    "product": lambda: layer("ReduceProd", np.full(4 * MILLION, 1 + 2**-23, F), np.prod, keepdims=0),
    "instance_norm": lambda: layer(
        "InstanceNormalization",
        page(1, 2, 999, 1001),
        lambda x: normalized(x, (2, 3)),
        {"g": F([1, 1]), "b": F([0, 0])},
    ),
    "softmax": lambda: layer("Softmax", page(1, 8 * MILLION), softmax),
    "running_sum": lambda: layer("CumSum", page(2, 2 * MILLION), lambda x: x.cumsum(1), {"axis": 1}),
    "running_product": lambda: layer("CumProd", np.full(MILLION, 1 + 2**-23, F), np.cumprod, {"axis": 0}),
    "exclusive_running_sum": lambda: layer("CumSum", page(MILLION), lambda x: x.cumsum() - x, {"axis": 0}, exclusive=1),
    "matmul": lambda: matmul(9, 50003, 9),
    "matmul_of_one_row": lambda: matmul(1, 100000, 4),
    "matmul_in_slices": lambda: matmul(40, 1 << 16, 8),
    "pool": lambda: window("AveragePool", 3, 700, lambda x: x.mean((2, 3), keepdims=True)),
    "depthwise": lambda: window(
        "Conv",
        3,
        600,
        lambda x: x.sum((2, 3), keepdims=True) / 2,
        group=3,
        constants={"w": np.full((3, 1, 600, 600), 0.5, F)},
    ),
    "attention": attention,
    "scatter": scatter,
}


def assert_accurate(got, x, function):
    want = np.asarray(function(x.astype(np.float64)))
    np.testing.assert_allclose(got, want, rtol=0, atol=3e-5 * abs(want).max())


def cases(target, is_open, quick=()):
    marks = [needs_opencl] * (target == "opencl")
    return [pytest.param(name, target, is_open, marks=marks + [full] * (name not in quick)) for name in LAYERS]


@pytest.mark.parametrize(
    ("name", "target", "is_open"),
    cases("cpu", False, LAYERS) + cases("cpu", True) + cases("opencl", False, ["sum"]) + cases("opencl", True),
)
def test_long_reductions(tenon, name, target, is_open):
    nodes, x, constants, function = LAYERS[name]()
    shape = [None if is_open and size > 1000 else size for size in x.shape]
    model = make_model(nodes, {"x": (F, shape)}, {"y": (F, None)}, constants, opset=26)
    assert_accurate(compile_model(tenon.save(model), target).run({"x": x})["y"], x, function)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[full] * (name != "instance_norm")) for name in LAYERS])
def test_long_reductions_in_exported_code(tenon, name):
    nodes, x, constants, function = LAYERS[name]()
    model = tenon.save(make_model(nodes, {"x": x}, {"y": (F, None)}, constants, opset=26))
    assert_accurate(run_export(tenon, model, {"x": x}, {"y": F(function(x))})["y"], x, function)


@pytest.mark.parametrize("target", ["cpu", "interp"])
def test_infinities_and_nan_pass_through_the_blocks(tenon, target):
    x = np.ones((4, 5000), F)
    x[0, 7], x[1, 7], x[2, 7], x[2, 4000], x[3] = np.inf, np.nan, np.inf, -np.inf, 3e36
    nodes = [node("ReduceSum", "x axes", "y", keepdims=0), node("CumSum", "x axis", "z")]
    got = tenon.run(make_model(nodes, {"x": x}, ["y", "z"], {"axes": [1], "axis": 1}), {"x": x}, "--target", target)
    np.testing.assert_array_equal(got["y"], [np.inf, np.nan, np.nan, np.inf])
    np.testing.assert_array_equal(got["z"][:, -1], got["y"])
