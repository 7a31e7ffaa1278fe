"""If, Loop and Scan, sequences and optionals, and functions."""

import numpy as np
import onnx
import pytest
from helpers import assert_outputs_close, node, random_floats, value_info
from onnx import AttributeProto, helper
from onnx_cases import INTERP, assert_matches_onnxruntime, assert_one_artifact_matches, body, untyped_model

X = random_floats(3, 4)
ROWS = (np.float32, ["n", 4])
ITERATION = {"iteration": (np.int64, []), "on": (np.bool_, [])}
GO_ON = node("Identity", "on", "still")


def rows(*counts):
    return [{"x": random_floats(count, 4)} for count in counts]


def branches(then, otherwise):
    return {"then_branch": body([then], {}, then.output[0]), "else_branch": body([otherwise], {}, otherwise.output[0])}


def flagged(**feed):
    return [{"flag": np.array(flag), **feed} for flag in [True, False]]


@pytest.mark.full
def test_branches_may_give_different_sizes(tenon):
    choice = node("If", "flag", "chosen", **branches(node("Concat", "x x", "a", axis=0), node("Neg", "x", "b")))
    model = untyped_model([choice, node("Relu", "chosen", "y")], {"flag": (np.bool_, []), "x": ROWS}, ["y"])
    assert_one_artifact_matches(tenon, model, *flagged(x=X))


def test_branches_may_give_different_ranks_if_the_outputs_do_not(tenon):
    choice = node("If", "flag", "chosen", **branches(node("Unsqueeze", "x first", "a"), node("Neg", "x", "b")))
    nodes = [choice, node("Flatten", "chosen", "y", axis=-1)]
    model = untyped_model(nodes, {"flag": (np.bool_, []), "x": X}, ["y"], {"first": np.int64([0])})
    assert_one_artifact_matches(tenon, model, *flagged(x=X))


def test_only_the_branch_that_is_taken_can_fail(tenon):
    choice = node("If", "flag", "y", **branches(node("Gather", "x at", "a", name="picky"), node("Neg", "x", "b")))
    taken, passed = flagged(x=X, at=np.int64([9]))
    model = untyped_model([choice], taken, ["y"])
    assert_outputs_close(tenon.run(model, passed, *INTERP), {"y": -X})
    assert "node 'picky' (Gather): index 9" in tenon.refusal(model, taken, *INTERP)


def test_a_loop_stops_at_its_count_or_its_condition(tenon):
    steps = [
        node("Add", "value value", "next"),
        node("Less", "next limit", "still"),
        node("Concat", "all next", "longer", axis=0),
        node("Neg", "next", "stacked"),
    ]
    inner = body(
        steps, {**ITERATION, "value": (np.float32, [1]), "all": (np.float32, [None])}, "still next longer stacked"
    )
    loop = node("Loop", "trip_count start x x", "last grown stack", body=inner)
    feeds = [
        {"trip_count": np.array(trip_count), "start": np.array(start), "x": np.float32([1])}
        for trip_count, start in [(3, True), (2**63 - 1, True), (1, True)]
    ]
    model = untyped_model([loop], feeds[0], loop.output, {"limit": np.float32([100])})
    assert_one_artifact_matches(tenon, model, *feeds)
    for idle in [{"trip_count": np.array(0)}, {"trip_count": np.array(-4)}, {"start": np.array(False)}]:
        want = {"last": np.float32([1]), "grown": np.float32([1]), "stack": np.zeros((0, 1), np.float32)}
        assert_outputs_close(tenon.run("model.tenon", feeds[0] | idle), want)


@pytest.mark.full
def test_carried_values_may_swap(tenon):
    steps = [GO_ON, node("Identity", "b", "next_a"), node("Add", "a b", "next_b")]
    inner = body(steps, {**ITERATION, "a": (np.int64, []), "b": (np.int64, [])}, "still next_a next_b")
    feed = {"trip_count": np.array(50)}
    loop = node("Loop", "trip_count - zero one", "y after", body=inner)
    model = untyped_model([loop], feed, ["y"], {"zero": np.int64(0), "one": np.int64(1)})
    assert tenon.run(model, feed)["y"] == 12586269025  # the 50th Fibonacci number


