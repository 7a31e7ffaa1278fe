"""Weights keep their file's encoding in the artifact. NumPy decodes them, and ONNX Runtime computes with the result."""

import ml_dtypes
import numpy as np
import pytest
from helpers import assert_outputs_close, make_model, node, random_floats, run_onnxruntime
from onnx import TensorProto
from opencl import needs_opencl

from tenon import load

F = np.float32
full = pytest.mark.full


def cast(dtype):
    def encode(shape, axis):
        stored = (random_floats(*shape, seed=1) / 8).astype(dtype)
        return [node("Cast", "stored", "w", to=TensorProto.FLOAT)], {"stored": stored}, F(stored), stored.nbytes

    return encode


def quantized(dtype, block=0):
    """`axis` is the one that is summed over. Without blocks, there is a scale for each index of the other."""

    def encode(shape, axis):
        rng, limits = np.random.default_rng(1), ml_dtypes.iinfo(dtype)
        sizes = (
            [-(-size // block) if i == axis else size for i, size in enumerate(shape)] if block else [shape[1 - axis]]
        )
        values, zeros = (rng.integers(limits.min, limits.max + 1, size) for size in (shape, sizes))
        scales = F(rng.uniform(0.5, 1, sizes) / 8 / limits.max)

        def spread(a):
            if block:
                return np.take(a, np.arange(shape[axis]) // block, axis)
            return a.reshape([-1 if i == 1 - axis else 1 for i in range(len(shape))])

        nodes = [
            node("DequantizeLinear", "stored scales zeros", "w", axis=axis if block else 1 - axis, block_size=block)
        ]
        constants = {"stored": values.astype(dtype), "scales": scales, "zeros": zeros.astype(dtype)}
        size = values.size * limits.bits // 8 + scales.nbytes + zeros.size
        return nodes, constants, F(values - spread(zeros)) * spread(scales), size

    return encode


ENCODINGS = {
    "float16": cast(np.float16),
    "bfloat16": cast(ml_dtypes.bfloat16),
    "float8": cast(ml_dtypes.float8_e4m3fn),
    "int8": quantized(np.int8),
    "uint4_in_blocks": quantized(ml_dtypes.uint4, 32),
    "int4_in_blocks": quantized(ml_dtypes.int4, 64),
    "int2": quantized(ml_dtypes.int2),
}

# The input's shape, the weights', the axis of theirs that is summed over, and the layer.
LAYERS = {
    "one_row": ((1, 384), (384, 256), 0, node("MatMul", "x w", "y")),
    "many_rows": ((2, 50, 384), (384, 256), 0, node("MatMul", "x w", "y")),
    "transposed": ((50, 384), (256, 384), 1, node("Gemm", "x w", "y", transB=1)),
    "deep": ((40, 4096), (4096, 192), 0, node("MatMul", "x w", "y")),
    "pointwise": ((1, 384, 9, 9), (256, 384, 1, 1), 1, node("Conv", "x w", "y")),
    "winograd": ((1, 128, 30, 30), (128, 128, 3, 3), 1, node("Conv", "x w", "y", pads=[1] * 4)),
    "uneven": ((31, 371), (371, 205), 0, node("MatMul", "x w", "y")),
    "uneven_winograd": ((1, 70, 30, 30), (75, 70, 3, 3), 1, node("Conv", "x w", "y")),
    "groups": ((1, 384, 9, 9), (256, 192, 1, 2), 1, node("Conv", "x w", "y", group=2)),
    "depthwise": ((1, 384, 9, 9), (384, 1, 5, 5), 1, node("Conv", "x w", "y", group=384)),
    "on_the_left": ((384, 50), (256, 384), 1, node("MatMul", "w x", "y")),
}


def compile_layer(tenon, layer, encoding, *options):
    """Checks the results, and gives the artifact's bytes of weights over the model's."""
    x_shape, w_shape, axis, reader = LAYERS[layer]
    nodes, constants, decoded, size = ENCODINGS[encoding](w_shape, axis)
    inputs = {"x": random_floats(*x_shape)}
    inputs["x"].ravel()[0] = 1e6  # which takes one of Winograd's patches down the direct path
    model = make_model([*nodes, reader], inputs, {"y": (F, None)}, constants, opset=25)
    report = tenon.json("compile", tenon.save(model), "-o", "model.tenon", *options)
    want = run_onnxruntime(make_model([reader], inputs, ["y"], {"w": decoded}), inputs)["y"]
    got = load(tenon.folder / "model.tenon").run(inputs)["y"]
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4 * np.percentile(abs(want), 90))
    return report["weight_bytes"] / size


def cases(layers, encodings, quick):
    return [
        pytest.param(layer, encoding, marks=[full] * (encoding not in quick))
        for layer in layers
        for encoding in encodings
    ]


@pytest.mark.parametrize(("layer", "encoding"), cases(list(LAYERS)[:5], ENCODINGS, ["float16", "uint4_in_blocks"]))
def test_a_gemm_stores_what_the_file_does(tenon, layer, encoding):
    assert compile_layer(tenon, layer, encoding) < 1.1


@pytest.mark.parametrize(
    ("layer", "encoding"), cases(list(LAYERS)[5:], ["float16", "int8", "int4_in_blocks"], ["float16"])
)
def test_other_layers_do_not_widen_weights(tenon, layer, encoding):
    """Panels are padded to whole vectors, and here a value of 4 bits may take a byte."""
    if (layer, encoding) != ("depthwise", "int4_in_blocks"):  # which has a scale for each weight
        assert compile_layer(tenon, layer, encoding) < (2.5 if "4" in encoding else 1.3)


@needs_opencl
@pytest.mark.parametrize(
    ("layer", "encoding"),
    cases(["many_rows"], ENCODINGS, ["float16"]) + cases(["groups", "uneven"], ["int4_in_blocks"], []),
)
def test_a_gpu_does_not_either(tenon, layer, encoding):
    assert compile_layer(tenon, layer, encoding, "--target", "opencl") < {"4": 2.1, "2": 4.1}.get(
        encoding.split("_")[0][-1], 1.1
    )


def test_what_is_computed_from_encoded_weights_is_still_folded(tenon):
    nodes, constants, decoded, _ = ENCODINGS["float16"]((384, 256), 0)
    reader = [node("LpNormalization", "w", "unit", axis=0), node("MatMul", "x unit", "y")]
    inputs = {"x": random_floats(3, 384)}
    model = make_model(nodes + reader, inputs, ["y"], constants)
    want = inputs["x"] @ (decoded / np.linalg.norm(decoded, axis=0))
    assert_outputs_close(tenon.run(model, inputs), {"y": want})
    assert tenon.json("compile", "model.onnx", "-o", "model.tenon")["kernels"] == 1


def test_a_float16_models_artifact_is_the_size_of_its_weights(tenon):
    shapes = {
        "a": (256, 256, 3, 3),
        "b": (256, 1, 3, 3),
        "c": (1024, 256, 1, 1),
        "d": (1024, 2048),
        "table": (300, 2048),
    }
    constants = {name: (random_floats(*shape) / 40).astype(np.float16) for name, shape in shapes.items()}
    nodes = [
        node("Conv", "x a", "p", pads=[1] * 4),
        node("Conv", "p b", "q", group=256),
        node("Conv", "q c", "r"),
        node("ReduceMean", "r", "s", axes=[2, 3], keepdims=0),
        node("MatMul", "s d", "t"),
        node("Gather", "table id", "row"),
        node("Add", "t row", "y"),
    ]
    inputs = {"x": random_floats(1, 256, 28, 28).astype(np.float16), "id": np.int64([7])}
    model = make_model(nodes, inputs, ["y"], constants, opset=13)
    tenon.call("compile", tenon.save(model), "-o", "model.tenon")
    assert (tenon.folder / "model.tenon").stat().st_size < 1.1 * sum(array.nbytes for array in constants.values())
    assert_outputs_close(load(tenon.folder / "model.tenon").run(inputs), run_onnxruntime(model, inputs), 2e-3)
    kernels = tenon.json("profile", "model.tenon", "--runs", 1)["kernels"]
    assert any("winograd" in kernel["kind"] for kernel in kernels)
