"""graph_executor and debug_executor: a Model, with the inputs and outputs that TVM's executors keep between calls."""

from __future__ import annotations

import math
import statistics
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import _c, _tensors
from .._errors import ArgumentError
from .._model import Model
from .._tensors import Array, TensorInfo
from .._tools import bench, profile
from . import _files
from ._advice import Advising
from ._arrays import Device, Loadable, NDArray, as_numpy, differ_only_in_ones


def _check_counts(number: int, repeat: int) -> None:
    if number < 1 or repeat < 1:
        raise ArgumentError(f"number and repeat must be at least 1, not {number} and {repeat}")


class BenchmarkResult:
    """Each of the results is the mean seconds of a run, in one repeat."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results = tuple(results)
        self.mean, self.median = statistics.fmean(results), statistics.median(results)
        self.min, self.max, self.std = min(results), max(results), statistics.pstdev(results)

    def __repr__(self) -> str:
        names = "mean", "median", "min", "max", "std"
        return ", ".join(f"{name} {getattr(self, name) * 1e3:.4f} ms" for name in names)


def time_runs(
    model: Model, inputs: dict[str, Array], number: int, repeat: int, min_repeat_ms: float
) -> BenchmarkResult:
    _check_counts(number, repeat)
    while True:
        run_ms = bench(model, inputs, runs=number * repeat).run_ms
        totals = [sum(run_ms[first : first + number]) for first in range(0, len(run_ms), number)]
        if not 0 < min(totals) < min_repeat_ms:
            return BenchmarkResult([total / number / 1e3 for total in totals])
        number = math.ceil(1.1 * number * min_repeat_ms / min(totals))


def _zeros(port: TensorInfo, device: Device) -> NDArray:
    """Where a size is open, it starts as 0."""
    shape = [size if isinstance(size, int) else 0 for size in port.shape or ()]
    return NDArray(np.zeros(shape, _tensors.numpy_type(port.dtype)), device)


def _find(role: str, ports: Sequence[TensorInfo], key: int | str) -> TensorInfo:
    for index, port in enumerate(ports):
        if key in (index, port.name, f"{port.name}:0"):
            return port
    raise ArgumentError(f"the model has no {role} {key!r}; its {role}s are {[port.name for port in ports]}")


def _check_device(model: Model, device: Device) -> None:
    api = "cpu" if model.board else model.target.split()[0]
    if device.api != api and (api, device.api) != ("vta", "cpu"):
        raise ArgumentError(f'the library was built for "{model.target}", so it runs on {Device(api)}, not on {device}')
    if api == "vta" and "vta" not in model.placement:
        warnings.warn(
            "no layer runs on VTA. A float model needs samples of its inputs, to be quantized with: name their .npz in "
            'TENON_CALIBRATION, or build under vta.build_config(config={"tenon.calibration": samples})',
            stacklevel=4,
        )


class GraphExecutor(Advising):
    """Both TVM's GraphModule and the module inside it. `model` is Tenon's own."""

    def __init__(self, library: Loadable, devices: Device | Sequence[Device]) -> None:
        listed = [devices] if isinstance(devices, Device) else list(devices)
        if not listed or not all(isinstance(device, Device) for device in listed):
            raise TypeError(f"an executor needs a device, such as cpu(0), not {devices!r}")
        self.device = next((device for device in listed if device.api != "cpu"), listed[0])
        self.model = library.load_on(self.device)
        _check_device(self.model, self.device)
        self._inputs: dict[str, NDArray] = {}
        self._made_up: list[str] = []  # the inputs that the last run had no value for
        self._outputs = {port.name: _zeros(port, self.device) for port in self.model.outputs}

    @property
    def module(self) -> GraphExecutor:
        return self

    def get_function(self, name: str) -> Any:
        return getattr(self, name)

    __getitem__ = get_function

    def get_num_inputs(self) -> int:
        return len(self.model.inputs)

    def get_num_outputs(self) -> int:
        return len(self.model.outputs)

    def get_input_index(self, name: str) -> int:
        return next((index for index, port in enumerate(self.model.inputs) if port.name == name), -1)

    def get_input_info(self) -> tuple[dict[str, Any], dict[str, Any]]:
        ports = self.model.inputs
        return {port.name: port.shape for port in ports}, {port.name: port.dtype for port in ports}

    def set_input(self, key: int | str | None = None, value: Any = None, /, **params: Any) -> None:
        """Copies the value, and converts it to the input's type."""
        # A model's inputs may themselves be called "key" and "value".
        if key is None and isinstance(params.get("key"), int | str):
            key = params.pop("key")
        if key is not None and value is None:
            value = params.pop("value", None)
        for name, given in [*([] if key is None else [(key, value)]), *params.items()]:
            port, values = _find("input", self.model.inputs, name), as_numpy(given)
            if values.dtype.kind in "OSUc":
                raise ArgumentError(f"input {port.name!r} takes an array of {port.dtype}, not {given!r}")
            held = self._inputs.get(port.name) or _zeros(port, self.device)
            if any(isinstance(size, str) for size in port.shape or ()):
                held.values = values.astype(held.values.dtype)
            elif differ_only_in_ones(values.shape, held.shape):
                held.copyfrom(values)
            else:
                raise ArgumentError(f"input {port.name!r} takes the shape {held.shape}, not {values.shape}")
            self._inputs[port.name] = held

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        _files.load_param_dict(params_bytes)

    def get_input(self, index: int | str, out: NDArray | None = None) -> NDArray:
        """The next run reads what is written to it."""
        port = _find("input", self.model.inputs, index)
        held = self._inputs.setdefault(port.name, _zeros(port, self.device))
        return held.copyto(out) if out else held

    def get_output(self, index: int | str, out: NDArray | None = None) -> NDArray:
        """The next run overwrites it."""
        if self._made_up:
            raise ArgumentError(f"input {self._made_up[0]!r} was never set; call set_input, and run again")
        held = self._outputs[_find("output", self.model.outputs, index).name]
        return held.copyto(out) if out else held

    def _values(self) -> dict[str, Array]:
        """Scripts that only time a model often set no input. Such a run takes zeros, and its outputs cannot be read."""
        values = {name: held.values for name, held in self._inputs.items()}
        for _, port in self.model._needed:
            if port.name not in self._inputs and not any(isinstance(size, str) for size in port.shape or ()):
                values[port.name] = _zeros(port, self.device).values
        return values

    def run(self, **input_dict: Any) -> None:
        self.set_input(**input_dict)
        inputs = self._values()
        self._made_up = [name for name in inputs if name not in self._inputs]
        for name, values in self.model.run(inputs).items():
            if not self._made_up:
                self._outputs[name].values = values

    def time_evaluator(
        self, func_name: str, dev: Device | None = None, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0
    ) -> Callable[[], BenchmarkResult]:
        """After a warm-up, each repeat has `number` runs, or more if it would be under `min_repeat_ms`."""
        if func_name != "run":
            raise ArgumentError(f'only "run" can be timed, not {func_name!r}; debug_executor times each layer')
        _check_counts(number, repeat)

        def evaluate() -> BenchmarkResult:
            GraphExecutor.run(self)
            return time_runs(self.model, self._values(), number, repeat, min_repeat_ms)

        return evaluate

    def benchmark(
        self,
        device: Device,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        end_to_end: bool = False,
        **inputs: Any,
    ) -> BenchmarkResult:
        """The times always include copying to and from a GPU, and never the network."""
        self.set_input(**inputs)
        return self.time_evaluator(func_name, device, number, repeat, min_repeat_ms or 0)()


