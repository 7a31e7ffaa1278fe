"""Random operators: new numbers on each run, the same ones for a seed, and in every format and on every target."""

import ctypes
import os
import pickle
import sys

import graphdef
import mxnet_files
import numpy as np
import pytest
import tflite_recent
from helpers import COMMAND, ROOT, assert_outputs_close, call, make_model, node, random_floats
from onnx_cases import INTERP, body, untyped_model
from opencl import needs_opencl
from stand_ins import make_gpu

import tenon as library
from boards import needs_arm_tools, run_export

COUNT, ITERATIONS = 2000, 3
# Five standard errors of a mean or a correlation, over that many draws.
CHANCE = 5 / np.sqrt(COUNT)
ZEROS = {"x": np.zeros(COUNT, np.float32)}


def noise_model(**seed):
    """It has two nodes that are alike, one that reads no input, and one in a loop."""
    draw = [node("Identity", "go", "again"), node("RandomUniformLike", "x", "row", **seed)]
    nodes = [
        node("RandomNormalLike", "x", "a", **seed),
        node("RandomNormalLike", "x", "b", **seed),
        node("RandomUniform", "", "u", shape=[4], **seed),
        node("Add", "x a", "y"),
        node("Loop", "count -", "rows", body=body(draw, {"i": np.array(0), "go": np.array(True)}, "again row")),
    ]
    return untyped_model(nodes, ZEROS, ["y", "b", "u", "rows"], {"count": np.array(ITERATIONS)})


NOISE = noise_model()


def assert_unrelated(*series):
    correlations = np.corrcoef(np.vstack(series))
    assert np.abs(correlations - np.eye(len(correlations))).max() < CHANCE


def assert_drawn_anew(*runs):
    assert_unrelated(*(run[name] for run in runs for name in ("y", "b", "rows")))
    assert len({value for run in runs for value in run["u"]}) == 4 * len(runs)


def assert_normal(draws, mean=0, deviation=1):
    standard = (draws - mean) / deviation
    assert max(abs(standard.mean()), abs(standard.std() - 1)) < CHANCE
    assert abs((np.abs(standard) < 1).mean() - 0.6827) < CHANCE / 2


def assert_uniform(draws, low=0, high=1):
    quantiles = (np.sort(draws.ravel()) - low) / (high - low)
    assert 0 <= quantiles[0] <= quantiles[-1] < 1
    assert np.abs(quantiles - np.linspace(0, 1, draws.size)).max() < CHANCE / 2


def assert_shares(classes, want):
    assert np.abs(np.bincount(classes.ravel(), minlength=len(want)) / classes.size - want).max() < CHANCE / 2


@pytest.fixture(scope="module")
def seven():
    return library.compile(NOISE, "interp", seed=7).run(ZEROS)


def test_the_numbers_have_their_distributions(seven):
    assert_normal(seven["y"])
    assert_uniform(seven["rows"])
    assert_drawn_anew(seven, library.compile(NOISE, "interp", seed=8).run(ZEROS))


@pytest.mark.parametrize(
    "options",
    [
        (),
        ("-O", 0, "--threads", 3),
        INTERP,
        pytest.param(("--target", "opencl", "--no-fallback"), marks=needs_opencl),
        pytest.param(("--board", "mps2-an500"), marks=needs_arm_tools),
    ],
)
def test_every_target_draws_anew_and_repeats_a_seed(tenon, seven, options):
    assert_outputs_close(tenon.run(NOISE, ZEROS, "--seed", 7, *options), seven)
    assert_drawn_anew(tenon.run(NOISE, ZEROS, *options), tenon.run(NOISE, ZEROS, *options))


@pytest.mark.parametrize("api", ["cuda", "metal"])
def test_a_gpu_does_not_replay_an_earlier_run(api, tmp_path, tmp_path_factory):
    model = make_model([node("RandomNormalLike", "x", "y")], ZEROS, ["y"])
    runs = make_gpu(api, "forward", tmp_path, tmp_path_factory).run_each(model, [ZEROS] * 4)
    assert_unrelated(*(run["y"] for run in runs))


