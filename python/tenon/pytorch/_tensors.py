"""Between PyTorch's tensors and the library's, with no copy."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from .. import _c, _tensors
from .._errors import ArgumentError
from .._programs import Program

_CPU = 1


def type_name(dtype: torch.dtype) -> str:
    """The library keeps a complex64 in a uint64."""
    return "uint64" if dtype == torch.complex64 else str(dtype).removeprefix("torch.")


def lend(graph: bytes, weights: Mapping[str, torch.Tensor]) -> Program:
    """Only a weight that is on a GPU, or is not in row-major order, is copied."""
    described, owners = {}, []
    for name, weight in weights.items():
        if weight.is_meta:
            raise ArgumentError(f"the weight {name!r} is on the meta device, and has no data; load the weights first")
        dense = weight.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous()
        code = _tensors.type_code(f"the weight {name!r}", _tensors.numpy_type(type_name(dense.dtype)))
        shape = _c.sizes(list(dense.shape))
        described[name] = _c.DLTensor(dense.const_data_ptr(), _CPU, 0, dense.ndim, _c.DLDataType(*code, 1), shape)
        owners.append(dense)
    return Program(graph, described, owners)


def from_array(array: _tensors.Array, dtype: torch.dtype) -> torch.Tensor:
    """PyTorch does not know the types that NumPy gets from ml_dtypes, so those pass as integers."""
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)
