"""relay.build, what it returns, and the files that are saved from that."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np

from .. import _c, _compiler, _model
from .._c import FilePath
from .._compiler import Options, Report
from .._errors import ArgumentError, ModelError, UnsupportedError
from .._model import Model
from .._programs import Program
from .._remote import Remote
from . import _files
from ._advice import Advising
from ._arrays import Device, NDArray, as_numpy
from ._executors import BenchmarkResult, GraphExecutor, time_runs
from ._frontends import IRModule, Params, Shapes, Types
from ._targets import Target, in_tenons_words, is_vta

_ARTIFACT_MAGIC = b"\x89TENON"

# The tensors of a function from tvm.build are named by their places in a call, so a loaded library knows them too.
ARGUMENT = "argument "

_entered: ContextVar[tuple[PassContext, ...]] = ContextVar("contexts", default=())


class PassContext(Advising):
    """Level 0 turns optimisation off. A key "tenon.NAME" of `config` is tenon.compile's keyword NAME.

    Everything else steers TVM's own passes, and has no effect.
    """

    def __init__(
        self, opt_level: int | None = None, *_passes: object, config: Mapping[str, Any] | None = None, **_others: object
    ) -> None:
        ours = {key: value for key, value in (config or {}).items() if key.startswith("tenon.")}
        self.options = {} if opt_level is None else {"optimize": opt_level > 0}
        self.options |= {key.removeprefix("tenon."): value for key, value in ours.items()}

    def __enter__(self) -> PassContext:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])


@dataclass(frozen=True)
class Runtime:
    """Accepted, with no effect: the target decides how a model runs."""

    name: str
    options: Mapping[str, Any] | None = None


class Executor(Runtime):
    pass


class Graph(str):
    """Stands for TVM's graph, which scripts save and pass on. The library has all that running needs."""

    def json(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Recipe:
    """What a library is compiled from."""

    source: str | bytes | Program
    target: Target
    options: Options
    dependencies: list[bytes] = field(default_factory=list)
    """The files that the compiler read."""

    def write(self, path: FilePath) -> None:
        with _compiler._open(self.source, in_tenons_words(self.target), self.options) as compiler:
            _c.compiler_write(compiler, _c.encode_path(path), None)
            self.dependencies.clear()
            while dependency := _c.compiler_dependency(compiler, len(self.dependencies)):
                self.dependencies.append(dependency)

    def refuse_if_read(self, path: FilePath) -> None:
        """For an artifact that is written from memory, where the compiler cannot check."""
        if os.path.exists(path) and any(
            os.path.exists(read) and os.path.samefile(read, path) for read in self.dependencies
        ):
            raise ArgumentError(
                f"will not overwrite {os.fspath(path)!r}, as the library was compiled from it; choose another name"
            )


def _threads() -> int | None:
    count = os.environ.get("TVM_NUM_THREADS", "")
    return int(count) if count.isdecimal() else None


class Module(Advising):
    """An artifact, here or on a server. A microcontroller's has only its recipe, since the board decides the code."""

    entry_name = "__tvm_main__"

    def __init__(self, artifact: bytes | None, recipe: Recipe | None = None, remote: Remote | None = None) -> None:
        self.recipe, self._artifact, self._remote = recipe, artifact, remote
        self._models: dict[tuple[Remote | None, int], Model] = {}

    @property
    def artifact(self) -> bytes:
        if self._artifact is None:
            raise ArgumentError("the library is for a microcontroller; micro.generate_project builds and runs it")
        return self._artifact

    def export_library(self, file_name: FilePath, *_linker: object, **_linker_options: object) -> None:
        """Writes an artifact under any name, but for "NAME.a", which gets a static library and "NAME.h"."""
        if not os.fspath(file_name).endswith(".a"):
            if self.recipe:
                self.recipe.refuse_if_read(file_name)
            with _files.replacing(file_name) as file:
                file.write(self.artifact)
        elif self.recipe:
            self.recipe.write(file_name)
        else:
            raise ArgumentError("a library that was loaded cannot become a static one; export relay.build's result")

    save = export_library

    def load_on(self, device: Device) -> Model:
        if self._remote and device.remote is not self._remote:
            raise ArgumentError(f"the library is on a server, and {device} is not; use the session's own devices")
        number = 0 if device.api == "cpu" else device.device_id
        if (device.remote, number) not in self._models:
            load = device.remote.load if device.remote else _model.load
            self._models[device.remote, number] = load(self.artifact, _threads(), number or None)
        return self._models[device.remote, number]

    def __getitem__(self, _name: str) -> Callable[..., Any]:
        """An artifact holds one model or function, which answers to "default" and to any other name."""
        return lambda *given: self(*given) if given and isinstance(given[0], NDArray) else GraphExecutor(self, given)

    def _bind(self, arrays: Sequence[NDArray]) -> tuple[Model, dict[str, Any]]:
        if not arrays or not all(isinstance(array, NDArray) for array in arrays):
            raise TypeError("a function from tvm.build takes arrays from tvm.nd.array or tvm.nd.empty")
        model = self.load_on(arrays[0].device)
        names = {port.name for port in (*model.inputs, *model.outputs)}
        if names != {f"{ARGUMENT}{nth}" for nth in range(len(arrays))}:
            raise ArgumentError(
                f"it takes an array for each of the {len(names)} tensors given to tvm.build, not {len(arrays)}"
            )
        return model, {port.name: arrays[int(port.name.removeprefix(ARGUMENT))].values for port in model.inputs}

    def __call__(self, *arrays: NDArray) -> None:
        """Runs a function from tvm.build, which writes into the arrays of its outputs."""
        model, inputs = self._bind(arrays)
        for name, result in model.run(inputs).items():
            arrays[int(name.removeprefix(ARGUMENT))].copyfrom(result)

    def time_evaluator(
        self, func_name: str, dev: Device | None = None, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0
    ) -> Callable[..., BenchmarkResult]:
        """Returns a function that takes the same arrays as this one from tvm.build does, and times it."""

        def evaluate(*arrays: NDArray) -> BenchmarkResult:
            self(*arrays)
            return time_runs(*self._bind(arrays), number, repeat, min_repeat_ms)

        return evaluate


def open_artifact(artifact: bytes, name: str, remote: Remote | None) -> Module:
    if not artifact.startswith(_ARTIFACT_MAGIC):
        raise ModelError(f"{name!r} is not one of Tenon's; if TVM built it, build and export it again with tenon.tvm")
    module = Module(artifact, remote=remote)
    module.load_on(Device("cpu", remote=remote))
    return module


def load_module(path: FilePath, fmt: str = "") -> Module:
    return open_artifact(_files.read(path), os.fspath(path), None)


class Factory(Module):
    """A library, which also unpacks as `graph, lib, params`."""

    def __init__(self, artifact: bytes | None, recipe: Recipe, report: Report) -> None:
        super().__init__(artifact, recipe)
        inputs, outputs = ([port.name for port in ports] for ports in (report.inputs, report.outputs))
        self.graph_json = Graph(json.dumps({"tenon": 1, "inputs": inputs, "outputs": outputs}))
        self.lib = self.module = self
        self.params: Params = {}

    def get_graph_json(self) -> Graph:
        return self.graph_json

    get_json = get_executor_config = get_graph_json

    def get_lib(self) -> Module:
        return self

    def get_params(self) -> Params:
        return self.params

    def __iter__(self) -> Iterator[Any]:
        return iter((self.graph_json, self, self.params))

    def __getitem__(self, key: str | int) -> Any:
        return tuple(self)[key] if isinstance(key, int) else super().__getitem__(key)


def _check_types(report: Report, dtypes: Types) -> None:
    """One name for all is checked only if it is not the default, which TVM too lets the model overrule."""
    for port in report.inputs:
        asked = dtypes.get(port.name) if isinstance(dtypes, Mapping) else None if dtypes == "float32" else dtypes
        if asked is not None and (asked if isinstance(asked, str) else np.dtype(asked).name) != port.dtype:
            raise ArgumentError(
                f"input {port.name!r} is {port.dtype} in the model, not {asked}. To compute in another type, build "
                'under PassContext(config={"tenon.dtype": "float16"}) or the like'
            )


def _options(module: IRModule, target: Target, params: Params | None) -> Options:
    constants = module.weights | {name: as_numpy(value) for name, value in (params or {}).items()}
    shapes = {name: shape for name, shape in (module.shapes or {}).items() if name not in constants}
    options: dict[str, Any] = {"shapes": shapes, "constants": constants, "outputs": module.outputs}
    if is_vta(target):
        options["calibration"] = os.environ.get("TENON_CALIBRATION") or None
    for context in _entered.get():
        options |= context.options
    return cast(Options, options)


def build(
    ir_mod: IRModule | None = None,
    target: Target | str | None = None,
    target_host: Target | str | None = None,
    params: Params | None = None,
    mod_name: str = "default",
    *,
    mod: IRModule | None = None,
    executor: Executor | None = None,
    runtime: Runtime | None = None,
) -> Factory:
    """Each of `params` is compiled in, as the value of the tensor of its name."""
    module = ir_mod or mod
    if not isinstance(module, IRModule):
        raise TypeError(f"relay.build takes the module that a frontend returns, not a {type(module).__name__}")
    chosen = Target(target or cast(Target, Target.current(allow_none=False)), target_host)
    recipe = Recipe(module.source, chosen, _options(module, chosen, params))
    report = _compiler.inspect(recipe.source, **cast(Options, {**recipe.options, "calibration": None}))
    artifact = None
    if not chosen.mcpu.startswith("cortex-m"):
        with TemporaryDirectory(prefix="tenon-") as folder:
            recipe.write(Path(folder, "model.tenon"))
            artifact = Path(folder, "model.tenon").read_bytes()
    elif report.problem:
        raise (UnsupportedError if report.unsupported else ModelError)(report.problem)
    _check_types(report, module.dtypes)
    return Factory(artifact, recipe, report)


def build_nnvm(
    graph: IRModule,
    target: Target | str | None = None,
    shape: Shapes = None,
    dtype: Types = "float32",
    params: Params | None = None,
    target_host: Target | str | None = None,
    layout: object = None,
) -> tuple[Graph, Module, Params]:
    module = replace(graph, shapes={**(graph.shapes or {}), **(shape or {})}, dtypes=dtype)
    built = build(module, target, target_host, params)
    return built.graph_json, built, built.params
