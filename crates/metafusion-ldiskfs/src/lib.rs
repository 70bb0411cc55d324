//! A read-only reader for ext4 and for ldiskfs, the variant under Lustre.
//!
//! A [`Filesystem`] gives inodes by number, their extended attributes, and directories. A
//! [`TableReader`] streams whole inode tables. Parsers borrow the bytes that were read, so a scan
//! allocates nothing for each inode.
//!
//! The disk is untrusted: a structure that does not add up gives [`Error::Corrupt`], and no field
//! decides the size of an allocation or the length of a loop unchecked.
//!
//! A `Filesystem` caches what it reads and never looks again. Open one for each query.

#![forbid(unsafe_code)]

mod block_map;
mod buffer;
mod device;
mod directory;
mod disk;
mod error;
mod features;
mod filesystem;
mod group;
mod htree;
mod inode;
mod journal;
mod name_hash;
mod read_queue;
mod superblock;
mod table;
mod xattr;

pub use block_map::Run;
pub use buffer::Buffer;
pub use device::{Device, FileDevice, IoMode};
pub use directory::{Entry, Listing};
pub use error::{Corrupt, Error, Result};
pub use filesystem::{Filesystem, Reuse};
pub use group::Group;
pub use inode::{FileType, Inode, OwnedInode};
pub use superblock::Superblock;
pub use table::{Chunk, TableReader};
pub use xattr::{Xattr, XattrValue, Xattrs};

/// The inode number of the top directory.
pub const ROOT_INODE: u32 = 2;
