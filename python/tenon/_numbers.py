"""The keywords that choose a model's arithmetic, and the report on a quantized model's layers."""

import ctypes
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _c, _tensors
from ._errors import FileError
from ._tensors import Tensor

if TYPE_CHECKING:
    from ._compiler import Options

Samples = Mapping[str, Tensor] | Tensor | _c.FilePath


@dataclass(frozen=True)
class Layer:
    """An error is the root mean square of a difference, as a share of that of the float values, on the samples."""

    name: str
    kind: str
    """Such as "conv", "matmul", "add" or "output"."""
    dtype: str
    reason: str | None
    """Why it stays float, or what was done to keep it in int8. For an output, what its error was measured on."""
    error: float
    """That it adds itself."""
    total_error: float | None
    """Against the float model. It is not measured inside a loop."""


def _read_file(path: _c.FilePath) -> Mapping[str, Tensor] | Tensor:
    try:
        with open(path, "rb") as file:
            content = np.load(file)
            arrays = {"arr_0": content} if isinstance(content, np.ndarray) else dict(content)
    except Exception as error:  # NumPy and zipfile raise many kinds
        raise FileError(f"cannot read the samples in {os.fspath(path)!r} as an .npz or a .npy: {error}") from None
    return arrays["arr_0"] if list(arrays) == ["arr_0"] else arrays


def _add_samples(compiler: ctypes.c_void_p, name: str, samples: Any) -> None:
    if isinstance(samples, str | os.PathLike):
        _add_samples(compiler, name, _read_file(samples))
        _c.compiler_add_dependency(compiler, _c.encode_path(samples))
    elif isinstance(samples, Mapping):
        for key, value in samples.items():
            _add_samples(compiler, key, value)
    elif isinstance(samples, list | tuple):
        for item in samples:
            _add_samples(compiler, name, item)
    else:
        what = f"the calibration of input {name!r}" if name else "the calibration"
        array = _tensors.to_read(what, samples)
        _c.compiler_add_samples(compiler, _c.encode(name), _tensors.describe(what, array))


def configure(compiler: ctypes.c_void_p, options: "Options") -> None:
    if (dtype := options.get("dtype")) is not None:
        name = dtype if isinstance(dtype, str | os.PathLike) else np.dtype(dtype).name
        _c.compiler_set_option(compiler, b"dtype", _c.encode_path(name))
    for key, value in (
        ("ranges", options.get("ranges")),
        ("max-error", options.get("max_error")),
        ("max-layer-error", options.get("max_layer_error")),
    ):
        if value is not None:
            _c.compiler_set_option(compiler, key.encode(), _c.encode(str(value)))
    _c.compiler_set_option(compiler, b"bias-correction", b"1" if options.get("bias_correction", True) else b"0")
    kept = options.get("keep_float") or ()
    for pattern in [kept] if isinstance(kept, str) else kept:
        _c.compiler_set_option(compiler, b"keep-float", _c.encode(pattern))
    if (samples := options.get("calibration")) is not None:
        _add_samples(compiler, "", samples)


def read_layers(compiler: ctypes.c_void_p) -> tuple[Layer, ...]:
    layers: list[Layer] = []
    while pointer := _c.compiler_layer(compiler, len(layers)):
        found = pointer[0]
        name, kind, dtype, reason = map(_c.decode, (found.name, found.kind, found.dtype, found.reason))
        if kind == "warning":
            warnings.warn(reason, stacklevel=3)
            break
        total_error = None if found.total_error < 0 else found.total_error
        layers.append(Layer(name, kind, dtype, reason or None, found.error, total_error))
    return tuple(layers)
