"""torch.compile(backend="tenon"), against eager PyTorch."""

import copy
import gc
import math
import warnings
import weakref

import numpy as np
import pytest
import safetensors.torch
import torch
from architectures import build
from torch import nn

import tenon.pytorch
from tenon import _compiler


@pytest.fixture(autouse=True)
def compilations(monkeypatch):
    """The models that Tenon has compiled. Anything that is left to PyTorch unasked is an error."""
    torch.compiler.reset()
    torch.manual_seed(0)
    made, original = [], _compiler.compile

    def noting(*args, **options):
        made.append(weakref.ref(model := original(*args, **options)))
        return model

    monkeypatch.setattr(_compiler, "compile", noting)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "Tenon|.*PyTorch runs it|the weights keep")
        yield made


def small():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 4)).eval()


def same(function, fast, *args):
    found, expected = fast(*copy.deepcopy(args)), function(*copy.deepcopy(args))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    return found, expected


@pytest.mark.parametrize("name", ["resnet", "swin", "bert", "llama", "mixtral", "t5", "whisper", "detr"])
def test_whole_models_with_dynamic_shapes(name, compilations):
    model, inputs = build(name)
    fast = torch.compile(model, backend="tenon", dynamic=True)
    same(model, fast, inputs(4))
    count = len(compilations)
    same(model, fast, inputs(5))
    assert len(compilations) == count > 0


def test_integers_that_vary_are_inputs(compilations):
    def function(x, n):
        return (
            x[:n].sum(0) * n,
            x.shape[0] + n,
            x * (math.ceil(n / 2) + math.floor(n / 3) + round(n / 4) + abs(4 - n) + (+n)),
        )

    fast = torch.compile(function, backend="tenon", dynamic=True)
    for size, n in (7, 3), (9, 4), (11, 5):
        same(function, fast, torch.randn(size, 6), n)
    assert len(compilations) == 1


CHANGES = {
    "in place": lambda model: model[0].weight.mul_(2),
    "through data": lambda model: model[0].weight.data.add_(1),
    "one element through a view": lambda model: model[3].weight.data.view(-1)[5:6].fill_(9),
    "through NumPy": lambda model: model[0].bias.detach().numpy().fill(3),
    "new data": lambda model: setattr(model[0].weight, "data", torch.randn(16, 8)),
    "a new parameter": lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(16, 8))),
    "a checkpoint": lambda model: model.load_state_dict(small().state_dict()),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_weights_that_change_are_not_used_again(change, compilations):
    model, x = small(), torch.randn(3, 8)
    fast = torch.compile(model, backend="tenon")
    before = same(model, fast, x)[0]
    same(model, fast, x)
    assert len(compilations) == 1
    change(model)
    assert not torch.allclose(same(model, fast, x)[0], before)


def test_weights_that_numpy_already_shares_are_watched_too():
    model, x, shared = small(), torch.randn(3, 8), np.ones((16, 8), np.float32)
    model[0].weight.data = torch.from_numpy(shared)
    fast = torch.compile(model, backend="tenon")
    same(model, fast, x)
    shared[3] = 5
    same(model, fast, x)


def test_weights_in_a_mapped_checkpoint_are_watched_too(tmp_path):
    model, x = small(), torch.randn(3, 8)
    safetensors.torch.save_file(small().state_dict(), tmp_path / "weights")
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "weights"), assign=True)
    fast = torch.compile(model, backend="tenon")
    same(model, fast, x)
    model[0].weight.data[2] += 1
    same(model, fast, x)


def test_a_write_that_changes_nothing_compiles_nothing(compilations):
    model, x = small(), torch.randn(3, 8)
    fast = torch.compile(model, backend="tenon")
    for _ in range(4):
        same(model, fast, x)
        model.load_state_dict(copy.deepcopy(model.state_dict()))
    assert len(compilations) == 1


def test_weights_that_keep_changing_become_inputs(compilations):
    model, x = small(), torch.randn(3, 8)
    fast = torch.compile(model, backend="tenon")
    with pytest.warns(UserWarning, match="the weights keep changing"):
        for _ in range(8):
            same(model, fast, x)
            model[0].weight.add_(0.1 * torch.randn(16, 8))
    assert len(compilations) == 4


