"""Servers and relays as they are meant to be used: from the command and from Python."""

import hashlib
import multiprocessing
import pickle
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import COMMAND, assert_outputs_close, make_model, node, random_floats, run_onnxruntime
from layers import random_boxes
from opencl import needs_opencl
from servers import PATIENCE, Farm

import tenon as library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tests watch processes through /proc")

TABLE = random_floats(5, 3)
LOOKUP = make_model(
    [node("Gather", "table picks", "rows", name="lookup"), node("Softmax", "rows", "y", name="shares")],
    {"picks": (np.int64, ["n"]), "unused": (np.float32, [2])},
    ["rows", "y"],
    {"table": TABLE},
)
PICKS = {"picks": np.array([4, 0, 2])}
WANT = run_onnxruntime(LOOKUP, PICKS | {"unused": np.zeros(2, np.float32)})


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "lookup.tenon"
    library.compile_to_file(LOOKUP, path)
    return path


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Farm(tmp_path_factory.mktemp("farm")) as farm:
        yield farm.server(key="bench")


def test_every_command_takes_remote(tenon, server):
    assert_outputs_close(tenon.run(LOOKUP, PICKS, *server.flags), WANT)
    given = ["model.onnx", "-i", "in.npz", *server.flags]
    timed = tenon.json("bench", *given, "--runs", 1500, "--threads", 3)
    assert (timed["runs"], timed["threads"], timed["remote"]) == (1500, 3, server.address)
    assert 0 < timed["min_ms"] <= timed["median_ms"]
    kernels = tenon.json("profile", *given, "--runs", 3, "--threads", 1)["kernels"]
    assert "shares" in kernels[-1]["layers"]
    assert all(kernel["launches"] == 1 and kernel["median_ms"] > 0 for kernel in kernels)
    verdict = tenon.json("verify", *given)
    assert (verdict["first_difference"], verdict["target"]) == (None, timed["target"])
    cpu, opencl, *_ = tenon.json("devices", *server.flags)["devices"]
    assert cpu == tenon.json("devices", "cpu")["devices"][0]
    assert "/missing/libOpenCL.so" in opencl["problem"]  # which only the server was told to use


def test_mistakes_are_named(tenon, server, artifact):
    tenon.save(LOOKUP)
    given = ["bench", "model.onnx", "--shape", "picks=2"]
    assert "on the server, " in tenon.error(*given, *server.flags, "--target", "opencl")
    assert "has no interpreter" in tenon.error(*given, *server.flags, "--target", "interp")
    assert "--device picks a GPU" in tenon.refusal(artifact, PICKS, *server.flags, "--device", 0)
    assert "no server has the key 'pi'; this one's is 'bench'" in tenon.error("devices", *server.flags, "--key", "pi")
    assert "add --remote" in tenon.error(*given, "--key", "pi", status=2)
    assert "is HOST:PORT" in tenon.error("devices", "--remote", "board", "--secret-file", server.secret)
    assert "copy the server's file" in tenon.error("devices", "--remote", server.address, "--secret-file", "none")
    assert not (tenon.folder / "none").exists()
    port = server.address.partition(":")[2]
    assert "choose another --port" in tenon.error("relay", "--port", port, "--secret-file", server.secret)
    assert "from 0 to 65535" in tenon.error("serve", "--port", 70000, status=2)
    assert "unknown option '--secret'" in tenon.error("serve", "--secret", "x", status=2)
    assert "--key" in tenon.error("serve", "--relay", server.address, status=2)
    assert "--idle-timeout" in tenon.call("help", "serve").stdout


def test_the_secret_is_made_on_first_use_and_kept_private(tenon, server):
    assert stat.S_IMODE(server.secret.stat().st_mode) == 0o600
    assert len(bytes.fromhex(server.secret.read_text())) == 32
    assert server.secret.read_text().strip() not in server.log.read_text()
    (tenon.folder / "tenon").mkdir()
    (tenon.folder / "tenon/secret").write_text(server.secret.read_text().strip() + "\r\n")
    tenon.call("devices", "--remote", server.address, env={"XDG_CONFIG_HOME": str(tenon.folder)})


