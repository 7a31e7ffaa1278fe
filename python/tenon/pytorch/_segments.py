"""A run of an FX graph's nodes that Tenon computes, as a function of PyTorch's tensors."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._sympy.value_ranges import ValueRanges

from .. import _compiler
from .._callbacks import warn
from .._model import Model
from . import _graphs, _tensors, _weights

# After this many changes of the weights, compiling them in again is taken to be a waste.
_MOST_CHANGES = 2


def _hint(size: Any) -> int:
    return int(size if isinstance(size, int) else size.node.hint or 1)


def _axes_by_stride(example: torch.Tensor) -> list[int]:
    """From the outermost to the innermost. Axes of size 1 keep their places."""
    long = [axis for axis, size in enumerate(example.shape) if not isinstance(size, int) or size > 1]
    ordered = iter(sorted(long, key=lambda axis: -_hint(example.stride(axis))))
    return [next(ordered) if axis in long else axis for axis in range(example.ndim)]


@dataclass
class _Variant:
    model: Model
    snapshot: _weights.Snapshot
    changes: int


class Segment:
    """It is compiled at its first call, and again for other weights, as when several modules share one graph."""

    def __init__(
        self, nodes: Sequence[Node], outputs: Sequence[Node], fixed: Collection[Node], options: Mapping[str, Any]
    ) -> None:
        self.__name__ = "tenon_segment"
        self._options, self._lock = options, threading.RLock()
        self._variants: dict[tuple[int, ...], _Variant] = {}
        self._general: Model | None = None
        inside = set(nodes)
        read = dict.fromkeys(source for node in nodes for source in node.all_input_nodes if source not in inside)
        writer = _graphs.GraphWriter()
        weights = [node for node in read if node in fixed]
        tensors = [node for node in read if node not in fixed and isinstance(node.meta.get("val"), torch.Tensor)]
        for node in *weights, *tensors:
            writer.add_input(node)
        others = [node for node in read if node not in writer.references and not self._derive(writer, node, tensors)]
        for node in others:
            writer.add_input(node)
        for node in nodes:
            writer.add_node(node)
        self.inputs = [*weights, *tensors, *others]
        """The nodes whose values it is called with."""
        self._names, self._weight_count = [node.name for node in self.inputs], len(weights)
        self._results: list[tuple[torch.dtype | None, list[int] | None]] = []
        graph = writer.finish([self._add_result(writer, node) for node in outputs])
        symbols = {symbol for node in self.inputs for symbol in free_symbols(node.meta["val"])}
        # Guards keep a size that is known before the run above 1. One that depends on the data may be 0.
        ranges = {symbol: ValueRanges(2, 2**31 - 1) for symbol in symbols if symbol.is_positive}
        self.text = _graphs.write_program(
            graph,
            [{"user_input": {}}] * len(self.inputs),
            [{"user_output": {}}] * len(outputs),
            [f"output.{i}" for i in range(len(outputs))],
            ranges,
        )

    @staticmethod
    def _derive(writer: _graphs.GraphWriter, node: Node, tensors: Sequence[Node]) -> bool:
        """Writes a value that need not be passed: a branch's graph, or a number that is a size of an input."""
        example = node.meta.get("val")
        if node.op == "get_attr":
            writer.add_node(node)
        for tensor in tensors if isinstance(example, torch.SymInt) else ():
            for axis, size in enumerate(tensor.meta["val"].shape):
                if isinstance(size, torch.SymInt) and size.node.expr == example.node.expr:
                    arguments = ("self", writer.argument(tensor)), ("dim", writer.argument(axis))
                    writer.references[node] = writer.add_call(node.name, "torch.ops.aten.sym_size.int", arguments, size)
                    return True
        return bool(node.op == "get_attr")

    def _add_result(self, writer: _graphs.GraphWriter, node: Node) -> _graphs.Json:
        """Later code may count on a result's strides, so it is computed in the order that PyTorch would store it."""
        example, result = node.meta["val"], writer.argument(node)
        is_tensor = isinstance(example, torch.Tensor)
        order = _axes_by_stride(example) if is_tensor else []
        is_permuted = order != sorted(order)
        if is_permuted:
            arguments = ("self", result), ("dims", writer.argument(order))
            result = writer.add_call(
                f"{node.name}.stored", "torch.ops.aten.permute.default", arguments, example.permute(order)
            )
        back = [order.index(axis) for axis in range(len(order))] if is_permuted else None
        self._results.append((example.dtype if is_tensor else None, back))
        return result

    def _compile(self, values: Sequence[Any], constants: Sequence[torch.Tensor]) -> Model:
        program = _tensors.lend(self.text, dict(zip(self._names, constants, strict=False)))
        given = [*zip(self._names, values, strict=True)][len(constants) :]
        typical = {name: tuple(x.shape) for name, x in given if isinstance(x, torch.Tensor) and x.numel()}
        return _compiler.compile(program, **{"threads": torch.get_num_threads(), "typical": typical, **self._options})

    def _forget(self, _weight: object) -> None:
        with self._lock:
            self._variants = {key: own for key, own in self._variants.items() if own.snapshot.is_alive()}

    def _model_for(self, values: Sequence[Any]) -> Model:
        weights = values[: self._weight_count]
        with self._lock:
            old = next((own for own in self._variants.values() if own.snapshot.is_of(weights)), None)
            is_same = old is not None and old.snapshot.holds(weights)
            changes = old.changes + (not is_same) if old else 0
            self._variants = {key: own for key, own in self._variants.items() if own is not old}
            if changes > _MOST_CHANGES:
                warn("the weights keep changing, so Tenon now reads them at each call, which is slower")
                self._variants, self._general = {}, self._compile(values, ())
                return self._general
            snapshot = _weights.Snapshot(weights, self._forget)
            model = old.model if old and is_same else self._compile(values, snapshot.values)
            self._variants[snapshot.addresses] = _Variant(model, snapshot, changes)
            return model

    def __call__(self, *values: Any) -> list[Any]:
        weights = values[: self._weight_count]
        known = None if self._general else self._variants.get(_weights.addresses(weights))
        is_fresh = known is not None and known.snapshot.holds_in_place(weights)
        model = known.model if known and is_fresh else self._general or self._model_for(values)
        first = 0 if model is self._general else self._weight_count
        inputs = (x.detach() if isinstance(x, torch.Tensor) else x for x in values[first:])
        arrays = model.run(dict(zip(self._names[first:], inputs, strict=True))).values()
        results = []
        for array, (dtype, back) in zip(arrays, self._results, strict=True):
            result = array.item() if dtype is None else _tensors.from_array(array, dtype)
            results.append(result if back is None else result.permute(back))
        return results
