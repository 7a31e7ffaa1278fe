"""--dtype with floats, posits and a user's type. The right values come from ml_dtypes and Stillwater's Universal."""

import shutil

import ml_dtypes
import numpy as np
import pytest
from helpers import (
    ROOT,
    assert_outputs_close,
    identity_model,
    make_model,
    node,
    random_floats,
    run_onnxruntime,
    save_arrays,
)
from layers import every_template

import tenon as library

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
SMALL = ["float16", "bfloat16", *FLOAT8, "posit8", "posit16"]
LOG8 = ROOT / "examples/log8.c"
full = pytest.mark.full
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # casts that overflow


def outside_type(name):
    if name.startswith("posit"):
        return np.dtype(getattr(pytest.importorskip("universal_dtypes"), name))
    return np.dtype(getattr(ml_dtypes, name, name))


def rounded(x, name):
    if name == LOG8:
        steps = np.floor(np.log2(np.abs(x.astype(np.float64))) * 5 + 80.5)
        return np.where(steps < 1, 0, np.sign(x) * np.exp2((np.minimum(steps, 127) - 80) / 5)).astype(np.float32)
    if name in FLOAT8:
        largest = float(ml_dtypes.finfo(outside_type(name)).max)
        x = np.clip(x, -largest, largest)
    return x.astype(outside_type(name)).astype(np.float32)


def every_value(name):
    dtype = outside_type(name)
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32)


def hard_values(name):
    """Every value of every 16-bit float and of the type, each tie between two, their neighbours, and some others."""
    parts = [every_value("float16"), every_value("bfloat16")]
    if name in SMALL:
        own = np.unique(every_value(name)).astype(np.float64)
        # Where a posit has no room for all its exponent bits, the tie is the geometric mean.
        parts += [own, (own[1:] + own[:-1]) / 2, np.sign(own[1:]) * np.sqrt(own[1:] * own[:-1])]
    x = np.concatenate(parts).astype(np.float32)
    others = np.random.default_rng(0).integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    return np.concatenate([x, np.nextafter(x, np.float32(np.inf)), np.nextafter(x, np.float32(-np.inf)), others])


def run(model, inputs, target="interp", **options):
    return library.compile(model, target, threads=1, **options).run(inputs)


@pytest.mark.parametrize("target", ["cpu", pytest.param("interp", marks=full), pytest.param("opencl", marks=full)])
@pytest.mark.parametrize("name", [*SMALL, "posit32", LOG8], ids=lambda name: getattr(name, "name", name))
def test_every_value_converts_as_it_does_elsewhere(name, target):
    if target == "opencl" and library.availability("opencl") != "available":
        pytest.skip("needs an OpenCL device")
    x = hard_values(name)
    got, want = (
        run(identity_model(np.float32, x.shape), {"x": x}, target, dtype=name, max_error=0)["y"],
        rounded(x, name),
    )
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize(
    "name", [name if name in ("float16", "posit8") else pytest.param(name, marks=full) for name in SMALL]
)
def test_weights_are_stored_as_the_types_own_bits(name, tmp_path):
    weights = every_value(name)
    weights = weights[np.isfinite(weights)]
    model = make_model([node("Mul", "x w", "y")], {"x": weights}, ["y"], {"w": weights})
    library.compile_to_file(model, tmp_path / "m.tenon", dtype=name)
    assert weights.astype(outside_type(name)).tobytes() in (tmp_path / "m.tenon").read_bytes()
    np.testing.assert_array_equal(library.load(tmp_path / "m.tenon").run({"x": np.ones_like(weights)})["y"], weights)


WEIGHTS = {
    "w": random_floats(16, 8, 3, 3) / 8,
    "b": random_floats(16, seed=1),
    "v": random_floats(256, 40, seed=2) / 16,
}
X = random_floats(1, 8, 6, 6, seed=3)


def network(**constants):
    nodes = [
        node("Conv", "x w b", "c", name="conv"),
        node("Relu", "c", "r"),
        node("Flatten", "r", "f"),
        node("MatMul", "f v", "y", name="dense"),
    ]
    return make_model(nodes, {"x": X}, ["y"], WEIGHTS | constants)


