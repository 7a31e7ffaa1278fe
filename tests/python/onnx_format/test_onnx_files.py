"""How models are written down: external data, odd names and orders, and mistakes."""

import numpy as np
import onnx
import pytest
from helpers import assert_outputs_close, make_model, node, random_floats
from onnx import helper, numpy_helper
from onnx_cases import INTERP, body, one_node, untyped_model

X = random_floats(3, 4)
W = random_floats(3, 4, seed=1)


def save_with_external_data(tenon, location, **more):
    """y = x + w, in models/model.onnx. The caller writes the data."""
    model = one_node("Add", {"x": X, "w": W}, fixed=["w"])[0]
    weights = model.graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **more}.items():
        weights.external_data.add(key=key, value=str(value))
    path = tenon.folder / "models/model.onnx"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_at_an_odd_offset_in_a_subfolder(tenon):
    path = save_with_external_data(tenon, "data/w.bin", offset=3, length=W.nbytes)
    (path.parent / "data").mkdir()
    for weights in [W, 2 * W]:  # the second must not come from the cache
        (path.parent / "data/w.bin").write_bytes(b"..." + weights.tobytes() + b"...")
        assert_outputs_close(tenon.run(path, {"x": X}), {"y": X + weights})


@pytest.mark.parametrize("location", ["../w.bin", "data/../../w.bin", "{folder}/w.bin", "link.bin", "up/w.bin"])
def test_external_data_outside_the_folder_is_refused(tenon, location):
    (tenon.folder / "w.bin").write_bytes(W.tobytes())
    path = save_with_external_data(tenon, location.format(folder=tenon.folder))
    (path.parent / "link.bin").symlink_to("../w.bin")
    (path.parent / "up").symlink_to("..")
    assert "outside the model's folder" in tenon.refusal(path, {"x": X})


@pytest.mark.parametrize(
    ("data", "more", "words"),
    [
        (None, {}, "'w.bin' is missing"),
        (W.tobytes()[:-1], {}, "'w.bin' is truncated"),
        (W.tobytes(), {"offset": 2**64 - 1}, "'w.bin' is truncated"),
        (W.tobytes(), {"offset": -1}, "not a number of bytes"),
        (W.tobytes(), {"length": 8}, "8 bytes"),
        (b"version https://git-lfs.github.com/spec/v1\n" * 2, {}, "git lfs pull"),
    ],
    ids=["missing", "short", "huge offset", "negative offset", "wrong length", "pointer"],
)
def test_bad_external_data(tenon, data, more, words):
    path = save_with_external_data(tenon, "w.bin", **more)
    if data:
        (path.parent / "w.bin").write_bytes(data)
    message = tenon.refusal(path, {"x": X})
    assert "initializer 'w'" in message
    assert words in message


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint32", "uint64", "float16", "float64"])
def test_constants_in_typed_fields(tenon, dtype):
    values = np.array([0, 1, -2, 100]).astype(dtype)
    tensor = helper.make_tensor("", helper.np_dtype_to_tensor_dtype(values.dtype), [4], values, raw=False)
    assert_outputs_close(tenon.run(*one_node("Constant", {}, value=tensor), *INTERP), {"y": values})


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(tenon, indices):
    model = untyped_model([node("Neg", "w", "y")], {}, ["y"])
    values, places = numpy_helper.from_array(np.float32([3, 4]), "w"), numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    assert_outputs_close(tenon.run(model, {}, *INTERP), {"y": -np.float32([[0, 3, 0], [0, 0, 4]])})


def test_nodes_may_come_in_any_order_and_unused_ones_may_be_unknown(tenon):
    nodes = [node("Neg", "a", "y"), node("Mystery", "a", "unused"), node("Relu", "x", "a")]
    assert_outputs_close(tenon.run(untyped_model(nodes, {"x": X}, ["y"]), {"x": X}, *INTERP), {"y": -X.clip(0)})


def test_an_input_with_a_default_may_be_given(tenon):
    model = untyped_model([node("Add", "x w", "y")], {"x": X, "w": W}, ["y"], {"w": W})
    assert_outputs_close(tenon.run(model, {"x": X}, *INTERP), {"y": X + W})
    assert_outputs_close(tenon.run(model, {"x": X, "w": X}, *INTERP), {"y": X + X})


