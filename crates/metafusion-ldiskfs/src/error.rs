use std::io;

/// The result of reading a device.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A structure on disk that does not add up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Corrupt(pub &'static str);

/// Why a device could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device could not be opened.
    #[error("cannot open: {0}")]
    Open(io::Error),
    /// The path names a directory, a pipe or the like.
    #[error("not a block device or an image file")]
    NotADevice,
    /// A read failed.
    #[error("cannot read at byte {offset}: {cause}")]
    Read {
        /// Where the read began.
        offset: u64,
        /// What the operating system said.
        cause: io::Error,
    },
    /// There is no ext4 superblock.
    #[error("not an ldiskfs file system: it has no ext4 superblock")]
    NotExt4,
    /// The device belongs to a ZFS pool.
    #[error("a ZFS target; only ldiskfs targets can be read")]
    Zfs,
    /// The device is shorter than its file system.
    #[error("cut off: it is truncated to {actual} bytes of {expected}")]
    Truncated {
        /// The length of the device.
        actual: u64,
        /// The length that the superblock needs.
        expected: u64,
    },
    /// The file system uses features that this reader lacks.
    #[error("unsupported ext4 feature: {0}")]
    Unsupported(String),
    /// The superblock does not add up.
    #[error("damaged superblock: {0}")]
    CorruptSuperblock(Corrupt),
    /// A group's descriptor does not add up.
    #[error("damaged descriptor of block group {group}: {cause}")]
    CorruptGroup {
        /// The group's number.
        group: u32,
        /// What is wrong with it.
        cause: Corrupt,
    },
    /// The journal does not add up.
    #[error("damaged journal: {0}")]
    CorruptJournal(Corrupt),
    /// The journal holds changes, and cannot be replayed.
    #[error(
        "its journal holds changes, but {0}; use --ignore-journal to read the device without them"
    )]
    UnreadableJournal(&'static str),
    /// One inode, or something that it owns, does not add up. Other inodes can still be read.
    #[error(transparent)]
    Corrupt(#[from] Corrupt),
    /// [`Filesystem::cancel`](crate::Filesystem::cancel) was called.
    #[error("cancelled")]
    Cancelled,
}
