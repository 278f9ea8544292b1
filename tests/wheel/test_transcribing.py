import io
import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import speaker_models
import voxlet


@pytest.fixture(scope="module")
def clip(sample):
    """The sample's first two seconds, and their rate."""
    samples, rate = soundfile.read(sample, dtype="int16")
    return samples[: 2 * rate], rate


@pytest.fixture(scope="module")
def heard(whisper, clip):
    return whisper.transcribe(wav(*clip), language="en")


def wav(samples, rate):
    soundfile.write(file := io.BytesIO(), samples, rate, format="WAV")
    return file.getvalue()


def test_a_transcript_equals_the_commands(whisper, command, sample, tmp_path):
    flags = ["--provider=cpu", f"--slots={whisper.plan.slots}"]
    command("transcribe", sample, *flags, "-f", "json,srt,vtt", "-o", tmp_path)
    result = whisper.transcribe(sample, word_timestamps=True)
    written = json.loads((tmp_path / "sample.json").read_text())
    assert result.to_dict() | {"file": str(sample)} == written
    assert result.srt() == (tmp_path / "sample.srt").read_text()
    assert result.vtt() == (tmp_path / "sample.vtt").read_text()
    word, expected = result.segments[0].words[1], written["segments"][0]["words"][1]
    assert (word.text, round(word.end, 3)) == (expected["text"], expected["end"])
    assert (result.text, result.language, result.warnings) == (written["text"], "en", [])
    assert pickle.loads(pickle.dumps([result, word])) == [result, word]
    assert word != result.segments[0].words[0]


def test_every_form_of_audio_is_heard_alike(whisper, clip, heard):
    samples, rate = clip
    forms = [
        io.BytesIO(wav(*clip)),
        memoryview(wav(*clip)),
        samples.astype(">i2"),
        samples.astype(np.int32) << 16,
        np.array([samples, samples]).T / 32768,
    ]
    results = whisper.transcribe_many(forms, sample_rate=rate, language="en")
    assert heard.text and list(results) == [heard] * len(forms)


def test_segments_stream_and_damage_is_a_warning(whisper, clip, heard):
    stream = whisper.transcribe_stream(wav(*clip)[:-2000], language="en")
    assert next(stream).text.split()[0] == heard.text.split()[0]
    list(stream)
    assert [warning.kind for warning in stream.warnings] == ["damaged_audio"]
    assert 1.9 < stream.duration < 2


def test_a_batch_keeps_its_order_through_failures_and_reads_little_ahead(whisper):
    taken = []

    def recordings():
        for index in range(60):
            taken.append(index)
            yield {1: "absent.wav", 2: 3.5}.get(index, np.zeros(160 * index + 160, np.float32))

    results = whisper.transcribe_many(recordings(), sample_rate=16000)
    assert next(results).duration == 0.01 and len(taken) == 2 * whisper.plan.slots > 2
    with pytest.raises(voxlet.VoxletError, match=r"absent\.wav"):
        next(results)
    with pytest.raises(TypeError, match="float"):
        next(results)
    assert [round(100 * result.duration) for result in results] == list(range(4, 61))
    [failure] = whisper.transcribe_many([b"no audio"], return_exceptions=True)
    assert isinstance(failure, voxlet.InvalidInputError)


def test_a_failure_of_the_list_itself_is_never_one_files_result(whisper):
    def recordings():
        yield np.zeros(160)
        raise KeyError("the database has gone")

    results = whisper.transcribe_many(recordings(), sample_rate=16000, return_exceptions=True)
    assert next(results).text == ""
    with pytest.raises(KeyError):
        next(results)


def test_a_call_that_waits_holds_up_no_other_thread(whisper, clip, heard, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(whisper.transcribe, pipe, language="en")
        with pipe.open("wb") as writer:
            assert whisper.transcribe(np.zeros(1600), sample_rate=16000).text == ""
            writer.write(wav(*clip))
        assert waiting.result() == heard


def test_speakers_are_told_apart_and_named(sample):
    with voxlet.Engine("whisper-base", provider="cpu", diarizer=speaker_models.folder()) as engine:
        result = engine.transcribe(sample, known_speakers={"Ann": sample}, word_timestamps=True)
        stream = engine.transcribe_stream(sample, diarize=True)
        assert next(stream).speaker == stream.speaker_turns[0].speaker == "A"
    [turn] = result.speaker_turns
    assert turn.speaker == result.segments[0].words[0].speaker == "Ann"
    assert turn.end - turn.start > 3 and result.rttm("talk").startswith("SPEAKER talk 1 ")


def test_live_audio_gets_its_turns(whisper, clip, heard):
    samples, rate = clip
    audio, turns = whisper.transcribe_live(rate, partials=False, turn_silence=None, language="en")
    with audio:
        for block in np.array_split(np.stack([samples, -samples], axis=1), 20):
            audio.push(block)
        assert turns.poll() is None
    [turn] = turns
    assert turn.is_final and turn.text.split()[0] == heard.text.split()[0]
    with pytest.raises(ValueError, match="closed"):
        audio.push(samples)


@pytest.mark.parametrize(
    ("audio", "options", "error", "cause"),
    [
        (np.zeros(99), {}, ValueError, "sample_rate"),
        (np.zeros(99), {"sample_rate": 16}, ValueError, "16 Hz"),
        (np.zeros((2, 99)), {"sample_rate": 8000}, ValueError, "transpose"),
        ([1, 2, 3], {"sample_rate": 8000}, ValueError, "int64"),
        (None, {}, TypeError, "NoneType"),
        (io.StringIO("text"), {}, TypeError, '"rb"'),
        (b"", {"vad_filter": True}, TypeError, "detect_speech"),
        (b"", {"keywords": "Ada"}, TypeError, "keywords"),
        (b"", {"beam_size": -1}, ValueError, "beam_size"),
        (b"", {"language": "elvish"}, voxlet.InvalidInputError, "elvish"),
    ],
)
def test_bad_input_names_its_cause(whisper, audio, options, error, cause):
    with pytest.raises(error, match=cause):
        whisper.transcribe(audio, **options)


def test_settings_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (file := tmp_path / "voxlet.yaml").write_text("slots: 2\nquantize: none\ndtype: fp16")
    monkeypatch.setenv("VOXLET_SLOTS", "3")
    monkeypatch.setenv("VOXLET_DTYPE", "bf16")
    settings = {"dtype": "fp32", "provider": ["cuda", "cpu"], "assume_gpu": "t4", "device": None}
    plan = voxlet.plan("whisper-base", config=file, **settings)
    assert (plan.provider, plan.slots, plan.quantize, plan.dtype) == ("cuda", 3, "none", "fp32")
    for place in ("cpu", "cuda"):
        plan = voxlet.plan("piper-ljspeech", placement={"voice": place}, **settings)
        assert plan.to_dict()["placements"]["voice"]["provider"] == place


@pytest.mark.parametrize(
    ("model", "settings", "error", "cause"),
    [
        ("whisper-bsae", {}, voxlet.NotFoundError, "whisper-base"),
        ("whisper-base", {"provder": "cpu"}, voxlet.InvalidInputError, "did you mean `provider`"),
        ("whisper-base", {"memory_limit": "2MiB"}, voxlet.OutOfMemoryError, "MiB"),
        ("whisper-base", {"task": "speak"}, voxlet.UnsupportedError, "speak"),
    ],
)
def test_a_model_that_cannot_load_raises_by_kind(model, settings, error, cause):
    with pytest.raises(error, match=cause):
        voxlet.Engine(model, **settings)
