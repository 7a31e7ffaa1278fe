"""`tenon compile -o model.a`, and programs that link the result in."""

import os
import shutil
import sys

import pytest
from helpers import COMMAND, ROOT, call, dense_layer, make_model, node, random_floats
from opencl import needs_opencl
from stand_ins import make_gpu

import tenon as library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="links as Linux does")

EXAMPLES = ROOT / "examples/linked"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I", ROOT / "include", "-I."]
RUNTIME = [COMMAND.with_name("libtenon_runtime.a"), "-pthread", "-ldl", "-lm"]
TVM_RUNTIME = [COMMAND.with_name("libtenon_tvm.a"), *RUNTIME[1:]]


def link_example(tenon, source, target, libraries=("model.a", *RUNTIME)):
    """What it was made from is then removed."""
    tenon.call("compile", tenon.save(dense_layer()), "--target", target, "-o", "model.a")
    compiler = ["cc", "-std=c99"] if source.endswith(".c") else ["c++", "-std=c++11"]
    call(tenon.folder, *compiler, *STRICT, EXAMPLES / source, *libraries, "-Wl,--fatal-warnings", "-o", "app")
    for name in "model.onnx", "model.a", "model.h":
        (tenon.folder / name).unlink()
    return tenon.folder / "app"


@pytest.mark.parametrize("target", ["cpu", pytest.param("opencl", marks=needs_opencl)])
def test_the_c_example_runs_with_nothing_beside_it(tenon, target):
    program = link_example(tenon, "linked.c", target)
    device, result = call("/", program, env={"TENON_CACHE": os.devnull, "TMPDIR": os.devnull}).splitlines()
    assert device.startswith(f"{target}: ")
    assert result == "y: 5 7 0"


@pytest.mark.parametrize("target", [pytest.param("opencl", marks=needs_opencl), "cuda"])
def test_the_cpp_example_keeps_its_tensors_on_the_device(tenon, tmp_path_factory, target):
    env = make_gpu("cuda", "forward", tenon.folder, tmp_path_factory).env if target == "cuda" else tenon.env
    device, *results = call("/", link_example(tenon, "device_tensors.cc", target), env=env).splitlines()
    assert device.startswith(f"{target}: ")
    assert results == ["y: 5 7 0", "y: 10 14 0", "y: 15 21 0"]


@pytest.mark.parametrize("target", [pytest.param("opencl", marks=[needs_opencl, pytest.mark.full]), "cuda"])
def test_the_tvm_example_fills_a_gpu_tensor_from_host_bytes(tenon, tmp_path_factory, target):
    env = make_gpu("cuda", "forward", tenon.folder, tmp_path_factory).env if target == "cuda" else tenon.env
    program = link_example(tenon, "../tvm/deploy.cc", target, ["-u", "model_load", "model.a", *TVM_RUNTIME])
    device_type = {"cuda": 2, "opencl": 4}[target]
    assert call("/", program, target, env=env).endswith(f" of type {device_type}\noutput 0: 5 7 0\n")
    other = "opencl" if target == "cuda" else "cuda"
    assert f"runs on {target}, not on {other}" in call("/", program, other, env=env, status=1)


SYSTEM_LIB = """
#include <stdio.h>
#include <tenon/tvm_compat.h>
#include "first.h"
int main(int argc, char **argv) {
    TVMFunctionHandle function;
    TVMValue lib;
    int code;
    DLTensor old = {.ctx = {kDLGPU, 1}};
    if (argc > 1 && *argv[1]) tn_tvm_set_system_lib(first_load);
    if (TVMFuncGetGlobal("runtime.SystemLib", &function) || TVMFuncCall(function, NULL, NULL, 0, &lib, &code))
        return fputs(TVMGetLastError(), stderr), 1;
    printf("%d %d", code, old.device.device_id);
}
"""


def test_tvms_system_library_is_the_only_model_or_the_chosen_one(tenon):
    for name in "first", "second":
        tenon.call("compile", tenon.save(dense_layer()), "-O0", "-o", f"{name}.a")
    (tenon.folder / "main.c").write_text(SYSTEM_LIB)
    shared = [COMMAND.with_name("libtenon_tvm.so"), f"-Wl,-rpath,{COMMAND.parent}", "-lm"]
    call(tenon.folder, "cc", "-std=c99", *STRICT, "main.c", "first.a", *shared, "-o", "one")
    assert call(tenon.folder, "./one") == "9 1"
    call(tenon.folder, "cc", *STRICT, "main.c", "first.a", "-u", "second_load", "second.a", *TVM_RUNTIME, "-o", "two")
    assert "2 models are linked in" in call(tenon.folder, "./two", status=1)
    assert call(tenon.folder, "./two", "choose") == "9 1"


def test_a_linked_model_says_which_device_it_lacks(tenon):
    message = call("/", link_example(tenon, "linked.c", "metal"), status=1)
    assert 'compiled for "metal' in message
    assert "Metal is not built in" in message


@needs_opencl
@pytest.mark.full
def test_the_examples_build_with_cmake(tenon):
    prefix, folder = tenon.folder / "prefix", tenon.folder
    call(folder, "cmake", "--install", COMMAND.parent, "--prefix", prefix)
    assert not [path for path in prefix.rglob("*") if "rig" in path.name or "with" in path.name]
    call(
        folder, "cmake", "-S", EXAMPLES, "-Bb", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DMODEL={tenon.save(dense_layer())}"
    )
    call(folder, "cmake", "--build", "b", env=tenon.env)
    for program in "linked", "device_tensors":
        assert call(folder, f"b/{program}", env=tenon.env).splitlines()[1] == "y: 5 7 0"


