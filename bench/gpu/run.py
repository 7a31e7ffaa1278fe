#!/usr/bin/env python3
"""Build Tenon, test it on an NVIDIA GPU, and time it at batch 1 beside PyTorch at its best.

    python3 bench/gpu/run.py
    python3 bench/gpu/run.py --only resnet50 decoder-int4 --out results

It needs CMake, a C compiler, and Python with PyTorch, onnx, onnxruntime, pytest and pytest-xdist, but no network. Each
step is a process with a time limit and a log, and its result is saved as soon as it ends. The tests run together, under
compute-sanitizer, while PyTorch compiles. The timings then run one at a time. The exit status is 1 unless every step
that was asked for ran and was right. A missed goal is marked, but is no failure.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from steps import Figures, Steps
from summary import summarize

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TESTS = ["node-tests", "memcheck", "racecheck"]
NETWORKS = ["resnet50", "mobilenet_v2", "bert_base", "ssdlite"]
DECODERS = ["decoder-float16", "decoder-int4"]
TESTS_SHARE = 0.45  # of the time, so that a slow or hung test leaves enough for the timings
CORES = len(os.sched_getaffinity(0))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, steps = parser.add_argument, [*TESTS, *NETWORKS, *DECODERS]
    add("--only", nargs="+", choices=steps, default=steps, metavar="STEP", help=f"of {' '.join(steps)}")
    add("--out", type=Path, default=ROOT / "build/gpu", help="the folder for results.json and the logs")
    add("--minutes", type=float, default=9.5, help="for everything, the build included (default: 9.5)")
    add("--seconds", type=float, default=0.5, help="to time each engine for (default: 0.5)")
    add("--dtype", choices=["float16", "float32"], default="float16", help="of the networks (default: float16)")
    add("--torch-mode", choices=["reduce-overhead", "max-autotune"], default="reduce-overhead", help="torch.compile's")
    add("--target", default="cuda", help="Tenon's. With one that is not CUDA, this is a rehearsal")
    add("--small", action="store_true", help="use small networks and a sample of the node tests, to rehearse")
    add("--build", type=Path, default=ROOT / "build", help="the folder to build in")
    arguments = parser.parse_args()
    if arguments.seconds <= 0 or arguments.minutes <= 0:
        parser.error("--seconds and --minutes must be more than 0")
    needed = ["torch", "onnx"] * bool(set(arguments.only) - set(TESTS))
    needed += ["onnx", "onnxruntime", "pytest", "xdist"] * bool(set(arguments.only) & set(TESTS))
    if missing := sorted({name for name in needed if not find_spec(name)}):
        parser.error(f"{sys.executable} lacks {', '.join(missing)}")
    return arguments


def build(folder: Path, steps: Steps) -> None:
    """Afterwards, `import tenon` and the tests find what was built."""
    if not shutil.which("cmake"):
        sys.exit("Building needs CMake, which is not on the PATH.")
    configured = steps.run("configure", ["cmake", "-S", ROOT, "-B", folder])
    if not configured or not steps.run("build", ["cmake", "--build", folder, "-j", CORES]):
        sys.exit(1)
    os.environ.update(TENON=str(folder / "tenon"), TENON_LIBRARY=str(folder / "libtenon.so"))
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [ROOT / "python", ROOT / "bench", *sys.path]))


def require_device(target: str) -> None:
    api = target.split()[0]
    listing = subprocess.run([os.environ["TENON"], "devices", "--json"], capture_output=True, check=True).stdout
    device = next((device for device in json.loads(listing)["devices"] if device["api"] == api), None)
    if not device or device["status"] != "available":
        problem = device["problem"] if device else f"Tenon has no API called {api}"
        sys.exit(f"{problem}\nTo rehearse without a GPU, add --target opencl --small.")
    print(f"Tenon runs on {device['name']}.", flush=True)


def use_pytorchs_nvrtc() -> None:
    """The machine may have no toolkit, but PyTorch's wheels bring an NVRTC that suits its driver."""
    for folder in sys.path:
        for library in Path(folder).glob("nvidia/*/lib/libnvrtc.so.*"):
            os.environ.setdefault("TENON_NVRTC_LIBRARY", str(library))


