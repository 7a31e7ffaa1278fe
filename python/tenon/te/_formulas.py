"""Placeholders, computes, reductions and the maths functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._builder import Value
from ._values import Expr, Shape, Size, Tensor, as_sequence, elementwise, type_name

Axes = int | Expr | Sequence[int] | Sequence[Expr] | None


def var(name: str | None = None) -> Expr:
    """An open size, which takes its value from an input's shape. Those with one name are the same."""
    return Expr("size", name)


def placeholder(
    shape: Size | Sequence[Size | str | None] | None, dtype: DTypeLike = "float32", name: str | None = None
) -> Tensor:
    """An input. A size may be a number, a `var`, the name of one, or None for a new one.

    With None for the whole shape it has any rank, for arithmetic on whole tensors and for the named operators.
    """
    if shape is None:
        return Tensor("placeholder", None, type_name(dtype), name)
    sizes = [var(size) if size is None or isinstance(size, str) else size for size in as_sequence(shape)]
    return Tensor("placeholder", sizes, type_name(dtype), name)


def const(value: ArrayLike, dtype: DTypeLike | None = None) -> Any:
    """A number with a type of its own, or a tensor that is compiled in. Floats in a list are float32 by default."""
    if isinstance(value, int | float):
        return Expr("cast", value, type_name(dtype or ("float32" if isinstance(value, float) else type(value))))
    array = np.asarray(value)
    if dtype is None and array.dtype == np.float64 and isinstance(value, Sequence):
        dtype = "float32"
    return Tensor("cast", array, type_name(dtype or array.dtype))


def attribute(name: str, default: float | str | Sequence[float]) -> Any:
    """That attribute of the node that the function stands for, or the default if the node has none.

    A number is used as a Python number is. Text can be compared with ==. A list is an argument for a named operator,
    and attribute(...)[n] is its nth number.
    """
    return (_List if isinstance(default, list | tuple) else Expr)("attribute", name, default)


class _List(Value):
    def __getitem__(self, nth: int) -> Expr:
        return Expr("item", self, nth)

    __iter__ = None  # Its length depends on the node.


def compute(shape: Shape, fcompute: Callable[..., Any], name: str | None = None) -> Tensor:
    """The tensor whose element at each position is `fcompute` of that position's indices."""
    axes = [Expr("axis", 0, size) for size in as_sequence(shape)]
    return Tensor("compute", axes, fcompute(*axes), name)


def reduce_axis(dom: Size | Sequence[Size], name: str | None = None) -> Expr:
    """An axis to reduce over, given as (start, end) or as its length. The name is only for the reader."""
    start, end = dom if isinstance(dom, Sequence) else (0, dom)
    return Expr("axis", start, end)


def _reduce(operation: str, x: Any, axis: Axes, keepdims: bool) -> Any:
    return (Tensor if isinstance(x, Tensor | np.ndarray) else Expr)(operation, x, axis, keepdims)


def sum(x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
    """Sums a scalar expression over axes from `reduce_axis`, or a tensor along numbered axes. So do the others."""
    return _reduce("sum", x, axis, keepdims)


def prod(x: Any, axis: Axes = None, keepdims: bool = False) -> Any:
    return _reduce("prod", x, axis, keepdims)


def _combiner(name: str, operation: str, doc: str) -> Callable[..., Any]:
    def combine(x: Any, *others: Any, axis: Axes = None, keepdims: bool = False) -> Any:
        if others and axis is not None:
            raise TypeError(f"te.{name} takes several values, or one value and an axis, but not both")
        if others or (axis is None and not isinstance(x, Tensor)):
            return functools.reduce(functools.partial(elementwise, operation), others, x)
        return _reduce(f"reduce_{name}", x, axis, keepdims)

    combine.__name__, combine.__doc__ = name, f"{doc}: of several values, or of one value along `axis`."
    return combine


min = _combiner("min", "min", "The least")
max = _combiner("max", "max", "The greatest")
all = _combiner("all", "and", "Whether all are true")
any = _combiner("any", "or", "Whether any is true")


def select(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition holds, and otherwise `b`. Only the side that is chosen has to be in range."""
    return elementwise("select", condition, a, b)


def clip(x: Any, low: Any, high: Any) -> Any:
    return min(max(x, low), high)


def isnan(x: Any) -> Any:
    return elementwise("ne", x, x)


def rsqrt(x: Any) -> Any:
    return 1 / sqrt(x)


def maths_function(name: str, count: int = 1) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        if len(operands) != count:
            raise TypeError(f"te.{name} takes {count} argument{'s' * (count > 1)}, not {len(operands)}")
        return elementwise(name, *operands)

    function.__name__ = name
    return function


abs, floor, ceil, round, trunc = map(maths_function, ("abs", "floor", "ceil", "round", "trunc"))
sqrt, exp, expm1, log, log1p = map(maths_function, ("sqrt", "exp", "expm1", "log", "log1p"))
erf, sigmoid, gelu = map(maths_function, ("erf", "sigmoid", "gelu"))
sin, cos, tan, asin, acos, atan = map(maths_function, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh = map(maths_function, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(maths_function, ("asinh", "acosh", "atanh"))
pow, atan2 = maths_function("pow", 2), maths_function("atan2", 2)
