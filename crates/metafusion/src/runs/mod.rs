//! Runs of rows that are sorted by their first column, in memory or on disk, and their merge.

mod merge;
mod sort;

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::{Stream, StreamExt};

use self::merge::{Merge, Run};
pub use self::sort::{sort_by_first_column, sorted};

const MAX_KEPT_BYTES: usize = 64 << 20;
/// A merge holds a batch of each run, of about a megabyte, and leaves most of a limit to others.
const MAX_OPEN_RUNS: usize = 128;
const BYTES_PER_OPEN_RUN: usize = 8 << 20;

#[derive(Default)]
pub struct Runs {
    kept: Vec<(Vec<RecordBatch>, MemoryReservation)>,
    /// With the columns that each has. The others are all NULL.
    spilled: Vec<(Arc<dyn SpillFile>, SchemaRef)>,
}

impl Runs {
    pub fn extend(&mut self, other: Self) {
        self.kept.extend(other.kept);
        self.spilled.extend(other.spilled);
    }

    /// Adds the last run of a partition, which holds about `bytes`. A small one stays in memory.
    pub fn add_last(
        &mut self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        bytes: usize,
        context: &TaskContext,
    ) -> Result<()> {
        let memory = MemoryConsumer::new("SortedRun").register(context.memory_pool());
        // Under a tight limit, the merge needs the room.
        if bytes > MAX_KEPT_BYTES || !self.spilled.is_empty() || memory.try_grow(4 * bytes).is_err()
        {
            return self.spill(batches, context);
        }
        let batches = batches.collect::<Result<Vec<_>>>()?;
        memory.resize(batches.iter().map(get_record_batch_memory_size).sum());
        self.kept.push((batches, memory));
        Ok(())
    }

    pub fn spill(
        &mut self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        context: &TaskContext,
    ) -> Result<()> {
        let mut batches = batches.peekable();
        let schema = match batches.peek() {
            Some(Ok(first)) => first.schema(),
            _ => return batches.try_for_each(|batch| batch.map(drop)),
        };
        let mut file =
            spill_manager(Arc::clone(&schema), context).create_in_progress_file("sorting")?;
        for batch in batches {
            file.append_batch(&batch?)?;
        }
        self.spilled.extend(file.finish()?.map(|file| (file, schema)));
        Ok(())
    }

    /// All the rows, in order, in batches of any size.
    pub fn merge(
        &self,
        schema: &SchemaRef,
        context: &Arc<TaskContext>,
    ) -> SendableRecordBatchStream {
        let kept: Vec<_> = self.kept.iter().map(|(batches, _)| batches.clone()).collect();
        let (mut spilled, context) = (VecDeque::from(self.spilled.clone()), Arc::clone(context));
        let mut rows = RecordBatchReceiverStreamBuilder::new(Arc::clone(schema), 4);
        let (outlet, schema) = (rows.tx(), Arc::clone(schema));
        rows.spawn(async move {
            let open = |(file, columns)| {
                let batches =
                    spill_manager(columns, &context).read_spill_as_stream_unbuffered(file, None)?;
                Ok(widened(batches, &schema))
            };
            let width = match context.memory_pool().memory_limit() {
                MemoryLimit::Finite(limit) => (limit / BYTES_PER_OPEN_RUN).clamp(4, MAX_OPEN_RUNS),
                _ => MAX_OPEN_RUNS,
            };
            while spilled.len() > width {
                let some = spilled.drain(..width.min(spilled.len() - width + 1)).map(open);
                let mut merge = Merge::start(some.collect::<Result<_>>()?).await?;
                let mut file = spill_manager(Arc::clone(&schema), &context)
                    .create_in_progress_file("merging")?;
                while let Some(batch) = merge.next().await? {
                    file.append_batch(&batch)?;
                }
                spilled.extend(file.finish()?.map(|file| (file, Arc::clone(&schema))));
            }
            let kept = kept
                .into_iter()
                .map(|batches| Ok(widened(futures::stream::iter(batches).map(Ok), &schema)));
            let mut merge =
                Merge::start(spilled.into_iter().map(open).chain(kept).collect::<Result<_>>()?)
                    .await?;
            while let Some(batch) = merge.next().await?
                && outlet.send(Ok(batch)).await.is_ok()
            {}
            Ok(())
        });
        rows.build()
    }
}

fn spill_manager(schema: SchemaRef, context: &TaskContext) -> SpillManager {
    let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
    SpillManager::new(context.runtime_env(), metrics, schema)
}

/// The batches, with NULLs for the columns of `schema` that they lack.
fn widened(
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    schema: &SchemaRef,
) -> Run {
    let schema = Arc::clone(schema);
    let widen = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let column = |field: &FieldRef| {
            batch
                .column_by_name(field.name())
                .cloned()
                .unwrap_or_else(|| new_null_array(field.data_type(), batch.num_rows()))
        };
        Ok(RecordBatch::try_new(Arc::clone(&schema), schema.fields().iter().map(column).collect())?)
    };
    batches.map(widen).boxed()
}
