use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::readings;
use crate::text::clean::single_spaced;
use crate::text::jumble;
use crate::text::speech::piece::edited;

fn expand(sentence: &str) -> String {
    edited(sentence, |text| readings(text, false))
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
