"""Running models on GPUs: through the stand-ins in tests/rigs, or on a real one."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from helpers import COMMAND, ROOT, call, load_arrays, save_arrays

RIGS = COMMAND.parent / "tests/rigs"
KINDS = ["forward", "reverse", "real"]
SUFFIXES = {"cuda": "cu", "metal": "metal", "opencl": "cl"}
BUILDER = ROOT / "tests/rigs/build_kernels.py"


def toolkit_file(pattern):
    """A file of NVIDIA's, from pip's wheels or else from the toolkit."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    places = [
        *((Path(folder), f"nvidia/*/{pattern}") for folder in sys.path),
        (toolkit, pattern.replace("lib/", "lib64/")),
    ]
    for folder, files in places:
        for path in sorted(folder.glob(files)):
            return path
    pytest.skip(f"needs {pattern}, from the CUDA toolkit or pip's nvidia-cuda-nvrtc and nvidia-cuda-runtime")


def real_nvrtc():
    return toolkit_file("lib/libnvrtc.so.*")


@functools.cache
def has_real_gpu(api):
    """Asked of the system, so that a fault in Tenon cannot hide a GPU."""
    if api == "metal":
        return sys.platform == "darwin"
    return (
        bool(shutil.which("nvidia-smi"))
        and b"GPU 0" in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout
    )


class Gpu:
    """`kind` is "real", or the order in which a stand-in runs threads: "forward" or "reverse"."""

    def __init__(self, api, kind, folder, libraries):
        self.api, self.folder, self.launcher = api, folder, []
        self.env = {**os.environ, "TENON_CACHE": str(folder / "cache"), "PYTHONPATH": str(ROOT / "python")}
        if kind == "real":
            if not has_real_gpu(api):
                pytest.skip(f"needs a real GPU for {api}")
            return
        if not (RIGS / "librig_cuda.so").exists() or not shutil.which("g++"):
            pytest.skip("needs g++, and the stand-ins, which `make` builds on x86-64 Linux")
        self.env |= {
            "RIG_ORDER": kind,
            "RIG_LOG": str(folder / "log"),
            "RIG_BUILDER": str(BUILDER),
            "RIG_FOLDER": str(RIGS),
            "RIG_CACHE": str(libraries),
            "TENON_CUDA_LIBRARY": str(RIGS / "librig_cuda.so"),
            "TENON_NVRTC_LIBRARY": str(RIGS / "librig_nvrtc.so"),
        }
        if api == "metal":
            self.env["TENON_LIBRARY"] = str(RIGS / "libtenon_with_metal.so")

    def call(self, model, input_sets, target, env):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, self.folder / "model.onnx")
            model = self.folder / "model.onnx"
        (self.folder / "log").write_text("")
        files = [save_arrays(self.folder / f"in{i}.npz", inputs) for i, inputs in enumerate(input_sets)]
        words = [
            *self.launcher,
            sys.executable,
            ROOT / "tests/rigs/run_model.py",
            model,
            target or f"{self.api} -timed=0",
            self.folder,
            *files,
        ]
        settings = self.env | {name: str(value) for name, value in env.items()}
        return subprocess.run(words, env=settings, capture_output=True, text=True, timeout=900)

    def run_each(self, model, input_sets, target=None, **env):
        """One compiled model runs on each dict of inputs. Returns a dict of outputs for each."""
        done = self.call(model, input_sets, target, env)
        assert done.returncode == 0, f"exit status {done.returncode}:\n{done.stderr}"
        return [load_arrays(self.folder / f"out{i}.npz") for i in range(len(input_sets))]

    def run(self, model, inputs, target=None, **env):
        return self.run_each(model, [inputs], target, **env)[0]

    def refusal(self, model, inputs, target=None, status=1, **env):
        done = self.call(model, [inputs], target, env)
        assert done.returncode == status, f"exit status {done.returncode}:\n{done.stderr}"
        return done.stderr

    def command(self, *words, **env):
        """Runs the command, which must succeed, and returns what it printed."""
        program = RIGS / "tenon-with-metal" if "TENON_LIBRARY" in self.env and self.api == "metal" else COMMAND
        return call(self.folder, *self.launcher, program, *map(str, words), env=self.env | env, timeout=900)

    def source(self):
        """The kernels of the last model."""
        return (self.folder / "code" / f"kernels.{SUFFIXES[self.api]}").read_text()

    def log(self):
        """What the stand-in was asked to do by the last call."""
        return (self.folder / "log").read_text().splitlines()

    def plant(self, pattern, replacement):
        """From now on, the stand-in runs kernels that have been edited."""
        script = self.folder / "planter"
        script.write_text(
            f"#!{sys.executable}\nimport re, subprocess, sys\n"
            f"source, count = re.subn({pattern!r}, {replacement!r}, sys.stdin.read())\nassert count\n"
            f"sys.exit(subprocess.run([{str(BUILDER)!r}, sys.argv[1]], input=source, text=True).returncode)\n"
        )
        script.chmod(0o755)
        self.env["RIG_BUILDER"] = str(script)


