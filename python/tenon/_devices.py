"""GPUs, and tensors that stay on them."""

import ctypes
import operator
import weakref
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, get_args

import numpy as np
from numpy.typing import DTypeLike

from . import _c, _tensors
from ._errors import ArgumentError
from ._tensors import Array, Tensor

Availability = Literal["available", "not built in", "no driver library", "no device"]
_AVAILABILITIES: tuple[Availability, ...] = get_args(Availability)  # in the order of tn_availability
_DLPACK_CUDA = 2
_HAS_STREAMS = 16  # of tn_device_feature


def _apis() -> list[str]:
    apis: list[str] = []
    while api := _c.device_api(len(apis)):
        apis.append(_c.decode(api))
    return apis


def _find(api: str) -> tuple[Availability, int]:
    if api not in _apis():
        raise ArgumentError(f"{api!r} is not a GPU's API, or an accelerator's; there are {', '.join(_apis())}")
    count = ctypes.c_int()
    return _AVAILABILITIES[_c.find_devices(_c.encode(api), count, None)], count.value


def availability(api: str) -> Availability:
    """Whether an API, such as "opencl" or "vta", can be used here. If not, the error of `Device(api)` says why."""
    return _find(api)[0]


def devices() -> list["Device"]:
    """Opens every device of every API."""
    return [Device(api, index) for api in _apis() for index in range(_find(api)[1])]


class Device:
    """One of an API's devices, of which the GPUs come first. It stays open until the process ends."""

    def __init__(self, api: str, index: int = 0) -> None:
        self._handle = ctypes.c_void_p()
        _c.device_open(_c.encode(api), _c.integer(index, 0), self._handle)
        info = _c.device_describe(self._handle)[0]
        self.api: str = api
        self.index: int = info.index
        self.name: str = _c.decode(info.name)
        self.is_gpu: bool = bool(info.is_gpu)
        self.memory_bytes: int = info.memory_bytes
        self.units: int = info.units
        self._has_streams = bool(info.features & _HAS_STREAMS)

    def zeros(self, shape: Sequence[int], dtype: DTypeLike = np.float32) -> "DeviceTensor":
        return DeviceTensor(self, shape, dtype)

    def tensor(self, value: Tensor) -> "DeviceTensor":
        """A copy, on this device, of a NumPy array or a DLPack tensor in the host's memory."""
        array = _tensors.to_read("the value", value)
        tensor = DeviceTensor(self, array.shape, array.dtype)
        tensor.write(array)
        return tensor

    def _adopt(self, address: int, dtype: np.dtype[Any]) -> "DeviceTensor":
        """Takes over a tensor that a run has left here."""
        tensor, handle = object.__new__(DeviceTensor), _c.DeviceTensor(address)
        info = _c.device_tensor_describe(handle)[0]
        tensor._own(self, handle, tuple(info.shape[: info.rank]), dtype)
        return tensor

    def synchronize(self) -> None:
        """Waits for the writes to this device's tensors. Reads and runs wait by themselves."""
        _c.device_synchronize(self._handle)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self._handle.value == other._handle.value

    def __hash__(self) -> int:
        return hash(self._handle.value)

    def __reduce__(self) -> tuple[type["Device"], tuple[str, int]]:
        return Device, (self.api, self.index)

    def __repr__(self) -> str:
        return f"<tenon.Device {self.api} {self.index} ({self.name})>"


class DeviceTensor:
    """A dense tensor in a device's memory, for a model's inputs or its `out`. It starts as zeros.

    Nothing can take it for host memory: `write` and `read` copy. On CUDA, `from_dlpack` of PyTorch or CuPy shares it.
    """

    def __init__(self, device: Device, shape: Sequence[int], dtype: DTypeLike = np.float32) -> None:
        sizes = tuple(operator.index(size) for size in shape)
        kind = _tensors.numpy_type(dtype) if isinstance(dtype, str) else np.dtype(dtype).newbyteorder("=")
        handle, code = _c.DeviceTensor(), _c.DLDataType(*_tensors.type_code("a device tensor", kind), 1)
        _c.device_tensor_create(device._handle, code, len(sizes), _c.sizes(sizes), handle)
        self._own(device, handle, sizes, kind)

    def _own(self, device: Device, handle: _c.DeviceTensor, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._device, self._handle, self._shape, self._dtype = device, handle, shape, dtype
        self._address: int = handle.opaque  # for the extension
        weakref.finalize(self, _c.device_tensor_free, handle).atexit = False

    @property
    def device(self) -> Device:
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    def write(self, value: Tensor) -> None:
        """Copies a host tensor of the same type and shape to the device."""
        array = _tensors.to_read("the value", value, self.dtype.name)
        if (array.dtype, array.shape) != (self.dtype, self.shape):
            raise ArgumentError(f"cannot write {array.dtype}{list(array.shape)} to {self!r}; convert it first")
        _c.device_tensor_write(self._handle, array.ctypes.data, array.nbytes)

    def read(self) -> Array:
        """A copy in the host's memory."""
        array = np.empty(self.shape, self.dtype)
        _c.device_tensor_read(self._handle, array.ctypes.data, array.nbytes)
        return array

    def __dlpack_device__(self) -> tuple[int, int]:
        if not self.device._has_streams:
            raise ArgumentError(f"{self!r} has no address for other libraries; its read() copies it to the host")
        return _DLPACK_CUDA, self.device.index

    def __dlpack__(
        self,
        *,
        stream: object = None,  # Tenon's work on the tensor is over, so any stream may use it at once.
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"{self!r} can only be shared where it is; its read() copies it to the host")
        return _c.native.to_dlpack(self._address, self, max_version is not None and max_version[0] >= 1)

    def __array__(self, *_args: object, **_keywords: object) -> NoReturn:
        raise ArgumentError(f"{self!r} is not in the host's memory; its read() copies it there")

    def __reduce__(self) -> tuple[Any, ...]:
        return self.device.tensor, (self.read(),)

    def __repr__(self) -> str:
        return f"<tenon.DeviceTensor {self.dtype}{list(self.shape)} on {self.device.api} {self.device.index}>"
