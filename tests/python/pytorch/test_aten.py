"""Each ATen rule against eager PyTorch. test_pytorch.py checks that no rule goes without a sample."""

import pytest
import torch
from aten_checks import INFOS, RULES, check, other_forms, run, samples_of
from aten_samples import EXTRA

import tenon

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", INFOS)
def test_pytorchs_own_samples(name):
    info, used = INFOS[name], set()
    for nth, (args, kwargs) in enumerate(samples_of(info)):
        for function in info.op, *(other_forms(info) if nth < 2 else ()):
            used |= check(info.name, function, args, kwargs)
        if nth == 4 and not used and info.name.rpartition(".")[2] not in RULES:
            break
    if not used:
        pytest.skip("Tenon does not have this operator")


@pytest.mark.parametrize("name", EXTRA)
def test_operators_that_have_no_samples_of_their_own(name):
    torch.manual_seed(0)
    function, *args = EXTRA[name]()
    assert set(name.split()) <= check(name, function, args, {})


def test_sizes_strides_and_checks_that_tracing_would_work_out_itself():
    aten = torch.ops.aten

    def function(x):
        rest = aten.slice.Tensor(aten.t.default(x), 0, 1)
        count = aten._local_scalar_dense.default(aten.sum.default(x))
        aten.sym_constrain_range.default(count, max=99)
        aten.sym_constrain_range_for_size.default(count)
        flag = aten.is_nonzero.default(aten.amax.default(x))
        numbers = aten.sym_stride.int(rest, 1), aten.sym_storage_offset.default(rest), aten.sym_numel.default(rest)
        return [aten.mul.Tensor(x, number) for number in (*numbers, count, flag)]

    module, x = torch.fx.symbolic_trace(function), torch.arange(12).view(3, 4)
    interpreter = torch.fx.Interpreter(module, garbage_collect_values=False)
    interpreter.run(x)
    for node, value in interpreter.env.items():
        node.meta["val"] = value
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    torch.testing.assert_close(run(module, calls, [x]), function(x))
    for wrong in x * 2, -x:
        with pytest.raises(tenon.RunError, match=r"the check 'sym_constrain_range.*does not hold"):
            run(module, calls, [wrong])
