"""From a model file, or a model in memory, to a Model, an artifact or a report."""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

from . import _c, _numbers, _programs, _tensors
from ._callbacks import Progress, callbacks
from ._devices import Device
from ._errors import ArgumentError, FileError
from ._model import Model
from ._numbers import DType, Layer, Samples
from ._programs import Program, TorchModel
from ._tensors import Tensor, TensorInfo

if TYPE_CHECKING:
    from typing import Unpack


class Message(Protocol):
    """Such as onnx.ModelProto and TensorFlow's GraphDef."""

    def SerializeToString(self) -> bytes: ...


OneSource = _c.FilePath | bytes | Message | TorchModel | Program
# Several models become entry points, under these names or those of their files.
Source = OneSource | Mapping[str, OneSource] | list[OneSource] | tuple[OneSource, ...]


class Options(TypedDict, total=False):
    """The keywords of every function that compiles or inspects. An inner tensor that is named becomes an input.

    shapes     pins inputs' shapes; other sizes that the model leaves open stay symbolic
    typical    the shapes of inputs to plan for; their sizes stay open
    constants  compiles inputs' values in
    examples   compiles for inputs like these: pins their shapes, and compiles in any that decides axes or a rank.
               For a PyTorch model they may be a tuple, of the arguments of `forward`
    outputs    the tensors to return, in place of the model's outputs
    state      keeps each of these outputs between runs, as the input that it maps to
    state_dtype  "float16" or "bfloat16" to store the state's caches in that type
    operators  a te.function, or the path of a saved one, for each operator of these names
    entry      the entry point or points to compile, such as a TFLite model's signatures; * stands for any text
    metadata   text to store in the artifact, by key
    params     the file of an MXNet model's weights, if that is not beside it
    optimize   False for no rewriting, fusion or templates
    cache      False to neither read nor write the compile cache
    dump_code  a folder for the IR after each pass, and the generated sources
    tuning     a file of records from `tenon tune`
    fallback   False to fail if a device cannot do a layer, and not leave it to the CPU
    target_host    the CPU that drives a GPU or VTA, if that is not this machine
    symbol_prefix  a static library defines PREFIX_load; by default the prefix comes from its file's name

    dtype            "int8", "float16", "bfloat16", "float8_e4m3fn", "posit16" and the like, or a type's C file
    weights          "float16", "bfloat16", "int8" or "int4", to store the weights so, with no calibration
    calibration      to quantize: each input's samples by name, the only input's, an .npz or .npy, or a list of these
    keep_float       layers not to convert, by name or by a shell's pattern
    ranges           "mse", "minmax", "percentile" or such as "percentile:99.9"
    bias_correction  False to not make up in the biases for rounding the weights
    max_error        how far off an output may be on the samples; 0 is no limit
    max_layer_error  keeps in float each layer that would add more error than this

    progress   is called with a stage such as "calibrating", how much of it is done, and the total
    """

    shapes: Mapping[str, Sequence[int]] | None
    typical: Mapping[str, Sequence[int]] | None
    constants: Mapping[str, Tensor] | None
    examples: Mapping[str, Any] | tuple[Any, ...] | None
    outputs: Sequence[str] | None
    state: Mapping[str, str] | None
    state_dtype: DType | None
    operators: Mapping[str, OneSource] | None
    entry: str | Sequence[str] | None
    metadata: Mapping[str, str] | None
    params: _c.FilePath | None
    optimize: bool
    cache: bool
    dump_code: _c.FilePath | None
    tuning: _c.FilePath | None
    fallback: bool
    target_host: str | None
    symbol_prefix: str | None
    dtype: DType | None
    weights: DType | None
    calibration: Samples | Sequence[Samples] | None
    keep_float: Sequence[str] | None
    ranges: str | None
    bias_correction: bool
    max_error: float | None
    max_layer_error: float | None
    progress: Progress | None


@dataclass(frozen=True)
class Report:
    """What `inspect` finds."""

    format: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    operators: dict[str, int]
    """How often each operator is used."""
    unsupported: tuple[str, ...]
    parameters: int
    flops: float | None
    """The FLOPs of one inference, or None if they depend on run-time sizes."""
    problem: str | None
    """Why the model cannot be compiled as it is."""
    state: tuple[TensorInfo, ...] = ()
    """The tensors that would be kept between runs."""
    entries: tuple[str, ...] = ()
    """The names that `entry` takes, such as a TFLite model's signatures."""


