"""What the tests of exports and boards share."""

import contextlib
import ctypes
import os
import select
import shutil
import subprocess
import threading
import tty

import numpy as np
import pytest

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wcast-qual", "-Wstrict-prototypes", "-Werror"]

needs_arm_tools = pytest.mark.skipif(
    not (shutil.which("arm-none-eabi-gcc") and shutil.which("qemu-system-arm")),
    reason="needs gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm",
)


def write_model(tenon, case, name="net.model"):
    (tenon.folder / name).write_bytes(case[0])
    return name


def build_export(tenon, model, like, *options, compiler="gcc"):
    """Exports plain C and builds it with every warning as an error. Gives a function from inputs to arrays `like`."""
    unmeasured = {} if "--calibration" in options else {"CC": "false"}  # which saves compiling it twice
    tenon.call("export", model, "-o", "exported", "--symbol-prefix", "net", *options, env=unmeasured)
    folder, library = tenon.folder / "exported", tenon.folder / f"net{len(list(tenon.folder.glob('*.so')))}.so"
    sources = [folder / "net.c", folder / "net_weights.c"]
    subprocess.run([compiler, *STRICT, "-O2", "-shared", "-fPIC", *sources, "-lm", "-o", library], check=True)
    header = (folder / "net.h").read_text()

    def run(inputs):
        outputs = {name: np.empty(np.shape(array), array.dtype) for name, array in like.items()}
        arrays = [np.asarray(x, order="C") for i, x in enumerate(inputs.values()) if f"net_input{i}(" in header]
        arrays += [y for i, y in enumerate(outputs.values()) if f"net_output{i}(" in header]
        assert ctypes.CDLL(library).net_infer(*(ctypes.c_void_p(array.ctypes.data) for array in arrays)) == 0
        return outputs

    return run


def run_export(tenon, model, inputs, like, *options, **how):
    return build_export(tenon, model, like, *options, **how)(inputs)


def make_firmware(folder):
    subprocess.run(["make", "-s", "CFLAGS=-Werror"], cwd=folder, check=True)
    return folder / "firmware.elf"


def unchanged(data, is_to_board):
    return data


@contextlib.contextmanager
def serial_port(machine, image, line=unchanged):
    """The name of a port that leads to an emulated board, which starts once its image is there. What crosses in either
    direction goes through `line`."""
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    os.set_blocking(ours, False)
    done = threading.Event()

    def carry():
        while not image.exists():
            if done.wait(0.02):
                return
        words = ["qemu-system-arm", "-M", machine, "-display", "none", "-monitor", "none", "-kernel", image]
        words += ["-chardev", "stdio,id=uart,signal=off", "-serial", "chardev:uart"]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as qemu:
            leads_to = {ours: qemu.stdin.fileno(), qemu.stdout.fileno(): ours}
            try:
                while not done.is_set():
                    for source in select.select(list(leads_to), [], [], 0.02)[0]:
                        with contextlib.suppress(BlockingIOError):
                            os.write(leads_to[source], line(os.read(source, 4096), source == ours))
            finally:
                qemu.kill()

    thread = threading.Thread(target=carry)
    thread.start()
    try:
        yield os.ttyname(theirs)
    finally:
        done.set()
        thread.join()
        os.close(ours)
        os.close(theirs)
