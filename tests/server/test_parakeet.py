"""A random Parakeet as the first model of a server, with Whisper beside it."""

import pytest
from serving import SAMPLE, SAMPLE_TEXT, Server, random_checkpoint


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parakeet")
    with Server(folder, random_checkpoint("parakeet", folder), "whisper-tiny") as server:
        yield lambda route="transcriptions", **fields: server.http.post(
            f"/v1/audio/{route}", files={"file": SAMPLE}, data=fields
        )


def test_it_has_words_and_scores_and_subtitles(post):
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": ["word", "segment"]}
    reply = post(**fields).json()
    assert " ".join(word["word"].strip() for word in reply["words"]) == reply["text"] != SAMPLE_TEXT
    assert all(0 <= word["start"] <= word["end"] <= reply["duration"] for word in reply["words"])
    assert all(segment["avg_logprob"] < 0 and segment["tokens"] for segment in reply["segments"])
    assert reply["words"][0]["word"].strip() in post(response_format="srt").text


def test_what_it_cannot_do_goes_to_whisper_unless_it_is_named(post):
    assert "fox" in post("translations").json()["text"]
    assert post(language="de").json() == post().json()
    assert post(language="ja", max_new_tokens=4).status_code == 200
    assert "fox" in post(**{"languages[]": ["en", "ja"]}).json()["text"]
    assert post(**{"languages[]": ["en", "de"]}).json() == post().json()
    for route, fields, cause in (
        ("transcriptions", {"languages[]": ["en", "ja"]}, "has no language"),
        ("translations", {}, "can't translate"),
        ("transcriptions", {"language": "ja"}, "has no language"),
    ):
        refused = post(route, model="parakeet", **fields)
        assert refused.status_code == 400 and cause in refused.text


def test_keywords_reach_both_models(post):
    for model in ("parakeet", "whisper-tiny"):
        fields = {"model": model, "response_format": "verbose_json"}
        plain = post(**fields).json()["text"]
        # The random model's words are respelt with their last letter doubled.
        alike = [word + word[-1] for word in plain.split()]
        keywords = alike if model == "parakeet" else ["Quick Brown Fox"]
        texts = (post(**fields, **{"keywords[]": [it]}).json()["text"] for it in keywords)
        assert any(text != plain for text in texts)
    for model, keywords, cause in (
        ("whisper-tiny", [f"Living room lamp {number}" for number in range(100)], "only the first"),
        *[("parakeet", ["北京"], "can't spell")] * 2,
    ):
        warnings = post(model=model, **{"keywords[]": keywords}).json()["warnings"]
        assert sum(cause in warning for warning in warnings) == 1
    assert "101 characters" in post(keywords="a" * 101).text
