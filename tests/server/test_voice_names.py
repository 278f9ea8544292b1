"""Which voice a request's `voice` means."""

import io
import shutil

import numpy as np
import pytest
import soundfile
from serving import SAMPLE, Server, fixed_speech

# Names that mean other voices, and that a release could store.
HIDDEN = ["default", "echo", "nova", "one", "ann"]


@pytest.fixture(scope="module")
def voiced(tmp_path_factory, release):
    folder = tmp_path_factory.mktemp("voiced")
    (folder / "voices").mkdir()
    for name in ["bea", *HIDDEN]:
        shutil.copy(release / "voices/codes.voice", folder / f"voices/{name}.voice")
    models = [f"one={release / 'piper'}", f"two={release / 'piper'}", release / "gpa"]
    with Server(folder, *models, voice_aliases="alloy=two/ann,nova=bea,host=stored/echo") as server:
        yield server


def test_pipers_voices_are_listed_and_each_can_be_picked(voiced):
    def level(voice):
        """The toy voice's samples are a tenth of its speaker's number, plus a little."""
        request = {"input": "ab", "response_format": "pcm", "sample_rate": 16000, "temperature": 0}
        reply = voiced.speak(request | {"voice": voice})
        return round(np.frombuffer(reply.content, np.int16).max() / 3276.8)

    listed = {card["id"]: card for card in voiced.http.get("/v1/audio/voices").json()["voices"]}
    assert (listed["two/ann"]["model"], listed["bea"]["model"]) == ("two", None)
    before = voiced.metric("audio_seconds_total", model="two")
    assert [level(voice) for voice in ("echo", "one", "one/1", "ann")] == [0, 0, 1, 2]
    assert voiced.metric("audio_seconds_total", model="two") == before
    assert [level(voice) for voice in ("two", "two/0", "two/ann", "alloy")] == [0, 0, 2, 2]
    assert voiced.metric("first_audio_seconds_count", model="two") == 4
    assert voiced.speak({"input": "ab", "voice": "two/3"}).status_code == 404


def test_an_alias_picks_a_stored_voice_and_default_never_does(voiced):
    def audio(**fields):
        reply = voiced.speak(fixed_speech(5, **fields))
        assert reply.status_code == 200
        return reply.content

    own, stored = audio(model="gpa"), audio(voice="bea")
    assert audio(voice="nova") == stored != own
    assert audio(model="gpa", voice="default") == audio(model="gpa", voice="alloy") == own
    assert "choose another name" in voiced.add_voice("default").text


@pytest.mark.parametrize("name", ["sage", " alloy ", "piper-ljspeech", "two", "ann", "1", "host"])
def test_no_route_stores_a_voice_under_a_name_that_means_another(voiced, name):
    post, files, before = voiced.http.post, {"audio": SAMPLE}, voiced.voices()
    for reply in [
        voiced.add_voice(name, overwrite="true"),
        post("/v1/references/add", files=files, data={"id": name, "text": "Hi."}),
        post("/v1/references/update", json={"old_reference_id": "bea", "new_reference_id": name}),
        post("/api/voices/register-upload", files=files, data={"name": name}),
    ]:
        assert reply.status_code == 400 and "choose another name" in reply.text
    assert voiced.voices() == before


def test_a_voice_that_has_such_a_name_takes_no_request_and_is_reached_by_its_id(voiced):
    def audio(voice, **fields):
        request = {"input": "ab", "response_format": "pcm", "seed": 1, "max_new_tokens": 5}
        return voiced.speak(request | fields | {"voice": voice}).raise_for_status().content

    http, stored = voiced.http, audio("bea")
    ids = sorted(["bea", *(f"stored/{name}" for name in HIDDEN)])
    cards = http.get("/v1/audio/voices").json()["voices"]
    assert sorted(card["id"] for card in cards if not card["model"]) == ids
    assert sorted(http.get("/v1/references/list?format=json").json()["reference_ids"]) == ids
    assert sorted(it["name"] for it in http.get("/api/voices").json()["voices"][1:]) == ids
    assert all(audio(voice) == stored for voice in [*ids, "host"])
    assert all(audio(voice) != stored for voice in ("default", "echo", "one", "ann"))
    assert audio("echo", model="gpa") != stored == audio("ann", model="gpa")
    assert 'the stored one is called "stored/echo"' in voiced.log()

    renaming = {"old_reference_id": "stored/ann", "new_reference_id": "anne"}
    assert http.post("/v1/references/update", json=renaming).status_code == 200
    assert audio("anne") == stored
    for voice in ("stored%2Fone", "nova"):
        assert http.delete(f"/v1/audio/voices/{voice}").status_code == 200


@pytest.mark.parametrize("offset, hiss", [(0.0, 0.0), (0.2, 0.0), (0.0, 0.004)])
def test_a_silent_recording_is_no_voice(voiced, offset, hiss):
    file = io.BytesIO()
    soundfile.write(file, np.random.default_rng(0).normal(offset, hiss, 16000), 16000, format="WAV")
    refused = voiced.add_voice("hush", file.getvalue())
    assert refused.status_code == 400 and "silent" in refused.text
    assert "hush" not in voiced.voices()
