//! `lustre_fid2path` and `lustre_path2fid`. A FID goes to the worker of its MDT. A path goes to any
//! worker of an MDT, which passes it from server to server.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use futures::future::try_join_all;
use metafusion::Fid;
use metafusion::extension::{Direction, LookUp, LookUps, open_look_up};
use metafusion_lustre::paths_type;
use serde::{Deserialize, Serialize};

use crate::Cluster;
use crate::error::{at_worker, refused};
use crate::lease::Lease;
use crate::link::wait_for;
use crate::task::{Request, Task, read_rows, write_rows};
use crate::topology::{Topology, names_of, workers_of};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Translate {
    pub worker: usize,
    pub topology: Topology,
    wants_paths: bool,
}

fn one_column(kind: DataType) -> SchemaRef {
    Schema::new(vec![Field::new("value", kind, true)]).into()
}

fn write(values: ArrayRef) -> Result<Vec<u8>> {
    let rows = RecordBatch::try_new(one_column(values.data_type().clone()), vec![values])?;
    write_rows(&rows, Vec::new())
}

fn read(bytes: &[u8], kind: DataType) -> Result<ArrayRef> {
    Ok(Arc::clone(read_rows(bytes, &one_column(kind))?.column(0)))
}

impl Translate {
    /// Runs on a worker, and blocks.
    pub fn open(&self, ctx: &SessionContext) -> Result<LookUp> {
        open_look_up(ctx, &names_of(self.topology.mdts()))
    }

    /// So does this.
    pub fn answer(&self, look_up: &LookUp, texts: &[u8]) -> Result<Vec<u8>> {
        let direction = if self.wants_paths { Direction::FidToPath } else { Direction::PathToFid };
        write(look_up(direction, read(texts, DataType::Utf8)?.as_string())?)
    }
}

impl LookUps for Cluster {
    fn open(&self, config: &Arc<ConfigOptions>) -> Result<LookUp> {
        let (cluster, config) = (self.clone(), Arc::clone(config));
        let query = wait_for(async move {
            let lease = cluster.lease(&config).await?;
            Ok(Arc::new(Query { cluster, config, lease }))
        })?;
        Ok(Arc::new(move |direction, texts| {
            let (query, texts) = (Arc::clone(&query), texts.clone());
            wait_for(async move { query.translate(direction == Direction::FidToPath, texts).await })
        }))
    }
}

struct Query {
    cluster: Cluster,
    config: Arc<ConfigOptions>,
    lease: Lease,
}

impl Query {
    /// Any worker would give the right answer, by reading the others' blocks.
    fn holder(&self, text: &str) -> Option<usize> {
        let sequence = Fid::parse(text.as_bytes())?.seq;
        let range = self.lease.ranges.iter().find(|it| it.sequences.contains(&sequence));
        let index = range.map_or(0, |it| it.mdt);
        self.cluster.topology.mdts().find(|it| it.offer.index == index).map(|it| it.worker)
    }

    async fn translate(&self, wants_paths: bool, texts: StringArray) -> Result<ArrayRef> {
        let Cluster { clients, topology } = &self.cluster;
        let (workers, kind) =
            (workers_of(topology.mdts()), if wants_paths { paths_type() } else { DataType::Utf8 });
        // With no rows, one worker still gives the empty column.
        let mut shares = BTreeMap::from([(workers[0], Vec::new())]);
        for (row, text) in texts.iter().enumerate() {
            let holder = text.filter(|_| wants_paths).and_then(|it| self.holder(it));
            shares.entry(holder.unwrap_or(workers[0])).or_default().push((row, text));
        }
        let mut asked = Vec::new();
        let mut places = vec![(0, 0); texts.iter().len()];
        for (&worker, share) in &shares {
            (share.iter().enumerate()).for_each(|(at, it)| places[it.0] = (asked.len(), at));
            let payload = write(Arc::new(StringArray::from_iter(share.iter().map(|it| it.1))))?;
            let request = Translate { worker, topology: (**topology).clone(), wants_paths };
            let task = Task { payload, ..self.lease.task(Request::Translate(request.into())) };
            let (client, kind, rows) = (&clients[worker], kind.clone(), share.len());
            asked.push(async move {
                let values = read(&client.ask(task).await?.0, kind)?;
                let short = || at_worker(&client.address, &refused("its reply is short"));
                (values.len() == rows).then_some(values).ok_or_else(short)
            });
        }
        let answers = try_join_all(asked).await?;
        self.lease.take_findings(&self.cluster, workers, &self.config).await?;
        Ok(interleave(&Vec::from_iter(answers.iter().map(AsRef::as_ref)), &places)?)
    }
}
