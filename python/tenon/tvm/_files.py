"""Temporary folders, downloads, and files of parameters."""

import errno
import os
import shutil
import stat
import struct
import sys
import tempfile
import urllib.request
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any, BinaryIO

from .._c import FilePath
from .._errors import ArgumentError, FileError

_ACCESS_LIST = "system.posix_acl_access"
_SILENT_SECONDS = 60
_NO_PARAMS = struct.pack("<4Q", 0xF7E58D4F05049CB7, 0, 0, 0)  # as TVM saves an empty dict
_WEIGHTS_ARE_INSIDE = "Tenon compiles the weights in to the library, so use the params that relay.build returns"


def read(path: FilePath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {os.fspath(path)!r}: {error.strerror}") from None


def _keep_permissions(descriptor: int, path: Path) -> None:
    """If the old file's group or access control list cannot be kept, the group's rights must not pass to others."""
    old = path.stat()
    mode = stat.S_IMODE(old.st_mode) & 0o777
    with suppress(OSError):  # only root can keep another user as the owner
        os.fchown(descriptor, old.st_uid, -1)
    try:
        os.fchown(descriptor, -1, old.st_gid)
        if sys.platform == "linux" and _ACCESS_LIST in os.listxattr(path):
            os.setxattr(descriptor, _ACCESS_LIST, os.getxattr(path, _ACCESS_LIST))
    except OSError:
        mode &= ~0o070
    os.fchmod(descriptor, mode)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # some file systems cannot, and the file is in place by now
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: FilePath, private: bool = False) -> Iterator[BinaryIO]:
    """The file is written whole, or else whatever was there is untouched, even after a power cut.

    A link stays a link, and a file that is replaced passes on its permissions, unless the new one is `private`.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    if target.exists() and not target.is_file():  # a rename would destroy a device or a pipe
        with target.open("wb") as device:
            yield device
        return
    with tempfile.TemporaryDirectory(prefix=".tenon-unfinished-", dir=target.parent) as folder:
        draft = Path(folder, "part")
        with draft.open("wb") as file:
            yield file
            if private:
                draft.chmod(0o600)
            elif target.exists():
                _keep_permissions(file.fileno(), target)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    _sync_folder(target.parent)


class TempDirectory:
    """Removed when it is no longer referred to."""

    def __init__(self, custom_path: FilePath | None) -> None:
        if custom_path:
            os.mkdir(custom_path, 0o700)
        self.temp_dir = os.fspath(custom_path or tempfile.mkdtemp(prefix="tenon-"))
        self.path = Path(self.temp_dir)
        self.remove = weakref.finalize(self, shutil.rmtree, self.path.absolute(), ignore_errors=True)

    def relpath(self, name: FilePath) -> str:
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return os.listdir(self.path)

    def __truediv__(self, name: FilePath) -> Path:
        return self.path / name


def tempdir(custom_path: FilePath | None = None) -> TempDirectory:
    return TempDirectory(custom_path)


def _fetch(url: str, path: Path, private: bool) -> None:
    with urllib.request.urlopen(url, timeout=_SILENT_SECONDS) as response, replacing(path, private) as file:
        shutil.copyfileobj(response, file)
        promised = response.headers.get("Content-Length", "")
        if promised.isdecimal() and file.tell() != int(promised):
            raise ConnectionError(f"it ended after {file.tell()} of {promised} bytes")


def _download(url: str, path: FilePath, overwrite: bool, verbose: int, retries: int, private: bool) -> None:
    if Path(path).is_file() and not overwrite:
        return
    if verbose:
        print(f"downloading {url} to {os.fspath(path)}", file=sys.stderr)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    for _ in range(max(retries, 1)):
        try:
            return _fetch(url, Path(path), private)
        except (OSError, HTTPException) as error:
            problem = str(error)
    raise FileError(f"cannot download {url}: {problem}. If you have the file, put it at {os.fspath(path)!r}")


def download(url: str, path: FilePath, overwrite: bool = False, *, verbose: int = 1, retries: int = 3) -> None:
    _download(url, path, overwrite, verbose, retries, private=False)


def download_testdata(
    url: str, relpath: str, module: str | Sequence[str] | None = None, overwrite: bool = False
) -> str:
    """It shares TVM's folder, so a file that TVM fetched is not fetched again. That is a cache, so it is private."""
    root = os.environ.get("TEST_DATA_ROOT_PATH") or Path.home() / ".tvm_test_data"
    path = Path(root, *([module] if isinstance(module, str) else module or ()), relpath)
    _download(url, path, overwrite, verbose=1, retries=3, private=True)
    found = path.lstat()
    if stat.S_ISREG(found.st_mode) and found.st_uid == os.geteuid() and found.st_mode & 0o077:
        with suppress(OSError):  # the disk may be read-only
            path.chmod(found.st_mode & 0o700)
    return str(path)


def save_param_dict(params: Mapping[str, Any]) -> bytes:
    if params:
        raise ArgumentError(f"there is no need to save {next(iter(params))!r}: {_WEIGHTS_ARE_INSIDE}")
    return _NO_PARAMS


def load_param_dict(param_bytes: bytes | bytearray) -> dict[str, Any]:
    if param_bytes != _NO_PARAMS:
        raise ArgumentError(f"these params are not the library's: {_WEIGHTS_ARE_INSIDE}")
    return {}
