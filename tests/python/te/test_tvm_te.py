"""Scripts that use TVM's tensor expressions, and TVM's commands for servers."""

import shlex
import socket
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, random_floats
from opencl import needs_opencl

import tenon as library
from tenon import tvm
from tenon.tvm import rpc, te


def call(function, inputs, *outputs, device=None):
    arrays = [*(tvm.nd.array(x, device) for x in inputs), *(tvm.nd.empty(*output, device) for output in outputs)]
    function(*arrays)
    return [array.numpy() for array in arrays[len(inputs) :]]


def test_a_scheduled_matmul_is_built_saved_and_timed(tmp_path):
    n = te.var("n")
    a, b, k = te.placeholder((n, 8), name="A"), te.placeholder((8, 4), name="B"), te.reduce_axis((0, 8), "k")
    c = te.compute((n, 4), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k, where=k != 2), name="C")
    s = te.create_schedule(c.op)
    cached = s.cache_write(c, "global")
    xo, yo, _, yi = s[c].tile(*c.op.axis, 4, 4)
    (reduced,) = s[cached].op.reduce_axis
    s[cached].split(reduced, factor=4)
    s[c].bind(s[c].fuse(xo, yo), te.thread_axis("blockIdx.x"))
    s[c].vectorize(yi)
    built = tvm.build(s, [a, b, c], "llvm", name="mmult")
    built.export_library(tmp_path / "mmult.so")
    x, w = random_floats(5, 8), random_floats(8, 4, seed=1)
    want = np.delete(x, 2, 1) @ np.delete(w, 2, 0)
    for function in built, tvm.runtime.load_module(tmp_path / "mmult.so")["mmult"]:
        np.testing.assert_allclose(call(function, [x, w], ((5, 4), "float32"))[0], want, atol=1e-5)
    arrays = [tvm.nd.array(each) for each in (x, w, want)]
    assert built.time_evaluator(built.entry_name, tvm.cpu(), number=2)(*arrays).mean > 0
    with pytest.raises(library.ArgumentError, match="each of the 3 tensors"):
        built(*arrays[:2])


def test_the_older_spellings():
    a, k = tvm.placeholder((3, 4), name="a"), tvm.reduce_axis((0, 4), name="k")
    b = tvm.compute(a.shape, lambda i, j: tvm.select(tvm.all(a[i, j] > 0, j < 3), tvm.min(tvm.exp(a[i, j]), 2), 0))
    c = tvm.compute((3,), lambda i: tvm.max(b[i, k], axis=k) + tvm.const(1, "float32") + tvm.div(i - 3, 2))
    x = random_floats(3, 4)
    [got] = call(tvm.build(tvm.create_schedule(c.op), [a, c], "llvm"), [x], ((3,), "float32"))
    want = np.where(x > 0, np.exp(x).clip(0, 2), 0)[:, :3].max(1) + 1 + np.trunc(np.arange(-3, 0) / 2)
    np.testing.assert_allclose(got, want, atol=1e-6)


@pytest.mark.parametrize("target", ["llvm", pytest.param("opencl", marks=[needs_opencl, pytest.mark.full])])
def test_extern_with_threads(target):
    def positives_first(ins, outs):
        ib = tvm.tir.ir_builder.create()
        data, packed, counts = map(ib.buffer_ptr, (*ins, *outs))
        rows, columns = ins[0].shape
        block, thread = te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
        ib.scope_attr(thread, "thread_extent", 2)
        ib.scope_attr(block, "thread_extent", rows // 2 + 1)
        row = block * 2 + thread
        with ib.if_scope(row < rows):
            count = ib.allocate("int32", (1,), name="count", scope="local")
            with ib.for_range(0, columns, name="j") as j:
                with ib.if_scope(data[row * columns + j] > 0):
                    packed[row, count[0]] = data[row, j]
                    count[0] += 1
                with ib.else_scope():
                    counts[row] -= 1
        return ib.get()

    a = te.placeholder((3, 5), name="a")
    packed, counts = te.extern([a.shape, (3,)], [a], positives_first, dtype=["float32", "int32"])
    built = tvm.build(te.create_schedule(packed.op), [a, packed, counts], target)
    x = random_floats(3, 5)
    got = call(built, [x], ((3, 5), "float32"), ((3,), "int32"), device=tvm.device(target))
    np.testing.assert_array_equal(got[0], np.take_along_axis(x, np.argsort(x <= 0, kind="stable"), 1).clip(0))
    np.testing.assert_array_equal(got[1], -(x <= 0).sum(1))


def start(farm, module, *flags):
    """The farm adds --secret-file, which is not among TVM's flags, so a shell drops it."""
    words = [sys.executable, "-m", f"tenon.tvm.exec.{module}", *map(str, flags)]
    env = {"PYTHONPATH": str(ROOT / "python"), "TENON_SECRET_FILE": str(farm.secret), "TENON_OPENCL_LIBRARY": "missing"}
    return farm.start("sh", "-c", f"exec {shlex.join(words)}", env=env)


def assert_doubles(session):
    a = te.placeholder((2,))
    b = te.compute((2,), lambda i: 2 * a[i])
    built = tvm.build(te.create_schedule(b.op), [a, b])
    session.upload(built.artifact, "double.so")
    [got] = call(session.load_module("double.so"), [np.float32([1, 2])], ((2,), "float32"), device=session.cpu())
    assert got.tolist() == [2, 4]


def test_rpc_server_takes_the_next_port_that_is_free(farm, monkeypatch):
    monkeypatch.setenv("TENON_SECRET_FILE", str(farm.secret))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        first = taken.getsockname()[1]
        server = start(
            farm, "rpc_server", "--host", "127.0.0.1", f"--port={first}", "--port-end", first + 50, "--no-fork"
        )
        host, port = server.address.split(":")
    assert first < int(port) < first + 50
    assert_doubles(rpc.connect(host, port))


@pytest.mark.full
@pytest.mark.parametrize("module", ["rpc_proxy", "rpc_tracker"])
def test_a_server_dials_in(farm, monkeypatch, module):
    monkeypatch.setenv("TENON_SECRET_FILE", str(farm.secret))
    hub = start(farm, module, "--port", 0).address
    start(farm, "rpc_server", f"--tracker={hub}", "--key=board").wait_for("waiting at the relay")
    assert_doubles(rpc.connect(*hub.split(":"), key="board"))


def test_a_flag_that_cannot_be_honoured_is_refused():
    words = [sys.executable, "-m", "tenon.tvm.exec.rpc_server", "--load-library", "x.so"]
    done = subprocess.run(words, cwd=ROOT / "python", capture_output=True, text=True, timeout=60)
    assert (done.returncode, "leave out --load-library" in done.stderr) == (2, True)
