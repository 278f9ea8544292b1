import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import voxlet

TEXT = "Hello there. Good morning."


def test_speech_is_float_blocks_that_a_recogniser_understands(piper, whisper):
    speech = piper.speak(TEXT, captions=True)
    blocks = list(speech)
    assert len(blocks) > 1 and {(block.dtype.name, block.ndim) for block in blocks} == {
        ("float32", 1)
    }
    heard = whisper.transcribe(np.concatenate(blocks), sample_rate=speech.sample_rate)
    assert "good morning" in heard.text.lower() and speech.warnings == []
    assert speech.transcript().text == TEXT and " --> " in speech.transcript().srt()


def test_speech_is_encoded_at_a_chosen_rate(piper, tmp_path):
    slow = piper.speak("Hello.", speed=0.25)
    data = slow.encode(sample_rate=8000)
    info = soundfile.info(io.BytesIO(data))
    assert (info.samplerate, int.from_bytes(data[4:8], "little")) == (8000, len(data) - 8)
    assert info.duration > 2 * len(piper.speak("Hello.").samples()) / slow.sample_rate
    with pytest.raises(ValueError, match="already"):
        slow.save(tmp_path / "empty.wav")
    piper.speak("Hello.").save(tmp_path / "a.flac", sample_rate=16000)
    info = soundfile.info(tmp_path / "a.flac")
    assert (info.format, info.samplerate) == ("FLAC", 16000)
    with pytest.raises(ValueError, match="should end in"):
        piper.speak("Hello.").save(tmp_path / "a.txt")


def test_text_is_spoken_before_it_ends(piper):
    text, speech = piper.speak_live()
    with text:
        text.push("Hello the")
        text.push("re")
        text.flush()
        assert len(next(speech)) > 0
        text.push("Good morning.")
    assert np.abs(speech.samples()).max() > 0.1


def test_asking_about_a_speech_that_waits_for_text_is_no_deadlock(piper):
    text, speech = piper.speak_live()
    with ThreadPoolExecutor() as pool, text:
        samples = pool.submit(speech.samples)
        with pytest.raises(ValueError, match="another thread"):
            while speech.warnings == [] and not samples.done():
                pass
        text.push("Hello.")
    assert len(samples.result()) > 0 and speech.warnings == []


def test_voices_are_cloned_and_stored(command, piper, sample, tmp_path, monkeypatch):
    monkeypatch.setenv("VOXLET_VOICES_DIR", str(tmp_path / "voices"))
    samples, rate = soundfile.read(sample, dtype="int16", frames=32000)
    voice, voices = voxlet.Voice(samples, "Some words.", sample_rate=rate), voxlet.Voices()
    assert voices.add("ada", voice).name == "ada"
    voices.add("both", voxlet.Voice.combine([voice, voxlet.Voice(sample.read_bytes())]))
    assert voices.names() == command("voices", "list").stdout.split() == ["ada", "both"]
    with pytest.raises(voxlet.AlreadyExistsError):
        voices.add("ada", voice)
    with pytest.raises(ValueError, match="silent"):
        voxlet.Voice(np.zeros(8000), sample_rate=8000)
    with pytest.raises(voxlet.UnsupportedError, match="can't clone"):
        piper.speak(TEXT, voice=voice)

    command("random", "gpa", "--out", tmp_path / "gpa")
    bundle = command("export", "-m", tmp_path / "gpa", "--provider=cpu", "--out", tmp_path / "out")
    with voxlet.Engine(bundle.stdout.strip(), task="speak", provider="cpu") as gpa:
        other = voxlet.Voice(soundfile.read(sample, start=32000)[0], sample_rate=rate)
        given, stored, another = (
            gpa.speak("Hello.", voice=each, seed=1, max_new_tokens=20).samples()
            for each in (voice, "ada", other)
        )
        assert np.array_equal(given, stored) and not np.array_equal(given, another)
        voices.remove("ada")
        with pytest.raises(voxlet.NotFoundError, match="both"):
            gpa.speak("Hello.", voice="ada")
