//! NUMERIC's binary format: a count, a weight, a sign and a scale, and then digits in base 10,000.

use bytes::{Buf, BufMut, BytesMut};

const NEGATIVE: u16 = 0x4000;

/// `text` is digits, with perhaps a minus sign and a point.
pub(super) fn write(text: &str, out: &mut BytesMut) {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (before, after) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let group = |digits: &[u8]| digits.iter().fold(0, |group, digit| group * 10 + u16::from(digit & 15));
    let groups: Vec<u16> = padded.as_bytes().chunks(4).map(group).collect();
    let first = groups.iter().position(|&group| group != 0).unwrap_or(0);
    let groups = &groups[first..groups.iter().rposition(|&group| group != 0).map_or(0, |last| last + 1)];
    out.put_u16(groups.len() as u16);
    out.put_i16(if groups.is_empty() { 0 } else { (before / 4) as i16 - 1 - first as i16 });
    out.put_u16(if text.starts_with('-') && !groups.is_empty() { NEGATIVE } else { 0 });
    out.put_u16(fraction.len() as u16);
    groups.iter().for_each(|&group| out.put_u16(group));
}

/// Gives nothing for what is malformed, infinite, NaN, or has far more digits than a DECIMAL.
pub(super) fn read(mut bytes: &[u8]) -> Option<String> {
    let mut next = || bytes.try_get_u16().ok();
    let (count, weight, sign, scale) = (next()?, i32::from(next()? as i16), next()?, usize::from(next()?));
    let groups = (0..count).map(|_| next().filter(|&group| group < 10_000)).collect::<Option<Vec<_>>>()?;
    if !bytes.is_empty() || sign & !NEGATIVE != 0 || weight > 100 || scale > 400 {
        return None;
    }
    let group =
        |power: i32| format!("{:04}", usize::try_from(weight - power).map_or(None, |at| groups.get(at)).unwrap_or(&0));
    let whole: String = (0..=weight.max(0)).rev().map(group).collect();
    let fraction: String = (1..=scale.div_ceil(4) as i32).map(|place| group(-place)).collect();
    let whole = &whole[whole.find(|digit| digit != '0').unwrap_or(whole.len() - 1)..];
    let (sign, point) = (if sign == NEGATIVE { "-" } else { "" }, if scale > 0 { "." } else { "" });
    Some(format!("{sign}{whole}{point}{}", &fraction[..scale]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_back_with_their_scale() {
        for text in ["0", "0.00", "-0.00001", "10000", "-12345.678", "100000000.0001", "0.000000000012"] {
            let mut bytes = BytesMut::new();
            write(text, &mut bytes);
            assert_eq!(read(&bytes).as_deref(), Some(text));
        }
    }
}