def _open_source(model: Any, compiler: ctypes.c_void_p, open_path: Callable[..., None]) -> None:
    if isinstance(model, str | os.PathLike):
        open_path(_c.encode_path(model), compiler)
        return
    if isinstance(model, Program):
        model.open(compiler)
        return
    if not isinstance(model, bytes | bytearray | memoryview) and not hasattr(model, "SerializeToString"):
        raise TypeError(
            f"a model is a path, bytes, an onnx.ModelProto or a PyTorch model, not a {type(model).__name__}"
        )
    data = model.SerializeToString() if hasattr(model, "SerializeToString") else bytes(model)
    _c.compiler_open_memory(data, len(data), compiler)


def _open_entries(models: Source, compiler: ctypes.c_void_p, open_path: Callable[..., None]) -> None:
    if not isinstance(models, Mapping | list | tuple):
        _open_source(models, compiler, open_path)
        return
    named = list(models.items()) if isinstance(models, Mapping) else [("", model) for model in models]
    if not named:
        raise ArgumentError("there is no model to compile; give at least one")
    _open_source(named[0][1], compiler, open_path)
    _c.compiler_set_option(compiler, b"name", _c.encode(named[0][0]))
    for name, model in named[1:]:
        other, encoded = ctypes.c_void_p(), _c.encode(name)
        _open_source(model, other, open_path)
        _c.compiler_add_entry(compiler, encoded, other)


def _choose_entries(compiler: ctypes.c_void_p, options: Options) -> None:
    if chosen := options.get("entry"):
        names = [_c.encode(name) for name in ([chosen] if isinstance(chosen, str) else chosen)]
        _c.compiler_choose_entries(compiler, (ctypes.c_char_p * len(names))(*names), len(names))
    for key, text in (options.get("metadata") or {}).items():
        _c.compiler_set_metadata(compiler, _c.encode(key), _c.encode(text))


def _sizes_of(name: str, shape: Sequence[int]) -> list[int]:
    try:
        return [operator.index(size) for size in shape]
    except TypeError:
        raise ArgumentError(f"input {name!r}: a shape is whole numbers, such as (1, 3, 8, 8), not {shape!r}") from None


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
    for give, shapes in (
        (_c.compiler_set_shape, options.get("shapes")),
        (_c.compiler_set_typical, options.get("typical")),
    ):
        for name, shape in (shapes or {}).items():
            sizes = _sizes_of(name, shape)
            give(compiler, _c.encode(name), len(sizes), _c.sizes(sizes))
    for pin, values in (
        (_c.compiler_set_example, options.get("examples")),
        (_c.compiler_set_constant, options.get("constants")),
    ):
        for name, value in dict(values or {}).items():
            what = f"input {name!r}"
            array = _tensors.to_read(what, value)
            pin(compiler, _c.encode(name), _tensors.describe(what, array))
    outputs = options.get("outputs") or ()
    names = [_c.encode(name) for name in ([outputs] if isinstance(outputs, str) else outputs)]
    _c.compiler_set_outputs(compiler, (ctypes.c_char_p * len(names))(*names), len(names))
    _add_state(compiler, options)


def _add_state(compiler: ctypes.c_void_p, options: Options) -> None:
    state = options.get("state") or {}
    if not isinstance(state, Mapping):
        raise TypeError(
            f"state maps outputs to inputs, as in {{'present': 'past'}}, and is not a {type(state).__name__}"
        )
    for output, fed in state.items():
        _c.compiler_add_state(compiler, _c.encode(output), _c.encode(fed))
    if (dtype := options.get("state_dtype")) is not None:
        _c.compiler_set_option(compiler, b"state-dtype", _numbers.encode_dtype(dtype))


