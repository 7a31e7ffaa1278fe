"""What only CUDA has: NVIDIA's compiler, tensor cores, graphs, and the cache of cubins."""

import re
import sys

import numpy as np
import onnx
import pytest
from gpu_layers import CASES
from helpers import ROOT, assert_outputs_close, call, make_model, node, random_floats, run_onnxruntime
from layers import every_template
from stand_ins import compile_to_cubin, make_gpu, real_nvrtc, spilling_contractions, toolkit_file

from tenon import compile as compile_model

INPUTS = {"x": random_floats(4, 40)}
SMALL = make_model([node("Softmax", "x", "a"), node("MatMul", "a w", "y")], INPUTS, ["y"], {"w": random_floats(40, 3)})


@pytest.fixture
def stand_in(tmp_path, tmp_path_factory):
    return make_gpu("cuda", "forward", tmp_path, tmp_path_factory)


def generated(tenon, model, architecture):
    target = f"cuda -arch={architecture}"
    tenon.call("compile", tenon.save(model), "-o", "m.tenon", "--target", target, "--dump-code", "code")
    return (tenon.folder / "code/kernels.cu").read_text()


@pytest.mark.parametrize("architecture", ["sm_75", pytest.param("sm_90", marks=pytest.mark.full)])
def test_compiles_to_a_cubin_without_spills(tenon, architecture):
    source = generated(tenon, every_template()[0], architecture)
    assert spilling_contractions(source, architecture) == {}


def test_what_is_written_is_not_restricted(tenon):
    """NVIDIA's compiler takes it that no other thread writes there, even across a barrier. No stand-in shows that."""
    parameters = re.findall(r"[(,] ?([\w ]+ \*[\w ]+)", generated(tenon, every_template()[0], "sm_75"))
    written = [parameter for parameter in parameters if not parameter.startswith("const ")]
    assert any("out" in parameter for parameter in written)
    assert not any("restrict" in parameter for parameter in written)


def test_spills_are_seen():
    products = " + ".join(f"v[{i}] * v[{(i * 37 + 11) % 96}]" for i in range(96))
    source = (
        '/* matmul */\nextern "C" __global__ void __launch_bounds__(1024) step0(int *status, volatile float *p) {\n'
        f"float v[96] = {{{', '.join(f'p[{i}]' for i in range(96))}}};\n"
        f"for (int i = 0; i < *status; i++) p[i] = p[0] * ({products.replace('] * v', '] * p[0] * v')});\n}}\n"
    )
    assert compile_to_cubin(source, "sm_75")["step0"] > 0


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"(?m)^( +mma_\w+\((?:[^,]+, ){4})([^,]+), ([^,]+),", r"\1\3, \2,"),
        (r"\{%8, %9\}", "{%9, %8}"),
        (r"(?m)^ +wait_for_copies\(.*", ""),
    ],
    ids=["fragments", "operands", "no wait"],
)
def test_planted_faults_around_tensor_cores_are_caught(stand_in, pattern, replacement):
    case = CASES["dense float16"]()
    stand_in.plant(pattern, replacement)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        case.check(stand_in.run_each(case.model, case.runs))


def test_a_lane_that_skips_an_instruction_is_caught(stand_in):
    case = CASES["dense float16"]()
    stand_in.plant(r"(?m)^ +mma_", r"if (rig_thread % 32 != 5) \g<0>")
    assert "waits for its warp" in stand_in.refusal(case.model, case.runs[0], status=70)


def calls_in(stand_in, model, input_sets, **env):
    for got, inputs in zip(stand_in.run_each(model, input_sets, **env), input_sets, strict=True):
        assert_outputs_close(got, run_onnxruntime(model, inputs))
    return [line.split()[0] for line in stand_in.log()]


@pytest.mark.parametrize(
    ("settings", "overlaps", "replays"), [({}, 1, 4), ({"RIG_ARCH": 80}, 0, 4), ({"RIG_NO_OVERLAP": 1}, 0, 3)], ids=str
)
def test_a_static_model_replays_as_one_graph(stand_in, settings, overlaps, replays):
    """Its kernels overlap where the device can do that, and the driver does not refuse."""
    calls = calls_in(stand_in, SMALL, [{"x": random_floats(4, 40, seed=seed)} for seed in range(5)], **settings)
    assert [calls.count(each) for each in ("instantiate", "update", "overlap", "replay")] == [1, 0, overlaps, replays]
    assert "pin" in calls
    last_runs = [each for each in calls[calls.index("replay") :] if each in ("replay", "wait")]
    assert last_runs[: 2 * replays - 1] == (["replay", "wait"] * replays)[:-1]


def test_graphs_are_kept_for_the_shapes_that_recur(stand_in):
    """Three branches may run in any order, so a missing edge would show."""
    nodes = [node("Softmax", "x", "a"), node("MatMul", "x w", "b"), node("Softmax", "x", "c", axis=0)]
    nodes += [
        node("MatMul", "a w", "d"),
        node("MatMul", "c w", "e"),
        node("Sum", "b d e", "f"),
        node("Softmax", "f", "y"),
    ]
    model = make_model(nodes, {"x": (np.float32, ["rows", 40])}, ["y"], {"w": random_floats(40, 40) / 6})
    calls = calls_in(
        stand_in, model, [{"x": random_floats(rows, 40, seed=i)} for i, rows in enumerate([300, 1, 90] * 5)]
    )
    last_round = [i for i, each in enumerate(calls) if each == "replay"][-3]
    assert not {"launch", "node", "update", "instantiate"} & set(calls[last_round:])
    assert 2 <= calls.count("instantiate") <= 3


