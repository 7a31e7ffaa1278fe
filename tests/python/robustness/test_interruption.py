"""Signals that come while a C compiler or a calibration is running, and forks while a model is."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import assert_outputs_close, make_model, node, random_floats
from servers import PATIENCE, is_running, wait_until

import tenon as library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")

X, W = random_floats(1, 8, seed=1), random_floats(8, 4, seed=2)
DENSE = make_model([node("MatMul", "x w", "y")], {"x": X}, ["y"], {"w": W})

# Like gcc, it leaves its pass running if it alone is stopped.
STUCK_COMPILER = """#!/bin/sh
[ -n "$DEAF" ] && trap '' TERM
sleep 1000 &
echo $$ $! >>"$0.started"
wait
"""


class Stuck:
    """A C compiler that never ends, and the folder for temporary files."""

    def __init__(self, folder):
        self.compiler, self.temp = folder / "stuck", folder / "temp"
        self.compiler.write_text(STUCK_COMPILER)
        self.compiler.chmod(0o755)
        self.temp.mkdir()
        self.env = {"CC": str(self.compiler), "TMPDIR": str(self.temp)}

    def started(self):
        log = self.compiler.with_suffix(".started")
        return [int(word) for word in log.read_text().split()] if log.exists() else []

    def wait_until_gone(self):
        wait_until(lambda: not any(map(is_running, self.started())), "the C compilers to end")


@pytest.fixture
def stuck(tmp_path):
    made = Stuck(tmp_path)
    yield made
    for pid in filter(is_running, made.started()):
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_the_command_takes_its_c_compilers_with_it(tenon, stuck, number, send):
    (tenon.folder / "model.tenon").write_text("old")
    words = ["compile", tenon.save(DENSE), "-o", "model.tenon", "-O", 0]
    options = {"start_new_session": True, "preexec_fn": lambda: obey(number)}
    with tenon.start(*words, env=stuck.env, **options) as process:
        wait_until(stuck.started, "the C compiler")
        send(process.pid, number)
        message = process.communicate(timeout=PATIENCE)[1]
    stuck.wait_until_gone()
    assert (tenon.folder / "model.tenon").read_text() == "old"
    if number == signal.SIGKILL:
        assert list(stuck.temp.iterdir())
        assert_outputs_close(tenon.run(DENSE, {"x": X}, "-O", 0, env={"TMPDIR": str(stuck.temp)}), {"y": X @ W})
    else:
        assert (process.returncode, message) == (1, "tenon: error: interrupted\n")
    assert not list(stuck.temp.iterdir())


def obey(number):
    """The tests may be running under nohup, or in the background."""
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_c_compiler_that_will_not_stop_is_killed(tenon, stuck, number):
    with tenon.start("bench", tenon.save(DENSE), env=stuck.env | {"DEAF": "1"}) as process:
        wait_until(stuck.started, "the C compiler")
        process.send_signal(number)
    stuck.wait_until_gone()


def test_the_folder_of_a_compile_in_progress_is_left_alone(tenon, stuck):
    """And so is a signal that was ignored."""
    ignore = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
    with tenon.start("bench", tenon.save(DENSE), env=stuck.env, **ignore) as process:
        wait_until(stuck.started, "the C compiler")
        process.send_signal(signal.SIGHUP)
        files = sorted(stuck.temp.rglob("*"))
        tenon.call("bench", "model.onnx", "--runs", 1, "-O", 0, env={"TMPDIR": str(stuck.temp)})
        is_alive, left = process.poll() is None, sorted(stuck.temp.rglob("*"))
        process.terminate()
    assert is_alive and left == files


@pytest.mark.parametrize("to_file", [False, True])
def test_keyboard_interrupt_stops_the_c_compilers(stuck, ctrl_c, monkeypatch, tmp_path, to_file):
    for key, value in stuck.env.items():
        monkeypatch.setenv(key, value)
    ctrl_c(stuck.started)
    with pytest.raises(KeyboardInterrupt):
        library.compile_to_file(DENSE, tmp_path / "model.tenon") if to_file else library.compile(DENSE)
    stuck.wait_until_gone()
    assert not list(stuck.temp.iterdir()) and not (tmp_path / "model.tenon").exists()
    monkeypatch.delenv("CC")
    assert_outputs_close(library.compile(DENSE, optimize=False).run({"x": X}), {"y": X @ W})


def test_keyboard_interrupt_stops_a_calibration(ctrl_c, monkeypatch, tmp_path):
    """With no C compiler the samples are interpreted, and there are enough to last for hours."""
    monkeypatch.setenv("CC", str(tmp_path / "none"))
    constants = {"w": random_floats(1, 128), "v": random_floats(128, 1), "shape": np.int64([512, 1])}
    nodes = [node("Expand", "x shape", "a"), node("MatMul", "a w", "b"), node("MatMul", "b v", "y")]
    model = make_model(nodes, {"x": (np.float32, [1, 1])}, ["y"], constants)
    options = {"dtype": "int8", "calibration": random_floats(200_000, 1), "dump_code": tmp_path / "dump"}
    ctrl_c(lambda: list(tmp_path.glob("dump/*-scales.txt")))  # the last pass before it
    with pytest.raises(KeyboardInterrupt):
        library.compile(model, "interp", **options)


FORKING_PROGRAM = """
import multiprocessing, sys, threading
import numpy as np, tenon

def check(model):
    assert np.array_equal(model.run({"x": np.float32([-1, 2])})["y"], [0, 2])

def churn():
    while not stop.is_set():
        check(shared)
        check(tenon.load(sys.argv[1], threads=2))

def in_child():
    check(shared)
    check(tenon.load(sys.argv[1], threads=2))

shared, stop = tenon.load(sys.argv[1], threads=2), threading.Event()
thread = threading.Thread(target=churn)
thread.start()
try:
    for _ in range(30):
        child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
        child.start()
        child.join(120)
        assert child.exitcode == 0
finally:
    stop.set()
"""


def test_multiprocessing_forks_while_another_thread_loads_and_runs(tmp_path):
    relu = make_model([node("Relu", "x", "y")], {"x": (np.float32, [2])}, ["y"])
    library.compile_to_file(relu, tmp_path / "relu.tenon", optimize=False)
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", FORKING_PROGRAM, tmp_path / "relu.tenon"], env=env, check=True)
