//! The names of numbers, in American usage.

#[rustfmt::skip]
const SMALL: [&str; 20] = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
];
const TENS: [&str; 8] =
    ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"];
const POWERS: [(u64, &str); 6] = [
    (1_000_000_000_000_000, "quadrillion"),
    (1_000_000_000_000, "trillion"),
    (1_000_000_000, "billion"),
    (1_000_000, "million"),
    (1000, "thousand"),
    (100, "hundred"),
];

/// A run of digits as one number, unless it has a leading zero or is too long to have a name.
pub(super) fn integer(digits: &str) -> String {
    match digits.parse() {
        Ok(value) if digits.len() <= 18 && !digits.starts_with('0') => cardinal(value),
        _ => digit_by_digit(digits),
    }
}

pub(super) fn digit_by_digit(digits: &str) -> String {
    let digits = digits.chars().filter_map(|digit| digit.to_digit(10));
    digits.map(|digit| SMALL[digit as usize]).collect::<Vec<_>>().join(" ")
}

pub(super) fn cardinal(n: u64) -> String {
    match POWERS.iter().find(|(power, _)| n >= *power) {
        Some((power, name)) if n.is_multiple_of(*power) => {
            format!("{} {name}", cardinal(n / power))
        }
        Some((power, name)) => format!("{} {name} {}", cardinal(n / power), cardinal(n % power)),
        None if n < 20 => SMALL[n as usize].into(),
        None if n.is_multiple_of(10) => TENS[n as usize / 10 - 2].into(),
        None => format!("{}-{}", TENS[n as usize / 10 - 2], SMALL[n as usize % 10]),
    }
}

pub(super) fn ordinal(n: u64) -> String {
    #[rustfmt::skip]
    const ENDINGS: [(&str, &str); 8] = [
        ("one", "first"), ("two", "second"), ("three", "third"), ("five", "fifth"),
        ("eight", "eighth"), ("nine", "ninth"), ("twelve", "twelfth"), ("y", "ieth"),
    ];
    let words = cardinal(n);
    let irregular =
        ENDINGS.iter().find_map(|(from, to)| Some(words.strip_suffix(from)?.to_owned() + to));
    irregular.unwrap_or(words + "th")
}

pub(super) fn year(n: u64) -> String {
    if n % 1000 < 10 { cardinal(n) } else { in_pairs(n / 100, n % 100) }
}

/// The reading of years and clock times: "nineteen hundred", "nine oh five", "twenty twenty".
pub(super) fn in_pairs(high: u64, low: u64) -> String {
    match low {
        0 => format!("{} hundred", cardinal(high)),
        1..10 => format!("{} oh {}", cardinal(high), cardinal(low)),
        _ => format!("{} {}", cardinal(high), cardinal(low)),
    }
}

pub(super) fn fraction((above, below): (u64, u64)) -> String {
    let part = match below {
        2 => "half".into(),
        4 => "quarter".into(),
        _ => ordinal(below).replace("one ", ""),
    };
    format!("{} {part}{}", cardinal(above), if above == 1 { "" } else { "s" })
}
