"""Callbacks from the library into Python, which must not lose an exception such as Ctrl-C's."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import _c

Progress = Callable[[str, int, int], object]

_WARNING = 0  # TN_EVENT_WARNING


def warn(message: str) -> None:
    """Attributes the warning to the line that called the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and (
        Path(frame.f_code.co_filename).is_relative_to(Path(__file__).parent)
        or frame.f_globals.get("__name__") == "contextlib"
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


class Callbacks:
    """An exception cannot pass through C. So the first one is kept, and `keep_going` then stops the library."""

    def __init__(self, progress: Progress | None) -> None:
        self.raised: list[BaseException] = []
        self.warnings: list[str] = []
        self._progress = progress
        answers = self._answer()
        next(answers)
        self.keep_going = _c.KeepGoing(answers.send)
        self.notify = _c.Notify(self._notify)
        self.progress = _c.ProgressObserver(self._show_progress) if progress else _c.ProgressObserver()

    def _answer(self) -> Generator[int, None, None]:
        """A signal's handler runs as soon as Python code does. Unlike a function, this is inside its `try` by then."""
        try:
            while not self.raised:
                yield 1
        except GeneratorExit:
            raise
        except BaseException as error:
            self.raised.append(error)
        while True:
            yield 0

    def _notify(self, _user: object, event: int, text: bytes) -> None:
        if event == _WARNING:
            self.warnings.append(_c.decode(text))

    def _show_progress(self, _user: object, stage: bytes, done: int, total: int) -> None:
        try:
            if self._progress and not self.raised:
                self._progress(_c.decode(stage), done, total)
        except BaseException as error:
            self.raised.append(error)


@contextmanager
def callbacks(progress: Progress | None = None) -> Iterator[Callbacks]:
    """When the block ends, it raises what any of the callbacks raised, or else gives the library's warnings."""
    made, usual_hook = Callbacks(progress), sys.unraisablehook

    def keep_exception(unraisable: sys.UnraisableHookArgs) -> None:
        """A signal's handler may raise as a callback starts, before any `try`. ctypes hands that exception here."""
        trace = unraisable.exc_traceback
        if trace and trace.tb_frame.f_locals.get("self") is made and unraisable.exc_value:
            made.raised.append(unraisable.exc_value)
        else:
            usual_hook(unraisable)

    handles_signals = threading.current_thread() is threading.main_thread()
    if handles_signals:
        sys.unraisablehook = keep_exception
    try:
        yield made
    finally:
        if handles_signals:
            sys.unraisablehook = usual_hook
        if made.raised:
            raise made.raised[0] from None
    for message in made.warnings:
        warn(message)
