"""Elementwise operators, conversions, reductions and norms."""

import numpy as np
from random_model import BYTES, QUANTIZED, case
from tflite_writer import RELU, RELU6, RELU_N1_TO_1, TYPES, Tensor, ints

COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
RELUS = ["RELU", "RELU6", "RELU_N1_TO_1"]


@case()
def unary_float32(m):
    x = m.input(np.float32([-7, -3, -2.5, -1.5, -0.5, -0.01, 0, 0.3, 0.5, 1.5, 2.5, 3, 6.5]))
    positive = m.input(np.float32([0.01, 0.5, 1, 2, 90]))
    for kind in [*RELUS, "RELU_0_TO_1", "ABS", "EXP", "FLOOR", "GELU", "HARD_SWISH"]:
        m.op(kind, x)
    for kind in ["LOGISTIC", "NEG", "SIGN", "SIN", "SQUARE", "TANH"]:
        m.op(kind, x)
    for kind in ["LOG", "RSQRT", "SQRT"]:
        m.op(kind, positive)
    m.op("GELU", x, approximate=True)
    m.op("LEAKY_RELU", x, alpha=0.2)
    m.op("BUCKETIZE", x, to="int32", boundaries=[-2.5, 0, 0.4, 3])
    m.op("FAKE_QUANT", x, min=-2.1, max=2.9, bits=5)


@case(*QUANTIZED)
def unary(m, dtype):
    for reach in [1.0, 9.0]:
        x = m.every_value(dtype, reach)
        step, zero_point = (2**-15, 0) if dtype == "int16" else (2**-8, int(np.iinfo(dtype).min))
        m.op("LOGISTIC", x, to=(dtype, (step, zero_point)))
        m.op("TANH", x, to=(dtype, (2**-15, 0) if dtype == "int16" else (2**-7, zero_point + 128)))
        m.op("LEAKY_RELU", x, to=m.quantization(dtype, reach), alpha=0.3)
        if dtype != "int16":
            m.op("HARD_SWISH", x, to=m.quantization(dtype, reach))
            m.op("GELU", x, to=m.quantization(dtype, reach), approximate=reach > 1)
    for kind in RELUS[:2] if dtype == "int16" else [*RELUS, "RELU_0_TO_1"]:
        m.op(kind, x, to=m.quantization(dtype, 7))
    m.op("RELU", x)
    if dtype != "uint8":
        m.op("ABS", x, to=m.quantization(dtype, 9))
        m.op("EXP", m.every_value(dtype), to=m.quantization(dtype, 20))
    if dtype == "int8":
        m.op("RSQRT", m.input(np.arange(-128, 128).astype(dtype), (0.02, -128)), to=m.quantization(dtype, 4))
    if dtype == "int16":
        powers_of_2 = m.input(m.array(dtype, 64), (2**-12, 0))
        m.op("LOGISTIC", powers_of_2, to=(dtype, (2**-15, 0)))
        m.op("TANH", powers_of_2, to=(dtype, (2**-15, 0)))


@case("float32", "int32", "int64")
def binary(m, dtype):
    a, b = m.data(dtype, 2, 3, 4), m.data(dtype, 3, 1)
    divisor = m.input(np.array([-3, 2, 7, -1], dtype))
    for kind, activation in [("ADD", 0), ("ADD", RELU6), ("SUB", RELU), ("MUL", 0), ("MUL", RELU_N1_TO_1)]:
        m.op(kind, a, b, activation=activation)
    for kind in ["MAXIMUM", "MINIMUM"]:
        m.op(kind, a, b)
    for kind in COMPARISONS:
        m.op(kind, a, b, to="bool")
    m.op("FLOOR_MOD", a, divisor)
    m.op("NEG", a)
    if dtype != "int64":
        m.op("DIV", a, divisor)
        m.op("FLOOR_DIV", a, divisor)
        m.op("SQUARED_DIFFERENCE", a, b)
        m.op("POW", a, np.array([0, 1, 2, 3], dtype))
        m.op("ADD_N", a, a, m.data(dtype, 2, 3, 4))
    if dtype == "float32":
        m.op("PRELU", a, b)
        values = np.float32([-np.inf, -2, -0.0, 0, 0.5, 2, np.inf])
        m.op("ATAN2", m.input(np.repeat(values, 7)), m.input(np.tile(values, 7)))
    if dtype == "int32":
        m.op("BITWISE_XOR", a, b)
        m.op("RIGHT_SHIFT", a, [-1, 0, 2, 40])
        m.op("ABS", a)
        m.op("SIGN", a)


