"""The routes of release 65880b9 take the same requests, and their replies keep their keys."""

import json
import re

import pytest
from compat import assert_as_released, shape
from serving import SAMPLE, Server


@pytest.fixture(scope="module")
def server(release, tmp_path_factory):
    models = [release / family for family in ("whisper", "gpa", "fish")]
    with Server(tmp_path_factory.mktemp("server"), *models) as server:
        server.add_voice("ann").raise_for_status()
        yield server


def fields(schema, schemas, is_request):
    """A schema with its references followed, and with each list as an object, which may grow."""

    def inner(part):
        return fields(part, schemas, is_request)

    if "$ref" in schema:
        return inner(schemas[schema["$ref"].rpartition("/")[2]])
    types = schema.get("type", [])
    found = dict.fromkeys([types] if isinstance(types, str) else types, True)
    found |= {f"={value}": True for value in schema.get("enum", [])}
    for name, part in schema.get("properties", {}).items():
        # A request's field must stay optional, and a reply's must stay present.
        is_promised = (name in schema.get("required", [])) != is_request
        promise = {"optional" if is_request else "always": True} if is_promised else {}
        found[f".{name}"] = inner(part) | promise
    if "items" in schema:
        found["[]"] = inner(schema["items"])
    for choice in schema.get("oneOf", []):
        found |= inner(choice)
    return found


def test_the_openapi_document_has_every_route_and_field(server):
    document = server.http.get("/openapi.json").json()

    def bodies(message, is_request):
        schemas = document["components"]["schemas"]
        content = message.get("content", {}).items()
        return {kind: fields(body.get("schema", {}), schemas, is_request) for kind, body in content}

    routes = {
        f"{method.upper()} {path}": {
            "request": bodies(route.get("requestBody", {}), True),
            **{status: bodies(reply, False) for status, reply in route["responses"].items()},
        }
        for path, methods in document["paths"].items()
        for method, route in methods.items()
    }
    assert_as_released("openapi", routes)


def summary(reply):
    """The status, the media type, our own headers, and the shape of any JSON or events."""
    kind = reply.headers["content-type"]
    found = {"status": reply.status_code, "type": kind}
    found["headers"] = {name: True for name in reply.headers if name.startswith("x-")}
    if kind == "application/json":
        found["body"] = shape(reply.json())
    elif kind == "text/event-stream":
        events = map(json.loads, re.findall(r"^data: ?({.*)$", reply.text, re.M))
        found["events"] = {event["type"]: shape(event) for event in events}
    return found


SHORT = {"max_new_tokens": 8, "seed": 1}
SPEECH = {"input": "Hi.", "model": "gpa", "voice": "ann", "ignore_eos": True} | SHORT


def test_openais_routes(server):
    replies = {
        f"speech as {kind}": server.speak(SPEECH | {"response_format": kind})
        for kind in ("mp3", "opus", "flac", "wav", "pcm")
    }
    for model in ("tts-1", "tts-1-hd", "gpt-4o-mini-tts"):
        replies[model] = server.speak(SPEECH | {"model": model, "voice": {"id": "ann"}})
    replies["speech events"] = server.speak(SPEECH | {"stream_format": "sse"})
    replies["no such voice"] = server.speak(SPEECH | {"voice": "nobody"})
    replies["no input"] = server.speak({})

    for kind in ("json", "text", "srt", "vtt", "verbose_json"):
        replies[f"transcript as {kind}"] = server.transcribe(SAMPLE, response_format=kind, **SHORT)
    for model in ("whisper-1", "gpt-4o-transcribe", "gpt-4o-mini-transcribe"):
        replies[model] = server.transcribe(SAMPLE, model=model, **SHORT)
    words = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    replies["words"] = server.transcribe(SAMPLE, **words, **SHORT)
    replies["transcript events"] = server.transcribe(SAMPLE, stream="true", **SHORT)
    http = server.http
    replies["translation"] = http.post("/v1/audio/translations", files={"file": SAMPLE}, data=SHORT)

    for field in ("audio_sample", "audio", "file"):
        form = {"files": {field: SAMPLE}, "data": {"name": "bob", "overwrite": "true"}}
        replies[f"voice from {field}"] = http.post("/v1/audio/voices", **form)
    replies["taken voice"] = server.add_voice("bob")
    replies["removed voice"] = http.delete("/v1/audio/voices/bob")
    for path in ("/v1/audio/voices", "/v1/models", "/v1/models/gpa", "/v1/models/none"):
        replies[path] = http.get(path)
    assert_as_released("OpenAI's routes", {name: summary(it) for name, it in replies.items()})


def test_fish_speechs_routes(server):
    http, speech = server.http, {"text": "Hi.", "reference_id": "ann"} | SHORT
    as_json = {"headers": {"accept": "application/json"}}
    new = {"files": {"audio": SAMPLE}, "data": {"id": "cy", "text": "The fox."}}
    renaming = {"old_reference_id": "cy", "new_reference_id": "di"}
    removal = {"json": {"reference_id": "di"}} | as_json
    replies = {
        "speech": http.post("/v1/tts", json=speech),
        "stream": http.post("/v1/tts", json=speech | {"streaming": True, "prosody": {"speed": 2}}),
        "no such voice": http.post("/v1/tts", json=speech | {"reference_id": "nobody"}),
        "transcript": http.post("/v1/asr", files={"audio": SAMPLE}),
        "add": http.post("/v1/references/add", **new, **as_json),
        "list": http.get("/v1/references/list", **as_json),
        "list by default": http.get("/v1/references/list"),
        "update": http.post("/v1/references/update", json=renaming, **as_json),
        "delete": http.request("DELETE", "/v1/references/delete", **removal),
        "delete again": http.request("DELETE", "/v1/references/delete", **removal),
    }
    assert_as_released("Fish Speech's routes", {name: summary(it) for name, it in replies.items()})


def test_gpas_routes(server):
    http, audio = server.http, {"files": {"audio": ("a.flac", SAMPLE)}}
    speech = http.post("/api/tts", json={"text": "Hi.", "voice_name": "ann"} | SHORT)
    replies = {
        "speech": speech,
        "file": http.get(speech.json()["audio_url"]),
        "no such voice": http.post("/api/tts", json={"text": "Hi.", "voice_name": "nobody"}),
        "transcript": http.post("/api/asr", **audio, data={"end_time": 2, "max_new_tokens": 4}),
        "register": http.post("/api/voices/register-upload", **audio, data={"name": "ed"}),
        "voices": http.get("/api/voices"),
        "health": http.get("/api/health"),
    }
    assert_as_released("GPA's routes", {name: summary(it) for name, it in replies.items()})


def test_the_operators_routes(server):
    paths = ("/", "/page.css", "/page.js", "/v1/health", "/livez", "/metrics", "/no/such/route")
    replies = {path: summary(server.http.get(path)) for path in paths}
    replies["POST /v1/health"] = summary(server.http.post("/v1/health"))
    server.speak(SPEECH).raise_for_status()
    metrics = dict(re.findall(r"^# TYPE (\S+) (\S+)$", server.http.get("/metrics").text, re.M))
    assert_as_released("operators' routes", replies | {"metrics": metrics})
