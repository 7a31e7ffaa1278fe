"""The dumps in docs/architecture.md are what the compiler gives for the model that the page describes."""

import platform
import re

import numpy as np
import pytest
from helpers import make_model, node, random_floats
from manual import blocks


def without_ids(text):
    """The numbers that make variables' names unique change with any edit of a template."""
    return re.sub(r"(?<=[a-z])\d+", "", text)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the page's example is for an x86-64 machine")
def test_the_dumps_are_real(tenon):
    nodes = [
        node("Gemm", "x w b", "d", name="dense", transB=1),
        node("Mul", "d s", "m", name="scale"),
        node("Relu", "m", "y", name="relu"),
    ]
    weights = {"w": random_floats(8, 64), "b": random_floats(8, seed=1), "s": random_floats(8, seed=2)}
    model = tenon.save(make_model(nodes, {"x": (np.float32, [2, 64])}, ["y"], weights))
    tenon.call("compile", model, "-o", "m.tenon", "--target", "llvm -mcpu=haswell", "--dump-code", "dump")
    shown = [block.code.split("\n", 1) for block in blocks("docs/architecture.md") if block.code.startswith("# ")]
    assert len(shown) == 4
    for heading, excerpt in shown:
        dump = without_ids((tenon.folder / "dump" / heading.removeprefix("# ")).read_text())
        for part in re.split(r"^ *\.\.\.\n", without_ids(excerpt), flags=re.MULTILINE):
            assert part in dump
