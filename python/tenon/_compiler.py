"""From a model file, or a model in memory, to a Model, an artifact or a report."""

from __future__ import annotations

import ctypes
import operator
import os
import tempfile
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

import numpy as np

from . import _c, _numbers, _tensors
from ._devices import Device
from ._errors import ArgumentError, FileError
from ._model import Model
from ._numbers import Layer, Samples
from ._tensors import Tensor, TensorInfo

if TYPE_CHECKING:
    from typing import Unpack


class Message(Protocol):
    """Such as onnx.ModelProto and TensorFlow's GraphDef."""

    def SerializeToString(self) -> bytes: ...


Source = _c.FilePath | bytes | Message


class Options(TypedDict, total=False):
    """The keywords of `compile`, `compile_to_file` and `inspect`. An inner tensor that is named becomes an input.

    shapes     pins inputs' shapes; other sizes that the model leaves open stay symbolic
    constants  compiles inputs' values in
    examples   compiles for inputs like these: pins their shapes, and compiles in any that decides axes or a rank
    outputs    the tensors to return, in place of the model's outputs
    params     the file of an MXNet model's weights, if that is not beside it
    optimize   False for no rewriting, fusion or templates
    cache      False to neither read nor write the compile cache
    dump_code  a folder for the IR after each pass, and the generated sources
    tuning     a file of records from `tenon tune`
    fallback   False to fail if a device cannot do a layer, and not leave it to the CPU
    target_host    the CPU that drives a GPU or VTA, if that is not this machine
    symbol_prefix  a static library defines PREFIX_load; by default the prefix comes from its file's name

    dtype            "int8", "float16", "bfloat16", "float8_e4m3fn", "posit16" and the like, or a type's C file
    calibration      to quantize: each input's samples by name, the only input's, an .npz or .npy, or a list of these
    keep_float       layers not to convert, by name or by a shell's pattern
    ranges           "mse", "minmax", "percentile" or such as "percentile:99.9"
    bias_correction  False to not make up in the biases for rounding the weights
    max_error        how far off an output may be on the samples; 0 is no limit
    max_layer_error  keeps in float each layer that would add more error than this
    """

    shapes: Mapping[str, Sequence[int]] | None
    constants: Mapping[str, Tensor] | None
    examples: Mapping[str, Tensor] | None
    outputs: Sequence[str] | None
    params: _c.FilePath | None
    optimize: bool
    cache: bool
    dump_code: _c.FilePath | None
    tuning: _c.FilePath | None
    fallback: bool
    target_host: str | None
    symbol_prefix: str | None
    dtype: _c.FilePath | np.dtype[Any] | type[np.generic] | None
    calibration: Samples | Sequence[Samples] | None
    keep_float: Sequence[str] | None
    ranges: str | None
    bias_correction: bool
    max_error: float | None
    max_layer_error: float | None


@dataclass(frozen=True)
class Report:
    """What `inspect` finds."""

    format: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    operators: dict[str, int]
    """How often each is used."""
    unsupported: tuple[str, ...]
    parameters: int
    flops: float | None
    """Of one inference, unless that depends on run-time sizes."""
    problem: str | None
    """Why the model cannot be compiled as it is."""


def _as_file(model: Source, cleanup: ExitStack) -> _c.FilePath:
    """A model in memory is put in a folder of its own, where no file can pass for its external data."""
    if isinstance(model, str | os.PathLike):
        return model
    if not isinstance(model, bytes | bytearray | memoryview) and not hasattr(model, "SerializeToString"):
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not a {type(model).__name__}")
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix=_c.TEMPORARY_PREFIX)), "model")
    try:
        path.write_bytes(model.SerializeToString() if hasattr(model, "SerializeToString") else model)
    except OSError as error:
        cure = "set TMPDIR to a folder with room for the model, or give its path"
        raise FileError(f'cannot write "{path}": {error.strerror}; {cure}') from None
    return path


def _pin_shape(compiler: ctypes.c_void_p, name: str, shape: Sequence[int]) -> None:
    try:
        sizes = [operator.index(size) for size in shape]
    except TypeError:
        raise ArgumentError(f"input {name!r}: a shape is whole numbers, such as (1, 3, 8, 8), not {shape!r}") from None
    _c.compiler_set_shape(compiler, _c.encode(name), len(sizes), _c.sizes(sizes))


