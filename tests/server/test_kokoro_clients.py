"""The names by which Kokoro-FastAPI's clients ask for its model and its voices."""

import base64

import openai
import pytest
from serving import Server, random_checkpoint


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A random Kokoro under another name, behind the default voice."""
    folder = tmp_path_factory.mktemp("kokoro")
    kokoro = f"narrator={random_checkpoint('kokoro', folder)}"
    with Server(folder / "server", "piper-ljspeech", kokoro) as server:
        yield server


@pytest.fixture(scope="module")
def say(server):
    api = openai.OpenAI(base_url=f"{server.url}/v1", api_key="not-needed", max_retries=0)

    def say(voice, model="kokoro", **fields):
        request = {"input": "Hi all.", "response_format": "pcm", "extra_body": {"seed": 1} | fields}
        return api.audio.speech.create(model=model, voice=voice, **request).content

    return say


def test_the_model_and_its_voices_are_listed(server):
    models = {card["id"]: card["alias_of"] for card in server.http.get("/v1/models").json()["data"]}
    assert (models["kokoro"], models["tts-1"]) == ("narrator", "piper-ljspeech")
    ids = [voice["id"] for voice in server.http.get("/v1/audio/voices").json()["voices"]]
    assert {"piper-ljspeech", "af_heart", "af_sky"} <= set(ids) and "narrator" not in ids
    assert server.http.get("/v1/audio/voices?legacy=true").json() == {"voices": ids}


def test_names_aliases_and_mixes_choose_the_voice(say):
    heart, sky, mix = say("af_heart"), say("af_sky"), say("af_heart(2)+af_sky(1)")
    assert len({heart, sky, mix}) == 3
    assert say("default") == heart and say("shimmer") == sky
    # Only Kokoro has these voices, so it takes the request.
    assert say("af_heart(2) + shimmer", model="tts-1") == mix
    assert say("af_heart", lang_code="a") == heart != say("af_heart", lang_code="e")


@pytest.mark.parametrize(
    ("voice", "fields", "cause"),
    [
        ("af_heart+af_none", {}, "no voice"),
        ("af_heart(much)", {}, "much"),
        ("voices/af_heart.bin", {}, "no voice"),
        ("af_heart", {"lang_code": "j"}, "speak"),
    ],
)
def test_a_bad_voice_or_language_is_refused(say, voice, fields, cause):
    with pytest.raises((openai.BadRequestError, openai.NotFoundError), match=cause):
        say(voice, **fields)


def test_captioned_speech_is_kokoros_by_default(server, say):
    request = {"input": "Hi all.", "response_format": "pcm", "seed": 1, "stream": False}
    reply = server.http.post("/dev/captioned_speech", json=request).json()
    assert base64.b64decode(reply["audio"]) == say("af_heart")
    assert [stamp["word"] for stamp in reply["timestamps"]] == ["Hi", "all."]
