//! Text from bytes whose encoding nobody stated.

use anyhow::Result;
use chardetng::EncodingDetector;
use encoding_rs::UTF_8;

use crate::error::reject;

/// Decodes a text file by its byte order mark, or else as `chardetng` guesses. Lines end in `\n`.
///
/// # Errors
///
/// The bytes are binary data, UTF-32, or UTF-16 with no byte order mark.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let mut detector = EncodingDetector::new();
    detector.feed(bytes, true);
    let (text, encoding, damaged) = detector.guess(None, true).decode(bytes);
    // Text may have a stray control character, such as a final NUL, but not one in a hundred.
    let controls = text.matches(|c| matches!(c, '\0'..='\x08' | '\x0E'..='\x19' | '\x1C'..='\x1F'));
    if controls.count() > 1 + text.len() / 100 || text.starts_with("%PDF-") {
        reject!(
            InvalidInput,
            "this is binary data, UTF-32, or UTF-16 with no byte order mark; save it as UTF-8 text"
        );
    }
    if damaged {
        tracing::warn!("some characters of the text are damaged and can't be read");
    } else if encoding != UTF_8 {
        tracing::info!("the text is not UTF-8; reading it as {}", encoding.name());
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::ErrorKind;
    use crate::text::jumble;

    const FRENCH: &str = "Le garçon a déjà mangé à l’hôtel, près de la forêt.";
    const RUSSIAN: &str = "Сегодня хорошая погода, и мы идём гулять в парк.";
    const CHINESE: &str = "今天天气很好，我们一起去公园散步。";
    const JAPANESE: &str = "今日はいい天気ですから、公園へ散歩に行きましょう。";
    const KOREAN: &str = "오늘은 날씨가 좋아서 공원에 산책하러 갑니다.";

    fn utf16_forms(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes]
            .map(|unit| text.encode_utf16().flat_map(unit).collect())
    }

    #[test]
    fn legacy_encodings_are_recognised() {
        for (text, encoding) in [
            (FRENCH, encoding_rs::WINDOWS_1252),
            (RUSSIAN, encoding_rs::WINDOWS_1251),
            (RUSSIAN, encoding_rs::KOI8_U),
            (CHINESE, encoding_rs::GBK),
            (JAPANESE, encoding_rs::SHIFT_JIS),
            (JAPANESE, encoding_rs::ISO_2022_JP),
            (KOREAN, encoding_rs::EUC_KR),
        ] {
            assert_eq!(decode(&encoding.encode(text).0).unwrap(), text, "{}", encoding.name());
        }
    }

    #[test]
    fn utf32_and_unmarked_utf16_are_refused() {
        for text in ["Hi", FRENCH, RUSSIAN, CHINESE, JAPANESE, KOREAN] {
            let marked = format!("\u{FEFF}{text}");
            let utf32 = [u32::to_le_bytes, u32::to_be_bytes]
                .map(|unit| marked.chars().map(u32::from).flat_map(unit).collect());
            for bytes in [utf16_forms(text), utf32].concat() {
                assert!(decode(&bytes).unwrap_err().to_string().contains("as UTF-8"), "{text}");
            }
        }
    }

    #[test]
    fn line_ends_are_unified() {
        assert_eq!(decode(b"a\r\nb\rc\n").unwrap(), "a\nb\nc\n");
        assert_eq!(decode(b"").unwrap(), "");
    }

    #[test]
    fn binary_data_is_refused() {
        let mut files =
            vec![vec![0; 64], b"RIFF\x24\0\0\0WAVEfmt \x10\0\0\0".to_vec(), b"%PDF-1.7\n".to_vec()];
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        files.extend((0..200).map(|extra| (0..256 + extra).map(|_| rng.random()).collect()));
        for bytes in files {
            assert_eq!(ErrorKind::of(&decode(&bytes).unwrap_err()), ErrorKind::InvalidInput);
        }
    }

    #[test]
    fn utf8_and_marked_utf16_round_trip_and_survive_truncation() {
        let mut rng = ChaCha8Rng::seed_from_u64(2);
        for _ in 0..300 {
            let text = jumble(&mut rng, &["word", " ", "\n", "é", "Ж", "語", "😀", "\t"], 30);
            let marked = format!("\u{FEFF}{text}");
            let utf8 = [text.clone().into_bytes(), marked.clone().into_bytes()];
            for bytes in [utf8, utf16_forms(&marked)].concat() {
                assert_eq!(decode(&bytes).unwrap(), text);
                if let Err(error) = decode(&bytes[..rng.random_range(0..bytes.len())]) {
                    assert_eq!(ErrorKind::of(&error), ErrorKind::InvalidInput);
                }
            }
        }
    }
}
