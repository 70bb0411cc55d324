//! The planner rule that makes a join of Lustre tables on `fid` into one scan.
//!
//! A FID names one inode, so all rows that such a join pairs come from the same inode. The scan
//! pairs them as it decodes, and no hash table of a billion FIDs is built. The result is again a
//! scan, so longer chains of joins fuse one by one.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, build_join_schema};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use metafusion_lustre::{self as lustre, JoinKind, Relation};

use super::LustreTable;
use super::bare_scan::{BareScan, scan_as};
use super::filter::Condition;
use crate::constraint::stands_alone;

#[derive(Debug)]
pub struct FuseJoins;

impl OptimizerRule for FuseJoins {
    fn name(&self) -> &str {
        "fuse_lustre_joins"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(join) = &plan else { return Ok(Transformed::no(plan)) };
        for attempt in [fuse, regroup, probe_the_scan] {
            if let Some(better) = attempt(join)? {
                return Ok(Transformed::yes(better));
            }
        }
        Ok(Transformed::no(plan))
    }
}

fn fuse(join: &Join) -> Result<Option<LogicalPlan>> {
    let (kind, is_mirrored) = match join.join_type {
        JoinType::Inner => (JoinKind::Inner, false),
        JoinType::Full => (JoinKind::Full, false),
        JoinType::Left => (JoinKind::Left, false),
        JoinType::Right => (JoinKind::Left, true),
        JoinType::LeftSemi => (JoinKind::Semi, false),
        JoinType::RightSemi => (JoinKind::Semi, true),
        JoinType::LeftAnti => (JoinKind::Anti, false),
        JoinType::RightAnti => (JoinKind::Anti, true),
        JoinType::LeftMark | JoinType::RightMark => return Ok(None),
    };
    let (Some(left), Some(right)) = (BareScan::of(&join.left), BareScan::of(&join.right)) else {
        return Ok(None);
    };
    let (left_schema, right_schema) = (join.left.schema(), join.right.schema());
    let is_on_fid =
        |(a, b): &(Expr, Expr)| left.is_fid(a, left_schema) && right.is_fid(b, right_schema);
    let always_own_fid =
        left.table.relation.always_has_own_fid() && right.table.relation.always_has_own_fid();
    let treats_null_apart =
        join.null_aware || join.null_equality != NullEquality::NullEqualsNothing;
    let is_fusable = join.on.iter().any(is_on_fid)
        && left.table.devices == right.table.devices
        && left.has_distinct_fids()
        && right.has_distinct_fids()
        && (!treats_null_apart || (always_own_fid && join.on.len() == 1))
        && !(left.table.relation.has_strays() && right.table.relation.has_strays());
    let equalities = join
        .on
        .iter()
        .filter(|pair| !(always_own_fid && is_on_fid(pair)))
        .map(|(a, b)| a.clone().eq(b.clone()));
    let conditions: Vec<Expr> =
        equalities.chain(join.filter.iter().flat_map(split_conjunction).cloned()).collect();
    if !is_fusable || !conditions.iter().all(stands_alone) {
        return Ok(None);
    }

    let mut sides = [(&left, left_schema), (&right, right_schema)];
    if is_mirrored {
        sides.reverse();
    }
    let [(first, first_schema), (second, second_schema)] = sides;
    let position_of = |column: &Column| match first_schema.maybe_index_of_column(column) {
        Some(at) => Ok(first.columns[at]),
        None => Ok(first.table.schema.fields().len()
            + second.columns[second_schema.index_of_column(column)?]),
    };
    let joined = |on| {
        let (left, right) = (first.table.relation.clone(), second.table.relation.clone());
        LustreTable::new(
            first.table.devices.clone(),
            Relation::join(lustre::Join { left, right, kind, on }),
        )
    };
    let schema = joined(Vec::new()).schema;
    let on = conditions
        .iter()
        .map(|expr| Condition::new(expr, &schema, position_of))
        .collect::<Result<_>>()?;
    let outputs = join.schema.columns().iter().map(position_of).collect::<Result<Vec<_>>>()?;
    scan_as(joined(on), &outputs, join.schema.columns().into_iter()).map(Some)
}

/// Turns `(a JOIN b) JOIN c` into `a JOIN (b JOIN c)`, where `b` and `c` then fuse.
fn regroup(join: &Join) -> Result<Option<LogicalPlan>> {
    let inner = match &*join.left {
        LogicalPlan::Projection(it)
            if it.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) =>
        {
            &*it.input
        }
        other => other,
    };
    let LogicalPlan::Join(inner) = inner else { return Ok(None) };
    if join.join_type != JoinType::Inner || inner.join_type != JoinType::Inner {
        return Ok(None);
    }
    for (is_left, partner) in [(false, &inner.right), (true, &inner.left)] {
        let moved = with_inputs(join, partner, &join.right)?;
        let expressions = join.on.iter().flat_map(|(a, b)| [a, b]).chain(&join.filter);
        if expressions.flat_map(Expr::column_refs).all(|column| moved.schema.has_column(column))
            && let Some(fused) = fuse(&moved)?.map(Arc::new)
        {
            let (left, right) =
                if is_left { (&fused, &inner.right) } else { (&inner.left, &fused) };
            return in_order_of(&join.schema, with_inputs(inner, left, right)?).map(Some);
        }
    }
    Ok(None)
}

/// Puts a scan on the probing side of a join with other data, whose keys can then drive look-ups.
/// DataFusion swaps them back if it knows the other data to be larger.
fn probe_the_scan(join: &Join) -> Result<Option<LogicalPlan>> {
    let Some(side) =
        BareScan::of(&join.left).filter(|_| !join.null_aware && join.join_type.supports_swap())
    else {
        return Ok(None);
    };
    let keys = side.table.relation.keys();
    let is_key = |(expr, _): &(Expr, Expr)| {
        let column = if let Expr::Cast(cast) = expr { &cast.expr } else { expr };
        side.position(column, join.left.schema()).is_some_and(|at| keys[at].is_some())
    };
    let is_mark = matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark);
    if is_mark
        || !join.on.iter().any(is_key)
        || join.right.exists(|plan| Ok(BareScan::of(plan).is_some()))?
    {
        return Ok(None);
    }
    let on = join.on.iter().map(|(a, b)| (b.clone(), a.clone())).collect();
    let swapped = Join { on, join_type: join.join_type.swap(), ..join.clone() };
    in_order_of(&join.schema, with_inputs(&swapped, &join.right, &join.left)?).map(Some)
}

fn with_inputs(join: &Join, left: &Arc<LogicalPlan>, right: &Arc<LogicalPlan>) -> Result<Join> {
    let schema = build_join_schema(left.schema(), right.schema(), &join.join_type)?.into();
    Ok(Join { left: Arc::clone(left), right: Arc::clone(right), schema, ..join.clone() })
}

fn in_order_of(schema: &DFSchemaRef, join: Join) -> Result<LogicalPlan> {
    let columns = schema.columns().into_iter().map(Expr::Column).collect();
    Ok(LogicalPlan::Projection(Projection::try_new(columns, LogicalPlan::Join(join).into())?))
}
