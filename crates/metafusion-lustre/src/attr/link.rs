//! `trusted.link`: the parent and name of each hard link, as far as they fit in 4 KiB.

use metafusion_ldiskfs::Corrupt;

use crate::Fid;

const MAGIC: u32 = 0x11EA_F1DF;
const MALFORMED: Corrupt = Corrupt("its link attribute (trusted.link) is malformed");
/// Encrypted names are escaped, which can double the 255 bytes of a name.
const MAX_NAME_LEN: usize = 510;

/// Visits each parent and name, and returns how many there were.
#[inline(always)]
pub fn visit<'a>(value: &'a [u8], mut visit: impl FnMut(Fid, &'a [u8])) -> Result<u32, Corrupt> {
    let (header, mut rest) = value.split_first_chunk::<24>().ok_or(MALFORMED)?;
    let words = header.as_chunks().0;
    // The header is in the byte order of the server that wrote it.
    let count = match (u32::from_le_bytes(words[0]), u32::from_be_bytes(words[0])) {
        (MAGIC, _) => u32::from_le_bytes(words[1]),
        (_, MAGIC) => u32::from_be_bytes(words[1]),
        _ => return Err(MALFORMED),
    };
    for _ in 0..count {
        let ([high, low, parent @ ..], tail) = rest.split_first_chunk::<18>().ok_or(MALFORMED)?;
        let name_len = usize::from(u16::from_be_bytes([*high, *low])).wrapping_sub(18);
        let name;
        (name, rest) = tail.split_at_checked(name_len).ok_or(MALFORMED)?;
        if !is_name(name) {
            return Err(MALFORMED);
        }
        visit(Fid::from_be(parent), name);
    }
    Ok(count)
}

/// Whether these bytes can be one component of a path.
#[inline(always)]
pub fn is_name(name: &[u8]) -> bool {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let has_zero = |word: u64| word.wrapping_sub(ONES) & !word & (0x80 * ONES) != 0;
    let has_separator = |word: &[u8; 8]| {
        let word = u64::from_le_bytes(*word);
        has_zero(word) | has_zero(word ^ (u64::from(b'/') * ONES))
    };
    // Eight bytes at a time. The last word overlaps the one before.
    match name.last_chunk() {
        Some(last) => {
            !has_separator(last)
                && !name.as_chunks().0.iter().any(has_separator)
                && name.len() <= MAX_NAME_LEN
        }
        None => {
            !matches!(name, b"" | b"." | b"..") && !name.iter().any(|byte| matches!(byte, b'/' | 0))
        }
    }
}

/// A name from an encrypted directory's entries, in the form that link attributes hold.
pub fn escape_ciphertext(raw: &[u8]) -> Vec<u8> {
    let mut name = Vec::with_capacity(raw.len());
    for &byte in raw {
        match byte {
            0 | b'\n' | b'\r' | b'/' | 0x7F | b'=' => name.extend([b'=', byte + 64]),
            _ => name.push(byte),
        }
    }
    name
}

/// The inverse of [`escape_ciphertext`].
pub fn unescape_ciphertext(name: &[u8]) -> Vec<u8> {
    let mut bytes = name.iter().copied();
    std::iter::from_fn(|| match bytes.next()? {
        b'=' => Some(bytes.next()?.wrapping_sub(64)),
        byte => Some(byte),
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(header: [[u8; 4]; 2], name: &[u8]) -> Vec<u8> {
        let entry = [&[0, 18 + name.len() as u8], &Fid::ROOT.key().to_be_bytes()[..], name];
        [header.as_flattened(), &[0; 16], &entry.concat()].concat()
    }

    #[test]
    fn a_big_endian_server_wrote_only_the_header_differently() {
        for header in [[MAGIC, 1].map(u32::to_le_bytes), [MAGIC, 1].map(u32::to_be_bytes)] {
            let (value, mut seen) = (value(header, b"f"), None);
            assert_eq!(visit(&value, |parent, name| seen = Some((parent, name))), Ok(1));
            assert_eq!(seen, Some((Fid::ROOT, &b"f"[..])));
        }
    }

    #[test]
    fn impossible_counts_and_names_are_refused() {
        for (count, name) in [
            (u32::MAX, &b"f"[..]),
            (1, b"a/b"),
            (1, b"a long name/"),
            (1, b"a\0 long name"),
            (1, b".."),
            (1, b""),
        ] {
            let value = value([MAGIC, count].map(u32::to_le_bytes), name);
            assert_eq!(visit(&value, |_, _| {}), Err(MALFORMED));
        }
    }

    #[test]
    fn ciphertext_is_escaped_as_lustre_does() {
        assert_eq!(escape_ciphertext(b"a/\0=\x7f\xff"), b"a=o=@=}=\xbf\xff");
        assert_eq!(unescape_ciphertext(b"a=o=@=}=\xbf\xff"), b"a/\0=\x7f\xff");
    }
}
