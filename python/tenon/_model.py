"""Compiled models, and running them."""

import ctypes
import operator
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import _c, _tensors
from ._errors import ArgumentError
from ._tensors import Array, Tensor, TensorInfo


def _release(model: ctypes.c_void_p, sessions: list[ctypes.c_void_p]) -> None:
    for session in sessions:
        _c.session_free(session)
    _c.model_free(model)


def _check_names(role: str, given: Iterable[str], known: Mapping[str, TensorInfo]) -> None:
    for name in given:
        if name not in known:
            listed = f"its {role}s are {', '.join(map(repr, known))}" if known else "it has none"
            raise ArgumentError(f"the model has no {role} {name!r}; {listed}")


def _signature(info: TensorInfo) -> str:
    return f"{info.dtype}[{', '.join(map(str, info.shape or ()))}]"


class Model:
    """A compiled model, from `compile` or `load`. Any number of threads may run it at once, and it can be pickled."""

    def __init__(self, handle: ctypes.c_void_p, threads: int | None) -> None:
        if not isinstance(handle, ctypes.c_void_p):
            raise TypeError("a Model comes from tenon.compile or tenon.load")
        self._handle = handle
        self._asked_threads = threads
        # A run takes one of these, or makes one, and then puts it here. Both steps are atomic.
        self._idle_sessions: list[ctypes.c_void_p] = []
        weakref.finalize(self, _release, handle, self._idle_sessions).atexit = False
        self._idle_sessions.append(self._new_session())
        self._threads: int = _c.session_threads(self._idle_sessions[0])

        inputs = [_tensors.read_info(_c.model_input(handle, i)[0]) for i in range(_c.model_input_count(handle))]
        outputs = [_tensors.read_info(_c.model_output(handle, i)[0]) for i in range(_c.model_output_count(handle))]
        self._inputs = {info.name: info for info in inputs}
        self._outputs = {info.name: info for info in outputs}
        self._needed = [(i, info) for i, info in enumerate(inputs) if _c.model_needs_input(handle, i)]
        self._results = [(i, info) for i, info in enumerate(outputs) if self._outputs[info.name] is info]

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(self._inputs.values())

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return tuple(self._outputs.values())

    @property
    def target(self) -> str:
        """In full, with the CPU that was chosen."""
        return _c.decode(_c.model_target(self._handle))

    @property
    def threads(self) -> int:
        """How many each run uses, counting the caller."""
        return self._threads

    def run(
        self, inputs: Mapping[str, Tensor] | None = None, *, out: Mapping[str, Tensor] | None = None
    ) -> dict[str, Array]:
        """Runs the model, without the GIL, and returns its outputs in order. They are yours to keep.

        Inputs are NumPy arrays or DLPack tensors of the model's own types, and are read in place. `out` gives memory
        to write any of the outputs to.
        """
        inputs = {} if inputs is None else inputs
        if not isinstance(inputs, Mapping):
            example = ", ".join(f"{name!r}: ..." for name in self._inputs)
            raise TypeError(f"run takes the inputs by name, as in run({{{example}}}), not a {type(inputs).__name__}")
        out = {} if out is None else out
        _check_names("input", inputs, self._inputs)
        _check_names("output", out, self._outputs)
        try:
            session = self._idle_sessions.pop()
        except IndexError:
            session = self._new_session()
        try:
            # The session still points to the last run's arrays, so each run sets all that is read or written.
            _in_use = [self._set_input(session, index, info, inputs) for index, info in self._needed]
            bound = [self._bind_output(session, index, info, out) for index, info in self._results]
            _c.session_run(session)
            return {
                info.name: self._take_output(session, index, info) if array is None else array
                for (index, info), array in zip(self._results, bound, strict=True)
            }
        finally:
            self._idle_sessions.append(session)

    def save(self, path: _c.FilePath) -> None:
        """Writes an artifact, for `load`, the command or the C runtime. On failure, the old file is untouched."""
        _c.model_save(self._handle, _c.encode_path(path))

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[Any, ...]]:
        with tempfile.TemporaryDirectory(prefix="tenon-") as folder:
            path = Path(folder, "model.tenon")
            self.save(path)
            return load, (path.read_bytes(), self._asked_threads)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{info.name}: {_signature(info)}" for info in infos) for infos in (self.inputs, self.outputs)
        )
        return f"<tenon.Model ({inputs}) -> ({outputs}) for {self.target!r}>"

    def _new_session(self) -> ctypes.c_void_p:
        session = ctypes.c_void_p()
        _c.session_create(self._handle, operator.index(self._asked_threads or 0), session)
        return session

    @staticmethod
    def _set_input(session: ctypes.c_void_p, index: int, info: TensorInfo, inputs: Mapping[str, Tensor]) -> Array:
        what = f"input {info.name!r}"
        if info.name not in inputs:
            raise ArgumentError(f"{what} has no value; it takes {_signature(info)}")
        array = _tensors.to_read(what, inputs[info.name], info.dtype)
        _c.session_set_input(session, index, _tensors.describe(what, array))
        return array

    @staticmethod
    def _bind_output(session: ctypes.c_void_p, index: int, info: TensorInfo, out: Mapping[str, Tensor]) -> Array | None:
        """None if only the run can tell the output's size."""
        assert info.dtype is not None and info.shape is not None
        what = f"output {info.name!r}"
        sizes = [size for size in info.shape if isinstance(size, int)]
        array = None
        if info.name in out:
            array = _tensors.to_write(what, out[info.name])
        elif len(sizes) == len(info.shape):
            array = np.empty(sizes, _tensors.numpy_type(info.dtype))
        _c.session_bind_output(session, index, None if array is None else _tensors.describe(what, array))
        return array

    @staticmethod
    def _take_output(session: ctypes.c_void_p, index: int, info: TensorInfo) -> Array:
        dtype = _tensors.numpy_type(info.dtype)
        managed = ctypes.POINTER(_c.DLManagedTensor)()
        _c.session_take_output(session, index, managed)
        return _tensors.adopt(managed[0], dtype)


def load(artifact: _c.FilePath | bytes, threads: int | None = None) -> Model:
    """Loads an artifact from its path or its bytes. It holds native code: trust it as you would a program.

    `threads` is how many each run uses: by default, the cores that this process may use.
    """
    handle = ctypes.c_void_p()
    if isinstance(artifact, bytes | bytearray | memoryview):
        data = bytes(artifact)
        _c.model_load_memory(data, len(data), handle)
    else:
        _c.model_load(_c.encode_path(artifact), handle)
    return Model(handle, threads)
