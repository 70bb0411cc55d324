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
        }
    }
}
