"""Scalar expressions and tensors, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from .._errors import ArgumentError
from ._builder import Value


def type_name(dtype: DTypeLike) -> str:
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


def elementwise(operation: str, *operands: Any) -> Any:
    """The result is a tensor if an operand is one, and otherwise a scalar expression."""
    result = Expr(operation, *operands)
    info = result._info()
    has_tensor = any(isinstance(operand, Tensor | np.ndarray) for operand in operands)
    has_scalar = any(isinstance(operand, Expr) for operand in operands)
    if has_tensor and not (has_scalar and info and info.shape == ()):
        result.__class__ = Tensor  # type: ignore[assignment]
    return result


def _operator(operation: str, swaps: bool = False) -> Callable[[Operand, Any], Any]:
    return lambda self, other: elementwise(operation, *((other, self) if swaps else (self, other)))


class Typed(Value):
    @property
    def dtype(self) -> str:
        info = self._info()
        if not info or not info.dtype:
            raise ArgumentError("its type is not known yet, as it follows from a placeholder of any rank")
        return info.dtype


class Operand(Typed):
    """What scalars and tensors share. `/` is true division, and `//` and `%` are Python's."""

    __array_ufunc__ = None  # An array on the left then leaves the operation to this class.

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floor_div"), _operator("floor_div", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None else elementwise("eq", self, other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None else elementwise("ne", self, other)

    __hash__ = Value.__hash__

    def __neg__(self) -> Any:
        return elementwise("neg", self)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return elementwise("abs", self)

    def __invert__(self) -> Any:
        return elementwise("not", self)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "an expression has no value until the model runs, so Python cannot branch on it; use te.select, te.min or "
            "te.max, and & | ~ in place of `and`, `or`, `not` and a < b < c"
        )

    def astype(self, dtype: DTypeLike) -> Any:
        return elementwise("cast", self, type_name(dtype))


class Expr(Operand):
    """A scalar: a size, a position, an element of a tensor, or a formula of those."""

    def __repr__(self) -> str:
        info = self._info()
        return f"<tenon.te.Expr {info.dtype}>" if info and info.dtype else "<tenon.te.Expr>"


Size = int | Expr
Shape = Size | Sequence[Size]


def as_sequence(items: Any) -> Sequence[Any]:
    return items if isinstance(items, Sequence) and not isinstance(items, str) else (items,)


class Shaped(Typed):
    """What tensors and the loop builder's buffers share."""

    @property
    def name(self) -> str:
        info = self._info()
        return info.name if info else ""

    @property
    def shape(self) -> tuple[Any, ...]:
        """A size is an int if it is fixed, and otherwise an expression."""
        info = self._info()
        if not info or info.shape is None:
            raise ArgumentError(
                "its shape is not known yet, as it follows from a placeholder of any rank; give that one"
            )
        return tuple(size if isinstance(size, int) else Expr("dim", self, axis) for axis, size in enumerate(info.shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __iter__(self) -> NoReturn:
        raise TypeError("a tensor has no elements until the model runs; index it, or write a te.compute over it")

    def __repr__(self) -> str:
        info = self._info()
        parts = [type(self).__name__, *(map(str, filter(None, (info.name, info.dtype, info.shape))) if info else ())]
        return f"<tenon.te.{' '.join(parts)}>"


class Tensor(Shaped, Operand):
    """x[i, j] reads an element. If any index is a slice, as in x[:, 1:3], the result is a tensor."""

    __hash__ = Value.__hash__

    def __getitem__(self, indices: Any) -> Any:
        indices = as_sequence(indices)
        if not any(isinstance(index, slice) for index in indices):
            return Expr("read", self, indices)
        result = self
        for axis, index in reversed(list(enumerate(indices))):
            if not isinstance(index, slice):
                result = Tensor("gather", result, index, axis)
            elif any(part is not None for part in (index.start, index.stop, index.step)):
                result = Tensor("slice", result, axis, index.start, index.stop, index.step)
        return result

    def __call__(self, *indices: Any) -> Expr:
        return Expr("read", self, indices)

    def __matmul__(self, other: Any) -> Tensor:
        return Tensor("matmul", self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return Tensor("matmul", other, self)

    def named(self, name: str) -> Tensor:
        """The same tensor, with the name that it will have as an output."""
        return Tensor("name", self, name)
