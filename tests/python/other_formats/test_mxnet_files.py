"""MXNet's two files in all their forms, the names of tensors, and what is said when either is wrong."""

import base64
import copy
import json
import random
import struct

import numpy as np
import pytest
from helpers import assert_outputs_close, assert_runs_or_is_refused, random_floats
from mxnet_files import load_cases, make_symbol, params_bytes, unpack_all, write_model
from PIL import Image

INTERP = ["--target", "interp"]
X = {"data": random_floats(2, 3)}
WEIGHTS = {"fc_weight": random_floats(4, 3, seed=1), "fc_bias": random_floats(4, seed=2)}
HIDDEN = X["data"] @ WEIGHTS["fc_weight"].T + WEIGHTS["fc_bias"]
DENSE = ("fc", "FullyConnected", "data fc_weight fc_bias", {"num_hidden": 4})
RELU = ("act", "Activation", "fc", {"act_type": "relu"})


def dense_symbol(*more, **options):
    return make_symbol(DENSE, *(more or [RELU]), **options)


def check_dense(tenon, model, *options):
    assert_outputs_close(tenon.run(model, X, *INTERP, *options), {"act_output": np.maximum(HIDDEN, 0)})


def refusal(tenon, symbol, params=WEIGHTS, inputs=X, *options):
    return tenon.refusal(write_model(tenon.folder, symbol, params), inputs, *INTERP, *options)


# ---- The symbol file


@pytest.mark.parametrize("key", ["param", "attr", "attrs"])
def test_each_spelling_of_attributes(tenon, key):
    symbol = dense_symbol()
    for node in symbol["nodes"]:
        node[key] = node.pop("attrs", {}) | {"ctx_group": "gpu0", "weight_lr_mult": "2", "__profiler_scope__": "net:"}
        if key == "param":
            node |= {"attr": {"author": "me"}, "inputs": [entry[:2] for entry in node["inputs"]]}
    check_dense(tenon, write_model(tenon.folder, symbol, WEIGHTS))


def test_an_old_batch_norm_finds_its_statistics(tenon):
    symbol = make_symbol(("bn", "BatchNorm", "data bn_gamma bn_beta", {"eps": 0}))
    values = {"arg:bn_gamma": 9, "arg:bn_beta": 1, "aux:bn_moving_mean": 2, "aux:bn_moving_var": 4}
    model = write_model(tenon.folder, symbol, {name: np.full(3, v, np.float32) for name, v in values.items()})
    assert_outputs_close(tenon.run(model, X, *INTERP), {"bn_output": (X["data"] - 2) / 2 + 1})


@pytest.mark.parametrize(("version", "want"), [(904, [5]), (905, [2, 2])])
def test_an_old_argmax_of_axis_minus_one_is_over_everything(tenon, version, want):
    symbol = make_symbol(("top", "argmax", "data", {"axis": -1})) | {"attrs": {"mxnet_version": ["int", version]}}
    got = tenon.run(write_model(tenon.folder, symbol), {"data": np.float32([[0, 1, 2], [3, 4, 5]])}, *INTERP)
    assert got["top_output"].tolist() == want


@pytest.mark.parametrize("shape", ["(3, 2)", "[3,2]", "(3L, 2L)", " ( 3 , -1, ) "])
def test_each_way_that_a_list_is_printed(tenon, shape):
    model = write_model(tenon.folder, make_symbol(("y", "Reshape", "data", {"shape": shape})))
    assert_outputs_close(tenon.run(model, X, *INTERP), {"y_output": X["data"].reshape(3, 2)})


def test_a_file_that_an_editor_saved(tenon):
    model = write_model(tenon.folder, {}, WEIGHTS)
    model.write_text(json.dumps(dense_symbol(), sort_keys=True, indent="\t"), "utf-8-sig", newline="\r\n")
    check_dense(tenon, model)


def test_a_long_chain_does_not_overflow_the_stack(tenon):
    layers = [(f"n{i + 1}", "_copy", f"n{i}", {}) for i in range(30000)]
    model = write_model(tenon.folder, make_symbol(*layers))
    assert_outputs_close(tenon.run(model, {"n0": X["data"]}, *INTERP), {"n30000_output": X["data"]})


def test_channels_last_convolution(tenon):
    """MXNet has this only on GPUs."""
    x, w = random_floats(1, 3, 4, 2), random_floats(5, 3, 3, 2, seed=1)
    attributes = {"kernel": (3, 3), "num_filter": 5, "no_bias": True, "layout": "NHWC"}
    model = write_model(tenon.folder, make_symbol(("conv", "Convolution", "data w", attributes)), {"w": w})
    want = np.einsum("nyxchw,ohwc->nyxo", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2)), w)
    assert_outputs_close(tenon.run(model, {"data": x}, *INTERP), {"conv_output": want})


