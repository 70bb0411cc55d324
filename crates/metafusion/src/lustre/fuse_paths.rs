//! The planner rule that gives `lustre_fid2path` of a scan's own FIDs to that scan, which would
//! otherwise print each FID for the function to parse, look up and read again.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use metafusion_lustre::Table;

use super::LustreTable;
use super::bare_scan::{BareScan, scan_as};
use super::path_functions::fid2path_arguments;

#[derive(Debug)]
pub struct FusePaths;

impl OptimizerRule for FusePaths {
    fn name(&self) -> &str {
        "fuse_lustre_paths"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Projection(Projection { input, expr, .. }) = &plan else {
            return Ok(Transformed::no(plan));
        };
        let options = config.options();
        let calls = |expr: &Expr| expr.exists(|it| Ok(fid2path_arguments(it, &options).is_some()));
        let has_call = expr.iter().any(|it| calls(it).unwrap_or(false));
        let Some(scan) = has_call.then(|| BareScan::of(input)).flatten().filter(is_by_inode) else {
            return Ok(Transformed::no(plan));
        };
        let (paths, names) = (
            Column::from_name(config.alias_generator().next("__paths")),
            NamePreserver::new(&plan),
        );
        let replace = |expr: Expr| match fid2path_arguments(&expr, &options) {
            Some((fid, devices))
                if scan.is_fid(fid, input.schema()) && devices == scan.table.devices =>
            {
                Ok(Transformed::yes(Expr::Column(paths.clone())))
            }
            _ => Ok(Transformed::no(expr)),
        };
        let rewritten: Vec<_> = (expr.iter())
            .map(|it| Ok(names.save(it).restore(it.clone().transform_down(replace)?.data)))
            .collect::<Result<_>>()?;
        if rewritten == *expr {
            return Ok(Transformed::no(plan));
        }
        let BareScan { table: LustreTable { devices, relation, schema }, mut columns } = scan;
        columns.push(schema.fields().len());
        let outputs = input.schema().columns().into_iter().chain([paths]);
        let fused = scan_as(LustreTable::new(devices, relation.with_paths()), &columns, outputs)?;
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(rewritten, fused.into())?)))
    }
}

/// Whether each row's FID is that of the inode which the scan holds. `files` has its paths already.
fn is_by_inode(scan: &BareScan) -> bool {
    let relation = &scan.table.relation;
    scan.has_distinct_fids()
        && relation.always_has_own_fid()
        && relation.tables().iter().all(|&(table, _)| table != Table::Files)
}
