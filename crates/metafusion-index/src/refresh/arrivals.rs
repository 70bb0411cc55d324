//! Makes a version from the listing files that have arrived in a folder or a bucket.
//!
//! The commit that has a file's rows also names the file, so none is lost or read twice.

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use chrono::Utc;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::prelude::SessionContext;
use futures::{StreamExt, TryStreamExt};
use metafusion::extension::{Files, LocalFiles, object_store};
use serde::{Deserialize, Serialize};

use super::edit::Editor;
use super::links::Round;
use super::scan::Scanner;
use crate::compare::{keys, retain, rows_before, whole_groups};
use crate::storage::Uploads;
use crate::tree::{self, Node};
use crate::version::Layout;
use crate::{Error, Operation, Result, Source, Store, Version};

/// The name, among a root's attachments, of the list of the files that have been read.
pub const READ: &str = "listings";

/// A file that changes arrives again. They sort in the order of their arrival.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Arrival {
    modified_micros: i64,
    location: String,
    bytes: u64,
}

impl Store {
    /// The files that a listing has now. It is `None` for any other source.
    pub(super) async fn arrivals(&self, source: &Source) -> Result<Option<BTreeSet<Arrival>>> {
        let Source::Listing { location, .. } = source else { return Ok(None) };
        if source.is_standard_input() {
            return Ok(None);
        }
        let failed = |cause: &dyn std::fmt::Display| Error::refused(format!("{location}: {cause}"));
        if location.contains("://") {
            let (store, key) = object_store(location, &self.ctx.runtime_env())?;
            let top = &location[..location.len() - key.len()];
            let prefix = object_store::path::Path::parse(key).map_err(|it| failed(&it))?;
            let objects: Vec<_> =
                store.list(Some(&prefix)).try_collect().await.map_err(|it| failed(&it))?;
            let is_listing = |it: &object_store::ObjectMeta| {
                it.location
                    .prefix_match(&prefix)
                    .is_some_and(|mut it| !it.any(|part| LocalFiles::is_aside(part.as_ref())))
            };
            let arrival = |it: object_store::ObjectMeta| Arrival {
                modified_micros: it.last_modified.timestamp_micros(),
                location: format!("{}/{}", top.trim_end_matches('/'), it.location),
                bytes: it.size,
            };
            return Ok(Some(objects.into_iter().filter(is_listing).map(arrival).collect()));
        }
        let arrival = |location: String| {
            let metadata = std::fs::metadata(&location)?;
            let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
            Ok(Arrival {
                modified_micros: modified.as_micros() as i64,
                location,
                bytes: metadata.len(),
            })
        };
        let found = LocalFiles.list(location).and_then(|it| it.into_iter().map(arrival).collect());
        found.map(Some).map_err(|it: std::io::Error| failed(&it))
    }

    /// Adds the rows of each new file, in place of any with the same paths. If there are no new
    /// files, it gives `base`.
    pub(super) async fn follow_listings(&self, base: &Version, source: &Source) -> Result<Version> {
        let (time, mut present) = (Utc::now(), self.arrivals(source).await?);
        let (Some(present), Source::Listing { layout, skip_bad_records, .. }) =
            (&mut present, source)
        else {
            return Err(Error::refused(format!(
                "new listings arrive only in a folder or bucket of listings, and the source is {source}; MDTs are followed by --changelog"
            )));
        };
        let read: BTreeSet<Arrival> = match base.root.attachments.get(READ) {
            Some(object) => self.storage.read_json(object).await?,
            None => BTreeSet::new(),
        };
        present.retain(|it| read.contains(it) || !it.may_still_grow());
        if present.is_subset(&read) {
            return Ok(base.clone());
        }
        let uploads = Uploads::new(self.storage.clone(), []);
        let write = async {
            let (mut editor, mut rows_scanned) = (self.editor(&uploads, base).await?, 0);
            // One monitor hears of all the files, even if the caller's session has none.
            let ctx = SessionContext::new_with_state(self.ctx.state());
            let monitor = metafusion::monitor(&ctx);
            for Arrival { location, .. } in present.difference(&read) {
                let (location, layout, skip_bad_records) =
                    (location.clone(), layout.clone(), *skip_bad_records);
                let scanner = Scanner::new(
                    &ctx,
                    Source::Listing { location, layout, skip_bad_records },
                    true,
                )?;
                rows_scanned += self.add_listing(&mut editor, &scanner, base).await?;
            }
            let ((mut root, changes), report) = (editor.finish().await?, monitor.report());
            root.attach(READ, to_bytes(present), &uploads).await?;
            let version = Version {
                source: source.clone(),
                rows_scanned,
                unreadable: report.skipped_records,
                gaps: base.gaps.max(report.skipped_records),
                notices: report.notices,
                // The files that are left may hold a path twice, or lack some.
                is_source_reusable: false,
                ..base.next(Operation::Listings, time, root)
            };
            Ok((version, changes))
        };
        self.conclude(Some(base), &uploads, write.await).await
    }

    async fn add_listing(
        &self,
        editor: &mut Editor<'_>,
        scanner: &Scanner,
        base: &Version,
    ) -> Result<u64> {
        let mut scan = scanner.scan(None).await?;
        if Layout::columns_of(&scan.schema) != base.layout.columns {
            return Err(Error::refused("the columns of a store change only in a whole scan"));
        }
        let mut rows = whole_groups(scan.take_rows()).fuse();
        loop {
            let mut batches = Vec::new();
            while batches.iter().map(RecordBatch::num_rows).sum::<usize>() < editor.round_rows
                && let Some(batch) = rows.try_next().await?
            {
                batches.push(batch);
            }
            let new = concat_batches(&scan.schema, &batches)?;
            if new.num_rows() == 0 {
                return Ok(scan.count);
            }
            let first_from = |path: &str| {
                Some(rows_before(&new, path))
                    .filter(|&at| at < new.num_rows())
                    .map(|at| keys(&new).value(at))
            };
            let may_hold =
                |node: &Node| first_from(node.paths()[0]).is_some_and(|it| it <= node.paths()[1]);
            let mut leaves = self
                .storage
                .rows_of(tree::bodies(self.storage.leaves(&editor.root, may_hold).await?));
            let mut replaced = Vec::new();
            while let Some(old) = leaves.try_next().await? {
                replaced.push(retain(&old, |at| {
                    first_from(keys(&old).value(at)) == Some(keys(&old).value(at))
                })?);
            }
            let mut round = Round::new(&scan.schema);
            round.add([concat_batches(&scan.schema, &replaced)?, new.clone()]);
            let edits = round.with_other_names(&self.storage, &editor.root, scanner, base).await?;
            editor.apply(edits).await?;
        }
    }
}

impl Arrival {
    /// Half of a last line could pass for a row. An object appears whole.
    fn may_still_grow(&self) -> bool {
        const QUIET_MICROS: i64 = 2_000_000;
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
        !self.location.contains("://") && (now - self.modified_micros).abs() < QUIET_MICROS
    }
}

pub fn to_bytes(arrivals: &BTreeSet<Arrival>) -> Vec<u8> {
    serde_json::to_vec(arrivals).expect("it is plain data")
}
