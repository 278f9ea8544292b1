"""The clients of Fish Speech's and GPA's own servers."""

import base64
import io
import wave

import fish_audio_sdk
import fishaudio
import msgpack
import numpy as np
import pytest
from serving import SAMPLE, SAMPLE_TEXT, Server, random_checkpoint

SHORT = {"text": "Hello there.", "max_new_tokens": 8, "seed": 3}


@pytest.fixture(scope="module")
def fish(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fish")
    with Server(folder, random_checkpoint("fish", folder)) as server:
        yield server


def read_wav(data):
    """The rate and the samples of a file whose header must give its true length."""
    with wave.open(io.BytesIO(data)) as file:
        samples = file.readframes(file.getnframes())
        assert len(samples) == 2 * file.getnframes() > 0
        return file.getframerate(), samples


def are_alike(one, other):
    """The same 16-bit samples, but for rounding in blocks of other sizes."""
    one, other = (np.frombuffer(samples, np.int16).astype(int) for samples in (one, other))
    return len(one) == len(other) and np.abs(one - other).max() <= 2


def test_the_sdk_speaks_and_transcribes(server):
    session = fish_audio_sdk.Session("unused", base_url=server.url)
    audio = b"".join(session.tts(fish_audio_sdk.TTSRequest(text="Good morning to you all.")))
    transcript = session.asr(fish_audio_sdk.ASRRequest(audio=audio))
    assert (
        "morning" in transcript.text.lower()
        and transcript.segments[0].end <= transcript.duration + 0.001
    )
    with pytest.raises(fish_audio_sdk.HttpCodeErr) as raised:
        list(session.tts(fish_audio_sdk.TTSRequest(text="Hello.", reference_id="nobody")))
    assert raised.value.status == 404


def test_the_sdk_clones_with_s2_pro(fish):
    client = fishaudio.FishAudio(api_key="unused", base_url=fish.url)
    references = [fishaudio.ReferenceAudio(audio=SAMPLE, text=SAMPLE_TEXT)]
    config = fishaudio.TTSConfig(format="wav", max_new_tokens=8)
    assert (
        read_wav(client.tts.convert(text="Hi.", references=references, config=config))[0] == 44100
    )


def test_json_and_msgpack_and_streaming_give_the_same_samples(fish):
    def request(audio, **fields):
        return SHORT | {"references": [{"audio": audio, "text": SAMPLE_TEXT}]} | fields

    def packed(**fields):
        headers = {"content-type": "application/msgpack"}
        body = msgpack.packb(request(SAMPLE, **fields))
        return fish.http.post("/v1/tts", content=body, headers=headers).content

    _, samples = read_wav(packed())
    as_json = fish.http.post("/v1/tts", json=request(base64.b64encode(SAMPLE).decode()))
    assert are_alike(read_wav(as_json.content)[1], samples)
    assert are_alike(packed(streaming=True), samples)
    assert not are_alike(read_wav(packed(seed=4))[1], samples)


def test_references_are_added_renamed_and_deleted(fish):
    def add():
        data = {"id": "first one", "text": SAMPLE_TEXT}
        return fish.http.post("/v1/references/add", data=data, files={"audio": SAMPLE})

    assert msgpack.unpackb(add().content)["reference_id"] == "first one"
    assert add().json()["statusCode"] == 409
    names = {"old_reference_id": "first one", "new_reference_id": "second"}
    assert fish.http.post("/v1/references/update?format=json", json=names).json()["success"]
    listed = fish.http.get("/v1/references/list", headers={"accept": "application/json"})
    assert listed.json()["reference_ids"] == ["second"]
    read_wav(fish.http.post("/v1/tts", json=SHORT | {"reference_id": "second"}).content)
    for status in (200, 404):
        reply = fish.http.request(
            "DELETE", "/v1/references/delete", json={"reference_id": "second"}
        )
        assert reply.status_code == status


def test_fish_errors_and_health(server):
    def post(body, media_type):
        return server.http.post("/v1/tts", content=body, headers={"content-type": media_type})

    assert server.http.post("/v1/health").json() == {"status": "ok"}
    assert post(b"Hello", "text/plain").json()["statusCode"] == 415
    nested = b"\x81\xa1x" + b"\x91" * 100_000 + b"\x00"
    for body in (b"", b"\xc1", nested):
        assert post(body, "application/msgpack").json()["error"] == "Bad Request"


def test_gpa_registers_a_voice_and_speaks_in_it(server):
    def register(**fields):
        data = {"name": "gpa voice"} | fields
        return server.http.post("/api/voices/register-upload", data=data, files={"audio": SAMPLE})

    assert register().json()["voice"]["name"] == "gpa voice"
    assert (register().status_code, register(overwrite="true").status_code) == (409, 200)
    for route in ("/api/voices", "/api/health"):
        names = [voice["name"] for voice in server.http.get(route).json()["voices"]]
        assert names[0] == "default" and "gpa voice" in names

    request = {"text": "Hi.", "max_new_tokens": 32, "decoder_precision": "fp16"}
    reply = server.http.post("/api/tts", json=request | {"voice_name": "gpa voice"}).json()
    rate, samples = read_wav(server.http.get(reply["audio_url"]).content)
    assert (reply["ok"], rate, len(samples)) == (True, 16000, reply["semantic_count"] * 640)
    paused = request | {"text": "Hi.\n\nHi.", "max_new_tokens": 2}
    assert server.http.post("/api/tts", json=paused).json()["semantic_count"] <= 4
    unknown = server.http.post("/api/tts", json=request | {"voice_name": "nobody"})
    assert unknown.status_code == 404 and "nobody" in unknown.json()["detail"]


def test_gpa_transcribes_the_part_that_is_asked_for(server):
    def seconds_heard(**fields):
        before = server.metric("audio_seconds_total", model="gpa", task="transcribe")
        data, files = {"max_new_tokens": 4} | fields, {"audio": ("clip.flac", SAMPLE)}
        reply = server.http.post("/api/asr", data=data, files=files).json()
        assert reply["filename"] == "clip.flac" and isinstance(reply["text"], str)
        return server.metric("audio_seconds_total", model="gpa", task="transcribe") - before

    assert seconds_heard(begin_time=-1, end_time=-1) > 3
    assert seconds_heard(begin_time=0.5, end_time=2.5) == pytest.approx(2)
    assert seconds_heard(max_audio_seconds=1) == pytest.approx(1)


def test_no_route_reads_a_path(server, tmp_path):
    path = tmp_path / "voice.flac"
    path.write_bytes(SAMPLE)
    by_path = {"name": "by path", "audio_path": str(path)}
    assert server.http.post("/api/voices/register-path", json=by_path).status_code == 404
    assert server.http.post("/api/asr", data={"audio": str(path)}).status_code == 400
    assert server.http.get("/outputs/..%2Flog").status_code == 404
