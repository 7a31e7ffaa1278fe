"""The scripts in examples/, run as a user runs them. test_linking.py has the programs that link a model in."""

import os
import re
import runpy
import sys

import graphdef
import numpy as np
import pytest
import tiny_models
from helpers import (
    COMMAND,
    ROOT,
    assert_outputs_close,
    call,
    load_arrays,
    make_model,
    node,
    random_floats,
    run_onnxruntime,
)
from opencl import needs_opencl
from servers import Farm
from stand_ins import make_gpu

import tenon as library
from boards import needs_arm_tools, serial_port

EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(tmp_path):
    """Runs one in tmp_path, and gives what it prints. They all share one compile cache."""

    def run(script, *arguments, env=None, status=0):
        settings = {"TENON": str(COMMAND)} | (env or {})
        settings["PYTHONPATH"] = os.pathsep.join([str(ROOT / "python"), *sys.path[1:]])
        words = [sys.executable, EXAMPLES / script, *map(str, arguments)]
        return call(tmp_path, *words, env=settings, status=status, timeout=600)

    return run


@pytest.fixture(scope="module")
def ssd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ssd")
    runpy.run_path(EXAMPLES / "ssd/make_ssd.py")["main"](folder)
    return folder


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """A server with PoCL. It is shared, since PoCL is slow to build the detector."""
    with Farm(tmp_path_factory.mktemp("farm")) as farm:
        yield farm.server(key="rk3399", opencl=True)


def assert_detected(printed, target):
    kept, candidates = re.match(rf"{target}.*: (\d+) of (\d+) boxes pass NMS, the same as in", printed).groups()
    assert 1 < int(kept) < int(candidates)


def test_the_ssd_compiles_for_mali_with_an_arm_host(example, ssd, tenon):
    host = "llvm -mtriple=aarch64-linux-gnu"
    example("ssd/detect.py", ssd, "opencl -device=mali", "--target-host", host, "--save", "ssd.tenon")
    report = tenon.json("inspect", "ssd.tenon")
    assert (report["target"], list(report["placement"])) == ("opencl -device=mali -mcpu=armv8-a", ["opencl"])


@needs_opencl
def test_the_ssd_runs_with_malis_limits_on_a_server(example, ssd, board):
    assert_detected(example("ssd/detect.py", ssd, "opencl -device=mali", *board.flags), "opencl -device=mali")


@pytest.mark.parametrize("api", ["cuda", "metal"])
def test_the_ssd_runs_on_cuda_and_metal(example, ssd, api, tmp_path, tmp_path_factory):
    assert_detected(
        example("ssd/detect.py", ssd, api, env=make_gpu(api, "forward", tmp_path, tmp_path_factory).env), api
    )


@needs_opencl
def test_tvms_remote_gpu_flow(example, ssd, board, site, tmp_path):
    url = site.publish("/street.npy", (ssd / "picture.npy").read_bytes())
    words = ["tvm/remote_gpu.py", ssd / "ssd-symbol.json", url, *board.address.split(":"), "rk3399"]
    env = {"TENON_SECRET_FILE": str(board.secret)}
    assert "ms on remote:opencl(0)" in example(*words, "llvm", env=env)
    inputs = {"data": np.load(ssd / "picture.npy")}
    want = library.compile(ssd / "ssd-symbol.json", "interp", examples=inputs).run(inputs)
    assert_outputs_close({"boxes_output": np.load(tmp_path / "boxes.npy")}, want)
    if board.connect("rk3399").arch != "aarch64":  # an emulated one has no OpenCL, so this is as far as Arm code goes
        assert re.search(r"load_module.*UnsupportedError: .*aarch64", example(*words, env=env, status=1), re.S)


@needs_arm_tools
def test_a_perceptron_and_an_lstm_on_a_cortex_m7(example):
    _, _, perceptron, _, lstm = example("cortex_m7.py", "models").split("$ tenon ")
    for profile, layers in (perceptron, ["hidden", "classifier"]), (lstm, ["lstm", "classifier"]):
        for layer in layers:
            assert re.search(rf"^ +\d+ .* [1-9]\d*  .*{layer}", profile, re.MULTILINE), profile


