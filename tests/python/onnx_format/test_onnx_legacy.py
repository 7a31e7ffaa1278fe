"""Opsets 1 to 6. ONNX Runtime does not run them, so the answers are NumPy's, or ONNX Runtime's for opset 7's form."""

import numpy as np
import onnx
import pytest
from helpers import assert_outputs_close, node, random_floats, run_onnxruntime
from onnx_cases import INTERP, one_node, untyped_model

X = random_floats(2, 3, 3, 3)  # equal sizes, so that an operand on the wrong axis still broadcasts
Y = random_floats(2, 3, 3, 3, seed=1)
ROW = random_floats(3, seed=2)
SQUARE = random_floats(3, 3, seed=3)
CHANNELS = {name: 1 + random_floats(3, seed=seed) ** 2 for seed, name in enumerate(["scale", "bias", "mean", "var"])}
IN_PLACE = {"consumed_inputs": [0]}

BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power}
BINARY |= {"Equal": np.equal, "Greater": np.greater, "Less": np.less}
BINARY |= {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}


@pytest.mark.parametrize("opset", [1, 6])
@pytest.mark.parametrize("op", BINARY)
def test_the_second_operand_broadcasts_from_an_axis(tenon, op, opset):
    def typed(values):
        if op in ("And", "Or", "Xor"):
            return values > 0
        return np.int32(values) if op == "Equal" else np.abs(values)

    # For each output: the operand, its axis, and the shape that it has beside X.
    forms = {"same": (Y, None, Y.shape), "suffix": (SQUARE, None, (3, 3)), "channel": (ROW, 1, (3, 1, 1))}
    forms |= {
        "middle": (SQUARE, 1, (3, 3, 1)),
        "one": (SQUARE[:1, :1], 3, ()),
        "item": (Y[:, :1, 0, 0], 0, (2, 1, 1, 1)),
    }
    feed = {"x": typed(X)} | {f"b_{name}": typed(b) for name, (b, _, _) in forms.items()}
    nodes = [
        node(op, f"x b_{name}", name, broadcast=int(name != "same"), axis=axis) for name, (_, axis, _) in forms.items()
    ]
    want = {name: BINARY[op](typed(X), typed(b).reshape(shape)) for name, (b, _, shape) in forms.items()}
    assert_outputs_close(tenon.run(untyped_model(nodes, feed, forms, opset=opset), feed, *INTERP), want)


UNARY = "Abs Ceil Elu Exp Floor HardSigmoid LeakyRelu Neg Reciprocal Relu Sigmoid Tanh"
LAYERS = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(gates):
    return {"x": X[0], "w": random_floats(1, 2 * gates, 3), "r": random_floats(1, 2 * gates, 2, seed=1)}


# The operator, its inputs, the attributes that it kept, and those that it lost.
DROPPED_ATTRIBUTES = [
    *[(op, {"x": X}, {}, IN_PLACE) for op in UNARY.split()],
    *[(op, {"x": np.abs(X)}, {}, IN_PLACE) for op in ["Log", "Sqrt"]],
    *[(op, {"a": X, "b": Y}, {}, IN_PLACE) for op in ["Add", "Max", "Mean", "Min", "Sum"]],
    *[(op, layer(gates), {"hidden_size": 2}, {"output_sequence": 1}) for op, gates in LAYERS.items()],
    ("GRU", layer(3), {"hidden_size": 2}, {"direction": "foward"}),
    ("AveragePool", {"x": X}, {"kernel_shape": [2, 2], "pads": [1, 1, 0, 0]}, {}),
    ("BatchNormalization", {"x": X, **CHANNELS}, {"spatial": 1}, {"is_test": 1, "consumed_inputs": [0, 0, 0, 1, 1]}),
    ("BatchNormalization", {"x": X, **CHANNELS}, {"epsilon": 0.5}, {}),
    ("Clip", {"x": X}, {"min": -0.5, "max": 0.25}, IN_PLACE),
    ("Dropout", {"x": X}, {"ratio": 0.5}, {"is_test": 1}),
    ("Dropout", {"x": X}, {"ratio": 0.0}, {"is_test": 0}),
    ("Gemm", {"a": SQUARE, "b": SQUARE, "c": ROW}, {"transB": 1, "beta": 0.5}, {"broadcast": 1}),
    ("InstanceNormalization", {"x": X, "scale": ROW, "bias": ROW}, {}, IN_PLACE),
    ("MaxRoiPool", {"x": X, "rois": np.float32([[1, 0, 1, 2, 2]])}, {"pooled_shape": [2, 2]}, {}),
    ("Upsample", {"x": X}, {"scales": [1.0, 1.0, 2.0, 3.0]}, {}),
]


