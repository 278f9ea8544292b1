use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::prepared::MAX_TEXT_CHARS;
use super::*;
use crate::ErrorKind;
use crate::text::jumble;
use crate::text::sentences::length;

const PLAIN: Style =
    Style { max_chars: 200, pack: false, tags: false, phonemes: true, english: true };
const TAGGED: Style = Style { tags: true, ..PLAIN };

fn spoken(text: &str, style: Style) -> Vec<String> {
    let prepared = prepare(text, &style, &Lexicon::default(), 1.0).unwrap();
    prepared.pieces.into_iter().map(|piece| piece.text).collect()
}

/// The pieces, with the [`Pause::sign`] of each pause.
fn outline(text: &str, style: Style, pause_scale: f32) -> String {
    let PreparedText { pieces, pauses, .. } =
        prepare(text, &style, &Lexicon::default(), pause_scale).unwrap();
    let texts = pieces.iter().map(|piece| piece.text.as_str()).chain([""]);
    pauses.iter().zip(texts).map(|(pause, text)| pause.sign() + text).collect()
}

#[test]
fn money_times_and_marks_are_read_as_a_person_would() {
    assert_eq!(
        spoken("Dr. Smith owes $1,234.56 by 9:30 PM. **Warning**", PLAIN),
        [
            "Doctor Smith owes one thousand two hundred thirty-four dollars and fifty-six \
             cents by nine thirty PM.",
            "Warning"
        ]
    );
}

#[test]
fn a_no_break_space_joins_groups_of_digits() {
    let text = "It is 1\u{202F}500 or 2\u{A0}300 in 2020\u{A0}100 times.";
    assert_eq!(
        spoken(text, PLAIN),
        [
            "It is one thousand five hundred or two thousand three hundred in twenty twenty one hundred times."
        ]
    );
    assert_eq!(spoken("1\u{A0}500", Style { english: false, ..PLAIN }), ["1 500"]);
}

#[test]
fn no_is_a_number_only_where_it_is_no_answer() {
    assert_eq!(
        spoken("The answer was no. 2 days later he left.", PLAIN),
        ["The answer was no.", "two days later he left."]
    );
    assert_eq!(spoken("I said no. 3 of us left.", PLAIN), ["I said no.", "three of us left."]);
    assert_eq!(spoken("Room no. 5 is free.", PLAIN), ["Room number five is free."]);
    assert_eq!(spoken("It was no. 1 in May.", PLAIN), ["It was number one in May."]);
}

#[test]
fn packing_needs_a_scale_of_0_spares_the_first_sentence_and_stops_at_paragraphs() {
    let style = Style { max_chars: 12, pack: true, ..PLAIN };
    let text = "Hi. One. Two. Three.\n\nGo. On.\n- Ah\n- Oh";
    assert_eq!(outline(text, style, 0.0), "Hi.·One. Two.·Three.¶Go. On.¶Ah. Oh.");
    for scale in [0.5, 1.0, 2.0] {
        assert_eq!(outline(text, style, scale), "Hi.·One.·Two.·Three.¶Go.·On.¶Ah./Oh.");
    }
}

#[test]
fn a_text_that_is_hours_of_silence_is_refused() {
    let seconds = |text: &str, times, scale| {
        prepare(&text.repeat(times), &PLAIN, &Lexicon::default(), scale)?.pause_seconds(scale)
    };
    assert_eq!(seconds("Go.<break time='10s'/>", 2, 1.0).unwrap(), [0.0, 10.0, 10.0]);
    seconds("The ferry leaves at dawn.\n\n", 600, 10.0).unwrap();
    for (text, scale) in [("a<break time='10s'/>", 1.0), ("# a\n", 10.0)] {
        let error = seconds(text, 400, scale).unwrap_err();
        assert!(error.to_string().contains("the pauses add up to"), "{error}");
    }
}

#[test]
fn only_breaks_pause_at_the_ends_or_inside_a_sentence() {
    assert_eq!(outline("# Go\n\n⁂\n\nOn.\n\n---", PLAIN, 1.0), "Go.§On.");
    assert_eq!(outline("one two", Style { max_chars: 4, ..PLAIN }, 1.0), "onetwo");
    let text = "<break time='1s'/>Go <break time='0s'/> on.<break time='2s'/>";
    for scale in [0.0, 1.0] {
        let style = Style { pack: true, ..PLAIN };
        assert_eq!(outline(text, style, scale), "(1000)Go(0)on.(2000)");
    }
}

