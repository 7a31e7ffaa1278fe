"""PyTorch's models as the compiler takes them. This file does not import PyTorch, which is an optional extra."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from . import _c
from ._errors import ArgumentError


class TorchModel(Protocol):
    """A torch.nn.Module or a torch.export.ExportedProgram."""

    def named_parameters(self) -> Any: ...


@dataclass(frozen=True)
class Program:
    """A graph in the JSON of a .pt2, and its weights, which stay in PyTorch's memory."""

    graph: bytes
    weights: Mapping[str, _c.DLTensor]
    owners: object
    """What keeps that memory alive."""

    def open(self, compiler: ctypes.c_void_p) -> None:
        _c.compiler_open_memory(self.graph, len(self.graph), compiler)
        for name, weight in self.weights.items():
            _c.compiler_lend_constant(compiler, _c.encode(name), weight)


def is_torch_model(model: object) -> bool:
    kinds = (kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("torch."))
    return any(name in ("Module", "ExportedProgram") for name in kinds)


def export_any(source: Any, examples: Any) -> tuple[Any, Mapping[str, Any] | None]:
    """Replaces each PyTorch model in a source with its Program. Also returns the examples that are left, by name."""
    if is_torch_model(source):
        from .pytorch import _export

        return _export.prepare(source, examples)
    if examples is not None and not isinstance(examples, Mapping):
        raise ArgumentError("only one PyTorch model takes its examples in order; give them by name, as in {'input': x}")
    models = source.values() if isinstance(source, Mapping) else source if isinstance(source, list | tuple) else ()
    if any(is_torch_model(model) and callable(getattr(model, "forward", None)) for model in models):
        raise ArgumentError("an nn.Module among several models has no examples; give torch.export.export's result")
    programs = [export_any(model, None)[0] if is_torch_model(model) else model for model in models]
    if isinstance(source, Mapping):
        return dict(zip(source, programs, strict=True)), examples
    return programs or source, examples
