"""--dtype int8. Most cases run in the interpreter, which is quicker for models this small."""

import os
import pty

import numpy as np
import pytest
from helpers import labelled_set, make_model, node, random_floats, run_onnxruntime, save_arrays
from PIL import Image

import tenon as library
from boards import needs_arm_tools

INT8 = ["--dtype", "int8", "--calibration"]


def quantize(model, samples, **options):
    return library.compile(model, "interp", dtype="int8", calibration=samples, **options)


def error_of(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def dense(weights, rows="n"):
    nodes = [node("MatMul", "x w", "y", name="dense")]
    return make_model(nodes, {"x": (np.float32, [rows, len(weights)])}, ["y"], {"w": weights})


def network():
    """It has every kind of layer that works on quantized values."""
    nodes = [
        node("Conv", "x w1", "a", name="stem", pads=[1, 1, 1, 1]),
        node("BatchNormalization", "a gain shift shift gain", "b", name="norm"),
        node("Relu", "b", "c"),
        node("MaxPool", "c", "d", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "d w2 shift", "e", name="block/depthwise", group=8, pads=[1, 1, 1, 1]),
        node("Clip", "e zero six", "f"),
        node("Conv", "f w3", "g", name="block/pointwise"),
        node("Add", "g d", "h", name="skip"),
        node("Concat", "h f", "i", name="join", axis=1),
        node("GlobalAveragePool", "i", "j", name="mean"),
        node("Flatten", "j", "k"),
        node("Gemm", "k w4", "y", name="head"),
    ]
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 1, 3, 3), "w3": (8, 8, 1, 1), "w4": (16, 5), "shift": (8,)}
    constants = {name: random_floats(*shape, seed=seed) / 3 for seed, (name, shape) in enumerate(shapes.items())}
    constants |= {"gain": np.linspace(0.5, 2, 8, dtype=np.float32), "zero": np.float32(0), "six": np.float32(6)}
    return make_model(nodes, {"x": (np.float32, ["n", 3, 8, 8])}, ["y"], constants)


SAMPLES = random_floats(24, 3, 8, 8, seed=9)


def through_int8(x, over):
    low, high = min(over.min(), 0), max(over.max(), 0)
    scale = np.float32((high - low) / 255)
    zero = np.round(-low / scale)
    return (np.clip(np.rint(x / scale) + zero, 0, 255) - zero) * scale


def weights_through_int8(w):
    scales = np.abs(w).max(0) / 127
    return np.rint(w / scales) * scales


def test_the_arithmetic_is_per_channel_and_affine():
    w = random_floats(20, 6) * np.float32(10) ** np.arange(-3, 3, dtype=np.float32)
    x = random_floats(50, 20, seed=1) + 1
    got = quantize(dense(w), x, ranges="minmax", bias_correction=False).run({"x": 1.5 * x})["y"]
    want = through_int8(1.5 * x, x) @ weights_through_int8(w)
    assert np.all(np.abs(got - want) <= 1e-5 * np.abs(want).max(0))


def test_tensors_between_layers_are_quantized():
    w, x, identity = random_floats(20, 6), random_floats(50, 20, seed=1), np.eye(6, dtype=np.float32)
    nodes = [node("MatMul", "x w", "a"), node("Relu", "a", "b"), node("MatMul", "b v", "y")]
    model = make_model(nodes, {"x": x}, ["y"], {"w": w, "v": identity})
    got = quantize(model, {"x": x}, ranges="minmax", bias_correction=False).run({"x": x})["y"]
    hidden = np.maximum(x @ w, 0)
    want = through_int8(np.maximum(through_int8(x, x) @ weights_through_int8(w), 0), hidden)
    steps = (got - want) / (hidden.max() / 255)
    assert np.abs(steps).max() < 1.01  # rescaling in fixed point rounds twice
    assert np.mean(np.abs(steps) < 0.01) > 0.98


