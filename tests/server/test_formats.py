"""Audio whose header can't say all: FLAC that is still being made, raw PCM, and G.711."""

import io

import pytest
import soundfile
from live_clients import FishLive, spoken
from serving import fixed_speech


def test_a_long_flac_has_its_true_length_unless_it_must_stream(server):
    text = "The kettle has boiled, and the tea is ready.\n\n" * 8
    request = fixed_speech(10, model="gpa", input=text, sample_rate=16000)
    samples = server.speak(request).content
    flac = server.speak(request | {"response_format": "flac"}).content
    assert soundfile.read(io.BytesIO(flac), dtype="int16")[0].tobytes() == samples

    fish = {"text": "Hi.", "format": "flac"}
    whole, streamed = (
        server.http.post("/v1/tts", json=fish | {"streaming": it}) for it in (False, True)
    )
    assert len(soundfile.read(io.BytesIO(whole.content))[0]) > 0
    assert streamed.content.startswith(b"fLaC") and "content-length" not in streamed.headers


@pytest.mark.parametrize(("law", "media"), [("ulaw", "audio/pcmu"), ("alaw", "audio/pcma")])
def test_every_speech_route_has_the_telephones_formats(server, law, media):
    request = {"input": "Good morning.", "response_format": "pcm", "seed": 1}
    expected = memoryview(server.speak(request | {"sample_rate": 8000}).content).cast("h")
    reply = server.speak(request | {"response_format": law})
    assert (reply.headers["content-type"], reply.headers["x-sample-rate"]) == (media, "8000")
    raw = {"format": "RAW", "subtype": law, "samplerate": 8000, "channels": 1, "dtype": "int16"}
    samples = soundfile.read(io.BytesIO(reply.content), **raw)[0]
    assert samples.tolist() == pytest.approx(expected.tolist(), rel=1 / 16, abs=16)

    fish = {"text": "Good morning.", "format": law, "seed": 1}
    assert server.http.post("/v1/tts", json=fish).content == reply.content
    live = FishLive(server, **fish, sample_rate=None)
    live.send("stop")
    assert b"".join(live.rest()[0]) == reply.content
    gpa = fish | {"response_format": law, "voice_name": "piper-ljspeech"}
    file = server.http.get(server.http.post("/api/tts", json=gpa).json()["audio_url"])
    assert (file.content, file.headers["content-type"]) == (reply.content, media)


@pytest.mark.parametrize(
    "route, field",
    [("/v1/audio/transcriptions", "file"), ("/v1/asr", "audio"), ("/api/asr", "audio")],
)
def test_raw_pcm_is_read_once_its_format_is_given(server, route, field):
    def post(**fields):
        return server.http.post(route, files={field: spoken(8000, "ULAW")}, data=fields)

    assert "`raw`" in post().text
    misspelt = post(raw="ulaw")
    assert misspelt.status_code == 400 and "ENCODING:RATE" in misspelt.text
    if route == "/api/asr":
        # Its model has random weights.
        assert post(raw="mulaw:8000", max_new_tokens=2).status_code == 200
    else:
        assert "brown fox" in post(raw="mulaw:8000").json()["text"]
