"""Models on emulated boards, and what the host says when a board or its line goes wrong."""

import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tiny_models
from helpers import (
    COMMAND,
    ROOT,
    Tenon,
    assert_outputs_close,
    load_arrays,
    make_model,
    node,
    random_floats,
    save_arrays,
)
from tflite_cases import FILES, arrays

from boards import make_firmware, needs_arm_tools, serial_port, write_model

pytestmark = needs_arm_tools

M4, M7, M33, M55, STM32F405 = BOARDS = ["mps2-an386", "mps2-an500", "mps2-an505", "mps3-an547", "netduinoplus2"]


def check(tenon, case, *options):
    _, inputs, want = case
    assert_outputs_close(tenon.run(write_model(tenon, case), inputs, *options), want)


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize("name", ["perceptron", "lstm", "int8_cnn"])
def test_every_board_runs(tenon, name, board):
    check(tenon, getattr(tiny_models, name)(), "--board", board)


@pytest.mark.parametrize("board", [full(M4), M55])
def test_float_windows(tenon, board):
    check(tenon, tiny_models.float_cnn(), "--board", board)


@pytest.mark.parametrize("board", [M4, M55])
@pytest.mark.parametrize("seed", [0, *map(full, range(1, 8))])
def test_random_layers(tenon, seed, board):
    check(tenon, tiny_models.random_int8_cnn(seed), "--board", board)


@pytest.mark.full
@pytest.mark.parametrize("board", [M4, M55])
@pytest.mark.parametrize("case", ["convolutions_int8", "convolutions_uint8", "products_int8", "pools_int8"])
def test_tflite_operators(tenon, case, board):
    check(tenon, (FILES[f"{case}/model.tflite"], arrays(case, "in"), arrays(case, "want")), "--board", board)


@pytest.mark.parametrize("board", [M4, full(M55)])
def test_a_model_that_tenon_quantized(tenon, board):
    case = _, inputs, want = tiny_models.float_cnn()
    save_arrays(tenon.folder / "samples.npz", {"x": np.concatenate([random_floats(14, 3, 9, 7), inputs["x"]])})
    options = [write_model(tenon, case), inputs, "--dtype", "int8", "--calibration", "samples.npz"]
    got = tenon.run(*options, "--board", board)
    assert_outputs_close(got, tenon.run(*options, "--target", "interp"))
    assert_outputs_close(got, want, tolerance=0.05)


def test_bench_and_profile(tenon):
    case = _, inputs, _ = tiny_models.int8_cnn()
    words = [write_model(tenon, case), "--board", M4]
    bench = tenon.json("bench", *words, "--runs", 2)
    assert bench["min_ms"] == bench["max_ms"] == pytest.approx(bench["instructions"] / 25e3)
    assert bench["weight_bytes"] < bench["flash_bytes"] < bench["firmware_flash_bytes"]
    assert inputs["x"].size < bench["ram_bytes"] < bench["firmware_ram_bytes"] - bench["stack_bytes"]
    assert f"{bench['instructions']} instructions" in tenon.call("bench", *words).stdout

    kernels = tenon.json("profile", *words)["kernels"]
    assert sum(kernel["instructions"] for kernel in kernels) == pytest.approx(bench["instructions"], rel=0.01)
    assert all(kernel["flops"] / 4 < kernel["instructions"] < kernel["flops"] * 8 for kernel in kernels)


def test_the_count_of_instructions_is_exact(tenon):
    """A compiler that plants a loop of two instructions, for long enough that SysTick wraps."""
    compiler = tenon.folder / "planting-gcc"
    loop = '__asm__("ldr r0, =6000000; 1: subs r0, #1; bne 1b" ::: "r0", "cc");'
    edit = f"for word; do case $word in */net.c) sed -i '/^KERNEL void step1/a {loop}' $word;; esac; done"
    compiler.write_text(f'#!/bin/sh\n{edit}\nexec arm-none-eabi-gcc "$@"\n')
    compiler.chmod(0o755)
    words = ["bench", write_model(tenon, tiny_models.perceptron()), "--board", M33]
    planted = tenon.json(*words, env={"CROSS_COMPILE": f"{tenon.folder}/planting-"})["instructions"]
    assert planted - tenon.json(*words)["instructions"] == pytest.approx(12_000_000, abs=100)


def test_verify_reads_layers_whose_memory_is_used_again(tenon):
    layers = tenon.json("verify", write_model(tenon, tiny_models.float_cnn()), "--board", M7)["layers"]
    assert {"r", "d", "p", "y"} <= {layer["name"] for layer in layers if layer["agrees"]}


@pytest.mark.full
def test_the_mlperf_models_meet_their_targets(tenon, shared):
    """An emulator's counts are the same on every machine."""
    script = [sys.executable, ROOT / "bench/micro.py", "--tenon", COMMAND, shared / "models/tflite"]
    subprocess.run(script, env=tenon.env, check=True)


