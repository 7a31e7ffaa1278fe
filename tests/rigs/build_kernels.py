#!/usr/bin/env python3
"""Compiles CUDA or Metal kernels for the CPU, on behalf of the stand-ins.

    build_kernels.py cuda|metal < SOURCE

It prints the path of a library that has a rig_kernel (see grid.h) for each. Libraries are kept in RIG_CACHE.
"""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
KERNELS = {
    "cuda": r'^extern "C" __global__ void __launch_bounds__\((?P<threads>\d+), 1\) (?P<name>\w+)\((?P<parameters>.*)\) \{$',
    "metal": r"^kernel void (?P<name>\w+)\((?P<parameters>.*)\) \{$",
}
SHARED_ARRAY = r"^( *)(?:__shared__|threadgroup) ([^=*\n]* (\w+)\[\d+\]);"
DYNAMIC_SHARED = r"extern __shared__ uint4 (\w+)\[\];"
ASM = r'\basm(?: volatile)?\("([\w.]+) ?([^"]*);" (.*?)\);'
OPERAND = r'"[=+]?([hrfln])"\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)'
REGISTER_BYTES = {"h": 2, "r": 4, "f": 4, "l": 8, "n": 4}
POSITIONS = {"threadgroup_position_in_grid": "rig_group", "thread_position_in_threadgroup": "rig_thread"}
FLAGS = {"cuda": ["-std=c++17", "-include", HERE / "cuda/builtins.h"], "metal": ["-std=gnu++14", "-I", HERE / "metal"]}
# A GPU faults on a misaligned access. `bounds` watches the arrays that a kernel declares. No GPU compiler has -fwrapv.
COMMON_FLAGS = "-O1 -march=native -ffp-contract=off -fno-strict-aliasing -fPIC -shared -w -fmax-errors=5"
CHECKS = "-fsanitize=bounds,alignment,signed-integer-overflow,integer-divide-by-zero -fno-sanitize-recover=all"


def metal_argument(parameter):
    """Also checks the attribute, which C++ compilers ignore."""
    kind, attribute = re.fullmatch(r"(.*?)\w+ \[\[(.*)\]\]", parameter).groups()
    if slot := re.fullmatch(r"buffer\(([12]?\d|30)\)", attribute):
        return f"({kind})arguments[{slot[1]}]"
    if kind == "uint " and attribute in POSITIONS:
        return POSITIONS[attribute]
    raise ValueError(f"Metal does not allow `{parameter}`")


def cuda_argument(index, parameter):
    kind = re.fullmatch(r"(.*?)\w+", parameter)[1]
    return f"({kind})arguments[{index}]"


def emulated(asm):
    """Returns a call of the instruction's function in cuda/ptx.h. Each operand must also fit its register."""
    instruction, places, operands = asm[1], asm[2], re.findall(OPERAND, asm[3])
    checks = "".join(f"static_assert(sizeof({value}) == {REGISTER_BYTES[kind]}); " for kind, value in operands)
    given = [operands[int(each[1:])][1] if "%" in each else each for each in re.findall(r"%?\d+", places)]
    return f"{checks}ptx_{instruction.replace('.', '_')}({', '.join(['__LINE__', *given])});"


def entry_point(api, kernel, text, arrays):
    parameters, name = kernel["parameters"].split(", "), kernel["name"]
    given = [cuda_argument(*each) if api == "cuda" else metal_argument(each[1]) for each in enumerate(parameters)]
    spoil = "".join(f"__builtin_memset({array}, 0xff, sizeof {array}); " for array in arrays)
    count, threads = sum("arguments[" in each for each in given), kernel.groupdict().get("threads", "RIG_LARGEST_GROUP")
    run = f"[](const unsigned long long *arguments) {{ rig_start_thread(); {name}({', '.join(given)}); }}"
    dynamic = "rig_dynamic_shared" if re.search(DYNAMIC_SHARED, text) else "nullptr"
    fields = f'"{name}", {run}, {count}, {threads}, [] {{ {spoil}}}, {dynamic}, {int("await_previous_kernel" in text)}'
    return f'extern "C" const rig_kernel rig_{name} = {{{fields}}};\n'


def translate(api, source):
    """Shared arrays move out of their kernels, to where they can be spoiled. Lines keep their numbers."""
    kernels = list(re.finditer(KERNELS[api], source, re.MULTILINE))
    if not kernels:
        raise ValueError("the source has no kernel")
    pieces, entries = [re.sub(ASM, emulated, source[: kernels[0].start()])], []
    for kernel, end in zip(kernels, [*(following.start() for following in kernels[1:]), None], strict=True):
        text, space = source[kernel.start() : end], f"shared_in_{kernel['name']}"
        arrays = re.findall(SHARED_ARRAY, text, re.MULTILINE)
        declared = "".join(f"static {declaration}; " for _, declaration, _ in arrays)
        entries.append(entry_point(api, kernel, text, [f"{space}::{name}" for _, _, name in arrays]))
        text = re.sub(DYNAMIC_SHARED, r"uint4 *\1 = (uint4 *)rig_dynamic_shared;", text)
        pieces += [f"namespace {space} {{ {declared}}} ", re.sub(SHARED_ARRAY, rf"\1using {space}::\3;", text, flags=re.M)]
    return "".join([*pieces, "\n", *entries])


def build(api, source):
    architecture = f"#define __CUDA_ARCH__ {os.environ.get('RIG_ARCH', '90')}0\n#line 1\n"
    text, folder = architecture + translate(api, source), Path(os.environ["RIG_CACHE"])
    library = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        path = library.with_suffix(".cc")
        path.write_text(text)
        # The grid's functions are in the stand-in that will load this.
        stand_in = Path(os.environ["RIG_FOLDER"], f"librig_{api}.so")
        flags = [*FLAGS[api], *COMMON_FLAGS.split(), *CHECKS.split()]
        subprocess.run(["g++", *flags, path, stand_in, "-o", library], check=True, stdout=sys.stderr)
    return library


if __name__ == "__main__":
    print(build(sys.argv[1], sys.stdin.read()), end="")
