"""`tenon inspect`, `bench`, `profile` and `verify`."""

import json
import re
from itertools import pairwise

import numpy as np
import pytest
from helpers import assert_outputs_close, load_arrays, make_model, node, random_floats, run_onnxruntime, save_arrays

X = random_floats(4, 16)
WEIGHTS = {"w1": random_floats(16, 32, seed=1), "w2": random_floats(32, 24, seed=2), "w3": random_floats(24, 8, seed=3)}
# Turns the constant 1.5, as generated code spells it, into 1.75.
FAULTY_COMPILER = r"""#!/bin/sh
for word; do
    case "$word" in *.c) sed -i.old 's/0x3p-1f/0x7p-2f/g' "$word" ;; esac
done
exec cc "$@"
"""


def network(batch=4, outputs=("y",)):
    nodes = [
        node("MatMul", "x w1", "first", name="layer1"),
        node("MatMul", "first w2", "matmul", name="layer2"),
        node("Add", "matmul shift", "second", name="shift2"),
        node("MatMul", "second w3", "y", name="layer3"),
    ]
    return make_model(nodes, {"x": (np.float32, [batch, 16])}, outputs, WEIGHTS | {"shift": np.float32(1.5)})


def test_inspect(tenon):
    model = tenon.save(network("batch"))
    report = tenon.json("inspect", model)
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", 16]}]
    assert {use["name"]: use["count"] for use in report["operators"]} == {"Add": 1, "MatMul": 3}
    assert report["parameters"] == sum(w.size for w in WEIGHTS.values()) + 1
    assert report["flops"] is None and report["problem"] is None

    report = tenon.json("inspect", model, "--shape", "x=10x16")
    assert report["outputs"] == [{"name": "y", "dtype": "float32", "shape": [10, 8]}]
    assert report["flops"] == pytest.approx(2 * 10 * sum(w.size for w in WEIGHTS.values()), rel=0.01)
    assert re.search(r"x +float32 \[batch, 16\].*MatMul +3\n", tenon.call("inspect", model).stdout, re.DOTALL)


def test_inspect_reports_and_fails_for_unsupported_operators(tenon):
    nodes = [node("Frob", "x", "a"), node("Relu", "a", "b"), node("Twiddle", "b", "y")]
    model = tenon.save(make_model(nodes, {"x": X}, {"y": X}))
    done = tenon.call("inspect", model, status=1)
    assert re.findall(r"(\w+) +1 +unsupported", done.stdout) == ["Frob", "Twiddle"]
    assert "Frob" in done.stderr and "Twiddle" in done.stderr
    assert "Twiddle" in tenon.json("inspect", model, status=1)["problem"]


def test_bench(tenon):
    model = tenon.save(network())
    report = tenon.json("bench", model, "--runs", 7, "--threads", 2)
    assert (report["runs"], report["threads"]) == (7, 2)
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["max_ms"]
    assert re.match(
        r"median [\d.]+ ms, min .* \(\d+ runs on 1 thread,", tenon.call("bench", model, "--threads=1").stdout
    )


@pytest.mark.parametrize("command", ["bench", "profile", "verify"])
def test_random_inputs_need_a_shape(tenon, command):
    model = tenon.save(network("batch"))
    assert "--shape x=1x16" in tenon.error(command, model, "--target", "interp")
    tenon.call(command, model, "--target", "interp", "--shape", "x=2x16")
    tenon.call(command, model, "--target", "interp", "-i", save_arrays(tenon.folder / "in.npz", {"x": X}))


def test_random_inputs_are_seeded_and_valid_as_ids(tenon):
    nodes = [node("Gather", "table ids", "rows"), node("Neg", "x", "negated")]
    inputs = {"ids": (np.int64, [200]), "x": (np.float32, [200])}
    model = tenon.save(make_model(nodes, inputs, ["rows", "negated"], {"table": np.float32([10, 20])}))
    for name in "a.npz", "b.npz":
        tenon.call("profile", model, "--target", "interp", "--runs", 1, "--dump-tensors", name)
    assert (tenon.folder / "a.npz").read_bytes() == (tenon.folder / "b.npz").read_bytes()
    tensors = load_arrays(tenon.folder / "a.npz")
    assert set(tensors["rows"]) == {10, 20}
    assert len(set(tensors["negated"])) > 190
    assert tensors["negated"].mean() == pytest.approx(-0.5, abs=0.1)


def test_profile(tenon):
    model, given = tenon.save(network()), save_arrays(tenon.folder / "in.npz", {"x": X})
    report = tenon.json("profile", model, "-i", given, "--runs", 3, "--trace", "trace.json", "--dump-tensors", "t.npz")
    layers = [kernel["layers"] for kernel in report["kernels"]]
    assert layers == ["layer1", "layer2 + shift2", "layer3"]
    assert all(kernel["median_ms"] > 0 and kernel["launches"] == 1 for kernel in report["kernels"])
    assert "layer2 + shift2\n" in tenon.call("profile", model, "--runs", 1).stdout

    events = json.loads((tenon.folder / "trace.json").read_text())["traceEvents"]
    assert [(event["name"], event["ph"]) for event in events] == [(name, "X") for name in layers]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-3 for a, b in pairwise(events))

    expected = run_onnxruntime(network(outputs=["y", "first", "second"]), {"x": X})
    assert_outputs_close(load_arrays(tenon.folder / "t.npz"), expected)


def test_verify(tenon):
    model = tenon.save(network())
    report = tenon.json("verify", model)
    assert report["first_difference"] is None
    assert [(v["name"], v["agrees"]) for v in report["layers"]] == [("first", True), ("second", True), ("y", True)]
    assert "agrees with the interpreter on 2 layers" in tenon.call("verify", model, "--outputs", "second").stdout


def test_verify_names_the_first_layer_that_differs(tenon):
    compiler = tenon.folder / "faulty-cc"
    compiler.write_text(FAULTY_COMPILER)
    compiler.chmod(0o755)
    model, env = tenon.save(network()), {"CC": str(compiler)}
    message = tenon.call("verify", model, env=env, status=1).stderr
    assert "the first layer that differs is 'second': 96 of 96 values are off" in message
    report = tenon.json("verify", model, env=env, status=1)
    assert report["first_difference"] == "second"
    assert [v["agrees"] for v in report["layers"]] == [True, False, False]
