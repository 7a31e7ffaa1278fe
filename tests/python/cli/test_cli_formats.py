"""`tenon ops`, and the options that belong to one format."""

import numpy as np
from helpers import identity_model, make_model, node
from mxnet_files import make_symbol, params_bytes, write_model


def test_ops_lists_each_operator_once_and_in_order(tenon):
    formats = {entry["name"]: entry["operators"] for entry in tenon.json("ops")["formats"]}
    assert {"Conv", "Loop", "Resize"} <= set(formats["ONNX"])
    paragraphs = tenon.call("ops").stdout.split("\n\n")
    for (name, operators), paragraph in zip(formats.items(), paragraphs, strict=True):
        assert operators == sorted(set(operators))
        assert paragraph.split() == [name, f"({len(operators)}", "operators):", *operators]
        assert tenon.call("ops", name.lower()).stdout.splitlines() == operators
        assert tenon.json("ops", name) == {"formats": [{"name": name, "operators": operators}]}


def test_ops_agrees_with_inspect(tenon):
    like = {"x": (np.float32, [2])}
    model = make_model([node("Relu", "x", "t"), node("Frobnicate", "t", "y")], like, {"y": like["x"]})
    listed = tenon.call("ops", "onnx").stdout.splitlines()
    used = tenon.json("inspect", tenon.save(model), status=1)["operators"]
    assert {use["name"]: use["supported"] for use in used} == {name: name in listed for name in ("Frobnicate", "Relu")}


def test_params_is_only_for_mxnet(tenon):
    message = tenon.error("inspect", tenon.save(identity_model(np.float32, [2])), "--params", "w.params")
    assert "MXNet model's weights, but this model is ONNX" in message


def test_params_wins_over_the_file_beside_the_model_and_joins_the_cache_key(tenon):
    model = write_model(tenon.folder, make_symbol(("y", "broadcast_mul", "data w", {})), {"arg:w": np.float32([2])})
    (tenon.folder / "other").write_bytes(params_bytes({"arg:w": np.float32([5])}))
    for options, expected in ([], 6), (["--params", "other"], 15):
        assert tenon.run(model, {"data": np.float32([3])}, *options)["y_output"] == expected
    assert "will not overwrite" in tenon.error("compile", model, "--params", "other", "-o", "other")
    assert "will not overwrite" in tenon.error("compile", model, "--shape", "data=1", "-o", "model-0000.params")
