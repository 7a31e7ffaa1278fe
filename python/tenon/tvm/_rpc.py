"""TVM's sessions, on `tenon serve` and `tenon relay`."""

import os
from dataclasses import dataclass, replace
from functools import partialmethod

from .. import _remote
from .._c import FilePath
from .._errors import ArgumentError
from . import _arrays, _files
from ._advice import Advising
from ._arrays import Device
from ._build import Module, open_artifact
from ._targets import Target


class RPCSession(Advising):
    """It holds the server until it, its devices and its modules are all gone."""

    def __init__(self, remote: _remote.Remote | None) -> None:
        self.remote = remote
        self._uploads: dict[str, bytes] = {}

    def device(self, dev_type: Target | str | int, dev_id: int = 0) -> Device:
        return replace(_arrays.device(dev_type, dev_id), remote=self.remote)

    context = device
    cpu = partialmethod(device, "cpu")
    cuda = gpu = partialmethod(device, "cuda")
    cl = opencl = partialmethod(device, "opencl")
    metal = partialmethod(device, "metal")
    ext_dev = partialmethod(device, "ext_dev")

    def upload(self, data: FilePath | bytes | bytearray, target: str | None = None) -> None:
        """A server keeps no files by name, so the bytes wait here for load_module."""
        if not isinstance(data, bytes | bytearray):
            self._uploads[target or os.path.basename(data)] = _files.read(data)
        elif target:
            self._uploads[target] = bytes(data)
        else:
            raise ArgumentError("bytes need a name to be uploaded under; give it as `target`")

    def load_module(self, path: str) -> Module:
        if path not in self._uploads:
            raise ArgumentError(f"{path!r} has not been uploaded in this session, which has {list(self._uploads)}")
        return open_artifact(self._uploads[path], path, self.remote)


class LocalSession(RPCSession):
    def __init__(self) -> None:
        super().__init__(None)


def connect(url: str, port: int | str, key: str = "", session_timeout: float = 0) -> RPCSession:
    """The server's own --timeout limits each run, in place of `session_timeout`."""
    address = f"[{url}]:{port}" if ":" in url else f"{url}:{port}"
    return RPCSession(_remote.connect(address, key or None, secret_file=os.environ.get("TENON_SECRET_FILE") or None))


@dataclass(frozen=True)
class TrackerSession(Advising):
    url: str
    port: int | str

    def request(self, key: str, priority: int = 1, session_timeout: float = 0, max_retry: int = 5) -> RPCSession:
        """A relay serves its clients in the order that they ask."""
        return connect(self.url, self.port, key)


def connect_tracker(url: str, port: int | str) -> TrackerSession:
    return TrackerSession(url, port)