#[test]
fn the_lexicon_comes_after_splitting_and_before_the_readings() {
    let lexicon = "Dr. Ng: doctor ing\nR2: are 2\nИрина: \"[[ɪɹˈiːnə]]\"".parse().unwrap();
    let prepared = prepare("Hi. Dr. Ng has **R2**. Ирина paid $2.", &PLAIN, &lexicon, 1.0);
    let texts: Vec<_> = prepared.unwrap().pieces.into_iter().map(|piece| piece.text).collect();
    assert_eq!(texts, ["Hi.", "doctor ing has are two.", "[[ɪɹˈiːnə]] paid two dollars."]);
}

#[test]
fn a_foreign_name_leaves_the_english_readings_on() {
    for name in [
        "Ирина Орлова",
        "Γιώργος Παπαδόπουλος",
        "王小明",
        "김민수 and 田中さん",
        "محمد بن سلمان",
        "प्रिया शर्मा",
        "Juan de la Cruz",
        "Ursula von der Leyen",
        "[[ʒɑ̃ də la fɔ̃tɛn]]",
    ] {
        let expected = format!("{name} paid twelve dollars.");
        assert_eq!(spoken(&format!("{name} paid $12."), PLAIN), [expected]);
        let table = spoken(&format!("Name | Paid\n{name} | $12"), PLAIN);
        assert_eq!(table[3], "twelve dollars", "{name}");
    }
}

#[test]
fn tags_reach_only_the_models_that_know_them() {
    let text =
        "Intro <|speaker:0|>[pitch up 2] Take 2. Again.\n\nMore. <|speaker:12|> No<|im_end|>";
    assert_eq!(
        spoken(text, TAGGED),
        [
            "Intro",
            "<|speaker:0|>[pitch up 2] Take two.",
            "<|speaker:0|>Again.",
            "<|speaker:0|>More.",
            "<|speaker:12|>No<|im_end|>"
        ]
    );
    assert_eq!(
        spoken(text, PLAIN),
        ["Intro", "[pitch up two] Take two.", "Again.", "More.", "No<|im_end|>"]
    );
}

#[test]
fn other_languages_keep_their_digits() {
    for text in [
        "我有3个iPhone。",
        "会議は9:30に始まります。",
        "У меня 3 кота.",
        "Глава 3",
        "第3章",
        "我在 Google 工作了 3 年。",
        "मेरे पास 3 किताबें हैं।",
        "Il a 3 chats et 2 chiens.",
        "J'ai 25 ans.",
        "Der Zug fährt um 14:05 ab.",
        "Tengo 25 años.",
    ] {
        assert_eq!(spoken(text, PLAIN), [text]);
    }
    assert_eq!(spoken("Kapitel 3\n\nDas ist nicht gut.", PLAIN)[0], "Kapitel 3");
    assert_eq!(spoken("Das ist nicht 1. It is 2.", PLAIN), ["Das ist nicht 1.", "It is two."]);
    assert_eq!(spoken("José paid 5 in Los Angeles.", PLAIN), ["José paid five in Los Angeles."]);
    assert_eq!(spoken("It is 2.", Style { english: false, ..PLAIN }), ["It is 2."]);
}

#[test]
fn text_with_nothing_to_speak_or_too_much_is_refused() {
    let long = "a".repeat(MAX_TEXT_CHARS + 1);
    for text in ["", " \n", "...", "***", "# ", "?! —", "\u{200B}", "<|speaker:1|>", &long] {
        assert_eq!(
            ErrorKind::of(&prepare(text, &TAGGED, &Lexicon::default(), 1.0).unwrap_err()),
            ErrorKind::InvalidInput
        );
    }
    check_size(&"é".repeat(MAX_TEXT_CHARS)).unwrap();
}

#[test]
fn every_word_is_spoken_once_and_in_order_within_the_bound() {
    let noise = [
        " ",
        " ",
        "\n",
        "\n\n",
        ". ",
        ", ",
        "*",
        "**",
        "_",
        "`",
        "# ",
        "- ",
        "> ",
        "<",
        ">",
        "[",
        "]",
        ":",
        "|",
        "1. ",
        "$5",
        "9:30",
        "Dr.",
        "語。",
        "\u{200B}",
        "\0",
        "[soft]",
        "&",
        "<|speaker:1|>",
        "    ",
        "\\",
        "~",
    ];
    let mut rng = ChaCha8Rng::seed_from_u64(4);
    for _ in 0..1000 {
        let words: Vec<_> = ('α'..='ω').take(rng.random_range(1..25)).collect();
        let text: String =
            words.iter().map(|word| format!("{word}{}", jumble(&mut rng, &noise, 2))).collect();
        let max_chars = rng.random_range(20..80);
        let style = Style { max_chars, pack: rng.random(), tags: rng.random(), ..PLAIN };
        let scale = rng.random_range(0..3) as f32;
        let PreparedText { pieces, pauses, .. } =
            prepare(&text, &style, &Lexicon::default(), scale).unwrap();
        assert!(pieces.iter().all(|piece| length(&piece.text) <= max_chars), "{pieces:?}");
        assert_eq!(pauses.len(), pieces.len() + 1);
        let all = pieces.iter().flat_map(|piece| piece.text.chars());
        assert_eq!(all.filter(|c| words.contains(c)).collect::<Vec<_>>(), words, "{text:?}");
    }
}

