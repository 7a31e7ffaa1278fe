"""A value that its --dtype cannot hold is an error, and not an infinity or the type's largest number."""

import numpy as np
import pytest
from helpers import ROOT, make_model, node, random_floats, run_onnxruntime, save_arrays

import tenon as library

full = pytest.mark.full
LARGEST = {"float16": 65504, "float8_e4m3fn": 448, "float8_e5m2": 57344, "posit8": 2**24, ROOT / "examples/log8.c": 676}


def compile_for(model, target, **options):
    if target == "opencl" and library.availability("opencl") != "available":
        pytest.skip("needs an OpenCL device")
    return library.compile(model, target, threads=1, **options)


def squashed_sum(weight=1):
    """The last layer would hide an infinity."""
    nodes = [node("MatMul", "x w", "a", name="dense"), node("Reciprocal", "a", "y")]
    return make_model(nodes, {"x": (np.float32, ["n", 32])}, ["y"], {"w": np.full((32, 37), weight, np.float32)})


@pytest.mark.parametrize(
    ("dtype", "target"),
    [*((dtype, "interp") for dtype in LARGEST), ("float16", "cpu"), pytest.param("float16", "opencl", marks=full)],
    ids=lambda value: getattr(value, "name", value),
)
def test_an_overflow_fails_the_run_and_names_the_layer(dtype, target):
    built, x = compile_for(squashed_sum(), target, dtype=dtype), np.full((5, 32), 0.125, np.float32)
    large = x.copy()
    large[3] = LARGEST[dtype] / 8
    with pytest.raises(library.RunError, match=r"layer 'dense': a value overflows .*--keep-float"):
        built.run({"x": large})
    with pytest.raises(library.RunError, match="input 'x': a value overflows"):
        built.run({"x": 16 * large})
    np.testing.assert_allclose(built.run({"x": x})["y"], 0.25, rtol=0.1)
    assert built.run({"x": x[:0]})["y"].shape == (0, 37)


def test_each_cure_works():
    x = np.full((1, 32), 4096, np.float32)
    for options, want in ({"dtype": "bfloat16"}, 2**-17), ({"keep_float": "dense"}, 2**-17), ({"max_error": 0}, 0):
        built = compile_for(squashed_sum(), "interp", **{"dtype": "float16"} | options)
        assert (built.run({"x": x})["y"] == want).all()


def test_an_overflow_in_a_branch():
    x = np.float32([300, 1])
    square, same = (
        make_model([node(op, inputs, "z", name=op)], {}, {"z": x}).graph
        for op, inputs in (("Mul", "x x"), ("Neg", "x"))
    )
    nodes = [node("If", "go", "y", then_branch=square, else_branch=same)]
    built = compile_for(make_model(nodes, {"x": x, "go": (bool, [])}, {"y": x}), "interp", dtype="float16")
    assert built.run({"x": x, "go": np.array(False)})["y"].tolist() == [-300, -1]
    with pytest.raises(library.RunError, match="overflows float16"):
        built.run({"x": x, "go": np.array(True)})


@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn", "posit8"])
@pytest.mark.parametrize("masked", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_a_mask_is_no_overflow(dtype, masked):
    inputs = {"x": np.float32([1, 1, 2]), "mask": np.float32([0, 0, masked])}
    model = make_model([node("Add", "x mask", "a"), node("Softmax", "a", "y")], inputs, ["y"])
    assert compile_for(model, "interp", dtype=dtype).run(inputs)["y"].tolist() == [0.5, 0.5, 0]


def test_a_large_constant_stays_exact():
    x = {"x": np.float32([2**-6, 2**-5])}
    model = make_model([node("Mul", "x gain", "y")], x, ["y"], {"gain": np.float32([4096, 1024])})
    got = compile_for(model, "interp", dtype="float8_e4m3fn").run(x)["y"]
    np.testing.assert_array_equal(got, run_onnxruntime(model, x)["y"])


@pytest.mark.parametrize(("weight", "words"), [(1000, "reach 1000, which overflows"), (1e-4, "off by 100%")])
def test_weights_that_the_type_cannot_hold_are_refused(tenon, weight, words):
    inputs, options = {"x": random_floats(1, 32) / 100}, ["--dtype", "float8_e4m3fn", "--target", "interp"]
    message = tenon.refusal(squashed_sum(weight), inputs, *options)
    assert "layer 'dense': its weights" in message
    assert words in message
    tenon.run(squashed_sum(weight), inputs, *options, "--max-error", 0)


def test_compare_measures_an_overflow(tenon):
    samples = save_arrays(tenon.folder / "s.npz", {"x": np.full((2, 32), 4096, np.float32)})
    report = tenon.json(
        "compare", tenon.save(squashed_sum()), "-i", samples, "--dtype", "float16", "--target", "interp"
    )
    assert report["types"][1]["error"] == 1
