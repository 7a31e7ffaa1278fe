"""What goes wrong between a client and a server. The other side must be told why, or clean up, and go on."""

import hashlib
import os
import signal
import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import servers
from helpers import COMMAND, ROOT, Tenon, make_model, node
from servers import PATIENCE, Farm, frame, hello, is_running, numbers, raw_peer, wait_until

import tenon as library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tests watch processes through /proc")

COPY, CRASH, HANG, GET_KILLED, EXIT = ({"x": np.float32([[mode]])} for mode in range(5))
SWAPPING_COMPILER = """#!/bin/sh
case " $* " in *" -shared "*)
    while [ "$1" != -o ]; do shift; done
    exec cc -shared -fPIC -I"$SOURCES/src" "$SOURCES/tests/rigs/faulty_program.c" -o "$2"
esac
exec cc "$@"
"""


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """An artifact of two layers, whose code is tests/rigs/faulty_program.c."""
    folder = tmp_path_factory.mktemp("faulty")
    (folder / "swap-cc").write_text(SWAPPING_COMPILER)
    (folder / "swap-cc").chmod(0o755)
    nodes = [node("Softmax", "x", "t", name="first"), node("LogSoftmax", "t", "y", name="second")]
    onnx.save(make_model(nodes, COPY, ["y"]), folder / "model.onnx")
    env = {"CC": str(folder / "swap-cc"), "SOURCES": str(ROOT)}
    Tenon(folder, folder / "cache").call("compile", "model.onnx", "-O", 0, "-o", "m.tenon", env=env)
    return folder / "m.tenon"


class Route:
    """A server with the key 'k', and the door to it: itself, or a relay."""

    def __init__(self, farm, through_relay, *options):
        relay = farm.relay() if through_relay else None
        self.server = farm.server(*options, relay=relay, key="k")
        self.door = relay or self.server

    def load(self, artifact, **options):
        return self.door.connect("k", **options).load(artifact, threads=1)

    def check_health(self, artifact):
        assert self.load(artifact).run(COPY)["y"] == 0


both_routes = pytest.mark.parametrize("through_relay", [False, True], ids=["direct", "relay"])


@pytest.fixture(scope="module", params=[False, True], ids=["direct", "relay"])
def route(request, tmp_path_factory):
    with Farm(tmp_path_factory.mktemp("farm")) as farm:
        yield Route(farm, request.param)


def test_a_wrong_secret(tenon, farm, route, faulty):
    other = tenon.folder / "other"
    other.write_text("0123456789abcdef" * 4)
    assert "wrong secret" in tenon.error("devices", "--remote", route.door.address, "--secret-file", other)
    route.door.wait_for("wrong secret")
    server = farm.start(COMMAND, "serve", "--relay", route.door.address, "--key", "k", secret=other)
    assert server.process.wait(PATIENCE) == 1
    server.wait_for("error: relay .*: wrong secret")
    other.write_text("short")
    assert "must hold 16 to" in tenon.error("devices", "--remote", route.door.address, "--secret-file", other)
    route.check_health(faulty)


def test_bytes_that_are_not_tls(route, faulty):
    with socket.create_connection(("127.0.0.1", route.door.address.partition(":")[2]), PATIENCE) as plain:
        plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
        while plain.recv(4096):
            pass
    route.door.wait_for("TLS handshake failed")
    route.check_health(faulty)


