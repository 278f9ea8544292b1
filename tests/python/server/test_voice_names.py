"""Which voice a request's `voice` means."""

import io
import shutil

import numpy as np
import pytest
import soundfile
from serving import Server, fixed_speech


@pytest.fixture(scope="module")
def voiced(tmp_path_factory, release):
    folder = tmp_path_factory.mktemp("voiced")
    (folder / "voices").mkdir()
    # GPA's own registry has a voice of this name, and importing it stores one.
    shutil.copy(release / "voices/codes.voice", folder / "voices/default.voice")
    shutil.copy(release / "voices/codes.voice", folder / "voices/bea.voice")
    models = [f"one={release / 'piper'}", f"two={release / 'piper'}", release / "gpa"]
    with Server(folder, *models, voice_aliases="alloy=two/ann,nova=bea") as server:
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


def test_a_stored_voice_comes_before_openais_of_that_name(voiced):
    assert voiced.add_voice("sage").status_code == 200
    routed, named = (
        voiced.speak(fixed_speech(5, voice="sage", model=it)) for it in ("tts-1", "gpa")
    )
    assert routed.status_code == 200 and routed.content == named.content


@pytest.mark.parametrize("offset, hiss", [(0.0, 0.0), (0.2, 0.0), (0.0, 0.004)])
def test_a_silent_recording_is_no_voice(voiced, offset, hiss):
    file = io.BytesIO()
    soundfile.write(file, np.random.default_rng(0).normal(offset, hiss, 16000), 16000, format="WAV")
    refused = voiced.add_voice("hush", file.getvalue())
    assert refused.status_code == 400 and "silent" in refused.text
    assert "hush" not in voiced.voices()