def test_a_failed_check_names_its_node(tenon):
    inputs = {"i": np.array([1, 2**32 + 1])}
    model = make_model([node("Gather", "table i", "y", name="embed")], inputs, ["y"], {"table": random_floats(4, 2)})
    assert re.search("node 'embed' .*4294967297", tenon.refusal(model, inputs, "--board", M4))


def test_missing_tools_are_named(tenon):
    words = ["bench", write_model(tenon, tiny_models.perceptron()), "--board"]
    assert "apt install gcc-arm-none-eabi" in tenon.error(*words, M4, env={"PATH": "/nowhere"})
    compiler = {"CROSS_COMPILE": shutil.which("arm-none-eabi-gcc").removesuffix("gcc")}
    assert "apt install qemu-system-arm" in tenon.error(*words, M4, env={"PATH": "/nowhere", **compiler})
    broken = tenon.folder / "qemu-system-arm"
    broken.write_text("#!/bin/sh\necho unsupported machine type >&2\n")
    broken.chmod(0o755)
    assert "unsupported machine type" in tenon.error(*words, M4, env={"PATH": str(tenon.folder), **compiler})
    message = tenon.error(*words, "nrf5340dk", "--serial", "port", "--flash", env={"PATH": "/nowhere"})
    assert "pip install west\n" in message


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_emulator_ends_when_tenon_is_killed(tenon):
    def children(pid):
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

    def emulator():
        found = [child for parent in children(process.pid) for child in children(parent)]
        return next((pid for pid in found if Path(f"/proc/{pid}/comm").read_text().startswith("qemu")), None)

    def wait_for(condition):
        for _ in range(3000):
            try:
                if result := condition():
                    return result
            except (FileNotFoundError, ProcessLookupError):  # a compiler that has just ended
                pass
            time.sleep(0.02)
        pytest.fail("it never happened")

    with tenon.start("bench", write_model(tenon, tiny_models.perceptron()), "--board", M4, "--runs", 10**6) as process:
        try:
            pid = wait_for(emulator)
        finally:
            process.send_signal(signal.SIGKILL)
    wait_for(lambda: not Path(f"/proc/{pid}").exists())


def project(tenon, board, plant=""):
    """The perceptron's firmware, built by its own Makefile, with a statement at the start of its second layer."""
    tenon.call("export", write_model(tenon, tiny_models.perceptron()), "-o", "project", "--board", board)
    source = tenon.folder / "project/net.c"
    text, count = re.subn(r"(: classifier \*/\nKERNEL .*\{)", rf"\1{plant}", source.read_text())
    assert count == 1
    source.write_text(text)
    return make_firmware(tenon.folder / "project")


@pytest.fixture(scope="module")
def sound_firmware(tmp_path_factory):
    return project(Tenon(tmp_path_factory.mktemp("sound"), tmp_path_factory.mktemp("cache")), M7)


def refusal(tenon, board, port, *options, seed=0):
    case = tiny_models.perceptron(seed)
    return tenon.refusal(write_model(tenon, case), case[1], "--board", board, "--serial", port, *options)


@pytest.mark.parametrize(
    ("board", "plant", "cause"),
    [
        (M7, '__asm__("udf #0");', "an undefined instruction"),
        (M55, "(void)*(volatile int *)0xf0000000;", "memory that is not there, or is protected, at 0xf0000000"),
        full(STM32F405, "((void (*volatile)(void))0x08000100)();", "a jump to what is not code"),
    ],
)
def test_a_fault_comes_back_with_its_cause_and_layer(tenon, board, plant, cause):
    image = project(tenon, board, plant)
    with serial_port(board, image) as port:
        for _ in range(2):  # the second greeting restarts the board
            message = refusal(tenon, board, port)
            assert re.search(f"hard fault in layer 'classifier' .*{cause}", message), message
    if "jump" not in cause:
        pc = re.search(r"pc (0x\w+)", message)[1]
        assert subprocess.check_output(["arm-none-eabi-addr2line", "-fe", image, pc], text=True).startswith("step1")


@pytest.mark.parametrize(
    ("board", "size"), [(M4, 1500), (M33, 1500), (M7, 60000), full(M55, 60000), full(STM32F405, 60000)]
)
def test_a_stack_overflow_comes_back_with_its_layer(tenon, board, size):
    """The smaller one ends in the guard, and the larger jumps over it."""
    image = project(tenon, board, f"volatile char deep[{size}]; deep[0] = 1; (void)deep[0];")
    with serial_port(board, image) as port:
        assert re.search("stack overflow in layer 'classifier' .* raise STACK_BYTES", refusal(tenon, board, port))


def test_a_run_that_never_ends(tenon):
    with serial_port(M4, project(tenon, M4, "for (;;) {}")) as port:
        assert "has not answered for 3 seconds; if the model" in refusal(tenon, M4, port, "--timeout", 3)


def test_a_board_that_restarts(tenon):
    with serial_port(M4, project(tenon, M4, "*(volatile int *)0xe000ed0c = 0x05fa0004; for (;;) {}")) as port:
        assert "restarted in the middle of a run" in refusal(tenon, M4, port)


