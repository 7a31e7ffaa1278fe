"""A quantized model meets an error budget on its samples, or fails. The right values are ONNX Runtime's, in float."""

import time
import timeit

import numpy as np
import pytest
import sentences
from helpers import make_model, node, random_floats, run_onnxruntime, save_arrays

import tenon as library
from boards import needs_arm_tools

full = pytest.mark.full
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
INT8 = ["--dtype", "int8", "--calibration", "s.npz"]
VTA = "interp -device=vta"


def quantize(model, samples, target="interp", **options):
    if target == "opencl" and library.availability("opencl") != "available":
        pytest.skip("needs an OpenCL device")
    return library.compile(model, target, dtype="int8", calibration=samples, threads=1, **options)


def error_of(built, model, x, output="y"):
    got, want = built.run({"x": x})[output], run_onnxruntime(model, {"x": x})[output]
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def model_of(nodes, x, constants, outputs=("y",)):
    return make_model(nodes, {"x": (np.float32, ["n", *x.shape[1:]])}, list(outputs), constants)


def dense(x, w, *after, outputs=("y",), **constants):
    """A layer, whose result is `a` if other nodes come after it."""
    return model_of(
        [node("MatMul", "x w", "a" if after else "y", name="dense"), *after], x, {"w": w} | constants, outputs
    )


def outlier_channel(seed=0, weight=1e-4):
    """One feature is 10,000 times as large as the others, and counts for no more than they do."""
    x, w = random_floats(64, 32, seed=seed), random_floats(32, 16, seed=99)
    x[:, 0] *= 1e4
    w[0] *= weight
    return x, w


def outlier_rows(seed=0):
    """A few tokens are 1,000 times as large as the others."""
    x = random_floats(64, 32, seed=seed)
    x[::16] *= 1000
    return x, random_floats(32, 16, seed=99)


def cancelling(seed=0):
    """The layer takes the difference of two large features, which no scale can keep."""
    x, w = random_floats(64, 32, seed=seed), random_floats(32, 32, seed=99)
    x[:, 16:] = (x[:, :16] + 1000 * x[:, 16:]).astype(np.float32)
    x[:, :16] = x[:, 16:] + random_floats(64, 16, seed=seed + 50)
    w[16:] = -w[:16]
    return x, w


@pytest.mark.parametrize("target", ["interp", "cpu", pytest.param("opencl", marks=full)])
@pytest.mark.parametrize("weight", [0, 1e-4])
def test_an_outlier_channel_is_rescaled(target, weight):
    x, w = outlier_channel(weight=weight)
    model, others = dense(x, w), outlier_channel(1)[0]
    assert error_of(quantize(model, x, max_error=0), model, others) > 0.5
    built = quantize(model, x, target)
    assert built.layers[0].dtype == "int8"
    assert built.layers[0].reason.startswith("input channels rescaled: ")
    assert built.layers[1].total_error == pytest.approx(error_of(built, model, x), rel=1e-2)
    assert error_of(built, model, others) < 0.05


