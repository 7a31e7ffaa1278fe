"""Values whose number of axes, or whose presence, depends on the run."""

import numpy as np
import pytest
from helpers import assert_outputs_close, node, random_floats, run_onnxruntime
from onnx import TensorProto, helper
from onnx_cases import INTERP
from onnx_flow import COUNT, assert_matches, choice, floats, loop, model_of, on_every_target

NONE = node("Optional", "", "none", type=helper.make_tensor_type_proto(TensorProto.FLOAT, None))
SQUEEZE_IF_ONE = [  # as PyTorch exports x.squeeze(1)
    node("Shape", "x", "shape"),
    node("Gather", "shape one", "size"),
    node("Equal", "size one", "single"),
    choice("single", "y", ["a:f", node("Squeeze", "x one", "a")], ["b:f", node("Identity", "x", "b")]),
]


def shaped(*shapes):
    return [{"x": random_floats(*shape)} for shape in shapes]


def counted(*counts, shape=(2, 3)):
    return [{"x": random_floats(*shape), "n": np.array(count)} for count in counts]


@on_every_target
def test_an_output_has_the_rank_of_the_branch_that_is_taken(tenon, target):
    assert_matches(
        tenon, target, model_of(SQUEEZE_IF_ONE, {"x": floats("n", "m", 3)}), *shaped((2, 1, 3), (2, 4, 3), (0, 1, 3))
    )


@on_every_target
def test_squeeze_removes_whichever_axes_are_1(tenon, target):
    nodes = [node("Squeeze", "x", "y"), node("Shape", "y", "shape"), node("Add", "x y", "sum")]
    feeds = shaped((1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2), (2, 2, 2), (1, 2, 2), (1, 0, 1))
    assert_matches(tenon, target, model_of(nodes, {"x": floats("a", "b", "c")}, "y shape sum"), *feeds)


@on_every_target
def test_an_absent_axis_is_not_an_axis_of_size_1(tenon, target):
    nodes = [choice("flag", "y", ["a:f", node("Unsqueeze", "x one", "a")], ["b:f", node("Neg", "x", "b")])]
    feeds = [{"x": random_floats(3), "flag": np.array(flag)} for flag in [True, False]]
    assert_matches(tenon, target, model_of(nodes, feeds[0]), *feeds)


def test_branches_join_as_soon_as_their_ranks_agree(tenon):
    """Otherwise the layers would be compiled once for each branch, and each squeeze would double them."""
    nodes, layers = [node("Identity", "x", "x0")], 12
    for i in range(layers):
        nodes += [
            node("Squeeze", f"x{i}", f"s{i}"),
            node("Reshape", f"s{i} rows", f"r{i}"),
            node("MatMul", f"r{i} w", f"x{i + 1}"),
        ]
    model = model_of(nodes, {"x": floats("n", 4)}, f"x{layers}", rows=np.int64([-1, 4]), w=random_floats(4, 4))
    assert_matches(tenon, "cpu", model, *shaped((1, 4), (5, 4)))
    tenon.call("compile", "model.onnx", "-o", "model.tenon", "--dump-code", "dump")
    assert (tenon.folder / "dump/00-import.txt").read_text().count("matmul") == layers


def test_many_squeezed_outputs_do_not_multiply_the_branches(tenon):
    inputs = {f"x{i}": floats(f"n{i}", 2) for i in range(12)}
    nodes = [node("Squeeze", name, f"{name}_squeezed") for name in inputs]
    feed = {name: random_floats(1 + i % 3, 2) for i, name in enumerate(inputs)}
    assert_matches(tenon, "cpu", model_of(nodes, inputs, " ".join(n.output[0] for n in nodes)), feed)
    assert tenon.json("inspect", "model.tenon")["kernels"] <= 8 * len(inputs)


def test_a_rank_that_a_later_node_cannot_take_is_an_error_for_those_inputs(tenon):
    nodes = [node("Squeeze", "x", "s"), node("Gemm", "s w", "y", name="dense")]
    assert_matches(tenon, "cpu", model_of(nodes, {"x": floats("n", 3)}, w=random_floats(3, 2)), *shaped((2, 3)))
    assert "node 'dense' (Gemm): its first input must have 2 axes" in tenon.refusal("model.tenon", *shaped((1, 3)))


@on_every_target
def test_an_accumulator_gains_axes(tenon, target):
    nodes = [loop("n start", "y", "sum:f", "next:f", node("Add", "sum x", "next")), node("Mul", "y x", "z")]
    model = model_of(nodes, {"x": floats("rows", 3), "n": COUNT}, "y z", start=np.float32(1))
    assert_matches(tenon, target, model, *counted(0, 1, 4))


@on_every_target
def test_carried_values_of_different_ranks_swap(tenon, target):
    swap = loop("n x start", "y z", "p:f q:f", "q2:f p2:f", node("Neg", "q", "q2"), node("Exp", "p", "p2"))
    model = model_of([swap], {"x": floats("rows", 3), "n": COUNT}, "y z", start=np.float32(1))
    assert_matches(tenon, target, model, *counted(0, 1, 2, 3))


