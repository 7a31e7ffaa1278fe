"""The headers of include/tenon, declared for ctypes. libtenon holds the functions of them all.

Those that a run calls are left to `native`, the compiled extension.
"""

import ctypes
import operator
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint64,
    c_void_p,
)
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ._errors import ArgumentError, from_status

FilePath = str | os.PathLike[str]


class DLDataType(Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16))


class DLTensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("dtype", DLDataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class TensorInfo(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", DLDataType),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("dim_names", POINTER(c_char_p)),
    )


class OperatorUse(Structure):
    _fields_ = (("name", c_char_p), ("count", c_int), ("supported", c_int))


class ModelReport(Structure):
    _fields_ = (
        ("format", c_char_p),
        ("input_count", c_int),
        ("output_count", c_int),
        ("operator_count", c_int),
        ("inputs", POINTER(POINTER(TensorInfo))),
        ("outputs", POINTER(POINTER(TensorInfo))),
        ("operators", POINTER(OperatorUse)),
        ("parameters", c_int64),
        ("flops", c_double),
        ("problem", c_char_p),
        ("state_count", c_int),
        ("states", POINTER(POINTER(TensorInfo))),
        ("entry_count", c_int),
        ("entries", POINTER(c_char_p)),
    )


class StepInfo(Structure):
    _fields_ = (
        ("layers", c_char_p),
        ("kind", c_char_p),
        ("flops", c_double),
        ("device", c_char_p),
        ("reason", c_char_p),
    )


class LayerReport(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_char_p),
        ("dtype", c_char_p),
        ("reason", c_char_p),
        ("error", c_double),
        ("total_error", c_double),
    )


class Counters(Structure):
    _fields_ = (
        ("cycles", c_int64),
        ("gemm_cycles", c_int64),
        ("alu_cycles", c_int64),
        ("bytes_read", c_int64),
        ("bytes_written", c_int64),
    )


class DeviceInfo(Structure):
    _fields_ = (
        ("api", c_char_p),
        ("name", c_char_p),
        ("index", c_int),
        ("is_gpu", c_int),
        ("has_float64", c_int),
        ("memory_bytes", c_int64),
        ("largest_group", c_int),
        ("shared_bytes", c_int),
        ("compute_capability", c_int),
        ("units", c_int),
        ("unit_threads", c_int),
        ("unit_shared_bytes", c_int),
        ("subgroup_size", c_int),
        ("features", c_int),
        ("vendor_id", c_int64),
        ("max_allocation", c_int64),
    )


class DeviceTensorInfo(Structure):
    _fields_ = (
        ("device", c_void_p),
        ("dtype", DLDataType),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("bytes", c_size_t),
    )


TEMPORARY_PREFIX = "tenon-temporary-"  # The library removes what a killed process has left under this name.

KeepGoing = CFUNCTYPE(c_int, c_void_p)
ProgressObserver = CFUNCTYPE(None, c_void_p, c_char_p, c_int64, c_int64)
Notify = CFUNCTYPE(None, c_void_p, c_int, c_char_p)
OperatorVisitor = CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)
KeepWaiting = CFUNCTYPE(c_int, c_void_p, c_int)


class RemoteOptions(Structure):
    _fields_ = (
        ("key", c_char_p),
        ("secret_file", c_char_p),
        ("timeout_seconds", c_int),
        ("keep_waiting", KeepWaiting),
        ("user", c_void_p),
    )


class RemoteDevice(Structure):
    _fields_ = (("info", POINTER(DeviceInfo)), ("status", c_char_p), ("problem", c_char_p))


class RemoteInfo(Structure):
    _fields_ = (
        ("version", c_char_p),
        ("arch", c_char_p),
        ("features", c_char_p),
        ("cores", c_int),
        ("device_count", c_int),
        ("devices", POINTER(POINTER(RemoteDevice))),
    )


class BoardOptions(Structure):
    _fields_ = (("serial", c_char_p), ("flash", c_int), ("timeout_seconds", c_int))