def pytest_words(name: str, arguments: argparse.Namespace) -> list[object]:
    words: list[object] = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    if name == "node-tests":
        test = "test_a_sample_on_the_target" if arguments.small else "test_the_whole_suite"
        path = ROOT / "tests/python/onnx_format/test_backend_suite.py"
        return [*words, "-s", f"{path}::{test}", "--suite-target", f"{arguments.target} -timed=0"]
    files = [
        path for path in sorted(ROOT.glob("tests/python/targets/test_*.py")) if "stand_ins" in path.read_text("utf-8")
    ]
    return [*words, "-m", "real_gpu", "--numprocesses", max(CORES // 3, 1), *files]


@cache
def sanitizer() -> list[str]:
    """The words that start it, or none if it is missing or cannot start a program here."""
    words = ["compute-sanitizer", "--target-processes", "all", "--report-api-errors", "no", "--require-cuda-init", "no"]
    trial = shutil.which(words[0]) and subprocess.run([*words, "echo", "started"], capture_output=True, timeout=60)
    return words if trial and b"started" in trial.stdout else []


def judge_tests(results: Path, reports: list[Path]) -> Figures:
    """The sanitizer's exit status may be 0 even if pytest has died, so only what the two have written counts."""
    if not results.exists():
        return {"status": "failed", "passed": 0}
    counts = {key: int(value) for key, value in ElementTree.parse(results).getroot()[0].items() if value.isdigit()}
    faults = counts["failures"] + counts["errors"]
    passed = counts["tests"] - counts["skipped"] - faults
    findings = sum(bool(re.search(r"SUMMARY: [1-9]|Error:", path.read_text(errors="replace"))) for path in reports)
    status = "failed" if faults or findings else "ok" if passed else "all skipped"
    return {"status": status, "passed": passed, "skipped": counts["skipped"], "sanitizer_reports": findings}


def run_tests(name: str, arguments: argparse.Namespace, steps: Steps) -> None:
    """The sanitizer writes a file for each process, since a test hides what its children print."""
    reports = steps.folder / f"{name}-reports"
    shutil.rmtree(reports, ignore_errors=True)
    reports.mkdir()
    words = [*pytest_words(name, arguments), "--junitxml", reports / "tests.xml"]
    if sanitizer():
        tool = "racecheck" if name == "racecheck" else "memcheck"
        words = [*sanitizer(), "--tool", tool, "--log-file", reports / "%p.txt", *words]
    steps.run(name, words, TESTS_SHARE, lambda: judge_tests(reports / "tests.xml", list(reports.glob("*.txt"))))
    steps.note(name, {"sanitized": bool(sanitizer())})


def model_words(name: str, arguments: argparse.Namespace, scratch: Path) -> list[object]:
    options = ["--target", arguments.target, *["--small"] * arguments.small]
    if name in DECODERS:
        return [sys.executable, HERE / "decoder.py", scratch / "decoder.onnx", name.partition("-")[2], *options]
    options += ["--seconds", arguments.seconds, "--dtype", arguments.dtype, "--torch-mode", arguments.torch_mode]
    return [sys.executable, HERE / "timing.py", name, *options]


def main() -> int:
    arguments = parse_arguments()
    steps = Steps(arguments.out.resolve(), arguments.minutes * 60, ROOT)
    build(arguments.build.resolve(), steps)
    use_pytorchs_nvrtc()
    require_device(arguments.target)
    networks, decoders = ([name for name in names if name in arguments.only] for names in (NETWORKS, DECODERS))
    with tempfile.TemporaryDirectory(prefix="tenon-bench-") as folder:
        scratch = Path(folder)
        with ThreadPoolExecutor(max(CORES // 2, 1)) as pool:
            tests = [name for name in TESTS if name in arguments.only]
            jobs: list[Future[Any]] = [pool.submit(run_tests, name, arguments, steps) for name in tests]
            for name in networks + decoders[:1]:
                words = [*model_words(name, arguments, scratch), "--prepare"]
                jobs.append(pool.submit(steps.run, f"prepare-{name}", words, TESTS_SHARE))
            for job in jobs:
                job.result()
        timed = networks + decoders
        for done, name in enumerate(timed):
            steps.run(name, model_words(name, arguments, scratch), share=min(2 / (len(timed) - done), 1))
    print(summarize(steps.results, NETWORKS))
    allowed = ["ok"] if arguments.target.startswith("cuda") else ["ok", "all skipped"]
    return int(not all(steps.results[name]["status"] in allowed for name in arguments.only))


if __name__ == "__main__":
    sys.exit(main())
