"""Frozen TensorFlow graphs give what TensorFlow gave."""

import numpy as np
import pytest
from graphdef import constant, dtype, library, node, placeholder, stored_cases, write
from helpers import assert_outputs_close, random_floats

import tenon as binding

CASES = stored_cases()
INTERP = "--target", "interp"


def run(model, inputs, **options):
    return binding.compile(model, "interp", **options).run(inputs)


@pytest.mark.parametrize("name", CASES)
def test_compiled_for_its_inputs(name):
    model, runs = CASES[name]
    for each in runs:
        assert_outputs_close(run(model, each["in"], examples=each["in"]), each["out"])


def check_any_sizes(name, target):
    model, runs = CASES[name]
    compiled = binding.compile(model, target)
    for each in runs:
        assert_outputs_close(compiled.run(each["in"]), each["out"])


@pytest.mark.parametrize("name", CASES)
def test_compiled_for_any_sizes(name):
    check_any_sizes(name, "interp")


def test_a_detector_as_native_code():
    check_any_sizes("detector-switches", "cpu")


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in CASES if not name.endswith(("-functions", "-lowered"))])
def test_native_code(name):
    check_any_sizes(name, "cpu")


def test_random_slices_agree_with_numpy():
    rng = np.random.default_rng(5)
    x = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    nodes, want = [placeholder("x", [-1, 4, -1])], {}
    while len(want) < 200:
        kinds = rng.choice(["range", "range", "shrink_axis", "new_axis", "ellipsis"], rng.integers(0, 6))
        begin, end = rng.integers(-7, 8, (2, len(kinds))).tolist()
        strides = [int(rng.choice([-3, -2, -1, 1, 2, 3])) if kind == "range" else 1 for kind in kinds]
        left_out = dict(zip(["begin", "end"], rng.random((2, len(kinds))) < 0.3, strict=True))
        index = []
        for i, kind in enumerate(kinds):
            bounds = None if left_out["begin"][i] else begin[i], None if left_out["end"][i] else end[i]
            index.append({"range": slice(*bounds, strides[i]), "shrink_axis": begin[i], "ellipsis": ...}.get(kind))
        name = f"y{len(want)}"
        try:
            want[name] = x[tuple(index)]
        except IndexError:
            continue
        bits = left_out | {kind: kinds == kind for kind in ("shrink_axis", "new_axis", "ellipsis")}
        masks = {f"{key}_mask": sum(1 << i for i, bit in enumerate(row) if bit) for key, row in bits.items()}
        nodes += [constant(f"{name}/{i}", values, "int32") for i, values in enumerate([begin, end, strides])]
        nodes.append(node(name, "StridedSlice", f"x {name}/0 {name}/1 {name}/2", **masks))
    for shapes in {}, {"x": x.shape}:
        assert_outputs_close(run(b"".join(nodes), {"x": x}, shapes=shapes), want)


def test_operators_that_tensorflow_has_retired():
    x, (mean, variance, bias, scale) = random_floats(1, 2, 2, 3), abs(random_floats(4, 3, seed=1))
    nodes = [node("x", "PlaceholderV2", dtype=dtype("float32"), shape=x.shape), node("best", "TopK", "x", k=1)]
    nodes += [constant(name, values) for name, values in zip("mvbs", [mean, variance, bias, scale], strict=True)]
    for name, scales in ("scaled", True), ("plain", False):
        attributes = {"variance_epsilon": 0.25, "scale_after_normalization": scales}
        nodes.append(node(name, "BatchNormWithGlobalNormalization", "x m v b s", **attributes))
    normal = (x - mean) / np.sqrt(variance + np.float32(0.25))
    want = {"best": x.max(-1, keepdims=True), "best:1": x.argmax(-1, keepdims=True).astype(np.int32)}
    assert_outputs_close(
        run(b"".join(nodes), {"x": x}), want | {"scaled": normal * scale + bias, "plain": normal + bias}
    )


def test_nchw_blocks_are_nhwc_ones_transposed():
    x = random_floats(1, 8, 2, 4)
    nodes = [node(op, op, "x", block_size=2, data_format="NCHW") for op in ("DepthToSpace", "SpaceToDepth")]
    want = {
        "DepthToSpace": x.reshape(1, 2, 2, 2, 2, 4).transpose(0, 3, 4, 1, 5, 2).reshape(1, 2, 4, 8),
        "SpaceToDepth": x.reshape(1, 8, 1, 2, 2, 2).transpose(0, 3, 5, 1, 2, 4).reshape(1, 32, 1, 2),
    }
    assert_outputs_close(run(placeholder("x", x.shape) + b"".join(nodes), {"x": x}), want)


def test_random_nodes_draw_their_own_numbers():
    nodes = [node(name, "RandomStandardNormal", "shape", dtype=dtype("float32"), seed=1) for name in "ab"]
    a, b = run(constant("shape", [4000], "int32") + b"".join(nodes), {}).values()
    assert max(abs(a.mean()), abs(a.std() - 1), abs(np.corrcoef(a, b)[0, 1])) < 0.06


def test_a_function_can_be_an_operator():
    body = node("minus", "Neg", "x", number=3) + node("unused", "NoSuchOperator", "x", number=3)
    model = placeholder("a", [2]) + node("b", "Flip", "a") + library("Flip", body, "minus:y:0")
    assert run(model, {"a": np.float32([1, -2])})["b"].tolist() == [-1, 2]