class Footprint(Structure):
    _fields_ = (
        ("target", c_char_p),
        ("board", c_char_p),
        ("symbol_prefix", c_char_p),
        ("hash", c_char_p),
        ("measured_with", c_char_p),
        ("kernels", c_int),
        ("weight_bytes", c_int64),
        ("code_bytes", c_int64),
        ("ram_bytes", c_int64),
        ("stack_bytes", c_int64),
        ("board_flash_bytes", c_int64),
        ("board_ram_bytes", c_int64),
    )


class BoardReport(Structure):
    _fields_ = (
        ("footprint", POINTER(Footprint)),
        ("firmware_flash_bytes", c_int64),
        ("firmware_ram_bytes", c_int64),
        ("clock_hz", c_int64),
        ("nanoseconds", c_int64),
        ("instructions", c_int64),
        ("damaged_frames", c_int64),
    )


class NamedTensor(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("tensor", DLTensor),
    )


class ToolOptions(Structure):
    _fields_ = (
        ("inputs", POINTER(NamedTensor)),
        ("input_count", c_int),
        ("threads", c_int),
        ("device", POINTER(c_int)),
        ("seed", POINTER(c_uint64)),
        ("remote", c_void_p),
        ("remote_target", c_char_p),
        ("board", c_char_p),
        ("board_options", BoardOptions),
        ("progress", ProgressObserver),
        ("notify", Notify),
        ("keep_going", KeepGoing),
        ("user", c_void_p),
    )


class BenchReport(Structure):
    _fields_ = (
        ("target", c_char_p),
        ("runs", c_int),
        ("threads", c_int),
        ("median_ms", c_double),
        ("min_ms", c_double),
        ("max_ms", c_double),
        ("run_ms", POINTER(c_double)),
        ("counters", POINTER(Counters)),
        ("board", POINTER(BoardReport)),
    )


class KernelProfile(Structure):
    _fields_ = (
        ("info", POINTER(StepInfo)),
        ("launches", c_int64),
        ("median_ms", c_double),
        ("flops", c_double),
        ("instructions", c_int64),
        ("counters", POINTER(Counters)),
    )


class ProfileReport(Structure):
    _fields_ = (
        ("whole", POINTER(BenchReport)),
        ("kernel_count", c_int),
        ("kernels", POINTER(POINTER(KernelProfile))),
    )


class DumpReport(Structure):
    _fields_ = (
        ("tensor_count", c_int),
        ("tensors", POINTER(NamedTensor)),
    )


class LayerCheck(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("error", c_double),
        ("difference", c_char_p),
    )


class VerifyReport(Structure):
    _fields_ = (
        ("target", c_char_p),
        ("layer_count", c_int),
        ("layers", POINTER(POINTER(LayerCheck))),
    )


class TypeScore(Structure):
    _fields_ = (
        ("dtype", c_char_p),
        ("accuracy", c_double),
        ("agreement", c_double),
        ("error", c_double),
        ("largest_error", c_double),
        ("weight_bytes", c_int64),
    )


class CompareReport(Structure):
    _fields_ = (
        ("output", c_char_p),
        ("samples", c_int64),
        ("type_count", c_int),
        ("types", POINTER(POINTER(TypeScore))),
    )


class TunedKernel(Structure):
    _fields_ = (
        ("layers", c_char_p),
        ("kind", c_char_p),
        ("key", c_char_p),
        ("knobs", c_char_p),
        ("places", c_int),
        ("candidates", c_int),
        ("untuned_ms", c_double),
        ("tuned_ms", c_double),
    )


class TuneReport(Structure):
    _fields_ = (
        ("target", c_char_p),
        ("threads", c_int),
        ("candidates", c_int),
        ("kept", c_int),
        ("unconfirmed", c_int),
        ("untuned_ms", c_double),
        ("tuned_ms", c_double),
        ("kernel_count", c_int),
        ("kernels", POINTER(POINTER(TunedKernel))),
    )


class DeviceTensor(Structure):
    _fields_ = (("opaque", c_void_p),)


class _Error(Structure):
    _fields_ = (("status", c_int), ("message", c_char * 2044))


def _terminated(text: bytes) -> bytes:
    if b"\0" in text:
        raise ArgumentError(f"{text!r} has a null character, which no name or path can")
    return text


