"""Tenon declares NVIDIA's functions for itself. Here they are compared with the real headers and library."""

import subprocess

import pytest
from helpers import ROOT
from stand_ins import load_nvrtc, toolkit_file

OURS = ROOT / "src/runtime/devices/cuda_api.h"
CHECKS = r"""
#include <cuda.h>
#include <nvrtc.h>
#include <stddef.h>
#include <stdio.h>

#define TEXT(name) #name
#define SAME_VALUE(name, value) _Static_assert(name == value, #name);
#define SAME_TYPE(symbol, ...) \
    _Static_assert(__builtin_types_compatible_p(__typeof__(&symbol), unsigned (*)(__VA_ARGS__)), #symbol);
/* cuda.h points each old name at the version that has today's parameters. */
#define SAME_NAME(symbol, ...) _Static_assert(sizeof #symbol == sizeof TEXT(symbol), #symbol);
#define PRINT(symbol, ...) puts(#symbol);

TN_CUDA_CONSTANTS(SAME_VALUE)
TN_CUDA_FUNCTIONS(SAME_TYPE)
TN_CUDA_FUNCTIONS(SAME_NAME)
TN_CUDA_REVISED_FUNCTIONS(SAME_TYPE)
TN_CUDA_OPTIONAL_FUNCTIONS(SAME_TYPE)
TN_NVRTC_FUNCTIONS(SAME_TYPE)

#define SAME_PLACE(ours, field, theirs, name) _Static_assert(offsetof(ours, field) == offsetof(theirs, name), #name);
#define IN_NODE(field, name) SAME_PLACE(tn_cu_kernel_node, field, CUDA_KERNEL_NODE_PARAMS_v2, name)
#define IN_EDGE(name) SAME_PLACE(tn_cu_edge, name, CUgraphEdgeData, name)
IN_NODE(function, func) IN_NODE(grid_x, gridDimX) IN_NODE(block_x, blockDimX) IN_NODE(shared_bytes, sharedMemBytes)
IN_NODE(arguments, kernelParams) IN_NODE(extra, extra) IN_NODE(kernel, kern) IN_NODE(context, ctx)
IN_EDGE(from_port) IN_EDGE(to_port) IN_EDGE(type)
_Static_assert(sizeof(tn_cu_kernel_node) == sizeof(CUDA_KERNEL_NODE_PARAMS_v2), "a node");
_Static_assert(sizeof(tn_cu_edge) == sizeof(CUgraphEdgeData), "an edge");
int main(void) { TN_NVRTC_FUNCTIONS(PRINT) }
"""


def compare(declarations, program):
    folders = [f"-I{toolkit_file(f'include/{name}').parent}" for name in ("cuda.h", "nvrtc.h")]
    words = ["cc", *folders, "-x", "c", "-", "-o", program]
    return subprocess.run(words, input=declarations + CHECKS, capture_output=True, text=True)


def test_declarations_match(tmp_path):
    done = compare(OURS.read_text(), tmp_path / "names")
    assert done.returncode == 0, done.stderr
    names = subprocess.check_output(tmp_path / "names", text=True).split()
    assert "nvrtcGetCUBIN" in names
    assert all(hasattr(load_nvrtc(), name) for name in names)


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("cuMemAlloc_v2", "cuMemAlloc", "cuMemAlloc"),
        ("size_t *bytes, int device", "unsigned *bytes, int device", "cuDeviceTotalMem_v2"),
        ("CUDA_ERROR_NO_DEVICE, 100", "CUDA_ERROR_NO_DEVICE, 101", "CUDA_ERROR_NO_DEVICE"),
    ],
)
def test_a_wrong_declaration_is_found(tmp_path, right, wrong, named):
    done = compare(OURS.read_text().replace(right, wrong), tmp_path / "names")
    assert f'"{named}"' in done.stderr
    assert done.returncode != 0
