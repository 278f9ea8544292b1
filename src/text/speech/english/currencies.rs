//! The signs and codes of currencies, and their names.

use super::grammar::is_plural;
use super::{Cursor, Table};

const SYMBOLS: &str = "$€£¥₹₩₽₺₪฿₫₱₦₴₿";

/// The name, and after a slash that of a hundredth.
static CURRENCIES: Table = Table::new(
    "$ US$ USD USD$: dollar~/cent~, € EUR: euro~/cent~, £ GBP: pound~/penny|pence, \
     C$ CA$ CAD CAD$: Canadian dollar~/cent~, A$ AU$ AUD AUD$: Australian dollar~/cent~, \
     NZ$ NZD: New Zealand dollar~/cent~, HK$ HKD: Hong Kong dollar~/cent~, \
     S$ SG$ SGD: Singapore dollar~/cent~, NT$ TWD: Taiwan dollar~, J$ JMD: Jamaican dollar~/cent~, \
     MX$ Mex$ MXN: Mexican peso~/centavo~, AR$ ARS: Argentine peso~/centavo~, \
     CL$ CLP CLP$: Chilean peso~, CO$ COL$ COP: Colombian peso~, RD$ DOP: Dominican peso~/centavo~, \
     UYU: Uruguayan peso~, ₱ PHP: Philippine peso~/centavo~, R$ BRL: real|reais/centavo~, \
     PEN: sol|soles, CHF SFr: franc~/centime~, XOF XAF: CFA franc~, kr: krone|kroner, \
     SEK: Swedish krona|Swedish kronor, NOK: Norwegian krone|Norwegian kroner, \
     DKK: Danish krone|Danish kroner, ISK: Icelandic krona|Icelandic kronur, zł PLN: zloty~, \
     Kč CZK: koruna~, HUF: forint~, RON: leu|lei, BGN: lev|leva, RSD: Serbian dinar~, \
     ₽ RUB: ruble~/kopeck~, ₴ UAH: hryvnia~, ₺ TRY: lira, ₪ ILS NIS: shekel~, AED: dirham~, \
     MAD: Moroccan dirham~, SAR: Saudi riyal~, QAR: Qatari riyal~, OMR: Omani rial~, \
     KWD: Kuwaiti dinar~, BHD: Bahraini dinar~, JOD: Jordanian dinar~, E£ EGP: Egyptian pound~, \
     ZAR: rand/cent~, ₦ NGN: naira, KSh KES: Kenyan shilling~, GHS: cedi~, ¥ JP¥ JPY: yen, \
     CN¥ CNY RMB: yuan, ₩ KRW: won, ₹ Rs INR: rupee~, PKR: Pakistani rupee~, \
     LKR: Sri Lankan rupee~, NPR: Nepalese rupee~, BDT: taka, ฿ THB: baht, ₫ VND: dong, \
     Rp IDR: rupiah, RM MYR: ringgit, KZT: tenge, ₿ BTC: bitcoin",
);
/// Codes that are also words or names, as in `PHP 8` and `COP 28`.
static DOUBTFUL: Table = Table::new("PHP COP PEN TRY MAD RON SAR RUB NPR NIS RM");

#[derive(Clone, Copy)]
pub(super) struct Currency {
    pub name: &'static str,
    pub hundredth: Option<&'static str>,
}

/// Steps over the sign or code at the cursor.
pub(super) fn currency(c: &mut Cursor) -> Option<Currency> {
    c.attempt(|c| {
        let start = *c;
        c.word();
        c.take_char(is_symbol);
        let sign = c.since(start);
        if sign == "Rs" {
            c.skip_dot();
        }
        let is_name = DOUBTFUL.has(sign) && c.before_number() && !is_sum(*c);
        let names = CURRENCIES.get(sign).filter(|_| !is_name)?;
        let (name, hundredth) = names.split_once('/').map_or((names, None), |(a, b)| (a, Some(b)));
        Some(Currency { name, hundredth })
    })
}

/// Whether the number that comes next has three digits, and is no version, year or count.
fn is_sum(mut c: Cursor) -> bool {
    c.skip(" ");
    let figures =
        c.take_while(|it| matches!(it, '0'..='9' | '.' | ',')).trim_end_matches(['.', ',']);
    let is_version = figures.matches('.').count() > 1 && figures.len() < "1.000.000".len();
    let is_year = figures.parse().is_ok_and(|number: u32| (2001..2100).contains(&number));
    figures.bytes().filter(u8::is_ascii_digit).count() >= 3
        && !(is_version || is_year || is_plural(&c.next_word().to_lowercase()))
}

pub(super) fn is_symbol(c: char) -> bool {
    SYMBOLS.contains(c)
}

/// Whether the number from `start` to `end` has a currency on either side.
pub(super) fn is_money(start: Cursor, mut end: Cursor) -> bool {
    end.skip(" ");
    let before = start.before().trim_end_matches([' ', '-', '−']);
    before.ends_with(is_symbol)
        || CURRENCIES.has(before.rsplit(|c: char| !c.is_alphabetic()).next().unwrap_or_default())
        || currency(&mut end).is_some() && !end.before_number()
}