# ---- The weights


@pytest.mark.parametrize("layout", range(4))
@pytest.mark.parametrize("prefix", ["", "arg:"])
def test_each_layout_of_an_array(tenon, layout, prefix):
    arrays = {"unused": np.int8([1, 2, 3])} | {prefix + name: array for name, array in WEIGHTS.items()}
    check_dense(tenon, write_model(tenon.folder, dense_symbol(), params_bytes(arrays, layout)))


@pytest.mark.parametrize("name", ["model.params", "model-0012.params"])
def test_weights_are_found_beside_the_symbol(tenon, name):
    (tenon.folder / name).write_bytes(params_bytes(WEIGHTS))
    (tenon.folder / "model-large-0000.params").write_bytes(b"another model's")
    check_dense(tenon, write_model(tenon.folder, dense_symbol()))


def test_several_checkpoints_need_a_choice(tenon):
    (tenon.folder / "model-0007.params").write_bytes(params_bytes(WEIGHTS))
    message = refusal(tenon, dense_symbol(), {name: -array for name, array in WEIGHTS.items()})
    assert '2 checkpoints beside the symbol file, from "model-0000.params" to "model-0007.params"' in message
    check_dense(tenon, "model-symbol.json", "--params", "model-0007.params")


def test_new_weights_are_not_hidden_by_the_cache(tenon):
    for sign in 1, -1:
        model = write_model(tenon.folder, make_symbol(DENSE), {name: sign * w for name, w in WEIGHTS.items()})
        assert_outputs_close(tenon.run(model, X), {"fc_output": sign * HIDDEN})


def test_missing_weights_are_named(tenon):
    message = refusal(tenon, dense_symbol(), None)
    assert "'fc_weight' and 1 more are missing" in message
    assert '"model-0000.params"' in message
    assert "--params" in message
    assert "the weight 'fc_bias' is not in" in refusal(tenon, dense_symbol(), {"fc_weight": WEIGHTS["fc_weight"]})
    assert "nowhere.params" in refusal(tenon, dense_symbol(), WEIGHTS, X, "--params", "nowhere.params")


def test_a_weight_can_be_given_as_an_input(tenon):
    model = write_model(tenon.folder, make_symbol(DENSE), {"fc_weight": WEIGHTS["fc_weight"]})
    assert_outputs_close(tenon.run(model, X | {"fc_bias": WEIGHTS["fc_bias"]}, *INTERP), {"fc_output": HIDDEN})


