//! Exports of file systems, and mounted ones, as Arrow batches of the `files` schema.
//!
//! A [`Source`] describes where the rows are. Each query [starts](Source::start) it afresh, and
//! runs a [`Reader`] on each of its threads. The readers share one queue of work, and hold none of
//! it between batches, so that one whose consumer is slow never holds up the others.

#![forbid(unsafe_code)]

mod error;
mod globs;
mod gufi;
mod listing;
mod queue;
mod scope;
mod text;
mod tree;
mod walk;

use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
pub use error::{BadRecord, Error, Result};
pub use globs::Globs;
pub use gufi::Gufi;
pub use listing::{Layout, Listing, PRESETS};
use metafusion_schema::{Cancel, Monitor, Projection};
pub use scope::Scope;
pub use text::{LocalStorage, Storage};
pub use walk::Walk;

/// The name of a source's own column that, with `fid`, tells one inode from all others.
pub const DEVICE_COLUMN: &str = "device";

/// Where rows of the `files` schema come from. It displays as its kind and location.
pub trait Source: fmt::Display + Send + Sync + 'static {
    /// The names of the source's own columns, which are text.
    fn own_columns(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether its rows can have a value in a shared column, other than those of the path.
    fn knows(&self, column: metafusion_schema::FileColumn) -> bool;

    /// Whether a [`Scope`] saves it work.
    fn can_prune(&self) -> bool;

    /// Checks that the source is there, and prepares to read it.
    fn start(&self, request: Request) -> Result<Arc<dyn Reading>>;
}

/// What one query wants.
#[derive(Clone, Debug)]
pub struct Request {
    /// The columns.
    pub projection: Projection,
    /// The paths. Rows outside it may be given too.
    pub scope: Scope,
    /// Which part of a listing or a GUFI index to give, if several readers divide it.
    pub share: Option<Share>,
    /// About how many rows a batch should have.
    pub batch_rows: usize,
    /// Who is told of progress, and of what could not be read.
    pub monitor: Monitor,
}

/// One of several parts, which together have each row once.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// From 0.
    pub position: usize,
    /// How many there are.
    pub count: std::num::NonZeroUsize,
}

impl Share {
    /// Whether the piece of work with a number is in this part.
    pub fn has(self, number: usize) -> bool {
        number % self.count == self.position
    }
}

/// One pass over a source.
pub trait Reading: Cancel {
    /// A reader for one more thread.
    fn reader(self: Arc<Self>) -> Box<dyn Reader>;
}

/// One thread's share of a [`Reading`].
pub trait Reader: Send {
    /// Does a short stretch of work, which blocks. The batch may be empty. `None` is the end.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>>;
}

/// Whether a name, `lstat` and `readlink` can give a column. They are all that a walk or GUFI has.
fn is_from_stat(column: metafusion_schema::FileColumn) -> bool {
    use metafusion_schema::FileColumn::{Fileset, GroupName, Projid, UserName};
    !matches!(column, Projid | UserName | GroupName | Fileset)
}
