//! Runs metafusion's plans on the servers that hold the devices.
//!
//! A [`Worker`] serves some MDTs and OSTs. A [`Cluster`] gives the tables of a whole file system, whose
//! scans run on the workers, with the filters, projections and partial aggregates above them. Each part
//! travels as a task of datafusion-distributed.
//!
//! ```no_run
//! # async fn run() -> datafusion::error::Result<()> {
//! use metafusion_cluster::{Cluster, Credentials};
//!
//! let ctx = datafusion::prelude::SessionContext::new();
//! metafusion::register(&ctx);
//! let cluster = Cluster::connect(&ctx, &["mds0:7900", "oss0:7900"], Credentials::from_environment()?).await?;
//! ctx.register_table("files", cluster.files()?)?;
//! ctx.sql("SELECT uid, sum(size) FROM files WHERE is_primary GROUP BY uid").await?.show().await
//! # }
//! ```

#![forbid(unsafe_code)]

mod changelog;
mod client;
mod cluster;
mod credentials;
mod error;
mod findings;
mod hard_links;
mod lease;
mod link;
mod owners;
mod paths;
mod peers;
mod portable;
mod pushdown;
mod remote;
mod scan;
mod service;
mod table;
mod task;
mod topology;
mod worker;

pub use self::cluster::Cluster;
pub use self::credentials::Credentials;
pub use self::error::Error;
#[doc(hidden)]
pub use self::portable::BoundFunction;
pub use self::scan::SharedStorage;
pub use self::worker::Worker;

type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;