def patched(offset, layout, *values):
    data = bytearray(params_bytes(WEIGHTS))
    struct.pack_into(layout, data, offset, *values)
    return bytes(data)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        (b"", "the file is empty"),
        (b"<html>", "not an MXNet .params file"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"PK\x03\x04" + bytes(30), "zip archive"),
        (params_bytes(WEIGHTS)[:80], "array 1 of 2: the file ends too soon"),
        (params_bytes(WEIGHTS)[:-3], "the file ends too soon"),
        (params_bytes(WEIGHTS)[:-40] + bytes(8), "its arrays have no names"),
        (patched(16, "<Q", 2**63), "array 3 of 9223372036854775808"),
        (patched(28, "<i", 7), "its kind of storage is unknown"),
        (patched(32, "<i", 2**20), "it has 1048576 axes"),
        (patched(36, "<qq", 2**31 - 1, 2**31 - 1), "float32[2147483647, 2147483647] is too large"),
        (patched(36, "<q", -4), "it has the shape [-4, 3]"),
        (patched(60, "<i", 99), "its type is number 99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_weights(tenon, params, words):
    message = refusal(tenon, dense_symbol(), params)
    assert "model-0000.params" in message
    assert words in message


def test_the_weights_are_not_the_model(tenon):
    write_model(tenon.folder, dense_symbol(), WEIGHTS)
    assert "give the -symbol.json file" in tenon.error("inspect", "model-0000.params")


# ---- Inputs, outputs and cuts


def test_a_label_is_not_an_input(tenon):
    model = write_model(tenon.folder, dense_symbol(("out", "LinearRegressionOutput", "fc out_label", {})), WEIGHTS)
    report = tenon.json("inspect", model, "--shape", "data=2x3")
    assert [port["name"] for port in report["inputs"]] == ["data"]
    assert (report["format"], report["parameters"], report["flops"]) == ("MXNet 1.9.1", 16, 48)
    assert_outputs_close(tenon.run(model, X | {"out_label": HIDDEN}, *INTERP), {"out_output": HIDDEN})


def test_a_picture_is_laid_out_as_the_first_convolution_needs(tenon):
    symbol = make_symbol(
        ("scaled", "_div_scalar", "data", {"scalar": 2}),
        ("planes", "transpose", "scaled", {"axes": (0, 3, 1, 2)}),
        ("conv", "Convolution", "planes w", {"kernel": (1, 1), "num_filter": 1, "no_bias": True}),
    )
    symbol["nodes"][0]["attrs"] = {"__shape__": "(16, 480, 480, 1)"}
    model = write_model(tenon.folder, symbol, {"w": np.ones((1, 1, 1, 1), np.float32)})
    pixels = np.arange(6, dtype=np.uint8).reshape(2, 3)
    Image.fromarray(pixels).save(tenon.folder / "in.png")
    want = {"conv_output": pixels[None, None].astype(np.float32) / 2}
    assert_outputs_close(tenon.run(model, None, "-i", "in.png", *INTERP), want)


def test_an_input_of_unknown_rank_must_be_pinned(tenon):
    message = tenon.error("compile", write_model(tenon.folder, dense_symbol(), WEIGHTS), "-o", "model.tenon")
    assert "input 'data'" in message
    assert "--shape" in message


def test_inner_tensors_as_outputs(tenon):
    model = write_model(tenon.folder, dense_symbol(("half", "SliceChannel", "fc", {"num_outputs": 2})), WEIGHTS)
    want = {"half_output1": HIDDEN[:, 2:], "fc": HIDDEN, "fc_output": HIDDEN, "fc_bias": WEIGHTS["fc_bias"]}
    assert_outputs_close(tenon.run(model, X, "--outputs", ",".join(want), *INTERP), want)
    assert "no tensor named 'fc_out'" in tenon.refusal(model, X, "--outputs", "fc_out")
    assert "'half' (SliceChannel) has only 2 outputs" in tenon.refusal(model, X, "--outputs", "half_output2")


def test_unsupported_operators_are_listed_at_once_and_can_be_cut_off(tenon):
    symbol = make_symbol(
        ("noise", "_shuffle", "raw", {}),
        ("data", "Custom", "noise", {"op_type": "mine"}),
        DENSE,
        RELU,
        ("loss", "CTCLoss", "act label", {}),
    )
    message = refusal(tenon, symbol, WEIGHTS, {"raw": X["data"], "label": X["data"]})
    assert "_shuffle (node 'noise'), Custom (node 'data'), CTCLoss (node 'loss')" in message
    got = tenon.run("model-symbol.json", {"data_output": X["data"]}, "--outputs", "act_output", *INTERP)
    assert_outputs_close(got, {"act_output": np.maximum(HIDDEN, 0)})


def test_nodes_may_share_a_name(tenon):
    symbol = make_symbol(*[(name, "_plus_scalar", of, {"scalar": 1}) for of, name in ["xa", "ab", "bc", "cd"]])
    for node, name in zip(symbol["nodes"][1:], ["inner", "inner", "fwd", "fwd"], strict=True):
        node["name"] = name
    model, x = write_model(tenon.folder, symbol | {"heads": [[3, 0, 0], [4, 0, 0]]}), X["data"]
    assert_outputs_close(tenon.run(model, {"x": x}, *INTERP), {"fwd_output": x + 3, "fwd_output_1": x + 4})
    assert "2 tensors are named 'inner_output'" in tenon.refusal(model, {"x": x}, "--outputs", "inner_output")


# ---- Mistakes in the graph


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("softmax", "fc", {"mask": "True"}, "the attribute mask=True, which Tenon does not implement"),
        ("Activation", "fc", {}, "lacks the attribute 'act_type'"),
        ("Activation", "fc", {"act_type": "swish"}, "'act_type' is 'swish', but must be one of: relu,"),
        ("Activation", "fc fc", {"act_type": "relu"}, "it has 2 inputs, but must have 1"),
        ("Reshape", "fc", {"shape": "(2, x)"}, "'shape' is '(2, x)', but must be numeric"),
        ("Reshape", "fc", {"shape": "(2, 4"}, "must be numeric"),
        ("Reshape", "fc", {"shape": "(2.5,)"}, "must be whole"),
        ("Reshape", "fc", {"shape": (0, 0, 0)}, "more axes than its input's 2"),
        ("Reshape", "fc", {"shape": (3, -1)}, "8 elements"),
        ("sum", "fc", {"keepdims": "maybe"}, "must be True or False"),
        ("slice_axis", "fc", {"axis": 1, "begin": 0, "end": 5}, "reads up to 5 on an axis of size 4"),
        ("elemwise_add", "fc fc_bias", {}, "must have one shape, but one is [2, 4] and another [4]"),
        ("FullyConnected", "fc fc_weight fc_bias", {"num_hidden": 4}, "4 features, but its weights are for 3"),
        ("FullyConnected", "data fc_weight", {"num_hidden": 4}, "2 inputs, but its attributes call for 3"),
        ("Dropout", "fc", {"mode": "always", "p": 2}, "must be from 0 to 1"),
        ("_contrib_box_nms", "fc", {}, "coord_start needs rows of 6 numbers, but they have 4"),
        ("_foreach", "fc", {"in_data_locs": (0,)}, "lacks one of its subgraphs"),
    ],
)
def test_a_bad_node_is_named(tenon, op, inputs, attributes, words):
    message = refusal(tenon, dense_symbol(("last", op, inputs, attributes)))
    assert f"node 'last' ({op}): " in message
    assert words in message


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"inputs": [[4, 0, 0]]}, "node 'act': one of its \"inputs\" is node 4, but only 4 come before"),
        ({"inputs": [[-1, 0]]}, "is not [node, output]"),
        ({"inputs": [[0, 1]]}, "output 1 of the variable 'data'"),
        ({"inputs": [[3, 1]]}, "node 'fc' (FullyConnected) has only 1 output"),
        ({"inputs": None}, 'no list of "inputs"'),
        ({"op": 3}, 'node 4: it has no "op"'),
        ({"attrs": {"act_type": 1}}, "'act_type' is not a string"),
    ],
)
def test_a_damaged_node(tenon, change, words):
    symbol = dense_symbol()
    symbol["nodes"][-1] |= change
    assert words in refusal(tenon, symbol)


