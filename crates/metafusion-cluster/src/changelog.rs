//! Follows changelogs. Each worker reads its own, and sends the rows that have changed.

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use futures::future::try_join_all;
use metafusion::Table;
use metafusion::extension::open_mdts;
use metafusion_lustre::{Change, Error, Followed, Gap, Mark};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::Sender;

use crate::Cluster;
use crate::error::{at_worker, refused};
use crate::task::{Request, read_rows, write_rows};
use crate::topology::{Topology, names_of, workers_of};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Follow {
    pub worker: usize,
    pub topology: Topology,
    /// With the most records that are worth following. `None` only asks for the marks.
    since: Option<(Vec<Mark>, u64)>,
}

/// A reply is this as a line of JSON, and then any rows.
#[derive(Serialize, Deserialize)]
enum Message {
    Rows,
    Gone(Vec<String>),
    GoneBelow(Vec<String>),
    End(Result<Followed, Gap>),
}

impl Message {
    fn line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("it is plain data");
        line.push(b'\n');
        line
    }
}

impl Follow {
    /// Runs on a worker, and blocks.
    pub fn answer(
        &self,
        ctx: &SessionContext,
        send: impl Fn(Vec<u8>) -> Result<()> + Sync,
    ) -> Result<()> {
        let mdts =
            open_mdts(ctx, &names_of(self.topology.mdts()), &names_of(self.topology.osts()))?;
        let reply = |change| match change {
            Change::Rows(rows) => write_rows(&rows, Message::Rows.line()),
            Change::Gone(paths) => Ok(Message::Gone(paths).line()),
            Change::GoneBelow(prefixes) => Ok(Message::GoneBelow(prefixes).line()),
        };
        let visit = |it| reply(it).and_then(&send).map_err(|it| Error::Caller(it.into()));
        let outcome = match &self.since {
            Some((marks, most_records)) => mdts.changes_since(marks, *most_records, visit),
            None => mdts.marks().map(|marks| Ok(Followed { records: 0, marks })),
        };
        send(Message::End(outcome.map_err(refused)?).line())
    }
}

impl Cluster {
    /// The present place in each changelog that is on. Take it before a scan, and not after.
    pub async fn marks(&self, ctx: &SessionContext) -> Result<Vec<Mark>> {
        let (outlet, _) = tokio::sync::mpsc::channel(1);
        Ok(self.follow(ctx, None, &outlet).await?.map_err(refused)?.marks)
    }

    /// Sends what has changed since `marks`, unless a worker has over `most_records`. After a
    /// [`Gap`], or if the monitor of `ctx` is told of anything unreadable, what was sent is not all.
    pub async fn changes_since(
        &self,
        ctx: &SessionContext,
        marks: Vec<Mark>,
        most_records: u64,
        outlet: Sender<Change>,
    ) -> Result<Result<Followed, Gap>> {
        self.follow(ctx, Some((marks, most_records)), &outlet).await
    }

    async fn follow(
        &self,
        ctx: &SessionContext,
        since: Option<(Vec<Mark>, u64)>,
        outlet: &Sender<Change>,
    ) -> Result<Result<Followed, Gap>> {
        let (config, schema) = (ctx.copied_config(), Table::Files.schema());
        let lease = self.lease(config.options()).await?;
        let follow_on = async |worker: usize| {
            let (client, topology) = (&self.clients[worker], (*self.topology).clone());
            let request = Request::Follow(Follow { worker, topology, since: since.clone() }.into());
            let mut replies = client.replies(lease.task(request));
            while let Some(reply) = replies.try_next().await? {
                let line = reply.split_inclusive(|&it| it == b'\n').next().unwrap_or_default();
                let change = match serde_json::from_slice(line).map_err(refused)? {
                    Message::Rows => Change::Rows(read_rows(&reply[line.len()..], &schema)?),
                    Message::Gone(paths) => Change::Gone(paths),
                    Message::GoneBelow(prefixes) => Change::GoneBelow(prefixes),
                    Message::End(outcome) => return Ok(outcome),
                };
                outlet.send(change).await.map_err(|_| refused("cancelled"))?;
            }
            Err(at_worker(&client.address, &refused("its changes were cut short")))
        };
        let workers = workers_of(self.topology.mdts());
        let outcomes = try_join_all(workers.iter().copied().map(follow_on)).await?;
        // One that has ended may still find damage, for another that asks it.
        lease.conclude(self, workers, config.options()).await?;
        let add = |mut all: Followed, one: Result<Followed, Gap>| {
            let Followed { records, marks } = one?;
            all.records += records;
            all.marks.extend(marks);
            Ok(all)
        };
        Ok(outcomes.into_iter().try_fold(Followed::default(), add))
    }
}
