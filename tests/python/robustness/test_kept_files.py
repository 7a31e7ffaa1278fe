"""No output replaces a file that was read or that is the user's, and no cache shows weights to other users."""

import os
import re
import shutil
import stat
import struct
import subprocess
import sys

import numpy as np
import onnx
import pytest
from helpers import ROOT, assert_outputs_close, make_model, node, random_floats
from mxnet_files import make_symbol, write_model
from PIL import Image

import tenon as library
from tenon.tvm import _files, relay

X, W = random_floats(1, 32, seed=1), random_floats(32, 32, seed=2)
INTERP = "--target", "interp"


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def external(tenon):
    """A model of two layers, whose weights are in the files w and v."""
    nodes = [node("MatMul", "x w", "t"), node("MatMul", "t v", "y")]
    model = make_model(nodes, {"x": X}, ["y"], {"w": W, "v": W.T})
    onnx.save(model, tenon.folder / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    np.save(tenon.folder / "x.npy", X)
    return tenon.folder / "m.onnx"


def assert_refused(tenon, *words):
    before = snapshot(tenon.folder)
    assert "will not overwrite" in tenon.error(*words)
    assert snapshot(tenon.folder) == before


@pytest.mark.parametrize(
    "words",
    [
        "run -i x.npy -o v",
        "run -i x.npy -o soft",
        "run -i x.npy -o hard",
        "run -i x.npy --outputs t -o v",
        "profile --trace v",
        "profile --dump-tensors v",
        "compile -o v",
        "compile -o soft.a",
        "tune -o v",
        "compile --const x=x.npy -o x.npy",
    ],
)
def test_external_weights_and_inputs(tenon, external, words):
    for name in "soft", "soft.a":
        (tenon.folder / name).symlink_to("v")
    (tenon.folder / "hard").hardlink_to(tenon.folder / "v")
    command, *options = words.split()
    assert_refused(tenon, command, external, *options)


def test_the_params_beside_an_mxnet_model(tenon):
    model = write_model(tenon.folder, make_symbol(("y", "broadcast_mul", "data w", {})), {"arg:w": np.float32([2])})
    np.save(tenon.folder / "x.npy", np.float32([3]))
    assert_refused(tenon, "run", model, "-i", "x.npy", "-o", "model-0000.params")


def test_a_vta_config_a_calibration_picture_and_an_artifact(tenon):
    sizes = {"INP_WIDTH": 3, "WGT_WIDTH": 3, "ACC_WIDTH": 5, "BATCH": 0, "BLOCK": 4}
    sizes |= {"UOP_BUFF_SIZE": 15, "INP_BUFF_SIZE": 15, "WGT_BUFF_SIZE": 18, "ACC_BUFF_SIZE": 17}
    (tenon.folder / "vta.json").write_text(str({f"LOG_{key}": n for key, n in sizes.items()}).replace("'", '"'))
    (tenon.folder / "photos").mkdir()
    Image.new("RGB", (4, 4), "red").save(tenon.folder / "photos/a.png")
    model = tenon.save(make_model([node("Relu", "x", "y")], {"x": (np.float32, [1, 3, 4, 4])}, ["y"]))
    assert_refused(tenon, "profile", model, "--target", "vta -config=vta.json", "--trace", "vta.json")
    assert_refused(tenon, "compile", model, "--dtype", "int8", "--calibration", "photos", "-o", "photos/a.png")
    tenon.call("compile", model, "-O", 0, "-o", "m.tenon")
    assert_refused(tenon, "run", "m.tenon", "-i", "photos/a.png", "-o", "m.tenon")


def test_two_outputs_under_two_names_of_one_file(tenon, external):
    assert "are the same file" in tenon.error("profile", external, *INTERP, "--trace", "a", "--dump-tensors", "./a")
    assert not (tenon.folder / "a").exists()


@pytest.mark.parametrize("name", ["m.onnx", "w"])
def test_python_spares_the_models_files(tenon, external, name):
    before = snapshot(tenon.folder)
    with pytest.raises(library.ArgumentError, match="will not overwrite"):
        library.compile_to_file(external, tenon.folder / name)
    built = library.compile(external, optimize=False)
    with pytest.raises(library.ArgumentError, match="will not overwrite"):
        built.save(tenon.folder / name)
    assert snapshot(tenon.folder) == before
    for _ in range(2):
        built.save(tenon.folder / "m.tenon")


def test_tvms_export_library_spares_them_too(tenon, external):
    module, params = relay.frontend.from_onnx(str(external))
    built = relay.build(module, "llvm", params=params)
    before = snapshot(tenon.folder)
    with pytest.raises(library.ArgumentError, match="will not overwrite"):
        built.export_library(tenon.folder / "w")
    assert snapshot(tenon.folder) == before


def test_python_spares_a_file_of_samples(tenon, external):
    samples = tenon.folder / "x.npy"
    with pytest.raises(library.ArgumentError, match="will not overwrite"):
        library.compile_to_file(external, samples, dtype="int8", calibration=samples)
    np.testing.assert_array_equal(np.load(samples), X)


@pytest.mark.parametrize("target", ["cpu", "vta"])
def test_a_dump_replaces_only_an_earlier_dump(tenon, target):
    def words(weights):
        nodes = [node("MatMulInteger", "x w", "y")]
        tenon.save(make_model(nodes, {"x": (np.int8, [1, len(weights)])}, ["y"], {"w": weights}))
        return "compile", "model.onnx", "-o", "m.tenon", "--target", target, "--dump-code", "."

    tenon.call(*words(np.ones((16, 16), np.int8)))
    (dumped,) = tenon.folder.glob("vta-*.bin" if target == "vta" else "host.c")
    first = dumped.read_bytes()
    tenon.call(*words(np.ones((64, 32), np.int8)))
    assert dumped.read_bytes() != first
    dumped.write_bytes(edited := dumped.read_bytes() + b"mine")
    assert f'will not overwrite "./{dumped.name}"' in tenon.error(*words(np.ones((16, 16), np.int8)))
    assert dumped.read_bytes() == edited


def test_a_dump_spares_a_file_that_was_there_first(tenon, external):
    (tenon.folder / "host.c").write_text("mine")
    assert "will not overwrite" in tenon.error("compile", external, "-o", "m.tenon", "--dump-code", ".")
    assert (tenon.folder / "host.c").read_text() == "mine"


def write_by_command(tenon, path):
    tenon.call("run", "m.onnx", *INTERP, "-i", "x.npy", "-o", path)


def write_by_python(tenon, path):
    with _files.replacing(path) as file:
        file.write(b"new")


@pytest.mark.parametrize("write", [write_by_command, write_by_python])
def test_a_replaced_file_keeps_its_permissions_and_its_links(tenon, external, usual_umask, write):
    path, link = tenon.folder / "out", tenon.folder / "link"
    write(tenon, path)
    assert mode(path) == 0o644
    path.write_text("old")
    path.chmod(0o640)
    owners = (1, 2) if os.geteuid() == 0 else (os.geteuid(), path.stat().st_gid)
    os.chown(path, *owners)
    link.symlink_to("out")
    write(tenon, link)
    assert link.is_symlink() and path.read_bytes() != b"old"
    assert (mode(path), path.stat().st_uid, path.stat().st_gid) == (0o640, *owners)


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's form of access control lists")
@pytest.mark.parametrize("write", [write_by_command, write_by_python])
def test_a_replaced_file_keeps_its_access_control_list(tenon, external, write):
    owner, user, group, mask, others, nobody = 1, 2, 4, 16, 32, 2**32 - 1
    entries = [(owner, 6, nobody), (user, 4, 1), (group, 0, nobody), (mask, 4, nobody), (others, 0, nobody)]
    rights = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    path = tenon.folder / "out"
    path.write_text("old")
    try:
        os.setxattr(path, "system.posix_acl_access", rights)
    except OSError:
        pytest.skip("the disk has no access control lists")
    write(tenon, path)
    assert os.getxattr(path, "system.posix_acl_access") == rights


@pytest.mark.skipif(sys.platform != "linux", reason="preloads a library into the command")
def test_an_output_is_synced_and_a_cache_entry_is_not(tenon, external, tmp_path_factory):
    rig = tmp_path_factory.mktemp("rig") / "sync_log.so"
    subprocess.run(["cc", "-shared", "-fPIC", ROOT / "tests/rigs/sync_log.c", "-o", rig, "-ldl"], check=True)
    log = tenon.call("compile", external, "-O", 0, "-o", "m.tenon", env={"LD_PRELOAD": str(rig)}).stderr
    folder = re.escape(str(tenon.folder))
    assert re.search(rf"fsync ({folder}/\.tenon-unfinished-\S+)\nrename \1 {folder}/m\.tenon\nfsync {folder}\n", log)
    assert log.count("fsync ") == 2 and str(tenon.cache) in log


def test_python_syncs_the_file_and_then_the_folder(tmp_path, monkeypatch):
    path, calls = tmp_path / "out", []
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append((os.fstat(fd).st_ino, path.exists())))
    write_by_python(None, path)
    assert calls == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_cache_entries_are_private_and_outputs_are_not(tenon, external, usual_umask):
    tenon.cache.chmod(0o755)
    (tenon.cache / "notes.txt").write_text("mine")
    (tenon.cache / f"{'0' * 64}.tenon").write_text("from an earlier release")
    for name, from_cache in ("a.tenon", False), ("b.tenon", True):
        words = "compile", external, "-O", 0, "--dtype", "int8", "--calibration", "x.npy", "-o", name
        assert tenon.json(*words)["from_cache"] == from_cache
        assert mode(tenon.folder / name) == 0o644
    modes = {path.name: mode(path) for path in tenon.cache.iterdir()}
    assert modes.pop("notes.txt") == 0o644
    assert len(modes) >= 2 and set(modes.values()) == {0o600}