def test_names_stay_text(tenon):
    names = ["in:0", "gpu_0/data", 'a"b */', "%s%n\\", "größe\n#error", "??/", "{0}"]
    nodes = [node("Gather", [names[0], "at"], [name], name=name) for name in names[1:]]
    inputs = {names[0]: (np.float32, ['n"*/', 4]), "at": np.int64([2])}
    tenon.call("compile", tenon.save(untyped_model(nodes, inputs, names[1:])), "-o", "model.tenon")
    got = tenon.run("model.tenon", {names[0]: X, "at": np.int64([2])})
    assert_outputs_close(got, dict.fromkeys(names[1:], X[2:]))


def twice(operator):
    operator.attribute.append(operator.attribute[0])
    return operator


INNER_CYCLE = body([node("Neg", "y", "inner")], {}, "inner")
MISTAKES = {
    "cycle": ([node("Add", "x b", "a"), node("Neg", "a", "b"), node("Neg", "b", "y")], "cycle", "'a' -> 'b'"),
    "self": ([node("Add", "x y", "y")], "cycle", "'y' -> 'y'"),
    "cycle through a body": ([node("If", "x", "y", then_branch=INNER_CYCLE, else_branch=INNER_CYCLE)], "cycle"),
    "undefined": ([node("Add", "x ghost", "y")], "node 'y' (Add)", "'ghost', which nothing defines"),
    "defined twice": ([node("Neg", "x", "y"), node("Abs", "x", "y")], "'y' is defined twice"),
    "no output": ([node("Neg", "x", "z")], "nothing defines the output 'y'"),
    "broadcast": ([node("Add", "x five", "y")], "node 'y' (Add)", "[3, 4]", "[5]"),
    "matmul": ([node("MatMul", "x five", "y")], "node 'y' (MatMul)", "4 columns", "5 rows"),
    "reshape": ([node("Reshape", "x seven", "y")], "node 'y' (Reshape)", "[3, 4]", "[7]"),
    "types": ([node("Add", "x seven", "y")], "node 'y' (Add)", "float32", "int64"),
    "axis": ([node("Softmax", "x", "y", axis=2)], "node 'y' (Softmax)", "axis 2"),
    "too few inputs": ([node("Add", "x", "y")], "it has 1 input", "must have 2"),
    "unread attribute": ([node("Relu", "x", "y", slope=0.5)], "node 'y' (Relu)", "attribute 'slope'"),
    "attribute of an older opset": ([node("ReduceMax", "x", "y", axes=[0])], "attribute 'axes'", "opset 18"),
    "attribute of the wrong kind": ([node("Softmax", "x", "y", axis=1.0)], "'axis' must be an integer"),
    "attribute twice": ([twice(node("Softmax", "x", "y", axis=1))], "'axis' twice"),
    "missing attribute": ([node("Concat", "x x", "y")], "lacks the attribute 'axis'"),
    "unknown mode": ([node("DepthToSpace", "deep", "y", blocksize=2, mode="RCD")], "'RCD'", "DCR, CRD"),
    "strings": ([node("Cast", "x", "y", to=onnx.TensorProto.STRING)], "node 'y' (Cast)", "string"),
    "all unsupported at once": (
        [node("Foo", "x", "a"), node("Foo", "a", "b"), node("Bar", "b", "y", domain="my.ops")],
        "Foo (node 'a' and 1 more), my.ops.Bar (node 'y')",
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_explained(tenon, mistake):
    nodes, *phrases = MISTAKES[mistake]
    constants = {"five": random_floats(5), "seven": np.int64([7]), "deep": random_floats(1, 4, 1, 1)}
    message = tenon.refusal(untyped_model(nodes, {"x": X}, ["y"], constants), {"x": X})
    assert [phrase for phrase in phrases if phrase not in message] == [], message


def test_an_output_of_another_type_than_declared_is_refused(tenon):
    model = make_model([node("Neg", "x", "y")], {"x": X}, {"y": (np.int32, [3, 4])})
    assert "declares it as int32, but computes it as float32" in tenon.refusal(model, {"x": X})


def test_symbolic_sizes_that_disagree_are_an_error_at_run_time(tenon):
    inputs = {"a": (np.float32, ["n"]), "b": (np.float32, ["m"])}
    tenon.call("compile", tenon.save(untyped_model([node("Add", "a b", "y")], inputs, ["y"])), "-o", "model.tenon")
    assert_outputs_close(tenon.run("model.tenon", {"a": X[0, :1], "b": X[1]}), {"y": X[0, 0] + X[1]})
    assert "node 'y' (Add): sizes 2 and 4 do not broadcast" in tenon.refusal("model.tenon", {"a": X[0, :2], "b": X[1]})
