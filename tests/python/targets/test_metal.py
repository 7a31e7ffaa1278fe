"""What only Metal has. Apple's compiler sees none of this: the syntax check is clang's, against a stand-in header."""

import pytest
from helpers import assert_outputs_close, make_model, node, random_floats, run_onnxruntime
from layers import every_template
from stand_ins import make_gpu, metal_complaints

INPUTS = {"x": random_floats(3, 5)}
SMALL = make_model([node("Softmax", "x", "y")], INPUTS, ["y"])
KERNEL = """#include <metal_stdlib>
using namespace metal;
kernel void k(device float *out [[buffer(0)]], constant int64_t *dims [[buffer(1)]], \
uint group_id [[threadgroup_position_in_grid]], uint thread_id [[thread_position_in_threadgroup]]) {
    threadgroup float tile[8];
    device float *row = out + dims[0];
    row[thread_id] = exp(tile[group_id]);
}
"""


@pytest.fixture
def stand_in(tmp_path, tmp_path_factory):
    return make_gpu("metal", "forward", tmp_path, tmp_path_factory)


def test_every_template_passes_the_syntax_check(tenon):
    tenon.call("compile", tenon.save(every_template()[0]), "-o", "m.tenon", "--target", "metal", "--dump-code", "code")
    source = (tenon.folder / "code/kernels.metal").read_text()
    assert "threadgroup_barrier" in source
    assert metal_complaints(source) == ""


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("device float *row", "float *row"),
        ("out + dims[0]", "tile"),
        ("row[thread_id] =", "dims[0] ="),
        ("float tile", "double tile"),
        ("dims[0]", "(long long)dims[0]"),
        ("exp(", "erf("),
        ("exp(tile[group_id])", "exp(group_id)"),
        ("tile", "thread"),
        ("buffer(1)", "buffer(0)"),
        ("position_in_grid", "position_in_gird"),
    ],
)
def test_the_syntax_check_finds_planted_faults(right, wrong):
    assert metal_complaints(KERNEL) == ""
    assert metal_complaints(KERNEL.replace(right, wrong))


def test_a_long_model_goes_in_batches_and_leaks_nothing(stand_in):
    nodes = [node("Softmax", f"x{i}", f"x{i + 1}", axis=i % 2) for i in range(150)]
    inputs = {"x0": INPUTS["x"]}
    model = make_model(nodes, inputs, ["x1", "x150"])
    assert_outputs_close(stand_in.run(model, inputs), run_onnxruntime(model, inputs))
    assert stand_in.log().count("commit") >= 3
    assert stand_in.log()[-1] == "living 1"  # the device's own queue, which lasts as long as the process


@pytest.mark.parametrize(
    ("setting", "words"),
    [("RIG_COMPILE_ERROR", "Metal refused the model's kernels"), ("RIG_GPU_ERROR", "the GPU stopped: the stand-in")],
)
def test_errors_are_passed_on(stand_in, setting, words):
    assert words in stand_in.refusal(SMALL, INPUTS, **{setting: 1})
