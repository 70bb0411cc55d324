//! Works out `is_primary` in the one pass over a source.
//!
//! A row that cannot share its inode goes straight on. The others are sorted by inode and path,
//! spilling if need be, and follow at the end with the first of each inode marked.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, RecordBatch, StringArray,
    new_null_array,
};
use datafusion::arrow::compute::{filter_record_batch, not, partition};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryLimit};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::StreamExt;
use futures::stream::BoxStream;
use metafusion_schema::{FileColumn, Projection};
use metafusion_sources::DEVICE_COLUMN;
use parking_lot::Mutex;
use tokio::sync::mpsc::{Sender, channel};

use crate::streams::{plan_of, received};

/// What the sort may hold in a session that has no memory limit.
const DEFAULT_MEMORY: usize = 128 << 20;
/// The sort's keys, which follow the output's columns.
const KEYS: [(&str, DataType); 3] =
    [("device", DataType::Utf8), ("inode", DataType::Utf8), ("bytes", DataType::Binary)];

/// Whether the inode of a row can be that of other rows too.
#[inline]
pub fn can_have_other_names(nlinks: &Int64Array, kinds: &StringArray, row: usize) -> bool {
    (nlinks.is_null(row) || nlinks.value(row) > 1) && kinds.value(row) != "dir"
}

/// The columns to read: those of the output, then any others that tell inodes and names apart.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The columns to read.
    pub input: Projection,
    output: SchemaRef,
}

impl Identity {
    pub(super) fn new(schema: &Schema, output: &Projection) -> Result<Self> {
        use FileColumn::{Fid, Nlink, Path, RawPath, Type};
        let needed = [Fid, Nlink, Path, RawPath, Type]
            .map(|column| column as usize)
            .into_iter()
            .chain(schema.index_of(DEVICE_COLUMN));
        let more = needed.filter(|position| !output.positions().contains(position));
        let input =
            Projection::new(schema, output.positions().iter().copied().chain(more).collect())?;
        Ok(Self { input, output: Arc::clone(output.schema()) })
    }

    /// The output for the rows that cannot share their inode, and the other rows as they are.
    pub fn split(&self, rows: &RecordBatch) -> Result<[RecordBatch; 2]> {
        let column = |column: FileColumn| &rows[column.name()];
        let (nlink, kind) = (
            column(FileColumn::Nlink).as_primitive::<Int64Type>(),
            column(FileColumn::Type).as_string::<i32>(),
        );
        let inodes = column(FileColumn::Fid);
        let may_be_shared = |row| can_have_other_names(nlink, kind, row) && inodes.is_valid(row);
        let is_held = BooleanArray::from_iter((0..rows.num_rows()).map(may_be_shared));
        let output = rows.columns()[..self.output.fields().len()].into();
        let output = RecordBatch::try_new(Arc::clone(&self.output), output)?;
        Ok([filter_record_batch(&output, &not(&is_held)?)?, filter_record_batch(rows, &is_held)?])
    }

    /// The columns that the query asked for.
    pub fn output(&self) -> &SchemaRef {
        &self.output
    }
}

/// Sorts the rows that may share their inode, and marks the first of each.
pub struct HardLinks {
    output: SchemaRef,
    keyed: SchemaRef,
    /// The way into the sort, and the way out.
    ends: Mutex<Option<(Sender<RecordBatch>, SendableRecordBatchStream)>>,
}