def test_modules_that_share_a_graph_keep_their_own_weights_and_free_them(compilations):
    models, x = [small(), small()], torch.randn(3, 8)
    fast = torch.compile(lambda model, x: model(x), backend="tenon")
    for nth in 0, 1, 0, 1:
        torch.testing.assert_close(fast(models[nth], x), models[nth](x))
    assert len(compilations) == 2
    del models[1]
    gc.collect()
    assert [model() is not None for model in compilations] == [True, False]


def test_a_call_that_needs_gradients_goes_to_pytorch(compilations):
    model, x = small(), torch.randn(3, 8)
    fast = torch.compile(model, backend="tenon")
    with torch.enable_grad(), pytest.warns(UserWarning, match=r"needs gradients.*torch\.no_grad"):
        found, expected = (torch.autograd.grad(each(x).square().sum(), model[0].weight) for each in (fast, model))
    torch.testing.assert_close(found, expected)
    assert not compilations
    with torch.inference_mode():
        same(model, fast, x)
    assert compilations


def test_what_tenon_lacks_is_left_to_pytorch_and_named(compilations):
    model = small()

    def function(x):
        y = torch.special.bessel_j0(model(x).t())
        return torch.fft.rfft(y @ y.t()) * 2, y.relu()

    with pytest.warns(UserWarning, match=r"leaves to PyTorch: .*aten\.special_bessel_j0 \(Tenon lacks it\)"):
        same(function, torch.compile(function, backend="tenon", dynamic=True), torch.randn(3, 8))
    assert len(compilations) >= 2


def test_a_node_that_its_rule_refuses_is_left_with_the_reason():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU())
    other, x = copy.deepcopy(model), torch.randn(5, 8)
    with pytest.warns(UserWarning, match="batch_norm.*training mode"):
        torch.testing.assert_close(torch.compile(model, backend="tenon")(x), other(x))
    torch.testing.assert_close(model.state_dict(), other.state_dict())


def test_random_numbers_follow_pytorchs_seed():
    def function(x):
        return (x + torch.rand_like(x)).exp() * torch.randn(4)

    x, results = torch.randn(4), []
    with pytest.warns(UserWarning, match="PyTorch's generator"):
        for each in function, torch.compile(function, backend="tenon"):
            torch.manual_seed(1)
            results.append(each(x))
    torch.testing.assert_close(*results)


def test_writes_views_and_strides_are_as_in_eager():
    def function(x, y):
        x[:, 1].add_(1)
        z = y.contiguous(memory_format=torch.channels_last).relu()
        return x[1:], z, z[:, ::2], (x * 2).t()

    x, y = torch.randn(3, 4), torch.randn(2, 4, 3, 5)
    fast = torch.compile(function, backend="tenon")
    found, expected = same(function, fast, x, y)
    assert [each.stride() for each in found] == [each.stride() for each in expected]
    found[1].zero_()
    assert not found[2].any()
    before = x.clone()
    assert fast(x, y)[0].data_ptr() == x[1:].data_ptr()
    torch.testing.assert_close(x[:, 1], before[:, 1] + 1)


def test_a_buffer_that_the_model_updates_stays_pytorchs(compilations):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            return self.total.add_(x) * 2

    model = Total()
    fast = torch.compile(model, backend="tenon")
    assert [fast(torch.ones(3))[0].item() for _ in range(5)] == [2, 4, 6, 8, 10]
    assert model.total.tolist() == [5] * 3 and len(compilations) == 1


def test_branches_constants_and_bfloat16():
    def function(x):
        y = x * torch.tensor([1.0, 2.0, 4.0], dtype=x.dtype)
        return torch.cond(y.sum() > 0, lambda y: y + 1, lambda y: y * 2, (y,))

    fast = torch.compile(function, backend="tenon", fullgraph=True)
    for sign in 1, -1:
        same(function, fast, torch.ones(3, dtype=torch.bfloat16) * sign)


def test_options_are_those_of_compile(compilations):
    model = small()
    same(model, torch.compile(model, backend=tenon.pytorch.backend, options={"target": "interp"}), torch.randn(3, 8))
    assert compilations[0]().target == "interp"
    with pytest.raises(Exception, match="there is no option 'max_autotune'"):
        torch.compile(small(), backend="tenon", options={"max_autotune": True})(torch.randn(2, 8))
