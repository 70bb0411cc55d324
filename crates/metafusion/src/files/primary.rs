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
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::{
    RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter,
};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::StreamExt;
use futures::stream::BoxStream;
use metafusion_schema::{FileColumn, Projection};
use metafusion_sources::DEVICE_COLUMN;
use parking_lot::Mutex;
use tokio::sync::mpsc::{Receiver, Sender, channel};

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

    /// Sets `is_primary` in all the rows of a source, which have the columns of [`Self::input`].
    pub fn mark(self, rows: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = Arc::clone(&self.output);
        Ok(Arc::new(StreamingTableExec::try_new(
            schema,
            vec![Arc::new(Marked(self, rows))],
            None,
            [],
            false,
            None,
        )?))
    }
}

#[derive(Debug)]
struct Marked(Identity, Arc<dyn ExecutionPlan>);

impl PartitionStream for Marked {
    fn schema(&self) -> &SchemaRef {
        &self.0.output
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut marked = RecordBatchReceiverStreamBuilder::new(Arc::clone(self.schema()), 2);
        let (outlet, identity, rows) = (marked.tx(), self.0.clone(), Arc::clone(&self.1));
        marked.spawn(async move {
            let (hard_links, mut rows) =
                (HardLinks::start(identity, &context)?, execute_stream(rows, context)?);
            while let Some(batch) = rows.next().await
                && outlet.send(hard_links.hold_back(&batch?).await).await.is_ok()
            {}
            let mut rest = hard_links.finish();
            while let Some(batch) = rest.next().await
                && outlet.send(batch).await.is_ok()
            {}
            Ok(())
        });
        marked.build()
    }
}

pub struct HardLinks {
    output: SchemaRef,
    keyed: SchemaRef,
    /// The way into the sort, and the way out.
    ends: Mutex<Option<(Sender<RecordBatch>, SendableRecordBatchStream)>>,
}

impl HardLinks {
    pub fn start(Identity { output, .. }: Identity, context: &Arc<TaskContext>) -> Result<Self> {
        let keys =
            KEYS.map(|(name, data_type)| Arc::new(Field::new(format!("#{name}"), data_type, true)));
        let keyed = Arc::new(Schema::new([&output.fields()[..], &keys].concat()));
        let order = keys
            .iter()
            .zip(output.fields().len()..)
            .map(|(key, at)| PhysicalSortExpr::new_default(Arc::new(Column::new(key.name(), at))));
        let order = LexOrdering::new(order).expect("there are keys");
        let (sender, receiver) = channel(2);
        let inlet = Arc::new(Inlet(Arc::clone(&keyed), Mutex::new(Some(receiver))));
        let input =
            StreamingTableExec::try_new(Arc::clone(&keyed), vec![inlet], None, [], false, None)?;
        let mut sorted = RecordBatchReceiverStreamBuilder::new(Arc::clone(&keyed), 2);
        let (sort, context, outlet) =
            (SortExec::new(order, Arc::new(input)), bounded(context)?, sorted.tx());
        let mut batches = sort.execute(0, context)?;
        sorted.spawn(async move {
            while let Some(batch) = batches.next().await
                && outlet.send(batch).await.is_ok()
            {}
            Ok(())
        });
        Ok(Self { output, keyed, ends: Mutex::new(Some((sender, sorted.build()))) })
    }

    /// Keeps the rows that may be one of several links, and gives the others.
    pub async fn hold_back(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |column: FileColumn| &batch[column.name()];
        let (nlink, kind) = (
            column(FileColumn::Nlink).as_primitive::<Int64Type>(),
            column(FileColumn::Type).as_string::<i32>(),
        );
        let inodes = column(FileColumn::Fid);
        let may_be_shared = |row| can_have_other_names(nlink, kind, row) && inodes.is_valid(row);
        let is_held = BooleanArray::from_iter((0..batch.num_rows()).map(may_be_shared));
        let width = self.output.fields().len();
        let output =
            RecordBatch::try_new(Arc::clone(&self.output), batch.columns()[..width].into())?;
        if is_held.true_count() == 0 {
            return Ok(output);
        }
        let held = filter_record_batch(batch, &is_held)?;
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
            [&held.columns()[..width], &keys].concat(),
        )?;
        let sender = self.ends.lock().as_ref().map(|(sender, _)| sender.clone());
        if let Some(sender) = sender {
            // If the sort has failed, its stream will say why.
            let _ = sender.send(keyed).await;
        }
        Ok(filter_record_batch(&output, &not(&is_held)?)?)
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

#[derive(Debug)]
struct Inlet(SchemaRef, Mutex<Option<Receiver<RecordBatch>>>);

impl PartitionStream for Inlet {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = futures::stream::unfold(self.1.lock().take(), async |mut receiver| {
            let batch = receiver.as_mut()?.recv().await?;
            Some((Ok(batch), receiver))
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.0), batches))
    }
}
