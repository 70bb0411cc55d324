//! Adapters between channels, streams and plans.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc::Receiver;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What comes through a channel, until its senders are gone.
pub fn received<T>(mut receiver: Receiver<T>) -> impl Stream<Item = T> {
    futures::stream::poll_fn(move |context| receiver.poll_recv(context))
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
