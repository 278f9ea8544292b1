"""`/v1/realtime`, with OpenAI's own client and with a plain one."""

import contextlib
import json
import signal
import typing

import numpy as np
import openai
import pytest
from live_clients import (
    COMPLETED,
    WORDS,
    Realtime,
    encoded,
    pieces,
    spoken,
)
from openai.types.beta.realtime import RealtimeServerEvent as BetaEvent
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from serving import Server, eventually
from websockets.exceptions import ConnectionClosed, InvalidStatus

BUFFER = "input_audio_buffer"
SPEECH, TURN = spoken(), spoken(silence=1)


@pytest.fixture(scope="module")
def api(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")


def read_until(connection, kind, union):
    """Each event must be valid as the SDK's type of its name."""
    members = typing.get_args(typing.get_args(union)[0])
    names = {typing.get_args(it.model_fields["type"].annotation)[0]: it for it in members}
    events = []
    while not events or events[-1]["type"] != kind:
        events.append(json.loads(connection.recv_bytes()))
        assert events[-1]["type"] != "error", events[-1]
        # The beta SDK has a type for this greeting, but leaves it out of its union.
        if events[-1]["type"] in names:
            TypeAdapter(names[events[-1]["type"]]).validate_python(events[-1])
    return events


def kinds(events):
    return [event["type"] for event in events if not event["type"].endswith(".delta")]


def test_the_sdk_gets_each_turn_in_order_with_its_times(api):
    with api.realtime.connect(extra_query={"intent": "transcription"}) as connection:
        hints = {"model": "gpt-4o-transcribe", "language": "en"}
        settings = {"transcription": hints, "turn_detection": {"type": "server_vad"}}
        connection.session.update(session={"type": "transcription", "audio": {"input": settings}})
        greetings = read_until(connection, "session.updated", RealtimeServerEvent)
        assert kinds(greetings) == ["session.created", "session.updated"]

        previous = None
        for begins in (0, len(TURN) / 48):
            # An odd size cuts samples in two.
            for piece in pieces(TURN, 2401):
                connection.input_audio_buffer.append(audio=encoded(piece))
            events = read_until(connection, COMPLETED, RealtimeServerEvent)
            assert kinds(events) == [
                *(f"{BUFFER}.{name}" for name in ("speech_started", "speech_stopped", "committed")),
                *("conversation.item.added", "conversation.item.done", COMPLETED),
            ]
            merged = {key: value for event in events for key, value in event.items()}
            assert merged["audio_start_ms"] == pytest.approx(begins, abs=500)
            assert merged["audio_end_ms"] == pytest.approx(begins + 4900, abs=500)
            assert WORDS in merged["transcript"] and merged["languages"] == [{"code": "en"}]
            assert WORDS in "".join(event.get("delta", "") for event in events).lower()
            assert len({event.get("item_id") or event["item"]["id"] for event in events}) == 1
            assert merged["previous_item_id"] == previous
            previous = merged["item_id"]


@pytest.mark.parametrize("law", ["ulaw", "alaw"])
def test_the_beta_sdk_commits_telephone_audio(api, server, law):
    # Unlike the current client, it takes every `base_url` for one with TLS.
    api = api.with_options(websocket_base_url=f"ws://127.0.0.1:{server.port}/v1")
    with api.beta.realtime.connect(model="gpt-4o-realtime-preview") as connection:
        settings = {"input_audio_format": f"g711_{law}", "turn_detection": None}
        connection.send({"type": "transcription_session.update", "session": settings})
        connection.input_audio_buffer.append(audio=encoded(spoken(8000, law.upper())))
        connection.input_audio_buffer.commit()
        events = read_until(connection, COMPLETED, BetaEvent)
    assert kinds(events) == [
        *("transcription_session.created", "transcription_session.updated"),
        *(f"{BUFFER}.committed", "conversation.item.created", COMPLETED),
    ]
    assert "lazy dog" in events[-1]["transcript"]


def test_an_update_is_a_patch_and_a_live_model_turns_detection_off(server):
    def settings(**fields):
        return client.update(**fields)[-1]["session"]["audio"]["input"]

    with Realtime(server) as client:
        settings(transcription={"prompt": "Foxes."}, turn_detection={"silence_duration_ms": 20})
        kept = settings(transcription={"language": "en"}, format={"type": "audio/pcmu"})
        assert kept["transcription"]["prompt"] == "Foxes."
        assert kept["turn_detection"]["silence_duration_ms"] == 100
        live = settings(transcription={"model": "gpt-live-transcribe"})
        assert live["turn_detection"] is None and live["format"] == {"type": "audio/pcmu"}


def test_a_bad_event_gets_an_error_and_loses_no_audio(server):
    def update(**fields):
        return {"type": "session.update", "session": {"audio": {"input": fields}}}

    with Realtime(server, "?model=gpt-realtime-whisper") as client:
        client.send(f"{BUFFER}.commit")
        assert client.receive()["error"]["code"] == "input_audio_buffer_commit_empty"
        client.append(SPEECH[:100_000])
        for event, cause in [
            ({"type": "response.create"}, "no event of type"),
            ({"type": f"{BUFFER}.append"}, "`audio` is missing"),
            ({"type": f"{BUFFER}.append", "audio": "*"}, "base64"),
            ({"type": "session.update", "session": {"type": "realtime"}}, "transcription"),
            (update(format={"type": "audio/pcm", "rate": 5}), "5 Hz"),
            (update(turn_detection={"threshold": 2}), "from 0 to 1"),
            (update(transcription={"model": "nothing"}), "no model"),
            (update(transcription={"language": "klingon"}), "no language"),
            (update(transcription={"prompt": "a" * 10_001}), "10000 characters"),
        ]:
            client.socket.send(json.dumps(event | {"event_id": "mine"}))
            error = client.until("error")[-1]["error"]
            assert cause in error["message"] and error["type"] == "invalid_request_error"
            assert error["event_id"] == "mine" or "characters" in cause
        client.socket.send(b"\xff{")
        assert "can't read" in client.until("error")[-1]["error"]["message"]
        client.append(SPEECH[100_000:])
        assert WORDS in client.commit()


def test_cleared_audio_is_forgotten_and_another_model_can_take_over(server):
    with Realtime(server, "?model=gpt-live-transcribe") as client:
        client.append(SPEECH)
        client.send(f"{BUFFER}.clear")
        assert kinds(client.until(f"{BUFFER}.cleared")) == [f"{BUFFER}.cleared"]
        client.append(SPEECH)
        [done] = [e for e in client.update(transcription={"model": "gpa"}) if "transcript" in e]
        assert done["transcript"].count(WORDS) == 1
        client.append(SPEECH)
        eventually(lambda: server.metric("sessions", model="gpa"))
        assert not server.metric("sessions", model="whisper-tiny")


def test_a_format_needs_no_type(server):
    with Realtime(server, "?model=gpt-live-transcribe") as client:
        session = client.update(format={"rate": 16_000})[-1]["session"]
        assert session["audio"]["input"]["format"] == {"type": "audio/pcm", "rate": 16_000}
        client.append(spoken(16_000))
        assert WORDS in client.commit()


def test_a_higher_threshold_takes_less_for_speech(server):
    def turns(audio, threshold):
        with Realtime(server) as client:
            session = client.update(turn_detection={"threshold": threshold})[-1]["session"]
            assert session["audio"]["input"]["turn_detection"]["threshold"] == threshold
            client.append(audio)
            client.send(f"{BUFFER}.clear")
            return kinds(client.until(f"{BUFFER}.cleared")).count(f"{BUFFER}.speech_started")

    def in_noise(level):
        samples = np.frombuffer(SPEECH, np.int16)
        noise = np.random.default_rng(1).normal(0, level * samples.std(), len(samples))
        return ((samples + noise) / 8).astype(np.int16).tobytes()

    assert turns(in_noise(4), 0.5) and not turns(in_noise(4), 0.9) and turns(SPEECH, 0.9)
    assert turns(in_noise(5), 0.1) and not turns(in_noise(5), 0.5)


def refusal(server, query="", **options):
    with pytest.raises(InvalidStatus) as refused:
        Realtime(server, query, **options)
    response = refused.value.response
    return response.status_code, json.loads(response.body)["error"]["message"]


def test_keys_and_origins_hold_for_sockets(tmp_path, gpa):
    with Server(tmp_path, gpa, api_keys="open/sesame,plain") as server:
        bearer = {"additional_headers": {"Authorization": "Bearer plain"}}
        assert refusal(server)[0] == 401
        assert refusal(server, subprotocols=["openai-insecure-api-key.wrong"])[0] == 401
        assert refusal(server, origin="http://elsewhere.example", **bearer)[0] == 403
        assert refusal(server, "?model=nothing", **bearer)[0] == 404
        for name in ("openai-insecure-api-key.plain", "base64url-api-key.b3Blbi9zZXNhbWU"):
            with Realtime(server, subprotocols=["realtime", name]) as client:
                assert client.socket.subprotocol == "realtime"
            server.http.headers["Authorization"] = "Bearer plain"
            eventually(server.is_idle)


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    limits = {"idle_timeout": 2, "max_upload": "1MiB"}
    with Server(tmp_path_factory.mktemp("strict"), "whisper-tiny", **limits) as server:
        yield server


@pytest.mark.parametrize(("last", "cause", "code"), [(0, "idle", 1008), (2 << 20, "1 MiB", 1009)])
def test_a_limit_ends_the_session_after_its_text(strict, last, cause, code):
    eventually(strict.is_idle)
    with Realtime(strict, "?model=gpt-live-transcribe") as client:
        client.append(SPEECH)
        if last:
            with contextlib.suppress(ConnectionClosed):
                client.socket.send(" " * last)
        (*_, done, error), closed_with = client.rest()
    assert WORDS in done["transcript"] and cause in error["error"]["message"]
    assert closed_with == code


def test_a_drain_closes_a_quiet_session_and_lets_a_speaker_finish(tmp_path):
    with Server(tmp_path, "whisper-tiny", max_sessions=2) as server:
        quiet, speaker = Realtime(server), Realtime(server)
        speaker.append(TURN[:100_000])
        speaker.until(f"{BUFFER}.speech_started")
        server.process.send_signal(signal.SIGTERM)
        assert quiet.rest() == ([], 1001)
        speaker.append(TURN[100_000:])
        events, code = speaker.rest()
        assert events[-1]["type"] == COMPLETED and code == 1001
        assert WORDS in events[-1]["transcript"]
        assert server.process.wait() == 0
