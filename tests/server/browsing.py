"""The page in headless Chromium: fixtures, which `conftest.py` offers, and helpers."""

import io
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
from live_clients import spoken
from playwright.sync_api import expect, sync_playwright
from serving import PATIENCE, ROOT, SAMPLE

SAMPLES, _ = soundfile.read(io.BytesIO(SAMPLE), dtype="int16")
expect.set_options(timeout=PATIENCE * 200)


def upload(name, data):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


def wav(samples):
    file = io.BytesIO()
    soundfile.write(file, samples, 16_000, "ULAW", format="WAV")
    return file.getvalue()


@pytest.fixture(scope="session")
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


def tab(page, name):
    return page.locator("#tabs button", has_text=name)


def answer_questions(page, accept):
    """The list that the browser's questions will be added to, by type."""
    asked = []

    def answer(dialog):
        asked.append(dialog.type)
        dialog.accept() if accept(dialog) else dialog.dismiss()

    page.on("dialog", answer)
    return asked
