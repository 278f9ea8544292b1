//! Text from bytes. The encoding is never guessed, since a wrong guess reads as nonsense.

use std::fmt;
use std::str::FromStr;

use anyhow::Result;
use encoding_rs::{DecoderResult, UTF_8};

use crate::error::ErrorKind;

/// The encoding of text that has no byte order mark. The default is UTF-8.
#[derive(Clone, Copy)]
pub struct Encoding(&'static encoding_rs::Encoding);

impl Default for Encoding {
    fn default() -> Self {
        Self(UTF_8)
    }
}

/// Takes the labels of the WHATWG Encoding Standard.
impl FromStr for Encoding {
    type Err = &'static str;

    fn from_str(label: &str) -> Result<Self, Self::Err> {
        let known = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        known.map(Self).ok_or("expected a label such as windows-1252, gbk, shift_jis or utf-16le")
    }
}

impl Encoding {
    /// Decodes a whole text, as [`Decoder`] does.
    pub fn decode(self, bytes: &[u8]) -> Result<String> {
        self.decoder().push(bytes, true)
    }

    pub fn decoder(self) -> Decoder {
        Decoder { inner: self.0.new_decoder(), line: 1, after_return: false }
    }
}

/// Decodes a text as its bytes arrive. A byte order mark overrides the encoding, and every line end
/// becomes `\n`.
pub struct Decoder {
    inner: encoding_rs::Decoder,
    line: usize,
    /// Whether the text so far ends in `\r`, so that a `\n` would end no further line.
    after_return: bool,
}

impl Decoder {
    /// The characters that `bytes` complete. Nothing may be pushed after the last bytes.
    ///
    /// # Errors
    ///
    /// [`WrongEncoding`], with the line and the cause.
    pub fn push(&mut self, bytes: &[u8], is_last: bool) -> Result<String> {
        let room = self.inner.max_utf8_buffer_length_without_replacement(bytes.len());
        let mut decoded = String::with_capacity(room.unwrap_or_default());
        let (result, _) =
            self.inner.decode_to_string_without_replacement(bytes, &mut decoded, is_last);
        let mut text = String::with_capacity(decoded.len());
        for c in decoded.chars() {
            match (std::mem::replace(&mut self.after_return, c == '\r'), c) {
                (true, '\n') => {}
                (_, '\r' | '\n') => {
                    text.push('\n');
                    self.line += 1;
                }
                // No text has one, and the other bytes of UTF-16 are often valid UTF-8.
                (_, '\0') => {
                    return self.refuse("has a NUL, as in binary data, UTF-32 or unmarked UTF-16");
                }
                _ => text.push(c),
            }
        }
        match result {
            DecoderResult::InputEmpty => Ok(text),
            _ => self.refuse(&format!("is not valid {}", self.inner.encoding().name())),
        }
    }

    fn refuse(&self, cause: &str) -> Result<String> {
        let message = format!("line {} {cause}; save the text as UTF-8", self.line);
        Err(ErrorKind::InvalidInput.error(message).context(WrongEncoding))
    }
}

/// Marks the refusal of bytes that are not text in their encoding.
#[derive(Debug)]
pub struct WrongEncoding;

impl fmt::Display for WrongEncoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("wrong encoding")
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::text::jumble;

    const FRENCH: &str = "Le garçon a déjà mangé à l’hôtel, près de la forêt.";
    const RUSSIAN: &str = "Сегодня хорошая погода, и мы идём гулять в парк.";

    fn utf16_forms(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes]
            .map(|unit| text.encode_utf16().flat_map(unit).collect())
    }

    fn refusal(bytes: &[u8]) -> String {
        let error = Encoding::default().decode(bytes).unwrap_err();
        assert!(error.is::<WrongEncoding>() && ErrorKind::of(&error) == ErrorKind::InvalidInput);
        format!("{error:#}")
    }

    #[test]
    fn another_encoding_is_read_only_by_its_label() {
        for (text, label) in [
            (FRENCH, "latin1"),
            (RUSSIAN, "Windows-1251"),
            (RUSSIAN, "koi8-r"),
            ("今天天气很好，我们一起去公园散步。", "gbk"),
            ("今日はいい天気ですから、公園へ散歩に行きましょう。", "shift_jis"),
            ("오늘은 날씨가 좋아서 공원에 산책하러 갑니다.", "euc-kr"),
        ] {
            let encoding: Encoding = label.parse().unwrap();
            let bytes = encoding.0.encode(text).0;
            assert_eq!(encoding.decode(&bytes).unwrap(), text, "{label}");
            assert!(refusal(&bytes).contains("line 1 is not valid UTF-8"), "{label}");
            assert_eq!(encoding.decode(format!("\u{FEFF}{text}").as_bytes()).unwrap(), text);
        }
        assert!("klingon".parse::<Encoding>().is_err());
    }

    #[test]
    fn one_bad_byte_is_an_error_that_gives_its_line() {
        for bad in [&b"\x92s"[..], b"\xc3"] {
            let bytes = [FRENCH.as_bytes(), b"\r\n\rIt", bad].concat();
            assert!(refusal(&bytes).contains("line 3 is not valid UTF-8"));
        }
    }

    #[test]
    fn utf32_and_unmarked_utf16_are_not_taken_for_utf8() {
        for text in ["Hi", FRENCH, RUSSIAN] {
            let marked = format!("\u{FEFF}{text}");
            let utf32 = [u32::to_le_bytes, u32::to_be_bytes]
                .map(|unit| marked.chars().map(u32::from).flat_map(unit).collect());
            for bytes in [utf16_forms(text), utf32].concat() {
                assert!(refusal(&bytes).contains("UTF-32 or unmarked UTF-16"), "{text}");
            }
            for (label, bytes) in ["utf-16le", "utf-16be"].into_iter().zip(utf16_forms(text)) {
                assert_eq!(label.parse::<Encoding>().unwrap().decode(&bytes).unwrap(), text);
            }
        }
    }

    #[test]
    fn bytes_give_the_same_lines_however_they_are_split() {
        let mut rng = ChaCha8Rng::seed_from_u64(2);
        for _ in 0..300 {
            let text = jumble(&mut rng, &["word", " ", "\n", "\r", "é", "語", "😀", "\t"], 30);
            let expected = text.replace("\r\n", "\n").replace('\r', "\n");
            let marked = format!("\u{FEFF}{text}");
            for bytes in [[text.into_bytes(), marked.clone().into()], utf16_forms(&marked)].concat()
            {
                assert_eq!(Encoding::default().decode(&bytes).unwrap(), expected);
                let mut decoder = Encoding::default().decoder();
                let chunks = bytes.chunks(rng.random_range(1..5));
                let start: String = chunks.map(|it| decoder.push(it, false).unwrap()).collect();
                assert_eq!(start + &decoder.push(&[], true).unwrap(), expected);
            }
        }
    }
}
