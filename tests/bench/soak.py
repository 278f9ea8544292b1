"""Sends a bounded mix of good, bad and abandoned requests to a server of its own, on loopback.

    python tests/bench/soak.py [--requests 2000]

It fails on any 5xx or unexpected status, a slot that is not freed, or memory that keeps growing.
The models are tiny random checkpoints. VOXLET_BIN names the binary.
"""

import argparse
import base64
import contextlib
import random
import re
import resource
import signal
import socket
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
from websockets.exceptions import InvalidStatus
from wyoming.audio import AudioChunk
from wyoming.tts import SynthesizeChunk, SynthesizeStart

sys.path.insert(0, str(Path(__file__).parents[1] / "server"))
from live_clients import (
    FISH_REQUEST,
    FishLive,
    Opcode,
    Realtime,
    Wyoming,
    append_frame,
    fish_frame,
    frame,
    raw_socket,
    send_until_blocked,
    spoken,
)
from serving import ENDLESS, SAMPLE, Server, eventually, fixed_speech, random_checkpoint, read_all

SPEECH, TRANSCRIPTIONS = "/v1/audio/speech", "/v1/audio/transcriptions"
CALLERS = 12
ROUNDS = 10
# Of the later rounds' resident memory over that of the rounds just after warm-up.
MOST_GROWTH = 1.1
ENCODED = base64.b64encode(SAMPLE).decode()
PCM = spoken(silence=1)
FISH, REALTIME = "/v1/tts/live", "/v1/realtime"
# Each round starts at the server's limit on live connections, so new ones must push out idle ones.
SEATS = 256
held = []
COSTLY = [
    (TRANSCRIPTIONS, {"file": SAMPLE, "prompt": "word " * 100_000}),
    (TRANSCRIPTIONS, {"file": SAMPLE, "keywords": ["a"] * 100_000}),
    (SPEECH, {"input": "Hi.", "voice": [0] * 500_000}),
    (SPEECH, {"input": "Hi.", "references": [{"audio": b""}] * 50_000}),
    (SPEECH, {"input": "Hi.", "references": [{"audio": SAMPLE, "text": "word " * 100_000}]}),
]


def speak(server, rng):
    name = rng.choice(["pcm", "wav", "flac", "mp3", "opus"])
    voice = rng.choice([{}, {"voice": "stored"}, {"references": [{"audio": ENCODED}]}])
    return server.speak(fixed_speech(rng.randint(1, 30), response_format=name, **voice)).status_code


def transcribe(server, rng):
    fields = {"model": rng.choice(["whisper", "gpa"]), "stream": rng.choice(["true", "false"])}
    return server.transcribe(SAMPLE, max_new_tokens=4, temperature=0.1, **fields).status_code


def other_apis(server, rng):
    request = {"text": "Hello there.", "max_new_tokens": rng.randint(1, 10)}
    return server.http.post(rng.choice(["/v1/tts", "/api/tts"]), json=request).status_code


def change_voices(server, rng):
    name = f"voice {rng.randrange(4)}"
    if rng.random() < 0.5:
        return server.add_voice(name).status_code
    return server.http.delete(f"/v1/audio/voices/{name}").status_code


def bad_upload(server, rng):
    noise = rng.randbytes(rng.randrange(5000))
    audio = rng.choice([noise, b"RIFF" + noise, SAMPLE[: rng.randrange(200)], bytes(2 << 20)])
    return server.transcribe(audio, max_new_tokens=4).status_code


def bad_body(server, rng):
    media_type = rng.choice(["application/json", "application/msgpack", "multipart/form-data"])
    path, body = rng.choice([SPEECH, "/v1/tts", "/api/asr"]), rng.randbytes(rng.randrange(300))
    return server.http.post(path, content=body, headers={"content-type": media_type}).status_code


def disconnect(server, rng):
    recording = {"file": ENCODED, "model": "gpa"}
    path, request = rng.choice([(SPEECH, ENDLESS), (TRANSCRIPTIONS, recording)])
    with server.send(path, request, missing=rng.choice([0, 0, 10])):
        time.sleep(rng.random() * 0.2)
    return "left"


def slow_reader(server, rng):
    with server.send(SPEECH, fixed_speech(60, sample_rate=192000)) as connection:
        start = b""
        for _ in range(5):
            start += connection.recv(100)
            time.sleep(rng.random() * 0.2)
        whole = start + read_all(connection)
    status = int(whole.split()[1])
    return status if status != 200 or whole.endswith(b"\r\n0\r\n\r\n") else "cut"


def costly(server, rng):
    path, request = rng.choice(COSTLY)
    headers = {"content-type": "application/msgpack"}
    return server.http.post(path, content=msgpack.packb(request), headers=headers).status_code


