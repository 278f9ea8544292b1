//! From any text to the pieces that a voice speaks, one after another.

use anyhow::Result;

use super::english::EnglishDetector;
use super::lexicon::Lexicon;
use super::markdown::TextBlock;
use super::markup::{MAX_BREAK, MarkupReader};
use super::pause::Pause;
use super::{english, markdown, tags};
use crate::error::{NothingToSpeak, reject};
use crate::text::clean::{GROUP_SPACE, single_spaced};
use crate::text::script::joiner;
use crate::text::sentences;
use crate::text::sentences::{WIDE_CHAR, length};
use crate::warning::{Warning, Warnings};

/// A text's pauses may add up to this, plus [`PAUSE_SECONDS_PER_CHAR`] for each spoken character.
/// So a short request can't ask for days of silence.
const BASE_PAUSE_SECONDS: f64 = 3600.0;
const PAUSE_SECONDS_PER_CHAR: f64 = 0.5;

/// The most characters that one request may hold: a long novel.
pub(crate) const MAX_TEXT_CHARS: usize = 2_000_000;

/// How a model wants its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Style {
    /// The hard bound on a piece, tags included. A CJK character counts as three.
    pub max_chars: usize,
    /// Join short sentences of a paragraph when the pause scale is 0. The first piece is never added
    /// to, so that the first audio comes as early as for one line.
    pub pack: bool,
    /// The model knows tags such as `[whisper]` and `<|speaker:1|>`.
    pub tags: bool,
    /// The model takes `[[phonemes]]`.
    pub phonemes: bool,
    /// False if the voice is known not to be English.
    pub english: bool,
}

/// Text to speak in one go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub text: String,
}

/// A text as a model is to speak it.
#[derive(Debug)]
pub(crate) struct PreparedText {
    pub pieces: Vec<Piece>,
    /// The pause before each piece, and then the one after the last. Only a break comes at either
    /// end.
    pub pauses: Vec<Pause>,
    /// Those of all the text so far.
    pub warnings: Vec<Warning>,
}

impl PreparedText {
    /// The text as one piece, unchanged.
    pub fn raw(text: &str) -> Result<Self> {
        check_size(text)?;
        let pieces = vec![Piece { text: text.to_owned() }];
        Ok(Self { pieces, pauses: vec![Pause::None; 2], warnings: Vec::new() })
    }

    /// The seconds that each pause lasts at this scale. Too much silence in all is an error.
    pub fn pause_seconds(&self, scale: f32) -> Result<Vec<f32>> {
        let seconds: Vec<_> = self.pauses.iter().map(|pause| pause.seconds(scale)).collect();
        let total: f64 = seconds.iter().copied().map(f64::from).sum();
        let chars: usize = self.pieces.iter().map(|piece| piece.text.chars().count()).sum();
        let most = BASE_PAUSE_SECONDS + PAUSE_SECONDS_PER_CHAR * chars as f64;
        if total > most {
            reject!(
                InvalidInput,
                "the pauses add up to {total:.0} s, and this text may have at most {most:.0} s; \
                 use fewer breaks or a lower pause scale"
            );
        }
        Ok(seconds)
    }
}

/// Refuses text that is blank, or of more than [`MAX_TEXT_CHARS`] characters.
pub(crate) fn check_size(text: &str) -> Result<()> {
    if text.trim().is_empty() {
        reject!(InvalidInput, "the text is empty");
    }
    if text.len() > MAX_TEXT_CHARS && text.chars().nth(MAX_TEXT_CHARS).is_some() {
        reject!(
            InvalidInput,
            "the text has more than {MAX_TEXT_CHARS} characters; speak it in parts"
        );
    }
    Ok(())
}

/// Removes markup, applies the lexicon, writes English numbers and abbreviations out, and splits at
/// sentences. Unless `pause_scale` is 0, every pause falls between two pieces.
pub(crate) fn prepare(
    text: &str,
    style: &Style,
    lexicon: &Lexicon,
    pause_scale: f32,
) -> Result<PreparedText> {
    check_size(text)?;
    let mut markup = MarkupReader::new(style, pause_scale > 0.0);
    let (blocks, last_pause) = markdown::blocks(text, &mut markup)?;
    let mut language = EnglishDetector::new(blocks.iter().map(|block| block.text.as_str()));
    let mut packer = Packer::new(style, pause_scale);
    packer.push_blocks(&blocks, &mut language, lexicon, &markup.warnings)?;
    packer.pause(last_pause);
    Ok(PreparedText { warnings: markup.warnings.to_vec(), ..packer.finish()? })
}