def test_uploads_are_private(farm, usual_umask):
    server = farm.server()
    with server.connect() as remote:
        remote.compile(make_model([node("MatMul", "x w", "y")], {"x": X}, ["y"], {"w": W}), optimize=False)
    assert [mode(path) for path in (server.uploads, *server.uploads.iterdir())] == [0o700, 0o600]


def test_cached_downloads_are_private(site, tmp_path, usual_umask):
    url = site.publish("/weights", b"secret")
    for _ in range(2):
        path = tmp_path / _files.download_testdata(url, "weights")
        assert mode(path) == 0o600
        path.chmod(0o644)
    _files.download(url, tmp_path / "mine")
    assert mode(tmp_path / "mine") == 0o644


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def move_to_hub(folder, subfolder, shared):
    """The blobs that are named in `shared` are links into the store that all repositories share."""
    repository = folder / "hub/models--a--b"
    snapshot = repository / "snapshots/0123" / subfolder
    for number, name in enumerate(["m.onnx", "w", "v"]):
        blob = repository / f"blobs/{number}"
        stored = folder / f"hub/blobs/{number:02}/{number:064}" if name in shared else blob
        stored.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / name, stored)
        if stored != blob:
            link(blob, stored)
        link(snapshot / name, blob)
    return snapshot / "m.onnx"


