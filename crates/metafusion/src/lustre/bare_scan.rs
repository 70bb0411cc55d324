//! What the planner rules look for, to move work into a scan.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection};
use metafusion_lustre::{Key, Skip};

use super::LustreTable;

/// A plan that is only a scan, under aliases and a choice of columns.
pub struct BareScan {
    /// It includes the scan's filters.
    pub table: LustreTable,
    /// For each column of the plan, its position in the table.
    pub columns: Vec<usize>,
}

impl BareScan {
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        match plan {
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() => {
                let provider = source_as_provider(&scan.source).ok()?;
                let table =
                    provider.downcast_ref::<LustreTable>().filter(|it| !it.relation.has_paths())?;
                let columns = scan
                    .projection
                    .clone()
                    .unwrap_or_else(|| (0..table.schema.fields().len()).collect());
                Some(Self {
                    table: LustreTable {
                        relation: table.filtered(&scan.filters).ok()?,
                        ..table.clone()
                    },
                    columns,
                })
            }
            LogicalPlan::SubqueryAlias(alias) => Self::of(&alias.input),
            LogicalPlan::Projection(projection) => {
                let below = Self::of(&projection.input)?;
                let position = |expr| below.position(expr, projection.input.schema());
                Some(Self {
                    columns: projection.expr.iter().map(position).collect::<Option<_>>()?,
                    ..below
                })
            }
            _ => None,
        }
    }

    /// The position in the table of `expr`, if that is a column of the plan.
    pub fn position(&self, expr: &Expr, schema: &DFSchema) -> Option<usize> {
        match expr {
            Expr::Alias(alias) => self.position(&alias.expr, schema),
            Expr::Column(column) => Some(self.columns[schema.maybe_index_of_column(column)?]),
            _ => None,
        }
    }

    pub fn is_fid(&self, expr: &Expr, schema: &DFSchema) -> bool {
        self.position(expr, schema)
            .is_some_and(|at| self.table.relation.keys()[at] == Some(Key::Fid))
    }

    /// Lustre's own files have the same FIDs on every MDT, and some have none.
    pub fn has_distinct_fids(&self) -> bool {
        self.table.relation.tables().iter().all(|&(_, skip)| skip == Skip::default())
    }
}

/// A scan of `table` that gives the columns at some positions, each under a name.
pub fn scan_as(
    table: LustreTable,
    outputs: &[usize],
    names: impl Iterator<Item = Column>,
) -> Result<LogicalPlan> {
    let mut projection = outputs.to_vec();
    projection.sort_unstable();
    projection.dedup();
    let (name, schema) = (TableReference::bare("lustre_fused"), Arc::clone(&table.schema));
    let source = provider_as_source(Arc::new(table));
    let scan = LogicalPlanBuilder::scan(name.clone(), source, Some(projection))?.build()?;
    let renamed = outputs.iter().zip(names).map(|(&at, output)| {
        Expr::Column(Column::new(Some(name.clone()), schema.field(at).name()))
            .alias_qualified(output.relation, output.name)
    });
    Ok(LogicalPlan::Projection(Projection::try_new(renamed.collect(), scan.into())?))
}