def by_numpy(name, keeps_dense=False):
    x, w, b, v = (rounded(array, name).astype(np.float64) for array in (X, *WEIGHTS.values()))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    hidden = np.maximum(np.einsum("nchwij,ocij->nohw", windows, w) + b[:, None, None], 0)
    hidden = rounded(hidden.astype(np.float32), name).reshape(1, -1)
    return hidden @ WEIGHTS["v"] if keeps_dense else rounded((hidden @ v).astype(np.float32), name)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((name, "interp") for name in ("bfloat16", "float8_e4m3fn", "posit8", LOG8)),
        ("bfloat16", "cpu"),
        pytest.param(LOG8, "cpu", marks=full),
        pytest.param("posit8", "cpu", marks=full),
        pytest.param("posit8", "opencl", marks=full),
        pytest.param("bfloat16", "opencl", marks=full),
        pytest.param(LOG8, "opencl", marks=full),
    ],
    ids=lambda name: getattr(name, "name", name),
)
def test_layers_round_once(name, target):
    if target == "opencl" and library.availability("opencl") != "available":
        pytest.skip("needs an OpenCL device")
    np.testing.assert_array_equal(run(network(), {"x": X}, target, dtype=name)["y"], by_numpy(name))


def test_a_layer_can_stay_float():
    got = run(network(), {"x": X}, dtype="posit8", keep_float=["den*"])["y"]
    np.testing.assert_allclose(got, by_numpy("posit8", keeps_dense=True), atol=1e-5)


def test_sums_are_wide():
    x = np.ones((1, 4096), np.float32)
    model = make_model([node("MatMul", "x w", "y"), node("ReduceSum", "x", "z")], {"x": x}, ["y", "z"], {"w": x.T})
    assert [y.item() for y in run(model, {"x": x}, dtype="bfloat16").values()] == [4096, 4096]  # not 256


@pytest.mark.parametrize("name", ["float8_e5m2", "posit8"])
def test_sizes_and_positions_stay_exact(name):
    nodes = [
        node("Shape", "x", "shape"),
        node("Cast", "shape", "size", to=1),
        node("Mul", "size share", "part"),
        node("Cast", "part", "end", to=7),
        node("Slice", "x zero end", "y"),
        node("ArgMax", "x", "best"),
        node("Cast", "best", "place", to=1),
    ]
    x, share = np.zeros(1001, np.float32), np.array([0.77], np.float32)
    x[777] = 1
    model = make_model(nodes, {"x": (np.float32, ["n"]), "share": share}, ["y", "place", "size"], {"zero": [0]})
    got = run(model, {"x": x, "share": share}, dtype=name)
    assert (got["y"].shape, got["place"].item(), got["size"].item()) == ((770,), 777, 1001)


def test_a_mask_stays_a_mask():
    nodes = [node("Add", "x mask", "masked"), node("Softmax", "masked", "y")]
    mask = np.array([0, 0, np.finfo(np.float32).min], np.float32)
    model = make_model(nodes, {"x": mask}, ["y"], {"mask": mask})
    for name in "float16", "bfloat16", "float8_e4m3fn", "posit16":
        assert run(model, {"x": np.ones(3, np.float32)}, dtype=name)["y"].tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize(("name", "want"), [("bfloat16", [1, 4]), (LOG8, [1, 2])], ids=["bfloat16", "log8"])
def test_each_iteration_of_a_loop_rounds(name, want):
    x = np.array([1, 2], np.float32)
    step = make_model(
        [node("Identity", "go", "on"), node("Add", "sum small", "next"), node("Neg", "sum", "each")],
        {"iteration": (np.int64, []), "go": (bool, []), "sum": x},
        {"on": (bool, []), "next": x, "each": x},
        {"small": np.array([2**-9, 2**-3], np.float32)},
    ).graph
    model = make_model(
        [node("Loop", "iterations - x", "y z", body=step)],
        {"x": x, "iterations": (np.int64, [])},
        {"y": x, "z": (np.float32, [None, 2])},
    )
    inputs = {"x": x, "iterations": np.array(16)}
    assert run_onnxruntime(model, inputs)["y"].tolist() == [1 + 2**-5, 4]
    assert run(model, inputs, dtype=name)["y"].tolist() == want


@pytest.mark.parametrize("name", ["float16", "posit16"])
def test_every_kind_of_layer_stays_near_float(name):
    model, inputs = every_template()
    inputs["x"] = rounded(inputs["x"], name)  # one output is its encoded bits, which must match
    assert_outputs_close(run(model, inputs, dtype=name), run_onnxruntime(model, inputs), 0.01)


def test_a_float16_model_keeps_its_ports():
    x = random_floats(50).astype(np.float16)
    model = make_model([node("Neg", "x", "y")], {"x": x}, ["y"])
    want = rounded(-x.astype(np.float32), "float8_e4m3fn").astype(np.float16)
    np.testing.assert_array_equal(run(model, {"x": x}, dtype="float8_e4m3fn")["y"], want, strict=True)


