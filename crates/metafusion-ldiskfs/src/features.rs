//! The feature flags of the superblock, and which of them this reader can follow.

use crate::{Error, Result};

pub const COMPAT_SPARSE_SUPER2: u32 = 0x200;

pub const INCOMPAT_FILETYPE: u32 = 0x2;
pub const INCOMPAT_RECOVER: u32 = 0x4;
pub const INCOMPAT_META_BG: u32 = 0x10;
pub const INCOMPAT_64BIT: u32 = 0x80;
pub const INCOMPAT_DIRDATA: u32 = 0x1000;
pub const INCOMPAT_CSUM_SEED: u32 = 0x2000;

pub const RO_COMPAT_SPARSE_SUPER: u32 = 0x1;
pub const RO_COMPAT_UNINIT_BG: u32 = 0x10;
pub const RO_COMPAT_METADATA_CSUM: u32 = 0x400;
pub const RO_COMPAT_PROJECT: u32 = 0x2000;

const INCOMPAT_EXTENTS: u32 = 0x40;
const INCOMPAT_MMP: u32 = 0x100;
const INCOMPAT_FLEX_BG: u32 = 0x200;
const INCOMPAT_EA_INODE: u32 = 0x400;
const INCOMPAT_LARGE_DIR: u32 = 0x4000;
const INCOMPAT_CASEFOLD: u32 = 0x20000;

const READABLE: u32 = INCOMPAT_FILETYPE
    | INCOMPAT_RECOVER
    | INCOMPAT_META_BG
    | INCOMPAT_EXTENTS
    | INCOMPAT_64BIT
    | INCOMPAT_MMP
    | INCOMPAT_FLEX_BG
    | INCOMPAT_EA_INODE
    | INCOMPAT_DIRDATA
    | INCOMPAT_CSUM_SEED
    | INCOMPAT_LARGE_DIR
    | INCOMPAT_CASEFOLD;

/// Refuses, by their mke2fs names, the incompatible features that this reader lacks.
pub fn check(incompat: u32) -> Result<()> {
    let refused: Vec<String> = (0..u32::BITS)
        .map(|bit| incompat & !READABLE & (1 << bit))
        .filter(|&flag| flag != 0)
        .map(|flag| match flag {
            0x1 => "compression".into(),
            0x8 => "journal_dev".into(),
            0x8000 => "inline_data".into(),
            0x10000 => "encrypt".into(),
            _ => format!("unknown incompatible flag {flag:#x}"),
        })
        .collect();
    match refused.is_empty() {
        true => Ok(()),
        false => Err(Error::Unsupported(refused.join(", "))),
    }
}
