//! One record of a changelog, and its form on disk.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::Fid;
use crate::attr::until_nul;

/// The names of the types, by number.
const TYPES: [&str; 25] = [
    "MARK", "CREAT", "MKDIR", "HLINK", "SLINK", "MKNOD", "UNLNK", "RMDIR", "RENME", "RNMTO",
    "OPEN", "CLOSE", "LYOUT", "TRUNC", "SATTR", "XATTR", "HSM", "MTIME", "CTIME", "ATIME", "MIGRT",
    "FLRW", "RESYNC", "GXATR", "NOPEN",
];
pub const MARK: u32 = 0;
pub const UNLINK: u32 = 6;
pub const RMDIR: u32 = 7;
pub const RENAME: u32 = 8;
/// The second half of a rename, before Lustre 2.3.
pub const RENAME_TARGET: u32 = 9;
pub const OPEN: u32 = 10;
pub const LAYOUT: u32 = 12;
pub const ATIME: u32 = 19;
pub const MIGRATE: u32 = 20;
pub const GETXATTR: u32 = 23;
pub const DENIED_OPEN: u32 = 24;

const OWN_FLAGS: u16 = 0xFFF;
const HAS_RENAME: u16 = 0x2000;
const HAS_JOB: u16 = 0x4000;
const HAS_EXTRAS: u16 = 0x8000;
const EXTRA_OWNER: u64 = 0x1;
const EXTRA_NID: u64 = 0x2;
const EXTRA_OPEN: u64 = 0x4;
const EXTRA_XATTR: u64 = 0x8;
const EXTRA_LARGE_NID: u64 = 0x10;

pub fn type_name(kind: u32) -> &'static str {
    TYPES.get(kind as usize).copied().unwrap_or("UNKNOWN")
}

/// A FID of zeros and an empty text stand for what a record lacks.
#[derive(Debug, Default)]
pub struct Record {
    pub index: u64,
    pub kind: u32,
    /// Nanoseconds since 1970.
    pub time: i64,
    pub flags: u16,
    pub target: Fid,
    pub parent: Fid,
    pub name: Vec<u8>,
    pub source: Fid,
    pub source_parent: Fid,
    pub source_name: Vec<u8>,
    pub job: Vec<u8>,
    /// The uid and the gid.
    pub owner: Option<[u64; 2]>,
    pub nid: Vec<u8>,
    pub open_mode: Option<[u8; 3]>,
    pub xattr: Vec<u8>,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take<const N: usize>(&mut self) -> Option<&'a [u8; N]> {
        self.0.split_off(..N)?.first_chunk()
    }

    fn long(&mut self) -> Option<u64> {
        self.take().copied().map(u64::from_le_bytes)
    }

    fn fid(&mut self) -> Option<Fid> {
        self.take().map(Fid::from_le)
    }
}

impl Record {
    /// `None` if it is malformed.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut fields = Fields(body);
        let name_len = usize::from(u16::from_le_bytes(*fields.take()?));
        let (flags, kind) =
            (u16::from_le_bytes(*fields.take()?), u32::from_le_bytes(*fields.take()?));
        let (index, _previous, time) = (fields.long()?, fields.long()?, fields.long()?);
        let seconds = (time >> 30).cast_signed();
        let mut record = Self {
            index,
            kind,
            time: seconds
                .checked_mul(1_000_000_000)?
                .checked_add((time & ((1 << 30) - 1)).cast_signed())?,
            flags: flags & OWN_FLAGS,
            target: fields.fid()?,
            parent: fields.fid()?,
            ..Self::default()
        };
        if flags & HAS_RENAME != 0 {
            (record.source, record.source_parent) = (fields.fid()?, fields.fid()?);
        }
        if flags & HAS_JOB != 0 {
            record.job = until_nul(fields.take::<32>()?).into();
        }
        let extras = if flags & HAS_EXTRAS != 0 { fields.long()? } else { 0 };
        if extras & EXTRA_OWNER != 0 {
            record.owner = Some([fields.long()?, fields.long()?]);
        }
        if extras & EXTRA_NID != 0 {
            // The structure's 20 bytes are padded.
            record.nid = nid_text(fields.take::<24>()?, extras & EXTRA_LARGE_NID != 0).into();
        }
        if extras & EXTRA_OPEN != 0 {
            record.open_mode = open_mode(u32::from_le_bytes(*fields.take()?));
        }
        if extras & EXTRA_XATTR != 0 {
            record.xattr = until_nul(fields.take::<256>()?).into();
        }
        let mut names = fields.0.get(..name_len)?.split(|&byte| byte == 0);
        record.name = names.next()?.into();
        record.source_name = names.next().unwrap_or_default().into();
        // An unknown extra would have moved the names.
        (extras < 2 * EXTRA_LARGE_NID).then_some(record)
    }
}

fn open_mode(flags: u32) -> Option<[u8; 3]> {
    const READS: u32 = 0o1;
    const WRITES: u32 = 0o3002;
    const EXECUTES: u32 = 0o4;
    match (flags & EXECUTES != 0, flags & READS != 0, flags & WRITES != 0) {
        (true, ..) => Some(*b"--x"),
        (_, false, false) => None,
        (_, reads, writes) => Some([b"-r"[usize::from(reads)], b"-w"[usize::from(writes)], b'-']),
    }
}

/// A client's address, such as `10.0.0.7@o2ib1`.
fn nid_text(bytes: &[u8; 24], is_large: bool) -> String {
    let (network, number, address) = match *bytes {
        [_, kind, a, b, c, d, e, f, ..] if is_large => (kind.into(), [a, b], [c, d, e, f]),
        [f, e, d, c, b, a, kind, high, ..] => {
            (u16::from_le_bytes([kind, high]), [a, b], [c, d, e, f])
        }
    };
    let (number, plain) = (u16::from_be_bytes(number), u32::from_be_bytes(address));
    let ip = match bytes[4..].first_chunk::<16>() {
        Some(&long) if is_large && bytes[0] == 12 => Ipv6Addr::from(long).to_string(),
        _ => Ipv4Addr::from(address).to_string(),
    };
    let (host, name) = match network {
        2 => (ip, "tcp"),
        5 => (ip, "o2ib"),
        9 => (plain.to_string(), "lo"),
        13 => (plain.to_string(), "gni"),
        14 => (ip, "gip"),
        15 => (plain.to_string(), "ptlf"),
        16 => (plain.to_string(), "kfi"),
        18 => (ip, "efa"),
        19 => (plain.to_string(), "bxi3f"),
        _ => return format!("{plain:x}@<{network}:{number}>"),
    };
    if number == 0 { format!("{host}@{name}") } else { format!("{host}@{name}{number}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_in_both_forms() {
        let padded = |start: &[u8]| std::array::from_fn(|at| start.get(at).copied().unwrap_or(0));
        assert_eq!(
            nid_text(&padded(&0x0005_0001_0A00_0007_u64.to_le_bytes()), false),
            "10.0.0.7@o2ib1"
        );
        assert_eq!(nid_text(&padded(&[0, 18, 0, 0, 10, 0, 0, 9]), true), "10.0.0.9@efa");
        assert_eq!(nid_text(&padded(&[0, 19, 0, 2, 0, 0, 1, 0]), true), "256@bxi3f2");
        assert_eq!(nid_text(&padded(&[0, 2, 0, 0, 192, 168, 1, 2]), true), "192.168.1.2@tcp");
        assert_eq!(
            nid_text(&padded(&[12, 2, 0, 3, 0x20, 0x01, 0x0D, 0xB8]), true),
            "2001:db8::@tcp3"
        );
    }
}