FIXED_POINT = """
#include <math.h>
enum { width = 12 };
unsigned encode(float x) { return (int)rint(fmax(fmin(x * STEPS, 2047), -2048)) & 4095; }
double decode(unsigned code) { return ((int)(code ^ 2048) - 2048) / (double)STEPS; }
"""


def test_a_changed_type_is_compiled_again_and_an_artifact_needs_none(tenon):
    x = random_floats(100) * 30
    model = tenon.save(identity_model(np.float32, x.shape))
    for steps, is_cached in (64, False), (8, False), (8, True):
        (tenon.folder / "fixed.c").write_text(FIXED_POINT.replace("STEPS", str(steps)), "utf-8-sig", newline="\r\n")
        assert (
            tenon.json("compile", model, "--dtype", "fixed.c", "--max-error", 0, "-o", "m.tenon")["from_cache"]
            == is_cached
        )
        (tenon.folder / "fixed.c").unlink()
        want = np.clip(np.rint(x * steps), -2048, 2047) / steps
        np.testing.assert_array_equal(tenon.run("m.tenon", {"x": x})["y"], want)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("width = 12", "width = 32", "its width is 32, but must be from 1 to 16"),
        ("& 4095", "", "which has more than 12 bits"),
        ("double decode", "double decoder", "defines width, encode and decode"),
        ("x * STEPS", "x *", "fixed.c:4"),
        ("x * STEPS", "fmod(x, 3) * STEPS", "does not round in order"),
        ("{ return (int)", "{ if (x != x) __builtin_abort(); return (int)", "it crashed"),
    ],
)
def test_a_faulty_type(tenon, old, new, expected):
    (tenon.folder / "fixed.c").write_text(FIXED_POINT.replace(old, new).replace("STEPS", "64"))
    message = tenon.refusal(network(), {"x": X}, "--dtype", "fixed.c")
    assert '"fixed.c"' in message
    assert expected in message


def test_an_unknown_type(tenon):
    assert "there are float32, int8, float16" in tenon.refusal(network(), {"x": X}, "--dtype", "half")
    assert "No such file" in tenon.refusal(network(), {"x": X}, "--dtype", "absent.c")


def test_compare(tenon):
    """Scores are the inputs, so the right figures are NumPy's. The last batch is not full."""
    x = random_floats(103, 10)
    labels = np.where(np.arange(103) % 4, x.argmax(1), x.argmin(1))
    np.save(tenon.folder / "labels.npy", labels)
    shutil.copy(LOG8, tenon.folder)
    call = ["compare", tenon.save(identity_model(np.float32, [4, 10])), "--target", "interp"]
    call += ["-i", save_arrays(tenon.folder / "set.npz", {"x": x}), "--dtype", "float8_e5m2,log8.c"]
    report = tenon.json(*call, "--labels", "labels.npy")
    assert (report["samples"], report["output"]) == (103, "y")
    assert [row["dtype"] for row in report["types"]] == ["float32", "float8_e5m2", "log8.c"]
    for row, y in zip(report["types"], (x, rounded(x, "float8_e5m2"), rounded(x, LOG8)), strict=True):
        assert row["accuracy"] == pytest.approx((y.argmax(1) == labels).mean())
        assert row["agreement"] == pytest.approx((y.argmax(1) == x.argmax(1)).mean())
        assert row["error"] == pytest.approx(np.linalg.norm(y - x) / np.linalg.norm(x), rel=1e-4)
        assert row["largest_error"] == pytest.approx(np.abs(y - x).max())
    assert tenon.call(*call).stdout.splitlines()[1].split()[:3] == ["float32", "-", "100.0%"]

    np.save(tenon.folder / "labels.npy", labels[1:])
    assert "103 samples, but 102 labels" in tenon.error(*call, "--labels", "labels.npy")
    np.save(tenon.folder / "labels.npy", labels + 1)
    assert "is 10, but the model's classes are 0 to 9" in tenon.error(*call, "--labels", "labels.npy")
    assert "add --calibration" in tenon.error(*call, "--dtype", "int8", status=2)


@full
def test_compare_gives_sizes(tenon):
    inputs = save_arrays(tenon.folder / "set.npz", {"x": X})
    report = tenon.json("compare", tenon.save(network()), "-i", inputs, "--dtype", "float16,float8_e5m2")
    wide, half, quarter = (row["weight_bytes"] for row in report["types"])
    count = sum(array.size for array in WEIGHTS.values())
    assert wide >= 4 * count
    assert 2 * count <= half < 2.6 * count
    assert count <= quarter < 1.3 * count
