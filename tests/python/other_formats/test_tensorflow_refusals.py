"""What is wrong with a TensorFlow file, or beyond Tenon, gets a message that names it."""

import re
import subprocess

import numpy as np
import pytest
from graphdef import (
    constant,
    dtype,
    field,
    fields_of,
    function_name,
    library,
    node,
    payload,
    placeholder,
    stored,
    stored_cases,
    write,
)
from helpers import identity_model
from onnx import numpy_helper

import tenon as binding

CASES = stored_cases()
X = placeholder("x", [1, 4, 4, 2])
P = placeholder("p", [], "bool")
POOL = {"ksize": [1, 2, 2, 1], "strides": [1, 1, 1, 1], "padding": "SAME"}


def ints(name, values):
    return constant(name, values, "int32")


def calling(body, result):
    return X + node("y", "PartitionedCall", "x", f=function_name("f")) + library("f", body, result)


def sliced(begin, strides, **masks):
    return X + ints("b", begin) + ints("s", strides) + node("y", "StridedSlice", "x b b s", **masks)


GRAPHS = {
    "node 'y' (Relu): its attribute 'leak' is not supported": X + node("y", "Relu", "x", leak=0.5),
    "node 'y' (LeakyRelu): its attribute 'alpha' must be a float": X + node("y", "LeakyRelu", "x", alpha=1),
    "lacks the attribute 'ksize'": X + node("y", "MaxPool", "x", strides=[1] * 4, padding="SAME"),
    "'data_format' is 'NCHW_VECT_C'": X + node("y", "MaxPool", "x", data_format="NCHW_VECT_C", **POOL),
    "only 1 is supported for the batch and the channels": X
    + node("y", "MaxPool", "x", **POOL | {"ksize": [1, 1, 1, 2]}),
    "'strides' [1, 0, 1, 1] must be from 1": X + node("y", "AvgPool", "x", **POOL | {"strides": [1, 0, 1, 1]}),
    "node 'y' (AddV2): it has 1 input, but must have 2": X + node("y", "AddV2", "x"),
    "node 'y' (Relu): it reads 'z', which the graph does not have": X + node("y", "Relu", "z"),
    "there is no tensor 'x:1'": X + node("y", "Relu", "x:1"),
    "two nodes are named 'x'": X + node("x", "Relu", "x"),
    "depends on itself": X + node("a", "AddV2", "x y") + node("y", "Relu", "a"),
    "one is float32 and another int32": X + ints("n", 1) + node("y", "Mul", "x n"),
    "node 'y' (Const): a constant of float32[3] has 8 bytes, but needs 12": constant("y", [1, 2], sizes=[3]),
    "float32[1048576, 1048576] is too large": constant("y", [1], sizes=[1 << 20, 1 << 20]),
    "an input is the input 's', of type string": placeholder("s", [], "string") + node("y", "Relu", "s"),
    "'Truncate' is not supported": X + node("y", "Cast", "x", DstT=field(6, 14), Truncate=True),
    "its axes must be known when compiling": X + placeholder("a", [1], "int32") + node("y", "Sum", "x a"),
    "index 1 is out of range for an axis of size 1": sliced([1], [1], shrink_axis_mask=1),
    "its stride on axis 1 is 0": sliced([0, 0], [1, 0]),
    "more than one ellipsis": sliced([0, 0], [1, 1], ellipsis_mask=3),
    "it indexes 5 axes": sliced([0] * 5, [1] * 5),
    "reaches to 5 on an axis of size 4": X
    + ints("b", [0, 3, 0, 0])
    + ints("s", [1, 2, 1, 1])
    + node("y", "Slice", "x b s"),
    "can mirror only 3": X
    + ints("a", [[0, 0], [4, 0], [0, 0], [0, 0]])
    + node("y", "MirrorPad", "x a", mode="REFLECT"),
    "4 does not divide into blocks of 3": X
    + ints("b", [3])
    + ints("a", [[0, 0]])
    + node("y", "SpaceToBatchND", "x b a"),
    "'y' is inside a loop or a branch": X + P + node("s", "Switch", "x p") + node("y", "Relu", "s:1"),
    "come from different branches": X + P + node("s", "Switch", "x p") + node("y", "AddV2", "s s:1"),
    "not the sides of one condition": X + P + node("s", "Switch", "x p") + node("y", "Merge", "s x"),
    "belongs in a loop": X + node("y", "Exit", "x"),
    "has no condition": X + node("e", "Enter", "x", frame_name="loop") + node("y", "Exit", "e"),
    "it calls 'g', which is not in the graph's library": X + node("y", "PartitionedCall", "x", f=function_name("g")),
    "its functions are recursive": calling(node("again", "f", "x", number=3), "again:y:0"),
    "it reads 'k:third:0'": calling(node("k", "TopK", "x", number=3, k=1), "k:third:0"),
    "unsupported operator: Svd (node 'inner')": calling(node("inner", "Svd", "x", number=3), "inner:s:0"),
    "unsupported operators: Qr (node 'a' and 1 more), Lu (node 'y')": (
        X + node("a", "Qr", "x") + node("b", "Qr", "a") + node("y", "Lu", "b") + node("unread", "Svd", "x")
    ),
}


