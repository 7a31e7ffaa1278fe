"""Whole TFLite models: names, cuts, states, and what is refused."""

import json
import math

import numpy as np
import pytest
from helpers import assert_outputs_close
from tflite_writer import SAME, TANH, Model, Tensor, flatbuffer, ints

X = np.float32([[1, -2, 3], [-4, 5, -6]])
INTERP = ["--target", "interp"]


def save(tenon, model):
    """The name says nothing of the format."""
    (tenon.folder / "model.bin").write_bytes(model if isinstance(model, bytes) else model.bytes())
    return "model.bin"


def run(tenon, model, *options, inputs=None):
    return tenon.run(save(tenon, model), inputs or model.examples, *INTERP, *options)


def refusal(tenon, model, *options, **call_options):
    return tenon.refusal(save(tenon, model), model.examples, *INTERP, *options, **call_options)


def named(tensor, name):
    tensor.name = name
    return tensor


def partly_supported():
    m = Model()
    text = m.add(Tensor("string", shape=(1,)), "text")
    m.inputs.append(text)
    features = named(m.op("FlexTokenize", text, to="float32"), "features")
    logits = named(m.op("ADD", named(m.op("RELU", features), "hidden"), m.input(X, name="x")), "logits")
    m.op("LSH_PROJECTION", m.op("LSH_PROJECTION", m.op("Rank", logits)))
    return m


def test_all_unsupported_operators_are_listed_at_once(tenon):
    model = partly_supported()
    body, index = model.subgraph()
    body.op("HASHTABLE", to="float32")
    model.op("IF", np.array([True]), to="float32", then=index, otherwise=index)
    message = tenon.error("compile", save(tenon, model), "-o", "model.tenon")
    assert "FlexTokenize (node 'features'), Rank (node" in message
    assert "and 1 more), HASHTABLE (node" in message
    operators = json.loads(tenon.call("inspect", "model.bin", "--json", status=1).stdout)["operators"]
    unsupported = {row["name"]: row["count"] for row in operators if not row["supported"]}
    assert unsupported == {"FlexTokenize": 1, "HASHTABLE": 1, "LSH_PROJECTION": 2, "Rank": 1}
    assert not (tenon.folder / "model.tenon").exists()


def test_cuts_drop_unsupported_operators_at_both_ends(tenon):
    got = run(tenon, partly_supported(), "--outputs", "logits,hidden", inputs={"x": X, "features": -X})
    assert_outputs_close(got, {"logits": np.maximum(-X, 0) + X, "hidden": np.maximum(-X, 0)})


def test_a_cut_keeps_the_other_outputs_of_its_operator(tenon):
    m = Model()
    first, second = m.op("UNPACK", m.input(X, name="x"), to=["float32"] * 2, count=2)
    named(m.op("SUB", named(first, "first"), second), "y")
    assert_outputs_close(run(tenon, m, inputs={"x": X, "first": 2 * X[0]}), {"y": 2 * X[0] - X[1]})


def test_verify_sees_the_layers_whose_transposes_cancel(tenon):
    m, rng = Model(), np.random.default_rng(0)
    y = m.input(np.zeros((1, 5, 6, 2), "float32"), name="x")
    for name in "first", "second", "third":
        weights, bias = (m.constant(rng.standard_normal(shape, "float32")) for shape in [(2, 3, 3, 2), 2])
        y = named(m.op("CONV_2D", y, weights, bias, padding=SAME, stride_h=1, stride_w=1), name)
    layers = tenon.json("verify", save(tenon, m))["layers"]
    assert [(layer["name"], layer["agrees"]) for layer in layers] == [
        ("first", True),
        ("second", True),
        ("third", True),
    ]


def test_unknown_names_and_wrong_shapes_are_refused(tenon):
    m = Model()
    m.op("NEG", m.input(X, name="x", signature=[-1, 3]))
    assert "no tensor named 'nothing'" in refusal(tenon, m, "--outputs", "nothing")
    assert "'nothing'" in refusal(tenon, m, "--shape", "nothing=2")
    assert "takes the shape [?, 3], but [3, 2] was given" in tenon.error(
        "compile", "model.bin", "--shape", "x=3x2", "-o", "model.tenon"
    )


