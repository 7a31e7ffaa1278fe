"""The README, docs/ and each command's help: their links lead somewhere, and their examples work."""

import ast
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import COMMAND, ROOT
from manual import PAGES, blocks, commands, headings, help_examples, prose, tenon_calls
from manual_files import write_files
from opencl import needs_opencl
from servers import Farm
from stand_ins import make_gpu

from boards import needs_arm_tools

# The lines that are not run, and why. A call of tenon is still parsed, and a target of make's looked up.
NOT_RUN = {
    r"^make (?!install)": "it builds the checkout, and runs these tests or a benchmark",
    r"^cmake (-S \. |--build build/(arm|ios) |--preset )|build/arm/": "it builds Tenon again",
    r"pip install ": "it needs a package index; test_python_install.py installs the package",
    r"^hf download |examples/(embed|chat)\.py": "it needs a published model and its tokenizer",
    r"^sudo |scp ": "it changes this machine, or needs another",
    r"^tenon(-server| serve| relay)": "it would listen on every network, or on a fixed port; the test starts its own",
    r"--serial ": "it needs a real board",
    r"--target metal|build/libtenon_runtime\.a": "it is for Apple's systems",
    r"^import tensorflow": "it needs TensorFlow",
    r"^import (torch|transformers)": "it needs PyTorch; tests/python/pytorch/test_manual_page.py runs it",
    r"torch\.cuda|bench/gpu/run\.py": "it needs PyTorch and a real GPU",
}

# What a fragment of code takes for granted. One in C has the lines under its heading too.
PYTHON_START = """
import numpy as np
import tenon
x, clips = np.load("inputs.npz")["input"], np.load("clips.npz")["input_1"]
"""
C_START = """
#include <stdio.h>
#include <tenon/compiler.h>
#include <tenon/device.h>
#include <tenon/generator.h>
#include <tenon/micro.h>
#include <tenon/remote.h>
#include <tenon/te.h>
#include <tenon/tools.h>
static float pixels[3 * 224 * 224], scores[1000];
static DLTensor samples = {pixels, {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, (int64_t[]){1, 3, 224, 224}};
static tn_error err;
static tn_compiler *compiler;
static tn_model *model;
static tn_session *session;
static int fail(const tn_error *problem) { return fputs(problem->message, stderr), 1; }
static void use_scores(const float *values) { printf("%g\\n", values[999]); }
"""
C_SET_UP = {
    "Devices": 'tn_compiler_open("resnet50.onnx", &compiler, &err) ||'
    'tn_compiler_set_option(compiler, "target", "opencl", &err) || tn_compiler_build(compiler, &model, &err)',
    "Microcontrollers": 'tn_compiler_open("kws.tflite", &compiler, &err) ||'
    'tn_compiler_set_shape(compiler, "input_1", 2, (int64_t[]){1, 8}, &err)',
    None: 'tn_compiler_open("resnet50.onnx", &compiler, &err)',
}
CMAKE_START = "cmake_minimum_required(VERSION 3.18)\nproject(app C)\nadd_executable(app examples/run_model.c)\n"

MANUAL = [page for page in PAGES if page != "CONTRIBUTING.md"]  # which has a test of its own


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings(page.read_text())}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https://)([^)]*)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("page", PAGES)
def test_files_that_are_named_exist(page):
    """A path to one of Tenon's sources may start at the root, or in src/."""
    folders = "|".join(folder.name for folder in (ROOT / "src").iterdir())
    named = re.findall(rf"`((?:src|tests|bench|examples|{folders})/[a-z0-9_./]*)`", prose(page))
    assert [path for path in named if not (ROOT / path).exists() and not (ROOT / "src" / path).exists()] == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in prose("README.md")] == []


@pytest.mark.parametrize("page", PAGES)
def test_no_block_escapes_these_tests(page):
    assert not re.search(r"\n\n {4}", prose(page)), "put it between fences, with its language"
    known = {"sh", "python", "c", "cmake", "text"} if page in MANUAL else {"diff", "python"}
    assert {block.language for block in blocks(page)} <= known


def assert_understood(tenon, words):
    """In an empty folder, a call that is understood gets as far as its first file, and so reaches no server."""
    if words[0] in ("serve", "relay"):
        assert "secret" in tenon.error(*words, "--secret-file", ".")
    elif words[0] in ("--version", "devices", "ops"):
        assert "--remote" not in words
        tenon.call(*words, env={"TENON_OPENCL_LIBRARY": "missing"})
    else:
        assert "No such file" in tenon.error(*words)


def test_each_help_ends_with_an_example_that_is_understood(tenon):
    for name, example in help_examples(tenon).items():
        (words,) = tenon_calls(example)
        assert words[0] == name
        assert_understood(tenon, words)


