use super::*;
use crate::ErrorKind;
use crate::text::Style;

const STYLE: Style =
    Style { max_chars: 200, pack: false, tags: false, phonemes: true, english: true };

/// The blocks, with the [`Pause::sign`] of each pause after the first block.
fn outline_with(text: &str, markup: &mut MarkupReader) -> Result<String> {
    let (blocks, last) = read(text, markup)?;
    let signed: String =
        blocks.iter().map(|block| block.pause.sign() + &block.words.text).collect();
    Ok(signed.trim_start_matches(['¦', '/', '¶', '§']).to_owned() + &last.sign())
}

fn outline(text: &str) -> String {
    outline_with(text, &mut MarkupReader::new(&STYLE, true)).unwrap()
}

#[test]
fn marks_are_removed() {
    for (text, expected) in [
        (
            "# Title\n\nSome **bold**, _slanted_ ~~old~~ `code`.",
            "Title.‖Some bold, slanted old code.¶",
        ),
        ("Title\n=====\nwrapped\nline", "Title.‖wrapped line¶"),
        ("第一行\n第二行", "第一行第二行¶"),
        ("Buy:\n- eggs\n    - brown\n- [x] milk!\n\nDone", "Buy:¶eggs./brown./milk!¶Done¶"),
        ("3. three\n7. seven", "3. three./7. seven.¶"),
        ("1. one\n\n1. two", "1. one./2. two.¶"),
        ("| A | B | C |\n|---|---|---|\n| x | | z |", "A.¦B.¦C./x.¦z.¶"),
        ("[Docs](https://example.com/a_b) and ![a cat](cat.png)", "Docs and a cat¶"),
        ("See [this][1].\n\n[1]: https://example.com", "See this.¶"),
        ("Fact.[^a]\n\n[^a]: Source.", "Fact.¶Source.¶"),
        ("> quoted\n\n* * *\n\n```sh\nls *\npwd\n```", "quoted§ls */pwd¶"),
        ("<p align=\"center\">A<br/><b>B</b> &amp; C</p><!-- no -->", "A B & C¶"),
        ("**警告：**小心 and **unclosed", "警告：小心 and unclosed¶"),
    ] {
        assert_eq!(outline(text), expected);
    }
}

#[test]
fn structure_becomes_pauses() {
    for (text, expected) in [
        ("a\n\n## b\nc\n\n---\n\nd\n\n⁂\n\ne\n\n#\n\nf", "a§b.‖c§d¶⁂§e§f¶"),
        ("812,000 | 1207\n5 | 6 a|b `c | d`", "812,000.¦1207./5.¦6 a|b c | d¶"),
        ("812,000|1207\n\n|a|b|\n|c|d|\n\n|x| < |y| a", "812,000.¦1207¶a.¦b./c.¦d.¶|x| < |y| a¶"),
        ("a\t812,000\t$12\nb\t5\t6\n\n1.\tc", "a 812,000.¦$12./b 5.¦6¶1. c.¶"),
        ("Sums:\n• 100\n• 12", "Sums:¶100./12.¶"),
        ("✅ Done\n⚠️ Late\n\n🎉 So\n\n🎉 On", "Done./Late.¶So¶On¶"),
        ("a\n\n• • •\n\nb", "a¶• • •§b¶"),
        ("<h1>a</h1><ul><li>b</li><li>c</ul><tr><td>1</td><td>2</td>", "a‖b/c¶1¦2¶"),
    ] {
        assert_eq!(outline(text), expected);
    }
    let unpaused = |text| outline_with(text, &mut MarkupReader::new(&STYLE, false)).unwrap();
    assert_eq!(unpaused("| A | B |\n|-|-|\n| x | z |\n\n1 | 2<p>3"), "A, B./x, z.¶1 | 2 3¶");
    assert_eq!(unpaused("• 1\t2\n• 3|4"), "1 2./3|4.¶");
}

