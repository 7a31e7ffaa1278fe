"""A tensor expression stands for an operator of a model, in each format."""

import runpy

import graphdef
import numpy as np
import pytest
import tflite_writer
from flatbuffers import flexbuffers
from helpers import ROOT, assert_outputs_close, make_model, node, random_floats
from mxnet_files import make_symbol, write_model

import tenon as library
from tenon import te

X = random_floats(2, 3)


def split_scale(**options):
    """The positive part times `alpha`, and the negative part."""
    x = te.placeholder(None)
    return te.function([x], {"up": te.max(x, 0) * te.attribute("alpha", 1.0), "down": te.min(x, 0)}, **options)


def run(model, name="Split2", function=None, **options):
    compiled = library.compile(model, "interp", operators={name: function or split_scale()}, **options)
    return list(compiled.run({"x": X}).values())


def assert_split(outputs, alpha):
    np.testing.assert_array_equal(outputs, [X.clip(0) * np.float32(alpha), X.clip(None, 0)])


def onnx_model(op="Split2", inputs="x", **attributes):
    return make_model([node(op, inputs, "a b", domain="my", name="mine", **attributes)], {"x": X}, {"a": X, "b": X})


@pytest.mark.parametrize("name", ["Split2", "my.Split2", "my::Split2"])
def test_onnx(name):
    assert_split(run(onnx_model(alpha=2.5), name), 2.5)
    assert_split(run(onnx_model(alpha=3), name), 3)
    assert_split(run(onnx_model(), name), 1)


def test_tflite():
    def model(**options):
        graph = tflite_writer.Model()
        x = graph.input(X, name="x")
        graph.op("Split2", x, to=[x, x], **options)
        return graph.bytes()

    assert_split(run(model(alpha=2.5)), 2.5)
    assert_split(run(model(alpha=2, beta=True), function=split_scale(ignored=["beta"])), 2)
    with pytest.raises(library.UnsupportedError, match="option 'beta', which the function does not read"):
        run(model(beta=1))


def test_tflite_options_as_flexbuffers_own_library_writes_them(monkeypatch):
    builder = flexbuffers.Builder()
    with builder.Map():
        builder.String("mode", "on")
        builder.VectorFromElements("mixed", [1, 2.5])
        builder.TypedVectorFromElements("typed", [3, 70000])
        builder.FixedTypedVectorFromElements("fixed", [0.5, 4.0, 8.0])
        builder.IndirectFloat("far", 0.25)
        builder.Null("absent")
    options = np.frombuffer(builder.Finish(), np.uint8)
    numbers = [te.attribute(name, [0.0, 0.0])[1] for name in ("mixed", "typed", "fixed")]
    numbers += [te.attribute("far", 0.0), te.attribute("absent", 7.0), te.attribute("mode", "off") == "on"]
    x = te.placeholder(None)
    function = te.function([x], [te.concat([te.broadcast_to(each.astype("float32"), 1) for each in numbers])])

    def run_with(data):
        monkeypatch.setattr(tflite_writer, "flexbuffer", lambda _: data.tobytes())
        graph = tflite_writer.Model()
        graph.op("Options", graph.input(X, name="x"))
        return run(graph.bytes(), "Options", function)[0].tolist()

    assert run_with(options) == [2.5, 70000, 4, 0.25, 7, 1]
    messages = []
    for at in range(len(options)):
        try:
            run_with(np.where(np.arange(len(options)) == at, 255, options))
        except library.Error as error:
            messages.append(str(error))
    assert any("damaged" in message for message in messages)
    assert not any("internal error" in message for message in messages)


def test_a_tflite_builtins_options_are_not_dropped():
    graph = tflite_writer.Model()
    x = graph.input(X, name="x")
    graph.op("ADD", x, x, activation=1)
    a, b = te.placeholder(None), te.placeholder(None)
    with pytest.raises(library.UnsupportedError, match="option 'fused_activation_function'"):
        run(graph.bytes(), "ADD", te.function([a, b], [a + b]))
    y = te.select(te.attribute("fused_activation_function", 0) == 1, te.max(a + b, 0), a + b)
    np.testing.assert_array_equal(run(graph.bytes(), "ADD", te.function([a, b], [y])), [2 * X.clip(0)])


def test_tensorflow():
    custom = graphdef.node("s", "Split2", "x", alpha=2.5, T=graphdef.dtype("float32"))
    assert_split(run(graphdef.placeholder("x", X.shape) + custom), 2.5)


def test_a_tensorflow_function_picks_an_output_by_its_name():
    def model(name):
        body = graphdef.node("s", "Split2", "x", number=3)
        call = graphdef.node("y", "f", "x")
        return graphdef.placeholder("x", X.shape) + call + graphdef.library("f", body, f"s:{name}:0")

    np.testing.assert_array_equal(run(model("down")), [X.clip(None, 0)])
    with pytest.raises(library.ModelError, match="sideways"):
        run(model("sideways"))