def test_the_report_gives_the_errors_that_there_are():
    model = quantize(network(), SAMPLES)
    assert [(layer.name, layer.kind) for layer in model.layers] == [
        ("stem", "conv"),
        ("block/depthwise", "conv"),
        ("block/pointwise", "conv"),
        ("skip", "add"),
        ("join", "concat"),
        ("mean", "average"),
        ("head", "matmul"),
        ("y", "output"),
    ]
    assert all(layer.dtype == "int8" and 0 < layer.error < 0.02 for layer in model.layers[:-1])
    error = error_of(model.run({"x": SAMPLES})["y"], run_onnxruntime(network(), {"x": SAMPLES})["y"])
    assert error < 0.02
    assert model.layers[-1].total_error == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize("ranges", ["mse", "percentile", "percentile:99.9"])
def test_an_outlier_is_clipped(ranges):
    w, x = random_floats(1000, 2), random_floats(1000, 1000, seed=1)
    samples = x.copy()
    samples[0, 0] = 100
    errors = [
        error_of(quantize(dense(w, 1000), samples, ranges=method, max_error=0).run({"x": x})["y"], x @ w)
        for method in (ranges, "minmax")
    ]
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize("groups", [None, 1, 2])
def test_bias_correction_restores_the_mean(groups):
    """Every small weight rounds down, and no two inputs have the same mean."""
    w = np.full((64, 4), 0.4 / 127, np.float32)
    w[0] = 1
    x = np.random.default_rng(0).random((200, 64 * (groups or 1)), np.float32)
    x *= np.linspace(0.1, 1, x.shape[1], dtype=np.float32)
    model = dense(w)
    if groups:
        x = x[..., None]
        model = make_model([node("Conv", "x w", "y", group=groups)], {"x": x}, ["y"], {"w": w.T[..., None]})
    want = run_onnxruntime(model, {"x": x})["y"]
    with_it, without = (
        quantize(model, x, bias_correction=on, max_error=0).run({"x": x})["y"] - want for on in (True, False)
    )
    assert np.abs(without.mean(0)).min() > 0.02
    assert np.abs(with_it.mean(0)).max() < 0.001


def test_named_layers_stay_float():
    model = quantize(network(), SAMPLES, keep_float=["norm", "block/*"])
    assert [(layer.dtype, layer.error) for layer in model.layers[:3]] == [("float32", 0)] * 3
    assert model.layers[0].reason == "--keep-float names it"
    assert (model.layers[-2].name, model.layers[-2].dtype) == ("head", "int8")
    with pytest.warns(UserWarning, match="nothing was quantized"):
        got = quantize(network(), SAMPLES, keep_float="*").run({"x": SAMPLES})["y"]
    assert error_of(got, run_onnxruntime(network(), {"x": SAMPLES})["y"]) < 1e-6


def test_sensitive_layers_stay_float(tenon):
    """The first layer ignores the one huge feature, which leaves the others no quantization levels."""
    x, w, v = random_floats(100, 8), random_floats(8, 8, seed=1), random_floats(8, 8, seed=2)
    x[:, 0] *= 300
    w[0] = 0
    nodes = [node("MatMul", "x w", "a", name="first"), node("MatMul", "a v", "y", name="second")]
    model = make_model(nodes, {"x": x}, ["y"], {"w": w, "v": v})
    np.save(tenon.folder / "x.npy", x)
    done = tenon.call("compile", tenon.save(model), "-o", "m.tenon", *INT8, "x.npy", "--max-error", 0)
    kind, dtype, error, _, name = done.stdout.splitlines()[1].split()
    assert (kind, dtype, name) == ("matmul", "int8", "first")
    assert float(error.rstrip("%")) > 50
    careful = quantize(model, x, max_layer_error=0.05, max_error=0)
    assert [layer.dtype for layer in careful.layers] == ["float32", "int8", "float32"]
    assert "would add an error" in careful.layers[0].reason
    assert error_of(careful.run({"x": x})["y"], x @ w @ v) < 0.02


