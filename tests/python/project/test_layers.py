"""The folders of src/ against their table in docs/architecture.md, in which each may use only those above it,
and the rule that only targets, drivers, boards and the TVM adapter know which target they have."""

import re

import pytest
from helpers import ROOT

SOURCE = ROOT / "src"
# The public headers that libtenon_runtime does not implement.
COMPILERS_HEADERS = {"tenon/compiler.h", "tenon/micro.h", "tenon/remote.h", "tenon/te.h"}


def documented_folders():
    page = (ROOT / "docs/architecture.md").read_text()
    table = re.search(r"^\| folder of `src/` .*?\n\n", page, re.MULTILINE | re.DOTALL)[0]
    return re.findall(r"^\| `(\w+)/` \|", table, re.MULTILINE)


FOLDERS = documented_folders()


def may_include(folder, header):
    used = header.split("/")[0]
    if used == "..":
        return False
    if header in COMPILERS_HEADERS:
        return folder not in ("runtime", "compat")
    if used == "compat" or header.startswith("tenon/tvm_compat"):
        return folder == "compat"
    if folder == "compat" and used in FOLDERS:
        return used == "runtime"
    return used not in FOLDERS or FOLDERS.index(used) <= FOLDERS.index(folder)


def forbidden_includes(folder, text):
    headers = re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', text, re.MULTILINE)
    return [header for header in headers if not may_include(folder, header)]


def test_the_table_lists_the_tree():
    assert sorted(FOLDERS) == sorted(path.name for path in SOURCE.iterdir() if not path.name.startswith("."))
    assert FOLDERS[0] == "runtime"


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_includes_only_those_above_it(folder):
    files = list((SOURCE / folder).rglob("*.[ch]"))
    assert files
    found = {str(path.relative_to(ROOT)): forbidden_includes(folder, path.read_text()) for path in files}
    assert {name: headers for name, headers in found.items() if headers} == {}


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        ("ir", '#include "ops/ops.h"'),
        ("ir", '#include "../ops/ops.h"'),
        ("runtime", '#  include "support/list.h"'),
        ("runtime", "#include <tenon/compiler.h>"),
        ("cli", '#include "compat/tvm/arrays.h"'),
        ("compat", '#include "support/list.h"'),
        ("cli", "#include <tenon/tvm_compat.h>"),
    ],
)
def test_a_planted_include_is_found(folder, line):
    assert len(forbidden_includes(folder, f'#include <stdio.h>\n#include "runtime/abi.h"\n{line}\n')) == 1


TARGET_FOLDERS = sorted(path.parent.name for path in SOURCE.glob("targets/*/target.c"))
KINDS = [*re.findall(r"^ +ROW\((\w+)\)", (SOURCE / "targets/table.c").read_text(), re.MULTILINE), "micro"]
MAY_NAME_TARGETS = re.compile(
    r"src/(targets|boards|compat)/|src/runtime/devices/(table\.c|vta/|opencl|cuda|metal)|python/tenon/tvm/"
)
# "cpu" is left out: it is also the name of the place where a step runs or a tensor is, whatever the target.
NAMES = "|".join(kind for kind in KINDS if kind != "cpu")
TESTS_OF_A_TARGET = [
    rf'#\s*include\s*"targets/(?:{"|".join(TARGET_FOLDERS)})/',
    r'#\s*include\s*"runtime/devices/(?:vta/|opencl|cuda|metal)',
    rf"\btn_(?:{'|'.join(KINDS)})_(?:kind|driver|dialect)\b",
    rf'(?:\bstr\w*(?:cmp|str)|tn_has_word|startswith)\([^;\n]*"(?:{NAMES})\b',
    rf'[=!]= "(?:{NAMES})"',
    r"\bstr\w*cmp\([^;\n]*kind->(?:name|title)",
    r"(?i:\w_vta|vta_\w)",
]


def find_tests_of_a_target(text):
    return [match[0] for pattern in TESTS_OF_A_TARGET for match in re.finditer(pattern, text)]


def test_only_targets_drivers_boards_and_the_tvm_adapter_test_which_target_they_have():
    assert {"cpu", "gpu", "interp", "micro", "vta"} <= set(TARGET_FOLDERS)
    files = [*SOURCE.rglob("*.[ch]"), *ROOT.glob("include/**/*.h"), *ROOT.glob("python/**/*.py")]
    found = {path.relative_to(ROOT).as_posix(): find_tests_of_a_target(path.read_text()) for path in files}
    assert {name: tests for name, tests in found.items() if tests and not MAY_NAME_TARGETS.match(name)} == {}


@pytest.mark.parametrize(
    "line",
    [
        '#include "targets/cpu/backend.h"',
        '#include "runtime/devices/vta/isa.h"',
        "if (target->kind == &tn_cuda_kind) return;",
        'if (strcmp(info->api, "vta") == 0) return;',
        'if (strncmp(text, "interp", 6) == 0) return;',
        'if (strcmp(target->kind->name, "cpu") == 0) return;',
        'is_counted = target.startswith("vta ")',
        'if target == "opencl":',
        "if (settings->has_vta) return;",
    ],
)
def test_a_planted_test_of_a_target_is_found(line):
    assert not find_tests_of_a_target('#include "targets/target.h"\ntn_parse_target(c, "interp");\n')
    assert find_tests_of_a_target(line)
