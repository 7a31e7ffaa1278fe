"""The tools, called from Python. Their results are checked against NumPy, and against the command's."""

import ctypes
import dataclasses
import json
import os
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
import tflite_writer
from helpers import assert_outputs_close, make_model, node, random_floats, save_arrays

import tenon as library
from boards import needs_arm_tools

W, X = random_floats(16, 8, seed=1), random_floats(1, 16)
LAYERS = [node("MatMul", "x w", "t", name="dense"), node("Softmax", "t", "y", name="soft")]
FIXED = make_model(LAYERS, {"x": X}, ["y"], {"w": W})
OPEN = make_model(LAYERS, {"x": (np.float32, ["n", 16])}, ["y"], {"w": W})
CONV = make_model(
    [node("Conv", "x w", "y", name="conv")], {"x": random_floats(1, 8, 12, 12)}, ["y"], {"w": random_floats(8, 8, 1, 1)}
)


def softmax(t):
    return np.exp(t) / np.exp(t).sum(axis=-1, keepdims=True)


def test_bench_takes_a_model_or_its_source():
    for found in library.bench(library.compile(FIXED, threads=1), runs=7), library.bench(FIXED, runs=7, threads=1):
        assert (len(found.run_ms), found.threads, found.board, found.counters) == (7, 1, None, None)
        assert (found.min_ms, found.median_ms, found.max_ms) == tuple(sorted(found.run_ms)[::3])
        assert found.min_ms > 0


