use std::ops::Deref;
use std::sync::OnceLock;

use hashbrown::HashSet;

use super::Volume;
use super::fld::SequenceRange;
use super::landmarks::Landmarks;
use crate::Result;

/// One open metadata target, and what has been read of its indexes.
pub(crate) struct Mdt {
    volume: Volume,
    pub(super) landmarks: OnceLock<Landmarks>,
    pub(super) internal: OnceLock<HashSet<u32>>,
    pub(super) stores_every_fid: OnceLock<bool>,
    pub(super) ranges: OnceLock<Vec<SequenceRange>>,
}

impl From<Volume> for Mdt {
    fn from(volume: Volume) -> Self {
        let (landmarks, internal, stores_every_fid, ranges) = Default::default();
        Self { volume, landmarks, internal, stores_every_fid, ranges }
    }
}

impl Deref for Mdt {
    type Target = Volume;

    #[inline(always)]
    fn deref(&self) -> &Volume {
        &self.volume
    }
}

/// Fills `cell` on first use. Two threads may both do the work; one result is kept.
#[inline(always)]
pub(super) fn get_or_load<T>(cell: &OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    #[cold]
    fn fill<T>(cell: &OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
        load().map(|value| cell.get_or_init(|| value))
    }
    match cell.get() {
        Some(value) => Ok(value),
        None => fill(cell, load),
    }
}
