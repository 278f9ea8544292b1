"""The names that a server answers to. Every request goes to loopback, whatever its `Host`."""

import pytest
from serving import SAMPLE, Server, fixed_speech

FOREIGN = "other.example:8080"
UPGRADE = {
    "connection": "upgrade",
    "upgrade": "websocket",
    "sec-websocket-version": "13",
    "sec-websocket-key": "A" * 22 + "==",
}


def from_page(host):
    return {"host": host, "origin": f"http://{host}"}


def status(server, path, headers):
    with server.http.stream("GET", path, headers=headers) as reply:
        return reply.status_code


@pytest.mark.parametrize(
    "extra", [{}, {"sec-fetch-site": "same-origin"}, {"authorization": "Bearer x"}]
)
def test_a_page_under_a_foreign_name_can_neither_read_nor_write(server, extra):
    headers = from_page(FOREIGN) | extra
    form = {"files": {"audio_sample": SAMPLE}, "data": {"name": "planted"}}
    refused = server.http.post("/v1/audio/voices", headers=headers, **form)
    assert refused.status_code == 403 and "allowed_hosts" in refused.text
    assert "planted" not in server.voices()
    assert server.http.delete("/v1/audio/voices/any", headers=headers).status_code == 403
    for path in ("/v1/realtime", "/v1/tts/live"):
        assert status(server, path, headers | UPGRADE) == 403
    # A page's GET to its own site has no origin.
    for path in ("/v1/audio/voices", "/v1/models", "/api/voices", "/metrics", "/outputs/a.wav"):
        assert (
            status(server, path, headers) == status(server, path, {"host": FOREIGN} | extra) == 403
        )


@pytest.mark.parametrize(
    "host",
    ["localhost:8080", "192.168.1.20:8080", "[::1]:8080", "voxlet", "voxlet.ai.svc.cluster.local"],
)
def test_addresses_and_private_names_are_served(server, host):
    assert status(server, "/v1/models", {"host": host}) == 200
    assert status(server, "/v1/models", from_page(host)) == 200
    assert status(server, "/v1/realtime", from_page(host) | UPGRADE) == 101


def test_probes_and_a_programs_posts_are_served_under_any_name(server):
    headers = {"host": FOREIGN}
    assert [status(server, path, headers) for path in ("/livez", "/v1/health")] == [200, 200]
    assert server.speak(fixed_speech(1, model="gpa"), headers=headers).status_code == 200


def test_a_public_name_is_served_once_it_is_listed_or_there_is_a_key(tmp_path, gpa):
    with Server(tmp_path, gpa, arguments=["--allowed-host", "speech.example"]) as server:
        hosts = ("speech.example:8080", FOREIGN)
        assert [status(server, "/v1/models", from_page(host)) for host in hosts] == [200, 403]
    with Server(tmp_path, gpa, api_keys="key") as server:
        keys = ({"authorization": "Bearer key"}, {})
        assert [status(server, "/v1/models", from_page(FOREIGN) | key) for key in keys] == [
            200,
            401,
        ]
