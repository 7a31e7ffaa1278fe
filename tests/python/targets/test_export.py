"""`tenon export`: plain C on this machine, what it needs, and what it refuses."""

import re
import subprocess

import numpy as np
import pytest
import tiny_models
from helpers import assert_outputs_close, make_model, node, random_floats
from onnx_cases import body, untyped_model
from tflite_cases import CASES, FILES, arrays
from tflite_writer import Model

from boards import STRICT, needs_arm_tools, run_export, write_model


def check(tenon, case, *options, **how):
    _, inputs, want = case
    assert_outputs_close(run_export(tenon, write_model(tenon, case), inputs, want, *options, **how), want)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", ["perceptron", "lstm", "float_cnn", "int8_cnn"])
def test_plain_c_is_right_and_has_no_warnings(tenon, name, compiler):
    check(tenon, getattr(tiny_models, name)(), compiler=compiler)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint32, np.int64, np.uint64])
def test_comparisons_that_a_type_settles_give_no_warnings(tenon, dtype):
    """An unsigned Mod holds some, too."""
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.max, 3, 77], dtype)
    constants = {"lowest": x[0], "highest": x[1], "middle": dtype(limits.max // 2)}
    inputs = {"x": x, "divisors": np.array([1, 2, 5, 3], dtype)}
    nodes, want = [node("Mod", "x divisors", "rest")], {"rest": x % inputs["divisors"]}
    for op, compare in [("Less", np.less), ("Greater", np.greater), ("LessOrEqual", np.less_equal)]:
        for name, other in (constants | {"x": x}).items():
            nodes.append(node(op, ["x", name], f"{op}_{name}"))
            want[nodes[-1].output[0]] = compare(x, other)
    check(tenon, (make_model(nodes, inputs, list(want), constants).SerializeToString(), inputs, want))


def test_unoptimized(tenon):
    check(tenon, tiny_models.lstm(), "-O", "0")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 10))])
def test_random_layers(tenon, seed):
    check(tenon, tiny_models.random_int8_cnn(seed))


def is_fixed(case):
    """The others have outputs whose shapes are inputs."""
    return not case.startswith(("resizing", "shapes", "slices"))


@pytest.mark.full
@pytest.mark.parametrize("case", [name for name in CASES if re.search("_u?int8|detection", name) and is_fixed(name)])
def test_tflite_operators(tenon, case):
    inputs = arrays(case, "in")
    shapes = [f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in inputs.items()]
    check(tenon, (FILES[f"{case}/model.tflite"], inputs, arrays(case, "want")), *shapes)


def test_branches_and_loops_keep_their_tensors_apart(tenon):
    scalar, row = (np.int64, ()), (np.float32, (6,))
    branch = {
        "then_branch": body([node("Mul", "h a", "p"), node("Softmax", "p", "t")], {}, "t"),
        "else_branch": body([node("Sub", "h a", "e")], {}, "e"),
    }
    steps = [
        node("ReduceSum", "h", "total", keepdims=0),
        node("Less", "total half", "is_low"),
        node("If", "is_low", "next", **branch),
        node("Identity", "go", "on"),
        node("Tanh", "next", "kept"),
    ]
    loop = body(steps, {"i": scalar, "go": (np.bool_, ()), "h": row}, "on next kept")
    nodes = [node("Softmax", "x", "a"), node("Loop", "n yes x", "y all", body=loop)]
    inputs = {"x": random_floats(6) + 0.3}
    model = untyped_model(nodes, inputs, ["y", "all"], {"n": np.int64(7), "yes": True, "half": np.float32(0.5)})
    check(tenon, tiny_models.from_onnx(model, inputs))