def test_extreme_channels_do_not_overflow():
    w, x = random_floats(8, 4) * np.float32([1, 0, 1e-20, 1e-6]), random_floats(30, 8, seed=1)
    nodes = [node("Gemm", "x w b", "a"), node("MatMul", "a v", "y")]
    constants = {"w": w, "b": np.float32([0, 0, 3, -5]), "v": np.eye(4, dtype=np.float32)}
    model = make_model(nodes, {"x": x}, ["y"], constants)
    for inputs in x, 0 * x:
        got = quantize(model, inputs, max_error=0).run({"x": inputs})["y"]
        np.testing.assert_allclose(got, inputs @ w + constants["b"], atol=0.15)


def test_what_cannot_be_quantized_says_why():
    x, w = random_floats(2, 40000), random_floats(40000, 2, seed=1)
    nodes = [node("MatMul", "x w", "a", name="deep"), node("MatMul", "a a", "y", name="square")]
    with pytest.warns(UserWarning, match="nothing was quantized"):
        model = quantize(make_model(nodes, {"x": x}, ["y"], {"w": w}), x)
    assert [layer.reason for layer in model.layers[:2]] == [
        "its sums could overflow 32 bits",
        "its second operand is not constant weights",
    ]


def test_a_large_job_is_compiled_if_there_is_a_compiler(monkeypatch, tmp_path):
    model, x = dense(random_floats(200, 200), 800), random_floats(800, 200, seed=1)
    spy = tmp_path / "cc"
    spy.write_text('#!/bin/sh\ntouch "$0.ran"\nexec cc "$@"\n')
    spy.chmod(0o755)
    monkeypatch.setenv("CC", str(spy))
    compiled = quantize(model, x).layers[0]
    assert (tmp_path / "cc.ran").exists()
    monkeypatch.setenv("CC", "no-such-compiler")
    assert quantize(model, x).layers[0].error == pytest.approx(compiled.error, rel=1e-3)


def test_every_way_to_give_samples_is_the_same(tmp_path):
    model, x = dense(random_floats(6, 3), 2), random_floats(8, 6, seed=1)
    np.save(tmp_path / "x.npy", x)
    ways = [
        {"x": x},
        x.reshape(4, 2, 6),
        x.astype(np.float64),
        [{"x": x[:3]}, x[3:]],
        tmp_path / "x.npy",
        save_arrays(tmp_path / "x.npz", {"x": x}),
    ]
    assert len({quantize(model, way).layers for way in ways}) == 1


def two_inputs():
    nodes = [node("Mul", "x gain", "a"), node("MatMul", "a w", "y")]
    return make_model(nodes, {"x": (np.float32, [1, 4]), "gain": (np.float32, [])}, ["y"], {"w": random_floats(4, 4)})


ROWS = random_floats(5, 4)


def test_one_value_serves_every_run():
    once, each = ({"x": ROWS, "gain": np.full(shape, 3, np.float32)} for shape in ((), 5))
    assert quantize(two_inputs(), once).layers == quantize(two_inputs(), each).layers


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (None, "int8 needs samples"),
        (ROWS, "the model's inputs are 'x', 'gain'; give"),
        ({"x": ROWS}, "input 'gain': it has no samples"),
        ({"x": ROWS[:0], "gain": np.ones(5)}, "input 'x': it has no samples"),
        ({"x": ROWS, "gian": np.ones(5)}, 'samples for "gian"'),
        ({"x": ROWS, "gain": np.ones(4)}, "'x' has samples for 5 runs, but 'gain' for 4"),
        ({"x": ROWS.T, "gain": np.ones(4)}, r"the shape \[4, 5\], but it takes \[1, 4\]"),
        ({"x": ROWS, "gain": np.array([1, 1, np.nan, 1, 1])}, "input 'gain': sample 2 holds a NaN"),
        ({"x": ROWS, "gain": np.array(1e300)}, "cannot hold the value 1e"),
    ],
)
def test_wrong_samples(samples, expected):
    with pytest.raises(library.ArgumentError, match=expected):
        quantize(two_inputs(), samples)


