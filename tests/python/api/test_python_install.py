"""The Python package as pip delivers it, in a new environment outside the checkout. These need a package index."""

import os
import subprocess
import sys
import zipfile

import onnx
import pytest
from helpers import COMMAND, ROOT, dense_layer

pytestmark = pytest.mark.full

SCRIPT = """
import importlib.metadata, sys
import numpy as np
import tenon

assert tenon.__file__.startswith(sys.prefix)
assert tenon.__version__ == importlib.metadata.version("tenon")
tenon.compile("model.onnx", target="cpu", shapes={"x": (1, 2)}).save("model.tenon")
np.save("x.npy", np.ones((1, 2), np.float32))
print(tenon.load("model.tenon", threads=2).run({"x": np.load("x.npy")})["y"].tolist())
"""


def call(folder, *command):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("TENON", "PYTHON"))}
    env["XDG_CACHE_HOME"] = str(folder / "cache")
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=1800, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_and_run(folder, requirement):
    call(folder, sys.executable, "-m", "venv", "env")
    call(folder, "env/bin/pip", "install", requirement)
    onnx.save(dense_layer(rows="n"), folder / "model.onnx")
    assert call(folder, "env/bin/python", "-c", SCRIPT) == "[[5.0, 7.0, 0.0]]\n"
    assert call(folder, "env/bin/tenon", "--version") == call(folder, COMMAND, "--version")
    for model in "model.onnx", "model.tenon":
        assert call(folder, "env/bin/tenon", "run", model, "-i", "x.npy").endswith("5 7 0\n")


def test_a_wheel_built_without_the_optional_libraries(tmp_path):
    without = "--config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON"
    call(tmp_path, sys.executable, "-m", "pip", "wheel", "--no-deps", without, ROOT)
    (wheel,) = tmp_path.glob("tenon-*-cp310-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = [
            name for name in archive.namelist() if not name.endswith((".py", ".pyi")) and ".dist-info/" not in name
        ]
        (entry_points,) = (archive.read(name) for name in archive.namelist() if name.endswith("entry_points.txt"))
    assert b"[torch_dynamo_backends]\ntenon = tenon.pytorch:backend" in entry_points
    assert sorted(os.path.basename(name).partition(".")[0] for name in names) == ["_native", "libtenon", "py", "tenon"]
    install_and_run(tmp_path, wheel)
    with pytest.raises(AssertionError, match="install the package libzip-dev"):
        call(tmp_path, "env/bin/tenon", "run", "model.tenon", "-i", "x.npy", "-o", "y.npz")


def test_installing_from_a_git_url(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    install_and_run(tmp_path, f"git+{ROOT.as_uri()}")