impl HardLinks {
    /// It must be called within a Tokio runtime.
    pub fn start(identity: &Identity, context: &Arc<TaskContext>) -> Result<Self> {
        let output = Arc::clone(&identity.output);
        let keys =
            KEYS.map(|(name, data_type)| Arc::new(Field::new(format!("#{name}"), data_type, true)));
        let keyed = Arc::new(Schema::new([&output.fields()[..], &keys].concat()));
        let order = keys
            .iter()
            .zip(output.fields().len()..)
            .map(|(key, at)| PhysicalSortExpr::new_default(Arc::new(Column::new(key.name(), at))));
        let order = LexOrdering::new(order).expect("there are keys");
        let (sender, receiver) = channel(2);
        let input = plan_of(&keyed, [received(receiver).map(Ok).boxed()])?;
        let mut sorted = RecordBatchReceiverStreamBuilder::new(Arc::clone(&keyed), 2);
        let (sort, context, outlet) = (SortExec::new(order, input), bounded(context)?, sorted.tx());
        let mut batches = sort.execute(0, context)?;
        sorted.spawn(async move {
            while let Some(batch) = batches.next().await
                && outlet.send(batch).await.is_ok()
            {}
            Ok(())
        });
        Ok(Self { output, keyed, ends: Mutex::new(Some((sender, sorted.build()))) })
    }

    /// Keeps the rows that [`Identity::split`] has set apart.
    pub async fn hold(&self, held: &RecordBatch) -> Result<()> {
        if held.num_rows() == 0 {
            return Ok(());
        }
        let (paths, raw) = (
            held[FileColumn::Path.name()].as_string::<i32>(),
            held[FileColumn::RawPath.name()].as_binary::<i32>(),
        );
        let bytes = BinaryArray::from_iter_values(
            raw.iter().enumerate().map(|(row, raw)| raw.unwrap_or(paths.value(row).as_bytes())),
        );
        let device = held
            .column_by_name(DEVICE_COLUMN)
            .cloned()
            .unwrap_or_else(|| new_null_array(&DataType::Utf8, held.num_rows()));
        let keys: [ArrayRef; 3] =
            [device, Arc::clone(&held[FileColumn::Fid.name()]), Arc::new(bytes)];
        let keyed = RecordBatch::try_new(
            Arc::clone(&self.keyed),
            [&held.columns()[..self.output.fields().len()], &keys].concat(),
        )?;
        let sender = self.ends.lock().as_ref().map(|(sender, _)| sender.clone());
        if let Some(sender) = sender {
            // If the sort has failed, its stream will say why.
            let _ = sender.send(keyed).await;
        }
        Ok(())
    }

    /// The rows that were held back.
    pub fn finish(&self) -> BoxStream<'static, Result<RecordBatch>> {
        let (output, mut last) = (Arc::clone(&self.output), Vec::new());
        let mark = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let (columns, keys) = batch.columns().split_at(output.fields().len());
            let inode_at = |row| {
                keys[..2]
                    .iter()
                    .map(|key| ScalarValue::try_from_array(key, row))
                    .collect::<Result<Vec<_>>>()
            };
            let mut is_first = vec![false; batch.num_rows()];
            if let Some(final_row) = batch.num_rows().checked_sub(1) {
                partition(&keys[..2])?
                    .ranges()
                    .iter()
                    .for_each(|links| is_first[links.start] = true);
                is_first[0] = std::mem::replace(&mut last, inode_at(final_row)?) != inode_at(0)?;
            }
            let mut columns = columns.to_vec();
            columns[output.index_of(FileColumn::IsPrimary.name())?] =
                Arc::new(BooleanArray::from(is_first));
            Ok(RecordBatch::try_new(Arc::clone(&output), columns)?)
        };
        futures::stream::iter(self.ends.lock().take().map(|(_, sorted)| sorted))
            .flatten()
            .map(mark)
            .boxed()
    }
}

/// The context, with a memory limit if it has none, so that the sort spills.
fn bounded(context: &Arc<TaskContext>) -> Result<Arc<TaskContext>> {
    if !matches!(context.memory_pool().memory_limit(), MemoryLimit::Infinite) {
        return Ok(Arc::clone(context));
    }
    let runtime = RuntimeEnvBuilder::from_runtime_env(&context.runtime_env())
        .with_memory_pool(Arc::new(FairSpillPool::new(DEFAULT_MEMORY)));
    Ok(TaskContext::default()
        .with_session_config(context.session_config().clone())
        .with_runtime(runtime.build_arc()?)
        .into())
}
