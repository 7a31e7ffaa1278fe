"""Servers and relays for tests, on loopback; and a peer that speaks the protocol by hand, through OpenSSL's command."""

import hashlib
import os
import re
import select
import shutil
import struct
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from helpers import COMMAND

import tenon as library

PATIENCE = 240  # seconds, which only a test that fails uses up
HELLO, CLOSE, WAIT, WELCOME, FAILED, DONE, LOAD, MISSING, UPLOAD, LOADED, RUN, RESULT, UNLOAD = range(1, 14)


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Service:
    def __init__(self, words, folder, secret, env):
        folder.mkdir()
        self.secret, self.uploads, self.log = secret, folder / "cache/uploads", folder / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*map(str, words), "--secret-file", secret],
                env=os.environ | {"TENON_CACHE": str(folder / "cache")} | env,
                cwd=folder,
                stdout=log,
                stderr=log,
            )

    def wait_for(self, pattern, count=1):
        """What the pattern finds in the log for the count-th time."""

        def found():
            is_alive = self.process.poll() is None
            matches = re.findall(pattern, self.log.read_text())
            assert is_alive or len(matches) >= count, self.log.read_text()
            return matches[count - 1 :]

        return wait_until(found, f"{pattern!r} in {self.log}")[0]

    @property
    def address(self):
        return self.wait_for(r"listening on (127\.0\.0\.1:\d+)\n")

    @property
    def flags(self):
        return ["--remote", self.address, "--secret-file", self.secret]

    def connect(self, key=None, **options):
        return library.connect(self.address, key, secret_file=self.secret, **({"timeout": PATIENCE} | options))

    def stop(self):
        self.process.kill()
        self.process.wait()


class Farm(ExitStack):
    """Starts services that share a secret, and stops them at its end."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.secret, self.count = folder, folder / "secret", 0

    def start(self, *words, secret=None, env=None):
        self.count += 1
        service = Service(words, self.folder / f"service-{self.count}", secret or self.secret, env or {})
        self.callback(service.stop)
        return service

    def relay(self, port=0):
        relay = self.start(COMMAND, "relay", "--port", port)
        assert relay.address
        return relay

    def server(self, *options, relay=None, key=None, program=(COMMAND, "serve"), opencl=False):
        """Looking for OpenCL devices takes time, so the library is hidden unless it is wanted."""
        place = ["--relay", relay.address] if relay else ["--port", 0]
        env = {} if opencl else {"TENON_OPENCL_LIBRARY": "/missing/libOpenCL.so"}
        server = self.start(*program, *place, *(["--key", key] if key else []), *options, env=env)
        server.wait_for("waiting at the relay|listening on")
        return server


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        content, length = self.server.pages.get(self.path, (b"", 0))
        self.send_response(200 if content else 404)
        self.send_header("Content-Length", length)
        self.end_headers()
        self.wfile.write(content)


class Site(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Page)
        self.pages, self.requests = {}, []
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()

    def publish(self, path, content, length=None):
        """Gives its URL. With no content it is not found, and with too great a length it breaks off."""
        self.pages[path] = content, length or len(content)
        return f"http://127.0.0.1:{self.server_port}{path}"


def numbers(*values):
    return struct.pack(f"<{len(values)}q", *values)


def frame(kind, body=b"", length=None):
    return numbers(kind, len(body) if length is None else length) + body


def hello(version=1, role=1, key=b""):
    return frame(HELLO, numbers(version, role, len(key)) + key)


class Peer:
    def __init__(self, process):
        self.process = process

    def send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def read(self, size):
        data = b""
        while len(data) < size:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "nothing came"
            piece = os.read(self.process.stdout.fileno(), size - len(data))
            assert piece, "the connection ended"
            data += piece
        return data

    def receive(self):
        """The next frame that is not a heartbeat."""
        while True:
            kind, length = struct.unpack("<2q", self.read(16))
            body = self.read(length)
            if kind != WAIT:
                return kind, body

    def greet(self, key=b""):
        self.send(hello(key=key))
        assert self.receive()[0] == WELCOME

    def last_words(self):
        kind, body = self.receive()
        assert kind == CLOSE
        return body[24:].decode()


@contextmanager
def raw_peer(service):
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    key = hashlib.sha256(service.secret.read_bytes().rstrip()).hexdigest()
    words = ["openssl", "s_client", "-connect", service.address, "-quiet", "-psk", key, "-psk_identity", "tenon"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield Peer(process)
        finally:
            process.kill()