@pytest.mark.parametrize(
    ("options", "status", "expected"),
    [
        ("--dtype int8", 1, "give a hundred or so with --calibration"),
        ("--calibration s.npz", 2, "add --dtype int8"),
        ("--dtype int8 --ranges mse", 2, "--ranges only applies to quantizing"),
        ("--dtype int8 --calibration s.npz --ranges percentile:5", 1, "above 50"),
        ("--dtype int8 --calibration s.npz --max-layer-error lots", 1, "such as 0.05"),
        ("--dtype int8 --calibration s.npz --max-error -1", 1, "--max-error takes a share"),
        ("--dtype int8 --calibration s.npz --keep-float stem,tail", 1, '"tail", but no layer'),
        ("--dtype int8 --calibration s.npz --scale 2", 2, "only applies to pictures"),
        ("--dtype int8 --calibration model.onnx", 1, "this is none of them"),
        ("--dtype int8 --calibration .", 1, "holds no PNG, JPEG, WebP"),
        ("--dtype int8 --calibration s.npz -o s.npz", 1, "will not overwrite"),
    ],
)
def test_wrong_calls(tenon, options, status, expected):
    save_arrays(tenon.folder / "s.npz", {"x": SAMPLES})
    assert expected in tenon.error("compile", tenon.save(network()), "-o", "m.tenon", *options.split(), status=status)
    assert not (tenon.folder / "m.tenon").exists()


def test_a_folder_of_pictures_with_a_progress_bar(tenon):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    (tenon.folder / "set/cats").mkdir(parents=True)
    (tenon.folder / "set/notes.txt").write_text("not a picture")
    for name, picture in zip(["a.png", "b.BMP", "cats/c.png", "d.png"], pixels, strict=True):
        Image.fromarray(picture).save(tenon.folder / "set" / name)
    x = ((pixels / 255 - 0.5).transpose(0, 3, 1, 2)).astype(np.float32)
    options = ["--target", "interp", *INT8]
    want = tenon.run(network(), {"x": x[:1]}, *options, save_arrays(tenon.folder / "s.npz", {"x": x}))

    screen, terminal = pty.openpty()
    pictures = ["set", "--scale", "1/255", "--mean", "0.5"]
    got = tenon.run(network(), {"x": x[:1]}, *options, *pictures, stderr=terminal)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    np.testing.assert_array_equal(got["y"], want["y"])
    assert f"calibrating [{'#' * 15}{' ' * 15}] 50%" in shown


@pytest.mark.parametrize(
    "change",
    [
        "",
        *(
            pytest.param(options, marks=pytest.mark.full)
            for options in (
                "--max-error 0.5",
                "--ranges minmax",
                "--no-bias-correction",
                "--keep-float dense",
                "--max-layer-error 1e-9",
            )
        ),
    ],
)
def test_the_cache_knows_the_samples_and_options_and_keeps_the_report(tenon, change):
    model, x = tenon.save(dense(random_floats(6, 3), 1)), random_floats(8, 6, seed=1)

    def compile_with(samples, *options):
        save_arrays(tenon.folder / "s.npz", {"x": samples})
        return tenon.json("compile", model, "-o", "m.tenon", *INT8, "s.npz", *options)

    first = compile_with(x)
    assert [layer["dtype"] for layer in first["layers"]] == ["int8", "float32"]
    assert compile_with(x) == first | {"from_cache": True}
    assert not compile_with(x if change else 2 * x, *change.split())["from_cache"]


