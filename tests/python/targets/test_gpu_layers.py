"""Each GPU template on each kind of device, and each of its candidates."""

import json
import re

import onnx
import pytest
from gpu_layers import CASES, F, H, dense
from helpers import load_arrays, save_arrays
from stand_ins import Oclgrind, compile_to_cubin, compile_to_ptx, make_gpu, metal_complaints

AMD, INTEL = 0x1002, 0x8086
full = pytest.mark.full


def cases(*quick):
    return pytest.mark.parametrize("name", [pytest.param(name, marks=() if name in quick else full) for name in CASES])


def assert_right(gpu, name, target=None):
    case = CASES[name]()
    case.check(gpu.run_each(case.model, case.runs, target))


@pytest.fixture
def make(tmp_path, tmp_path_factory):
    return lambda api, kind: make_gpu(api, kind, tmp_path, tmp_path_factory)


@cases("deep float16", "int8", "int4 vector float16", "open attention float16")
def test_on_hopper(make, name):
    assert_right(make("cuda", "forward"), name)


@full
@cases()
@pytest.mark.parametrize("architecture", [75, 80])
def test_on_earlier_architectures(make, name, architecture):
    gpu = make("cuda", "reverse")
    gpu.env["RIG_ARCH"] = str(architecture)
    assert_right(gpu, name)


@cases("attention float16")
def test_on_metal(make, name):
    gpu = make("metal", "reverse")
    assert_right(gpu, name)
    assert metal_complaints(gpu.source()) == ""


@full
@cases()
@pytest.mark.parametrize("api", ["cuda", "metal"])
def test_on_a_real_gpu(make, name, api):
    assert_right(make(api, "real"), name)


# Oclgrind takes about ten seconds for each, so every template gets the devices on which its code differs.
GROUND = {
    INTEL: ["dense float16", "int8", "int4 matrix float16", "attention float16", "int4 vector float32"],
    AMD: ["vector float16", "int4 vector float16", "decoding float16", "rows float16", "deep float32"],
    "nvidia": ["attention float32", "convolutions float16", "vector float32", "rows float32", "open attention float32"],
    "mali": ["ragged float32", "int8 vector float16", "decoding float16"],
}


@full
@pytest.mark.parametrize(("device", "name"), [(device, name) for device, names in GROUND.items() for name in names])
def test_oclgrind_finds_nothing(tmp_path, device, name):
    vendor, row = (None, f"-device={device}") if isinstance(device, str) else (device, "")
    assert_right(Oclgrind(tmp_path, vendor), name, f"opencl -timed=0 {row}")


# The other attention kernels, and those of rows, have one plan each.
WITH_CANDIDATES = [name for name in CASES if not re.match("rows|open attention|decoding|attention float32", name)]


@full
@pytest.mark.parametrize("name", WITH_CANDIDATES)
@pytest.mark.parametrize(
    ("api", "kind"), [("cuda", "reverse"), ("metal", "forward"), ("cuda", "real"), ("metal", "real")]
)
def test_candidates_agree_with_the_default(make, name, api, kind):
    """The tuner compares each that it tries. It has time for a trial of each kernel, and on a real GPU for several."""
    gpu, case = make(api, kind), CASES[name]()
    onnx.save(case.model, gpu.folder / "model.onnx")
    options = ["-i", save_arrays(gpu.folder / "in.npz", case.runs[0]), "--target", api + " -units=2" * (kind != "real")]
    gpu.command("tune", "model.onnx", "-o", "records.jsonl", "--budget", 5, *options)
    records = [json.loads(line) for line in (gpu.folder / "records.jsonl").read_text().splitlines()]
    assert len(records) >= 3
    assert [record for record in records if record["verdict"] == "differs"] == []


@cases("convolutions float16")
@pytest.mark.parametrize("architecture", ["sm_80", pytest.param("sm_90", marks=full)])
def test_nothing_spills(tenon, name, architecture):
    assert not any(
        compile_to_cubin(generated(tenon, CASES[name](), f"cuda -arch={architecture}"), architecture).values()
    )


def generated(tenon, case, target):
    tenon.call("compile", tenon.save(case.model), "-o", "m.tenon", "--target", target, "--dump-code", "code")
    return next((tenon.folder / "code").glob("kernels.*[lu]")).read_text()


@pytest.mark.parametrize("architecture", ["sm_80", pytest.param("sm_90", marks=full)])
@pytest.mark.parametrize(
    ("name", "options", "instruction"),
    [
        ("dense float16", "", "m16n8k16.row.col.f32.f16.f16.f32"),
        ("dense bfloat16", "", "m16n8k16.row.col.f32.bf16.bf16.f32"),
        ("dense float32", "-tf32", "m16n8k8.row.col.f32.tf32.tf32.f32"),
        ("convolutions float16", "", "m16n8k16.row.col.f32.f16.f16.f32"),
        ("int8", "", "m16n8k32.row.col.s32.s8.s8.s32"),
        ("attention float16", "", "m16n8k16.row.col.f32.f16.f16.f32"),
    ],
)
def test_the_ptx_has_tensor_cores_and_wide_asynchronous_copies(tenon, architecture, name, options, instruction):
    ptx = compile_to_ptx(generated(tenon, CASES[name](), f"cuda -arch={architecture} {options}"), architecture)
    assert f"mma.sync.aligned.{instruction}" in ptx
    assert re.search(r"cp\.async\.cg\.shared\.global .*, 16,", ptx)
    assert re.search(r"ldmatrix\S*\.x4|ld\.\S*\.v4\.[bfu]32", ptx)
    assert ("griddepcontrol.wait" in ptx) == (architecture == "sm_90")


def test_tf32_is_used_only_when_asked_for(tenon, make):
    case = dense(F)
    assert "mma_" not in generated(tenon, case, "cuda -arch=sm_90")
    got = make("cuda", "forward").run_each(case.model, case.runs, "cuda -tf32 -timed=0")
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        case.check(got)
    case.tolerance = 2**-10
    case.check(got)


@pytest.mark.parametrize(
    ("target", "word"),
    [
        ("metal -device=apple", "simdgroup_multiply_accumulate"),
        ("opencl -subgroup=16 -shuffles=intel -matrix=float16", "matrix_mad_k16"),
    ],
)
def test_other_vendors_use_their_matrix_instructions(tenon, target, word):
    assert word in generated(tenon, CASES["dense float16"](), target)


@pytest.mark.parametrize("target", ["metal -device=generic", pytest.param("cuda -matrix=none -timed=0", marks=full)])
def test_float16_arithmetic_when_it_is_asked_for(make, target):
    gpu, case = make(target.split()[0], "forward"), dense(H, 40, 520, 48)
    onnx.save(case.model, gpu.folder / "model.onnx")
    options = ["-i", save_arrays(gpu.folder / "in.npz", case.runs[0]), "-o", "out.npz", "--dump-code", "code"]
    gpu.command("run", "model.onnx", "--target", target, "--dtype", "float16", *options)
    assert "fma_half2" in gpu.source()
    case.tolerance *= 4  # for the sums that are rounded too
    case.check([load_arrays(gpu.folder / "out.npz")])


def test_a_plan_for_mali_stages_nothing_in_shared_memory(tenon):
    assert "__local" not in generated(tenon, dense(F, 256, 64, 256), "opencl -device=mali")
    assert "__local" in generated(tenon, dense(F, 256, 64, 256), "opencl -device=amd")