def test_a_remote_model_is_like_any_other(server, artifact, tmp_path):
    with server.connect() as remote:
        assert remote.version == library.__version__
        model = remote.load(artifact.read_bytes(), threads=2)
        assert (model.threads, model.inputs) == (2, library.load(artifact).inputs)
        assert_outputs_close(model.run(PICKS), WANT)
        assert model.run({"picks": np.zeros(0, np.int64)})["y"].shape == (0, 3)
        many = np.arange(200_000) % 5
        np.testing.assert_array_equal(model.run({"picks": many})["rows"], TABLE[many])
        with pytest.raises(library.RunError, match="lookup"):
            model.run({"picks": np.array([5])})
        with pytest.raises(library.ArgumentError, match="is bound to a tensor of"):
            model.run(PICKS, out={"rows": np.empty((2, 3), np.float32)})
        with pytest.raises(library.ArgumentError, match="cannot use 5000 threads"):
            remote.load(artifact, threads=5000)
        with pytest.raises(TypeError):
            pickle.dumps(model)
        times = model.time(PICKS, runs=7)
        assert len(times) == 7 and min(times) > 0
        model.save(tmp_path / "copy.tenon")
        assert (tmp_path / "copy.tenon").read_bytes() == artifact.read_bytes()
        assert_outputs_close(remote.compile(LOOKUP).run(PICKS), WANT)
        dense = make_model([node("MatMul", "x w", "y")], {"x": (np.float32, [1, 5])}, ["y"], {"w": TABLE})
        assert remote.compile(dense, dtype="int8", calibration=TABLE.T).layers[0].dtype == "int8"
        for _ in range(70):  # more than a session may hold at once
            remote.load(artifact, threads=1)
    with pytest.raises(library.RemoteError, match="disconnected"):
        model.run(PICKS)


def test_threads_take_turns_and_a_fork_is_refused(server, artifact):
    model = server.connect().load(artifact, threads=1)
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda i: model.run({"picks": np.array([i % 5])})["rows"][0], range(40)))
    np.testing.assert_array_equal(rows, TABLE[np.arange(40) % 5])

    def use():
        with pytest.raises(library.RemoteError, match="forked"):
            model.run(PICKS)

    child = multiprocessing.get_context("fork").Process(target=use)
    child.start()
    child.join(PATIENCE)
    assert child.exitcode == 0
    assert_outputs_close(model.run(PICKS), WANT)


def test_an_artifact_is_uploaded_once_and_again_if_it_is_damaged(farm, artifact):
    server = farm.server(program=[COMMAND.with_name("tenon-server")])
    server.connect().load(artifact)
    (stored,) = server.uploads.iterdir()
    assert stored.name == hashlib.sha256(artifact.read_bytes()).hexdigest() + ".tenon"
    inode = stored.stat().st_ino
    assert_outputs_close(server.connect().load(artifact).run(PICKS), WANT)
    assert stored.stat().st_ino == inode
    stored.write_bytes(artifact.read_bytes()[:-1])
    assert_outputs_close(server.connect().load(artifact).run(PICKS), WANT)
    assert stored.read_bytes() == artifact.read_bytes()


def test_clients_of_a_full_server_wait(farm):
    server = farm.server("--sessions", 1)
    with ThreadPoolExecutor(1) as pool:
        with server.connect():
            with pytest.raises(library.RemoteError, match="gave up waiting"):
                server.connect(wait=0)
            second = pool.submit(server.connect)
        second.result(PATIENCE).close()


