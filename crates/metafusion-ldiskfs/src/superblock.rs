use crate::disk::Disk;
use crate::features::{self, INCOMPAT_64BIT, INCOMPAT_DIRDATA, INCOMPAT_RECOVER};
use crate::{Corrupt, Error, Result};

const OFFSET: usize = 1024;
const LEN: usize = 1024;
const MAGIC: u16 = 0xEF53;

/// The geometry and identity of a file system, checked for consistency.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Superblock {
    /// Bytes in a block.
    pub block_size: usize,
    /// Bytes in an inode.
    pub inode_size: usize,
    /// Blocks in the file system.
    pub block_count: u64,
    /// Inodes in the file system, used or not.
    pub inode_count: u32,
    /// Inodes in use. On a mounted device this is only a rough figure.
    pub used_inodes: u32,
    /// Block groups in the file system.
    pub group_count: u32,
    /// Inodes in each group.
    pub inodes_per_group: u32,
    /// The volume label.
    pub label: String,
    /// The identity that the file system was given when it was formatted.
    pub uuid: [u8; 16],
    pub(crate) blocks_per_group: u32,
    pub(crate) first_data_block: u32,
    pub(crate) descriptor_size: usize,
    pub(crate) first_meta_group: u32,
    pub(crate) backup_groups: [u32; 2],
    pub(crate) compat: u32,
    pub(crate) incompat: u32,
    pub(crate) ro_compat: u32,
    pub(crate) journal_inode: u32,
    /// When it was formatted, in seconds since 1970.
    pub(crate) made_at: u32,
    pub(crate) checksum_seed: u32,
    pub(crate) hash_seed: [u32; 4],
    pub(crate) hashes_unsigned: bool,
    first_inode: u32,
    /// The quota files and the orphan file, which may have ordinary numbers.
    private_inodes: [u32; 4],
}

impl Superblock {
    pub(crate) fn read(disk: &Disk) -> Result<Self> {
        if disk.size() < (OFFSET + LEN) as u64 {
            return Err(Error::NotExt4);
        }
        let start = disk.read_new(0, disk.size().min(4096) as usize)?;
        let raw = &start[OFFSET..OFFSET + LEN];
        if raw[0x38..0x3A] != MAGIC.to_le_bytes() {
            return Err(if is_zfs(disk)? { Error::Zfs } else { Error::NotExt4 });
        }
        let superblock = Self::parse(raw)?;
        let expected = superblock.block_count.saturating_mul(superblock.block_size as u64);
        if disk.size() < expected {
            return Err(Error::Truncated { actual: disk.size(), expected });
        }
        Ok(superblock)
    }

    fn parse(raw: &[u8]) -> Result<Self> {
        let half = |at: usize| u16::from_le_bytes([raw[at], raw[at + 1]]);
        let word = |at: usize| u32::from(half(at)) | u32::from(half(at + 2)) << 16;
        let incompat = word(0x60);
        features::check(incompat)?;
        let wide = incompat & INCOMPAT_64BIT != 0;
        let label = raw[0x78..0x88].split(|&byte| byte == 0).next().unwrap_or_default();
        let superblock = Self {
            block_size: 1024 << word(0x18).min(7),
            inode_size: if word(0x4C) == 0 { 128 } else { half(0x58).into() },
            block_count: u64::from(word(0x4)) | if wide { u64::from(word(0x150)) << 32 } else { 0 },
            inode_count: word(0x0),
            used_inodes: word(0x0).saturating_sub(word(0x10)),
            group_count: word(0x0).checked_div(word(0x28)).unwrap_or(0),
            inodes_per_group: word(0x28),
            label: String::from_utf8_lossy(label).into_owned(),
            blocks_per_group: word(0x20),
            first_data_block: word(0x14),
            descriptor_size: if wide { half(0xFE).into() } else { 32 },
            first_meta_group: word(0x104),
            backup_groups: [word(0x24C), word(0x250)],
            compat: word(0x5C),
            incompat,
            ro_compat: word(0x64),
            uuid: std::array::from_fn(|i| raw[0x68 + i]),
            journal_inode: word(0xE0),
            made_at: word(0x108),
            checksum_seed: word(0x270),
            hash_seed: std::array::from_fn(|i| word(0xEC + 4 * i)),
            hashes_unsigned: word(0x160) & 2 != 0,
            first_inode: word(0x54).max(11),
            private_inodes: [word(0x240), word(0x244), word(0x26C), word(0x280)],
        };
        superblock.check().map_err(Error::CorruptSuperblock)?;
        Ok(superblock)
    }

