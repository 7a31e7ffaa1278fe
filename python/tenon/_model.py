"""Compiled models, and running them."""

import ctypes
import itertools
import operator
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from . import _c, _tensors
from ._devices import Device, DeviceTensor
from ._errors import ArgumentError
from ._numbers import Layer
from ._tensors import Array, Tensor, TensorInfo

if TYPE_CHECKING:
    from ._native import Runner

_entries_lock = threading.Lock()

_Tensors = Mapping[str, Tensor | DeviceTensor]


def _release(model: ctypes.c_void_p, sessions: list[int]) -> None:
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


def _describe_port(role: str, index: int, info: TensorInfo) -> tuple[int, str, str, Any, str]:
    what = f"{role} {info.name!r}"
    missing = f"{what} has no value; it takes {_signature(info)}"
    return index, info.name, what, _tensors.numpy_type(info.dtype), missing


def _choose_device(model: ctypes.c_void_p, device: Device | int | None) -> Device | None:
    if device is None or isinstance(device, Device):
        return device
    api = _c.decode(_c.model_device_api(model))
    if api == "cpu":
        raise ArgumentError(f"device picks a GPU, but the model was compiled for {_c.decode(_c.model_target(model))!r}")
    return Device(api, device)


def checked_seed(seed: int | None) -> int | None:
    if seed is not None and not 0 <= (seed := operator.index(seed)) < 2**63:
        raise ArgumentError(f"a seed is a whole number from 0 to 2^63 - 1, not {seed}")
    return seed


def read_counters(pointer: Any) -> dict[str, int] | None:
    return {name: getattr(pointer[0], name) for name, *_ in _c.Counters._fields_} if pointer else None


