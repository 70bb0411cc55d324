//! SQL on the metadata of very large file systems, as an extension of DataFusion.
//!
//! [`register`] adds the functions and planner rules to a session of your own:
//!
//! ```
//! # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
//! # std::env::set_current_dir("../..")?;
//! use metafusion::datafusion::prelude::SessionContext;
//!
//! let ctx = SessionContext::new();
//! metafusion::register(&ctx);
//! let sql = "SELECT uid, sum(size) FROM lustre_files('testdata/demo.mdt') WHERE is_primary GROUP BY uid";
//! ctx.sql(sql).await?.show().await
//! # }
//! ```
//!
//! Each table is also a `TableProvider`: see [`LustreTable`], [`SequentialTable`] and [`FilesTable`]. [`Aggregate`]
//! summarises any of them by user, group and directory.
//!
//! A scan passes over inodes and directories that it cannot read, and then fails with [`Error::Incomplete`], so
//! that a short answer is never taken for a whole one. To get the rows and the findings both,
//! call [`monitor`] first.

#![forbid(unsafe_code)]

mod aggregate;
mod arguments;
mod blocking;
mod constraint;
mod error;
mod explain;
#[doc(hidden)]
pub mod extension;
mod files;
mod findings;
mod functions;
mod lustre;
mod memory;
mod quantile;
mod runs;
mod settings;
mod sql_limits;
mod streams;
mod time_units;

use std::sync::Arc;

pub use datafusion;
use datafusion::common::parquet_config::DFParquetWriterVersion;
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::{SessionConfig, SessionContext};
pub use metafusion_lustre::{Error as LustreError, Fid, Table};
pub use metafusion_schema as schema;
pub use metafusion_schema::{Monitor, Part, Progress, Report, Unreadable};
pub use metafusion_sketch as sketch;
pub use metafusion_sources::{
    BadRecord, Error as SourceError, Globs, Gufi, Layout, Listing, PRESETS, Walk,
};

pub use self::aggregate::{AgeBands, AgeBy, Aggregate, Aggregated};
use self::error::to_datafusion;
pub use self::error::{Error, cause};
pub use self::files::FilesTable;
pub use self::lustre::{LustreTable, LustreTableBuilder, SequentialTable};
use self::settings::Settings;

/// Adds metafusion's functions and planner rules to `ctx`. A second call does nothing.
///
/// It also raises the limits on the keys that a hash join passes to its other side, so that a
/// list of FIDs becomes look-ups.
pub fn register(ctx: &SessionContext) {
    let state = ctx.state_ref();
    if Settings::update(&mut state.write(), |settings| {
        std::mem::replace(&mut settings.is_registered, true)
    }) {
        return;
    }
    lustre::register(ctx);
    files::register(ctx);
    functions::register(ctx);
    quantile::register(ctx);
    let mut state = state.write();
    // It only adds to a list, which cannot fail.
    let _ = state.register_function_rewrite(Arc::new(time_units::KeepColumnUnit));
    let optimizer = &mut state.config_mut().options_mut().optimizer;
    let keys = &mut optimizer.hash_join_inlist_pushdown_max_distinct_values;
    *keys = (*keys).max(100_000);
    let bytes = &mut optimizer.hash_join_inlist_pushdown_max_size;
    *bytes = (*bytes).max(8 << 20);
}

/// The settings that the `metafusion` program runs with. They mainly make Parquet quicker to
/// write, and smaller, for FIDs, paths and times.
pub fn session_config() -> SessionConfig {
    let mut config = SessionConfig::new();
    let parquet = &mut config.options_mut().execution.parquet;
    // Version 2 stores differences, where a dictionary does not pay.
    parquet.writer_version = DFParquetWriterVersion::V2_0;
    parquet.dictionary_page_size_limit = 16 << 10;
    parquet.compression = Some("snappy".into());
    parquet.write_batch_size = 2048;
    parquet.maximum_buffered_record_batches_per_stream = 8;
    // Each row group is held in memory until it is whole.
    parquet.max_row_group_size = 1 << 17;
    config
}

/// The monitor of `ctx`, which is attached on the first call.
///
/// From then on a query that meets unreadable inodes or directories succeeds without them, and it is up to the
/// caller to ask for [`Monitor::take_report`]. The monitor also gives notices and progress.
pub fn monitor(ctx: &SessionContext) -> Monitor {
    Settings::update(&mut ctx.state_ref().write(), |settings| {
        settings.monitor.get_or_insert_default().clone()
    })
}
