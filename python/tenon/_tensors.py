"""Between NumPy's arrays, other frameworks' tensors and DLTensor. Whatever comes in is first seen as an array."""

import ctypes
import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _c
from ._errors import ArgumentError, UnsupportedError, from_status


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...


Array = NDArray[Any]
Tensor = ArrayLike | SupportsDLPack

_CPU = 1
_DEFAULT_STREAM = 1  # CUDA and DLPack both call it the legacy one. Frameworks give it the number 0.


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


def type_code(what: str, dtype: np.dtype[Any]) -> tuple[int, int]:
    """DLPack's code and bits."""
    found = _dlpack_type(dtype)
    if found is None:
        raise ArgumentError(f"{what} is an array of {dtype}, but Tenon's tensors hold real numbers or bool")
    return found.code, found.bits


def describe(what: str, array: Array) -> _c.DLTensor:
    """Describes a dense array, which the caller must keep alive."""
    dtype = _c.DLDataType(*type_code(what, array.dtype), 1)
    return _c.DLTensor(array.ctypes.data, _CPU, 0, array.ndim, dtype, (ctypes.c_int64 * array.ndim)(*array.shape))


def copy(tensor: _c.DLTensor) -> Array:
    """An array that does not depend on the memory of the tensor, which must be dense."""
    return _c.native.copy(ctypes.addressof(tensor))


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
        return _c.native.from_dlpack(what, value)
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


def stream_number(stream: Any) -> int:
    """Returns the handle of a CUDA stream, which is given as that or as PyTorch's, CuPy's or cuda.core's object."""
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    number = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(number, int) or isinstance(number, bool) or not 0 <= number < 2**64:
        raise ArgumentError(f"stream must be a CUDA stream of PyTorch or CuPy, or the handle of one, not {stream!r}")
    return number or _DEFAULT_STREAM


def current_stream(tensor: SupportsDLPack) -> int:
    """Returns the stream that a CUDA tensor's framework is working on. DLPack itself has no way to ask."""
    frameworks = {kind.__module__.partition(".")[0] for kind in type(tensor).__mro__}
    if "torch" in frameworks:
        return stream_number(sys.modules["torch"].cuda.current_stream(tensor.__dlpack_device__()[1]))
    if "cupy" in frameworks:
        return stream_number(sys.modules["cupy"].cuda.get_current_stream(tensor.__dlpack_device__()[1]))
    return _DEFAULT_STREAM


_c.native.link(
    _c.LIBRARY_HANDLE,
    {"ndarray": np.ndarray, "generic": np.generic, "asarray": np.asarray, "empty": np.empty}
    | {
        function.__name__: function
        for function in (from_status, numpy_type, type_code, to_read, to_write, current_stream)
    },
)
