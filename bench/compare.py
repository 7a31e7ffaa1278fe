#!/usr/bin/env python3
"""Time Tenon beside ONNX Runtime, OpenVINO and ncnn on ONNX files, at their own precision, and check that they agree.

    make bench MODELS="resnet50.onnx minilm.onnx --shape input_ids=1x128"
    make bench-suite FOLDERS="models more-models"

A peer that cannot run a model, or gets it wrong, is shown as such. If Tenon does, the exit status is 1.
"""

import argparse
import json
import math
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path

import numpy as np
from chart import as_svg
from engines import Peer, Tenon, run_once
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from machine import HERE, CommandError, Machine, call, cpu_name
from peer import LOADERS, REFERENCE
from report import TENON, Report, Row, Timing, as_json, as_text, from_json
from workload import SUITE_SHAPES, Array, Workload, find_suite, load_workload, saturation_probe

ENGINES = [TENON, *LOADERS]
TOLERANCE = 3e-4  # of an output's largest magnitude
QUANTIZED_TOLERANCE = 0.15  # a sum that rounds to the next quantized value moves all that follows it
# Engines approximate a sigmoid to about this, which is much of a detector's scores when it is shown only noise.
ABSOLUTE_TOLERANCE = 3e-7


def largest_error(got: list[Array], want: list[Array]) -> float:
    """Axes of size 1 do not count, since ncnn drops them."""
    if [array.squeeze().shape for array in got] != [array.squeeze().shape for array in want]:
        return np.inf
    worst = 0.0
    for ours, theirs in zip(got, want, strict=True):
        a, b = ours.astype(np.float64).ravel(), theirs.astype(np.float64).ravel()
        differs = ~np.isclose(a, b, rtol=0, atol=ABSOLUTE_TOLERANCE, equal_nan=True)
        if differs.any():
            scale = np.abs(b[np.isfinite(b)]).max(initial=np.finfo(np.float32).tiny)
            error = float(np.abs(a[differs] - b[differs]).max() / scale)
            worst = max(worst, error if theirs.dtype.kind == "f" and not np.isnan(error) else np.inf)
    return worst


def saturating_peers(peers: list[str], machine: Machine) -> set[str]:
    """Without VNNI, an engine may add int8 products in an int16: quick, but not exact."""
    probe, found = saturation_probe(machine.folder / "probe"), set()
    for peer in peers:
        with suppress(CommandError):
            if not np.allclose(run_once(peer, probe, machine)[0], 1, atol=0.01):
                found.add(peer)
    return found


class Contest:
    """All the engines on one model, with a row for each number of threads."""

    def __init__(self, work: Workload, machine: Machine, args: argparse.Namespace, cleanup: ExitStack) -> None:
        self.work, self.machine, self.args, self.cleanup = work, machine, args, cleanup
        self.rows = [
            Row(work.model.stem, threads, {name: Timing() for name in args.engines}, work.is_quantized)
            for threads in args.threads
        ]
        self.engines: dict[str, Tenon | Peer] = {}
        self.outputs: dict[int, dict[str, list[Array]]] = {threads: {} for threads in args.threads}

    def open_tenon(self) -> Tenon:
        tenon = Tenon(self.args.tenon, self.work, self.machine)
        for row in self.rows:
            row.compile_seconds, row.flops = tenon.compile_seconds, tenon.flops
            row.artifact_bytes, row.loads_ms = tenon.artifact.stat().st_size, tenon.loads_ms
        return tenon

    def enter(self, name: str) -> None:
        try:
            engine = self.open_tenon() if name == TENON else Peer(name, self.work, self.machine, self.cleanup)
            for row in self.rows:
                self.outputs[row.threads][name] = engine.start(row.threads)
            self.engines[name] = engine
        except CommandError as error:
            for row in self.rows:
                row.timings[name] = Timing(status="failed", reason=str(error))
                self.outputs[row.threads].pop(name, None)

    def load(self) -> None:
        """Tenon's compile is timed, so it has the machine to itself. The peers may load side by side."""
        if TENON in self.args.engines:
            self.enter(TENON)
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.enter, [name for name in self.args.engines if name != TENON]))

    def check(self, saturating: set[str]) -> None:
        exact = None
        if self.work.is_quantized:
            with suppress(CommandError):
                exact = run_once(REFERENCE, self.work, self.machine)
        for row in self.rows:
            outputs = self.outputs[row.threads]
            row.reference = REFERENCE if exact else next((peer for peer in LOADERS if peer in outputs), None)
            for name, arrays in outputs.items() if row.reference else ():
                judge(row, name, largest_error(arrays, exact or outputs[str(row.reference)]), name in saturating)

    def time(self) -> None:
        order = [name for name in self.args.engines if name in self.engines]
        for _ in range(self.args.rounds):
            for row in self.rows:
                for name in (name for name in order if row.timings[name].counts):
                    try:
                        self.engines[name].take_turn(row.threads, self.args.seconds, row.timings[name])
                    except CommandError as error:
                        row.timings[name] = Timing(status="failed", reason=str(error))
            order = order[1:] + order[:1]  # so that none is always first, on a cool machine
        for row in self.rows:
            for name in (name for name in order if row.timings[name].counts):
                self.engines[name].finish(row.threads, row.timings[name])