def test_two_models_link_together_and_need_no_library(tenon):
    for name, seed in [("first", 0), ("second", 5)]:
        tenon.call("export", write_model(tenon, tiny_models.perceptron(seed), f"{name}.onnx"), "-o", "out")
    _, inputs, _ = tiny_models.perceptron()
    (tenon.folder / "main.cc").write_text(
        '#include <cstdio>\n#include <cstring>\n#include "out/first.h"\n#include "out/second.h"\n'
        f"static const float x[FIRST_INPUT0_COUNT] = {{{', '.join(f'{v:.9e}f' for v in inputs['x'][0])}}};\n"
        "int main() {\n  memcpy(first_input0(), x, sizeof x);\n  memcpy(second_input0(), x, sizeof x);\n"
        "  if (first_run() || second_run()) return 1;\n"
        "  for (int i = 0; i < SECOND_OUTPUT0_COUNT; i++)\n"
        '    printf("%g %g\\n", first_output0()[i], second_output0()[i]);\n}'
    )

    def call(*words):
        return subprocess.run(words, cwd=tenon.folder, check=True, capture_output=True, text=True).stdout

    call("gcc", *STRICT, "-c", *tenon.folder.glob("out/*.c"))
    assert set(re.findall(r" U (\w+)", call("nm", "first.o"))) <= {"memcpy", *(f"first_weights{i}" for i in range(9))}
    assert set(re.findall(r" (\w) \w+$", call("nm", "first_weights.o"), re.MULTILINE)) == {"R"}
    call("g++", "main.cc", *tenon.folder.glob("*.o"), "-o", "main")
    want = np.concatenate([tiny_models.perceptron(seed)[2]["y"] for seed in (0, 5)]).T
    np.testing.assert_allclose(np.loadtxt(call("./main").splitlines()), want, atol=1e-5)


def test_it_prints_what_the_model_needs(tenon):
    model = write_model(tenon, tiny_models.perceptron())
    needs = tenon.json("export", model, "-o", "out")
    assert needs["weight_bytes"] >= 4 * (19 * 33 + 33 + 33 * 5 + 5)
    assert needs["flash_bytes"] == needs["weight_bytes"] + needs["code_bytes"] > needs["weight_bytes"]
    assert 4 * 33 <= needs["ram_bytes"] <= 4 * (20 + 34)
    assert f"#define NET_ARENA_BYTES {needs['ram_bytes']}\n" in (tenon.folder / "out/net.h").read_text()
    printed = tenon.call("export", model, "-o", "out").stdout
    for row, key in [("flash", "flash_bytes"), ("RAM", "ram_bytes"), ("stack", "stack_bytes")]:
        assert re.search(rf"^  {row} +{needs[key]}  bytes", printed, re.MULTILINE)
    unmeasured = tenon.json(
        "export", model, "-o", "out", "--symbol-prefix", "other", env={"PATH": "/nowhere", "CC": ""}
    )
    assert (unmeasured["code_bytes"], unmeasured["stack_bytes"], unmeasured["hash"]) == (None, None, needs["hash"])


def arena_bytes(tenon, case):
    check(tenon, case)
    return int(re.search(r"ARENA_BYTES (\d+)", (tenon.folder / "exported/net.h").read_text())[1])


def test_a_chain_of_windows_runs_in_little_more_than_one_tensor(tenon):
    net = tiny_models.Int8Network(1, 1, 32, 32, 8)
    net.conv(net.conv(net.conv(net.input, 8, (3, 3)), None, (3, 3)), 8, (1, 1))
    assert arena_bytes(tenon, net.case()) < 1.15 * 32 * 32 * 8


def test_a_kernel_that_reads_behind_itself_does_not_overlap(tenon):
    inputs = {"x": random_floats(40, 40)}
    model = make_model([node("Transpose", "x", "y")], inputs, ["y"])
    assert arena_bytes(tenon, tiny_models.from_onnx(model, inputs)) > 1.9 * inputs["x"].nbytes


def test_branches_are_ordered_to_keep_one_large_tensor_at_a_time(tenon):
    """The model lists all four wide matmuls before any of the narrow ones."""
    constants = {f"up{i}": random_floats(4, 256, seed=i) for i in range(4)} | {"down": random_floats(256, 4)}
    nodes = [node("MatMul", f"x up{i}", f"wide{i}") for i in range(4)]
    nodes += [node("MatMul", f"wide{i} down", f"y{i}") for i in range(4)]
    inputs = {"x": random_floats(8, 4)}
    model = make_model(nodes, inputs, [f"y{i}" for i in range(4)], constants)
    assert arena_bytes(tenon, tiny_models.from_onnx(model, inputs)) < 1.2 * 8 * 256 * 4


