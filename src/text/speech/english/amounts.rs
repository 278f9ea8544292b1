//! Sums of money, and numbers with a unit.

use super::Cursor;
use super::numbers::{self, Number, cardinal};

/// A singular and a plural.
type Noun = [&'static str; 2];

struct Currency {
    signs: &'static [&'static str],
    name: Noun,
    hundredth: Option<Noun>,
}

const CENT: Option<Noun> = Some(["cent", "cents"]);
const CURRENCIES: &[Currency] = &[
    Currency { signs: &["$", "US$", "USD"], name: ["dollar", "dollars"], hundredth: CENT },
    Currency { signs: &["€", "EUR"], name: ["euro", "euros"], hundredth: CENT },
    Currency {
        signs: &["£", "GBP"],
        name: ["pound", "pounds"],
        hundredth: Some(["penny", "pence"]),
    },
    Currency {
        signs: &["C$", "CA$", "CAD"],
        name: ["Canadian dollar", "Canadian dollars"],
        hundredth: CENT,
    },
    Currency {
        signs: &["A$", "AU$", "AUD"],
        name: ["Australian dollar", "Australian dollars"],
        hundredth: CENT,
    },
    Currency { signs: &["¥", "JPY"], name: ["yen", "yen"], hundredth: None },
    Currency { signs: &["₹", "INR"], name: ["rupee", "rupees"], hundredth: None },
    Currency { signs: &["₩", "KRW"], name: ["won", "won"], hundredth: None },
];

/// Spellings, and the name. In a name, `~` is the `s` of the plural.
#[rustfmt::skip]
const UNITS: &[(&str, &str)] = &[
    ("%", "percent"), ("¢", "cent~"),
    ("°C ℃", "degree~ Celsius"), ("°F ℉", "degree~ Fahrenheit"), ("°", "degree~"),
    ("km", "kilometer~"), ("m", "meter~"), ("cm", "centimeter~"), ("mm", "millimeter~"),
    ("µm μm", "micrometer~"), ("nm", "nanometer~"), ("mi", "mile~"), ("yd yds", "yard~"), ("ft", "feet"),
    ("kg", "kilogram~"), ("g", "gram~"), ("mg", "milligram~"), ("lb lbs", "pound~"), ("oz", "ounce~"),
    ("L", "liter~"), ("ml mL", "milliliter~"), ("gal", "gallon~"), ("tsp", "teaspoon~"), ("tbsp", "tablespoon~"),
    ("h hr hrs", "hour~"), ("min mins", "minute~"), ("s sec secs", "second~"), ("ms", "millisecond~"),
    ("µs μs", "microsecond~"), ("ns", "nanosecond~"), ("mo", "month~"), ("yr yrs", "year~"),
    ("mph", "mile~ per hour"), ("kph", "kilometer~ per hour"), ("rpm", "revolution~ per minute"),
    ("fps", "frame~ per second"),
    ("kB KB", "kilobyte~"), ("MB", "megabyte~"), ("GB", "gigabyte~"), ("TB", "terabyte~"),
    ("KiB", "kibibyte~"), ("MiB", "mebibyte~"), ("GiB", "gibibyte~"),
    ("kbps", "kilobit~ per second"), ("Mbps", "megabit~ per second"), ("Gbps", "gigabit~ per second"),
    ("Hz", "hertz"), ("kHz", "kilohertz"), ("MHz", "megahertz"), ("GHz", "gigahertz"), ("dB", "decibel~"),
    ("V", "volt~"), ("W", "watt~"), ("kW", "kilowatt~"), ("MW", "megawatt~"), ("kWh", "kilowatt hour~"),
    ("mAh", "milliamp hour~"), ("kcal", "kilocalorie~"),
];

/// `$1,234.56`, `£5m`, `$5-10 billion`, `20 €`, `USD 30`.
pub(super) fn money(c: &mut Cursor) -> Option<String> {
    let after_article = matches!(c.previous_word(), "a" | "A" | "an" | "An");
    let leading = currency(c);
    if leading.is_some() {
        c.skip(" ");
    }
    let negative = leading.is_some() && c.one_of(&["-", "−"]).is_some();
    let amount = Number::parse(c)?;
    let upper = c.attempt(|c| {
        c.one_of(&["-", "–"])?;
        currency(c);
        Number::parse(c)
    });
    let scale = c.attempt(scale);
    let trailing = c.attempt(|c| {
        c.skip(" ");
        currency(c).filter(|_| !c.before_number() && c.boundary().is_some())
    });
    let currency = leading.or(trailing)?;

    let plural = currency.name[1];
    let mut words = match (upper, scale) {
        (None, None) => sum(&amount, currency),
        (None, Some(scale)) => format!("{} {scale} {plural}", amount.words()),
        (Some(upper), Some(scale)) => {
            format!("{} to {} {scale} {plural}", amount.words(), upper.words())
        }
        (Some(upper), None) if amount.decimals.is_empty() => {
            format!("{} to {}", amount.words(), sum(&upper, currency))
        }
        (Some(upper), None) => format!("{} to {}", sum(&amount, currency), sum(&upper, currency)),
    };
    // Before a noun it is an adjective: a five dollar bill.
    if after_article && !c.next_word().is_empty() {
        words = words.replace(plural, currency.name[0]);
    }
    // "$5 dollars" says it twice.
    c.attempt(|c| c.eat(" ").and_then(|()| c.whole(plural)));
    words.extend(c.attempt(rate));
    Some(if negative { format!("minus {words}") } else { words })
}

