"""What tensor expressions compile to, the mistakes that they report, and their files."""

import gc
import os
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import ROOT, assert_outputs_close, random_floats
from te_cases import CASES

import tenon as library
from tenon import te
from tenon.te import _builder


def next_line():
    return re.escape(f"{__file__}:{sys._getframe(1).f_lineno + 1}")


def dense():
    a, b = te.placeholder(("rows", 32), name="a"), te.const(random_floats(32, 16, seed=1))
    bias, k = te.const(random_floats(16, seed=2)), te.reduce_axis((0, 32))
    sums = te.compute((a.shape[0], 16), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="sums")
    return te.function([a], [te.compute(sums.shape, lambda i, j: te.max(sums[i, j] + bias[j], 0), name="y")])


def test_a_matmul_by_hand_is_one_gemm_kernel_with_its_epilogue():
    model, a = library.compile(dense()), random_floats(9, 32)
    want = (a @ random_floats(32, 16, seed=1) + random_floats(16, seed=2)).clip(0)
    assert_outputs_close(model.run({"a": a}), {"y": want})
    [kernel] = library.profile(model, {"a": a}, runs=1).kernels
    assert kernel.kind.startswith("matmul")


def test_a_saved_function_is_a_model_for_the_command(tenon):
    dense().save(tenon.folder / "dense.te")
    report = tenon.json("inspect", "dense.te")
    assert (report["format"], report["parameters"]) == ("tensor expression", 33 * 16)
    a = random_floats(3, 32)
    got = tenon.run("dense.te", {"a": a}, "--target", "interp", "--outputs", "sums")
    assert_outputs_close(got, {"sums": a @ random_floats(32, 16, seed=1)})
    assert "no tensor named 'z'" in tenon.refusal("dense.te", {"a": a}, "--outputs", "z")


def test_inputs_that_share_a_size_must_agree_on_it():
    a, b = te.placeholder(("n",), name="a"), te.placeholder(("n",), name="b")
    function = te.function([a, b], {"y": a + b})
    assert library.inspect(function, shapes={"a": (3,)}).inputs[1].shape == (3,)
    with pytest.raises(library.Error, match=r"'b'"):
        library.compile(function, "interp").run({"a": random_floats(3), "b": random_floats(4)})


def test_a_placeholder_of_any_rank_takes_its_shape_from_the_options():
    x, v = te.placeholder(None, name="x"), random_floats(2, 3, 4)
    function = te.function([x], [(te.softmax(x) * 2).named("y")])
    got = library.compile(function, "interp", examples={"x": v}).run({"x": v})
    assert_outputs_close(got, {"y": 2 * np.exp(v) / np.exp(v).sum(-1, keepdims=True)})
    with pytest.raises(library.ArgumentError, match="how many axes"):
        library.compile(function, "interp")


@pytest.mark.parametrize(
    ("size", "element", "index"),
    [
        (8, lambda x, i: x[i + 1], "8"),
        (8, lambda x, i: x[-1], "-1"),
        (8, lambda x, i: te.select(i >= 3, x[i - 4], 0), "-1"),
        (8, lambda x, i: te.sum(x[i + (k := te.reduce_axis(2))], axis=k), "8"),
        ("n", lambda x, i: x[i + 1], "n"),
    ],
)
def test_an_index_that_is_known_to_be_out_of_range_is_refused_with_its_line(size, element, index):
    x = te.placeholder((size,), name="x")
    where = re.escape(f"{__file__}:{element.__code__.co_firstlineno}")
    with pytest.raises(library.ArgumentError, match=f"^{where}: axis 0 of 'x': index {index} is out of range"):
        te.compute(x.shape, lambda i: element(x, i))


def test_an_index_is_refused_once_a_pinned_shape_shows_it_to_be_out_of_range():
    x = te.placeholder(("n",), name="x")
    where = next_line()
    function = te.function([x], [te.compute(4, lambda i: x[2 * i], name="y")])
    with pytest.raises(library.ModelError, match=f"{where}: axis 0 of 'x': index 6 is out of range for its size of 5"):
        library.compile(function, "interp", shapes={"x": (5,)})
    model = library.compile(function, "interp")
    assert model.run({"x": np.arange(7, dtype=np.float32)})["y"].tolist() == [0, 2, 4, 6]
    with pytest.raises(library.RunError, match=f"{where}: axis 0 of 'x': index 6 is out of range for its size of 5"):
        model.run({"x": random_floats(5)})


def test_an_index_that_its_condition_keeps_in_range_has_no_check(tmp_path):
    x = te.placeholder(("n",))
    n = x.shape[0]
    guarded = te.compute(n + 2, lambda i: te.select((i > 0) & (i <= n), x[i - 1], 0))
    for tensor, has_check in (guarded, False), (te.compute(3, lambda i: x[i]), True):
        library.compile(te.function([x], [tensor]), "interp", dump_code=tmp_path)
        assert ("check" in (tmp_path / "00-import.txt").read_text()) == has_check


