//! What crates that add tables of their own, such as `metafusion-index`, build on.

use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionContext;
use object_store::ObjectStore;

pub use metafusion_sources::{LocalStorage as LocalFiles, Storage as Files};

pub use crate::arguments::{Arguments, TableFunction};
pub use crate::constraint::stands_alone;
pub use crate::files::can_have_other_names;
use crate::files::store::Remote;
use crate::lustre::Devices;
pub use crate::runs::{sort_by_first_column, sorted};
use crate::settings::Settings;

/// The object store of a URL, and the key within it. If the session has none for the URL, one for
/// S3 is made from the environment.
pub fn object_store<'a>(
    url: &'a str,
    runtime: &RuntimeEnv,
) -> Result<(Arc<dyn ObjectStore>, &'a str)> {
    let remote = Remote::connect(url, runtime)?;
    Ok((Arc::clone(&remote.store), remote.key(url)))
}

/// Opens MDTs and OSTs with the settings, the memory and the monitor of `ctx`.
pub fn open_mdts(
    ctx: &SessionContext,
    mdts: &[PathBuf],
    osts: &[PathBuf],
) -> Result<Arc<metafusion_lustre::Mdts>> {
    let (config, runtime) = (ctx.copied_config(), ctx.runtime_env());
    Ok(Devices::new(mdts).with_osts(osts).open(config.options(), Some(&runtime.memory_pool))?.mdts)
}

/// The session's `metafusion.as_of`, or else the last midnight UTC.
pub fn reference_time(ctx: &SessionContext) -> DateTime<Utc> {
    Settings::of(ctx.state_ref().read().config_options()).reference_time()
}
