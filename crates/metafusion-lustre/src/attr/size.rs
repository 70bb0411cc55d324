//! What an MDT knows of a file's size: `trusted.som`, `trusted.hsm` and the rules between them.

use metafusion_ldiskfs::Corrupt;
use metafusion_schema::SizeSource;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

use super::layout::DataPlace;

const STRICT: u16 = 1;
const STALE: u16 = 2;
const LAZY: u16 = 4;

/// Size on MDT.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Som {
    pub flags: U16,
    _padding: [u8; 6],
    pub size: U64,
    pub blocks: U64,
}

impl Som {
    #[inline(always)]
    pub fn parse(value: &[u8]) -> Result<&Self, Corrupt> {
        let too_short = |_| Corrupt("its size attribute (trusted.som) is too short");
        Ok(Self::ref_from_prefix(value).map_err(too_short)?.0)
    }
}

/// The state of a file in the archive.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Hsm {
    _compat: U32,
    pub flags: U32,
    pub archive_id: U64,
}

impl Hsm {
    /// The names that `lfs hsm_state` gives to the flags, from the lowest bit up.
    pub const FLAG_NAMES: [&str; 7] = [
        "exists",
        "dirty",
        "released",
        "archived",
        "never_release",
        "never_archive",
        "lost_from_hsm",
    ];

    pub fn parse(value: &[u8]) -> Result<Self, Corrupt> {
        let too_short = |_| Corrupt("its archive attribute (trusted.hsm) is too short");
        Ok(Self::read_from_prefix(value).map_err(too_short)?.0)
    }
}

/// A size and a block count, each valid only as far as `source` says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    bytes: u64,
    blocks: u64,
    pub source: SizeSource,
}

impl Size {
    #[inline(always)]
    pub fn exact(bytes: u64, blocks: u64) -> Self {
        Self { bytes, blocks, source: SizeSource::Exact }
    }

    /// The size of a regular file, given that of its inode on the MDT.
    #[inline(always)]
    pub fn of_file(inode: impl Fn() -> Self, data: DataPlace, som: Option<&Som>) -> Self {
        match (data, som) {
            (DataPlace::Nowhere, _) => Self::exact(inode().bytes, 0),
            // Lustre shows one block so that tar does not take the file for one big hole.
            (DataPlace::Archive, _) => Self::exact(inode().bytes, inode().bytes.min(1)),
            (DataPlace::Mdt, _) => inode(),
            (DataPlace::Osts, None) => Self::default(),
            (DataPlace::Osts, Some(som)) => {
                let source = match som.flags.get() {
                    flags if flags & STALE != 0 => SizeSource::Stale,
                    flags if flags & STRICT != 0 => SizeSource::Exact,
                    flags if flags & LAZY != 0 => SizeSource::Lazy,
                    _ => SizeSource::Unknown,
                };
                Self { bytes: som.size.get(), blocks: som.blocks.get(), source }
            }
        }
    }

    #[inline(always)]
    pub fn bytes(&self) -> Option<u64> {
        matches!(self.source, SizeSource::Exact | SizeSource::Lazy).then_some(self.bytes)
    }

    /// A lazy block count is recorded before the data is flushed, and is mostly wrong.
    #[inline(always)]
    pub fn blocks(&self) -> Option<u64> {
        (self.source == SizeSource::Exact).then_some(self.blocks)
    }

    /// No file can be 2^63 bytes long.
    #[inline(always)]
    pub fn checked(self) -> Result<Self, Corrupt> {
        match i64::try_from(self.bytes().unwrap_or(0) | self.blocks().unwrap_or(0)) {
            Ok(_) => Ok(self),
            Err(_) => Err(Corrupt("its size is impossible")),
        }
    }
}
