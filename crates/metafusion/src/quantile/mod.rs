//! The SQL functions on quantile sketches.

pub mod accumulator;
mod aggregate;
mod merge;
mod scalars;
mod sliding;
mod stored;
pub mod values;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::SessionContext;
use metafusion_sketch::Kind;

use self::aggregate::{FixReferenceTime, Gives, SketchAggregate};

/// Adds the aggregates that make sketches. Without a reference time, the planner gives them one.
pub fn register_sketches(ctx: &SessionContext, reference: Option<DateTime<Utc>>) {
    for kind in Kind::SKETCHES {
        for gives in [Gives::Quantiles, Gives::Sketch] {
            ctx.register_udaf(SketchAggregate::new(kind, gives).with_reference(reference).into());
        }
    }
}

pub fn register(ctx: &SessionContext) {
    register_sketches(ctx, None);
    ctx.register_udaf(merge::SketchMerge::default().into());
    ctx.register_udf(scalars::SketchQuantile::default().into());
    ctx.register_udf(scalars::SketchRank::default().into());
    // It only adds to a list, which cannot fail.
    let _ = ctx.state_ref().write().register_function_rewrite(Arc::new(FixReferenceTime));
}
