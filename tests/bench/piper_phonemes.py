"""Prints voxlet's phonemes beside those of the piper-tts package, for a sentence in each language.

    python tests/bench/piper_phonemes.py target/debug/voxlet [--peer-python PYTHON]

It needs no voice: a toy graph stands in for each, since the phonemes depend only on the language.
`docs/piper.md` explains the differences.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
import toy_voice

SENTENCES = {
    "ar": "الطَّقْسُ جَمِيلٌ الْيَوْمَ، وَنَحْنُ نَذْهَبُ إِلَى الْحَدِيقَةِ.",
    "cmn": "你好，今天天气很好，我们一起去公园散步吧。",
    "cs": "Dnes je hezké počasí, a tak jdeme na procházku do parku.",
    "de": "Heute ist das Wetter schön, und wir gehen durch den Park.",
    "el": "Σήμερα ο καιρός είναι καλός, και πάμε βόλτα στο πάρκο.",
    "en-us": "The weather is fine today, so we will walk through the park.",
    "es": "Hoy hace buen tiempo, y vamos a pasear por el parque.",
    "fa": "امروز هوا خوب است، و ما به پارک می‌رویم.",
    "fr": "Il fait beau aujourd'hui, et nous allons nous promener dans le parc.",
    "hi": "आज मौसम अच्छा है, और हम पार्क में टहलने जा रहे हैं।",
    "it": "Oggi il tempo è bello, e andiamo a passeggiare nel parco.",
    "nl": "Het is mooi weer vandaag, en we gaan wandelen in het park.",
    "pl": "Dzisiaj jest ładna pogoda, więc idziemy na spacer do parku.",
    "pt-br": "Hoje o tempo está bom, e nós vamos passear no parque.",
    "ru": "Сегодня хорошая погода, и мы идём гулять в парк.",
    "sv": "Det är fint väder i dag, och vi går en promenad i parken.",
    "tr": "Bugün hava çok güzel, parkta yürüyüşe çıkıyoruz.",
    "uk": "Сьогодні гарна погода, і ми йдемо гуляти в парк.",
    "vi": "Hôm nay trời đẹp, chúng tôi đi dạo trong công viên.",
}

PEER = """
import json, sys
from piper.phonemize_espeak import EspeakPhonemizer
phonemize = EspeakPhonemizer().phonemize
sentences = json.load(sys.stdin).items()
print(json.dumps({v: "|".join(map("".join, phonemize(v, text))) for v, text in sentences}))
"""


def phonemes(voxlet, language, folder):
    """What `speak -v` logs, or else its error."""
    symbols = toy_voice.SETTINGS["phoneme_id_map"] | {"ˈ": [7]}
    settings = {"phoneme_type": "espeak", "espeak": {"voice": language}, "phoneme_id_map": symbols}
    voice = toy_voice.write(folder, language, **settings)
    command = [voxlet, "speak", "-v", SENTENCES[language], "-m", voice, "-o", folder / "out.wav"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return done.stderr.splitlines()[-1]
    logged = re.findall(r"is spoken as (\[.*\])", done.stderr)
    # Rust's log escapes combining marks.
    logged = [re.sub(r"\\u\{(\w+)\}", lambda code: chr(int(code[1], 16)), it) for it in logged]
    return unicodedata.normalize("NFD", "|".join(ipa for it in logged for ipa in json.loads(it)))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("voxlet", type=Path)
    parser.add_argument("--peer-python", default=sys.executable, help="one that has piper-tts")
    parser.add_argument("--languages", nargs="+", choices=SENTENCES, default=SENTENCES)
    args = parser.parse_args()
    peer = subprocess.check_output(
        [args.peer_python, "-c", PEER], input=json.dumps(SENTENCES).encode()
    )
    equal = 0
    with tempfile.TemporaryDirectory() as folder:
        for language in args.languages:
            ours, theirs = phonemes(args.voxlet, language, Path(folder)), json.loads(peer)[language]
            equal += ours == theirs
            if ours == theirs:
                print(f"{language:6} equal      {ours}")
            else:
                print(f"{language:6} voxlet     {ours}\n{'':6} piper-tts  {theirs}")
    print(f"{equal} of {len(args.languages)} are equal")


if __name__ == "__main__":
    main()
