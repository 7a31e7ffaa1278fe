"""The Python package: compiling, running, saving and failing."""

import copy
import multiprocessing
import os
import pickle
import platform
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from helpers import COMMAND, Tenon, make_model, node, random_floats

import tenon

WEIGHTS = random_floats(4, 3, seed=1)
DENSE = make_model(
    [node("MatMul", "x w", "t"), node("Relu", "t", "y")], {"x": (np.float32, ["batch", 4])}, ["y"], {"w": WEIGHTS}
)
LOOKUP = make_model([node("Gather", "w picks", "y", name="embed")], {"picks": (np.int64, ["n"])}, ["y"], {"w": WEIGHTS})
SUM = make_model(
    [node("ReduceSum", "x axes", "y", keepdims=0)],
    {"x": (np.float32, [2, 3]), "axes": (np.int64, [1])},
    {"y": (np.float32, None)},
)


@pytest.fixture(scope="module")
def dense():
    return tenon.compile(DENSE, threads=2)


def check_dense(model, batch=2, seed=0):
    x = random_floats(batch, 4, seed=seed)
    np.testing.assert_allclose(model.run({"x": x})["y"], np.maximum(x @ WEIGHTS, 0), atol=1e-5, strict=True)


def test_version_is_the_commands():
    assert subprocess.check_output([COMMAND, "--version"], text=True) == f"tenon {tenon.__version__}\n"


def test_one_model_serves_any_batch(dense):
    assert dense.inputs == (tenon.TensorInfo("x", "float32", ("batch", 4)),)
    assert dense.outputs == (tenon.TensorInfo("y", "float32", ("batch", 3)),)
    assert dense.threads == 2
    assert repr(dense) == f"<tenon.Model (x: float32[batch, 4]) -> (y: float32[batch, 3]) for {dense.target!r}>"
    for batch in 1, 300, 0, 7:
        check_dense(dense, batch)


def test_a_model_is_a_path_or_bytes_or_a_message(tmp_path):
    path = tmp_path / "mod\u00e8le.onnx"
    onnx.save(DENSE, path)
    data = path.read_bytes()
    for source in path, str(path), data, bytearray(data), memoryview(data), DENSE:
        check_dense(tenon.compile(source, "interp"))
    with pytest.raises(TypeError, match=r"a path, bytes, an onnx\.ModelProto or a PyTorch model"):
        tenon.compile(DENSE.graph.node)


def test_a_model_in_memory_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    model = tenon.compile(DENSE, "interp")
    with pytest.raises(tenon.ModelError):
        tenon.compile(DENSE.SerializeToString()[:-40])
    assert os.listdir(tmp_path) == []
    check_dense(model)


def test_shapes_outputs_and_inner_inputs():
    pinned = tenon.compile(DENSE, "interp", shapes={"x": np.array([5, 4])}, outputs=["y", "t"])
    assert [(info.name, info.shape) for info in pinned.outputs] == [("y", (5, 3)), ("t", (5, 3))]
    x = random_floats(5, 4)
    outputs = pinned.run({"x": x})
    assert list(outputs) == ["y", "t"]
    np.testing.assert_allclose(outputs["t"], x @ WEIGHTS, atol=1e-5)
    tail = tenon.compile(DENSE, "interp", shapes={"t": (2,)}, outputs="y")
    assert tail.run({"t": [-1, 2]})["y"].tolist() == [0, 2]


def test_constants_and_examples_are_compiled_in():
    x, axes = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([1])
    with pytest.raises(tenon.UnsupportedError, match="cannot come from input 'axes'") as caught:
        tenon.compile(SUM, "interp")
    assert caught.value.__notes__ == ["In Python, --const is constants={name: array}."]
    for options in {"constants": {"axes": axes}}, {"examples": {"x": x, "axes": axes}}:
        model = tenon.compile(SUM, "interp", **options)
        assert [info.name for info in model.inputs] == ["x"]
        assert model.run({"x": x})["y"].tolist() == [3, 12]


