"""Sequences whose lengths, and whose items' sizes, are only known at run time."""

import numpy as np
import pytest
from helpers import assert_outputs_close, node, random_floats
from onnx_cases import INTERP
from onnx_flow import COUNT, assert_matches, choice, floats, graph, loop, model_of, on_every_target

SIZES = (np.int64, ["parts"])
EMPTY = node("SequenceEmpty", "", "none")
PREFIX = [node("Unsqueeze", "i zero", "end"), node("Slice", "x zero end", "item")]  # x[:i]
IS_EVEN = [node("Mod", "i two", "rest"), node("Equal", "rest zero", "even")]


def counted(*counts, shape=(6, 3)):
    return [{"x": random_floats(*shape), "n": np.array(count)} for count in counts]


def split_feeds(axis, *splits):
    shapes = [np.insert([2, 3], axis, sum(sizes)) for sizes in splits]
    return [{"x": random_floats(*shape), "sizes": np.int64(sizes)} for shape, sizes in zip(shapes, splits, strict=True)]


@on_every_target
def test_repeat_interleave(tenon, target):
    steps = [
        node("SequenceAt", "counts i", "count"),
        node("SequenceAt", "rows i", "row"),
        node("Concat", "count one", "shape", axis=0),
        node("Expand", "row shape", "item"),
        node("SequenceInsert", "items item", "more"),
    ]
    nodes = [
        node("Shape", "r", "length"),
        node("Squeeze", "length zero", "n"),
        node("Expand", "one length", "ones"),
        node("SplitToSequence", "r ones", "counts"),
        node("SplitToSequence", "x ones", "rows"),
        EMPTY,
        loop("n none", "all", "items:f*", "more:f*", *steps),
        node("ConcatFromSequence", "all", "y", axis=0),
    ]
    model = model_of(nodes, {"x": floats("n", 2), "r": (np.int64, ["n"])})
    repeats = [[2, 1, 3], [4], [0, 2, 0], np.arange(1500) % 4]
    assert_matches(tenon, target, model, *[{"x": random_floats(len(r), 2), "r": np.int64(r)} for r in repeats])


@on_every_target
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_parts_of_any_sizes_are_mapped_picked_and_joined(tenon, target, axis):
    soften = graph("part:f", "soft:f", node("Softmax", "part", "soft", axis=axis))
    nodes = [
        node("SplitToSequence", "x sizes", "parts", axis=axis),
        node("SequenceMap", "parts", "mapped", body=soften),
        node("ConcatFromSequence", "mapped", "y", axis=axis),
        node("SequenceAt", "mapped back", "last"),
        node("SequenceLength", "mapped", "count"),
    ]
    model = model_of(nodes, {"x": floats("a", "b", "c"), "sizes": SIZES}, "y last count", back=np.int64(-1))
    assert_matches(tenon, target, model, *split_feeds(axis, [3], [1, 4, 2], [2] * 70))


@on_every_target
@pytest.mark.parametrize("joining", [{"axis": 2}, {"axis": 1, "new_axis": 1}])
def test_parts_that_turn_out_alike_join_along_any_axis(tenon, target, joining):
    nodes = [node("SplitToSequence", "x sizes", "parts"), node("ConcatFromSequence", "parts", "y", **joining)]
    model = model_of(nodes, {"x": floats("n", 2, 3), "sizes": SIZES})
    assert_matches(tenon, target, model, *split_feeds(0, [2, 2, 2], [5]))
    if target != "interp":
        assert "must match to be joined" in tenon.refusal("model.tenon", *split_feeds(0, [2, 1]))


@on_every_target
def test_chunks_of_an_open_axis(tenon, target):
    nodes = [node("SplitToSequence", "x n", "parts"), node("SequenceAt", "parts back", "y")]
    model = model_of(nodes, {"x": floats("rows", 3), "n": COUNT}, back=np.int64(-1))
    assert_matches(tenon, target, model, *counted(1, 4, 6, 9))


@on_every_target
@pytest.mark.parametrize("start", ["split", "list"])
def test_items_are_inserted_and_erased_anywhere(tenon, target, start):
    nodes = [
        node("SplitToSequence", "x sizes" if start == "split" else "x fixed", "parts"),
        node("Neg", "x", "item"),
        node("SequenceInsert", "parts item into", "longer"),
        node("SequenceErase", "longer from", "shorter"),
        node("SequenceErase", "shorter", "popped"),
        node("SequenceInsert", "popped x", "pushed"),
        node("ConcatFromSequence", "pushed", "y", axis=0),
    ]
    inputs = {"x": floats("n", 2, 3), "sizes": SIZES, "into": COUNT, "from": COUNT}
    (feed,) = split_feeds(0, [1, 3, 2])
    places = [{"into": np.array(a), "from": np.array(b)} for a, b in [(0, 1), (3, 0), (-1, -4), (1, 3), (4, 0)]]
    assert_matches(tenon, target, model_of(nodes, inputs, fixed=feed["sizes"]), *[feed | at for at in places[:-1]])
    if target != "interp":
        assert "position 4 is out of range for a sequence of length 3" in tenon.refusal(
            "model.tenon", feed | places[-1]
        )


