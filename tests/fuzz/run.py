"""Runs the fuzzers: briefly, from a fixed seed, or with --minutes, for that long each, keeping what they learn."""

import argparse
import hashlib
import math
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seeds import SEEDS

LONGEST_INPUT = 1 << 14
OPTIONS = [f"-max_len={LONGEST_INPUT}", "-len_control=0", "-timeout=60", "-rss_limit_mb=2000", "-print_funcs=0"]
OPTIONS += ["-entropic=0"]  # whose bookkeeping takes longer than a model does
# Tables are keyed by address, so only this makes a run repeat itself. A container may forbid it.
CAN_FIX_ADDRESSES = subprocess.run(["sh", "-c", "setarch -R true"], capture_output=True).returncode == 0
FIXED_ADDRESSES = ["setarch", "-R"] if CAN_FIX_ADDRESSES else []
MODELS = {"onnx", "tflite", "tensorflow", "mxnet", "pytorch", "te"}
FOUND = Path(__file__).resolve().parent / "found"


def write_seeds(name, folder, max_seeds=None):
    """With `max_seeds`, an even sample of them. Inputs that once found a fault are never left out."""
    seeds = [seed for seed in SEEDS[name]() if len(seed) <= LONGEST_INPUT]
    sample = seeds[:: math.ceil(len(seeds) / max_seeds)] if max_seeds else seeds
    folder.mkdir(parents=True, exist_ok=True)
    for seed in sample + [path.read_bytes() for path in FOUND.glob(f"{name}-*")]:
        (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


def fuzz(name, build, work, minutes):
    """Returns whether it found nothing."""
    corpus, findings = work / "corpus" / name, build / "findings"
    write_seeds(name, corpus, max_seeds=None if minutes else 300)
    findings.mkdir(exist_ok=True)
    if minutes:
        effort = [f"-max_total_time={round(60 * minutes)}"]
    else:  # trying a seed counts as a run
        effort = ["-seed=1", "-reload=0", f"-runs={len(list(corpus.iterdir())) + (1000 if name in MODELS else 5000)}"]
    command = [build / "tests/fuzz" / f"fuzz_{name}", corpus, *OPTIONS, *effort, f"-artifact_prefix={findings}/{name}-"]
    done = subprocess.run([*FIXED_ADDRESSES, *command], capture_output=True, text=True, errors="replace")
    total = re.search(r"^#(\d+)\s+DONE\s+cov: (\d+)", done.stderr, re.MULTILINE)
    if done.returncode or not total:
        print(done.stderr[-8000:], f"{name}: failed; to see it again, give that file to {command[0]}", sep="\n")
        return False
    print(f"{name}: nothing found in {total[1]} runs, which took {total[2]} branches", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that they were built in")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(SEEDS)} (default: all)")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_intermixed_args()
    build = args.build.resolve()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        work = build if args.minutes else Path(scratch)
        return not all(list(pool.map(lambda name: fuzz(name, build, work, args.minutes), args.names or SEEDS)))


if __name__ == "__main__":
    sys.exit(main())
