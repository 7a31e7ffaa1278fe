"""The folders of src/ against their table in docs/architecture.md, in which each may use only those above it."""

import re

import pytest
from helpers import ROOT

SOURCE = ROOT / "src"
# The public headers that libtenon_runtime does not implement.
COMPILERS_HEADERS = {"tenon/compiler.h", "tenon/micro.h", "tenon/remote.h"}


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
