//! Extended attributes, in the inode, in a block, or with their value in another inode.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

use crate::{Corrupt, Filesystem, Inode, Result};

const MAGIC: [u8; 4] = 0xEA02_0000_u32.to_le_bytes();
const BLOCK_HEADER_LEN: usize = 32;
/// Linux allows 64 KiB. Older ldiskfs allowed this much.
const MAX_VALUE_LEN: usize = 1 << 20;
const OUTSIDE: Corrupt = Corrupt("an extended attribute lies outside its space");

#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    name_len: u8,
    namespace: u8,
    value_offset: U16,
    value_inode: U32,
    value_len: U32,
    _hash: U32,
}

/// One extended attribute.
#[derive(Clone, Copy)]
pub struct Xattr<'a> {
    /// The name, with the padding after it.
    padded_name: &'a [u8],
    /// The value, which is checked only when it is read.
    pub value: XattrValue<'a>,
}

impl<'a> Xattr<'a> {
    /// The prefix `user.`.
    pub const USER: u8 = 1;
    /// The prefix `trusted.`.
    pub const TRUSTED: u8 = 4;

    /// The code of the name's prefix, such as [`Xattr::TRUSTED`].
    #[inline(always)]
    pub fn namespace(&self) -> u8 {
        self.value.header.namespace
    }

    /// The name without its prefix.
    pub fn name(&self) -> &'a [u8] {
        &self.padded_name[..self.value.header.name_len.into()]
    }

    /// What the whole name starts with. An ACL has no more of a name than this.
    pub fn prefix(&self) -> &'static str {
        match self.namespace() {
            0 => "",
            Self::USER => "user.",
            2 => "system.posix_acl_access",
            3 => "system.posix_acl_default",
            Self::TRUSTED => "trusted.",
            5 => "lustre.",
            6 => "security.",
            7 => "system.",
            8 => "system.richacl",
            9 => "encryption.",
            _ => "unknown.",
        }
    }

    /// Whether the value is the contents of another inode.
    pub fn has_own_inode(&self) -> bool {
        self.value.header.value_inode != 0
    }

    /// A number that is quick to match with [`Self::key_of`]. It is 0 for a longer name.
    #[inline(always)]
    pub fn key(&self) -> u64 {
        let Ok(name) = self.padded_name.try_into() else { return 0 };
        let Header { name_len, namespace, .. } = *self.value.header;
        // The padding after a name of three bytes need not be zero.
        let name = u32::from_le_bytes(name) & if name_len == 4 { u32::MAX } else { 0xFF_FFFF };
        u64::from(name) << 16 | u64::from(u16::from_le_bytes([name_len, namespace]))
    }

    /// The [`Self::key`] of a name of three or four bytes.
    pub const fn key_of(namespace: u8, name: &[u8]) -> u64 {
        let last = if name.len() == 4 { name[3] } else { 0 };
        u64::from_le_bytes([name.len() as u8, namespace, name[0], name[1], name[2], last, 0, 0])
    }
}

/// Where the value of an attribute is. [`Filesystem::xattr_bytes`] reads it.
#[derive(Clone, Copy)]
pub struct XattrValue<'a> {
    header: &'a Header,
    /// What its offset counts from.
    values: &'a [u8],
}

/// The attributes of one inode or block. It ends after an error.
#[derive(Default)]
pub struct Xattrs<'a> {
    entries: &'a [u8],
    /// What the offsets of values count from.
    values: &'a [u8],
}

impl<'a> Xattrs<'a> {
    /// The attributes held in the inode itself.
    #[inline(always)]
    pub fn in_inode(inode: &Inode<'a>) -> Result<Self, Corrupt> {
        match inode.xattr_space().split_first_chunk() {
            Some((&MAGIC, entries)) => Ok(Self { entries, values: entries }),
            None | Some((&[0, 0, 0, 0], _)) => Ok(Self::default()),
            Some(_) => Err(Corrupt("its extended attributes have a wrong magic number")),
        }
    }

    /// The attributes held in the block that [`Inode::xattr_block`] names.
    pub fn in_block(block: &'a [u8]) -> Result<Self, Corrupt> {
        match block.get(BLOCK_HEADER_LEN..) {
            Some(entries) if block.starts_with(&MAGIC) => Ok(Self { entries, values: block }),
            _ => Err(Corrupt("its block of extended attributes has a wrong magic number")),
        }
    }

    #[inline(always)]
    fn parse_next(&mut self) -> Option<Xattr<'a>> {
        let (header, rest) = Header::ref_from_prefix(std::mem::take(&mut self.entries)).ok()?;
        let padded_name;
        (padded_name, self.entries) =
            rest.split_at_checked((usize::from(header.name_len) + 3) & !3)?;
        Some(Xattr { padded_name, value: XattrValue { header, values: self.values } })
    }
}

impl<'a> Iterator for Xattrs<'a> {
    type Item = Result<Xattr<'a>, Corrupt>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.entries.first_chunk()? == &[0; 4] {
            return None;
        }
        Some(self.parse_next().ok_or(OUTSIDE))
    }
}

impl Filesystem {
    /// The bytes of a value. `scratch` receives one that is in an inode of its own.
    #[inline(always)]
    pub fn xattr_bytes<'a>(
        &self,
        value: XattrValue<'a>,
        scratch: &'a mut Vec<u8>,
    ) -> Result<&'a [u8]> {
        let XattrValue { header, values } = value;
        let (start, len) =
            (usize::from(header.value_offset.get()), header.value_len.get() as usize);
        match header.value_inode.get() {
            0 => Ok(values.get(start..start + len).or((len == 0).then_some(&[])).ok_or(OUTSIDE)?),
            number => {
                self.read_value_inode(number, len, scratch)?;
                Ok(scratch)
            }
        }
    }

    #[cold]
    fn read_value_inode(&self, number: u32, len: usize, value: &mut Vec<u8>) -> Result<()> {
        let holder = self.inode(number)?;
        let holder = holder.as_ref().map(|holder| holder.view());
        let holder = holder
            .filter(|it| it.is_xattr_value() && it.size() == len as u64 && len <= MAX_VALUE_LEN)
            .ok_or(Corrupt("the inode with the value of an extended attribute is missing"))?;
        self.read_start(&holder, len, value)
    }
}