def test_a_frameworks_tensors_go_in_and_out_on_its_stream(stand_in):
    model = make_model([node("Add", "x x", "y"), node("Neg", "x", "z")], INPUTS, ["y", "z"])
    onnx.save(model, stand_in.folder / "model.onnx")
    assert (
        call(stand_in.folder, sys.executable, ROOT / "tests/rigs/cuda_framework.py", "model.onnx", env=stand_in.env)
        == "right\n"
    )


@pytest.mark.full
@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_a_frameworks_tensors_on_a_real_gpu(tmp_path, tmp_path_factory, framework):
    """The input is still being computed, on a stream that is not the default, when the run starts."""
    make_gpu("cuda", "real", tmp_path, tmp_path_factory)
    library, model = pytest.importorskip(framework), compile_model(SMALL, "cuda")
    with library.cuda.stream(library.cuda.Stream()) if framework == "torch" else library.cuda.Stream(non_blocking=True):
        x = library.asarray(INPUTS["x"], **({"device": "cuda"} if framework == "torch" else {}))
        for _ in range(2000):
            x = -x
        y = library.from_dlpack(model.run({"x": x})["y"])
        assert_outputs_close({"y": np.float32(y.tolist())}, run_onnxruntime(SMALL, INPUTS))


def test_the_limits_come_from_the_device(stand_in):
    onnx.save(SMALL, stand_in.folder / "model.onnx")
    report = stand_in.command("compile", "model.onnx", "-o", "m.tenon", "--target", "cuda -timed=0", RIG_ARCH="89")
    assert "cuda -arch=sm_89 -units=114 -unit-threads=2048 " in report


@pytest.mark.parametrize(("device", "option", "made"), [(86, "sm_86", "cubin"), (130, "compute_120", "ptx")])
def test_compiles_for_the_device(stand_in, device, option, made):
    stand_in.run(SMALL, INPUTS, RIG_ARCH=device)
    assert {f"option -arch={option}", "option --fmad=false", "option --std=c++17", f"make {made}"} <= set(
        stand_in.log()
    )


@pytest.mark.parametrize(("device", "loaded"), [(75, "load cubin"), (990, "load .target sm_")])
def test_the_driver_with_the_real_nvrtc(stand_in, device, loaded):
    """The stand-in driver cannot run what it is then given."""
    message = stand_in.refusal(SMALL, INPUTS, RIG_ARCH=device, TENON_NVRTC_LIBRARY=real_nvrtc())
    assert stand_in.log()[0].startswith(loaded)
    assert "update NVIDIA's driver" in message


def test_finds_the_nvrtc_that_suits_the_driver(stand_in, tmp_path):
    (tmp_path / "lib64").mkdir()
    (tmp_path / "lib64/libnvrtc.so.41").symlink_to(stand_in.env.pop("TENON_NVRTC_LIBRARY"))
    (tmp_path / "lib64/libnvrtc.so.43").symlink_to(stand_in.env["TENON_CUDA_LIBRARY"])  # too new, and would not work
    stand_in.run(SMALL, INPUTS, RIG_VERSION=42000, CUDA_HOME=tmp_path)
    assert "make cubin" in stand_in.log()


def test_built_programs_are_cached_for_each_device(stand_in):
    want = stand_in.run(SMALL, INPUTS)
    assert_outputs_close(stand_in.run(SMALL, INPUTS, TENON_NVRTC_LIBRARY="not-needed.so"), want)
    stand_in.run(SMALL, INPUTS, RIG_ARCH=89)
    assert "option -arch=sm_89" in stand_in.log()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"TENON_CUDA_LIBRARY": "missing.so"}, ["no driver library", "missing.so", "correct TENON_CUDA_LIBRARY"]),
        ({"TENON_CUDA_LIBRARY": "libm.so.6"}, ["has no cuInit", "470 or later"]),
        ({"RIG_INIT_ERROR": 100}, ["no device", "CUDA_VISIBLE_DEVICES"]),
        ({"RIG_INIT_ERROR": 803}, ["error 803", "restart the machine"]),
        ({"RIG_ARCH": 61}, ["is sm_61", "needs sm_75"]),
        ({"TENON_NVRTC_LIBRARY": "missing.so"}, ["missing.so", "correct TENON_NVRTC_LIBRARY"]),
        ({"TENON_NVRTC_LIBRARY": "", "RIG_VERSION": 10020}, ["cannot find NVRTC", "nvidia-cuda-nvrtc"]),
        ({"RIG_COMPILE_ERROR": 1}, ["NVRTC 13.0 refused", "kernels.cu(1): error"]),
    ],
    ids=str,
)
def test_errors_name_the_cause_and_the_cure(stand_in, settings, words):
    message = stand_in.refusal(SMALL, INPUTS, "cuda -arch=sm_75", **settings)
    assert [word for word in words if word not in message] == [], message


def test_the_toolkits_stub_has_every_function(stand_in):
    message = stand_in.refusal(SMALL, INPUTS, TENON_CUDA_LIBRARY=toolkit_file("lib/stubs/libcuda.so"))
    assert "take the toolkit's stubs off" in message
