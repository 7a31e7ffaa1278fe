"""Counts the instructions and the memory of the int8 MLPerf Tiny models on emulated Cortex-M boards.

usage: bench/micro.py FOLDER, where FOLDER holds mlperf_kws_int8.tflite and the three others below.
It exits with 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

BOARDS = {"M4": "mps2-an386", "M55": "mps3-an547"}
# CMSIS-NN's instructions on each board, from its best build, and the bytes that the arena may have.
MODELS = {
    "mlperf_kws_int8": ({"M4": 7_109_000, "M55": 1_670_125}, 18_000),
    "mlperf_resnet8_int8": ({"M4": 26_905_040, "M55": 4_399_938}, 40_000),
    "mlperf_vww_int8": ({"M4": 22_569_520, "M55": 5_945_500}, 58_000),
    "mlperf_anomaly_int8": ({"M4": 569_720, "M55": 59_969}, 2_000),
}
MAX_CODE = 40_000
MAX_MEAN_RATIO = 0.85


def measure(tenon: str, model: Path, board: str) -> dict[str, int]:
    done = subprocess.run([tenon, "bench", model, "--board", board, "--json"], stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    figures: dict[str, int] = json.loads(done.stdout)
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tenon", default=os.environ.get("TENON", str(Path(__file__).parents[1] / "build/tenon")))
    options = parser.parse_args()
    misses = []
    print("| model | core | instructions | CMSIS-NN's | ratio | RAM | stack | code | weights |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    for core, board in BOARDS.items():
        ratios = []
        for name, (theirs, max_ram) in MODELS.items():
            ours = measure(options.tenon, options.folder / f"{name}.tflite", board)
            code = ours["firmware_flash_bytes"] - ours["weight_bytes"]  # with the agent and the C library
            ratios.append(ours["instructions"] / theirs[core])
            sizes = " | ".join(f"{n:,}" for n in (ours["ram_bytes"], ours["stack_bytes"], code, ours["weight_bytes"]))
            counts = f"{ours['instructions']:,} | {theirs[core]:,} | {ratios[-1]:.2f}"
            print(f"| `{name}` | {core} | {counts} | {sizes} |", flush=True)
            met = {"instructions": ratios[-1] < 1, "RAM": ours["ram_bytes"] <= max_ram, "code": code < MAX_CODE}
            misses += [f"{what} of {name} on the {core}" for what, is_met in met.items() if not is_met]
        mean = statistics.geometric_mean(ratios)
        print(f"| geometric mean | {core} | | | {mean:.2f} | | | | |")
        if mean > MAX_MEAN_RATIO:
            misses.append(f"the mean on the {core}")
    for miss in misses:
        print(f"missed: {miss}", file=sys.stderr)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
