"""The official client, unchanged, against real Whisper and Piper weights."""

import base64
import io
import json
import re
import subprocess
import time
import typing
import wave
from concurrent.futures import ThreadPoolExecutor

import jiwer
import openai
import pytest
import soundfile
from openai.types import audio as types
from openai.types.audio import TranscriptionDiarized, TranscriptionTextSegmentEvent
from serving import SAMPLE, SAMPLE_TEXT, Server, events, fixed_speech, random_checkpoint

TEXT = "The weather is warm today. We will walk to the river. Then we will come home."
FILE = ("sample.flac", SAMPLE)


@pytest.fixture(scope="module")
def api(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


def error_rate(expected, transcript):
    def words(text):
        return " ".join(re.findall(r"\w+", text.lower()))

    return jiwer.wer(words(expected), words(transcript))


def say(api, text="Good morning to you.", **options):
    options = {"model": "tts-1", "voice": "alloy", "extra_body": {"seed": 1}} | options
    return api.audio.speech.create(input=text, **options).content


def transcribe(api, file=FILE, **options):
    return api.audio.transcriptions.create(model="whisper-1", file=file, **options)


def test_json_marks_only_a_transcript_that_was_cut_short(server):
    assert server.transcribe(SAMPLE, max_new_tokens=4).json()["cut_short"] is True
    assert "cut_short" not in server.transcribe(SAMPLE).json()


def test_five_beams_fit_the_default_slots_and_more_are_refused(api):
    assert error_rate(SAMPLE_TEXT, transcribe(api, extra_body={"beam_size": 5}).text) == 0
    with pytest.raises(openai.BadRequestError, match="needs 7 slots"):
        transcribe(api, extra_body={"beam_size": 7})


def test_diarized_json_has_a_speaker_for_each_channel(api):
    left_is_late = "pan=stereo|c0=c0|c1=c0,adelay=2s|0"
    convert = ["ffmpeg", "-v", "error", "-i", "-", "-af", left_is_late, "-f", "wav", "-"]
    call = ("call.wav", subprocess.check_output(convert, input=SAMPLE))
    fields = {"model": "gpt-4o-transcribe-diarize", "response_format": "diarized_json"}
    create = api.audio.transcriptions.with_raw_response.create
    body = create(file=call, chunking_strategy="auto", **fields).content
    reply = TranscriptionDiarized.model_validate_json(body, strict=True)
    first, second = reply.segments
    assert (first.speaker, second.speaker) == ("B", "A") and first.id != second.id
    assert second.start - first.start == pytest.approx(2, abs=0.5)
    assert error_rate(SAMPLE_TEXT, first.text) == error_rate(SAMPLE_TEXT, second.text) == 0
    assert reply.text == f"B: {first.text}\nA: {second.text}"

    *events, done = api.audio.transcriptions.create(file=call, stream=True, **fields)
    assert all(isinstance(event, TranscriptionTextSegmentEvent) for event in events)
    assert [event.speaker for event in events] == ["B", "A"] and done.text == reply.text
    for stream in (False, True):
        with pytest.raises(
            openai.BadRequestError, match=r"speakers come from channels.*--diarizer hub"
        ):
            create(file=FILE, stream=stream, **fields)
    with pytest.raises(openai.BadRequestError, match="has 2 channels"):
        transcribe(api, call, extra_body={"track": 1, "channel": 3})


def test_speech_is_heard_again(api):
    assert error_rate(TEXT, transcribe(api, ("speech.mp3", say(api, TEXT))).text) < 0.15


def test_each_format_is_one_file_of_the_same_length(api):
    text = "Yes. No. Perhaps."
    seconds = len(say(api, text, response_format="pcm")) / 2 / 24000
    magic = {"wav": b"RIFF", "flac": b"fLaC", "opus": b"OpusHead", "mp3": None}
    for name, header in magic.items():
        audio = say(api, text, response_format=name)
        assert header is None or audio.count(header) == 1
        command = ["ffmpeg", "-v", "error", "-i", "-", "-f", "s16le", "-ar", "8000", "-"]
        decoded = subprocess.run(command, input=audio, capture_output=True, check=True)
        assert len(decoded.stdout) / 2 / 8000 == pytest.approx(seconds, abs=0.15), name


def test_a_short_file_has_its_true_length_unless_it_must_stream(api):
    frames = len(say(api, response_format="pcm", extra_body={"seed": 1, "sample_rate": 22050})) // 2
    with wave.open(io.BytesIO(say(api, response_format="wav"))) as file:
        assert file.getnframes() == frames
    for kind in ("wav", "flac"):
        assert len(soundfile.read(io.BytesIO(say(api, response_format=kind)))[0]) == frames
        create = api.audio.speech.with_raw_response.create
        fields = {"model": "tts-1", "voice": "alloy", "input": "Hi.", "response_format": kind}
        assert "content-length" not in create(stream_format="audio", **fields).headers


@pytest.mark.parametrize("model", ["piper-ljspeech", "gpa"])
def test_a_text_with_nothing_to_say_is_a_short_silence(api, model):
    for text in ("...", "—", "\u200d ?!"):
        samples, rate = soundfile.read(
            io.BytesIO(say(api, text, model=model, response_format="wav"))
        )
        assert 0.1 < len(samples) / rate < 1 and not samples.any()
    assert say(api, "👍", model=model, extra_body={"max_new_tokens": 5})


def test_replies_are_valid_as_the_sdks_types(server):
    def check(kind, fields):
        return kind.model_validate(fields, strict=True)

    check(openai.types.Model, server.http.get("/v1/models").json()["data"][0])
    fields = {"model": "gpt-transcribe", "languages[]": "en"}
    [language] = check(types.Transcription, server.transcribe(SAMPLE, **fields).json()).languages
    assert language.code == "en"
    assert "no language" in server.transcribe(SAMPLE, **{"languages[]": "xx"}).text
    words = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    check(types.TranscriptionVerbose, server.transcribe(SAMPLE, **words).json())
    *_, delta, done = events(server.transcribe(SAMPLE, stream="true", **fields))
    check(types.TranscriptionTextDeltaEvent, delta)
    check(types.TranscriptionTextDoneEvent, done)
    for name, kind in [("json", types.Translation), ("verbose_json", types.TranslationVerbose)]:
        form = {"files": {"file": SAMPLE}, "data": {"response_format": name}}
        check(kind, server.http.post("/v1/audio/translations", **form).json())

    voice = check(types.Voice, server.add_voice("typed", consent="unused").json())
    assert voice.created_at == pytest.approx(time.time(), abs=3600)
    check(types.VoiceDeleted, server.http.delete("/v1/audio/voices/typed").json())


def test_every_name_of_the_sdk_and_hugging_faces_ids_are_taken(api):
    for model in (*typing.get_args(openai.types.AudioModel), "OpenAI/whisper-tiny"):
        assert api.models.retrieve(model).alias_of == "whisper-tiny"
    for model in (*typing.get_args(types.SpeechModel), "tts-1-1106", "rhasspy/piper-voices"):
        assert say(api, "Hi.", model=model)
    assert "fox" in api.audio.transcriptions.create(model="openai/whisper-tiny", file=FILE).text
    for model in ("tts-1-", "tts-12", "rhasspy", "rhasspy/piper"):
        with pytest.raises(openai.NotFoundError):
            say(api, model=model)


def test_speed_shortens_speech(api):
    normal, quick = (len(say(api, response_format="pcm", speed=speed)) for speed in (1, 2))
    assert 1.5 < normal / quick < 2.5


def test_speech_events_carry_the_same_audio(api):
    lines = say(api, response_format="pcm", stream_format="sse").decode().splitlines()
    *deltas, done = (json.loads(line[5:]) for line in lines if line.startswith("data:"))
    assert done["type"] == "speech.audio.done"
    given, made, total = (done["usage"][f"{kind}_tokens"] for kind in ("input", "output", "total"))
    assert given > 0 and made > 0 and total == given + made
    audio = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)
    assert audio == say(api, response_format="pcm")


