"""Between NumPy's arrays, other frameworks' tensors and DLTensor. Whatever comes in is first seen as an array."""

import ctypes
import weakref
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _c
from ._errors import ArgumentError, UnsupportedError


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...


Array = NDArray[Any]
Tensor = ArrayLike | SupportsDLPack

_CPU = 1
_HOST_DEVICES = {_CPU, 3, 11}  # with the memory that CUDA and ROCm pin
_READ_ONLY, _IS_COPIED, _SUBBYTE_TYPE_PADDED = 1, 2, 4


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A size that is only known at run time is a str: its name or formula.

    The type is NumPy's name for it. Only a model file that does not give the type or the rank leaves them None.
    """

    name: str
    dtype: str | None
    shape: tuple[int | str, ...] | None


def _type_name(dtype: _c.DLDataType) -> str | None:
    name = _c.decode(_c.dtype_name(dtype))
    return None if name == "unknown" else name


def read_info(info: _c.TensorInfo) -> TensorInfo:
    shape = tuple(info.shape[i] if info.shape[i] >= 0 else _c.decode(info.dim_names[i]) for i in range(info.rank))
    return TensorInfo(_c.decode(info.name), _type_name(info.dtype), shape if info.rank >= 0 else None)


@cache
def numpy_type(name: str) -> np.dtype[Any]:
    if name == "bool" or hasattr(np, name):
        return np.dtype(name)
    try:
        scalar: type[np.generic] = getattr(import_module("ml_dtypes"), name)
    except (ImportError, AttributeError):
        raise UnsupportedError(f"NumPy has no {name} of its own; `pip install --upgrade ml_dtypes` adds it") from None
    return np.dtype(scalar)


@cache
def _dlpack_type(dtype: np.dtype[Any]) -> _c.DLDataType | None:
    """The library has the table of types, so this asks it about each possible DLPack type code."""
    candidates = (_c.DLDataType(code, bits, 1) for code in range(256) for bits in (8 * dtype.itemsize % 256, 4, 2))
    return next((candidate for candidate in candidates if _type_name(candidate) == dtype.name), None)


def describe(what: str, array: Array) -> _c.DLTensor:
    """Describes a dense array, which the caller must keep alive."""
    dtype = _dlpack_type(array.dtype)
    if dtype is None:
        raise ArgumentError(f"{what} is an array of {array.dtype}, but Tenon's tensors hold real numbers or bool")
    return _c.DLTensor(array.ctypes.data, _CPU, 0, array.ndim, dtype, (ctypes.c_int64 * array.ndim)(*array.shape))


class _Loan:
    """Foreign memory, as NumPy takes it. It is the base of every array that views the memory."""

    def __init__(self, tensor: _c.DLTensor, itemsize: int, *, read_only: bool = False, owner: object = None) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data + tensor.byte_offset, read_only),
            "typestr": f"u{itemsize}",
            "shape": tuple(tensor.shape[: tensor.ndim]),
            "strides": tuple(step * itemsize for step in tensor.strides[: tensor.ndim]) if tensor.strides else None,
        }


def adopt(managed: _c.DLManagedTensor, dtype: np.dtype[Any]) -> Array:
    """An array that frees the tensor when it and its views are gone."""
    loan = _Loan(managed.dl_tensor, dtype.itemsize)
    weakref.finalize(loan, managed.deleter, ctypes.addressof(managed)).atexit = False
    return np.asarray(loan).view(dtype)


def copy(tensor: _c.DLTensor) -> Array:
    """An array that does not depend on the tensor's memory."""
    dtype = numpy_type(_type_name(tensor.dtype))
    return np.asarray(_Loan(tensor, dtype.itemsize)).view(dtype).copy()


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open_capsule(what: str, capsule: object) -> tuple[_c.DLTensor, int]:
    """The tensor and its flags. The capsule is not marked as used, so it still frees the tensor when it goes."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _c.DLManagedTensor.from_address(_capsule_pointer(capsule, name)).dl_tensor, 0
    if name == b"dltensor_versioned":
        managed = _c.DLManagedTensorVersioned.from_address(_capsule_pointer(capsule, name))
        if managed.major == 1:
            return managed.dl_tensor, managed.flags
    raise ArgumentError(f"{what} did not export a tensor in DLPack 0.x or 1.x; convert it to a NumPy array")


def _from_dlpack(what: str, value: Any) -> Array:
    """Unlike numpy.from_dlpack, this knows the narrow types."""
    if value.__dlpack_device__()[0] not in _HOST_DEVICES:
        raise ArgumentError(f"{what} must be in CPU memory; copy it there first")
    try:
        capsule = value.__dlpack__(max_version=(1, 1))
    except TypeError:  # a framework from before DLPack 1.0
        capsule = value.__dlpack__()
    tensor, flags = _open_capsule(what, capsule)
    name = _type_name(tensor.dtype)
    if name is None:
        raise ArgumentError(f"{what} has a type that Tenon does not; convert it to the model's")
    if tensor.dtype.bits < 8 and not flags & _SUBBYTE_TYPE_PADDED:
        raise ArgumentError(f"{what} is packed {name}; unpack it to one value in each byte")
    dtype = numpy_type(name)
    if not tensor.data:  # an empty tensor may have no address
        return np.empty(tensor.shape[: tensor.ndim], dtype)
    loan = _Loan(tensor, dtype.itemsize, read_only=bool(flags & (_READ_ONLY | _IS_COPIED)), owner=capsule)
    return np.asarray(loan).view(dtype)


def _from_numbers(what: str, numbers: Any, type_name: str) -> Array:
    """Python's own numbers have no width, so they take the model's type, if that only rounds a float."""
    given = np.asarray(numbers)
    if given.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            array = given.astype(numpy_type(type_name))
        kept = np.isfinite(array) == np.isfinite(given) if "float" in type_name else array == given
        if np.all(kept):
            return array
    raise ArgumentError(f"{what} must be {type_name}, which cannot hold all of the values that were given")


def _view(what: str, value: Tensor) -> Array:
    if not isinstance(value, np.ndarray | np.generic) and hasattr(value, "__dlpack__"):
        return _from_dlpack(what, value)
    return np.asarray(value)


def _is_dense(array: Array) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative


def to_read(what: str, value: Tensor, type_name: str | None = None) -> Array:
    """The value as a dense array. That is its own memory, unless the layout or byte order is not the library's."""
    if type_name and type(value) in (bool, int, float, list, tuple):
        return _from_numbers(what, value, type_name)
    array = _view(what, value)
    return array if _is_dense(array) else np.array(array, array.dtype.newbyteorder("="), order="C")


def to_write(what: str, value: Tensor) -> Array:
    """The value's own memory, as a dense array."""
    if isinstance(value, np.ndarray) or hasattr(value, "__dlpack__"):
        array = _view(what, value)
        if _is_dense(array) and array.flags.writeable:
            return array
    raise ArgumentError(f"{what} can only be written to an array that is writable, contiguous and in native byte order")
