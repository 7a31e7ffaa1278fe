"""MXNet's operators and models, against what MXNet itself gave: see tests/cases/mxnet/make_cases.py."""

import base64
import copy

import numpy as np
import pytest
from helpers import assert_outputs_close
from mxnet_files import TYPES, YOLO, load_cases, params_bytes, seeded_yolo, unpack_all, write_model

STORED = load_cases()
CASES = STORED["operators"]
DETECTION = [name for name in CASES if name.startswith(("box_", "Multi", "Proposal"))]


def write_case(tenon, case):
    return write_model(tenon.folder, case["symbol"], base64.b64decode(case["params"]) if case["params"] else None)


def check(tenon, model, case, *options):
    got, want = tenon.run(model, unpack_all(case["inputs"]), *options), unpack_all(case["outputs"])
    assert list(got) == list(want)
    for name, array in want.items():
        tolerance = 0 if array.dtype.kind != "f" else 2e-3 if array.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(got[name], array, rtol=tolerance, atol=tolerance, err_msg=name, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_interpreted(tenon, name):
    check(tenon, write_case(tenon, CASES[name]), CASES[name], "--target", "interp")


@pytest.mark.parametrize("name", ["box_nms-3", "MultiBoxDetection-3"])
def test_detection_compiled(tenon, name):
    check(tenon, write_case(tenon, CASES[name]), CASES[name])


@pytest.mark.full
@pytest.mark.parametrize("name", sorted({*DETECTION, *list(CASES)[::5]}))
def test_compiled_for_any_size(tenon, name):
    case = copy.deepcopy(CASES[name])
    for node in case["symbol"]["nodes"]:
        if given := node["op"] == "null" and case["inputs"].get(node["name"]):
            node["attrs"] = {"__shape__": str(given["shape"]), "__dtype__": str(TYPES.index(given["type"]))}
    tenon.call("compile", write_case(tenon, case), "-o", "model.tenon")
    if name == "squeeze-2":  # it names no axes, so its rank depends on the sizes
        assert "pin the inputs' shapes" in tenon.refusal("model.tenon", unpack_all(case["inputs"]))
    else:
        check(tenon, "model.tenon", case)


@pytest.mark.full
def test_yolo_with_seeded_weights(tenon, shared):
    inputs, weights = seeded_yolo(STORED["yolo"]["shapes"])
    (tenon.folder / "seeded.params").write_bytes(params_bytes(weights))
    want = unpack_all(STORED["yolo"]["outputs"])
    _, scores, _ = want.values()
    assert np.count_nonzero(scores > 0) > 100
    assert_outputs_close(tenon.run(shared / YOLO, inputs, "--params", "seeded.params"), want, 1e-4)


def test_rows_that_a_loop_never_reached_are_zeros(tenon):
    case = CASES["while_loop-1"]
    loop = next(node["name"] for node in case["symbol"]["nodes"] if node["op"] == "_while_loop")
    got = tenon.run(write_case(tenon, case), unpack_all(case["inputs"]), "--outputs", loop, "--target", "interp")
    reached, *_ = unpack_all(case["outputs"]).values()
    np.testing.assert_array_equal(got[loop], np.pad(reached, [(0, 3), (0, 0)]))


def test_a_region_with_a_negative_batch_index_is_zeros(tenon):
    case = CASES["ROIAlign-1"]
    inputs, want = unpack_all(case["inputs"]), unpack_all(case["outputs"])
    inputs["b"][1, 0] = -1
    want["y_output"][1] = 0
    assert_outputs_close(tenon.run(write_case(tenon, case), inputs, "--target", "interp"), want)
