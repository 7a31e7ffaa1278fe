"""Modules and programs in tenon.compile: writes in place, state, control flow, sizes and quantization."""

import copy
import re
import zipfile

import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed
from pytorch_programs import PROGRAMS, Function, export
from torch import nn
from torch.export import Dim
from torch.utils import _pytree

import tenon.pytorch
from tenon import te


def routes(program, tmp_path):
    """The program in memory and as a file, each as it was exported and decomposed."""
    for nth, each in enumerate((program, program.run_decompositions())):
        torch.export.save(each, tmp_path / f"{nth}.pt2")
        yield tenon.compile(each, "interp")
        yield tenon.compile(tmp_path / f"{nth}.pt2", "cpu" if nth == 0 else "interp")


def run(model, args):
    return list(model.run(dict(zip((port.name for port in model.inputs), args, strict=True))).values())


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_follows_eager_pytorch_over_several_runs(name, tmp_path):
    module, program, runs = export(name)
    names = set()
    for model in routes(program, tmp_path):
        eager = copy.deepcopy(module)
        names.add(tuple(port.name for port in model.inputs))
        for args in runs:
            with torch.no_grad():
                expected = _pytree.tree_leaves(eager(*copy.deepcopy(args)))
            for found, wanted in zip(run(model, args), expected, strict=True):
                np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
    assert len(names) == 1


def test_a_module_takes_its_examples_in_order_or_by_name():
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    for examples in (x,), x, {"input": x}, (x.numpy(),):
        model = tenon.compile(module, examples=examples)
        assert model.inputs == (tenon.TensorInfo("input", "float32", (2, 4)),)
        np.testing.assert_allclose(run(model, [x])[0], module(x).detach(), atol=1e-6)
    with pytest.raises(tenon.ArgumentError, match=r"examples=\(x,\)"):
        tenon.compile(module)


@pytest.mark.parametrize("target", ["cpu", "interp"])
def test_a_model_keeps_the_weights_that_it_was_compiled_with(target):
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    model, expected = tenon.compile(module, target, examples=(x,)), module(x).detach()
    module.weight.data.zero_()
    np.testing.assert_allclose(run(model, [x])[0], expected, atol=1e-6)
    np.testing.assert_allclose(run(tenon.compile(module, target, examples=(x,)), [x])[0][0], module.bias.detach())


def test_outputs_have_the_same_names_in_memory_and_in_a_file(tmp_path):
    module = Function(lambda x: (x + 1, {"boxes": x * 2, "more": [x * 3]}))
    program = torch.export.export(module, (torch.ones(2),))
    for model in routes(program, tmp_path):
        assert [port.name for port in model.outputs] == ["add", "1.boxes", "1.more.0"]


def test_an_input_that_is_written_comes_back_as_an_output(tmp_path):
    x = torch.ones(3)
    for model in routes(torch.export.export(Function(lambda x: x[1:].mul_(2) + 1), (x.clone(),)), tmp_path):
        assert model.outputs[1].name == f"{model.inputs[0].name}.updated"
        assert [each.tolist() for each in run(model, [x])] == [[3, 3], [1, 2, 2]]
    assert x.tolist() == [1, 1, 1]


def test_examples_pin_a_programs_sizes_and_ranges_are_kept():
    program = torch.export.export(nn.ReLU(), (torch.ones(4, 3),), dynamic_shapes=({0: Dim("n", min=3, max=6)},))
    assert tenon.compile(program, "interp", examples=(torch.ones(5, 3),)).inputs[0].shape == (5, 3)
    with pytest.raises(tenon.Error, match="its size is 7, and the limit is 6"):
        run(tenon.compile(program, "interp"), [torch.ones(7, 3)])