@pytest.mark.parametrize(("op", "inputs", "kept", "lost"), DROPPED_ATTRIBUTES, ids=[c[0] for c in DROPPED_ATTRIBUTES])
def test_opset_1_means_what_opset_7_does(tenon, op, inputs, kept, lost):
    got = tenon.run(*one_node(op, inputs, 1, **kept, **lost), *INTERP)
    assert_outputs_close(got, run_onnxruntime(*one_node(op, inputs, 7, **kept)))


INFINITIES = np.float32([-np.inf, 0, np.inf])
OTHER_FORMS = [
    ("Cast", 5, {"x": 9 * X}, {"to": "INT32"}, np.int32(9 * X)),
    ("Cast", 1, {"x": X}, {"to": "DOUBLE"}, np.float64(X)),
    ("Clip", 1, {"x": INFINITIES}, {"max": 1.0}, np.minimum(INFINITIES, 1)),
    ("Concat", 3, {"a": X, "b": Y}, {}, np.concatenate([X, Y], 1)),
    ("Concat", 1, {"a": X, "b": Y}, {"axis": 0}, np.concatenate([X, Y], 0)),
    ("ConstantFill", 1, {}, {"shape": [2, 1], "value": 3.0, "dtype": 6}, np.int32([[3], [3]])),
    ("ConstantFill", 6, {"x": ROW}, {"extra_shape": [2]}, np.zeros((3, 2), np.float32)),
    ("ConstantFill", 8, {"x": np.int64([1, 4])}, {"input_as_shape": 1}, np.zeros((1, 4), np.float32)),
    ("GlobalLpPool", 1, {"x": X}, {"p": 1.5}, (np.abs(X) ** 1.5).sum((2, 3), keepdims=True) ** (1 / 1.5)),
    ("LpPool", 1, {"x": X}, {"kernel_shape": [1, 3]}, np.linalg.norm(X, axis=3, keepdims=True)),
    (
        "Pad",
        1,
        {"x": SQUARE},
        {"paddings": [1, 2, 0, 3], "value": 5.0},
        np.pad(SQUARE, [(1, 0), (2, 3)], constant_values=5),
    ),
    (
        "Pad",
        1,
        {"x": SQUARE},
        {"paddings": [0, 2, 1, 0], "mode": "reflect"},
        np.pad(SQUARE, [(0, 1), (2, 0)], "reflect"),
    ),
    ("PRelu", 6, {"x": X, "slope": ROW}, {}, np.where(X < 0, X * ROW[:, None, None], X)),
    ("PRelu", 1, {"x": X, "slope": ROW[:1]}, IN_PLACE, np.where(X < 0, X * ROW[0], X)),
    ("PRelu", 6, {"x": SQUARE, "slope": ROW}, {}, np.where(SQUARE < 0, SQUARE * ROW, SQUARE)),
    ("Reshape", 4, {"x": X}, {"shape": [0, -1, 3]}, X.reshape(2, 9, 3)),
    ("Selu", 5, {"x": -np.abs(X)}, {}, 1.0507 * 1.6732 * np.expm1(-np.abs(X))),
    ("Tile", 5, {"x": X, "tiles": np.float32(3), "axis": np.float32(1)}, {}, np.tile(X, (1, 3, 1, 1))),
    ("Tile", 1, {"x": X, "tiles": np.int64([2]), "axis": np.int64([3])}, {}, np.tile(X, 2)),
    ("Upsample", 6, {"x": X}, {"height_scale": 2.0, "width_scale": 3.0}, X.repeat(2, 2).repeat(3, 3)),
]


