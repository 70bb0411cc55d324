//! Adapters between channels, streams and plans.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::exec_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc::Receiver;

use crate::blocking::spawn;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What comes through a channel, until its senders are gone.
pub fn received<T>(mut receiver: Receiver<T>) -> impl Stream<Item = T> {
    futures::stream::poll_fn(move |context| receiver.poll_recv(context))
}

/// What `work` makes of each item, in their order. It keeps that many `threads` busy.
pub fn on_all_cores<'a, I, T, E>(
    items: impl Stream<Item = Result<I, E>> + Send + 'a,
    threads: usize,
    work: impl Fn(I) -> Result<T, E> + Send + Sync + 'static,
) -> BoxStream<'a, Result<T, E>>
where
    I: Send + 'static,
    T: Send + 'static,
    E: From<DataFusionError> + Send + 'static,
{
    let work = Arc::new(work);
    let start = move |item| {
        let work = Arc::clone(&work);
        let task = spawn(async move { work(item) });
        async { task.await? }
    };
    items.map_ok(start).try_buffered(threads + 1).boxed()
}

/// The schema of a stream that has other rows among those of `schema`, which lack some columns.
pub fn nullable(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|it| it.as_ref().clone().with_nullable(true));
    Schema::new(fields.collect::<Vec<_>>()).into()
}

/// A plan that can run once, with a partition for each stream.
pub fn plan_of(
    schema: &SchemaRef,
    streams: impl IntoIterator<Item = Batches>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let partition = |it| Arc::new(Once(Arc::clone(schema), Mutex::new(Some(it)))) as _;
    let partitions = streams.into_iter().map(partition).collect();
    Ok(Arc::new(StreamingTableExec::try_new(
        Arc::clone(schema),
        partitions,
        None,
        [],
        false,
        None,
    )?))
}

struct Once(SchemaRef, Mutex<Option<Batches>>);

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Once")
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let spent = || futures::stream::iter([exec_err!("this plan has run already")]).boxed();
        let batches = self.1.lock().take().unwrap_or_else(spent);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.0), batches))
    }
}
