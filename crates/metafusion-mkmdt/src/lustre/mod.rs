//! Encoders of what Lustre stores.

pub mod directory;
pub mod iam;
pub mod layout;
pub mod llog;

use std::fmt;

use crate::ext2::Xattr;

pub const AGENT: u32 = 0x2;
pub const REMOTE_PARENT: u32 = 0x4;
pub const STRIPED: u32 = 0x8;
pub const ORPHAN: u32 = 0x10;

const MAX_LINK_BYTES: usize = 4096;

/// A sequence and an object number.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fid(pub u64, pub u32);

impl Fid {
    pub const ROOT: Self = Self(0x2_0000_0007, 1);

    pub fn little_endian(self) -> Vec<u8> {
        [&self.0.to_le_bytes()[..], &self.1.to_le_bytes(), &[0; 4]].concat()
    }

    pub fn big_endian(self) -> [u8; 16] {
        (u128::from(self.0) << 64 | u128::from(self.1) << 32).to_be_bytes()
    }
}

impl fmt::Display for Fid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{:#x}:{:#x}:0x0]", self.0, self.1)
    }
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn lma(fid: Fid, incompat: u32) -> Xattr {
    (c"trusted.lma", [words(&[0, incompat]), fid.little_endian()].concat())
}

/// Names that do not fit are dropped, and the overflow is marked, as Lustre does.
pub fn link(names: &[(Fid, Vec<u8>)]) -> Xattr {
    let (mut entries, mut count) = (Vec::new(), 0);
    for (parent, name) in names {
        if 24 + entries.len() + 18 + name.len() <= MAX_LINK_BYTES {
            entries.extend((18 + name.len() as u16).to_be_bytes());
            entries.extend(parent.big_endian());
            entries.extend(name);
            count += 1;
        }
    }
    let overflow_time = if count < names.len() { crate::population::NOW as u32 } else { 0 };
    let header =
        words(&[0x11EA_F1DF, count as u32, 24 + entries.len() as u32, 0, overflow_time, 0]);
    (c"trusted.link", [header, entries].concat())
}

/// `index` is the MDT's for a master, and the stripe's for a shard.
pub fn lmv(is_shard: bool, stripe_count: usize, index: usize) -> Xattr {
    const FNV_1A_64: u32 = 2;
    let magic = if is_shard { 0x0CD4_0CD0 } else { 0x0CD2_0CD0 };
    (
        c"trusted.lmv",
        [words(&[magic, stripe_count as u32, index as u32, FNV_1A_64, 1]), vec![0; 36]].concat(),
    )
}

/// The shard that holds a name.
pub fn stripe_of(name: &[u8], stripe_count: usize) -> usize {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    (name.iter().fold(0xCBF2_9CE4_8422_2325, step) % stripe_count as u64) as usize
}

pub fn som(flags: u64, size: u64, blocks: u64) -> Xattr {
    (c"trusted.som", [flags, size, blocks].iter().flat_map(|it| it.to_le_bytes()).collect())
}

/// Exists, released and archived, in archive 1.
pub fn hsm_released() -> Xattr {
    (c"trusted.hsm", words(&[0, 0xD, 1, 0, 1, 0]))
}
