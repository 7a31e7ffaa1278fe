"""Composite operators, and weights that are quantized by blocks."""

import pytest
from helpers import assert_outputs_close
from tflite_recent import MODELS

import tenon


@pytest.mark.parametrize("target", ["interp", "cpu"])
@pytest.mark.parametrize("name", MODELS)
def test_against_numpy(name, target):
    model, want = MODELS[name]
    got = tenon.compile(model.bytes(), target).run(model.examples)
    assert_outputs_close(got, dict(zip(got, want, strict=True)))