def test_missing_and_repeated_names_are_made_distinct(tenon):
    m = Model()
    x = m.input(X, name="x")
    inner = named(m.op("NEG", x), "y")
    m.outputs = [named(m.op("ABS", inner), "y"), named(m.op("RELU", x), "y"), named(m.op("SQUARE", x), "")]
    assert_outputs_close(run(tenon, m), {"y": abs(X), "y_3": np.maximum(X, 0), "tensor_4": X * X})


def test_weights_after_the_tables(tenon):
    m = Model()
    named(m.op("MUL", m.input(X), X), "y")
    root = m.root()
    root[4][1] = {1: ("Q", 4096), 2: ("Q", X.nbytes)}
    whole = flatbuffer(root).ljust(4096, b"\0") + X.tobytes()
    assert_outputs_close(run(tenon, whole, inputs=m.examples), {"y": X * X})
    assert "cut short" in tenon.error("inspect", save(tenon, whole[:-1]))


def test_a_variable_tensor_can_be_given_and_returned(tenon):
    m = Model()
    identity = np.eye(3, dtype="float32")
    state = m.variable("float32", (2, 3), name="state")
    named(m.op("RNN", m.input(X, name="x"), identity, 2 * identity, identity[0], state), "y")
    first = run(tenon, m, "--outputs", "state")
    assert_outputs_close(first, {"state": X + identity[0]})
    assert_outputs_close(run(tenon, m, inputs={"x": X, **first}), {"y": 3 * (X + identity[0])})


def test_a_fresh_state_takes_any_batch_size(tenon):
    m = Model()
    x = m.input(X[:1], name="x", signature=[-1, 3])
    identity = np.eye(3, dtype="float32")
    named(
        m.op("RNN", x, identity, identity, np.zeros(3, "float32"), m.variable("float32", (1, 3)), activation=TANH), "y"
    )
    assert_outputs_close(run(tenon, m, inputs={"x": X}), {"y": np.tanh(X)})


def test_a_resource_variable_can_be_given_and_returned(tenon):
    m = Model()
    start, index = m.subgraph()
    start.op("ASSIGN_VARIABLE", start.op("VAR_HANDLE", to="resource", name="v"), np.ones_like(X), to=[])
    m.op("CALL_ONCE", to=[], graph=index)
    total = named(m.op("VAR_HANDLE", to="resource", name="v"), "total")
    y = named(m.op("ADD", m.op("READ_VARIABLE", total, to="float32"), m.input(X, name="x")), "y")
    m.op("ASSIGN_VARIABLE", total, y, to=[])
    m.outputs = [y]
    first = run(tenon, m, "--outputs", "total")
    assert_outputs_close(first, {"total": X + 1})
    assert_outputs_close(run(tenon, m, inputs={"x": X, **first}), {"y": 2 * X + 1})


def test_an_artifact_can_take_and_give_an_int8_state(tenon):
    m = Model()
    x, peak = m.input(np.int8([3, -9]), (0.5, 0), name="x"), named(m.op("VAR_HANDLE", to="resource", name="v"), "peak")
    m.op("ASSIGN_VARIABLE", peak, m.op("MAXIMUM", m.op("READ_VARIABLE", peak, to=x), x), to=[])
    tenon.call("compile", save(tenon, m), "--shape", "peak=2", "--outputs", "peak", "-o", "model.tenon")
    assert_outputs_close(tenon.run("model.tenon", {**m.examples, "peak": np.int8([1, 2])}), {"peak": np.int8([3, 2])})