@pytest.mark.parametrize("message", GRAPHS)
def test_a_faulty_graph(tenon, message):
    assert message in tenon.error("compile", write(tenon, GRAPHS[message]), "--outputs", "y", "-o", "out.tenon")
    assert not (tenon.folder / "out.tenon").exists()


def test_names_that_the_graph_lacks(tenon):
    model = write(tenon, X, node("y", "Relu", "x"))
    assert "no tensor named 'z' to return" in tenon.error("compile", model, "-o", "out.tenon", "--outputs", "z")
    for name in "z", "y:1":
        assert f"no input or tensor named '{name}'" in tenon.error("compile", model, "-o", "o", "--shape", f"{name}=1")


def test_a_placeholder_with_no_shape_needs_one(tenon):
    model = write(tenon, node("x", "Placeholder", dtype=dtype("float32")), node("y", "Relu", "x"))
    assert "input 'x': the model does not say how many axes" in tenon.error("compile", model, "-o", "out.tenon")


def test_a_branch_is_only_refused_if_it_may_be_taken():
    model, runs = CASES["training_branch-switches"]
    with pytest.raises(binding.Error, match="unsupported operator: RandomShuffle"):
        binding.compile(model, "interp", examples=runs[0]["in"] | {"is_training": np.array(False)})


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("gathering", {"in1": [[0, -1], [0, 0]]}, "index -1 is negative"),
        ("gathering", {"in1": [[0, 4], [0, 0]]}, "index 4 is out of range"),
        ("integers", {"in1": [1, 0, 1, 1]}, "divides an integer by zero"),
        ("cropping", {"in2": [0, 2, 0]}, "a box is in picture 2, but the last is 1"),
        ("slices_at_run_time", {"in1": 4}, "index 4 is out of range for an axis of size 4"),
        ("arrays-switches", {"in1": 4}, "index 4 is out of range for a list whose last is 3"),
        ("arrays-functions", {"in1": 4}, "index 4 is out of range for a list whose last is 3"),
        ("branch_for_other_shapes-switches", {"in0": [1, 2, 3]}, "take a branch that cannot run"),
    ],
)
def test_values_that_tensorflow_refuses_too(name, changes, message):
    model, runs = CASES[name]
    inputs = runs[0]["in"] | {key: np.array(value, runs[0]["in"][key].dtype) for key, value in changes.items()}
    compiled = binding.compile(model, "interp", examples=inputs)
    with pytest.raises(binding.Error, match=message):
        compiled.run(inputs)


def test_elements_of_two_sizes_cannot_be_stacked():
    nodes = [ints("n", 2), node("list", "TensorArrayV3", "n", dtype=dtype("float32")), ints("both", [0, 1])]
    for i, flow in enumerate(["list:1", "write0"]):
        nodes += [
            placeholder(f"x{i}", [-1]),
            ints(f"i{i}", i),
            node(f"write{i}", "TensorArrayWriteV3", f"list i{i} x{i} {flow}"),
        ]
    model = binding.compile(b"".join(nodes) + node("y", "TensorArrayGatherV3", "list both write1"), "interp")
    assert model.run({"x0": np.float32([1]), "x1": np.float32([2])})["y"].tolist() == [[1], [2]]
    with pytest.raises(binding.Error, match="must agree, but have sizes 1 and 2"):
        model.run({"x0": np.float32([1]), "x1": np.float32([2, 3])})