def test_cache_and_dump_code(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    monkeypatch.setenv("TENON_CACHE", str(cache))
    tenon.compile(DENSE, optimize=False, cache=False)
    assert not any(path.is_file() for path in cache.rglob("*"))
    tenon.compile(DENSE, optimize=False)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert any(path.is_file() for path in cache.rglob("*"))
    with pytest.raises(tenon.ToolchainError, match="no-such-compiler"):
        tenon.compile(DENSE)
    tenon.compile(DENSE, "interp", dump_code=tmp_path / "code")
    assert os.listdir(tmp_path / "code")


def test_save_writes_what_the_compiler_does(dense, tmp_path):
    dense.save(tmp_path / "saved.tenon")
    tenon.compile_to_file(DENSE, tmp_path / "written.tenon")
    data = (tmp_path / "saved.tenon").read_bytes()
    assert data == (tmp_path / "written.tenon").read_bytes()
    check_dense(tenon.load(data))
    loaded = tenon.load(tmp_path / "saved.tenon", threads=3)
    assert loaded.threads == 3
    check_dense(loaded)
    x = random_floats(2, 4)
    by_command = Tenon(tmp_path, tmp_path).run("saved.tenon", {"x": x})
    np.testing.assert_array_equal(by_command["y"], loaded.run({"x": x})["y"])


def test_the_model_file_is_not_overwritten(tmp_path):
    onnx.save(DENSE, tmp_path / "m.onnx")
    with pytest.raises(tenon.ArgumentError, match="will not overwrite"):
        tenon.compile_to_file(tmp_path / "m.onnx", f"{tmp_path}/./m.onnx")
    assert onnx.load(tmp_path / "m.onnx") == DENSE


def test_compiling_for_another_machine(tmp_path):
    if platform.machine() != "x86_64" or not shutil.which("aarch64-linux-gnu-gcc"):
        pytest.skip("needs gcc-aarch64-linux-gnu")
    tenon.compile_to_file(DENSE, tmp_path / "arm.tenon", "llvm -mtriple=aarch64-linux-gnu")
    with pytest.raises(tenon.UnsupportedError, match="was compiled for aarch64"):
        tenon.load(tmp_path / "arm.tenon")


def test_pickling(dense):
    for twin in pickle.loads(pickle.dumps(dense)), copy.deepcopy(dense):
        assert twin.threads == 2
        check_dense(twin)
    with pytest.raises(tenon.ArgumentError, match="the interpreter has no artifact"):
        pickle.dumps(tenon.compile(DENSE, "interp"))
    error = pickle.loads(pickle.dumps(tenon.FileError("gone")))
    assert (type(error), str(error)) == (tenon.FileError, "gone")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_model_works_in_a_child_process(dense, method):
    check_dense(dense, 300)
    child = multiprocessing.get_context(method).Process(target=check_dense, args=(dense, 300), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_threads_share_one_model(dense):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: check_dense(dense, 1 + seed % 50, seed), range(400)))


def test_the_gil_is_released_while_running():
    """With no forced switches, this thread can only see the run under way if the run let go of the GIL."""
    model = tenon.compile(DENSE, "interp", threads=1)
    x, y = np.ones((20_000, 4), np.float32), np.empty((20_000, 3), np.float32)
    seen, interval = threading.Event(), sys.getswitchinterval()

    def run_until_seen():
        for _ in range(1000):
            if not seen.is_set():
                model.run({"x": x}, out={"y": y})

    runner = threading.Thread(target=run_until_seen)
    sys.setswitchinterval(1000)
    try:
        runner.start()
        assert runner.is_alive()
    finally:
        seen.set()
        sys.setswitchinterval(interval)
        runner.join()


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_model_that_is_dropped_ends_its_threads():
    model = tenon.compile(DENSE, "interp", threads=40)
    running = len(os.listdir("/proc/self/task"))
    del model
    assert len(os.listdir("/proc/self/task")) < running - 30  # the last few may still be leaving