    fn check(&self) -> Result<(), Corrupt> {
        let require = |holds: bool, fault| if holds { Ok(()) } else { Err(Corrupt(fault)) };
        let fits = |size: usize, least| {
            size.is_power_of_two() && (least..=self.block_size).contains(&size)
        };
        require(self.block_size <= 65536, "impossible block size")?;
        require(fits(self.inode_size, 128), "impossible inode size")?;
        require(fits(self.descriptor_size, 32), "impossible descriptor size")?;
        require(
            (1..=8 * self.block_size).contains(&(self.inodes_per_group as usize)),
            "impossible number of inodes in a group",
        )?;
        require(self.blocks_per_group >= 256, "impossible number of blocks in a group")?;
        let blocks = self.block_count.saturating_sub(self.first_data_block.into());
        require(
            self.group_count > 0
                && self.inode_count.is_multiple_of(self.inodes_per_group)
                && blocks.div_ceil(self.blocks_per_group.into()) == u64::from(self.group_count),
            "its counts of blocks, inodes and groups disagree",
        )
    }

    /// Whether the journal holds changes that are not yet in place, as on a mounted device.
    pub fn needs_recovery(&self) -> bool {
        self.incompat & INCOMPAT_RECOVER != 0
    }

    /// The project of an inode, if it has room for one. Without the feature, the kernel gives 0.
    #[inline(always)]
    pub fn project_of(&self, inode: &crate::Inode) -> Option<u32> {
        inode
            .projid()
            .map(|it| if self.ro_compat & features::RO_COMPAT_PROJECT != 0 { it } else { 0 })
    }

    /// Whether directory entries can carry FIDs.
    #[inline]
    pub fn has_dirdata(&self) -> bool {
        self.incompat & INCOMPAT_DIRDATA != 0
    }

    /// Whether ext4 keeps this inode for itself, as it does the journal and the quota files.
    #[inline]
    pub fn is_private(&self, inode: u32) -> bool {
        (inode < self.first_inode && inode != crate::ROOT_INODE)
            || self.private_inodes.contains(&inode)
    }

    /// The group of an inode and its index there, if there is such an inode.
    #[inline]
    pub(crate) fn place(&self, inode: u32) -> Option<(u32, u32)> {
        let index = inode.checked_sub(1).filter(|&index| index < self.inode_count)?;
        Some((index / self.inodes_per_group, index % self.inodes_per_group))
    }

    /// Refuses `len` blocks from `first` unless they lie within the file system.
    #[inline]
    pub(crate) fn check_blocks(&self, first: u64, len: u64) -> Result<(), Corrupt> {
        match first != 0 && first.saturating_add(len) <= self.block_count {
            true => Ok(()),
            false => Err(Corrupt("a block number is outside the file system")),
        }
    }
}

/// A ZFS label has a list of properties at 16 KiB, and a ring of uberblocks at 128 KiB.
fn is_zfs(disk: &Disk) -> Result<bool> {
    const UBERBLOCK_MAGIC: u64 = 0x00BA_B10C;
    let label = disk.read_new(0, disk.size().min(256 << 10) as usize)?;
    let from = |kib: usize| label.get(kib << 10..).unwrap_or_default();
    let has_uberblock = from(128).chunks(1024).any(|slot| {
        slot.starts_with(&UBERBLOCK_MAGIC.to_le_bytes())
            || slot.starts_with(&UBERBLOCK_MAGIC.to_be_bytes())
    });
    Ok(has_uberblock || from(16).windows(9).take(4096).any(|text| text == b"pool_guid"))
}