def test_an_artifact_here_and_on_a_server(tenon, farm, seven):
    tenon.call("compile", tenon.save(NOISE), "-o", "noise.tenon")
    server = farm.server()
    for place in (), server.flags:
        assert_outputs_close(tenon.run("noise.tenon", ZEROS, "--seed", 7, *place), seven)
        assert_drawn_anew(tenon.run("noise.tenon", ZEROS, *place), tenon.run("noise.tenon", ZEROS, *place))
    with server.connect() as remote:
        assert_outputs_close(remote.load(tenon.folder / "noise.tenon", seed=7).run(ZEROS), seven)


def test_python_keeps_and_changes_a_seed(tmp_path, seven):
    library.compile(NOISE, seed=3).save(tmp_path / "noise.tenon")
    model = library.load(tmp_path / "noise.tenon", seed=7)
    for each in model, model, pickle.loads(pickle.dumps(model)):
        assert_outputs_close(each.run(ZEROS), seven)
    model.seed = None
    assert_drawn_anew(seven, model.run(ZEROS), model.run(ZEROS), library.load(tmp_path / "noise.tenon").run(ZEROS))
    with pytest.raises(library.ArgumentError, match="from 0 to 2"):
        model.seed = -1
    with pytest.raises(TypeError):
        model.seed = 1.5


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_child_of_a_fork_draws_its_own(tmp_path):
    model = library.compile(NOISE, "interp", threads=1)
    model.run(ZEROS)
    if not (child := os.fork()):
        try:
            np.savez(tmp_path / "child.npz", **model.run(ZEROS))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert_drawn_anew(model.run(ZEROS), np.load(tmp_path / "child.npz"))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_exported_code(tenon, seven, compiler):
    first = run_export(tenon, tenon.save(NOISE), ZEROS, seven, compiler=compiler)
    assert_drawn_anew(first, run_export(tenon, "model.onnx", ZEROS, seven, compiler=compiler))
    code = ctypes.CDLL(tenon.folder / "net0.so")
    code.net_set_seed(ctypes.c_uint64(7))
    for _ in range(2):
        assert code.net_infer(*(ctypes.c_void_p(array.ctypes.data) for array in [ZEROS["x"], *first.values()])) == 0
        assert_outputs_close(first, seven)


