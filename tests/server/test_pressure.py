"""Batching, limits, and clients that leave or stall."""

import base64
import io
import json
import select
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import soundfile
from serving import BINARY, ENDLESS, SAMPLE, Server, eventually, fixed_speech, read_all

SPEECH = "/v1/audio/speech"
TRANSCRIPTIONS = "/v1/audio/transcriptions"


@pytest.fixture(scope="module")
def roomy(tmp_path_factory, gpa):
    # Quantized matmuls round differently in a batch, which can flip a draw.
    with Server(tmp_path_factory.mktemp("roomy"), gpa, max_streams=4, quantize="none") as server:
        yield server


@pytest.fixture(scope="module")
def tight(tmp_path_factory, gpa):
    limits = {"slots": 1, "max_queue": 1, "max_upload": "1MiB", "max_voices": 1}
    with Server(tmp_path_factory.mktemp("tight"), gpa, max_audio="20m", **limits) as server:
        yield server


def silence(minutes, sized=True):
    file = io.BytesIO()
    soundfile.write(file, np.zeros(minutes * 60 * 1000, np.int16), 1000, format="FLAC")
    flac = bytearray(file.getvalue())
    if not sized:
        flac[22:26] = bytes(4)
    return bytes(flac)


def long_recording():
    """An hour, all of which the model must transcribe."""
    return {"file": base64.b64encode(silence(60)).decode(), "vad": False}


def test_batched_streams_equal_lone_ones(roomy):
    def samples(seed):
        reply = roomy.speak(fixed_speech(100, seed=seed, temperature=1))
        return np.frombuffer(reply.content, np.int16).astype(int)

    alone = list(map(samples, range(6)))
    steps = roomy.metric("steps_total")
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(samples, range(6)))
    assert roomy.metric("steps_total") - steps < 600, "no step was shared"
    for one, other in zip(alone, together, strict=True):
        assert len(one) == 2 * 24000 and np.abs(one - other).max() <= 8
    assert np.abs(alone[0] - alone[1]).max() > 8


def test_speech_streams_and_a_client_that_leaves_frees_its_slot(roomy):
    with roomy.http.stream("POST", SPEECH, json=ENDLESS) as reply:
        blocks = reply.iter_bytes()
        assert next(blocks)
        assert roomy.metric("slots_busy") == 1 and roomy.metric("kv_positions_used") > 0
    eventually(roomy.is_idle, 30)


def test_a_short_clip_passes_a_long_file_whose_client_then_leaves(roomy):
    seconds_before = roomy.metric("audio_seconds_total", task="transcribe")
    with roomy.send(TRANSCRIPTIONS, long_recording()):
        eventually(lambda: roomy.metric("slots_busy") > 0)
        assert roomy.transcribe(SAMPLE, max_new_tokens=4).status_code == 200
        assert roomy.metric("requests_in_hand") == 1
    eventually(roomy.is_idle, 30)
    assert roomy.metric("audio_seconds_total", task="transcribe") - seconds_before < 60
    assert roomy.metric("requests_total", status=499) == 1


def test_a_client_that_does_not_read_holds_no_slot(tight):
    request = fixed_speech(300, sample_rate=192000)
    connection = tight.send(SPEECH, request)
    eventually(lambda: tight.metric("audio_seconds_total", task="speak") >= 6)
    eventually(tight.is_idle)
    assert len(read_all(connection)) > 6 * 2 * 192000


def test_measured_steps_admit_a_burst_with_no_refusal(tmp_path, gpa):
    with Server(tmp_path, gpa, slots=32, max_queue=0) as server, ThreadPoolExecutor(32) as pool:
        replies = pool.map(server.speak, [fixed_speech(25)] * 32)
        assert [len(reply.content) for reply in replies] == [24000] * 32
        assert server.metric("first_audio_seconds_count") == 32


def test_a_full_queue_answers_429(tight):
    with tight.send(SPEECH, ENDLESS) as running, ThreadPoolExecutor(1) as pool:
        eventually(lambda: tight.metric("streams") == 1)
        waiting = pool.submit(tight.speak, fixed_speech(5))
        eventually(lambda: tight.metric("requests_in_hand") == 2)
        for refused in (tight.speak(fixed_speech(5)), tight.transcribe(SAMPLE)):
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            assert refused.json()["error"]["type"] == "rate_limit_error"
        assert tight.http.get("/v1/health").status_code == 200
        running.close()
        assert waiting.result().status_code == 200


def test_limits_on_size_and_length(tight):
    assert tight.transcribe(bytes(2 << 20)).status_code == 413
    unannounced = (bytes(1 << 16) for _ in range(32))
    assert tight.http.post(TRANSCRIPTIONS, content=unannounced).status_code == 413
    assert "20000 characters" in tight.speak({"input": "é" * 20001}).text
    assert "limit of 1200 s" in tight.transcribe(silence(21)).text
    assert [tight.add_voice(name).status_code for name in ("one", "two")] == [200, 400]


def test_stalled_uploads_give_up_their_memory_to_another_caller(tight):
    # Eight fill it, and the client's timeout is far off.
    stalled = [tight.send(SPEECH, {"input": "x" * 1_040_000}, missing=1) for _ in range(8)]

    def one_is_dropped():
        assert tight.speak({"input": "x" * 100_000}).status_code == 400
        return select.select(stalled, [], [], 0)[0]

    assert eventually(one_is_dropped, 20)[0].recv(12) == b"HTTP/1.1 408"
    for connection in stalled:
        connection.close()


def test_quiet_clients_are_dropped(tmp_path, gpa):
    with Server(tmp_path, gpa, client_timeout=0.5, max_audio=60) as server:
        assert read_all(server.connect()) == b""
        assert read_all(server.send(SPEECH, ENDLESS, missing=1)).startswith(b"HTTP/1.1 408")
        with server.send(SPEECH, ENDLESS | {"sample_rate": 192000}) as stalled:
            eventually(lambda: server.metric("requests_total", route=SPEECH, status=200))
            eventually(server.is_idle, 30)
            assert not read_all(stalled).endswith(b"0\r\n\r\n")
        # A header with no length doesn't get a recording past the limit.
        assert "limit of 60 s" in server.transcribe(silence(2, sized=False)).text


def test_waiting_and_working_time_out(tmp_path, gpa):
    with Server(tmp_path, gpa, slots=1, queue_timeout=0.05, request_timeout=2) as server:
        with server.http.stream("POST", SPEECH, json=ENDLESS) as endless:
            assert server.speak(fixed_speech(5)).status_code == 429
            # A stream that is cut must not look complete.
            with pytest.raises(httpx.RemoteProtocolError):
                endless.read()
        assert server.http.post(TRANSCRIPTIONS, json=long_recording()).status_code == 504
        eventually(server.is_idle, 30)


def test_bench_measures_a_server(roomy):
    command = [BINARY, "bench", "--url", roomy.url, "--streams", "2", "--runs", "1", "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (report["model"], report["requests"], report["audio_seconds"]) == ("gpa", 2, 20)
    assert 0 < report["first_output_ms"]["p50"] <= report["first_output_ms"]["p99"]
    assert report["request_real_time_factor"]["p99"] * 10 <= report["seconds"]
