use std::fmt;
use std::ops::RangeInclusive;

const IGIF_SEQUENCES: RangeInclusive<u64> = 12..=0xFFFF_FFFF;
const FIRST_NORMAL_SEQUENCE: u64 = 0x2_0000_0400;

/// The identity of an object in a Lustre file system. It sorts as the object index does.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Fid {
    /// The sequence, which decides the target that holds the object.
    pub seq: u64,
    /// The object's number within the sequence.
    pub oid: u32,
    /// The version, which is always 0 so far.
    pub ver: u32,
}

impl Fid {
    /// The root of a file system formatted by Lustre 2.4 or later.
    pub const ROOT: Self = Self { seq: 0x2_0000_0007, oid: 1, ver: 0 };

    /// The longest text of a FID.
    pub(crate) const TEXT_ROOM: usize = 42;

    /// Reads `[0x200000401:0x1:0x0]`, with or without the brackets, in either case.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = text.trim_ascii();
        let bare = text.strip_prefix(b"[").map_or(Some(text), |rest| rest.strip_suffix(b"]"))?;
        let (seq, rest) = take_hex(bare)?;
        let (oid, rest) = take_hex(rest.strip_prefix(b":")?)?;
        let (ver, []) = take_hex(rest.strip_prefix(b":")?)? else { return None };
        Some(Self { seq, oid: oid.try_into().ok()?, ver: ver.try_into().ok()? })
    }

    /// The inode number that a 64-bit client shows.
    pub fn client_inode(self) -> u64 {
        if self.is_igif() {
            return self.seq;
        }
        let flat = (self.seq << 24).wrapping_add(self.seq >> 24 & 0xFF_FFFF_0000);
        flat.wrapping_add(self.oid.into())
    }

    #[inline]
    pub(crate) fn from_le(bytes: &[u8; 16]) -> Self {
        let all = u128::from_le_bytes(*bytes);
        Self { seq: all as u64, oid: (all >> 64) as u32, ver: (all >> 96) as u32 }
    }

    #[inline]
    pub(crate) fn from_be(bytes: &[u8; 16]) -> Self {
        let all = u128::from_be_bytes(*bytes);
        Self { seq: (all >> 64) as u64, oid: (all >> 32) as u32, ver: all as u32 }
    }

    /// The FID as one number, which is its key in the object index.
    #[inline]
    pub(crate) fn key(self) -> u128 {
        u128::from(self.seq) << 64 | u128::from(self.oid) << 32 | u128::from(self.ver)
    }

    /// The FID that Lustre gives to an inode from before FIDs.
    pub(crate) fn igif(inode: u32, generation: u32) -> Option<Self> {
        Some(Self { seq: inode.into(), oid: generation, ver: 0 }).filter(|fid| fid.is_igif())
    }

    pub(crate) fn is_igif(self) -> bool {
        IGIF_SEQUENCES.contains(&self.seq)
    }

    /// Whether it stands for an OST's object in sequence 0.
    pub(crate) fn is_idif(self) -> bool {
        self.seq >> 32 == 1
    }

    pub(crate) fn is_normal(self) -> bool {
        self.seq >= FIRST_NORMAL_SEQUENCE
    }

    /// Whether other MDTs may use the same FID, as they do for Lustre's own files.
    pub(crate) fn is_local(self) -> bool {
        !(self.is_normal() && self.oid != 0) && self != Self::ROOT
    }

    /// Writes the FID's text, and gives its length. The bytes after that are scribbled on.
    /// Scans spend much of their time here, so it avoids `fmt`.
    #[inline(always)]
    pub(crate) fn write(self, out: &mut [u8; Self::TEXT_ROOM]) -> usize {
        let mut text = Text { out, len: 0 };
        text.put(b"[0x", 3);
        match (self.seq >> 32) as u32 {
            0 => text.put_hex(self.seq as u32),
            high => {
                text.put_hex(high);
                text.put(&hex_digits(self.seq as u32).to_be_bytes(), 8);
            }
        }
        text.put(b":0x", 3);
        text.put_hex(self.oid);
        if self.ver == 0 {
            text.put(b":0x0]", 5);
        } else {
            text.put(b":0x", 3);
            text.put_hex(self.ver);
            text.put(b"]", 1);
        }
        text.len
    }
}

struct Text<'a> {
    out: &'a mut [u8; Fid::TEXT_ROOM],
    len: usize,
}

impl Text<'_> {
    /// Copies a fixed number of bytes, which is quick, and keeps the first `kept`.
    #[inline(always)]
    fn put<const N: usize>(&mut self, bytes: &[u8; N], kept: usize) {
        self.out[self.len..][..N].copy_from_slice(bytes);
        self.len += kept;
    }

    #[inline(always)]
    fn put_hex(&mut self, value: u32) {
        let zeros = (value | 1).leading_zeros() / 4;
        self.put(&(hex_digits(value) << (8 * zeros)).to_be_bytes(), 8 - zeros as usize);
    }
}

/// The eight hex digits of `value`, one in each byte.
#[inline(always)]
fn hex_digits(value: u32) -> u64 {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let mut nibbles = u64::from(value);
    nibbles = (nibbles | nibbles << 16) & 0x0000_FFFF_0000_FFFF;
    nibbles = (nibbles | nibbles << 8) & 0x00FF_00FF_00FF_00FF;
    nibbles = (nibbles | nibbles << 4) & (0xF * ONES);
    let letters = (nibbles + 6 * ONES) >> 4 & ONES;
    nibbles + u64::from(b'0') * ONES + letters * u64::from(b'a' - b'9' - 1)
}

#[inline]
fn take_hex(text: &[u8]) -> Option<(u64, &[u8])> {
    let [b'0', b'x' | b'X', digits @ ..] = text else { return None };
    let (mut value, mut len) = (0u64, 0);
    while let Some(digit) = digits.get(len).and_then(|&byte| char::from(byte).to_digit(16)) {
        value = value << 4 | u64::from(digit);
        len += 1;
    }
    (1..=16).contains(&len).then(|| (value, &digits[len..]))
}

impl fmt::Display for Fid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{:#x}:{:#x}:{:#x}]", self.seq, self.oid, self.ver)
    }
}

impl fmt::Debug for Fid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fast_text_equals_the_standard_library_and_parses_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut word = || rng.u32(..).unbounded_shr(rng.u32(..40));
            let fid =
                Fid { seq: u64::from(word()) << 32 | u64::from(word()), oid: word(), ver: word() };
            let mut room = [0; Fid::TEXT_ROOM];
            let len = fid.write(&mut room);
            let text = &room[..len];
            assert_eq!(text, fid.to_string().as_bytes());
            assert_eq!(Fid::parse(text), Some(fid));
        }
    }

    #[test]
    fn parsing_takes_what_people_type_and_no_more() {
        let fid = Some(Fid { seq: 0x2_0000_0401, oid: 0xAB, ver: 0 });
        assert_eq!(Fid::parse(b" 0x200000401:0xAB:0x0\r"), fid);
        for bad in ["", "[0x1:0x2:0x0", "[0x1:0x2]", "0x1:0x100000000:0x0", "0x:0x1:0x0", "1:2:0"] {
            assert_eq!(Fid::parse(bad.as_bytes()), None, "{bad}");
        }
    }
}