/// Whether the number from `start` to `end` has a currency on either side.
pub(super) fn is_money(start: Cursor, mut end: Cursor) -> bool {
    let before = start.before().trim_end_matches([' ', '-', '−']);
    end.skip(" ");
    CURRENCIES.iter().flat_map(|currency| currency.signs).any(|sign| before.ends_with(sign))
        || currency(&mut end).is_some() && !end.before_number()
}

pub(super) fn is_before_unit(mut c: Cursor) -> bool {
    c.skip(" ");
    unit(&mut c, false).is_some()
}

fn currency(c: &mut Cursor) -> Option<&'static Currency> {
    CURRENCIES.iter().find(|currency| c.one_of(currency.signs).is_some())
}

fn scale(c: &mut Cursor) -> Option<&'static str> {
    let spaced = c.one_of(&[" ", "-"]).is_some();
    match (c.word(), spaced) {
        ("thousand" | "Thousand", _) | ("k" | "K", false) => Some("thousand"),
        ("million" | "Million" | "mn" | "M", _) | ("m" | "MM", false) => Some("million"),
        ("billion" | "Billion" | "bn", _) | ("B" | "b", false) => Some("billion"),
        ("trillion" | "Trillion" | "tn", _) | ("T", false) => Some("trillion"),
        _ => None,
    }
}

fn sum(amount: &Number, currency: &Currency) -> String {
    let count = |n: u64, noun: Noun| format!("{} {}", cardinal(n), noun[usize::from(n != 1)]);
    let whole = if amount.whole.is_empty() { Ok(0) } else { amount.whole.parse() };
    let hundredths =
        format!("{:0<2}", amount.decimals).parse().ok().filter(|_| amount.decimals.len() <= 2);
    match (whole, hundredths, currency.hundredth) {
        (Ok(whole), Some(0), _) => count(whole, currency.name),
        (Ok(0), Some(part), Some(name)) => count(part, name),
        (Ok(whole), Some(part), Some(name)) => {
            format!("{} and {}", count(whole, currency.name), count(part, name))
        }
        _ => format!("{} {}", amount.words(), currency.name[1]),
    }
}

/// `5 km`, `1½ lb`, `12.5%`, `9.8 m/s`, `20 sq ft`.
pub(super) fn measure(c: &mut Cursor) -> Option<String> {
    let (amount, is_one) = if let Some(mixed) = c.attempt(numbers::mixed) {
        (mixed, false)
    } else if let Some(fraction) = numbers::fraction(c) {
        (numbers::fraction_words(fraction), true)
    } else {
        Number::parse(c).map(|number| (number.words(), number.is_one()))?
    };
    // A hyphen makes an adjective, which is singular: a 5-km run.
    let separator = c.one_of(&[" ", "-"]);
    let square = c.one_of(&["sq ", "sq. "]).map(|_| "square ");
    let name = unit(c, is_one || separator == Some("-"))?;
    let power = c.one_of(&["²", "³"]).map(|power| if power == "²" { "square " } else { "cubic " });
    c.boundary()?;
    if c.rest().starts_with(". ") && c.rest()[2..].starts_with(char::is_lowercase) {
        c.skip_dot();
    }
    let rate = c.attempt(rate).unwrap_or_default();
    let (separator, power) = (separator.unwrap_or(" "), square.or(power).unwrap_or_default());
    Some(format!("{amount}{separator}{power}{name}{rate}"))
}

/// `5'11"`.
pub(super) fn height(c: &mut Cursor) -> Option<String> {
    let feet = c.integer(1..=1, 1..)?;
    c.one_of(&["'", "’", "′"])?;
    c.skip(" ");
    let inches = c.integer(1..=2, ..12)?;
    c.one_of(&["\"", "”", "″"]);
    c.number_end().map(|()| format!("{} foot {}", cardinal(feet), cardinal(inches)))
}

fn unit(c: &mut Cursor, singular: bool) -> Option<String> {
    let start = *c;
    if c.one_of(&["%", "¢", "℃", "℉"]).is_none() {
        c.skip("°");
        c.word();
    }
    let written = &c.before()[start.before().len()..];
    // One letter that is joined on to more is a name: 3 V-neck shirts, 5 g's.
    if written.len() == 1 && written != "%" && c.rest().starts_with(['-', '\'', '’']) {
        return None;
    }
    let (_, name) = UNITS.iter().find(|(spellings, _)| crate::text::listed(spellings, written))?;
    Some(if singular {
        name.replace('~', "").replace("feet", "foot")
    } else {
        name.replace('~', "s")
    })
}

/// The `/h` of `km/h` and the `/month` of `$5/month`.
fn rate(c: &mut Cursor) -> Option<String> {
    c.eat("/")?;
    let per = c.attempt(|c| unit(c, true)).unwrap_or_else(|| c.word().into());
    let squared = if c.skip("²") { " squared" } else { "" };
    (!per.is_empty()).then(|| format!(" per {per}{squared}"))
}
