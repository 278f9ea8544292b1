use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::{WordClass, read, word_class};
use crate::text::clean::single_spaced;
use crate::text::jumble;
use crate::text::speech::piece::Piece;

fn expand(sentence: &str) -> String {
    let mut sentence = Piece::new(sentence);
    read(&mut sentence, false);
    sentence.text
}

/// Checks a table with a row of `written => spoken` on each line. A row with no arrow stays as is.
fn check(table: &str) {
    let rows = table.trim().lines().map(str::trim);
    let wrong: Vec<_> = rows
        .map(|row| row.split_once(" => ").unwrap_or((row, row)))
        .map(|(written, expected)| (expand(written), expected))
        .filter(|(spoken, expected)| spoken != expected)
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn money() {
    check(
        "
        $1 or $0.01 or $.50 => one dollar or one cent or fifty cents
        $20.00, $1.5 => twenty dollars, one dollar and fifty cents
        £3.01 and £2.50 => three pounds and one penny and two pounds and fifty pence
        €1,000 or 20 € => one thousand euros or twenty euros
        $5M, £2bn, $40k => five million dollars, two billion pounds, forty thousand dollars
        $1.2 billion. => one point two billion dollars.
        -$5 and $-5 => minus five dollars and minus five dollars
        $5-$10 => five to ten dollars
        $5-10 million => five to ten million dollars
        $5M-$6M => five million dollars to six million dollars
        $9.99/month => nine dollars and ninety-nine cents per month
        a $5 bill => a five dollar bill
        $3.459 => three point four five nine dollars
        USD 30, 30 USD, $30 USD => thirty dollars, thirty dollars, thirty dollars
        ¥1999 and 99¢ => one thousand nine hundred ninety-nine yen and ninety-nine cents
    ",
    );
}

#[test]
fn times() {
    check(
        "
        9:30 PM => nine thirty PM
        at 9:05 a.m. today => at nine oh five AM today
        by 5 p.m. => by five PM.
        5pm or 9.30pm or 12:00 AM => five PM or nine thirty PM or twelve AM
        14:05, 14:00, 9:00, 00:00 => fourteen oh five, fourteen hundred, nine o'clock, midnight
        14:05:30 => fourteen oh five and thirty seconds
        9am-5pm => nine AM to five PM
        9:15 - 10:45 => nine fifteen to ten forty-five
        5 amps => five amps
    ",
    );
}

#[test]
fn dates() {
    check(
        "
        2024-03-03 => March third, twenty twenty-four
        2024-03-03T14:05:00Z => March third, twenty twenty-four at fourteen oh five UTC
        March 3, 2024 => March third, twenty twenty-four
        Sept. 21st and Jan 2005 => September twenty-first and January two thousand five
        the 3rd of March => the third of March
        on 3 March 1905. => on the third of March nineteen oh five.
        June 3-5 => June third to fifth
        12/25/2024 => December twenty-fifth, twenty twenty-four
        25.12.1999 => December twenty-fifth, nineteen ninety-nine
        03/04/2024 => three four twenty twenty-four
        in 1066, 1900 and 2000 => in ten sixty-six, nineteen hundred and two thousand
        1914–1918 => nineteen fourteen to nineteen eighteen
        1850 apples => one thousand eight hundred fifty apples
        the 1990s, '80s, 2000s => the nineteen nineties, eighties, two thousands
        in her 30s for 30s => in her thirties for thirty seconds
        Jan may march in May.
    ",
    );
}

#[test]
fn numbers() {
    check(
        "
        0, 13, 40, 101 => zero, thirteen, forty, one hundred one
        1,000,001 and 2000000 => one million one and two million
        3.14, .5 and -7 => three point one four, point five and minus seven
        1st 2nd 12th 20th 103rd => first second twelfth twentieth one hundred third
        12.5% or 10-20 % => twelve point five percent or ten to twenty percent
        1/2, 3/4, 2/3, ⅛ => one half, three quarters, two thirds, one eighth
        1 1/2 or 2¾ => one and a half or two and three quarters
        24/7, 16:9, 120/80 => twenty-four seven, sixteen to nine, one hundred twenty over eighty
        1e-5 => one times ten to the power of minus five
        1,2,3 => one, two, three
        500-1000 => five hundred to one thousand
        555-0123 => five five five, zero one two three
        (212) 555-0100 => two one two, five five five, zero one zero zero
        +44 20 7946 => plus four four, two zero, seven nine four six
        call 911, agent 007 => call nine one one, agent zero zero seven
        v1.12 and 2.0.1. => version one point twelve and two point zero point one.
        3D, 10x, 2x4, 18+ => three D, ten times, two by four, eighteen plus
        COVID-19, a 5-year-old => COVID-nineteen, a five-year-old
        Chapter XIV, Henry VIII => Chapter fourteen, Henry the eighth
        World War I began => World War one began
        The Book I read
        MP3 H2O file_2 3fa9b2 Qwen2.5
    ",
    );
}

#[test]
fn groups_and_decimal_commas() {
    check(
        "
        ₹1,00,000 => one hundred thousand rupees
        1,20,00,000 => twelve million
        $1 500 or 2 300 € => one thousand five hundred dollars or two thousand three hundred euros
        in 2020 1 000 000 came => in twenty twenty one million came
        1 200 300 => one million two hundred thousand three hundred
        take 2 500 mg pills => take two five hundred milligrams pills
        100 200 300 => one hundred two hundred three hundred
        paid $5 100 times => paid five dollars one hundred times
        €12,50 => twelve euros and fifty cents
        1.200,50 € => one thousand two hundred euros and fifty cents
        2,5 mg or 0,125 mg => two point five milligrams or zero point one two five milligrams
        2,5-3,5% => two point five to three point five percent
        1,500 mg => one thousand five hundred milligrams
        pages 2,5 and 1,2,3 mg => pages two, five and one, two, three milligrams
    ",
    );
}

#[test]
fn units() {
    check(
        "
        1 km, 5km, 1 ft, 6 ft => one kilometer, five kilometers, one foot, six feet
        a 5-km run => a five-kilometer run
        -5°C or 70 °F => minus five degrees Celsius or seventy degrees Fahrenheit
        60 km/h, 30 mph => sixty kilometers per hour, thirty miles per hour
        16 GB at 2.4 GHz => sixteen gigabytes at two point four gigahertz
        20 m², 9 sq ft => twenty square meters, nine square feet
        2 lbs. of flour => two pounds of flour
        5'11\" tall => five foot eleven tall
        1/2 tsp => one half teaspoon
        5 in a row, 3 V-necks => five in a row, three V-necks
    ",
    );
}

#[test]
fn abbreviations_and_symbols() {
    check(
        "
        Ask Dr. Smith on Main St. => Ask Doctor Smith on Main Street.
        St. Louis, Elm Dr. and 5th Ave. => Saint Louis, Elm Drive and fifth Avenue.
        Mr. and Mrs. King Jr. left => Mister and Missus King Junior left
        e.g., cats vs. dogs, etc. => for example, cats versus dogs, et cetera.
        No. 5, pp. 3-4, #1 => number five, pages three to four, number one
        R&D & more => R and D and more
        2 * 3 = 6 => two times three equals six
        5 - 3 = 2, 1+1=2 => five minus three equals two, one plus one equals two
        a < b, ~5, <10 => a is less than b, about five, less than ten
        No. I said no.
        File > Save, C++, snake_case, /etc/hosts, <name>, x-ray, A/B
        https://example.com/2024?a=1&b=2 or 4ann@example.com
        <|bicodec_global_0|>
    ",
    );
}

#[test]
fn any_prefix_with_any_unit() {
    check(
        "
        1013 hPa, 300 lx => one thousand thirteen hectopascals, three hundred lux
        12 µg/m³ or 1 ug/m3 => twelve micrograms per cubic meter or one microgram per cubic meter
        25㎡, 3 ㎞, 21℃ => twenty-five square meters, three kilometers, twenty-one degrees Celsius
        2 kΩ, 10 pF, 1 GWh, 2 TiB => two kilo-ohms, ten picofarads, one gigawatt hour, two tebibytes
        5 mmol/L, 9 m/s², 2 mg/kg/day => five millimoles per liter, nine meters per second squared, two milligrams per kilogram per day
        10 N·m or 3 m·s⁻¹ => ten newton meters or three meters per second
        6 L/100km => six liters per hundred kilometers
        5 A at 2700K => five amps at two thousand seven hundred kelvin
        2 l, 3 t, 72 F => two liters, three tonnes, seventy-two degrees Fahrenheit
        8 million km => eight million kilometers
        per kWh, in µg/m³ => per kilowatt hour, in micrograms per cubic meter
        seat 12A, 5 N Main, 4K, 2 TV sets => seat twelve A, five N Main, four K, two TV sets
        5 as well, 7 pH => five as well, seven pH
        N/A, w/o, iOS, mRNA, eBay
    ",
    );
}

#[test]
fn currencies_by_code_and_prefix() {
    check(
        "
        CHF 1'250.50 => one thousand two hundred fifty francs and fifty centimes
        R$ 30, R$1,01 => thirty reais, one real and one centavo
        MX$200 or $20 MXN => two hundred Mexican pesos or twenty Mexican pesos
        100 SEK, 20 zł, Rs. 5, ₽1 => one hundred Swedish kronor, twenty zlotys, five rupees, one ruble
        PHP 8 costs PHP 500 => PHP eight costs five hundred Philippine pesos
    ",
    );
}

#[test]
fn zones_and_short_names() {
    check(
        "
        2026-02-02T17:00:00+00:00 => February second, twenty twenty-six at seventeen hundred UTC
        2026-02-02 09:30:00.125-0500 => February second, twenty twenty-six at nine thirty UTC minus five
        UTC+05:30 => UTC plus five thirty
        9:00-11:00 => nine o'clock to eleven o'clock
        25-Dec-2025 => the twenty-fifth of December twenty twenty-five
        2025-Dec-25 => December twenty-fifth, twenty twenty-five
        25-DEC-25 => the twenty-fifth of December twenty-five
        Dec 25-Jan 3 => December twenty-fifth to January third
        Jan–Mar, or in Dec => January to March, or in December
        Mon-Fri 9-5, Sat & Sun => Monday to Friday nine to five, Saturday and Sunday
        Tue, 3 Mar or on Sat => Tuesday, the third of March or on Saturday
        Sun 9am => Sunday nine AM
    ",
    );
}

#[test]
fn codes_are_digits() {
    check(
        "
        Your code is 482913. => Your code is four eight two nine one three.
        PIN: 1905 => PIN: one nine zero five
        Code 482 913 expires => Code four eight two, nine one three expires
        1200 is your door code => one two zero zero is your door code
        The code for Acme is 5512 => The code for Acme is five five one two
        Springfield, IL 62704 => Springfield, IL six two seven zero four
        Order #12000 => Order number one two zero zero zero
        The code is 500 lines => The code is five hundred lines
        The tax code of 1986 => The tax code of nineteen eighty-six
    ",
    );
}

#[test]
fn roman_numerals() {
    check(
        "
        Rocky I and II, Episode IV => Rocky one and two, Episode four
        ADVENTURE I. => Adventure one.
        Super Bowl LVIII, Psalm CXIX, Vol. II => Super Bowl fifty-eight, Psalm one hundred nineteen, volume two
        Louis XIV's son, Elizabeth I of England => Louis the fourteenth's son, Elizabeth the first of England
        chapter iv, (ii) => chapter four, (two)
        a Phase I trial => a Phase one trial
        Malcolm X, John V. Smith, Size XL, Part D, Washington DC
        Start IV fluids
    ",
    );
}

#[test]
fn capitals_are_words_only_in_a_sentence_of_them() {
    check(
        r#"
        IT WAS THE BEST DAY FOR US ALL. => It was the best day for us all.
        STOP IT! => Stop it!
        I'M SURE THE US TEAM HAS A TV => I'm sure the US team has a TV
        PAY USD 3 BY 5 PM ON DEC 3 => Pay three dollars by five PM on December third
        He yelled "GIVE IT TO US" => He yelled "give it to us"
        NASA JPL
        US GDP
    "#,
    );
}

#[test]
fn what_only_looks_like_a_reading_stays() {
    check(
        "
        1905 => nineteen oh five
        5,000 people => five thousand people
        the US team and the IT desk
        I
        So do I. Today I left. In this chapter I explain. Henry I think left.
        Sat down
        The Sun is hot
        Dec said so, and Ant and Dec asked Jan
        the lead singer
        a lead pipe => a led pipe
    ",
    );
}

/// Each word before a slash has the class after it: Noun, Adjective, Verb or Past.
#[test]
fn a_reading_needs_more_than_a_likeness() {
    check(
        "
        -EUR 5 or -R$30 => minus five euros or minus thirty reais
        PHP 500 or TRY 100 times => five hundred Philippine pesos or TRY one hundred times
        COP 2025 => COP twenty twenty-five
        The 4 Ps of marketing => The four Ps of marketing
        Yesterday I and my wife left
        After Class I went home
        In the UK 25000 staff left => In the UK twenty-five thousand staff left
        The extension was 2500 square metres => The extension was two thousand five hundred square metres
        ",
    );
    assert!(!expand("PHP 8.3.1").contains("peso"));
    let joints = [("knowl", "edge"), ("col", "or"), ("second", "ary"), ("pre", "and")];
    assert_eq!(joints.map(|(first, last)| super::hyphens::joint(first, last)), ["", "", "", "- "]);
}

#[test]
fn neighbours_tell_words_that_are_spelt_alike_apart() {
    let marked = "
        Close/V the door. Please close/V garage door. Close/V window. Alexa, close/V all blinds.
        OK, I'll close/V it. Should I open or close/V them? Don't forget to close/V up.
        The doors close/V at nine. Did the door close/V? Let it close/V. Shops that close/V early.
        Stay close/A to me. It was a close/A call. We are very close/A. Is it close/A? Keep it close/A.
        Close/A friends came. Close/A to home. It drew to a close/N. She is John's close/A friend.
        Wind/V the clock. The wind/N is strong. Wind/N speed is low. A cold wind/N blew. Wind/V down.
        Strong wind/N this evening. He wound/P the clock. It wound/P up here. A deep wound/N.
        I live/V here. Where does Ann live/V? People live/V in cities. She lives/V alone.
        My sister lives/V in Rome. It saved many lives/N. Their daily lives/N changed.
        Listen to live/A music. We go live/A at six. Live/A music tonight. I want to live/V well.
        Use/V the key. Use/V code five. It is of no use/N. Energy use/N rose. The app uses/V little.
        It has many uses/N. For use/N in cars. We often use/V butter. Let her use/V it. Ease of use/N.
        Record/V a message. Record/V video. Play the record/N. A world record/N. Medical records/N.
        A device that records/V sound. Record/N high today. The camera records/V the street.
        They present/V awards. I got a present/N. Everyone was present/A. The content/N is new.
        I am content/A. Project/N update. We project/V growth. I object/V! The object/N moved.
        Excuse/V me. A poor excuse/N. Increase/V volume. A price increase/N. Separate/V the eggs.
        Two separate/A rooms. Update/N available. Can you update/V Bob? They were housed/V here.
        She read/P the book yesterday. I have already read/P it. It was read/P aloud. Read/V the news.
        Have you read/P it? Did she read/V it? I read/V every day. I read/P your email. I'll read/V it.
        Tom read/P a story. He sat down and read/P. I like to sit and read/V. Children read/V books.
        They read/P it last week. A good read/N. The sign read/P: stop. You've not read/P this.
        I'll send you updates/N. Give the new project/N a name.
        Mark as read/P. The band plays live/A on Friday. Roads wind/V through it.
        Can Tom read/V? Let me read/V that. If you read/V this, call.";
    let mut wrong = Vec::new();
    for marked in marked.split_inclusive(['.', '?', '!']).map(str::trim) {
        let (before, after) = marked.split_once('/').unwrap();
        let word = before.rfind(' ').map_or(0, |space| space + 1)..before.len();
        let class: Option<WordClass> = word_class(&[before, &after[1..]].concat(), word);
        wrong.extend(
            (!format!("{class:?}").contains(&format!("({}", &after[..1])))
                .then_some((marked, class)),
        );
    }
    assert!(wrong.is_empty(), "{wrong:?}");
    assert_eq!(word_class("A read-only file", 2..6), None);
}

#[test]
fn any_figures_become_words_and_no_word_is_lost() {
    let parts = [
        "0",
        "1",
        "12",
        "31",
        "555",
        "2024",
        "99999999999999999999",
        " ",
        " ",
        ".",
        ",",
        ":",
        "/",
        "-",
        "+",
        "(",
        ")",
        "$",
        "€",
        "%",
        "'",
        "<",
        "=",
        " PM ",
        " March ",
        " km ",
        " Dr. ",
        " é ",
    ];
    let mut rng = ChaCha8Rng::seed_from_u64(6);
    for _ in 0..5000 {
        let [a, b] = [(); 2].map(|()| jumble(&mut rng, &parts, 8));
        let written = single_spaced(&format!("alpha {a} beta {b} gamma"));
        let spoken = expand(&written);
        assert!(!spoken.contains(|c: char| c.is_ascii_digit()), "{written} => {spoken}");
        let kept: Vec<_> =
            spoken.split(' ').filter(|word| ["alpha", "beta", "gamma"].contains(word)).collect();
        assert_eq!(kept, ["alpha", "beta", "gamma"], "{written} => {spoken}");
    }
}
