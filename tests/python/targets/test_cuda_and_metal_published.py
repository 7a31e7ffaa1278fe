"""The published models in ../shared, for CUDA and Metal."""

import re
import subprocess
import tomllib

import pytest
from helpers import COMMAND, ROOT
from stand_ins import KINDS, RIGS, make_gpu, metal_complaints, spilling_contractions

pytestmark = pytest.mark.full
INDEX = ROOT.parent / "shared/cases/index.toml"
GROUPS = {"core", "dynamic", "detectors", "quantized"}
CASES = tomllib.loads(INDEX.read_text()) if INDEX.exists() else {}
MODELS = sorted({case["model"] for case in CASES.values() if GROUPS & set(case["groups"])})


def generated(tenon, shared, model, target, *options):
    if "/" in model:
        path = shared / "models" / model
    else:
        path = subprocess.check_output([shared / "tools/get-workloads", model], text=True).split()[-1]
    tenon.call(
        "compile", path, "-o", "m.tenon", "--target", target, "--dump-code", "code", "--no-cache", *options, timeout=900
    )
    (tenon.folder / "m.tenon").unlink()
    return (tenon.folder / ("code/kernels.metal" if target == "metal" else "code/kernels.cu")).read_text()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_compiles_to_a_cubin_without_spills(tenon, shared, model, architecture):
    source = generated(tenon, shared, model, f"cuda -arch={architecture}")
    assert spilling_contractions(source, architecture) == {}


@pytest.mark.parametrize("model", ["resnet50", "mobilenet_v2", "vit_base", "resnet50_int8"])
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_narrow_layers_use_tensor_cores_without_spills(tenon, shared, model, architecture):
    options = [] if "int8" in model else ["--dtype", "float16"]
    source = generated(tenon, shared, CASES[model]["model"], f"cuda -arch={architecture}", *options)
    assert spilling_contractions(source, architecture) == {}
    kernels = [
        kernel for kernel in source.split("\n/* ") if re.match(r"(integer )?(conv|matmul|attention) \*/", kernel)
    ]
    others = [
        kernel for kernel in kernels if not re.search(r"copy16_async.*load4_matrices.*mma_m16", kernel, re.DOTALL)
    ]
    assert len(kernels) >= 5
    assert len(others) <= 2, "only a picture's first layer and a classifier's last may do without"


@pytest.mark.parametrize("model", MODELS)
def test_passes_the_metal_check(tenon, shared, model):
    assert metal_complaints(generated(tenon, shared, model, "metal")) == ""


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("api", ["cuda", "metal"])
def test_a_classifier_and_a_detector_are_right(shared, api, kind, tmp_path, tmp_path_factory):
    gpu = make_gpu(api, kind, tmp_path, tmp_path_factory)
    command = RIGS / "tenon-with-metal" if api == "metal" and kind != "real" else COMMAND
    words = [shared / "tools/check-models", "mnist", "yunet_nms", "--target", api + " -timed=0" * (kind != "real")]
    done = subprocess.run(words, env=gpu.env | {"TENON": str(command)}, capture_output=True, text=True)
    assert "2 of 2 cases pass" in done.stdout, done.stdout + done.stderr
