"""Whole models against eager PyTorch, as exported and as decomposed, with an open batch."""

import pytest
import torch
from architectures import ARCHITECTURES, build, export_with_open_batch
from torch.utils import _pytree

import tenon


def assert_matches(compiled, model, example):
    with torch.no_grad():
        expected = _pytree.tree_leaves(model(example))
    inputs = dict(zip((port.name for port in compiled.inputs), _pytree.tree_leaves(example), strict=True))
    for found, wanted in zip(compiled.run(inputs).values(), expected, strict=True):
        torch.testing.assert_close(torch.from_numpy(found), wanted, rtol=0, atol=1e-4 * wanted.abs().max().item())


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture_matches_eager_pytorch(name, tmp_path):
    model, inputs = build(name)
    program = export_with_open_batch(model, inputs)
    torch.export.save(program, tmp_path / "model.pt2")
    for source in tmp_path / "model.pt2", program.run_decompositions():
        compiled = tenon.compile(source)
        assert isinstance(compiled.inputs[0].shape[0], str)
        for batch in 1, 3:
            assert_matches(compiled, model, inputs(batch))
