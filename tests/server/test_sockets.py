"""A live connection holds a model only while it has work in hand, and ends when it must."""

import contextlib
import json
import re
import select
import signal
import subprocess
import time

import pytest
from live_clients import (
    COMPLETED,
    FISH_REQUEST,
    WORDS,
    FishLive,
    Opcode,
    Realtime,
    Wyoming,
    encoded,
    fish_frame,
    frame,
    pieces,
    raw_socket,
    send_until_blocked,
    spoken,
)
from serving import BINARY, PATIENCE, Server, eventually, fixed_speech, read_all
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import Frame
from wyoming.audio import AudioChunk, AudioStart
from wyoming.info import Describe
from wyoming.tts import SynthesizeChunk, SynthesizeStart

SPEECH, SEATS = spoken(), 256
MANUAL = "?model=gpt-live-transcribe"
FISH, REALTIME = "/v1/tts/live", "/v1/realtime"


@pytest.fixture(scope="module")
def tight_server(tmp_path_factory):
    limits = {"max_sessions": 1, "max_streams": 1, "slots": 2, "max_queue": 0, "wyoming": 0}
    folder = tmp_path_factory.mktemp("sockets")
    with Server(folder, "whisper-tiny", "piper-ljspeech", **limits) as server:
        yield server


@pytest.fixture
def tight(tight_server):
    yield tight_server
    eventually(tight_server.is_idle)


