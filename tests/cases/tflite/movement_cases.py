"""Operators that move elements."""

import numpy as np
from random_model import case
from tflite_writer import TYPES, ints


@case("float32", "int8")
def shapes(m, dtype):
    x, thin = m.data(dtype, 2, 3, 4), m.data(dtype, 1, 3, 1, 2)
    m.op("RESHAPE", x, [4, -1])
    m.op("RESHAPE", x, new_shape=[-1, 2, 2])
    m.op("RESHAPE", x, m.input(ints([6, 4])))
    m.op("RESHAPE", m.data(dtype, 1, 1), new_shape=[0])
    m.op("SQUEEZE", thin)
    m.op("SQUEEZE", thin, axes=[-2])
    m.op("EXPAND_DIMS", x, -1)
    m.op("TRANSPOSE", x, [2, 0, 1])
    m.op("SHAPE", x, to="int64", output_type=TYPES.index("int64"))
    m.op("RANK", x, to="int32")
    m.op("CONCATENATION", x, m.input(m.array(dtype, 2, 1, 4), x.quantization), x, axis=-2)
    m.op("PACK", x, x, count=2, axis=-1)
    m.op("UNPACK", x, to=[x] * 3, count=3, axis=1)
    m.op("SPLIT", 2, x, to=[x] * 2, count=2)
    m.op("SPLIT_V", x, [1, -1, 0], -1, to=[x] * 3, count=3)
    m.op("TILE", thin, [2, 1, 3, 1])
    m.op("BROADCAST_TO", thin, [2, 3, 2, 2])
    picture = m.data(dtype, 1, 4, 2, 8)
    m.op("DEPTH_TO_SPACE", picture, block=2)
    m.op("SPACE_TO_DEPTH", picture, block=2)
    batches = m.op("SPACE_TO_BATCH_ND", m.data(dtype, 2, 3, 4, 1), [2, 3], [[1, 0], [0, 2]])
    m.op("BATCH_TO_SPACE_ND", batches, [2, 3], [[0, 1], [1, 0]])
    m.op("SPACE_TO_BATCH_ND", x, [2], [[0, 1]])


@case()
def making(m):
    m.op("FILL", [2, 3], m.data("float32"), to="float32")
    m.op("FILL", m.input(ints([3, 1])), 7)
    m.op("ZEROS_LIKE", m.data("int64", 2, 2))
    m.op("RANGE", 2, m.input(ints(11)), 3)
    m.op("RANGE", 1.5, -1.0, -0.75)
    m.op("BROADCAST_ARGS", m.input(ints([3, 1, 2])), [4, 1])
    m.op("ONE_HOT", m.input(ints([[0, 2], [-1, 5]])), 3, 2.5, -1.0, to="float32", axis=-1)
    m.op("ONE_HOT", m.input(ints([1, 0])), 3, 1, 0, axis=0)
    m.op("MATRIX_DIAG", m.data("float32", 2, 3))
    m.op("MATRIX_SET_DIAG", m.data("int32", 2, 2, 3), m.data("int32", 2, 2))
    m.op("SCATTER_ND", m.input(ints([[2], [0], [2]])), m.data("float32", 3, 2), [4, 2], to="float32")
    m.op("SPARSE_TO_DENSE", m.input(ints([[0, 1], [2, 0]])), [3, 2], m.data("float32", 2), -1.0, to="float32")
    m.op("SPARSE_TO_DENSE", m.input(ints([1, 3])), [5], [9, 8], 0)
    parts = [m.data("uint8", 2, 16), m.data("uint8", 1, 16, reach=1)]
    m.op("CONCATENATION", *parts, to=m.quantization("uint8"), axis=0)


@case("float32", "uint8")
def slices(m, dtype):
    x = m.data(dtype, 3, 4, 5)
    m.op("SLICE", x, [1, 0, 2], [2, -1, 1])
    m.op("SLICE", x, m.input(ints([0, 2, 1])), m.input(ints([1, 2, -1])))
    m.op("STRIDED_SLICE", x, [0, -1, 9], [2, -9, 0], [1, -2, -3])
    m.op("STRIDED_SLICE", x, [1, 1, 1], [2, 2, 2], [1, -1, 1], begin=1, end=2, shrink=4)
    m.op("STRIDED_SLICE", x, [0, 0, 1], [0, 0, 4], [1, 1, 2], ellipsis=1, new_axis=2)
    m.op("STRIDED_SLICE", x, [1, 1, 2], [2, 1, 2], [1, 1, 1], offset=True)
    m.op("STRIDED_SLICE", x, [2], [1], [1])
    small = m.data(dtype, 2, 3)
    m.op("PAD", small, [[1, 0], [2, 1]])
    m.op("PADV2", small, [[0, 1], [1, 0]], m.constant(m.array(dtype, 1), small.quantization))
    m.op("MIRROR_PAD", small, [[1, 1], [2, 0]])
    m.op("MIRROR_PAD", small, [[2, 1], [0, 3]], symmetric=True)
    m.op("REVERSE_V2", small, [1])
    m.op("REVERSE_SEQUENCE", x, m.input(ints([5, 1, 3])), time_axis=2, batch_axis=0)
    picks = m.input(ints([[2, 0], [1, 1], [0, 2]]))
    m.op("GATHER", small, picks, axis=-1)
    m.op("GATHER", x, 1, axis=1)
    m.op("GATHER", x, picks, axis=2, batch_dims=1)
    m.op("GATHER_ND", x, picks)
    m.op("EMBEDDING_LOOKUP", m.input(ints([1, 0, 1])), small, to=small)
    if dtype == "float32":
        m.op("DYNAMIC_UPDATE_SLICE", x, m.data(dtype, 1, 2, 3), m.input(ints([-1, 1, 4])))
        m.op("EMBEDDING_LOOKUP", m.input(ints([3, 0])), m.weights("int8", 4, 3), to=dtype)


@case()
def spectra(m):
    m.uses_reference = False  # they have no RFFT2D
    for shape, lengths in [((3, 1, 13), [1, 16]), ((2, 3, 9), [4, 8])]:
        spectrum = m.op("RFFT2D", m.data("float32", *shape), lengths, to="complex64")
        spectrum = m.op("RESHAPE", spectrum, [shape[0], -1])
        for kind in ["REAL", "IMAG", "COMPLEX_ABS", "CAST"]:
            m.op(kind, spectrum, to="float32")
    m.op("COMPLEX_ABS", m.op("CAST", m.input(np.float32([-2, 3])), to="complex64"), to="float32")