def reload(server, rng):
    server.process.send_signal(signal.SIGHUP)
    return server.http.get("/v1/health").status_code


def dropped_socket(server, rng):
    try:
        if rng.random() < 0.5:
            session = Realtime(server, f"?model={rng.choice(['whisper', 'gpa'])}")
            session.append(PCM[: 2 * rng.randrange(len(PCM) // 2)])
        else:
            session = FishLive(server, "gpa")
            session.send("text", text="Go on. " * rng.randrange(100))
    except InvalidStatus as refusal:
        return refusal.response.status_code
    time.sleep(rng.random() * 0.2)
    # The server may have ended the session already.
    with contextlib.suppress(OSError):
        session.socket.socket.shutdown(socket.SHUT_RDWR)
    session.socket.close()
    return "left"


def idle_socket(server, rng):
    start = fish_frame("start", request=FISH_REQUEST | {"text": rng.choice(["", "Half a"])})
    path, first = rng.choice(
        [(FISH, start), (REALTIME, b""), (REALTIME, append_frame(bytes(4800)))]
    )
    with contextlib.suppress(ConnectionRefusedError):
        (connection := raw_socket(server, path)).sendall(first)
        held.append(connection)
    client = Wyoming(server)
    client.send(rng.choice([SynthesizeStart(), AudioChunk(16_000, 2, 1, bytes(3200))]))
    held.append(client)
    return "held"


def unread_socket(server, rng):
    connection = raw_socket(server, FISH)
    if rng.random() < 0.5:
        assert send_until_blocked(connection, frame(bytes(125), Opcode.PING) * 100)
    else:
        request = {"text": "Go on. " * 2000, "max_new_tokens": 20, "sample_rate": 192000}
        connection.sendall(fish_frame("start", request=FISH_REQUEST | request))
    held.append(connection)
    return "held"


def dropped_wyoming(server, rng):
    speech = [SynthesizeStart(), SynthesizeChunk("Go on. " * rng.randrange(100))]
    with contextlib.closing(Wyoming(server)) as client:
        client.send(*rng.choice([speech, [AudioChunk(24_000, 2, 1, PCM)]]))
        time.sleep(rng.random() * 0.2)
    return "left"


# Each kind's share, and what it may be answered with besides 429.
MIX = {
    speak: (30, {200}),
    transcribe: (15, {200}),
    other_apis: (10, {200}),
    change_voices: (5, {200, 404, 409}),
    bad_upload: (12, {200, 400, 413}),
    bad_body: (8, {400}),
    disconnect: (15, {"left"}),
    slow_reader: (5, {200}),
    costly: (5, {400}),
    reload: (1, {200}),
    dropped_socket: (10, {"left"}),
    dropped_wyoming: (4, {"left"}),
    idle_socket: (15, {"held"}),
    unread_socket: (3, {"held"}),
}


def soak(server, requests):
    def one(seed):
        rng = random.Random(seed)
        [kind] = rng.choices(list(MIX), [share for share, _ in MIX.values()])
        return kind, kind(server, rng)

    assert server.add_voice("stored").status_code == 200
    outcomes, memory, began = Counter(), [], time.monotonic()
    with ThreadPoolExecutor(CALLERS) as pool:
        for first in range(ROUNDS):
            for seed in range(SEATS):
                idle_socket(server, random.Random(seed))
            outcomes.update(pool.map(one, range(first, requests, ROUNDS)))
            eventually(server.is_idle, 60)
            memory.append(server.memory_mib())
            print(f"{outcomes.total()} requests, no slot in use, {memory[-1]} MiB", flush=True)
            while held:
                with contextlib.suppress(OSError):
                    held.pop().close()

    for kind in MIX:
        print(f"{kind.__name__:14}", {s: n for (k, s), n in outcomes.items() if k is kind})
    growth = statistics.median(memory[-3:]) / statistics.median(memory[2:5])
    print(f"{time.monotonic() - began:.0f} s; memory after warm-up: x{growth:.3f}")
    assert all(status in MIX[kind][1] | {429} for kind, status in outcomes)
    assert 'status="5' not in server.http.get("/metrics").text
    assert not re.search("^error|panicked", server.log(), re.M), "the log has errors"
    assert growth < MOST_GROWTH


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=2000)
    requests = parser.parse_args().requests
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models = [random_checkpoint(family, folder) for family in ("whisper", "gpa")]
        with Server(folder, *models, max_queue=7, max_upload="1MiB", wyoming=0) as server:
            try:
                soak(server, requests)
            finally:
                print(*re.findall("^error.*", server.log(), re.M)[:20], sep="\n")


if __name__ == "__main__":
    main()