def test_nested_bodies_read_the_graphs_around_them(tenon):
    choice = node("If", "is_odd", "next", **branches(node("Add", "sum x", "a"), node("Mul", "sum x", "b")))
    steps = [
        GO_ON,
        node("Mod", "iteration two", "rest"),
        node("Cast", "rest", "is_odd", to=onnx.TensorProto.BOOL),
        choice,
    ]
    loop = node("Loop", "trip_count - x", "y", body=body(steps, {**ITERATION, "sum": X}, "still next"))
    feed = {"x": X, "trip_count": np.array(5)}
    assert_matches_onnxruntime(tenon, untyped_model([loop], feed, ["y"], {"two": np.int64(2)}), feed)


def running_sum():
    row = (np.float32, [4])
    return body([node("Add", "sum row", "next"), node("Neg", "next", "out")], {"sum": row, "row": row}, "next out")


def test_scan_in_either_direction_along_any_axis(tenon):
    attributes = {"scan_input_directions": [1], "scan_output_directions": [1], "scan_output_axes": [-1]}
    scan = node("Scan", "start x", "last y", body=running_sum(), num_scan_inputs=1, **attributes)
    model = untyped_model([scan], {"x": ROWS}, scan.output, {"start": random_floats(4)})
    assert_one_artifact_matches(tenon, model, *rows(1, 7))


@pytest.mark.parametrize("lengths", [None, [2, 5, 1]])
@pytest.mark.parametrize("direction", [0, 1])
def test_scan_had_a_batch_axis_in_opset_8(tenon, direction, lengths):
    feed = {"start": X, "x": random_floats(3, 5, 4)} | ({"lengths": np.int64(lengths)} if lengths else {})
    inputs = ["lengths" if lengths else "", "start", "x"]
    scan = node("Scan", inputs, "last y", body=running_sum(), num_scan_inputs=1, directions=[direction])
    assert_matches_onnxruntime(tenon, untyped_model([scan], feed, scan.output, opset=8), feed)


def collecting_model(steps, shape, **joining):
    """As a script's `for iteration in range(len(x)): items.append(item)` is exported."""
    inner = body([GO_ON, *steps, node("SequenceInsert", "items item", "more")], ITERATION, "still more")
    inner.input.append(helper.make_tensor_sequence_value_info("items", onnx.TensorProto.FLOAT, None))
    nodes = [
        node("SplitToSequence", "x", "parts", keepdims=0),
        node("SequenceLength", "parts", "count"),
        node("SequenceEmpty", [], "none"),
        node("Loop", "count - none", "all", body=inner),
        node("ConcatFromSequence", "all", "y", **joining),
    ]
    return untyped_model(nodes, {"x": (np.float32, shape)}, ["y"], {"first": np.int64([0])})


@pytest.mark.parametrize("joining", [{"axis": 1}, pytest.param({"axis": -1, "new_axis": 1}, marks=pytest.mark.full)])
def test_a_sequence_may_grow_in_a_loop_of_any_length(tenon, joining):
    steps = [node("SequenceAt", "parts iteration", "part"), node("Mul", "part x", "item")]
    assert_one_artifact_matches(tenon, collecting_model(steps, ["n", 4], **joining), *rows(1, 6))


@pytest.mark.full
def test_the_items_of_a_growing_sequence_may_differ_in_shape(tenon):
    steps = [node("Unsqueeze", "iteration first", "end"), node("Slice", "x first end", "item")]
    model = collecting_model(steps, ["n", 4], axis=0)
    assert_matches_onnxruntime(tenon, model, {"x": X})
    assert_one_artifact_matches(tenon, model, *rows(1, 3))


@pytest.mark.full
def test_a_position_in_a_sequence_may_come_at_run_time(tenon):
    nodes = [node("Neg", "x", "z"), node("SequenceConstruct", "x z", "both"), node("SequenceAt", "both at", "y")]
    feeds = [{"x": X, "at": np.array(at)} for at in [0, -1, 2]]
    assert_one_artifact_matches(tenon, untyped_model(nodes, feeds[0], ["y"]), *feeds[:2])
    assert "node 'y' (SequenceAt): index 2 is out of range" in tenon.refusal("model.tenon", feeds[2])


