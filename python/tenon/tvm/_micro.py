"""microTVM's projects and sessions, on `tenon export` and Tenon's boards."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .. import _c
from .._compiler import Options, compile
from .._errors import ArgumentError, RemoteError, ToolchainError, UnsupportedError
from .._model import Model
from .._tools import export
from ._advice import Advising
from ._arrays import Device, cpu
from ._build import Module, Recipe
from ._executors import GraphExecutor
from ._targets import Target, micro

_EMULATORS = {"cortex-m4": "mps2-an386", "cortex-m7": "mps2-an500", "cortex-m33": "mps2-an505"}
_EMULATORS |= {"cortex-m55": "mps3-an547"}
_CHIPS = {"nucleo_f746zg": "stm32f746xx", "nrf5340dk_nrf5340_cpuapp": "nrf5340dk", "qemu_x86": "host"}
_PORTS = Path("/dev/serial/by-id")

Transport = Callable[[], Model]


def get_microtvm_template_projects(platform: str) -> str:
    """Only a name, since Tenon has the templates inside it."""
    if platform not in ("zephyr", "crt"):
        raise UnsupportedError(
            f"there are templates for 'zephyr' and 'crt', not {platform!r}; `tenon export` writes plain C for any other"
        )
    return platform


def get_target(platform: str, board: str | None = None) -> Target:
    return micro("host" if platform == "crt" or not board else _CHIPS.get(board, board))


def _choose_board(target: Target, options: Mapping[str, Any]) -> str | None:
    """In place of those that TVM emulates, ours with the target's core. None is this machine."""
    board: str = options.get("board") or options.get("zephyr_board") or ""
    if board and board != "mps2_an521" and not board.startswith("qemu_"):
        return board
    if target.mcpu.startswith("cortex-m") and target.mcpu not in _EMULATORS:
        raise UnsupportedError(f"no emulated board has a {target.mcpu}; they have {', '.join(_EMULATORS)}")
    return _EMULATORS.get(target.mcpu)


def _find_port(serial_number: str | None) -> str:
    """That of the only debugger that is plugged in, or of the one with that serial number."""
    wanted = re.escape(serial_number) if serial_number else "ST-?Link|J-?Link"
    ports = [str(port) for port in sorted(_PORTS.glob("*")) if re.search(wanted, port.name, re.IGNORECASE)]
    if len(ports) != 1:
        found = ", ".join(ports) or "none that fits"
        raise RemoteError(f'cannot tell the board\'s port: {_PORTS} has {found}. Name it in the option "port"')
    return ports[0]


class GeneratedProject(Advising):
    """A real board's project is a Zephyr application, and is built by west from what is in its folder."""

    def __init__(self, module: Module, recipe: Recipe, folder: Path, options: Mapping[str, Any]) -> None:
        self._module, self._recipe, self._folder, self._options = module, recipe, folder.absolute(), options
        self._board = _choose_board(recipe.target, options)
        compiling: Options = {"symbol_prefix": "model", **recipe.options}
        export(recipe.source, folder, board=self._board, **compiling)
        listing = folder / "CMakeLists.txt"
        command = re.search(r"west build -b (\S+)", listing.read_text()) if self._board and listing.exists() else None
        self._zephyr_board = command[1] if command else None

    def _west(self, command: str, *arguments: str | Path) -> None:
        west = (self._options.get("west_cmd") or "west").split()
        if not shutil.which(west[0]):
            raise ToolchainError(
                f"a real board needs Zephyr and its `{west[0]}`, which is not in PATH. To run in QEMU, name no board"
            )
        base = self._options.get("zephyr_base")
        done = subprocess.run(
            [*west, command, "-d", self._folder / "build", *arguments],
            env=os.environ | ({"ZEPHYR_BASE": os.fspath(base)} if base else {}),
            stdout=None if self._options.get("verbose") else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode:
            ending = (done.stdout or "").splitlines()[-20:]
            raise ToolchainError("\n".join([f"`west {command}` exited with status {done.returncode}", *ending]))

    def _start(self) -> Model:
        if not self._board:
            return self._module.load_on(cpu())
        port = self._zephyr_board and (self._options.get("port") or _find_port(self._options.get("serial_number")))
        return compile(self._recipe.source, board=self._board, serial=port or None, **self._recipe.options)

    def build(self) -> None:
        if self._zephyr_board:
            self._west("build", "-b", self._zephyr_board, self._folder)
        else:
            self._start()  # which leaves the firmware in the cache

    def flash(self) -> None:
        """An emulator is given its firmware when a session starts it."""
        if self._zephyr_board:
            number = self._options.get("serial_number")
            self._west("flash", *(["--dev-id", number] if number else []))

    def transport(self) -> Transport:
        return self._start


def generate_project(
    template_project_dir: _c.FilePath,
    module: Module,
    generated_project_dir: _c.FilePath,
    options: Mapping[str, Any] | None = None,
) -> GeneratedProject:
    """The target and the option "board" decide the project, whatever the template."""
    if not isinstance(module, Module) or not module.recipe:
        raise TypeError("generate_project takes what relay.build returns")
    return GeneratedProject(module, module.recipe, Path(generated_project_dir), options or {})


class Session(Advising):
    """The board, within a `with` block. An emulator stops once the block and its executors are gone."""

    device = cpu()

    def __init__(self, transport_context_manager: Transport, session_name: str = "") -> None:
        self._start = transport_context_manager
        self._model: Model | None = None

    def __enter__(self) -> Session:
        self._model = self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._model = None

    def get_system_lib(self) -> Session:
        return self

    def load_on(self, device: Device) -> Model:
        if not self._model:
            raise ArgumentError("the session is not open; use it in `with micro.Session(project.transport())`")
        return self._model


def create_local_aot_executor(session: Session) -> GraphExecutor:
    return GraphExecutor(session, session.device)
