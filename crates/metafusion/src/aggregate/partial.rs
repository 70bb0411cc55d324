//! The index of a span of paths, which merges with those of its neighbours.

use std::ops::RangeInclusive;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{concat_batches, interleave_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_err;
use datafusion::error::Result;

use super::cells::{self, Cells};
use super::collect::{self, Collector, Family};
use super::key;
use super::rollup::{Rollup, Shape};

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
}

impl Partial {
    pub(super) fn new(max_depth: usize, shape: Shape) -> Self {
        Self { collector: Collector::new(max_depth, &shape, None), shape, inherited: Vec::new() }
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
    pub fn merge(&mut self, Remainder { cells, owners }: Remainder) -> Result<()> {
        if cells.schema() != cells::schema(self.shape.specs().len()) {
            return exec_err!("these are not the columns of a partial aggregate");
        }
        if let Some(owners) = owners {
            self.collector.cells(Family::Owners).absorb(*owners, |key| vec![key.into()])?;
        }
        self.inherited.push(cells);
        Ok(())
    }

    /// Gives the finished rows, and the remainder. Every file in `span`, in the byte order of
    /// `path`, must have been added. `None` means all files, and leaves no remainder.
    ///
    /// The remainder is a batch unless its owners would take over about `most_bytes` there.
    pub async fn finish(
        mut self,
        span: Option<RangeInclusive<String>>,
        most_bytes: usize,
    ) -> Result<(RecordBatch, Remainder)> {
        let owners = self.collector.cells(Family::Owners).take()?;
        // Each goes into a user's cell and a group's.
        let stays = span.is_some()
            && 2 * owners.encoded_bytes() > most_bytes
            && owners.len() <= MAX_OWNER_CELLS;
        let principals = self.collector.cells(Family::Directories);
        let owners = if stays {
            Some(Box::new(owners))
        } else {
            principals.absorb(owners, key::each_owner).map(|()| None)?
        };
        let (mut rollup, mut parts) = (Rollup::new(self.shape, span), Vec::new());
        let batches = principals.drain()?.chain(self.inherited.into_iter().map(Ok));
        let batches = batches.collect::<Result<Vec<_>>>()?;
        let mut order = Vec::new();
        for (batch, cells) in batches.iter().enumerate() {
            order.extend(
                cells::columns(cells).0.iter().enumerate().map(|(row, key)| (key, (batch, row))),
            );
        }
        order.sort();
        for some in order.chunks(cells::BATCH_ROWS) {
            let places: Vec<_> = some.iter().map(|it| it.1).collect();
            let cells = interleave_record_batch(&Vec::from_iter(&batches), &places)?;
            parts.push(rollup.push(Some(&cells)).await?);
        }
        parts.push(rollup.push(None).await?);
        let joined =
            |at: usize| concat_batches(parts[0][at].schema_ref(), parts.iter().map(|it| &it[at]));
        Ok((joined(0)?, Remainder { cells: joined(1)?, owners }))
    }
}

/// What a [`Partial`] knows of the principals that reach beyond its span.
pub struct Remainder {
    cells: RecordBatch,
    /// By all of a file's owners together.
    owners: Option<Box<Cells>>,
}

impl Remainder {
    /// The remainder in a form that can be stored, and that `From` takes back, if it was small.
    pub fn as_batch(&self) -> Option<&RecordBatch> {
        self.owners.is_none().then_some(&self.cells)
    }
}

impl From<RecordBatch> for Remainder {
    fn from(cells: RecordBatch) -> Self {
        Self { cells, owners: None }
    }
}
