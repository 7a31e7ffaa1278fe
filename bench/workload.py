"""A model file, and the inputs that every engine gets for it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]
Shapes = dict[str, tuple[int, ...]]

SUITE = [
    *("resnet18", "resnet50", "ssd512_trunk", "mobilenet_v2", "ultraface_rfb_320", "yunet_n_320"),
    *("minilm", "vit_base", "resnet50_int8", "mobilenet_v2_int8"),
]
SUITE_SHAPES: Shapes = {"input_ids": (1, 128)}
QUANTIZED_OPERATORS = {"QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"}


@dataclass
class Workload:
    model: Path
    inputs: dict[str, Array]
    folder: Path  # scratch space, which holds inputs.npz
    is_quantized: bool

    def __post_init__(self) -> None:
        self.folder.mkdir()
        np.savez(self.inputs_file, allow_pickle=False, **self.inputs)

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
    return Workload(model.resolve(), inputs, folder, any(node.op_type in QUANTIZED_OPERATORS for node in graph.node))


def find_suite(folders: list[Path]) -> list[Path]:
    found = {name: [path for folder in folders if (path := folder / f"{name}.onnx").is_file()] for name in SUITE}
    if missing := [f"{name}.onnx" for name, paths in found.items() if not paths]:
        raise SystemExit(f"--suite: {', '.join(missing)} must be in one of {', '.join(map(str, folders))}")
    return [paths[0] for paths in found.values()]


def saturation_probe(folder: Path) -> Workload:
    """A convolution of the largest uint8 by the largest int8, two of whose products overflow an int16. It gives 1s."""
    channels, make = 64, onnx.helper.make_node
    constants = {
        "one": np.float32(1),
        "zero": np.uint8(0),
        "quantized": np.full((channels, channels, 1, 1), 127, np.int8),
        "scale": np.float32(1 / (channels * 255 * 127)),
        "signed_zero": np.int8(0),
        "step": np.float32(1 / 200),
    }
    nodes = [
        make("QuantizeLinear", ["x", "one", "zero"], ["x8"]),
        make("DequantizeLinear", ["x8", "one", "zero"], ["pixels"]),
        make("DequantizeLinear", ["quantized", "scale", "signed_zero"], ["weights"]),
        make("Conv", ["pixels", "weights"], ["sums"]),
        make("QuantizeLinear", ["sums", "step", "zero"], ["y8"]),
        make("DequantizeLinear", ["y8", "step", "zero"], ["y"]),
    ]
    shape = (1, channels, 8, 8)
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in "xy")
    tensors = [onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    graph = onnx.helper.make_graph(nodes, "probe", [x], [y], tensors)
    work = Workload(folder / "probe.onnx", {"x": np.full(shape, 255, np.float32)}, folder, is_quantized=True)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8), work.model)
    return work
