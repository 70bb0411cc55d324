//! Writes seeded Lustre MDTs for tests and benchmarks, and checks metafusion's reader against
//! libext2fs.
//!
//! libext2fs lays out the ext4 layer. The Lustre structures are encoded here, apart from the
//! reader's code, so that the two do not share a mistake.

mod check;
mod ext2;
mod lustre;
mod objects;
mod population;
mod target;
mod tree;
mod truth;

use std::path::PathBuf;

pub use check::check;
pub use population::Shape;
pub use tree::{Recipe, generate};

/// The result of writing or checking an image.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an image could not be written, or failed its check.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("libext2fs: {action}: {cause}")]
    Ext2 { action: &'static str, cause: String },
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("the reader failed: {0}")]
    Reader(#[from] metafusion_ldiskfs::Error),
    #[error("inode {inode}: libext2fs has {expected}, but the reader has {actual}")]
    Differs { inode: u32, expected: String, actual: String },
}