class DebugExecutor(GraphExecutor):
    """A node is one of the model's kernels, under the names of the layers that were fused into it."""

    dump_root: _c.FilePath | None = None

    @property
    def debug_datum(self) -> DebugExecutor:
        return self

    def get_graph_nodes(self) -> list[dict[str, str]]:
        steps = self.model._steps()
        return [{"name": _c.decode(step.layers or step.kind), "op": _c.decode(step.kind)} for step in steps]

    def run_individual(self, number: int, repeat: int = 1, min_repeat_ms: float = 0) -> list[list[float]]:
        """For each node, its median seconds in each repeat."""
        _check_counts(number, repeat)
        repeats: list[list[float]] = []
        while len(repeats) < repeat:
            found = profile(self.model, self._values(), runs=number)
            if 0 < (total_ms := sum(found.whole.run_ms)) < min_repeat_ms:
                number = math.ceil(1.1 * number * min_repeat_ms / total_ms)
            else:
                repeats.append([kernel.median_ms / 1e3 for kernel in found.kernels])
        return [list(node) for node in zip(*repeats, strict=True)]

    def profile(self, **input_dict: Any) -> str:
        """Runs the model, and gives a table of the nodes' times."""
        super().run(**input_dict)
        seconds = [times[0] for times in self.run_individual(1)]
        rows = [f"{'Time(us)':>12} {'Time(%)':>8}  {'Ops':<16} Node Name"]
        for node, each in zip(self.get_graph_nodes(), seconds, strict=True):
            name = "".join(letter if letter.isprintable() else "?" for letter in node["name"])
            rows.append(f"{each * 1e6:12.2f} {100 * each / (sum(seconds) or 1):8.1f}  {node['op']:<16} {name}")
        return "\n".join([*rows, f"{sum(seconds) * 1e6:12.2f} {'':8}  {'':16} Total_time"])

    def run(self, **input_dict: Any) -> None:
        table = self.profile(**input_dict)
        print(table)
        if self.dump_root:
            Path(self.dump_root).mkdir(parents=True, exist_ok=True)
            with _files.replacing(Path(self.dump_root, "profile.txt")) as file:
                file.write(f"{table}\n".encode())


def GraphModule(module: GraphExecutor) -> GraphExecutor:
    if not isinstance(module, GraphExecutor):
        raise TypeError(f'GraphModule takes what lib["default"](device) returns, not a {type(module).__name__}')
    return module


def create(graph_json_str: str, libmod: Loadable, device: Any = None, *, ctx: Any = None) -> GraphExecutor:
    return GraphExecutor(libmod, device or ctx)


def create_debug(
    graph_json_str: str, libmod: Loadable, device: Any = None, dump_root: _c.FilePath | None = None, *, ctx: Any = None
) -> DebugExecutor:
    executor = DebugExecutor(libmod, device or ctx)
    executor.dump_root = dump_root
    return executor
