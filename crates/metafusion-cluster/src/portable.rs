//! Which expressions and operators may be sent to a worker, and their encoding.
//!
//! A function travels as its name. So each is decoded again before it is sent, and stays behind unless
//! it comes out the same.

use std::sync::{Arc, LazyLock};

use chrono::{DateTime, Utc};
use datafusion::error::Result;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{Expr, ScalarUDF};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::bytes::{
    Serializeable, physical_plan_from_bytes_with_extension_codec,
    physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use crate::Plan;
use crate::error::refused;

/// These open files that their arguments name.
const LOCAL_FUNCTIONS: [&str; 2] = ["lustre_fid2path", "lustre_path2fid"];

static PORTABLE: LazyLock<SessionState> = LazyLock::new(|| {
    let ctx = SessionContext::new();
    metafusion::register(&ctx);
    LOCAL_FUNCTIONS.iter().for_each(|name| ctx.deregister_udf(name));
    ctx.state()
});

/// As an extension of a session's settings: how a function that the planner has bound to some value
/// is written, and made again.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct BoundFunction {
    pub write: fn(&ScalarUDF) -> Option<Vec<u8>>,
    pub read: fn(&[u8]) -> Result<ScalarUDF>,
}

/// The functions and the settings with which a plan is decoded.
#[derive(Clone, Debug)]
pub struct Dialect(Arc<TaskContext>);

impl Dialect {
    /// `own` take the place of the functions with their names.
    pub fn new(
        config: SessionConfig,
        as_of: DateTime<Utc>,
        own: impl IntoIterator<Item = ScalarUDF>,
    ) -> Self {
        let ctx = SessionContext::new_with_state(PORTABLE.clone());
        metafusion::extension::fix_reference_time(&ctx, as_of);
        own.into_iter().for_each(|function| ctx.register_udf(function));
        Self(TaskContext::from(&ctx).with_session_config(config).into())
    }

    pub fn filter(&self, bytes: &[u8]) -> Result<Expr> {
        Expr::from_bytes_with_ctx(bytes, &self.0)
    }

    fn bound(&self) -> Option<Arc<BoundFunction>> {
        self.0.session_config().get_extension()
    }
}

impl PhysicalExtensionCodec for Dialect {
    fn try_decode(
        &self,
        _: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        Err(refused("a worker runs no such operator"))
    }

    fn try_encode(
        &self,
        plan: Plan,
        _: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        Err(refused(format!("a worker does not run {}", plan.name())))
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        let bound = self.bound().filter(|_| !bytes.is_empty());
        let bound = bound.ok_or_else(|| refused(format!("a worker does not run {name}")))?;
        (bound.read)(bytes).map(Arc::new)
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.extend(self.bound().and_then(|it| (it.write)(function)).unwrap_or_default());
        Ok(())
    }
}

pub fn encode_filter(filter: &Expr) -> Option<Vec<u8>> {
    let filter = datafusion::logical_expr::expr_rewriter::unnormalize_col(filter.clone());
    let bytes = filter.to_bytes().ok()?;
    (Expr::from_bytes_with_ctx(&bytes, &PORTABLE.task_ctx()).ok()? == filter).then(|| bytes.into())
}

/// Whether an operator does its part on any share of the rows, and reads and writes nothing.
fn may_run_on_worker(plan: &Plan) -> bool {
    let is_partial = |it: &AggregateExec| *it.mode() == AggregateMode::Partial;
    plan.is::<FilterExec>()
        || plan.is::<ProjectionExec>()
        || plan.is::<UnnestExec>()
        || plan.is::<SortExec>() && plan.fetch().is_some()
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
            || both::<UnnestExec>(a, b).is_some_and(|(a, b)| a.options() == b.options())
            || both::<SortExec>(a, b).is_some_and(|(a, b)| a.expr() == b.expr())
            || both(a, b).is_some_and(same_aggregates))
}

pub fn with_input(plan: &Plan, input: Plan) -> Result<Plan> {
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
    dialect: Dialect,
}

impl Above {
    pub fn new(plan: Plan, dialect: Dialect) -> Result<Self> {
        let encoded = physical_plan_to_bytes_with_extension_codec(Arc::clone(&plan), &dialect)?;
        Ok(Self { plan, encoded: encoded.into(), dialect })
    }

    pub fn decode(encoded: &[u8], dialect: Dialect) -> Result<Self> {
        let plan = physical_plan_from_bytes_with_extension_codec(encoded, &dialect.0, &dialect)?;
        Ok(Self { plan, encoded: encoded.into(), dialect })
    }

    /// The chain with one more operator on top, if that can be sent.
    pub fn under(&self, operator: &Plan) -> Option<Self> {
        let plan =
            may_run_on_worker(operator).then(|| with_input(operator, Arc::clone(&self.plan)))?;
        let longer = Self::new(plan.ok()?, self.dialect.clone()).ok()?;
        is_same(&longer.plan, &Self::decode(&longer.encoded, self.dialect.clone()).ok()?.plan)
            .then_some(longer)
    }

    /// The chain above a scan. It fails for any operator that a worker must not run.
    pub fn over(&self, scan: Plan) -> Result<Plan> {
        fn fill(plan: &Plan, scan: Plan) -> Result<Plan> {
            match plan.children()[..] {
                [] if plan.is::<EmptyExec>() && plan.schema() == scan.schema() => Ok(scan),
                [input] if may_run_on_worker(plan) => {
                    with_input(&Arc::clone(plan).reset_state()?, fill(input, scan)?)
                }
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
        let dialect = Dialect::new(ctx.copied_config(), Utc::now(), []);
        for sql in ["COPY (SELECT 1) TO 'never.csv'", "SELECT * FROM other"] {
            let options = datafusion::prelude::CsvReadOptions::new().file_extension("tsv");
            let _ = ctx
                .register_csv("other", "../../testdata/demo-truth.tsv", options.delimiter(b'\t'))
                .await;
            let plan = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
            let sent = Above::new(plan, dialect.clone()).unwrap();
            let scan = Arc::new(EmptyExec::new(sent.plan.schema()));
            let error = Above::decode(&sent.encoded, dialect.clone())
                .and_then(|it| it.over(scan))
                .unwrap_err();
            assert!(error.to_string().contains("a worker does not run Data"), "{error}");
        }
        let function =
            ctx.state().scalar_functions()["lustre_fid2path"].call(vec![col("fid"), col("device")]);
        assert!(dialect.filter(&function.to_bytes().unwrap()).is_err());
    }
}
