//! Reads the source into runs of cells, and those into a table.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::resources_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::TryStreamExt;

use super::cells;
use super::collect::{Collector, Family};
use super::rollup::{Rollup, Shape};
use crate::runs::{Runs, packed};

/// What one partition may gather for a run, whatever the limit. Cells grow in many small steps, so
/// the process holds about twice this.
const MAX_BYTES: usize = 64 << 20;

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
            runs[table_of(family)].spill(packed(collector.take(family)?), &context)?;
            (total, has_spilled) = (total - bytes, true);
        }
    }
    for family in Family::ALL {
        let bytes = if has_spilled { usize::MAX } else { collector.bytes(family) };
        runs[table_of(family)].add_last(packed(collector.take(family)?), bytes, &context)?;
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
        let mut cells = self.runs.merge(&cells::schema(self.shape.specs().len()), &context);
        let mut rollup = Rollup::new(self.shape.clone(), None);
        let mut rows = RecordBatchReceiverStreamBuilder::new(Arc::clone(&self.schema), 2);
        let outlet = rows.tx();
        rows.spawn(async move {
            let memory =
                MemoryConsumer::new("AggregateIndexRollup").register(context.memory_pool());
            loop {
                let batch = cells.try_next().await?;
                let [finished, _] = rollup.push(batch.as_ref()).await?;
                memory.try_resize(rollup.bytes()).map_err(|_| {
                    resources_datafusion_err!("the index needs more than the memory limit; with the sketch 'exact', 32 bytes for each file")
                })?;
                if outlet.send(Ok(finished)).await.is_err() || batch.is_none() {
                    return Ok(());
                }
            }
        });
        rows.build()
    }
}