def judge(row: Row, engine: str, error: float, saturates: bool) -> None:
    timing = row.timings[engine]
    timing.error = error if math.isfinite(error) else None
    how = f"by {error:.1e} of their largest" if math.isfinite(error) else "in shape, or by more than rounding"
    difference = f"its outputs differ from {row.reference}'s {how}"
    if row.is_quantized and saturates and math.isfinite(error):
        timing.status, timing.reason = "inexact", f"its int8 sums can saturate on this CPU; {difference}"
    elif error > (QUANTIZED_TOLERANCE if row.is_quantized else TOLERANCE):
        timing.status, timing.reason = "wrong", difference


def version(engine: str, tenon: Path) -> str:
    try:
        return call(tenon, "--version").split()[-1] if engine == TENON else metadata.version(engine)
    except FileNotFoundError:
        raise SystemExit(f"{tenon} is missing: run make, or name the command with --tenon") from None
    except metadata.PackageNotFoundError:
        raise SystemExit(f"{engine} is missing: pip install --no-deps -r {HERE}/requirements.txt") from None


def pinned_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, sizes = text.rsplit("=", 1)
    return name, tuple(int(size) for size in sizes.split("x"))


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def duration(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("models", nargs="*", type=Path, metavar="MODEL")
    add(
        "--suite", nargs="+", type=Path, metavar="FOLDER", help="time the ten models of docs/performance.md, found here"
    )
    add("--from", type=Path, dest="saved", metavar="FILE.json", help="time nothing, and report on what --json printed")
    add("--shape", action="append", default=[], type=pinned_shape, metavar="NAME=1x128", help="for models that have it")
    add("--engines", nargs="+", choices=ENGINES, default=ENGINES, help="default: all")
    add("--threads", nargs="+", type=positive, default=[1, 2], metavar="N", help="default: 1 2")
    add("--rounds", type=positive, default=5, metavar="N", help="turns that each engine gets (default: 5)")
    add("--seconds", type=duration, default=0.3, metavar="S", help="of timed runs in each turn (default: 0.3)")
    add("--tenon", type=Path, default=os.environ.get("TENON", HERE.parent / "build/tenon"), help="the command")
    add("--json", action="store_true", help="print one JSON object")
    add("--chart", type=Path, metavar="FILE.svg", help="draw each row's ratio to its best peer")
    args = parser.parse_args()
    if bool(args.saved) == bool(args.models or args.suite):
        parser.error("give either models or --suite to time, or --from")
    if args.chart and not args.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {args.chart.parent}")
    if args.suite:
        args.models += find_suite(args.suite)
        args.shape = [*SUITE_SHAPES.items(), *args.shape]
    args.engines = [engine for engine in ENGINES if engine in args.engines]
    args.threads = sorted(set(args.threads))
    return args


def load_workloads(args: argparse.Namespace, scratch: Path) -> list[Workload]:
    workloads = []
    for number, model in enumerate(args.models):
        try:
            workloads.append(load_workload(model, dict(args.shape), scratch / str(number)))
        except (OSError, ValueError, DecodeError) as error:
            raise SystemExit(f"{model}: {error}") from None
    for name, _ in args.shape:
        if not any(name in work.inputs for work in workloads):
            raise SystemExit(f"--shape names {name!r}, which is not an input of any of these models")
    return workloads


def measure(args: argparse.Namespace) -> Report:
    versions = {engine: version(engine, args.tenon) for engine in args.engines}
    with tempfile.TemporaryDirectory(prefix="tenon-bench-") as scratch:
        workloads, machine = load_workloads(args, Path(scratch)), Machine(Path(scratch))
        report = Report(cpu_name(), versions, {threads: machine.peak_gflops(threads) for threads in args.threads})
        saturating = saturating_peers(report.peers, machine) if any(work.is_quantized for work in workloads) else set()
        for number, work in enumerate(workloads, 1):
            print(f"{work.model.stem}: model {number} of {len(workloads)}", file=sys.stderr)
            with ExitStack() as cleanup:
                contest = Contest(work, machine, args, cleanup)
                contest.load()
                contest.check(saturating)
                contest.time()
            report.rows += contest.rows
            shutil.rmtree(work.folder)
    return report


def read_report(path: Path) -> Report:
    try:
        return from_json(json.loads(path.read_bytes()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"{path} is not a report that --json printed: {error}") from None


def main() -> int:
    args = parse_arguments()
    report = read_report(args.saved) if args.saved else measure(args)
    print(json.dumps(as_json(report)) if args.json else as_text(report))
    if args.chart:
        args.chart.write_text(as_svg(report))
    return int(any(row.timings[TENON].status != "ok" for row in report.rows if TENON in row.timings))


if __name__ == "__main__":
    sys.exit(main())
