//! Whole numbers in decimal.

use bytemuck::cast;
use wide::{i16x8, u8x16, u16x8};

/// The digits of `text` as a number.
#[inline(always)]
pub fn parse_unsigned(text: &[u8]) -> Option<u64> {
    if text.is_empty() || text.len() > 19 {
        return str::from_utf8(text).ok().filter(|it| !it.starts_with('+'))?.parse().ok();
    }
    text.iter().try_fold(0u64, |sum, &byte| {
        byte.is_ascii_digit().then(|| sum * 10 + u64::from(byte - b'0'))
    })
}

#[inline(always)]
pub fn parse_signed(text: &[u8]) -> Option<i64> {
    match text {
        [b'-', digits @ ..] => 0i64.checked_sub_unsigned(parse_unsigned(digits)?),
        digits => parse_unsigned(digits)?.try_into().ok(),
    }
}

/// The last `len` bytes of `text` as a number, if they are 1 to 16 digits. At least 16 bytes must
/// be there, as they are read at once.
#[inline(always)]
pub fn last_digits(text: &[u8], len: usize) -> Option<u64> {
    const MASKS: [[u8; 16]; 2] = [[0; 16], [0xFF; 16]];
    let mask = MASKS.as_flattened().get(len..)?.first_chunk().filter(|_| len > 0)?;
    let digits = (u8x16::from(*text.last_chunk()?) - u8x16::splat(b'0')) & u8x16::from(*mask);
    if digits.saturating_add(u8x16::splat(0x80 - 10)).to_bitmask() != 0 {
        return None;
    }
    // Neighbours are joined in pairs, then fours, then eights.
    let pairs = (cast::<_, u16x8>(digits) * u16x8::splat(10 << 8 | 1)) >> 8;
    let fours = cast::<_, i16x8>(pairs).dot(cast([[100i16, 1]; 4]));
    let fours = i16x8::from_i32x8_saturate(cast([fours; 2]));
    let [high, low, ..]: [u32; 4] = cast(fours.dot(cast([[10_000i16, 1]; 4])));
    Some(u64::from(high) * 100_000_000 + u64::from(low))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_standard_library() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut text = (rng.u64(..) >> rng.u32(..64)).to_string().into_bytes();
            if rng.bool() {
                let at = rng.usize(..text.len());
                text[at] = rng.u8(..);
            }
            let plain = str::from_utf8(&text).ok().filter(|it| !it.starts_with('+'));
            assert_eq!(parse_unsigned(&text), plain.and_then(|it| it.parse().ok()), "{text:?}");
            let (len, short) = (text.len(), parse_unsigned(&text).filter(|_| text.len() <= 16));
            text.splice(..0, [b'7'; 16]);
            assert_eq!(last_digits(&text, len), short, "{text:?}");
        }
    }
}
