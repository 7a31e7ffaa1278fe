"""No module of the command or of the tools includes itself, through any number of others. Nor does any subfolder."""

import graphlib
import re

import pytest
from helpers import ROOT


def module(path):
    """A source file and its header are one module."""
    return path.rpartition(".")[0]


def subfolder(path):
    """A module that is in no subfolder stands for itself."""
    return path.rpartition("/")[0] if path.count("/") > 1 else module(path)


def find_cycle(sources, unit):
    graph = {}
    for path, text in sources.items():
        graph.setdefault(unit(path), set()).update({*map(unit, re.findall(r'#include "(.+?)"', text))} - {unit(path)})
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


@pytest.mark.parametrize("unit", [module, subfolder])
@pytest.mark.parametrize("folder", ["cli", "tools"])
def test_there_is_no_cycle(folder, unit):
    files = (ROOT / "src" / folder).rglob("*.[ch]")
    sources = {str(path.relative_to(ROOT / "src")): path.read_text() for path in files}
    assert len(sources) > 10
    assert find_cycle(sources, unit) is None


def test_planted_cycles_are_found():
    sources = {"cli/a/x.c": '#include "cli/a/x.h"\n#include "cli/b/y.h"', "cli/b/y.c": '#include "cli/a/z.h"'}
    assert find_cycle(sources, module) is None
    assert set(find_cycle(sources, subfolder)) == {"cli/a", "cli/b"}
    assert len(find_cycle(sources | {"cli/a/z.h": '#include "cli/a/x.h"'}, module)) == 4
