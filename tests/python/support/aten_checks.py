"""Checks ATen rules against eager PyTorch, on the sample inputs of PyTorch's own OpInfo database.

A sample is traced twice: above the dispatcher, as torch.export leaves it, and below, as torch.compile does.
"""

import itertools
import math
import re

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree

import tenon
from tenon.pytorch._backend import _draws, _operator_name
from tenon.pytorch._segments import Segment

RULES = set(tenon.operators()["PyTorch"])
MOST_SAMPLES = {torch.float32: 40, torch.int64: 10, torch.bool: 6, torch.complex64: 6, torch.float16: 3}

# Their results are undefined, or depend on the storage around a tensor.
UNDEFINED = re.compile(r"(new_)?empty.*|resize(_as)?_|as_strided\.partial_views|to_sparse|sparse\..*|jiterator.*")
# What Tenon refuses, with a message, of operators that it otherwise has.
REFUSALS = re.compile(
    "complex|training mode|has dropout|gaps in its storage|storage outside|soft or smoothed|has projections"
    "|a mask with none|does not compute that result|what it writes in place must have"
)
# Which of several equal elements these pick is not specified, so only their values are compared.
TIES = {"topk", "sort", "kthvalue", "median"}


def rule_for(node):
    name = _operator_name(node).removeprefix("aten.")
    forms = name, re.sub(r"^__i", "__", name), name.removesuffix("_"), name.removesuffix("_copy")
    return next((form for form in forms if form in RULES), None)


def as_real(x):
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def flat_call(function, args, kwargs):
    """The call as a function of real tensors alone, and its inputs."""
    leaves, spec = _pytree.tree_flatten((args, kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def call(*tensors):
        given = list(leaves)
        for place, x in zip(places, tensors, strict=True):
            given[place] = torch.view_as_complex(x.clone()) if leaves[place].is_complex() else x.clone()
        args, kwargs = _pytree.tree_unflatten(given, spec)
        return [as_real(y) for y in _pytree.tree_leaves(function(*args, **kwargs)) if isinstance(y, torch.Tensor)]

    return call, [as_real(leaves[i].detach()).clone(memory_format=torch.contiguous_format) for i in places]


def traces(call, inputs):
    seen = set()
    for is_above in True, False:
        try:
            with torch.no_grad():
                module = make_fx(call, pre_dispatch=is_above)(*inputs)
        except Exception:  # PyTorch cannot trace it, as when it reads a tensor's value in Python.
            continue
        module.graph.eliminate_dead_code()
        calls = [node for node in module.graph.nodes if node.op == "call_function"]
        operators = [node for node in calls if "getitem" not in str(node.target)]
        if module.code not in seen and all(rule_for(node) and not _draws(node) for node in operators):
            seen.add(module.code)
            yield module, calls, {rule_for(node) for node in operators}


def run(module, calls, inputs):
    given = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    constants = {node: getattr(module, node.target) for node in module.graph.find_nodes(op="get_attr")}
    given |= constants
    results = _pytree.tree_leaves(module.graph.output_node().args)
    computed = [node for node in dict.fromkeys(results) if node not in given]
    if computed:
        segment = Segment(calls, computed, constants, {"target": "interp", "threads": 1})
        given |= zip(computed, segment(*(given[node] for node in segment.inputs)), strict=True)
    return [given[node] for node in results]


def check(name, function, args, kwargs):
    """Returns the rules that gave PyTorch's results."""
    call, inputs = flat_call(function, args, kwargs)
    try:
        expected = call(*inputs)
    except Exception:  # PyTorch does not have it for this type.
        return set()
    used = set()
    for module, calls, rules in traces(call, inputs) if expected else ():
        try:
            found = run(module, calls, inputs)
        except tenon.Error as error:
            assert REFUSALS.search(str(error)), f"{error}\n{module.code}"
            continue
        for a, b in list(zip(found, expected, strict=True))[: 1 if name in TIES else None]:
            # A result may be a sum whose terms cancel, so its error is measured against the tensor's size too.
            share = 1e-2 if torch.float16 in (x.dtype for x in (b, *inputs)) else 2e-5
            finite = b[b.isfinite()].double().abs()
            limits = {"rtol": share, "atol": share * max(1, finite.max().item() if finite.numel() else 1)}
            torch.testing.assert_close(
                a, b, equal_nan=True, **limits if b.is_floating_point() else {}, msg=lambda m, c=module.code: m + c
            )
        used |= rules
    return used


def samples_of(info, counts=MOST_SAMPLES, largest=math.inf):
    """Spread evenly over the samples of each type."""
    torch.manual_seed(0)
    for dtype, most in counts.items():
        every = (
            list(itertools.islice(info.sample_inputs("cpu", dtype), 400)) if info.supports_dtype(dtype, "cpu") else []
        )
        calls = [((sample.input, *sample.args), sample.kwargs) for sample in every]
        calls = [call for call in calls if fits(call, largest)]
        for args, kwargs in calls[:: -(-len(calls) // most) or 1]:
            yield args, kwargs | ({"stable": True} if info.name == "argsort" else {})


def fits(call, largest):
    tensors = [x for x in _pytree.tree_leaves(call) if isinstance(x, torch.Tensor)]
    size = sum(x.numel() for x in tensors)
    is_of_interest = largest == math.inf or not tensors or 3 < size <= largest
    return is_of_interest and all(x.layout == torch.strided for x in tensors)


def other_forms(info):
    """In place, by its aliases, and as Python's operator."""
    forms = info.inplace_variant, info.operator_variant, info.method_variant, *(alias.op for alias in info.aliases)
    return [form for form in forms if form]


INFOS = {
    name: info
    for info in op_db
    if not UNDEFINED.fullmatch(name := ".".join(filter(None, (info.name, info.variant_test_name))))
}
