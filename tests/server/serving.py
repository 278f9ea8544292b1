"""Starts the real binary on loopback, and talks to it."""

import json
import os
import re
import socket
import subprocess
import time
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[2]
BINARY = os.environ.get("VOXLET_BIN", str(ROOT / "target/debug/voxlet"))
SAMPLE = (ROOT / "tests/data/sample.flac").read_bytes()
SAMPLE_TEXT = "The quick brown fox jumps over the lazy dog, and then it runs home."
# Only so that a broken server fails a test instead of hanging it.
PATIENCE = 300


def eventually(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def random_checkpoint(family, folder, size="tiny"):
    subprocess.run([BINARY, "random", family, "--size", size, "--out", folder / family], check=True)
    return folder / family


def fixed_speech(tokens, **fields):
    """A request that a decoder answers with exactly this many tokens for each piece of text."""
    request = {"input": "Hello there.", "response_format": "pcm", "seed": 1}
    return request | {"max_new_tokens": tokens, "ignore_eos": True} | fields


# Over a million tokens, so it runs until something stops it.
ENDLESS = fixed_speech(1000, input="Go on.\n\n" * 2000)


class Server:
    """`settings` are config keys. Its log and its voices are kept in `folder`."""

    def __init__(self, folder, *models, wait=True, port=0, arguments=(), **settings):
        folder.mkdir(exist_ok=True)
        settings = {"voices_dir": folder / "voices", "provider": "cpu", "threads": 1} | settings
        variables = {f"VOXLET_{key.upper()}": str(value) for key, value in settings.items()}
        command = [BINARY, "serve", "--listen", f"127.0.0.1:{port}", *arguments]
        command += [f"--model={model}" for model in models]
        self.log_file = folder / "log"
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(command, env=os.environ | variables, stderr=log)
        try:
            self.port = int(self.wait_for_log(r"Listening on http://127.0.0.1:(\d+)\D")[1])
            if wait:
                self.wait_for_log("Ready at")
        except BaseException:
            self.process.kill()
            raise
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = client(self.url)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.kill()
        self.process.wait()

    def log(self):
        return self.log_file.read_text()

    def wait_for_log(self, pattern):
        def found():
            has_ended = self.process.poll() is not None
            match = re.search(pattern, self.log())
            assert match or not has_ended, self.log()
            return match

        return eventually(found, 900)

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        series = re.findall(rf"^voxlet_{name}{{(.*)}} (\S+)$", self.http.get("/metrics").text, re.M)
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for has, value in series if all(one in has for one in wanted))

    def memory_mib(self, key="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{key}:\s+(\d+)", status)[1]) // 1024

    def loaded(self):
        cards = self.http.get("/v1/models").json()["data"]
        return [card["id"] for card in cards if card["loaded"] and not card["alias_of"]]

    def is_idle(self):
        gauges = ["requests_in_hand", "queue", "streams", "sessions", "slots_busy"]
        gauges += ["kv_positions_used"]
        return not any(map(self.metric, gauges))

    def speak(self, request, **options):
        return self.http.post("/v1/audio/speech", json=request, **options)

    def transcribe(self, audio, **fields):
        return self.http.post("/v1/audio/transcriptions", files={"file": audio}, data=fields)

    def add_voice(self, name, audio=SAMPLE, **fields):
        data = {"name": name, "text": SAMPLE_TEXT} | fields
        return self.http.post("/v1/audio/voices", files={"audio_sample": audio}, data=data)

    def voices(self):
        return [voice["name"] for voice in self.http.get("/v1/audio/voices").json()["voices"]]

    def connect(self):
        connection = socket.socket()
        connection.settimeout(PATIENCE)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        connection.connect(("127.0.0.1", self.port))
        return connection

    def send(self, path, request, missing=0):
        """A connection that has sent all but `missing` bytes of a request, and has read nothing."""
        body = json.dumps(request).encode()
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        connection = self.connect()
        connection.sendall(head.encode() + body[: len(body) - missing])
        return connection


def client(url):
    # No connection is kept, so none can be closed by the server just as it is reused.
    limits = httpx.Limits(max_keepalive_connections=0)
    return httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False, limits=limits)


def events(reply):
    return [json.loads(line[5:]) for line in reply.text.splitlines() if line.startswith("data:")]


def read_all(connection):
    with connection:
        return b"".join(iter(lambda: connection.recv(1 << 16), b""))
