//! Block group descriptors.

use crc::{Algorithm, CRC_16_MODBUS, CRC_32_ISCSI, Crc};

use crate::features::{
    COMPAT_SPARSE_SUPER2, INCOMPAT_CSUM_SEED, INCOMPAT_META_BG, RO_COMPAT_METADATA_CSUM,
    RO_COMPAT_SPARSE_SUPER, RO_COMPAT_UNINIT_BG,
};
use crate::{Corrupt, Superblock};

const INODE_UNINIT: u16 = 1;
const CHECKSUM_OFFSET: usize = 0x1E;

static CRC16: Crc<u16> = Crc::<u16>::new(&CRC_16_MODBUS);
/// ext4 leaves out the final inversion of CRC-32C.
pub(crate) static CRC32C: Crc<u32> = Crc::<u32>::new(&Algorithm { xorout: 0, ..CRC_32_ISCSI });

/// Where a group keeps its inodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// The block of the inode bitmap.
    pub bitmap_block: u64,
    /// The first block of the inode table.
    pub table_block: u64,
    /// How many inodes at the start of the table have ever been used. The rest may be garbage.
    pub initialised: u32,
    /// How many inodes are in use.
    pub used: u32,
}

impl Group {
    pub(crate) fn parse(raw: &[u8], number: u32, superblock: &Superblock) -> Result<Self, Corrupt> {
        // The high halves are absent from a 32-byte descriptor.
        let half = |at: usize| raw.get(at..at + 2).map_or(0, |b| u16::from_le_bytes([b[0], b[1]]));
        let word = |at: usize| u64::from(half(at)) | u64::from(half(at + 2)) << 16;
        let mut group = Self {
            bitmap_block: word(0x4) | word(0x24) << 32,
            table_block: word(0x8) | word(0x28) << 32,
            initialised: superblock.inodes_per_group,
            used: superblock
                .inodes_per_group
                .saturating_sub(u32::from(half(0xE)) | u32::from(half(0x2E)) << 16),
        };
        if let Some(expected) = checksum(raw, number, superblock) {
            // A mounted file system changes the fields first and the checksum after.
            if expected != half(CHECKSUM_OFFSET) && !superblock.needs_recovery() {
                return Err(Corrupt("wrong checksum"));
            }
            let unused = u32::from(half(0x1C)) | u32::from(half(0x32)) << 16;
            group.initialised = match half(0x12) & INODE_UNINIT {
                0 => group
                    .initialised
                    .checked_sub(unused)
                    .ok_or(Corrupt("too many unused inodes"))?,
                _ => 0,
            };
        }
        let table_bytes = u64::from(superblock.inodes_per_group) * superblock.inode_size as u64;
        superblock.check_blocks(group.bitmap_block, 1)?;
        superblock
            .check_blocks(group.table_block, table_bytes.div_ceil(superblock.block_size as u64))?;
        Ok(group)
    }
}

/// The descriptor's checksum. Without one, its flags and unused count mean nothing either.
fn checksum(raw: &[u8], number: u32, superblock: &Superblock) -> Option<u16> {
    let (number, before, after) =
        (number.to_le_bytes(), &raw[..CHECKSUM_OFFSET], &raw[CHECKSUM_OFFSET + 2..]);
    if superblock.ro_compat & RO_COMPAT_METADATA_CSUM != 0 {
        let seed = match superblock.incompat & INCOMPAT_CSUM_SEED {
            0 => CRC32C.checksum(&superblock.uuid),
            _ => superblock.checksum_seed,
        };
        let mut digest = CRC32C.digest_with_initial(seed.reverse_bits());
        [&number, before, &[0, 0], after].iter().for_each(|part| digest.update(part));
        Some(digest.finalize() as u16)
    } else if superblock.ro_compat & RO_COMPAT_UNINIT_BG != 0 {
        let mut digest = CRC16.digest();
        [&superblock.uuid[..], &number, before, after].iter().for_each(|part| digest.update(part));
        Some(digest.finalize())
    } else {
        None
    }
}

/// The block that holds a group's descriptor, and its offset there.
pub(crate) fn descriptor_position(number: u32, superblock: &Superblock) -> (u64, usize) {
    let per_block = (superblock.block_size / superblock.descriptor_size) as u32;
    let (index, slot) = (number / per_block, number % per_block);
    let scattered =
        superblock.incompat & INCOMPAT_META_BG != 0 && index >= superblock.first_meta_group;
    let block = if scattered && index > 0 {
        let home = index * per_block;
        u64::from(superblock.first_data_block)
            + u64::from(home) * u64::from(superblock.blocks_per_group)
            + u64::from(has_superblock_copy(home, superblock))
    } else {
        let after_superblock = if superblock.block_size == 1024 { 2 } else { 1 };
        after_superblock + u64::from(index)
    };
    (block, slot as usize * superblock.descriptor_size)
}

fn has_superblock_copy(group: u32, superblock: &Superblock) -> bool {
    if superblock.compat & COMPAT_SPARSE_SUPER2 != 0 {
        return superblock.backup_groups.contains(&group);
    }
    superblock.ro_compat & RO_COMPAT_SPARSE_SUPER == 0
        || [3u32, 5, 7].iter().any(|&base| base.pow(group.ilog(base)) == group)
}

#[inline]
pub(crate) fn is_set(bitmap: &[u8], index: u32) -> bool {
    bitmap[index as usize / 8] >> (index % 8) & 1 != 0
}