@on_every_target
def test_a_loop_appends_in_a_branch_and_in_an_inner_loop(tenon, target):
    inner = loop("i items", "twice", "so_far:f*", "next:f*", node("SequenceInsert", "so_far item", "next"), counter="j")
    maybe = choice("even", "more", ["twice:f*", inner], ["same:f*", node("Identity", "items", "same")])
    nodes = [
        node("SequenceConstruct", "x", "first"),
        loop("n first", "all", "items:f*", "more:f*", *PREFIX, *IS_EVEN, maybe),
        node("ConcatFromSequence", "all", "y", axis=0),
    ]
    assert_matches(tenon, target, model_of(nodes, {"x": floats("rows", 3), "n": COUNT}), *counted(0, 1, 7, 40))


@on_every_target
def test_an_item_is_made_from_the_one_before(tenon, target):
    steps = [
        node("SequenceAt", "items back", "last"),
        node("Sin", "last", "wave"),
        node("Concat", "wave x", "item", axis=1),
        node("SequenceInsert", "items item", "more"),
    ]
    nodes = [
        node("SequenceConstruct", "x", "first"),
        loop("n first", "all", "items:f*", "more:f*", *steps),
        node("ConcatFromSequence", "all", "y", axis=1),
    ]
    model = model_of(nodes, {"x": floats("rows", 3), "n": COUNT}, back=np.int64(-1))
    assert_matches(tenon, target, model, *counted(0, 3, 30))


@on_every_target
def test_branches_give_lists_of_different_lengths(tenon, target):
    then = ["a:f*", node("Concat", "x x", "long", axis=0), node("SequenceConstruct", "x long", "a")]
    maybe = choice("even", "more", then, ["b:f*", node("SequenceConstruct", "x", "b")])
    nodes = [
        node("SequenceConstruct", "x", "first"),
        loop("n first", "all", "items:f*", "more:f*", *IS_EVEN, maybe),
        node("ConcatFromSequence", "all", "y", axis=0),
    ]
    assert_matches(tenon, target, model_of(nodes, {"x": floats("rows", 3), "n": COUNT}), *counted(0, 1, 2))


def test_a_branch_chooses_an_output_sequence_for_a_single_run(tenon):
    two, one = (["a:f*", node("SequenceConstruct", items, "a")] for items in ["x x", "x"])
    model = model_of([choice("flag", "y", two, one)], {"x": floats(2), "flag": (np.bool_, [])})
    x = random_floats(2)
    assert_outputs_close(tenon.run(model, {"x": x, "flag": np.array(True)}, *INTERP), {"y[0]": x, "y[1]": x})
    assert "output 'y': the length of its sequence" in tenon.error("compile", "model.onnx", "-o", "model.tenon")


@pytest.mark.parametrize("kind", ["sequence", "tensor"])
def test_appending_takes_linear_time(tenon, kind):
    """Copying what is there on each of these iterations would move five terabytes."""
    steps = [node("Cast", "i", "scale", to=1), node("Mul", "x scale", "item"), *IS_EVEN]
    if kind == "sequence":
        maybe = choice(
            "even", "more", ["a:f*", node("SequenceInsert", "s item", "a")], ["b:f*", node("Identity", "s", "b")]
        )
        nodes = [
            EMPTY,
            loop("n none", "all", "s:f*", "more:f*", *steps, maybe),
            node("ConcatFromSequence", "all", "y", axis=0),
        ]
    else:
        maybe = choice(
            "even", "more", ["a:f", node("Concat", "s item", "a", axis=0)], ["b:f", node("Identity", "s", "b")]
        )
        nodes = [loop("n none", "y", "s:f", "more:f", *steps, maybe)]
    constants = {} if kind == "sequence" else {"none": np.zeros(0, np.float32)}
    tenon.call("compile", tenon.save(model_of(nodes, {"x": floats(16), "n": COUNT}, **constants)), "-o", "model.tenon")
    (feed,) = counted(560_000, shape=[16])
    want = np.outer(np.arange(0, 560_000, 2, dtype=np.float32), feed["x"]).ravel()
    assert_outputs_close(tenon.run("model.tenon", feed, timeout=60), {"y": want})


def test_the_sizes_of_parts_are_checked(tenon):
    nodes = [node("SplitToSequence", "x sizes", "parts"), node("SequenceAt", "parts n", "y")]
    model = model_of(nodes, {"x": floats("rows", 3), "sizes": SIZES, "n": COUNT})
    tenon.call("compile", tenon.save(model), "-o", "model.tenon")
    for sizes, at, words in [
        ([2, 3], 0, "its parts add up to 5, but the axis has size 6"),
        ([-1, 7], 0, "a part's size is -1"),
        ([2, 4], 2, "index 2 is out of range"),
    ]:
        assert words in tenon.refusal("model.tenon", counted(at)[0] | {"sizes": np.int64(sizes)})


def test_a_split_with_two_axes_is_refused(tenon):
    model = model_of([node("SplitToSequence", "x sizes", "y")], {"x": floats(4)}, sizes=np.int64([[1, 3]]))
    assert "its split must have at most 1 axis" in tenon.refusal(model, {"x": random_floats(4)}, *INTERP)
