//! The SQL functions on quantile sketches.

pub mod accumulator;
mod aggregate;
mod merge;
mod scalars;
mod sliding;
mod stored;
pub mod values;

use std::sync::Arc;

use datafusion::execution::FunctionRegistry;
use datafusion::prelude::SessionContext;
use metafusion_sketch::Kind;

use self::aggregate::{FixReferenceTime, Gives, SketchAggregate};

pub fn register(ctx: &SessionContext) {
    for kind in Kind::SKETCHES {
        ctx.register_udaf(SketchAggregate::new(kind, Gives::Quantiles).into());
        ctx.register_udaf(SketchAggregate::new(kind, Gives::Sketch).into());
    }
    ctx.register_udaf(merge::SketchMerge::default().into());
    ctx.register_udf(scalars::SketchQuantile::default().into());
    ctx.register_udf(scalars::SketchRank::default().into());
    // It only adds to a list, which cannot fail.
    let _ = ctx.state_ref().write().register_function_rewrite(Arc::new(FixReferenceTime));
}
