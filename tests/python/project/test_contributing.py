"""CONTRIBUTING.md's walk-throughs: their changes apply and build, and the tests that come with them pass."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import helpers
import numpy as np
import pytest
from helpers import COMMAND, ROOT
from manual import blocks
from opencl import needs_opencl

BLOCKS = blocks("CONTRIBUTING.md")


def changed_files(blocks=BLOCKS):
    """Each hunk's unmarked and removed lines are in its file just once. A new file has none."""
    files = {}
    for diff in (block.code for block in blocks if block.language == "diff"):
        for path, hunks in re.findall(r"^\+\+\+ (.*)\n((?:(?!\+\+\+).*\n)*)", diff, re.MULTILINE):
            text = files.get(path, (ROOT / path).read_text() if (ROOT / path).exists() else "")
            for hunk in hunks.split("@@\n"):
                old, new = ("".join(line[1:] for line in hunk.splitlines(True) if line[0] != sign) for sign in "+-")
                assert text.count(old) == 1, f"{path} no longer has:\n{old}"
                text = text.replace(old, new)
            files[path] = text
    return files


def test_the_changes_apply():
    assert changed_files()


def test_a_target_is_one_folder_and_one_row():
    files = changed_files([block for block in BLOCKS if block.heading == "Adding a target"])
    table = "src/targets/table.c"
    assert len(files.pop(table).splitlines()) == len((ROOT / table).read_text().splitlines()) + 1
    (folder,) = {(ROOT / path).parent for path in files}
    assert folder.parent == ROOT / "src/targets"
    assert not folder.exists()


@pytest.fixture(scope="module")
def changed_command(tmp_path_factory):
    """Only the changed files are compiled. The linker takes them in place of those in the library."""
    if sys.platform != "linux":
        pytest.skip("links as Linux does")
    folder, build, files = tmp_path_factory.mktemp("changed"), COMMAND.parent, changed_files()
    shutil.copytree(ROOT / "src", folder / "src")
    for path, text in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text)
    steps = {
        step["file"]: shlex.split(step["command"]) for step in json.loads((build / "compile_commands.json").read_text())
    }
    compiler, *flags = steps[str(ROOT / "src/compiler/pipeline.c")][:-4]
    objects = [words[-3] for words in steps.values() if re.search(r"(tenon_cli|parser_objects)\.dir", words[-3])]
    libraries = re.findall(r"=> (\S+)", subprocess.check_output(["ldd", COMMAND], text=True))
    sources = [folder / path for path in files if path.endswith(".c")]
    words = [compiler, "-I", folder / "src", *flags, "-O0", *sources, *objects, "libtenon.a", *libraries]
    subprocess.run([*words, "-o", folder / "tenon"], cwd=build, check=True)
    return folder / "tenon"


@needs_opencl
@pytest.mark.full
@pytest.mark.parametrize("block", [block for block in BLOCKS if block.language == "python"], ids=lambda b: b.heading)
def test_a_test_fails_without_its_change_and_passes_with_it(tenon, changed_command, block, monkeypatch):
    defined = {}
    exec(block.code, {**vars(helpers), "np": np}, defined)
    (test,) = defined.values()
    with pytest.raises((AssertionError, RuntimeError)):
        test(tenon)
    shutil.rmtree(tenon.folder / "dump", ignore_errors=True)
    monkeypatch.setattr(helpers, "COMMAND", changed_command)
    test(tenon)