@pytest.mark.parametrize("target", ["interp", "cpu"])
def test_a_chain_of_selects_that_share_a_checked_value_stays_small(target):
    x, picks = te.placeholder(32, name="x"), te.placeholder(32, "int32", "picks")

    def chain(select, x, picks, has_two_reads=False):
        value = x[picks[0]]
        for j in range(1, 30, 2):
            value = select(x[j] > 0, value / 2, value + 1)
            value = select(x[j] > 0, value * x[picks[j]], value - (x[picks[j + 1]] if has_two_reads else 1))
        return value

    v, p = random_floats(32), np.arange(32, dtype=np.int32)[::-1].copy()
    want = chain(np.where, v, p)
    p[1::2][v[1::2] <= 0] = 99  # These are on sides that are not taken.
    function = te.function([x, picks], {"y": te.compute((), lambda: chain(te.select, x, picks))})
    assert_outputs_close(library.compile(function, target).run({"x": v, "picks": p}), {"y": want})
    with pytest.raises(library.UnsupportedError, match="over 1024 branches"):
        te.compute((), lambda: chain(te.select, x, picks, has_two_reads=True))


def test_a_remainder_is_no_index_into_an_empty_tensor():
    x = te.placeholder(("n",), name="x")
    model = library.compile(te.function([x], {"y": te.compute(3, lambda i: x[i % x.shape[0]])}), "interp")
    assert model.run({"x": np.float32([1, 2])})["y"].tolist() == [1, 2, 1]
    with pytest.raises(library.RunError, match="index 0 is out of range for its size of 0"):
        model.run({"x": np.float32([])})


def random_index(random, depth):
    """Python's text for a formula of the position `i` and the size `n`."""
    if depth == 0:
        return str(random.choice(["i", "i", "n", "-2", "1", "3"]))
    a, b = random_index(random, depth - 1), random_index(random, random.integers(depth))
    divisor = random.choice(["2", "-3", "n", "-n", "(i + 1)"])
    forms = (
        f"({a} + {b})",
        f"({a} - {b})",
        f"({a} * {b})",
        f"({a} // {divisor})",
        f"({a} % {divisor})",
        f"most({a}, {b})",
    )
    return str(random.choice(forms))


@pytest.mark.parametrize("size", [5, "n"])
def test_random_indices_are_refused_exactly_when_python_finds_them_out_of_range(size):
    random, values, outcomes = np.random.default_rng(0), np.arange(5, dtype=np.float32), set()
    for _ in range(100 * int(os.environ.get("TENON_TEST_EFFORT", 1))):
        index, left, right = (random_index(random, depth) for depth in (2, 1, 0))
        condition = f"{left} {random.choice(['<', '>=', '==', '!='])} {right}"
        both = f"lambda i, n, most: ({condition}, {index})"
        x = te.placeholder((size,), name="x")

        def in_python(n, both=both):
            pairs = [eval(both)(i, n, max) for i in range(n)]
            is_valid = all(0 <= at < n for holds, at in pairs if holds)
            return [at if holds else -1 for holds, at in pairs] if is_valid else "refused"

        def element(i, x=x, both=both):
            holds, at = eval(both)(i, x.shape[0], te.max)
            return te.select(holds, x[at], -1)

        try:
            function = te.function([x], {"y": te.compute(x.shape, element)})
            got = library.compile(function, "interp").run({"x": values})["y"].tolist()
        except library.Error as error:
            got = "refused" if "is out of range for its size" in str(error) else str(error)
            # An open size is refused as it is written if a branch fails at whichever sizes take it.
            sizes = range(1, 40) if size == "n" and isinstance(error, library.ArgumentError) else [5]
            assert got in map(in_python, sizes), both
        else:
            assert got == in_python(5), both
        outcomes.add(got == "refused")
    assert outcomes == {False, True}


def test_users_text_stays_out_of_the_generated_code(tmp_path):
    text = '*/ "); abort(); %s {0} /*'
    x, picks = te.placeholder((text,), name=text), te.placeholder(1, "int32", "picks")
    y = eval(compile("te.compute(1, lambda i: x[picks[i]], text + 'y')", text, "eval"), {"te": te, **locals()})
    model = library.compile(te.function([x, picks], [y]), dump_code=tmp_path)
    sources = list(tmp_path.glob("*.c"))
    assert sources
    assert not any("abort" in source.read_text() for source in sources)
    with pytest.raises(library.RunError, match=re.escape(f"{text}:1: axis 0 of '{text}': index 5 is out of range")):
        model.run({text: random_floats(2), "picks": np.int32([5])})


def variable_after_its_block(x):
    loops = te.Loops()
    y = loops.output(1)
    with loops.range(4) as i:
        last = loops.variable(x[i, 0])
    y[0] = last
    loops.finish()


