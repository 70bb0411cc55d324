//! Lustre's tables and functions in DataFusion.

mod access;
mod bare_scan;
pub mod fid_list;
mod filter;
mod fuse;
mod fuse_paths;
mod path_functions;
mod provider;
mod sequential;
mod source;
mod stream;

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::prelude::SessionContext;
use metafusion_lustre::{Mdts, Options};

pub use self::path_functions::{DefaultMdts, Direction, LookUp, LookUps};
pub use self::provider::{LustreTable, LustreTableBuilder};
pub use self::sequential::SequentialTable;
use crate::arguments::TableFunction;
use crate::findings::Findings;
use crate::memory::Share;
use crate::settings::Settings;
use crate::{Table, to_datafusion};

pub fn register(ctx: &SessionContext) {
    for table in Table::ALL {
        let parameters: &[_] = match table {
            Table::Files => &["devices", "osts"],
            _ => &["devices", "skip_no_fid", "skip_no_linkea"],
        };
        TableFunction::register(
            ctx,
            format!("lustre_{}", table.name()),
            parameters,
            move |arguments| {
                let builder = LustreTable::builder(table, arguments.paths("devices")?)
                    .osts(arguments.optional_paths("osts")?.unwrap_or_default())
                    .skip_no_fid(arguments.boolean("skip_no_fid")?.unwrap_or(true))
                    .skip_no_linkea(arguments.boolean("skip_no_linkea")?.unwrap_or(true));
                Ok(Arc::new(builder.unchecked()))
            },
        );
    }
    TableFunction::register(ctx, "lustre_changelog", &["devices"], |arguments| {
        Ok(Arc::new(SequentialTable::changelog(arguments.paths("devices")?)))
    });
    TableFunction::register(ctx, "lustre_ost_objects", &["osts"], |arguments| {
        Ok(Arc::new(SequentialTable::ost_objects(arguments.paths("osts")?)))
    });
    for function in path_functions::both(&ctx.runtime_env().memory_pool) {
        ctx.register_udf(function);
    }
    ctx.add_analyzer_rule(Arc::new(fid_list::PackFidLists));
    ctx.add_optimizer_rule(Arc::new(fuse::FuseJoins));
    ctx.add_optimizer_rule(Arc::new(fuse_paths::FusePaths));
}

/// Which targets to read, and how. Nothing is open until a query runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Devices {
    paths: Vec<PathBuf>,
    osts: Vec<PathBuf>,
}

/// MDTs that are open for one query.
pub struct Opened {
    pub mdts: Arc<Mdts>,
    findings: Findings,
}

impl Devices {
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { paths: paths.into_iter().map(Into::into).collect(), osts: Vec::new() }
    }

    pub fn with_osts(self, osts: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { osts: osts.into_iter().map(Into::into).collect(), ..self }
    }

    pub fn options(
        &self,
        config: &ConfigOptions,
        findings: &Findings,
        pool: Option<&Arc<dyn MemoryPool>>,
    ) -> Options {
        let settings = Settings::of(config);
        Options {
            io_mode: settings.io_mode,
            ignores_journal: settings.ignores_journal,
            retired_mdts: settings.retired_mdts,
            monitor: findings.monitor.clone(),
            memory: pool.map(|pool| Share::of(pool) as _),
            threads: config.execution.target_partitions,
            peers: settings.peers,
        }
    }

    pub fn open(
        &self,
        config: &ConfigOptions,
        pool: Option<&Arc<dyn MemoryPool>>,
    ) -> Result<Opened> {
        let findings = Findings::of(config);
        let mdts = Mdts::open(&self.paths, self.options(config, &findings, pool));
        let mdts = mdts.and_then(|mdts| mdts.with_osts(&self.osts)).map_err(to_datafusion)?;
        Ok(Opened { mdts: mdts.into(), findings })
    }

    /// Opens the MDTs for a look at what they are, which is not worth reading their journals.
    fn glance(&self, config: &ConfigOptions) -> Result<Mdts> {
        let options = self.options(config, &Findings::of(&ConfigOptions::default()), None);
        Mdts::open(&self.paths, Options { ignores_journal: true, ..options }).map_err(to_datafusion)
    }
}
