"""`speak` and `voices`: where text comes from, where audio goes, and whose voice it is."""

import io
import json
import shutil
import subprocess

import pytest
import soundfile
import toy_voice

SHORT = ("--max-new-tokens", 6, "--seed", 1, "--format", "pcm", "-o", "-")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """A voice that gives 10 samples for each id: 70 for "ab", at 16 kHz."""
    voice = toy_voice.write(tmp_path_factory.mktemp("toy"), inference={"length_scale": 10})
    return ("speak", "-m", voice, "--temperature", 0)


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    symbols = toy_voice.SETTINGS["phoneme_id_map"] | {"n": [7]}
    settings = {"phoneme_type": "espeak", "espeak": {"voice": "en"}, "phoneme_id_map": symbols}
    return ("speak", "-m", toy_voice.write(tmp_path_factory.mktemp("en"), **settings), "-o", "-")


@pytest.fixture
def gpa(shared):
    return shared / "conformance/gpa-v1.5"


@pytest.fixture
def fish(shared):
    return shared / "conformance/fish-s2"


@pytest.fixture(autouse=True)
def voices_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("VOXLET_VOICES_DIR", str(tmp_path / "voices"))
    return tmp_path / "voices"


@pytest.fixture
def say(voxlet):
    def say(*arguments, **options):
        """The audio and the messages of a run that succeeds."""
        code, audio, messages = voxlet.run(*arguments, **options)
        assert code == 0 and audio, messages
        return audio, messages

    return say


def test_text_comes_from_an_argument_a_file_or_a_pipe(say, toy, tmp_path):
    (tmp_path / "text.txt").write_text("ab", encoding="utf-16")
    wav, _ = say(*toy, "ab", "-o", "-")
    assert soundfile.read(io.BytesIO(wav))[0].shape == (70,)
    assert say(*toy, "-i", tmp_path / "text.txt", "-o", "-")[0] == wav
    assert say(*toy, "-", "-o", "-", stdin=b"ab\n")[0] == wav


def test_text_that_is_not_utf8_needs_its_encoding(voxlet, say, toy, tmp_path):
    file, legacy = tmp_path / "text.txt", "ab\n“ab”".encode("cp1252")
    file.write_bytes(legacy)
    wav, _ = say(*toy, "ab\n“ab”", "-o", "-")
    for source in (("-i", file), ("-",), ("-", "--raw-text")):
        messages = voxlet.fails(*toy, *source, "-o", "-", stdin=legacy)
        assert "line 2 is not valid UTF-8" in messages and "--encoding windows-1252" in messages
    assert say(*toy, "-i", file, "--encoding", "windows-1252", "-o", "-")[0] == wav
    assert "such as" in voxlet.fails(*toy, "-i", file, "--encoding", "ansi", "-o", "-")
    assert "not valid UTF-8" in voxlet.fails(*toy, "ab", "--lexicon", file, "-o", "-")


@pytest.mark.parametrize(
    ("extension", "codec"), [("wav", "pcm_s16le"), ("flac",) * 2, ("mp3",) * 2, ("opus",) * 2]
)
def test_the_extension_sets_the_format(voxlet, toy, tmp_path, extension, codec):
    out = tmp_path / f"out.{extension}"
    voxlet(*toy, "ab", "-o", out)
    probe = subprocess.check_output(["ffprobe", "-v", "error", "-show_streams", "-of", "json", out])
    (stream,) = json.loads(probe)["streams"]
    assert (stream["codec_name"], stream["channels"]) == (codec, 1)


def test_the_sample_rate_keeps_the_duration(voxlet, toy, tmp_path):
    for name in ("out.wav", "out.pcm"):
        voxlet(*toy, "ab", "-o", tmp_path / name, "--sample-rate", 8000)
    samples, rate = soundfile.read(tmp_path / "out.wav", dtype="int16")
    assert (len(samples), rate) == (35, 8000)
    assert (tmp_path / "out.pcm").read_bytes() == samples.tobytes()


def test_a_run_that_fails_midway_leaves_the_old_file(voxlet, toy, tmp_path):
    out = tmp_path / "out.wav"
    out.write_text("earlier")
    assert "can't pronounce" in voxlet.fails(*toy, "ab\n\nда", "-o", out)
    assert out.read_text() == "earlier" and list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize(
    "flags", [("-i",), ("ab", "--reference"), ("ab", "--prompt-tokens"), ("ab", "--lexicon")]
)
def test_an_input_is_never_the_output(voxlet, tmp_path, flags):
    mine, link = tmp_path / "mine", tmp_path / "link"
    mine.write_text("ab")
    link.symlink_to(mine)
    messages = voxlet.fails("speak", "-m", tmp_path / "absent", *flags, link, "-o", mine)
    assert "one of the inputs" in messages and mine.read_text() == "ab"


def test_another_script_warns_and_a_missing_espeak_is_explained(voxlet, say, english):
    assert "script" in say(*english, "你好世界")[1]
    assert "你好" in say(*english, "A banana 你好 and a bandana")[1]
    assert "script" not in say(*english, "banana")[1]
    assert "apt install espeak-ng" in voxlet.fails(*english, "banana", env={"PATH": "/nowhere"})


