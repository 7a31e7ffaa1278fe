"""Running models on a `tenon serve`, directly or through a `tenon relay`."""

from __future__ import annotations

import ctypes
import math
import tempfile
import time
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from . import _c, _compiler, _numbers
from ._compiler import Options, Source
from ._errors import FileError
from ._model import Model
from ._tensors import Tensor

if TYPE_CHECKING:
    from typing import Unpack

MAX_RUNS = 10_000  # The most that a server times in one request.


@dataclass(frozen=True)
class RemoteDevice:
    """One of a server's GPUs."""

    api: str
    index: int
    name: str
    is_gpu: bool
    memory_bytes: int


class RemoteModel(Model):
    """A Model that runs on a server. It keeps its connection alive, and threads that run it take turns."""

    def time(self, inputs: Mapping[str, Tensor] | None = None, runs: int = 10) -> list[float]:
        """Sends the inputs once, and gives the seconds of each run by the server's own clock."""
        runs = _c.integer(runs, 0)
        nanoseconds = (ctypes.c_int64 * max(1, min(runs, MAX_RUNS)))()
        self._run(inputs, None, lambda session: _c.remote_time_runs(session, runs, nanoseconds))
        return [each / 1e9 for each in nanoseconds]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a model on a server cannot be pickled; save it, and connect again in the other process")


def _as_file(artifact: _c.FilePath | bytes, cleanup: ExitStack) -> _c.FilePath:
    """The library uploads an artifact from its file."""
    if not isinstance(artifact, bytes | bytearray | memoryview):
        return artifact
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix=_c.TEMPORARY_PREFIX)), "model.tenon")
    try:
        path.write_bytes(artifact)
    except OSError as error:
        cure = "set TMPDIR to a folder with space for the artifact, or give its path"
        raise FileError(f'cannot write "{path}": {error.strerror}; {cure}') from None
    return path


class Remote:
    """A connection that holds a server, from `connect`. It lasts until `close`, or the end of a `with` block."""

    def __init__(self, handle: ctypes.c_void_p) -> None:
        if not isinstance(handle, ctypes.c_void_p):
            raise TypeError("a Remote comes from tenon.connect")
        self._handle = handle
        weakref.finalize(self, _c.remote_free, handle).atexit = False
        info = _c.remote_describe(handle)[0]
        found = [row[0].info[0] for row in info.devices[: info.device_count] if not row[0].problem]
        self.version: str = _c.decode(info.version)
        self.arch: str = _c.decode(info.arch)
        self.features: tuple[str, ...] = tuple(filter(None, _c.decode(info.features).split(",")))
        self.cores: int = info.cores
        self.devices: tuple[RemoteDevice, ...] = tuple(
            RemoteDevice(_c.decode(d.api), d.index, _c.decode(d.name), bool(d.is_gpu), d.memory_bytes) for d in found
        )

    def compile(
        self,
        model: Source,
        target: str = "cpu",
        *,
        threads: int | None = None,
        device: int | None = None,
        seed: int | None = None,
        **options: Unpack[Options],
    ) -> RemoteModel:
        """As `tenon.compile`, but "cpu" is the server's CPU, and "opencl" its device, driven by its CPU."""
        handle = ctypes.c_void_p()
        with _compiler._open(model, "cpu", options) as compiler:
            place = _c.integer(threads, 0), _c.integer(device, -1)
            _c.remote_build(self._handle, compiler, _c.encode(target), *place, handle)
            layers = _numbers.read_layers(compiler)
        built = RemoteModel(handle, None, seed=seed)
        built.layers = layers
        return built

    def load(
        self,
        artifact: _c.FilePath | bytes,
        threads: int | None = None,
        device: int | None = None,
        seed: int | None = None,
    ) -> RemoteModel:
        """As `tenon.load`. The artifact is uploaded only if the server lacks it."""
        handle = ctypes.c_void_p()
        with ExitStack() as cleanup:
            path = _c.encode_path(_as_file(artifact, cleanup))
            _c.remote_load(self._handle, path, _c.integer(threads, 0), _c.integer(device, -1), handle)
        return RemoteModel(handle, None, seed=seed)

    def close(self) -> None:
        """Gives the server up. Its models can no longer run."""
        _c.remote_disconnect(self._handle)

    def __enter__(self) -> Remote:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a connection cannot be pickled; connect again in the other process")

    def __repr__(self) -> str:
        return f"<tenon.Remote {self.arch}, {self.cores} cores>"


def connect(
    address: str,
    key: str | None = None,
    *,
    secret_file: _c.FilePath | None = None,
    wait: float | None = None,
    timeout: float | None = None,
) -> Remote:
    """Connects to the server or relay at "HOST:PORT". A relay needs the `key` of the servers that are wanted.

    `wait` limits the seconds in the queue for a server: by default there is no limit. `timeout` is how many seconds a
    server may be silent, which a busy one is not: by default, 60.
    """
    deadline = math.inf if wait is None else time.monotonic() + wait
    options = _c.RemoteOptions(
        None if key is None else _c.encode(key),
        None if secret_file is None else _c.encode_path(secret_file),
        0 if timeout is None else _c.integer(math.ceil(timeout), 0),
        _c.KeepWaiting(lambda _user, _ahead: time.monotonic() < deadline),
    )
    handle = ctypes.c_void_p()
    _c.remote_connect(_c.encode(address), options, handle)
    return Remote(handle)
