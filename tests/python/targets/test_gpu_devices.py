"""What Tenon learns from a GPU: its vendor, its limits, and which candidates are fastest on it."""

import json

import numpy as np
import onnx
import pytest
from gpu_layers import CASES
from helpers import (
    COMMAND,
    assert_outputs_close,
    load_arrays,
    make_model,
    node,
    random_floats,
    run_onnxruntime,
    save_arrays,
)
from opencl import needs_opencl
from servers import Farm
from stand_ins import RIGS, make_gpu

INPUTS = {"x0": random_floats(2, 256)}
WEIGHTS = {f"w{i}": random_floats(256, 256, seed=i) / 16 for i in range(5)}
LAYERS = make_model([node("MatMul", f"x{i} w{i}", f"x{i + 1}") for i in range(5)], INPUTS, ["x5"], WEIGHTS)


def as_vendor(**settings):
    if not (RIGS / "librig_opencl.so").exists():
        pytest.skip("needs the stand-ins, which `make` builds on x86-64 Linux")
    return {"LD_PRELOAD": f"{RIGS / 'librig_opencl.so'} libOpenCL.so.1"} | {
        f"RIG_{name.upper()}": str(value) for name, value in settings.items()
    }


@needs_opencl
@pytest.mark.parametrize(
    ("vendor", "name", "words"),
    [
        (0x1002, "gfx1030", "-device=amd -units=32 -subgroup=32 -shuffles=khr"),
        (0x10DE, "Tesla T4", "-device=nvidia -units=32"),
        (0x8086, "Arc A770", "-device=intel -units=4 -subgroup=16 -shuffles=intel"),
        (0xA8670000, "Mali-G610 r0p0", "-device=mali -units=32"),
        (0x1234, "Unheard of", "-device=generic -units=32"),
    ],
)
def test_an_opencl_device_is_known_by_its_vendors_number(tenon, vendor, name, words):
    options = ["-o", "m.tenon", "--target", "opencl -timed=0"]
    assert (
        words in tenon.json("compile", tenon.save(LAYERS), *options, env=as_vendor(vendor=vendor, name=name))["target"]
    )


@needs_opencl
def test_weights_are_split_to_fit_the_largest_buffer(tenon):
    options = ["--target", "opencl -device=generic"]
    got = tenon.run(LAYERS, INPUTS, *options, env=as_vendor(largest_buffer=600_000))
    assert_outputs_close(got, run_onnxruntime(LAYERS, INPUTS))
    assert "hold at most 200000" in tenon.refusal(LAYERS, INPUTS, *options, env=as_vendor(largest_buffer=200_000))


@needs_opencl
def test_subgroups_that_a_device_lacks_are_refused(tenon):
    assert "lacks the subgroups" in tenon.refusal(LAYERS, INPUTS, "--target", "opencl -device=amd -subgroup=32")
    message = tenon.refusal(LAYERS, INPUTS, "--target", "opencl -timed=0", env=as_vendor(vendor=0x1002, subgroup=8))
    assert "subgroups of 8 threads" in message
    assert "-subgroup=0" in message


@pytest.fixture
def stand_in(tmp_path, tmp_path_factory):
    return make_gpu("cuda", "forward", tmp_path, tmp_path_factory)


@pytest.mark.parametrize(
    "name",
    [
        "vector float16",
        *(pytest.param(name, marks=pytest.mark.full) for name in ("open rows float32", "open int4 float32")),
    ],
)
def test_candidates_are_timed_once_and_the_winner_is_used(stand_in, name):
    case = CASES[name]()
    stand_in.run_each(case.model, case.runs, "cuda -units=2 -timed=0")
    untimed = stand_in.source()
    # A trial starts with the default's kernels. With packed weights, every candidate shares the first of those.
    stand_in.env["RIG_SLOW_KERNEL"] = "step1" if "int4" in name else "step0"
    case.check(stand_in.run_each(case.model, case.runs, "cuda -units=2"))
    timed = stand_in.source()
    assert timed != untimed
    assert stand_in.log().count("instantiate") > 20
    case.check(stand_in.run_each(case.model, case.runs, "cuda -units=2"))
    assert stand_in.source() == timed
    assert stand_in.log().count("instantiate") < 3


def test_kernels_that_check_for_overflow_are_timed_too(stand_in):
    """The weights are so large that a trial's random inputs overflow float16."""
    weights = {"w": np.clip(1e4 * WEIGHTS["w0"] * 16, -6e4, 6e4), "v": WEIGHTS["w1"]}
    onnx.save(
        make_model([node("MatMul", "x0 w", "a"), node("MatMul", "a v", "y")], INPUTS, ["y"], weights),
        stand_in.folder / "model.onnx",
    )
    stand_in.command(
        "compile",
        "model.onnx",
        "-o",
        "m.tenon",
        "--target",
        "cuda -units=2",
        "--dtype",
        "float16",
        "--dump-code",
        "code",
    )
    assert "fail(status" in stand_in.source()
    assert stand_in.log().count("instantiate") > 50


def test_a_machine_that_cannot_run_trials_still_compiles(stand_in):
    onnx.save(LAYERS, stand_in.folder / "model.onnx")
    stand_in.command("compile", "model.onnx", "-o", "m.tenon", "--target", "cuda", TENON_NVRTC_LIBRARY="missing.so")
    assert (stand_in.folder / "m.tenon").exists()


def test_timing_needs_a_device(tenon):
    message = tenon.error(
        "compile",
        tenon.save(LAYERS),
        "-o",
        "m.tenon",
        "--target",
        "cuda -arch=sm_80 -timed",
        env={"TENON_CUDA_LIBRARY": "missing.so"},
    )
    assert "-timed needs a device for CUDA" in message


@pytest.mark.parametrize("api", [pytest.param("cuda", marks=pytest.mark.full), "metal"])
def test_a_servers_gpu_is_tuned(tenon, tmp_path, tmp_path_factory, api):
    """Metal's stand-in also refuses to compile in a worker that was only forked."""
    gpu, case = make_gpu(api, "forward", tmp_path, tmp_path_factory), CASES["vector float16"]()
    with Farm(tmp_path) as farm:
        program = RIGS / "tenon-with-metal" if api == "metal" else COMMAND
        server = farm.start(program, "serve", "--port", 0, env=gpu.env | {"TENON_OPENCL_LIBRARY": "missing.so"})
        options = [tenon.save(case.model), "-i", save_arrays(tmp_path / "in.npz", case.runs[0]), *server.flags]
        options += ["--target", f"{api} -units=2"]
        assert tenon.json("tune", *options, "-o", "records.jsonl", "--budget", 1)["candidates"] >= 3
        records = [json.loads(line) for line in (tmp_path / "records.jsonl").read_text().splitlines()]
        assert all(record["ratio"] > 0 and record["verdict"] != "differs" for record in records)
        (tmp_path / "kept.jsonl").write_text(json.dumps(records[-1] | {"verdict": "kept"}))
        tenon.call("run", *options, "--tuning", "kept.jsonl", "-o", "out.npz")
        case.check([load_arrays(tmp_path / "out.npz")])
        assert "tuned " in tenon.call("profile", *options, "--tuning", "kept.jsonl", "--runs", 1).stdout
