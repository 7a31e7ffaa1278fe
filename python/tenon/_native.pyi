"""The compiled extension, whose sources are in python/native. Handles and tensors are passed as addresses."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Its index, its name, how messages refer to it, its type, and the message if it has no value.
_Port = tuple[int, str, str, np.dtype[Any], str]

def link(library: int, objects: Mapping[str, object], /) -> None: ...
def from_dlpack(what: str, value: object, /) -> NDArray[Any]: ...
def to_dlpack(device_tensor: int, owner: object, is_versioned: bool, /) -> object: ...
def copy(dense_tensor: int, /) -> NDArray[Any]: ...

class Runner:
    def __new__(
        cls,
        model: int,
        inputs: tuple[_Port, ...],
        outputs: tuple[_Port, ...],
        device_tensor_type: type,
        adopt: Callable[[int, np.dtype[Any]], object] | None,
        /,
    ) -> Runner: ...
    def run(
        self,
        session: int,
        inputs: dict[str, Any],
        out: dict[str, Any] | None,
        seed: int | None,
        instead: Callable[[int], None] | None,
        stream: int | None,
        /,
    ) -> dict[str, Any]: ...
