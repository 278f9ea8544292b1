//! The ways to spell a language.

use super::listed;

/// Each of Whisper's languages: its ISO 639 codes of two and three letters, withdrawn and
/// bibliographic ones too, and then its names as Transformers takes them, without spaces.
const SPELLINGS: &str = "\
    af afr afrikaans, am amh amharic, ar ara arb arabic, as asm assamese, az aze azerbaijani, \
    ba bak bashkir, be bel belarusian, bg bul bulgarian, bn ben bengali, bo bod tib tibetan, \
    br bre breton, bs bos bosnian, ca cat catalan valencian, cs ces cze czech, cy cym wel welsh, \
    da dan danish, de deu ger german, el ell gre greek, en eng english, es spa spanish castilian, \
    et est estonian, eu eus baq basque, fa fas per pes persian, fi fin finnish, fo fao faroese, \
    fr fra fre french, gl glg galician, gu guj gujarati, ha hau hausa, haw hawaiian, \
    he iw heb hebrew, hi hin hindi, hr hrv croatian, ht hat haitian haitiancreole, \
    hu hun hungarian, hy hye arm armenian, id in ind indonesian, is isl ice icelandic, \
    it ita italian, ja jpn japanese, jw jv jav javanese, ka kat geo georgian, kk kaz kazakh, \
    km khm khmer, kn kan kannada, ko kor korean, la lat latin, \
    lb ltz luxembourgish letzeburgesch, ln lin lingala, lo lao, lt lit lithuanian, \
    lv lav latvian, mg mlg malagasy, mi mri mao maori, mk mkd mac macedonian, ml mal malayalam, \
    mn mon mongolian, mr mar marathi, ms msa may zsm malay, mt mlt maltese, \
    my mya bur burmese myanmar, ne nep nepali, nl nld dut dutch flemish, nn nno nynorsk, \
    no nb nob nor norwegian, oc oci occitan, pa pan punjabi panjabi, pl pol polish, \
    ps pus pashto pushto, pt por portuguese, ro mo ron rum romanian moldavian moldovan, \
    ru rus russian, sa san sanskrit, sd snd sindhi, si sin sinhala sinhalese, sk slk slo slovak, \
    sl slv slovenian, sn sna shona, so som somali, sq sqi alb albanian, sr srp serbian, \
    su sun sundanese, sv swe swedish, sw swa swh swahili, ta tam tamil, te tel telugu, \
    tg tgk tajik, th tha thai, tk tuk turkmen, tl fil tgl tagalog filipino, tr tur turkish, \
    tt tat tatar, uk ukr ukrainian, ur urd urdu, uz uzb uzbek, vi vie vietnamese, \
    yi ji yid yiddish, yo yor yoruba, yue cantonese, zh zho chi cmn chinese mandarin";

/// The language of a tag such as `en-US`, `EN` or `<|en|>`, in lower case.
pub fn primary_language(tag: &str) -> String {
    let language = tag.split(['-', '_']).next().unwrap_or_default();
    language.to_lowercase().replace([' ', '\t', '\r', '\n', '<', '|', '>'], "")
}

/// The one of a model's `codes` that means the same as a [`primary_language`].
pub fn find_language<'a>(language: &str, codes: &'a [String]) -> Option<&'a String> {
    let spellings = SPELLINGS.split(", ").find(|spellings| listed(spellings, language));
    let same = || codes.iter().find(|code| spellings.is_some_and(|all| listed(all, code)));
    codes.iter().find(|code| *code == language).or_else(same)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn any_spelling_finds_the_models_code() {
        let codes = ["de", "en", "ht", "jw", "nn", "no", "xx"].map(String::from);
        let find = |tag| find_language(&primary_language(tag), &codes).map(String::as_str);
        let tags = ["nb-NO", "jv", " ENG", "ger", "<|de|>", "Haitian Creole", "nno", "xx"];
        assert_eq!(tags.map(find), ["no", "jw", "en", "de", "de", "ht", "nn", "xx"].map(Some));
        assert_eq!(["fra", "klingon", ""].map(find), [None; 3]);
    }

    #[test]
    fn no_spelling_means_two_languages() {
        let mut seen = BTreeSet::new();
        assert!(SPELLINGS.split(", ").flat_map(|all| all.split(' ')).all(|it| seen.insert(it)));
    }
}