@pytest.mark.parametrize(("op", "more"), [("Split2", {}), ("Custom", {"op_type": "Split2"})])
def test_mxnet(tmp_path, op, more):
    path = write_model(tmp_path, make_symbol(("s", op, "x", {"alpha": 2.5, **more}), heads=["s:0", "s:1"]))
    assert_split(run(path, shapes={"x": X.shape}), 2.5)


def test_sizes_and_attributes_come_from_each_node():
    x = te.placeholder(("rows", "columns"))
    repeats, mode = te.attribute("repeats", [1, 1]), te.attribute("mode", "plain")
    rows, columns = x.shape
    tiled = te.compute((rows * repeats[0], columns * repeats[1]), lambda i, j: x[i % rows, j % columns])
    y = te.compute(tiled.shape, lambda i, j: te.select(mode == "negated", -tiled[i, j], tiled[i, j]))
    nodes = [node("Repeat", "x", "a", repeats=[2, 1]), node("Repeat", "a", "y", repeats=[1, 3], mode="negated")]
    model = make_model(nodes, {"x": (np.float32, ["batch", 3])}, {"y": (np.float32, None)})
    np.testing.assert_array_equal(run(model, "Repeat", te.function([x], [y])), [-np.tile(X, (2, 3))])


def test_it_replaces_tenons_own_operator_and_enters_the_caches_key():
    model, x = make_model([node("Relu", "x", "y")], {"x": X}, ["y"]), te.placeholder(None)
    for factor in 2, 3:
        got = library.compile(model, operators={"Relu": te.function([x], [factor * x])}).run({"x": X})
        assert_outputs_close(got, {"y": factor * X})


def test_it_applies_to_every_entry_point():
    models = {"first": onnx_model(alpha=2.0), "second": onnx_model(alpha=4.0)}
    compiled = library.compile(models, "interp", operators={"Split2": split_scale()})
    assert_split(list(compiled.entry("second").run({"x": X}).values()), 4)


def doubled(shape, dtype="float32"):
    x = te.placeholder(shape, dtype, "v")
    return te.function([x], [x, x + x])


@pytest.mark.parametrize(
    ("model", "function", "message"),
    [
        (onnx_model(beta=1), split_scale, "attribute 'beta', which the function does not read"),
        (onnx_model(alpha="big"), split_scale, "attribute 'alpha' must be a float"),
        (onnx_model(inputs="x x"), split_scale, "it has 2 inputs, but the function that stands for it takes 1"),
        (onnx_model(), lambda: doubled(None, "int32"), "is float32, but the placeholder 'v' is int32"),
        (onnx_model(), lambda: doubled(6), r"has the shape \[2, 3\], but the placeholder 'v' has \[6\]"),
        (onnx_model(), lambda: doubled(("n", "n")), "has size 3, but must have size 2"),
    ],
)
def test_a_function_that_does_not_fit_the_node_is_refused(model, function, message):
    with pytest.raises(library.Error, match=rf"node 'mine' \(Split2\): .*{message}"):
        run(model, function=function())


def test_a_failed_check_names_the_node_and_the_line():
    x = te.placeholder((2, 3), name="v")
    y = te.compute(3, lambda i: x[0, (100 * x[0, i]).astype("int32")])
    with pytest.raises(library.RunError, match=r"node 'mine' \(Split2\): .*test_user_operators.py:\d+: axis 1 of 'v'"):
        run(onnx_model(), function=te.function([x], {"a": y, "b": y}))


def test_the_command(tenon):
    model, inputs = onnx_model(alpha=2.5), {"x": X}
    assert "--operator NAME=FILE" in tenon.refusal(model, inputs)
    split_scale().save(tenon.folder / "split.te")
    given = "--operator", "my.Split2=split.te"
    assert_split(list(tenon.run(model, inputs, *given, "--target", "interp").values()), 2.5)
    assert_split(run(model, function=tenon.folder / "split.te"), 2.5)
    assert "will not overwrite" in tenon.error("compile", "model.onnx", *given, "-o", "split.te")
    assert "takes NAME=FILE" in tenon.refusal(model, inputs, "--operator", "split.te", status=2)
    assert "not a saved tensor expression" in tenon.refusal(model, inputs, "--operator", "Split2=model.onnx")
    assert "No such file" in tenon.refusal(model, inputs, "--operator", "Split2=missing.te")


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples/te/missing_operator.py", run_name="__main__")
    without, with_it = capsys.readouterr().out.splitlines()
    assert "unsupported operator: audio.Snake" in without
    assert float(with_it.split()[-1]) < 1e-5
    assert library.inspect("snake.onnx", operators={"audio.Snake": "snake.te"}).problem is None