def encode(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"expected a str, not {text!r}")
    return _terminated(text.encode(errors="surrogateescape"))


def encode_path(path: FilePath) -> bytes:
    return _terminated(os.fsencode(path))


def sizes(shape: Sequence[int]) -> ctypes.Array[c_int64]:
    """A size that does not fit in 64 bits is clipped, so that the library refuses it. ctypes would wrap it around."""
    return (c_int64 * len(shape))(*(max(-(2**63), min(size, 2**63 - 1)) for size in shape))


def integer(number: int | None, default: int) -> int:
    """Clips a number to a C int, as `sizes` does."""
    return default if number is None else max(-(2**31), min(operator.index(number), 2**31 - 1))


def decode(text: bytes) -> str:
    """A model's names need not be UTF-8. Those that are not still encode to the bytes that they came from."""
    return text.decode(errors="surrogateescape")


def _find(name: str, preferred: Sequence[Path] = ()) -> Path:
    folders = sys.modules[__package__].__path__  # an editable installation has two
    for path in [*preferred, *(Path(folder, name) for folder in folders)]:
        if path.is_file():
            return path
    raise ImportError(
        f"the package has no {name}; install it with pip, or run make where Python's headers (python3-dev) are "
        f"installed and set TENON_LIBRARY to build/{_LIBRARY_NAME}"
    )


def _load_extension(library: Path) -> ModuleType:
    """A checkout's extension is built beside its library, and not into the package's folder."""
    name = "_native.abi3.so"
    spec = spec_from_file_location(f"{__package__}._native", _find(name, [library.with_name(name)]).absolute())
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_LIBRARY_NAME = "libtenon.dylib" if sys.platform == "darwin" else "libtenon.so"
_LIBRARY = os.environ.get("TENON_LIBRARY") or str(_find(_LIBRARY_NAME))

# A slow call releases the GIL. A quick one keeps it, since getting it back from a busy thread takes milliseconds.
_SLOW = ctypes.CDLL(_LIBRARY)
_QUICK = ctypes.PyDLL(_LIBRARY)
LIBRARY_HANDLE = _SLOW._handle

if TYPE_CHECKING:
    from . import _native

    native = _native
else:
    native = _load_extension(Path(_LIBRARY))


