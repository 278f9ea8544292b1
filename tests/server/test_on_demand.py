"""Models that load when they are asked for, and SIGHUP."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import BINARY, ENDLESS, SAMPLE, Server, eventually, fixed_speech

SPEECH = "/v1/audio/speech"


@pytest.fixture(scope="module")
def model(release):
    return release / "gpa"


@pytest.fixture(scope="module")
def room_for_two(model):
    command = [BINARY, "plan", "-m", model, "--provider", "cpu", "--slots", "2", "--json"]
    one = json.loads(subprocess.check_output(command))["total_bytes"]
    return {"slots": 2, "memory_limit": one * 5 // 2}


@pytest.fixture(scope="module")
def room_for_one_more(model):
    """Beside a resident model, which is charged for the runtime's libraries too."""
    command = [BINARY, "plan", "--provider", "cpu", "--slots", "2", "--json"]
    environment = os.environ | {"VOXLET_MODELS": f"a={model},b={model}"}
    plans = subprocess.check_output(command, env=environment).splitlines()
    first, second = (json.loads(plan)["total_bytes"] for plan in plans)
    return {"slots": 2, "memory_limit": first + second * 3 // 2}


def on_demand(model, names):
    return [f"--on-demand={name}={model}" for name in names]


def speak(server, name, **options):
    reply = server.speak(fixed_speech(5, model=name), **options)
    assert reply.status_code != 200 or len(reply.content) == 4800
    return reply.status_code


def test_idle_models_make_room_in_order_of_last_use(tmp_path, model, room_for_two):
    with Server(tmp_path, arguments=on_demand(model, "abc"), **room_for_two) as server:
        assert server.loaded() == [] and server.metric("planned_bytes") == 0
        # A request that must fail loads nothing.
        assert server.speak(fixed_speech(5, model="a", voice="nobody")).status_code == 404
        assert server.transcribe(SAMPLE, model="a", beam_size=2).status_code == 400
        assert server.loaded() == []

        for name, loaded in [("a", "a"), ("b", "ab"), ("a", "ab"), ("c", "ac"), ("b", "bc")]:
            assert speak(server, name) == 200
            assert server.loaded() == list(loaded)
        assert [server.metric("loaded", model=name) for name in "abc"] == [0, 1, 1]
        assert 0 < server.metric("planned_bytes") <= room_for_two["memory_limit"]

        with ThreadPoolExecutor(6) as pool:
            assert set(pool.map(lambda name: speak(server, name), "abcacb" * 4)) == {200}
    changes = re.findall("^(Loaded|Unloaded) ", server.log(), re.M)
    held = [changes[:end].count("Loaded") * 2 - end for end in range(len(changes) + 1)]
    assert max(held) == 2


def test_a_busy_or_resident_model_is_never_evicted(tmp_path, model, room_for_one_more):
    settings = room_for_one_more | {"arguments": on_demand(model, "ab"), "queue_timeout": 0.3}
    with Server(tmp_path, f"kept={model}", **settings) as server:
        with server.send(SPEECH, ENDLESS | {"model": "a"}):
            eventually(lambda: server.metric("streams", model="a") == 1)
            refused = server.speak(fixed_speech(5, model="b"))
            assert refused.status_code == 429 and "busy models hold the memory" in refused.text
            assert server.loaded() == ["kept", "a"] and server.metric("streams", model="a") == 1
        eventually(server.is_idle)
        assert speak(server, "b") == 200 and server.loaded() == ["kept", "b"]


def test_an_idle_model_is_unloaded_and_a_request_never_exports_it(tmp_path, model):
    copy = shutil.copytree(model, tmp_path / "copy")
    arguments = [*on_demand(copy, "a"), "--idle-unload=0.2s"]
    with Server(tmp_path, f"kept={model}", arguments=arguments) as server:
        assert speak(server, "a") == 200
        eventually(lambda: server.loaded() == ["kept"], 30)

        copy.rename(tmp_path / "away")
        failed = server.speak(fixed_speech(5, model="a"))
        assert failed.status_code == 503 and "can't load a" in failed.text and not copy.exists()
        assert server.http.get("/v1/health").status_code == 200
        (tmp_path / "away").rename(copy)
        assert speak(server, "a") == 200


def test_a_model_that_could_never_load_is_refused_at_the_start(model, room_for_one_more):
    command = [BINARY, "serve", "--listen", "0", "--provider", "cpu", "--slots", "2"]
    command += ["--memory-limit", str(room_for_one_more["memory_limit"]), *on_demand(model, "c")]
    command += ["-m", f"a={model}", "-m", f"b={model}"]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert refused.returncode == 1 and "for the other models" in refused.stderr


def hang_up(server, config, text):
    """Waits until the server has taken or refused the new config."""

    def outcomes():
        return re.findall("^(Reloaded|error: .* not reloaded).*", server.log(), re.M)

    before = len(outcomes())
    config.write_text(text)
    server.process.send_signal(signal.SIGHUP)
    return eventually(lambda: outcomes()[before:])[0]


def test_sighup_changes_keys_and_a_bad_config_changes_nothing(tmp_path, model):
    def text(keys, models=f"a={model}"):
        return f"server:\n  models: [{models}]\n  api_keys: [{keys}]\n"

    def statuses():
        keys = [{"authorization": f"Bearer {key}"} for key in ("old", "new")]
        return [speak(server, "a", headers=headers) for headers in keys]

    (config := tmp_path / "voxlet.yaml").write_text(text("old"))
    with Server(tmp_path, config=config) as server:
        assert statuses() == [200, 401]
        assert hang_up(server, config, text("new")) == "Reloaded"
        for bad in (
            "",
            "server: [",
            text("new", tmp_path / "none"),
            text("new", f"{model}, {model}"),
        ):
            assert hang_up(server, config, bad).startswith("error")
            assert statuses() == [401, 200]
        hang_up(server, config, f"server:\n  models: [a={model}]\n")
        assert statuses() == [401, 200] and "the old ones hold" in server.log()
    assert server.log().count("Loaded a") == 1


def test_sighup_changes_models_under_load_and_drops_no_request(tmp_path, model, room_for_two):
    def text(*names):
        return f"server:\n  models: [{', '.join(f'{name}={model}' for name in names)}]\n"

    (config := tmp_path / "voxlet.yaml").write_text(text("a", "b"))
    statuses, done = [], threading.Event()

    def call():
        while not done.is_set():
            statuses.append(speak(server, "tts-1"))

    with Server(tmp_path, config=config, **room_for_two) as server, ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call) for _ in range(3)]
        try:
            # Each new model needs the memory of one that is being served.
            for names in ("cb", "cd", "a"):
                assert hang_up(server, config, text(*names)) == "Reloaded"
                assert server.loaded() == list(names)
        finally:
            done.set()
        for caller in callers:
            caller.result()
        assert set(statuses) == {200} and speak(server, "b") == 404

        with server.http.stream("POST", SPEECH, json=ENDLESS) as reply:
            blocks = reply.iter_bytes()
            next(blocks)
            unloads = server.log().count("Unloaded a")
            assert hang_up(server, config, text("b")) == "Reloaded"
            assert next(blocks) and server.log().count("Unloaded a") == unloads
        eventually(lambda: server.log().count("Unloaded a") > unloads, 30)
