"""From an nn.Module or an ExportedProgram to what the compiler opens."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._errors import ArgumentError, UnsupportedError
from .._programs import Program
from . import _graphs, _tensors

_WEIGHTS = {InputKind.PARAMETER: "parameter", InputKind.BUFFER: "buffer", InputKind.CONSTANT_TENSOR: "tensor_constant"}
_MUTATIONS = {
    OutputKind.BUFFER_MUTATION: "buffer",
    OutputKind.PARAMETER_MUTATION: "parameter",
    OutputKind.USER_INPUT_MUTATION: "user_input",
}


def export(module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], **options: Any) -> ExportedProgram:
    try:
        with torch.no_grad():
            return torch.export.export(getattr(module, "_orig_mod", module), tuple(args), dict(kwargs), **options)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise UnsupportedError(
            f"torch.export cannot trace {type(module).__name__} with these examples: {cause}; mend that, or use "
            "torch.compile(model, backend='tenon'), which leaves such parts to PyTorch"
        ) from error


def _output_names(program: ExportedProgram) -> list[str]:
    """An output that has a key is named by its path, as in a .pt2, and any other by its node."""
    specs = [spec for spec in program.graph_signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]

    def paths(tree: Any, path: tuple[str, ...], has_key: bool) -> list[str | None]:
        if tree.is_leaf():
            return [".".join(path) if has_key else None]
        keys = getattr(tree.context, "_fields", tree.context)
        keys = keys[0] if isinstance(keys, list) and keys and isinstance(keys[0], list) else keys
        keys = keys if isinstance(keys, list | tuple) else ()
        found = []
        for i, child in enumerate(tree.children()):
            is_key = i < len(keys) and isinstance(keys[i], str)
            found += paths(child, (*path, keys[i] if is_key else str(i)), has_key or is_key)
        return found

    named = paths(program.call_spec.out_spec, (), False)
    return [path or spec.arg.name or "output" for path, spec in zip(named, specs, strict=True)]


def _guards_by_position(program: ExportedProgram) -> list[str]:
    """A guard names an input by its path among the arguments, which means nothing once the input is renamed."""

    def by_position(path: re.Match[str]) -> str:
        name, names = "_".join(re.findall(r"\w+", path[1])).lower(), program.graph_signature.user_inputs
        return f"L['flat_args'][{names.index(name)}]" if name in names else path[0]

    return [re.sub(r"L((?:\[[^]]+\])+)", by_position, guard) for guard in program._guards_code]


def to_program(program: ExportedProgram, input_names: Sequence[str] = ()) -> Program:
    """`input_names` renames the first of the inputs."""
    stored = {**program.state_dict, **program.constants}
    if any(map(is_traceable_wrapper_subclass, stored.values())):
        program = program.run_decompositions({})
        stored = {**program.state_dict, **program.constants}
    signature = program.graph_signature
    names = dict(zip(signature.user_inputs, input_names, strict=False))
    used = {node.name for node in program.graph.find_nodes(op="placeholder") if node.users}
    input_specs, output_specs, weights = [], [], {}
    for spec in signature.input_specs:
        if kind := _WEIGHTS.get(spec.kind):
            input_specs.append({kind: {f"{kind}_name": spec.target}})
            if spec.arg.name in used or spec.target in signature.buffers_to_mutate.values():
                weights[spec.arg.name] = stored[spec.target]
        elif spec.kind == InputKind.USER_INPUT:
            input_specs.append({"user_input": {}})
        else:
            raise UnsupportedError(f"the program's input {spec.arg.name!r} is a {spec.kind.name}, and not a tensor")
    for spec in signature.output_specs:
        kind = _MUTATIONS.get(spec.kind)
        changed = {f"{kind}_mutation": {f"{kind}_name": names.get(spec.target, spec.target)}}
        output_specs.append(changed if kind else {spec.kind.name.lower(): {}})
    graph = _graphs.write_graph(program.graph_module, names)
    guards = _guards_by_position(program) if names else program._guards_code
    text = _graphs.write_program(
        graph, input_specs, output_specs, _output_names(program), program.range_constraints, guards
    )
    return _tensors.lend(text, weights)


def prepare(model: Any, examples: Any) -> tuple[Program, Mapping[str, Any] | None]:
    """Also returns the examples by name, if they have yet to pin the program's sizes."""
    if isinstance(examples, torch.Tensor):
        examples = (examples,)
    if not isinstance(model, ExportedProgram):
        if examples is None:
            raise ArgumentError("an nn.Module is compiled for some arguments; give them as in examples=(x,)")
        examples = _pytree.tree_map(lambda x: torch.as_tensor(x) if hasattr(x, "__array_interface__") else x, examples)
        by_name = isinstance(examples, Mapping)
        return to_program(export(model, () if by_name else examples, examples if by_name else {})), None
    if examples is not None and not isinstance(examples, Mapping):
        names, leaves = model.graph_signature.user_inputs, _pytree.tree_leaves(examples)
        if len(leaves) != len(names):
            raise ArgumentError(f"the program takes {len(names)} inputs, but there are {len(leaves)} examples")
        examples = {name: x for name, x in zip(names, leaves, strict=True) if hasattr(x, "shape")}
    return to_program(model), examples and _pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, dict(examples))


def with_inputs(model: Any, inputs: Mapping[str, tuple[Sequence[int], str]]) -> Program:
    """For TVM's frontend, which names the inputs and gives the shape and type of each."""
    examples = tuple(torch.zeros(tuple(shape), dtype=getattr(torch, dtype)) for shape, dtype in inputs.values())
    program = model if isinstance(model, ExportedProgram) else export(model, examples, {})
    if (count := len(program.graph_signature.user_inputs)) != len(inputs):
        raise ArgumentError(f"the model takes {count} inputs, but input_infos has {len(inputs)}")
    return to_program(program, list(inputs))
