"""Shorthand for the tests of the ONNX importer."""

import numpy as np
from helpers import assert_outputs_close, make_model, node, run_onnxruntime
from onnx import helper

INTERP = ("--target", "interp")


def one_node(op, inputs, opset=18, /, outputs="y", fixed=(), **attributes):
    """A model of one node, and its feed. An input that is None is left out, and those in `fixed` are constants."""
    arrays = {name: np.asarray(array) for name, array in inputs.items() if array is not None}
    feed = {name: array for name, array in arrays.items() if name not in fixed}
    operator = node(op, [name if name in arrays else "" for name in inputs], outputs, **attributes)
    model = untyped_model([operator], feed, outputs.split(), {name: arrays[name] for name in fixed}, opset)
    if operator.domain:
        model.opset_import.append(helper.make_opsetid(operator.domain, 1))
    return model, feed


def untyped_model(nodes, inputs, outputs, constants=None, opset=18):
    """Its outputs declare nothing, so it may be one that shape inference would refuse."""
    model = make_model(nodes, inputs, {}, constants, opset)
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in outputs)
    return model


def body(nodes, inputs, outputs, constants=None):
    return untyped_model(nodes, inputs, outputs.split(), constants).graph


def assert_matches_onnxruntime(tenon, model, feed, tolerance=1e-5):
    assert_outputs_close(tenon.run(model, feed, *INTERP), run_onnxruntime(model, feed), tolerance)


def assert_one_artifact_matches(tenon, model, *feeds):
    """Compiles with the declared shapes, which may be symbolic."""
    tenon.call("compile", tenon.save(model), "-o", "model.tenon")
    for feed in feeds:
        assert_outputs_close(tenon.run("model.tenon", feed), run_onnxruntime(model, feed))