def swap_without_a_variable(x):
    y = te.Loops().output(2)
    y[0], y[1] = y[1], y[0]


def load_from_before_a_loop(x):
    loops = te.Loops()
    y = loops.output(4)
    first = y[0]
    with loops.range(4) as i:
        y[i] = first + 1


def store_past_the_end(x):
    loops = te.Loops()
    y = loops.output(4, name="y")
    with loops.range(4) as i:
        y[i + 1] = x[i, 0]
    loops.finish()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x[0], "takes an index for each of its axes"),
        (lambda x: te.compute(4, lambda i: x[i / 2, 0]), "divide with //"),
        (lambda x: te.compute(4, lambda i: x[i, te.reduce_axis(3)]), "uses an axis outside"),
        (lambda x: te.compute(4, lambda i: x), "must be a scalar expression"),
        (lambda x: te.compute(4, lambda i: x + i), "mixes a whole tensor"),
        (lambda x: te.compute(4, lambda i: te.sum(x[0, 0], axis=te.reduce_axis(i))), "depends on data or on another"),
        (lambda x: te.compute(-1, lambda i: 0), "negative"),
        (lambda x: te.select(x, 1, 0), "condition must be bool"),
        (lambda x: x.astype("uint8") + 300, "300 does not fit in uint8"),
        (lambda x: x.astype("uint32") + x.astype("int32"), "neither holds"),
        (lambda x: x.astype("string"), "is not a type"),
        (lambda x: x @ x, "3 columns, but the second has 4 rows"),
        (lambda x: te.function([x + 1], [x]), "is not a placeholder"),
        (lambda x: te.function([], [x + 1]), "not among its inputs"),
        (lambda x: te.function([x], [x + te.var("m")]), "no input gives a value to the size 'm'"),
        (lambda x: te.function([x], [x.named("a"), (-x).named("a")]), "two outputs are named 'a'"),
        (lambda x: te.Loops().output(1, "int32").__setitem__(0, x[0, 0]), "stores a float"),
        (variable_after_its_block, "outside the block that declares it"),
        (swap_without_a_variable, "used after a store"),
        (load_from_before_a_loop, "used after a store"),
        (store_past_the_end, "axis 0 of 'y': index 4 is out of range"),
    ],
)
def test_a_mistake_is_reported_at_once_with_its_line(mistake, message):
    x = te.placeholder((4, 3))
    with pytest.raises(library.Error, match=message) as error:
        mistake(x)
    assert f"{__file__}:" in str(error.value)
    assert (x + 1).shape == (4, 3)


def test_python_cannot_branch_on_an_expression():
    x = te.placeholder(3)
    with pytest.raises(TypeError, match=r"te\.select"):
        te.compute(3, lambda i: max(x[i], 0))


def test_threads_build_at_once_and_the_builder_goes_with_its_values():
    with ThreadPoolExecutor(4) as pool:
        functions = list(pool.map(lambda _: dense(), range(16)))
    assert set(functions) == {pickle.loads(pickle.dumps(dense()))}
    gc.collect()
    assert len(_builder._shared) == 0


@pytest.mark.parametrize("path", sorted((ROOT / "tests/cases/te").glob("*.te")), ids=lambda path: path.stem)
def test_a_file_that_was_saved_earlier_still_runs(path):
    _, inputs, want = CASES[path.stem]()
    assert_outputs_close(library.compile(path, "interp").run(inputs), want)


def test_a_damaged_file_is_refused():
    data = dense().data
    for damaged, message in [
        (data[:7], "cut short"),
        (data.replace(b"\r\n", b"\n"), "copied as text"),
        (data[:-3], "truncated"),
        (data[:11], "ends before its function"),
        (data[:10] + b"\2" + data[11:], "version 2"),
        (data.replace(b"compute", b"commute"), "no such operation"),
    ]:
        with pytest.raises(library.Error, match=message):
            library.compile(damaged, "interp")


@pytest.mark.parametrize("name", ["formulas", "loops"])
def test_changed_bytes_never_cause_an_internal_error(name):
    data, random = CASES[name]()[0].data, np.random.default_rng(0)
    refusals = []
    for _ in range(100):
        changed = np.frombuffer(data, np.uint8).copy()
        changed[random.choice(np.flatnonzero(changed[:-1] == 0x10)) + 1] = random.integers(0, 60)  # an argument
        try:
            library.compile(changed.tobytes(), "interp")
        except library.Error as error:
            refusals.append(str(error))
    assert refusals
    assert [message for message in refusals if "internal error" in message] == []


def test_the_limits_on_loops():
    loops = te.Loops()
    y = loops.output(1)

    def nest(depth):
        with loops.range(2):
            nest(depth - 1) if depth else y.__setitem__(0, 1)

    nest(64)
    with pytest.raises(library.UnsupportedError, match="nested at most 64 deep"):
        loops.finish()
