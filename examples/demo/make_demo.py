"""Write a small CNN that tells the direction of stripes, a picture for it, and its labels.

The weights are set by hand: edge filters measure how steeply the picture changes across four directions, and the
direction with the most change wins.

    python make_demo.py OUTDIR
    tenon run OUTDIR/demo.onnx -i OUTDIR/input.png --scale 1/255 --top 4 --labels OUTDIR/labels.txt
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from PIL import Image

Floats = NDArray[np.float64]

SIZE = 64
# Each class, with the angle of its stripes in degrees, anticlockwise from the horizontal.
CLASSES = {"horizontal stripes": 0, "rising stripes": 45, "vertical stripes": 90, "falling stripes": 135}
CONFIDENCE = 40


def across(degrees: float, rows: Floats, columns: Floats) -> Floats:
    """How far each point lies across stripes of this angle. Rows count downwards."""
    angle = np.radians(degrees)
    return np.asarray(rows * np.cos(angle) + columns * np.sin(angle))


def edge_filters() -> Floats:
    """Two Sobel filters for each class, one for each sign of the slope, since a Relu keeps only one."""
    rows, columns = np.mgrid[-1:2, -1:2].astype(np.float64)
    nearness = np.array([[1, 2, 1], [2, 0, 2], [1, 2, 1]]) / 8
    filters = [sign * nearness * across(angle, rows, columns) for angle in CLASSES.values() for sign in (1, -1)]
    return np.repeat(np.array(filters)[:, None] / 3, 3, axis=1)  # the same for each colour


def make_model() -> onnx.ModelProto:
    count = len(CLASSES)
    weights = {
        "edge_filters": edge_filters(),
        "pair_sums": np.kron(np.eye(count), [1, 1]).reshape(count, 2 * count, 1, 1),
        "contrast": CONFIDENCE * (np.eye(count) - 1 / count),
    }
    nodes = [
        helper.make_node("Conv", ["image", "edge_filters"], ["slopes"], "find_edges"),
        helper.make_node("Relu", ["slopes"], ["edges"], "keep_rising"),
        helper.make_node("MaxPool", ["edges"], ["pooled"], "pool", kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Conv", ["pooled", "pair_sums"], ["directions"], "join_signs"),
        helper.make_node("GlobalAveragePool", ["directions"], ["strengths"], "average"),
        helper.make_node("Flatten", ["strengths"], ["features"], "flatten"),
        helper.make_node("Gemm", ["features", "contrast"], ["scores"], "classify"),
        helper.make_node("Softmax", ["scores"], ["probabilities"], "softmax"),
    ]
    graph = helper.make_graph(
        nodes,
        "stripes",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, SIZE, SIZE])],
        [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, [1, count])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def draw_stripes(degrees: float) -> Image.Image:
    """Navy and cream stripes with some noise, larger than the model's input."""
    rows, columns = np.mgrid[: 3 * SIZE, : 3 * SIZE].astype(np.float64)
    light = np.sin(across(degrees, rows, columns) / 4) > 0
    colours = np.where(light[..., None], [245, 235, 200], [20, 40, 110])
    noisy = colours + np.random.default_rng(0).normal(0, 12, colours.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="OUTDIR")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(make_model(), folder / "demo.onnx")
    draw_stripes(CLASSES["rising stripes"]).save(folder / "input.png")
    (folder / "labels.txt").write_text("".join(f"{name}\n" for name in CLASSES))


if __name__ == "__main__":
    main()
