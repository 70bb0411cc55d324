//! The planner rule that moves work to the workers.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use datafusion::prelude::SessionContext;
use metafusion::extension::Delegate;

use crate::Plan;
use crate::portable::with_input;
use crate::remote::Remote;

/// Adds the rule, unless it is there.
pub fn register(ctx: &SessionContext) {
    let state = ctx.state_ref();
    let mut state = state.write();
    if state.config().get_extension::<Delegate>().is_none() {
        let delegate = Delegate(|files, gather| {
            Some(DataSourceExec::from_data_source(remote_in(files)?.gathered(gather)))
        });
        state.config_mut().set_extension(Arc::new(delegate));
        let builder = SessionStateBuilder::new_from_existing(state.clone())
            .with_session_id(state.session_id().into());
        *state = builder.with_physical_optimizer_rule(Arc::new(MoveToWorkers)).build();
    }
}

/// The leaf below the operators that only deal batches to threads.
fn remote_in(plan: &Plan) -> Option<&Remote> {
    let is_dealing = plan.is::<RepartitionExec>()
        && matches!(plan.output_partitioning(), Partitioning::RoundRobinBatch(_));
    if is_dealing || plan.is::<CooperativeExec>() {
        return remote_in(plan.children().pop()?);
    }
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// What stands for an operator, once the workers below it do its work.
fn sent(operator: &Plan, remote: &Remote) -> Option<Plan> {
    let Some(sort) = operator.downcast_ref::<SortExec>() else {
        return Some(DataSourceExec::from_data_source(remote.under(operator)?));
    };
    // Each thread of a worker keeps its first rows. They come mixed, so the sort stays too.
    let first = SortExec::new(sort.expr().clone(), Arc::clone(sort.input()));
    let first: Plan =
        Arc::new(first.with_preserve_partitioning(true).with_fetch(Some(sort.fetch()?)));
    let input = DataSourceExec::from_data_source(remote.under(&first)?);
    with_input(operator, input).ok()
}

#[derive(Debug)]
struct MoveToWorkers;

impl PhysicalOptimizerRule for MoveToWorkers {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let moved = |plan: &Plan| match plan.children()[..] {
            [input] => sent(plan, remote_in(input)?),
            _ => None,
        };
        plan.transform_up(|plan| Ok(moved(&plan).map_or(Transformed::no(plan), Transformed::yes)))
            .data()
    }

    fn name(&self) -> &str {
        "move_to_workers"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