def test_names_stay_in_their_comments(tenon):
    name = "*/ #error $p ??/\n\\ \N{SNOWMAN} /*"
    inputs = {name: random_floats(3)}
    model = make_model([node("Relu", [name], ["y" + name], name=name)], inputs, ["y" + name])
    check(tenon, tiny_models.from_onnx(model, inputs))


@pytest.mark.parametrize(("file", "prefix"), [("3d-net.v2.onnx", "model_3d_net_v2"), ("math.onnx", "model_math")])
def test_the_prefix_comes_from_the_file(tenon, file, prefix):
    model = write_model(tenon, tiny_models.perceptron(), file)
    assert tenon.json("export", model, "-o", "a b/c")["symbol_prefix"] == prefix
    assert (tenon.folder / f"a b/c/{prefix}.h").is_file()


def test_sizes_that_are_not_fixed(tenon):
    model = tenon.save(make_model([node("Relu", "x", "y")], {"x": (np.float32, ("batch", 4))}, ["y"]))
    assert "input 'x' has the shape [batch, 4]" in (message := tenon.error("export", model, "-o", "out"))
    assert "--shape x=1x4" in message
    model = tenon.save(make_model([node("NonZero", "x", "y", name="finder")], {"x": random_floats(4)}, ["y"]))
    assert re.search("layer 'finder' .* depends on the data.* --outputs", tenon.error("export", model, "-o", "out"))
    nodes = [
        node("Range", "zero n one", "r", name="counter"),
        node("CumSum", "r zero", "s"),
        node("ReduceSum", "s", "y"),
    ]
    model = tenon.save(make_model(nodes, {"n": np.int64(3)}, ["y"], {"zero": np.int64(0), "one": np.int64(1)}))
    assert re.search("layer '.*' needs memory that depends on the data", tenon.error("export", model, "-o", "out"))
    assert not (tenon.folder / "out").exists()


def test_a_size_that_varies_within_a_bound(tenon):
    nodes = [node("NonZero", "x", "places"), node("ReduceSum", "places", "y")]
    inputs = {"x": np.array([0, 2, 0, 1, 1], np.float32)}
    check(tenon, tiny_models.from_onnx(make_model(nodes, inputs, ["y"]), inputs))


def test_an_open_tflite_batch_is_one(tenon):
    model = Model()
    model.op("RELU", model.input(random_floats(1, 6), signature=[-1, 6], name="x"))
    name = write_model(tenon, [model.bytes()])
    assert tenon.json("export", name, "-o", "out")["ram_bytes"] == 24
    assert tenon.json("export", name, "-o", "out", "--shape", "x=3x6")["ram_bytes"] == 72


def test_it_overwrites_only_its_own_files(tenon):
    model = write_model(tenon, tiny_models.perceptron())
    (tenon.folder / "out").mkdir()
    (tenon.folder / "out/net_weights.c").write_text("mine")
    assert 'will not overwrite "out/net_weights.c"' in tenon.error("export", model, "-o", "out")
    assert [(path.name, path.read_text()) for path in (tenon.folder / "out").iterdir()] == [("net_weights.c", "mine")]
    assert "it is a file" in tenon.error("export", model, "-o", model)