@pytest.mark.parametrize(
    ("kind", "dtype", "function"),
    [
        ("LOG", "int8", np.log),
        ("LOG", "int16", np.log),
        ("RSQRT", "int16", lambda x: x**-0.5),
        ("GELU", "int16", np.vectorize(lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2)),
    ],
)
def test_tables_that_are_newer_than_the_stored_cases(tenon, kind, dtype, function):
    """For int16, straight lines between points are within a few steps of the function."""
    m, size = Model(), np.iinfo(dtype).max + 1
    x = np.linspace(size // 8, size - 1, 100).astype(dtype)
    m.op(kind, m.input(x, (4 / size, 0)))
    (got,) = run(tenon, m).values()
    np.testing.assert_allclose(got, function(x * (4 / size)) * size / 4, rtol=0, atol=0.5 if dtype == "int8" else 2)


def test_a_dense_layer_per_channel_may_keep_its_axes(tenon):
    m = Model()
    x, weights = np.arange(-6, 6, dtype="int8").reshape(2, 3, 2), np.int8([[1, 2], [3, -1]])
    named(m.op("FULLY_CONNECTED", m.input(x, (1, 0)), m.constant(weights, ((1, 2), 0)), keep_dims=True), "y")
    assert_outputs_close(run(tenon, m), {"y": x @ weights.T * np.int8([1, 2])})


def test_long_sums_of_int16_do_not_overflow(tenon):
    m = Model()
    x = m.input(np.full((1, 2048), 32767, "int16"), (1.0, 0))
    weights = m.constant(np.full((1, 2048), -127, "int8"), (1.0, 0))
    named(m.op("FULLY_CONNECTED", x, weights, to=("int16", (2.0**19, 0))), "y")
    named(m.op("MEAN", m.input(np.full(100_000, 30_000, "int16"), (1.0, 0)), [0]), "mean")
    want = {"y": np.int16([[round(-2048 * 32767 * 127 / 2**19)]]), "mean": np.int16(30_000)}
    assert_outputs_close(run(tenon, m), want)


def test_softmax_of_a_long_even_row_is_all_zeros(tenon):
    m = Model()
    named(m.op("SOFTMAX", m.input(np.zeros((1, 5000), "uint8"), (0.1, 0)), to=("uint8", (2**-8, 0)), beta=1.0), "y")
    assert_outputs_close(run(tenon, m), {"y": np.zeros((1, 5000), "uint8")})


def post_process(m, boxes, scores, **changes):
    options = dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 1.0)
    options |= {"max_detections": 2, "max_classes_per_detection": 1, "num_classes": 2}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.5} | changes
    options = {name: value for name, value in options.items() if value is not None}
    inputs = m.input(np.zeros((*scores.shape[:2], 4), "float32")), m.input(scores), m.input(boxes)
    m.op("TFLite_Detection_PostProcess", *inputs, to=["float32"] * 4, **options)


@pytest.mark.parametrize("regular", [False, True])
def test_detections_of_a_batch_and_of_no_anchors(tenon, regular):
    m = Model()
    anchors = np.float32([[1, 1, 2, 2], [5, 5, 2, 4]])
    post_process(m, anchors, np.float32([[[0, 0.6], [0.9, 0]], [[0, 0.7], [0, 0]]]), use_regular_nms=regular)
    post_process(m, anchors[:0], np.zeros((1, 0, 2), "float32"), use_regular_nms=regular)
    boxes = [[[4, 3, 6, 7], [0, 0, 2, 2]], [[0, 0, 2, 2], [0, 0, 0, 0]]]
    want = [boxes, [[0, 1], [1, 0]], [[0.9, 0.6], [0.7, 0]], [2, 1], np.zeros((1, 2, 4)), [[0, 0]], [[0, 0]], [0]]
    got = run(tenon, m)
    assert_outputs_close(got, {name: np.float32(array) for name, array in zip(got, want, strict=True)})


def quantized(m, quantization=(0.5, 0), shape=(1, 2, 2, 2)):
    return m.input(np.zeros(shape, "int8"), quantization)


def conv(m, x=None, weights=((0.1, 0.2), 0), bias=None, **options):
    weights = m.constant(np.ones((2, 1, 1, 2), "int8"), weights)
    m.op("CONV_2D", x or quantized(m), weights, bias, **{"padding": SAME, "stride_h": 1, "stride_w": 1} | options)


