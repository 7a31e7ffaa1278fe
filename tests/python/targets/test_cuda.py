"""What only CUDA has: NVIDIA's compiler, tensor cores, graphs, and the cache of cubins."""

import re

import numpy as np
import pytest
from helpers import assert_outputs_close, make_model, node, random_floats, run_onnxruntime
from layers import every_template
from stand_ins import KINDS, compile_to_cubin, make_gpu, real_nvrtc, spilling_contractions, toolkit_file

INPUTS = {"x": random_floats(4, 40)}
SMALL = make_model([node("Softmax", "x", "a"), node("MatMul", "a w", "y")], INPUTS, ["y"], {"w": random_floats(40, 3)})


@pytest.fixture(params=KINDS)
def gpu(request, tmp_path, tmp_path_factory):
    return make_gpu("cuda", request.param, tmp_path, tmp_path_factory)


@pytest.fixture
def stand_in(tmp_path, tmp_path_factory):
    return make_gpu("cuda", "forward", tmp_path, tmp_path_factory)


def generated(tenon, model, architecture):
    target = f"cuda -arch={architecture}"
    tenon.call("compile", tenon.save(model), "-o", "m.tenon", "--target", target, "--dump-code", "code")
    return (tenon.folder / "code/kernels.cu").read_text()


def half_layers(dtype):
    """Sizes that fill no tile. The values are those of float16, whatever the type."""

    def values(*shape, seed):
        return random_floats(*shape, seed=seed).astype(np.float16).astype(dtype)

    inputs = {"a": values(50, 77, seed=1), "b": values(77, 43, seed=2), "x": values(1, 19, 9, 11, seed=3)}
    nodes = [node("MatMul", "a b", "matmul"), node("Conv", "x w", "features", pads=[1, 1, 1, 1])]
    return make_model(nodes, inputs, ["matmul", "features"], {"w": values(37, 19, 3, 3, seed=4)}), inputs


@pytest.mark.parametrize("architecture", ["sm_75", pytest.param("sm_90", marks=pytest.mark.full)])
@pytest.mark.parametrize("model", [every_template()[0], half_layers(np.float16)[0]], ids=["templates", "float16"])
def test_compiles_to_a_cubin_without_spills(tenon, model, architecture):
    source = generated(tenon, model, architecture)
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


def assert_half_layers_right(gpu):
    """Sums are in float32, so only the result's own rounding is allowed for."""
    got, want = gpu.run(*half_layers(np.float16)), run_onnxruntime(*half_layers(np.float32))
    assert all(array.dtype == np.float16 for array in got.values())
    assert_outputs_close({name: array.astype(np.float32) for name, array in got.items()}, want, tolerance=2**-11)


def test_float16_layers(gpu):
    assert_half_layers_right(gpu)


@pytest.mark.parametrize("kind", ["conv", "matmul"])
def test_float16_uses_tensor_cores(tenon, kind):
    kernels = generated(tenon, half_layers(np.float16)[0], "sm_75").split("\n/* ")
    assert [" mma(" in kernel for kernel in kernels if kernel.startswith(f"{kind} */")] == [True]


def test_planted_faults_in_fragments_are_caught(stand_in):
    stand_in.plant(r"(?m)^( +mma\((?:[^,]+, ){4})([^,]+), ([^,]+),", r"\1\3, \2,")
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_half_layers_right(stand_in)
    stand_in.plant(r"(?m)^ +mma\(", r"if (rig_thread % 32 != 5) \g<0>")
    assert "waits for its warp" in stand_in.refusal(*half_layers(np.float16), status=70)


def test_a_static_model_replays_as_one_graph(stand_in):
    input_sets = [{"x": random_floats(4, 40, seed=seed)} for seed in range(5)]
    for got, inputs in zip(stand_in.run_each(SMALL, input_sets), input_sets, strict=True):
        assert_outputs_close(got, run_onnxruntime(SMALL, inputs))
    calls = [line.split()[0] for line in stand_in.log() if not line.startswith(("option", "make"))]
    kernels = calls.count("launch")
    assert kernels >= 2
    assert calls == ["launch"] * kernels + ["capture"] * kernels + ["instantiate"] + ["replay"] * 4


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
