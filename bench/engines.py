"""Each engine, set up for one workload. Every round is a new process, since an idle thread pool may spin."""

import json
import shutil
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from machine import HERE, CommandError, Machine, call
from peer import FEWEST_RUNS
from workload import Array, Workload


@dataclass
class Round:
    ms: float  # the median inference
    peak_bytes: int
    outputs: list[Array]


def read_outputs(path: Path) -> list[Array]:
    with np.load(path) as arrays:
        return list(arrays.values())


class Tenon:
    """Compiles with an empty cache, and then times the artifact."""

    def __init__(self, command: Path, work: Workload) -> None:
        self.command, self.work, self.artifact = command, work, work.folder / "model.tenon"
        shapes = [f"--shape={name}={'x'.join(map(str, array.shape))}" for name, array in work.inputs.items()]
        start = time.perf_counter()
        call(command, "compile", work.model, "-o", self.artifact, "--no-cache", *shapes)
        self.compile_seconds = time.perf_counter() - start
        self.flops: float | None = json.loads(call(command, "inspect", work.model, "--json", *shapes))["flops"]
        self.last_ms: dict[int, float] = {}

    def time(self, machine: Machine, threads: int, seconds: float) -> Round:
        arguments = [self.artifact, "-i", self.work.inputs_file, "--threads", threads]
        bench = [self.command, "bench", *arguments, "--json", "--runs"]
        if threads not in self.last_ms:
            self.last_ms[threads] = json.loads(call(*bench, 1))["median_ms"]
        outputs = self.work.folder / "tenon.npz"
        call(self.command, "run", *arguments, "-o", outputs)
        runs = max(FEWEST_RUNS, round(1e3 * seconds / max(self.last_ms[threads], 1e-3)))
        report, peak = machine.call_measured(*bench, runs)
        self.last_ms[threads] = json.loads(report)["median_ms"]
        return Round(self.last_ms[threads], peak, read_outputs(outputs))


def convert_for_ncnn(work: Workload) -> Path:
    """pnnx writes its results beside the model, so it gets a copy. Its Python wrapper would need PyTorch."""
    package = find_spec("pnnx")
    if not package or not package.origin:
        raise CommandError("pnnx is not installed; see bench/requirements.txt")
    copy = Path(shutil.copyfile(work.model, work.folder / "model.onnx"))
    shapes = ",".join(f"{list(a.shape)}{a.dtype.kind}{8 * a.itemsize}" for a in work.inputs.values()).replace(" ", "")
    pnnx = Path(package.origin).with_name("pnnx")
    try:
        call(pnnx, copy.name, f"inputshape={shapes}", "fp16=0", folder=work.folder)
    except CommandError as error:
        raise CommandError(f"pnnx cannot convert the model: {error}") from None
    return copy


class Peer:
    def __init__(self, name: str, work: Workload) -> None:
        self.name, self.work = name, work
        self.model = convert_for_ncnn(work) if name == "ncnn" else work.model

    def time(self, machine: Machine, threads: int, seconds: float) -> Round:
        outputs = self.work.folder / f"{self.name}.npz"
        arguments = [self.name, self.model, self.work.inputs_file, outputs, threads, seconds]
        report, peak = machine.call_measured(sys.executable, HERE / "peer.py", *arguments)
        return Round(json.loads(report)["median_ms"], peak - machine.python_bytes, read_outputs(outputs))