def test_a_peer_that_is_not_a_server(tenon, route):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        flags = ["--remote", f"127.0.0.1:{listener.getsockname()[1]}", "--secret-file", route.door.secret]
        message = pool.submit(tenon.error, "devices", *flags)
        listener.settimeout(PATIENCE)
        with listener.accept()[0] as caller:
            caller.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert "may not be Tenon" in message.result(PATIENCE)
        with pytest.raises(library.RemoteError, match="timed out"):
            library.connect(flags[1], secret_file=route.door.secret, timeout=1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        flags[1] = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert f"cannot connect to {flags[1]}" in tenon.error("devices", *flags)


GREETINGS = {
    "protocol version 2 was asked for": hello(version=2),
    "a frame of an unknown type": bytes(range(100, 200)),
    "is over the limit of 65536": frame(servers.HELLO, length=65537),
    "not HELLO": frame(servers.RUN),
    "too short": frame(servers.HELLO, numbers(1)),
    "out of range": hello(key=b"k" * 65),
    "not plain text": hello(key=b"\x1b[2J"),
}
REQUESTS = {
    "a frame of an unknown type": frame(99),
    "is over the limit of 4294967296": frame(servers.UPLOAD, length=2**32 + 1),
    "18446744073709551615 bytes is over the limit": frame(servers.RUN, length=-1),
    "not a request": frame(servers.RESULT),
    "a model that is not loaded": frame(servers.RUN, numbers(3, 1, 0)),
    "out of range": frame(servers.UNLOAD, numbers(64)),
    "too short": frame(servers.LOAD, b"../../model.tenon"),
}


def test_bad_frames(route, faulty):
    for cases in GREETINGS, REQUESTS:
        for message, data in cases.items():
            with raw_peer(route.door) as peer:
                if cases is REQUESTS:
                    peer.greet(b"k")
                peer.send(data)
                assert message in peer.last_words()
    route.check_health(faulty)


def test_the_protocol_by_hand(route, faulty):
    data = faulty.read_bytes()
    with raw_peer(route.door) as peer:

        def ask(kind, body):
            peer.send(frame(kind, body))
            return peer.receive()

        peer.greet(b"k")
        assert ask(servers.LOAD, bytes(32) + numbers(1, -1, 0)) == (servers.MISSING, b"")
        assert ask(servers.UPLOAD, b"junk") == ask(servers.UPLOAD, data) == (servers.DONE, b"")
        kind, body = ask(servers.LOAD, hashlib.sha256(b"junk").digest() + numbers(1, -1, 1))
        assert kind == servers.FAILED and b"not a Tenon artifact" in body
        loaded = ask(servers.LOAD, hashlib.sha256(data).digest() + numbers(1, -1, 1))
        assert loaded == (servers.LOADED, numbers(0, 1, 3) + b"cpu")
        kind, body = ask(servers.RUN, numbers(0, 1, 0, 1, 1, 1) + struct.pack("<f", 0.5))
        assert (kind, body[8:]) == (servers.RESULT, numbers(0, 1, 1) + struct.pack("<f", 0.5))
        peer.send(frame(servers.RUN, numbers(0, 1, 0, 1, 1, 2**40) + bytes(4)))
        assert "larger than its frame" in peer.last_words()


def test_the_store_keeps_to_its_limit(farm):
    server = farm.server("--store-mb", 1)
    with raw_peer(server) as peer:
        peer.greet()
        for fill in b"a", b"b":
            peer.send(frame(servers.UPLOAD, fill * 600_000))
            assert peer.receive()[0] == servers.DONE
        peer.send(frame(servers.UPLOAD, bytes(2**20 + 1)))
        kind, body = peer.receive()
    assert kind == servers.FAILED and b"--store-mb" in body
    assert [path.read_bytes()[:1] for path in server.uploads.iterdir()] == [b"b"]


def test_a_client_dies_in_an_upload(route, faulty):
    with raw_peer(route.door) as peer:
        peer.greet(b"k")
        peer.send(frame(servers.UPLOAD, bytes(300_000), length=10**6))
        (partial,) = wait_until(lambda: list(route.server.uploads.glob("partial-*")), "the upload to begin")
    wait_until(lambda: not partial.exists(), "the upload to be removed")
    assert not is_running(partial.name.partition("-")[2])
    route.check_health(faulty)


def test_stalled_clients_hold_nobody_up(route, faulty):
    with socket.create_connection(("127.0.0.1", route.door.address.partition(":")[2])), raw_peer(route.door) as peer:
        peer.send(hello(key=b"k")[:20])
        route.check_health(faulty)


def test_stalled_clients_are_dropped(farm):
    """The limit is short, so on a busy machine it may strike at an earlier point than the one that is aimed at."""
    server = farm.server("--idle-timeout", 1)
    with (
        socket.create_connection(("127.0.0.1", server.address.partition(":")[2]), PATIENCE) as silent,
        raw_peer(server) as idle,
        raw_peer(server) as halting,
    ):
        idle.send(hello())
        halting.send(hello() + frame(servers.UPLOAD, bytes(10), length=1000))
        assert silent.recv(1) == b""
        server.wait_for("timed out|idle for 1 s", count=3)
    assert not list(server.uploads.iterdir())
    assert server.process.poll() is None


def test_an_idle_client_is_told_why_at_its_next_call(farm, faulty):
    route = Route(farm, True, "--idle-timeout", 1)
    with pytest.raises(library.RemoteError, match=r"idle for 1 s.*--idle-timeout|timed out: nothing came for 1 s"):
        model = route.load(faulty)
        route.server.wait_for("waiting at the relay", count=2)
        model.run(COPY)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [(CRASH, "crashed with SIGSEGV"), (GET_KILLED, "ran out of memory"), (EXIT, "exited with status 7")],
    ids=["crash", "kill", "exit"],
)
def test_a_kernel_that_dies_is_named(tenon, route, faulty, inputs, cause):
    message = tenon.refusal(faulty, inputs, *route.door.flags, "--key", "k")
    assert "layer 'second'" in message and cause in message
    route.check_health(faulty)


def test_later_calls_repeat_why_the_session_ended(route, faulty):
    model = route.load(faulty)
    for inputs in CRASH, COPY:
        with pytest.raises(library.RemoteError, match=r"layer 'second'.*SIGSEGV"):
            model.run(inputs)


def test_a_kernel_that_never_ends(farm, faulty):
    route = Route(farm, False, "--timeout", 3)
    with pytest.raises(library.RemoteError, match=r"layer 'second'.*timed out after 3 s.*--timeout"):
        route.load(faulty).run(HANG)
    assert not is_running(route.server.wait_for(r"process (\d+) hangs"))
    route.check_health(faulty)


def test_a_client_dies_in_a_run(tenon, farm, faulty):
    route = Route(farm, True)
    np.savez(tenon.folder / "in.npz", **HANG)
    with tenon.start("run", faulty, "-i", "in.npz", *route.door.flags, "--key", "k") as client:
        try:
            worker = route.server.wait_for(r"process (\d+) hangs")
        finally:
            client.kill()
    wait_until(lambda: not is_running(worker), "the worker to go")
    route.check_health(faulty)


@both_routes
@pytest.mark.parametrize("victim", ["server", "keeper"])
def test_a_server_is_killed_in_a_run(farm, faulty, through_relay, victim):
    route = Route(farm, through_relay)
    pool = ThreadPoolExecutor(1)
    result = pool.submit(route.load(faulty).run, HANG)
    pool.shutdown(wait=False)
    worker = route.server.wait_for(r"process (\d+) hangs")
    with open(f"/proc/{worker}/stat") as status:
        keeper = int(status.read().rpartition(")")[2].split()[1])
    os.kill(route.server.process.pid if victim == "server" else keeper, signal.SIGKILL)
    cause = "layer 'second'.*the server was stopped" if victim == "server" else "connection was lost"
    with pytest.raises(library.RemoteError, match=cause):
        result.result(PATIENCE)
    wait_until(lambda: not is_running(worker) and not is_running(keeper), "the session's processes to go")
    if victim == "keeper":
        route.check_health(faulty)
