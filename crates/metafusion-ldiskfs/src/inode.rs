use zerocopy::little_endian::{I32, U16, U32};
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

use crate::Corrupt;

const BASE_LEN: usize = size_of::<Base>();

const HUGE_FILE_FLAG: u32 = 0x4_0000;
const EA_INODE_FLAG: u32 = 0x20_0000;

/// The part that every inode has.
#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Base {
    mode: U16,
    uid: U16,
    size: U32,
    atime: I32,
    ctime: I32,
    mtime: I32,
    _dtime: U32,
    gid: U16,
    nlink: U16,
    blocks: U32,
    flags: U32,
    _version: U32,
    block_map: [u8; 60],
    generation: U32,
    xattr_block: U32,
    size_high: U32,
    _fragment: U32,
    blocks_high: U16,
    xattr_block_high: U16,
    uid_high: U16,
    gid_high: U16,
    _checksum: U32,
}

/// What kind of object an inode is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum FileType {
    File,
    Directory,
    Symlink,
    Fifo,
    Socket,
    BlockDevice,
    CharDevice,
}

impl FileType {
    #[inline(always)]
    fn from_mode(mode: u16) -> Option<Self> {
        use FileType::{BlockDevice, CharDevice, Directory, Fifo, File, Socket, Symlink};
        Some(match mode >> 12 {
            0o01 => Fifo,
            0o02 => CharDevice,
            0o04 => Directory,
            0o06 => BlockDevice,
            0o10 => File,
            0o12 => Symlink,
            0o14 => Socket,
            _ => return None,
        })
    }
}

/// An inode in use, borrowed from its table. Times are whole seconds since 1970.
#[derive(Clone, Copy)]
pub struct Inode<'a> {
    number: u32,
    file_type: FileType,
    base: &'a Base,
    raw: &'a [u8],
    /// Where the fields end and the extended attributes begin.
    fields_end: usize,
}

impl<'a> Inode<'a> {
    /// Parses a slot that the bitmap marks as used. Gives `None` for a deleted inode.
    #[inline(always)]
    pub fn parse(number: u32, raw: &'a [u8]) -> Result<Option<Self>, Corrupt> {
        let (base, extra) = Base::ref_from_prefix(raw).map_err(|_| Corrupt("it is cut short"))?;
        let file_type =
            FileType::from_mode(base.mode.get()).ok_or(Corrupt("its mode has no file type"))?;
        if base.nlink == 0 {
            return Ok(None);
        }
        let extra_len = extra.first_chunk().map_or(0, |&len| usize::from(u16::from_le_bytes(len)));
        if extra_len > extra.len() || !extra_len.is_multiple_of(4) {
            return Err(Corrupt("the size of its extra fields is impossible"));
        }
        Ok(Some(Self { number, file_type, base, raw, fields_end: BASE_LEN + extra_len }))
    }

    /// A copy that outlives the table.
    pub fn to_owned(self) -> OwnedInode {
        OwnedInode { number: self.number, raw: self.raw.into() }
    }

