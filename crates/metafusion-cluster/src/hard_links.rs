//! `is_primary` of a source on shared storage. An inode's names may be in several shares, so the rows
//! that can have other names travel, and take their turn through the workers' plan at the end.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execute_stream_partitioned;
use futures::{Stream, StreamExt, TryStreamExt};
use metafusion::FilesTable;
use metafusion::extension::{HardLinks, Identity, plan_of, received};
use parking_lot::Mutex;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use crate::Plan;
use crate::client::{Batches, Replies};
use crate::error::refused;
use crate::task::{read_rows, write_rows};

/// What tells inodes apart, if a scan of these columns must do so.
pub fn identity_of(
    table: &dyn TableProvider,
    projection: Option<&Vec<usize>>,
) -> Result<Option<Identity>> {
    table.downcast_ref::<FilesTable>().map_or(Ok(None), |it| it.hard_links(projection))
}

/// On a worker: the way of those rows from a lease's scan to the task that replies with them.
pub struct Pipe {
    inlet: Mutex<Option<Sender<Vec<u8>>>>,
    outlet: Mutex<Option<Receiver<Vec<u8>>>>,
}

impl Default for Pipe {
    fn default() -> Self {
        let (inlet, outlet) = channel(2);
        Self { inlet: Some(inlet).into(), outlet: Some(outlet).into() }
    }
}

fn take_once<T>(end: &Mutex<Option<T>>) -> Result<T> {
    end.lock().take().ok_or_else(|| refused("a lease is for one scan"))
}

impl Pipe {
    /// They end with the scan.
    pub fn replies(&self) -> Result<impl Stream<Item = Vec<u8>> + use<>> {
        take_once(&self.outlet).map(received)
    }

    /// Takes them out of a scan of [`Identity::input`].
    pub fn divert(
        &self,
        rows: Plan,
        identity: &Identity,
        context: Arc<TaskContext>,
    ) -> Result<Plan> {
        let inlet = take_once(&self.inlet)?;
        let partitions =
            execute_stream_partitioned(rows, context)?.into_iter().map(move |batches| {
                let (identity, inlet) = (identity.clone(), inlet.clone());
                let split = move |rows: RecordBatch| {
                    let (parts, inlet) = (identity.split(&rows), inlet.clone());
                    async move {
                        let [others, held] = parts?;
                        if held.num_rows() > 0 {
                            let reply = write_rows(&held, Vec::new())?;
                            inlet
                                .send(reply)
                                .await
                                .map_err(|_| refused("the query has ended here"))?;
                        }
                        Ok(others)
                    }
                };
                batches.and_then(split).boxed()
            });
        plan_of(identity.output(), partitions)
    }
}

/// Where the query was given: the rows that the workers have diverted, and how many have yet to end.
#[derive(Default)]
pub struct Diverted(Mutex<Option<(Arc<HardLinks>, usize)>>);

impl Diverted {
    /// Keeps the rows of one of `workers`. The stream gives nothing, and ends with theirs.
    pub fn keep(
        &self,
        replies: Replies,
        identity: &Identity,
        workers: usize,
        context: &Arc<TaskContext>,
    ) -> Batches {
        let links = match &mut *self.0.lock() {
            Some((links, _)) => Arc::clone(links),
            none => {
                Arc::clone(&none.insert((HardLinks::start(identity, context).into(), workers)).0)
            }
        };
        let schema = Arc::clone(identity.input.schema());
        let keep = move |reply: Vec<u8>| {
            let (links, rows) = (Arc::clone(&links), read_rows(&reply, &schema));
            async move { links.hold(&rows?).await.map(|()| None) }
        };
        replies.try_filter_map(keep).boxed()
    }

    /// Notes that a worker has ended. After the last, it gives all their rows, marked.
    pub fn finish(&self, identity: &Identity) -> Result<Option<Plan>> {
        let is_last = |(_, left): &mut (_, usize)| {
            *left -= 1;
            *left == 0
        };
        let links = self.0.lock().take_if(is_last);
        links.map(|(links, _)| plan_of(identity.output(), [links.finish()])).transpose()
    }
}
