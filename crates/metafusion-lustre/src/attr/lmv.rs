//! `trusted.lmv`: marks a striped directory and each of its shards.

use metafusion_ldiskfs::Corrupt;

use crate::Fid;

const MASTER_MAGIC: u32 = 0x0CD2_0CD0;
const SHARD_MAGIC: u32 = 0x0CD4_0CD0;
const FOREIGN_MAGIC: u32 = 0x0CD5_0CD0;
const MALFORMED: Corrupt = Corrupt("its directory layout (trusted.lmv) is malformed");

#[derive(Clone, Copy, Debug, Default)]
pub struct Lmv {
    pub is_shard: bool,
    pub stripe_count: u32,
    /// The MDT's index on a master, and the stripe's on a shard.
    pub index: u32,
    pub hash_type: u32,
    pub layout_version: u32,
}

impl Lmv {
    /// Gives `None` for a foreign directory, which has no shards.
    pub fn parse(value: &[u8]) -> Result<Option<Self>, Corrupt> {
        let word = |at: usize| {
            value.as_chunks().0.get(at).copied().map(u32::from_le_bytes).ok_or(MALFORMED)
        };
        let is_shard = match word(0)? {
            MASTER_MAGIC => false,
            SHARD_MAGIC => true,
            FOREIGN_MAGIC => return Ok(None),
            _ => return Err(MALFORMED),
        };
        Ok(Some(Self {
            is_shard,
            stripe_count: word(1)?,
            index: word(2)?,
            hash_type: word(3)?,
            layout_version: word(4)?,
        }))
    }
}

/// Reads the name of a shard in its master directory: `[0x200000400:0x7:0x0]:3`.
pub fn parse_shard_name(name: &[u8]) -> Option<(Fid, u32)> {
    let (fid, index) = str::from_utf8(name).ok()?.rsplit_once(':')?;
    Some((Fid::parse(fid.as_bytes())?, index.parse().ok()?))
}