def test_profile_has_the_commands_kernels_and_a_trace(tenon):
    found = library.profile(library.compile(FIXED), {"x": X}, runs=3, trace=tenon.folder / "trace.json")
    printed = tenon.json("profile", tenon.save(FIXED), "--runs", 3)["kernels"]
    keys = "layers", "kind", "device", "flops", "launches"
    assert [[getattr(k, key) for key in keys] for k in found.kernels] == [[k[key] for key in keys] for k in printed]
    assert (found.kernels[0].layers, found.kernels[0].flops) == ("dense", 2 * W.size)
    events = json.loads((tenon.folder / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [kernel.layers for kernel in found.kernels]


def test_the_inputs_are_the_ones_that_run():
    table = make_model([node("Gather", "w i", "y")], {"i": (np.int64, [1])}, ["y"], {"w": W})
    for model, options in (table, {"target": "interp"}), (library.compile(table, "interp"), {}):
        library.bench(model, {"i": [15]}, runs=1, **options)
        with pytest.raises(library.RunError, match="16"):
            library.bench(model, {"i": [16]}, runs=1, **options)


def test_an_input_that_is_compiled_in_is_accepted():
    model = make_model([node("ReduceSum", "x axes", "y")], {"x": X, "axes": (np.int64, [1])}, ["y"])
    inputs = {"x": X, "axes": [1]}
    assert library.bench(model, inputs, runs=1, target="interp").median_ms > 0
    assert_outputs_close({"y": library.dump_tensors(model, inputs, target="interp")["y"]}, {"y": X.sum(1)[None]})


def test_dump_tensors_gives_the_outputs_and_then_the_layers():
    x = random_floats(3, 16)
    assert_outputs_close(library.dump_tensors(OPEN, {"x": x}), {"y": softmax(x @ W), "t": x @ W})


def test_verify_agrees_with_the_command(tenon):
    path = tenon.save(FIXED)
    found = library.verify(path, {"x": X})
    printed = tenon.json("verify", path, "-i", save_arrays(tenon.folder / "in.npz", {"x": X}))
    assert found and found.first_difference is None and found.target == printed["target"]
    assert [layer.name for layer in found.layers] == ["t", "y"]
    assert [layer.error for layer in found.layers] == pytest.approx([layer["error"] for layer in printed["layers"]])


def test_verify_finds_a_compiler_that_miscompiles(tmp_path, monkeypatch):
    script = tmp_path / "cc"
    edit = 'for word; do case "$word" in *.c) sed -i "s/0x1[.]8p+1/0x1.0p+2/; s/3[.]0f/4.0f/" "$word";; esac; done'
    script.write_text(f'#!/bin/sh\n{edit}\nexec cc "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("CC", str(script))
    model = make_model([node("Mul", "x three", "y")], {"x": X}, ["y"], {"three": np.float32(3)})
    found = library.verify(model, {"x": X}, cache=False)
    assert not found
    assert (found.first_difference.name, found.first_difference.error) == ("y", pytest.approx(1 / 3))


def test_compare_scores_each_type(tenon):
    samples, steps = random_floats(40, 16), []
    labels = (samples @ W).argmax(axis=1)
    labels[:10] = (labels[:10] + 1) % 8
    found = library.compare(
        FIXED,
        samples,
        [np.float16, "posit8"],
        labels=labels,
        target="interp",
        progress=lambda *step: steps.append(step),
    )
    assert (found.output, found.samples, steps[-1]) == ("y", 40, ("comparing", 40, 40))
    assert found.types[0] == library.TypeScore("float32", 0.75, 1, 0, 0, None)
    assert 0 < found.types[1].error < 0.01 < found.types[2].error
    np.save(tenon.folder / "samples.npy", samples), np.save(tenon.folder / "labels.npy", labels)
    options = "--labels", "labels.npy", "--dtype", "float16,posit8", "--target", "interp"
    printed = tenon.json("compare", tenon.save(FIXED), "-i", "samples.npy", *options)["types"]
    assert [dataclasses.asdict(score) for score in found.types] == [pytest.approx(score) for score in printed]


def test_tune_leaves_records_that_compile_takes(tmp_path):
    records = tmp_path / "records.jsonl"
    found = library.tune(CONV, records, budget=3, threads=1)
    (kernel,) = found.kernels
    assert (kernel.layers, kernel.places, found.threads) == ("conv", 1, 1)
    assert found.candidates == kernel.candidates == records.read_text().count(kernel.key) > 0
    assert 0 < found.tuned_ms <= found.untuned_ms
    with pytest.warns(UserWarning, match="changes nothing") as warned:
        assert library.verify(FIXED, tuning=records)
    assert warned[0].filename == __file__


def test_export_writes_what_the_command_does(tenon):
    """The TFLite model's batch is open, and both pin it to 1."""
    model = tflite_writer.Model()
    model.op("FULLY_CONNECTED", model.input(X, name="x", signature=[-1, 16]), W.T.copy())
    (tenon.folder / "net.tflite").write_bytes(model.bytes())
    found = library.export(tenon.folder / "net.tflite", tenon.folder / "python")
    printed = tenon.json("export", "net.tflite", "-o", "command")
    assert (found.symbol_prefix, found.hash, found.ram_bytes) == ("net", printed["hash"], printed["ram_bytes"])
    written = [
        {path.name: path.read_bytes() for path in (tenon.folder / name).iterdir()} for name in ("python", "command")
    ]
    assert written[0] == written[1] and "net.c" in written[0]


@needs_arm_tools
def test_a_model_runs_and_is_profiled_on_a_board():
    model = library.compile(FIXED, board="mps2-an500")
    assert model.board == "mps2-an500"
    assert_outputs_close(model.run({"x": X}), {"y": softmax(X @ W)})
    found = library.profile(model, {"x": X})
    assert found.whole.board.footprint.board == "mps2-an500"
    assert found.whole.board.instructions >= found.kernels[0].instructions > W.size


def test_the_tools_run_on_a_server_and_leave_it_connected(farm):
    with library.connect(farm.server().address, secret_file=farm.secret) as remote:
        assert library.verify(FIXED, remote=remote)
        assert library.bench(FIXED, remote=remote, runs=2, threads=1).threads == 1
        assert library.profile(remote.compile(FIXED), runs=2).kernels[0].launches == 1


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: library.bench(OPEN, target="interp"), library.ArgumentError, "input 'x' .* has no fixed size"),
        (lambda: library.bench(library.compile(FIXED, "interp"), {"z": X}), library.ArgumentError, "no input 'z'"),
        (lambda: library.verify(FIXED, {"z": X}), library.ArgumentError, "'z'"),
        (lambda: library.bench(library.compile(FIXED, "interp"), threads=1), TypeError, "already compiled"),
        (lambda: library.bench(FIXED, runs=0), library.ArgumentError, "from 1 to"),
        (lambda: library.profile(FIXED, X), TypeError, "by name"),
        (lambda: library.verify(FIXED, thread=1), TypeError, "no option 'thread'"),
        (lambda: library.verify(FIXED, serial="port"), library.ArgumentError, "add board="),
        (lambda: library.compile(FIXED, "interp", board="mps2-an500"), library.ArgumentError, "leave out target"),
        (lambda: library.compare(FIXED, X, labels=[0, 1], target="interp"), library.ArgumentError, "1 sample, but 2"),
        (lambda: library.tune(CONV, "unused.jsonl", budget=0), library.ArgumentError, "number of seconds"),
        (lambda: library.tune(CONV, "unused.jsonl", target="interp"), library.UnsupportedError, "nothing to tune"),
    ],
)
def test_mistakes_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_in_c_a_tool_leaves_the_compiler_as_it_was():
    """tn_verify changes the target, the outputs and the level of optimisation for its second build."""
    c, handle, report = library._c, ctypes.c_void_p(), ctypes.POINTER(library._c.VerifyReport)()
    with library._compiler._open(FIXED, "cpu", {}) as compiler:
        c.verify(compiler, None, report)
        c.compiler_build(compiler, handle)
    assert report[0].layer_count == 2  # The report outlives the compiler.
    c.tool_report_free(report)
    assert repr(library.Model(handle, None)) == repr(library.compile(FIXED))


