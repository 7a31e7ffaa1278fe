"""tenon.backend, beyond what ONNX's own suite asks of it."""

import numpy as np
import pytest
from helpers import make_model, node, random_floats
from onnx import TensorProto, helper

import tenon
from tenon import backend

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)


def passing_on(kind):
    ports = [[helper.make_value_info(name, kind)] for name in "xy"]
    graph = helper.make_graph([node("Identity", "x", "y")], "test", *ports)
    return backend.prepare(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), target="interp")


def test_inputs_by_position_or_name_and_defaults():
    like = (np.float32, [2])
    model = make_model([node("Sub", "x w", "y/0")], {"w": like, "x": like}, ["y/0"], {"w": np.float32([1, 2])})
    prepared, x, w = backend.prepare(model, target="interp"), np.float32([10, 20]), np.float32([5, 5])
    for inputs, expected in (x, [9, 18]), ([x], [9, 18]), ({"x": x}, [9, 18]), ([w, x], [5, 15]), (x, [9, 18]):
        outputs = prepared.run(inputs)
        assert outputs[0].tolist() == outputs["y/0"].tolist() == expected
    for inputs, words in ([x] * 3, "3 inputs were given"), ({"z": x}, "no input 'z'"), ({}, "'x' has no value"):
        with pytest.raises(tenon.ArgumentError, match=words):
            prepared.run(inputs)


def test_it_compiles_again_only_for_new_shapes_and_axes(monkeypatch):
    builds, compile_model = [], tenon.compile
    monkeypatch.setattr("tenon._compiler.compile", lambda *a, **k: builds.append(1) or compile_model(*a, **k))
    inputs = {"x": (np.float32, ["h", "w"]), "axes": (np.int64, [1])}
    model = make_model([node("ReduceSum", "x axes", "y", keepdims=0)], inputs, {"y": (np.float32, None)})
    prepared = backend.prepare(model, target="interp")
    for seed, (rows, axis, count) in enumerate([(2, 0, 1), (2, 0, 1), (2, 1, 2), (5, 1, 3), (2, 0, 3)]):
        x = random_floats(rows, 3, seed=seed)
        np.testing.assert_allclose(prepared.run([x, np.array([axis])]).y, x.sum(axis), atol=1e-6)
        assert len(builds) == count


def test_sequences_of_any_length():
    prepared = passing_on(helper.make_sequence_type_proto(FLOATS))
    for count in 2, 0, 11:
        items = [random_floats(i + 1) for i in range(count)]
        assert [item.tolist() for item in prepared.run([items]).y] == [item.tolist() for item in items]
    with pytest.raises(tenon.ArgumentError, match="give it as a list"):
        prepared.run([random_floats(2, 2)])


def test_optionals():
    prepared = passing_on(helper.make_optional_type_proto(FLOATS))
    assert prepared.run([None]).y is None
    assert prepared.run([np.float32([3])]).y.tolist() == [3]
    with pytest.raises(tenon.UnsupportedError, match="holds an empty sequence"):
        passing_on(helper.make_optional_type_proto(helper.make_sequence_type_proto(FLOATS))).run([[]])


def test_run_node():
    x = np.float32([[-1, 5, 9]])
    assert backend.run_node(node("Clip", "x - top", "y"), [x, np.float32(6)], target="interp").y.tolist() == [
        [-1, 5, 6]
    ]
    old = backend.run_node(node("Squeeze", "x", "y", axes=[0]), [x], opset_version=11, target="interp")
    assert old.y.tolist() == [-1, 5, 9]
    joined = backend.run_node(node("ConcatFromSequence", "s", "y", axis=0), [[x, x]], target="interp")
    assert joined.y.tolist() == [[-1, 5, 9]] * 2


def test_what_is_not_supported_is_known_before_running():
    like = (np.float32, None)
    strange, usual = (make_model([node(op, "x", "y")], {"x": like}, {"y": like}) for op in ("Frobnicate", "Neg"))
    assert (backend.is_compatible(strange), backend.is_compatible(usual)) == (False, True)
    with pytest.raises(tenon.UnsupportedError, match="Frobnicate"):
        backend.prepare(strange)
    assert (backend.supports_device("CPU"), backend.supports_device("CUDA")) == (True, False)
    with pytest.raises(tenon.UnsupportedError, match="CUDA"):
        backend.prepare(usual, "CUDA")
    assert backend.run_model(usual, [np.float32([2])], target="interp").y == -2
