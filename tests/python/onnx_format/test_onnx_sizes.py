"""Open sizes as exporters leave them: one name for several, empty operands, very many, and none declared."""

import numpy as np
import pytest
from helpers import node, random_floats
from onnx_flow import COUNT, assert_matches, choice, floats, loop, model_of, on_every_target


def feeds(names, *shapes):
    """A feed for each list of shapes."""
    return [
        {name: random_floats(*shape, seed=ord(name[0])) for name, shape in zip(names.split(), each, strict=True)}
        for each in shapes
    ]


@on_every_target
def test_one_name_may_stand_for_different_sizes(tenon, target):
    nodes = [node("Concat", "past x", "all", axis=1), node("MatMul", "all w", "y")]
    model = model_of(nodes, {"past": floats("b", "t", 4), "x": floats("b", "t", 4)}, w=random_floats(4, 5))
    assert_matches(tenon, target, model, *feeds("past x", [(2, 3, 4), (2, 1, 4)], [(1, 0, 4), (1, 6, 4)]))


@on_every_target
def test_sizes_of_one_name_broadcast(tenon, target):
    nodes = [node("Add", "a b", "y"), node("Mul", "a b", "product"), node("ReduceSum", "product one", "dots")]
    model = model_of(nodes, {"a": floats("n", "n"), "b": floats("n", "n")}, "y dots")
    assert_matches(tenon, target, model, *feeds("a b", [(3, 3), (3, 3)], [(3, 5), (1, 5)], [(2, 1), (1, 4)]))


def merged_decoder():
    """The first branch attends to a cache, and the second makes it. The mask is longer than its name says."""

    def attend(keys, output):
        return [
            node("Transpose", keys, "turned", perm=[0, 2, 1]),
            node("MatMul", "x turned", "scores"),
            node("Add", "scores mask", "masked"),
            node("MatMul", f"masked {keys}", output),
        ]

    then = ["a:f a_keys:f", node("Concat", "past x", "a_keys", axis=1), *attend("a_keys", "a")]
    otherwise = ["b:f b_keys:f", node("Neg", "x", "b_keys"), *attend("b_keys", "b")]
    inputs = {"x": floats("b", "t", 4), "past": floats("b", "t", 4), "mask": floats("b", 1, "t")}
    return model_of([choice("cached", "y present", then, otherwise)], inputs | {"cached": (np.bool_, [1])}, "y present")


@on_every_target
def test_a_branch_ties_sizes_only_when_it_is_taken(tenon, target):
    first, later, wrong = feeds(
        "x past mask",
        [(2, 3, 4), (0, 0, 4), (2, 1, 3)],
        [(2, 1, 4), (2, 3, 4), (2, 1, 4)],
        [(2, 1, 4), (3, 3, 4), (2, 1, 4)],
    )
    no, yes = ({"cached": np.array([flag])} for flag in [False, True])
    assert_matches(tenon, target, merged_decoder(), first | no, later | yes)
    if target != "interp":
        message = tenon.refusal("model.tenon", wrong | yes)
        assert "input 'past', axis 0 ('b'), and input 'x', axis 0: their sizes are 3 and 2" in message


def test_sizes_that_the_graph_needs_equal_are_one_symbol(tenon):
    nodes = [node("Add", "a b", "sum"), node("MatMul", "sum w", "p"), node("Concat", "p c", "y", axis=1)]
    model = model_of(nodes, dict.fromkeys("abc", floats("batch", 4)), w=random_floats(4, 4))
    assert_matches(tenon, "cpu", model, *feeds("a b c", [(3, 4)] * 3))
    assert tenon.json("inspect", "model.tenon")["outputs"][0]["shape"] == ["batch", 8]
    message = tenon.refusal("model.tenon", *feeds("a b c", [(3, 4), (3, 4), (2, 4)]))
    assert "input 'c', axis 0 ('batch'): its size is 2, but an earlier axis of that name has 3" in message


def test_a_pin_holds_for_the_axes_of_its_name_that_have_none(tenon):
    path = tenon.save(model_of([node("Concat", "a b c", "y", axis=0)], dict.fromkeys("abc", floats("n"))))
    report = tenon.json("inspect", path, "--shape", "a=3", "--shape", "c=1")
    assert [port["shape"] for port in report["inputs"]] == [[3], [3], [1]]