def test_operators_are_the_commands(tenon):
    assert library.operators() == {each["name"]: tuple(each["operators"]) for each in tenon.json("ops")["formats"]}


def test_no_output_replaces_the_model(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(CONV, path)
    for call in lambda: library.profile(path, runs=1, trace=path), lambda: library.tune(path, path, 1):
        with pytest.raises(library.ArgumentError, match=r"model[.]onnx"):
            call()
        assert onnx.load(path) == CONV


def test_an_exception_in_the_progress_callback_stops_the_tool(tmp_path):
    start = time.monotonic()
    with pytest.raises(ZeroDivisionError):
        library.tune(CONV, tmp_path / "records.jsonl", 600, progress=lambda *_: 1 / 0)
    assert time.monotonic() - start < 30


@pytest.mark.parametrize("tool", ["bench", "profile", "compare", "tune"])
def test_ctrl_c_stops_a_tool_and_leaves_nothing(tmp_path, monkeypatch, ctrl_c, tool):
    """Each of these calls would take minutes."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    slow = library.compile(CONV, "interp")
    calls = {
        "bench": lambda: library.bench(slow, runs=10**6),
        "profile": lambda: library.profile(slow, runs=10**6),
        "compare": lambda: library.compare(
            CONV, random_floats(9999, 8, 12, 12), target="interp", progress=lambda *_: 0
        ),
        "tune": lambda: library.tune(CONV, tmp_path / "records.jsonl", 600),
    }
    start = time.monotonic()
    ctrl_c(lambda: time.monotonic() > start + 1.5)
    with pytest.raises(KeyboardInterrupt):
        calls[tool]()
    assert time.monotonic() - start < 20
    assert set(os.listdir(tmp_path)) <= {"records.jsonl"}


def test_a_model_in_memory_needs_no_temporary_folder_and_outlives_its_bytes():
    """A weight this large is in memory that goes back to the system when it is freed."""
    weights = random_floats(16, 40_000)
    data = make_model([node("MatMul", "x w", "y")], {"x": X}, ["y"], {"w": weights}).SerializeToString()
    script = (
        "import sys, tenon; model = tenon.compile(sys.stdin.buffer.read(), 'interp', optimize=False);"
        "print(model.run({'x': [[1] * 16]})['y'][0, -1])"
    )
    env = os.environ | {"TMPDIR": "/missing", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.run(
        [sys.executable, "-c", script], input=data, env=env, capture_output=True, check=True
    ).stdout
    assert float(printed) == pytest.approx(weights[:, -1].sum(), abs=1e-5)
