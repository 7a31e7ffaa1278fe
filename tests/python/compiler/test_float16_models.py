"""A float16 model keeps float32 between its steps, and rounds where it casts. NumPy gives the answers."""

import re

import numpy as np
import pytest
from helpers import make_model, node, random_floats
from onnx import TensorProto
from opencl import needs_opencl
from stand_ins import make_gpu

from boards import run_export

H, F = np.float16, np.float32
WAYS = [
    ("--target", "cpu"),
    ("--target", "interp"),
    ("-O", "0"),
    pytest.param(("--target", "opencl"), marks=needs_opencl),
]


def spelled_out_norm():
    """The squares overflow float16, and pass through each kind of operator."""
    x = (300 * random_floats(3, 4, 8)).astype(H)
    nodes = [
        node("Pow", "x two", "squares"),
        node("Transpose", "squares", "turned", perm=[1, 0, 2]),
        node("Concat", "turned turned", "twice", axis=2),
        node("Gather", "twice order", "picked", axis=0),
        node("MatMul", "picked eye", "same"),
        node("ReduceSum", "same last", "sum"),
        node("Div", "sum sixteen", "mean"),
        node("Sqrt", "mean", "root"),
        node("Transpose", "root", "back", perm=[1, 0, 2]),
        node("Div", "x back", "y"),
    ]
    constants = {"two": H(2), "sixteen": H(16), "order": np.arange(4), "eye": np.eye(16, dtype=H), "last": [2]}
    wide = x.astype(np.float64)
    return (
        make_model(nodes, {"x": x}, ["y"], constants),
        {"x": x},
        (wide / np.sqrt((wide**2).mean(2, keepdims=True))).astype(H),
    )


@pytest.mark.parametrize("way", WAYS)
def test_steps_do_not_overflow(tenon, way):
    model, inputs, want = spelled_out_norm()
    np.testing.assert_allclose(tenon.run(model, inputs, *way)["y"], want, rtol=1e-3, strict=True)


def test_they_do_not_on_tensor_cores(tmp_path, tmp_path_factory):
    gpu, (model, inputs, want) = make_gpu("cuda", "forward", tmp_path, tmp_path_factory), spelled_out_norm()
    np.testing.assert_allclose(gpu.run(model, inputs)["y"], want, rtol=1e-3, strict=True)


def test_an_operand_that_overflows_for_tensor_cores_is_named(tmp_path, tmp_path_factory):
    """The two gates share their code, and only the second overflows."""
    gpu, nodes = make_gpu("cuda", "forward", tmp_path, tmp_path_factory), []
    for x in "ab":
        nodes += [node("Mul", f"{x} gate", f"{x}_gated", name=f"gate_{x}"), node("MatMul", f"{x}_gated w", f"{x}_out")]
    inputs = {"a": np.full((32, 32), 3, H), "b": np.full((32, 32), 300, H), "gate": np.full((32, 32), 400, H)}
    model = make_model(nodes, inputs, ["a_out", "b_out"], {"w": np.eye(32, dtype=H) / 8})
    assert re.search(r"gate_b.*overflows float16.*-matrix=none", gpu.refusal(model, inputs))
    np.testing.assert_array_equal(
        gpu.run(model, inputs, "cuda -matrix=none -timed=0")["b_out"], np.full((32, 32), 15000, H)
    )


def test_they_do_not_in_exported_code(tenon):
    model, inputs, want = spelled_out_norm()
    np.testing.assert_allclose(run_export(tenon, tenon.save(model), inputs, {"y": want})["y"], want, rtol=1e-3)


@pytest.mark.parametrize("way", WAYS)
def test_casts_and_outputs_round(tenon, way):
    x, z = H([300, 1 + 2**-10, 3]), F([1e5, 1 + 2**-12, 3])
    nodes = [
        node("Mul", "x x", "square"),
        node("Cast", "square", "kept", to=TensorProto.FLOAT),
        node("Cast", "square", "same_type", to=TensorProto.FLOAT16),
        node("Cast", "same_type", "rounded", to=TensorProto.FLOAT),
        node("CastLike", "z x", "narrow"),
        node("Cast", "narrow", "round_trip", to=TensorProto.FLOAT),
    ]
    inputs = {"x": x, "z": z}
    got = tenon.run(make_model(nodes, inputs, ["square", "kept", "rounded", "round_trip"]), inputs, *way)
    with np.errstate(over="ignore"):
        want = {"square": x * x, "kept": F(x) * F(x), "rounded": F(x * x), "round_trip": F(H(z))}
    for name, values in want.items():
        np.testing.assert_array_equal(got[name], values, strict=True, err_msg=name)


def test_verify_sees_the_steps(tenon):
    model, _, _ = spelled_out_norm()
    layers = tenon.json("verify", tenon.save(model))["layers"]
    assert "same" in [layer["name"] for layer in layers]
    assert all(layer["agrees"] for layer in layers)
