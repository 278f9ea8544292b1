"""Each field has a limit, and long work stops when its client leaves."""

import base64
import io
import resource
import select

import msgpack
import numpy as np
import pytest
import soundfile
from serving import SAMPLE, Server, eventually, fixed_speech

SPEECH = "/v1/audio/speech"
FILES = {"file", "audio", "audio_sample", "known_speaker_references"}


def encodings(fields):
    packed = {"content-type": "application/msgpack"}
    yield {"json": fields}
    yield {"content": msgpack.packb(fields), "headers": packed}
    yield {"data": fields}
    yield {"data": fields, "files": {"unused": b"x"}}


def body_fields(server):
    document = server.http.get("/openapi.json").json()
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            for body in list(route.get("requestBody", {}).get("content", {}).values())[:1]:
                schema = document["components"]["schemas"][body["schema"]["$ref"].split("/")[-1]]
                yield from ((method, path, name) for name in schema["properties"])


def test_every_field_of_every_route_is_bounded_in_every_encoding(server):
    fields = list(body_fields(server))
    assert ("post", "/v1/audio/transcriptions", "keywords") in fields
    for method, path, name in fields:
        for value in [["x"] * 501] + ([] if name in FILES else ["x" * 20_001]):
            for body in encodings({name: value}):
                reply = server.http.request(method, path, **body)
                assert reply.status_code == 400, (path, name)
                assert f"`{name}` is over the limit" in reply.text, (path, name)


def test_a_form_that_is_not_utf8_is_refused(server):
    form = {"content-type": "application/x-www-form-urlencoded"}
    reply = server.http.post(SPEECH, content=b"input=caf%E9", headers=form)
    assert reply.status_code == 400 and "utf-8" in reply.text


def test_nested_values_and_names_are_bounded(server):
    for fields, cause, param in [
        ({"voice": [[0] * 400] * 3}, "1024 values", "voice"),
        ({"references": [{"audio": ""}] * 17}, "16 items", "references"),
        ({"references": [{"audio": "", "text": "x" * 6000}] * 2}, "10000 characters", None),
        ({"x" * 257: 1}, "256 bytes", None),
    ]:
        error = server.speak({"input": "Hi."} | fields).json()["error"]
        assert cause in error["message"] and error["param"] == param


def test_values_at_the_limits_are_taken(server):
    keywords = {"keywords[]": [f"word{number}" for number in range(500)]}
    reply = server.transcribe(
        SAMPLE, model="gpa", prompt="é" * 10_000, max_new_tokens=2, **keywords
    )
    assert reply.status_code == 200


def test_a_request_for_speech_has_less_room_than_a_recording(server):
    body = bytes(65 << 20)
    for path in (SPEECH, "/v1/tts", "/api/tts"):
        refused = server.http.post(path, content=body)
        assert refused.status_code == 413 and "64 MiB" in refused.text
    assert server.http.post("/v1/asr", content=body).status_code == 400


def test_piper_stops_inside_a_sentence_when_its_client_leaves(server):
    with server.send(SPEECH, {"input": "Hi " + "777777 " * 40, "speed": 0.25}) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        # The first audio has come while most of the sentence is still to be made.
        assert server.metric("streams", model="piper-ljspeech") == 1
    eventually(server.is_idle, 30)


def test_references_that_cannot_fit_together_are_refused(tmp_path, release):
    file = io.BytesIO()
    soundfile.write(file, np.sin(np.arange(8 * 8000)) / 2, 8000, format="FLAC")
    reference = {"audio": base64.b64encode(file.getvalue()).decode(), "text": "Hum."}
    with Server(tmp_path, release / "fish", max_seq_len=512) as server:
        reply = server.speak(fixed_speech(2, references=[reference] * 16))
        assert reply.status_code == 400 and "s in all" in reply.text


def test_a_trickle_is_dropped_though_it_never_goes_quiet(tmp_path, gpa):
    with (
        Server(tmp_path, gpa, client_timeout=1) as server,
        server.send(SPEECH, {"input": "x" * 500_000}, missing=1000) as connection,
    ):
        for _ in range(100):
            if select.select([connection], [], [], 0.2)[0]:
                break
            connection.sendall(b"x")
        else:
            pytest.fail("the upload was never dropped")
        assert connection.recv(12) == b"HTTP/1.1 408"


@pytest.mark.parametrize(("count", "size", "most_files"), [(8, (1 << 20) - 100, 1000), (90, 9, 64)])
def test_stalled_uploads_give_way_when_memory_or_files_run_out(
    tmp_path, gpa, count, size, most_files
):
    with Server(tmp_path, gpa, max_upload="1MiB", client_timeout="1h") as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (most_files, most_files))
        stalled = [server.send(SPEECH, {"input": "x" * size}, missing=1) for _ in range(count)]

        def dropped():
            assert server.speak(fixed_speech(1, pad=" " * 5000)).status_code == 200
            return select.select(stalled, [], [], 0)[0]

        answered = eventually(dropped, 30)
        assert answered[0].recv(12) == b"HTTP/1.1 408"
