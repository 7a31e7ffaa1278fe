#!/usr/bin/env python3
"""Time Tenon beside ONNX Runtime, OpenVINO and ncnn on ONNX files, in float32, and check that they agree.

    make bench MODELS="resnet50.onnx minilm.onnx --shape input_ids=1x128"

A peer that cannot run a model, or gets it wrong, is shown as such. If Tenon does, the exit status is 1.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np
from engines import Peer, Tenon
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from machine import HERE, CommandError, Machine, call, cpu_name
from peer import LOADERS
from report import TENON, Report, Row, Timing, as_json, as_text
from workload import Array, Workload, load_workload

ENGINES = [TENON, *LOADERS]
TOLERANCE = 3e-4  # of an output's largest magnitude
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


def check_outputs(row: Row, outputs: dict[str, list[Array]]) -> None:
    row.reference = next((peer for peer in LOADERS if peer in outputs), None)
    if row.reference is None:
        return
    for name, arrays in outputs.items():
        timing, error = row.timings[name], largest_error(arrays, outputs[row.reference])
        timing.error = max(error, timing.error or 0) if np.isfinite(error) else None
        if error > TOLERANCE:
            how = f"by {error:.1e} of their largest" if np.isfinite(error) else "in shape, or by more than rounding"
            timing.status, timing.reason = "wrong", f"its outputs differ from {row.reference}'s {how}"


def time_round(row: Row, engines: list[tuple[str, Tenon | Peer]], machine: Machine, seconds: float) -> None:
    outputs = {}
    for name, engine in engines:
        timing = row.timings[name]
        if timing.status != "ok":
            continue
        try:
            result = engine.time(machine, row.threads, seconds)
        except CommandError as error:
            timing.status, timing.reason = "failed", str(error)
        else:
            timing.rounds_ms.append(result.ms)
            timing.peak_bytes = max(timing.peak_bytes, result.peak_bytes)
            outputs[name] = result.outputs
    check_outputs(row, outputs)


def compare(work: Workload, machine: Machine, args: argparse.Namespace) -> list[Row]:
    rows = [Row(work.model.stem, threads, {name: Timing() for name in args.engines}) for threads in args.threads]
    engines: list[tuple[str, Tenon | Peer]] = []
    for name in args.engines:
        try:
            engine = Tenon(args.tenon, work) if name == TENON else Peer(name, work)
        except CommandError as error:
            for row in rows:
                row.timings[name] = Timing(status="failed", reason=str(error))
            continue
        engines.append((name, engine))
        if isinstance(engine, Tenon):
            for row in rows:
                row.compile_seconds, row.flops = engine.compile_seconds, engine.flops
    for number in range(args.rounds):
        print(f"{work.model.stem}: round {number + 1} of {args.rounds}", file=sys.stderr)
        for row in rows:
            time_round(row, engines, machine, args.seconds)
        engines = engines[1:] + engines[:1]  # so that none is always first, on a cool machine
    return rows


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


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="MODEL")
    add("--shape", action="append", default=[], type=pinned_shape, metavar="NAME=1x128", help="for models that have it")
    add("--engines", nargs="+", choices=ENGINES, default=ENGINES, help="default: all")
    add("--threads", nargs="+", type=positive, default=[1, 2], metavar="N", help="default: 1 2")
    add("--rounds", type=positive, default=3, metavar="N", help="turns that each engine gets (default: 3)")
    add("--seconds", type=float, default=1.0, metavar="S", help="of timed runs in each turn (default: 1)")
    add("--tenon", type=Path, default=os.environ.get("TENON", HERE.parent / "build/tenon"), help="the command")
    add("--json", action="store_true", help="print one JSON object")
    args = parser.parse_args()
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


def main() -> int:
    args = parse_arguments()
    versions = {engine: version(engine, args.tenon) for engine in args.engines}
    with tempfile.TemporaryDirectory(prefix="tenon-bench-") as scratch:
        workloads, machine = load_workloads(args, Path(scratch)), Machine(Path(scratch))
        report = Report(cpu_name(), versions, {threads: machine.peak_gflops(threads) for threads in args.threads})
        for work in workloads:
            report.rows += compare(work, machine, args)
            shutil.rmtree(work.folder)
    print(json.dumps(as_json(report)) if args.json else as_text(report))
    return int(any(row.timings[TENON].status != "ok" for row in report.rows if TENON in row.timings))


if __name__ == "__main__":
    sys.exit(main())