def test_two_models_that_derive_weights_at_load_time_link_together(tenon):
    nodes = [node("Conv", "x w", "y", pads=[1] * 4)]
    model = make_model(nodes, {"x": random_floats(1, 64, 32, 32)}, ["y"], {"w": random_floats(64, 64, 3, 3, seed=1)})
    for name in "first", "second":
        tenon.call("compile", tenon.save(model), "-o", f"{name}.a")
    assert "derive" in call(tenon.folder, "nm", "first.a")
    (tenon.folder / "main.c").write_text("int main(void) { return 0; }")
    call(tenon.folder, "cc", "main.c", "-u", "first_load", "first.a", "-u", "second_load", "second.a", *RUNTIME)


TWO_MODELS = """
#include <stdio.h>
#include "2nd-net.h"
#include "first.h"
static float run(tn_status (*load)(tn_model **, tn_error *)) {
    tn_model *model;
    tn_session *session;
    float x[] = {1, 1};
    DLTensor input = {x, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){1, 2}, NULL, 0};
    if (load(&model, NULL) || tn_session_create(model, 1, &session, NULL) ||
        tn_session_set_input(session, 0, &input, NULL) || tn_session_run(session, NULL))
        return -1;
    float y = *(float *)tn_session_output(session, 0)->data;
    tn_session_free(session);
    tn_model_free(model);
    return y;
}
int main(void) { printf("%g %g %g", run(chosen_load), run(model_2nd_net_load), run(chosen_load)); }
"""


@pytest.mark.parametrize("compiler", ["cc", "clang"])
def test_models_link_together(tenon, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    awkward = tenon.folder / 'a "b" \\n %s é'
    awkward.mkdir()
    env = {"CC": compiler, "TMPDIR": str(awkward)}
    tenon.call("compile", tenon.save(dense_layer()), "-o", "first.a", "--symbol-prefix", "chosen", env=env)
    report = tenon.json("compile", tenon.save(dense_layer(10)), "-o", "2nd-net.a", env=env)
    assert (report["header"], report["symbol_prefix"]) == ("2nd-net.h", "model_2nd_net")
    symbols = call(tenon.folder, "nm", "--extern-only", "--defined-only", "--format=just-symbols", "first.a").split()
    assert "chosen_load" in symbols
    assert not [name for name in symbols if not name.startswith("chosen_") and not name.endswith(".o:")]
    (tenon.folder / "main.c").write_text(TWO_MODELS)
    call(tenon.folder, "cc", *STRICT, "main.c", "first.a", "2nd-net.a", *RUNTIME, "-o", "app")
    assert call(tenon.folder, "./app") == "5 50 5"


def test_a_library_for_another_processor_is_indexed_for_it(tenon):
    if not shutil.which("aarch64-linux-gnu-gcc"):
        pytest.skip("needs gcc-aarch64-linux-gnu")
    library.compile_to_file(dense_layer(), tenon.folder / "m.a", "llvm -mtriple=aarch64-linux-gnu", symbol_prefix="arm")
    call(tenon.folder, "aarch64-linux-gnu-gcc", "-shared", "-u", "arm_load", "m.a", "-o", "m.so")
    assert " T arm_load" in call(tenon.folder, "aarch64-linux-gnu-nm", "-D", "m.so")


def test_a_failure_leaves_both_files_as_they_were(tenon):
    words = ["compile", tenon.save(dense_layer()), "-o", "m.a"]
    tenon.call(*words)
    before = {path: path.read_bytes() for path in tenon.folder.iterdir()}
    assert "the archiver" in tenon.error(*words, "--symbol-prefix", "other", env={"AR": "false"})
    assert "binutils" in tenon.error(*words, env={"AR": "missing-ar"})
    for prefix in "a-b", "1a", "tn_model", "a\n#error":
        assert "symbol prefix" in tenon.error(*words, "--symbol-prefix", prefix)
    assert "has no artifact" in tenon.error(*words, "--target", "interp")
    assert "-o OUT.a" in tenon.error(*words[:-1], "m.tenon", "--symbol-prefix", "m", status=2)
    assert {path: path.read_bytes() for path in tenon.folder.iterdir()} == before

    for text in (tenon.folder / "m.h").read_text() + "int mine;\n", "int mine;\n":
        (tenon.folder / "m.h").write_text(text)
        assert "will not overwrite" in tenon.error(*words)
        assert (tenon.folder / "m.h").read_text() == text


@pytest.mark.parametrize(
    "misuse", ["memset(t, 0, 4)", "memcpy(&d, t, 4)", "d.data = t", "tn_session_set_input(0, 0, t, 0)"]
)
def test_a_device_tensor_cannot_be_used_as_memory(tmp_path, misuse):
    source = (
        f"#include <string.h>\n#include <tenon/device.h>\nDLTensor d;\nvoid f(tn_device_tensor t) {{ {misuse}; }}\n"
    )
    (tmp_path / "main.c").write_text(source)
    assert "tn_device_tensor" in call(tmp_path, "cc", "-w", "-fsyntax-only", "-I", ROOT / "include", "main.c", status=1)
    (tmp_path / "main.c").write_text(source.replace(misuse, "tn_device_tensor_free(t)"))
    call(tmp_path, "cc", "-w", "-fsyntax-only", "-I", ROOT / "include", "main.c")
