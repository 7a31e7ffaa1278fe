"""The loop builder, for algorithms that no formula says well."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from numpy.typing import DTypeLike

from .._errors import ArgumentError
from ._blocks import Blocks
from ._builder import Loads, Value
from ._values import Expr, Shape, Shaped, Size, Tensor, as_sequence, elementwise, type_name


class Buffer(Shaped):
    """Memory that starts as zeros. b[i] loads, and b[i] = x stores."""

    def __init__(self, loops: Loops, shape: Shape, dtype: DTypeLike, name: str | None) -> None:
        super().__init__("buffer", as_sequence(shape), type_name(dtype), name)
        self._blocks, self._key = loops._blocks, object()

    def __getitem__(self, indices: Any) -> Expr:
        element = Expr("read", self, as_sequence(indices))
        element._loaded.setdefault(self._key, self._blocks.time)
        return element

    def __setitem__(self, indices: Any, value: Any) -> None:
        self._blocks.add(self._blocks.use(Value("store", self, as_sequence(indices), value)))
        self._blocks.stored[self._key] = self._blocks.tick()


def _in_place(operation: str) -> Callable[[Variable, Any], Variable]:
    def update(self: Variable, other: Any) -> Variable:
        self.set(elementwise(operation, self, other))
        return self

    return update


class Variable(Expr):
    """A scalar that statements can change, with `set` or with such as +=. Python's own = only renames it."""

    def __init__(self, buffer: Buffer) -> None:
        super().__init__("read", buffer, ())
        self._buffer = buffer

    @property
    def _loads(self) -> Loads:
        return {self._buffer._key: self._buffer._blocks.time}

    def set(self, value: Any) -> None:
        self._buffer[()] = value

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ("add", "sub", "mul", "div"))
    __ifloordiv__, __imod__, __ipow__ = map(_in_place, ("floor_div", "mod", "pow"))
    __iand__, __ior__, __ixor__ = map(_in_place, ("and", "or", "xor"))
    __ilshift__, __irshift__ = map(_in_place, ("shift_left", "shift_right"))


class _If(Value):
    def __init__(self, condition: Any, body: list[Value]) -> None:
        super().__init__("if", condition, body)
        self.condition, self.body = condition, body


class Loops:
    """Collects statements in the order that they are written. `finish` returns the outputs as tensors.

    loops = te.Loops()
    totals, total = loops.output(x.shape), loops.variable(0.0)
    with loops.range(x.shape[0]) as i:
        total += x[i]
        totals[i] = total
    [y] = loops.finish()
    """

    def __init__(self) -> None:
        self._blocks = Blocks()
        self._outputs: list[Buffer] = []

    def output(self, shape: Shape, dtype: DTypeLike = "float32", name: str | None = None) -> Buffer:
        self._outputs.append(Buffer(self, shape, dtype, name))
        return self._outputs[-1]

    def scratch(self, shape: Shape, dtype: DTypeLike = "float32", name: str | None = None) -> Buffer:
        """A buffer that lasts until the end of the current block."""
        buffer = Buffer(self, shape, dtype, name)
        self._blocks.add(Value("declare", buffer))
        return buffer

    def variable(self, initial: Any, dtype: DTypeLike | None = None) -> Variable:
        """It lasts until the end of the current block. By default it has the type of its first value."""
        variable = Variable(self.scratch((), dtype or elementwise("select", True, initial, initial).dtype))
        variable.set(initial)
        return variable

    def range(self, start: Size, end: Size | None = None, *, parallel: bool = False) -> AbstractContextManager[Expr]:
        """A loop, whose bounds are evaluated once. With `parallel`, no iteration may touch what another stores."""
        axis = self._blocks.use(Expr("axis", *((0, start) if end is None else (start, end))))
        return self._blocks.enter(lambda body: Value("for", axis, body, parallel), axis, repeats=True)

    def while_(self, condition: Any) -> AbstractContextManager[None]:
        """The condition is evaluated again before each iteration."""
        self._blocks.use(Value("list", condition))
        return self._blocks.enter(lambda body: Value("while", condition, body), repeats=True)

    def if_(self, condition: Any) -> AbstractContextManager[None]:
        self._blocks.use(Value("list", condition))
        return self._blocks.enter(lambda body: _If(condition, body))

    def else_(self) -> AbstractContextManager[None]:
        block = self._blocks.current()
        if not block or not isinstance(branch := block[-1], _If):
            raise ArgumentError("else_ must come right after the block of an if_")
        block.pop()
        return self._blocks.enter(lambda body: Value("if", branch.condition, branch.body, body))

    def finish(self) -> list[Tensor]:
        """Returns a tensor for each call of `output`."""
        statements = self._blocks.current()
        if len(self._blocks.open) > 1:
            raise ArgumentError("finish was called inside a block; move it after the last `with`")
        results = Value("loops", self._outputs, statements)
        results._loaded = {}
        self._blocks.open.clear()
        return [Tensor("item", results, nth) for nth, _ in enumerate(self._outputs)]