@pytest.fixture
def unfrozen(tmp_path):
    for name, data in stored("unfrozen").items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data.tobytes())
    return tmp_path


SAVED = r"SavedModel.*freeze it.*convert_variables_to_constants_v2"
CHECKPOINT = r"part of a TensorFlow checkpoint.*freeze it.*convert_variables_to_constants\("


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("saved", SAVED),
        ("saved/saved_model.pb", SAVED),
        ("training", CHECKPOINT),
        ("training/checkpoint", CHECKPOINT),
        ("training/model.ckpt.meta", CHECKPOINT),
        ("training/model.ckpt.index", CHECKPOINT),
        ("training/model.ckpt.data-00000-of-00001", CHECKPOINT),
        ("graph.pb", r"not frozen: 'scale' is a variable.*freeze it"),
        ("graph.pbtxt", r"in text form.*text_format\.Parse"),
        ("saved/variables", "it is a folder"),
    ],
)
def test_a_model_that_is_not_frozen(tenon, unfrozen, path, message):
    assert re.search(message, tenon.error("run", unfrozen / path, "--outputs", "y"))


def test_onnx_files_are_left_to_onnx(tenon):
    model = identity_model(np.float32, [1])
    model.producer_name, model.ir_version = "\n\x01a\x12\x01b", 1
    assert tenon.json("inspect", tenon.save(model))["format"].startswith("ONNX")
    tensor = numpy_helper.from_array(np.zeros(0, np.float32))
    tensor.ClearField("dims")
    sizes_that_spell_a_node = field(1, field(1, "\0") + field(2, "A"))
    assert "not a model" in tenon.error("inspect", write(tenon, sizes_that_spell_a_node, tensor.SerializeToString()))


def test_a_truncated_file(tenon):
    model, _ = CASES["detector-functions"]
    for size in 30, 1000, len(model) // 2:
        assert "the file is truncated" in tenon.error("inspect", write(tenon, model[:size]))


def mutated(rng, model):
    """Most changes keep the file well-formed, so that they reach the rules."""
    data = bytearray(model)
    kind = rng.integers(5)
    if kind == 0:
        data[rng.integers(len(data))] = rng.integers(256)
    elif kind == 1:
        numbers = [at for at in range(1, len(data)) if data[at - 1] in b"\x08\x18\x30\x38" and data[at] < 32]
        data[rng.choice(numbers)] = rng.choice([0, 1, 2, 3, 4, 9, 10, 19, 127])
    elif kind == 2:
        words = [at for at in range(len(data) - 3) if data[at] < 9 and data[at + 1 : at + 4] == bytes(3)] or [0]
        at = rng.choice(words)
        data[at : at + 4] = int(rng.choice([0, 1, 5, -1, -2, -(2**31), 2**31 - 1])).to_bytes(4, "little", signed=True)
    else:
        # Swaps a node's operator, or one of its inputs, for any other in the graph.
        fields = fields_of(model)
        nodes = {at: fields_of(payload(each)) for at, each in enumerate(fields) if each[0] == 0x0A}
        at, other = rng.choice(list(nodes), 2)
        tag, wanted = (0x12, 2) if kind == 3 else (0x1A, 3)
        places = [i for i, part in enumerate(nodes[at]) if part[0] == tag]
        if places:
            nodes[at][rng.choice(places)] = field(wanted, payload(nodes[other][int(kind == 3)]))
        fields[at] = field(1, b"".join(nodes[at]))
        return b"".join(fields)
    return bytes(data)


@pytest.mark.parametrize(("seed", "count"), [(0, 300), pytest.param(1, 3000, marks=pytest.mark.full)])
def test_a_mutated_graph_is_imported_or_explained(tenon, seed, count):
    rng = np.random.default_rng(seed)
    explained = 0
    for name in rng.choice(list(CASES), count):
        with tenon.start("inspect", write(tenon, mutated(rng, CASES[name][0])), errors="replace") as process:
            try:
                said = "".join(process.communicate(timeout=60))
            except subprocess.TimeoutExpired:
                process.kill()
                raise
        assert process.returncode in (0, 1), f"{name}: {said}"
        assert "internal error" not in said, name
        explained += "node '" in said
    assert explained > count / 10