class Model:
    """A compiled model, from `compile` or `load`. Any number of threads may run it at once, and it can be pickled.

    A model with state follows one sequence, so its runs take turns. `session` gives another with a state of its own.
    """

    layers: tuple[Layer, ...] = ()
    """If `compile` quantized the model: each layer's error, and then each output's. Artifacts do not keep them."""

    # The entry points that are in use. Each keeps alive only those that it opened, so that there is no cycle.
    _siblings: "weakref.WeakValueDictionary[str, Model] | None" = None
    _opened: tuple["Model", ...] = ()

    def __init__(
        self, handle: ctypes.c_void_p, threads: int | None, device: Device | int | None = None, seed: int | None = None
    ) -> None:
        if not isinstance(handle, ctypes.c_void_p):
            raise TypeError("a Model comes from tenon.compile or tenon.load")
        self._handle = handle
        self._asked_threads = threads
        # A run takes a session from this list, or makes one, and then puts it back. Both steps are atomic.
        self._idle_sessions: list[int] = []
        weakref.finalize(self, _release, handle, self._idle_sessions).atexit = False
        self.seed = seed
        self._device = _choose_device(handle, device)
        self._idle_sessions.append(self._new_session())
        if chosen := _c.device_describe(_c.session_device(self._idle_sessions[0])):
            self._device = Device(_c.decode(chosen[0].api), chosen[0].index)
        self._counters: dict[str, int] | None = None
        self._may_count = True  # until a run has given no counters
        self._threads: int = _c.session_threads(self._idle_sessions[0])

        inputs = [_tensors.read_info(_c.model_input(handle, i)[0]) for i in range(_c.model_input_count(handle))]
        outputs = [_tensors.read_info(_c.model_output(handle, i)[0]) for i in range(_c.model_output_count(handle))]
        self._state = tuple(
            _tensors.read_info(_c.model_state(handle, i)[0]) for i in range(_c.model_state_count(handle))
        )
        # With state there is only the first session, and this lock guards it.
        self._first_session = self._idle_sessions[0]
        self._state_lock = threading.Lock()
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
    def state(self) -> tuple[TensorInfo, ...]:
        """The tensors that are kept between runs, each with the name of the input that it stands for."""
        return self._state

    @property
    def state_length(self) -> int:
        """The length of the caches that runs append to or, if there are none, the number of runs since the start."""
        with self._state_lock:
            return int(_c.session_state_length(self._first_session))

    @property
    def name(self) -> str:
        """The name of this entry point."""
        return _c.decode(_c.model_name(self._handle))

    @property
    def entries(self) -> tuple[str, ...]:
        """The names of all the entry points that share this one's weights."""
        return tuple(_c.decode(_c.model_entry_name(self._handle, i)) for i in range(_c.model_entry_count(self._handle)))

    @property
    def metadata(self) -> dict[str, str]:
        """The text that was stored when the model was compiled."""
        keys = itertools.takewhile(bool, (_c.model_metadata_key(self._handle, i) for i in itertools.count()))
        return {_c.decode(key): _c.decode(_c.model_metadata(self._handle, key)) for key in keys}

    @property
    def target(self) -> str:
        """The full target string, with the CPU that was chosen."""
        return _c.decode(_c.model_target(self._handle))

    @property
    def threads(self) -> int:
        """How many threads each run uses, counting the caller."""
        return self._threads

    @property
    def seed(self) -> int | None:
        """With a seed, random operators draw the same numbers on every run. With None they draw anew. It may be set."""
        return self._seed

    @seed.setter
    def seed(self, seed: int | None) -> None:
        self._seed = checked_seed(seed)

    @property
    def device(self) -> Device | None:
        """None if the model runs on the CPU."""
        return self._device

    @property
    def board(self) -> str | None:
        """The microcontroller that the model runs on, if any."""
        report = _c.board_describe(self._handle)
        return _c.decode(report[0].footprint[0].board) if report else None

    @property
    def placement(self) -> dict[str, int]:
        """How many kernels run on each of "cpu", "opencl", "cuda", "metal" and "vta" that has any."""
        return dict(Counter(_c.decode(step.device) for step in self._steps()))

    @property
    def fallbacks(self) -> dict[str, str]:
        """The layers that a GPU or VTA target left to the CPU, and why."""
        return {_c.decode(step.layers): _c.decode(step.reason) for step in self._steps() if step.reason}

    @property
    def counters(self) -> dict[str, int] | None:
        """VTA's cycles, gemm_cycles, alu_cycles, bytes_read and bytes_written in the latest run. Otherwise None."""
        return self._counters

    @overload
    def run(self, inputs: _Tensors | None = None) -> dict[str, Array]: ...
    @overload
    def run(
        self, inputs: _Tensors | None = None, *, out: _Tensors | None = None, stream: object = None
    ) -> dict[str, Any]: ...
    def run(
        self, inputs: _Tensors | None = None, *, out: _Tensors | None = None, stream: object = None
    ) -> dict[str, Any]:
        """Runs the model, without the GIL, and returns its outputs in order. They are yours to keep.

        Inputs are NumPy arrays or DLPack tensors of the model's own types, and are read in place. `out` gives memory
        to write any of the outputs to. On a GPU either may be a DeviceTensor, which saves the copy.

        On CUDA they may also be PyTorch's or CuPy's CUDA tensors, and after such an input the outputs are
        DeviceTensors. The run follows the work on `stream`, which by default is that framework's current one.
        """
        if stream is None:
            return self._run(inputs, out, None)
        if not self._cuda_device:
            raise ArgumentError(
                f"only a model on this machine's CUDA device takes a stream, and this is for {self.target!r}"
            )
        return self._run(inputs, out, None, _tensors.stream_number(stream))

    def reset(self) -> None:
        """Returns the state to its start: zeros, or empty along an axis that grows."""
        with self._state_lock:
            _c.session_reset(self._first_session)

    def rewind(self, length: int) -> None:
        """Drops the caches' rows from `length` on. State that runs overwrite, such as an LSTM's, can only go to 0."""
        with self._state_lock:
            _c.session_rewind(self._first_session, max(-(2**63), min(operator.index(length), 2**63 - 1)))

    def session(self) -> "Model":
        """Returns a model that shares this one's code and weights, and has a state of its own, at its start."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _owner=self, _idle_sessions=[], _state_lock=threading.Lock())
        other._siblings, other._opened = None, ()
        weakref.finalize(other, _release, ctypes.c_void_p(), other._idle_sessions).atexit = False
        other._first_session = other._new_session()
        other._idle_sessions.append(other._first_session)
        return other

    def share_state(self, other: "Model") -> None:
        """Drops this model's state, and follows the other's sequence. States of the same name are then one tensor."""
        with self._state_lock, other._state_lock if other._state_lock is not self._state_lock else nullcontext():
            _c.session_share_state(self._first_session, other._first_session)
            self._state_lock = other._state_lock

    def entry(self, name: str) -> "Model":
        """Returns an entry point, such as an encoder's decoder. Each call gives the same one, with the same state.

        A TFLite model's signatures share the states that have the same names.
        """
        if name == self.name:
            return self
        with _entries_lock:
            siblings = self._siblings = self._siblings or weakref.WeakValueDictionary({self.name: self})
            if (found := siblings.get(name)) is None:
                handle = ctypes.c_void_p()
                _c.model_entry(self._handle, _c.encode(name), handle)
                found = Model(handle, self._asked_threads, self._device, self._seed)
                if "tenon.shares_state" in self.metadata:
                    _share_with_signatures(found, list(siblings.values()))
                found._siblings, siblings[name] = siblings, found
                self._opened = (*self._opened, found)
            return found

    def save(self, path: _c.FilePath) -> None:
        """Writes an artifact, for `load`, the command or the C runtime. On failure, the old file is untouched."""
        _c.model_save(self._handle, _c.encode_path(path))

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[Any, ...]]:
        if self.state_length:
            raise ArgumentError("a copy of a model does not have its state; copy model.session(), or reset it first")
        with tempfile.TemporaryDirectory(prefix=_c.TEMPORARY_PREFIX) as folder:
            path = Path(folder, "model.tenon")
            self.save(path)
            return _load_entry, (self.name, path.read_bytes(), self._asked_threads, self._device, self._seed)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{info.name}: {_signature(info)}" for info in infos) for infos in (self.inputs, self.outputs)
        )
        return f"<tenon.Model ({inputs}) -> ({outputs}) for {self.target!r}>"

    def _run(
        self,
        inputs: _Tensors | None,
        out: _Tensors | None,
        instead: Callable[[int], None] | None,
        stream: int | None = None,
    ) -> dict[str, Any]:
        """`instead` is given the session, and takes the place of tn_session_run."""
        if type(inputs) is not dict or not inputs.keys() <= self._inputs.keys():
            inputs = self._needed_inputs({} if inputs is None else inputs)
        if out is not None and (type(out) is not dict or not out.keys() <= self._outputs.keys()):
            _check_names("output", out, self._outputs)
            out = {name: out[name] for name in out}
        if not self._state:
            return self._run_in_session(inputs, out, instead, stream)
        with self._state_lock:
            return self._run_in_session(inputs, out, instead, stream)

    def _run_in_session(
        self,
        inputs: dict[str, Any],
        out: dict[str, Any] | None,
        instead: Callable[[int], None] | None,
        stream: int | None,
    ) -> dict[str, Any]:
        try:
            session = self._idle_sessions.pop()
        except IndexError:
            session = self._new_session()
        try:
            outputs = self._runner.run(session, inputs, out, self._seed, instead, stream)
            if self._may_count:
                self._counters = counters = read_counters(_c.session_counters(session, -1))
                self._may_count = counters is not None
            return outputs
        finally:
            self._idle_sessions.append(session)

    def _needed_inputs(self, inputs: _Tensors) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            example = ", ".join(f"{name!r}: ..." for name in self._inputs)
            raise TypeError(f"run takes the inputs by name, as in run({{{example}}}), not a {type(inputs).__name__}")
        _check_names("input", inputs, self._inputs)
        return {info.name: inputs[info.name] for _, info in self._needed if info.name in inputs}

    @cached_property
    def _runner(self) -> "Runner":
        """It is made at the first run, since a model can be saved or timed even if NumPy lacks one of its types."""
        assert self._handle.value
        inputs = tuple(_describe_port("input", index, info) for index, info in self._needed)
        outputs = tuple(_describe_port("output", index, info) for index, info in self._results)
        adopt = self._cuda_device._adopt if self._cuda_device else None
        return _c.native.Runner(self._handle.value, inputs, outputs, DeviceTensor, adopt)

    @property
    def _cuda_device(self) -> Device | None:
        return self._device if self._device and self._device._has_streams else None

    def _steps(self) -> list[_c.StepInfo]:
        return [_c.model_step(self._handle, i)[0] for i in range(_c.model_step_count(self._handle))]

    def _new_session(self) -> int:
        session = ctypes.c_void_p()
        device = self._device._handle if self._device else None
        _c.session_create_on(self._handle, device, _c.integer(self._asked_threads, 0), session)
        assert session.value
        return session.value


def load(
    artifact: _c.FilePath | bytes,
    threads: int | None = None,
    device: Device | int | None = None,
    seed: int | None = None,
) -> Model:
    """Loads an artifact from its path or its bytes. It holds native code: trust it as you would a program.

    `threads` is how many each run uses: by default, the cores that this process may use. For a GPU target,
    `device` is a Device or its number: by default, the first. A `seed` has random operators draw the same numbers on
    every run.
    """
    handle = ctypes.c_void_p()
    if isinstance(artifact, bytes | bytearray | memoryview):
        data = bytes(artifact)
        _c.model_load_memory(data, len(data), handle)
    else:
        _c.model_load(_c.encode_path(artifact), handle)
    return Model(handle, threads, device, seed)


def _share_with_signatures(model: Model, others: list[Model]) -> None:
    own = {info.name for info in model.state}
    in_common = [own & {info.name for info in other.state} for other in others]
    if not (needed := set().union(*in_common)):
        return
    if needed not in in_common:
        raise ArgumentError(f"{model.name!r} shares its state with several entry points; ask for it before them")
    model.share_state(others[in_common.index(needed)])


def _load_entry(name: str, *arguments: Any) -> Model:
    return load(*arguments).entry(name)
