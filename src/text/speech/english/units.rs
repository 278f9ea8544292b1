//! The symbols of units, and their names.

use super::table::inflect;
use super::{Cursor, Table, grammar};

static PREFIXES: Table = Table::new(
    "Q: quetta, R: ronna, Y: yotta, Z: zetta, E: exa, P: peta, T: tera, G: giga, M: mega, \
     k K: kilo, h: hecto, da: deca, d: deci, c: centi, m: milli, µ μ u: micro, n: nano, p: pico, \
     f: femto, a: atto, z: zepto, y: yocto, r: ronto, q: quecto, \
     Ki: kibi, Mi: mebi, Gi: gibi, Ti: tebi, Pi: pebi",
);
/// Units that take any prefix.
static METRIC: Table = Table::new(
    "m: meter~, g: gram~, s: second~, A: amp~, K: kelvin, mol: mole~, cd: candela~, Hz: hertz, \
     N: newton~, Pa: pascal~, J: joule~, W: watt~, C: coulomb~, V: volt~, F: farad~, \
     Ω ohm Ohm: ohm~, S: siemens, Wb: weber~, T: tesla, H: henry~, lm: lumen~, lx: lux, \
     Bq: becquerel~, Gy: gray~, Sv: sievert~, kat: katal~, rad: radian~, sr: steradian~, \
     L l: liter~, eV: electron volt~, Wh: watt hour~, Ah: amp hour~, VA: volt amp~, \
     Nm: newton meter~, bar: bar~, cal: calorie~, Da: dalton~, B: byte~, bit: bit~, \
     bps: bit~ per second",
);
static OTHERS: Table = Table::new(
    "%: percent, ‰: per mille, ¢: cent~, °: degree~, °C ºC ˚C C: degree~ Celsius, \
     °F ºF ˚F F: degree~ Fahrenheit, mi: mile~, yd yds: yard~, ft: foot|feet, ha: hectare~, \
     lb lbs: pound~, oz: ounce~, t: tonne~, mcg: microgram~, gal: gallon~, tsp: teaspoon~, tbsp: tablespoon~, \
     h hr hrs: hour~, min mins: minute~, sec secs: second~, wk wks: week~, mo: month~, \
     yr yrs: year~, mph: mile~ per hour, kph kmh: kilometer~ per hour, kn kt kts: knot~, \
     rpm RPM: revolution~ per minute, bpm BPM: beat~ per minute, fps: frame~ per second, \
     ppm: part~ per million, ppb: part~ per billion, psi: pound~ per square inch, \
     mmHg: millimeter~ of mercury, inHg: inch of mercury|inches of mercury, atm: atmosphere~, \
     dB: decibel~, dBm: decibel milliwatt~, kb Kb: kilobit~, Mb: megabit~, Gb: gigabit~, \
     mM: millimolar, µM μM: micromolar, nM: nanomolar, MV: megavolt~, kwh KWH: kilowatt hour~, \
     KM: kilometer~, KG: kilogram~, hp: horsepower, px: pixel~",
);
/// What the tables would read as units, and more often is a word, a label or an initial.
static NOT_UNITS: Table =
    Table::new("B H S T Da kat am as pm dam hm um us al El fl pl pH Pm fm rs QB RB RW");
/// These are labels too, as in `seat 12A`, `5 N Main St` and `4K`.
static LETTERS: Table = Table::new("A C F J K N t");
const SIGNS: &str = "%‰¢";

/// Steps over a unit such as `hPa`, `sq ft` or `µg/m³`, and gives its name.
pub(super) fn unit(c: &mut Cursor, is_one: bool) -> Option<String> {
    let mut names = vec![factor(c)?];
    while let Some(next) = c.attempt(|c| c.one_of(&["·", "⋅"]).and_then(|_| factor(c))) {
        names.push(next);
    }
    let counted = names.iter().rposition(|name| !name.starts_with("per "));
    let names = names.iter().enumerate().map(|(at, it)| inflect(it, is_one || Some(at) != counted));
    Some(names.collect::<Vec<_>>().join(" ") + &rate(c))
}

/// The `/h` of `km/h` and the `/month` of `$5/month`, or nothing.
pub(super) fn rate(c: &mut Cursor) -> String {
    let per = |c: &mut Cursor| {
        c.eat("/")?;
        if let Some(name) = c.attempt(|c| c.one_of(&["100 ", "100"]).and_then(|_| factor(c))) {
            return Some(format!(" per hundred {}", inflect(&name, false)));
        }
        let name = c.attempt(factor).map_or_else(|| c.word().into(), |it| inflect(&it, true));
        (!name.is_empty()).then(|| format!(" per {name}"))
    };
    std::iter::from_fn(|| c.attempt(per)).collect()
}

