"""`tenon run`: naming inputs, choosing outputs, and saving them."""

import os
import resource

import numpy as np
import pytest
from helpers import assert_outputs_close, identity_model, load_arrays, make_model, node, random_floats, save_arrays

INTERP = ("--target", "interp")
A, B = random_floats(2, 3, seed=1), random_floats(2, 3, seed=2)
AWKWARD_NAMES = ["in:0", "gpu_0/data", 'a"b */', "a=b", "a,b", "../up", "x.npy", "%n%s", "größe\\", "\x1b[2J\n", "\x9b"]


@pytest.fixture
def model(tenon):
    """result = relu(left - right), and negated = -left. Each input also has a .npy file."""
    nodes = [node("Sub", "left right", "gap"), node("Relu", "gap", "result"), node("Neg", "left", "negated")]
    for name, array in {"a": A, "b": B}.items():
        np.save(tenon.folder / f"{name}.npy", array)
    return tenon.save(make_model(nodes, {"left": (np.float32, ["batch", 3]), "right": B}, ["result", "negated"]))


EXPECTED = {"result": np.maximum(A - B, 0), "negated": -A}


@pytest.mark.parametrize("options", [(), ("-O0",), ("-O", 0, *INTERP), ("--threads", 3), ("--no-cache",)])
def test_outputs_are_saved_in_the_models_order(tenon, model, options):
    assert_outputs_close(tenon.run(model, {"right": B, "left": A}, *options), EXPECTED)


@pytest.mark.parametrize(
    "given",
    [
        "-i left=a.npy -i right=b.npy",
        "--input=right=b.npy --input left=a.npy",
        "-i a.npy -i right=b.npy",
        "-i left.npz -i b.npy",
        "-i left=a.npy -i right=one.npz",
        "-i left=a.npy --const right=b.npy",
        "-i left=a.npy -i right=b.npy --shape left=2x3",
    ],
)
def test_ways_to_give_inputs(tenon, model, given):
    save_arrays(tenon.folder / "left.npz", {"left": A})
    save_arrays(tenon.folder / "one.npz", {"whatever": B})
    assert_outputs_close(tenon.run(model, None, *INTERP, *given.split()), EXPECTED)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("-i left=a.npy", "input 'right' (float32 [2, 3]) has no value; give it with -i right=FILE"),
        ("-i right=b.npy", "input 'left' (float32 [batch, 3]) has no value; give it with -i left=FILE"),
        ("-i a.npy", "-i NAME=a.npy; the model's inputs are 'left', 'right'"),
        ("-i left=a.npy -i rihgt=b.npy", "did you mean 'right'?"),
        ("-i lfet=a.npy -i right=b.npy", "did you mean 'left'?"),
        ("-i left=a.npy -i right=b.npy --shape lft=2x3", "did you mean 'left'?"),
        ("-i left=a.npy -i right=b.npy -i unheard_of=b.npy", "unheard_of"),
        ("-i left=a.npy -i left=b.npy", "already has a value"),
        ("-i left=a.npy --shape left=1x3", "has shape [2, 3], but --shape makes the input float32 [1, 3]"),
        ("-i left=gone.npy", 'cannot read "gone.npy": No such file'),
        ("-i left=.", "it is a folder"),
        ("-i left=a.npy -i right=b.npy --outputs reslut", "reslut"),
        ("-i left=a.npy -i right=b.npy --target quantum", "quantum"),
    ],
)
def test_bad_inputs_and_options(tenon, model, given, expected):
    assert expected in tenon.error("run", model, *INTERP, *given.split())


def test_a_missing_input_is_reported_before_compiling(tenon, model):
    assert "input 'right'" in tenon.refusal(model, {"left": A}, env={"CC": "no-such-compiler"})
    assert "input 'x' (float32 of unknown shape) has no value" in tenon.refusal(identity_model(np.float32, None))


def test_picture_options_are_not_ignored(tenon, model):
    assert "--mean only applies to pictures" in tenon.refusal(model, {"left": A, "right": B}, "--mean", 1, status=2)


def test_outputs_option_picks_and_orders(tenon, model):
    got = tenon.run(model, {"left": A, "right": B}, *INTERP, "--outputs", "negated,gap")
    assert_outputs_close(got, {"negated": -A, "gap": A - B})


def test_unused_inputs_need_no_value(tenon, model):
    assert_outputs_close(tenon.run(model, {"left": A}, *INTERP, "--outputs", "negated"), {"negated": -A})


def test_an_inner_tensor_becomes_an_input(tenon, model):
    got = tenon.run(model, {"gap": A.astype(np.float64)}, *INTERP, "--outputs", "result")
    assert_outputs_close(got, {"result": np.maximum(A, 0)})