def _add_operators(compiler: ctypes.c_void_p, options: Options) -> None:
    given = options.get("operators") or {}
    if not isinstance(given, Mapping):
        raise TypeError(
            f"operators maps names to functions, as in {{'Mish': function}}, and is not a {type(given).__name__}"
        )
    for name, function in given.items():
        if isinstance(function, str | os.PathLike):
            try:
                data = Path(function).read_bytes()
            except OSError as error:
                raise FileError(f"operator {name!r}: cannot read {os.fspath(function)!r}: {error.strerror}") from None
            _c.compiler_add_dependency(compiler, _c.encode_path(function))
        elif isinstance(function, bytes) or hasattr(function, "SerializeToString"):
            data = function if isinstance(function, bytes) else function.SerializeToString()
        else:
            raise TypeError(
                f"operator {name!r} takes a te.function, or the path of a saved one, not a {type(function).__name__}"
            )
        _c.compiler_add_operator(compiler, _c.encode(name), data, len(data))


def check_keywords(options: Mapping[str, Any], known: type) -> None:
    for key in options:
        if key not in known.__annotations__:
            raise TypeError(f"there is no option {key!r}; there are {', '.join(known.__annotations__)}")


def set_board(how: _c.ToolOptions, options: Mapping[str, Any]) -> None:
    """Takes the keywords board, serial, flash and timeout, and refuses those that contradict them."""
    if options.get("board") is None:
        for key in "serial", "flash", "timeout":
            if options.get(key):
                raise ArgumentError(f"{key} only applies to a microcontroller; add board=name")
        return
    for key in "target", "target_host", "device", "tuning":
        if options.get(key) not in (None, "cpu"):
            raise ArgumentError(f"board decides where and how the model runs; leave out {key}")
    serial = None if options.get("serial") is None else _c.encode_path(options["serial"])
    how.board = _c.encode(options["board"])
    how.board_options = _c.BoardOptions(serial, bool(options.get("flash")), _c.integer(options.get("timeout"), 0))


@contextmanager
def _open(
    model: Source, target: str, options: Options, open_path: Callable[..., None] = _c.compiler_open
) -> Iterator[ctypes.c_void_p]:
    check_keywords(options, Options)
    model, examples = _programs.export_any(model, options.get("examples"))
    options = {**options, "examples": examples}
    compiler = ctypes.c_void_p()
    try:
        _open_entries(model, compiler, open_path)
        _choose_entries(compiler, options)
        _c.compiler_set_option(compiler, b"target", _c.encode(target))
        _add_operators(compiler, options)
        _configure(compiler, options)
        _numbers.configure(compiler, options)
        with callbacks(options.get("progress")) as made:
            _c.compiler_observe(compiler, made.progress, None)
            _c.compiler_watch(compiler, made.keep_going, None)
            yield compiler
    finally:
        _c.compiler_free(compiler)


def compile(
    model: Source,
    target: str = "cpu",
    *,
    threads: int | None = None,
    device: Device | int | None = None,
    seed: int | None = None,
    board: str | None = None,
    serial: _c.FilePath | None = None,
    flash: bool = False,
    timeout: int | None = None,
    **options: Unpack[Options],
) -> Model:
    """Compiles a model, given as a path, bytes, an onnx.ModelProto or an ExportedProgram, and loads it.

    An nn.Module is exported first, with the arguments in `examples`.

    A list of models, or a dict of them by name, gives an entry point for each: see `Model.entry`.

    `target` is "cpu" (this machine), "interp", "opencl", "cuda", "metal", "vta", or such as "llvm -mcpu=haswell".
    `threads`, `device` and `seed` are as for `load`. `Options` has the other keywords, such as `shapes`.

    With `board`, such as "mps2-an500", the model runs on that microcontroller: in QEMU, unless `serial` names a real
    one's port. `flash` first builds the firmware and flashes it, and `timeout` is how many seconds a run may take.
    """
    handle, how = ctypes.c_void_p(), _c.ToolOptions()
    place = {"target": target, "device": device, "board": board, "serial": serial, "flash": flash, "timeout": timeout}
    set_board(how, {**options, **place})
    with _open(model, target, options) as compiler:
        _c.compiler_build_with(compiler, how, handle)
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
            state=tuple(_tensors.read_info(info[0]) for info in found.states[: found.state_count]),
            entries=tuple(map(_c.decode, found.entries[: found.entry_count])),
        )


def operators() -> dict[str, tuple[str, ...]]:
    """The operators that Tenon imports, for each model format."""
    found: dict[str, list[str]] = {}
    visit = _c.OperatorVisitor(lambda _user, kind, name: found.setdefault(_c.decode(kind), []).append(_c.decode(name)))
    _c.list_operators(visit, None)
    return {kind: tuple(names) for kind, names in found.items()}
