"""ONNX's own node tests, through tenon.backend. Each passes, or is refused as onnx_refusals.txt says."""

import dataclasses
import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import run_onnxruntime
from onnx.backend.test.case import node as node_tests
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import tenon
from tenon import backend

# Making every case takes longer than running a sample, so the sample is of the modules that make them.
SAMPLED_MODULES = """cast dequantizelinear identity if_ loop nonzero optionalgetelement optionalhaselement reducesum
                     sequence_map sequenceinsert splittosequence string_concat topk"""


def by_name(case, inputs):
    return {port.name: value for port, value in zip(case.model.graph.input, inputs, strict=True)}


def from_onnxruntime(case, inputs, _):
    return list(run_onnxruntime(case.model, by_name(case, inputs)).values())


def from_reference(case, inputs, _):
    return ReferenceEvaluator(case.model).run(None, by_name(case, inputs))


def inverse_dft_in_double(_, inputs, __):
    y = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    return [np.stack([y.real, y.imag], -1).astype(np.float32)]


def any_coin_tosses(case, inputs, got):
    (stored,) = case.data_sets[0][1]
    return [(got[0] != 0).astype(stored.dtype).reshape(inputs[0].shape)]


# Where the suite's stored answer is not the only right one, another source gives it. The tolerance stays the same.
OTHER_ANSWERS = {
    # The stored answer is that of the function, which its expansion loses by rounding 1 + tiny to 1. In float16
    # it does not, because the steps between are in float32.
    r"test_logsoftmax_small_log_probability_(?!float16).*_expanded(_ver18)?": from_reference,
    # It has float32's rounding errors, of 2e-7 where the exact answer is 0.
    r"test_dft_inverse(_opset19)?": inverse_dft_in_double,
    # It rounds to float16 within Softmax.
    r"test_attention_4d_causal_fp16_expanded": from_onnxruntime,
    # It counts cells beyond the padding. PyTorch and ONNX Runtime do not, and exported models rely on them.
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": from_onnxruntime,
    # ONNX does not say which generator to use.
    r"test_bernoulli(_seed|_double)?(_expanded)?": any_coin_tosses,
}


def read_refusals():
    """For each test's name, words that its refusal must have."""
    refusals, words = {}, None
    for line in Path(__file__).with_name("onnx_refusals.txt").read_text().splitlines():
        if line.startswith(" "):
            refusals[line.strip()] = words
        elif line and not line.startswith("#"):
            words = line
    return refusals


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def compare(case, got, want):
    """At the tolerances of ONNX's own runner. Unlike that, it checks a sequence's length, and integers exactly."""
    if want is None:
        assert got is None
    elif isinstance(want, list):
        assert isinstance(got, list)
        for pair in zip(got, want, strict=True):
            compare(case, *pair)
    else:
        want = np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if "float" in want.dtype.name:
            rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, case.atol)
        else:
            np.testing.assert_array_equal(got, want)


def fault_in(case, target, refusal):
    source = next((source for names, source in OTHER_ANSWERS.items() if re.fullmatch(names, case.name)), None)
    try:
        prepared = backend.prepare(case.model, target=target, threads=1, cache=False)
        for inputs, outputs in case.data_sets:
            given = plain(list(inputs))
            got = list(prepared.run(given))
            compare(case, got, source(case, given, got) if source else plain(list(outputs)))
    except tenon.Error as error:
        is_expected = refusal and isinstance(error, tenon.UnsupportedError | tenon.RunError) and refusal in str(error)
        return None if is_expected else f"{type(error).__name__}: {error}"
    except (AssertionError, ValueError) as error:
        return f"wrong: {' '.join(str(error).split())[:400]}"
    return refusal and "passes now; take it out of onnx_refusals.txt"


def check(cases, target):
    refusals = read_refusals()
    with ThreadPoolExecutor(min(os.cpu_count(), 8)) as pool:
        found = pool.map(lambda case: fault_in(case, target, refusals.get(case.name)), cases)
        faults = [f"{case.name}: {fault}" for case, fault in zip(cases, found, strict=True) if fault]
    if faults:
        pytest.fail(f"{len(faults)} of {len(cases)} are not as expected:\n" + "\n".join(faults), pytrace=False)


@pytest.fixture(scope="module")
def sample():
    with warnings.catch_warnings(action="ignore"):
        for name in SAMPLED_MODULES.split():
            import_module(f"{node_tests.__name__}.{name}")
    cases = list(node_tests._NodeTestCases)
    assert len(cases) > 100
    return cases


def test_a_sample_interpreted(sample):
    check(sample, "interp")


def test_a_sample_compiled(sample):
    check(sample[:: len(sample) // 8], "cpu")


@pytest.mark.skipif(tenon.availability("opencl") != "available", reason="needs an OpenCL device")
def test_a_sample_on_opencl(sample):
    check(sample[3 :: len(sample) // 10], "opencl")


@pytest.mark.full
def test_a_sample_on_the_target(sample, request):
    check(sample[:: len(sample) // 12], request.config.getoption("suite_target"))


def stored_model(case):
    """One of the suite's whole models, in the form that a node test has."""
    folder = Path(case.model_dir)
    data_sets = [
        [[onnx.load_tensor(file) for file in sorted(data.glob(f"{side}_*.pb"))] for side in ("input", "output")]
        for data in folder.glob("test_data_set_*")
    ]
    assert data_sets
    return dataclasses.replace(case, model=onnx.load(folder / "model.onnx"), data_sets=data_sets)


@pytest.mark.parametrize("target", ["interp", pytest.param("cpu", marks=pytest.mark.full)])
def test_the_simple_models(target):
    cases = [case for case in load_model_tests(kind="simple") if not re.match("test_(strnorm|gradient)", case.name)]
    assert len(cases) >= 15
    check([stored_model(case) for case in cases], target)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


@pytest.mark.full
def test_each_refusal_names_a_test(cases):
    assert set(read_refusals()) <= {case.name for case in cases}


@pytest.mark.full
def test_the_whole_suite(cases, request):
    refusals = set(read_refusals()) & {case.name for case in cases}
    check(cases, request.config.getoption("suite_target"))
    others = sum(any(re.fullmatch(names, case.name) for names in OTHER_ANSWERS) for case in cases)
    stored = len(cases) - len(refusals) - others
    print(f"\nOf {len(cases)}: {stored} give the stored answer, {others} another source's, {len(refusals)} are refused")
