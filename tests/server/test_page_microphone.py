"""The page in headless Chromium: Record and live captions, which can't be made again."""

import json
import re

import pytest
from browsing import FILE, SAMPLES, answer_questions, saved, tab, visit
from live_clients import TRANSCRIPTION, Realtime
from playwright.sync_api import expect
from serving import Server, eventually

WATCH_TRACKS = """
    const ask = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    window.tracks = [];
    navigator.mediaDevices.getUserMedia = async (wanted) => {
        if (window.isRefused) throw new DOMException("Permission denied", "NotAllowedError");
        const stream = await ask(wanted);
        tracks.push(...stream.getTracks());
        return stream;
    };
"""
UNPLUG = "tracks.at(-1).stop(); tracks.at(-1).dispatchEvent(new Event('ended'))"
RELEASED = "tracks.every((track) => track.readyState === 'ended')"


@pytest.fixture(autouse=True)
def watched(page):
    page.add_init_script(WATCH_TRACKS)


def record(page, click):
    click("#record")
    expect(page.locator("#microphone-note")).to_have_text("Recording…")
    expect(page.locator("#captions")).to_be_disabled()
    page.wait_for_timeout(1000)


def cues(srt):
    """Each cue's start, end and lines, in a file of under a minute."""
    found = re.findall(r"\d+\n00:00:(\S+) --> 00:00:(\S+)\n(.+?)\n\n", srt.decode(), re.S)
    seconds = lambda time: float(time.replace(",", "."))  # noqa: E731
    return [(seconds(start), seconds(end), text.split("\n")) for start, end, text in found]


def test_a_double_click_records_once_and_a_failure_keeps_the_recording(page, server):
    visit(page, server)
    page.route("**/transcriptions", lambda route: route.abort(), times=1)
    record(page, page.dblclick)
    page.get_by_role("button", name="Stop recording").click()
    expect(page.locator("#listen-note")).to_have_text("Interrupted, but the server is ready again")
    assert page.evaluate("tracks.length") == 1 and page.evaluate(RELEASED)

    name, recording = saved(page, "#save-recording")
    assert re.fullmatch(r"recording-\d{6}\.webm", name)
    assert server.transcribe(recording).status_code == 200
    page.click("#retry")
    expect(page.locator("#listen-note")).to_contain_text(re.compile(r" in \d"))
    expect(page.locator("#state")).to_have_text("Ready")


def test_live_captions_come_while_speaking_and_a_refusal_is_explained(page, tmp_path):
    key, note = {"Authorization": "Bearer a/b"}, page.locator("#microphone-note")
    with Server(tmp_path, "whisper-tiny", api_keys="a/b", max_sessions=1) as server:
        server.http.headers.update(key)
        page.goto(server.url)
        page.fill("#key", "a/b")
        page.click("#unlock button")
        with Realtime(server, additional_headers=key) as other, other.talking(server):
            page.click("#captions")
            expect(note).to_contain_text("live sessions")
        eventually(server.is_idle)

        page.dblclick("#captions")
        expect(page.locator("#record")).to_be_disabled()
        expect(page.locator("#transcript span:not(.partial)").first).to_contain_text("lazy dog")
        page.get_by_role("button", name="Stop captions").click()
        assert note.text_content() == ""
        expect(page.locator("#listen-note")).to_have_text("Live captions have ended")
        expect(page.locator("#transcript .partial")).to_have_count(0)
        name, text = saved(page, "#save-txt")
        assert re.fullmatch(r"captions-\d{6}\.txt", name) and b"lazy dog" in text
        timed = cues(saved(page, "#save-srt")[1])
        assert " ".join(line for *_, lines in timed for line in lines) == text.decode().strip()
        assert timed[0][0] < 1 and timed[0][1] == pytest.approx(len(SAMPLES) / 16_000, abs=1)
        eventually(server.is_idle)

        page.click("#captions")
        expect(page.locator("#tabs button")).to_have_count(2)
    expect(page.locator("#listen-note.error")).to_contain_text("connection to the server was lost")
    expect(page.locator("#captions")).to_have_text("Live captions")
    assert page.evaluate(RELEASED)

    page.click("#captions")
    expect(note).to_have_text("No live captions: Can't reach the server")


