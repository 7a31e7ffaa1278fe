"""Convolutions, dense layers, pools and resizing."""

import numpy as np
from random_model import QUANTIZED, case
from tflite_writer import RELU, RELU6, RELU_N1_TO_1, SAME, VALID, Tensor

WINDOWS = [
    {"padding": SAME, "stride_h": 1, "stride_w": 1},
    {"padding": SAME, "stride_h": 2, "stride_w": 3, "activation": RELU6},
    {"padding": VALID, "stride_h": 2, "stride_w": 1, "activation": RELU_N1_TO_1},
]
DILATED = {"padding": SAME, "stride_h": 1, "stride_w": 2, "dilation_h": 2, "dilation_w": 3, "activation": RELU}
KINDS = ["float32", "hybrid", *QUANTIZED]


def data_type(kind):
    return "float32" if kind == "hybrid" else kind


@case(*KINDS)
def convolutions(m, kind):
    x = m.data(data_type(kind), 2, 5, 6, 4)
    for window in [*WINDOWS, DILATED]:
        w = m.weights(kind, 3, 3, 2, 4, axis=0)
        m.op("CONV_2D", x, w, m.bias(x, w, 3), to=m.quantization(x.dtype, 6), **window)
    for multiplier, window in [(1, WINDOWS[1]), (2, WINDOWS[2]), (1, DILATED)]:
        w = m.weights(kind, 1, 2, 3, 4 * multiplier, axis=3)
        bias = m.bias(x, w, 4 * multiplier)
        m.op("DEPTHWISE_CONV_2D", x, w, bias, to=m.quantization(x.dtype), multiplier=multiplier, **window)
    if kind == "hybrid":
        return
    w = m.weights(kind, 6, 1, 1, 2)
    m.op("CONV_2D", x, w, m.bias(x, w, 6), to=m.quantization(x.dtype), **WINDOWS[1])
    if kind == "int8":
        w = m.weights(kind, 3, 1, 1, 4, axis=0)
        m.op("CONV_2D", x, w, m.bias(x, w, 3), to=m.quantization(kind, 0.01), **WINDOWS[1])  # a multiplier of about 1
        nibbles = m.add(Tensor("int4", ([0.05, 0.03], 0), (2, 2, 2, 4), data=m.array("uint8", 16)), "nibbles")
        m.op("CONV_2D", x, nibbles, m.bias(x, nibbles, 2), to=m.quantization(kind), **WINDOWS[2])


@case("float32", *QUANTIZED)
def transposed_convolutions(m, dtype):
    x = m.data(dtype, 1, 3, 2, 4)
    for size, (height, width), window in [
        ((3, 3), (6, 4), {"padding": SAME, "stride_h": 2, "stride_w": 2}),
        ((4, 2), (5, 6), {"padding": SAME, "stride_h": 2, "stride_w": 3, "activation": RELU}),
        ((3, 2), (8, 3), {"padding": VALID, "stride_h": 2, "stride_w": 1}),
    ]:
        w = m.weights(dtype, 2, *size, 4, axis=0)
        bias = [m.bias(x, w, 2)] if size != (3, 3) else []
        m.op("TRANSPOSE_CONV", [1, height, width, 2], w, x, *bias, to=m.quantization(dtype), **window)


@case()
def volumes(m):
    x, w = m.data("float32", 1, 3, 4, 3, 2), m.weights("float32", 2, 3, 2, 2, 3)
    strides = {"stride_d": 1, "stride_h": 2, "stride_w": 1}
    m.op("CONV_3D", x, w, m.bias(x, w, 3), padding=SAME, dilation_w=2, **strides)
    m.op("CONV_3D", x, w, padding=VALID, activation=RELU, **strides)
    w = m.weights("float32", 2, 3, 2, 1, 2)
    m.op("CONV_3D_TRANSPOSE", [1, 3, 8, 3, 1], w, x, m.bias(x, w, 1), to=x, padding=SAME, **strides)
    m.op("CONV_3D_TRANSPOSE", [1, 5, 9, 4, 1], w, x, to=x, padding=VALID, dilation_d=2, **strides)


