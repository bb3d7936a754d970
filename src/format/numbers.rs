//! Numbers as programs write them, and as spreadsheets in any country do.

use arrow::array::ArrowNativeTypeOp;

use super::cells::Span;
use super::values::Flaw;

/// What is known of the mark before a column's decimals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mark {
    Point,
    Comma,
    /// `1.234` has decimals, and `1,234` could be either.
    #[default]
    LikelyPoint,
    /// Both could be either, as they can where fields are separated by semicolons.
    Unknown,
}

impl Mark {
    /// Nobody writes the integer 1 as `1,000`.
    pub(super) fn for_integers(self) -> Self {
        if self == Self::LikelyPoint { Self::Point } else { self }
    }
}

/// `plain` reads a number that has a point and no thousands separators.
#[inline(always)]
pub(super) fn read<T: PartialEq>(text: &str, mark: Mark, plain: impl Fn(&str) -> Option<T>) -> Result<T, Flaw> {
    if (matches!(mark, Mark::Point | Mark::LikelyPoint) || !text.contains('.'))
        && let Some(value) = plain(text)
    {
        return Ok(value);
    }
    let reading = |sign: char, ruled_out: Mark| plain(&plainly(text, sign).filter(|_| mark != ruled_out)?);
    match (reading('.', Mark::Comma), reading(',', Mark::Point)) {
        (Some(a), Some(b)) if a != b => Err(Flaw::AmbiguousNumber),
        // Other values have been read with a decimal point by now.
        (None, _) if mark == Mark::LikelyPoint => Err(Flaw::Invalid),
        (a, b) => a.or(b).ok_or(Flaw::Invalid),
    }
}

/// The number with a point and no thousands separators, if it is one with `mark` before its decimals.
pub(super) fn plainly(text: &str, mark: char) -> Option<String> {
    let unsigned = text.strip_prefix(['-', '+', '\u{2212}']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let separator = whole.chars().find(|c| !c.is_ascii_digit());
    let is_grouped = separator.is_none_or(|separator| {
        let mut groups = whole.split(separator);
        ".,' \u{a0}\u{202f}\u{2019}".contains(separator)
            && groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
            && groups.all(|group| group.len() == 3 && is_digits(group))
    });
    let is_number = is_grouped && is_digits(fraction) && whole.len() + fraction.len() > 0;
    (is_number && (exponent.is_empty() || exponent[1..].parse::<i16>().is_ok())).then(|| {
        let sign = if text.starts_with(['-', '\u{2212}']) { "-" } else { "" };
        let point = if mantissa.contains(mark) { "." } else { "" };
        format!("{sign}{}{point}{fraction}{exponent}", whole.replace(|c: char| !c.is_ascii_digit(), ""))
    })
}

/// Digits that a number type would change: `007`, or more than a BIGINT holds.
pub(super) fn is_identifier(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    matches!(digits, [b'0', b'0'..=b'9', ..])
        || digits.len() > 18 && digits.iter().all(u8::is_ascii_digit) && text.parse::<i64>().is_err()
}

const CURRENCIES: [char; 8] = ['$', '€', '£', '¥', '₹', '₩', '₽', '₺'];

/// A number as accountants write it: `$8.50`, `8,50 €`, or `(3.25)` and `3.25-` for a negative one.
pub(super) struct Amount {
    /// With a sign, and nothing else around it.
    pub number: String,
    pub currency: Option<char>,
}

impl Amount {
    /// There is none unless it has a currency, brackets or a sign at its end.
    pub(super) fn of(text: &str) -> Option<Self> {
        let (mut rest, mut currency) = (text, None);
        let (mut has_minus, mut is_debit) = (false, false);
        loop {
            let may_turn_negative = !has_minus && !is_debit;
            let inside = rest.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(rest.strip_suffix('-'));
            let bare = rest.strip_prefix(CURRENCIES).or_else(|| rest.strip_suffix(CURRENCIES));
            if let Some(inside) = inside.filter(|_| may_turn_negative) {
                is_debit = true;
                rest = inside.trim();
            } else if let Some(unsigned) = rest.strip_prefix(['-', '\u{2212}']).filter(|_| may_turn_negative) {
                has_minus = true;
                rest = unsigned;
            } else if let Some(bare) = bare.filter(|_| currency.is_none()) {
                currency = rest.chars().find(|c| CURRENCIES.contains(c));
                rest = bare.trim();
            } else {
                break;
            }
        }
        // Excel's accounting format writes zero as a dash.
        if currency.is_some() && rest.is_empty() && (has_minus || is_debit) {
            return Some(Self { number: "0".into(), currency });
        }
        let is_amount = (is_debit || currency.is_some()) && rest.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        is_amount.then(|| Self { number: format!("{}{rest}", if has_minus || is_debit { "-" } else { "" }), currency })
    }
}

/// Whether a number comes back unchanged from the DOUBLE that it is read as.
#[inline]
pub(super) fn survives_double(text: &str, value: f64) -> bool {
    if text.len() <= f64::DIGITS as usize && value.is_normal() || !value.is_finite() {
        return true;
    }
    fn digits(number: &str) -> String {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '+', '.'], "").trim_matches('0').to_owned()
    }
    let written = digits(text);
    // C and NumPy print a double with more digits than it needs. An amount has few decimals, and means them all.
    let may_be_printed = || text.contains(['e', 'E']) || text.split_once('.').is_some_and(|(_, rest)| rest.len() > 6);
    written == digits(&format!("{value:e}"))
        || may_be_printed() && written == digits(&format!("{value:.*e}", written.len().clamp(1, 800) - 1))
}

