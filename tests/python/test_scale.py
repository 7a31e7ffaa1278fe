"""Graphs far deeper than any stack."""

import numpy as np
import pytest
from helpers import make_model, node, random_floats

SMALL_STACK = ["sh", "-c", 'ulimit -s 1024 && exec "$@"', "sh"]


@pytest.mark.parametrize("length", [3000, pytest.param(100_000, marks=pytest.mark.full)])
def test_a_long_chain_compiles_and_runs_on_a_small_stack(tenon, length):
    """The order and the constants are random, so that no two kernels are the same."""
    steps = [("Add", np.add), ("Abs", np.abs), ("Mul", np.multiply), ("Neg", np.negative), ("Sub", np.subtract)]
    rng, x = np.random.default_rng(0), random_floats(37)
    nodes, constants, want = [], {}, x
    for i in range(length):
        op, function = steps[rng.integers(len(steps))]
        constants[f"c{i}"] = np.float32(rng.uniform(0.99, 1.01))
        nodes.append(node(op, [f"t{i}", f"c{i}"][: function.nin], [f"t{i + 1}"]))
        want = function(*[want, constants[f"c{i}"]][: function.nin])
    model = make_model(nodes, {"t0": x}, {f"t{length}": want}, constants)
    np.testing.assert_array_equal(tenon.run(model, {"t0": x}, launcher=SMALL_STACK)[f"t{length}"], want)
