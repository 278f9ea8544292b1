"""`diarized_json` by voice, through OpenAI's client and the page."""

import base64
import subprocess

import openai
import pytest
import speaker_models
from browsing import saved, upload, visit
from openai.types.audio import TranscriptionDiarized, TranscriptionTextSegmentEvent
from playwright.sync_api import expect
from serving import SAMPLE, Server

FIELDS = {"model": "gpt-4o-transcribe-diarize", "response_format": "diarized_json"}
BOTH = "pan=stereo|c0=c0|c1=c0"
APART = f"{BOTH},adelay=2s|0"


def converted(audio, filters):
    command = ["ffmpeg", "-v", "error", "-i", "-", "-af", filters, "-f", "wav", "-"]
    return subprocess.check_output(command, input=audio)


def data_url(audio):
    return f"data:audio/wav;base64,{base64.b64encode(audio).decode()}"


@pytest.fixture(scope="module")
def diarizing(tmp_path_factory):
    folder, models = tmp_path_factory.mktemp("server"), speaker_models.folder()
    with Server(folder, "whisper-tiny", diarizer=models, threads=2) as server:
        yield server


@pytest.fixture(scope="module")
def create(diarizing):
    api = openai.OpenAI(base_url=f"{diarizing.url}/v1", api_key="unused", max_retries=0)
    return lambda audio, **fields: api.audio.transcriptions.create(file=audio, **FIELDS, **fields)


@pytest.fixture(scope="module")
def call(shared):
    """Diane, Sheila, Diane and Sheila."""
    return converted((shared / "hard-recordings/phone-call.flac").read_bytes(), "atrim=10.8:27")


def test_a_mono_call_has_a_known_speaker_whole_and_streamed(create, call):
    samples = [data_url(SAMPLE), data_url(converted(call, "atrim=11.2"))]
    known = {"known_speaker_names": ["Linda", "Sheila"], "known_speaker_references": samples}
    reply = TranscriptionDiarized.model_validate(create(call, **known).model_dump(), strict=True)
    assert [line.partition(":")[0] for line in reply.text.splitlines()] == ["A", "Sheila"] * 2

    *events, done = create(call, stream=True, **known)
    assert all(isinstance(event, TranscriptionTextSegmentEvent) for event in events)
    assert [it.model_dump() for it in events] == [it.model_dump() for it in reply.segments]
    assert done.text == reply.text


def test_stereo_is_split_only_if_its_channels_differ(create):
    for filters, speakers in {BOTH: ["A"], "pan=stereo|c1=c0": ["A"], APART: ["B", "A"]}.items():
        assert [it.speaker for it in create(converted(SAMPLE, filters)).segments] == speakers


def test_a_server_without_the_models_says_how_to_load_them(server):
    refused = server.transcribe(converted(SAMPLE, APART), speakers=2, **FIELDS)
    assert refused.status_code == 400 and "--diarizer hub" in refused.text
    (warning,) = server.transcribe(converted(SAMPLE, BOTH), **FIELDS).json()["warnings"]
    assert "--diarizer hub" in warning


def test_bad_speakers_are_refused_with_the_cause(create):
    for names, samples, cause in (
        (["Ann"], [], "a name and a sample"),
        (["Ann"], ["https://127.0.0.1/ann.wav"], "not a path or a URL"),
        (["Ann"], [data_url(b"not audio at all")], "the sample of"),
        (["Ann"], [data_url(converted(SAMPLE, "volume=0"))], "holds no speech"),
        (["Ann\nBob"], [data_url(SAMPLE)], "one line"),
        (["Ann"] * 33, [data_url(b"")] * 33, "the limit is 32"),
    ):
        with pytest.raises(openai.BadRequestError, match=cause):
            create(SAMPLE, known_speaker_names=names, known_speaker_references=samples)


def test_the_page_colours_speakers_and_saves_them_under_new_names(page, diarizing, call):
    visit(page, diarizing)
    page.check("#diarize")
    page.set_input_files("#file", upload("call.wav", call))
    expect(page.locator("#listen-note")).to_contain_text("Transcribed")
    turns = page.locator("#transcript .speaker")
    colours = turns.evaluate_all("all => all.map((turn) => getComputedStyle(turn).color)")
    assert colours == colours[:2] * 2 and colours[0] != colours[1]

    page.get_by_label("Name of speaker B").fill("<i>$&")
    expect(turns.locator("b")).to_have_text(["A:", "<i>$&:"] * 2)
    assert "\n<i>$&: " in saved(page, "#save-txt")[1].decode()
    subtitles = saved(page, "#save-vtt")[1].decode()
    assert "\n&lt;i&gt;$&amp;: " in subtitles and "\nA: " in subtitles and "\nB: " not in subtitles
