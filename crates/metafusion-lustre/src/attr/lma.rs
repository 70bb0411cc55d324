//! `trusted.lma`: an inode's FID, and flags that say what the inode is.

use metafusion_ldiskfs::Corrupt;

use crate::Fid;

pub const AGENT: u32 = 0x2;
pub const REMOTE_PARENT: u32 = 0x4;
pub const ORPHAN: u32 = 0x10;
pub const ENCRYPTED: u32 = 0x20;
const KNOWN_FLAGS: u32 = 0x3F;

#[derive(Clone, Copy, Default)]
pub struct Lma {
    pub incompat: u32,
    pub fid: Fid,
}

impl Lma {
    /// Lustre 2.1 and 2.3 wrote more fields after the FID.
    #[inline(always)]
    pub fn parse(value: &[u8]) -> Result<Self, Corrupt> {
        let Some(&[_, _, _, _, a, b, c, d, ref fid @ ..]) = value.first_chunk::<24>() else {
            return Err(Corrupt("its FID attribute (trusted.lma) is too short"));
        };
        let incompat = u32::from_le_bytes([a, b, c, d]);
        if incompat & !KNOWN_FLAGS != 0 {
            return Err(Corrupt(
                "its FID attribute (trusted.lma) has an unknown incompatible flag",
            ));
        }
        Ok(Self { incompat, fid: Fid::from_le(fid) })
    }
}
