"""Plain clients of the live protocols, and speech to send them."""

import base64
import contextlib
import io
import itertools
import json
import socket
import threading

import msgpack
import numpy as np
import soundfile
from serving import PATIENCE, SAMPLE, eventually
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode
from websockets.sync.client import connect
from wyoming.error import Error
from wyoming.event import read_event, write_event

TRANSCRIPTION = "conversation.item.input_audio_transcription"
COMPLETED = f"{TRANSCRIPTION}.completed"
WORDS = "quick brown fox jumps over the lazy dog"
FISH_REQUEST = {"text": "", "format": "pcm", "seed": 1, "reference_id": None}


def spoken(rate=24_000, subtype="PCM_16", recording=SAMPLE, silence=0.0):
    """A recording as headerless samples, followed by this many seconds of silence."""
    samples, own_rate = soundfile.read(io.BytesIO(recording), always_2d=True)
    count = round(len(samples) * rate / own_rate)
    resampled = np.fft.irfft(np.fft.rfft(samples.mean(1)), count) * count / len(samples)
    file, padded = io.BytesIO(), np.pad(resampled.clip(-1, 1), (0, round(silence * rate)))
    soundfile.write(file, padded, rate, subtype, format="RAW")
    return file.getvalue()


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def encoded(audio):
    return base64.b64encode(audio).decode()


def open_socket(server, path, **options):
    url = f"ws://127.0.0.1:{server.port}{path}"
    return connect(url, proxy=None, max_queue=None, **options).__enter__()


def raw_socket(server, path):
    """A WebSocket with no thread to read it, or to answer a ping or a close."""
    connection, reply = server.connect(), b""
    head = f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: upgrade\r\n"
    head += (
        f"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}==\r\n"
    )
    connection.sendall(f"{head}\r\n".encode())
    while not reply.endswith(b"\r\n\r\n"):
        reply += connection.recv(1) or b"\r\n\r\n"
    if reply.startswith(b"HTTP/1.1 429"):
        raise ConnectionRefusedError(reply)
    assert reply.startswith(b"HTTP/1.1 101"), reply
    return connection


def frame(payload, opcode=Opcode.BINARY):
    return Frame(opcode, payload).serialize(mask=True)


def fish_frame(event, **fields):
    return frame(msgpack.packb({"event": event} | fields))


def append_frame(audio):
    event = {"type": "input_audio_buffer.append", "audio": encoded(audio)}
    return frame(json.dumps(event).encode())


def send_until_blocked(connection, data, most=16 << 20):
    """Repeats `data` until the server has stopped reading, and says whether it did."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16384)
    connection.settimeout(1)
    try:
        for _ in range(most // len(data)):
            connection.sendall(data)
    except TimeoutError:
        return True
    return False


class Realtime:
    def __init__(self, server, query="", **options):
        self.socket = open_socket(server, f"/v1/realtime{query}", **options)
        self.greeting = self.receive()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind} | fields))

    def append(self, audio, size=4800):
        for piece in pieces(audio, size):
            self.send("input_audio_buffer.append", audio=encoded(piece))

    @contextlib.contextmanager
    def talking(self, server):
        """Speaks on and on, and so holds one of the model's sessions. Silence holds none."""
        self.update(turn_detection=None)
        done = threading.Event()

        def talk():
            with contextlib.suppress(ConnectionClosed):
                for piece in itertools.cycle(pieces(spoken(), 4800)):
                    self.append(piece)
                    if done.wait(0.1):
                        return

        (thread := threading.Thread(target=talk)).start()
        try:
            eventually(lambda: server.metric("sessions"))
            yield
        finally:
            done.set()
            thread.join()

    def update(self, **fields):
        self.send("session.update", session={"audio": {"input": fields}})
        return self.until("session.updated", "error")

    def receive(self):
        return json.loads(self.socket.recv(PATIENCE))

    def until(self, *kinds):
        """The events up to the first of one of these kinds."""
        events = [self.receive()]
        while events[-1]["type"] not in kinds:
            assert events[-1]["type"] != "error", events[-1]
            events.append(self.receive())
        return events

    def commit(self):
        self.send("input_audio_buffer.commit")
        return self.until(COMPLETED)[-1]["transcript"]

    def rest(self):
        """The events up to the server's close, and its code."""
        events = []
        try:
            while True:
                events.append(self.receive())
        except ConnectionClosed as closed:
            return events, closed.rcvd.code


class FishLive:
    def __init__(self, server, model="piper-ljspeech", headers=(), **request):
        headers = {"model": model} | dict(headers)
        self.socket = open_socket(server, "/v1/tts/live", additional_headers=headers)
        self.send("start", request=FISH_REQUEST | request)

    def send(self, event, **fields):
        self.socket.send(msgpack.packb({"event": event} | fields))

    def receive(self):
        return msgpack.unpackb(self.socket.recv(PATIENCE))

    def reply(self):
        """The blocks of audio, and the `finish` event."""
        blocks = []
        while (event := self.receive())["event"] == "audio":
            blocks.append(event["audio"])
        if event["event"] == "error":
            error, event = event["error"], self.receive()
            assert event["message"] == error
        return blocks, event

    def rest(self):
        with contextlib.closing(self.socket):
            return self.reply()


class Wyoming:
    def __init__(self, server):
        port = int(server.wait_for_log(r"Wyoming on tcp://127.0.0.1:(\d+)\D")[1])
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self.file = self.socket.makefile("rwb")

    def close(self):
        self.file.close()
        self.socket.close()

    def send(self, *events):
        for event in events:
            write_event(event.event(), self.file)

    def until(self, kind):
        events = [read_event(self.file)]
        while events[-1].type != kind:
            assert events[-1].type != "error", events[-1]
            events.append(read_event(self.file))
        return events

    def error(self):
        return Error.from_event(self.until("error")[-1]).text

    def has_ended(self):
        return read_event(self.file) is None
