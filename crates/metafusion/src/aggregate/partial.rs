//! The index of a span of paths, which merges with those of its neighbours.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BinaryArray, RecordBatch};
use datafusion::arrow::compute::{
    concat_batches, interleave_record_batch, sort_to_indices, take_record_batch,
};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_err;
use datafusion::error::Result;
use futures::future::try_join_all;

use super::cells;
use super::collect::{self, Collector, Family};
use super::key;
use super::rollup::{Rollup, Shape};
use super::touched::Touched;

/// Past this many mixes of user, group and project, a cell for each of those takes less room.
const MAX_OWNER_CELLS: usize = 10_000;

/// Part of an aggregate index, in memory. [`Aggregate::partial`](crate::Aggregate::partial) makes
/// one.
///
/// A directory that lies wholly within a span of paths is finished there. What the span knows of
/// owners and of other directories is its *remainder*, which goes into the partial of a wider span.
pub struct Partial {
    shape: Shape,
    collector: Collector,
    /// The cells of merged remainders. Most have no like, and need never be decoded.
    inherited: Vec<RecordBatch>,
    /// The only owners that are worked out, and the rows of the others.
    reused: Option<(Touched, RecordBatch)>,
}

impl Partial {
    pub(super) fn new(max_depth: usize, shape: Shape) -> Self {
        let collector = Collector::new(max_depth, &shape, None);
        Self { shape, collector, inherited: Vec::new(), reused: None }
    }

    /// The columns of the index.
    pub fn schema(&self) -> SchemaRef {
        self.shape.schema()
    }

    /// The names of the columns that [`Self::add_files`] reads, if they are there.
    pub fn columns_read() -> impl Iterator<Item = &'static str> {
        collect::READ.iter().map(|column| column.name()).chain([collect::TAGS])
    }

    /// Adds rows that have the columns and types of the `files` table.
    pub fn add_files(&mut self, files: &RecordBatch) -> Result<()> {
        self.collector.add(files)
    }

    /// Adds the remainder of a partial with the same settings.
    pub fn merge(&mut self, Remainder(cells): Remainder) -> Result<()> {
        if cells.schema() != cells::schema(self.shape.specs().len()) {
            return exec_err!("these are not the columns of a partial aggregate");
        }
        self.inherited.push(cells);
        Ok(())
    }

    /// For the partial of all files: takes the rows of the owners that are not `touched` from `older`,
    /// which that of the files before an edit gave.
    pub fn reuse(&mut self, older: &RecordBatch, touched: Touched) -> Result<()> {
        let older = RecordBatch::try_new(self.schema(), older.columns().into())?;
        let others = touched.others(&older)?;
        self.reused = Some((touched, others));
        Ok(())
    }

    /// Gives the finished rows, and the remainder. Every file in `span`, in the byte order of
    /// `path`, must have been added. `None` means all files, and leaves no remainder.
    pub async fn finish(
        mut self,
        span: Option<RangeInclusive<String>>,
    ) -> Result<(RecordBatch, Remainder)> {
        let mut batches = self.inherited;
        for family in [Family::Directories, Family::Owners] {
            for batch in self.collector.cells(family).drain()? {
                batches.push(batch?);
            }
        }
        let mut order = in_order(&batches, span.is_none());
        order.retain(|it| self.reused.as_ref().is_none_or(|(touched, _)| touched.has(&it.0)));
        // All else waits for the last partial, so there the kinds of principal go side by side.
        let kinds = order.chunk_by(|a, b| span.is_some() || a.0.first() == b.0.first());
        let rollups = Vec::from_iter(kinds.map(|entries| {
            roll_up(Rollup::new(self.shape.clone(), span.clone()), &batches, entries)
        }));
        let parts = try_join_all(rollups).await?.concat();
        let joined =
            |at: usize| concat_batches(parts[0][at].schema_ref(), parts.iter().map(|it| &it[at]));
        let mut rows = joined(0)?;
        if let Some((_, others)) = self.reused {
            rows = concat_batches(rows.schema_ref(), [&rows, &others])?;
            // A query for one principal can then skip most row groups.
            rows = take_record_batch(&rows, &sort_to_indices(rows.column(0), None, None)?)?;
        }
        Ok((rows, Remainder(joined(1)?)))
    }
}

/// A key, and the batch and row of a cell that belongs to it.
type Entry<'a> = (Cow<'a, [u8]>, (usize, usize));

/// What [`Rollup::push`] gives for these cells of `batches`.
async fn roll_up(
    mut rollup: Rollup,
    batches: &[RecordBatch],
    entries: &[Entry<'_>],
) -> Result<Vec<[RecordBatch; 2]>> {
    let mut parts = Vec::new();
    for some in entries.chunks(cells::BATCH_ROWS) {
        let places: Vec<_> = some.iter().map(|it| it.1).collect();
        let (schema, mut columns, _) =
            interleave_record_batch(&Vec::from_iter(batches), &places)?.into_parts();
        columns[0] = Arc::new(BinaryArray::from_iter_values(some.iter().map(|it| &it.0)));
        parts.push(rollup.push(Some(&RecordBatch::try_new(schema, columns)?)).await?);
    }
    parts.push(rollup.push(None).await?);
    Ok(parts)
}

/// The cells by key. One of several owners together comes under each of them in the end, or
/// sooner if there are too many such mixes.
fn in_order(batches: &[RecordBatch], is_last: bool) -> Vec<Entry<'_>> {
    let mut order = Vec::<Entry>::new();
    for (batch, cells) in batches.iter().enumerate() {
        let keys = cells::columns(cells).0.iter().flatten().enumerate();
        order.extend(keys.map(|(row, key)| (key.into(), (batch, row))));
    }
    order.sort();
    let mixes = order.chunk_by(|a, b| a.0 == b.0).filter(|it| key::is_together(&it[0].0));
    if is_last || mixes.count() > MAX_OWNER_CELLS {
        for (owners, place) in Vec::from_iter(order.extract_if(.., |it| key::is_together(&it.0))) {
            order.extend(key::each_owner(&owners).into_iter().map(|key| (key.into(), place)));
        }
        order.sort();
    }
    order
}

/// What a [`Partial`] knows of the principals that reach beyond its span, in a form that can be stored.
pub struct Remainder(pub RecordBatch);

impl Remainder {
    /// How many bytes its owners and tags take. Where each has few files, it holds their raw values.
    pub fn owner_bytes(&self) -> usize {
        self.bytes_of(|key| !key.starts_with(b"/"))
    }

    /// The same for its tags alone.
    pub fn tag_bytes(&self) -> usize {
        self.bytes_of(key::is_tag)
    }

    fn bytes_of(&self, is_counted: fn(&[u8]) -> bool) -> usize {
        let (keys, _, summaries) = cells::columns(&self.0);
        let counted = (0..keys.len()).filter(|&row| is_counted(keys.value(row)));
        let bytes = |row| summaries.iter().map(move |it| it.as_binary::<i64>().value(row).len());
        counted.flat_map(bytes).sum()
    }
}
