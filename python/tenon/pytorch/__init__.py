"""Tenon as a backend of torch.compile.

    fast = torch.compile(model, backend="tenon")
    with torch.no_grad():
        y = fast(x)

PyTorch finds the name in an installed Tenon. In a source tree, import this module first.
"""

import torch

from ._backend import backend

__all__ = ["backend"]

if "tenon" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, name="tenon")