def test_broken_json(tenon):
    model = write_model(tenon.folder, dense_symbol(), WEIGHTS)
    lines = model.read_text().splitlines()
    for text, line in ("\n".join(lines[:9]), 9), ("\n".join([*lines[:4], "<<<<<<<", *lines[4:]]), 5):
        model.write_text(text)
        assert f"broken or cut short on line {line};" in tenon.error("inspect", model)
    model.write_text('{"nodes": ' + "[" * 100000)
    assert "broken or cut short" in tenon.error("inspect", model)


ODD_VALUES = ["0", "1", "-1", "2", "-5", "7", "None", "()", "(0, 0)", "(-1, 9)", "(1, 2, 3)", "True", "nan", "1e99", ""]


def mutate(rng, case):
    """Changes an attribute, an edge, an operator, an input's shape or the weights' bytes."""
    symbol, inputs = copy.deepcopy(case["symbol"]), unpack_all(case["inputs"])
    params = bytearray(base64.b64decode(case["params"] or ""))
    node = rng.choice([node for node in symbol["nodes"] if node["op"] != "null"])
    kind = rng.choice(["attribute", "attribute", "edge", "operator", "shape", "weights"])
    if kind == "attribute" and node.get("attrs"):
        node["attrs"][rng.choice(list(node["attrs"]))] = rng.choice(ODD_VALUES)
    elif kind == "edge":
        node["inputs"] = rng.choices([*node["inputs"], [0, 0]], k=rng.randrange(5))
    elif kind == "weights" and params:
        params[rng.randrange(min(len(params), 140))] = rng.choice([0, 1, 2, 127, 255])
    elif kind == "shape" and inputs:
        name = rng.choice(list(inputs))
        shape = [rng.choice([size, size, 0, 1, 3]) for size in (*inputs[name].shape, 1)][: rng.randrange(6)]
        inputs[name] = np.ones(shape, rng.choice([inputs[name].dtype, np.int32, np.bool_]))
    else:
        node["op"] = rng.choice(["Convolution", "Pooling", "RNN", "Reshape", "_cond", "_contrib_box_nms", "take"])
    return symbol, bytes(params), inputs


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 12))])
def test_mutations_run_or_are_refused(tenon, seed):
    rng, cases = random.Random(seed), list(load_cases()["operators"].values())
    outcomes = set()
    for _ in range(250):
        symbol, params, inputs = mutate(rng, rng.choice(cases))
        model = write_model(tenon.folder, symbol, params or params_bytes({}))
        story = symbol["nodes"], [(array.dtype, array.shape) for array in inputs.values()]
        outcomes.add(assert_runs_or_is_refused(tenon, model, inputs, story=story))
    assert outcomes == {True, False}
