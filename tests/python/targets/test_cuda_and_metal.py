"""Models on both APIs: through the stand-ins with threads in either order, and on a real GPU if there is one."""

import numpy as np
import pytest
from helpers import assert_outputs_close, make_model, node, random_floats, run_onnxruntime
from layers import every_template
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from stand_ins import KINDS, compile_to_cubin, kernel_kinds, make_gpu, metal_complaints

pytestmark = pytest.mark.parametrize("api", ["cuda", "metal"])
BARRIER = r"(__syncthreads|threadgroup_barrier)\(.*\);"


@pytest.fixture(params=KINDS)
def gpu(api, request, tmp_path, tmp_path_factory):
    return make_gpu(api, request.param, tmp_path, tmp_path_factory)


@pytest.fixture
def stand_in(api, tmp_path, tmp_path_factory):
    return make_gpu(api, "forward", tmp_path, tmp_path_factory)


def assert_each_right(gpu, model, input_sets):
    for got, inputs in zip(gpu.run_each(model, input_sets), input_sets, strict=True):
        assert_outputs_close(got, run_onnxruntime(model, inputs))


def test_every_template(gpu):
    model, inputs = every_template()
    assert_each_right(gpu, model, [inputs, inputs | {"x": -inputs["x"]}, inputs | {"q": ~inputs["q"]}])


def test_symbolic_shapes(gpu):
    nodes = [node("MatMul", "x w", "a"), node("Softmax", "a", "y", axis=0)]
    model = make_model(nodes, {"x": (np.float32, ["rows", 21])}, ["y"], {"w": random_floats(21, 35) / 4})
    assert_each_right(gpu, model, [{"x": random_floats(rows, 21, seed=rows)} for rows in (3, 150, 1, 150)])


def test_detection(gpu):
    nodes = [
        node("TopK", "scores k", "best picks"),
        node("Reshape", "picks flat", "order"),
        node("Gather", "boxes order", "candidates", axis=1),
        node("NonMaxSuppression", "candidates best max_boxes overlap", "kept"),
    ]
    constants = {"k": [300], "flat": [-1], "max_boxes": [200], "overlap": np.float32([0.3])}

    def scene(seed):
        rng = np.random.default_rng(seed)
        corners = rng.random((1, 700, 2), np.float32)
        boxes = np.concatenate([corners, corners + rng.random((1, 700, 2), np.float32) / 3], axis=2)
        return {"boxes": boxes, "scores": rng.random((1, 1, 700), np.float32)}

    assert_each_right(gpu, make_model(nodes, scene(0), ["picks", "kept"], constants), [scene(1), scene(2)])


def every_scalar_operation():
    """The model and its inputs. Integers span their types, so that arithmetic on them wraps around."""
    rng = np.random.default_rng(3)
    inputs = {"f": rng.uniform(0.1, 0.9, 40).astype(np.float32), "g": random_floats(40) * 3}
    functions = "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Atanh Exp Log Sqrt Erf Sigmoid Softplus Elu Mish"
    nodes = [node(op, "f", op) for op in functions.split()]
    nodes += [node(op, "g", op) for op in ("Floor", "Ceil", "Round", "Abs", "Sign", "IsNaN", "IsInf", "Selu")]
    nodes += [node("Acosh", "Cosh", "Acosh"), node("Pow", "f g", "Pow"), node("Mod", "g f", "Mod", fmod=1)]
    for name in "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64":
        limits = np.iinfo(name)
        inputs[name] = rng.integers(limits.min, limits.max, 40, name)
        inputs[f"small_{name}"] = rng.integers(1, 8, 40, name)
        nodes += [
            node(op, [name, f"small_{name}"], f"{op}_{name}") for op in ("Add", "Mul", "Div", "Mod", "BitwiseXor")
        ]
        nodes.append(node("Cast", name, f"from_{name}", to=TensorProto.FLOAT))
        nodes.append(node("Cast", "Abs", f"to_{name}", to=helper.np_dtype_to_tensor_dtype(np.dtype(name))))
        if limits.min == 0:
            nodes.append(node("BitShift", [name, f"small_{name}"], f"shifted_{name}", direction="LEFT"))
    return make_model(nodes, inputs, [each.output[0] for each in nodes]), inputs


