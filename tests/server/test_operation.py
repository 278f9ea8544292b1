"""Keys, origins, logs, readiness, signals and replicas."""

import base64
import itertools
import json
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import toy_voice
from serving import (
    BINARY,
    ENDLESS,
    PATIENCE,
    ROOT,
    SAMPLE,
    Server,
    client,
    eventually,
    fixed_speech,
)

SPEECH = "/v1/audio/speech"
PAGE = "https://app.example"


def test_the_lexicon_and_pauses_reach_speech(tmp_path):
    (lexicon := tmp_path / "names.yaml").write_text("cab: ab\n")
    with Server(tmp_path, toy_voice.write(tmp_path), lexicon=lexicon) as server:

        def speak(text, **fields):
            request = {
                "input": text,
                "response_format": "pcm",
                "sample_rate": 16000,
                "voice": "ann",
            }
            return server.speak(request | {"temperature": 0} | fields)

        word = speak("ab").content
        assert speak("Cab").content == word != speak("bab").content
        assert speak("ab\n\ncab", pause_scale=2).content == word + bytes(2 * 22400) + word
        for refused in (speak("ab", pause_scale=-1), speak('ab <break time="60s"/>')):
            assert refused.status_code == 400 and "10" in refused.json()["error"]["message"]


def test_keys_guard_all_but_probes_and_are_never_logged(tmp_path, gpa):
    settings = {"api_keys": "first-secret,second-secret", "log_format": "json"}
    with Server(tmp_path, gpa, arguments=["--verbose"], **settings) as server:
        for path in ("/v1/health", "/livez", "/", "/openapi.json"):
            assert server.http.get(path).status_code == 200
        for path, methods in server.http.get("/openapi.json").json()["paths"].items():
            for method in methods if path not in ("/v1/health", "/livez") else ():
                assert server.http.request(method, path).status_code == 401, path

        def status(authorization):
            headers = {"authorization": authorization, "x-request-id": "mine-1"}
            reply = server.speak(fixed_speech(5), headers=headers)
            assert reply.headers["x-request-id"] == "mine-1"
            return reply.status_code

        for wrong in ("Bearer", "Bearer first-secre", "Bearer first-secrets", "first-secret"):
            assert status(wrong) == 401
        assert status("Bearer first-secret") == status("bearer second-secret") == 200
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
    assert "-secre" not in server.log()
    lines = [json.loads(line) for line in server.log().splitlines() if "mine-1" in line]
    assert [line["status"] for line in lines if "route" in line] == [401] * 4 + [200] * 2


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_the_model_and_codec_threads_log_with_the_id_of_the_request(tmp_path, log_format):
    with Server(
        tmp_path, "piper-ljspeech", arguments=["--verbose"], log_format=log_format
    ) as server:
        for name, text in [("latin", "Hello."), ("cyrillic", "Привет.")]:
            assert server.speak({"input": text}, headers={"x-request-id": name}).status_code == 200

    def request_ids(message):
        lines = [line for line in server.log().splitlines() if message in line]
        if log_format == "json":
            return [json.loads(line).get("span", {}).get("request_id") for line in lines]
        return [line.partition("request_id=")[2].strip('"') or None for line in lines]

    # The first two come from the scheduler's thread, and the last from the one that runs the voice.
    assert request_ids("in a script that this voice can't read") == ["cyrillic"]
    assert request_ids("Ran a pass") == [None, "latin", "cyrillic"], "the warm-up has no id"
    assert request_ids("is spoken as") == [None, "latin", "cyrillic"]


def test_other_origins_are_refused_unless_listed(server, tmp_path, gpa):
    def preflight(server, origin):
        headers = {"origin": origin, "access-control-request-method": "POST"}
        reply = server.http.options(SPEECH, headers=headers)
        return reply.headers.get("access-control-allow-origin")

    def models(server, origin):
        return server.http.get("/v1/models", headers={"origin": origin})

    assert preflight(server, PAGE) is None
    assert [models(server, origin).status_code for origin in (PAGE, server.url)] == [403, 200]
    with Server(tmp_path, gpa, cors_origins=PAGE) as listed:
        assert preflight(listed, PAGE) == PAGE
        assert models(listed, PAGE).headers["access-control-allow-origin"] == PAGE
        assert preflight(listed, "https://other.example") is None
        assert models(listed, "https://other.example").status_code == 403


def test_it_is_alive_but_not_ready_until_it_has_spoken(tmp_path, gpa):
    # The warm-up reads the default voice, and so waits for this pipe.
    (tmp_path / "voices").mkdir()
    os.mkfifo(pipe := tmp_path / "voices/slow.voice")
    with Server(tmp_path, gpa, default_voice="slow", wait=False) as server:
        with pipe.open("wb") as voice:
            assert server.http.get("/livez").status_code == 200
            assert server.http.get("/v1/health").status_code == 503
            assert server.speak(fixed_speech(5)).headers["retry-after"] == "1"
            voice.write(b"damaged")
        assert server.process.wait(PATIENCE) == 1
        assert "gpa failed its warm-up" in server.log()


