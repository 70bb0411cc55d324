//! The workers of one file system.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use metafusion::Table;
use metafusion::extension::{DefaultMdts, set_default_mdts};

use crate::client::Client;
use crate::error::refused;
use crate::lease::Lease;
use crate::scan::Origin;
use crate::table::{Kind, RemoteTable};
use crate::topology::{Topology, workers_of};
use crate::{Credentials, pushdown};

/// The workers that hold the MDTs, and any OSTs, of one Lustre file system.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub(crate) clients: Arc<[Client]>,
    pub(crate) topology: Arc<Topology>,
}

impl Cluster {
    /// Asks the workers, each named as `HOST:PORT`, what they hold. It adds to `ctx` the planner rule
    /// that moves work to them, and makes their MDTs those of `lustre_fid2path(fid)` and
    /// `lustre_path2fid(path)`. They must be able to reach each other under the same names.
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
        let topology = Topology::new(addresses, Lease::take(&clients, true, &[]).await?.offers)?;
        pushdown::register(ctx);
        let cluster = Self { clients, topology: topology.into() };
        if cluster.topology.mdts().next().is_some() {
            set_default_mdts(ctx, DefaultMdts::Elsewhere(Arc::new(cluster.clone())));
        }
        Ok(cluster)
    }

    /// The same, with [`Credentials::from_environment`].
    pub async fn from_environment(
        ctx: &SessionContext,
        addresses: &[impl AsRef<str>],
    ) -> Result<Self> {
        Self::connect(ctx, addresses, Credentials::from_environment()?).await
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