@case(*KINDS)
def products(m, kind):
    x = m.data(data_type(kind), 2, 3, 12)
    w = m.weights(kind, 7, 12)
    m.op("FULLY_CONNECTED", x, w, m.bias(x, w, 7), to=m.quantization(x.dtype, 5))
    m.op("FULLY_CONNECTED", x, w, None, to=m.quantization(x.dtype), keep_dims=True, activation=RELU, asymmetric=True)
    w = m.weights(kind, 5, 36, axis=0 if kind in ["int8", "int16"] else None)
    m.op("FULLY_CONNECTED", x, w, m.bias(x, w, 5), to=m.quantization(x.dtype, 9))
    if kind == "hybrid":
        old = m.constant(m.weights(kind, 4, 12).data.view(np.uint8), (0.004, 0))
        m.op("FULLY_CONNECTED", x, old, None)
        m.op("BATCH_MATMUL", x, m.weights(kind, 12, 4))
    elif kind != "uint8":
        m.op("BATCH_MATMUL", x, m.data(kind, 12, 4), to=m.quantization(kind, 20))
        m.op("BATCH_MATMUL", x, m.data(kind, 2, 1, 5, 12), to=m.quantization(kind, 20), adj_y=True)
        m.op("BATCH_MATMUL", x, m.data(kind, 2, 3, 2), to=m.quantization(kind, 10), adj_x=True)


@case("float32", *QUANTIZED)
def pools(m, dtype):
    x = m.data(dtype, 2, 5, 6, 3)
    for kind in ["MAX_POOL_2D", "AVERAGE_POOL_2D"] + ["L2_POOL_2D"] * (dtype == "float32"):
        for (height, width), window in zip([(2, 2), (3, 4), (3, 2)], WINDOWS, strict=True):
            m.op(kind, x, height=height, width=width, **window)
        m.op(kind, x, height=5, width=6, padding=VALID, stride_h=5, stride_w=6)


@case("float32", *QUANTIZED)
def resizing(m, dtype):
    x, long = m.data(dtype, 1, 3, 4, 2), m.data(dtype, 1, 1, 26, 1)
    for mode in [{}, {"align_corners": True}, {"half_pixels": True}]:
        for kind in ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]:
            for size in [[6, 4], [5, 7], [1, 3]]:
                m.op(kind, x, size, **mode)
        m.op("RESIZE_NEAREST_NEIGHBOR", long, [1, 22], **mode)  # a position that float32 rounds to under a whole one
    m.op("RESIZE_NEAREST_NEIGHBOR", x, [5, 7], align_corners=True, half_pixels=True)
    m.op("RESIZE_BILINEAR", x, m.input(np.int32([4, 3])), half_pixels=True)


@case("float32", "int8")
def any_size(m, dtype):
    x = m.input(m.array(dtype, 3, 7, 6, 2), m.quantization(dtype)[1], signature=[-1, -1, -1, 2])
    x.shape = (1, 1, 1, 2)
    w = m.weights(dtype, 4, 3, 3, 2, axis=0)
    y = m.op("CONV_2D", x, w, m.bias(x, w, 4), to=m.quantization(dtype, 6), **WINDOWS[1])
    y = m.op("AVERAGE_POOL_2D", y, height=2, width=2, **WINDOWS[0])
    shape = m.op("SHAPE", x, to="int32", output_type=2)
    for kind in ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]:
        m.op(kind, y, m.op("STRIDED_SLICE", shape, [1], [3], [1]), half_pixels=True)
    batch = m.op("STRIDED_SLICE", shape, [0], [1], [1], shrink=1)
    m.op("RESHAPE", y, m.op("PACK", batch, -1, count=2))
    w = m.weights(dtype, 3, 4)
    y = m.op("FULLY_CONNECTED", m.op("MEAN", y, [1, 2], to=m.quantization(dtype)), w, None, to=m.quantization(dtype))
    m.op("SOFTMAX", y, to=(dtype, x.quantization and (2**-8, -128)), beta=1.0)
