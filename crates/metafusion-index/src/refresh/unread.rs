//! What a scan could not read, and so cannot show to be gone.

use std::collections::HashSet;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use metafusion::{Part, Report};

use crate::compare::{align, keys, retain};
use crate::storage::Storage;
use crate::{Result, Version};

/// Paths, each with all below it. The root is the empty text.
pub struct Unread(HashSet<String>);

impl Unread {
    pub async fn find(storage: &Storage, base: &Version, report: &Report) -> Result<Self> {
        let (mut paths, mut inodes) = (HashSet::new(), HashSet::new());
        for unreadable in &report.unreadable {
            paths.extend(unreadable.part.directory().map(String::from));
            if let Part::Inode(number) = unreadable.part {
                inodes.insert(i64::from(number));
            }
        }
        let has_inodes = !inodes.is_empty() && base.layout.schema()?.index_of("ino").is_ok();
        // Nothing says where these were.
        if report.skipped_records > 0 || report.unreadable_count > report.unreadable.len() as u64 {
            paths.insert(String::new());
        } else if has_inodes {
            // Another MDT's inode of the same number is spared too, as devices change their names.
            for leaf in storage.leaves(&base.root, |_| true).await? {
                let rows =
                    storage.columns(&leaf.body, |name| ["path", "ino"].contains(&name)).await?;
                let named = keys(&rows)
                    .iter()
                    .flatten()
                    .zip(rows.column(1).as_primitive::<Int64Type>().values());
                paths.extend(
                    named
                        .filter(|it| inodes.contains(it.1))
                        .map(|it| it.0.trim_end_matches('/').into()),
                );
            }
        }
        Ok(Self(paths))
    }

    pub fn covers(&self, path: &str) -> bool {
        let mut ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
        !self.0.is_empty() && ends.any(|end| self.0.contains(&path[..end]))
    }

    /// Whether a row is only a name, whose inode could not be read.
    pub fn is_bare_name(&self, rows: &RecordBatch, at: usize) -> bool {
        self.covers(keys(rows).value(at))
            && ["uid", "size", "mtime"].iter().all(|name| rows[name].is_null(at))
    }

    /// Takes out of a difference the old rows that were not read again, and their bare names.
    pub fn spare(&self, [old, new]: &[RecordBatch; 2]) -> Result<[RecordBatch; 2]> {
        let (mut goes, mut comes) = (Vec::new(), Vec::new());
        for [olds, news] in align([old, new]) {
            let is_spared = !olds.is_empty()
                && self.covers(keys(old).value(olds.start))
                && news.clone().all(|at| self.is_bare_name(new, at));
            goes.extend(olds.map(|_| !is_spared));
            comes.extend(news.map(|_| !is_spared));
        }
        Ok([retain(old, |at| goes[at])?, retain(new, |at| comes[at])?])
    }
}
