#!/usr/bin/env python3
"""Build Tenon, test it on an NVIDIA GPU, and time four networks at batch 1 beside PyTorch with cuDNN.

    python3 bench/gpu/run.py

It needs CMake, a C compiler, NumPy and PyTorch, and no network. The tests are small versions of the networks, and then
tests/python/targets/test_cuda*.py if pytest, onnx and onnxruntime are installed. The exit status is 1 if any answer is
wrong.
"""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from timing import Result

ROOT = Path(__file__).resolve().parents[2]
NETWORKS = ["resnet50", "mobilenet_v2", "bert_base", "ssdlite"]
SMALL = 8  # what the tests divide sizes by
ROW = "{:<14}{:<9}{:>9}{:>11}{:>10}{:>12}{:>7}{:>10}{:>7}{:>6}  {}"
LEGEND = """
Times are medians, and include copying the input and output. A ratio above 1 means that Tenon is faster.
PyTorch has batch norms folded, cudnn.benchmark and its default TF32 convolutions; "graph" replays it as a CUDA graph.
NMS is the share of Tenon's time that goes if the detector stops before top-k and NMS. PyTorch's NMS is {nms}."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=f"default: {' '.join(NETWORKS)}")
    parser.add_argument("--dtype", choices=["float32", "float16"], default="float32", help="of the timed networks")
    parser.add_argument("--only", choices=["tests", "times"], help="do just one of the two")
    parser.add_argument("--seconds", type=float, default=2, help="to time each engine for (default: 2)")
    parser.add_argument("--small", action="store_true", help="time small versions, to try this script")
    parser.add_argument("--target", help="Tenon's (default: cuda, for this GPU); needed if PyTorch sees no GPU")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the folder to build in")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the times here too")
    arguments = parser.parse_args()
    if unknown := set(arguments.networks) - set(NETWORKS):
        parser.error(f"there is no network {min(unknown)!r}; choose from {', '.join(NETWORKS)}")
    if arguments.seconds <= 0:
        parser.error("--seconds must be more than 0")
    return arguments


def build(folder: Path) -> None:
    """Afterwards, `import tenon` and the tests find what was built."""
    print(f"Building in {folder}", flush=True)
    for words in ["-S", ROOT, "-B", folder], ["--build", folder, "-j", len(os.sched_getaffinity(0))]:
        try:
            subprocess.run(["cmake", *map(str, words)], check=True, stdout=subprocess.PIPE, text=True)
        except FileNotFoundError:
            sys.exit("Building needs CMake, which is not on the PATH.")
        except subprocess.CalledProcessError as failure:
            sys.exit(f"{failure.stdout}The build failed.")
    os.environ.update(TENON=str(folder / "tenon"), TENON_LIBRARY=str(folder / "libtenon.so"))
    sys.path.insert(0, str(ROOT / "python"))


def use_pytorchs_nvrtc() -> None:
    """The machine may have no toolkit, but PyTorch's wheels bring an NVRTC that suits its driver."""
    for folder in sys.path:
        for library in Path(folder).glob("nvidia/*/lib/libnvrtc.so.*"):
            os.environ.setdefault("TENON_NVRTC_LIBRARY", str(library))


def run_pytest() -> bool:
    if missing := [name for name in ("pytest", "onnx", "onnxruntime") if not find_spec(name)]:
        print(f"Skipped tests/python/targets/test_cuda*.py, which need {', '.join(missing)}")
        return True
    files = sorted(ROOT.glob("tests/python/targets/test_cuda*.py"))
    return subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "not full", *files], cwd=ROOT).returncode == 0


def measure_all(
    names: list[str], dtype: str, shrink: int, target: str, device: str, seconds: float
) -> Iterator["Result | None"]:
    """None stands for a network that Tenon could not run."""
    from networks import make, without_nms
    from timing import measure

    import tenon

    for name in names:
        network = make(name, shrink)
        if dtype != "float32" and without_nms(network):
            continue  # with random weights, rounding would decide which boxes are kept
        try:
            yield measure(name, network, dtype, target, device, seconds)
        except tenon.Error as error:
            print(f"FAILED {name} in {dtype}: {error}", flush=True)
            yield None


def run_tests(names: list[str], target: str, device: str) -> bool:
    passed = True
    for dtype in "float32", "float16":
        for result in measure_all(names, dtype, SMALL, target, device, seconds=0):
            passed &= bool(result and result.is_right)
            if result:
                verdict = "ok    " if result.is_right else "WRONG "
                print(f"{verdict} small {result.network} in {dtype}: error {result.error:.0e}", flush=True)
    return run_pytest() and passed


def row(r: "Result") -> str:
    times = [f"{r.compile_seconds:.1f}", f"{r.tenon_ms:.3f}"]
    for ms in r.pytorch_ms, r.pytorch_graph_ms:
        times += [f"{ms:.3f}", f"{ms / r.tenon_ms:.2f}"] if ms else ["", ""]
    share = "" if r.nms_share is None else f"{r.nms_share:.0%}"
    return ROW.format(r.network, r.dtype, f"{r.error:.0e}", *times, share, "" if r.is_right else "WRONG").rstrip()


def run_times(names: list[str], target: str, device: str, arguments: argparse.Namespace) -> bool:
    from networks import WHOSE_NMS

    titles = "network", "type", "error", "compile s", "Tenon ms", "PyTorch ms", "ratio", "graph ms", "ratio", "NMS", ""
    print("\n" + ROW.format(*titles).rstrip(), flush=True)
    results = []
    for result in measure_all(
        names, arguments.dtype, SMALL if arguments.small else 1, target, device, arguments.seconds
    ):
        results.append(result)
        if result:
            print(row(result), flush=True)
    print(LEGEND.format(nms=WHOSE_NMS))
    if arguments.json:
        arguments.json.write_text(json.dumps([dataclasses.asdict(result) for result in results if result], indent=1))
    return all(result and result.is_right for result in results)


def main() -> int:
    arguments = parse_arguments()
    if not find_spec("torch") or not find_spec("numpy"):
        sys.exit(f"This needs PyTorch and NumPy, which {sys.executable} does not have.")
    import torch  # type: ignore[import-not-found]

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not arguments.target:
        sys.exit("PyTorch sees no NVIDIA GPU. To try this script without one, add --target cpu --small.")
    target = arguments.target or "cuda -arch=sm_{}{}".format(*torch.cuda.get_device_capability())
    build(arguments.build.resolve())
    use_pytorchs_nvrtc()
    where = f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}" if device == "cuda" else "the CPU"
    print(f"Tenon for {target!r}; PyTorch {torch.__version__} on {where}", flush=True)

    names = arguments.networks or NETWORKS
    tests_pass = arguments.only == "times" or run_tests(names, target, device)
    times_are_right = arguments.only == "tests" or run_times(names, target, device, arguments)
    return int(not (tests_pass and times_are_right))


if __name__ == "__main__":
    sys.exit(main())
