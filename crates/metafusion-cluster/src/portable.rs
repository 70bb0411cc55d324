//! Which expressions and operators may be sent to a worker, and their encoding.
//!
//! A function travels as its name. So each is decoded again before it is sent, and stays behind unless
//! it comes out the same.

use std::sync::{Arc, LazyLock};

use chrono::{DateTime, Utc};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::prelude::SessionContext;
use datafusion_proto::bytes::{Serializeable, physical_plan_from_bytes, physical_plan_to_bytes};

use crate::Plan;
use crate::error::refused;

/// These open files that their arguments name, or give each machine's own answer.
const LOCAL_FUNCTIONS: [&str; 4] =
    ["lustre_fid2path", "lustre_path2fid", "user_name", "group_name"];

fn session() -> SessionContext {
    static SESSION: LazyLock<SessionContext> = LazyLock::new(|| {
        let ctx = SessionContext::new();
        metafusion::register(&ctx);
        LOCAL_FUNCTIONS.iter().for_each(|name| ctx.deregister_udf(name));
        ctx
    });
    SESSION.clone()
}

fn functions(as_of: DateTime<Utc>) -> Arc<TaskContext> {
    let ctx = SessionContext::new_with_state(session().state());
    metafusion::extension::fix_reference_time(&ctx, as_of);
    ctx.task_ctx()
}

pub fn encode_filter(filter: &Expr) -> Option<Vec<u8>> {
    let filter = datafusion::logical_expr::expr_rewriter::unnormalize_col(filter.clone());
    let bytes = filter.to_bytes().ok()?;
    (decode_filter(&bytes).ok()? == filter).then(|| bytes.into())
}

pub fn decode_filter(bytes: &[u8]) -> Result<Expr> {
    Expr::from_bytes_with_ctx(bytes, &session().task_ctx())
}

/// Whether an operator does its part on any share of the rows, and reads and writes nothing.
fn may_run_on_worker(plan: &Plan) -> bool {
    let is_partial = |it: &AggregateExec| *it.mode() == AggregateMode::Partial;
    plan.is::<FilterExec>()
        || plan.is::<ProjectionExec>()
        || plan.downcast_ref().is_some_and(is_partial)
}

fn is_same(a: &Plan, b: &Plan) -> bool {
    fn both<'a, T: datafusion::physical_plan::ExecutionPlan>(
        a: &'a Plan,
        b: &'a Plan,
    ) -> Option<(&'a T, &'a T)> {
        a.downcast_ref().zip(b.downcast_ref())
    }
    let same_aggregates = |(a, b): (&AggregateExec, &AggregateExec)| {
        a.group_expr().expr() == b.group_expr().expr()
            && a.filter_expr() == b.filter_expr()
            && a.aggr_expr()
                .iter()
                .zip(b.aggr_expr())
                .all(|(a, b)| a.fun() == b.fun() && a.expressions() == b.expressions())
    };
    a.schema() == b.schema()
        && (both::<FilterExec>(a, b).is_some_and(|(a, b)| a.predicate() == b.predicate())
            || both::<ProjectionExec>(a, b).is_some_and(|(a, b)| a.expr() == b.expr())
            || both(a, b).is_some_and(same_aggregates))
}

fn with_input(plan: &Plan, input: Plan) -> Result<Plan> {
    Arc::clone(plan).replace_children(
        vec![input],
        ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute),
    )
}

/// A chain of operators, which ends in an [`EmptyExec`] where the scan will be.
#[derive(Clone, Debug)]
pub struct Above {
    pub plan: Plan,
    pub encoded: Vec<u8>,
    as_of: DateTime<Utc>,
}

impl Above {
    pub fn new(plan: Plan, as_of: DateTime<Utc>) -> Result<Self> {
        Ok(Self { encoded: physical_plan_to_bytes(Arc::clone(&plan))?.into(), plan, as_of })
    }

    pub fn decode(encoded: &[u8], as_of: DateTime<Utc>) -> Result<Self> {
        Ok(Self {
            plan: physical_plan_from_bytes(encoded, &functions(as_of))?,
            encoded: encoded.into(),
            as_of,
        })
    }

    /// The chain with one more operator on top, if that can be sent.
    pub fn under(&self, operator: &Plan) -> Option<Self> {
        let plan =
            may_run_on_worker(operator).then(|| with_input(operator, Arc::clone(&self.plan)))?;
        let longer = Self::new(plan.ok()?, self.as_of).ok()?;
        is_same(&longer.plan, &Self::decode(&longer.encoded, self.as_of).ok()?.plan)
            .then_some(longer)
    }

    /// The chain above a scan. It fails for any operator that a worker must not run.
    pub fn over(&self, scan: Plan) -> Result<Plan> {
        fn fill(plan: &Plan, scan: Plan) -> Result<Plan> {
            match plan.children()[..] {
                [] if plan.is::<EmptyExec>() && plan.schema() == scan.schema() => Ok(scan),
                [input] if may_run_on_worker(plan) => with_input(plan, fill(input, scan)?),
                _ => Err(refused(format!("a worker does not run {}", plan.name()))),
            }
        }
        fill(&self.plan, scan)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::col;

    use super::*;

    #[tokio::test]
    async fn a_worker_neither_reads_nor_writes_other_files() {
        let ctx = SessionContext::new();
        metafusion::register(&ctx);
        for sql in ["COPY (SELECT 1) TO 'never.csv'", "SELECT * FROM other"] {
            let options = datafusion::prelude::CsvReadOptions::new().file_extension("tsv");
            let _ = ctx
                .register_csv("other", "../../testdata/demo-truth.tsv", options.delimiter(b'\t'))
                .await;
            let plan = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
            let sent = Above::new(plan, Utc::now()).unwrap();
            let scan = Arc::new(EmptyExec::new(sent.plan.schema()));
            let error =
                Above::decode(&sent.encoded, Utc::now()).and_then(|it| it.over(scan)).unwrap_err();
            assert!(error.to_string().contains("a worker does not run Data"), "{error}");
        }
        let function =
            ctx.state().scalar_functions()["lustre_fid2path"].call(vec![col("fid"), col("device")]);
        assert!(decode_filter(&function.to_bytes().unwrap()).is_err());
    }
}
