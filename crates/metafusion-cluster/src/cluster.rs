//! The workers of one file system.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use futures::future::try_join_all;
use metafusion::Table;
use metafusion_lustre::Offer;
use parking_lot::Mutex;

use crate::client::{Batches, Client};
use crate::error::{at_worker, refused};
use crate::link::PATIENCE;
use crate::scan::Origin;
use crate::table::{Kind, RemoteTable};
use crate::task::{Request, Task};
use crate::topology::{Target, Topology, workers_of};
use crate::{Credentials, pushdown};

/// The workers that hold the MDTs, and any OSTs, of one Lustre file system.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub(crate) clients: Arc<[Client]>,
    pub(crate) topology: Arc<Topology>,
}

/// While it lives, every worker has its devices open for one scan.
pub struct Lease {
    pub id: u128,
    offers: Vec<Vec<Offer>>,
    _streams: Mutex<Vec<Batches>>,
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

impl Cluster {
    /// Asks the workers, each named as `HOST:PORT`, what they hold. It adds to `ctx` the planner rule
    /// that moves work to them. They must be able to reach each other under the same names.
    pub async fn connect(
        ctx: &SessionContext,
        addresses: &[impl AsRef<str>],
        credentials: Credentials,
    ) -> Result<Self> {
        let (mut addresses, mut seen): (Vec<String>, _) = (
            addresses.iter().map(|it| it.as_ref().trim().into()).collect(),
            std::collections::HashSet::new(),
        );
        addresses.retain(|it| seen.insert(it.clone()));
        let clients: Arc<[_]> =
            addresses.iter().map(|it| Client::new(it, &credentials)).collect::<Result<_>>()?;
        let topology = Topology::new(addresses, Lease::take(&clients, true).await?.offers)?;
        pushdown::register(ctx);
        Ok(Self { clients, topology: topology.into() })
    }

    /// Whether any worker has an OST.
    pub fn has_osts(&self) -> bool {
        self.topology.osts().next().is_some()
    }

    /// The table `files` of the workers' targets.
    pub fn files(&self) -> Result<Arc<dyn TableProvider>> {
        self.table(Kind::Lustre(Table::Files))
    }

    /// A table on shared storage, of which each worker reads a part. Their [`SharedStorage`](crate::SharedStorage)
    /// makes from `description` the same table as `model`.
    pub fn in_shares(
        &self,
        description: String,
        model: Arc<dyn TableProvider>,
    ) -> Arc<dyn TableProvider> {
        let workers = (0..self.clients.len()).collect();
        Arc::new(RemoteTable {
            cluster: self.clone(),
            origin: Origin::Shared(description),
            workers,
            model,
        })
    }

    fn table(&self, kind: Kind) -> Result<Arc<dyn TableProvider>> {
        let workers = workers_of(kind.targets(&self.topology));
        let first = workers.first().ok_or_else(|| refused("none of the workers has an MDT"))?;
        let (model, origin) =
            (kind.on(*first, &self.topology), Origin::Targets(kind.name().into()));
        Ok(Arc::new(RemoteTable { cluster: self.clone(), origin, workers, model }))
    }

    /// All the tables of the workers' targets, with their names: `files`, `inodes`, `changelog` and so on.
    pub fn tables(&self) -> Result<Vec<(&'static str, Arc<dyn TableProvider>)>> {
        let kinds = Kind::all().filter(|&it| it != Kind::OstObjects || self.has_osts());
        kinds.map(|kind| Ok((kind.name(), self.table(kind)?))).collect()
    }
}
