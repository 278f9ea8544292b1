"""Captions over HTTP, and what Kokoro-FastAPI's clients send to any voice."""

import base64
import io
import json

import pytest
import soundfile
from serving import events, fixed_speech

REQUEST = {"input": "It costs $12.50. [pause:1.5s] Thanks!", "response_format": "pcm", "seed": 1}
WORDS = ["It", "costs", "$12.50.", "Thanks!"]


def captioned(server, request):
    return server.http.post("/dev/captioned_speech", json=request).raise_for_status()


def test_a_stream_and_a_whole_reply_have_the_same_audio_and_times(server):
    whole = captioned(server, REQUEST | {"stream": False}).json()
    chunks = [json.loads(line) for line in captioned(server, REQUEST).text.splitlines()]
    assert len(chunks) > 1 and {chunk["audio_format"] for chunk in chunks} == {"audio/pcm"}
    audio = b"".join(base64.b64decode(chunk["audio"]) for chunk in chunks)
    assert audio == base64.b64decode(whole["audio"]) == server.speak(REQUEST).content
    stamps = whole["timestamps"]
    assert [stamp for chunk in chunks for stamp in chunk["timestamps"]] == stamps
    assert [stamp["word"] for stamp in chunks[0]["timestamps"]] == WORDS[:3]
    assert [stamp["word"] for stamp in stamps] == WORDS
    assert stamps[3]["start_time"] - stamps[2]["end_time"] == pytest.approx(1.55, abs=0.15)
    assert 0 <= len(audio) / 48000 - stamps[3]["end_time"] < 0.5
    untimed = captioned(server, REQUEST | {"stream": False, "return_timestamps": False})
    assert untimed.json()["timestamps"] == []


def test_events_have_captions_only_when_asked(server):
    request = REQUEST | {"stream_format": "sse"}
    plain, timed = (events(server.speak(request | {"captions": it})) for it in (False, True))
    assert [event for event in timed if event["type"] != "speech.caption"] == plain
    assert timed[0]["type"] == "speech.caption"
    segments = [event["segment"] for event in timed if event["type"] == "speech.caption"]
    assert [word["text"] for segment in segments for word in segment["words"]] == WORDS


def test_a_decoder_times_sentences(server):
    request = fixed_speech(5, model="gpa", input="It is 2. Bye.", stream=False)
    stamps = captioned(server, request).json()["timestamps"]
    assert [stamp["word"] for stamp in stamps] == ["It is 2.", "Bye."]


def test_phonemes_are_spoken_and_their_word_is_captioned(server):
    request = REQUEST | {"input": "A [dog](/kˈAk/).", "stream": False, "lang_code": "a"}
    reply = captioned(server, request).json()
    assert [stamp["word"] for stamp in reply["timestamps"]] == ["A", "dog."]
    assert base64.b64decode(reply["audio"]) == server.speak(REQUEST | {"input": "A cake."}).content


def test_a_whole_file_has_its_length_and_the_volume_is_multiplied(server):
    def samples(**fields):
        reply = server.speak(REQUEST | {"response_format": "wav", "stream": False} | fields)
        assert int.from_bytes(reply.content[4:8], "little") == len(reply.content) - 8
        return soundfile.read(io.BytesIO(reply.content))[0]

    assert samples(volume_multiplier=0.5) == pytest.approx(samples() / 2, abs=1e-4)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"captions": True}, "stream_format sse"),
        ({"lang_code": "e"}, 'speak "es"; it speaks en'),
        ({"volume_multiplier": -1}, "from 0 to 10"),
        ({"input": "[voice:af_sky] Hi.", "allow_voice_tags": True}, "a request for each voice"),
    ],
)
def test_what_cannot_be_followed_is_refused(server, fields, cause):
    reply = server.speak(REQUEST | fields)
    assert reply.status_code == 400 and cause in reply.json()["error"]["message"]
