"""Runs the benchmark's steps as processes, within one deadline, and saves each result as it comes."""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

Figures = dict[str, Any]
PREFIX = "figures: "


def report(**figures: object) -> None:
    """For a step's own process. What it has reported is kept even if it then fails."""
    print(PREFIX + json.dumps(figures), flush=True)


class Steps:
    def __init__(self, folder: Path, seconds: float, cwd: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.deadline, self.cwd = folder, time.monotonic() + seconds, cwd
        self.results: dict[str, Figures] = {}
        self.lock = threading.Lock()

    def note(self, name: str, figures: Figures) -> None:
        with self.lock:
            self.results.setdefault(name, {}).update(figures)
            partial = self.folder / "results.partial"
            partial.write_text(json.dumps(self.results, indent=1))
            partial.replace(self.folder / "results.json")

    def wait_for(self, words: list[str], log: Path, seconds: float) -> str:
        """A step has a process group of its own, so that the compilers and workers that it started end with it."""
        with log.open("w") as file:
            child = subprocess.Popen(
                words, cwd=self.cwd, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )
        try:
            return "failed" if child.wait(seconds) else "ok"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()

    def run(self, name: str, words: Sequence[object], share: float = 1, judge: Callable[[], Figures] = dict) -> bool:
        """The step may take that share of the time that is left. If it ends well, `judge` may still overrule that."""
        start, log = time.monotonic(), self.folder / f"{name}.log"
        status = self.wait_for(list(map(str, words)), log, share * (self.deadline - start))
        lines = log.read_text(errors="replace").splitlines()
        figures: Figures = {"status": status, "seconds": round(time.monotonic() - start, 1)}
        for line in lines:
            figures |= json.loads(line.removeprefix(PREFIX)) if line.startswith(PREFIX) else {}
        figures |= judge() if status == "ok" else {}
        status = str(figures["status"])
        self.note(name, figures)
        ending = (
            ""
            if status in ("ok", "all skipped")
            else "".join(f"\n    {line[:200]}" for line in [*lines[-12:], f"(see {log})"])
        )
        print(f"{name}: {status}, after {figures['seconds']} s{ending}", flush=True)
        return status == "ok"