#[test]
fn a_line_that_was_ended_by_hand_is_a_paragraph() {
    for (text, expected) in [
        (
            "Report\r\nIt opened in May.\r\nWho we are\r\nWe grow",
            "Report.¶It opened in May.¶Who we are.¶We grow¶",
        ),
        (
            "•\tPeas\no\tSnow\no Mange\n\u{F0B7} Beans\n§\tKale\nAll grew.",
            "Peas./Snow./Mange./Beans./Kale./All grew.¶",
        ),
        ("Buy:\neggs\nrye bread\nmilk", "Buy: eggs.¶rye bread.¶milk¶"),
        ("Steps\ra)\tdig\rb)\tsow", "Steps.¶a) dig.¶b) sow¶"),
        (
            "heat: 21 °C\nair quality: good\nBattery 80%",
            "heat: 21 °C.¶air quality: good.¶Battery 80%¶",
        ),
        ("**Summary**\n12 Main St.\nSpringfield", "Summary.¶12 Main St.¶Springfield¶"),
    ] {
        assert_eq!(outline(text), expected);
    }
}

#[test]
fn wrapped_lines_are_joined_wherever_they_break() {
    let text = "The council met on Monday to hear a report from Mayor Jones, who said that the \
                budget of Lake County had grown by 20 percent since June. Dr. Lee asked for more \
                time, and I agreed. The U.S. Army will help Anna Smith with 15 trucks.";
    for width in 36..100 {
        let lines = text.split(' ').fold(String::new(), |mut lines, word| {
            let used = lines.rsplit('\n').next().unwrap().len();
            lines.extend([if used + word.len() >= width { "\n" } else { " " }, word]);
            lines
        });
        assert_eq!(outline(&lines), format!("{text}¶"), "{lines}");
        assert!(outline(&format!("{lines}\nNext steps\nVote")).ends_with("Next steps.¶Vote¶"));
    }
    assert_eq!(outline("Vimos\no Brasil"), "Vimos o Brasil¶");
    assert_eq!(outline("<speak>\nHello\nAnn\n</speak>"), "Hello Ann¶");
}

#[test]
fn a_hyphen_at_a_lines_end_stays_only_if_it_belongs_to_its_word() {
    for word in ["re|duce", "main|tenance", "high|er", "Thurs|day", "MAIN|TAIN", "ver|kaufen"] {
        for hyphen in ["-\n", "- \r\n", "\u{AD}\n", "‐\n"] {
            assert_eq!(outline(&word.replace('|', hyphen)), word.replace('|', "") + "¶");
        }
    }
    for word in
        "well-|known twenty-|five mother-in-|law Anglo-|Saxon COVID-|19 e-|mail 5-|year".split(' ')
    {
        assert_eq!(outline(&word.replace('|', "\n")), word.replace('|', "") + "¶");
    }
    assert_eq!(outline("pre-\nand post-war re-sign"), "pre- and post-war re-sign¶");
}