def test_a_relay_shares_servers_by_key(tenon, farm, artifact):
    relay = farm.relay()
    assert "no server has dialled in" in tenon.error("devices", *relay.flags, "--key", "pi")
    for key in "pi", "pi", "phone":
        farm.server(relay=relay, key=key)
    for flags in ["--key", "pie"], []:
        assert "the keys are 'pi', 'phone'" in tenon.error("devices", *relay.flags, *flags)

    def client(row):
        with relay.connect("pi") as remote:
            return remote.load(artifact, threads=1).run({"picks": np.array([row])})["rows"][0]

    with ThreadPoolExecutor(5) as pool:
        np.testing.assert_array_equal(list(pool.map(client, [0, 1, 2, 3, 4] * 2)), np.tile(TABLE, (2, 1)))


def test_a_relay_gives_turns_in_order(tenon, farm):
    relay = farm.relay()
    farm.server(relay=relay, key="pi")
    with relay.connect("pi"):
        waiting = []
        for place in 1, 2:
            waiting.append(farm.enter_context(tenon.start("devices", *relay.flags, "--key", "pi")))
            farm.callback(waiting[-1].kill)
            assert f"number {place} in the queue" in waiting[-1].stderr.readline()
        waiting[0].kill()
        assert "number 1 in the queue" in waiting[1].stderr.readline()
    assert waiting[1].wait(PATIENCE) == 0


def test_servers_come_back_after_the_relay_restarts(farm, artifact):
    relay = farm.relay()
    server = farm.server(relay=relay, key="pi")
    model = relay.connect("pi").load(artifact)
    port = relay.address.partition(":")[2]
    relay.process.terminate()
    assert relay.process.wait(PATIENCE) == 0
    with pytest.raises(library.RemoteError, match="connection was lost"):
        model.run(PICKS)
    server.wait_for("trying again")
    relay = farm.relay(port)
    server.wait_for("waiting at the relay", count=2)
    assert_outputs_close(relay.connect("pi").load(artifact).run(PICKS), WANT)


@needs_opencl
def test_a_detector_runs_on_the_servers_opencl_device(tenon, farm):
    nodes = [
        node("Conv", "picture w", "logits"),
        node("Sigmoid", "logits", "map"),
        node("Reshape", "map rows", "scores"),
        node("NonMaxSuppression", "anchors scores max_boxes overlap threshold", "found"),
    ]
    constants = {
        "w": random_floats(2, 3, 3, 3) / 3,
        "rows": np.array([1, 2, 16]),
        "anchors": random_boxes(1, 16),
        "max_boxes": np.array([5]),
        "overlap": np.float32([0.4]),
        "threshold": np.float32([0.6]),
    }
    inputs = {"picture": random_floats(1, 3, 6, 6, seed=1)}
    model = make_model(nodes, inputs, ["scores", "found"], constants)
    want = run_onnxruntime(model, inputs)
    assert len(want["found"]) > 2
    server = farm.server(opencl=True)
    flags = [*server.flags, "--target", "opencl", "--no-fallback"]
    blind = {"TENON_OPENCL_LIBRARY": "/missing/libOpenCL.so"}
    assert_outputs_close(tenon.run(model, inputs, *flags, env=blind), want)
    timed = tenon.json("bench", "model.onnx", *flags, "--runs", 1, env=blind)
    assert timed["device"] == library.Device("opencl").name == server.connect().devices[0].name
    assert timed["target"] == tenon.json("compile", "model.onnx", "--target", "opencl", "-o", "m.tenon")["target"]


@pytest.mark.full
@needs_opencl
def test_a_published_detector_runs_on_the_servers_opencl_device(tenon, farm, shared):
    model = shared / "models/onnx/ultraface_rfb_320.onnx"
    inputs = {"input": random_floats(1, 3, 240, 320)}
    got = tenon.run(model, inputs, *farm.server(opencl=True).flags, "--target", "opencl", timeout=1800)
    assert_outputs_close(got, run_onnxruntime(model, inputs), 1e-4)
