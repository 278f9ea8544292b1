"""The page in headless Chromium."""

import io
import re
import shutil
import subprocess
import wave

import numpy as np
import pytest
import soundfile
from live_clients import Realtime, spoken
from playwright.sync_api import expect, sync_playwright
from serving import PATIENCE, ROOT, SAMPLE, SAMPLE_TEXT, Server, eventually

MARKUP = "<img src=x onerror=alert(1)>"
LONG_TEXT = "This is the second text, and it goes on. " * 200
SAMPLES, _ = soundfile.read(io.BytesIO(SAMPLE), dtype="int16")
expect.set_options(timeout=PATIENCE * 200)


def upload(name, data):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


def wav(samples):
    file = io.BytesIO()
    soundfile.write(file, samples, 16_000, "ULAW", format="WAV")
    return file.getvalue()


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """Half an hour: the sample, then prose. The sample over and over would be taken for a loop,
    and each window decoded again at every fallback temperature."""
    prose = subprocess.check_output(["espeak-ng", "--stdout", "-f", ROOT / "tests/data/prose.txt"])
    samples = np.frombuffer(spoken(16_000, recording=prose), np.int16)
    path = tmp_path_factory.mktemp("recording") / "talk.wav"
    path.write_bytes(wav(np.resize(np.r_[SAMPLES, samples], 1800 * 16_000)))
    return path


