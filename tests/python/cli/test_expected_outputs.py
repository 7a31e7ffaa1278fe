"""A sample that holds the expected outputs beside the inputs still gives the model's own answer."""

import graphdef
import numpy as np
import pytest
from helpers import assert_outputs_close, make_model, node, save_arrays
from mxnet_files import make_symbol, write_model

import tenon as library

X, WRONG = np.float32([[-1, 2, 3]]), np.float32([[7, 7, 7]])
NODES = [node("Relu", "x", "t"), node("Neg", "t", "y"), node("Add", "y y", "z")]
MODEL = make_model(NODES, {"x": X}, ["y", "z"])
ANSWER = {"y": np.float32([[0, -2, -3]]), "z": np.float32([[0, -4, -6]])}
SAMPLE = {"x": X, "y": WRONG, "z": WRONG}
INTERP = "--target", "interp"


def test_run(tenon):
    assert_outputs_close(tenon.run(MODEL, SAMPLE, *INTERP), ANSWER)
    assert_outputs_close(tenon.run(MODEL, SAMPLE, *INTERP, "--outputs", "z"), {"z": ANSWER["z"]})
    assert_outputs_close(tenon.run(MODEL, SAMPLE | {"t": WRONG}, *INTERP, "--outputs", "t"), {"t": -ANSWER["y"]})
    assert_outputs_close(tenon.run(MODEL, None, *INTERP, "--const", "in.npz", "--outputs", "t"), {"t": -ANSWER["y"]})


def test_an_artifact(tenon):
    tenon.call("compile", tenon.save(MODEL), "-O", 0, "-o", "m.tenon")
    assert_outputs_close(tenon.run("m.tenon", SAMPLE), ANSWER)


def test_verify_checks_every_layer(tenon):
    report = tenon.json("verify", tenon.save(MODEL), "-O", 0, "-i", save_arrays(tenon.folder / "in.npz", SAMPLE))
    assert [layer["name"] for layer in report["layers"]] == ["t", "y", "z"]


def test_an_output_under_its_other_name(tenon):
    model = write_model(tenon.folder, make_symbol(("y", "broadcast_mul", "data w", {})), {"arg:w": np.float32([2])})
    assert_outputs_close(tenon.run(model, {"data": X, "y": WRONG}, *INTERP), {"y_output": 2 * X})
    model = graphdef.write(tenon, graphdef.placeholder("x", [1, 3]), graphdef.node("y", "Neg", "x"))
    assert_outputs_close(tenon.run(model, {"x": X, "y:0": WRONG}, *INTERP), {"y": -X})


def test_a_part_of_the_model_still_runs(tenon):
    assert_outputs_close(tenon.run(MODEL, {"t": WRONG, "z": WRONG}, *INTERP), {"y": -WRONG, "z": -2 * WRONG})
    assert_outputs_close(tenon.run(MODEL, {"y": WRONG}, *INTERP, "--outputs", "z"), {"z": 2 * WRONG})
    np.save(tenon.folder / "t.npy", WRONG)
    assert_outputs_close(tenon.run(MODEL, {"x": X}, *INTERP, "-i", "t=t.npy"), {"y": -WRONG, "z": -2 * WRONG})


@pytest.mark.parametrize(
    ("arrays", "options", "words"),
    [
        ({"y": WRONG}, [], "it holds only outputs"),
        ({"x": X, "t": WRONG}, [], "holds both the input 'x' and the inner tensor 't'"),
        (SAMPLE, ["-i", "y=in.npz"], '"y" is an output'),
        (SAMPLE, ["--const", "y=in.npz"], '"y" is an output'),
        (SAMPLE, ["--shape", "y=1x3"], '"y" is an output'),
    ],
)
def test_what_is_ambiguous_is_refused(tenon, arrays, options, words):
    path = save_arrays(tenon.folder / "in.npz", arrays)
    assert words in tenon.error("verify", tenon.save(MODEL), "-i", path, *options)


def test_calibration_and_compare(tenon):
    x = np.random.default_rng(0).standard_normal((20, 8), np.float32)
    model = tenon.save(make_model([node("MatMul", "x w", "y")], {"x": x[:1]}, ["y"], {"w": x[:8]}))
    save_arrays(tenon.folder / "clean.npz", {"x": x})
    save_arrays(tenon.folder / "both.npz", {"x": x, "y": np.ones_like(x)})
    clean, both = (
        tenon.json("compare", model, *INTERP, "--dtype", "int8", "--calibration", path, "-i", path)
        for path in ("clean.npz", "both.npz")
    )
    assert both == clean and both["types"][1]["error"] > 0


def test_python():
    built = library.compile(MODEL, "interp", examples=SAMPLE)
    assert [port.name for port in built.inputs] == ["x"]
    assert_outputs_close(built.run({"x": X}), ANSWER)
    for options in {"constants": {"y": WRONG}}, {"shapes": {"y": (1, 3)}}:
        with pytest.raises(library.ArgumentError, match='"y" is an output'):
            library.compile(MODEL, "interp", **options)
