//! Holds the workers' devices open for a scan.

use std::collections::BTreeSet;

use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use futures::future::try_join_all;
use metafusion::extension::deliver;
use metafusion_lustre::Offer;
use parking_lot::Mutex;

use crate::client::{Client, Replies};
use crate::error::{at_worker, refused};
use crate::link::PATIENCE;
use crate::task::{Request, Task};
use crate::topology::{Target, Topology};
use crate::{Cluster, findings};

/// While it lives, every worker has its devices open for one scan.
pub struct Lease {
    pub id: u128,
    pub offers: Vec<Vec<Offer>>,
    _streams: Mutex<Vec<Replies>>,
}

impl Lease {
    pub async fn take(clients: &[Client], ignores_journal: bool) -> Result<Self> {
        let id = uuid::Uuid::new_v4().as_u128();
        let open = async |client: &Client| {
            let ask = client.ask(Task {
                lease: id,
                request: Request::Open { ignores_journal },
                payload: Vec::new(),
            });
            // A journal of 4 GiB takes a while to index.
            let patience = if ignores_journal { 2 * PATIENCE } else { 60 * PATIENCE };
            let late = |_| {
                at_worker(
                    &client.address,
                    &refused(format!("it has not opened its devices in {patience:?}")),
                )
            };
            let (reply, stream) = tokio::time::timeout(patience, ask).await.map_err(late)??;
            Result::<_>::Ok((
                serde_json::from_slice::<Vec<Offer>>(&reply).map_err(refused)?,
                stream,
            ))
        };
        let (offers, streams) = try_join_all(clients.iter().map(open)).await?.into_iter().unzip();
        Ok(Self { id, offers, _streams: Mutex::new(streams) })
    }

    /// A task under this lease, with no payload.
    pub fn task(&self, request: Request) -> Task {
        Task { lease: self.id, request, payload: Vec::new() }
    }

    /// Takes what the work of `workers` found, there and on the OSTs. This also proves that they
    /// were still there when it ended.
    pub async fn conclude(
        &self,
        cluster: &Cluster,
        workers: impl IntoIterator<Item = usize>,
        config: &ConfigOptions,
    ) -> Result<()> {
        let osts = cluster.topology.osts().map(|it| it.worker);
        for worker in BTreeSet::from_iter(osts.chain(workers)) {
            let client = &cluster.clients[worker];
            let (reply, _) = client.ask(self.task(Request::Findings)).await?;
            deliver(findings::decode(&reply, &client.address)?, config)?;
        }
        Ok(())
    }

    /// Fails if a worker has been started again with other devices.
    pub fn check(&self, topology: &Topology) -> Result<()> {
        let is_gone = |it: &&Target| {
            !self.offers[it.worker]
                .iter()
                .any(|now| now.uuid == it.offer.uuid && now.path == it.offer.path)
        };
        match topology.targets.iter().find(is_gone) {
            Some(it) => Err(at_worker(
                &topology.addresses[it.worker],
                &refused(format!("it no longer serves {}", it.offer.target)),
            )),
            None => Ok(()),
        }
    }
}
