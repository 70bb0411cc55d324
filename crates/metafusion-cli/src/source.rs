//! The options that name a source, and the tables that they give.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{ArgGroup, Args};
use datafusion::prelude::SessionContext;
use metafusion::extension::{DefaultMdts, set_default_mdts};
use metafusion::{Layout, LustreTable, PRESETS, SequentialTable, SourceError, Table};
use metafusion_cluster::Cluster;
use metafusion_index::{Source, Store};

use crate::Result;

const ORIGINS: [&str; 6] = ["mdt", "gufi", "listing", "dir", "bucket", "snapshot"];

/// clap waives `requires` where another source is given, and the option would be ignored.
fn all_but(wanted: &[&str]) -> Vec<&'static str> {
    ORIGINS.into_iter().filter(|it| !wanted.contains(it)).collect()
}

#[derive(Args, Clone)]
#[command(next_help_heading = "The source of the table `files`")]
#[command(group(ArgGroup::new("origin").args(ORIGINS).arg("workers").multiple(true)))]
#[command(group(ArgGroup::new("other_than_workers").args(ORIGINS)))]
#[command(group(ArgGroup::new("text").args(["gufi", "listing"])))]
pub struct SourceOptions {
    /// Lustre MDT devices or images. They also give inodes, links, layouts, objects, dirstripe, xattrs and changelog
    #[arg(long, value_name = "DEV", num_args = 1..)]
    mdt: Vec<PathBuf>,

    /// Lustre OST devices or images, for true sizes and times. They also give ost_objects
    #[arg(long, value_name = "DEV", num_args = 1.., requires = "mdt", conflicts_with_all = all_but(&["mdt"]))]
    ost: Vec<PathBuf>,

    /// Workers that hold the MDTs and OSTs. They give the same tables. With --listing, --gufi or --snapshot, they divide that among them
    #[arg(long, value_name = "HOST:PORT,…", value_delimiter = ',', conflicts_with_all = ["mdt", "ost", "dir", "one_file_system", "bucket"])]
    workers: Vec<String>,

    /// A GUFI index, or its trace files
    #[arg(long, value_name = "PATH")]
    gufi: Option<PathBuf>,

    /// A text listing: a file, folder, glob or URL, or - for standard input
    #[arg(long, value_name = "PATH", requires = "layout")]
    listing: Option<String>,

    #[arg(long, requires = "listing", conflicts_with_all = all_but(&["listing"]), allow_hyphen_values = true, value_parser = check_layout, help = layout_help())]
    layout: Option<String>,

    /// Pass over records that do not fit, and say how many
    #[arg(long, requires = "text", conflicts_with_all = all_but(&["gufi", "listing"]))]
    skip_bad_records: bool,

    /// A mounted directory, to walk
    #[arg(long, value_name = "PATH")]
    dir: Option<PathBuf>,

    /// Do not walk into other file systems
    #[arg(long, requires = "dir", conflicts_with_all = all_but(&["dir"]))]
    one_file_system: bool,

    /// An object store, as in s3://bucket/prefix
    #[arg(long, value_name = "URL")]
    bucket: Option<String>,

    /// A snapshot store. It also gives aggregates
    #[arg(long, value_name = "STORE")]
    snapshot: Option<String>,

    /// Which of its versions [default: the newest]
    #[arg(long, value_name = "N", requires = "snapshot", conflicts_with_all = all_but(&["snapshot"]))]
    snapshot_version: Option<u64>,
}

fn check_layout(text: &str) -> Result<String, SourceError> {
    text.parse::<Layout>().map(|_| text.into())
}

fn layout_help() -> String {
    let presets = PRESETS.map(|(name, _)| name).join(", ");
    format!(
        "The listing's columns: a preset ({presets}), a list such as size,mtime,path, or a template such as '{{size}} {{path}}'"
    )
}

impl SourceOptions {
    pub fn source(&self) -> Option<Source> {
        let Self { skip_bad_records, one_file_system, snapshot_version: version, .. } = *self;
        let listing = self.listing.clone().zip(self.layout.clone());
        ((!self.mdt.is_empty())
            .then(|| Source::Mdt { devices: self.mdt.clone(), osts: self.ost.clone() }))
        .or(self.gufi.clone().map(|path| Source::Gufi { path, skip_bad_records }))
        .or(listing.map(|(location, layout)| Source::Listing {
            location,
            layout,
            skip_bad_records,
        }))
        .or(self.dir.clone().map(|path| Source::Dir { path, one_file_system }))
        .or(self.bucket.clone().map(|url| Source::Bucket { url }))
        .or(self.snapshot.clone().map(|store| Source::Snapshot { store, version }))
        .or((!self.workers.is_empty())
            .then(|| Source::Workers { addresses: self.workers.clone(), has_osts: false }))
    }

    /// The source of a command that requires the group `origin`.
    pub fn required(&self) -> Source {
        self.source().expect("clap has checked it")
    }
}

/// Adds a source's tables to a session.
pub async fn register(ctx: &SessionContext, source: &Source) -> Result<()> {
    let tables = match source {
        Source::Mdt { devices, osts } => {
            // A wrong device is reported at once. `files` alone needs every MDT, and says so when used.
            LustreTable::builder(Table::Inodes, devices).build()?;
            set_default_mdts(ctx, DefaultMdts::Here(devices.clone()));
            let provider =
                |table| Arc::new(LustreTable::builder(table, devices).osts(osts).unchecked());
            let mut tables =
                Vec::from(Table::ALL.map(|table| (table.name(), provider(table) as _)));
            tables.push(("changelog", Arc::new(SequentialTable::changelog(devices)) as _));
            if !osts.is_empty() {
                tables.push(("ost_objects", Arc::new(SequentialTable::ost_objects(osts)) as _));
            }
            tables
        }
        Source::Workers { addresses, .. } => {
            Cluster::from_environment(ctx, addresses).await?.tables()?
        }
        Source::Snapshot { store, version } => {
            let opened = Store::open(ctx, store)?;
            let [files, aggregates] = opened.shared_tables(*version).await?;
            vec![("files", files), ("aggregates", aggregates)]
        }
        _ => vec![("files", source.table(ctx).await?)],
    };
    for (name, table) in tables {
        ctx.register_table(name, table)?;
    }
    Ok(())
}
