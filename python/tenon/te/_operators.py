"""Tenon's own operators, on whole tensors. Each also takes an array for a tensor, and an attribute for a number."""

from __future__ import annotations

from collections.abc import Sequence

from .._tensors import Array
from ._builder import Value
from ._values import Expr, Shape, Size, Tensor

Input = Tensor | Array
Numbers = int | Sequence[Size] | Value
Real = float | Expr


def matmul(a: Input, b: Input) -> Tensor:
    return Tensor("matmul", a, b)


def einsum(equation: str, *operands: Input) -> Tensor:
    return Tensor("einsum", equation, operands)


def conv(
    x: Input, weights: Input, strides: Numbers = 1, padding: Numbers = 0, dilations: Numbers = 1, groups: Size = 1
) -> Tensor:
    """x is [batch, channels, spatial axes...], and the weights are [outputs, channels / groups, spatial axes...].

    The padding is for both ends of each axis, or else lists all the starts and then all the ends.
    """
    return Tensor("conv", x, weights, strides, padding, dilations, groups)


def max_pool(x: Input, size: Numbers, strides: Numbers = 1, padding: Numbers = 0, dilations: Numbers = 1) -> Tensor:
    return Tensor("max_pool", x, size, strides, padding, dilations)


def average_pool(x: Input, size: Numbers, strides: Numbers = 1, padding: Numbers = 0, dilations: Numbers = 1) -> Tensor:
    """The padding does not count towards a window's size."""
    return Tensor("average_pool", x, size, strides, padding, dilations)


def softmax(x: Input, axis: Numbers = -1) -> Tensor:
    return Tensor("softmax", x, axis)


def normalize(x: Input, axis: Numbers = -1, epsilon: Real = 1e-5) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon), which is a layer norm before its scale and bias."""
    return Tensor("normalize", x, axis, epsilon)


def mean(x: Input, axis: Numbers | None = None, keepdims: bool = False) -> Tensor:
    return Tensor("mean", x, axis, keepdims)


def argmax(x: Input, axis: Size = -1) -> Tensor:
    return Tensor("argmax", x, axis)


def argmin(x: Input, axis: Size = -1) -> Tensor:
    return Tensor("argmin", x, axis)


def cumsum(x: Input, axis: Size = -1, exclusive: bool | Expr = False, reverse: bool | Expr = False) -> Tensor:
    return Tensor("cumsum", x, axis, exclusive, reverse)


def cumprod(x: Input, axis: Size = -1, exclusive: bool | Expr = False, reverse: bool | Expr = False) -> Tensor:
    return Tensor("cumprod", x, axis, exclusive, reverse)


def top_k(x: Input, k: Size, axis: Size = -1, largest: bool | Expr = True) -> tuple[Tensor, Tensor]:
    """The values in order, and their indices. Equal values keep their order, so this is also a stable sort."""
    both = Value("top_k", x, k, axis, largest)
    return Tensor("item", both, 0), Tensor("item", both, 1)


def transpose(x: Input, axes: Numbers | None = None) -> Tensor:
    return Tensor("transpose", x, axes)


def reshape(x: Input, shape: Shape | Value) -> Tensor:
    """One size may be -1."""
    return Tensor("reshape", x, shape)


def broadcast_to(x: Input | Real, shape: Shape | Value) -> Tensor:
    return Tensor("broadcast", x, shape)


def concat(tensors: Sequence[Input], axis: Size = 0) -> Tensor:
    return Tensor("concat", tensors, axis)


def pad(x: Input, before: Numbers, after: Numbers, value: Real = 0) -> Tensor:
    """`before` and `after` have a number for each axis."""
    return Tensor("pad", x, before, after, value)


def gather(x: Input, indices: Input, axis: Size = 0) -> Tensor:
    """As numpy.take. A negative index counts from the end."""
    return Tensor("gather", x, indices, axis)


def scatter(x: Input, indices: Input, updates: Input, axis: Size = 0, mode: str = "replace") -> Tensor:
    """As numpy.put_along_axis, on a copy. The mode may also be "add", "mul", "max" or "min"."""
    return Tensor("scatter", x, indices, updates, axis, mode)


def nonzero(x: Input) -> Tensor:
    """The positions of the elements that are not zero, as [axes, count]. The count is an open size."""
    return Tensor("nonzero", x)


def nms(boxes: Input, scores: Input, count: Size, overlap: Real, threshold: Real | None = None) -> Tensor:
    """Non-maximum suppression of boxes [n, 4], each a low corner and then a high one, by their scores [n].

    It returns `count` indices, the best first, with -1 in the places that are left over.
    """
    return Tensor("nms", boxes, scores, count, overlap, threshold)
