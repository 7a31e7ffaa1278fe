"""The installed tree, as a C programmer meets it."""

import re
import shutil
import sys
from pathlib import Path

import onnx
import pytest
from helpers import COMMAND, ROOT, call, dense_layer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks inside ELF files")

EXAMPLES = ROOT / "examples"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it was installed, as a package or an archive would be."""
    folder = tmp_path_factory.mktemp("install")
    call(None, "cmake", "--install", COMMAND.parent, "--prefix", folder / "staged", "--strip")
    return (folder / "staged").rename(folder / "moved")


@pytest.fixture(scope="module")
def libdir(prefix):
    return next(prefix.rglob("libtenon_runtime.so")).parent


def needed_libraries(path):
    return set(re.findall(r"\(NEEDED\).*\[(lib\w+)\.so", call(None, "readelf", "-d", path, env={"LC_ALL": "C"})))


def check_examples(folder, static, **env):
    onnx.save(dense_layer(), folder / "model.onnx")
    env["TENON_CACHE"] = str(folder / "cache")
    assert "kernels" in call(None, folder / "compile_model", folder / "model.onnx", folder / "model.tenon", env=env)
    assert call(None, folder / "run_model", folder / "model.tenon", env=env) == "y: 3 of float32 5 7 0\n"
    for program, library in ("run_model", "libtenon_runtime"), ("compile_model", "libtenon"):
        assert (library in needed_libraries(folder / program)) != static


@pytest.mark.parametrize("static", [False, True])
def test_examples_build_with_cmake(prefix, tmp_path, static):
    call(None, "cmake", "-S", EXAMPLES, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DSTATIC={static}")
    call(None, "cmake", "--build", tmp_path)
    check_examples(tmp_path, static)


@pytest.mark.parametrize("static", [False, True])
def test_examples_build_with_pkg_config(libdir, tmp_path, static):
    for program, package in ("run_model", "tenon-runtime"), ("compile_model", "tenon"):
        query = ["pkg-config", "--cflags", "--libs", *(["--static"] if static else []), package]
        flags = call(None, *query, env={"PKG_CONFIG_PATH": str(libdir / "pkgconfig")}).split()
        if static:
            flags = [f"-l:lib{flag[2:]}.a" if flag.startswith("-ltenon") else flag for flag in flags]
        call(None, "cc", "-std=c99", *STRICT, EXAMPLES / f"{program}.c", *flags, "-o", tmp_path / program)
    check_examples(tmp_path, static, LD_LIBRARY_PATH=str(libdir))


def test_the_command_is_installed(prefix):
    assert call(None, prefix / "bin/tenon", "--version") == call(None, COMMAND, "--version")


def test_the_runtime_is_small_and_needs_only_the_c_library(libdir):
    runtime = libdir / "libtenon_runtime.so"
    assert runtime.stat().st_size < 128_000
    assert {"libc"} <= needed_libraries(runtime) <= {"libc", "libpthread", "libdl"}


@pytest.mark.parametrize(
    ("library", "headers"),
    [
        ("tenon_runtime", ["runtime", "device"]),
        ("tenon", ["runtime", "device", "compiler", "remote", "micro", "tools", "generator", "te"]),
    ],
)
def test_libraries_export_their_headers_and_nothing_else(prefix, libdir, library, headers):
    text = "".join((prefix / f"include/tenon/{header}.h").read_text() for header in headers)
    declared = set(re.findall(r"^TN_API [^(]*\b(tn_\w+)\(", text, re.MULTILINE))
    exported = call(None, "nm", "--dynamic", "--defined-only", "--format=just-symbols", libdir / f"lib{library}.so")
    assert set(exported.split()) == declared


def test_the_tvm_library_exports_its_header_and_the_runtimes(prefix, libdir):
    text = "".join((prefix / f"include/tenon/{name}.h").read_text() for name in ("runtime", "device", "tvm_compat"))
    exported = call(None, "nm", "--dynamic", "--defined-only", "--format=just-symbols", libdir / "libtenon_tvm.so")
    assert set(exported.split()) == set(re.findall(r"^TN_API [^(]*\b(\w+)\(", text, re.MULTILINE))
    assert "-ltenon_tvm" in call(
        None, "pkg-config", "--libs", "tenon-tvm", env={"PKG_CONFIG_PATH": str(libdir / "pkgconfig")}
    )


@pytest.mark.parametrize("language", ["c", "c++"])
@pytest.mark.parametrize("order", [1, -1])
def test_headers_coexist_with_dlpacks_own(prefix, tmp_path, language, order):
    if not Path("/usr/include/dlpack/dlpack.h").exists() or not shutil.which("g++"):
        pytest.skip("needs libdlpack-dev and g++")
    includes = ["#include <tenon/compiler.h>\n", "#include <dlpack/dlpack.h>\n"][::order]
    use = "tn_status give(tn_session *s, DLManagedTensor *t) { return tn_session_set_input(s, 0, &t->dl_tensor, 0); }\n"
    (tmp_path / "source").write_text("".join(includes) + use)
    call(None, "cc", "-x", language, "-fsyntax-only", *STRICT, "-I", prefix / "include", tmp_path / "source")
