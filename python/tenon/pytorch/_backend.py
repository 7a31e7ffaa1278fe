"""The backend of torch.compile: divides a graph between Tenon and PyTorch."""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree

from .. import _compiler
from .._callbacks import warn
from . import _graphs
from ._segments import Segment


class Options(_compiler.Options, total=False):
    target: str
    threads: int
    device: int


def _tensors_of(node: Node) -> list[torch.Tensor]:
    return [x for x in _pytree.tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]


def _producer(node: Node) -> Node:
    return _producer(node.args[0]) if node.target is operator.getitem and isinstance(node.args[0], Node) else node


def _is_view(node: Node) -> bool:
    target = _producer(node).target
    return bool(getattr(target, "is_view", False)) or target is torch.ops.aten._unsafe_view.default


def _operator_name(node: Node) -> str:
    return str(getattr(node.target, "overloadpacket", _graphs.target_name(node).removeprefix("torch.ops.")))


def _draws(node: Node) -> bool:
    """Attention and dropout are marked as random even where they drop nothing."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    arguments = node.target._schema.arguments
    given = {argument.name: argument.default_value for argument in arguments}
    given |= dict(zip(given, node.args, strict=False)) | node.kwargs
    return bool(given.get("dropout_p", 1)) and given.get("train") is not False


def _reason_to_leave(node: Node) -> str | None:
    tensors = [x for each in (node, *node.all_input_nodes) for x in _tensors_of(each)]
    if any(x.device.type != "cpu" or x.layout != torch.strided for x in tensors):
        return "it has tensors that are sparse, or are not on the CPU"
    if _draws(node):
        return "it draws from PyTorch's generator"
    return None


class _Division:
    """Finds the runs of nodes that Tenon can compute."""

    def __init__(self, module: GraphModule, fixed: Collection[Node], options: Mapping[str, Any]) -> None:
        self._fixed, self._options = fixed, options
        places = {node: place for place, node in enumerate(module.graph.nodes)}
        # The items of a result stay beside the node that gives them.
        self.calls = sorted((node for node in places if node.op == "call_function"), key=lambda n: places[_producer(n)])
        self.left = {node: reason for node in self.calls if (reason := _reason_to_leave(node))}
        self.segments: dict[Node, tuple[Segment, list[Node]]] = {}
        """By each node of a segment: that segment, and the nodes whose values it gives."""
        while not self._try_to_divide():
            pass

    def _try_to_divide(self) -> bool:
        """Stops at the first run in which it finds more to leave. The runs before that one are settled."""
        for is_left, group in itertools.groupby(
            self.calls, lambda node: bool({node, _producer(node)} & self.left.keys())
        ):
            nodes = list(group)
            outputs = [] if is_left or nodes[0] in self.segments else self._outputs_of(nodes)
            if not outputs:
                continue
            segment = Segment(nodes, outputs, self._fixed, self._options)
            if refused := self._refused(segment, nodes, outputs):
                self.left |= refused
                return False
            self.segments |= dict.fromkeys(nodes, (segment, outputs))
        return True

    @staticmethod
    def _outputs_of(nodes: Sequence[Node]) -> list[Node]:
        """A view that is read elsewhere is made by PyTorch, so that it shares its storage as it should."""
        inside, leaving, outputs = set(nodes), set(), []
        for node in reversed(nodes):
            if all(user in inside and user not in leaving for user in node.users):
                continue
            if _is_view(node) or isinstance(node.meta.get("val"), list | tuple):
                leaving.add(node)
            else:
                outputs.append(node)
        return outputs[::-1]

    def _refused(self, segment: Segment, nodes: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, str]:
        if any(
            x.is_complex() for node in (*segment.inputs, *outputs) if node not in self._fixed for x in _tensors_of(node)
        ):
            touching = (
                node
                for node in nodes
                if any(x.is_complex() for y in (node, *node.all_input_nodes) for x in _tensors_of(y))
            )
            return dict.fromkeys(touching, "its complex numbers pass between Tenon and PyTorch")
        report = _compiler.inspect(segment.text, operators=self._options.get("operators"))
        if not report.problem:
            return {}
        missing = {name.removeprefix("complex ") for name in report.unsupported}
        if lacking := [node for node in nodes if _operator_name(node) in missing]:
            return dict.fromkeys(lacking, "Tenon lacks it")
        named = {name.rpartition("/")[2] for name in re.findall(r"node '([^']*)'", report.problem)}
        blamed = [node for node in nodes if node.name in named]
        return dict.fromkeys(blamed[:1] or nodes, report.problem)


def _compile_graph(module: GraphModule, _examples: Sequence[Any], options: Mapping[str, Any]) -> Callable[..., Any]:
    facts = torch._guards.TracingContext.get().fw_metadata
    placeholders = module.graph.find_nodes(op="placeholder")
    changed = {i for i, info in enumerate(facts.input_info) if info.mutates_data}
    fixed = {placeholders[i] for i in facts.static_input_indices if i not in changed and i < len(placeholders)}
    fixed |= set(module.graph.find_nodes(op="get_attr"))
    fixed = {
        node
        for node in fixed
        if _tensors_of(node) and not torch.fx.experimental.symbolic_shapes.free_symbols(node.meta["val"])
    }
    division = _Division(module, fixed, options)
    reasons = dict.fromkeys(
        f"{_operator_name(node)} ({reason})" for node, reason in division.left.items() if node is _producer(node)
    )
    if reasons:
        warn(f"Tenon leaves to PyTorch: {'; '.join(reasons)}")
    graph, copies = Graph(), dict[Node, Node]()

    def value_of(node: Node) -> Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, value_of)
        return copies[node]

    for node in (*placeholders, *division.calls, module.graph.output_node()):
        if node not in division.segments:
            value_of(node)
            continue
        segment, outputs = division.segments[node]
        if outputs[0] not in copies:
            call = graph.call_function(segment, tuple(map(value_of, segment.inputs)))
            copies |= {output: graph.call_function(operator.getitem, (call, i)) for i, output in enumerate(outputs)}
    boxed: Callable[..., Any] = make_boxed_func(GraphModule(module, graph).forward)
    return boxed


def backend(
    module: GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are the keywords of `tenon.compile`, such as {"dtype": "bfloat16"}."""
    _compiler.check_keywords(options or {}, Options)
    compiled: Callable[..., Any] = module.forward
    if torch.is_grad_enabled() and any(isinstance(x, torch.Tensor) and x.requires_grad for x in examples):
        warn("this call needs gradients, so PyTorch runs it; for inference, call the model under torch.no_grad()")
    else:
        left_whole = lambda graph, _: make_boxed_func(graph.forward)  # noqa: E731
        inference = partial(_compile_graph, options=options or {})
        compiled = aot_autograd(fw_compiler=left_whole, inference_compiler=inference)(module, examples)
    return compiled
