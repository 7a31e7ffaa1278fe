"""Models on the VTA simulator: integer ones exactly, and float ones exactly as the interpreter has them quantized."""

import json
import os
import pickle

import numpy as np
import pytest
import vta_replay
from helpers import assert_outputs_close, make_model, node, random_floats, run_onnxruntime, save_arrays

import tenon as library

STANDARD = "1x16_i8w8a32_15_15_18_17"
# Buffers of a few dozen elements, so that small layers take many tiles, and the micro-ops do not all fit.
CRAMPED = "2x8_i8w8a32_7_10_11_12"
WIDE = "1x32_i8w8a32_15_16_19_18"
CONFIG_FILE = {"TARGET": "sim", "HW_VER": "0.0.2", "LOG_INP_WIDTH": 3, "LOG_WGT_WIDTH": 3, "LOG_ACC_WIDTH": 5}
CONFIG_FILE |= {"LOG_BATCH": 1, "LOG_BLOCK": 3, "LOG_UOP_BUFF_SIZE": 7, "LOG_INP_BUFF_SIZE": 10}
CONFIG_FILE |= {"LOG_WGT_BUFF_SIZE": 11, "LOG_ACC_BUFF_SIZE": 12}
EFFORT = int(os.environ.get("TENON_TEST_EFFORT", "1"))


def random_bytes(rng, dtype, *shape):
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


def random_convolution(rng, i):
    """A node, its input and its constants."""
    axes, groups = rng.choice([1, 2, 2, 2]), rng.choice([1, 1, 2, 3, 20])
    inputs, outputs = rng.integers(1, 40 if groups < 4 else 3, 2)
    size, dilations = rng.integers(1, 5, axes), rng.choice([1, 1, 2], axes)
    dtype = rng.choice([np.int8, np.uint8])  # ONNX Runtime's sums saturate if the two differ
    x = random_bytes(rng, dtype, rng.integers(1, 4), groups * inputs, *(size * dilations + rng.integers(0, 14, axes)))
    constants = {f"w{i}": random_bytes(rng, dtype, groups * outputs, inputs, *size)}
    constants[f"xz{i}"] = random_bytes(rng, dtype) if rng.random() < 0.3 else dtype(128 * (dtype is np.uint8))
    constants[f"wz{i}"] = random_bytes(rng, dtype) if rng.random() < 0.3 else dtype(128 * (dtype is np.uint8))
    window = {"strides": rng.integers(1, 4, axes), "dilations": dilations, "group": groups}
    window["pads"] = rng.integers(0, np.tile((size - 1) * dilations + 1 + (rng.random() < 0.2), 2))
    return node("ConvInteger", f"x{i} w{i} xz{i} wz{i}", f"y{i}", **window), x, constants


def random_dense(rng, i):
    depth = rng.integers(1, 150)
    x = random_bytes(rng, np.uint8, *rng.integers(1, 12, rng.integers(1, 3)), depth)
    constants = {f"w{i}": random_bytes(rng, np.uint8, depth, rng.integers(1, 70)), f"z{i}": random_bytes(rng, np.uint8)}
    return node("MatMulInteger", f"x{i} w{i} z{i} z{i}", f"y{i}"), x, constants


def random_pool(rng, i):
    size = rng.integers(1, 8, 2)
    x = random_bytes(rng, rng.choice([np.int8, np.uint8]), 2, rng.integers(1, 40), *(size + rng.integers(0, 20, 2)))
    window = {"kernel_shape": size, "strides": rng.integers(1, 4, 2), "pads": rng.integers(0, np.tile(size, 2))}
    return node("MaxPool", f"x{i}", f"y{i}", **window), x, {}


def random_arithmetic(rng, i):
    x = random_bytes(rng, rng.choice([np.int8, np.uint8]), *rng.integers(1, 30, rng.integers(1, 4)))
    other = random_bytes(rng, x.dtype, *x.shape[rng.integers(0, x.ndim) :])
    return node(rng.choice(["Add", "Sub", "Mul", "Min", "Max"]), f"x{i} k{i}", f"y{i}"), x, {f"k{i}": other}


def random_integer_layers(seed):
    rng = np.random.default_rng(seed)
    makers = [random_convolution] * 5 + [random_dense, random_pool, random_arithmetic]
    nodes, inputs, constants = zip(*(make(rng, i) for i, make in enumerate(makers)), strict=True)
    inputs = {f"x{i}": x for i, x in enumerate(inputs)}
    constants = {name: value for some in constants for name, value in some.items()}
    return make_model(nodes, inputs, [f"y{i}" for i in range(len(nodes))], constants), inputs


