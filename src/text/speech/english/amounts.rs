//! Sums of money, and numbers with a unit.

use super::currencies::{Currency, currency};
use super::notation::{self, Number};
use super::numbers::{self, cardinal};
use super::table::inflect;
use super::{Cursor, Table, units};

static SCALES: Table = Table::new(
    "thousand Thousand: thousand, million Million mn M: million, billion Billion bn: billion, \
     trillion Trillion tn: trillion, lakh: lakh, crore: crore",
);
/// These are scales only when they are joined to a sum of money.
static JOINED_SCALES: Table = Table::new("k K: thousand, m MM: million, b B: billion, T: trillion");

/// `$1,234.56`, `£5m`, `$5-10 billion`, `20 €`, `CHF 30`.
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
    let scale = c.attempt(scale).or_else(|| c.attempt(|c| JOINED_SCALES.get(c.word())));
    let trailing = c.attempt(|c| {
        c.skip(" ");
        currency(c).filter(|_| !c.before_number() && c.boundary().is_some())
    });
    // In `$20 MXN`, the code says which currency the sign means.
    let currency =
        trailing.filter(|_| leading.is_none_or(|it| it.name == "dollar~")).or(leading)?;

    let plural = inflect(currency.name, false);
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
        words = words.replace(&plural, &inflect(currency.name, true));
    }
    // "$5 dollars" says it twice.
    c.attempt(|c| c.eat(" ").and_then(|()| c.whole(plural.rsplit(' ').next()?)));
    Some([if negative { "minus " } else { "" }, &words, &units::rate(c)].concat())
}

fn scale(c: &mut Cursor) -> Option<&'static str> {
    c.one_of(&[" ", "-"]);
    SCALES.get(c.word())
}

fn sum(amount: &Number, currency: Currency) -> String {
    let count = |n: u64, noun| format!("{} {}", cardinal(n), inflect(noun, n == 1));
    let whole = if amount.whole.is_empty() { Ok(0) } else { amount.whole.parse() };
    let hundredths =
        format!("{:0<2}", amount.decimals).parse().ok().filter(|_| amount.decimals.len() <= 2);
    match (whole, hundredths, currency.hundredth) {
        (Ok(whole), Some(0), _) => count(whole, currency.name),
        (Ok(0), Some(part), Some(name)) => count(part, name),
        (Ok(whole), Some(part), Some(name)) => {
            format!("{} and {}", count(whole, currency.name), count(part, name))
        }
        _ => format!("{} {}", amount.words(), inflect(currency.name, false)),
    }
}

/// `5 km`, `1½ lb`, `12.5%`, `9.8 m/s²`, `150 million km`.
pub(super) fn measure(c: &mut Cursor) -> Option<String> {
    let (amount, is_one) = (c.attempt(notation::mixed).map(|words| (words, false)))
        .or_else(|| notation::fraction(c).map(|it| (numbers::fraction(it), true)))
        .or_else(|| Number::parse(c).map(|number| (number.words(), number.is_one())))?;
    let scale = c.attempt(|c| scale(c).filter(|_| c.rest().starts_with(' ')));
    // A hyphen makes an adjective, which is singular: a 5-km run.
    let separator = c.one_of(&[" ", "-"]).unwrap_or(" ");
    let name = units::unit(c, is_one && scale.is_none() || separator == "-")?;
    if c.rest().strip_prefix(". ").is_some_and(|next| next.starts_with(char::is_lowercase)) {
        c.skip_dot();
    }
    let scale = scale.map(|scale| format!(" {scale}")).unwrap_or_default();
    Some([&amount, &scale, separator, &name].concat())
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