def test_a_size_for_which_python_would_take_another_branch_is_refused(tmp_path):
    module = Function(lambda x: x + 1 if x.shape[0] % 2 else x - 1)
    program = torch.export.export(module, (torch.ones(5),), dynamic_shapes=(({0: Dim.AUTO},),))
    torch.export.save(program, tmp_path / "odd.pt2")
    for source in program, tmp_path / "odd.pt2":
        model = tenon.compile(source, "interp")
        assert run(model, [torch.ones(3)])[0].tolist() == [2, 2, 2]
        with pytest.raises(tenon.Error, match="export it for inputs like these"):
            run(model, [torch.ones(4)])


def test_errors_name_the_layer_and_the_cure():
    x = torch.ones(2, 3)
    with pytest.raises(tenon.UnsupportedError, match=r"node '1/batch_norm'.*call eval\(\)"):
        tenon.compile(nn.Sequential(nn.ReLU(), nn.BatchNorm1d(3)), examples=(x,))
    with pytest.raises(tenon.UnsupportedError, match=r"unsupported operator: aten\.special_bessel_j0"):
        tenon.compile(Function(torch.special.bessel_j0), examples=(x,))
    with pytest.raises(tenon.UnsupportedError, match=r"cannot trace Function.*backend='tenon'"):
        tenon.compile(Function(lambda x: x + 1 if x.sum() > 0 else x), examples=(x,))
    with pytest.raises(tenon.ArgumentError, match="meta device"):
        tenon.compile(nn.Linear(3, 3, device="meta"), examples=(x.to("meta"),))


@pytest.mark.filterwarnings("ignore")
def test_pytorchs_other_files_are_refused_by_name(tmp_path):
    module, path = nn.Linear(3, 3), tmp_path / "model.pt"
    torch.save(module.state_dict(), path)
    with pytest.raises(tenon.ModelError, match=r"PyTorch checkpoint.*torch\.export\.save"):
        tenon.compile(path)
    torch.export.save(torch.export.export(module, (torch.ones(3),)), tmp_path / "model.pt2")
    with zipfile.ZipFile(tmp_path / "model.pt2") as archive:
        assert any(name.endswith(".pt") for name in archive.namelist())  # pickled examples, which are never read
    assert tenon.inspect(tmp_path / "model.pt2").parameters == 12


def test_a_graph_that_torchao_quantized_runs_in_integers(tmp_path):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 10)]
    x = torch.randn(4, 3, 12, 12)
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    observed = prepare_pt2e(torch.export.export(nn.Sequential(*layers).eval(), (x,)).module(), quantizer)
    observed(x)
    converted = convert_pt2e(observed)
    model = tenon.compile(torch.export.export(converted, (x,)), dump_code=tmp_path, cache=False)
    np.testing.assert_allclose(run(model, [x])[0], converted(x).detach(), atol=2e-3)
    last = [text for path in sorted(tmp_path.glob("*.txt")) if "= conv(" in (text := path.read_text())][-1]
    assert re.findall(r"(\w+)\[.*= (?:conv|matmul)\(", last) == ["int32"] * 3


def test_weights_that_torchao_narrowed_are_taken():
    from torchao.quantization import IntxWeightOnlyConfig, PerGroup, quantize_

    module, x = nn.Sequential(nn.Linear(64, 32)), torch.randn(2, 64)
    quantize_(module, IntxWeightOnlyConfig(torch.int4, PerGroup(32)))
    np.testing.assert_allclose(run(tenon.compile(module, examples=(x,)), [x])[0], module(x).detach(), atol=1e-5)


