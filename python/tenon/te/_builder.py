"""tenon/te.h, declared for ctypes, and the builder that Python's values are recorded in."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
import weakref
from ctypes import POINTER, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from types import FrameType
from typing import Any

import numpy as np

from .. import _c, _tensors
from .._c import _QUICK, _SLOW, _fallible, _function, _Handle, _NewHandle
from .._errors import ArgumentError
from .._tensors import TensorInfo

_create = _fallible(_QUICK, "te_create", _NewHandle)
_free = _function(_QUICK, "te_free", None, _Handle)
_check = _fallible(_QUICK, "te_check", _Handle)
_locate = _function(_QUICK, "te_locate", None, _Handle, c_char_p, c_int)
_int = _function(_QUICK, "te_int", c_int32, _Handle, c_int64)
_float = _function(_QUICK, "te_float", c_int32, _Handle, c_double)
_bool = _function(_QUICK, "te_bool", c_int32, _Handle, c_int)
_text = _function(_QUICK, "te_text", c_int32, _Handle, c_char_p)
_constant = _function(_QUICK, "te_constant", c_int32, _Handle, POINTER(_c.DLTensor))
_apply = _function(_QUICK, "te_apply", c_int32, _Handle, c_char_p, c_int, POINTER(c_int32))
_describe = _function(_QUICK, "te_describe", POINTER(_c.TensorInfo), _Handle, c_int32)
_serialize = _fallible(_SLOW, "te_serialize", _Handle, c_int32, POINTER(c_void_p), POINTER(c_size_t))
save = _fallible(_SLOW, "te_save", c_char_p, c_size_t, c_char_p)

# For each buffer of the loop builder that a value loads from, the time at which Python first asked for an element.
Loads = dict[object, int]

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class _Builder:
    """All the values that are alive share one, so any two can be combined. It is freed with the last of them."""

    def __init__(self) -> None:
        self.handle = c_void_p()
        _create(self.handle)
        weakref.finalize(self, _free, self.handle).atexit = False


_lock = threading.RLock()
_shared: weakref.WeakValueDictionary[str, _Builder] = weakref.WeakValueDictionary()


def users_line() -> tuple[str, int]:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, contextlib.__file__)):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno or 0


def _record(handle: c_void_p, value: Any) -> int:
    """Returns the builder's number for an argument."""
    if value is None:
        return 0
    if isinstance(value, Value):
        return value._number
    if isinstance(value, list | tuple | range):
        return _record_call(handle, "list", value)
    if isinstance(value, str):
        return int(_text(handle, _c.encode(value)))
    if isinstance(value, bool | np.bool_):
        return int(_bool(handle, bool(value)))
    if isinstance(value, int | np.integer):
        if not -(2**63) <= value < 2**63:
            raise ArgumentError(f"{value} does not fit in 64 bits; write it as a float")
        return int(_int(handle, int(value)))
    if isinstance(value, float | np.floating):
        return int(_float(handle, float(value)))
    if isinstance(value, np.ndarray) or hasattr(value, "__dlpack__"):
        array = _tensors.to_read("a constant", value)
        return int(_constant(handle, _tensors.describe("a constant", array)))
    raise TypeError(f"a tensor expression takes its own values, numbers and arrays, not a {type(value).__name__}")


def _record_call(handle: c_void_p, operation: str, arguments: Any) -> int:
    numbers = [_record(handle, argument) for argument in arguments]
    return int(_apply(handle, operation.encode(), len(numbers), (c_int32 * len(numbers))(*numbers)))


def _loads_in(arguments: Any) -> Loads:
    loads: Loads = {}
    for argument in arguments:
        found = argument._loads if isinstance(argument, Value) else {}
        for buffer, time in (_loads_in(argument) if isinstance(argument, list | tuple) else found).items():
            loads[buffer] = min(time, loads.get(buffer, time))
    return loads


class Value:
    """The result of one of the operations that tenon/te.h lists."""

    def __init__(self, operation: str, *arguments: Any) -> None:
        self._loaded = _loads_in(arguments)
        with _lock:
            self._builder = _shared["builder"] = _shared.get("builder") or _Builder()
            handle = self._builder.handle
            try:
                file, line = users_line()
                _locate(handle, os.fsencode(file), line)
                self._number: int = _record_call(handle, operation, arguments)
            finally:
                _check(handle)

    @property
    def _loads(self) -> Loads:
        return self._loaded

    def _info(self) -> TensorInfo | None:
        with _lock:
            info = _describe(self._builder.handle, self._number)
            _check(self._builder.handle)
            return _tensors.read_info(info[0]) if info else None

    def _serialize(self) -> bytes:
        data, size = c_void_p(), c_size_t()
        with _lock:
            _serialize(self._builder.handle, self._number, data, size)
            return ctypes.string_at(data, size.value)

    def __deepcopy__(self, _memo: object) -> Value:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("a part of a tensor expression cannot be pickled; pickle what te.function returns")
