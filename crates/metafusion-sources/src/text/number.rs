//! Whole numbers in decimal.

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

/// The number of 1 to 15 digits that `text` starts with, and its length. At least 16 bytes must be
/// there, as they are read eight at a time.
#[inline(always)]
pub fn leading_digits(text: &[u8]) -> Option<(u64, usize)> {
    const POWERS: [u64; 8] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000];
    let (&[first, second], _) = text.first_chunk::<16>()?.as_chunks() else { return None };
    match eight_digits(first) {
        (_, 0) => None,
        (high, 8) => {
            let (low, len) = eight_digits(second);
            Some((high * POWERS.get(len)? + low, 8 + len))
        }
        short => Some(short),
    }
}

/// The number that eight bytes start with, and its length.
#[inline(always)]
fn eight_digits(bytes: [u8; 8]) -> (u64, usize) {
    const ONES: u64 = u64::MAX / 255;
    let digits = u64::from_le_bytes(bytes) ^ (ONES * u64::from(b'0'));
    // Adding 118 sets the top bit of any byte over 9.
    let len = ((digits.wrapping_add(ONES * 118) | digits) & (ONES << 7)).trailing_zeros() / 8;
    // With zeros in front, neighbours are joined in pairs, then fours, then eights.
    let digits = digits.unbounded_shl(64 - 8 * len);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    (fours.wrapping_mul(10_000 << 32 | 1) >> 32, len as usize)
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
            let len = text.iter().take_while(|it| it.is_ascii_digit()).count();
            let leading = str::from_utf8(&text[..len]).unwrap().parse().ok().filter(|_| len < 16);
            text.extend([b','; 16]);
            assert_eq!(leading_digits(&text), leading.map(|it| (it, len)), "{text:?}");
        }
    }
}
