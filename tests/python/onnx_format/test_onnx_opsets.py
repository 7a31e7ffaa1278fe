"""What operators meant in older opsets. The standard's own tests are nearly all for the newest."""

import numpy as np
import onnx
import pytest
from helpers import assert_outputs_close, random_floats
from onnx_cases import INTERP, assert_matches_onnxruntime, one_node

X = random_floats(2, 4, 5, 6)
MATRIX = random_floats(3, 4)
CHANNELS = {name: 1 + random_floats(4, seed=seed) ** 2 for seed, name in enumerate(["scale", "bias", "mean", "var"])}
PER_ELEMENT = {name: 1 + random_floats(4, 5, 6, seed=seed) ** 2 for seed, name in enumerate(CHANNELS)}
GRID = {"x": X, "grid": random_floats(2, 3, 3, 2)}
REGIONS = {"x": X, "rois": np.float32([[0.5, 1, 4, 3.5], [2, 2, 2.2, 2.1]]), "batches": np.int64([1, 0])}
SIGNAL = random_floats(2, 8, 4, 2)


def scales(*values):
    return np.float32([1, 1, *values])


CASES = [
    *[(op, opset, {"x": X}, {}) for op in ["Softmax", "LogSoftmax", "Hardmax"] for opset in [7, 11, 13]],
    *[(op, 11, {"x": X}, {"axis": -2}) for op in ["Softmax", "LogSoftmax", "Hardmax"]],
    ("BatchNormalization", 7, {"x": X, **CHANNELS}, {"spatial": 1, "momentum": 0.5}),
    ("BatchNormalization", 7, {"x": X, **PER_ELEMENT}, {"spatial": 0}),
    ("BatchNormalization", 9, {"x": X, **CHANNELS}, {"epsilon": 0.1}),
    ("BlackmanWindow", 17, {"size": np.int32(10)}, {"output_datatype": onnx.TensorProto.UINT8}),
    ("Clip", 7, {"x": X}, {"min": -0.5}),
    ("Clip", 10, {"x": X}, {"min": -0.5, "max": 0.25}),
    ("Clip", 11, {"x": X, "min": None, "max": np.float32(0.25)}, {}),
    ("DepthToSpace", 7, {"x": X}, {"blocksize": 2}),
    ("DFT", 17, {"x": SIGNAL}, {}),
    ("DFT", 17, {"x": SIGNAL}, {"axis": 2, "inverse": 1}),
    ("DFT", 20, {"x": SIGNAL}, {}),
    ("Dropout", 7, {"x": X}, {"ratio": 0.9}),
    ("Gemm", 7, {"a": MATRIX, "b": MATRIX, "c": random_floats(3)}, {"transB": 1, "beta": 0.5}),
    ("GridSample", 16, GRID, {"mode": "bicubic", "padding_mode": "reflection"}),
    ("GridSample", 20, GRID, {"mode": "cubic", "padding_mode": "border"}),
    ("MaxRoiPool", 7, {"x": X, "rois": np.float32([[1, 0, 1, 4, 3], [0, 2, 2, 9, 9]])}, {"pooled_shape": [2, 3]}),
    ("MeanVarianceNormalization", 9, {"x": X}, {"axes": [1, 3]}),
    ("OneHot", 11, {"x": np.int64([-1, 0, 7]), "depth": np.int64(3), "values": np.float32([2, 5])}, {}),
    ("Pad", 7, {"x": MATRIX}, {"pads": [1, 0, 2, -1], "value": 1.5}),
    ("Pad", 10, {"x": MATRIX}, {"pads": [1, 2, 2, 1], "mode": "reflect"}),
    ("ReduceMax", 7, {"x": X}, {"axes": [1, 3], "keepdims": 0}),
    ("ReduceMean", 17, {"x": X}, {"axes": [-1]}),
    ("ReduceSum", 12, {"x": X}, {"axes": [0]}),
    ("ReduceSum", 13, {"x": X}, {"noop_with_empty_axes": 1}),
    *[
        (op, opset, {"x": X, "scales": scales(*by)}, {"mode": mode})
        for op, opset, by in [("Upsample", 9, (2, 1.5)), ("Resize", 10, (2, 1.5)), ("Resize", 10, (0.6, 0.7))]
        for mode in ["nearest", "linear"]
    ],
    ("Upsample", 7, {"x": X}, {"scales": [1.0, 1.0, 2.0, 3.0], "mode": "linear"}),
    (
        "Resize",
        11,
        {"x": X, "roi": np.float32([]), "scales": scales(0.5, 2)},
        {"coordinate_transformation_mode": "tf_half_pixel_for_nn"},
    ),
    ("Resize", 11, {"x": X, "roi": np.float32([]), "scales": np.float32([]), "sizes": np.int64([2, 4, 7, 4])}, {}),
    *[("RoiAlign", opset, REGIONS, {"output_height": 2, "output_width": 3}) for opset in [10, 16]],
    ("Scatter", 9, {"x": MATRIX, "at": np.int64([[1], [3]]), "new": np.float32([[7], [8]])}, {"axis": 1}),
    ("Slice", 9, {"x": X}, {"starts": [1, -3], "ends": [100, -1], "axes": [3, 1]}),
    ("Split", 7, {"x": X}, {"outputs": "a b", "split": [1, 3], "axis": 1}),
    ("Split", 13, {"x": X}, {"outputs": "a b c", "axis": 3}),
    ("Split", 18, {"x": X}, {"outputs": "a b c", "axis": 2, "num_outputs": 3}),
    ("Squeeze", 11, {"x": X[:1, :, :1]}, {"axes": [-2]}),
    ("Squeeze", 11, {"x": X[:1, :, :1]}, {}),
    ("TopK", 9, {"x": X}, {"outputs": "values indices", "k": 2, "axis": 1}),
    ("TopK", 10, {"x": X, "k": np.int64([3])}, {"outputs": "values indices"}),
    ("Unsqueeze", 11, {"x": MATRIX}, {"axes": [-1, 0]}),
]


