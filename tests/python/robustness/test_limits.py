"""Small files that ask for too much, in each format. docs/limits.md states the limits."""

import graphdef as tf
import numpy as np
import onnx
import pytest
import tflite_writer as tflite
from helpers import node
from mxnet_files import make_symbol, write_model
from onnx import TensorProto, helper
from onnx_cases import INTERP, untyped_model

# Running out of either is not the refusal that a test looks for.
CAPPED = {"launcher": ["sh", "-c", 'ulimit -v 2000000 && ulimit -t 30 && exec "$@"', "sh"]}
X = np.float32([1, -2])


def refusal(tenon, model):
    message = tenon.error("compile", tenon.save(model), "-o", "model.tenon", **CAPPED)
    assert not (tenon.folder / "model.tenon").exists()
    return message


def lite_file(tenon, model):
    (tenon.folder / "model.tflite").write_bytes(model.bytes())
    return "model.tflite"


# ---- Tensors


def onnx_fill(_, shape):
    return untyped_model([node("ConstantOfShape", "s", "y")], {}, ["y"], {"s": np.int64(shape)})


def onnx_declared(_, shape):
    model = untyped_model([], {}, ["y"])
    model.graph.initializer.add(name="y", data_type=TensorProto.FLOAT, dims=shape)
    return model


def onnx_sparse(_, shape):
    model = untyped_model([], {}, ["y"])
    values, indices = helper.make_tensor("y", TensorProto.FLOAT, [1], [1]), onnx.numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, shape))
    return model


def onnx_input(_, shape):
    return untyped_model([node("Neg", "x", "y")], {"x": (np.float32, shape)}, ["y"])


def tensorflow_fill(tenon, shape):
    return tf.write(tenon, tf.constant("s", shape, "int32"), tf.constant("v", 1), tf.node("y", "Fill", "s v"))


def tensorflow_repeated(tenon, shape):
    """The last value that a tensor lists stands for all the rest."""
    tensor = tf.field(1, tf.TYPES["float32"]) + tf.field(2, tf.shape(shape)) + tf.field(5, 1.0)
    value = tf.node("c", "Const", dtype=tf.dtype("float32"), value=tf.field(8, tensor))
    return tf.write(tenon, value, tf.node("y", "Neg", "c"))


def tflite_fill(tenon, shape):
    model = tflite.Model()
    model.op("FILL", shape, 1.0, to="float32").name = "y"
    return lite_file(tenon, model)


def mxnet_fill(tenon, shape):
    return write_model(tenon.folder, make_symbol(("y", "_ones", "", {"shape": tuple(shape)})))


FILLS = [onnx_fill, tensorflow_fill, tensorflow_repeated, tflite_fill, mxnet_fill]
MAKERS = [*FILLS, onnx_declared, onnx_sparse, onnx_input]


@pytest.mark.parametrize("make", MAKERS)
def test_a_terabyte_is_refused(tenon, make):
    assert "float32[500000, 500000] is too large: Tenon allows 256 GiB" in refusal(tenon, make(tenon, [500_000] * 2))


def test_that_takes_a_file_of_under_100_bytes():
    assert onnx_fill(None, [500_000] * 2).ByteSize() < 100


@pytest.mark.parametrize("make", MAKERS)
def test_17_axes_are_refused(tenon, make):
    message = refusal(tenon, make(tenon, [1] * 17))
    assert "17" in message
    assert "16" in message


def test_a_reshape_cannot_make_an_axis_too_long(tenon):
    model = untyped_model([node("Flatten", "x", "y", axis=0)], {"x": (np.int8, [1 << 16, 1 << 15])}, ["y"])
    assert "the shape [1, 2147483648] is too large: Tenon allows an axis 2147483647 elements" in refusal(tenon, model)


def test_16_axes_are_not(tenon):
    assert tenon.run(onnx_fill(tenon, [1] * 15 + [2]), None, *INTERP)["y"].shape == (1,) * 15 + (2,)


@pytest.mark.parametrize("make", FILLS)
def test_a_huge_constant_that_is_allowed_is_not_stored(tenon, make):
    tenon.call("compile", tenon.save(make(tenon, [100_000] * 2)), "-o", "model.tenon", **CAPPED)
    assert (tenon.folder / "model.tenon").stat().st_size < 100_000
    assert "out of memory" in tenon.error("run", "model.tenon", **CAPPED)


def test_importing_takes_memory_in_proportion_to_the_file(tenon):
    message = refusal(tenon, onnx_sparse(tenon, [100_000] * 2))
    assert "initializer 'y': importing this would take more memory than Tenon allows" in message


def test_folding_stops_before_it_fills_the_memory(tenon):
    """Each node doubles the constant, up to 4 GiB."""
    nodes = [node("Concat", [f"t{i}"] * 2, [f"t{i + 1}"], axis=0) for i in range(29)]
    model = untyped_model([*nodes, node("Gather", "t29 at", "y")], {"at": np.int64([0])}, ["y"], {"t0": X})
    tenon.call("compile", tenon.save(model), "-o", "model.tenon", **CAPPED)


