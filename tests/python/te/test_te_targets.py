"""Tensor expressions give NumPy's results on every target. The case "ssd" is examples/te/ssd_boxes.py."""

import runpy
import sys

import numpy as np
import pytest
from helpers import ROOT, assert_outputs_close
from opencl import needs_opencl
from stand_ins import make_gpu
from te_cases import CASES

import tenon as library
from boards import needs_arm_tools
from tenon import te


def cases(*quick):
    return pytest.mark.parametrize(
        "name", [pytest.param(name, marks=() if name in quick else pytest.mark.full) for name in CASES]
    )


def check(name, *target, **options):
    function, inputs, want = CASES[name]()
    assert_outputs_close(library.compile(function, *target, **options).run(inputs), want)


@cases(*CASES)
@pytest.mark.parametrize("optimize", [False, True])
def test_the_interpreter(name, optimize):
    check(name, "interp", optimize=optimize)


@cases("loops", "ssd")
def test_the_cpu(name):
    check(name, "cpu")


@needs_opencl
@cases()
def test_opencl(name):
    check(name, "opencl", fallback=False)


@cases()
@pytest.mark.parametrize("api", ["cuda", "metal"])
def test_the_stand_ins(name, api, tmp_path, tmp_path_factory):
    function, inputs, want = CASES[name]()
    function.save(tmp_path / "model.te")
    assert_outputs_close(make_gpu(api, "reverse", tmp_path, tmp_path_factory).run(tmp_path / "model.te", inputs), want)


@needs_arm_tools
@pytest.mark.full
@pytest.mark.parametrize("name", ["ssd", "loops", "formulas"])
def test_a_cortex_m(name):
    function, inputs, want = CASES[name]()
    assert_outputs_close(library.compile(function, board="mps2-an500", examples=inputs).run(inputs), want)


def test_the_ssd_example_prints_its_boxes(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ssd_boxes.py", "interp"])
    runpy.run_path(ROOT / "examples/te/ssd_boxes.py", run_name="__main__")
    want = CASES["ssd"]()[2]
    labels = [int(line.split()[1]) for line in capsys.readouterr().out.splitlines()]
    assert labels == want["boxes"][: want["count"], 0].tolist()


with_checks = pytest.mark.parametrize(
    "target", ["interp", "cpu", pytest.param("opencl", marks=[needs_opencl, pytest.mark.full])]
)


@with_checks
def test_a_store_at_an_index_from_the_data_is_checked(target):
    labels, loops = te.placeholder((None,), "int32", "labels"), te.Loops()
    counts = loops.output(3, "int32", "counts")
    with loops.range(labels.shape[0]) as i:
        counts[labels[i]] = 1
    model = library.compile(te.function([labels], loops.finish()), target)
    assert model.run({"labels": np.int32([2, 0])})["counts"].tolist() == [1, 0, 1]
    for wrong in 3, -1, 2**30:
        with pytest.raises(
            library.RunError, match=rf"test_te_targets.py:\d+: axis 0 of 'counts': index {wrong} is out"
        ):
            model.run({"labels": np.int32([1, wrong])})


@with_checks
def test_a_while_loop_ends_when_a_check_fails(target):
    """A GPU reads zeros out of range, on which neither of these loops would end."""
    x, steps, loops = te.placeholder(3, "int32", "x"), te.placeholder(3, "int32", "steps"), te.Loops()
    at = loops.output(2, "int64", "at")
    with loops.while_(x[at[0]] == 0):
        at[0] += 1
    with loops.while_(at[1] < 10):
        at[1] += steps[at[1]]
    model = library.compile(te.function([x, steps], loops.finish()), target)
    good = {"x": np.int32([0, 0, 1]), "steps": np.int32([2, 0, 9])}
    assert model.run(good)["at"].tolist() == [2, 11]
    for name, wrong in ("x", [0, 0, 0]), ("steps", [3, 0, 0]):
        with pytest.raises(library.RunError, match=f"of '{name}': index 3 is out of range"):
            model.run(good | {name: np.int32(wrong)})


@with_checks
def test_a_check_in_an_inner_loops_condition_ends_the_outer_loop(target):
    x, loops = te.placeholder(3, "int32", "x"), te.Loops()
    at = loops.output(1, "int64", "at")
    with loops.while_(at[0] != 2):
        at[0] = 0
        with loops.while_(x[at[0]] == 0):
            at[0] += 1
    model = library.compile(te.function([x], loops.finish()), target)
    assert model.run({"x": np.int32([0, 0, 1])})["at"].tolist() == [2]
    with pytest.raises(library.RunError, match="index 3 is out of range"):
        model.run({"x": np.int32([0, 0, 0])})