class Oclgrind(Gpu):
    """OpenCL's simulator, which must find nothing. With a vendor's number, it passes for that vendor's GPU."""

    def __init__(self, folder, vendor=None, build_options=""):
        super().__init__("opencl", "forward", folder, folder)
        if not shutil.which("oclgrind"):
            pytest.skip("needs oclgrind")
        self.launcher = ["oclgrind", "--data-races", "--uniform-writes", "--uninitialized", "--check-api"]
        self.launcher += ["--log", folder / "grind.log", "--local-mem-size", "98304"]
        # Its optimiser makes instructions that its checker does not know, and it has no float16 arithmetic.
        self.launcher += ["--build-options", f"-cl-opt-disable -cl-ext=-cl_khr_fp16 {build_options}"]
        if vendor:
            self.env["RIG_VENDOR"] = str(vendor)
            self.launcher += ["sh", "-c", 'LD_PRELOAD="$0 $LD_PRELOAD" exec "$@"', RIGS / "librig_opencl.so"]

    def call(self, *arguments):
        done = super().call(*arguments)
        findings = (self.folder / "grind.log").read_text()
        assert not findings, findings[:2000]
        return done


def make_gpu(api, kind, tmp_path, tmp_path_factory):
    libraries = tmp_path_factory.getbasetemp() / "kernel-libraries"
    libraries.mkdir(exist_ok=True)
    return Gpu(api, kind, tmp_path, libraries)


def kernel_kinds(source):
    """From each kernel's name to the kind that the comment before it gives."""
    return {name: kind for kind, name in re.findall(r"^/\* (.*) \*/\n.*? (\w+)\(\w+ .*\*status", source, re.MULTILINE)}


@functools.cache
def load_nvrtc():
    path = real_nvrtc()
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)
    return ctypes.CDLL(path)


def compile_with_nvrtc(source, architecture):
    """With the real NVRTC, and the driver's options. Returns its log and the PTX."""
    nvrtc, program, size = load_nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    options = [f"-arch={architecture}".encode(), b"--std=c++17", b"--fmad=false", b"-w", b"--ptxas-options=-v"]

    def result(what):
        assert getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size)) == 0
        buffer = ctypes.create_string_buffer(size.value)
        assert getattr(nvrtc, f"nvrtcGet{what}")(program, buffer) == 0
        return buffer.raw

    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None) == 0
    try:
        code = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        log = result("ProgramLog").decode()
        assert code == 0, log[:3000]
        assert result("CUBIN").startswith(b"\x7fELF")
        return log, result("PTX").decode()
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def compile_to_ptx(source, architecture):
    return compile_with_nvrtc(source, architecture)[1]


def compile_to_cubin(source, architecture):
    """Returns how many bytes each kernel spills."""
    log = compile_with_nvrtc(source, architecture)[0]
    spills = dict(re.findall(r"Function properties for (\w+)\n.* (\d+) bytes spill stores", log))
    return {name: int(spills[name]) for name in kernel_kinds(source)}


def spilling_contractions(source, architecture):
    """Compiles the source, which must have some contraction. Returns the bytes spilled by each one that spills."""
    spills = compile_to_cubin(source, architecture)
    contractions = [name for name, kind in kernel_kinds(source).items() if re.search("conv|matmul|attention", kind)]
    assert contractions, set(kernel_kinds(source).values())
    return {name: spills[name] for name in contractions if spills[name]}


def metal_complaints(source):
    """What is wrong with Metal source, as far as can be told without Apple's compiler; "" if nothing is."""
    if not shutil.which("clang"):
        pytest.skip("needs clang")
    if re.search(r"\blong long\b|\d[uU]?LL\b", source):
        return "Metal has no long long"
    for parameters in re.findall(r"^kernel void \w+\((.*)\) \{$", source, re.MULTILINE):
        *slots, group, thread = re.findall(r"\[\[(.*?)\]\]", parameters)
        if slots != [f"buffer({i})" for i in range(min(parameters.count(", ") - 1, 31))]:
            return f"the buffers must be numbered from 0 to at most 30: {parameters}"
        if (group, thread) != ("threadgroup_position_in_grid", "thread_position_in_threadgroup"):
            return f"unknown attributes: {parameters}"
    # Without the generic address space, a pointer that names none cannot point to the device's memory.
    language = "-x clcpp -cl-std=clc++2021 -Xclang -cl-ext=-all,+cl_khr_fp16 -cl-no-stdinc --target=spir64"
    checks = "-fsyntax-only -Wno-unknown-attributes -Werror=c99-extensions -ferror-limit=5"
    words = ["clang", *language.split(), *checks.split(), "-I", ROOT / "tests/rigs/metal", "-"]
    done = subprocess.run(words, input=source, capture_output=True, text=True)
    return done.stderr if done.returncode else ""