def test_every_transcript_format(api):
    text = transcribe(api).text
    assert error_rate(SAMPLE_TEXT, text) < 0.15
    assert transcribe(api, response_format="text").strip() == text
    srt, vtt = transcribe(api, response_format="srt"), transcribe(api, response_format="vtt")
    assert re.match(r"1\n00:00:0\d,\d{3} --> 00:00:0\d,\d{3}\n\w", srt)
    assert re.match(r"WEBVTT\n\n.*\d\.\d{3} --> ", vtt, re.S)

    verbose = transcribe(api, response_format="verbose_json")
    assert (verbose.text, verbose.language, verbose.words) == (text, "en", None)
    assert verbose.duration == pytest.approx(soundfile.info(io.BytesIO(SAMPLE)).duration, abs=0.01)
    assert 0 <= verbose.segments[0].start < verbose.segments[-1].end <= verbose.duration
    first = verbose.segments[0]
    assert (first.seek, first.temperature, first.tokens[:3]) == (0, 0, [440, 1702, 6292])
    assert -0.6 < first.avg_logprob < 0 < first.no_speech_prob < 0.2 < first.compression_ratio < 2

    timed = transcribe(
        api, response_format="verbose_json", timestamp_granularities=["word", "segment"]
    )
    assert [word.word for word in timed.words] == text.split()
    assert all(0.1 < word.probability <= 1 for word in timed.words)
    assert [word.start for word in timed.words] == sorted(word.start for word in timed.words)


def test_a_streamed_transcript_adds_up(api, shared):
    *deltas, done = transcribe(api, shared / "speech/ls-1688-142285-0000.flac", stream=True)
    assert len(deltas) > 1
    assert done.type == "transcript.text.done"
    assert "".join(event.delta for event in deltas) == done.text


