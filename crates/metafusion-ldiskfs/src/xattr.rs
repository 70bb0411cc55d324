//! Extended attributes, in the inode, in a block, or with their value in another inode.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

use crate::{Corrupt, Filesystem, Inode, Result};

const MAGIC: [u8; 4] = 0xEA02_0000_u32.to_le_bytes();
const BLOCK_HEADER_LEN: usize = 32;
/// Linux allows 64 KiB. Older ldiskfs allowed this much.
const MAX_VALUE_LEN: usize = 1 << 20;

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
#[derive(Clone, Copy, Debug)]
pub struct Xattr<'a> {
    /// The code of the name's prefix, such as [`Xattr::TRUSTED`].
    pub namespace: u8,
    /// The name without its prefix.
    pub name: &'a [u8],
    /// The value, or where it is.
    pub value: XattrValue<'a>,
}

impl Xattr<'_> {
    /// The prefix `user.`.
    pub const USER: u8 = 1;
    /// The prefix `trusted.`.
    pub const TRUSTED: u8 = 4;
}

/// Where the value of an attribute is.
#[derive(Clone, Copy, Debug)]
pub enum XattrValue<'a> {
    /// Beside its name.
    Here(&'a [u8]),
    /// In an inode of its own.
    InInode {
        /// That inode's number.
        number: u32,
        /// The length of the value.
        len: u32,
    },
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
    #[inline]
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

    #[inline]
    fn parse_next(&mut self) -> Option<Xattr<'a>> {
        let (header, rest) = Header::ref_from_prefix(std::mem::take(&mut self.entries)).ok()?;
        let name_len = usize::from(header.name_len);
        let (name, rest) = rest.split_at_checked(name_len.next_multiple_of(4))?;
        let len = header.value_len.get();
        let value = match header.value_inode.get() {
            0 if len == 0 => XattrValue::Here(&[]),
            0 => {
                let start = usize::from(header.value_offset.get());
                XattrValue::Here(self.values.get(start..start + len as usize)?)
            }
            number => XattrValue::InInode { number, len },
        };
        self.entries = rest;
        Some(Xattr { namespace: header.namespace, name: &name[..name_len], value })
    }
}

impl<'a> Iterator for Xattrs<'a> {
    type Item = Result<Xattr<'a>, Corrupt>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.entries.first_chunk()? == &[0; 4] {
            return None;
        }
        Some(self.parse_next().ok_or(Corrupt("an extended attribute lies outside its space")))
    }
}

impl Filesystem {
    /// The bytes of a value. `scratch` receives one that is in an inode of its own.
    #[inline]
    pub fn xattr_bytes<'a>(
        &self,
        value: XattrValue<'a>,
        scratch: &'a mut Vec<u8>,
    ) -> Result<&'a [u8]> {
        match value {
            XattrValue::Here(bytes) => Ok(bytes),
            XattrValue::InInode { number, len } => {
                self.read_value_inode(number, len as usize, scratch)?;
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