@on_every_target
def test_a_carried_value_loses_an_axis_in_each_iteration(tenon, target):
    nodes = [loop("n x", "y", "p:f", "q:f", node("ReduceSum", "p zero", "q", keepdims=0))]
    assert_matches(
        tenon, target, model_of(nodes, {"x": floats("a", 3, 4), "n": COUNT}), *counted(0, 1, 3, shape=(2, 3, 4))
    )


@on_every_target
def test_a_carried_value_gains_an_axis_in_each_iteration(tenon, target):
    nodes = [loop("n x", "y", "p:f", "q:f", node("Unsqueeze", "p zero", "q"))]
    assert_matches(tenon, target, model_of(nodes, {"x": floats("rows", 3), "n": COUNT}), *counted(0, 1, 14))
    if target != "interp":
        assert "its result would have 17 axes" in tenon.refusal("model.tenon", *counted(15))


@on_every_target
def test_an_empty_list_becomes_a_cache(tenon, target):
    """As in `cache = torch.tensor([])`, and then `cache = torch.cat([cache, x], 1)`."""
    nodes = [loop("n none", "y", "cache:f", "longer:f", node("Concat", "cache x", "longer", axis=1))]
    model = model_of(nodes, {"x": floats("rows", 3), "n": COUNT}, none=np.zeros(0, np.float32))
    tenon.call("compile", tenon.save(model), "-o", "model.tenon", "--target", target.replace("interp", "cpu"))
    for feed in counted(1, 3):
        got = tenon.run(model, feed, *INTERP) if target == "interp" else tenon.run("model.tenon", feed)
        assert_outputs_close(got, {"y": np.tile(feed["x"], feed["n"])})


@on_every_target
def test_a_loop_stacks_what_it_squeezes(tenon, target):
    nodes = [
        loop(
            "n",
            "y",
            "",
            "s:f",
            node("Cast", "i", "scale", to=1),
            node("Mul", "x scale", "p"),
            node("Squeeze", "p", "s"),
        )
    ]
    model = model_of(nodes, {"x": floats("rows", 3), "n": COUNT})
    assert_matches(tenon, target, model, *counted(2), *counted(3, shape=(1, 3)))


@on_every_target
def test_a_loop_fills_an_optional(tenon, target):
    """As in `total = x if total is None else total * x`."""
    then = ["a:f", node("OptionalGetElement", "total", "so_far"), node("Mul", "so_far x", "a")]
    steps = [
        node("OptionalHasElement", "total", "has"),
        choice("has", "value", then, ["b:f", node("Identity", "x", "b")]),
        node("Optional", "value", "next"),
    ]
    nodes = [
        NONE,
        loop("n none", "last", "total:f?", "next:f?", *steps),
        node("OptionalHasElement", "last", "any"),
        choice("any", "y", ["c:f", node("OptionalGetElement", "last", "c")], ["d:f", node("Neg", "x", "d")]),
    ]
    assert_matches(tenon, target, model_of(nodes, {"x": floats("rows", 3), "n": COUNT}, "y any"), *counted(0, 1, 3))


@pytest.mark.parametrize(
    ("output", "words"), [("y", "the optional 'last' is empty"), ("last", "it is an empty optional")]
)
def test_an_optional_that_stays_empty_is_an_error_for_those_inputs(tenon, output, words):
    fill = loop("n none", "last", "p:f?", "q:f?", node("Optional", "x", "q"))
    model = model_of([NONE, fill, node("OptionalGetElement", "last", "y")], {"x": floats(2, 3), "n": COUNT}, output)
    tenon.call("compile", tenon.save(model), "-o", "model.tenon")
    idle, busy = counted(0, 2)
    assert_outputs_close(tenon.run("model.tenon", busy), {output: busy["x"]})
    assert words in tenon.refusal("model.tenon", idle)


def test_the_library_gives_each_run_its_own_rank(tenon):
    import tenon as library

    model = model_of(SQUEEZE_IF_ONE, {"x": floats("n", "m", 3)})
    compiled = library.compile(tenon.save(model))
    for feed in shaped((2, 4, 3), (2, 1, 3), (1, 2, 3)):
        assert_outputs_close(dict(compiled.run(feed)), run_onnxruntime(model, feed))


def test_a_server_gives_each_run_its_own_rank(tenon, farm):
    model, flags = model_of(SQUEEZE_IF_ONE, {"x": floats("n", "m", 3)}), farm.server().flags
    tenon.call("compile", tenon.save(model), "-o", "model.tenon")
    for feed in shaped((2, 1, 3), (2, 4, 3)):
        assert_outputs_close(tenon.run("model.tenon", feed, *flags), run_onnxruntime(model, feed))