@case(*QUANTIZED)
def binary_codes(m, dtype):
    a, b, row = m.data(dtype, 4, 24), m.data(dtype, 4, 24, reach=1), m.data(dtype, 24, reach=5)
    for kind in ["ADD", "SUB", "MUL"]:
        m.op(kind, a, b, to=m.quantization(dtype, 4))
        m.op(kind, a, row, to=m.quantization(dtype, 8), activation=RELU6)
    m.op("MAXIMUM", a, m.input(m.array(dtype, 24), a.quantization))
    if dtype == "int16":
        coarse, fine = m.input(m.array(dtype, 64), (2**-12, 0)), m.input(m.array(dtype, 64), (2**-15, 0))
        for kind in ["ADD", "SUB"]:
            m.op(kind, coarse, fine)
            m.op(kind, coarse, fine, pot_scale=False)
        return
    for kind in COMPARISONS:
        m.op(kind, a, row, to="bool")
    m.op("PRELU", a, m.constant(m.array(dtype, 24), m.quantization(dtype, 1)[1]), to=m.quantization(dtype))
    if dtype == "int8":
        m.op("SQUARED_DIFFERENCE", a, row, to=m.quantization(dtype, 40))
    else:
        divisors = m.array(dtype, 4, 24)
        divisors[divisors == 120] = 121
        m.op("DIV", a, m.input(divisors, (0.02, 120)), to=m.quantization(dtype))


@case()
def logic(m):
    p, q, x, y = m.data("bool", 3, 4), m.data("bool", 4), m.data("float32", 3, 4), m.data("float32", 3, 4)
    m.op("LOGICAL_AND", p, q)
    m.op("LOGICAL_OR", p, q)
    m.op("LOGICAL_NOT", p)
    m.op("EQUAL", p, q)
    m.op("SELECT", p, x, y, to=x)
    m.op("SELECT", m.input([True, False, True]), x, y, to=x)
    m.op("SELECT_V2", q, x, 1.5, to=x)
    m.op("REDUCE_ANY", p, [0])
    m.op("REDUCE_ALL", p, [1], keep_dims=True)
    m.op("WHERE", p, to="int64")
    m.op("WHERE", m.input(np.zeros((2, 2), bool)), to="int64")


@case()
def conversions(m):
    x = m.data("float32", 12)
    for dtype in ["int32", "int64", "bool", "int16"]:
        m.op("CAST", x, to=dtype)
    for dtype in ["uint8", "int64", "bool"]:
        m.op("CAST", m.input(m.array(dtype, 6)), to="float32")
    m.op("BITCAST", x, to="int32")
    m.op("BITCAST", m.data("int32", 3), to="uint8")
    m.op("BITCAST", m.input(m.array("int16", 3, 2)), to="uint32")
    ties = m.input(np.float32([*np.arange(-9, 10) / 4, 0.24999999, -0.24999999, 500, -500]))
    for dtype in QUANTIZED:
        m.op("QUANTIZE", ties, to=(dtype, (0.5, 0 if dtype == "int16" else 3)))
        m.op("QUANTIZE", x, to=m.quantization(dtype, 2))
        m.op("DEQUANTIZE", m.data(dtype, 12), to="float32")
    for source, target in [(a, b) for a in BYTES for b in BYTES] + [("int16", "int8"), ("int16", "int16")]:
        m.op("QUANTIZE", m.data(source, 48), to=m.quantization(target))
    m.op("QUANTIZE", m.input(m.array("uint8", 16), (0.1, 130)), to=("int8", (0.1, 2)))
    m.op("ADD", x, m.op("DEQUANTIZE", m.array("float16", 12), to="float32"))
    m.op("DEQUANTIZE", m.weights("int8", 2, 3, 4, axis=1), to="float32")


def sparse_level(size, starts=None, positions=None):
    if starts is None:
        return {1: ("i", size)}
    return {0: ("b", 1), 2: ("B", 1), 3: {0: ints(starts)}, 4: ("B", 3), 5: {0: np.uint8(positions)}}