def test_a_merge_says_which_input_it_took():
    nodes = placeholder("p", [], "bool"), node("s", "Switch", "p p"), node("m", "Merge", "s:1 s")
    model = binding.compile(b"".join(nodes), "interp", outputs=["m:1"])
    assert [model.run({"p": np.array(p)})["m:1"] for p in (True, False)] == [0, 1]


def test_nodes_may_come_in_any_order_and_chains_be_long():
    count = 20000
    nodes = [node(f"n{i + 1}", "Identity" if i % 1000 else "Neg", f"n{i}") for i in reversed(range(count))]
    assert run(b"".join(nodes) + placeholder("n0", [1]), {"n0": np.float32([3])}) == {f"n{count}": [3]}


def imported_text(tenon, name):
    model, runs = CASES[name]
    tenon.run(write(tenon, model), runs[0]["in"], *INTERP, "--dump-code", "dump")
    return (tenon.folder / "dump/00-import.txt").read_text()


def test_blocks_around_a_convolution_become_its_dilation(tenon):
    text = imported_text(tenon, "dilation_by_blocks")
    assert text.count("= conv(") == 3
    assert "space to batch" not in text
    assert "batch to space" not in text


@pytest.mark.parametrize("form", ["switches", "functions", "lowered"])
def test_a_loop_that_only_writes_a_list_does_not_copy_it(tenon, form):
    lines = imported_text(tenon, f"detector-{form}").splitlines()
    depths = {len(line) - len(line.lstrip()) for line in lines if "= scatter(" in line}
    assert depths == {len(line) - len(line.lstrip()) for line in lines if "= loop(" in line}


# ---- Inputs, outputs and cuts

X = np.float32([[1, -2], [3, 4]])
PIPELINE = (
    placeholder("file", [], "string"),
    node("decoded", "DecodeWav", "file"),
    constant("axis", 0, "int32"),
    node("halves", "Split", "axis decoded", num_split=2, T=dtype("float32")),
    node("sum", "AddV2", "halves halves:1"),
    node("y", "Relu", "sum"),
    node("check", "Assert", "y"),
    node("z", "Neg", "y:0 ^check"),
    node("init", "NoOp"),
)


def test_inspect_lists_ports_and_operators(tenon):
    report = tenon.json("inspect", write(tenon, *PIPELINE), status=1)
    assert [port["name"] for port in report["inputs"] + report["outputs"]] == ["file", "z"]
    assert [each["name"] for each in report["operators"] if not each["supported"]] == ["DecodeWav"]
    assert "DecodeWav (node 'decoded')" in report["problem"]


def test_an_inner_tensor_cuts_the_graph(tenon):
    model = write(tenon, *PIPELINE)
    assert tenon.run(model, {"decoded": X}, *INTERP)["z"].tolist() == [[-4, -2]]
    assert tenon.run(model, {"decoded:0": X}, *INTERP, "--outputs", "halves:1,sum:0").keys() == {"halves:1", "sum:0"}
    both = {"decoded": X, "halves:1": np.float32([[10, 20]])}
    assert tenon.run(model, both, *INTERP, "--outputs", "sum")["sum"].tolist() == [[11, 18]]


def test_a_placeholder_may_be_named_with_its_suffix(tenon):
    model = write(tenon, placeholder("x", [2, 2]), node("y", "Neg", "x"))
    assert_outputs_close(tenon.run(model, {"x:0": X}, *INTERP), {"y": -X})
    assert "takes the shape [2, 2]" in tenon.refusal(model, {"x:0": X[0]})


def test_a_default_serves_until_a_value_is_given(tenon):
    nodes = (
        constant("one", 1),
        node("x", "PlaceholderWithDefault", "one", dtype=dtype("float32")),
        node("y", "Neg", "x"),
    )
    assert tenon.run(write(tenon, *nodes), None, *INTERP)["y"] == -1
    assert tenon.run("model.pb", {"x": np.float32(5)}, *INTERP)["y"] == -5


def test_an_old_placeholder_with_no_sizes_takes_any_shape():
    model = placeholder("x", []) + node("y", "Neg", "x")
    assert_outputs_close(run(model, {"x": X}, examples={"x": X}), {"y": -X})
    assert binding.compile(model, "interp").inputs[0].shape == ()


def test_what_a_loop_leaves_unread_is_no_output(shared):
    report = binding.inspect(shared / "models/tensorflow/mtcnn.pb")
    assert [port.name for port in report.outputs] == ["prob", "landmarks", "box"]


def test_keywords_are_spotted_from_samples(shared):
    """The graph's spectrogram and MFCC run too. Only the file's decoding is cut off."""
    for word, label in ("yes", 2), ("no", 3):
        samples = np.frombuffer((shared / f"inputs/samples/{word}_1s.wav").read_bytes()[-32000:], "<i2")
        inputs = {
            "decoded_sample_data": samples[:, None] / np.float32(32768),
            "decoded_sample_data:1": np.array(16000, np.int32),
        }
        assert (
            run(shared / "models/tensorflow/kws_ds_cnn_s.pb", inputs, examples=inputs)["labels_softmax"].argmax()
            == label
        )