def _function(library: ctypes.CDLL, name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    function = library[f"tn_{name}"]
    function.restype = result
    function.argtypes = parameters
    return function


def _fallible(library: ctypes.CDLL, name: str, *parameters: Any) -> Callable[..., None]:
    """Supplies the last argument, a tn_error, and raises it."""
    function = _function(library, name, c_int, *parameters, POINTER(_Error))

    def call(*arguments: Any) -> None:
        error = _Error()
        if status := function(*arguments, error):
            raise from_status(status, error.message.decode(errors="backslashreplace"))

    return call


_Handle = c_void_p
_NewHandle = POINTER(c_void_p)
_Tensor = POINTER(DLTensor)

version = _function(_QUICK, "version", c_char_p)
dtype_name = _function(_QUICK, "dtype_name", c_char_p, DLDataType)

model_load = _fallible(_SLOW, "model_load", c_char_p, _NewHandle)
model_load_memory = _fallible(_SLOW, "model_load_memory", c_char_p, c_size_t, _NewHandle)
model_save = _fallible(_SLOW, "model_save", _Handle, c_char_p)
model_free = _function(_SLOW, "model_free", None, _Handle)
model_target = _function(_QUICK, "model_target", c_char_p, _Handle)
model_input_count = _function(_QUICK, "model_input_count", c_int, _Handle)
model_output_count = _function(_QUICK, "model_output_count", c_int, _Handle)
model_input = _function(_QUICK, "model_input", POINTER(TensorInfo), _Handle, c_int)
model_output = _function(_QUICK, "model_output", POINTER(TensorInfo), _Handle, c_int)
model_find_input = _function(_QUICK, "model_find_input", c_int, _Handle, c_char_p)
model_needs_input = _function(_QUICK, "model_needs_input", c_int, _Handle, c_int)
model_state_count = _function(_QUICK, "model_state_count", c_int, _Handle)
model_state = _function(_QUICK, "model_state", POINTER(TensorInfo), _Handle, c_int)
model_step_count = _function(_QUICK, "model_step_count", c_int, _Handle)
model_step = _function(_QUICK, "model_step", POINTER(StepInfo), _Handle, c_int)
model_name = _function(_QUICK, "model_name", c_char_p, _Handle)
model_entry_count = _function(_QUICK, "model_entry_count", c_int, _Handle)
model_entry_name = _function(_QUICK, "model_entry_name", c_char_p, _Handle, c_int)
model_entry = _fallible(_QUICK, "model_entry", _Handle, c_char_p, POINTER(c_void_p))
model_metadata = _function(_QUICK, "model_metadata", c_char_p, _Handle, c_char_p)
model_metadata_key = _function(_QUICK, "model_metadata_key", c_char_p, _Handle, c_int)
model_device_api = _function(_QUICK, "model_device_api", c_char_p, _Handle)

device_api = _function(_QUICK, "device_api", c_char_p, c_int)
find_devices = _function(_SLOW, "find_devices", c_int, c_char_p, POINTER(c_int), c_void_p)
device_open = _fallible(_SLOW, "device_open", c_char_p, c_int, _NewHandle)
device_describe = _function(_QUICK, "device_describe", POINTER(DeviceInfo), _Handle)
device_synchronize = _fallible(_SLOW, "device_synchronize", _Handle)
device_tensor_create = _fallible(
    _SLOW, "device_tensor_create", _Handle, DLDataType, c_int, POINTER(c_int64), POINTER(DeviceTensor)
)
device_tensor_free = _function(_SLOW, "device_tensor_free", None, DeviceTensor)
device_tensor_describe = _function(_QUICK, "device_tensor_describe", POINTER(DeviceTensorInfo), DeviceTensor)
device_tensor_write = _fallible(_SLOW, "device_tensor_write", DeviceTensor, c_void_p, c_size_t)
device_tensor_read = _fallible(_SLOW, "device_tensor_read", DeviceTensor, c_void_p, c_size_t)

session_create_on = _fallible(_SLOW, "session_create_on", _Handle, _Handle, c_int, _NewHandle)
session_device = _function(_QUICK, "session_device", _Handle, _Handle)
session_counters = _function(_QUICK, "session_counters", POINTER(Counters), _Handle, c_int)
session_free = _function(_SLOW, "session_free", None, _Handle)
session_reset = _function(_QUICK, "session_reset", None, _Handle)
session_state_length = _function(_QUICK, "session_state_length", c_int64, _Handle)
session_rewind = _fallible(_QUICK, "session_rewind", _Handle, c_int64)
session_share_state = _fallible(_QUICK, "session_share_state", _Handle, _Handle)
session_threads = _function(_QUICK, "session_threads", c_int, _Handle)

list_operators = _fallible(_QUICK, "list_operators", OperatorVisitor, c_void_p)
compiler_open = _fallible(_SLOW, "compiler_open", c_char_p, _NewHandle)
compiler_open_memory = _fallible(_SLOW, "compiler_open_memory", c_char_p, c_size_t, _NewHandle)
compiler_free = _function(_SLOW, "compiler_free", None, _Handle)
compiler_set_option = _fallible(_SLOW, "compiler_set_option", _Handle, c_char_p, c_char_p)
compiler_set_shape = _fallible(_QUICK, "compiler_set_shape", _Handle, c_char_p, c_int, POINTER(c_int64))
compiler_add_operator = _fallible(_SLOW, "compiler_add_operator", _Handle, c_char_p, c_char_p, c_size_t)
compiler_add_state = _fallible(_QUICK, "compiler_add_state", _Handle, c_char_p, c_char_p)
compiler_set_typical = _fallible(_QUICK, "compiler_set_typical", _Handle, c_char_p, c_int, POINTER(c_int64))
compiler_add_entry = _fallible(_QUICK, "compiler_add_entry", _Handle, c_char_p, _Handle)
compiler_choose_entries = _fallible(_QUICK, "compiler_choose_entries", _Handle, POINTER(c_char_p), c_int)
compiler_set_metadata = _fallible(_QUICK, "compiler_set_metadata", _Handle, c_char_p, c_char_p)
compiler_lend_constant = _fallible(_QUICK, "compiler_lend_constant", _Handle, c_char_p, _Tensor)
compiler_set_constant = _fallible(_QUICK, "compiler_set_constant", _Handle, c_char_p, _Tensor)
compiler_set_example = _fallible(_QUICK, "compiler_set_example", _Handle, c_char_p, _Tensor)
compiler_set_outputs = _fallible(_QUICK, "compiler_set_outputs", _Handle, POINTER(c_char_p), c_int)
compiler_add_samples = _fallible(_SLOW, "compiler_add_samples", _Handle, c_char_p, _Tensor)
compiler_observe = _function(_QUICK, "compiler_observe", None, _Handle, ProgressObserver, c_void_p)
compiler_watch = _function(_QUICK, "compiler_watch", None, _Handle, KeepGoing, c_void_p)
compiler_layer = _function(_QUICK, "compiler_layer", POINTER(LayerReport), _Handle, c_int)
compiler_add_dependency = _fallible(_QUICK, "compiler_add_dependency", _Handle, c_char_p)
compiler_dependency = _function(_QUICK, "compiler_dependency", c_char_p, _Handle, c_int)
compiler_describe = _fallible(_SLOW, "compiler_describe", _Handle, POINTER(POINTER(ModelReport)))
compiler_inspect = _fallible(_SLOW, "compiler_inspect", _Handle, POINTER(POINTER(ModelReport)))
compiler_build = _fallible(_SLOW, "compiler_build", _Handle, _NewHandle)
compiler_write = _fallible(_SLOW, "compiler_write", _Handle, c_char_p, c_void_p)
compiler_export = _fallible(
    _SLOW, "compiler_export", _Handle, c_char_p, c_char_p, c_char_p, POINTER(POINTER(Footprint))
)
board_describe = _function(_QUICK, "board_describe", POINTER(BoardReport), _Handle)

_How = POINTER(ToolOptions)
compiler_build_with = _fallible(_SLOW, "compiler_build_with", _Handle, _How, _NewHandle)
compiler_pin_batch = _fallible(_SLOW, "compiler_pin_batch", _Handle)
tool_report_free = _function(_SLOW, "tool_report_free", None, c_void_p)
bench = _fallible(_SLOW, "bench", _Handle, _How, c_int, POINTER(POINTER(BenchReport)))
profile = _fallible(_SLOW, "profile", _Handle, _How, c_int, POINTER(POINTER(ProfileReport)))
profile_write_trace = _fallible(_SLOW, "profile_write_trace", POINTER(ProfileReport), c_char_p)
dump_tensors = _fallible(_SLOW, "dump_tensors", _Handle, _How, POINTER(POINTER(DumpReport)))
verify = _fallible(_SLOW, "verify", _Handle, _How, POINTER(POINTER(VerifyReport)))
compare_dtypes = _fallible(
    _SLOW, "compare_dtypes", _Handle, _How, POINTER(c_char_p), c_int, _Tensor, POINTER(POINTER(CompareReport))
)
tune = _fallible(_SLOW, "tune", _Handle, _How, c_char_p, c_double, POINTER(POINTER(TuneReport)))

remote_connect = _fallible(_SLOW, "remote_connect", c_char_p, POINTER(RemoteOptions), _NewHandle)
remote_disconnect = _function(_SLOW, "remote_disconnect", None, _Handle)
remote_free = _function(_SLOW, "remote_free", None, _Handle)
remote_describe = _function(_QUICK, "remote_describe", POINTER(RemoteInfo), _Handle)
remote_load = _fallible(_SLOW, "remote_load", _Handle, c_char_p, c_int, c_int, _NewHandle)
remote_build = _fallible(_SLOW, "remote_build", _Handle, _Handle, c_char_p, c_int, c_int, _NewHandle)
remote_time_runs = _fallible(_SLOW, "remote_time_runs", _Handle, c_int, POINTER(c_int64))
