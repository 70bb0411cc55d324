//! The tree that clients see, across MDTs: names, paths and striped directories.

mod atlas;
mod directory_table;
mod entries;
mod fid2path;
mod path2fid;
mod place;
mod recover;
mod relay;
mod remote;
mod select;
mod shards;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

pub(crate) use self::atlas::Atlas;
use self::directory_table::DirectoryTable;
pub(crate) use self::entries::sorted;
pub(crate) use self::fid2path::path_lists;
pub use self::fid2path::{fid2path, paths_type};
pub use self::path2fid::path2fid;
use self::place::Rent;
pub(crate) use self::recover::Recovered;
use self::recover::RecoveryMemo;
pub use self::remote::{Answer, Question};
pub use self::select::PathPattern;
use crate::memory::Claim;
use crate::records::Location;
use crate::{Fid, MemoryPool};

type Census = (Vec<(Fid, Location)>, Claim);

/// What one query has learnt of the tree.
pub(crate) struct Namespace {
    /// It is only a cache: when memory is short, it is swapped for an empty one.
    directories: Mutex<Arc<RwLock<DirectoryTable>>>,
    /// Every directory by FID, made only if the object indexes fail to find one.
    census: Mutex<Option<Census>>,
    rent: Mutex<Rent>,
    recovery: Mutex<RecoveryMemo>,
}

impl Namespace {
    pub fn new(memory: Option<Arc<dyn MemoryPool>>) -> Self {
        Self {
            directories: Mutex::new(Arc::new(RwLock::new(DirectoryTable::new(Claim::new(memory))))),
            census: Mutex::default(),
            rent: Mutex::default(),
            recovery: Mutex::default(),
        }
    }
}
