"""`/v1/tts/live`, with Fish's two clients and with a plain one."""

import threading
import time

import fish_audio_sdk
import fishaudio
import pytest
from live_clients import FISH_REQUEST, FishLive
from serving import PATIENCE, SAMPLE, SAMPLE_TEXT, eventually

TEXT = "Good morning to you all. Dr. Lee paid $1,234.56 for the piano."


def test_the_sdk_has_audio_before_its_text_has_ended(server):
    has_audio = threading.Event()

    def text():
        yield from ["Good mor", "ning to you all. Then we"]
        assert has_audio.wait(PATIENCE)
        yield " will walk to the river."

    audio = b""
    for block in fishaudio.FishAudio(api_key="x", base_url=server.url).tts.stream_websocket(text()):
        has_audio.set()
        audio += block
    heard = server.transcribe(audio).json()["text"].lower()
    assert "good morning" in heard and "river" in heard


def test_the_older_sdk_clones_a_voice(server):
    reference = fish_audio_sdk.ReferenceAudio(audio=SAMPLE, text=SAMPLE_TEXT)
    request = fish_audio_sdk.TTSRequest(text="", format="wav", references=[reference])
    with fish_audio_sdk.WebSocketSession("unused", base_url=server.url) as session:
        audio = b"".join(session.tts(request, ["Hi", "."]))
    assert audio.startswith(b"RIFF") and len(audio) > 1000


def test_text_that_is_cut_anywhere_sounds_as_the_whole_does(server):
    whole = server.http.post("/v1/tts", json=FISH_REQUEST | {"text": TEXT}).content
    live = FishLive(server, text=TEXT[:3])
    for character in TEXT[3:]:
        live.send("text", text=character)
    live.send("stop")
    blocks, last = live.rest()
    assert last == {"event": "finish", "reason": "stop"} and b"".join(blocks) == whole
    assert all(1024 < len(block) <= 32768 and len(block) % 2 == 0 for block in blocks[:-1])


def test_a_flush_speaks_and_a_waiting_stream_holds_no_slot(server):
    live = FishLive(server, "gpa", max_new_tokens=8)
    live.send("text", text="Half a")
    live.send("flush")
    assert live.receive()["event"] == "audio"
    eventually(server.is_idle)
    live.socket.close_socket()


def test_a_whole_sentence_is_spoken_while_its_text_pauses_and_half_of_one_is_not(server):
    live = FishLive(server, text="Ask Mr.")
    time.sleep(1)
    live.send("text", text=" Lee.")
    first = live.receive()["audio"]
    eventually(server.is_idle)
    live.send("stop")
    whole = server.http.post("/v1/tts", json=FISH_REQUEST | {"text": "Ask Mr. Lee."}).content
    # Its end has the pause that follows a sentence, and the resampler's tail may differ.
    assert (first + b"".join(live.rest()[0])).startswith(whole[:-2048])


def test_a_stream_that_rests_between_sentences_keeps_its_random_numbers(server):
    def second_sentence(rests):
        live = FishLive(server, text="Good morning. ", sample_rate=22050)
        if rests:
            live.receive()
            eventually(server.is_idle)
        live.send("text", text="We will walk to the river.")
        live.send("stop")
        return b"".join(live.rest()[0])[-30_000:]

    assert second_sentence(True) == second_sentence(False)


def test_a_socket_carries_one_reply_after_another_as_livekit_sends_them(server):
    request = {"reference_id": "933563129e564b19a115bedd57b7406a", "format": "wav"}
    live = FishLive(server, "s2.1-pro", **request)
    for text in ("Hello 你好. ", "Good morning. "):
        live.send("text", text=text)
        live.send("flush")
        live.send("stop")
        live.send("start", request=FISH_REQUEST | request)
    (_, first), (blocks, second) = live.reply(), live.rest()
    assert first["warnings"] and second == {"event": "finish", "reason": "stop"}
    assert "good morning" in server.transcribe(b"".join(blocks)).json()["text"].lower()


def test_the_sdk_shows_why_it_was_refused(server):
    tts = fishaudio.FishAudio(api_key="x", base_url=server.url).tts
    with pytest.raises(fishaudio.WebSocketError, match='no voice "nobody"'):
        list(tts.stream_websocket(["Hi."], reference_id="nobody"))


def test_a_stream_with_no_text_ends_well(server):
    live = FishLive(server)
    live.send("stop")
    assert live.rest() == ([], {"event": "finish", "reason": "stop"})


@pytest.mark.parametrize(
    ("event", "fields", "cause"),
    [
        ("txet", {}, "unknown variant"),
        ("start", {"request": FISH_REQUEST}, "only once"),
        ("text", {"text": "a" * 20_001}, "20000 characters"),
    ],
)
def test_a_bad_event_is_an_error_after_the_text_before_it(server, event, fields, cause):
    live = FishLive(server, text="Half a")
    live.send(event, **fields)
    blocks, last = live.rest()
    assert blocks and last["reason"] == "error" and cause in last["message"]


def test_a_bad_request_is_refused_with_its_cause(server):
    for request, cause in [({"reference_id": "nobody"}, "no voice"), ({"sample_rate": 5}, "5 Hz")]:
        blocks, last = FishLive(server, **request).rest()
        assert not blocks and last["reason"] == "error" and cause in last["message"]
    live = FishLive(server)
    live.socket.send('{"event": "text", "text": "Hi."}')
    assert "looks like JSON" in live.rest()[1]["message"]
