"""Wyoming, with its own package, sending what Home Assistant sends."""

import io
import signal
import socket
import wave

import pytest
from live_clients import WORDS, pieces, spoken
from serving import PATIENCE, Server, eventually
from wyoming.asr import Transcribe, Transcript, TranscriptChunk, TranscriptStart
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import read_event, write_event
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


class Client:
    def __init__(self, server):
        port = int(server.wait_for_log(r"Wyoming on tcp://127.0.0.1:(\d+)\D")[1])
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
            self.file = connection.makefile("rwb")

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


@pytest.fixture
def client(server):
    client = Client(server)
    yield client
    client.file.close()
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


def test_a_connection_transcribes_twice_and_outlives_a_refusal(server, client):
    client.send(Transcribe(language="tlh"), AudioStart(**FORMAT), *CHUNKS[:3], AudioStop())
    assert "no language" in client.error()
    for request in ([Transcribe(language="en-US")], []):
        client.send(*request, AudioStart(**FORMAT), *CHUNKS, AudioStop())
        start, *chunks, whole, _ = client.until("transcript-stop")
        transcript = Transcript.from_event(whole)
        assert TranscriptStart.is_type(start.type)
        assert WORDS in transcript.text and transcript.language == "en"
        assert WORDS in "".join(TranscriptChunk.from_event(it).text for it in chunks).lower()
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
    assert read_event(client.file) is None


def test_speech_comes_whole_and_a_missing_voice_is_named(server, client):
    client.send(Synthesize("Hello.", SynthesizeVoice(name="nobody")))
    assert 'no voice "nobody"' in client.error()
    client.send(Synthesize("Good morning to you all.", SynthesizeVoice(name="piper-ljspeech")))
    assert "good morning" in heard(server, client.until("audio-stop"))
    client.send(Synthesize("Hi.", SynthesizeVoice(name="narrator")))
    assert client.until("audio-stop")[0].data["rate"] == 16_000


def test_streamed_speech_starts_early_and_is_not_repeated(server, client):
    first, second = "Good morning to you all. ", "We will walk to the river."
    client.send(SynthesizeStart(), SynthesizeChunk(first))
    events = client.until("audio-chunk")
    client.send(SynthesizeChunk(second), Synthesize(first + second), SynthesizeStop())
    events += client.until("synthesize-stopped")
    text = heard(server, events)
    assert text.count("morning") == text.count("river") == 1 and events[-2].type == "audio-stop"


def test_a_client_that_leaves_frees_what_it_held(server, client):
    client.send(AudioStart(**FORMAT), *CHUNKS)
    other = Client(server)
    other.send(SynthesizeStart(), SynthesizeChunk("Go on. " * 2000))
    other.until("audio-chunk")
    assert server.metric("sessions") == 1
    other.file.close()


def test_a_drain_finishes_the_request_in_flight(tmp_path):
    with Server(tmp_path, "whisper-tiny", wyoming="tcp://127.0.0.1:0") as server:
        idle, client = Client(server), Client(server)
        client.send(AudioStart(**FORMAT), *CHUNKS[:30])
        client.until("transcript-start")
        server.process.send_signal(signal.SIGTERM)
        assert read_event(idle.file) is None
        client.send(*CHUNKS[30:], AudioStop())
        assert WORDS in client.until("transcript")[-1].data["text"]
        assert server.process.wait() == 0
