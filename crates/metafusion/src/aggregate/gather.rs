//! The pass over the files, which may run where they are.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::JoinSet;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use futures::{StreamExt, TryStreamExt};
use metafusion_sketch::Kind;

use super::collect::Collector;
use super::rollup::Shape;
use super::{AgeBands, cells, stream};
use crate::blocking::join_failure;
use crate::runs::{Runs, packed};
use crate::streams::nullable;

/// Cells from elsewhere become a run when there are this many bytes of them.
const RUN_BYTES: usize = 16 << 20;

type Plan = Arc<dyn ExecutionPlan>;

/// An extension of a session's configuration. Given a plan of files, it may give one that yields
/// their [`Gather::cells`] in each partition.
pub struct Delegate(pub fn(&Plan, &Gather) -> Option<Plan>);

/// The settings of an index.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Gather {
    pub sketch: Kind,
    pub max_depth: usize,
    pub as_of: DateTime<Utc>,
    pub ages: Option<AgeBands>,
}

impl Gather {
    /// The columns of [`Self::cells`]. Those of the ages have NULL for their sketches.
    pub fn schema() -> SchemaRef {
        nullable(&cells::schema(cells::MEASURES.len()))
    }

    /// The totals and sketches of `files`, to be merged with those of other files: the index's in
    /// order, and then the ages'.
    pub async fn cells(
        &self,
        files: Plan,
        context: &Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (tables, context) = (self.runs(files, context).await?, Arc::clone(context));
        let cells =
            futures::stream::iter(tables).flat_map(move |it| it.merge(&Self::schema(), &context));
        Ok(Box::pin(RecordBatchStreamAdapter::new(Self::schema(), cells)))
    }

    /// The index, and the ages if they are wanted.
    pub(super) fn shapes(&self) -> (Shape, Option<Shape>) {
        let ages = self.ages.clone().map(|bands| Shape::Ages(bands, self.as_of));
        (Shape::index(self.sketch, self.as_of), ages)
    }

    /// The runs of the index, and those of the ages.
    pub(super) async fn runs(&self, files: Plan, context: &Arc<TaskContext>) -> Result<[Runs; 2]> {
        let ((index, ages), mut partitions) = (self.shapes(), JoinSet::new());
        for batches in execute_stream_partitioned(files, Arc::clone(context))? {
            let collector = Collector::new(self.max_depth, &index, ages.as_ref());
            partitions.spawn(stream::gather(collector, batches, Arc::clone(context)));
        }
        join(partitions).await
    }
}

/// Makes runs of what one or more calls of [`Gather::cells`] gave, in turn.
pub async fn receive(cells: Plan, context: &Arc<TaskContext>) -> Result<[Runs; 2]> {
    let mut partitions = JoinSet::new();
    for cells in execute_stream_partitioned(cells, Arc::clone(context))? {
        partitions.spawn(receive_partition(cells, Arc::clone(context)));
    }
    join(partitions).await
}

async fn receive_partition(
    mut cells: SendableRecordBatchStream,
    context: Arc<TaskContext>,
) -> Result<[Runs; 2]> {
    let mut tables = [(); 2].map(|()| (Runs::default(), Vec::<RecordBatch>::new(), 0));
    while let Some(batch) = cells.try_next().await? {
        let of_ages = cells::columns(&batch).2[0].null_count();
        let of_index = batch.num_rows() - of_ages;
        let parts = [(0, of_index, cells::MEASURES.len()), (of_index, of_ages, 0)];
        for ((runs, held, bytes), (start, len, measures)) in tables.iter_mut().zip(parts) {
            let schema = cells::schema(measures);
            let columns = batch.slice(start, len).columns()[..schema.fields().len()].to_vec();
            let Some(next) = Some(RecordBatch::try_new(schema, columns)?).filter(|_| len > 0)
            else {
                continue;
            };
            let goes_back = |last: &RecordBatch| {
                cells::columns(last).0.iter().next_back() > cells::columns(&next).0.iter().next()
            };
            if *bytes >= RUN_BYTES || held.last().is_some_and(goes_back) {
                runs.spill(packed(held.drain(..).map(Ok)), &context)?;
                *bytes = 0;
            }
            for column in next.columns() {
                *bytes += column.to_data().get_slice_memory_size()?;
            }
            held.push(next);
        }
    }
    for (runs, held, bytes) in &mut tables {
        runs.add_last(packed(held.drain(..).map(Ok)), *bytes, &context)?;
    }
    Ok(tables.map(|(runs, ..)| runs))
}

async fn join(mut partitions: JoinSet<Result<[Runs; 2]>>) -> Result<[Runs; 2]> {
    let mut runs = [Runs::default(), Runs::default()];
    while let Some(done) = partitions.join_next().await {
        let done = done.map_err(join_failure)??;
        runs.iter_mut().zip(done).for_each(|(all, more)| all.extend(more));
    }
    Ok(runs)
}
