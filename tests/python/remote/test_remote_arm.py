"""tenon-server, cross-built from its presets and run under QEMU, with this machine as the client."""

import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_outputs_close, make_model, node, random_floats, run_onnxruntime

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the rigs are for an x86-64 machine")

RIGS = {
    "aarch64": ("aarch64-linux-gnu", "qemu-aarch64", "arm64"),
    "armv7": ("arm-linux-gnueabihf", "qemu-arm", "armhf"),
}


def float_model():
    nodes = [node("Conv", "x w", "a", pads=[1, 1, 1, 1]), node("Relu", "a", "b"), node("Softmax", "b", "y")]
    inputs = {"x": random_floats(1, 3, 5, 6)}
    return make_model(nodes, inputs, ["y"], {"w": random_floats(9, 3, 3, 3, seed=1)}), inputs


def int8_model():
    rng = np.random.default_rng(0)
    inputs = {"x": rng.integers(-128, 128, (5, 24), np.int8)}
    constants = {"w": rng.integers(-128, 128, (24, 19), np.int8)}
    return make_model([node("MatMulInteger", "x w", "y")], inputs, ["y"], constants), inputs


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """Gives the words that start a preset's server on a CPU."""

    @cache
    def build(preset):
        triple, emulator, debian = RIGS[preset]
        if not (shutil.which(f"{triple}-gcc") and shutil.which(emulator)):
            pytest.skip(f"needs gcc-{triple} and qemu-user")
        if not Path(f"/usr/lib/{triple}/libssl.so").exists():
            pytest.skip(f"needs libssl-dev:{debian}")
        folder = tmp_path_factory.mktemp(preset)
        settings = ["-DTENON_WERROR=ON", "-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_C_FLAGS_DEBUG=-O0"]
        for words in ["--preset", preset, "-B", folder, *settings], ["--build", folder]:
            done = subprocess.run(["cmake", *words], cwd=ROOT, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
        assert (folder / "libtenon_runtime.so").exists() and not (folder / "tenon").exists()
        return folder / "tenon-server"

    # With no -L: the libraries that OpenSSL came with must not be mixed with the cross compiler's.
    return lambda preset, cpu: [RIGS[preset][1], "-cpu", cpu, build(preset)]


@pytest.mark.parametrize(
    ("preset", "cpu", "features"), [("aarch64", "cortex-a76", "neon,dotprod"), ("armv7", "cortex-a7", "neon,vfpv4")]
)
def test_the_client_compiles_for_the_board(tenon, farm, board, preset, cpu, features):
    relay = farm.relay()
    direct = farm.server(program=board(preset, cpu))
    farm.server(program=board(preset, cpu), relay=relay, key="board")
    (found,) = tenon.json("devices", "cpu", *direct.flags)["devices"]
    assert (found["arch"], found["features"]) == (preset, features)
    for model, inputs in float_model(), int8_model():
        for flags in direct.flags, [*relay.flags, "--key", "board"]:
            assert_outputs_close(tenon.run(model, inputs, *flags, "--threads", 2), run_onnxruntime(model, inputs))


def test_a_cortex_a53_refuses_dot_products_by_name(tenon, farm, board):
    server = farm.server(program=board("aarch64", "cortex-a53"))
    model, inputs = int8_model()
    target = "llvm -mtriple=aarch64-linux-gnu -mattr=+dotprod"
    tenon.call("compile", tenon.save(model), "--target", target, "-o", "dot.tenon")
    assert "needs CPU features that this machine lacks: dotprod" in tenon.refusal("dot.tenon", inputs, *server.flags)
    assert "but this machine is aarch64" in tenon.refusal(model, inputs, *server.flags, "--target", "cpu -mcpu=haswell")
    assert_outputs_close(tenon.run(model, inputs, *server.flags), run_onnxruntime(model, inputs))
