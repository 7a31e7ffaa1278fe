"""Notices when weights that were compiled in have changed.

A tensor's version does not count writes through `.data`. So a copy-on-write clone is kept of each weight. It takes no
memory, and the first write of any kind then moves the weight to another address.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

_address = torch.Tensor.const_data_ptr


def addresses(weights: Sequence[torch.Tensor]) -> tuple[int, ...]:
    return tuple(map(_address, weights))


def _private_file_mappings() -> list[range]:
    """Only Linux lists them."""
    maps = Path("/proc/self/maps")
    rows = [line.split() for line in maps.read_bytes().splitlines()] if maps.exists() else []
    return [
        range(*(int(end, 16) for end in row[0].split(b"-"))) for row in rows if row[1].endswith(b"p") and int(row[4])
    ]


def _is_own(weight: torch.Tensor) -> bool:
    """Whether nothing but PyTorch can write to it. Its storage stops being resizable once NumPy has seen it."""
    storage = weight.untyped_storage()
    return bool(storage.resizable()) and not storage.is_shared()


def _have_same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(torch.equal(*(x.detach().contiguous().view(-1).view(torch.uint8) for x in (a, b))))


class Snapshot:
    """The values that some weights have now. `on_freed` is called once any of them is gone."""

    def __init__(self, weights: Sequence[torch.Tensor], on_freed: Callable[[object], None]) -> None:
        mappings = _private_file_mappings() if not all(map(_is_own, weights)) else []
        for weight in weights:
            # Loaders leave weights in a mapped checkpoint, which cannot be cloned lazily.
            if not _is_own(weight) and any(_address(weight) in mapping for mapping in mappings):
                with torch.inference_mode(weight.is_inference()):
                    weight.data = weight.data.clone()
        self._weights = [weakref.ref(weight, on_freed) for weight in weights]
        self._foreign = [i for i, weight in enumerate(weights) if not _is_own(weight)]
        self.values = [(torch._lazy_clone if _is_own(weight) else torch.clone)(weight.detach()) for weight in weights]
        self.addresses = addresses(weights)

    def is_alive(self) -> bool:
        return all(own() is not None for own in self._weights)

    def is_of(self, weights: Sequence[torch.Tensor]) -> bool:
        return all(own() is weight for own, weight in zip(self._weights, weights, strict=True))

    def holds_in_place(self, weights: Sequence[torch.Tensor]) -> bool:
        """Whether weights that are at the same addresses as before have the same values."""
        return all(_have_same_bits(self.values[i], weights[i]) for i in self._foreign)

    def holds(self, weights: Sequence[torch.Tensor]) -> bool:
        pairs = zip(self.values, weights, strict=True)
        return all(_address(old) == _address(new) or _have_same_bits(old, new) for old, new in pairs)
