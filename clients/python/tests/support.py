import json
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
ROOT = PROJECT.parents[1]
# How long a test waits for an event. Generous, since the machine may be loaded.
TIMEOUT = 60
ECHO = {"echo": True}


def supplied(variable):
    assert os.environ.get(variable), f"this test needs {variable}: run it with `cargo xtask test`"
    return os.environ[variable]


def call(tool, /, **input):
    """A reply that calls one tool."""
    return {"calls": [{"name": tool, "input": input}]}


def together(*replies):
    return {"calls": [it for reply in replies for it in reply["calls"]]}


def stored(updates):
    return [update for update in updates if update.type != "delta"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def start_python(code, *arguments):
    """Another program that uses this package."""
    env = {**os.environ, "PYTHONPATH": str(PROJECT / "src")}
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", code, *arguments], env=env, stdin=pipe, stdout=pipe, text=True)


def private_process(outboard):
    return outboard._transport._server._process


def kill_private_server(outboard):
    process = private_process(outboard)
    process.kill()
    process.wait()


def png():
    """One red pixel."""
    chunks = [b"IHDR" + struct.pack(">2I5B", 1, 1, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(b"\0\xff\0\0"), b"IEND"]
    framed = (struct.pack(">I", len(it) - 4) + it + struct.pack(">I", zlib.crc32(it)) for it in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


class Model:
    """The strict model stand-in. xtask/examples/model.rs describes its commands."""

    def __enter__(self):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([supplied("OUTBOARD_TEST_MODEL")], stdin=pipe, stdout=pipe, text=True)
        self.env = json.loads(self._process.stdout.readline())["env"]
        return self

    def __exit__(self, *error):
        self._process.communicate()

    def on(self, cue, *replies):
        self._send(on=cue, replies=[{"text": it} if isinstance(it, str) else it for it in replies])

    def reached(self, gate):
        self._send(reached=gate)

    def open(self, gate):
        self._send(open=gate)

    def report(self):
        return self._send(report=True)

    def requests(self):
        return self.report()["requests"]

    def _send(self, **command):
        print(json.dumps(command), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


class Server:
    """`outboard serve`, which keeps its address when it is started again."""

    token = "a-token-of-the-tests-5f2c9d71"
    url = "http://127.0.0.1:0"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self._process.terminate()
        self._process.communicate()

    def start(self):
        command = [supplied("OUTBOARD_TEST_BINARY"), "serve", "--listen", self.url.removeprefix("http://")]
        env = {**os.environ, "OUTBOARD_TOKEN": self.token}
        self._process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
        self.url = self._process.stdout.readline().split()[-1]

    def kill(self):
        self._process.kill()
        self._process.communicate()
