"""Indices and sizes that come from the data: out of range, and empty."""

import numpy as np
import pytest
from helpers import node, random_floats
from onnx_cases import INTERP, assert_matches_onnxruntime, assert_one_artifact_matches, one_node, untyped_model

X = random_floats(3, 4)
PICTURE = random_floats(1, 1, 4, 4)
ONE = np.float32([[1]])
GATES = random_floats(1, 2, 4)


def with_index(i):
    """Operators in which `at` holds an index or a length. None has room for 20, or for -20."""
    return {
        "Gather": ({"x": X, "at": np.int64([0, i])}, {"axis": 1}),
        "GatherElements": ({"x": X, "at": np.int64([[0, i]])}, {}),
        "GatherND": ({"x": X, "at": np.int64([[0, 0], [1, i]])}, {}),
        "ScatterElements": ({"x": X, "at": np.int64([[i]]), "new": ONE}, {}),
        "ScatterND": ({"x": X, "at": np.int64([[1, i]]), "new": ONE[0]}, {}),
        "MaxUnpool": ({"x": ONE[None, None], "at": np.int64([[[[i]]]])}, {"kernel_shape": [2, 2]}),
        "RoiAlign": ({"x": PICTURE, "rois": np.float32([[0, 0, 2, 2]]), "at": np.int64([i])}, {}),
        "NegativeLogLikelihoodLoss": ({"x": X, "at": np.int64([0, 1, i])}, {}),
        "SoftmaxCrossEntropyLoss": ({"x": X, "at": np.int64([0, 1, i])}, {}),
        "ReverseSequence": ({"x": X, "at": np.int64([1, 2, 3, i])}, {}),
        "TensorScatter": ({"x": X[None], "new": X[None, :1], "at": np.int64([i])}, {}),
        "TopK": ({"x": X, "at": np.int64([i])}, {"outputs": "y where"}),
        "RNN": (
            {"x": X[:, None], "w": GATES, "r": GATES[..., :2], "b": None, "at": np.int32([max(-99, min(i, 99))])},
            {"hidden_size": 2},
        ),
    }


@pytest.mark.parametrize("target", ["interp", pytest.param("cpu", marks=pytest.mark.full)])
@pytest.mark.parametrize("op", with_index(0))
def test_an_index_out_of_range_is_an_error_that_names_the_node(tenon, op, target):
    def case(i, fixed=()):
        inputs, attributes = with_index(i)[op]
        return *one_node(op, inputs, 24, name="culprit", fixed=fixed, **attributes), "--target", target

    assert tenon.run(*case(0))
    for bad in [case(20), case(-20), case(2**32), case(2**63 - 1), case(-(2**63)), case(20, fixed=["at"])]:
        assert f"node 'culprit' ({op})" in tenon.refusal(*bad)


def test_the_error_has_the_index_even_when_the_gather_is_fused(tenon):
    nodes = [node("Gather", "table ids", "rows", name="embed"), node("MatMul", "rows w", "y")]
    ids = np.arange(300) % 50
    ids[271] = 50
    constants = {"table": random_floats(50, 32), "w": random_floats(32, 48)}
    message = tenon.refusal(untyped_model(nodes, {"ids": ids}, ["y"], constants), {"ids": ids}, "--threads", 2)
    assert "node 'embed' (Gather): index 50 is out of range for an axis of size 50" in message


@pytest.mark.parametrize("target", ["interp", pytest.param("cpu", marks=pytest.mark.full)])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_grid_may_point_anywhere(tenon, padding, target):
    grid = np.float32([[[[1e30, -1e30], [np.inf, 0], [0, np.nan], [3e9, 3e9], [0, 0]]]])
    y = tenon.run(*one_node("GridSample", {"x": PICTURE, "grid": grid}, padding_mode=padding), "--target", target)["y"]
    assert y[0, 0, 0, -1] == pytest.approx(PICTURE[0, 0, 1:3, 1:3].mean())


