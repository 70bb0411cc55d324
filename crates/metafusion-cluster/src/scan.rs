//! One worker's share of a scan.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionContext;
use metafusion::extension::{Gather, Share, set_share};
use metafusion::{AgeBands, Table};
use serde::{Deserialize, Serialize};

use crate::Plan;
use crate::error::refused;
use crate::hard_links::{Pipe, identity_of};
use crate::owners::Directory;
use crate::portable::{Above, Dialect};
use crate::table::Kind;
use crate::topology::Topology;

/// Each batch of files costs some round trips to the other workers.
const FILES_PER_BATCH: &str = "32768";

/// Opens the tables on shared storage that a worker may read.
#[async_trait]
pub trait SharedStorage: Send + Sync {
    /// The table that was described to [`Cluster::in_shares`](crate::Cluster::in_shares). Its scans must give
    /// only the [share](metafusion::extension::share) of `ctx`.
    async fn table(
        &self,
        description: &str,
        ctx: &SessionContext,
    ) -> Result<Arc<dyn TableProvider>>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    /// With the name of a table.
    Targets(String),
    Shared(String),
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Targets(table) => write!(f, "lustre={table}"),
            Self::Shared(description) => write!(f, "shared={description}"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scan {
    pub origin: Origin,
    pub projection: Option<Vec<usize>>,
    pub filters: Vec<Vec<u8>>,
    pub limit: Option<usize>,
    pub as_of_micros: i64,
    pub time_zone: Option<String>,
    /// Those of the reply, as a batch of no rows.
    pub columns: Vec<u8>,
    /// If it is set, the rows become the cells of that index.
    pub cells: Option<Index>,
    /// The position of the worker that is asked.
    pub worker: usize,
    pub topology: Topology,
}

/// A [`Gather`] as it travels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Index {
    sketch: String,
    max_depth: usize,
    as_of_micros: i64,
    ages: Option<AgeBands>,
}

fn time(micros: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(micros).unwrap_or_default()
}

impl Scan {
    pub fn gathered(self, gather: &Gather) -> Self {
        Self {
            cells: Some(Index {
                sketch: gather.sketch.name().into(),
                max_depth: gather.max_depth,
                as_of_micros: gather.as_of.timestamp_micros(),
                ages: gather.ages.clone(),
            }),
            ..self
        }
    }

    async fn table(
        &self,
        shared: Option<&dyn SharedStorage>,
        ctx: &SessionContext,
    ) -> Result<Arc<dyn TableProvider>> {
        match &self.origin {
            Origin::Targets(name) => {
                let kind = Kind::all()
                    .find(|it| it.name() == name)
                    .ok_or_else(|| refused("there is no such table"))?;
                if kind == Kind::Lustre(Table::Files) {
                    ctx.state_ref()
                        .write()
                        .config_mut()
                        .options_mut()
                        .set("datafusion.execution.batch_size", FILES_PER_BATCH)?;
                }
                Ok(kind.on(self.worker, &self.topology))
            }
            Origin::Shared(description) => {
                let count = self.topology.addresses.len().try_into().map_err(refused)?;
                set_share(ctx, Share { position: self.worker, count });
                shared
                    .ok_or_else(|| refused("it has no root on shared storage"))?
                    .table(description, ctx)
                    .await
            }
        }
    }

    /// Runs on a worker. The rows that may share their inode with another's go to `hard_links`.
    pub async fn run(
        &self,
        above: &[u8],
        shared: Option<&dyn SharedStorage>,
        hard_links: &Pipe,
        owners: &Arc<Directory>,
        ctx: &SessionContext,
    ) -> Result<SendableRecordBatchStream> {
        ctx.state_ref().write().config_mut().options_mut().execution.time_zone =
            self.time_zone.clone();
        let dialect =
            Dialect::new(ctx.copied_config(), time(self.as_of_micros), owners.functions());
        let filters =
            self.filters.iter().map(|it| dialect.filter(it)).collect::<Result<Vec<_>>>()?;
        let (table, projection) = (self.table(shared, ctx).await?, self.projection.as_ref());
        let rows = match identity_of(&*table, projection)? {
            // An inode's first name may be outside the filters.
            Some(identity) => {
                let columns = identity.input.positions().into();
                let rows = table.scan(&ctx.state(), Some(&columns), &[], None).await?;
                hard_links.divert(rows, &identity, ctx.task_ctx())?
            }
            None => table.scan(&ctx.state(), projection, &filters, self.limit).await?,
        };
        self.output(&Above::decode(above, dialect)?, rows, ctx.task_ctx()).await
    }

    /// What `above`, and any index, make of some rows.
    pub async fn output(
        &self,
        above: &Above,
        rows: Plan,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let plan = above.over(rows)?;
        let Some(Index { sketch, max_depth, as_of_micros, ages }) = self.cells.clone() else {
            return execute_stream(plan, context);
        };
        let sketch = sketch.parse().map_err(refused)?;
        Gather { sketch, max_depth, as_of: time(as_of_micros), ages }.cells(plan, &context).await
    }
}