def test_translation_is_english(api, shared):
    file = shared / "speech/de-leopard.flac"
    german = transcribe(api, file, language="de").text
    english = api.audio.translations.create(model="whisper-1", file=file).text
    assert "wurde" in german
    assert "wurde" not in english and "the" in english.lower().split()


def test_a_request_goes_to_a_model_that_has_its_task_and_language(tmp_path):
    turbo = random_checkpoint("whisper", tmp_path, "tiny-turbo")
    with Server(tmp_path / "server", f"turbo={turbo}", "whisper-tiny") as server:

        def post(route, file="file", **fields):
            return server.http.post(route, files={file: SAMPLE}, data=fields)

        assert "fox" not in post("/v1/audio/transcriptions", max_new_tokens=8).json()["text"]
        assert "fox" in post("/v1/audio/translations", model="whisper-1").json()["text"]
        refusal = post("/v1/audio/translations", model="turbo")
        assert refusal.status_code == 400 and "can't translate" in refusal.text
        # The random checkpoint has no French.
        assert post("/v1/asr", "audio", language="fra").json()["language_code"] == "fr"


def test_sixteen_at_once_equal_one_at_a_time(api, shared):
    files = sorted((shared / "speech").glob("ls-*.flac"), key=lambda file: file.stat().st_size)[:16]
    alone = [transcribe(api, file).text for file in files]
    with ThreadPoolExecutor(16) as pool:
        assert [
            transcript.text for transcript in pool.map(lambda file: transcribe(api, file), files)
        ] == alone
    assert len(set(alone)) == 16


def test_browser_recordings_are_read_and_non_audio_is_the_clients_fault(api, shared):
    forms = shared / "audio-forms"
    for name in ["opus-live-no-duration.webm", "piped-sox-unknown-length.wav"]:
        assert len(transcribe(api, forms / "same-speech" / name).text.split()) > 3
    assert transcribe(api, forms / "no-speech/silence-65s.flac").text == ""
    for name in [
        "zero-bytes.wav",
        "error-page.mp3",
        "cut-off-upload.m4a",
        "video-without-audio.mp4",
    ]:
        with pytest.raises(openai.BadRequestError):
            transcribe(api, forms / "no-speech" / name)


def test_models_are_listed_with_their_aliases(api):
    models = {model.id: model.alias_of for model in api.models.list()}
    assert (models["whisper-1"], models["tts-1"]) == ("whisper-tiny", "piper-ljspeech")
    assert models["gpa"] is None
    assert api.models.retrieve("gpa").plan["tasks"] == ["transcribe", "speak"]


@pytest.mark.parametrize(
    ("options", "error", "param", "cause"),
    [
        ({"model": "nothing"}, openai.NotFoundError, "model", "piper-ljspeech"),
        ({"model": "whisper-tiny"}, openai.BadRequestError, "model", "can't speak"),
        ({"response_format": "aac"}, openai.BadRequestError, "response_format", "mp3"),
        ({"speed": "fast"}, openai.BadRequestError, "speed", "fast"),
        ({"speed": 9}, openai.BadRequestError, None, "0.25"),
        ({"text": " "}, openai.BadRequestError, None, "text"),
        ({"voice": "../log"}, openai.NotFoundError, None, "no voice"),
    ],
)
def test_errors_have_openais_shape(api, options, error, param, cause):
    with pytest.raises(error) as raised:
        say(api, **options)
    assert (raised.value.type, raised.value.param) == ("invalid_request_error", param)
    assert cause in raised.value.body["message"]
    assert raised.value.request_id


def test_a_voice_is_added_used_and_removed(server):
    assert server.add_voice("Zoë Ann").json()["id"] == "Zoë Ann"
    assert server.add_voice("Zoë Ann").status_code == 409
    assert server.add_voice("Zoë Ann", overwrite="true").status_code == 200
    assert server.add_voice("../escape").status_code == 400
    assert server.add_voice("noise", b"not audio").status_code == 400
    assert "Zoë Ann" in server.voices()

    # Piper is the default but can't clone, so `tts-1` falls to GPA: 50 tokens are a second.
    request = fixed_speech(50, model="tts-1", voice={"id": "Zoë Ann"})
    assert len(server.speak(request).content) == 48000
    assert server.speak(request | {"model": "piper-ljspeech"}).status_code == 400
    assert server.http.delete("/v1/audio/voices/Zoë Ann").json()["deleted"]
    assert server.speak(request).status_code == 404


def test_the_openapi_document_describes_real_routes(server):
    document = server.http.get("/openapi.json").json()
    assert {"/v1/audio/speech", "/v1/tts", "/api/asr", "/metrics"} <= document["paths"].keys()
    for path, methods in document["paths"].items():
        for method in methods:
            reply = server.http.request(method, re.sub(r"{\w+}", "x", path))
            assert reply.status_code in (200, 400, 404) and "no route" not in reply.text, path
    named = set(re.findall(r'#/components/schemas/(\w+)"', json.dumps(document)))
    assert named and named <= document["components"]["schemas"].keys()
