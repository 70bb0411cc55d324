//! Lustre's tables and functions in DataFusion.

mod access;
pub mod fid_list;
mod filter;
mod fuse;
mod path_functions;
mod provider;
mod source;
mod stream;

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::prelude::SessionContext;
use metafusion_lustre::{Mdts, Options};

pub use self::provider::{LustreTable, LustreTableBuilder};
use crate::arguments::TableFunction;
use crate::findings::Findings;
use crate::memory::Share;
use crate::settings::Settings;
use crate::{IoMode, Table, to_datafusion};

pub fn register(ctx: &SessionContext) {
    for table in Table::ALL {
        let parameters = &["devices", "skip_no_fid", "skip_no_linkea"];
        TableFunction::register(
            ctx,
            format!("lustre_{}", table.name()),
            parameters,
            move |arguments| {
                let builder = LustreTable::builder(table, arguments.paths("devices")?)
                    .skip_no_fid(arguments.boolean("skip_no_fid")?.unwrap_or(true))
                    .skip_no_linkea(arguments.boolean("skip_no_linkea")?.unwrap_or(true));
                Ok(Arc::new(builder.unchecked()))
            },
        );
    }
    for function in path_functions::both(&ctx.runtime_env().memory_pool) {
        ctx.register_udf(function);
    }
    ctx.add_analyzer_rule(Arc::new(fid_list::PackFidLists));
    ctx.add_optimizer_rule(Arc::new(fuse::FuseJoins));
}

/// Which MDTs to read, and how. Nothing is open until a query runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Devices {
    paths: Vec<PathBuf>,
    /// `None` leaves it to the session.
    io_mode: Option<IoMode>,
}

/// MDTs that are open for one query.
struct Opened {
    mdts: Arc<Mdts>,
    findings: Findings,
}

impl Devices {
    fn open(&self, config: &ConfigOptions, pool: Option<&Arc<dyn MemoryPool>>) -> Result<Opened> {
        let findings = Findings::of(config);
        let options = Options {
            io_mode: self.io_mode.unwrap_or(Settings::of(config).io_mode),
            monitor: findings.monitor.clone(),
            memory: pool.map(|pool| Share::of(pool) as _),
            threads: config.execution.target_partitions,
        };
        Ok(Opened {
            mdts: Mdts::open(&self.paths, options).map_err(to_datafusion)?.into(),
            findings,
        })
    }
}
