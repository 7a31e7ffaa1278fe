"""Graphs far deeper than any stack, and layers that repeat. tests/unit/test_growth.c counts what they cost."""

from itertools import pairwise

import large_models
import numpy as np
import pytest
from helpers import assert_outputs_close, load_arrays, make_model, node, random_floats, run_onnxruntime, value_info
from onnx import helper
from opencl import needs_opencl

SMALL_STACK = ["sh", "-c", 'ulimit -s 1024 && exec "$@"', "sh"]
ONE_GIGABYTE = ["sh", "-c", 'ulimit -v 1000000 && exec "$@"', "sh"]
TARGETS = ["cpu", pytest.param("opencl", marks=[needs_opencl, pytest.mark.full])]


def check_large(tenon, name, nodes, target="cpu", tolerance=1e-5):
    want = large_models.GRAPHS[name](nodes, tenon.folder)
    tenon.call("compile", "model.onnx", "-o", "model.tenon", "--target", target, launcher=SMALL_STACK)
    tenon.call("run", "model.tenon", "-i", "inputs.npz", "-o", "out.npz", launcher=SMALL_STACK * (target == "cpu"))
    assert_outputs_close(load_arrays(tenon.folder / "out.npz"), want, tolerance)


@pytest.mark.parametrize("length", [3000, pytest.param(100_000, marks=pytest.mark.full)])
def test_a_long_chain_compiles_and_runs_on_a_small_stack(tenon, length):
    check_large(tenon, "chain", length, tolerance=0)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("name", "nodes"), [("open-batch", 2400), ("ports", 2400), ("concat", 1100)])
def test_a_long_host_program_runs_from_a_table(tenon, name, nodes, target):
    check_large(tenon, name, nodes, target)


def test_a_long_chain_of_views_does_not_overflow_its_indices(tenon):
    check_large(tenon, "views", 200, tolerance=0)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_wide_concat_is_copied_part_by_part(tenon, axis, is_constant):
    shapes = [np.roll([1 + i % 3, 2, 3], axis) for i in range(100)]
    parts = {f"p{i}": random_floats(*shape, seed=i).astype(np.float16) for i, shape in enumerate(shapes)}
    inputs, constants = ({}, parts) if is_constant else (parts, {})
    model = make_model([node("Concat", list(parts), "y", axis=axis)], inputs, ["y"], constants)
    got = tenon.run(model, inputs, "--target", "interp", "-O0")
    assert_outputs_close(got, {"y": np.concatenate(list(parts.values()), axis)}, 0)


def test_a_long_loop_body_runs_from_a_table_inside_another(tenon):
    def layers(stem, first, count):
        names = [first, *(f"{stem}{i}" for i in range(count))]
        return [node("MatMul", [a, "w"], [b]) for a, b in pairwise(names)]

    x, flag = random_floats(2, 8), (bool, ())
    inputs = [value_info("iteration", (np.int64, ())), value_info("go", flag), value_info("h", x)]
    body = helper.make_graph(layers("a", "h", 1001), "body", inputs, [value_info("go", flag), value_info("a1000", x)])
    nodes = [node("Loop", "iterations - x", "y", body=body), *layers("b", "y", 1002)]
    rotation = np.roll(np.eye(8, dtype=np.float32), 1, 1)
    model = make_model(nodes, {"x": x}, {"b1001": x}, {"w": rotation, "iterations": np.int64(3)})
    np.testing.assert_array_equal(tenon.run(model, {"x": x})["b1001"], np.roll(x, 3 * 1001 + 1002, 1))


def test_a_check_in_a_table_names_its_own_input(tenon):
    names = [f"x{i}" for i in range(1100)]
    model = make_model([node("Sum", names, "y")], dict.fromkeys(names, (np.float32, ["n"])), ["y"])
    tenon.call("compile", tenon.save(model), "-o", "model.tenon")
    inputs = {name: np.ones(3 if name == "x777" else 2, np.float32) for name in names}
    assert "input 'x777', axis 0 ('n'): its size is 3" in tenon.refusal("model.tenon", inputs)


@pytest.mark.parametrize("target", TARGETS)
def test_an_unrolled_layer_reads_and_writes_each_step_at_its_own_offset(tenon, target):
    steps, x = range(48), {"x": random_floats(48, 2, 16), "h0": random_floats(2, 16, seed=1)}
    nodes = [node("Split", "x", [f"x{t}" for t in steps], num_outputs=len(steps))]
    for t in steps:
        nodes += [node("MatMul", f"h{t} w", f"p{t}"), node("Add", f"p{t} x{t}", f"h{t + 1}")]
    nodes.append(node("Concat", [f"h{t + 1}" for t in steps], "y", axis=0))
    model = make_model(nodes, x, ["y"], {"w": random_floats(16, 16, seed=2) / 8})
    got = tenon.run(model, x, "--target", target, "--dump-code", "code")
    assert_outputs_close(got, run_onnxruntime(model, x))
    assert "offset = " in next((tenon.folder / "code").glob("*-loops.txt")).read_text()


def test_a_repeat_has_its_own_weights_where_a_method_transforms_them(tenon):
    x = {"t0": random_floats(1, 64, 24, 24)}
    nodes = [node("Conv", f"t{i} w{which}", f"t{i + 1}", pads=[1] * 4) for i, which in enumerate([0, 1, 2, 1, 0])]
    model = make_model(nodes, x, ["t5"], {f"w{i}": random_floats(64, 64, 3, 3, seed=i) / 24 for i in range(3)})
    assert_outputs_close(tenon.run(model, x, "--dump-code", "code"), run_onnxruntime(model, x), 1e-4)
    loops = next((tenon.folder / "code").glob("*-loops.txt")).read_text()
    assert "winograd" in loops
    assert loops.count("as step") == 1


@pytest.mark.parametrize(("second", "kernels"), [(np.float16, 1), (np.float32, 2)])
def test_a_kernel_for_float16_weights_is_not_repeated_for_others(tenon, second, kernels):
    nodes = [node("Cast", name, f"wide_{name}", to=1) for name in "xab"]
    nodes += [node("MatMul", "wide_x wide_a", "y"), node("MatMul", "wide_x wide_b", "z")]
    weights = {"a": np.full((64, 64), 0.5, np.float16), "b": np.full((64, 64), 0.1, second)}
    model = tenon.save(make_model(nodes, {"x": (np.float16, [64, 64])}, ["y", "z"], weights))
    tenon.call("compile", model, "-o", "model.tenon", "--target", "cuda -arch=sm_80", "--dump-code", "code")
    assert (tenon.folder / "code/kernels.cu").read_text().count("/* matmul */") == kernels


@pytest.mark.parametrize(("target", "count"), [("interp", 1000), pytest.param("cpu", 140, marks=pytest.mark.full)])
def test_many_parts_of_open_sizes(tenon, target, count):
    """No part's place is written as the sum of all the sizes before it, which would take gigabytes."""
    sizes = np.random.default_rng(0).integers(0, 4, count)
    x, names = random_floats(2, sizes.sum()), [f"part{i}" for i in range(len(sizes))]
    nodes = [node("Split", "x sizes", names, axis=1), node("Concat", names[::-1], "y", axis=1)]
    model = make_model(nodes, {"x": x, "sizes": sizes}, {"y": (np.float32, [2, None])})
    got = tenon.run(model, {"x": x, "sizes": sizes}, "--target", target, launcher=ONE_GIGABYTE)["y"]
    np.testing.assert_array_equal(got, np.concatenate(np.split(x, sizes.cumsum()[:-1], axis=1)[::-1], axis=1))
