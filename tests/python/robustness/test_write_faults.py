"""A full disk, Ctrl-C or a kill at each call by which a command writes."""

import itertools
import json
import re
import resource
import shutil
import signal
import subprocess
import sys

import pytest
from helpers import ROOT, assert_outputs_close, make_model, node, random_floats, save_arrays

import tenon as library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="preloads a library into the command")

X, W = random_floats(1, 8, seed=1), random_floats(8, 4, seed=2)
DENSE = make_model([node("MatMul", "x w", "y")], {"x": X}, ["y"], {"w": W})

# Each command runs dozens of times, so the real compiler runs once for each input.
REMEMBERING_COMPILER = """#!/bin/sh
for word; do
    case $last,$word in -o,*) output=$word;; *.[co]) inputs="$inputs $word";; esac
    last=$word
done
kept="$0 $(cat $inputs | cksum)"
[ -e "$kept" ] && exec cp "$kept" "$output"
cc "$@" && cp "$output" "$kept"
"""

COMMANDS = {
    "artifact": "compile model.onnx -o out/model.tenon",
    "cached": "compile model.onnx -o out/model.tenon",
    "run": "run model.onnx -i in.npz -o out/out.npz",
    "export": "export model.onnx -o out",
    "library": "compile model.onnx -o out/model.a",
    "uncached": "run model.onnx -i in.npz -o out/out.npz --no-cache",
    "profile": "profile model.onnx --runs 1 --trace out/trace.json --dump-tensors out/tensors.npz",
    "records": "tune model.onnx -o out/records --budget 0.001",
    "dumps": "run model.onnx -i in.npz --target interp -O 0 --dump-code out",
    "int8": "compile model.onnx -o out/model.tenon --dtype int8 --calibration in.npz",
}


def cases(*quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.full) for name in COMMANDS]


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    source = ROOT / "tests/rigs/faulty_disk.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "faulty_disk.so", "-ldl"], check=True)
    (folder / "cc").write_text(REMEMBERING_COMPILER)
    (folder / "cc").chmod(0o755)
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


class Trial:
    """A command that has run once with no fault, which shows what it should write."""

    def __init__(self, tenon, tools, name):
        self.tenon, self.tools, self.name = tenon, tools, name
        self.words = COMMANDS[name].split()
        self.out, self.temp, self.mark = (tenon.folder / part for part in ("out", "temp", "mark"))
        self.out.mkdir()
        self.temp.mkdir()
        tenon.save(DENSE)
        save_arrays(tenon.folder / "in.npz", {"x": X})
        # With no C compiler, an export is not measured.
        tenon.env |= {"TMPDIR": str(self.temp), "CC": str(tools / ("none" if name == "export" else "cc"))}
        tenon.call(*self.words)
        self.new, self.entries = contents(self.out), contents(tenon.cache)
        # Generated sources lose their checksums, or they would be kept as the user's edits.
        self.old = {name: re.sub(rb" Checksum \w+\.", b"", data) + b"\n\n" for name, data in self.new.items()}
        assert self.new
        if name == "dumps":  # which replace only what another dump wrote
            tenon.save(make_model([node("MatMul", "x w", "y")], {"x": X}, ["y"], {"w": W[:, :3]}))
            tenon.call(*self.words)
            self.old = contents(self.out)
            tenon.save(DENSE)

    def each_fault(self, fault):
        """Gives the exit status and the message, for the fault at each call in turn."""
        for at in itertools.count(1):
            for name, data in self.old.items():
                (self.out / name).write_bytes(data)
            if self.name != "cached":
                shutil.rmtree(self.tenon.cache, ignore_errors=True)
            env = {"LD_PRELOAD": self.tools / "faulty_disk.so", "FAULT": fault, "FAULT_AT": at, "FAULT_MARK": self.mark}
            with self.tenon.start(*self.words, env={key: str(value) for key, value in env.items()}) as process:
                message = process.communicate(timeout=300)[1]
            if not self.mark.exists():
                assert at > 4
                return
            self.mark.rmdir()
            yield process.returncode, message

    def ages(self):
        """Whether there are old files, new ones or both. Each must be one or the other, and whole."""
        found = set()
        for name in self.new.keys() - {".tenon-dump"}:  # that index changes with each file
            data = (self.out / name).read_bytes()
            if data != self.old[name]:
                assert json.loads(data) if name == "trace.json" else data == self.new[name], name
            found.add("old" if data == self.old[name] else "new")
        return found

    def assert_tidy(self):
        assert set(contents(self.out)) == set(self.new)
        assert not list(self.temp.iterdir())
        assert not self.tenon.cache.exists() or contents(self.tenon.cache).items() <= self.entries.items()