/// A unit with no number, if its symbol can be nothing else: `in µg/m³`, `per kWh`, `(°C)`.
pub(super) fn alone(c: &mut Cursor) -> Option<String> {
    let start = *c;
    let name = unit(c, start.previous_word() == "per" || start.before().ends_with('/'))?;
    let written = c.since(start);
    let is_word = written.chars().skip(1).all(|c| c.is_ascii_lowercase());
    let has_unknown_part = written.split('/').any(|it| factor(&mut Cursor::new(it)).is_none());
    let is_capitalised = written.is_ascii() && written.starts_with(char::is_uppercase);
    let is_name = written.contains(|c: char| c.is_ascii_digit()) || name.ends_with("squared");
    (written.len() > 2 && !(is_word || has_unknown_part || is_capitalised || is_name))
        .then_some(name)
}

/// One symbol with its power, as a noun that is still to be inflected.
fn factor(c: &mut Cursor) -> Option<String> {
    let is_area = c.one_of(&["sq ", "sq. "]).is_some();
    let start = *c;
    if c.take_char(|c| SIGNS.contains(c)).is_none() {
        c.one_of(&["° C", "° F", "°", "˚"]);
        c.word();
    }
    let symbol = c.since(start).replace(' ', "");
    let name = name_of(&symbol).filter(|_| !is_label(start, *c))?;
    let is_length = ["meter~", "feet", "mile~", "yard~"].iter().any(|it| name.ends_with(it));
    let per = if c.one_of(&["⁻¹", "⁻"]).is_some() { "per " } else { "" };
    let powers: &[_] = if is_length { &["²", "^2", "2", "³", "^3", "3"] } else { &["²", "^2"] };
    let (before, after) = match c.one_of(powers).or(is_area.then_some("²")) {
        Some("³" | "^3" | "3") => ("cubic ", ""),
        Some(_) if is_length => ("square ", ""),
        Some(_) => ("", " squared"),
        None => ("", ""),
    };
    let forms = name.split('|').map(|form| [per, before, form, after].concat());
    c.boundary().map(|()| forms.collect::<Vec<_>>().join("|"))
}

fn name_of(symbol: &str) -> Option<String> {
    let prefixed = |at: usize| {
        let (prefix, unit) = symbol.split_at_checked(at)?;
        // Two capitals are mostly initials, as in `2 TV sets`.
        let is_initials = symbol.len() == 2 && symbol.bytes().all(|it| it.is_ascii_uppercase());
        // So is a capital in the plural: `the 4 Ps`.
        let is_plural = unit == "s" && prefix.starts_with(char::is_uppercase);
        let is_unit = !is_plural && (!is_initials || "BJW".contains(unit));
        let name = METRIC.get(unit).filter(|_| is_unit)?;
        Some(
            [PREFIXES.get(prefix)?, if name.starts_with(['e', 'o']) { "-" } else { "" }, name]
                .concat(),
        )
    };
    let plain = OTHERS.get(symbol).or(METRIC.get(symbol)).map(String::from);
    plain.or_else(|| (1..=2).find_map(prefixed)).filter(|_| !NOT_UNITS.has(symbol))
}

/// Whether the symbol from `start` to `end` is one letter that names something: `3 V-neck shirts`.
fn is_label(start: Cursor, end: Cursor) -> bool {
    let (symbol, next) = (end.since(start), end.next_word());
    let number = start.before().rsplit(|c: char| !c.is_ascii_digit() && c != '.').next();
    let is_attached_to_label =
        number.is_some_and(|it| (1..4).contains(&it.len()) && !it.contains('.'));
    let is_before_name =
        !next.is_empty() && (grammar::role(next).is_none() || next.starts_with(char::is_uppercase));
    symbol.len() == 1 && symbol != "%" && end.rest().starts_with(['-', '\'', '’'])
        || LETTERS.has(symbol) && (is_attached_to_label || is_before_name)
}

/// Whether a unit comes next, directly or after a space.
pub(super) fn is_next(mut c: Cursor) -> bool {
    c.skip(" ");
    factor(&mut c).is_some()
}