def test_compile_measures_what_run_has_cached_and_run_then_uses_that(tenon):
    samples = save_arrays(tenon.folder / "s.npz", {"x": random_floats(8, 6, seed=1)})
    words = [tenon.save(dense(random_floats(6, 3), 1)), *INT8, samples, "--shape", "x=1x6"]
    assert tenon.call("bench", *words, "--runs", 1).stderr == ""
    assert 0 < tenon.json("compile", *words, "-o", "m.tenon")["layers"][0]["error"] < 0.05
    tenon.call("bench", *words, "--runs", 1)
    assert tenon.json("compile", *words, "-o", "m.tenon")["from_cache"]


@pytest.mark.parametrize(
    "call", ["run -i s.npz", "verify -i s.npz --target interp", "compare -i s.npz --target interp", "export -o c"]
)
def test_each_command_says_once_that_nothing_was_quantized(tenon, call):
    x = random_floats(1, 6)
    save_arrays(tenon.folder / "s.npz", {"x": x})
    words = [*call.split(), tenon.save(make_model([node("Neg", "x", "y")], {"x": x}, ["y"])), *INT8, "s.npz"]
    for _ in "compiled", "cached":
        assert tenon.call(*words).stderr.count("warning: nothing was quantized") == 1


@pytest.mark.parametrize("target", ["cpu", pytest.param("opencl", marks=pytest.mark.full)])
def test_targets_agree_with_the_interpreter_exactly(tenon, target):
    if target == "opencl" and library.availability("opencl") != "available":
        pytest.skip("needs an OpenCL device")
    inputs = save_arrays(tenon.folder / "s.npz", {"x": SAMPLES})
    report = tenon.json("verify", tenon.save(network()), "-i", inputs, "--target", target, *INT8, inputs)
    assert {layer["error"] for layer in report["layers"]} == {0}


@pytest.mark.parametrize(
    ("model", "kind", "published"),
    [
        ("onnx/mnist_cntk.onnx", "mnist", 0.994),
        pytest.param("mxnet/mnist_lenet-symbol.json", "mnist", 1, marks=pytest.mark.full),
        pytest.param("tflite/tflm_mnist_lstm_float.tflite", "mnist", 0.987, marks=pytest.mark.full),
        pytest.param("tflite/mlperf_kws_float.tflite", "kws", 0.915, marks=pytest.mark.full),
        pytest.param("onnx/kws_dscnn_tf2onnx.onnx", "kws", 0.893, marks=pytest.mark.full),
    ],
)
def test_published_models_keep_their_accuracy(tenon, shared, model, kind, published):
    x, labels = labelled_set(shared, kind)
    np.save(tenon.folder / "all.npy", x)
    np.save(tenon.folder / "some.npy", x[:100])
    allowed = {"float32": 0, "int8": 10, "float16": 3, "bfloat16": 3, "posit16": 3}  # samples in 1000
    options = ["-i", "all.npy", "--labels", labels, "--calibration", "some.npy", "--threads", 1]
    report = tenon.json("compare", shared / "models" / model, *options, "--dtype", ",".join(allowed))
    right = {row["dtype"]: round(1000 * row["accuracy"]) for row in report["types"]}
    assert right["float32"] >= round(1000 * published)
    assert [name for name, lost in allowed.items() if right[name] < right["float32"] - lost] == []


@needs_arm_tools
@pytest.mark.parametrize("dtype", ["int8", pytest.param("posit8", marks=pytest.mark.full)])
def test_a_microcontroller_agrees_exactly(tenon, dtype):
    options = ["--dtype", dtype, "--calibration", save_arrays(tenon.folder / "s.npz", {"x": SAMPLES})]
    want = tenon.run(network(), {"x": SAMPLES[:1]}, *options, "--target", "interp")
    got = tenon.run(network(), {"x": SAMPLES[:1]}, *options, "--board", "mps2-an500")
    np.testing.assert_array_equal(got["y"], want["y"])
