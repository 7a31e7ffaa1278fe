"""TVM's spelling of tensor expressions, and tvm.build. Schedules are accepted, and have no effect."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import te
from .._errors import ArgumentError
from ..te._formulas import maths_function
from ..te._values import as_sequence, elementwise
from . import _build
from ._advice import Advising
from ._frontends import IRModule
from ._targets import Target


@dataclass(eq=False)
class Operation(Advising):
    """Scripts take axes from it to give to a schedule, so it only has to have the right numbers of them."""

    name: str
    axis: Sequence[object] = ()
    reduce_axis: Sequence[object] = ()
    is_placeholder: bool = False


class Tensor(te.Tensor):
    op: Operation


def with_op(tensor: te.Tensor, reduce_axes: Sequence[object] = ()) -> Tensor:
    result = Tensor("item", [tensor], 0)
    result.op = Operation(tensor.name, [object() for _ in tensor.shape], reduce_axes)
    return result


def var(name: str | None = None, dtype: str = "int32") -> te.Expr:
    return te.var(name)


def placeholder(shape: Any, dtype: str | None = None, name: str | None = None) -> Tensor:
    tensor = with_op(te.placeholder(shape, dtype or "float32", name))
    tensor.op.is_placeholder = True
    return tensor


class _Reduction(te.Expr):
    axes: Sequence[object]


def _reducer(reduce: Callable[..., Any], identity: float) -> Callable[..., Any]:
    def reducer(expr: Any, axis: Any, *more: Any, where: Any = None) -> Any:
        """TVM takes the second argument for an axis only if it is one, so max(a, b) compares two values."""
        axes = as_sequence(axis)
        if not all(isinstance(each, ReduceAxis) for each in axes):
            return sum((axis, *more), expr) if reduce is te.sum else reduce(expr, axis, *more)
        if where is not None:
            limits = np.iinfo(expr.dtype) if "int" in expr.dtype and identity else None
            expr = te.select(where, expr, (limits.max if identity > 0 else limits.min) if limits else identity)
        result = _Reduction("item", [reduce(expr, axis=axes)], 0)
        result.axes = axes
        return result

    return reducer


class ReduceAxis(te.Expr):
    pass


def reduce_axis(dom: Sequence[Any], name: str = "rv") -> ReduceAxis:
    return ReduceAxis("axis", *dom)


def compute(
    shape: Any, fcompute: Callable[..., Any], name: str | None = None, tag: str = "", attrs: object = None
) -> Tensor:
    bodies = []

    def body(*indices: te.Expr) -> Any:
        bodies.append(fcompute(*indices))
        return bodies[0]

    tensor = te.compute(shape, body, name)
    return with_op(tensor, bodies[0].axes if isinstance(bodies[0], _Reduction) else ())


def const(value: float, dtype: str | None = None) -> Any:
    return te.const(value, dtype or ("int32" if type(value) is int else None))


def _limit(which: str) -> Callable[[str], Any]:
    return lambda dtype: te.Expr("cast", getattr(np.iinfo(dtype) if "int" in dtype else np.finfo(dtype), which), dtype)


def _div(a: Any, b: Any) -> Any:
    """TVM's div is C's: it truncates integers, and not floats."""
    return elementwise("trunc_div" if "int" in elementwise("add", a, b).dtype else "div", a, b)


# What `tvm`, `tvm.te` and `tvm.tir` all have.
_SAME = "abs acos acosh all any asin asinh atan atan2 atanh ceil cos cosh erf exp floor isnan log log1p pow round "
_SAME += "rsqrt sigmoid sin sinh sqrt tan tanh trunc"
FUNCTIONS: dict[str, Any] = {name: getattr(te, name) for name in _SAME.split()}
FUNCTIONS |= dict.fromkeys(("select", "if_then_else", "Select"), te.select)
FUNCTIONS |= dict.fromkeys(("floordiv", "indexdiv"), maths_function("floor_div", 2))
FUNCTIONS |= dict.fromkeys(("floormod", "indexmod"), maths_function("mod", 2))
FUNCTIONS |= dict.fromkeys(("truncmod", "fmod"), maths_function("trunc_mod", 2))
FUNCTIONS |= {"truncdiv": maths_function("trunc_div", 2), "div": _div, "power": te.pow, "const": const}
FUNCTIONS |= {"sum": _reducer(te.sum, 0), "min": _reducer(te.min, math.inf), "max": _reducer(te.max, -math.inf)}
FUNCTIONS |= {
    "min_value": _limit("min"),
    "max_value": _limit("max"),
    "Cast": lambda dtype, x: elementwise("cast", x, dtype),
}


# ---- Schedules


class Stage(Advising):
    """Each step returns as many axes as TVM's does."""

    def __init__(self, op: Operation) -> None:
        self.op = op

    def split(self, *_axis: object, **_how: object) -> tuple[object, object]:
        return object(), object()

    def tile(self, *_axes: object, **_factors: object) -> tuple[object, object, object, object]:
        return object(), object(), object(), object()

    def fuse(self, *_axes: object) -> object:
        return object()

    def _ignore(self, *_arguments: object, **_keywords: object) -> None:
        pass

    reorder = bind = vectorize = unroll = parallel = pragma = prefetch = tensorize = env_threads = _ignore
    compute_at = compute_inline = compute_root = set_scope = set_store_predicate = storage_align = _ignore
    double_buffer = _ignore


class Schedule(Advising):
    def __getitem__(self, key: Tensor | Operation) -> Stage:
        return Stage(key.op if isinstance(key, Tensor) else key)

    def cache_read(self, tensor: Tensor, *_where: object, **_keywords: object) -> Tensor:
        return tensor

    cache_write = cache_read

    def rfactor(self, tensor: Tensor, *_axes: object, **_keywords: object) -> Tensor:
        factored = with_op(tensor, tensor.op.reduce_axis)
        factored.op.axis = [object(), *tensor.op.axis]
        return factored

    def normalize(self) -> Schedule:
        return self


def create_schedule(ops: object) -> Schedule:
    return Schedule()


# ---- Building


def build(
    inputs: Schedule,
    args: Sequence[te.Tensor] | None = None,
    target: Target | str | None = None,
    target_host: Target | str | None = None,
    name: str = "default_function",
    binds: object = None,
) -> _build.Module:
    if not isinstance(inputs, Schedule) or not args:
        raise TypeError("tvm.build takes what create_schedule returns, and a list of the tensors to pass")
    if not all(isinstance(tensor, te.Tensor) for tensor in args):
        raise ArgumentError("tvm.build takes only tensors; leave out the sizes, which come from the arrays")
    ports = {f"{_build.ARGUMENT}{nth}": tensor for nth, tensor in enumerate(args)}
    taken = {key: tensor for key, tensor in ports.items() if isinstance(tensor, Tensor) and tensor.op.is_placeholder}
    function = te.function(taken, {key: tensor for key, tensor in ports.items() if key not in taken})
    built = _build.build(IRModule(function.data), target or Target.current() or "llvm", target_host)
    return _build.Module(built._artifact, built.recipe)