LINKED = """
#include <stdio.h>
#include "noise.h"
int main(void) {
    tn_model *model;
    tn_session *session;
    if (noise_load(&model, NULL) || tn_session_create(model, 1, &session, NULL)) return 1;
    for (int run = 0; run < 4; run++) {
        tn_session_set_seed(session, run < 2 ? &(uint64_t){7} : NULL);
        if (tn_session_run(session, NULL)) return 1;
        printf("%.9g\\n", *(float *)tn_session_output(session, 0)->data);
    }
}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="links as Linux does")
def test_a_static_library_from_c(tenon, seven):
    """A layer draws the same numbers whichever others are compiled with it."""
    tenon.call("compile", tenon.save(NOISE), "--outputs", "u", "-o", "noise.a")
    (tenon.folder / "app.c").write_text(LINKED)
    runtime = [COMMAND.with_name("libtenon_runtime.a"), "-pthread", "-ldl", "-lm"]
    call(tenon.folder, "cc", "app.c", "-I", ROOT / "include", "noise.a", *runtime, "-o", "app")
    draws = np.float32(call(tenon.folder, tenon.folder / "app").split())
    assert draws[0] == draws[1] == seven["u"][0]
    assert len(set(draws)) == 3


def test_a_seed_in_the_model_repeats_on_every_run_but_not_in_a_loop():
    model = noise_model(seed=5.0)
    first = library.compile(model, "interp").run(ZEROS)
    assert_outputs_close(library.compile(model, seed=9).run(ZEROS), first)
    assert_unrelated(first["rows"])


def test_calls_of_one_function_differ():
    noisy = graphdef.node("size", "Shape", "x", number=3)
    noisy += graphdef.node("draw", "RandomUniform", "size:output:0", number=3, dtype=graphdef.dtype("float32"))
    calls = graphdef.node("a", "Noise", "x") + graphdef.node("b", "Noise", "x")
    model = graphdef.placeholder("x", [COUNT]) + calls + graphdef.library("Noise", noisy, "draw:output:0")
    assert_unrelated(*library.compile(model, "interp", seed=0).run(ZEROS).values())


def test_commands_that_compare_give_both_sides_the_same_numbers(tenon):
    for options in (), ("--seed", 3):
        assert tenon.json("verify", tenon.save(NOISE), *options)["first_difference"] is None


def test_a_noisy_model_can_be_quantized(tenon):
    """The error is measured between two runs, and so is small only if they drew the same noise."""
    nodes = [node("RandomNormalLike", "x", "noise"), node("Add", "x noise", "noisy"), node("MatMul", "noisy w", "y")]
    model = make_model(nodes, {"x": (np.float32, [1, 64])}, ["y"], {"w": random_floats(64, 32)})
    x = random_floats(50, 64, seed=1)
    quantized = library.compile(model, "interp", dtype="int8", calibration=x, seed=1)
    assert "int8" in {layer.dtype for layer in quantized.layers}
    assert 0 < quantized.layers[-1].total_error < 0.03
    assert_outputs_close(quantized.run({"x": x[:1]}), library.compile(model, "interp", seed=1).run({"x": x[:1]}), 0.05)


SHARES = np.float32([[0.1, 0, 0.6, 0.3]])
LOGITS = np.log(SHARES, where=SHARES > 0, out=np.full_like(SHARES, -np.inf))


def seeded_run(model, inputs=None, **options):
    """Every output must also change with the seed, and from run to run without one."""
    compiled = library.compile(model, "interp", **options)
    first, second = compiled.run(inputs), compiled.run(inputs)
    assert not any(np.array_equal(first[name], second[name]) for name in first)
    compiled.seed = 0
    return compiled.run(inputs).values()


def test_onnx():
    inputs = {"chances": np.full(COUNT, 0.25, np.float32), "logits": LOGITS}
    nodes = [node("Bernoulli", "chances", "hits"), node("Multinomial", "logits", "classes", sample_size=COUNT)]
    nodes.append(node("RandomNormal", "", "normal", shape=[COUNT], mean=3.0, scale=2.0))
    hits, classes, normal = seeded_run(make_model(nodes, inputs, ["hits", "classes", "normal"]), inputs)
    assert_shares(hits.astype(int), [0.75, 0.25])
    assert_shares(classes, SHARES[0])
    assert_normal(normal, 3, 2)


def test_tensorflow():
    numbers = {"shape": [COUNT], "count": COUNT, "low": -2, "high": 3}
    graph = b"".join(graphdef.constant(name, value, "int32") for name, value in numbers.items())
    graph += graphdef.constant("logits", LOGITS)
    graph += graphdef.node("uniform", "RandomUniform", "shape", dtype=graphdef.dtype("float32"))
    graph += graphdef.node("integers", "RandomUniformInt", "shape low high", Tout=graphdef.dtype("int32"))
    graph += graphdef.node("classes", "Multinomial", "logits count")
    uniform, integers, classes = seeded_run(graph, outputs=["uniform", "integers", "classes"])
    assert_uniform(uniform)
    assert_shares(integers + 2, [0.2] * 5)
    assert_shares(classes, SHARES[0])
    with pytest.raises(library.Error, match="lower limit is 3, but must be below its upper limit, -2"):
        seeded_run(graph + graphdef.node("empty", "RandomUniformInt", "shape high low"), outputs=["empty"])


def test_tflite():
    uniform, normal, classes = seeded_run(tflite_recent.noise(COUNT, LOGITS).bytes())
    assert_uniform(uniform)
    assert_normal(normal)
    assert_shares(classes, SHARES[0])
    seeded = library.compile(tflite_recent.noise(seed2=4).bytes(), "interp")
    assert_outputs_close(seeded.run(), seeded.run(), 0)


def test_mxnet(tmp_path):
    layers = [
        ("uniform", "_random_uniform", "", {"low": -1, "high": 4, "shape": (COUNT,), "dtype": "float32", "ctx": ""}),
        ("normal", "_random_normal_like", "data", {"loc": 2, "scale": 3}),
        ("dropped", "Dropout", "data", {"p": 0.2, "mode": "always", "axes": (1,)}),
    ]
    path = mxnet_files.write_model(tmp_path, mxnet_files.make_symbol(*layers, heads=[name for name, *_ in layers]), {})
    inputs = {"data": np.ones((COUNT, 2), np.float32)}
    uniform, normal, dropped = seeded_run(path, inputs, examples=inputs)
    assert_uniform(uniform, -1, 4)
    assert_normal(normal, 2, 3)
    assert {tuple(row) for row in dropped} == {(0, 0), (1.25, 1.25)}
    assert_shares(dropped > 0, [0.2, 0.8])