@pytest.mark.parametrize(("op", "opset", "inputs", "attributes"), CASES, ids=[f"{op}-{n}" for op, n, *_ in CASES])
def test_matches_onnx_runtime(tenon, op, opset, inputs, attributes):
    assert_matches_onnxruntime(tenon, *one_node(op, inputs, opset, **attributes))


def assert_gives(tenon, case, want):
    assert_outputs_close(tenon.run(*case, *INTERP), {"y": np.float32(want)})


def test_group_norm_had_parameters_for_each_group_before_opset_21(tenon):
    groups = X.reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    want = (normal * [[2], [3]] + [[1], [-1]]).reshape(X.shape)
    old = {"x": X, "scale": np.float32([2, 3]), "bias": np.float32([1, -1])}
    new = {"x": X, "scale": np.float32([2, 2, 3, 3]), "bias": np.float32([1, 1, -1, -1])}
    assert_gives(tenon, one_node("GroupNormalization", old, 18, num_groups=2), want)
    assert_gives(tenon, one_node("GroupNormalization", new, 21, num_groups=2), want)


def test_one_hot_ignored_negative_indices_before_opset_11(tenon):
    inputs = {"x": np.int64([-1, 1]), "depth": np.int64(2), "values": np.float32([0, 1])}
    assert_gives(tenon, one_node("OneHot", inputs, 9), [[0, 0], [0, 1]])


@pytest.mark.parametrize(
    ("op", "attributes", "want"),
    [
        ("Affine", {"alpha": 2.0, "beta": -1.0}, 2 * X - 1),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0, 4.0]}, X / 2 + np.arange(1, 5).reshape(4, 1, 1)),
        ("Crop", {"border": [1, 2, 3, 0]}, X[:, :, 2:, 1:-3]),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 4]}, X[:, :, 2:4, 1:5]),
        ("ThresholdedRelu", {"alpha": 0.5}, np.where(X > 0.5, X, 0)),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}, 2 * np.tanh(X / 2)),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}, 2 * np.log1p(np.exp(X / 2))),
        ("Scale", {"scale": 3.0}, 3 * X),
    ],
)
def test_experimental_operators(tenon, op, attributes, want):
    assert_gives(tenon, one_node(op, {"x": X}, 7, **attributes), want)


def test_dynamic_slice(tenon):
    inputs = {"x": X, "starts": np.int64([1]), "ends": np.int64([-1]), "axes": np.int64([2])}
    assert_gives(tenon, one_node("DynamicSlice", inputs, 9), X[:, :, 1:-1])


def test_mean_variance_norm_had_flags_before_opset_9(tenon):
    want = (X - X.mean((2, 3), keepdims=True)) / X.std((2, 3), keepdims=True)
    assert_gives(tenon, one_node("MeanVarianceNormalization", {"x": X}, 7), want)
    case = one_node("MeanVarianceNormalization", {"x": X}, 7, across_channels=1, normalize_variance=0)
    assert_gives(tenon, case, X - X.mean((1, 2, 3), keepdims=True))


@pytest.mark.parametrize("opset", [6, 12])
def test_layer_norm_is_read_before_it_was_standard(tenon, opset):
    inputs = {"x": X, "scale": random_floats(6, seed=1), "bias": random_floats(6, seed=2)}
    normal = (X - X.mean(-1, keepdims=True)) / np.sqrt(X.var(-1, keepdims=True) + 1e-3)
    case = one_node("LayerNormalization", inputs, opset, axis=-1, epsilon=1e-3, stash_type=1)
    assert_gives(tenon, case, normal * inputs["scale"] + inputs["bias"])


def test_every_version_of_every_numeric_operator_has_a_rule(tenon):
    lacking = set()
    for opset in range(1, onnx.defs.onnx_opset_version() + 1):
        names = {s.name for s in onnx.defs.get_all_schemas_with_history() if not s.domain and s.since_version <= opset}
        model = one_node("Identity", {"x": X}, opset)[0]
        model.graph.node.extend(onnx.helper.make_node(name, [], [name]) for name in names)
        report = tenon.json("inspect", tenon.save(model))
        assert len(report["operators"]) == len(names)
        lacking |= {use["name"] for use in report["operators"] if not use["supported"]}
    assert lacking == {"ImageDecoder", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}


@pytest.mark.parametrize(
    ("op", "opset", "words"),
    [("Add", 99, "it uses opset 99, and Tenon reads 1 to"), ("Mod", 9, "Mod in opset 9"), ("Cos", 6, "Cos in opset 6")],
)
def test_an_opset_without_the_operator_is_named(tenon, op, opset, words):
    assert words in tenon.refusal(*one_node(op, {"a": X, "b": X}, opset))
