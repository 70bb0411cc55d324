//! Names are bytes, and SQL wants text. This is the mapping, which loses nothing.
//!
//! A byte that is not UTF-8 is written `\xNN`. A real backslash before `x` and two hex digits is
//! written `\x5C`, so that two names never share a text.

use std::borrow::Cow;
use std::fmt::Write;

/// The text of a name.
pub fn escape(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains('\\')
    {
        return Cow::Borrowed(text);
    }
    let mut text = String::with_capacity(bytes.len() + 8);
    for chunk in bytes.utf8_chunks() {
        let valid = chunk.valid();
        for (at, character) in valid.char_indices() {
            match escaped_byte(&valid.as_bytes()[at..]) {
                Some(_) => text.push_str("\\x5C"),
                None => text.push(character),
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02X}");
        }
    }
    Cow::Owned(text)
}

/// The name that a text stands for.
pub fn unescape(text: &str) -> Cow<'_, [u8]> {
    let mut rest = text.as_bytes();
    if !rest.contains(&b'\\') {
        return Cow::Borrowed(rest);
    }
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some(&first) = rest.first() {
        let (byte, len) = escaped_byte(rest).map_or((first, 1), |byte| (byte, 4));
        bytes.push(byte);
        rest = &rest[len..];
    }
    Cow::Owned(bytes)
}

/// The byte that `text` starts with, if it starts with `\xNN`.
fn escaped_byte(text: &[u8]) -> Option<u8> {
    let [b'\\', b'x', high, low, ..] = *text else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    Some((digit(high)? << 4 | digit(low)?) as u8)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn look_alikes_get_different_texts() {
        assert_eq!(escape(b"caf\xe9"), r"caf\xE9");
        assert_eq!(escape(br"caf\xE9"), r"caf\x5CxE9");
        assert_eq!(escape("café".as_bytes()), "café");
        assert_eq!(escape(br"a\b\x4"), r"a\b\x4");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            cases: 2000,
            ..Default::default()
        })]

        #[test]
        fn escaping_loses_nothing(
            name in prop::collection::vec(prop::sample::select(&b"\\\\xx5Cc\xc3\xa9\xe9"[..]), 0..12)
        ) {
            let text = escape(&name);
            prop_assert_eq!(&*unescape(&text), &name[..]);
        }
    }
}
