//! The aggregate index: counts, totals and quantiles for each owner and directory.
//!
//! One pass puts each file in a *cell* for its deepest directory, and in one for its owners. The
//! cells are sorted by key, on disk if they are many, and then merged upward as they stream by.

mod ages;
mod cells;
mod collect;
mod fold;
mod gather;
mod interner;
mod key;
mod partial;
mod rollup;
mod stream;
mod totals;
mod touched;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::dataframe::DataFrame;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use metafusion_sketch::Kind;

pub use self::ages::{AgeBands, AgeBy};
pub use self::collect::TAGS;
pub use self::fold::STATISTICS;
pub use self::gather::{Delegate, Gather};
pub use self::partial::{Partial, Remainder};
use self::rollup::Shape;
use self::stream::Merged;
pub use self::touched::Touched;
use crate::settings::Settings;

/// Summarises a `files` table by user, group, project, fileset, tag and directory, in one pass.
///
/// ```
/// # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
/// # std::env::set_current_dir("../..")?;
/// # let ctx = datafusion::prelude::SessionContext::new();
/// # metafusion::register(&ctx);
/// let files = ctx.sql("SELECT * FROM lustre_files('testdata/demo.mdt')").await?;
/// let tables = metafusion::Aggregate::default().max_depth(2).scan(files).await?;
/// tables.index.select_columns(&["principal", "size_total", "mtime_median"])?.show().await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Aggregate {
    sketch: Kind,
    max_depth: usize,
    as_of: Option<DateTime<Utc>>,
    ages: Option<AgeBands>,
}

/// The tables that [`Aggregate::scan`] gives. Reading them does not read the source again.
#[derive(Debug)]
#[non_exhaustive]
pub struct Aggregated {
    /// One row for each principal.
    pub index: DataFrame,
    /// Files and bytes by directory, owner and age, if they were asked for.
    pub ages: Option<DataFrame>,
}

impl Default for Aggregate {
    fn default() -> Self {
        Self { sketch: Kind::Dd, max_depth: Self::DEFAULT_MAX_DEPTH, as_of: None, ages: None }
    }
}

impl Aggregate {
    /// How deep the directories go, unless [`Self::max_depth`] is called.
    pub const DEFAULT_MAX_DEPTH: usize = 4;

    /// The kind of sketch behind the quantiles. The default is DDSketch.
    pub fn sketch(self, sketch: Kind) -> Self {
        Self { sketch, ..self }
    }

    /// Directories of up to this many components get a row. The root has no components.
    pub fn max_depth(self, max_depth: usize) -> Self {
        Self { max_depth, ..self }
    }

    /// The time from which ages are measured. The default is the session's `metafusion.as_of`, or
    /// else the last midnight UTC.
    pub fn as_of(self, time: DateTime<Utc>) -> Self {
        Self { as_of: Some(time), ..self }
    }

    /// Also makes the table of ages.
    pub fn ages(self, bands: AgeBands) -> Self {
        Self { ages: Some(bands), ..self }
    }

    /// An index of no files yet, to be built a part at a time. It has no table of ages.
    #[doc(hidden)]
    pub fn partial(&self) -> Partial {
        let as_of = self.as_of.unwrap_or_else(|| Settings::default().reference_time());
        Partial::new(self.max_depth, Shape::index(self.sketch, as_of))
    }

    /// Reads `files`, which has the columns of the `files` table.
    pub async fn scan(&self, files: DataFrame) -> Result<Aggregated> {
        let (state, context) = (files.clone().into_parts().0, Arc::new(files.task_ctx()));
        let as_of =
            self.as_of.unwrap_or_else(|| Settings::of(state.config_options()).reference_time());
        let plan = collect::input(files)?.create_physical_plan().await?;
        let gather = Gather {
            sketch: self.sketch,
            max_depth: self.max_depth,
            as_of,
            ages: self.ages.clone(),
        };
        let delegate = state.config().get_extension::<Delegate>();
        let runs = match delegate.and_then(|it| it.0(&plan, &gather)) {
            Some(cells) => gather::receive(cells, &context).await?,
            None => gather.runs(plan, &context).await?,
        };
        let (ctx, [index_runs, age_runs]) = (SessionContext::new_with_state(state), runs);
        let table = |shape: Shape, runs| {
            let schema = shape.schema();
            let merged = Arc::new(Merged { schema: Arc::clone(&schema), shape, runs });
            ctx.read_table(Arc::new(StreamingTable::try_new(schema, vec![merged])?))
        };
        let (index, ages) = gather.shapes();
        Ok(Aggregated {
            index: table(index, index_runs)?,
            ages: ages.map(|shape| table(shape, age_runs)).transpose()?,
        })
    }
}