@pytest.mark.full
def test_every_scalar_operation(gpu):
    model, inputs = every_scalar_operation()
    want = dict(
        zip([output.name for output in model.graph.output], ReferenceEvaluator(model).run(None, inputs), strict=True)
    )
    assert_outputs_close(gpu.run(model, inputs), want)
    assert compile_to_cubin(gpu.source(), "sm_90") if gpu.api == "cuda" else metal_complaints(gpu.source()) == ""


def test_float16_conversions(gpu):
    """Of every float16, and of the numbers at and around each point halfway to the next."""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    exact = halves[np.isfinite(halves)].astype(np.float32)
    ties = np.append((exact[:-1] + exact[1:]) / 2, np.float32([65520, 1e9, np.inf, np.nan]))
    inputs = {"h": halves, "f": np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, ties * 2)])}
    nodes = [node("Cast", "h", "wide", to=TensorProto.FLOAT), node("Cast", "f", "narrow", to=TensorProto.FLOAT16)]
    got = gpu.run(make_model(nodes, inputs, ["wide", "narrow"]), inputs)
    with np.errstate(over="ignore", invalid="ignore"):
        np.testing.assert_array_equal(got["wide"], halves.astype(np.float32), strict=True)
        np.testing.assert_array_equal(got["narrow"], inputs["f"].astype(np.float16), strict=True)


def test_a_failed_check_names_the_layer(gpu):
    inputs = {"x": random_floats(5), "i": np.array([1, 77, 2])}
    message = gpu.refusal(make_model([node("Gather", "x i", "y", name="pick")], inputs, ["y"]), inputs)
    assert "pick" in message
    assert "77" in message


@pytest.mark.parametrize("is_chained", [False, True], ids=["merged", "shared"])
def test_kernels_that_are_merged_or_shared_name_their_own_layers(stand_in, is_chained):
    nodes = [
        node("Gather", "x i", "a", name="first"),
        node("Gather", "a j" if is_chained else "x j", "b", name="second"),
    ]
    inputs = {"x": random_floats(3), "i": np.array([1, 0, 2]), "j": np.array([1, 77, 2])}
    assert "'second'" in stand_in.refusal(make_model(nodes, inputs, ["a", "b"]), inputs)
    assert len(kernel_kinds(stand_in.source())) == 1


MATMUL_INPUTS = {"a": random_floats(64, 96, seed=1), "b": random_floats(96, 64, seed=2)}
MATMUL = make_model([node("MatMul", "a b", "y")], MATMUL_INPUTS, ["y"])


def is_matmul_right(stand_in, order):
    got = stand_in.run(MATMUL, MATMUL_INPUTS, RIG_ORDER=order)["y"]
    return np.allclose(got, MATMUL_INPUTS["a"] @ MATMUL_INPUTS["b"], atol=1e-4)


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_planted_missing_barriers_give_wrong_answers(stand_in, order):
    assert is_matmul_right(stand_in, order)
    stand_in.plant(BARRIER, "")
    assert not is_matmul_right(stand_in, order)


@pytest.mark.parametrize(
    ("replacement", "status", "report"),
    [
        (r"if (rig_thread != 37) \g<0>", 70, "divergent barrier"),
        ("if (rig_thread < 32) { \\g<0> }\nelse { \\g<0> }", 70, "divergent barrier"),
        (r"\g<0> { int few[4] = {}; scratch[0] = few[rig_thread]; }", 1, "out of bounds"),
        (r"\g<0> *(int *)(scratch + 1) = 0;", 1, "misaligned"),
        (r"\g<0> scratch[64] = 0;", -11, ""),
    ],
    ids=["one thread skips", "two barriers", "array overrun", "misaligned", "buffer overrun"],
)
def test_planted_faults_are_caught(stand_in, replacement, status, report):
    stand_in.plant(BARRIER, replacement)
    assert report in stand_in.refusal(MATMUL, MATMUL_INPUTS, status=status)


def test_too_little_memory(stand_in):
    message = stand_in.refusal(MATMUL, MATMUL_INPUTS, RIG_MEMORY=20000)
    assert "cannot allocate 24576 bytes" in message
    assert "use smaller inputs" in message
