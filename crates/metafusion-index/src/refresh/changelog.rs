//! Makes a version from the changelogs of MDTs.
//!
//! New rows and the paths that may be gone are sorted together, so that each leaf is rewritten once.
//! A path that may be gone is a row with no `fid`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use chrono::Utc;
use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, StringArray, new_null_array};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use metafusion::Table;
use metafusion::extension::{nullable, received, sort_by_first_column, spawn};
use metafusion_lustre::{Change, Followed, Gap, Mark};

use super::edit::Edits;
use super::scan::Scanner;
use crate::compare::{Rows, keys, retain, whole_groups};
use crate::storage::{Storage, Uploads};
use crate::tree::Node;
use crate::version::Layout;
use crate::{Error, Operation, Result, Source, Store, Version};

/// A record costs about as much as scanning this many rows, where the changes are scattered.
const ROWS_PER_RECORD: u64 = 8;
/// So few records are never worth a scan.
const FEW_RECORDS: u64 = 10_000;

/// Why a scan is needed after all.
pub type Rescan = String;

impl Store {
    /// Applies the records after the marks of `base`. If there are none, it gives `base`.
    pub(super) async fn follow_changelog(
        &self,
        base: &Version,
        scanner: &Scanner,
    ) -> Result<Result<Version, Rescan>> {
        let (time, schema) = (Utc::now(), Table::Files.schema());
        let Some(changelogs) = scanner.changelogs().await? else {
            return Err(Error::refused(format!(
                "a changelog is followed only with --mdt or --workers, and the source is {}",
                scanner.source
            )));
        };
        if Layout::columns_of(&schema) != base.layout.columns
            || !has_same_osts(&scanner.source, &base.source)
        {
            return Ok(Err("the last scan was not of these devices, or had other columns".into()));
        }
        let (outlet, changes) = tokio::sync::mpsc::channel(4);
        let most_records = FEW_RECORDS.max(base.rows() / ROWS_PER_RECORD);
        let reading = spawn(changelogs.changes_since(base.marks.clone(), most_records, outlet));
        let (storage, root, loose) = (self.storage.clone(), base.root.clone(), nullable(&schema));
        let rows = received(changes).flat_map({
            let loose = Arc::clone(&loose);
            move |change| rows_of(change, &storage, &root, &loose)
        });
        let sorted = sort_by_first_column(
            vec![rows.err_into::<DataFusionError>()],
            &loose,
            &self.ctx.task_ctx(),
        )
        .await?;
        let Followed { records, marks } = match reading.await?? {
            // Workers report damage to their OSTs only here.
            Ok(_) if scanner.report().unreadable_count > 0 => {
                return Ok(Err(Gap::Unreadable.to_string()));
            }
            Ok(Followed { records: 0, .. }) => return Ok(Ok(base.clone())),
            Ok(read) => read,
            Err(gap) => return Ok(Err(gap.to_string())),
        };
        let uploads = Uploads::new(self.storage.clone(), []);
        let write = async {
            let mut editor = self.editor(&uploads, base).await?;
            let mut rows = whole_groups(sorted.err_into()).fuse().boxed();
            while let Some(edits) = next_edits(&mut rows, &schema, editor.round_rows).await? {
                editor.apply(edits).await?;
            }
            let (root, changes) = editor.finish().await?;
            let version = Version {
                source: scanner.source.clone(),
                rows_scanned: records,
                notices: scanner.report().notices,
                marks: marks.into_iter().map(|mark| no_earlier(mark, &base.marks)).collect(),
                ..base.next(Operation::Changelog, time, root)
            };
            Ok((version, changes))
        };
        self.conclude(Some(base), &uploads, write.await).await.map(Ok)
    }
}

/// The marks tell whether the MDTs are the same.
fn has_same_osts(source: &Source, older: &Source) -> bool {
    let names = |osts: &[PathBuf]| {
        osts.iter().map(|it| it.file_name().map(ToOwned::to_owned)).collect::<BTreeSet<_>>()
    };
    match (source, older) {
        (Source::Mdt { osts, .. }, Source::Mdt { osts: old, .. }) => names(osts) == names(old),
        _ => source == older,
    }
}

/// The records up to an old mark may have been cleared.
fn no_earlier(mut mark: Mark, old: &[Mark]) -> Mark {
    let old = old.iter().filter(|it| it.target == mark.target);
    mark.index = old.fold(mark.index, |index, it| index.max(it.index));
    mark
}

fn rows_of(change: Change, storage: &Storage, root: &Node, schema: &SchemaRef) -> Rows {
    let (storage, root, schema) = (storage.clone(), root.clone(), Arc::clone(schema));
    let once = |columns| futures::stream::iter([Ok(columns)]).boxed();
    let columns: BoxStream<Result<Vec<ArrayRef>>> = match change {
        Change::Rows(rows) => once(rows.columns().to_vec()),
        Change::Gone(paths) => once(vec![Arc::new(StringArray::from(paths))]),
        Change::GoneBelow(prefixes) => {
            futures::stream::once(paths_below(storage, root, prefixes.into())).try_flatten().boxed()
        }
    };
    let widen = move |columns: Result<Vec<ArrayRef>>| {
        let mut columns = columns?;
        let (len, missing) = (columns[0].len(), &schema.fields()[columns.len()..]);
        columns.extend(missing.iter().map(|field| new_null_array(field.data_type(), len)));
        Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
    };
    columns.map(widen).boxed()
}

/// The stored paths that start with one of `prefixes`, of which none starts another.
async fn paths_below(
    storage: Storage,
    root: Node,
    prefixes: Arc<[String]>,
) -> Result<BoxStream<'static, Result<Vec<ArrayRef>>>> {
    fn last_up_to<'a>(prefixes: &'a [String], path: &str) -> Option<&'a str> {
        Some(prefixes[..prefixes.partition_point(|it| it.as_str() <= path)].last()?)
    }
    let may_hold = |node: &Node| {
        last_up_to(&prefixes, node.paths()[1]).is_some_and(|it| node.may_start_with(it))
    };
    let leaves = futures::stream::iter(storage.leaves(&root, may_hold).await?);
    let read = move |leaf: Node| {
        let (storage, prefixes) = (storage.clone(), Arc::clone(&prefixes));
        async move {
            let paths = storage.columns(&leaf.body, |name| name == "path").await?;
            let is_below =
                |path| last_up_to(&prefixes, path).is_some_and(|it| path.starts_with(it));
            Ok(retain(&paths, |at| is_below(keys(&paths).value(at)))?.columns().to_vec())
        }
    };
    Ok(leaves.then(read).boxed())
}

async fn next_edits(rows: &mut Rows, schema: &SchemaRef, most: usize) -> Result<Option<Edits>> {
    let (mut paths, mut coming) = (Vec::new(), Vec::new());
    while paths.len() < most
        && let Some(batch) = rows.try_next().await?
    {
        paths.extend(keys(&batch).iter().flatten().map(String::from));
        let mut last = None;
        let is_new = |at| {
            let path = keys(&batch).value(at);
            batch["fid"].is_valid(at) && last.replace(path) != Some(path)
        };
        let (_, columns, _) = retain(&batch, is_new)?.into_parts();
        coming.push(RecordBatch::try_new(Arc::clone(schema), columns)?);
    }
    let rows = concat_batches(schema, &coming)?;
    Ok((!paths.is_empty()).then(|| Edits::new(paths, rows)))
}
