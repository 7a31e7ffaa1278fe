"""Turns TVM's flags for listening into a `tenon` command, which then takes this process's place."""

import argparse
import os
import shutil
import socket
import sys
import sysconfig
from collections.abc import Sequence
from typing import NoReturn

from ... import _c


def parser_for(description: str, port: int, port_end: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--host", default="127.0.0.1", help="where to listen; 0.0.0.0 for every network")
    parser.add_argument("--port", type=int, default=port, help="the first port to try")
    parser.add_argument("--port-end", type=int, default=port_end, help="the port at which to stop trying")
    parser.add_argument("--silent", action="store_true", help="print nothing but errors")
    parser.add_argument("--no-fork", "--fork", action="store_true", help="has no effect")
    return parser


def _is_free(host: str, port: int) -> bool:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError):
        return False
    return True


def address(flags: argparse.Namespace) -> list[str]:
    """If no port is free, the first is used, so that the command says what is wrong with it."""
    port = next((port for port in range(flags.port, flags.port_end) if _is_free(flags.host, port)), flags.port)
    return ["--host", flags.host, "--port", str(port)]


def become(arguments: Sequence[str], silent: bool) -> NoReturn:
    folders = [os.path.dirname(os.path.abspath(_c._LIBRARY)), sysconfig.get_path("scripts"), *os.get_exec_path()]
    program = shutil.which("tenon", path=os.pathsep.join(folders))
    if not program:
        sys.exit("the `tenon` command is not on the PATH; install it as Tenon's docs/install.md says")
    secret = os.environ.get("TENON_SECRET_FILE")
    if silent:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    os.execv(program, [program, *arguments, *(["--secret-file", secret] if secret else [])])
