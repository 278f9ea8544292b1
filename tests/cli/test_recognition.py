"""Whisper-base's real weights on real speech."""

import json

import jiwer
import pytest
from opencc import OpenCC
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

english = EnglishTextNormalizer()
#: On the short clips, as `tests/bench/whisper.py` measures it for docs/performance.md.
FASTER_WHISPER_ERROR_RATE = 0.095


def table(path):
    return [line.split("\t") for line in path.read_text().splitlines()]


def error_rate(references, texts):
    return jiwer.wer([*map(english, references)], [*map(english, texts)])


def transcripts(voxlet, *arguments):
    return [
        json.loads(line) for line in voxlet("transcribe", "-f", "json", *arguments).splitlines()
    ]


@pytest.fixture(scope="module")
def speech(shared):
    """Each file's language and text."""
    rows = table(shared / "speech/transcripts.tsv")
    return {shared / "speech" / file: (language, text) for file, language, text in rows}


@pytest.fixture(scope="module")
def long_files(voxlet, speech):
    files = [file for file in speech if file.name.startswith("long-")]
    return dict(zip(files, transcripts(voxlet, *files, "--word-timestamps"), strict=True))


@pytest.mark.parametrize("quantize", ["none", "int8"])
def test_short_clips_are_within_a_point_of_faster_whisper(voxlet, speech, quantize):
    clips = {f: t for f, (code, t) in speech.items() if code == "en" and f.name[:5] != "long-"}
    texts = voxlet("transcribe", *clips, "--quantize", quantize).splitlines()
    assert len(texts) == 50
    assert error_rate(clips.values(), texts) <= FASTER_WHISPER_ERROR_RATE + 0.01


def test_other_languages_are_detected_and_written(voxlet, speech):
    files = [file for file, (language, _) in speech.items() if language != "en"]
    # Mandarin may come out in traditional characters.
    plain, simplified = BasicTextNormalizer(), OpenCC("t2s").convert
    for file, transcript in zip(files, transcripts(voxlet, *files), strict=True):
        language, text = speech[file]
        assert transcript["language"] == language
        assert "\ufffd" not in transcript["text"]
        pair = (simplified(plain(each)).replace(" ", "") for each in (text, transcript["text"]))
        assert jiwer.cer(*pair) < 0.35, transcript["text"]


def test_translation_is_english(voxlet, shared):
    text = voxlet("transcribe", shared / "speech/de-leopard.flac", "--translate")
    assert {"the", "was"} <= set(english(text).split()), text


def test_a_prompt_sets_the_spelling(voxlet, sample):
    assert "Foxx" in voxlet("transcribe", sample, "--prompt", "The quick brown Foxx. Mr. Foxx ran.")


def test_long_files_are_heard_whole(long_files, speech):
    references = [speech[file][1] for file in long_files]
    assert (
        error_rate(references, [transcript["text"] for transcript in long_files.values()]) <= 0.10
    )


def test_no_text_falls_inside_the_pause(long_files, shared):
    segments = long_files[shared / "speech/long-lj-with-pause.flac"]["segments"]
    assert segments[0]["start"] < 1 and segments[-1]["end"] > 90
    assert not [each for each in segments if each["end"] > 26.1 and each["start"] < 60.1]


def test_words_lie_inside_the_passage_that_holds_them(long_files, shared):
    for file, transcript in long_files.items():
        rows = [row for row in table(shared / "speech/long-segments.tsv") if row[0] == file.name]
        said = [(w, float(a), float(b)) for _, a, b, text in rows for w in english(text).split()]
        words = [word for segment in transcript["segments"] for word in segment["words"]]
        timed = [(part, word) for word in words for part in english(word["text"]).split()]
        aligned = jiwer.process_words(*(" ".join(w[0] for w in each) for each in (said, timed)))
        matches = [
            (said[chunk.ref_start_idx + at], timed[chunk.hyp_start_idx + at][1])
            for chunk in aligned.alignments[0]
            if chunk.type == "equal"
            for at in range(chunk.ref_end_idx - chunk.ref_start_idx)
        ]
        assert len(matches) > 0.8 * len(said)
        for (_, start, end), word in matches:
            assert start - 0.5 <= word["start"] <= word["end"] <= end + 0.5, word


def test_without_detection_a_long_file_is_still_heard_whole(voxlet, speech, shared):
    file = shared / "speech/long-ls-3080.flac"
    assert error_rate([speech[file][1]], [voxlet("transcribe", file, "--no-vad")]) <= 0.15


def test_every_form_gives_the_sentence_with_nothing_else_installed(voxlet, shared):
    folder = shared / "audio-forms/same-speech"
    files = sorted(file for file in folder.iterdir() if file.suffix not in (".md", ".pcm"))
    tiny = ("-m", "whisper-tiny")
    voxlet("export", *tiny)
    code, output, messages = voxlet.run("transcribe", *files, *tiny, "-l", "en", env={"PATH": ""})
    texts = dict(zip(files, output.decode().splitlines(), strict=True))
    assert code == 1
    assert [file.name for file in files if not texts[file]] == ["amr-nb-8k.amr", "gsm-8k.wav"]
    assert "AMR" in messages and "GSM" in messages and "ffmpeg" in messages

    # Those two need ffmpeg, and the clipped one is too hard for whisper-tiny.
    again = [file for file in files if not texts[file] or "clipped" in file.name]
    texts |= zip(again, voxlet("transcribe", *again).splitlines(), strict=True)
    raw = folder / "raw-s16le-16k-mono.pcm"
    texts[raw] = voxlet("transcribe", "-", "--raw", "s16le:16000", stdin=raw.read_bytes())
    sentence = english("don't cry he said i was obliged to come")
    assert {file.name: text for file, text in texts.items() if english(text) != sentence} == {}


def test_without_speech_there_is_no_text_or_a_named_cause(voxlet, shared):
    folder = shared / "audio-forms/no-speech"
    files = sorted(file for file in folder.iterdir() if file.suffix != ".md")
    code, output, messages = voxlet.run("transcribe", *files)
    assert (code, output) == (1, b"\n" * len(files))
    causes = {
        "cut-off-upload.m4a": "incomplete",
        "error-page.mp3": "not audio",
        "video-without-audio.mp4": "no audio track",
        "zero-bytes.wav": "empty",
    }
    errors = [line for line in messages.splitlines() if str(folder) in line]
    for line, (file, cause) in zip(errors, causes.items(), strict=True):
        assert file in line and cause in line
