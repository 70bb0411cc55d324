//! One worker's share of a scan.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionContext;
use metafusion::extension::{Gather, Share, set_share};
use metafusion::{AgeBands, Table};
use serde::{Deserialize, Serialize};

use crate::error::refused;
use crate::portable::{Above, decode_filter};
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
    /// If it is set, the rows become the cells of an index with this sketch, depth, reference time
    /// and bands of age.
    pub cells: Option<(String, usize, i64, Option<AgeBands>)>,
    /// The position of the worker that is asked.
    pub worker: usize,
    pub topology: Topology,
}

fn time(micros: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(micros).unwrap_or_default()
}

impl Scan {
    pub fn gathered(self, gather: &Gather) -> Self {
        Self {
            cells: Some((
                gather.sketch.name().into(),
                gather.max_depth,
                gather.as_of.timestamp_micros(),
                gather.ages.clone(),
            )),
            ..self
        }
    }

    pub fn schema(&self, above: &[u8]) -> Result<SchemaRef> {
        match self.cells {
            Some(_) => Ok(Gather::schema()),
            None => Ok(Above::decode(above, time(self.as_of_micros))?.plan.schema()),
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

    pub async fn run(
        &self,
        above: &[u8],
        shared: Option<&dyn SharedStorage>,
        ctx: &SessionContext,
    ) -> Result<SendableRecordBatchStream> {
        let filters =
            self.filters.iter().map(|it| decode_filter(it)).collect::<Result<Vec<_>>>()?;
        let table = self.table(shared, ctx).await?;
        let rows = table.scan(&ctx.state(), self.projection.as_ref(), &filters, self.limit).await?;
        let plan = Above::decode(above, time(self.as_of_micros))?.over(rows)?;
        let Some((sketch, max_depth, as_of, ages)) = &self.cells else {
            return execute_stream(plan, ctx.task_ctx());
        };
        let gather = Gather {
            sketch: sketch.parse().map_err(refused)?,
            max_depth: *max_depth,
            as_of: time(*as_of),
            ages: ages.clone(),
        };
        gather.cells(plan, &ctx.task_ctx()).await
    }
}