#[test]
fn an_ellipsis_a_dash_and_a_parenthesis_make_pauses() {
    for (text, expected) in [
        ("I thought so... but no…never", "I thought so...·but no…·never"),
        ("It was - as ever - late—very late -- so", "It was,'as ever,'late,'very late,'so"),
        ("We left (all of us) at two (or so).", "We left,'(all of us),'at two,'(or so)."),
        ("...so file(s) use --all, [[a - b]]", "...so file(s) use --all, [[a - b]]"),
    ] {
        assert_eq!(outline(text, PLAIN, 1.0), expected);
    }
}

#[test]
fn a_units_symbol_is_in_no_language() {
    assert_eq!(
        spoken("12 µg, 2 kΩ, 5㎡", PLAIN),
        ["twelve micrograms, two kilo-ohms, five square meters"]
    );
}

/// Each written word, and after a `=` its reading if that differs. A `/` ends a piece.
fn captions(text: &str, style: Style, lexicon: &str) -> String {
    let pieces = prepare(text, &style, &lexicon.parse().unwrap(), 1.0).unwrap().pieces;
    let words = pieces.iter().map(|piece| {
        let words = piece.words().into_iter().map(|word| match &piece.text[word.spoken] {
            spoken if spoken == word.text => word.text,
            spoken => format!("{}={spoken}", word.text),
        });
        words.collect::<Vec<_>>().join("|")
    });
    words.collect::<Vec<_>>().join("/")
}

#[test]
fn written_words_keep_their_place_in_the_spoken_text() {
    let lexicon = "R2: are 2\nNew York: \"[[nuː jˈɔːk]]\"\nnginx: engine x";
    for (text, expected) in [
        ("**Pay** [$12.50](x), ok?", "Pay|$12.50,=twelve dollars and fifty cents,|ok?"),
        ("# Dr. R2\nnginx's up", "Dr.=Doctor|R2=are two./nginx's=engine x's|up"),
        ("$5 million at 9:30 PM", "$5=five|million=million dollars|at|9:30=nine thirty|PM"),
        ("3 March 1905", "3=the third of|March|1905=nineteen oh five"),
        ("10-20% R&D", "10-20%=ten to twenty percent|R&D=R and D"),
        ("9 - 10", "9=nine|-=to|10=ten"),
        ("In New York [[ə b]]", "In|New York=[[nuː jˈɔːk]]|[[ə b]]"),
        ("A <sub alias='web 3'><b>W3</b></sub> b <sub alias=''>c</sub> d", "A|W3=web three|b|d"),
        ("<phoneme ph='tə'>to</phoneme>!", "to!=[[tə]]!"),
        ("« Oui » 你好。", "« Oui »|你|好。"),
    ] {
        assert_eq!(captions(text, PLAIN, lexicon), expected);
    }
    assert_eq!(captions("<|speaker:1|>[so soft] Go 2", TAGGED, ""), "Go|2=two");
    let narrow = Style { max_chars: 16, ..PLAIN };
    assert_eq!(captions("Pay 1234 now", narrow, ""), "Pay|1234=one thousand//now");
}

#[test]
fn the_written_words_are_the_text_and_their_spans_rise() {
    let parts: Vec<_> =
        "a| | | |Dr. |R2|5|12|1905|$|%|,|-|.|:| km| March |&|é|語|(|)|…".split('|').collect();
    let (mut rng, lexicon) = (ChaCha8Rng::seed_from_u64(7), "R2 a: are 2 5".parse().unwrap());
    let letters = |text: &str| text.replace(|c: char| !c.is_alphanumeric(), "");
    for _ in 0..2000 {
        let text = format!("So {}", jumble(&mut rng, &parts, 16));
        let style = Style { max_chars: rng.random_range(20..80), pack: rng.random(), ..PLAIN };
        let mut written = String::new();
        for piece in prepare(&text, &style, &lexicon, 0.0).unwrap().pieces {
            let words = piece.words();
            assert!(words.is_sorted_by(|a, b| a.spoken.end <= b.spoken.start), "{text}");
            assert!(words.iter().all(|word| !piece.text[word.spoken.clone()].is_empty()), "{text}");
            written.extend(words.into_iter().map(|word| word.text));
        }
        assert_eq!(letters(&written), letters(&text), "{text}");
    }
}