/// The sentences of `text` as they are written, cut to at most `max_chars`, which is 3 or more.
pub(crate) fn raw_sentences(text: &str, max_chars: usize) -> Vec<String> {
    let mut found = Vec::new();
    for paragraph in text.replace('\r', "").split("\n\n").map(single_spaced) {
        let whole = sentences::split(&paragraph, false).into_iter();
        let parts = whole.flat_map(|sentence| sentences::cut(sentence, max_chars, false));
        found.extend(parts.filter(|part| part.contains(char::is_alphanumeric)).map(str::to_owned));
    }
    found
}

/// Fits sentences into pieces.
pub(super) struct Packer {
    style: Style,
    pieces: Vec<Piece>,
    /// Whether there has been a piece, which may have been taken since.
    has_begun: bool,
    /// The pause before each piece.
    pauses: Vec<Pause>,
    /// The pause since the last piece.
    pause: Pause,
    /// The strongest pause that may fall inside a piece, where its length is up to the model.
    packed_pause: Pause,
    /// The tag that starts each piece of this turn, or nothing.
    speaker: String,
    /// The length of the last piece, while more may be added to it.
    open: Option<usize>,
}

impl Packer {
    pub fn new(style: &Style, pause_scale: f32) -> Self {
        // Silence can be added only between pieces.
        let packed_pause = if pause_scale > 0.0 { Pause::None } else { Pause::Item };
        Self {
            style: *style,
            pieces: Vec::new(),
            has_begun: false,
            pauses: Vec::new(),
            pause: Pause::None,
            packed_pause,
            speaker: String::new(),
            open: None,
        }
    }

    pub fn push_blocks(
        &mut self,
        blocks: &[TextBlock],
        language: &mut EnglishDetector,
        lexicon: &Lexicon,
        warnings: &Warnings,
    ) -> Result<()> {
        let style = self.style;
        for block in blocks {
            self.pause(block.pause);
            for (speaker, turn) in tags::turns(&block.text) {
                if let Some(speaker) = speaker {
                    self.start_turn(speaker);
                }
                for written in sentences::split(turn, style.tags) {
                    let sentence = lexicon.apply(written, &style, warnings);
                    if style.english && language.is_english(written) {
                        self.push(&english::expand(&sentence, style.tags))?;
                    } else {
                        self.push(&sentence)?;
                    }
                }
            }
        }
        Ok(())
    }

    pub fn pause(&mut self, pause: Pause) {
        self.pause = self.pause.and(pause).min(Pause::Break(MAX_BREAK));
    }

    fn start_turn(&mut self, speaker: &str) {
        self.open = None;
        if self.style.tags {
            speaker.clone_into(&mut self.speaker);
        }
    }

    fn push(&mut self, sentence: &str) -> Result<()> {
        let Style { max_chars, pack, tags, .. } = self.style;
        let room = max_chars.saturating_sub(self.speaker.len());
        if room < WIDE_CHAR {
            reject!(InvalidInput, "pieces of {max_chars} characters leave no room for any text");
        }
        let sentence = sentence.replace(GROUP_SPACE, " ");
        let parts = sentences::cut(&sentence, room, tags);
        for part in parts.into_iter().filter(|part| part.contains(char::is_alphanumeric)) {
            let pause = std::mem::take(&mut self.pause);
            if let (Some(used), Some(last)) = (&mut self.open, self.pieces.last_mut())
                && pause <= self.packed_pause
            {
                let space = joiner(&last.text, part);
                *used += space.len() + length(part);
                if *used <= max_chars {
                    last.text.extend([space, part]);
                    continue;
                }
            }
            let text = [&self.speaker, part].concat();
            self.open = (pack && self.has_begun).then(|| length(&text));
            self.pauses.push(if self.has_begun { pause } else { at_an_end(pause) });
            self.pieces.push(Piece { text });
            self.has_begun = true;
        }
        self.pause(Pause::Sentence);
        Ok(())
    }

    pub fn ready_pieces(&self) -> usize {
        self.pieces.len()
    }

    /// The pieces so far. With `pauses`, they end in the pause that is due. It stays due, since
    /// silence that has been given counts towards the next pause.
    pub fn take(&mut self, pauses: bool) -> PreparedText {
        self.open = None;
        self.pauses.push(if pauses && self.has_begun { self.pause } else { Pause::None });
        let (pieces, pauses) = (std::mem::take(&mut self.pieces), std::mem::take(&mut self.pauses));
        PreparedText { pieces, pauses, warnings: Vec::new() }
    }

    pub fn finish(&mut self) -> Result<PreparedText> {
        if !self.has_begun {
            return Err(NothingToSpeak::error());
        }
        self.pause = at_an_end(self.pause);
        Ok(self.take(true))
    }
}

/// Structure separates words, so it makes no pause before the first or after the last.
fn at_an_end(pause: Pause) -> Pause {
    if matches!(pause, Pause::Break(_)) { pause } else { Pause::None }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::ErrorKind;
    use crate::text::jumble;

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
        assert_eq!(
            spoken("José paid 5 in Los Angeles.", PLAIN),
            ["José paid five in Los Angeles."]
        );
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
}