def test_an_input_that_sets_axes(tenon):
    axes = np.int64([1])
    model = make_model([node("ReduceSum", "x axes", "y", keepdims=0)], {"x": A, "axes": axes}, {"y": A[:, 0]})
    assert_outputs_close(tenon.run(model, {"x": A, "axes": axes}, *INTERP), {"y": A.sum(1)})
    assert_outputs_close(tenon.run(model, {"x": A, "axes": axes - 1}, *INTERP), {"y": A.sum(0)})


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_are_kept(tenon, name):
    output = f"{name}'"
    model = tenon.save(make_model([node("Neg", [name], [output], name=name)], {name: A}, [output]))
    np.save(tenon.folder / "lr=0.1.npy", A)
    assert_outputs_close(tenon.run(model, {name: A}), {output: -A})
    for given in f"{name}=lr=0.1.npy", "lr=0.1.npy":
        result = tenon.json("run", model, "-i", given, "--outputs", output, "--shape", f"{name}=2x3")
        assert result["outputs"][0]["name"] == output


def test_names_cannot_drive_the_terminal(tenon):
    name = "\x1b]0;title\a\r\x9b2J"
    model = tenon.save(make_model([node("Neg", [name], [name * 2], name=name)], {name: A}, [name * 2]))
    np.save(tenon.folder / "a.npy", A)
    printed = [tenon.error("run", model, *INTERP), tenon.call("inspect", model).stdout]
    printed += [tenon.call(command, model, *INTERP, "-i", "a.npy").stdout for command in ["run", "profile", "verify"]]
    for text in printed:
        assert r"\x1b]0;title\x07\x0d\xc2\x9b2J" in text
        assert text.replace("\n", "").isprintable()
    assert "rename the tensor" in tenon.error("run", model, *INTERP, "-i", "a.npy", "-o", "out.npz")


def test_summary(tenon):
    x = np.float32([np.nan, *range(11), -np.inf])
    model = tenon.save(identity_model(np.float32, ["n"]))
    for values, text in (x[:12], "min 0, max 10, mean 5, 1 NaN"), (x[:3], "nan 0 1"):
        np.save(tenon.folder / "x.npy", values)
        printed = tenon.call("run", model, *INTERP, "-i", "x.npy").stdout
        assert printed == f"  y  float32 [{len(values)}]  {text}\n"
    np.save(tenon.folder / "x.npy", x)
    (output,) = tenon.json("run", model, *INTERP, "-i", "x.npy")["outputs"]
    expected = {"name": "y", "dtype": "float32", "shape": [13], "min": None, "max": 10, "mean": None, "nan_count": 1}
    assert output == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [("gone/out.npz", "no folder"), (".", "is a folder"), ("model.onnx", "overwrite"), ("./a.npy", "overwrite")],
)
def test_output_that_cannot_be_written(tenon, model, path, expected):
    before = {file: file.read_bytes() for file in tenon.folder.iterdir()}
    assert expected in tenon.error("run", model, "-i", "left=a.npy", "-i", "right=b.npy", "-o", path)
    assert {file: file.read_bytes() for file in tenon.folder.iterdir()} == before


def test_outputs_are_an_npz_whatever_its_name(tenon, model):
    done = tenon.call("run", model, *INTERP, "-i", "left=a.npy", "-i", "right=b.npy", "-o", "out.npy")
    assert 'warning: "out.npy" will be an .npz file' in done.stderr
    assert_outputs_close(load_arrays(tenon.folder / "out.npy"), EXPECTED)


def test_a_failed_write_keeps_the_old_file(tenon):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    x = random_floats(50_000)
    tenon.run(identity_model(np.float32, ["n"]), {"x": x[:5]}, *INTERP)
    files = sorted(os.listdir(tenon.folder))
    message = tenon.refusal("model.onnx", {"x": x}, *INTERP, "-o", "out.npz", preexec_fn=limit_file_size)
    assert 'cannot write "out.npz"' in message
    assert_outputs_close(load_arrays(tenon.folder / "out.npz"), {"y": x[:5]})
    assert sorted(os.listdir(tenon.folder)) == files


def test_a_failed_run_keeps_the_old_file(tenon):
    model = make_model([node("Gather", "table i", "y", name="look_up")], {"i": np.int64([0])}, ["y"], {"table": A})
    tenon.run(model, {"i": np.int64([1])})
    assert "look_up" in tenon.refusal(model, {"i": np.int64([2])}, "-o", "out.npz")
    assert_outputs_close(load_arrays(tenon.folder / "out.npz"), {"y": A[1:]})


def test_dump_code(tenon, model):
    for folder in "first", "second/while_cached":
        tenon.run(model, {"left": A, "right": B}, "--dump-code", folder)
        assert any("tenon_program" in file.read_text() for file in (tenon.folder / folder).glob("*.c"))
