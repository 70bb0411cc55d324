//! Sorted runs of cells, in memory or on disk, and their merge.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::sorts::streaming_merge::{SortedSpillFile, StreamingMergeBuilder};
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::TryStreamExt;

use super::cells::{self, BATCH_ROWS};
use super::collect::{Collector, Family};
use super::rollup::{Rollup, Shape};

/// What the cells of one partition may hold, whatever the limit. A run on disk costs little more
/// than a copy, so more would gain nothing.
const MAX_BYTES: usize = 128 << 20;
/// The last cells of a family stay in memory up to this size.
const MAX_KEPT_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Runs {
    kept: Vec<(Vec<RecordBatch>, MemoryReservation)>,
    spilled: Vec<SortedSpillFile>,
}

impl Runs {
    pub fn extend(&mut self, other: Self) {
        self.kept.extend(other.kept);
        self.spilled.extend(other.spilled);
    }

    fn spill(
        &mut self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        context: &TaskContext,
    ) -> Result<()> {
        let mut batches = batches.peekable();
        let schema = match batches.peek() {
            Some(Ok(first)) => first.schema(),
            _ => return batches.try_for_each(|batch| batch.map(drop)),
        };
        let mut file = spill_manager(schema, context).create_in_progress_file("aggregating")?;
        let mut largest = 0;
        for batch in batches {
            let batch = batch?;
            largest = largest.max(get_record_batch_memory_size(&batch));
            file.append_batch(&batch)?;
        }
        self.spilled.extend(
            file.finish()?.map(|file| SortedSpillFile { file, max_record_batch_memory: largest }),
        );
        Ok(())
    }

    /// All the cells, in the order of their keys.
    fn merge(
        &self,
        schema: &SchemaRef,
        context: &TaskContext,
    ) -> Result<SendableRecordBatchStream> {
        let order =
            LexOrdering::from([PhysicalSortExpr::new_default(Arc::new(Column::new("key", 0)))]);
        let kept = self.kept.iter().map(|(batches, _)| {
            Ok(Box::pin(MemoryStream::try_new(batches.clone(), Arc::clone(schema), None)?) as _)
        });
        let spilled =
            self.spilled.iter().map(|it| SortedSpillFile { file: Arc::clone(&it.file), ..*it });
        StreamingMergeBuilder::new()
            .with_streams(kept.collect::<Result<_>>()?)
            .with_sorted_spill_files(spilled.collect())
            .with_spill_manager(spill_manager(Arc::clone(schema), context))
            .with_schema(Arc::clone(schema))
            .with_expressions(&order)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(BATCH_ROWS)
            .with_reservation(
                MemoryConsumer::new("AggregateIndexMerge").register(context.memory_pool()),
            )
            .build()
    }
}

fn spill_manager(schema: SchemaRef, context: &TaskContext) -> SpillManager {
    let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
    SpillManager::new(context.runtime_env(), metrics, schema)
}

/// Reads one partition of files. Gives the runs of the index, and those of the ages.
pub async fn gather(
    mut collector: Collector,
    mut files: SendableRecordBatchStream,
    context: Arc<TaskContext>,
) -> Result<[Runs; 2]> {
    let mut runs = [Runs::default(), Runs::default()];
    let table_of = |family| usize::from(family == Family::Ages);
    let memory =
        MemoryConsumer::new("AggregateIndex").with_can_spill(true).register(context.memory_pool());
    let mut has_spilled = false;
    while let Some(batch) = files.try_next().await? {
        collector.add(&batch)?;
        let mut sizes = Family::ALL.map(|family| (collector.bytes(family), family));
        sizes.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        let mut total: usize = sizes.iter().map(|it| it.0).sum();
        for (bytes, family) in sizes {
            if total <= MAX_BYTES && memory.try_resize(total).is_ok() {
                break;
            }
            runs[table_of(family)].spill(collector.take(family)?, &context)?;
            (total, has_spilled) = (total - bytes, true);
        }
    }
    for family in Family::ALL {
        let (bytes, runs) = (collector.bytes(family), &mut runs[table_of(family)]);
        let share = MemoryConsumer::new("AggregateIndexRun").register(context.memory_pool());
        // After a spill the merge will need the memory.
        if !has_spilled && bytes <= MAX_KEPT_BYTES && share.try_grow(bytes).is_ok() {
            let batches = collector.take(family)?.collect::<Result<Vec<_>>>()?;
            share.resize(batches.iter().map(get_record_batch_memory_size).sum());
            runs.kept.push((batches, share));
        } else {
            runs.spill(collector.take(family)?, &context)?;
        }
    }
    Ok(runs)
}

/// A finished table, which is rolled up from its runs each time that it is read.
pub struct Merged {
    pub schema: SchemaRef,
    pub shape: Shape,
    pub runs: Runs,
}

impl fmt::Debug for Merged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shape.fmt(f)
    }
}

impl PartitionStream for Merged {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let is_empty = self.runs.kept.is_empty() && self.runs.spilled.is_empty();
        let cells = self.runs.merge(&cells::schema(self.shape.specs().len()), &context);
        let mut rollup = Rollup::new(self.shape.clone(), None);
        let mut rows = RecordBatchReceiverStreamBuilder::new(Arc::clone(&self.schema), 2);
        let outlet = rows.tx();
        rows.spawn(async move {
            if is_empty {
                return Ok(());
            }
            let memory =
                MemoryConsumer::new("AggregateIndexRollup").register(context.memory_pool());
            let mut cells = datafusion::physical_plan::common::spawn_buffered(cells?, 1);
            loop {
                let batch = cells.try_next().await?;
                let [finished, _] = rollup.push(batch.as_ref()).await?;
                memory.try_resize(rollup.bytes())?;
                if outlet.send(Ok(finished)).await.is_err() || batch.is_none() {
                    return Ok(());
                }
            }
        });
        rows.build()
    }
}