@pytest.mark.parametrize("subfolder", ["", "onnx/fp32"])
@pytest.mark.parametrize("shared", [[], ["w"], ["m.onnx"], ["m.onnx", "w", "v"]])
def test_a_model_in_hugging_faces_cache(tenon, external, subfolder, shared):
    model = move_to_hub(tenon.folder, subfolder, shared)
    link(tenon.folder / "alone/m.onnx", model)
    for name in "m.onnx", "w", "v":
        link(tenon.folder / "all" / name, model.with_name(name))
    for path in model, "alone/m.onnx", "all/m.onnx":
        assert_outputs_close(tenon.run(path, {"x": X}, *INTERP), {"y": X @ W @ W.T})
    assert_refused(tenon, "run", model, "-i", "x.npy", "-o", model.with_name("w"))


@pytest.mark.parametrize(
    ("start", "target"),
    [
        ("snapshots/0123/w", "secret"),
        ("snapshots/0123/w", "hub/blobs/ff/secret"),
        ("snapshots/0123/w", "hub/models--c--d/blobs/secret"),
        ("blobs/1", "secret"),
        ("blobs/1", "hub/token"),
        ("blobs/1", "hub/models--c--d/blobs/secret"),
    ],
)
def test_a_model_in_that_cache_reads_only_its_own_blobs(tenon, external, start, target):
    model = move_to_hub(tenon.folder, "", ["m.onnx", "w", "v"])
    (tenon.folder / target).parent.mkdir(parents=True, exist_ok=True)
    (tenon.folder / target).write_bytes(W.tobytes())
    link(tenon.folder / "hub/models--a--b" / start, tenon.folder / target)
    assert "outside the model's folder" in tenon.refusal(model, {"x": X}, *INTERP)
