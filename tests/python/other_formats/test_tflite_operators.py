"""Every TFLite operator against TFLite's own results, which tests/cases/tflite/make_cases.py stored."""

import re

import numpy as np
import pytest
from helpers import ROOT, assert_outputs_close
from tflite_cases import CASES, FILES, arrays

# TFLite 2.14 has no result to store for these.
TESTED_ELSEWHERE = {"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "STABLEHLO_COMPOSITE"}
QUICK_ON_CPU = ["any_size_int8", "products_int8", "tied_and_absent_detections_regular"]


def write_model(tenon, case):
    (tenon.folder / "model.tflite").write_bytes(FILES[f"{case}/model.tflite"])
    return "model.tflite"


def check(tenon, case, model, *options):
    """Integers are exact. TFLite rounds a hybrid operator's input to 8 bits, and Tenon does not."""
    got = tenon.run(model, arrays(case, "in"), *options)
    assert_outputs_close(got, arrays(case, "want"), tolerance=0.03 if case.endswith("hybrid") else 1e-5)


@pytest.mark.parametrize("case", CASES)
def test_interpreter(tenon, case):
    check(tenon, case, write_model(tenon, case), "--target", "interp")


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[] if case in QUICK_ON_CPU else pytest.mark.full) for case in CASES]
)
def test_cpu(tenon, case):
    check(tenon, case, write_model(tenon, case))


@pytest.mark.parametrize("case", ["any_size_int8", pytest.param("any_size_float32", marks=pytest.mark.full)])
def test_one_artifact_takes_any_size(tenon, case):
    tenon.call("compile", write_model(tenon, case), "-o", "model.tenon")
    check(tenon, case, "model.tenon")
    ((name, batch),) = arrays(case, "in").items()
    first = {name: output[:1] for name, output in arrays(case, "want").items()}
    assert_outputs_close(tenon.run("model.tenon", {name: batch[:1]}), first)


def test_every_rule_has_a_case_and_is_documented(tenon):
    sources = (ROOT / "src/import/tflite/rules").glob("*.c")
    rules = {name for source in sources for name in re.findall(r'^    \{"(\w+)", \d', source.read_text(), re.M)}
    tested = set()
    for case in CASES:
        tested |= {operator["name"] for operator in tenon.json("inspect", write_model(tenon, case))["operators"]}
    assert tested | TESTED_ELSEWHERE == rules
    assert rules - set(re.findall(r"\w+", (ROOT / "docs/tflite.md").read_text())) == set()


def test_the_detection_cases_have_ties_and_no_boxes():
    for mode in ["fast", "regular"]:
        _, _, scores, count, *_, none = arrays(f"tied_and_absent_detections_{mode}", "want").values()
        assert len(np.unique(scores[0, : int(count[0])])) < count[0]
        assert none[0] == 0
