"""The page in headless Chromium: files, speech and voices."""

import io
import re
import wave

import pytest
from browsing import FILE, SAMPLES, answer_questions, saved, tab, upload, visit, wav
from playwright.sync_api import expect
from serving import SAMPLE, SAMPLE_TEXT, Server, eventually

MARKUP = "<img src=x onerror=alert(1)>"
LONG_TEXT = "This is the second text, and it goes on. " * 200


def test_a_transcript_is_copied_saved_and_outlives_a_failure(page, server):
    visit(page, server)
    names = page.locator("#plans td:first-child")
    expect(names).to_have_text(["whisper-tiny", "piper-ljspeech", "gpa"])
    expect(page.locator(".bar .weights")).to_have_count(3)

    page.set_input_files("#file", FILE)
    expect(page.locator("#listen-note")).to_contain_text("Transcribed")
    expect(page.locator("#transcript-name")).to_have_text("fox.flac")
    text = page.text_content("#transcript")
    assert "quick brown fox" in text

    dropped = page.evaluate_handle("""() => {
        const data = new DataTransfer();
        data.items.add(new File(["not audio"], "notes.txt"));
        return data;
    }""")
    page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
    expect(page.locator("#listen-note.error")).to_contain_text("not audio")
    expect(page.locator("#transcript-name")).to_have_text("notes.txt")
    expect(page.locator("#transcript")).to_have_text("")

    tab(page, "fox.flac").click()
    expect(page.locator("#tabs button")).to_have_count(1)
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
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
    expect(page.locator("#retry")).to_be_focused()
    expect(page.locator("#incomplete")).to_be_visible()
    expect(page.locator("#save-srt")).to_be_disabled()
    name, text = saved(page, "#save-txt")
    assert name == "talk (incomplete).txt" and b"fox" in text
    eventually(server.is_idle, 60)

    page.set_input_files("#file", upload("notes.txt", b"not audio"))
    expect(page.locator("#listen-note.error")).to_be_in_viewport(ratio=1)


def test_a_file_that_cannot_be_read_is_not_blamed_on_the_server(page, server, tmp_path):
    visit(page, server)
    (path := tmp_path / "moved.flac").write_bytes(b"not audio")
    page.set_input_files("#file", path)
    page.click("#cloning summary")
    page.fill("[name=name]", "moved")
    page.set_input_files("[name=audio_sample]", path)
    expect(page.locator("#retry")).to_be_visible()
    path.unlink()
    for button, note in [("#retry", "#listen-note"), ("#add-voice", "#voice-note")]:
        page.click(button)
        expect(page.locator(note)).to_contain_text("The file can't be read")
        assert page.text_content("#state") == "Ready"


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
    expect(note).to_have_text("")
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


def test_a_voice_is_added_replaced_and_deleted_and_its_name_stays_text(page, server):
    def add(click):
        page.fill("[name=text]", SAMPLE_TEXT)
        page.set_input_files("[name=audio_sample]", FILE)
        click("#add-voice")

    visit(page, server)
    questions, note = answer_questions(page, lambda _: True), page.locator("#voice-note")
    expect(page.locator("#speak-model")).to_have_value("piper-ljspeech")
    page.click("#cloning summary")
    page.fill("[name=name]", MARKUP)
    add(page.dblclick)
    expect(note).to_have_text(f"Added the voice {MARKUP}")
    expect(page.locator("#add-voice")).to_be_focused()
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
    expect(page.locator("#cloning :focus")).to_have_count(1)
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
        expect(page.locator("#browse")).to_be_focused()
        expect(page.locator(".error")).to_have_count(0)
        expect(page.locator("#incomplete")).to_be_visible()
        expect(page.locator("#transcript")).to_contain_text("fox")


def test_errors_lose_their_advice_for_a_shell(page, server):
    visit(page, server)
    for message, shown in [
        (
            server.speak({"input": "Hi.", "voice": "x"}).json()["error"]["message"],
            "for piper-ljspeech",
        ),
        (server.transcribe(b"<html>" * 99).json()["error"]["message"], "in a known format"),
        (server.transcribe(b"\x1a\x45\xdf\xa3" + bytes(40)).json()["error"]["message"], "damaged"),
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
