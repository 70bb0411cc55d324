//! Tests an inode's own fields before its attributes are parsed, or their block read.
//!
//! The filters run again on the rows that remain, so this only pays while it drops most inodes.
//! It rests whenever it does not.

use arrow_buffer::BooleanBuffer;
use metafusion_ldiskfs::{FileType, Inode};

use super::Scan;
use super::rows::Rows;
use crate::records::{InodeRow, Needs, Records};
use crate::{Predicate, Table};

/// How many chunks pass untested after one that the screen did not thin out.
const REST_CHUNKS: u32 = 64;

#[derive(Default)]
pub struct Screen {
    records: Records,
    /// For each inode, its position in `records`, or `None` if it passes untested.
    tested: Vec<Option<usize>>,
    resting: u32,
}

impl Screen {
    /// For each of `inodes`, whether it may give a row. `None` means that all may.
    pub fn test<'a, P: Predicate>(
        &mut self,
        scan: &Scan<P>,
        mdt: u16,
        inodes: impl Iterator<Item = (u32, &'a [u8])>,
    ) -> Option<BooleanBuffer> {
        if self.resting > 0 {
            self.resting -= 1;
            return None;
        }
        self.resting = REST_CHUNKS;
        let is_own = |at: usize| {
            let needs = scan.slots[at].column.needs;
            needs.are_own_fields() && !(needs.any(Needs::GLIMPSE) && scan.mdts.osts.is_some())
        };
        let mut filters = scan.relation.required_filters(false);
        filters.retain(|(offset, filter)| filter.columns().iter().all(|at| is_own(offset + at)));
        if filters.is_empty() || !scan.relation.keep().files {
            return None;
        }
        // Paths need every directory, and a striped one has other attributes than its inode.
        let tables = scan.relation.tables();
        let spares_directories =
            scan.relation.has_paths() || tables.iter().any(|&(table, _)| table == Table::Files);
        self.records.clear();
        self.tested.clear();
        let superblock = scan.mdts.at(mdt).fs.superblock();
        for (number, raw) in inodes {
            let inode = Inode::parse(number, raw).ok().flatten();
            let inode =
                inode.filter(|it| !(spares_directories && it.file_type() == FileType::Directory));
            self.tested.push(inode.map(|_| self.records.inodes.len()));
            if let Some(inode) = inode {
                let row = InodeRow::new(mdt, superblock, &inode);
                self.records.inodes.push_mut(row).stat.set_times(&inode);
            }
        }
        let rows = Rows::of_inodes(self.records.inodes.len(), tables.len());
        let mut passes = BooleanBuffer::new_set(rows.len());
        for (offset, filter) in filters {
            // An error may come from an inode that gives no row. If not, it will come again.
            passes &= &rows.test(filter, &scan.slots[offset..], &scan.mdts, &self.records).ok()?;
        }
        if passes.count_set_bits() <= rows.len() / 2 {
            self.resting = 0;
        }
        Some(BooleanBuffer::collect_bool(self.tested.len(), |at| {
            self.tested[at].is_none_or(|row| passes.value(row))
        }))
    }
}
