"""The GPU templates, on OpenCL. PoCL gives right answers even with a barrier missing, so Oclgrind looks for races,
reads out of bounds and reads of what was never written."""

import shutil

import numpy as np
import pytest
from helpers import assert_outputs_close, make_model, node, random_floats, run_onnxruntime
from layers import every_list_operator, every_template

from tenon import availability

F = np.float32
full = pytest.mark.full


@pytest.fixture
def opencl(tenon):
    if availability("opencl") != "available":
        pytest.skip("needs an OpenCL device, such as pocl-opencl-icd's")
    return tenon


def grind(tenon, model, inputs, device, build_options=""):
    if not shutil.which("oclgrind"):
        pytest.skip("needs oclgrind")
    launcher = ["oclgrind", "--data-races", "--uniform-writes", "--uninitialized", "--check-api", "--log", "grind.log"]
    # Its optimiser makes instructions that its checker does not know.
    launcher += ["--build-options", f"-cl-opt-disable {build_options}"]
    got = tenon.run(model, inputs, "--target", f"opencl -device={device}", "--no-fallback", launcher=launcher)
    findings = (tenon.folder / "grind.log").read_text()
    assert not findings, findings[:2000]
    assert_outputs_close(got, run_onnxruntime(model, inputs))


def test_oclgrind_finds_a_missing_barrier(tenon):
    inputs = {"x": random_floats(1, 64)}
    model = make_model([node("Softmax", "x", "y")], inputs, ["y"])
    with pytest.raises(AssertionError, match=r"data race|uninitialized value"):
        grind(tenon, model, inputs, "mali", "-Dbarrier=(void)")


@pytest.mark.parametrize("device", ["mali", pytest.param("amd", marks=full), pytest.param("adreno", marks=full)])
def test_oclgrind_finds_nothing_in_the_layers(tenon, device):
    grind(tenon, *every_template(), device)


@pytest.mark.parametrize(
    ("device", "length"), [("mali", 83), pytest.param("amd", 1100, marks=full), pytest.param("mali", 9, marks=full)]
)
def test_oclgrind_finds_nothing_in_the_list_operators(tenon, device, length):
    grind(tenon, *every_list_operator(length), device)


@full
@pytest.mark.parametrize("length", [1, 64, 65, 1024, 9001])
def test_list_operators(opencl, length):
    model, inputs = every_list_operator(length)
    assert_outputs_close(opencl.run(model, inputs, "--target", "opencl"), run_onnxruntime(model, inputs))


@full
def test_the_top_few_of_a_long_list_take_several_rounds(opencl):
    x = random_floats(2, 70_001).round(2)
    model = make_model([node("TopK", "x k", "best where")], {"x": x}, ["where"], {"k": np.array([300])})
    got = opencl.run(model, {"x": x}, "--target", "opencl")
    np.testing.assert_array_equal(got["where"], np.argsort(-x, kind="stable")[:, :300])
    assert opencl.json("compile", "model.onnx", "-o", "m.tenon", "--target", "opencl")["kernels"] > 2


def test_one_artifact_serves_every_size_and_names_a_bad_index(opencl):
    nodes = [node("Gather", "table picks", "rows"), node("MatMul", "rows w", "a"), node("Softmax", "a", "y", axis=0)]
    constants = {"table": random_floats(50, 24), "w": random_floats(24, 20, seed=1)}
    model = make_model(nodes, {"picks": (np.int64, ["n"])}, ["y"], constants)
    opencl.call("compile", opencl.save(model), "-o", "m.tenon", "--target", "opencl")
    for count in (0, 1, 131):
        inputs = {"picks": np.arange(count) % 50}
        assert_outputs_close(opencl.run("m.tenon", inputs), run_onnxruntime(model, inputs))
    message = opencl.refusal("m.tenon", {"picks": np.array([3, 50])})
    assert "node 'rows' (Gather): index 50 is out of range for an axis of size 50" in message


def test_what_the_device_lacks_runs_on_the_cpu_between_copies(opencl):
    nodes = [
        node("Softmax", "x", "a"),
        node("Cast", "a", "wide", to=11),
        node("CumSum", "wide axis", "totals"),
        node("Cast", "totals", "b", to=1),
        node("Concat", "a b", "c", axis=1),
        node("Softmax", "c", "y"),
    ]
    inputs = {"x": random_floats(3, 5)}
    model, mali = make_model(nodes, inputs, ["y"], {"axis": np.int64(1)}), ("--target", "opencl -device=mali")
    assert_outputs_close(opencl.run(model, inputs, *mali), run_onnxruntime(model, inputs))
    placement = opencl.json("compile", "model.onnx", "-o", "m.tenon", *mali)["placement"]
    assert placement["cpu"] > 0
    assert placement["opencl"] > 0
    assert "float64, which the device lacks" in opencl.refusal(model, inputs, *mali, "--no-fallback")


@full
@pytest.mark.parametrize("width", [5, 64, 128, 136])
def test_attention_with_masked_rows_and_keys(opencl, width):
    nodes = [
        node("MatMul", "q k", "scores"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    mask = np.where(np.arange(70) < 3 * np.arange(21)[:, None], F(-np.inf), F(0))
    shapes = {"q": (2, 21, width), "k": (2, width, 70), "v": (2, 70, width)}
    inputs = {name: random_floats(*shape, seed=ord(name)) for name, shape in shapes.items()} | {"mask": mask}
    model = make_model(nodes, inputs, ["y"])
    assert_outputs_close(opencl.run(model, inputs, "--target", "opencl -device=amd"), run_onnxruntime(model, inputs))


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("opencl -device=voodoo", "-device takes generic, nvidia"),
        ("cuda -arch=sm_50", "sm_75 or later"),
        ("cuda -arch=90", "sm_75 or later"),
        ("metal -arch=sm_90", "is not an option"),
    ],
)
def test_a_wrong_target_says_what_is_right(tenon, target, words):
    model = tenon.save(make_model([node("Relu", "x", "y")], {"x": (F, [3])}, ["y"]))
    assert words in tenon.error("compile", model, "-o", "m.tenon", "--target", target)