NO_ROWS = np.zeros((0, 4), np.float32)
NO_PICTURES = np.zeros((0, 2, 5, 5), np.float32)
NO_INDICES = np.zeros(0, np.int64)
EMPTY = [
    ("Add", {"a": NO_ROWS, "b": X[:1]}, {}),
    ("ArgMax", {"x": NO_ROWS}, {"axis": 1}),
    ("Compress", {"x": X, "keep": np.zeros(3, bool)}, {"axis": 0}),
    ("Concat", {"a": NO_ROWS, "b": X, "c": NO_ROWS}, {"axis": 0}),
    ("Conv", {"x": NO_PICTURES, "w": random_floats(3, 2, 3, 3)}, {}),
    ("CumSum", {"x": NO_ROWS, "axis": np.int64(0)}, {}),
    ("Expand", {"x": X[:1], "shape": np.int64([0, 4])}, {}),
    ("Gather", {"x": X, "at": NO_INDICES}, {}),
    ("MatMul", {"a": NO_ROWS, "b": X.T}, {}),
    ("MatMul", {"a": NO_ROWS.T, "b": NO_ROWS}, {}),
    ("MaxPool", {"x": NO_PICTURES}, {"kernel_shape": [2, 2]}),
    ("NonMaxSuppression", {"boxes": NO_ROWS[None], "scores": NO_ROWS.T[None], "max_boxes": np.int64([5])}, {}),
    ("NonZero", {"x": np.zeros_like(X)}, {}),
    ("Pad", {"x": NO_ROWS, "pads": np.int64([1, 0, 1, 0]), "value": np.float32(7)}, {}),
    ("Range", {"start": np.int64(5), "limit": np.int64(2), "delta": np.int64(1)}, {}),
    ("ReduceProd", {"x": NO_ROWS, "axes": np.int64([0])}, {}),
    ("ReduceSum", {"x": NO_ROWS, "axes": np.int64([0])}, {}),
    ("Reshape", {"x": NO_ROWS, "shape": np.int64([-1, 2])}, {}),
    ("ScatterND", {"x": X, "at": NO_INDICES[:, None], "new": NO_ROWS}, {}),
    ("Softmax", {"x": NO_ROWS}, {}),
    ("Tile", {"x": X, "repeats": np.int64([0, 2])}, {}),
    ("TopK", {"x": X, "k": np.int64([0])}, {"outputs": "y where"}),
    ("Transpose", {"x": NO_ROWS}, {}),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), EMPTY, ids=[op for op, *_ in EMPTY])
def test_empty_tensors(tenon, op, inputs, attributes):
    assert_matches_onnxruntime(tenon, *one_node(op, inputs, **attributes))


def test_unique_of_nothing(tenon):
    got = tenon.run(*one_node("Unique", {"x": NO_INDICES}, outputs="y firsts inverse counts"), *INTERP)
    assert [array.shape for array in got.values()] == [(0,)] * 4


def test_one_artifact_serves_any_number_of_chosen_rows(tenon):
    nodes = [
        node("Greater", "scores zero", "keep"),
        node("NonZero", "keep", "found"),
        node("Reshape", "found flat", "at"),
        node("Gather", "x at", "rows"),
        node("MatMul", "rows w", "y"),
        node("ReduceSum", "y", "total"),
    ]
    inputs = {"x": (np.float32, ["n", 4]), "scores": (np.float32, ["n"])}
    constants = {"zero": np.float32(0), "flat": np.int64([-1]), "w": random_floats(4, 20)}
    scores = [random_floats(40), np.float32([-1, -2]), np.float32([]), np.float32([1])]
    feeds = [{"x": random_floats(len(some), 4), "scores": some} for some in scores]
    assert_one_artifact_matches(tenon, untyped_model(nodes, inputs, ["y", "total"], constants), *feeds)
