//! The SQL functions.

use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionContext;
use metafusion::extension::TableFunction;
use tokio::runtime::{Builder, Handle, RuntimeFlavor};

use crate::storage::Storage;
use crate::table::SnapshotTable;

/// Adds `snapshot_files`, `snapshot_aggregates`, `snapshot_diff` and `match_tags` to `ctx`, and all that
/// [`metafusion::register`] adds.
pub fn register(ctx: &SessionContext) {
    metafusion::register(ctx);
    if ctx.table_function("snapshot_files").is_ok() {
        return;
    }
    ctx.register_udf(crate::tags::match_tags());
    ctx.state_ref().write().config_mut().set_extension(crate::tags::FOR_WORKERS.into());
    for (name, is_index) in [("snapshot_files", false), ("snapshot_aggregates", true)] {
        let runtime = ctx.runtime_env();
        TableFunction::register(ctx, name, &["store", "version"], move |arguments| {
            let storage = Storage::open(&arguments.text("store")?, &runtime)?;
            let number = arguments.whole_number("version")?;
            let [files, index] = wait_for(async {
                SnapshotTable::both(&storage, storage.version(number).await?).await
            })?;
            Ok(if is_index { index } else { files })
        });
    }
    let runtime = ctx.runtime_env();
    TableFunction::register(ctx, "snapshot_diff", &["store", "a", "b"], move |arguments| {
        let storage = Storage::open(&arguments.text("store")?, &runtime)?;
        wait_for(crate::diff::table(
            &storage,
            arguments.whole_number("a")?,
            arguments.whole_number("b")?,
        ))
    });
}

/// A table's columns depend on its store, and DataFusion asks for them without `await`.
fn wait_for<T: Send>(work: impl Future<Output = crate::Result<T>> + Send) -> Result<T> {
    let outcome = match Handle::try_current() {
        Ok(runtime) if runtime.runtime_flavor() == RuntimeFlavor::MultiThread => {
            tokio::task::block_in_place(|| runtime.block_on(work))
        }
        _ => std::thread::scope(|scope| {
            let run = || {
                Builder::new_current_thread()
                    .enable_all()
                    .build()
                    .map_err(DataFusionError::from)?
                    .block_on(work)
            };
            scope.spawn(run).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }),
    };
    Ok(outcome?)
}
