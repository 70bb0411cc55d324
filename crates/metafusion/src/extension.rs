//! What crates that add tables of their own, such as `metafusion-index`, build on.
//!
//! It serves metafusion's own crates, and may change in any release.

use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionContext;
use object_store::ObjectStore;

pub use metafusion_sources::{DEVICE_COLUMN, LocalStorage as LocalFiles, Share, Storage as Files};

use crate::Report;
pub use crate::aggregate::{Delegate, Gather, Partial, Remainder, STATISTICS, TAGS, Touched};
pub use crate::arguments::{Arguments, TableFunction};
pub use crate::blocking::{off_runtime, spawn};
pub use crate::constraint::stands_alone;
use crate::files::store::Remote;
pub use crate::files::{HardLinks, Identity, can_have_other_names, max_depth};
use crate::findings::Findings;
pub use crate::functions::{Fnmatch, Owners, directory_of, readable_size};
use crate::lustre::Devices;
pub use crate::lustre::{DefaultMdts, Direction, LookUp, LookUps};
pub use crate::runs::{sort_by_first_column, sorted};
use crate::settings::Settings;
pub use crate::sql_limits::checked_tokens;
pub use crate::streams::{nullable, on_all_cores, plan_of, received};
use datafusion::common::config::ConfigOptions;
use metafusion_lustre::{Options, Peers};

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

/// Opens MDTs in the same way, for `lustre_fid2path` and `lustre_path2fid`.
pub fn open_look_up(ctx: &SessionContext, mdts: &[PathBuf]) -> Result<LookUp> {
    let (config, runtime) = (ctx.copied_config(), ctx.runtime_env());
    Ok(Devices::new(mdts).open(config.options(), Some(&runtime.memory_pool))?.into_look_up())
}

/// Lets those two functions be called without devices.
pub fn set_default_mdts(ctx: &SessionContext, mdts: DefaultMdts) {
    Settings::update(&mut ctx.state_ref().write(), |settings| settings.default_mdts = Some(mdts));
}

/// How `ctx` reads devices: its settings, memory and monitor.
pub fn device_options(ctx: &SessionContext) -> Options {
    let (config, runtime) = (ctx.copied_config(), ctx.runtime_env());
    Devices::new([""; 0]).options(
        config.options(),
        &Findings::of(config.options()),
        Some(&runtime.memory_pool),
    )
}

/// Gives `ctx` a monitor of its own, in place of one that it shares with the session that it came from.
pub fn fresh_monitor(ctx: &SessionContext) -> crate::Monitor {
    Settings::update(&mut ctx.state_ref().write(), |settings| {
        settings.monitor.insert(Default::default()).clone()
    })
}

/// Makes the Lustre tables of `ctx` find their devices through `peers`.
pub fn set_peers(ctx: &SessionContext, peers: Arc<dyn Peers>) {
    Settings::update(&mut ctx.state_ref().write(), |settings| settings.peers = Some(peers));
}

/// Makes the scans of `ctx` give only a part of a listing, a GUFI index or a snapshot.
pub fn set_share(ctx: &SessionContext, share: Share) {
    Settings::update(&mut ctx.state_ref().write(), |settings| settings.share = Some(share));
}

/// What [`set_share`] has set.
pub fn share(config: &ConfigOptions) -> Option<Share> {
    Settings::of(config).share
}

/// Whether a query ignores journals, and the MDTs that it takes for retired.
pub fn device_settings(config: &ConfigOptions) -> (bool, Vec<u32>) {
    let settings = Settings::of(config);
    (settings.ignores_journal, settings.retired_mdts)
}

/// Gives `ctx` the [`device_settings`] of a query from elsewhere. Its own retired MDTs stay so.
pub fn adopt_device_settings(ctx: &SessionContext, (ignores_journal, retired): (bool, Vec<u32>)) {
    Settings::update(&mut ctx.state_ref().write(), |settings| {
        settings.ignores_journal = ignores_journal;
        settings.retired_mdts.extend(retired);
    });
}

/// Makes the sketch aggregates of `ctx` those that the planner gives a query with this reference time.
pub fn fix_reference_time(ctx: &SessionContext, time: DateTime<Utc>) {
    crate::quantile::register_sketches(ctx, Some(time));
}

/// Treats what a scan found elsewhere as if it had run here. It fails where that scan would have.
pub fn deliver(report: Report, config: &ConfigOptions) -> Result<()> {
    let findings = Findings::of(config);
    findings.monitor.absorb(report);
    findings.raise()
}

/// The session's `metafusion.as_of`, or else the last midnight UTC.
pub fn reference_time(config: &ConfigOptions) -> DateTime<Utc> {
    Settings::of(config).reference_time()
}