def convolutions(groups, activation):
    """The first layer's channels differ 300 times in size, as after folding a batch norm, and the second evens them."""
    sizes = np.float32([1, 1 / 300] * 4)
    w, v = random_floats(8, 3, 3, 3, seed=1) / 2, random_floats(8, 8 // groups, 3, 3, seed=2)
    v /= sizes.reshape(groups, 1, -1).repeat(8 // groups, 1).reshape(8, -1, 1, 1)
    nodes = [
        node("Conv", "x w b", "a", name="first"),
        node("Clip", f"a zero {'six' if activation == 'relu6' else '-'}", "r"),
        node("Conv", "r v", "y", name="second", group=groups, pads=[1, 1, 1, 1]),
    ]
    constants = {
        "w": w * sizes[:, None, None, None],
        "b": sizes / 2,
        "v": v,
        "zero": np.float32(0),
        "six": np.float32(6),
    }
    x = random_floats(24, 3, 8, 8)
    return model_of(nodes, x, constants), x


@pytest.mark.parametrize("activation", ["relu", "relu6"])
@pytest.mark.parametrize("groups", [1, 2, 8])
def test_rescaling_between_convolutions_keeps_them_in_integers(groups, activation, tmp_path):
    model, x = convolutions(groups, activation)
    plain = quantize(model, x, max_error=0, dump_code=tmp_path / "plain")
    built = quantize(model, x, dump_code=tmp_path / "rescaled")
    assert error_of(plain, model, x) > 0.3
    assert error_of(built, model, random_floats(*x.shape, seed=7)) < 0.06
    assert [bool(layer.reason) for layer in built.layers] == [False, True, False]
    graphs = [next((tmp_path / name).glob("*-numbers.txt")).read_text() for name in ("plain", "rescaled")]
    assert graphs[0].count("float32") == graphs[1].count("float32") > 0


@pytest.mark.parametrize("target", ["interp", "cpu", pytest.param("opencl", marks=full)])
def test_rows_get_their_own_scales_and_stay_apart(target):
    """Most of the signal is in the large rows, so it is the median row that shows the fault."""
    x, w = outlier_rows()
    b = random_floats(16, seed=3)
    built = quantize(dense(x, w, node("Add", "a b", "y"), b=b), x, target)
    assert "quantized per row" in built.layers[0].reason
    others = outlier_rows(1)[0]
    others[1] = 0
    clean, want = built.run({"x": others})["y"], others @ w + b
    assert (np.linalg.norm(clean - want, axis=1) < 0.03 * np.linalg.norm(want, axis=1)).all()
    others[2, 5], others[3, 31], others[4] = np.nan, np.inf, -1e30
    poisoned = built.run({"x": others})["y"]
    assert not np.isfinite(poisoned[2:4]).any()
    np.testing.assert_array_equal(np.delete(poisoned, [2, 3, 4], 0), np.delete(clean, [2, 3, 4], 0))


def test_matmuls_with_floats_between_them_get_headroom_for_other_inputs():
    """One scale is within the budget on the samples, but would clip inputs that are larger."""
    x = random_floats(64, 32) * np.float32([7] + [1] * 31)
    w, v = random_floats(32, 32, seed=1) / np.float32([[7]] + [[1]] * 31), random_floats(32, 32, seed=2)
    model = dense(x, w, node("Softsign", "a", "h"), node("MatMul", "h v", "y"), v=v)
    plain, built = quantize(model, x, max_error=0), quantize(model, x)
    assert 0.05 < plain.layers[-1].total_error < 0.1
    assert all("per row" in layer.reason for layer in built.layers[:-1])
    assert error_of(built, model, 20 * x) < 0.1 < error_of(plain, model, 20 * x)


@needs_arm_tools
@full
@pytest.mark.parametrize("remedy", ["channels", "rows"])
def test_remedies_run_on_a_microcontroller(tenon, remedy):
    x, w = outlier_rows()
    model, x = (dense(x, w), x) if remedy == "rows" else convolutions(8, "relu6")
    save_arrays(tenon.folder / "s.npz", {"x": x})
    want = tenon.run(model, {"x": x[1:2]}, *INT8, "--target", "interp")["y"]
    got = tenon.run(model, {"x": x[1:2]}, *INT8, "--board", "mps2-an500")["y"]
    np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


def chain(count, width=32):
    """Layers that lose little, from `h0` to `y`."""
    names = [f"h{i}" for i in range(count)] + ["y"]
    nodes = [node("MatMul", f"{names[i]} v{i}", names[i + 1], name=f"good{i}") for i in range(count)]
    rotations = (np.linalg.qr(random_floats(width, width, seed=i))[0] for i in range(count))
    return nodes, {f"v{i}": v for i, v in enumerate(rotations)}


def one_bad_layer(count=4):
    x, w = cancelling()
    nodes, constants = chain(count)
    nodes[:0] = [node("MatMul", "x w", "h0", name="bad")]
    return model_of(nodes, x, constants | {"w": w}), x


@pytest.mark.parametrize("target", ["interp", VTA])
def test_only_the_layer_at_fault_stays_float(target):
    model, x = one_bad_layer()
    built = quantize(model, x, target)
    assert [layer.name for layer in built.layers if layer.dtype == "int8"] == [f"good{i}" for i in range(4)]
    assert error_of(built, model, cancelling(1)[0]) < 0.1
    assert error_of(quantize(model, x, target, max_error=0), model, x) > 0.5
    if target != VTA:
        assert "to the error of output 'y'" in built.layers[0].reason


def test_vta_says_why_a_layer_is_left_to_the_cpu():
    model, x = one_bad_layer()
    assert "to the error of output 'y'" in library.compile(model, "vta", calibration=x).fallbacks["bad + good0"]
    with pytest.raises(library.UnsupportedError, match=r"'bad.*error of output 'y'"):
        library.compile(model, "vta", calibration=x, fallback=False)


def test_the_layer_at_fault_need_not_be_the_least_exact():
    """The offset hides the first layer's error, until it is taken away again."""
    x = random_floats(64, 32)
    nodes, constants = chain(4)
    nodes[:0] = [node("Add", "x offset", "t"), node("MatMul", "t w", "u", name="bad"), node("Sub", "u shift", "h0")]
    w, offset = random_floats(32, 32, seed=5), 100 * random_floats(32, seed=6)
    model = model_of(nodes, x, constants | {"w": w, "offset": offset, "shift": offset @ w})
    errors = {layer.name: layer.error for layer in quantize(model, x, max_error=0).layers[:-1]}
    assert errors["bad"] < max(errors.values())
    built = quantize(model, x)
    assert [layer.name for layer in built.layers[:-1] if layer.dtype != "int8"] == ["bad"]
    assert error_of(built, model, x) < 0.05


@pytest.mark.parametrize("budget", [0.02, 0.012])
def test_a_tighter_budget_is_met(budget):
    x = random_floats(64, 32)
    nodes, constants = chain(12)
    model = model_of([node("Neg", "x", "h0"), *nodes], x, constants)
    with pytest.warns(UserWarning, match=r"most of the model stays in float: only [\d.]+% of"):
        built = quantize(model, x, max_error=budget)
    assert budget / 2 < error_of(built, model, x) <= budget


def test_the_command_says_that_little_was_quantized(tenon):
    x, w = cancelling()
    model = dense(x, w, node("MatMul", "a v", "y"), v=random_floats(32, 1))
    save_arrays(tenon.folder / "s.npz", {"x": x})
    for _ in "compiled", "cached":
        done = tenon.call("run", tenon.save(model), "-i", "s.npz", *INT8)
        assert "warning: to stay within the error budget of 10%" in done.stderr
        assert "only 3.03% of" in done.stderr
    assert "only 3.03% of" in tenon.json("compile", "model.onnx", "-o", "m.tenon", *INT8)["warning"]


@pytest.mark.parametrize(
    "call",
    [
        "compile -o out",
        "compile -o out --target vta",
        "run -i s.npz -o out",
        "bench -i s.npz",
        "profile -i s.npz",
        "verify -i s.npz",
        "compare -i s.npz",
        "export -o out --shape x=1x32",
    ],
)
def test_every_command_fails_if_the_budget_cannot_be_met(tenon, call):
    x, w = cancelling()
    save_arrays(tenon.folder / "s.npz", {"x": x})
    message = tenon.error(*call.split(), tenon.save(dense(x, w)), *INT8)
    for words in "output 'y' is off by", "budget of 10%", "at fault are 'dense'", "--max-error":
        assert words in message
    assert not (tenon.folder / "out").exists()


def test_every_command_builds_the_same_model(tenon):
    """Only `compile` measures each layer, which must not change what is chosen."""
    model, x = one_bad_layer()
    save_arrays(tenon.folder / "s.npz", {"x": x})
    tenon.call("compile", tenon.save(model), "-o", "m.tenon", *INT8, "--no-cache")
    np.testing.assert_array_equal(tenon.run(model, {"x": x}, *INT8)["y"], tenon.run("m.tenon", {"x": x})["y"])


def test_python_fails_too_and_spells_the_cure():
    x, w = cancelling()
    with pytest.raises(library.UnsupportedError, match="max_error="):
        quantize(dense(x, w), x)


def ending(kind):
    """Nodes from `a` to `y`, after which a difference in `y` says little or nothing of how far off `a` is."""
    branch = make_model([node("ArgMax", "a", "best", axis=1)], {}, {"best": (np.int64, ["n", 1])}).graph
    return {
        "argmax": [node("ArgMax", "a", "y", axis=1)],
        "threshold": [node("Greater", "a zero", "m"), node("Cast", "m", "y", to=1)],
        "rounded": [node("Mul", "a small", "m"), node("Round", "m", "y")],
        "top": [node("TopK", "a three", "values i"), node("Gather", "table i", "y")],
        "varying": [node("Greater", "a zero", "m"), node("NonZero", "m", "i"), node("Cast", "i", "y", to=1)],
        "branch": [node("If", "yes", "y", then_branch=branch, else_branch=branch)],
        "saturated": [node("Add", "a peak", "m"), node("Softmax", "m", "y")],
        "sigmoid": [node("Abs", "a", "m"), node("Add", "m big", "s"), node("Sigmoid", "s", "y")],
        "zeros": [node("Abs", "a", "m"), node("Neg", "m", "s"), node("Relu", "s", "y")],
        "nan": [node("Mul", "a nan", "y")],
        "part": [node("Concat", "x a", "y", axis=1)],
        "float16": [node("Cast", "a", "y", to=10)],
    }[kind]


ENDINGS = [
    "argmax",
    "threshold",
    "rounded",
    "top",
    "varying",
    "branch",
    "saturated",
    "sigmoid",
    "zeros",
    "nan",
    "part",
    "float16",
]
ENDING_CONSTANTS = {
    "zero": np.float32(0),
    "nan": np.float32(np.nan),
    "small": np.float32(1e-4),
    "big": np.float32(20),
    "three": np.array([3]),
    "table": random_floats(32),
    "peak": np.float32([100] + [0] * 31),
    "yes": np.array(True),
}


@pytest.mark.parametrize("kind", ENDINGS)
def test_no_kind_of_output_passes_unmeasured_or_fails_by_chance(kind):
    def with_ending(x, w):
        return dense(x, w, *ending(kind), **ENDING_CONSTANTS)

    x = random_floats(64, 32)
    layer, output = quantize(with_ending(x, random_floats(32, 32, seed=1)), x).layers
    assert (layer.dtype, layer.reason) == ("int8", None)
    assert 0 < output.total_error < 0.02
    x, w = cancelling()
    with pytest.raises(library.UnsupportedError, match=r"output 'y' is off.*'dense'"):
        quantize(with_ending(x, w), x)


def test_detections_are_judged_by_their_boxes_and_scores():
    nodes = [
        node("MatMul", "x w", "raw", name="boxes"),
        node("Add", "raw corners", "boxes"),
        node("MatMul", "x v", "logits", name="scores"),
        node("Sigmoid", "logits", "p"),
        node("Transpose", "p", "scores", perm=[0, 2, 1]),
        node("NonMaxSuppression", "boxes scores max_boxes overlap least", "y"),
    ]
    constants = {"w": random_floats(16, 4) / 4, "v": random_floats(16, 1, seed=1), "corners": np.float32([0, 0, 5, 5])}
    constants |= {"max_boxes": np.array([100]), "overlap": np.float32([0.5]), "least": np.float32([0.5])}
    x = random_floats(8, 200, 16, seed=2)
    model = model_of(nodes, x, constants)
    built = quantize(model, x)
    assert not np.array_equal(built.run({"x": x})["y"], run_onnxruntime(model, {"x": x})["y"])
    assert [layer.dtype for layer in built.layers] == ["int8", "int8", "int64"]
    assert built.layers[-1].reason.startswith("measured on")
    assert 0.002 < built.layers[-1].total_error < 0.03


def test_a_layer_after_a_selection_is_judged_by_its_own_error():
    x, w = cancelling()
    nodes = [
        node("MatMul", "x v", "score", name="first"),
        node("TopK", "score half", "values i", axis=0),
        node("Gather", "x i", "picked"),
        node("MatMul", "picked w", "y", name="second"),
    ]
    constants = {"w": w[:, :1], "v": np.tile(random_floats(16, 1), (2, 1)), "half": np.array([32])}
    built = quantize(make_model(nodes, {"x": x}, ["y"], constants), x)
    assert [layer.dtype for layer in built.layers[:2]] == ["int8", "float32"]


def test_samples_that_show_nothing():
    x, w = random_floats(8, 32), random_floats(32, 32, seed=1)
    with pytest.raises(library.ArgumentError, match="all zeros"):
        quantize(dense(x, w), 0 * x)
    nodes = [node("Relu", "x", "r"), node("MatMul", "r w", "z", name="unseen"), node("MatMul", "x w", "y")]
    model = model_of(nodes, x, {"w": w}, ["z", "y"])
    built = quantize(model, -np.abs(x))
    assert built.layers[0].reason == "the samples give its input no range"
    assert error_of(built, model, 10 * x, "z") < 1e-6


@pytest.fixture(scope="module")
def minilm():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    try:
        path, words = (
            hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in ("onnx/model.onnx", "tokenizer.json")
        )
    except OSError as error:
        pytest.skip(f"needs Xenova/all-MiniLM-L6-v2 from Hugging Face: {error}")
    tokenizer = Tokenizer.from_file(words).compile()

    def encode(sentence, **padding):
        found = tokenizer.encode(sentence, **padding)
        arrays = {"input_ids": found.ids, "attention_mask": found.attention_mask, "token_type_ids": found.type_ids}
        return {name: np.array([values], np.int64) for name, values in arrays.items()}

    return path, encode


@full
@pytest.mark.parametrize("lengths", ["padded", "several"])
def test_minilm_keeps_its_embeddings_and_is_faster(minilm, lengths, tmp_path):
    path, encode = minilm
    samples = [encode(sentence, padding=None) for sentence in sentences.for_calibration()]
    if lengths == "padded":
        rows = [encode(sentence) for sentence in sentences.for_calibration()]
        samples = save_arrays(
            tmp_path / "s.npz", {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        )
    built = quantize(path, samples, "cpu")
    assert [layer.dtype for layer in built.layers if layer.kind == "matmul"] == ["int8"] * 36
    for sentence in sentences.OTHERS:
        inputs = encode(sentence, padding=None)
        got, want = (y["last_hidden_state"][0].mean(0) for y in (built.run(inputs), run_onnxruntime(path, inputs)))
        assert got @ want / np.linalg.norm(got) / np.linalg.norm(want) > 0.99, sentence

    def least_time(model):
        return min(timeit.repeat(lambda: model.run(rows_of_128), timer=time.thread_time, number=1, repeat=30))

    rows_of_128 = encode(sentences.OTHERS[0])
    assert least_time(built) < least_time(library.compile(path, threads=1))