def test_pauses_are_scaled_and_raw_text_has_none(say, toy):
    def added(text, *flags):
        audio, _ = say(*toy, text, "--voice", 1, "-f", "pcm", "-o", "-", *flags)
        return round((len(audio) / 2 - 2 * 70) / 16000, 3)

    assert added("ab\n\nab") == 0.7 and added("ab\n\nab", "--pause-scale", 0.5) == 0.35
    assert added("ab\n\nab", "--pause-scale", 0) == added("ab\n\nab", "--raw-text") == 0
    assert added('<speak>ab<break time="2s"/>ab</speak>', "--pause-scale", 0) == 2


def test_a_lexicon_respells_and_its_bad_line_is_named(voxlet, say, toy, tmp_path):
    lexicon = tmp_path / "names.yaml"
    lexicon.write_text('cab: ab\nbab: "[[bæb]]"\n', encoding="utf-16")
    audio, messages = say(*toy, "CAB bab", "--lexicon", lexicon, "-o", "-")
    assert audio == say(*toy, "ab bab", "-o", "-")[0] and "takes no phonemes" in messages
    lexicon.write_text("cab: ab\nbab\n")
    for command in ((*toy, "ab", "-o", "-"), ("serve", "--listen", 0)):
        assert f"{lexicon}: line 2" in voxlet.fails(*command, "--lexicon", lexicon)


@pytest.mark.parametrize("family", ["gpa", "fish"])
def test_the_other_families_pause_and_warn_of_phonemes(say, request, family):
    text = 'Hi.\n\n<phoneme ph="ɡəʊ">Go</phoneme> on, Ирина.'
    speak = ("speak", text, "-m", request.getfixturevalue(family) / "checkpoint", *SHORT)
    (paused, messages), (unpaused, _) = say(*speak), say(*speak, "--pause-scale", 0)
    assert bytes(8000) in paused and bytes(8000) not in unpaused
    assert paused.replace(b"\0", b"") == unpaused.replace(b"\0", b"")
    assert "takes no phonemes" in messages and ("Ирина" in messages) == (family == "gpa")


def test_quiet_hides_the_exporters_progress_but_not_its_errors(voxlet, gpa, tmp_path):
    code, _, messages = voxlet.run(
        "-q", "export", "-m", gpa / "checkpoint", "--out", tmp_path / "out"
    )
    assert code == 0 and "Exporting" not in messages
    voice = toy_voice.write(tmp_path, phoneme_type="pinyin")
    assert "pinyin" in voxlet.fails("-q", "speak", "ab", "-m", voice, "-o", "-")
    crashing = tmp_path / "python"
    crashing.write_text("#!/bin/sh\necho Traceback >&2\nexit 1\n")
    crashing.chmod(0o755)
    command = ("-q", "random", "gpa", "--out", tmp_path / "random")
    assert "Traceback" in voxlet.fails(*command, env={"VOXLET_PYTHON": crashing})


def test_voices_are_kept_in_the_configured_folder(voxlet, gpa, voices_dir, tmp_path):
    voxlet("voices", "add", "me", gpa / "reference.wav")
    assert "already" in voxlet.fails("voices", "add", "me", gpa / "reference.wav")
    voxlet("voices", "import", gpa / "reference_global_tokens.npy", "--name", "codes")
    assert voxlet("voices", "list") == "codes\nme\n"
    voxlet("voices", "remove", "codes")
    assert [file.name for file in voices_dir.glob("*.voice")] == ["me.voice"]

    config = tmp_path / "config.yaml"
    config.write_text(f"server:\n  voices_dir: {voices_dir}\n")
    assert voxlet("voices", "list", "--config", config, env={"VOXLET_VOICES_DIR": None}) == "me\n"


def test_a_stored_voice_needs_a_model_that_clones(voxlet, say, toy, sample):
    for name in ("me", "ann"):
        voxlet("voices", "add", name, sample)
    assert "-m gpa-v1.5" in voxlet.fails(*toy, "ab", "--voice", "me", "-o", "-")
    say(*toy, "ab", "--voice", "ann", "-o", "-")


def test_gpa_takes_its_own_flags_and_one_reference(voxlet, say, gpa, sample, tmp_path):
    speak = ("speak", "Hi.", "--model-path", gpa / "checkpoint", "--device", "cpu", *SHORT)
    reference, tokens = gpa / "reference.wav", gpa / "reference_global_tokens.npy"
    cloned, messages = say(*speak, "--ref-audio", reference, "--attn-impl", "sdpa")
    assert "only the first" not in messages and say(*speak)[0] != cloned

    audio, messages = say(*speak, "--reference", reference, "--reference", sample)
    assert audio == cloned and "only the first of 2" in messages
    audio, messages = say(*speak, "--reference", reference, "--prompt-tokens", tokens)
    assert audio == cloned and "--prompt-tokens is ignored" in messages

    (folder := tmp_path / "both").mkdir()
    for name, recording in (("a.wav", reference), ("b.flac", sample)):
        shutil.copy(recording, folder / name)
        (folder / name).with_suffix(".lab").write_text("Hello.")
    voxlet("voices", "import", folder)
    audio, messages = say(*speak, "--voice", "both")
    assert audio == cloned and "only the first" not in messages


def test_fish_takes_its_own_flags(voxlet, say, fish):
    speak = (
        "speak",
        "Hi.",
        "--checkpoint-path",
        fish / "checkpoint",
        "--chunk-length",
        200,
        *SHORT,
    )
    cloned, _ = say(*speak, "--prompt-audio", fish / "reference.wav", "--prompt-text", "Hello.")
    voxlet("voices", "add", "me", fish / "reference.wav", "--text", "Hello.")
    assert say(*speak, "--voice", "me")[0] == cloned != say(*speak)[0]
