"""Wyoming, with its own package, sending what Home Assistant sends."""

import io
import signal
import socket
import wave

import pytest
from live_clients import WORDS, Wyoming, pieces, spoken
from serving import Server, eventually
from wyoming.asr import Transcribe, Transcript, TranscriptChunk, TranscriptStart
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.info import Describe, Info
from wyoming.ping import Ping, Pong
from wyoming.tts import (
    Synthesize,
    SynthesizeChunk,
    SynthesizeStart,
    SynthesizeStop,
    SynthesizeVoice,
)

FORMAT = {"rate": 16_000, "width": 2, "channels": 1}
CHUNKS = [AudioChunk(**FORMAT, audio=piece) for piece in pieces(spoken(16_000), 2048)]


@pytest.fixture(scope="module")
def server(tmp_path_factory, gpa):
    models = ("whisper-tiny", "piper-ljspeech", gpa)
    with Server(tmp_path_factory.mktemp("wyoming"), *models, wyoming=0, threads=2) as server:
        server.add_voice("narrator").raise_for_status()
        yield server


@pytest.fixture
def client(server):
    client = Wyoming(server)
    yield client
    client.close()
    eventually(server.is_idle)


def heard(server, events):
    start, file = AudioStart.from_event(events[0]), io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((start.channels, start.width, start.rate, 0, "NONE", ""))
        for event in events:
            if AudioChunk.is_type(event.type):
                writer.writeframes(AudioChunk.from_event(event).audio)
    return server.transcribe(file.getvalue()).json()["text"].lower()


def test_describe_lists_models_voices_and_their_languages(client):
    client.send(Describe(), Ping("hi"))
    info = Info.from_event(client.until("info")[0])
    ([asr], [tts]) = info.asr, info.tts
    assert asr.supports_transcript_streaming and tts.supports_synthesize_streaming
    assert [model.name for model in asr.models] == ["whisper-tiny", "gpa"]
    assert "de" in asr.models[0].languages and asr.models[1].languages == ["en", "zh"]
    voices = {voice.name: voice.languages for voice in tts.voices}
    assert voices == {"piper-ljspeech": ["en"], "gpa": ["en", "zh"], "narrator": ["en", "zh"]}
    assert Pong.from_event(client.until("pong")[0]).text == "hi"


def test_a_refusal_closes_the_connection_and_reaches_a_client_that_is_still_sending(client):
    client.send(Transcribe(language="tlh"), AudioStart(**FORMAT), *CHUNKS * 20, AudioStop())
    assert "no language" in client.error() and client.has_ended()


def test_each_chunk_replaces_the_last(client):
    # A turn's first window gives a chunk however busy the model is. A long pause ends it.
    pause = AudioChunk(**FORMAT, audio=bytes(31 * 32_000))
    client.send(Transcribe(language="en"), AudioStart(**FORMAT), *CHUNKS, pause)
    assert client.until("transcript-chunk")
    client.send(*CHUNKS, AudioStop())
    *_, last, whole = client.until("transcript")
    assert last.data["text"] == whole.data["text"] and whole.data["text"].count(WORDS) == 2


def test_a_connection_transcribes_twice(server, client):
    for request in ([Transcribe(language="en-US")], []):
        client.send(*request, AudioStart(**FORMAT), *CHUNKS, AudioStop())
        start, *chunks, whole, _ = client.until("transcript-stop")
        transcript = Transcript.from_event(whole)
        assert TranscriptStart.is_type(start.type)
        assert WORDS in transcript.text and transcript.language == "en"
        assert TranscriptChunk.from_event(chunks[-1]).text == transcript.text
    server.wait_for_log(r"wyoming:transcribe.*status=200.*whisper-tiny.*audio_seconds=4\.")


def test_a_bad_event_loses_no_audio(client):
    client.send(AudioStart(**FORMAT), *CHUNKS[:30], AudioChunk(16_000, 9, 1, b"x"), *CHUNKS[30:])
    assert "width" in client.error()
    client.send(Ping("still there?"))
    assert Pong.from_event(client.until("pong")[-1]).text == "still there?"
    client.file.write(b'{"type": "audio-chunk", "payload_length": 9999999}\n')
    client.file.flush()
    assert WORDS in client.until("transcript")[-1].data["text"]
    assert "1 MiB" in client.error()
    assert client.has_ended()


def test_speech_comes_whole_and_a_missing_voice_is_named(server, client):
    refused = Wyoming(server)
    refused.send(Synthesize("Hello.", SynthesizeVoice(name="nobody")))
    assert 'no voice "nobody"' in refused.error() and refused.has_ended()
    client.send(Synthesize("..."))
    assert len(client.until("audio-stop")) > 2
    client.send(Synthesize("Good morning to you all.", SynthesizeVoice(name="piper-ljspeech")))
    assert "good morning" in heard(server, client.until("audio-stop"))
    client.send(Synthesize("Hi.", SynthesizeVoice(name="narrator")))
    assert client.until("audio-stop")[0].data["rate"] == 16_000


def test_streamed_speech_starts_early_and_is_not_repeated(server, client):
    first, second = "Good morning to you all.", " We will walk to the river."
    client.send(SynthesizeStart(), SynthesizeChunk(first))
    events = client.until("audio-chunk")
    client.send(SynthesizeChunk(second), Synthesize(first + second), SynthesizeStop())
    events += client.until("synthesize-stopped")
    text = heard(server, events)
    assert text.count("morning") == text.count("river") == 1 and events[-2].type == "audio-stop"


def test_a_client_that_leaves_has_its_work_stopped(server, client):
    client.send(AudioStart(**FORMAT), *CHUNKS * 20, AudioStop())
    eventually(lambda: server.metric("sessions"))
    client.close()
    server.wait_for_log(r"wyoming:transcribe.*status=499")
    eventually(server.is_idle)

    other = Wyoming(server)
    other.send(SynthesizeStart(), SynthesizeChunk("Go on. " * 2000))
    other.until("audio-chunk")
    other.close()
    server.wait_for_log(r"wyoming:speak.*status=499")


def test_a_client_that_closes_only_its_own_half_is_answered(client):
    client.send(AudioStart(**FORMAT), *CHUNKS, AudioStop())
    client.socket.shutdown(socket.SHUT_WR)
    assert WORDS in client.until("transcript")[-1].data["text"]


def test_a_drain_finishes_the_request_in_flight(tmp_path):
    with Server(tmp_path, "whisper-tiny", wyoming="tcp://127.0.0.1:0") as server:
        idle, client = Wyoming(server), Wyoming(server)
        client.send(AudioStart(**FORMAT), *CHUNKS[:30])
        client.until("transcript-start")
        server.process.send_signal(signal.SIGTERM)
        assert idle.has_ended()
        client.send(*CHUNKS[30:], AudioStop())
        assert WORDS in client.until("transcript")[-1].data["text"]
        assert server.process.wait() == 0