def test_nothing_erases_captions_unasked(page, server):
    box, note = page.locator("#transcript"), page.locator("#listen-note")
    asked = answer_questions(page, lambda dialog: dialog.type == "beforeunload")
    visit(page, server)
    page.click("#captions")
    expect(box).to_contain_text("fox")
    page.set_input_files("#file", FILE)
    expect(note).to_contain_text("Transcribed")
    tab(page, "Captions").click()
    page.get_by_role("button", name="Stop captions").click()
    expect(note).to_have_text("Live captions have ended")
    text = box.text_content()

    record(page, page.click)
    page.click("#record")
    expect(page.locator("#transcript-name")).to_contain_text("Recording")
    page.click("#captions")
    expect(tab(page, "Captions")).to_have_count(2)
    expect(box).to_contain_text("brown")
    page.reload()
    expect(page.locator("#incomplete")).to_be_visible()
    expect(box).to_contain_text("brown")

    tab(page, "Captions").first.click()
    page.click("#close")
    assert asked == ["beforeunload", "confirm"] and box.text_content() == text
    assert b"fox" in saved(page, "#save-srt")[1]
    page.click("#close")
    page.reload()
    expect(box).to_contain_text("brown")
    expect(tab(page, "Captions")).to_have_count(1)
    assert asked.count("confirm") == 1


@pytest.mark.parametrize("button", ["#record", "#captions"])
def test_a_refused_or_lost_microphone_is_explained_and_costs_nothing(page, server, button):
    note, held = page.locator("#microphone-note"), []
    visit(page, server)
    page.route("**/transcriptions", lambda route: held.append(route), times=1)
    page.set_input_files("#file", FILE)
    page.evaluate("window.isRefused = true")
    page.click(button)
    expect(note).to_contain_text("isn't allowed to use the microphone")
    held[0].continue_()
    expect(page.locator("#listen-note")).to_contain_text("Transcribed")

    page.evaluate("window.isRefused = false")
    page.click(button)
    expect(note).to_have_text(re.compile("Recording…|Listening…"))
    page.wait_for_timeout(2000)
    page.evaluate(UNPLUG)
    expect(note).to_contain_text("The microphone is gone")
    expect(page.locator("#transcript-name")).not_to_have_text("fox.flac")
    expect(page.locator("#transcript")).to_contain_text("brown")
    expect(page.locator("#close")).to_be_visible()
    expect(page.locator("#incomplete")).to_be_hidden()


def test_a_recording_with_no_sound_in_it_is_not_sent(page, server):
    visit(page, server)
    page.evaluate("""() => {
        const { start } = MediaRecorder.prototype;
        MediaRecorder.prototype.start = function () {
            start.call(this);
            document.getElementById("record").click();
        };
    }""")
    page.click("#record")
    expect(page.locator("#microphone-note")).to_contain_text("too short")
    expect(page.locator("#result")).to_be_hidden()


def test_broken_off_captions_claim_only_the_time_that_they_hold(page, server):
    long = (
        "Every word of this long turn is kept, <b> & --> too, and is laid out in cues of two lines."
    )
    chinese = "今天天气很好，我们一起去公园散步吧。" * 3

    def answer(socket):
        def send(kind, turn, **fields):
            socket.send(json.dumps({"type": kind, "item_id": turn} | fields))

        for turn, start, end, text in [("a", 1000, 7000, long), ("b", 8000, 20500, chinese)]:
            send("input_audio_buffer.speech_started", turn, audio_start_ms=start)
            send("input_audio_buffer.speech_stopped", turn, audio_end_ms=end)
            send(f"{TRANSCRIPTION}.completed", turn, transcript=text, warnings=["it was cut"])
        send("input_audio_buffer.speech_started", "c", audio_start_ms=30000)
        send("input_audio_buffer.speech_stopped", "c", audio_end_ms=50000)
        socket.close()

    # The page's first message is its settings, and the rest are audio.
    page.route_web_socket(
        re.compile("realtime"),
        lambda socket: socket.on_message(lambda text: "session" in text[:20] and answer(socket)),
    )
    visit(page, server)
    page.click("#captions")
    expect(page.locator("#incomplete")).to_be_visible()
    expect(page.locator("#incomplete")).to_contain_text("stops at 0:20")
    expect(page.locator("#listen-warnings li")).to_have_text(
        ["0:01: It was cut", "0:08: It was cut"]
    )
    name, srt = saved(page, "#save-srt")
    starts, ends, lines = zip(*cues(srt), strict=True)
    assert "(incomplete)" in name and (starts[0], ends[1], starts[2], ends[2]) == (1, 7, 8, 20.5)
    assert " ".join(lines[0] + lines[1]) == long.replace("-->", "→") and ends[0] == starts[1]
    assert "".join(lines[2]) == chinese
    assert all(len(cue) == 2 and max(map(len, cue)) <= 42 for cue in lines)
    vtt = saved(page, "#save-vtt")[1].decode()
    assert vtt.startswith("WEBVTT\n\n1\n00:00:01.000 --> ") and "&lt;b&gt;" in vtt
