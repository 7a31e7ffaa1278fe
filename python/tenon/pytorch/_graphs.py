"""Writes FX graphs in the JSON of a .pt2, with only the fields that the importer reads.

PyTorch's own writer takes only a whole ExportedProgram, and spends seconds on stack traces and pickles.
"""

from __future__ import annotations

import json
import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import sympy
import torch
from torch._export.serde.serialize import _TORCH_TO_SERIALIZE_DTYPE
from torch.fx import GraphModule, Node

Json = dict[str, Any]

_SCHEMA = {"major": 8, "minor": 20}
_STRIDED, _SPARSE = 7, 1
_NUMBERS = (
    ("bool", (bool, torch.SymBool)),
    ("int", (int, torch.SymInt)),
    ("float", (float, torch.SymFloat)),
)
_formula = lru_cache(maxsize=4096)(sympy.srepr)


def target_name(node: Node) -> str:
    target = node.target
    if isinstance(target, torch._ops.OpOverload):
        return f"torch.ops.{target}"
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"torch.ops.higher_order.{target.name()}"
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', target)}"


def attribute_of(node: Node) -> Any:
    return operator.attrgetter(node.target)(node.graph.owning_module)


def _size(size: int | torch.SymInt) -> Json:
    if isinstance(size, int) or size.node.expr.is_number:
        return {"as_int": int(size)}
    hint = size.node.hint
    return {"as_expr": {"expr_str": _formula(size.node.expr), "hint": None if hint is None else {"as_int": int(hint)}}}


def _describe(tensor: torch.Tensor) -> Json:
    is_strided = tensor.layout == torch.strided
    return {
        "dtype": _TORCH_TO_SERIALIZE_DTYPE.get(tensor.dtype, 0),
        "sizes": [_size(size) for size in tensor.shape],
        "strides": [_size(stride) for stride in (tensor.stride() if is_strided else [0] * tensor.ndim)],
        "storage_offset": _size(tensor.storage_offset() if is_strided else 0),
        "layout": _STRIDED if is_strided else _SPARSE,
        "device": {"type": tensor.device.type},
    }


def _as_list(items: Iterable[Json]) -> Json:
    """Of the schema's lists, this is the one whose items each say what they are."""
    return {"as_optional_tensors": list(items)}


class GraphWriter:
    """Collects one graph. A value is referred to as the schema's Argument, or by a list of those."""

    def __init__(self) -> None:
        self.inputs: list[Json] = []
        self.references: dict[Node, Any] = {}
        self._nodes: list[Json] = []
        self._tensors: Json = {}
        self._integers: Json = {}

    def define(self, name: str, example: Any) -> Any:
        if isinstance(example, torch.Tensor):
            self._tensors[name] = _describe(example)
            return {"as_tensor": {"name": name}}
        if isinstance(example, list | tuple):
            return [self.define(f"{name}.{i}", item) for i, item in enumerate(example)]
        kind = next((kind for kind, types in _NUMBERS if isinstance(example, types)), None)
        if kind == "int":
            self._integers[name] = _size(example)
        return {f"as_sym_{kind}": {"as_name": name}} if kind else {"as_none": True}

    def add_input(self, node: Node, name: str | None = None) -> None:
        example = node.meta.get("val")
        if isinstance(example, bool | int | float | str):  # The export has fixed its value.
            self.references[node] = self.argument(example)
            self.inputs.append({"as_none": True})
        else:
            self.references[node] = self.define(name or node.name, example)
            self.inputs.append(self.references[node])

    def argument(self, value: Any) -> Json:
        if isinstance(value, Node):
            found = self.references[value]
            return _as_list(found) if isinstance(found, list) else found
        if isinstance(value, list | tuple):
            return _as_list(map(self.argument, value))
        if isinstance(value, float):
            return {"as_float": value if math.isfinite(value) else str(value)}
        if isinstance(value, complex):
            return {"as_complex": {"real": str(value.real), "imag": str(value.imag)}}
        if isinstance(value, torch.dtype):
            return {"as_scalar_type": _TORCH_TO_SERIALIZE_DTYPE.get(value, 0)}
        for kind, key in (bool, "as_bool"), (int, "as_int"), (str, "as_string"):
            if isinstance(value, kind):
                return {key: value}
        return {"as_none": True} if value is None else {"as_device": str(value)}

    def add_call(self, name: str, target: str, arguments: Iterable[tuple[str, Json]], example: Any) -> Any:
        results = self.define(name, example)
        self._nodes.append(
            {
                "target": target,
                "name": name,
                "inputs": [{"name": key, "arg": argument} for key, argument in arguments],
                "outputs": [] if example is None else torch.utils._pytree.tree_leaves(results, _is_reference),
            }
        )
        return results

    def add_node(self, node: Node) -> None:
        if node.op == "get_attr":
            self.references[node] = {"as_graph": {"graph": _write_body(attribute_of(node))}}
        elif node.target is operator.getitem and isinstance(self.references[node.args[0]], list):
            self.references[node] = self.references[node.args[0]][node.args[1]]
        else:
            schema = getattr(node.target, "_schema", None)
            keys = [argument.name for argument in schema.arguments] if schema else [""] * len(node.args)
            arguments = [(k, self.argument(v)) for k, v in (*zip(keys, node.args, strict=False), *node.kwargs.items())]
            self.references[node] = self.add_call(node.name, target_name(node), arguments, node.meta.get("val"))
            if stack := node.meta.get("nn_module_stack"):
                path = re.sub(r"^L\[.*?\]\.?", "", [*stack.values()][-1][0])  # Dynamo's name for the model comes first.
                self._nodes[-1]["metadata"] = {"nn_module_stack": f",{path},"}

    def finish(self, outputs: Sequence[Json]) -> Json:
        values = {"tensor_values": self._tensors, "sym_int_values": self._integers}
        return {"inputs": self.inputs, "nodes": self._nodes, "outputs": outputs, **values}


def _is_reference(item: object) -> bool:
    return isinstance(item, dict)


def write_graph(module: GraphModule, names: Mapping[str, str]) -> Json:
    """`names` gives other names to some of the inputs."""
    writer = GraphWriter()
    *nodes, output = module.graph.nodes
    for node in nodes:
        if node.op == "placeholder":
            writer.add_input(node, names.get(node.name))
        else:
            writer.add_node(node)
    results = output.args[0] if isinstance(output.args[0], list | tuple) else output.args
    return writer.finish([writer.argument(result) for result in results])


def _write_body(body: object) -> Json:
    return write_graph(body, {}) if isinstance(body, GraphModule) else GraphWriter().finish([])


def write_program(
    graph: Json,
    input_specs: Sequence[Json],
    output_specs: Sequence[Json],
    output_names: Sequence[str],
    ranges: Mapping[Any, Any],
    guards: Sequence[str] = (),
) -> bytes:
    leaves = [{"type": None}] * len(output_names)
    tree = {"type": "builtins.dict", "context": json.dumps(output_names), "children_spec": leaves}
    module = {
        "graph": graph,
        "signature": {"input_specs": input_specs, "output_specs": output_specs},
        "module_call_graph": [{"signature": {"out_spec": json.dumps([1, tree])}}],
    }
    limits = {
        str(symbol): {
            key: int(end) if isinstance(end, sympy.Integer) else None
            for key, end in (("min_val", ends.lower), ("max_val", ends.upper))
        }
        for symbol, ends in ranges.items()
    }
    program = {"graph_module": module, "schema_version": _SCHEMA, "torch_version": str(torch.__version__)}
    return json.dumps({**program, "range_constraints": limits, "guards_code": guards}, separators=(",", ":")).encode()