def _configure(compiler: ctypes.c_void_p, options: Options) -> None:
    for key in "optimize", "cache", "fallback":
        _c.compiler_set_option(compiler, key.encode(), b"1" if options.get(key, True) else b"0")
    paths = {"params": options.get("params"), "dump-code": options.get("dump_code"), "tuning": options.get("tuning")}
    for key, path in paths.items():
        if path is not None:
            _c.compiler_set_option(compiler, key.encode(), _c.encode_path(path))
    for key, text in ("target-host", options.get("target_host")), ("symbol-prefix", options.get("symbol_prefix")):
        if text is not None:
            _c.compiler_set_option(compiler, key.encode(), _c.encode(text))
    for name, shape in (options.get("shapes") or {}).items():
        _pin_shape(compiler, name, shape)
    for pin, values in (
        (_c.compiler_set_example, options.get("examples")),
        (_c.compiler_set_constant, options.get("constants")),
    ):
        for name, value in (values or {}).items():
            what = f"input {name!r}"
            array = _tensors.to_read(what, value)
            pin(compiler, _c.encode(name), _tensors.describe(what, array))
    outputs = options.get("outputs") or ()
    names = [_c.encode(name) for name in ([outputs] if isinstance(outputs, str) else outputs)]
    _c.compiler_set_outputs(compiler, (ctypes.c_char_p * len(names))(*names), len(names))


@contextmanager
def _interruptible(compiler: ctypes.c_void_p) -> Iterator[None]:
    """Stops the compiler when a signal's handler raises, as Ctrl-C's does, and passes that exception on.

    Handlers run when the compiler calls back. The callback is a generator, which is inside its `try` by then.
    """
    raised: list[BaseException] = []

    def keep_going() -> Generator[int, None, None]:
        try:
            while True:
                yield 1
        except GeneratorExit:
            raise
        except BaseException as error:
            raised.append(error)
        while True:
            yield 0

    answers = keep_going()
    next(answers)
    callback = _c.KeepGoing(answers.send)
    _c.compiler_watch(compiler, callback, None)
    try:
        yield
    finally:
        if raised:
            raise raised.pop() from None


@contextmanager
def _open(model: Source, target: str, options: Options) -> Iterator[ctypes.c_void_p]:
    for key in options:
        if key not in Options.__annotations__:
            raise TypeError(f"there is no option {key!r}; there are {', '.join(Options.__annotations__)}")
    with ExitStack() as cleanup:
        compiler = ctypes.c_void_p()
        _c.compiler_open(_c.encode_path(_as_file(model, cleanup)), compiler)
        cleanup.callback(_c.compiler_free, compiler)
        _c.compiler_set_option(compiler, b"target", _c.encode(target))
        _configure(compiler, options)
        _numbers.configure(compiler, options)
        with _interruptible(compiler):
            yield compiler


def compile(
    model: Source,
    target: str = "cpu",
    *,
    threads: int | None = None,
    device: Device | int | None = None,
    seed: int | None = None,
    **options: Unpack[Options],
) -> Model:
    """Compiles a model, given as a path, bytes or an onnx.ModelProto, and loads it.

    `target` is "cpu" (this machine), "interp", "opencl", "cuda", "metal", "vta", or such as "llvm -mcpu=haswell".
    `threads`, `device` and `seed` are as for `load`. `Options` has the other keywords, such as `shapes`.
    """
    handle = ctypes.c_void_p()
    with _open(model, target, options) as compiler:
        _c.compiler_build(compiler, handle)
        layers = _numbers.read_layers(compiler)
    built = Model(handle, threads, device, seed)
    built.layers = layers
    return built


def compile_to_file(
    model: Source, path: _c.FilePath, target: str = "cpu", **options: Unpack[Options]
) -> tuple[Layer, ...]:
    """Compiles a model without loading it, so the target may be another machine.

    It writes an artifact or, for a path such as "model.a", a static library and "model.h". It returns what
    `Model.layers` would hold.
    """
    with _open(model, target, options) as compiler:
        _c.compiler_write(compiler, _c.encode_path(path), None)
        return _numbers.read_layers(compiler)


def inspect(model: Source, **options: Unpack[Options]) -> Report:
    """Reads a model without compiling it. One that Tenon cannot compile still has a report, which says why."""
    with _open(model, "interp", options) as compiler:
        pointer = ctypes.POINTER(_c.ModelReport)()
        _c.compiler_inspect(compiler, pointer)
        found = pointer[0]
        uses = found.operators[: found.operator_count]
        return Report(
            format=_c.decode(found.format),
            inputs=tuple(_tensors.read_info(info[0]) for info in found.inputs[: found.input_count]),
            outputs=tuple(_tensors.read_info(info[0]) for info in found.outputs[: found.output_count]),
            operators={_c.decode(use.name): use.count for use in uses},
            unsupported=tuple(_c.decode(use.name) for use in uses if not use.supported),
            parameters=found.parameters,
            flops=found.flops if found.flops >= 0 else None,
            problem=_c.decode(found.problem) if found.problem else None,
        )
