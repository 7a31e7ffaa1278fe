"""The loop builder's open blocks, and its guard against loads that have gone stale.

A load happens in the statement that uses it, and not where Python wrote it. After t = b[0] and b[0] = 1, a use of t
would see the 1, so `b[i], b[j] = b[j], b[i]` would not swap. Such a use is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .._errors import ArgumentError
from ._builder import Loads, Value, users_line

_Used = TypeVar("_Used", bound=Value)


@dataclass
class _Block:
    start: int = 0
    statements: list[Value] = field(default_factory=list)
    earlier_loads: Loads = field(default_factory=dict)
    """Those that its statements use, and that were written before it began."""


class Blocks:
    def __init__(self) -> None:
        self.open = [_Block()]
        self.time = 0
        self.stored: dict[object, int] = {}  # This has the time of each buffer's last store.
        self.refuses_stale_loads = True

    def tick(self) -> int:
        self.time += 1
        return self.time

    def current(self) -> list[Value]:
        if not self.open:
            raise ArgumentError("these loops are finished; start another te.Loops()")
        return self.open[-1].statements

    def add(self, statement: Value) -> None:
        self.current().append(statement)

    def _refuse_stale(self, loads: Loads) -> None:
        if self.refuses_stale_loads and any(time < self.stored.get(buffer, 0) for buffer, time in loads.items()):
            raise ArgumentError(
                "{}:{}: ".format(*users_line()) + "a value is used after a store to the buffer or variable that it "
                "was read from; keep it with loops.variable(value), or read it again"
            )

    def use(self, value: _Used) -> _Used:
        """Notes that a value is evaluated here. What is built from it afterwards does not load again."""
        self._refuse_stale(value._loaded)
        for block in self.open:
            block.earlier_loads |= {buffer: time for buffer, time in value._loaded.items() if time < block.start}
        value._loaded = {}
        return value

    @contextmanager
    def enter(self, close: Callable[[list[Value]], Value], given: Any = None, repeats: bool = False) -> Iterator[Any]:
        self.current()
        self.open.append(_Block(self.tick()))
        try:
            yield given
        finally:
            block = self.open.pop()
        if repeats:  # A store late in one iteration comes before a use early in the next.
            self._refuse_stale(block.earlier_loads)
        self.add(close(block.statements))
