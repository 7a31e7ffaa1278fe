"""A finished function of tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .. import _c
from . import _builder
from ._values import Tensor, as_sequence

Ports = Tensor | Sequence[Tensor] | Mapping[str, Tensor]


@dataclass(frozen=True)
class Function:
    """Whatever takes a model takes this, and so does the keyword `operators`."""

    data: bytes = field(repr=False)

    def SerializeToString(self) -> bytes:
        return self.data

    def save(self, path: _c.FilePath) -> None:
        """Writes a file that the `tenon` command takes as a model, or with --operator."""
        _builder.save(self.data, len(self.data), _c.encode_path(path))


def _split(ports: Ports) -> tuple[Sequence[Tensor], list[str] | None]:
    return (list(ports.values()), list(ports)) if isinstance(ports, Mapping) else (as_sequence(ports), None)


def function(inputs: Ports, outputs: Ports, ignored: Sequence[str] = ()) -> Function:
    """The function from some placeholders to some tensors. A dict gives them other names than their own.

    `ignored` names attributes that a node may have although the function does not read them.
    """
    (taken, input_names), (given, output_names) = _split(inputs), _split(outputs)
    return Function(_builder.Value("function", taken, given, input_names, output_names, ignored)._serialize())
