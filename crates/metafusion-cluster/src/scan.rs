//! One worker's share of a scan.

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionContext;
use metafusion::extension::Gather;
use serde::{Deserialize, Serialize};

use crate::error::refused;
use crate::portable::{Above, decode_filter};
use crate::table::Kind;
use crate::topology::Topology;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scan {
    pub table: String,
    pub projection: Option<Vec<usize>>,
    pub filters: Vec<Vec<u8>>,
    pub limit: Option<usize>,
    pub as_of_micros: i64,
    /// If it is set, the rows become the cells of an index with this sketch, depth and reference time.
    pub cells: Option<(String, usize, i64)>,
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

    pub async fn run(
        &self,
        above: &[u8],
        ctx: &SessionContext,
    ) -> Result<SendableRecordBatchStream> {
        let kind = Kind::all()
            .find(|it| it.name() == self.table)
            .ok_or_else(|| refused("there is no such table"))?;
        let filters =
            self.filters.iter().map(|it| decode_filter(it)).collect::<Result<Vec<_>>>()?;
        let table = kind.on(self.worker, &self.topology);
        let rows = table.scan(&ctx.state(), self.projection.as_ref(), &filters, self.limit).await?;
        let plan = Above::decode(above, time(self.as_of_micros))?.over(rows)?;
        let Some((sketch, max_depth, as_of)) = &self.cells else {
            return execute_stream(plan, ctx.task_ctx());
        };
        let gather = Gather {
            sketch: sketch.parse().map_err(refused)?,
            max_depth: *max_depth,
            as_of: time(*as_of),
        };
        gather.cells(plan, &ctx.task_ctx()).await
    }
}
