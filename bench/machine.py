"""Running child processes, and measuring this machine."""

import os
import platform
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PATIENCE_SECONDS = 900


class CommandError(Exception):
    """A command failed, crashed or hung."""


def call(*command: object, folder: Path | None = None) -> str:
    """Returns the command's standard output."""
    words = [str(word) for word in command]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        words, cwd=folder, stdout=pipe, stderr=pipe, errors="replace", start_new_session=True
    ) as child:
        try:
            stdout, stderr = child.communicate(timeout=PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            raise CommandError(f"no answer in {PATIENCE_SECONDS} s") from None
        finally:
            if child.poll() is None:  # what it started must not go on using the cores either
                os.killpg(child.pid, signal.SIGKILL)
    if child.returncode:
        last_line = (stderr.strip().splitlines() or [f"exit status {child.returncode}"])[-1]
        raise CommandError("".join(filter(str.isprintable, last_line))[:300])
    return stdout


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.machine()


class Machine:
    """Builds the measuring programs in a scratch folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        compiler = shlex.split(os.environ.get("CC") or "cc")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
        for name in "fma_peak", "peak_memory":
            call(*compiler, *flags, HERE / f"{name}.c", "-o", folder / name)
        self.python_bytes = self.call_measured(sys.executable, "-c", "import numpy")[1]

    def peak_gflops(self, threads: int) -> float:
        return float(call(self.folder / "fma_peak", threads))

    def call_measured(self, *command: object) -> tuple[str, int]:
        """The last line that the command prints, and its peak resident memory in bytes."""
        *lines, peak = call(self.folder / "peak_memory", *command).strip().splitlines()
        return "\n".join(lines).strip().rpartition("\n")[2], int(peak)