def test_the_config_file_names_models_and_defaults(tmp_path, gpa):
    config = tmp_path / "voxlet.yaml"
    config.write_text(f"server:\n  models: [one={gpa}, two={gpa}]\n  speech_model: two\n")
    with Server(tmp_path, config=config) as server:
        models = {card["id"]: card for card in server.http.get("/v1/models").json()["data"]}
        assert (models["whisper-1"]["alias_of"], models["tts-1"]["alias_of"]) == ("one", "two")
    subprocess.run([BINARY, "plan", "--config", config, "-m", gpa], check=True)

    # Each would fit alone.
    one = models["one"]["plan"]
    command = [BINARY, "serve", "--config", config, "--listen", "0", "--provider", "cpu"]
    command += ["--slots", str(one["slots"]), "--memory-limit", str(one["total_bytes"] + 1)]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert refused.returncode == 1 and "for the other models" in refused.stderr


def test_sigterm_finishes_the_requests_in_hand(tmp_path, gpa):
    with Server(tmp_path, gpa, slots=1) as server, ThreadPoolExecutor(1) as pool:
        with server.send(SPEECH, ENDLESS):
            eventually(lambda: server.metric("streams") == 1)
            queued = pool.submit(server.speak, fixed_speech(50))
            eventually(lambda: server.metric("requests_in_hand") == 2)
            server.process.terminate()
            server.wait_for_log("Finishing")
            with pytest.raises(httpx.TransportError):
                eventually(lambda: server.http.get("/v1/health").status_code != 503)
            assert server.process.poll() is None
        assert len(queued.result().content) == 48000
        assert server.process.wait(PATIENCE) == 0


def test_draining_has_a_limit(tmp_path, gpa):
    with Server(tmp_path, gpa, drain_timeout=0.1) as server, server.send(SPEECH, ENDLESS):
        eventually(lambda: server.metric("streams") == 1)
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 1
        assert "drain_timeout" in server.log()


def test_voices_survive_kill_9(tmp_path, gpa):
    acknowledged, numbers = {"kept"}, itertools.count()

    def churn(server, name):
        with pytest.raises(httpx.TransportError):
            while True:
                added = server.add_voice(name or f"voice {next(numbers)}", overwrite="true")
                acknowledged.add(added.json()["name"])

    for enough in (3, 6, 9):
        with Server(tmp_path, gpa) as server, ThreadPoolExecutor(3) as pool:
            assert server.add_voice("kept", overwrite="true").status_code == 200
            writers = [pool.submit(churn, server, name) for name in ("kept", "kept", None)]
            eventually(lambda enough=enough: len(acknowledged) >= enough)
            server.process.kill()
            for writer in writers:
                writer.result()
    with Server(tmp_path, gpa) as server:
        assert acknowledged <= set(server.voices())
        for name in server.voices():
            assert server.speak(fixed_speech(1, voice=name)).status_code == 200


@contextmanager
def balanced(folder, model):
    """Two replicas that share their voices, and a client of the shipped HAProxy config."""
    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as listener:
        settings = {"voices_dir": folder / "voices", "drain_delay": 3}
        replicas = [stack.enter_context(Server(folder / name, model, **settings)) for name in "ab"]
        addresses = {f"REPLICA_{n}": f"127.0.0.1:{one.port}" for n, one in enumerate(replicas, 1)}
        variables = os.environ | addresses | {"BALANCER": f"fd@{listener.fileno()}"}
        command = ["haproxy", "-f", ROOT / "configs/deploy/haproxy.cfg"]
        balancer = subprocess.Popen(command, env=variables, pass_fds=[listener.fileno()])
        stack.callback(balancer.wait)
        stack.callback(balancer.kill)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.close()
        yield replicas, stack.enter_context(client(url))


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_a_replica_stops_under_load_behind_haproxy(tmp_path, gpa, how):
    callers, outcomes, done = 4, [], threading.Event()
    with balanced(tmp_path, gpa) as ((stopped, other), http), ThreadPoolExecutor(callers) as pool:
        voice = {"name": "shared", "audio": base64.b64encode(SAMPLE).decode()}
        assert http.post("/v1/audio/voices", json=voice).status_code == 200
        hosts = ["localhost:8000", "balancer:8000", "other.example"]
        codes = [http.get("/v1/models", headers={"host": host}).status_code for host in hosts]
        assert codes == [200, 200, 403]
        made = http.post("/api/tts", json={"text": "Hi.", "max_new_tokens": 5}).json()
        assert [http.get(made["audio_url"]).status_code for _ in range(2)] == [200, 200]

        def call():
            while not done.is_set():
                began_before = stopped.process.returncode is None
                try:
                    reply = http.post(SPEECH, json=fixed_speech(25, voice="shared"))
                    outcomes.append((len(reply.content) == 24000, began_before))
                except httpx.TransportError:
                    outcomes.append((False, began_before))

        load = [pool.submit(call) for _ in range(callers)]
        try:
            for replica in (stopped, other):
                eventually(lambda one=replica: one.metric("requests_total", route=SPEECH) >= 3)
            getattr(stopped.process, how)()
            assert stopped.process.wait(PATIENCE) == (0 if how == "terminate" else -9)
            eventually(lambda: sum(not before for _, before in outcomes) >= 12)
        finally:
            done.set()
        for caller in load:
            caller.result()
    failed = [began_before for succeeded, began_before in outcomes if not succeeded]
    assert len(failed) <= (0 if how == "terminate" else callers) and all(failed)
