"""Holds idle sockets, and sockets that never read, open to a server of its own, on loopback.

    python tests/bench/sockets.py [--rounds 5] [KIND ...]

Beside each kind, another caller may take 1.2 times as long as just before and after, and the server
may grow by 100 MiB. It exits with 1 if one misses. VOXLET_BIN names the binary.
"""

import argparse
import contextlib
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wyoming.audio import AudioChunk
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart

sys.path.insert(0, str(Path(__file__).parents[1] / "server"))
from live_clients import (
    FISH_REQUEST,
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
from serving import SAMPLE_TEXT, Server, eventually

FISH, REALTIME = "/v1/tts/live", "/v1/realtime"
IDLE, UNREAD = 250, 50
MOST_MIB, MOST_SLOWDOWN = 100, 1.2
SPEECH, LONG_TEXT = spoken(), f"{SAMPLE_TEXT} " * 290

Opener = Callable[[Server], socket.socket | Wyoming]


def websocket(path: str, first: bytes = b"", flood: bytes = b"") -> Opener:
    def opened(server: Server) -> socket.socket:
        connection = raw_socket(server, path)
        connection.sendall(first)
        if flood:
            send_until_blocked(connection, flood * 100)
        return connection

    return opened


def after_large_message() -> Opener:
    message, one_at_a_time = frame(b" " * (8 << 20) + b"{}"), threading.Lock()

    def opened(server: Server) -> socket.socket:
        with one_at_a_time:
            (connection := raw_socket(server, REALTIME)).sendall(message)
            while b"error" not in (reply := connection.recv(1 << 16)):
                assert reply
        return connection

    return opened


def fish(text: str) -> Opener:
    return websocket(FISH, fish_frame("start", request=FISH_REQUEST | {"text": text}))


def wyoming(*events: object) -> Opener:
    def opened(server: Server) -> Wyoming:
        client = Wyoming(server)
        client.send(*events)
        return client

    return opened


KINDS = {
    "fish-start": (IDLE, fish("")),
    "fish-half-sentence": (IDLE, fish("Half a")),
    "realtime-no-audio": (IDLE, websocket(REALTIME)),
    "realtime-silence": (IDLE, websocket(REALTIME, append_frame(bytes(4800)))),
    "realtime-after-8-mib": (IDLE, after_large_message()),
    "wyoming-start": (IDLE, wyoming(SynthesizeStart())),
    "wyoming-silence": (IDLE, wyoming(AudioChunk(16_000, 2, 1, bytes(3200)))),
    "unread-pongs": (UNREAD, websocket(FISH, flood=frame(bytes(125), Opcode.PING))),
    "unread-errors": (UNREAD, websocket(REALTIME, flood=frame(b"{}"))),
    "unread-fish": (UNREAD, fish(LONG_TEXT)),
    "unread-wyoming": (UNREAD, wyoming(SynthesizeStart(), SynthesizeChunk(LONG_TEXT))),
    "unread-wyoming-whole": (UNREAD, wyoming(Synthesize(LONG_TEXT))),
}


def cpu_seconds(server: Server) -> float:
    times = Path(f"/proc/{server.process.pid}/stat").read_text().split()[13:15]
    return sum(map(int, times)) / 100


def other_caller(server: Server) -> tuple[float, float]:
    """The wall time and the server's CPU time of a sentence over HTTP, and a live turn."""
    began, cpu = time.monotonic(), cpu_seconds(server)
    server.speak({"input": SAMPLE_TEXT, "response_format": "pcm", "seed": 1}).raise_for_status()
    with Realtime(server, "?model=gpt-live-transcribe&language=en") as session:
        session.append(SPEECH, len(SPEECH))
        session.commit()
    return time.monotonic() - began, cpu_seconds(server) - cpu


def settle(server: Server) -> None:
    """Waits until the server has had no work for half a second."""
    eventually(lambda: all(time.sleep(0.1) or server.is_idle() for _ in range(5)))


def measure(server: Server, name: str, rounds: int) -> bool:
    count, opener = KINDS[name]
    alone = [other_caller(server) for _ in range(rounds)]
    # This resets the peak to the present size.
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    before, began = server.memory_mib(), time.monotonic()
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(UNREAD) as pool:
        for connection in pool.map(opener, [server] * count):
            stack.enter_context(contextlib.closing(connection))
        settle(server)
        settled = time.monotonic() - began
        beside = [other_caller(server) for _ in range(rounds)]
        growth = server.memory_mib("VmHWM") - before
    settle(server)
    alone += [other_caller(server) for _ in range(rounds)]

    wall, cpu = (
        statistics.median(it[at] for it in beside) / statistics.median(it[at] for it in alone)
        for at in (0, 1)
    )
    met = growth <= MOST_MIB and wall <= MOST_SLOWDOWN
    figures = f"idle after {settled:4.1f} s {growth:+4} MiB"
    figures += f"  other caller x{wall:.2f}, CPU x{cpu:.2f}"
    print(f"{count:3} {name:21} {figures}  {'' if met else 'MISSED'}", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    arguments, results = parser.parse_args(), []
    # No socket is dropped for not reading while it is being measured.
    settings = {"wyoming": 0, "client_timeout": "10m", "queue_timeout": "10m", "threads": 2}
    for name in arguments.kinds or KINDS:
        # Each kind has a new server, or it would reuse the memory that the last one freed.
        with (
            tempfile.TemporaryDirectory() as folder,
            Server(Path(folder), "whisper-tiny", "piper-ljspeech", **settings) as server,
        ):
            other_caller(server)
            results.append(measure(server, name, arguments.rounds))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