def test_stale_firmware_is_named_as_such(tenon, sound_firmware):
    with serial_port(M7, sound_firmware) as port:
        check(tenon, tiny_models.perceptron(), "--board", M7, "--serial", port)
        assert "has stale firmware: its model's hash is" in refusal(tenon, M7, port, seed=1)
        assert 'has firmware for "mps2-an500", not for mps2-an386' in refusal(tenon, M4, port)


class Noise:
    """Flips, drops or adds a byte now and then, in both directions."""

    def __init__(self, period):
        self.period, self.counts, self.random = period, [0, 0], [np.random.default_rng(i) for i in (0, 1)]

    def __call__(self, data, is_to_board):
        noisy = bytearray()
        for byte in data:
            self.counts[is_to_board] += 1
            is_hit = self.random[is_to_board].integers(self.period) == 0
            noisy += bytes([[byte ^ 4], [], [byte, 0x7E]][self.counts[is_to_board] % 3] if is_hit else [byte])
        return noisy


def test_frames_recover_from_noise(tenon, sound_firmware):
    case = _, inputs, want = tiny_models.perceptron()
    words = ["run", write_model(tenon, case), "-i", save_arrays(tenon.folder / "in.npz", inputs), "-o", "out.npz"]
    with serial_port(M7, sound_firmware, Noise(70)) as port:
        warnings = ""
        for _ in range(3):
            warnings += tenon.call(*words, "--board", M7, "--serial", port).stderr
            assert_outputs_close(load_arrays(tenon.folder / "out.npz"), want)
    assert "warning: the line to the board is noisy" in warnings
    with serial_port(M7, sound_firmware, Noise(2)) as port:
        assert "is too noisy: no frame got through whole" in refusal(tenon, M7, port, "--timeout", 2)


def test_ports_that_lead_nowhere(tenon):
    with serial_port(M7, tenon.folder / "never.elf") as port:
        assert "does not answer; check the port" in refusal(tenon, M7, port, "--timeout", 1)
    assert "No such file or directory; plug the board in" in refusal(tenon, M7, "absent")
    assert '"net.model" is not a serial port' in refusal(tenon, M7, "net.model")


def test_flashing_a_zephyr_application(tenon, west):
    case = tiny_models.int8_cnn()
    with serial_port(M7, west) as port:
        check(tenon, case, "--board", "nucleo-f746zg", "--serial", port, "--flash")
        bench = tenon.json("bench", "net.model", "--board", "nucleo-f746zg", "--serial", port)
    assert (bench["runs"], bench["instructions"], bench["min_ms"] > 0) == (3, None, True)
    assert re.fullmatch(r"build -b nucleo_f746zg -d (\S+) \S+\nflash -d \1\n", (tenon.folder / "west.log").read_text())


def test_zephyr_reports_faults_and_west_its_failures(tenon, west):
    with serial_port(M7, west) as port:
        tenon.env["PLANT"] = "a mistake"
        assert re.search(
            "`west build` exited with status 1.*error: .*a mistake",
            refusal(tenon, "nucleo-f767zi", port, "--flash"),
            re.S,
        )
        tenon.env["PLANT"] = '__asm__("udf #0");'
        assert re.search("in layer 'hidden.* undefined instruction", refusal(tenon, "nucleo-f767zi", port, "--flash"))


def test_the_library_drives_a_board(tenon):
    case = _, inputs, want = tiny_models.perceptron()
    (tenon.folder / "main.c").write_text(
        """#include <stdio.h>
        #include <tenon/micro.h>
        int main(void) {
            float x[19];
            tn_compiler *compiler; tn_model *model; tn_session *session; tn_error err;
            DLTensor input = {x, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){1, 19}, NULL, 0};
            if (fread(x, sizeof x, 1, stdin) != 1 || tn_compiler_open("net.model", &compiler, &err)) return 1;
            if (tn_board_build(compiler, "mps2-an505", NULL, &model, &err)) return 2;
            tn_compiler_free(compiler);
            if (tn_session_create(model, 0, &session, &err) || tn_session_set_input(session, 0, &input, &err)) return 3;
            if (tn_session_run(session, &err) || tn_board_describe(model)->instructions < 19 * 33) return 4;
            fwrite(tn_session_output(session, 0)->data, sizeof(float), 5, stdout);
            tn_model_free(model);
            tn_session_free(session);
        }"""
    )
    write_model(tenon, case)
    words = ["cc", "main.c", f"-I{ROOT}/include", f"-L{COMMAND.parent}", f"-Wl,-rpath,{COMMAND.parent}", "-ltenon"]
    subprocess.run(words, cwd=tenon.folder, check=True)
    output = subprocess.check_output(["./a.out"], cwd=tenon.folder, env=tenon.env, input=inputs["x"].tobytes())
    assert_outputs_close({"y": np.frombuffer(output, np.float32).reshape(1, 5)}, want)