@pytest.mark.parametrize("page", PAGES)
def test_examples_are_understood(tenon, page):
    for block in blocks(page):
        if block.language == "python":
            ast.parse(block.code)
        for command in commands(block):
            for words in tenon_calls(command):
                assert_understood(tenon, words)
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    named = re.findall(r"(?:^|`)make ([a-z][\w-]*)(?:$|`| +[A-Z#])", (ROOT / page).read_text(), re.MULTILINE)
    assert set(named) <= {*targets, "run"}  # which a firmware project has


def test_each_reason_not_to_run_still_applies():
    lines = [line for page in MANUAL for block in blocks(page) for line in commands(block) or [block.code]]
    assert [pattern for pattern in NOT_RUN if not any(re.search(pattern, line, re.M) for line in lines)] == []


class Reader:
    """Follows examples in a folder of its own, with Tenon installed in ~/.local and servers to call."""

    def __init__(self, folder, env, replacements):
        self.folder, self.env, self.replacements = folder, env, replacements

    def call(self, *words):
        done = subprocess.run(words, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, f"{words[-1]}\n{done.stdout}{done.stderr}"
        return done

    def adapted(self, code):
        for old, new in self.replacements.items():
            code = code.replace(old, new)
        return code

    def follow_sh(self, lines):
        lines = [self.adapted(line) for line in lines if not any(re.search(pattern, line) for pattern in NOT_RUN)]
        self.call("bash", "-c", "\n".join(f"{line} || exit" for line in lines))

    def follow_c(self, block):
        """A whole program is app.c, which the page goes on to build. A fragment reports failure on standard error."""
        if "int main" in block.code:
            (self.folder / "app.c").write_text(block.code)
            return
        set_up = "for (int i = 0; i < 3 * 224 * 224; i++) pixels[i] = (float)(i % 251) / 251;"
        set_up += f"if ({C_SET_UP.get(block.heading, C_SET_UP[None])}) return fail(&err);"
        (self.folder / "part.c").write_text(
            f"{C_START}int main(void) {{ {set_up} {{\n{self.adapted(block.code)}}} }}\n"
        )
        self.follow_sh(["cc -Werror part.c $(pkg-config --cflags --libs tenon) -Wl,-rpath,$HOME/.local/lib -o part"])
        assert self.call("./part").stderr == "", block.code

    def follow(self, block):
        if block.language == "sh":
            self.follow_sh(commands(block))
        elif block.language == "c":
            self.follow_c(block)
        elif block.language == "cmake":
            (self.folder / "CMakeLists.txt").write_text(CMAKE_START + block.code)
            self.follow_sh(["cmake -B app -DCMAKE_PREFIX_PATH=$HOME/.local && cmake --build app"])
        elif block.language == "python" and not any(re.search(pattern, block.code, re.M) for pattern in NOT_RUN):
            self.call(sys.executable, "-c", PYTHON_START + self.adapted(block.code))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    subprocess.run(["cmake", "--install", COMMAND.parent, "--prefix", folder / ".local"], check=True)
    (folder / "files").mkdir()
    write_files(folder / "files")
    return folder


@pytest.fixture(scope="module")
def addresses(home):
    with Farm(home) as farm:
        relay = farm.relay()
        farm.server(relay=relay, key="pi4")
        (home / ".config/tenon").mkdir(parents=True)
        shutil.copy(farm.secret, home / ".config/tenon")
        yield {"hub:9190": relay.address, "board:9090": farm.server(opencl=True).address}


@pytest.fixture
def reader(home, addresses, tmp_path, tmp_path_factory):
    if not shutil.which("aarch64-linux-gnu-gcc"):
        pytest.skip("needs gcc-aarch64-linux-gnu")
    folder = shutil.copytree(home / "files", tmp_path / "work")
    for name in "examples", "include":
        (folder / name).symlink_to(ROOT / name)
    env = make_gpu("cuda", "forward", tmp_path, tmp_path_factory).env
    env |= {"HOME": str(home), "XDG_CONFIG_HOME": str(home / ".config"), "TENON_CACHE": str(home / "cache")}
    env |= {"PATH": f"{home}/.local/bin:{env['PATH']}", "PKG_CONFIG_PATH": f"{home}/.local/lib/pkgconfig"}
    install = f"cmake --install {shlex.quote(str(COMMAND.parent))} --prefix $HOME/again"
    return Reader(folder, env, addresses | {"make install PREFIX=$HOME/.local": install, "--budget 300": "--budget 1"})


@needs_arm_tools
@needs_opencl
@pytest.mark.full
@pytest.mark.parametrize("page", [page for page in MANUAL if {block.language for block in blocks(page)} - {"text"}])
def test_examples_work(reader, page):
    for block in blocks(page):
        reader.follow(block)


@pytest.mark.full
def test_the_examples_in_the_help_work(reader, tenon):
    reader.follow_sh(help_examples(tenon).values())