@on_every_target
def test_an_empty_operand_of_concat_may_have_any_other_sizes(tenon, target):
    inputs = {name: floats(f"{name}0", f"{name}1") for name in "abc"}
    shapes = [[(0, 0), (1, 2), (3, 2)], [(1, 2), (0, 5), (0, 0)], [(0, 7), (0, 1), (2, 3)], [(0, 4), (0, 2), (0, 3)]]
    assert_matches(tenon, target, model_of([node("Concat", "a b c", "y", axis=0)], inputs), *feeds("a b c", *shapes))
    if target != "interp":
        assert "sizes 2 and 3 must match" in tenon.refusal("model.tenon", *feeds("a b c", [(0, 0), (1, 2), (1, 3)]))


@on_every_target
def test_a_loop_appends_to_an_empty_tensor_of_other_sizes(tenon, target):
    nodes = [loop("n none", "y", "all:f", "more:f", node("Concat", "all x", "more", axis=0))]
    model = model_of(nodes, {"x": floats("rows", "columns"), "n": COUNT}, none=np.zeros((0, 0), np.float32))
    assert_matches(tenon, target, model, *[{"x": random_floats(2, 3), "n": np.array(n)} for n in [0, 1, 5]])


@on_every_target
@pytest.mark.parametrize("rank", [9, pytest.param(16, marks=pytest.mark.full)])
def test_many_open_axes(tenon, target, rank):
    nodes = [
        node("Relu", "x", "y"),
        node("Transpose", "y", "turned"),
        node("ReduceSum", "x one", "sum"),
        node("Softmax", "x", "soft"),
        node("MatMul", "x w", "matmul"),
    ]
    inputs = {"x": floats(*[f"n{i}" for i in range(rank)]), "w": floats("k", 3)}
    shape = [2, 3, *[1] * (rank - 4), 2, 5]
    assert_matches(tenon, target, model_of(nodes, inputs, "y turned sum soft matmul"), *feeds("x w", [shape, (5, 3)]))


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceLogSumExp"])
def test_a_reduction_may_name_an_axis_twice(tenon, op):
    model = model_of([node(op, "x axes", "y", keepdims=0)], {"x": floats(2, 3, 4)}, axes=np.int64([2, 0, -1]))
    assert_matches(tenon, "interp", model, *feeds("x", [(2, 3, 4)]))


@on_every_target
def test_a_scale_or_zero_point_of_open_length_may_be_one_value(tenon, target):
    nodes = [
        node("MatMulInteger", "a b - z", "y"),
        node("DequantizeLinear", "b s z", "reals"),
        node("QuantizeLinear", "reals s z", "quantized"),
    ]
    inputs = {"a": (np.uint8, ["rows", 2]), "z": (np.int8, ["n"]), "s": floats("n")}
    model = model_of(nodes, inputs, "y reals quantized", b=np.int8([[2, 3, 9], [4, -5, 1]]))
    given = [{"a": np.uint8([[1, 2]]), "z": np.int8(z), "s": np.float32(z) / 4} for z in [[1], [1, 2, 3], [1, 2]]]
    assert_matches(tenon, target, model, *given[:2])
    if target != "interp":
        assert "has a size of 2, where it must have 1 or 3" in tenon.refusal("model.tenon", given[2])


@on_every_target
@pytest.mark.parametrize("window", ["Conv", "MaxPool"])
def test_negative_pads_crop_before_a_window(tenon, target, window):
    operator = node(window, "p w" if window == "Conv" else "p", "y", kernel_shape=[3, 3], pads=[1, 1, 1, 1])
    constants = {"pads": np.int64([0, 0, -1, 2, 0, 0, 1, -2]), "w": random_floats(3, 2, 3, 3)}
    model = model_of([node("Pad", "x pads", "p"), operator], {"x": floats(1, 2, "h", "w")}, **constants)
    assert_matches(tenon, target, model, *feeds("x", [(1, 2, 5, 6)], [(1, 2, 9, 3)]))


def test_inspect_reports_on_an_input_of_unknown_rank(tenon):
    path = tenon.save(model_of([node("Relu", "x", "y")], {"x": (np.float32, None)}))
    done = tenon.call("inspect", path, status=1)
    assert "float32 of unknown shape" in done.stdout
    assert "Relu" in done.stdout
    assert "input 'x': the model does not say how many axes it has" in done.stderr
    assert tenon.json("inspect", path, "--shape", "x=2x3")["outputs"][0]["shape"] == [2, 3]
    assert "no input or tensor named 'z'" in tenon.error("inspect", path, "--shape", "z=2")
