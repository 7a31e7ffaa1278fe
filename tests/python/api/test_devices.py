"""Devices as the command and Python show them, on whichever OpenCL device comes first."""

import gc
import multiprocessing
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import make_model, node, random_floats
from opencl import needs_opencl

import tenon as library

WEIGHTS = np.array([1, -2, 3], np.float32)


def scaling(dtype=np.float32, rows="n"):
    """y = x * WEIGHTS"""
    return make_model([node("Mul", "x w", "y")], {"x": (dtype, [rows, 3])}, ["y"], {"w": WEIGHTS.astype(dtype)})


@pytest.fixture
def no_platforms(tmp_path):
    """An environment in which OpenCL's loader finds no vendor."""
    (tmp_path / "vendors").mkdir()
    return {"OCL_ICD_VENDORS": str(tmp_path / "vendors"), "OCL_ICD_FILENAMES": ""}


@pytest.fixture(scope="module")
def model():
    return library.compile(scaling(), "opencl")


@needs_opencl
@pytest.mark.skipif(sys.platform != "linux", reason="hides devices from Linux's loader")
def test_the_reasons_for_having_no_device_are_told_apart(tenon, no_platforms):
    def first(api, **env):
        return tenon.json("devices", api, env=env)["devices"][0]

    found = first("opencl")
    assert (found["status"], found["index"], found["name"]) == ("available", 0, library.Device("opencl").name)
    assert found["largest_group"] >= 64
    assert first("opencl", **no_platforms)["status"] == "no device"
    missing = first("opencl", TENON_OPENCL_LIBRARY="/missing/libOpenCL.so")
    assert missing["status"] == "no driver library"
    assert "/missing/libOpenCL.so" in missing["problem"]
    assert "has no cl" in first("opencl", TENON_OPENCL_LIBRARY="libm.so.6")["problem"]
    assert first("metal")["status"] == library.availability("metal") == "not built in"
    listed = [line.split()[0] for line in tenon.call("devices").stdout.splitlines()]
    assert list(dict.fromkeys(listed)) == ["cpu", "opencl", "cuda", "metal", "vta"]
    assert "there are cpu, opencl, cuda, metal" in tenon.error("devices", "vulkan", status=2)


@needs_opencl
def test_an_artifact_without_its_device_can_be_inspected_and_says_what_it_needs(tenon, no_platforms):
    report = tenon.json("compile", tenon.save(scaling(rows=2)), "--target", "opencl -device=mali", "-o", "m.tenon")
    assert report["placement"] == {"opencl": 1}
    assert tenon.json("inspect", "m.tenon", env=no_platforms)["placement"] == {"opencl": 1}
    message = tenon.error("bench", "m.tenon", env=no_platforms)
    assert f'compiled for "{report["target"]}", but OpenCL finds no device' in message
    assert "there is no opencl device 99" in tenon.error("bench", "m.tenon", "--device", 99)
    assert tenon.json("bench", "m.tenon", "--device", 0, "--runs", 1)["device"] == library.Device("opencl").name
    (kernel,) = tenon.json("profile", "m.tenon", "--runs", 1)["kernels"]
    assert (kernel["device"], kernel["launches"]) == ("opencl", 1)


def test_device_is_refused_for_the_cpu(tenon):
    path = tenon.save(scaling(rows=2))
    assert 'compiled for "cpu' in tenon.error("bench", path, "--device", 0)
    assert "`tenon devices`" in tenon.error("bench", path, "--device", "-1", status=2)
    with pytest.raises(library.ArgumentError, match="compiled for 'interp'"):
        library.compile(path, "interp", device=0)


def test_a_fallback_is_reported_each_time_and_can_be_forbidden(tenon):
    words = ["compile", tenon.save(scaling(np.float64)), "--target", "metal", "-o", "m.tenon"]
    for _ in "compiled", "from the cache":
        warning = tenon.call(*words).stderr
        assert warning.startswith("tenon: warning: ")
        assert "runs on the CPU" in warning
        assert "float64" in warning
    report = tenon.json(*words)
    assert (report["placement"], report["from_cache"]) == ({"cpu": 1}, True)
    assert "float64" in tenon.error(*words, "--no-fallback")
    with pytest.raises(library.UnsupportedError, match="float64"):
        library.compile_to_file(scaling(np.float64), tenon.folder / "p.tenon", "metal", fallback=False)