@pytest.fixture
def keep():
    """Closes what it is given when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda it: stack.enter_context(contextlib.closing(it))


def test_sockets_with_no_work_hold_nothing(tight, keep):
    for _ in range(3):
        keep(FishLive(tight).socket)
        keep(FishLive(tight, text="Half a").socket)
        keep(Wyoming(tight)).send(SynthesizeStart())
        keep(Wyoming(tight)).send(AudioStart(16_000, 2, 1))
        keep(Realtime(tight).socket)
        (silent := Realtime(tight)).append(bytes(48_000))
        keep(silent.socket)
    eventually(tight.is_idle)
    assert tight.speak({"input": "Hi."}).status_code == 200
    with Realtime(tight, MANUAL) as client:
        client.append(SPEECH)
        assert WORDS in client.commit()


def test_a_turn_waits_for_room_and_a_speaker_who_stalls_gives_it_up(tight):
    with Realtime(tight, MANUAL) as first, Realtime(tight, MANUAL) as second:
        with first.talking(tight):
            with pytest.raises(InvalidStatus, match="429"):
                Realtime(tight)
            second.append(SPEECH)
            eventually(lambda: tight.metric("queue"))
            assert tight.metric("sessions") == 1
        assert WORDS in second.commit()
        first.append(SPEECH)
        assert WORDS in first.commit()
    tight.wait_for_log(r"/v1/realtime.*status=101.*whisper-tiny.*audio_seconds=\d")


def test_a_client_that_does_not_read_is_given_no_more(tight, keep):
    assert send_until_blocked(
        keep(raw_socket(tight, REALTIME)), frame(bytes(125), Opcode.PING) * 99
    )

    steps = tight.metric("steps_total", model="piper-ljspeech")
    start = fish_frame("start", request=FISH_REQUEST | {"text": "We will go on. " * 1000})
    keep(raw_socket(tight, FISH)).sendall(start)
    eventually(lambda: tight.metric("steps_total", model="piper-ljspeech") > steps)
    eventually(tight.is_idle)
    assert tight.speak({"input": "Hi."}).status_code == 200
    # Piper takes a step for each sentence.
    assert tight.metric("steps_total", model="piper-ljspeech") - steps < 20


def test_a_large_message_arrives_whole_however_it_is_framed(tight):
    event = json.dumps({"type": "input_audio_buffer.append", "audio": encoded(SPEECH)})
    assert len(event) > 150_000
    with Realtime(tight, MANUAL) as client:
        for size in (len(event), 70_001, 16_384):
            for piece in (parts := pieces(event, size)):
                first, last = piece is parts[0], piece is parts[-1]
                part = Frame(Opcode.TEXT if first else Opcode.CONT, piece.encode(), last)
                client.socket.socket.sendall(part.serialize(mask=True) + frame(b"", Opcode.PING))
            assert WORDS in client.commit()


def test_large_messages_share_the_memory_for_uploads_and_stalled_ones_give_it_up(
    tmp_path, gpa, keep
):
    most = 1 << 20
    with Server(tmp_path, gpa, max_upload=most, client_timeout="10m") as server:
        # Eight times `max_upload` has no room for all of these.
        stalled = [keep(raw_socket(server, REALTIME)) for _ in range(12)]
        for connection in stalled:
            assert b"session.created" in connection.recv(1 << 16)
            with contextlib.suppress(ConnectionError):
                connection.sendall(frame(bytes(most))[:-1])
        first, *_ = select.select(stalled, [], [], PATIENCE)[0]
        assert re.search(b"the upload took too long|memory for uploads is full", read_all(first))

        # Each message gives its share back.
        with Realtime(server) as client:
            for _ in range(12):
                client.send("session.update", session={}, audio=encoded(bytes(most * 2 // 3)))
                client.until("session.updated")


def test_at_the_limit_the_longest_idle_makes_room(tight, keep):
    active, idlest, *others = (keep(raw_socket(tight, FISH)) for _ in range(SEATS))
    active.sendall(fish_frame("start", request=FISH_REQUEST | {"text": "Hi. "}))
    assert active.recv(1)
    Realtime(tight).socket.close()
    assert b"a new caller needed its place" in read_all(idlest)
    assert not select.select(others, [], [], 0)[0]

    idlest = keep(Wyoming(tight))
    idlest.send(SynthesizeStart())
    idlest.until("audio-start")
    # The server notes a reply after sending it, so others may have connected by then.
    for other in [keep(Wyoming(tight)) for _ in range(SEATS - 1)]:
        other.send(Describe())
        other.until("info")
    newcomer = keep(Wyoming(tight))
    newcomer.send(Describe())
    assert newcomer.until("info") and "new caller" in idlest.error()


def test_empty_text_keeps_no_stream_alive(tmp_path, gpa):
    with Server(tmp_path, gpa, idle_timeout=0.5) as server:
        live = FishLive(server, "gpa")
        with pytest.raises(ConnectionClosed, match="idle"):
            for _ in range(600):
                live.send("text", text="")
                time.sleep(0.05)


def test_an_open_socket_lets_its_model_go_and_loses_nothing(tmp_path, gpa):
    def planned(model):
        command = [BINARY, "plan", "-m", model, "--provider", "cpu", "--slots", "1", "--json"]
        return json.loads(subprocess.check_output(command))["total_bytes"]

    arguments = ["--on-demand=whisper-tiny", f"--on-demand={gpa}"]
    room_for_one = max(planned("whisper-tiny"), planned(gpa)) + (1 << 20)
    with Server(tmp_path, arguments=arguments, slots=1, memory_limit=room_for_one) as server:
        client, live = Realtime(server, MANUAL), FishLive(server, "gpa", max_new_tokens=8)
        client.append(bytes(4800))
        assert client.update() and server.loaded() == []

        client.append(SPEECH[:100_000])
        eventually(lambda: server.metric("sessions"))
        live.send("text", text="One. ")
        assert live.receive()["event"] == "audio" and server.loaded() == ["gpa"]
        client.append(SPEECH[100_000:])
        assert WORDS in client.commit() and server.loaded() == ["whisper-tiny"]
        live.send("text", text="Two.")
        live.send("stop")
        assert live.rest()[1]["reason"] == "stop" and server.loaded() == ["gpa"]
        assert server.speak(fixed_speech(5)).status_code == 200


def test_a_key_that_is_removed_ends_its_sessions(tmp_path, gpa):
    def configure(keys):
        config.write_text(f"server:\n  models: [whisper-tiny, {gpa}]\n  api_keys: [{keys}]\n")

    config = tmp_path / "voxlet.yaml"
    configure("old, kept")
    old, kept = ({"Authorization": f"Bearer {key}"} for key in ("old", "kept"))
    with Server(tmp_path, config=config) as server:
        ended, other = (Realtime(server, MANUAL, additional_headers=it) for it in (old, kept))
        speaker = FishLive(server, "gpa", old, text="Go on. " * 2500)
        speaker.send("stop")
        speaker.receive()
        configure("kept")
        server.process.send_signal(signal.SIGHUP)
        [error], code = ended.rest()
        assert (error["error"]["code"], code) == ("invalid_api_key", 1008)
        assert "API key" in speaker.rest()[1]["message"]
        other.append(SPEECH)
        assert WORDS in other.commit()


def test_a_drain_finishes_streams_that_have_gone_quiet_or_never_end(tmp_path):
    models, settings = ("whisper-tiny", "piper-ljspeech"), {"wyoming": 0, "max_sessions": 3}
    with Server(tmp_path, *models, **settings) as server:
        uncommitted, muted = Realtime(server, MANUAL), Realtime(server, MANUAL)
        listener, speaker = Wyoming(server), Wyoming(server)
        live = FishLive(server, text="Hi. Half a")
        speaker.send(SynthesizeStart(), SynthesizeChunk("Half a"))
        listener.send(*(AudioChunk(24_000, 2, 1, piece) for piece in pieces(SPEECH, 4800)))
        for client in (uncommitted, muted):
            client.append(SPEECH)
            client.update()
        assert (
            live.receive() and speaker.until("audio-start") and listener.until("transcript-start")
        )
        server.process.send_signal(signal.SIGTERM)
        began = time.monotonic()
        with contextlib.suppress(ConnectionClosed):
            while True:
                muted.append(bytes(4800))
                time.sleep(0.1)
        # Any stream is ended at half of `drain_timeout`.
        assert time.monotonic() - began < 30

        for client in (uncommitted, muted):
            (*_, last), code = client.rest()
            assert (last["type"], code) == (COMPLETED, 1001) and WORDS in last["transcript"]
        assert WORDS in listener.until("transcript")[-1].data["text"]
        assert "audio-chunk" in [event.type for event in speaker.until("synthesize-stopped")]
        assert live.rest()[1]["reason"] == "stop"
        assert server.process.wait() == 0


def test_a_drain_ends_a_text_that_goes_on_in_time_to_speak_it(tmp_path):
    with Server(tmp_path, "piper-ljspeech", drain_timeout=8) as server:
        live = FishLive(server, text="Hi. ")
        live.receive()
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionClosed, match="1001"):
            while True:
                live.send("text", text="so ")
                time.sleep(0.5)
        assert live.rest()[1]["reason"] == "stop" and server.process.wait() == 0
