use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const ENTRIES: &str = "A ˈA|B bˈi|C sˈi|I ˈI|P pˈi|S ˈɛs|U jˈu|Dr. dˈɑktəɹ|Dr dˈɑktəɹ|NASA nˈæsə|\
    US ˌʌs NOUN=|IS ɪz NOUN=|us ˌʌs|apple ˈæpᵊl|box bˈɑks|cat kˈæt|city sˈɪɾi|five fˈIv|hope hˈOp|it ɪt|\
    not nˌɑt|read ɹˈid VBD=ɹˈɛd VBP=ɹˈɛd|record ɹˈɛkəɹd VERB=ɹəkˈɔɹd|stop stˈɑp|has hæz None=hˈæz|\
    to tu|twenty twˈɛnti|used jˈuzd VBD=jˈust|is ɪz|wait wˈAt|stir stˈɜː";

fn lexicon(british: bool) -> Lexicon {
    let mut lines = Vec::from_iter(ENTRIES.split('|').map(|it| it.replace(' ', "\t") + "\n"));
    lines.sort();
    Lexicon::new(lines.concat().into(), british)
}

/// A word that is left to espeak-ng comes back in angle brackets.
fn placed(sentence: &str, british: bool) -> Vec<(char, Option<usize>)> {
    pronounce(sentence, &lexicon(british), |word| Ok(format!("<{word}>"))).unwrap()
}

#[track_caller]
fn assert_reads(british: bool, cases: &[(&str, &str)]) {
    for (sentence, expected) in cases {
        assert_eq!(String::from_iter(placed(sentence, british).iter().map(|it| it.0)), *expected);
    }
}

#[test]
fn endings_are_added_to_listed_stems() {
    assert_reads(
        false,
        &[
            ("cats boxes cities apple’s cats'", "kˈæts bˈɑksᵻz sˈɪTiz ˈæpᵊlz kˈæts"),
            (
                "hoped stopped waited hoping stopping waiting",
                "hˈOpt stˈɑpt wˈATᵻd hˈOpɪŋ stˈɑpɪŋ wˈATɪŋ",
            ),
            ("its bus", "<its> <bus>"),
        ],
    );
    assert_reads(true, &[("boxes waited stirring", "bˈɑksɪz wˈAtɪd <stirring>")]);
}

#[test]
fn little_words_follow_the_next_sound() {
    assert_reads(
        false,
        &[
            ("The apple, the \"cat\" to it, to wait to.", "ði ˈæpᵊl, ðə “kˈæt” tʊ ɪt, tə wˈAt tu."),
            ("A cat has a plan A, it has.", "ɐ kˈæt hæz ɐ <plan> ˈA, ɪt hˈæz."),
            ("I used to wait; it is used to stop", "ˌI jˈust tə wˈAt; ɪt ɪz jˈuzd tə stˈɑp"),
        ],
    );
}

#[test]
fn neighbours_choose_among_a_words_sounds() {
    assert_reads(
        false,
        &[
            ("The record, to record it", "ðə ɹˈɛkəɹd, tə ɹəkˈɔɹd ɪt"),
            ("to read it, it has read it", "tə ɹˈid ɪt, ɪt hæz ɹˈɛd ɪt"),
        ],
    );
}

#[test]
fn capitals_are_words_or_letters() {
    assert_reads(
        false,
        &[
            ("NASA is NOT US CPUs", "nˈæsə ɪz nˈɑt jˌuˈɛs sˌipˌijˈuz"),
            ("U.S. cats, Dr. A. B. Cat.", "jˌuˈɛs kˈæts, dˈɑktəɹ ˈA bˈi kˈæt."),
            ("it IS", "ɪt ˈɪz"),
            ("It is CUDA", "ˌɪt ɪz <CUDA>"),
        ],
    );
}

#[test]
fn compounds_marks_and_given_phonemes_are_kept() {
    assert_reads(
        false,
        &[
            ("twenty-five CatBox cat-zorp", "twˈɛntifˌIv kˌætbˈɑks <cat-zorp>"),
            (
                "'Wait'... (9:30)--it - is 1,000 & a.b/c!",
                "wˈAt... (<9:30>)—ɪt — ɪz <1,000> <&> <a.b/c>!",
            ),
            ("The [[ˈeɪdə]]’s cat, [[kæts]].", "ði ˈAdəz kˈæt, kæts."),
        ],
    );
}

#[test]
fn every_word_is_read_once_and_in_order() {
    let parts = [
        "cat", "é", "語", "A", "7", "s", " ", " ", "\u{a0}", ",", ".", "'", "-", "”", "[[ə]]", "[",
    ];
    let mut rng = ChaCha8Rng::seed_from_u64(5);
    for _ in 0..2000 {
        let length = rng.random_range(0..12);
        let text: String = (0..length).map(|_| parts[rng.random_range(0..parts.len())]).collect();
        let starts = Vec::from_iter(placed(&text, false).into_iter().filter_map(|it| it.1));
        assert!(starts.is_sorted(), "{text}");
        let mut at = 0;
        for word in text.split_inclusive(char::is_whitespace) {
            let is_read = starts.iter().any(|start| (at..at + word.len()).contains(start));
            assert!(is_read || !word.contains(char::is_alphanumeric), "{text}");
            at += word.len();
        }
    }
}
