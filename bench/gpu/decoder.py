"""Times a seeded decoder of a billion parameters, and checks its logits against Tenon's on the CPU."""

import argparse
import ctypes
import os
import sys
import time
from pathlib import Path

import numpy as np
from billion import SIZES, Sizes, write_decoder
from steps import report

import tenon

SMALL = Sizes(layers=2, width=128, inner=256, cache_heads=1, vocabulary=500)
TOLERANCE = 3e-2  # of the largest logit
PROMPT, CHECKED = 24, 8
MEMORY_KILOHERTZ, MEMORY_BUS_BITS = 36, 37  # cuda.h's numbers for those attributes


def peak_bandwidth() -> float:
    """In bytes a second, as NVIDIA's data sheets give it: two transfers in each cycle of the memory's clock."""
    cuda = ctypes.CDLL(os.environ.get("TENON_CUDA_LIBRARY", "libcuda.so.1"))
    values = {attribute: ctypes.c_int() for attribute in (MEMORY_KILOHERTZ, MEMORY_BUS_BITS)}
    if cuda.cuInit(0) or any(cuda.cuDeviceGetAttribute(ctypes.byref(values[key]), key, 0) for key in values):
        return 0
    return 2e3 * values[MEMORY_KILOHERTZ].value * values[MEMORY_BUS_BITS].value / 8


def largest_error(model: tenon.Generator, reference: tenon.Generator) -> float:
    """Decoding has kernels of its own, and shows no logits. So each token that it picks must be nearly the best."""
    prompt = np.random.default_rng(0).integers(0, model.vocabulary, PROMPT).tolist()
    new = list(model.generate(prompt, CHECKED, stop=[]))
    want = reference.logits(prompt + new[:-1])
    regret = want[-CHECKED:].max(axis=1) - want[-CHECKED:][range(CHECKED), new]
    errors = [np.abs(model.logits(prompt) - want[:PROMPT]).max(), regret.max() / 2]
    return float(np.max(errors) / np.abs(want).max())


def measure(arguments: argparse.Namespace, sizes: Sizes) -> bool:
    start = time.perf_counter()
    model = tenon.Generator(arguments.model, arguments.target, weights=arguments.weights)
    report(ready_seconds=time.perf_counter() - start)
    timing = model.bench(*((16, 4) if arguments.small else (512, 128)), depth=0)
    # A token reads one row of the embeddings. With int4 they may have 8 bits, which is assumed so as not to overstate.
    embeddings = sizes.vocabulary * sizes.width * (2 if arguments.weights == "float16" else 1.125)
    rate = (model.weight_bytes - embeddings) * timing.decode_tokens_per_s
    peak = peak_bandwidth() if arguments.target.startswith("cuda") else 0
    report(prompt_rate=timing.prefill_tokens_per_s, rate=timing.decode_tokens_per_s, gb_per_s=rate / 1e9)
    report(bandwidth_share=rate / peak if peak else None)
    error = largest_error(model, tenon.Generator(arguments.model, weights=arguments.weights))
    report(error=error)
    return error <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="it is written if it is not there")
    parser.add_argument("weights")
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--prepare", action="store_true", help="only write the model")
    arguments = parser.parse_args()
    sizes = SMALL if arguments.small else SIZES["billion"]
    if not arguments.model.exists():
        write_decoder(arguments.model, sizes)
    return int(not arguments.prepare and not measure(arguments, sizes))


if __name__ == "__main__":
    sys.exit(main())
