"""That each pass does its work, as the list of kernels shows, and keeps the values that ONNX Runtime computes."""

import numpy as np
import pytest
from helpers import assert_outputs_close, make_model, node, random_floats, run_onnxruntime, save_arrays

F = np.float32
PICTURE = {"x": random_floats(1, 8, 12, 12)}
ROWS = {"x": random_floats(2, 10, 24)}


def kernels(tenon, nodes, inputs, constants=None, opset=18):
    model = make_model(nodes, inputs, ["y"], constants, opset)
    assert_outputs_close(tenon.run(model, inputs), run_onnxruntime(model, inputs))
    arrays = save_arrays(tenon.folder / "in.npz", inputs)
    report = tenon.json("profile", "model.onnx", "-i", arrays, "--runs", 1)
    # Which method a convolution takes depends on the processor.
    return [kernel["kind"].removeprefix("winograd ") for kernel in report["kernels"]]


def graph_after(tenon, name):
    tenon.call("run", "model.onnx", "-i", "in.npz", "--target", "interp", "--dump-code", "dump")
    return next((tenon.folder / "dump").glob(f"*-{name}.txt")).read_text()


def test_batch_norm_goes_into_the_weights_and_the_rest_into_the_epilogue(tenon):
    nodes = [
        node("Conv", "x w", "a", pads=[1, 1, 1, 1]),
        node("BatchNormalization", "a gain shift mean variance", "b"),
        node("Add", "b x", "c"),
        node("Relu", "c", "y"),
    ]
    names = ["gain", "shift", "mean", "variance"]
    constants = {name: abs(random_floats(8, seed=i)) + F(0.1) for i, name in enumerate(names)}
    assert kernels(tenon, nodes, PICTURE, constants | {"w": random_floats(8, 8, 3, 3)}) == ["conv"]
    assert "*" in graph_after(tenon, "import")
    assert "*" not in graph_after(tenon, "scales")


def test_constants_dead_nodes_and_repeats_leave_no_kernel(tenon):
    nodes = [
        node("MatMul", "u v", "w"),
        node("MatMul", "x w", "a"),
        node("MatMul", "x w", "b"),
        node("Softmax", "x", "unused"),
        node("Mul", "a b", "y"),
    ]
    constants = {"u": random_floats(24, 5), "v": random_floats(5, 16)}
    assert kernels(tenon, nodes, ROWS, constants) == ["matmul"]


def test_a_spelled_out_layer_norm_is_one_kernel(tenon):
    nodes = [
        node("ReduceMean", "x", "mean", axes=[-1]),
        node("Sub", "x mean", "centred"),
        node("Pow", "centred two", "squares"),
        node("ReduceMean", "squares", "variance", axes=[-1]),
        node("Add", "variance epsilon", "padded"),
        node("Sqrt", "padded", "deviation"),
        node("Div", "centred deviation", "normal"),
        node("Mul", "normal gain", "y"),
    ]
    constants = {"two": F(2), "epsilon": F(1e-3), "gain": random_floats(24)}
    assert kernels(tenon, nodes, ROWS, constants, opset=13) == ["normalize"]


@pytest.mark.parametrize(("divisor", "is_gelu"), [(np.sqrt(2), True), (1.4, False)])
def test_a_spelled_out_gelu_is_recognised_and_a_lookalike_is_not(tenon, divisor, is_gelu):
    nodes = [
        node("Div", "x divisor", "a"),
        node("Erf", "a", "b"),
        node("Add", "b one", "c"),
        node("Mul", "x c", "d"),
        node("Mul", "d half", "y"),
    ]
    assert kernels(tenon, nodes, ROWS, {"divisor": F(divisor), "one": F(1), "half": F(0.5)}) == ["map"]
    assert ("gelu" in graph_after(tenon, "functions")) == is_gelu


def test_pytorchs_attention_is_one_kernel_and_a_masked_row_is_zeros(tenon):
    nodes = [
        node("Transpose", "x", "keys", perm=[0, 2, 1]),
        node("Mul", "x scale", "q"),
        node("Mul", "keys scale", "k"),
        node("MatMul", "q k", "scores"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("IsNaN", "weights", "is_nan"),
        node("Where", "is_nan zero weights", "guarded"),
        node("MatMul", "guarded x", "y"),
    ]
    mask = np.triu(np.full((10, 10), -np.inf, F))
    model = make_model(nodes, ROWS | {"mask": mask}, ["y"], {"scale": F(0.4), "zero": F(0)})
    x = ROWS["x"].astype(np.float64)
    weights = np.exp(0.16 * x @ x.transpose(0, 2, 1) + mask)
    want = weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ x
    assert_outputs_close(tenon.run(model, ROWS | {"mask": mask}), {"y": want.astype(F)})
    assert [k["kind"] for k in tenon.json("profile", "model.onnx", "--runs", 1)["kernels"]] == ["attention"]


def test_transposes_padding_and_concat_cost_no_kernel(tenon):
    nodes = [
        node("Transpose", "x", "a", perm=[0, 3, 1, 2]),
        node("Pad", "a pads", "b"),
        node("Conv", "b w", "c"),
        node("Conv", "b v", "d"),
        node("Concat", "c d", "e", axis=1),
        node("Transpose", "e", "y", perm=[0, 2, 3, 1]),
    ]
    constants = {"pads": np.array([0, 0, 1, 1] * 2), "w": random_floats(9, 12, 3, 3), "v": random_floats(5, 12, 3, 3)}
    assert kernels(tenon, nodes, PICTURE, constants) == ["conv", "conv"]


def test_a_pointwise_convolution_feeds_a_depthwise_one_in_cache(tenon):
    nodes = [node("Conv", "x w", "a"), node("Relu", "a", "b"), node("Conv", "b v", "y", group=24, pads=[1, 1, 1, 1])]
    constants = {"w": random_floats(24, 8, 1, 1), "v": random_floats(24, 1, 3, 3)}
    assert kernels(tenon, nodes, PICTURE, constants) == ["conv+depthwise"]


def test_a_qdq_convolution_runs_in_integers(tenon):
    nodes = [
        node("DequantizeLinear", "x step zero", "a"),
        node("DequantizeLinear", "quantized steps", "w", axis=0),
        node("Conv", "a w", "b", pads=[1, 1, 1, 1]),
        node("QuantizeLinear", "b one zero", "y"),
    ]
    rng = np.random.default_rng(0)
    constants = {
        "step": F(1 / 64),
        "one": F(1),
        "zero": np.uint8(120),
        "quantized": rng.integers(-128, 128, (20, 6, 3, 3), np.int8),
        "steps": (2.0 ** rng.integers(-7, -3, 20)).astype(F),
    }
    assert kernels(tenon, nodes, {"x": rng.integers(0, 256, (1, 6, 7, 7), np.uint8)}, constants) == ["integer conv"]


def test_a_chain_of_layers_reuses_two_places_in_the_arena(tenon):
    nodes = [node("MatMul", [f"t{i}", "w"], [f"t{i + 1}"]) for i in range(12)]
    model = make_model(nodes, {"t0": (F, (64, 64))}, ["t12"], {"w": random_floats(64, 64)})
    report = tenon.json("compile", tenon.save(model), "-o", "m.tenon")
    assert (report["kernels"], report["arena_bytes"]) == (12, 2 * 64 * 64 * 4)