DRAWS = {
    "rand": lambda x: torch.rand(x.shape),
    "rand_like": torch.rand_like,
    "uniform": lambda x: x.clone().uniform_(2, 5),
    "randn": lambda x: torch.randn(x.shape),
    "randn_like": torch.randn_like,
    "normal": lambda x: torch.normal(x, 3.0) + x.clone().normal_(1, 2),
    "randint": lambda x: torch.randint(3, 9, x.shape),
    "randint_like": lambda x: torch.randint_like(x, 4),
    "randperm": lambda x: torch.randperm(x.shape[0]) - torch.arange(x.shape[0]),
    "bernoulli": lambda x: torch.bernoulli(x) + 2 * x.clone().bernoulli_(0.8),
    "multinomial": lambda x: torch.multinomial(torch.arange(4.0).expand(x.shape[0], 4), 2)[:, 1],
    "multinomial with replacement": lambda x: torch.multinomial(torch.arange(4.0), x.shape[0], True),
    "dropout": lambda x: nn.functional.dropout(x, 0.4, True),
    "feature_dropout": lambda x: nn.functional.dropout1d(x.view(1, -1, 2), 0.4, True).sum(2),
}


@pytest.mark.parametrize("name", DRAWS)
def test_random_operators_have_pytorchs_distributions(name):
    torch.manual_seed(0)
    x = torch.full((20000,), 0.3)
    program, expected = torch.export.export(Function(DRAWS[name]), (x,)), DRAWS[name](x).double().numpy()
    for each in program, program.run_decompositions():
        found = run(tenon.compile(each, "interp", seed=1), [x])[0]
        np.testing.assert_allclose(
            [found.mean(), found.std()], [expected.mean(), expected.std()], atol=0.05 * expected.std()
        )


def test_tvms_frontend_takes_a_module_or_a_program():
    from tenon import tvm
    from tenon.tvm import relay
    from tenon.tvm.contrib import graph_executor

    module, x = nn.Sequential(nn.Linear(4, 3), nn.Tanh()).eval(), torch.randn(2, 4)
    for source in module, torch.export.export(module, (x,)):
        mod, params = relay.frontend.from_pytorch(source, [("input0", (2, 4))])
        executor = graph_executor.GraphModule(relay.build(mod, target="llvm", params=params)["default"](tvm.cpu()))
        executor.set_input("input0", x.numpy())
        executor.run()
        np.testing.assert_allclose(executor.get_output(0).numpy(), module(x).detach(), atol=1e-6)


@torch.library.custom_op("mine::scaled_sum", mutates_args=())
def scaled_sum(x: torch.Tensor, y: torch.Tensor, factor: float) -> torch.Tensor:
    return (x + y) * factor


scaled_sum.register_fake(lambda x, y, factor: torch.empty_like(x))


@pytest.mark.filterwarnings("error:Tenon leaves")
def test_a_tensor_expression_stands_for_a_custom_operator():
    a, b = te.placeholder(None), te.placeholder(None)
    operators = {"mine::scaled_sum": te.function([a, b], [(a + b) * te.attribute("factor", 1.0)])}
    module, x = Function(lambda x: scaled_sum(x, x.exp(), 0.25).relu()), torch.randn(2, 3)
    with pytest.raises(tenon.UnsupportedError, match=r"mine\.scaled_sum.*--operator"):
        tenon.compile(module, examples=(x,))
    np.testing.assert_allclose(run(tenon.compile(module, examples=(x,), operators=operators), [x])[0], module(x), 1e-6)
    fast = torch.compile(module, backend=tenon.pytorch.backend, options={"operators": operators})
    torch.testing.assert_close(fast(x), module(x))


@pytest.mark.parametrize("has_mask", [False, True])
def test_a_decomposed_attention_is_one_kernel_and_zeroes_rows_that_see_nothing(has_mask, tmp_path):
    mask = torch.rand(2, 1, 24, 24) > 0.3
    mask[1, 0, 5] = False
    args = (*torch.randn(3, 2, 4, 24, 16), *[mask] * has_mask)
    module = Function(nn.functional.scaled_dot_product_attention)
    model = tenon.compile(torch.export.export(module, args).run_decompositions(), dump_code=tmp_path, cache=False)
    assert "= attention(" in next(tmp_path.glob("*-attention.txt")).read_text()
    np.testing.assert_allclose(run(model, args)[0], module(*args), atol=1e-5)
