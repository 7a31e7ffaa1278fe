"""te.extern and TVM's ir_builder, on Tenon's loop builder. As in TVM, a pointer is to a flat list of elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from .. import te
from .._errors import ArgumentError
from ..te._values import as_sequence
from ._advice import Advising
from ._te import Tensor, with_op

_current: ContextVar[IRBuilder | None] = ContextVar("builder", default=None)


class Pointer:
    """Stands for both TVM's Buffer and the pointer to it."""

    def __init__(self, elements: Any, shape: Sequence[Any], dtype: str) -> None:
        self._elements, self.shape, self.dtype = elements, tuple(shape), dtype

    def _flat(self, indices: Any) -> Any:
        flat, *rest = as_sequence(indices)
        if rest and len(rest) != len(self.shape) - 1:
            raise ArgumentError(f"a buffer with {len(self.shape)} axes takes that many indices, or one flat index")
        for size, index in zip(self.shape[1:], rest, strict=False):
            flat = flat * size + index
        return flat

    def __getitem__(self, indices: Any) -> Any:
        return self._elements[self._flat(indices)]

    def __setitem__(self, indices: Any, value: Any) -> None:
        if not isinstance(self._elements, te.Buffer):
            raise ArgumentError("an input of te.extern cannot be stored to; copy it to an output, or to ib.allocate's")
        self._elements[self._flat(indices)] = value


class ThreadAxis(te.Expr):
    """It has no value until scope_attr gives it an extent, and a schedule never does."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name in ("_number", "_builder", "_loaded", "_loads"):
            raise ArgumentError('a thread axis is used before ib.scope_attr(axis, "thread_extent", count) is called')
        raise AttributeError(name)


def thread_axis(dom: object = None, tag: str = "", name: str = "") -> ThreadAxis:
    return ThreadAxis()


class IRBuilder(Advising):
    def __init__(self) -> None:
        self.loops = te.Loops()
        self.loops._blocks.refuses_stale_loads = False  # TVM loads where a value is used, and scripts count on that.
        self._threads = [ExitStack()]  # for each open block, the loops over thread axes that end with it

    @contextmanager
    def _scope(self, block: AbstractContextManager[Any]) -> Iterator[Any]:
        with block as given, ExitStack() as threads:
            self._threads.append(threads)
            yield given
            self._threads.pop()

    def for_range(
        self,
        begin: Any,
        end: Any,
        name: str = "i",
        dtype: str = "int32",
        kind: str = "serial",
        for_type: str = "serial",
    ) -> AbstractContextManager[Any]:
        return self._scope(self.loops.range(begin, end, parallel="parallel" in (kind, for_type)))

    def while_loop(self, condition: Any) -> AbstractContextManager[Any]:
        return self._scope(self.loops.while_(condition))

    def if_scope(self, cond: Any) -> AbstractContextManager[Any]:
        return self._scope(self.loops.if_(cond))

    def else_scope(self) -> AbstractContextManager[Any]:
        return self._scope(self.loops.else_())

    def new_scope(self) -> AbstractContextManager[Any]:
        return self._scope(self.loops.if_(True))

    def scope_attr(self, node: object, attr_key: str, value: Any) -> None:
        """The rest of the block runs once for each of a thread axis's positions. Other attributes are only hints."""
        if isinstance(node, ThreadAxis):
            position = self._threads[-1].enter_context(self.loops.range(value, parallel=True))
            vars(node).update(vars(position))

    def allocate(self, dtype: str, shape: Any, name: str = "buf", scope: str | None = None) -> Pointer:
        if scope and scope.startswith(("shared", "warp")):
            raise ArgumentError(
                f'threads cannot share {scope!r} memory here; use the scope "local", or another te.extern'
            )
        sizes = as_sequence(shape)
        return Pointer(self.loops.scratch(math.prod(sizes), dtype, name), sizes, dtype)

    def buffer_ptr(self, buf: Pointer) -> Pointer:
        return buf

    def let(self, var_name: str, value: Any) -> te.Expr:
        return self.loops.variable(value)

    def likely(self, expr: Any) -> Any:
        return expr

    def get(self) -> IRBuilder:
        self._threads[0].close()
        return self


def create() -> IRBuilder:
    if builder := _current.get():
        return builder
    raise ArgumentError("ir_builder.create() works only inside the function that is given to te.extern")


def extern(
    shape: Any,
    inputs: Sequence[te.Tensor],
    fcompute: Callable[[list[Pointer], list[Pointer]], object],
    name: str = "extern",
    dtype: str | Sequence[str] | None = None,
    in_buffers: object = None,
    out_buffers: object = None,
    tag: str = "",
    attrs: object = None,
) -> Tensor | list[Tensor]:
    """`shape` is one shape, or a list of them. Without `dtype`, the outputs have the type that the inputs share."""
    sizes = as_sequence(shape)
    shapes = sizes if sizes and isinstance(sizes[0], Sequence) else [sizes]
    if dtype is None and len({tensor.dtype for tensor in inputs}) != 1:
        raise ArgumentError("the outputs' type does not follow from the inputs'; give it as dtype")
    dtypes = [dtype or inputs[0].dtype] * len(shapes) if dtype is None or isinstance(dtype, str) else dtype
    builder = IRBuilder()
    taken = [Pointer(te.reshape(x, [math.prod(x.shape)]).named(x.name or "input"), x.shape, x.dtype) for x in inputs]
    given = [
        Pointer(builder.loops.output(math.prod(each), kind, name), each, kind)
        for each, kind in zip(shapes, dtypes, strict=True)
    ]
    outer = _current.set(builder)
    try:
        if fcompute(taken, given) is not builder:
            raise ArgumentError(
                "the function that is given to te.extern must return ib.get(); it cannot call a library"
            )
    finally:
        _current.reset(outer)
    results = [
        with_op(te.reshape(flat, each).named(name)) for flat, each in zip(builder.loops.finish(), shapes, strict=True)
    ]
    return results if len(results) > 1 else results[0]