def test_a_sequence_crosses_as_its_items(tenon):
    model = untyped_model([node("SequenceInsert", "s x", "t")], {"x": X}, ["t"])
    model.graph.input.append(helper.make_tensor_sequence_value_info("s", onnx.TensorProto.FLOAT, None))
    got = tenon.run(model, {"s[0]": X[0], "s[1]": X[:2], "x": X}, *INTERP)
    assert_outputs_close(got, {"t[0]": X[0], "t[1]": X[:2], "t[2]": X})


def test_an_output_sequence_needs_a_known_length(tenon):
    model = untyped_model([node("SplitToSequence", "x", "parts")], {"x": ROWS}, ["parts"])
    assert list(tenon.run(model, {"x": X}, *INTERP)) == ["parts[0]", "parts[1]", "parts[2]"]
    assert "output 'parts': the length of its sequence" in tenon.error("compile", "model.onnx", "-o", "model.tenon")


def test_an_optional_input_may_be_left_out(tenon):
    choice = branches(node("OptionalGetElement", "maybe", "a"), node("Neg", "x", "b"))
    nodes = [node("OptionalHasElement", "maybe", "has"), node("If", "has", "y", **choice)]
    model = untyped_model(nodes, {"x": X}, ["y"])
    model.graph.input.append(helper.make_value_info("maybe", helper.make_optional_type_proto(value_info("", X).type)))
    assert_outputs_close(tenon.run(model, {"x": X}, *INTERP), {"y": -X})
    assert_outputs_close(tenon.run(model, {"x": X, "maybe": 2 * X}, *INTERP), {"y": 2 * X})


def function(name, nodes, inputs="a", opset=18, **more):
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs.split(), ["b"], nodes, imports, **more)


def referring(operator, name, to):
    operator.attribute.add(name=name, ref_attr_name=to, type=AttributeProto.FLOAT)
    return operator


def with_functions(nodes, *functions):
    model = untyped_model(nodes, {"x": X}, ["y"])
    model.functions.extend(functions)
    model.opset_import.append(helper.make_opsetid("local", 1))
    return model


@pytest.mark.parametrize(("given", "slope"), [({}, 0.25), ({"outer": 3.0}, 3)])
def test_attributes_pass_through_functions_or_take_their_defaults(tenon, given, slope):
    default = [helper.make_attribute("inner", 0.25)]
    leak = function("Leak", [referring(node("LeakyRelu", "a", "b"), "alpha", "inner")], attribute_protos=default)
    wrap = function("Wrap", [referring(node("Leak", "a", "b", domain="local"), "inner", "outer")], attributes=["outer"])
    model = with_functions([node("Wrap", "x", "y", domain="local", **given)], wrap, leak)
    assert_outputs_close(tenon.run(model, {"x": X}, *INTERP), {"y": np.where(X < 0, slope * X, X)})


def test_a_function_has_its_own_names_opset_and_overloads(tenon):
    old = function("F", [node("Neg", "a", "x"), node("ReduceSum", "x", "b", axes=[1])], opset=11, overload="old")
    clip = function("F", [node("Clip", "a least", "b")], "a least")
    nodes = [node("F", "x", "b", domain="local", overload="old"), node("F", "x", "a", domain="local")]
    model = with_functions([*nodes, node("Add", "a b", "y")], old, clip)
    assert_outputs_close(tenon.run(model, {"x": X}, *INTERP), {"y": X - X.sum(1, keepdims=True)})


def test_an_error_in_a_function_names_the_call_too(tenon):
    broken = function("F", [node("MatMul", "a a", "b", name="inside")])
    message = tenon.refusal(with_functions([node("F", "x", "y", name="call", domain="local")], broken), {"x": X})
    assert "node 'call' (F): node 'inside' (MatMul)" in message


def test_a_function_that_calls_itself_is_refused(tenon):
    model = with_functions([node("F", "x", "y", domain="local")], function("F", [node("F", "a", "b", domain="local")]))
    assert "a function calls itself" in tenon.refusal(model, {"x": X})