@pytest.mark.parametrize(
    ("config", "seed"),
    [(STANDARD, 0), (CRAMPED, 1)]
    + [
        pytest.param(config, seed, marks=pytest.mark.full)
        for seed in range(2, 2 + 4 * EFFORT)
        for config in (STANDARD, CRAMPED, WIDE)
    ],
)
def test_integer_layers_are_exact(config, seed):
    model, inputs = random_integer_layers(seed)
    built = library.compile(model, f"vta -config={config}", fallback=False, threads=1)
    assert built.placement["vta"] >= len(inputs)
    assert_outputs_close(built.run(inputs), run_onnxruntime(model, inputs))


def weights(*shape, seed):
    return random_floats(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


def residual_network(batch=1):
    """With each kind of layer that is quantized, and a first and a last that VTA leaves to the CPU."""
    same = {"pads": [1] * 4}
    nodes = [
        node("Conv", "x w0 b0", "c0", name="first", **same),
        node("Relu", "c0", "r0"),
        node("MaxPool", "r0", "p0", name="pool", kernel_shape=[3, 3], strides=[2, 2], **same),
        node("Conv", "p0 w1 b0", "c1", name="depthwise", group=20, **same),
        node("Clip", "c1 zero six", "r1"),
        node("Conv", "r1 w2", "c2", name="pointwise"),
        node("Add", "c2 p0", "sum", name="residual"),
        node("Relu", "sum", "r2"),
        node("Conv", "r2 w3", "c3", name="grouped", group=2, strides=[2, 1], **same),
        node("AveragePool", "c3", "p1", name="average", kernel_shape=[2, 2]),
        node("MaxPool", "c3", "p2", name="signed pool", kernel_shape=[2, 2]),
        node("Relu", "p1", "r3", name="lone relu"),
        node("Add", "p1 p2", "s1", name="lone sum"),
        node("Add", "s1 r3", "s2"),
        node("GlobalAveragePool", "s2", "mean", name="mean"),
        node("Flatten", "mean", "row"),
        node("Gemm", "row w4 b4", "logits", name="dense", transB=1),
        node("Softmax", "logits", "y", name="softmax"),
    ]
    shapes = [(20, 1, 3, 3), (20, 1, 3, 3), (20, 20, 1, 1), (24, 10, 3, 3), (7, 24)]
    constants = {f"w{i}": weights(*shape, seed=i) for i, shape in enumerate(shapes)}
    constants |= {"b0": random_floats(20) / 4, "b4": random_floats(7), "zero": np.float32(0), "six": np.float32(6)}
    return make_model(nodes, {"x": (np.float32, [batch, 1, 14, 18])}, ["logits", "y"], constants)


def assert_logits_close(got, model, inputs):
    assert_outputs_close({"logits": got["logits"]}, {"logits": run_onnxruntime(model, inputs)["logits"]}, 0.02)


SAMPLES = {"x": random_floats(24, 1, 14, 18, seed=7)}
PICTURE = {"x": SAMPLES["x"][:1]}


@pytest.mark.parametrize("config", [STANDARD, CRAMPED, pytest.param(WIDE, marks=pytest.mark.full)])
def test_a_float_network_is_quantized_for_any_batch(config):
    model, inputs = residual_network("n"), {"x": random_floats(3, 1, 14, 18)}
    built = library.compile(model, f"vta -config={config}", calibration=SAMPLES, threads=1)
    assert built.placement["vta"] == 11
    assert [name.split(" + ")[0] for name in built.fallbacks] == ["first", "softmax"]
    got = built.run(inputs)
    assert_logits_close(got, model, inputs)
    interpreted = library.compile(model, f"interp -device=vta -config={config}", calibration=SAMPLES)
    np.testing.assert_array_equal(got["logits"], interpreted.run(inputs)["logits"])
    np.testing.assert_array_equal(built.run({"x": inputs["x"][2:]})["logits"], got["logits"][2:])
    assert built.run({"x": inputs["x"][:0]})["y"].shape == (0, 7)


@pytest.mark.parametrize("length", [5, pytest.param("n", marks=pytest.mark.full)])
def test_rows_and_sequences_are_images_too(length):
    nodes = [
        node("MatMul", "x w0", "m0"),
        node("Add", "b m0", "a0"),
        node("Relu", "a0", "r0"),
        node("MatMul", "r0 w1", "m1"),
        node("Add", "m1 x", "rows", name="skip"),
        node("Conv", "line w2", "c2", pads=[17, 2], dilations=[9], name="padded beyond a LOAD"),
        node("Add", "c2 table", "a2", name="constant residual"),
        node("MaxPool", "a2", "pooled", kernel_shape=[3], pads=[1, 1]),
    ]
    constants = {"w0": weights(40, 24, seed=0).T, "w1": weights(24, 40, seed=1).T, "w2": weights(6, 8, 3, seed=2)}
    constants |= {"b": random_floats(40), "table": random_floats(6, 31)}
    samples = {"x": random_floats(16, 5, 24), "line": random_floats(16, 8, 30)}
    shapes = {"x": (np.float32, [2, length, 24]), "line": (np.float32, [2, 8, 30])}
    model, inputs = make_model(nodes, shapes, ["rows", "pooled"], constants), {k: v[:2] for k, v in samples.items()}
    options = {"calibration": samples, "ranges": "minmax"}
    built = library.compile(model, "vta", fallback=False, threads=1, **options)
    assert built.placement["vta"] == 4
    got = built.run(inputs)
    assert_outputs_close(got, run_onnxruntime(model, inputs), 0.02)
    assert_outputs_close(got, library.compile(model, "interp -device=vta", **options).run(inputs), 0)


@pytest.fixture
def network(tenon):
    """The words that compile the network for VTA."""
    return [tenon.save(residual_network()), "--calibration", save_arrays(tenon.folder / "samples.npz", SAMPLES)]


def test_verify_finds_every_layer_exact(tenon, network):
    layers = tenon.json("verify", *network, "--target", "vta", "--threads", 1)["layers"]
    errors = {layer["name"]: layer["error"] for layer in layers}
    assert errors.pop("y") < 1e-6
    assert set(errors) >= {"r0", "p0", "r1", "r2", "c3", "p1", "p2", "r3", "s1", "s2", "mean", "logits"}
    assert set(errors.values()) == {0}


def test_compare_sets_vta_beside_the_float_model(tenon):
    model, (_, sample, x) = picture_sum(np.float32)
    given = ["--calibration", save_arrays(tenon.folder / "some.npz", {"x": sample})]
    given += ["-i", save_arrays(tenon.folder / "all.npz", {"x": x + 0.25})]
    exact, quantized = tenon.json("compare", tenon.save(model), *given, "--target", "vta", "--dtype", "int8")["types"]
    assert exact["largest_error"] == 0 < quantized["largest_error"] < 2


def test_dumps_replay_on_another_vta(tenon, network):
    (tenon.folder / "vta_config.json").write_text(json.dumps(CONFIG_FILE))
    words = [*network, "--target", "vta -config=vta_config.json"]
    report = tenon.json("compile", *words, "-o", "m.tenon", "--dump-code", "code")
    assert report["target"].startswith(f"vta -config={CRAMPED} -mcpu=")
    streams = sorted((tenon.folder / "code").glob("vta-step*.json"))
    assert len(streams) == report["placement"]["vta"]
    for stream in streams:
        listing = stream.with_suffix(".txt").read_text().split("\n\n")[0].splitlines()[1:]
        names = [["LOAD", "STORE", "GEMM", "FINISH", "ALU"][opcode] for opcode in vta_replay.replay(stream)]
        assert [line.split()[1] for line in listing] == names
    cycles = sum(json.loads(stream.read_text())["cycles"] for stream in streams)
    assert tenon.json("bench", "m.tenon", "--runs", 2)["cycles"] == cycles


def test_the_reports_give_reasons_and_counts(tenon, network):
    words = [*network, "--target", "vta"]
    report = tenon.json("compile", *words, "-o", "m.tenon")
    first, softmax = report["fallbacks"]
    assert first["layers"].startswith("first")
    assert "1 input channel," in first["reason"]
    assert (softmax["layers"], softmax["reason"]) == ("softmax", "VTA has no instruction for softmax")
    assert softmax["reason"] in tenon.call("compile", *words, "-o", "m.tenon").stdout
    assert all(0 <= layer["error"] < 0.05 for layer in report["layers"])

    profile = tenon.json("profile", "m.tenon", "--runs", 1)
    steps = {kernel["layers"].split(" + ")[0]: kernel for kernel in profile["kernels"] if kernel["device"] == "vta"}
    assert sum(step["cycles"] for step in steps.values()) == profile["cycles"]
    assert (steps["pointwise"]["gemm_cycles"], steps["pointwise"]["dram_bytes_written"]) == (7 * 9 * 2 * 2, 7 * 9 * 32)
    assert steps["pointwise"]["flops"] == 2 * 7 * 9 * 20 * 20
    assert (steps["pool"]["gemm_cycles"], steps["pool"]["alu_cycles"]) == (0, 7 * 9 * 2 * 9 * 2)
    assert profile["gemm_utilization"] == pytest.approx(profile["gemm_cycles"] / profile["cycles"], rel=1e-3)
    for command in "bench", "profile":
        assert f"{profile['cycles']} simulated cycles" in tenon.call(command, "m.tenon", "--runs", 1).stdout


def test_loads_overlap_the_gemms():
    x = random_bytes(np.random.default_rng(0), np.int8, 1, 256, 14, 14)
    w = random_bytes(np.random.default_rng(1), np.int8, 128, 256, 3, 3)
    model = make_model([node("ConvInteger", "x w", "y", pads=[1] * 4)], {"x": x}, ["y"], {"w": w})
    built = library.compile(model, "vta", threads=1)
    assert built.counters is None
    assert_outputs_close(built.run({"x": x}), run_onnxruntime(model, {"x": x}))
    counted = built.counters
    assert counted["gemm_cycles"] == 14 * 14 * 16 * 8 * 9
    assert counted["cycles"] < counted["gemm_cycles"] + counted["alu_cycles"] + counted["bytes_read"] / 8 / 2


def test_rows_longer_than_a_stride_holds():
    x = random_bytes(np.random.default_rng(0), np.int8, 1, 4, 3, 66000)
    w = random_bytes(np.random.default_rng(1), np.int8, 2, 4, 3, 1)
    model = make_model([node("ConvInteger", "x w", "y", pads=[1, 0, 1, 0], strides=[1, 9])], {"x": x}, ["y"], {"w": w})
    built = library.compile(model, "vta", fallback=False, threads=1)
    assert_outputs_close(built.run({"x": x}), run_onnxruntime(model, {"x": x}))


def picture_sum(dtype):
    pictures = random_bytes(np.random.default_rng(0), np.uint8, 3, 1, 12, 17, 3).astype(dtype)
    return make_model([node("Add", "x k", "y", name="sum")], {"x": pictures[0]}, ["y"], {"k": pictures[0]}), pictures


def test_a_float_sum_needs_samples():
    model, (picture, sample, x) = picture_sum(np.float32)
    plain = library.compile(model, "vta")
    assert plain.placement == {"cpu": 1}
    assert "--calibration" in plain.fallbacks["sum"]
    np.testing.assert_array_equal(plain.run({"x": x})["y"], x + picture)
    assert plain.counters["cycles"] == 0
    with pytest.raises(library.UnsupportedError, match=r"'sum'.*--calibration"):
        library.compile(model, "vta", fallback=False)

    built = pickle.loads(pickle.dumps(library.compile(model, "vta", calibration={"x": sample}, fallback=False)))
    assert (built.placement["vta"], built.device) == (1, library.Device("vta"))
    np.testing.assert_allclose(built.run({"x": x})["y"], x + picture, atol=2)
    assert built.counters["alu_cycles"] > built.counters["gemm_cycles"] == 0


def test_a_server_runs_it_and_counts(tenon, farm):
    model, (picture, _, x) = picture_sum(np.uint8)
    server = farm.server()
    np.testing.assert_array_equal(tenon.run(model, {"x": x}, "--target", "vta", *server.flags)["y"], x + picture)
    words = ["profile", "model.onnx", "--target", "vta", "--runs", 2]
    here, there = tenon.json(*words), tenon.json(*words, *server.flags)
    assert there["device"] == here["device"] == "VTA simulator"
    assert there["cycles"] == here["cycles"] > 0
    assert [kernel["alu_cycles"] for kernel in there["kernels"]] == [kernel["alu_cycles"] for kernel in here["kernels"]]

    model, (picture, sample, x) = picture_sum(np.float32)
    with server.connect() as remote:
        built = remote.compile(model, "vta", calibration={"x": sample})
        np.testing.assert_allclose(built.run({"x": x})["y"], x + picture, atol=2)
        assert built.counters["alu_cycles"] > 0


def test_layers_can_be_kept_in_float():
    model = residual_network()
    kept = library.compile(model, "vta", calibration=SAMPLES, keep_float="dense", threads=1)
    assert "--keep-float" in kept.fallbacks["dense"]
    assert_logits_close(kept.run(PICTURE), model, PICTURE)
    with pytest.warns(UserWarning, match="nothing was quantized"):
        strict = library.compile(model, "vta", calibration=SAMPLES, max_layer_error=1e-9, threads=1)
    assert "vta" not in strict.placement
    assert any("would add an error" in reason for reason in strict.fallbacks.values())
    assert_outputs_close(strict.run(PICTURE), run_onnxruntime(model, PICTURE))


def test_what_vta_cannot_do_runs_on_the_cpu():
    branch = make_model([node("MatMul", "row w", "z", name="inner")], {}, {"z": (np.float32, [2, 4])}).graph
    nodes = [
        node("Conv", "volume w3", "a", name="volume"),
        node("Conv", "image w2", "b", name="any size"),
        node("MatMul", "row matrix", "c", name="variable"),
        node("MatMul", "row broken", "d", name="infinite"),
        node("Tanh", "row", "e", name="tanh"),
        node("If", "flag", "f", then_branch=branch, else_branch=branch),
        node("Conv", "line w1", "g", name="wide", dilations=[1100]),
    ]
    shapes = {"volume": (1, 4, 3, 3, 3), "image": (1, 4, 5, 5), "row": (2, 4), "matrix": (4, 4), "line": (1, 4, 1200)}
    inputs = {name: random_floats(*shape) for name, shape in shapes.items()} | {"flag": np.array([True])}
    constants = {f"w{axes}": random_floats(2, 4, *[2] * axes) for axes in (1, 2, 3)}
    constants |= {"w": random_floats(4, 4), "broken": np.full((4, 1), [[np.inf], [1], [1], [1]], np.float32)}
    model = make_model(nodes, inputs | {"image": (np.float32, [1, 4, "h", "w"])}, list("abcdefg"), constants)
    built = library.compile(model, "vta", calibration=inputs, threads=1)
    words = {"volume": "more than two axes", "any size": "--shape", "variable": "not constant", "tanh": "ALU"}
    words |= {"infinite": "not finite", "inner": "a branch", "wide": "1101 wide"}
    assert {name: word for name, word in words.items() if word in built.fallbacks[name]} == words
    assert_outputs_close(built.run(inputs), run_onnxruntime(model, inputs))


@pytest.mark.parametrize(("scale", "bias"), [(1e-12, 0), (1e12, 1), (1e-6, 1e3), (0, 1)])
def test_extreme_weights_do_not_overflow(scale, bias):
    """One channel is unlike the others, and the inputs are then far larger than the samples were."""
    w, b, samples = weights(8, 16, seed=1), np.zeros(8, np.float32), random_floats(32, 16)
    w[0] *= scale
    b[0] = bias
    model = make_model([node("Gemm", "x w b", "y", transB=1)], {"x": samples}, ["y"], {"w": w, "b": b})
    built = library.compile(model, "interp -device=vta", calibration=samples, ranges="minmax")
    assert_outputs_close(built.run({"x": samples}), {"y": samples @ w.T + b}, 0.02)
    limited = np.clip(1000 * np.sign(w[np.arange(32) % 8]), samples.min(), samples.max())
    assert_outputs_close(built.run({"x": 1000 * np.sign(w[np.arange(32) % 8])}), {"y": limited @ w.T + b}, 0.02)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "stops being JSON at line 1"),
        ('{\n"LOG_BLOCK": 4,\n}', "stops being JSON at line 3"),
        ("[1]", "not a JSON object"),
        (json.dumps(CONFIG_FILE | {"LOG_BLOCK": "4"}), 'it must give "LOG_BLOCK"'),
        (json.dumps(CONFIG_FILE | {"LOG_BATCH": -1}), 'it must give "LOG_BATCH"'),
        (json.dumps(CONFIG_FILE | {"LOG_WGT_WIDTH": 2}), "LOG_WGT_WIDTH must be 3"),
        (json.dumps(CONFIG_FILE | {"LOG_BLOCK": 9}), "LOG_BLOCK 2 to 6"),
        (json.dumps(CONFIG_FILE | {"LOG_WGT_BUFF_SIZE": 6}), "each buffer must hold"),
        (json.dumps(CONFIG_FILE | {"LOG_ACC_BUFF_SIZE": 20}), "too deep for the instructions"),
        (None, "No such file"),
    ],
)
def test_a_bad_configuration_is_named(tenon, text, words):
    if text is not None:
        (tenon.folder / "my.json").write_text(text)
    message = tenon.error("bench", tenon.save(picture_sum(np.uint8)[0]), "--target", "vta -config=my.json")
    assert words in message
    assert "my.json" in message


def test_tvms_spelling_and_another_host(tenon):
    path, target = tenon.save(picture_sum(np.uint8)[0]), f"ext_dev -device=vta -keys=vta,cpu -model=pynq_{WIDE}"
    report = tenon.json("compile", path, "--target", target, "--target-host", "llvm -mcpu=native", "-O", 0, "-o", "m")
    assert report["target"].startswith(f"vta -config={WIDE} -mcpu=")
    assert report["placement"]["vta"] == 1