@pytest.mark.parametrize("fault", ["once", pytest.param("full", marks=pytest.mark.full)])
@pytest.mark.parametrize("name", cases("artifact", "export"))
def test_a_full_disk(tenon, tools, name, fault):
    trial, statuses = Trial(tenon, tools, name), set()
    for status, message in trial.each_fault(fault):
        statuses.add(status)
        trial.assert_tidy()
        ages = trial.ages()
        if status == 0:
            assert ages == {"new"}
            continue
        assert ages == {"old"} or name == "dumps"  # which are for seeing how far a compile got
        assert "No space left on device; free some space on that disk" in message
        assert '"out/' in message or (f'"{trial.temp}' in message and "set TMPDIR" in message)
    assert statuses == {0, 1}


@pytest.mark.parametrize("name", cases("cached", "export"))
def test_ctrl_c(tenon, tools, name):
    trial = Trial(tenon, tools, name)
    for status, message in trial.each_fault(int(signal.SIGINT)):
        trial.assert_tidy()
        assert len(trial.ages()) == 1 or name == "dumps"
        assert status == 1 and message.startswith("tenon: error: interrupted"), message


@pytest.mark.parametrize(
    "name", ["cached", *(pytest.param(n, marks=pytest.mark.full) for n in ("artifact", "library"))]
)
def test_a_kill_and_then_the_same_command(tenon, tools, name):
    trial, has_littered = Trial(tenon, tools, name), False
    for status, _ in trial.each_fault(int(signal.SIGKILL)):
        assert status == -signal.SIGKILL and trial.ages()
        has_littered |= set(contents(trial.out)) != set(trial.new)
        tenon.call(*trial.words)
        assert trial.ages() == {"new"}
        trial.assert_tidy()
    assert has_littered


def file_size_limit(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_limit_on_the_size_of_files(tenon):
    """As it rises, it stops Tenon's sources, then the real C compiler, and then the artifact."""
    weights = random_floats(8, 2048)
    model = tenon.save(make_model([node("MatMul", "x w", "y")], {"x": X}, ["y"], {"w": weights}))
    (tenon.folder / "temp").mkdir()
    (tenon.folder / "old").write_text("old")
    messages = ""
    for limit in 100, 12_000, 60_000:
        message = tenon.error(
            *("compile", model, "-o", "old", "-O", 0),
            env={"TMPDIR": "temp"},
            preexec_fn=file_size_limit(limit),
        )
        assert "File too large; raise `ulimit -f`" in message
        assert sorted(path.name for path in tenon.folder.rglob("*")) == ["model.onnx", "old", "temp"]
        assert (tenon.folder / "old").read_text() == "old"
        messages += message
    assert all(words in messages for words in ('.c": File', 'cannot write its files in "temp"', 'cannot write "old"'))


def test_a_c_compiler_that_finds_the_disk_full(tenon):
    (tenon.folder / "compiler").write_text("#!/bin/sh\necho 'int x;' | cc -S -x c - -o - >/dev/full\n")
    (tenon.folder / "compiler").chmod(0o755)
    env = {"CC": "./compiler", "TMPDIR": str(tenon.folder), "LC_ALL": "C"}
    message = tenon.error("compile", tenon.save(DENSE), "-o", "model.tenon", env=env)
    assert f'cannot write its files in "{tenon.folder}": No space left on device; free some space' in message


def test_code_that_has_no_room_to_be_loaded(tenon):
    tenon.call("compile", tenon.save(DENSE), "-o", "model.tenon")
    (tenon.folder / "temp").mkdir()
    message = tenon.error("bench", "model.tenon", env={"TMPDIR": "temp"}, preexec_fn=file_size_limit(100))
    assert 'its code must be written in "temp": File too large; raise `ulimit -f`' in message
    assert not list((tenon.folder / "temp").iterdir())


def test_a_model_in_memory_needs_no_space_on_disk():
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, usual[1]))
    try:
        model = library.compile(DENSE, "interp")
        with pytest.raises(library.FileError, match=r'tenon-temporary-.*[.]c": File too large; raise `ulimit -f`'):
            library.compile(DENSE, cache=False)  # The C compiler still needs its sources in files.
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert [info.name for info in model.outputs] == ["y"]


def test_a_secret_that_has_no_room(tenon):
    message = tenon.error("relay", "--port", 0, "--secret-file", "secret", preexec_fn=file_size_limit(20), timeout=60)
    assert 'cannot make the secret file "secret": File too large' in message
    assert not list(tenon.folder.iterdir())


def test_a_server_with_no_room_goes_on(farm):
    weights = random_floats(8, 8192)
    large = make_model([node("MatMul", "x w", "y")], {"x": X}, ["y"], {"w": weights})
    server = farm.server()
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    with server.connect() as remote:
        with pytest.raises(library.FileError, match=f'in "{server.uploads}": File too large; raise `ulimit -f`'):
            remote.compile(large, optimize=False)
        assert not list(server.uploads.iterdir())
        shutil.rmtree(server.uploads.parent)
        assert_outputs_close(remote.compile(DENSE, optimize=False).run({"x": X}), {"y": X @ W})
