"""`tenon compile`, artifacts, the C compiler and the compile cache."""

import platform
import shutil

import numpy as np
import pytest
from helpers import assert_outputs_close, make_model, node, random_floats

X, W = random_floats(4, 16, seed=1), random_floats(16, 8, seed=2)


def dense_model(weights=W, batch=4):
    nodes = [node("MatMul", "input w", "matmul"), node("Relu", "matmul", "y")]
    return make_model(nodes, {"input": (np.float32, [batch, 16])}, ["y"], {"w": weights})


def expected(weights=W):
    return {"y": np.maximum(X @ weights, 0)}


@pytest.fixture
def artifact(tenon):
    tenon.call("compile", tenon.save(dense_model()), "-o", "model.tenon")
    return tenon.folder / "model.tenon"


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def test_an_artifact_needs_no_model_compiler_or_name(tenon):
    model = tenon.save(dense_model(batch="n"))
    report = tenon.json("compile", model, "-o", "renamed.onnx", "--shape", "input=4x16")
    assert report["placement"] == {"cpu": report["kernels"]}
    assert report["kernels"] > 0 and report["arena_bytes"] >= 0 and report["weight_bytes"] >= W.nbytes
    model.unlink()
    shutil.rmtree(tenon.cache)
    got = tenon.run("renamed.onnx", {"input": X.astype(np.float64)}, "--threads", 2, env={"CC": "no-such-compiler"})
    assert_outputs_close(got, expected())


def test_the_interpreter_has_no_artifact(tenon):
    assert "no artifact" in tenon.error("compile", tenon.save(dense_model()), "-o", "m.tenon", "--target", "interp")


def test_const_removes_an_input(tenon):
    np.save(tenon.folder / "x.npy", X)
    tenon.call("compile", tenon.save(dense_model()), "-o", "model.tenon", "--const", "input=x.npy")
    assert tenon.json("inspect", "model.tenon")["inputs"] == []
    assert_outputs_close(tenon.run("model.tenon"), expected())


def test_other_commands_take_an_artifact(tenon, artifact):
    report = tenon.json("inspect", artifact)
    assert report["inputs"] == [{"name": "input", "dtype": "float32", "shape": [4, 16]}]
    assert report["target"] in tenon.call("inspect", artifact).stdout
    assert tenon.json("bench", artifact, "--runs", 2)["runs"] == 2
    assert len(tenon.json("profile", artifact, "--runs", 2)["kernels"]) == report["kernels"]
    assert "already compiled" in tenon.error("verify", artifact)
    assert "already compiled" in tenon.error("compile", artifact, "-o", "again.tenon")


def test_compile_time_options_are_refused_for_an_artifact(tenon, artifact):
    options = "--target interp, -O 0, --shape input=8x16, --const input=x, --outputs y, --dump-code d, --dump-tensors t"
    for flag, value in map(str.split, options.split(",")):
        message = tenon.error("profile", artifact, flag, value, status=2)
        assert f"{flag} cannot be used here" in message


def test_bad_inputs_for_an_artifact(tenon, artifact):
    assert "input 'input' (float32 [4, 16]) has no value" in tenon.refusal(artifact)
    assert "did you mean 'input'?" in tenon.refusal(artifact, {"inptu": X})
    assert "has shape [2, 16], but the model takes float32 [4, 16]" in tenon.refusal(artifact, {"input": X[:2]})


def test_damaged_artifact(tenon, artifact):
    whole = artifact.read_bytes()
    damaged = [whole[:size] for size in (3, 12, 40, len(whole) // 2, len(whole) - 1)] + [whole + b"\0"]
    for at in np.linspace(8, len(whole) - 1, 25, dtype=int):
        damaged.append(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
    for content in damaged:
        artifact.write_bytes(content)
        message = tenon.refusal(artifact, {"input": X})
        assert "model.tenon" in message
        assert "damaged" in message or "truncated" in message


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
def test_artifact_for_features_that_the_machine_lacks(tenon):
    tenon.call("compile", tenon.save(dense_model()), "-o", "model.tenon", "--target", "llvm -mcpu=haswell")
    message = tenon.refusal("model.tenon", {"input": X}, launcher=["qemu-x86_64", "-cpu", "qemu64"])
    assert "avx2" in message


@pytest.mark.parametrize(("path", "reason"), [("model.onnx", "overwrite"), ("gone/m.tenon", "no folder")])
def test_artifact_that_cannot_be_written(tenon, path, reason):
    assert reason in tenon.error("compile", tenon.save(dense_model()), "-o", path)
    assert [file.name for file in tenon.folder.iterdir()] == ["model.onnx"]


def test_missing_c_compiler(tenon):
    model = dense_model()
    assert '"no-such-compiler", which CC names' in tenon.refusal(model, {"input": X}, env={"CC": "no-such-compiler"})
    bare = {"CC": "", "PATH": str(tenon.folder)}
    assert "apt install" in tenon.refusal(model, {"input": X}, env=bare)
    assert_outputs_close(tenon.run(model, {"input": X}, "--target", "interp", env=bare), expected())


@pytest.mark.parametrize("body", ["echo 'no licence' >&2; exit 3", "kill -KILL $$", "exit 0"])
def test_a_broken_c_compiler_keeps_the_old_artifact(tenon, artifact, body):
    before = artifact.read_bytes()
    message = tenon.error("compile", "model.onnx", "-o", artifact, env={"CC": script(tenon.folder / "broken-cc", body)})
    assert "broken-cc" in message
    assert artifact.read_bytes() == before


def test_the_cache_is_by_content(tenon):
    def from_cache(weights, *options, name="model.onnx"):
        report = tenon.json("compile", tenon.save(dense_model(weights), name), "-o", "model.tenon", *options)
        assert_outputs_close(tenon.run("model.tenon", {"input": X}), expected(weights))
        return report["from_cache"]

    assert not from_cache(W, "--no-cache")
    assert not list(tenon.cache.iterdir())
    assert not from_cache(W)
    assert from_cache(W, name="copy.onnx")
    assert not from_cache(W, "--no-cache")
    assert not from_cache(W, "-O0")
    assert not from_cache(-W)