@pytest.mark.parametrize("name", ["net.h", "prj.conf"])
def test_it_keeps_a_file_of_its_own_that_was_edited(tenon, name):
    words = ["export", write_model(tenon, tiny_models.perceptron()), "-o", "out", "--board", "nucleo-f746zg"]
    tenon.call(*words)
    path = tenon.folder / "out" / name
    original = path.read_bytes()
    path.write_bytes(original + b"mine\n")
    assert f'"out/{name}", as it has been changed since' in tenon.error(*words)
    assert path.read_bytes() == original + b"mine\n"
    for unedited in original.replace(b"\n", b"\r\n"), re.sub(rb" Checksum \w+\.", b"", original):
        assert unedited != original
        path.write_bytes(unedited)
        tenon.call(*words)
        assert path.read_bytes() == original


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("export", 2, "add -o DIR"),
        ("export -o out --target cuda", 1, "exported code is for 'c'"),
        ("export -o out --board uno", 1, "The emulated ones are mps2-an386, .* the real ones are nucleo-f746zg"),
        ("export -o out --board mps2-an500 --target c", 2, "leave out --target"),
        ("export -o out --symbol-prefix 9lives", 1, "must be letters"),
        ("bench --serial port", 2, "add --board NAME"),
        ("bench --board NUCLEO_F746ZG", 1, "nucleo-f746zg is a real board, so name its port"),
        ("bench --board stm32f405 --flash", 1, "nothing to flash"),
    ],
)
def test_wrong_calls(tenon, words, status, message):
    model = write_model(tenon, tiny_models.perceptron())
    assert re.search(message, tenon.error(*words.split(), model, status=status))


def test_an_artifact_cannot_be_for_a_microcontroller(tenon):
    model = write_model(tenon, tiny_models.perceptron())
    assert "use `tenon export`" in tenon.error("compile", model, "-o", "m.tenon", "--target", "c -mcpu=cortex-m4")


def test_a_model_that_does_not_fit_is_refused_with_its_peak(tenon):
    constants = {"w1": random_floats(32, 1, 1, 1), "w2": random_floats(1, 32, 1, 1)}
    nodes = [node("Conv", "x w1", "wide", name="widen"), node("Conv", "wide w2", "y", name="narrow")]
    model = tenon.save(make_model(nodes, {"x": random_floats(1, 1, 48, 48)}, ["y"], constants))
    message = tenon.error("export", model, "-o", "out", "--board", "nucleo-f746zg")
    needed, there = map(int, re.search(r"RAM: it needs (\d+) bytes .* there are (\d+)\.", message).groups())
    assert (32 * 48 * 48 * 4 < needed < 310_000, there) == (True, 256 * 1024)
    assert re.search(r"The peak is at layer '(widen|narrow)'.*\n +294912  the result of 'widen'", message)
    assert re.search("--dtype int8.* nucleo-f767zi", message)
    assert not (tenon.folder / "out").exists()

    inputs = {"x": random_floats(1, 400)}
    model = make_model([node("MatMul", "x w", "y", name="huge")], inputs, ["y"], {"w": random_floats(400, 400)})
    message = tenon.error("bench", tenon.save(model), "--board", "mps3-an547")
    assert re.search(r"Flash: .*640000 for weights.* there are 524288\..*\n +640000  'huge'", message)


@needs_arm_tools
@pytest.mark.parametrize("cpu", ["cortex-m0", pytest.param("cortex-m3", marks=pytest.mark.full)])
def test_a_core_without_a_board(tenon, cpu):
    needs = tenon.json("export", write_model(tenon, tiny_models.int8_cnn()), "-o", "out", "--target", f"c -mcpu={cpu}")
    assert (needs["target"], needs["code_bytes"] > 0) == (f"c -mcpu={cpu}", True)
    assert sorted(path.name for path in (tenon.folder / "out").iterdir()) == ["net.c", "net.h", "net_weights.c"]


def test_a_quantized_model(tenon):
    case = tiny_models.perceptron()
    np.savez(tenon.folder / "samples.npz", x=np.concatenate([random_floats(63, 19, seed=1), case[1]["x"]]))
    model, options = write_model(tenon, case), ["--dtype", "int8", "--calibration", "samples.npz"]
    got = run_export(tenon, model, case[1], case[2], *options)
    assert_outputs_close(got, case[2], tolerance=0.05)
    assert "int8_t net_weights" in (tenon.folder / "exported/net_weights.c").read_text()