    /// The inode's bytes on disk.
    #[inline(always)]
    pub fn bytes(&self) -> &'a [u8] {
        self.raw
    }

    /// The inode number.
    #[inline(always)]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The kind of object.
    #[inline(always)]
    pub fn file_type(&self) -> FileType {
        self.file_type
    }

    /// The type and permission bits.
    #[inline(always)]
    pub fn mode(&self) -> u16 {
        self.base.mode.get()
    }

    /// The number of hard links. On a directory, 1 means too many to count.
    #[inline(always)]
    pub fn nlink(&self) -> u16 {
        self.base.nlink.get()
    }

    /// The owner.
    #[inline(always)]
    pub fn uid(&self) -> u32 {
        u32::from(self.base.uid.get()) | u32::from(self.base.uid_high.get()) << 16
    }

    /// The group.
    #[inline(always)]
    pub fn gid(&self) -> u32 {
        u32::from(self.base.gid.get()) | u32::from(self.base.gid_high.get()) << 16
    }

    /// The project, if the inode has room for one.
    #[inline(always)]
    pub fn projid(&self) -> Option<u32> {
        self.extra_field(156)
    }

    /// The length in bytes.
    #[inline(always)]
    pub fn size(&self) -> u64 {
        u64::from(self.base.size.get()) | u64::from(self.base.size_high.get()) << 32
    }

    /// The space allocated on this device, in units of 512 bytes.
    #[inline(always)]
    pub fn sectors(&self, block_size: usize) -> u64 {
        let count =
            u64::from(self.base.blocks.get()) | u64::from(self.base.blocks_high.get()) << 32;
        if self.flags() & HUGE_FILE_FLAG == 0 { count } else { count * (block_size as u64 / 512) }
    }

    /// The flags that `lsattr` shows.
    #[inline(always)]
    pub fn flags(&self) -> u32 {
        self.base.flags.get()
    }

    /// The number that tells this use of the inode from earlier ones.
    #[inline(always)]
    pub fn generation(&self) -> u32 {
        self.base.generation.get()
    }

    /// When it was last read.
    #[inline(always)]
    pub fn atime(&self) -> i64 {
        self.time(self.base.atime.get(), 140)
    }

    /// When it was last written.
    #[inline(always)]
    pub fn mtime(&self) -> i64 {
        self.time(self.base.mtime.get(), 136)
    }

    /// When it last changed.
    #[inline(always)]
    pub fn ctime(&self) -> i64 {
        self.time(self.base.ctime.get(), 132)
    }

    /// When it was made, if the inode has room for that.
    pub fn birth_time(&self) -> Option<i64> {
        self.extra_field(144).map(|seconds| self.time(seconds.cast_signed(), 148))
    }

    /// The major and minor number of a device node, as Linux decodes them.
    pub fn device_number(&self) -> Option<(u32, u32)> {
        let words = self.base.block_map.as_chunks().0;
        let (old, new) = (u32::from_le_bytes(words[0]), u32::from_le_bytes(words[1]));
        matches!(self.file_type, FileType::BlockDevice | FileType::CharDevice).then_some(
            match old {
                0 => (new >> 8 & 0xFFF, new & 0xFF | new >> 12 & 0xF_FF00),
                _ => (old >> 8 & 0xFF, old & 0xFF),
            },
        )
    }

    /// Whether this inode only holds the value of another's extended attribute.
    #[inline(always)]
    pub fn is_xattr_value(&self) -> bool {
        self.flags() & EA_INODE_FLAG != 0
    }

    /// The block with the attributes that did not fit in the inode.
    #[inline(always)]
    pub fn xattr_block(&self) -> Option<u64> {
        let high = u64::from(self.base.xattr_block_high.get());
        Some(u64::from(self.base.xattr_block.get()) | high << 32).filter(|&block| block != 0)
    }

    pub(crate) fn block_map(&self) -> &'a [u8; 60] {
        &self.base.block_map
    }

    #[inline(always)]
    pub(crate) fn xattr_space(&self) -> &'a [u8] {
        if self.fields_end == BASE_LEN { &[] } else { &self.raw[self.fields_end..] }
    }

    #[inline(always)]
    fn extra_field(&self, offset: usize) -> Option<u32> {
        self.raw[..self.fields_end].get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
    }

    /// Two bits of an extra field extend the signed seconds to the year 2446.
    #[inline(always)]
    fn time(&self, seconds: i32, extra_offset: usize) -> i64 {
        i64::from(seconds) + (i64::from(self.extra_field(extra_offset).unwrap_or(0) & 3) << 32)
    }
}

/// An [`Inode`] that owns its bytes.
#[derive(Clone, Debug)]
pub struct OwnedInode {
    number: u32,
    raw: Box<[u8]>,
}

impl OwnedInode {
    /// The inode's fields.
    pub fn view(&self) -> Inode<'_> {
        let parsed = Inode::parse(self.number, &self.raw).ok().flatten();
        parsed.expect("the same bytes parsed when they were copied")
    }
}
