//! A sort for wide rows with a long text for a key, such as files by path.
//!
//! DataFusion's merges row by row, and holds everything unless there is a limit.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::JoinSet;
use datafusion::dataframe::DataFrame;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use futures::{Stream, TryStreamExt};

use super::merge::{Merge, Run};
use super::order::in_order;
use super::{Batches, Runs, packed};
use crate::blocking::join_failure;

/// What one partition may gather for a run, whatever the limit. A run on disk costs little more
/// than a copy, so more would gain nothing.
const MAX_BYTES: usize = 128 << 20;
/// A merge slows with the number of batches.
const MIN_ROWS: usize = 2048;

/// Reads all the partitions, and gives their rows in the byte order of their first column, which is
/// text or binary, and never NULL. Rows past 128 MiB for each partition, or the memory limit, go to disk.
pub async fn sort_by_first_column(
    partitions: Vec<impl Stream<Item = Result<RecordBatch>> + Send + 'static>,
    schema: &SchemaRef,
    context: &Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let (mut tasks, mut runs) = (JoinSet::new(), Runs::default());
    for batches in partitions {
        tasks.spawn(gather(batches, Arc::clone(context)));
    }
    while let Some(done) = tasks.join_next().await {
        runs.extend(done.map_err(join_failure)??);
    }
    Ok(runs.merge(schema, context))
}

/// The same, for the rows of a query.
pub async fn sorted(rows: DataFrame) -> Result<SendableRecordBatchStream> {
    let (schema, context) = (Arc::clone(rows.schema().inner()), rows.task_ctx().into());
    sort_by_first_column(rows.execute_stream_partitioned().await?, &schema, &context).await
}

async fn gather(
    batches: impl Stream<Item = Result<RecordBatch>>,
    context: Arc<TaskContext>,
) -> Result<Runs> {
    let memory =
        MemoryConsumer::new("SortByText").with_can_spill(true).register(context.memory_pool());
    let (mut batches, mut runs, mut held, mut bytes) =
        (std::pin::pin!(batches), Runs::default(), Held::default(), 0);
    while let Some(batch) = batches.try_next().await? {
        bytes += get_record_batch_memory_size(&batch);
        held.push(batch)?;
        if bytes > MAX_BYTES || memory.try_resize(bytes).is_err() {
            runs.spill(std::mem::take(&mut held).into_run()?, &context)?;
            bytes = 0;
        }
    }
    memory.free();
    runs.add_last(held.into_run()?, bytes, &context)?;
    Ok(runs)
}

/// Batches, each sorted while it was in the cache.
#[derive(Default)]
struct Held {
    sorted: Vec<RecordBatch>,
    /// Those that wait to be joined into one, and their rows.
    small: (Vec<RecordBatch>, usize),
}

impl Held {
    fn push(&mut self, rows: RecordBatch) -> Result<()> {
        if rows.num_rows() >= MIN_ROWS {
            self.sorted.push(in_order(rows)?);
            return Ok(());
        }
        self.small.1 += rows.num_rows();
        self.small.0.push(rows);
        if self.small.1 >= MIN_ROWS { self.join_small() } else { Ok(()) }
    }

    fn join_small(&mut self) -> Result<()> {
        let (small, _) = std::mem::take(&mut self.small);
        if let Some(first) = small.first() {
            self.sorted.push(in_order(concat_batches(first.schema_ref(), &small)?)?);
        }
        Ok(())
    }

    fn into_run(mut self) -> Result<impl Batches> {
        self.join_small()?;
        // Most sources lack half of the columns.
        let has_values = |rows: &RecordBatch, at| rows.column(at).null_count() < rows.num_rows();
        let columns = 0..self.sorted.first().map_or(0, RecordBatch::num_columns);
        let columns: Vec<_> =
            columns.filter(|&at| self.sorted.iter().any(|rows| has_values(rows, at))).collect();
        let run =
            |rows: RecordBatch| Ok(Box::new([Ok(rows.project(&columns)?)].into_iter()) as Run);
        Ok(packed(Merge::start(self.sorted.into_iter().map(run).collect::<Result<_>>()?)?))
    }
}
