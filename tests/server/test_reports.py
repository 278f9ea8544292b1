"""What a reply tells the caller, and what the log and the metrics tell the operator."""

import io
import json

import pytest
import soundfile
from serving import ENDLESS, PATIENCE, SAMPLE, Server, events, eventually, fixed_speech

SPEECH = "/v1/audio/speech"


@pytest.fixture(scope="module")
def logged(tmp_path_factory, release):
    folder = tmp_path_factory.mktemp("logged")
    with Server(folder, release / "gpa", log_format="json") as server:
        yield server


def lines_of(server, request_id):
    def lines():
        found = [json.loads(line) for line in server.log().splitlines() if request_id in line]
        return found if any("route" in line for line in found) else None

    return eventually(lines, 30)


def half_of_a_wav():
    file = io.BytesIO()
    soundfile.write(file, *soundfile.read(io.BytesIO(SAMPLE)), format="WAV")
    return file.getvalue()[: len(file.getvalue()) // 2]


def test_every_kind_of_transcript_says_that_audio_was_missing(server):
    audio = half_of_a_wav()
    replies = {kind: server.transcribe(audio, response_format=kind) for kind in ("json", "srt")}
    for route in ("/v1/asr", "/api/asr"):
        replies[route] = server.http.post(route, files={"audio": audio}, data={"max_new_tokens": 2})
    for kind, reply in replies.items():
        assert "incomplete" in reply.headers["x-warning"], kind
        assert kind == "srt" or "incomplete" in reply.json()["warnings"][0], kind
    assert "incomplete" in events(server.transcribe(audio, stream="true"))[-1]["warnings"][0]

    whole = server.transcribe(SAMPLE)
    assert "x-warning" not in whole.headers and "warnings" not in whole.json()


def test_a_reply_says_that_text_was_cut_short_or_skipped(server):
    cut = server.transcribe(SAMPLE, max_new_tokens=4, response_format="text")
    assert "cut short" in cut.headers["x-warning"]
    speech = {"input": "Hello there.", "model": "gpa", "max_new_tokens": 2, "seed": 1}
    assert "cut short" in events(server.speak(speech | {"stream_format": "sse"}))[-1]["warnings"][0]
    assert (
        "warnings"
        not in events(server.speak(fixed_speech(2, model="gpa", stream_format="sse")))[-1]
    )

    # The user's own words are quoted, and a header takes only ASCII.
    assert 'first: "??????' in server.speak({"input": "Привет."}).headers["x-warning"]


def test_the_log_line_has_the_model_the_audio_and_each_stage(logged):
    reply = logged.speak(fixed_speech(25))
    [line] = lines_of(logged, reply.headers["x-request-id"])
    assert (line["model"], line["audio_seconds"], line["status"]) == ("gpa", 0.5, 200)
    assert line["inference_ms"] > 0
    assert line["upload_ms"] + line["queue_ms"] + line["inference_ms"] <= line["ms"]
    assert logged.metric("queue_wait_seconds_count", model="gpa") >= 1


def test_a_warning_in_the_log_has_its_requests_id(logged):
    request_id = logged.transcribe(half_of_a_wav(), max_new_tokens=2).headers["x-request-id"]
    *warnings, line = lines_of(logged, request_id)
    assert any("incomplete" in warning["message"] for warning in warnings)
    assert {warning["span"]["request_id"] for warning in warnings} == {request_id}
    assert 1 < line["audio_seconds"] < 3


def test_a_stream_that_is_broken_off_is_not_logged_as_a_success(tmp_path, release):
    settings = {"drain_timeout": 0.1, "log_format": "json"}
    with Server(tmp_path, release / "gpa", **settings) as server:
        with server.http.stream("POST", SPEECH, json=ENDLESS) as reply:
            blocks = reply.iter_bytes()
            next(blocks)
            server.process.terminate()
            assert server.process.wait(PATIENCE) == 1
        [line] = lines_of(server, reply.headers["x-request-id"])
        assert (line["status"], line["error"]) == (503, "the server stopped first")