FILE = upload("fox.flac", SAMPLE)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Its microphone says the sample over and over, with a pause between."""
    microphone = tmp_path_factory.mktemp("browser") / "microphone.wav"
    soundfile.write(microphone, np.frombuffer(spoken(silence=1.5), np.int16), 24_000)
    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    flags += [f"--use-file-for-fake-audio-capture={microphone}"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser):
    """Fails the test if a script fails, or the page asks any other host for anything."""
    viewport, permissions = {"width": 1120, "height": 700}, ["clipboard-read", "clipboard-write"]
    page = browser.new_page(viewport=viewport, permissions=permissions)
    errors, addresses = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: addresses.append(request.url.removeprefix("blob:")))
    yield page
    assert not errors
    assert all(address.startswith((page.url, "data:")) for address in addresses)
    page.close()


def visit(page, server):
    page.goto(server.url)
    expect(page.locator("#state")).to_have_text("Ready")


def saved(page, button):
    with page.expect_download() as download:
        page.click(button)
    return download.value.suggested_filename, download.value.path().read_bytes()


def test_a_transcript_is_copied_saved_and_outlives_a_failure(page, server):
    visit(page, server)
    names = page.locator("#plans td:first-child")
    expect(names).to_have_text(["whisper-tiny", "piper-ljspeech", "gpa"])
    expect(page.locator(".bar .weights")).to_have_count(3)

    page.set_input_files("#file", FILE)
    expect(page.locator("#listen-note")).to_contain_text("fox.flac: transcribed")
    text = page.text_content("#transcript")
    assert "quick brown fox" in text

    dropped = page.evaluate_handle("""() => {
        const data = new DataTransfer();
        data.items.add(new File(["not audio"], "notes.txt"));
        return data;
    }""")
    page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
    expect(page.locator("#listen-note.error")).to_contain_text(re.compile("notes.txt: .*audio"))

    page.click("#copy")
    expect(page.locator("#listen-note")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == text
    assert saved(page, "#save-txt") == ("fox.txt", f"{text}\n".encode())
    for kind in ("srt", "vtt"):
        expected = server.transcribe(SAMPLE, response_format=kind).content
        assert saved(page, f"#save-{kind}") == (f"fox.{kind}", expected)

    whole = wav(SAMPLES)
    page.set_input_files("#file", upload("half.wav", whole[: len(whole) // 2]))
    expect(page.locator("#listen-warnings")).to_contain_text("The file is incomplete")


def test_a_long_transcript_shows_progress_is_followed_and_can_be_cancelled(page, server, talk):
    page.set_viewport_size({"width": 360, "height": 250})
    visit(page, server)
    page.set_input_files("#file", talk)
    expect(page.locator("#listen-note")).to_contain_text(re.compile(r"\d:\d\d of \d\d:\d\d"))
    box = page.locator("#transcript")
    eventually(lambda: box.evaluate("box => box.scrollTop"), 60)
    assert box.evaluate("box => box.scrollHeight - box.scrollTop - box.clientHeight") < 2
    assert 0 < page.locator("#progress").evaluate("bar => bar.value") < 1

    page.click("#cancel")
    expect(page.locator("#incomplete")).to_contain_text("stops at")
    expect(page.locator("#save-srt")).to_be_disabled()
    name, text = saved(page, "#save-txt")
    assert name == "talk (incomplete).txt" and b"fox" in text
    eventually(server.is_idle, 60)


def test_the_player_holds_the_latest_speech_and_never_plays_over_it(page, server):
    def saved_speech():
        name, data = saved(page, "#save-speech")
        with wave.open(io.BytesIO(data)) as file:
            return name, file.getnframes() / file.getframerate()

    visit(page, server)
    note, player = page.locator("#speak-note"), page.locator("#player")
    page.fill("#text", "Hello there, dear friend! Привет.")
    page.dblclick("#say")
    expect(note).to_contain_text("s of speech")
    expect(page.locator("#speak-warnings")).to_contain_text("Привет")
    player.evaluate("player => player.play()")
    # Alone, the live speech would have gone on for another second.
    page.wait_for_timeout(100)
    assert page.text_content("#say") == "Speak"
    first = saved_speech()
    assert first[0] == "hello-there-dear-friend-привет.wav" and first[1] > 1

    page.fill("#speed", "9")
    page.click("#say")
    expect(page.locator("#speak-note.error")).to_contain_text("0.25")
    assert saved_speech() == first

    page.fill("#speed", "1")
    page.fill("#text", LONG_TEXT)
    page.click("#say")
    expect(note).to_contain_text("First audio")
    expect(player).to_be_hidden()
    page.click("#say")
    expect(note).to_contain_text("Stopped; only the first")
    name, seconds = saved_speech()
    assert name == "this-is-the-second-text-and-it-goes (incomplete).wav"
    expect(player).to_have_js_property("readyState", 4)
    assert player.evaluate("player => player.duration") == pytest.approx(seconds, abs=0.01)

    # This request is never answered, so Stop comes before any audio.
    page.route("**/speech", lambda route: None)
    page.click("#say")
    page.click("#say")
    expect(note).to_have_text("Stopped")
    expect(player).to_be_hidden()


def test_a_double_click_records_once_and_a_failure_keeps_the_recording(page, server):
    page.add_init_script("""
        const ask = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        window.tracks = [];
        navigator.mediaDevices.getUserMedia = async (wanted) => {
            const stream = await ask(wanted);
            tracks.push(...stream.getTracks());
            return stream;
        };
    """)
    visit(page, server)
    page.route("**/transcriptions", lambda route: route.abort(), times=1)
    page.dblclick("#record")
    expect(page.locator("#record")).to_have_text("Stop")
    page.wait_for_timeout(1000)
    page.click("#record")
    expect(page.locator("#listen-note")).to_have_text("your recording: Can't reach the server")
    assert page.evaluate("tracks.map((track) => track.readyState)") == ["ended"]

    name, recording = saved(page, "#save-recording")
    assert name == "recording.webm" and server.transcribe(recording).status_code == 200
    page.click("#retry")
    expect(page.locator("#listen-note")).to_contain_text(re.compile(r"your recording: .* in \d"))
    expect(page.locator("#state")).to_have_text("Ready")


def test_live_captions_come_while_speaking_and_a_refusal_is_explained(page, tmp_path):
    key = {"Authorization": "Bearer a/b"}
    with Server(tmp_path, "whisper-tiny", api_keys="a/b", max_sessions=1, threads=2) as server:
        server.http.headers.update(key)
        page.goto(server.url)
        page.fill("#key", "a/b")
        page.click("#unlock button")
        with Realtime(server, additional_headers=key):
            page.click("#captions")
            expect(page.locator("#listen-note.error")).to_contain_text("live sessions")
        eventually(server.is_idle)

        page.dblclick("#captions")
        expect(page.locator("#transcript")).to_contain_text("lazy dog")
        page.click("#captions")
        expect(page.locator("#listen-note")).to_have_text("Live captions have ended")
        expect(page.locator("#transcript .partial")).to_have_count(0)
        name, text = saved(page, "#save-txt")
        assert name == "captions.txt" and b"lazy dog" in text
        eventually(server.is_idle)

        page.click("#captions")
        expect(page.locator("#captions")).to_have_text("Stop")
    expect(page.locator("#listen-note.error")).to_contain_text("connection to the server was lost")
    expect(page.locator("#captions")).to_have_text("Live captions")


def test_a_voice_is_added_replaced_and_deleted_and_its_name_stays_text(page, server):
    def add(click):
        page.fill("[name=text]", SAMPLE_TEXT)
        page.set_input_files("[name=audio_sample]", FILE)
        click("#add-voice")

    visit(page, server)
    questions, note = [], page.locator("#voice-note")
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    expect(page.locator("#speak-model")).to_have_value("piper-ljspeech")
    page.click("#cloning summary")
    page.fill("[name=name]", MARKUP)
    add(page.dblclick)
    expect(note).to_have_text(f"Added the voice {MARKUP}")
    expect(page.locator("#voice")).to_have_value(MARKUP)
    expect(page.locator("#speak-model")).to_have_value("gpa")
    expect(page.locator("img")).to_have_count(0)
    page.click("#say")
    expect(page.locator("#speak-note")).to_contain_text("First audio in")
    page.click("#say")
    assert not questions

    page.get_by_label(f"Replace {MARKUP}").click()
    add(page.click)
    expect(note).to_have_text(f"Replaced the voice {MARKUP}")
    page.get_by_label(f"Delete {MARKUP}").click()
    expect(page.locator("#voice")).to_have_value("default")
    assert len(questions) == 2 and MARKUP not in server.voices()


def test_a_lost_server_and_a_changed_key_are_shown_and_recovered_from(page, talk, tmp_path):
    def unlock(key, state):
        page.fill("#key", key)
        page.click("#unlock button")
        expect(page.locator("#state")).to_have_text(state)

    with Server(tmp_path, "whisper-tiny", api_keys="first") as server:
        page.goto(server.url)
        unlock("“first”", "That key is wrong")
        unlock("first", "Ready")
        page.set_input_files("#file", talk)
        expect(page.locator("#transcript")).to_contain_text("fox")
    expect(page.locator("#incomplete")).to_be_visible()
    expect(page.locator("#listen-note.error")).to_contain_text("connection to the server was lost")
    expect(page.locator("#state.error")).to_contain_text("Can't reach the server")

    with Server(tmp_path, "whisper-tiny", port=server.port, api_keys="sésame’s"):
        unlock("sésame’s", "Ready")
        expect(page.locator("#transcript")).to_contain_text("fox")


def test_errors_lose_their_advice_for_a_shell(page, server):
    visit(page, server)
    for message, shown in [
        (
            server.speak({"input": "Hi.", "voice": "x"}).json()["error"]["message"],
            "for piper-ljspeech",
        ),
        (server.transcribe(b"<html>" * 99).json()["error"]["message"], "in a known format"),
        ("it is skipped; respell it in a lexicon, or choose a model", "skipped; choose a model"),
        ("it needs ffmpeg, which isn't installed (`apt install ffmpeg`)", "isn't installed"),
        ("word timestamps need 9 positions: raise `max_seq_len`", "need 9 positions"),
    ]:
        plain = "async (message) => (await import('./api.js')).plain(message)"
        assert page.evaluate(plain, message).endswith(shown)


def test_controls_keep_clear_of_their_borders_on_a_narrow_screen(page, server):
    page.set_viewport_size({"width": 320, "height": 640})
    visit(page, server)
    page.click("#cloning summary")
    cramped = page.evaluate("""() => {
        for (const it of document.querySelectorAll(".card [hidden]:not(input)")) it.hidden = false;
        const controls = [...document.querySelectorAll("button, select, input, textarea, audio")];
        return controls.filter((control) => control.checkVisibility()).filter((control) => {
            const own = control.getBoundingClientRect();
            const box = control.closest("#drop, .card").getBoundingClientRect();
            const gaps = [own.left - box.left, box.right - own.right, box.bottom - own.bottom];
            return Math.min(...gaps) < 8;
        }).map((control) => control.outerHTML);
    }""")
    assert cramped == [] and page.evaluate("document.documentElement.scrollWidth") == 320
