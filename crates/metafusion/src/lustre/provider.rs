use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use metafusion_lustre::{Relation, Skip};

use super::Devices;
use super::filter::Condition;
use super::source::LustreSource;
use crate::constraint::stands_alone;
use crate::{Table, to_datafusion};

/// One of the tables over a set of MDTs. Each query opens the devices afresh.
///
/// ```
/// # fn main() -> datafusion::error::Result<()> {
/// # std::env::set_current_dir("../..")?;
/// # let ctx = datafusion::prelude::SessionContext::new();
/// use metafusion::{LustreTable, Table};
///
/// let inodes = LustreTable::builder(Table::Inodes, ["testdata/demo.mdt"]).skip_no_linkea(false);
/// ctx.register_table("inodes", inodes.build()?)?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct LustreTable {
    pub(super) devices: Devices,
    pub(super) relation: Relation<Condition>,
    pub(super) schema: SchemaRef,
}

/// The options of a [`LustreTable`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LustreTableBuilder {
    table: Table,
    devices: Devices,
    skip: Skip,
}

impl LustreTable {
    /// Starts to describe `table` over block devices or image files.
    pub fn builder(
        table: Table,
        devices: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> LustreTableBuilder {
        LustreTableBuilder { table, devices: Devices::new(devices), skip: Skip::default() }
    }

    /// In a join, each column's name starts with the number of its table.
    pub(super) fn new(devices: Devices, relation: Relation<Condition>) -> Self {
        let tables = relation.tables();
        let owners = (tables.iter().zip(1..))
            .flat_map(|((table, _), number)| vec![number; table.schema().fields().len()])
            .chain(relation.has_paths().then_some(0));
        let name = |(field, number): (Field, u32)| match tables.len() {
            1 => field,
            _ => field.clone().with_name(format!("t{number}_{}", field.name())),
        };
        let fields: Vec<_> = relation.fields().into_iter().zip(owners).map(name).collect();
        Self { devices, relation, schema: Schema::new(fields).into() }
    }

    /// The relation, with `filters` on its columns added.
    pub(super) fn filtered(&self, filters: &[Expr]) -> Result<Relation<Condition>> {
        let condition = |expr| {
            Condition::new(expr, &self.schema, |column| Ok(self.schema.index_of(&column.name)?))
        };
        Ok(self.relation.clone().filter(filters.iter().map(condition).collect::<Result<Vec<_>>>()?))
    }
}

impl LustreTableBuilder {
    /// Whether to leave out inodes that have no FID of their own. The default is true.
    /// [`Table::Dirstripe`] and [`Table::Files`] give the same rows either way.
    pub fn skip_no_fid(mut self, skip: bool) -> Self {
        self.skip.no_fid = skip;
        self
    }

    /// Whether to leave out inodes that have no link attribute. The default is true.
    /// [`Table::Dirstripe`] and [`Table::Files`] give the same rows either way.
    pub fn skip_no_linkea(mut self, skip: bool) -> Self {
        self.skip.no_linkea = skip;
        self
    }

    /// Some or all of the OSTs, from which [`Table::Files`] takes sizes and times. Other tables
    /// ignore them.
    pub fn osts(mut self, osts: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        if self.table == Table::Files {
            self.devices = self.devices.with_osts(osts);
        }
        self
    }

    /// Checks that the devices are MDTs of one file system, and for [`Table::Files`] all of them.
    /// It knows no session: with `metafusion.retired_mdts`, use [`Self::unchecked`].
    pub fn build(self) -> Result<Arc<LustreTable>> {
        let mdts = self.devices.glance(&ConfigOptions::default())?;
        if self.table == Table::Files {
            mdts.with_osts(&self.devices.osts)
                .and_then(|it| it.require_all())
                .map_err(to_datafusion)?;
        }
        Ok(Arc::new(self.unchecked()))
    }

    /// The table, without a look at the devices. Queries make the same checks as [`Self::build`].
    pub fn unchecked(self) -> LustreTable {
        let skip = if self.table.takes_skip() { self.skip } else { Skip::default() };
        LustreTable::new(self.devices, Relation::table(self.table, skip))
    }
}

#[async_trait]
impl TableProvider for LustreTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let paths = self.schema.fields().last().filter(|_| self.relation.has_paths());
        let reads_paths = |filter: &Expr| {
            paths
                .is_some_and(|paths| filter.column_refs().iter().any(|it| it.name == *paths.name()))
        };
        let support = |filter: &&Expr| match stands_alone(filter) && !reads_paths(filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection =
            projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let relation = self.filtered(filters)?.try_map(&|condition| condition.compile(session))?;
        let schema = self.schema.project(&projection)?.into();
        let source = LustreSource::new(
            self.devices.clone(),
            relation,
            projection,
            schema,
            limit,
            session.config_options(),
        )?;
        Ok(DataSourceExec::from_data_source(source))
    }
}