#[test]
fn rtf_and_subtitles_are_refused() {
    for (text, cause) in [
        (r"{\rtf1\ansi Hello}", "RTF"),
        ("\u{FEFF}1\r\n00:00:01,000 --> 00:00:02,000\r\nHello", "subtitle"),
        ("WEBVTT\n\n00:01.000 --> 00:02.000\nHello", "subtitle"),
        ("0:00:01.000,0:00:02.000\nHello", "subtitle"),
        ("[Script Info]\nTitle: Hello", "subtitle"),
    ] {
        let error = outline_with(text, &mut MarkupReader::new(&STYLE, true)).unwrap_err();
        assert_eq!(ErrorKind::of(&error), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{text}: {error}");
    }
    assert!(outline("A cue starts:\n00:00:01,000 --> 00:00:02,000").starts_with("A cue"));
}

#[test]
fn front_matter_footnote_marks_and_emoji_are_not_spoken() {
    for (text, expected) in [
        ("\u{FEFF}---\r\ntitle: One\r\n---\r\nText", "Text¶"),
        ("**Fact**[1] and[^x] more<sup>2</sup>, `name[1]`", "Fact and more, name[1]¶"),
        ("So.[[2]](https://a.b) [[source]](https://a.b)", "So. [source]¶"),
        ("# 🎉 News 🎉\n- Done! ✅\n- 👍\n- &#x2764; Yes", "News.‖Done!/Yes.¶"),
    ] {
        assert_eq!(outline(text), expected);
    }
}

#[test]
fn ssml_gives_breaks_aliases_and_phonemes() {
    for (text, expected) in [
        ("<?xml version=\"1.0\"?>\n<speak\n xml:lang='en'>a &lt;b&gt;</speak>", "a <b>¶"),
        ("<x:speak>a<x:break strength='Weak'/><x:sub alias='b'>c</x:sub></x:speak>", "a(200)b¶"),
        ("<amazon:effect name='whispered'>a</amazon:effect> <b:c>", "a <b:c>¶"),
        ("<sub alias='a > b'>c</sub>", "a > b¶"),
        ("<sub id=\"x\" alias=\"a &quot;b&quot; c\" >d</sub>", "a \"b\" c¶"),
        ("<speak><metadata>a</metadata><audio><desc>b</desc>c</audio></speak>", "c¶"),
        ("<speak><![CDATA[a <b> c]]></speak>", "a <b> c¶"),
        ("a <break time=\"1.5s\"/> b<BREAK time=250ms/>. <break/>", "a(1500)b(650)"),
        ("<break time=“1s” />a\n\n<break strength='weak'></break>\n\n# b", "(1000)a(200)b.‖"),
        ("<sub alias=\"a > &quot;b&quot;\">W<b>3</b></sub>, H<sub>2</sub>O", "a > \"b\", H2O¶"),
        ("<phoneme alphabet=\"ipa\" ph=\"'gi:.tə\">Gita</phoneme>!", "[[ˈɡiːtə]]!¶"),
        ("<phoneme alphabet=\"x-sampa\" ph=\"D@\">the</phoneme>", "the¶"),
        ("[[a_b_ *c*]] `[[ -f x ]] <break/>`", "[[a_b_ *c*]] [ [ -f x ]] <break/>¶"),
        ("<speak><p><s>a</s><s><x:y z>b</x:y></s></p></speak> <x>", "a·b¶<x>¶"),
    ] {
        assert_eq!(outline(text), expected);
    }
}

#[test]
fn what_the_model_cannot_do_is_read_as_written_with_a_warning() {
    for (text, expected, warning) in [
        ("a <phoneme ph=\"tə\">to</phoneme> b", "a to b¶", "no phonemes"),
        ("a [[tə]] [[link]]", "a link¶", "no phonemes"),
        ("<prosody rate=\"slow\">a</prosody>", "a¶", "no effect"),
    ] {
        let mut markup = MarkupReader::new(&Style { phonemes: false, ..STYLE }, true);
        assert_eq!(outline_with(text, &mut markup).unwrap(), expected);
        assert!(markup.warnings.mention(warning), "{text}");
    }
}

#[test]
fn bad_ssml_is_refused_with_its_cause() {
    for (text, cause) in [
        ("a <break time=\"11s\"/>", "at most 10s"),
        ("a <break time=\"6s\"/>,\n\n<break time=\"6s\"/>", "add up"),
        ("a <break time=\"-1s\"/>", "500ms"),
        ("a <break time=\"NaNs\"/>", "500ms"),
        ("a <break time=\"500\"/>", "500ms"),
        ("a <break strength=\"huge\"/>", "x-strong"),
        ("<sub alias=\"a\">b\n\nc</sub>", "no </sub>"),
        ("<phoneme>a</phoneme>", "needs the phonemes"),
        ("<phoneme ph=\"T AH0\">a</phoneme>", "must be IPA"),
        (&format!("[[{}]]", "ə".repeat(251)), "over 250"),
    ] {
        let error = outline_with(text, &mut MarkupReader::new(&STYLE, true)).unwrap_err();
        assert_eq!(ErrorKind::of(&error), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{text}: {error}");
    }
}

#[test]
fn plain_text_is_not_taken_for_marks() {
    for text in [
        "2 * 3 and 2*3*4",
        "snake_case_name",
        "a < b and c > d, a<b and c>d",
        "<Enter your name> then Vec<String>",
        "<script> is a tag",
        "[Alice]: Hello",
        "<break the rules> [[Main Page]]",
        "1984. A good year.",
        "<|im_end|> <|_x_|> [whisper] #1",
    ] {
        assert_eq!(outline(text), format!("{text}¶"));
    }
    assert_eq!(outline("    Indented *prose*\n    goes on."), "Indented prose goes on.¶");
    assert_eq!(outline("~~~ Part Two ~~~\n\nIt began."), "Part Two¶It began.¶");
}