def run_micro_flow(example, folder, *board, env=None):
    model, inputs, want = tiny_models.perceptron()
    (folder / "model.onnx").write_bytes(model)
    np.save(folder / "x.npy", inputs["x"])
    printed = example("tvm/microcontroller.py", "model.onnx", "x", "x.npy", *board, env=env)
    assert_outputs_close({"y": np.load(folder / "output.npy")}, want)
    times = {name: float(each) for each, name in re.findall(r"^ +([\d.]+) .* (hidden|classifier)", printed, re.M)}
    assert min(times["hidden"], times["classifier"]) > 0
    return times, printed


@needs_arm_tools
def test_tvms_microcontroller_flow(example, tmp_path):
    times, printed = run_micro_flow(example, tmp_path)
    assert times["hidden"] > 19 * 33 / 25  # microseconds: an instruction for each product, at 25 MHz
    assert float(re.search(r"each layer: \[\[(.*?)\]", printed)[1]) * 1e6 == pytest.approx(times["hidden"], abs=0.1)


@needs_arm_tools
@pytest.mark.full
def test_tvms_microcontroller_flow_with_zephyr(example, tenon, west):
    with serial_port("mps2-an500", west) as port:
        run_micro_flow(example, tenon.folder, "nucleo_f746zg", port, env=tenon.env)
    assert re.fullmatch(r"build -d (\S+) -b nucleo_f746zg \S+\nflash -d \1\n", (tenon.folder / "west.log").read_text())


@pytest.fixture
def float_graph(tmp_path):
    """Writes model.pb, samples.npz and x.npy, and gives NumPy's result for that."""
    filters, dense, bias = (
        random_floats(3, 3, 16, 16, seed=1) / 12,
        random_floats(64, 16, seed=2) / 8,
        random_floats(16),
    )
    nodes = [
        graphdef.placeholder("x", [-1, 4, 4, 16]),
        *(graphdef.constant(name, array) for name, array in {"filters": filters, "dense": dense, "bias": bias}.items()),
        graphdef.constant("flat", [-1, 64], "int32"),
        graphdef.node("conv", "Conv2D", "x filters", strides=[1, 1, 1, 1], padding="VALID"),
        graphdef.node("biased", "BiasAdd", "conv bias"),
        graphdef.node("relu", "Relu", "biased"),
        graphdef.node("features", "Reshape", "relu flat"),
        graphdef.node("scores", "MatMul", "features dense"),
    ]
    (tmp_path / "model.pb").write_bytes(b"".join(nodes))
    samples = random_floats(8, 4, 4, 16, seed=3)
    np.savez(tmp_path / "samples.npz", x=samples)
    np.save(tmp_path / "x.npy", samples[-1:])
    windows = np.lib.stride_tricks.sliding_window_view(samples[-1], (3, 3), (0, 1))
    return np.maximum(np.einsum("yxcij,ijco->yxo", windows, filters) + bias, 0).reshape(1, 64) @ dense


def test_a_float_tensorflow_graph_on_vta(example, float_graph):
    printed = example("tensorflow_on_vta.py", "model.pb", "samples.npz")
    assert "'vta': 2" in printed
    assert "on the CPU" not in printed
    assert 0 < float(re.search(r"scores: off by (.*)%", printed)[1]) < 3


def test_tvms_vta_flow(example, float_graph, tmp_path):
    printed = example("tvm/vta_graph.py", "model.pb", "x", "x.npy", env={"TENON_CALIBRATION": "samples.npz"})
    assert re.match(r"[1-9]\d* cycles on ext_dev\(0\)", printed)
    assert_outputs_close({"scores": np.load(tmp_path / "output.npy")}, {"scores": float_graph}, 0.03)


def test_batches_on_ray(example, tenon):
    nodes = [node("MatMul", "x w", "t"), node("Softmax", "t", "y")]
    model = make_model(nodes, {"x": (np.float32, ["n", 6])}, ["y"], {"w": random_floats(6, 3)})
    data = {"x": random_floats(50, 6, seed=1)}
    np.savez(tenon.folder / "data.npz", **data)
    env = {"PYTHONDONTWRITEBYTECODE": ""}  # or each of Ray's processes would compile it again
    printed = example("ray_batches.py", tenon.save(model), "data.npz", "results.npz", "--batch", 8, env=env)
    assert "7 batches on 2 workers" in printed
    assert_outputs_close(load_arrays(tenon.folder / "results.npz"), run_onnxruntime(model, data))
