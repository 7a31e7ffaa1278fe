"""The driver that all formats share takes a graph of any length, without recursion and in linear time."""

from itertools import pairwise

import graphdef
import mxnet_files
import numpy as np
import pytest
from helpers import make_model, node
from tflite_writer import Model

X = np.float32([1, -2, 3])


def onnx_chain(tenon, links):
    """The nodes are listed last first, so that ordering them must follow the whole chain."""
    return tenon.save(make_model([node("Neg", a, b) for a, b in reversed(links)], {"x": X}, ["y"]))


def tensorflow_chain(tenon, links):
    nodes = [graphdef.node(b, "Neg", a) for a, b in reversed(links)]
    return graphdef.write(tenon, graphdef.placeholder("x", X.shape), *nodes)


def mxnet_chain(tenon, links):
    return mxnet_files.write_model(tenon.folder, mxnet_files.make_symbol(*[(b, "negative", a, {}) for a, b in links]))


def tflite_chain(tenon, links):
    model = Model()
    tensor = model.input(X, name="x")
    for _ in links:
        tensor = model.op("NEG", tensor)
    (tenon.folder / "model.tflite").write_bytes(model.bytes())
    return "model.tflite"


def links_of(length, first="x"):
    return list(pairwise([first, *(f"t{i}" for i in range(length - 1)), "y"]))


@pytest.mark.parametrize("length", [1001, pytest.param(100_001, marks=pytest.mark.full)])
@pytest.mark.parametrize("chain", [onnx_chain, tensorflow_chain, mxnet_chain, tflite_chain])
def test_a_long_chain_runs(tenon, chain, length):
    if chain is tflite_chain:
        length = min(length, 20_001)  # the tests' own writer takes quadratic time
    (got,) = tenon.run(chain(tenon, links_of(length)), {"x": X}, "--target", "interp", timeout=60).values()
    np.testing.assert_array_equal(got, -X)


@pytest.mark.parametrize("chain", [onnx_chain, tensorflow_chain])
def test_a_long_cycle_gets_a_short_message(tenon, chain):
    message = tenon.refusal(chain(tenon, links_of(1000, first="y")), {"x": X}, "--outputs", "y", "--target", "interp")
    assert "node 'y' depends on itself: the graph has a cycle, through the nodes 'y' -> 't0' -> 't1'" in message
    assert "-> 't11' -> ... -> 'y'" in message