/// Up to sixteen plain digits, read a word at a time.
#[inline(always)]
pub(super) fn short_digits(bytes: &[u8], span: Span) -> Option<u64> {
    let (start, len) = (span.start as usize, (span.end - span.start) as usize);
    match len {
        1..=8 => eight_digits(bytes, start, len),
        9..=16 => Some(eight_digits(bytes, start, len - 8)? * 100_000_000 + eight_digits(bytes, start + len - 8, 8)?),
        _ => None,
    }
}

#[inline(always)]
fn eight_digits(bytes: &[u8], start: usize, len: usize) -> Option<u64> {
    const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
    let word = u64::from_le_bytes(*bytes.get(start..)?.first_chunk()?);
    // The bytes past the end are shifted out, and leading zeros shifted in.
    let digits = (word ^ (EACH_BYTE * u64::from(b'0'))) << (8 * (8 - len));
    if (digits | digits.wrapping_add(EACH_BYTE * 6)) & (EACH_BYTE * 0xf0) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours & 0xffff) * 10_000 + (fours >> 32))
}

/// A decimal number times 10^`scale`, rounded half away from zero, and whether that is exact.
pub(super) fn scaled_number(text: &str, scale: i32) -> Option<(i128, bool)> {
    scaled(text, scale)
}

/// The same, in an integer of any width.
pub(super) fn scaled<T: ArrowNativeTypeOp>(text: &str, scale: i32) -> Option<(T, bool)> {
    let ten = T::usize_as(10);
    let (mantissa, exponent) = match text.bytes().position(|byte| byte | 0x20 == b'e') {
        Some(at) => (&text[..at], i32::from(text[at + 1..].parse::<i16>().ok()?)),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let count = i32::try_from(whole.len() + fraction.len()).ok().filter(|&count| count > 0)?;
    let kept = whole.len() as i32 + exponent + scale;
    let (mut value, mut exact, mut rounds_up) = (T::ZERO, true, false);
    for (at, byte) in (0..).zip(whole.bytes().chain(fraction.bytes())) {
        let digit = byte.is_ascii_digit().then(|| byte - b'0')?;
        if at < kept {
            value = value.mul_checked(ten).ok()?.add_checked(T::usize_as(digit.into())).ok()?;
        } else {
            exact &= digit == 0;
            rounds_up |= at == kept && digit >= 5;
        }
    }
    if kept > count && !value.is_zero() {
        value = value.mul_checked(ten.pow_checked((kept - count) as u32).ok()?).ok()?;
    }
    let value = value.add_checked(T::usize_as(rounds_up.into())).ok()?;
    Some((if mantissa.starts_with('-') { value.neg_wrapping() } else { value }, exact))
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn reading_digits_by_the_word_equals_the_standard_parser() {
        let mut dice = SmallRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let len = dice.random_range(1..=16);
            let byte = |_| if dice.random_bool(0.97) { dice.random_range(b'0'..=b'9') } else { dice.random() };
            let bytes: Vec<u8> = (0..len + 8).map(byte).collect();
            let text = str::from_utf8(&bytes[..len]).ok().filter(|text| !text.starts_with('+'));
            assert_eq!(short_digits(&bytes, Span::new(0, len)), text.and_then(|text| text.parse().ok()), "{bytes:?}");
        }
    }

    #[test]
    fn decimals_round_half_away_from_zero() {
        let cases = [("2.678", 268), ("-2.675", -268), (".004", 0), ("5e-3", 1), ("1.2E2", 12_000), ("7.", 700)];
        for (text, hundredths) in cases {
            assert_eq!(scaled_number(text, 2).map(|(value, _)| value), Some(hundredths), "{text}");
        }
        for text in ["", "-", ".", "1.2.3", "1e", "--1", "1e99", "1,5"] {
            assert_eq!(scaled_number(text, 2), None, "{text}");
        }
    }

    #[test]
    fn a_double_holds_what_programs_print_but_not_a_long_amount() {
        let survives = |text: &str| survives_double(text, text.parse().unwrap());
        for text in ["0.0", "0.30000000000000004", "0.10000000000000001", "1.000000000000000056e-01", "5e-324", "NaN"] {
            assert!(survives(text), "{text}");
        }
        for text in ["99999999999999.99", "999999999999999.88", "9007199254740993", "0.33333333333333333333", "1e-400"]
        {
            assert!(!survives(text), "{text}");
        }
    }

    #[test]
    fn a_number_is_read_by_its_mark_or_else_only_if_it_has_one_reading() {
        let cases = [
            ("1,250.50", Mark::Unknown, Ok(1250.5)),
            ("-1.250,5", Mark::Unknown, Ok(-1250.5)),
            ("1.250,5", Mark::LikelyPoint, Err(Flaw::Invalid)),
            ("1\u{a0}250,5", Mark::Comma, Ok(1250.5)),
            ("1'250'000", Mark::Point, Ok(1_250_000.0)),
            ("1.250", Mark::Comma, Ok(1250.0)),
            ("1.250", Mark::LikelyPoint, Ok(1.25)),
            ("0,250", Mark::Unknown, Ok(0.25)),
            ("1.250", Mark::Unknown, Err(Flaw::AmbiguousNumber)),
            ("1,250", Mark::LikelyPoint, Err(Flaw::AmbiguousNumber)),
            ("12,5", Mark::Point, Err(Flaw::Invalid)),
            ("7.25", Mark::Comma, Err(Flaw::Invalid)),
            ("1,25,0", Mark::Unknown, Err(Flaw::Invalid)),
        ];
        for (text, mark, expected) in cases {
            assert_eq!(read(text, mark, |text| text.parse::<f64>().ok()), expected, "{text}");
        }
    }
}
