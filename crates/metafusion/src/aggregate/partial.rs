//! The index of a span of paths, which merges with those of its neighbours.

use std::ops::RangeInclusive;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_err;
use datafusion::error::Result;

use super::cells;
use super::collect::Collector;
use super::rollup::{Rollup, Shape};

/// Part of an aggregate index, in memory. [`Aggregate::partial`](crate::Aggregate::partial) makes
/// one.
///
/// A directory that lies wholly within a span of paths is finished there. What the span knows of
/// owners and of other directories is its *remainder*, which goes into the partial of a wider span.
pub struct Partial {
    shape: Shape,
    collector: Collector,
}

impl Partial {
    pub(super) fn new(max_depth: usize, shape: Shape) -> Self {
        Self { collector: Collector::new(max_depth, &shape, None), shape }
    }

    /// The columns of the index.
    pub fn schema(&self) -> SchemaRef {
        self.shape.schema()
    }

    /// Adds rows that have the columns and types of the `files` table.
    pub fn add_files(&mut self, files: &RecordBatch) -> Result<()> {
        self.collector.add(files)
    }

    /// Adds the remainder of a partial with the same settings.
    pub fn merge(&mut self, remainder: &RecordBatch) -> Result<()> {
        if remainder.schema() != cells::schema(self.shape.specs().len()) {
            return exec_err!("these are not the columns of a partial aggregate");
        }
        self.collector.principals()?.merge(remainder)
    }

    /// Gives the finished rows, and the remainder. Every file in `span`, in the byte order of
    /// `path`, must have been added. `None` means all files, and leaves no remainder.
    pub async fn finish(
        mut self,
        span: Option<RangeInclusive<String>>,
    ) -> Result<[RecordBatch; 2]> {
        let (mut rollup, mut parts) = (Rollup::new(self.shape, span), Vec::new());
        for cells in self.collector.principals()?.drain()? {
            parts.push(rollup.push(Some(&cells?)).await?);
        }
        parts.push(rollup.push(None).await?);
        let joined =
            |at: usize| concat_batches(parts[0][at].schema_ref(), parts.iter().map(|it| &it[at]));
        Ok([joined(0)?, joined(1)?])
    }
}