def test_the_host_may_be_another_processor(tenon):
    if not shutil.which("aarch64-linux-gnu-gcc"):
        pytest.skip("needs gcc-aarch64-linux-gnu")
    words = ["compile", tenon.save(scaling()), "-o", "m.tenon", "--target", "opencl -device=mali"]
    tenon.call(*words)
    report = tenon.json(*words, "--target-host", "llvm -mtriple=aarch64-linux-gnu")
    assert (report["target"], report["from_cache"]) == ("opencl -device=mali -mcpu=armv8-a", False)
    assert tenon.json("inspect", "m.tenon")["target"] == report["target"]
    assert "a host is a CPU" in tenon.error(*words, "--target-host", "cuda")


@needs_opencl
def test_built_programs_are_cached_and_a_damaged_one_is_built_again(tenon):
    def run():
        outputs = tenon.run(scaling(), {"x": x}, "--target", "opencl", env={"POCL_KERNEL_CACHE": "0"})
        np.testing.assert_array_equal(outputs["y"], x * WEIGHTS)
        (entry,) = tenon.cache.glob("*.program")
        return entry, entry.stat().st_ino

    x = random_floats(2, 3)
    entry, first = run()
    assert run() == (entry, first)
    entry.write_bytes(entry.read_bytes()[:-20])
    assert run()[1] != first


@needs_opencl
def test_device_tensors_pass_from_one_run_to_the_next(model):
    device = model.device
    assert device == library.Device("opencl") == library.devices()[0]
    assert (model.placement, model.fallbacks) == ({"opencl": 1}, {})
    x = random_floats(5, 3)
    first, second = device.tensor(x), device.zeros((5, 3))
    np.testing.assert_array_equal(second.read(), np.zeros_like(x), strict=True)
    device.synchronize()
    assert model.run({"x": first}, out={"y": second})["y"] is second
    model.run({"x": second}, out={"y": first})
    np.testing.assert_array_equal(first.read(), x * WEIGHTS * WEIGHTS)
    np.testing.assert_array_equal(model.run({"x": second})["y"], x * WEIGHTS * WEIGHTS)
    del first, second
    gc.collect()
    np.testing.assert_array_equal(model.run({"x": x[:2]})["y"], x[:2] * WEIGHTS)
    assert model.run({"x": device.zeros((0, 3))})["y"].shape == (0, 3)


@needs_opencl
def test_a_device_tensor_is_not_taken_for_anything_else(model):
    tensor = model.device.zeros((2, 3))
    refusals = {
        "is not in the host's memory": lambda: np.asarray(tensor),
        r"cannot write float64\[2, 3\]": lambda: tensor.write(np.zeros((2, 3))),
        r"cannot write float32\[3, 2\]": lambda: tensor.write(np.zeros((3, 2), np.float32)),
        "negative size": lambda: model.device.zeros((-1,)),
        "real numbers or bool": lambda: model.device.zeros((1,), np.complex64),
        "input 'x' overlaps output 'y'": lambda: model.run({"x": tensor}, out={"y": tensor}),
        "input 'x' must be float32": lambda: model.run({"x": model.device.zeros((2, 3), np.int32)}),
        r"has the shape \[2, 3\] for these": lambda: model.run({"x": tensor}, out={"y": model.device.zeros((4, 3))}),
        "input 'x' was given a tensor on opencl device 0 .* runs on the CPU": lambda: library.compile(
            scaling(), "interp"
        ).run({"x": tensor}),
        'compiled for "cuda .*cannot run on opencl': lambda: library.compile(scaling(), "cuda", device=model.device),
    }
    for message, call in refusals.items():
        with pytest.raises(library.ArgumentError, match=message):
            call()
    with pytest.raises(TypeError):
        memoryview(tensor)
    with pytest.raises(library.Error, match="cannot allocate"):
        model.device.zeros((2**25, 2**25))


@needs_opencl
def test_threads_share_a_model_on_a_device(model):
    def is_right(seed):
        x = random_floats(1 + seed % 7, 3, seed=seed)
        return np.array_equal(model.run({"x": model.device.tensor(x) if seed % 2 else x})["y"], x * WEIGHTS)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))


@needs_opencl
def test_models_and_tensors_can_be_pickled(model):
    x = random_floats(2, 3)
    copy, tensor = pickle.loads(pickle.dumps((model, model.device.tensor(x))))
    np.testing.assert_array_equal(copy.run({"x": tensor})["y"], x * WEIGHTS)


@needs_opencl
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_and_does_not_hang(model):
    tensors = [model.device.zeros((2, 3))]

    def child():
        for call in lambda: model.run({"x": tensors[0]}), tensors[0].read, lambda: library.Device("opencl"):
            with pytest.raises(library.UnsupportedError, match="was forked"):
                call()
        tensors.clear()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