# ---- Nesting, and the nodes that it can multiply. Each level uses the next so many times, and the last negates


def onnx_functions(_, depth, uses=1):
    def calls(op, count):
        return [node(op, [f"t{i}"], [f"t{i + 1}"], domain="" if op == "Neg" else "own") for i in range(count)]

    model = untyped_model(calls("f1", 1), {"t0": X}, ["t1"])
    model.opset_import.add(domain="own", version=1)
    for level in range(1, depth + 1):
        body = calls(f"f{level + 1}", uses) if level < depth else calls("Neg", 1)
        model.functions.append(
            helper.make_function("own", f"f{level}", ["t0"], body[-1].output, body, model.opset_import)
        )
    return model


def onnx_branches(tenon, depth):
    """As bytes, since the protobuf library will not nest so deep."""
    otherwise = helper.make_attribute("else_branch", untyped_model([node("Abs", "x", "y")], {}, ["y"]).graph)
    graph = untyped_model([node("Neg", "x", "y")], {}, ["y"]).graph.SerializeToString()
    for _ in range(depth):
        then = tf.field(1, "then_branch") + tf.field(20, onnx.AttributeProto.GRAPH) + tf.field(6, graph)
        branch = (
            node("If", "c", "y").SerializeToString() + tf.field(5, then) + tf.field(5, otherwise.SerializeToString())
        )
        graph = tf.field(1, branch) + tf.field(12, tf.field(1, "y"))
    model = untyped_model([], {"x": X}, [], {"c": np.array(True)})
    graph += model.graph.SerializeToString()
    model.ClearField("graph")
    (tenon.folder / "model.onnx").write_bytes(model.SerializeToString() + tf.field(7, graph))
    return "model.onnx"


def tensorflow_functions(tenon, depth, uses=1):
    parts = [tf.placeholder("x", X.shape), tf.node("y", "f1", "x")]
    for level in range(1, depth + 1):
        op, count = (f"f{level + 1}", uses) if level < depth else ("Neg", 1)
        body = [tf.node(f"n{i}", op, f"n{i - 1}:y:0" if i else "x", number=3) for i in range(count)]
        parts.append(tf.library(f"f{level}", b"".join(body), f"n{count - 1}:y:0"))
    return tf.write(tenon, *parts)


def tflite_branches(tenon, depth, uses=1):
    graph = model = tflite.Model()
    model.input(X)
    for level in range(depth):
        x = graph.inputs[0]
        inner, number = model.subgraph(x)
        for _ in range(uses if level else 1):
            x = graph.op("IF", np.array([True]), x, to=x, then=number, otherwise=number)
        graph = inner
    graph.op("NEG", graph.inputs[0])
    return lite_file(tenon, model)


def mxnet_branches(tenon, depth):
    symbol = make_symbol(("y", "negative", "x", {}))
    places = {f"{part}_input_locs": (0,) for part in ("cond", "then", "else")}
    for _ in range(depth):
        bodies = [make_symbol(("y", "norm", "x", {})), symbol, make_symbol(("y", "abs", "x", {}))]
        symbol = make_symbol(("y", "_cond", "x", {"num_outputs": 1, **places}))
        symbol["nodes"][1]["subgraphs"] = bodies
    symbol["nodes"][0]["attrs"] = {"__shape__": "(2,)"}
    return write_model(tenon.folder, symbol)


DEPTHS = [
    (onnx_functions, 64),
    (onnx_branches, 30),
    (tensorflow_functions, 64),
    (tflite_branches, 32),
    (mxnet_branches, 8),
]


@pytest.mark.parametrize(("make", "depth"), DEPTHS)
def test_nesting_has_a_limit(tenon, make, depth):
    np.save(tenon.folder / "x.npy", X)
    (y,) = tenon.run(make(tenon, depth), None, "-i", "x.npy", *INTERP).values()
    np.testing.assert_array_equal(y, -X)
    assert "nested more than" in refusal(tenon, make(tenon, depth + 4))


@pytest.mark.full
@pytest.mark.parametrize("make", [onnx_functions, tensorflow_functions, tflite_branches])
def test_a_trillion_nodes_are_refused(tenon, make):
    message = refusal(tenon, make(tenon, 7, uses=100))
    assert "the model has over 2097152 nodes" in message or "more memory than Tenon allows" in message


@pytest.mark.full
def test_too_many_nodes_are_refused_before_all_are_read(tenon):
    (tenon.folder / "model.onnx").write_bytes(tf.field(1, 8) + tf.field(7, tf.field(1, tf.field(4, "A")) * 20_000_000))
    assert "the model has over 2097152 nodes" in refusal(tenon, "model.onnx")
    nodes = b"".join(b"\x0a\x0e\x0a\x06%06x\x12\x04NoOp" % i for i in range(2**21 + 1))
    assert "the model has over 2097152 nodes" in refusal(tenon, tf.write(tenon, nodes))
