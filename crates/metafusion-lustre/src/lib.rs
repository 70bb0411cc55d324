//! Lustre targets as Arrow batches.
//!
//! [`Mdts`] is a set of open metadata targets, with or without OSTs. A [`Scan`] reads them in four steps:
//!
//! 1. An [`Access`] says which inodes to read: all, or those that some FIDs or paths lead to.
//! 2. One decoder turns each inode into records, parsing only what the wanted columns need.
//! 3. A [`Relation`] filters the records and joins those of the same inode.
//! 4. The wanted columns of each [`Table`] are built for the rows that remain.
//!
//! Names come from link attributes, and from directory entries where those fall short. An inode
//! that cannot be read is passed over and told to the [`Monitor`].

#![forbid(unsafe_code)]

mod attr;
mod changelog;
mod decoder;
mod error;
mod fid;
mod load;
mod memory;
mod namespace;
mod ost;
mod peers;
mod records;
mod scan;
mod tables;
mod tally;
mod target;
mod threads;

pub use changelog::{Change, Changelog, Followed, Gap, Mark};
pub use error::{BoxError, Error, Result};
pub use fid::Fid;
pub use memory::MemoryPool;
pub use metafusion_ldiskfs::{Device, IoMode};
pub use metafusion_schema::{Monitor, Progress, Report};
pub use namespace::{Answer, PathPattern, Question, fid2path, path2fid, paths_type};
pub use ost::{ObjectId, ObjectStat, OstObjects};
pub use peers::{Host, Offer, Peers, Whereabouts};
pub use scan::{Access, Join, JoinKind, NoFilter, Predicate, Relation, Scan, Step, Target, Worker};
pub use tables::{Key, Skip, Table};
pub use tally::{Counter, Tally};
pub use target::{Mdts, Options, SequenceRange};