def odd_constant(m, **fields):
    m.op("ADD", m.input(X), m.add(Tensor("float32", **{"shape": (2, 3), "name": "w"} | fields), ""))


def calls_itself(m):
    body, index = m.subgraph()
    for graph in [m, body]:
        graph.op("IF", np.array([True]), to="float32", then=index, otherwise=index)


def assigns_in_a_branch(m):
    body, index = m.subgraph()
    body.op("ASSIGN_VARIABLE", body.op("VAR_HANDLE", to="resource", name="v"), 1.0, to=[])
    m.op("IF", m.input([True]), to=[], then=index, otherwise=index)
    m.op("READ_VARIABLE", m.op("VAR_HANDLE", to="resource", name="v"), to="float32")


def scores(count):
    return np.zeros((1, 2, count), "float32")


BAD_ROWS = {
    0: ints([0, 1]),
    2: [{1: ("i", 2)}, {0: ("b", 1), 2: ("B", 1), 3: {0: ints([0, 1, 1])}, 4: ("B", 1), 5: {0: ints([3])}}],
}
ANCHORS = np.ones((2, 4), "float32")
MISTAKES = {
    "node 'add_1' (ADD): it has 1 input, but must have 2": lambda m: m.op("ADD", m.input(X)),
    "its input 2 is left out": lambda m: m.op("ADD", m.input(X), None),
    "it has 2 outputs, but must have 1": lambda m: m.op("NEG", m.input(X), to=["float32"] * 2),
    "it has 2 outputs, but must have 3": lambda m: m.op("SPLIT", 1, m.input(X), to=["float32"] * 2, count=3),
    "declares 'neg_1' as int32, but it comes to float32": lambda m: m.op("NEG", m.input(X), to="int32"),
    "[2, 3] and [2] do not broadcast": lambda m: m.op("MUL", m.input(X), [1.0, 2.0]),
    "it sets option 2, which is newer": lambda m: m.op("MUL", m.input(X), 2.0, not_in_the_schema=1),
    "its fused activation is not": lambda m: m.op("ADD", m.input(X), 2.0, activation=TANH),
    "tensor 'w' has no data": odd_constant,
    "data for 5 elements, but its shape [2, 3] has 6": lambda m: odd_constant(m, data=X.flat[:5]),
    "has a negative size": lambda m: odd_constant(m, data=X, shape=(-2, 3)),
    "refers to buffer 9": lambda m: odd_constant(m, fields={2: ("I", 9)}),
    "keeps its data in another file": lambda m: odd_constant(m, fields={10: ("I", 1)}),
    "quantized in a way that Tenon does not know": lambda m: odd_constant(m, data=X, fields={4: {4: ("B", 1)}}),
    "cannot have blocks of [1, 0]": lambda m: m.op("DEQUANTIZE", m.in_blocks(X, X), to="float32"),
    "has [2, 2] blocks, but 6 scales": lambda m: m.op("DEQUANTIZE", m.in_blocks(X, X, 2), to="float32"),
    "must be floats": lambda m: m.op("DEQUANTIZE", m.in_blocks(X, ints([1, 2]), 3), to="float32"),
    "which needs float data": lambda m: m.op("FULLY_CONNECTED", quantized(m, shape=(1, 3)), m.in_blocks(X, X, 1)),
    "sparse layout does not fit": lambda m: odd_constant(m, data=X, fields={6: BAD_ROWS}),
    "is of string type": lambda m: m.op("RESHAPE", m.add(Tensor("string", data=np.uint8([0])), "text"), [1]),
    "is complex64, which cannot be an input or an output": lambda m: m.op("CAST", m.input(X), to="complex64"),
    "is complex, which": lambda m: m.op("CAST", m.op("NEG", m.op("CAST", m.input(X), to="complex64")), to="float32"),
    "is quantized int8, which Tenon does not support": lambda m: m.op("SQUARE", quantized(m)),
    "has under 8 bits": lambda m: m.op("DEQUANTIZE", m.op("QUANTIZE", m.input(X), to=("int4", (1, 0))), to="float32"),
    "has a scale of -1": lambda m: conv(m, quantized(m, (-1, 0))),
    "has a scale of nan": lambda m: conv(m, weights=((0.1, np.nan), 0)),
    "zero point of 200, which does not fit int8": lambda m: conv(m, quantized(m, (1, 200))),
    "int8 with no scale": lambda m: conv(m, weights=None),
    "one for each output channel": lambda m: conv(m, weights=((0.1, 0.2, 0.3), 0)),
    "along axis 0": lambda m: conv(m, weights=((0.1, 0.2), 0, 3)),
    "differ in their zero points": lambda m: conv(m, weights=((0.1, 0.2), (0, 1))),
    "its bias has size 3, but must have size 2": lambda m: conv(m, bias=[1, 2, 3]),
    "its bias is float32, but must be int32": lambda m: conv(m, bias=[1.0, 2.0]),
    "its input has 3 channels": lambda m: conv(m, quantized(m, shape=(1, 2, 2, 3))),
    "its input must have 4 axes": lambda m: conv(m, quantized(m, shape=(2, 2))),
    "its option 'stride_w' is 0": lambda m: conv(m, stride_w=0),
    "its output must have a scale of 0.00390625": lambda m: m.op("SOFTMAX", quantized(m), beta=1.0),
    "divides by a quantized value that stands for 0": lambda m: m.op("DIV", quantized(m), quantized(m)),
    "its weights are shuffled": lambda m: m.op("FULLY_CONNECTED", m.input(X), X, format=1),
    "fix its value with --const axes=FILE": lambda m: m.op("SUM", m.input(X), m.input(ints([0]), name="axes")),
    "axis 2 is out of range": lambda m: m.op("SUM", m.input(X), [2]),
    "it reaches to 4 on an axis of size 3": lambda m: m.op("SLICE", m.input(X), m.input(ints([0, 2])), [1, 2]),
    "index -1 is negative": lambda m: m.op("GATHER", X, m.input(ints([-1]))),
    "index -2 is negative": lambda m: m.op("EMBEDDING_LOOKUP", m.input(ints([-2])), X, to="float32"),
    "(DIV): it divides an integer by zero": lambda m: m.op("DIV", [4], m.input(ints([0]))),
    "(FLOOR_MOD): it divides an integer by zero": lambda m: m.op("FLOOR_MOD", [4], m.input(ints([0]))),
    "its input is negative": lambda m: m.op("RSQRT", m.input(np.int8([5, 2]), (0.1, 3))),
    "index 2 is out of range": lambda m: m.op("GATHER", X, m.input(ints([2]))),
    "segment 2 is out of range, as there are 2": lambda m: m.op("UNSORTED_SEGMENT_SUM", X, m.input(ints([0, 2])), 2),
    "a gate's weights, input 5, cannot be left out": lambda m: m.op("LSTM", m.input(X)),
    "its option 'then_subgraph_index' is 5": lambda m: m.op("IF", m.input([True]), then=5),
    "or one calls itself": calls_itself,
    "sets the variable 'v' inside a loop or a branch": assigns_in_a_branch,
    "reads the variable 'v' before anything sets it": lambda m: m.op(
        "READ_VARIABLE", m.op("VAR_HANDLE", to="resource", name="v"), to="float32"
    ),
    "its option 'num_classes' is missing": lambda m: post_process(m, ANCHORS, scores(2), num_classes=None),
    "its option 'nms_iou_threshold' is 1.5": lambda m: post_process(m, ANCHORS, scores(2), nms_iou_threshold=1.5),
    "it has 4 scores for each box": lambda m: post_process(m, ANCHORS, scores(4)),
    "its anchors has size 1, but must have size 2": lambda m: post_process(m, ANCHORS[:1], scores(2)),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(tenon, words):
    model = Model()
    MISTAKES[words](model)
    assert words in refusal(tenon, model)
