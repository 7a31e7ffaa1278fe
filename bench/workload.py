"""A model file, and the inputs that every engine gets for it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]
Shapes = dict[str, tuple[int, ...]]


@dataclass
class Workload:
    model: Path
    inputs: dict[str, Array]
    folder: Path  # scratch space, which holds inputs.npz

    @property
    def inputs_file(self) -> Path:
        return self.folder / "inputs.npz"


def random_input(dtype: np.dtype[Any], shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Integers are 0 or 1, which suits both masks and ids. The first is 1, so that no mask is empty."""
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    values = np.asarray(rng.integers(0, 2, shape), dtype)
    values.flat[:1] = 1
    return values


def resolve_shapes(declared: list[onnx.ValueInfoProto], pinned: Shapes) -> Shapes:
    """A size that is pinned for one input also holds for others that call it by the same name."""
    dims = {value.name: value.type.tensor_type.shape.dim for value in declared}
    named = {
        dim.dim_param: size
        for name in dims.keys() & pinned.keys()
        for dim, size in zip(dims[name], pinned[name], strict=False)
        if dim.dim_param
    }
    shapes = {}
    for name in dims:
        shapes[name] = pinned.get(name, tuple(dim.dim_value or named.get(dim.dim_param, -1) for dim in dims[name]))
        if -1 in shapes[name]:
            raise ValueError(f"input {name!r} has no fixed size; pin it with --shape NAME=1x128 or the like")
    return shapes


def load_workload(model: Path, pinned: Shapes, folder: Path) -> Workload:
    graph = onnx.load(model, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    declared = [value for value in graph.input if value.name not in weights]
    shapes, rng = resolve_shapes(declared, pinned), np.random.default_rng(0)
    inputs = {}
    for value in declared:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        inputs[value.name] = random_input(dtype, shapes[value.name], rng)
    folder.mkdir()
    workload = Workload(model.resolve(), inputs, folder)
    np.savez(workload.inputs_file, allow_pickle=False, **inputs)
    return workload
