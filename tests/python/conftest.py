import os
import signal
import sys
import threading
from importlib.util import find_spec

import pytest

pytest.register_assert_rewrite("boards", "helpers", "servers", "vta_replay")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or ONNX Runtime reports to its makers, some seconds after it is imported

from helpers import COMMAND, ROOT, Tenon  # noqa: E402

# The Python package is tested with the library that was built with the command.
os.environ["TENON_LIBRARY"] = str(COMMAND.with_name("libtenon.dylib" if sys.platform == "darwin" else "libtenon.so"))

# A background job starts with SIGINT ignored, which the commands that the tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_ignore_collect(collection_path):
    """`make test-pytorch` runs that folder, in an environment that has PyTorch."""
    return True if collection_path == ROOT / "tests/python/pytorch" and not find_spec("torch") else None


def pytest_addoption(parser):
    parser.addoption("--suite-target", default="interp", help="the target for the whole of ONNX's node suite")


def pytest_itemcollected(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if "real_gpu" in item.name or any(isinstance(value, str) and value == "real" for value in values):
        item.add_marker("real_gpu")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """For models that are compiled within this process."""
    os.environ["TENON_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def tenon(tmp_path, tmp_path_factory):
    """The command, run in tmp_path."""
    if not COMMAND.is_file():
        pytest.fail(f"{COMMAND} is missing: run make, or set TENON", pytrace=False)
    return Tenon(tmp_path, tmp_path_factory.mktemp("cache"))


@pytest.fixture
def farm(tmp_path_factory):
    """Starts servers and relays, which are stopped when the test ends."""
    from servers import Farm  # which loads the library

    with Farm(tmp_path_factory.mktemp("farm")) as started:
        yield started


@pytest.fixture(scope="session")
def arm_runner(tmp_path_factory):
    """Gives the words that run an artifact under QEMU."""
    from runners import emulated_runner

    return emulated_runner(tmp_path_factory.mktemp("arm"))


@pytest.fixture
def site(tmp_path_factory, monkeypatch):
    """A web server on loopback, and an empty folder for what is downloaded."""
    from servers import Site

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TEST_DATA_ROOT_PATH", str(tmp_path_factory.mktemp("downloads")))
    with Site() as started:
        yield started
        started.shutdown()


@pytest.fixture
def west(tenon):
    """Puts the stand-in for Zephyr's west in PATH, and gives the image that it flashes."""
    script = tenon.folder / "west"
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{ROOT}/tests/rigs/zephyr/west.py" "$@"\n')
    script.chmod(0o755)
    tenon.env["PATH"] = f"{tenon.folder}:{tenon.env['PATH']}"
    tenon.env |= {"WEST_LOG": str(tenon.folder / "west.log"), "FLASHED": str(tenon.folder / "flashed.elf")}
    return tenon.folder / "flashed.elf"


@pytest.fixture(scope="session")
def shared():
    """The folder of published models and inputs, which is not part of the repository."""
    folder = ROOT.parent / "shared"
    if not (folder / "models").is_dir():
        pytest.skip("needs the published models in ../shared")
    return folder


@pytest.fixture
def ctrl_c():
    """Sends this process SIGINT, from another thread, once a condition holds."""
    from servers import wait_until  # which loads the library

    threads = []

    def send_when(condition):
        def send():
            wait_until(condition, "the moment for Ctrl-C")
            os.kill(os.getpid(), signal.SIGINT)

        threads.append(threading.Thread(target=send))
        threads[-1].start()

    yield send_when
    for thread in threads:
        thread.join()
