//! Holds the workers' devices open for a scan.

use std::collections::BTreeSet;

use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use futures::future::try_join_all;
use metafusion::extension::{deliver, device_settings};
use metafusion_lustre::{Offer, SequenceRange};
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
    pub ranges: Vec<SequenceRange>,
    _streams: Mutex<Vec<Replies>>,
}

/// The reply to [`Request::Open`].
pub type Inventory = (Vec<Offer>, Vec<SequenceRange>);

impl Cluster {
    /// Opens the devices as a query with these settings does.
    pub(crate) async fn lease(&self, config: &ConfigOptions) -> Result<Lease> {
        let (ignores_journal, retired_mdts) = device_settings(config);
        let lease = Lease::take(&self.clients, ignores_journal, &retired_mdts).await?;
        lease.check(&self.topology).map(|()| lease)
    }
}

impl Lease {
    pub async fn take(clients: &[Client], ignores_journal: bool, retired: &[u32]) -> Result<Self> {
        let id = uuid::Uuid::new_v4().as_u128();
        let open = async |client: &Client| {
            let ask = client.ask(Task {
                lease: id,
                request: Request::Open { ignores_journal, retired_mdts: retired.into() },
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
            Result::<_>::Ok((serde_json::from_slice::<Inventory>(&reply).map_err(refused)?, stream))
        };
        let ((offers, ranges), streams): ((_, Vec<_>), _) =
            try_join_all(clients.iter().map(open)).await?.into_iter().unzip();
        Ok(Self { id, offers, ranges: ranges.concat(), _streams: Mutex::new(streams) })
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
        let workers = BTreeSet::from_iter(osts.chain(workers));
        self.take_findings(cluster, Vec::from_iter(workers), config).await
    }

    pub async fn take_findings(
        &self,
        cluster: &Cluster,
        workers: Vec<usize>,
        config: &ConfigOptions,
    ) -> Result<()> {
        let take = async |worker: usize| {
            let client = &cluster.clients[worker];
            findings::decode(&client.ask(self.task(Request::Findings)).await?.0, &client.address)
        };
        let reports = try_join_all(workers.into_iter().map(take)).await?;
        reports.into_iter().try_for_each(|report| deliver(report, config))
    }

    /// Fails if a worker has been started again with other devices.
    fn check(&self, topology: &Topology) -> Result<()> {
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
