"""Quantized TFLite operators whose scales are far apart, as when a range calibrates to nothing.

TFLite's own kernels overflow or abort on these, so the expected values are the real function's, rounded and saturated.
"""

import numpy as np
import pytest
from opencl import needs_opencl
from tflite_writer import VALID, Model

from boards import needs_arm_tools

USUAL = 0.05
OPERATORS = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "PRELU": lambda a, b: np.where(a < 0, a * b, a),
}
FUNCTIONS = {
    "ABS": ({}, np.abs),
    "QUANTIZE": ({}, lambda x: x),
    "RELU": ({}, lambda x: np.maximum(x, 0)),
    "LEAKY_RELU": ({"alpha": 0.5}, lambda x: np.maximum(x, x / 2)),
}


def quantized(m, steps, scale):
    """An input, and the values that it stands for."""
    zero_point = 3 if steps.dtype == np.int8 else 0
    return m.input(steps + steps.dtype.type(zero_point), (scale, zero_point)), steps * float(np.float32(scale))


def every_operator(dtype, input_scale, output_scale):
    """A model, and the steps from the zero point that each of its outputs should have."""
    m, want = Model(), []
    big = 100 if dtype == "int8" else 3000
    first = np.array([[0, 1, -1, 2], [big, -big, 7, -20], [0, 0, 0, 0]], dtype)
    a, x = quantized(m, first, input_scale)
    b, y = quantized(m, np.array([[5, 1, 3, -2], [big, big, -9, 4], [1, -1, 2, big]], dtype), input_scale)

    def add(kind, inputs, reals, **options):
        m.op(kind, *inputs, to=(dtype, (output_scale, 0)), **options)
        want.append(reals / float(np.float32(output_scale)))

    for kind, function in OPERATORS.items():
        add(kind, [a, b], function(x, y))
    even, z = quantized(m, first // 2 * 2, input_scale)  # TFLite drops the last bit of int16 before it squares
    two, offset = quantized(m, np.array([2], dtype), input_scale)
    add("SQUARED_DIFFERENCE", [even, two], (z - offset) ** 2)
    for kind, (options, function) in FUNCTIONS.items():
        add(kind, [a], function(x), **options)
    add("SUM", [a, [1]], x.sum(1))
    add("MEAN", [a, [1]], x.mean(1))
    add("CONCATENATION", [a, b], np.vstack([x, y]))
    add("BATCH_MATMUL", [a, b], x @ y.T, adj_y=True)
    w, scales = np.int8([[1, -2, 3, 4], [127, 5, 0, -127]]), np.float32([0.5, 1e-9])
    bias = np.zeros(2, np.int32 if dtype == "int8" else np.int64)
    add("FULLY_CONNECTED", [a, m.constant(w, (0.5, 0)), bias], x @ w.T * 0.5)
    pixels, _ = quantized(m, first[None, None], input_scale)
    filters = m.constant(w[:, None, None], (scales, 0))
    add("CONV_2D", [pixels, filters, bias], (x @ w.T * scales)[None, None], padding=VALID, stride_w=1, stride_h=1)
    if dtype == "int8":
        add("HARD_SWISH", [a], x * np.clip(x + 3, 0, 6) / 6)
        add("ELU", [a], np.where(x > 0, x, np.expm1(np.minimum(x, 0))))
        add("RSQRT", [quantized(m, np.abs(first) + 1, input_scale)[0]], (np.abs(x) + input_scale) ** -0.5)
    return m, want


def check(tenon, m, want, *options):
    (tenon.folder / "model.tflite").write_bytes(m.bytes())
    for (name, got), steps in zip(tenon.run("model.tflite", m.examples, *options).items(), want, strict=True):
        limits = (0, 1) if got.dtype == bool else (np.iinfo(got.dtype).min, np.iinfo(got.dtype).max)
        # The fixed-point multiplier of int16 sums has 15 bits, which is a step at the largest.
        slack = 0 if got.dtype == bool else got.dtype.itemsize
        np.testing.assert_allclose(got, np.clip(np.float64(steps), *limits), rtol=0, atol=slack, err_msg=name)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("output_scale", [1e-40, 1e-33, 1e-12, 1e-9, 1e-7, 1e-5, 1e-3, 1e4, 1e12, 1e30])
def test_any_output_scale(tenon, dtype, output_scale):
    check(tenon, *every_operator(dtype, USUAL, output_scale), "--target", "interp")


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("input_scale", [1e-33, 1e-9, 1e3, 1e9, 1e30])
def test_any_input_scale(tenon, dtype, input_scale):
    check(tenon, *every_operator(dtype, input_scale, USUAL), "--target", "interp")


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(
    "options",
    [
        (),
        pytest.param(("--target", "opencl"), marks=[needs_opencl, pytest.mark.full]),
        pytest.param(("--board", "mps2-an386"), marks=[needs_arm_tools, pytest.mark.full]),
        pytest.param(("--board", "mps3-an547"), marks=[needs_arm_tools, pytest.mark.full]),
    ],
)
def test_compiled_code_saturates(tenon, dtype, options):
    check(tenon, *every_operator(dtype, USUAL, 1e-33), *options)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("scale", [1e-33, 1e-10, 6.0, 1e6, 1e30])
def test_operators_whose_output_scale_is_fixed(tenon, dtype, scale):
    m = Model()
    a, x = quantized(m, np.array([[0, 1, -1, 2], [100, -100, 7, 100]], dtype), scale)
    b, y = quantized(m, np.array([[0, 2, -2, 1], [99, -99, 8, 100]], dtype), scale)
    unit, lowest = (256, -128) if dtype == "int8" else (32768, 0)
    m.op("SOFTMAX", a, to=(dtype, (1 / unit, lowest)), beta=1.0)
    m.op("LOGISTIC", a, to=(dtype, (1 / unit, lowest)))
    m.op("LESS", a, b, to="bool")
    gaps = x - x.max(1, keepdims=True)
    powers = np.maximum(np.exp(gaps), 0 if dtype == "int8" else 2 / unit)  # where TFLite's table for int16 ends
    totals = powers.sum(1, keepdims=True)
    want = [powers / totals * unit + lowest, (np.tanh(x / 2) + 1) / 2 * unit + lowest, x < y]
    if dtype == "int8":
        m.op("LOG_SOFTMAX", a, to=(dtype, (1 / 16, 127)))
        want.append((gaps - np.log(totals)) * 16 + 127)
    check(tenon, m, want, "--target", "interp")
