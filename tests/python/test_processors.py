"""Each row of the CPU table, with each C compiler. Arm code runs under QEMU."""

import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_outputs_close, run_onnxruntime
from layers import every_template

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the rigs are for an x86-64 machine")
MODEL, INPUTS = every_template()
NEEDS = {"x86-64": "sse2", "x86-64-v3": "avx2", "x86-64-v4": "avx512dq"}


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("cpu", NEEDS)
def test_x86(tenon, cpu, compiler):
    require(compiler)
    tenon.call("compile", tenon.save(MODEL), "-o", "m.tenon", "--target", f"cpu -mcpu={cpu}", env={"CC": compiler})
    if NEEDS[cpu] not in Path("/proc/cpuinfo").read_text().split():
        assert "this machine" in tenon.refusal("m.tenon", INPUTS)
        pytest.skip(f"compiled, but running it needs {NEEDS[cpu]}")
    assert_outputs_close(tenon.run("m.tenon", INPUTS), run_onnxruntime(MODEL, INPUTS))


@pytest.fixture(scope="module")
def arm_runner(tmp_path_factory):
    require("aarch64-linux-gnu-gcc", "qemu-aarch64")
    runner = tmp_path_factory.mktemp("arm") / "run_raw"
    sources = [ROOT / "tests/rigs/run_raw.c", *ROOT.glob("src/runtime/**/*.c")]
    flags = ["-D_GNU_SOURCE", '-DTN_VERSION="test"', f"-I{ROOT}/include", f"-I{ROOT}/src"]
    subprocess.run(["aarch64-linux-gnu-gcc", *flags, *sources, "-o", runner], check=True)
    return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", "cortex-a53", runner]


@pytest.mark.parametrize("compiler", ["aarch64-linux-gnu-gcc", "clang"])
def test_neon(tenon, arm_runner, compiler):
    require(compiler)
    target = "llvm -mtriple=aarch64-linux-gnu"
    tenon.call("compile", tenon.save(MODEL), "-o", "m.tenon", "--target", target, env={"CC": compiler})
    given = b"".join(array.tobytes() for array in INPUTS.values())
    raw = subprocess.run(
        [*arm_runner, tenon.folder / "m.tenon"], input=given, stdout=subprocess.PIPE, check=True
    ).stdout
    want, got, at = run_onnxruntime(MODEL, INPUTS), {}, 0
    for name, like in want.items():
        got[name] = np.frombuffer(raw, like.dtype, like.size, at).reshape(like.shape)
        at += like.nbytes
    assert_outputs_close(got, want)
