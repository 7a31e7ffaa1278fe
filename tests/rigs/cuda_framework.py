"""Uses Tenon as PyTorch would, with tensors and streams of the CUDA stand-in. It prints "right" if all is.

    cuda_framework.py MODEL

The model computes y = 2 x and z = -x, for float32 [4, 40].
"""

import ctypes
import gc
import os
import sys
import types
from contextlib import contextmanager

import numpy as np
import pytest

import tenon

model = tenon.compile(sys.argv[1], "cuda -timed=0")
cuda = ctypes.CDLL(os.environ["TENON_CUDA_LIBRARY"])
get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
X = np.arange(160, dtype=np.float32).reshape(4, 40)


class DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int * 2),
        ("rank", ctypes.c_int),
        ("dtype", ctypes.c_uint8 * 4),
    ]
    _fields_ += [("shape", ctypes.POINTER(ctypes.c_int64)), ("strides", ctypes.POINTER(ctypes.c_int64))]


@contextmanager
def in_context():
    context = ctypes.c_void_p()
    assert not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) | cuda.cuCtxPushCurrent_v2(context)
    yield
    cuda.cuCtxPopCurrent_v2(ctypes.byref(context))


def new_stream():
    handle = ctypes.c_void_p()
    with in_context():
        cuda.cuStreamCreate(ctypes.byref(handle), 1)
    return types.SimpleNamespace(cuda_stream=handle.value)


def memory_at(address):
    """The stand-in's device memory is the process's own."""
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), X.shape)


class Tensor:
    """Its values arrive only when its stream is waited for, and its exporter orders nothing."""

    __module__ = "torch"

    def __init__(self, values, stream):
        self.values, address = values, ctypes.c_void_p()
        with in_context():
            cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(X.nbytes))
            cuda.cuMemcpyHtoDAsync_v2(
                address, values.ctypes, ctypes.c_size_t(X.nbytes), ctypes.c_void_p(stream.cuda_stream or 1)
            )
        self.array = memory_at(address)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        self.asked_for = stream
        capsule = self.array.__dlpack__()
        DLTensor.from_address(get_pointer(capsule, b"dltensor")).device[0] = 2
        return capsule


def shared(tensor):
    capsule = tensor.__dlpack__(stream=1, max_version=(1, 0))
    view = DLTensor.from_address(get_pointer(capsule, b"dltensor_versioned") + 32)
    assert (list(view.device), view.shape[:2], view.strides[:2], list(view.dtype)) == (
        [2, 0],
        [4, 40],
        [40, 1],
        [2, 32, 1, 0],
    )
    return capsule, memory_at(view.data)


current, other, default = new_stream(), new_stream(), types.SimpleNamespace(cuda_stream=0)
sys.modules["torch"] = types.SimpleNamespace(cuda=types.SimpleNamespace(current_stream=lambda _: current))

held = []
for i in range(5):
    x = Tensor(X + i, current)
    held.append(shared(model.run({"x": x})["y"]))
    assert x.asked_for == current.cuda_stream
    gc.collect()
for i, (_, y) in enumerate(held):
    np.testing.assert_array_equal(y, 2 * (X + i))

for stream in other, default:
    x, y = Tensor(X, stream), Tensor(0 * X, stream)
    outputs = model.run({"x": x}, out={"y": y}, stream=stream)
    assert outputs["y"] is y
    assert x.asked_for == (stream.cuda_stream or 1)
    np.testing.assert_array_equal(y.array, 2 * X)
    np.testing.assert_array_equal(shared(outputs["z"])[1], -X)

with open(os.environ["RIG_LOG"]) as log:
    assert f"read {X.nbytes}\n" not in list(log)
np.testing.assert_array_equal(model.run({"x": X})["y"], 2 * X, strict=True)

x.array = x.array.reshape(40, 4).T
with pytest.raises(tenon.ArgumentError, match=r"input 'x': a CUDA tensor must be dense.*contiguous copy"):
    model.run({"x": x})
with pytest.raises(tenon.ArgumentError, match="stream must be a CUDA stream"):
    model.run({"x": X}, stream="fast")
with pytest.raises(tenon.ArgumentError, match=r'must be in CPU memory.*compiled for "cuda"'):
    tenon.compile(sys.argv[1], "interp").run({"x": x})
with pytest.raises(BufferError, match="byte of its own"):
    model.device.zeros([3], "int4").__dlpack__()
print("right")
