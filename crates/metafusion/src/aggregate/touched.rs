//! The owners whose rows of the index an edit may change. The others' rows need no second working out.

use std::collections::HashSet;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::error::Result;
use metafusion_schema::FileColumn::{Fileset, Gid, Projid, Uid};

use super::collect::at;
use super::key;

/// Some users, groups, projects and filesets. Directories and tags always count as touched.
#[derive(Default)]
pub struct Touched(HashSet<Vec<u8>>);

impl Touched {
    /// Adds the owners of these `rows` of a table of files.
    pub fn add(&mut self, files: &RecordBatch, rows: impl IntoIterator<Item = usize>) {
        let ids = [Uid, Gid, Projid].map(|it| files[it.name()].as_primitive::<Int64Type>());
        let (filesets, mut last) = (files[Fileset.name()].as_string::<i32>(), None);
        for row in rows {
            let ids = ids.map(|it| at(it, row));
            let fileset = filesets.is_valid(row).then(|| filesets.value(row));
            if last.replace((ids, fileset)) != Some((ids, fileset)) {
                let mut together = Vec::new();
                key::write_owners(ids, fileset, &mut together);
                self.0.extend(key::each_owner(&together));
            }
        }
    }

    pub(super) fn has(&self, key: &[u8]) -> bool {
        key.starts_with(b"/") || key::is_tag(key) || self.0.contains(key)
    }

    /// Those rows of an index that are not touched.
    pub(super) fn others(&self, index: &RecordBatch) -> Result<RecordBatch> {
        let touched: Vec<_> = self.0.iter().map(|it| key::describe(it)).collect();
        let touched: HashSet<_> = touched.iter().map(|(kind, key)| (*kind, &**key)).collect();
        let [kinds, keys] = ["kind", "key"].map(|it| index[it].as_string::<i32>());
        let is_other = |row| {
            let kind = kinds.value(row);
            !["dir", "tag"].contains(&kind) && !touched.contains(&(kind, keys.value(row)))
        };
        Ok(filter_record_batch(index, &BooleanArray::from_iter((0..kinds.len()).map(is_other)))?)
    }
}