@pytest.mark.parametrize(("op", "opset", "inputs", "attributes", "want"), OTHER_FORMS, ids=[c[0] for c in OTHER_FORMS])
def test_forms_that_later_changed(tenon, op, opset, inputs, attributes, want):
    case = one_node(op, inputs, opset, fixed=inputs.keys() & {"axis"}, **attributes)
    assert_outputs_close(tenon.run(*case, *INTERP), {"y": want})


@pytest.mark.parametrize(
    ("sizes", "attributes", "first"), [(np.float32([2, 4]), {}, 2), (None, {"split": [5, 1]}, 5), (None, {}, 3)]
)
def test_split_took_its_sizes_in_either_way(tenon, sizes, attributes, first):
    x = random_floats(6, 2)
    got = tenon.run(*one_node("Split", {"x": x, "sizes": sizes}, 1, outputs="a b", **attributes), *INTERP)
    assert_outputs_close(got, {"a": x[:first], "b": x[first:]})


def test_a_file_from_before_opsets_uses_the_first(tenon):
    model, feed = one_node("Reshape", {"x": X}, 1, shape=[-1])
    model.ir_version = 2
    del model.opset_import[:]
    assert_outputs_close(tenon.run(model, feed, *INTERP), {"y": X.ravel()})
    model.ir_version = 3
    assert "does not say which opset" in tenon.refusal(model, feed)


def test_a_network_as_old_pytorch_wrote_it_compiles_with_an_open_batch(tenon):
    weights = {"w": random_floats(3, 3, 2, 2), "b": ROW, "slope": ROW, "dense": random_floats(3, 12), **CHANNELS}
    nodes = [
        node("Conv", "x w", "conv", kernel_shape=[2, 2]),
        node("Add", "conv b", "biased", broadcast=1, axis=1),
        node("BatchNormalization", "biased scale bias mean var", "normal", is_test=1, consumed_inputs=[0, 0, 0, 1, 1]),
        node("PRelu", "normal slope", "active"),
        node("Reshape", "active", "rows", shape=[-1, 12]),
        node("Gemm", "rows dense b", "y", broadcast=1, transB=1),
    ]
    model = untyped_model(nodes, {"x": (np.float32, ["n", 3, 3, 3])}, ["y"], weights, opset=2)
    tenon.call("compile", tenon.save(model), "-o", "model.tenon")
    scale, bias, mean, var, row = (values[:, None, None] for values in [*CHANNELS.values(), ROW])
    windows = np.lib.stride_tricks.sliding_window_view(X, (2, 2), (2, 3))
    normal = (np.einsum("nchwij,ocij->nohw", windows, weights["w"]) + row - mean) / np.sqrt(var + 1e-5) * scale + bias
    want = np.where(normal < 0, normal * row, normal).reshape(-1, 12) @ weights["dense"].T + ROW
    assert_outputs_close(tenon.run("model.tenon", {"x": X}), {"y": want})


@pytest.mark.parametrize(
    ("op", "opset", "inputs", "attributes", "words"),
    [
        ("Dropout", 6, {"x": X}, {"is_test": 0}, "it is in training mode"),
        ("BatchNormalization", 6, {"x": X, **CHANNELS}, {"is_test": 0}, "it is in training mode"),
        ("Add", 6, {"a": X, "b": SQUARE}, {"broadcast": 1, "axis": 3}, "[3, 3] does not fit in its first [2, 3, 3, 3]"),
        ("Add", 7, {"a": X, "b": ROW}, {"broadcast": 1}, "its attribute 'broadcast' is not one that Tenon knows"),
        ("Cast", 1, {"x": X}, {"to": "STRING"}, "strings are not supported"),
        ("Cast", 1, {"x": X}, {"to": onnx.TensorProto.INT32}, "'to' must be a string"),
        ("GlobalLpPool", 1, {"x": X}, {"p": 0.0}, "'p' is 0"),
        ("Upsample", 6, {"x": X}, {"height_scale": 2.0}, "width_scale"),
    ],
)
def test_refusals(tenon, op, opset, inputs, attributes, words):
    assert words in tenon.refusal(*one_node(op, inputs, opset, **attributes))
