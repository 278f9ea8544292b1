"""Plain clients of the live protocols, and speech to send them."""

import base64
import io
import json

import msgpack
import numpy as np
import soundfile
from serving import PATIENCE, SAMPLE
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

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
    def __init__(self, server, model="piper-ljspeech", **request):
        self.socket = open_socket(server, "/v1/tts/live", additional_headers={"model": model})
        self.send("start", request=FISH_REQUEST | request)

    def send(self, event, **fields):
        self.socket.send(msgpack.packb({"event": event} | fields))

    def receive(self):
        return msgpack.unpackb(self.socket.recv(PATIENCE))

    def rest(self):
        """The blocks of audio, and the last event."""
        blocks = []
        while (event := self.receive())["event"] == "audio":
            blocks.append(event["audio"])
        self.socket.close()
        return blocks, event
