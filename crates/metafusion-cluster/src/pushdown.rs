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
use datafusion::physical_plan::union::UnionExec;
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
    undealt(plan).downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

fn undealt(plan: &Plan) -> &Plan {
    let is_dealing = plan.is::<RepartitionExec>()
        && matches!(plan.output_partitioning(), Partitioning::RoundRobinBatch(_));
    match plan.children()[..] {
        [input] if is_dealing || plan.is::<CooperativeExec>() => undealt(input),
        _ => plan,
    }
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

/// An operator on each input of a union, if workers can do that for some of them.
fn spread(operator: &Plan, union: &UnionExec) -> Option<Plan> {
    if operator.fetch().is_some() {
        return None;
    }
    let moved = union.inputs().iter().map(|input| remote_in(input)?.under(operator));
    let moved: Vec<_> = moved.collect();
    if moved.iter().all(Option::is_none) {
        return None;
    }
    let parts = union.inputs().iter().zip(moved).map(|(input, moved)| match moved {
        Some(remote) => Ok(DataSourceExec::from_data_source(remote) as _),
        None => with_input(operator, Arc::clone(input)),
    });
    let union = UnionExec::try_new(parts.collect::<Result<_>>().ok()?).ok()?;
    (union.schema() == operator.schema()).then_some(union)
}

#[derive(Debug)]
struct MoveToWorkers;

impl PhysicalOptimizerRule for MoveToWorkers {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let moved = |plan: &Plan| match plan.children()[..] {
            [input] if let Some(union) = undealt(input).downcast_ref() => spread(plan, union),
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
