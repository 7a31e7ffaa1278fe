"""relay.frontend. Each returns the model with its weights inside it, and so no parameters."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from .. import _compiler
from .._errors import ArgumentError
from .._programs import Program, is_torch_model
from .._tensors import Array
from ._advice import Advising
from ._arrays import as_numpy, differ_only_in_ones

Shapes = Mapping[str, Sequence[int]] | None
Types = Mapping[str, Any] | str | None
Params = dict[str, Any]

_MXNET_TYPES = ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")


@dataclass(repr=False)
class IRModule(Advising):
    """A model file and how to read it. Nothing is compiled until it is built."""

    source: str | bytes | Program
    shapes: Shapes = None
    dtypes: Types = None
    outputs: Sequence[str] | None = None
    weights: dict[str, Array] = field(default_factory=dict)

    def __getitem__(self, name: str) -> IRModule:
        if name != "main":
            raise ArgumentError(f"the module has no function {name!r}, only 'main'")
        return self

    def __repr__(self) -> str:
        report = _compiler.inspect(self.source, shapes=self.shapes, outputs=self.outputs, constants=self.weights)
        ports = (", ".join(port.name for port in ports) for ports in (report.inputs, report.outputs))
        return "<tenon.tvm.IRModule of {}: ({}) -> ({})>".format(report.format, *ports)


def _source(model: Any, expected: str) -> str | bytes:
    if isinstance(model, str | os.PathLike):
        return os.path.abspath(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if hasattr(model, "SerializeToString"):
        return bytes(model.SerializeToString())
    raise TypeError(f"the model must be {expected}, a file's path or its bytes, not a {type(model).__name__}")


def from_onnx(
    model: Any,
    shape: Shapes = None,
    dtype: Types = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
    convert_config: object = None,
) -> tuple[IRModule, Params]:
    """The model's own opset says what its operators mean, and its weights are always frozen."""
    return IRModule(_source(model, "an onnx.ModelProto"), shape, dtype), {}


def from_tflite(model: Any, shape_dict: Shapes = None, dtype_dict: Types = None) -> tuple[IRModule, Params]:
    source = _source(model._tab.Bytes if hasattr(model, "_tab") else model, "a tflite.Model")
    shapes = dict(shape_dict or {})
    # TVM lets a script leave out an axis of 1, and its own tutorial does.
    for port in _compiler.inspect(source).inputs if shapes else ():
        declared = [size if isinstance(size, int) else 1 for size in port.shape or ()]
        given = shapes.get(port.name, declared)
        if len(given) != len(declared) and differ_only_in_ones(given, declared):
            shapes[port.name] = declared
    return IRModule(source, shapes, dtype_dict), {}


def from_tensorflow(
    graph: Any,
    layout: str | None = "NHWC",
    shape: Shapes = None,
    outputs: Sequence[str] | None = None,
    convert_config: object = None,
) -> tuple[IRModule, Params]:
    """As in TVM, `layout` does not change that of inputs or outputs."""
    return IRModule(_source(graph, "a GraphDef"), shape, None, outputs), {}


def from_pytorch(
    script_module: Any,
    input_infos: Sequence[tuple[str, Any]],
    custom_convert_map: object = None,
    default_dtype: str = "float32",
) -> tuple[IRModule, Params]:
    """Takes an nn.Module, untraced, or an ExportedProgram. An input is (name, shape) or (name, (shape, type))."""
    if not is_torch_model(script_module):
        raise TypeError(f"the model must be a module or a program of PyTorch's, not a {type(script_module).__name__}")
    if custom_convert_map:
        raise ArgumentError(
            "custom_convert_map builds Relay; write the operator with tenon.te, and give it to tenon.compile"
        )
    from ..pytorch import _export

    inputs = {name: info if info and isinstance(info[-1], str) else (info, default_dtype) for name, info in input_infos}
    return IRModule(
        _export.with_inputs(script_module, inputs), {name: shape for name, (shape, _) in inputs.items()}
    ), {}


def _trace(block: Any, shape: Shapes) -> tuple[Any, Params]:
    """A Gluon block's symbol and weights."""
    if not shape:
        raise ArgumentError('a Gluon block needs the names of its inputs, as in shape={"data": (1, 3, 224, 224)}')
    symbols = import_module("mxnet").sym
    results = block(*map(symbols.Variable, shape))
    symbol = symbols.Group(list(results)) if isinstance(results, list | tuple) else results
    return symbol, {weight.name: weight.data() for weight in block.collect_params().values()}


def from_mxnet(
    symbol: Any,
    shape: Shapes = None,
    dtype: Types = "float32",
    arg_params: Params | None = None,
    aux_params: Params | None = None,
) -> tuple[IRModule, Params]:
    """Takes a symbol or a HybridBlock. Or, with no need of MXNet, the path of a symbol file with weights beside it."""
    weights = {**(arg_params or {}), **(aux_params or {})}
    if hasattr(symbol, "collect_params"):
        symbol, weights = _trace(symbol, shape)
    if not hasattr(symbol, "tojson"):
        arrays = {name: as_numpy(value) for name, value in weights.items()}
        return IRModule(_source(symbol, "a Symbol or a HybridBlock"), shape, dtype, weights=arrays), {}
    graph, arrays = json.loads(symbol.tojson()), {}
    for variable in (node for node in graph["nodes"] if node["op"] == "null"):
        name = variable["name"]
        type_name = dtype.get(name) if isinstance(dtype, Mapping) else dtype
        if name in weights:
            arrays[name] = as_numpy(weights[name])
        elif type_name in _MXNET_TYPES[1:]:  # a symbol need not say what its inputs are
            variable.setdefault("attrs", {})["__dtype__"] = str(_MXNET_TYPES.index(type_name))
    return IRModule(json.dumps(graph).encode(), shape, dtype, weights=arrays), {}