def test_inspect():
    report = tenon.inspect(DENSE, shapes={"x": (5, 4)})
    assert report.format.startswith("ONNX")
    assert report.outputs == (tenon.TensorInfo("y", "float32", (5, 3)),)
    assert (report.operators, report.parameters, report.problem) == ({"MatMul": 1, "Relu": 1}, 12, None)
    assert report.flops >= 2 * 5 * 4 * 3
    like = (np.float32, [2])
    report = tenon.inspect(make_model([node("Frobnicate", "x", "y")], {"x": like}, {"y": like}))
    assert report.unsupported == ("Frobnicate",)
    assert "Frobnicate" in report.problem


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"target": "tpu"}, tenon.Error, "tpu"),
        ({"shapes": {"z": (1, 4)}}, tenon.ArgumentError, "no input or tensor named 'z'"),
        ({"shapes": {"x": (1, 5)}}, ValueError, r"takes the shape \[batch, 4\]"),
        ({"shapes": {"x": (None, 4)}}, tenon.ArgumentError, "whole numbers"),
        ({"shapes": {"x": (-1, 4)}}, tenon.ArgumentError, "sizes from 0"),
        ({"shapes": {"x": (2**64 + 1, 4)}}, tenon.ArgumentError, "sizes from 0"),
        ({"outputs": ["y\0z"]}, tenon.ArgumentError, "null character"),
        ({"params": "w.params"}, tenon.ArgumentError, "this model is ONNX"),
        ({"threads": -1}, tenon.ArgumentError, "-1 threads"),
        ({"threads": 2**32 + 1}, tenon.ArgumentError, "threads"),
        ({"shape": {"x": (1, 4)}}, TypeError, "no option 'shape'; there are shapes"),
    ],
)
def test_wrong_options(options, kind, words):
    with pytest.raises(kind, match=words):
        tenon.compile(DENSE, **{"target": "interp"} | options)


def test_wrong_files(dense, tmp_path):
    with pytest.raises(OSError, match="No such file"):
        tenon.compile(tmp_path / "absent.onnx")
    with pytest.raises(tenon.ModelError, match="not a Tenon artifact"):
        tenon.load(DENSE.SerializeToString())
    with pytest.raises(tenon.FileError, match="there is no folder"):
        dense.save(tmp_path / "absent/model.tenon")


def test_wrong_inputs_spoil_only_their_own_run(dense):
    x = random_floats(2, 4)
    for inputs, words in [
        ({}, r"input 'x' has no value; it takes float32\[batch, 4\]"),
        ({"x": x, "X": x}, "no input 'X'; its inputs are 'x'"),
        ({"x": x.astype(np.float64)}, "must be float32, but the tensor's type is float64"),
        ({"x": x.astype(np.complex64)}, "an array of complex64"),
        ({"x": None}, "an array of object"),
        ({"x": x.T}, r"must have the shape \[batch, 4\], but the tensor has \[4, 2\]"),
    ]:
        check_dense(dense)
        with pytest.raises(tenon.ArgumentError, match=words):
            dense.run(inputs)
    with pytest.raises(TypeError, match=r"by name, as in run\({'x': \.\.\.}\)"):
        dense.run(x)


def test_a_broken_rule_names_its_node():
    model = tenon.compile(LOOKUP)
    with pytest.raises(tenon.RunError, match=r"node 'embed' \(Gather\).* 4"):
        model.run({"picks": [0, 4]})
    np.testing.assert_array_equal(model.run({"picks": [3, 0]})["y"], WEIGHTS[[3, 0]])


def test_names_need_not_be_utf8():
    data = make_model([node("Neg", "in_", "y")], {"in_": (np.float32, [1])}, ["y"]).SerializeToString()
    model = tenon.compile(data.replace(b"in_", b"in\xe9"), "interp", shapes={"in\udce9": (1,)})
    assert model.run({model.inputs[0].name: [2]})["y"] == -2


def test_a_locale_with_decimal_commas(tmp_path):
    """A GUI toolkit sets the process's locale, which must not change how the compiler treats numbers."""
    made = shutil.which("localedef") and subprocess.run(
        ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de"], capture_output=True, check=False
    )
    if not made or made.returncode:
        pytest.skip("needs the package locales")
    onnx.save(make_model([node("LeakyRelu", "x", "y", alpha=0.375)], {"x": WEIGHTS}, ["y"]), tmp_path / "model.onnx")
    script = """import locale, tenon
locale.setlocale(locale.LC_NUMERIC, "de")
tenon.compile("model.onnx", "interp", dump_code="code")
print(locale.str(0.5))"""
    env = os.environ | {"LOCPATH": str(tmp_path), "PYTHONPATH": os.path.dirname(tenon.__path__[0])}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env) == b"0,5\n"
    assert any("0.375" in path.read_text() for path in (tmp_path / "code").iterdir())
