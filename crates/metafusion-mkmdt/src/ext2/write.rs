use std::ffi::CStr;
use std::fs::File;
use std::path::Path;
use std::ptr::{from_mut, null_mut};

use super::{Handle, c_path, call, sys};
use crate::{Error, Result};

pub const BLOCK_SIZE: usize = 4096;
/// That of an MDT, which is the largest.
const INODE_SIZE: usize = 1024;
const XATTR_SPACE: usize = INODE_SIZE - size_of::<sys::ext2_inode_large>();
const FIRST_INODE: u32 = 11;
const INCOMPAT_DIRDATA: u32 = 0x1000;
const HASH_SEED: [u32; 4] = [0x6D65_7461, 0x6675_7369, 0x6F6E_2D6D, 0x6B6D_6474];
/// libext2fs puts a longer value in an inode of its own.
const MAX_VALUE_IN_BLOCK: usize = BLOCK_SIZE - 56;

/// An attribute's full name, and its value.
pub type Xattr = (&'static CStr, Vec<u8>);

/// The fields of an inode. Times are seconds since 1970.
#[derive(Clone, Copy, Default)]
pub struct InodeSpec {
    pub mode: u16,
    pub nlink: u16,
    pub uid: u32,
    pub gid: u32,
    pub projid: u32,
    pub flags: u32,
    pub generation: u32,
    pub atime: i64,
    pub mtime: i64,
    pub ctime: i64,
}

pub enum Content<'a> {
    /// This length, with no blocks.
    Hole(u64),
    Bytes(&'a [u8]),
}

#[repr(C)]
struct RawInode {
    fields: sys::ext2_inode_large,
    xattrs: [u8; XATTR_SPACE],
}

/// A new file system with the features of an MDT.
pub struct Image {
    fs: Handle,
    /// For each group, the index of the first inode that has not been handed out.
    cursors: Vec<u32>,
    inodes_per_group: u32,
    inode_size: usize,
}

impl Image {
    pub fn create(path: &Path, label: &str, inodes: u32, inode_size: u16) -> Result<Self> {
        let per_group = (inodes / 4).clamp(256, 32768).next_multiple_of(8);
        let groups = inodes.div_ceil(per_group);
        // As mkfs.lustre does, allow 2,560 bytes for each inode.
        let blocks_per_group = (per_group * 5 / 8 + 128).next_multiple_of(8);
        let blocks = groups * blocks_per_group;
        let sized =
            File::create(path).and_then(|it| it.set_len(u64::from(blocks) * BLOCK_SIZE as u64));
        sized.map_err(|cause| Error::File { path: path.into(), cause })?;
        let mut parameters = sys::ext2_super_block {
            s_rev_level: sys::EXT2_DYNAMIC_REV,
            s_log_block_size: 2,
            s_blocks_count: blocks,
            s_blocks_per_group: blocks_per_group,
            s_inodes_count: groups * per_group,
            s_inode_size: inode_size,
            s_log_groups_per_flex: 4,
            s_feature_compat: sys::EXT2_FEATURE_COMPAT_EXT_ATTR
                | sys::EXT2_FEATURE_COMPAT_DIR_INDEX,
            s_feature_incompat: sys::EXT2_FEATURE_INCOMPAT_FILETYPE
                | sys::EXT3_FEATURE_INCOMPAT_EXTENTS
                | sys::EXT4_FEATURE_INCOMPAT_FLEX_BG
                | sys::EXT4_FEATURE_INCOMPAT_EA_INODE
                | sys::EXT4_FEATURE_INCOMPAT_LARGEDIR,
            s_feature_ro_compat: sys::EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER
                | sys::EXT2_FEATURE_RO_COMPAT_LARGE_FILE
                | sys::EXT4_FEATURE_RO_COMPAT_HUGE_FILE
                | sys::EXT4_FEATURE_RO_COMPAT_GDT_CSUM
                | sys::EXT4_FEATURE_RO_COMPAT_DIR_NLINK
                | sys::EXT4_FEATURE_RO_COMPAT_PROJECT,
            ..Default::default()
        };
        let (name, mut fs) = (c_path(path)?, null_mut());
        let flags = (sys::EXT2_FLAG_RW | sys::EXT2_FLAG_64BITS).cast_signed();
        // SAFETY: the arguments outlive the call. After it, `fs` and its superblock are valid.
        unsafe {
            call!(ext2fs_initialize(
                name.as_ptr(),
                flags,
                &raw mut parameters,
                sys::unix_io_manager,
                &raw mut fs
            ))?;
            let superblock = &mut *(*fs).super_;
            superblock.s_volume_name[..label.len()].copy_from_slice(label.as_bytes());
            superblock.s_uuid = superblock.s_volume_name;
            superblock.s_hash_seed = HASH_SEED;
            superblock.s_def_hash_version = sys::EXT2_HASH_HALF_MD4 as u8;
            superblock.s_flags = sys::EXT2_FLAGS_SIGNED_HASH;
            // A fixed clock makes the same seed give the same bytes.
            (*fs).now = crate::population::NOW;
            superblock.s_mkfs_time = crate::population::NOW as u32;
            superblock.s_lastcheck = superblock.s_mkfs_time;
            let image = Self {
                cursors: vec![0; (*fs).group_desc_count as usize],
                inodes_per_group: superblock.s_inodes_per_group,
                inode_size: inode_size.into(),
                fs: Handle(fs),
            };
            call!(ext2fs_allocate_tables(fs))?;
            for inode in 1..FIRST_INODE {
                sys::ext2fs_inode_alloc_stats2(fs, inode, 1, (inode == sys::EXT2_ROOT_INO).into());
            }
            Ok(image)
        }
    }

    pub fn group_count(&self) -> u32 {
        self.cursors.len() as u32
    }

    /// The next inode of `group`, after leaving `gap` unused. A full group passes it on.
    pub fn allocate(&mut self, group: &mut u32, gap: u32, is_directory: bool) -> Result<u32> {
        self.cursors[*group as usize] += gap;
        for _ in 0..=self.cursors.len() {
            let cursor = &mut self.cursors[*group as usize];
            while *cursor < self.inodes_per_group {
                *cursor += 1;
                let inode = *group * self.inodes_per_group + *cursor;
                // SAFETY: the handle is open, and the inode is within the file system.
                unsafe {
                    if sys::ext2fs_test_generic_bmap((*self.fs.0).inode_map, inode.into()) == 0 {
                        sys::ext2fs_inode_alloc_stats2(self.fs.0, inode, 1, is_directory.into());
                        return Ok(inode);
                    }
                }
            }
            *group = (*group + 1) % self.group_count();
        }
        Err(Error::Ext2 { action: "allocate an inode", cause: "none is left".into() })
    }

    /// Writes an inode and gives its allocated 512-byte blocks. With no links, it is written as
    /// a deleted one: freed, but with its mode and attributes still there.
    pub fn write(
        &mut self,
        inode: u32,
        spec: &InodeSpec,
        content: &Content,
        xattrs: &[Xattr],
    ) -> Result<u64> {
        let mut raw = raw_inode(spec);
        let is_fast_symlink = |bytes: &[u8]| spec.mode >> 12 == 0o12 && bytes.len() < 60;
        let (size, blocks) = match *content {
            Content::Hole(size) => (size, &[][..]),
            Content::Bytes(target) if is_fast_symlink(target) => {
                let mut padded = [0; 60];
                padded[..target.len()].copy_from_slice(target);
                raw.fields.i_block =
                    std::array::from_fn(|at| u32::from_le_bytes(padded.as_chunks().0[at]));
                (target.len() as u64, &[][..])
            }
            Content::Bytes(bytes) => (bytes.len() as u64, bytes),
        };
        (raw.fields.i_size, raw.fields.i_size_high) = (size as u32, (size >> 32) as u32);
        // libext2fs rewrites the inode for each attribute, which is too slow for millions.
        let packed =
            pack_xattrs(xattrs, &mut raw.xattrs[..XATTR_SPACE + self.inode_size - INODE_SIZE])
                .is_some();
        if !packed {
            raw.xattrs.fill(0);
        }
        let (fs, pointer) = (self.fs.0, from_mut(&mut raw).cast());
        // SAFETY: `pointer` is to a whole inode, and the handle is open.
        unsafe {
            call!(ext2fs_write_inode_full(fs, inode, pointer, self.inode_size as i32))?;
            if spec.nlink == 0 {
                sys::ext2fs_inode_alloc_stats2(fs, inode, -1, 0);
            }
        }
        if !blocks.is_empty() {
            self.write_blocks(inode, blocks)?;
        }
        if !packed {
            self.spill_xattrs(inode, xattrs)?;
        }
        if packed && blocks.is_empty() { Ok(0) } else { Ok(self.read(inode)?.i_blocks.into()) }
    }

    fn read(&self, inode: u32) -> Result<sys::ext2_inode> {
        let mut fields = sys::ext2_inode::default();
        // SAFETY: the handle is open, and `fields` is what the call fills.
        unsafe { call!(ext2fs_read_inode(self.fs.0, inode, &raw mut fields))? };
        Ok(fields)
    }

    fn write_blocks(&mut self, inode: u32, bytes: &[u8]) -> Result<()> {
        let (mut file, mut written) = (null_mut(), 0);
        // SAFETY: `file` is used only between its opening and closing, and `bytes` outlives that.
        unsafe {
            call!(ext2fs_file_open(
                self.fs.0,
                inode,
                sys::EXT2_FILE_WRITE.cast_signed(),
                &raw mut file
            ))?;
            let outcome = call!(ext2fs_file_write(
                file,
                bytes.as_ptr().cast(),
                bytes.len() as u32,
                &raw mut written
            ));
            outcome.and(call!(ext2fs_file_close(file)))
        }
    }

    /// Lets libext2fs place attributes in the inode, a block, or inodes of their own.
    fn spill_xattrs(&mut self, inode: u32, xattrs: &[Xattr]) -> Result<()> {
        let (before, mut handle) = (self.read(inode)?.i_blocks, null_mut());
        // SAFETY: `handle` is used only between its opening and closing, and the names and
        // values outlive that.
        unsafe {
            call!(ext2fs_xattrs_open(self.fs.0, inode, &raw mut handle))?;
            let outcome = xattrs.iter().try_for_each(|(name, value)| {
                call!(ext2fs_xattr_set(handle, name.as_ptr(), value.as_ptr().cast(), value.len()))
            });
            outcome.and(call!(ext2fs_xattrs_close(&raw mut handle)))?;
        }
        // The blocks of values in other inodes count too, which older libext2fs forgets.
        let mut fields = self.read(inode)?;
        let large =
            xattrs.iter().map(|(_, value)| value.len()).filter(|&len| len > MAX_VALUE_IN_BLOCK);
        let blocks = large.map(|len| len.div_ceil(BLOCK_SIZE) as u32).sum::<u32>()
            + u32::from(fields.i_file_acl != 0);
        fields.i_blocks = before + blocks * (BLOCK_SIZE / 512) as u32;
        // SAFETY: the handle is open, and `fields` outlives the call.
        unsafe { call!(ext2fs_write_inode(self.fs.0, inode, &raw mut fields)) }
    }

    /// The hash that orders a name in an indexed directory.
    pub fn name_hash(name: &[u8]) -> u32 {
        let (mut hash, mut minor) = (0, 0);
        let (version, len) = (sys::EXT2_HASH_HALF_MD4.cast_signed(), name.len() as i32);
        // SAFETY: the name has that length, and the seed its four words. It fails only for an
        // unknown version.
        unsafe {
            sys::ext2fs_dirhash(
                version,
                name.as_ptr().cast(),
                len,
                HASH_SEED.as_ptr(),
                &raw mut hash,
                &raw mut minor,
            )
        };
        hash
    }

    /// Writes everything out. Stock tools refuse the image once it is marked as `dirdata`.
    pub fn finish(self, dirdata: bool) -> Result<()> {
        // SAFETY: the handle is open, so its superblock is valid.
        unsafe {
            if dirdata {
                (*(*self.fs.0).super_).s_feature_incompat |= INCOMPAT_DIRDATA;
            }
            call!(ext2fs_set_gdt_csum(self.fs.0))?;
            call!(ext2fs_flush2(self.fs.0, sys::EXT2_FLAG_FLUSH_NO_SYNC.cast_signed()))
        }
    }
}

fn raw_inode(spec: &InodeSpec) -> RawInode {
    let epoch = |time: i64| ((time - i64::from(time as i32)) >> 32) as u32;
    let mut fields = sys::ext2_inode_large {
        i_mode: spec.mode,
        i_links_count: spec.nlink,
        i_uid: spec.uid as u16,
        i_gid: spec.gid as u16,
        i_projid: spec.projid,
        i_flags: spec.flags,
        i_generation: spec.generation,
        i_atime: spec.atime as u32,
        i_atime_extra: epoch(spec.atime),
        i_mtime: spec.mtime as u32,
        i_mtime_extra: epoch(spec.mtime),
        i_ctime: spec.ctime as u32,
        i_ctime_extra: epoch(spec.ctime),
        i_crtime: spec.ctime as u32,
        i_dtime: if spec.nlink == 0 { spec.ctime as u32 } else { 0 },
        i_extra_isize: (size_of::<sys::ext2_inode_large>() - 128) as u16,
        ..Default::default()
    };
    fields.osd2.linux2.l_i_uid_high = (spec.uid >> 16) as u16;
    fields.osd2.linux2.l_i_gid_high = (spec.gid >> 16) as u16;
    RawInode { fields, xattrs: [0; XATTR_SPACE] }
}

/// Lays out attributes in an inode: entries from the start, values from the end.
fn pack_xattrs(xattrs: &[Xattr], space: &mut [u8]) -> Option<()> {
    let (magic, space) = space.split_at_mut(4);
    magic.copy_from_slice(&0xEA02_0000_u32.to_le_bytes());
    let (mut entries_end, mut values_start) = (0, space.len());
    for (name, value) in xattrs {
        let name = name.to_bytes();
        let (index, name) = name
            .strip_prefix(b"trusted.")
            .map(|it| (4, it))
            .or(name.strip_prefix(b"user.").map(|it| (1, it)))?;
        let entry_start = entries_end;
        entries_end += 16 + name.len().next_multiple_of(4);
        values_start = values_start
            .checked_sub(value.len().next_multiple_of(4))
            .filter(|&start| start >= entries_end + 4)?;
        let entry = &mut space[entry_start..];
        entry[..2].copy_from_slice(&[name.len() as u8, index]);
        entry[2..4].copy_from_slice(&(values_start as u16).to_le_bytes());
        entry[8..12].copy_from_slice(&(value.len() as u32).to_le_bytes());
        entry[16..][..name.len()].copy_from_slice(name);
        space[values_start..][..value.len()].copy_from_slice(value);
    }
    Some(())
}
