"""Shorthand for tests of ONNX models whose ranks, lengths and sizes depend on the run."""

import numpy as np
import pytest
from helpers import assert_outputs_close, node, run_onnxruntime
from onnx import TensorProto, helper
from onnx_cases import untyped_model
from opencl import needs_opencl

# The interpreter is given the model's file, so it sees fixed shapes. The others run one artifact at every shape.
TARGETS = [
    "cpu",
    pytest.param("interp", marks=pytest.mark.full),
    pytest.param("opencl", marks=[needs_opencl, pytest.mark.full]),
]
on_every_target = pytest.mark.parametrize("target", TARGETS)

TYPES = {"f": TensorProto.FLOAT, "i": TensorProto.INT64, "b": TensorProto.BOOL}
CONSTANTS = {"zero": np.int64([0]), "one": np.int64([1]), "two": np.int64(2), "yes": np.array(True)}
COUNT = (np.int64, [])


def floats(*shape):
    return (np.float32, list(shape))


def graph(inputs, outputs, *nodes):
    """Each value is NAME:TYPE, from TYPES. After the letter, 0 is a scalar, * a sequence and ? an optional."""

    def declare(word):
        name, kind = word.split(":")
        made = helper.make_tensor_type_proto(TYPES[kind[0]], [] if "0" in kind else None)
        if "*" in kind:
            made = helper.make_sequence_type_proto(made)
        return helper.make_value_info(name, helper.make_optional_type_proto(made) if "?" in kind else made)

    return helper.make_graph(nodes, "inner", [*map(declare, inputs.split())], [*map(declare, outputs.split())])


def loop(inputs, outputs, carried, results, *nodes, counter="i"):
    """A loop that never stops early. `inputs` starts with its count."""
    count, *initial = inputs.split()
    go_on = node("Identity", f"{counter}_go", f"{counter}_again")
    body = graph(f"{counter}:i0 {counter}_go:b0 {carried}", f"{counter}_again:b0 {results}", go_on, *nodes)
    return node("Loop", [count, "yes", *initial], outputs, body=body)


def choice(condition, outputs, then, otherwise):
    """Each branch is its declared outputs, and then its nodes."""
    return node("If", condition, outputs, then_branch=graph("", *then), else_branch=graph("", *otherwise))


def model_of(nodes, inputs, outputs="y", **constants):
    return untyped_model(nodes, inputs, outputs.split(), CONSTANTS | constants)


def assert_matches(tenon, target, model, *feeds):
    path = tenon.save(model)
    if target != "interp":
        tenon.call("compile", path, "-o", "model.tenon", "--target", target)
    for feed in feeds:
        got = tenon.run(path, feed, "--target", target) if target == "interp" else tenon.run("model.tenon", feed)
        assert_outputs_close(got, run_onnxruntime(model, feed))
