//! A table whose rows are on the workers.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::project_schema;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::empty::EmptyExec;
use metafusion::extension::reference_time;
use metafusion::{LustreTable, SequentialTable, Table};

use crate::hard_links::identity_of;
use crate::portable::{Above, Dialect, encode_filter};
use crate::remote::Remote;
use crate::scan::{Origin, Scan};
use crate::topology::{Target, Topology};
use crate::{Cluster, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Lustre(Table),
    Changelog,
    OstObjects,
}

impl Kind {
    pub fn all() -> impl Iterator<Item = Self> {
        Table::ALL.map(Self::Lustre).into_iter().chain([Self::Changelog, Self::OstObjects])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Lustre(table) => table.name(),
            Self::Changelog => "changelog",
            Self::OstObjects => "ost_objects",
        }
    }

    /// The targets that its rows come from.
    pub fn targets(self, topology: &Topology) -> impl Iterator<Item = &Target> {
        topology.targets.iter().filter(move |it| it.offer.is_mdt != (self == Self::OstObjects))
    }

    /// The table of one worker's rows. It opens nothing until it is scanned.
    pub fn on(self, worker: usize, topology: &Topology) -> Arc<dyn TableProvider> {
        let own = self.targets(topology).filter(|it| it.worker == worker).map(|it| &it.offer.path);
        match self {
            Self::Lustre(table) => {
                let builder = LustreTable::builder(table, topology.mdts().map(|it| &it.name));
                Arc::new(builder.osts(topology.osts().map(|it| &it.name)).unchecked())
            }
            Self::Changelog => Arc::new(SequentialTable::changelog(own)),
            Self::OstObjects => Arc::new(SequentialTable::ost_objects(own)),
        }
    }
}

#[derive(Debug)]
pub struct RemoteTable {
    pub cluster: Cluster,
    pub origin: Origin,
    /// Those that have its rows.
    pub workers: Vec<usize>,
    /// It has the columns, and says which filters the workers take.
    pub model: Arc<dyn TableProvider>,
}

#[async_trait]
impl TableProvider for RemoteTable {
    fn schema(&self) -> SchemaRef {
        self.model.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let supports = self.model.supports_filters_pushdown(filters)?.into_iter().zip(filters);
        let if_portable = |(support, filter): (_, &&Expr)| match encode_filter(filter) {
            Some(_) => support,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(supports.map(if_portable).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let as_of = reference_time(session.config_options());
        let hole = Arc::new(EmptyExec::new(project_schema(&self.schema(), projection)?));
        let scan = Scan {
            origin: self.origin.clone(),
            projection: projection.cloned(),
            filters: filters.iter().filter_map(encode_filter).collect(),
            limit,
            as_of_micros: as_of.timestamp_micros(),
            time_zone: session.config_options().execution.time_zone.clone(),
            cells: None,
            columns: Vec::new(),
            worker: 0,
            topology: (*self.cluster.topology).clone(),
        };
        Ok(DataSourceExec::from_data_source(Remote {
            cluster: self.cluster.clone(),
            workers: self.workers.clone(),
            scan,
            above: Above::new(hole, Dialect::new(session.config().clone(), as_of, []))?,
            shown_filters: filters.iter().map(ToString::to_string).collect(),
            identity: identity_of(&*self.model, projection)?,
        }))
    }
}
