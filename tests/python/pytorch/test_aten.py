"""Each ATen rule against eager PyTorch. test_pytorch.py checks that no rule goes without a sample."""

import pytest
import torch
from aten_checks import INFOS, RULES, check, other_forms, samples_of
from aten_samples import EXTRA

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