@case()
def sparse_weights(m):
    x = m.data("float32", 4, 6)
    by_rows = {0: ints([0, 1]), 2: [sparse_level(4), sparse_level(6, [0, 2, 2, 3, 5], [0, 4, 5, 1, 2])]}
    levels = [sparse_level(2), sparse_level(2, [0, 2, 3], [0, 1, 1]), sparse_level(2), sparse_level(3)]
    by_blocks = {0: ints([0, 1, 2, 3]), 1: ints([0, 1]), 2: levels}
    for dtype, count, layout in [("float32", 5, by_rows), ("float32", 18, by_blocks), ("float16", 18, by_blocks)]:
        dense = m.op("DENSIFY", m.add(Tensor(dtype, None, (4, 6), "", m.array(dtype, count), {6: layout}), "sparse"))
        m.op("ADD", x, dense if dtype == "float32" else m.op("DEQUANTIZE", dense, to="float32"))


@case("float32", "int32", *QUANTIZED)
def reductions(m, dtype):
    x = m.data(dtype, 2, 5, 7, 6)
    for axes, keep in [([1, 2], True), ([1, 2], False), ([-1], False), ([0, 2, 0], True), ([0, 1, 2, 3], False)]:
        m.op("MEAN", x, axes, to=m.quantization(dtype, 1), keep_dims=keep)
    m.op("MEAN", x, [2, 1], keep_dims=True)
    if dtype not in ["int8", "int16"]:
        m.op("SUM", x, [1, 3], to=m.quantization(dtype, 30))
    m.op("REDUCE_MAX", x, [1, 2], keep_dims=True)
    m.op("REDUCE_MIN", x, [0, 3])
    tied = m.input(m.random.integers(0, 4, (3, 9)).astype(dtype), x.quantization)
    m.op("TOPK_V2", tied, 4, to=[tied, "int32"])
    if dtype != "int16":
        m.op("ARG_MAX", tied, [1], to="int32", output_type=TYPES.index("int32"))
        m.op("ARG_MIN", tied, [0], to="int64", output_type=TYPES.index("int64"))
    if dtype in QUANTIZED:
        return
    small = m.data(dtype, 4, 3)
    m.op("REDUCE_PROD", small, [1])
    m.op("UNIQUE", m.op("RESHAPE", tied, [-1]), to=[dtype, "int32"], output_type=TYPES.index("int32"))
    for kind in ["SUM", "PROD", "MAX", "MIN"]:
        m.op(f"UNSORTED_SEGMENT_{kind}", small, m.input(ints([1, -1, 0, 1])), 2)
    m.op("UNSORTED_SEGMENT_SUM", small, m.input(ints([3, -1, 0, 3])), 5)


@case("float32", *QUANTIZED)
def norms(m, dtype):
    low = 0 if dtype == "float32" else int(np.iinfo(dtype).min)
    shares = {"float32": None, "int16": (2**-15, 0)}.get(dtype, (2**-8, low))
    for shape, reach, beta in [((6, 10), 3, 1.0), ((2, 2, 33), 30, 1.0), ((4, 5), 2, 0.4), ((3, 1), 3, 1.0)]:
        x = m.data(dtype, *shape, reach=reach)
        m.op("SOFTMAX", x, to=(dtype, shares), beta=beta)
        if dtype != "int16":
            m.op("LOG_SOFTMAX", x, to=(dtype, shares and (1 / 16, low + 255)))
            m.op("L2_NORMALIZATION", x, to=(dtype, shares and (2**-7, low + 128)))
    if dtype == "int8":
        m.op("SOFTMAX", m.data(dtype, 4, 9), to=("int16", (2**-16, -32768)), beta=1.0)
    if dtype == "float32":
        m.op("L2_NORMALIZATION", m.input(np.zeros((1, 3), dtype)))


@case()
def without_reference(m):
    """The reference kernels lack most of these. Their SUM reads int8 as uint8, and their local response norm leaves out
    the last channel of each window."""
    m.uses_reference = False
    x = m.data("float32", 4, 3)
    for kind in ["CEIL", "COS", "ELU", "ROUND"]:
        m.op(kind, m.input(np.float32([-2.5, -1.5, -0.3, 0, 0.5, 1.5, 2.7])))
    m.op("ELU", m.every_value("int8"), to=m.quantization("int8"))
    for exclusive in [False, True]:
        m.op("CUMSUM", x, 0, exclusive=exclusive)
        m.op("CUMSUM", m.data("int32", 2, 5), -1, exclusive=exclusive, reverse=True)
    m.op("SEGMENT_SUM", x, m.input(ints([0, 0, 1, 2])))
    m.op("SUM", m.input(m.array("int8", 6, 3) // 2, (0.25, -7)), [1], to=("int8", (0.25, 11)))
    m.op("LOCAL_RESPONSE_NORMALIZATION", m.data("float32", 1, 2, 2, 7), radius=2, bias=1.5, alpha=0.3, beta=0.75)
