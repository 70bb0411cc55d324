//! The options that name a source, and the tables that they give.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{ArgGroup, Args};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use metafusion::{FilesTable, Gufi, Layout, Listing, LustreTable, PRESETS, Table, Walk};

#[derive(Args)]
#[command(next_help_heading = "The source of the table `files`")]
#[command(group(ArgGroup::new("origin").args(["mdt", "gufi", "listing", "dir", "bucket"])))]
#[command(group(ArgGroup::new("text").args(["gufi", "listing"])))]
pub struct Source {
    /// Lustre MDT devices or images. They also give inodes, links, layouts, objects and dirstripe
    #[arg(long, value_name = "DEV", num_args = 1..)]
    mdt: Vec<PathBuf>,

    /// A GUFI index, or its trace files
    #[arg(long, value_name = "PATH")]
    gufi: Option<PathBuf>,

    /// A text listing: a file, folder, glob or URL, or - for standard input
    #[arg(long, value_name = "PATH", requires = "layout")]
    listing: Option<String>,

    #[arg(long, requires = "listing", allow_hyphen_values = true, help = layout_help())]
    layout: Option<Layout>,

    /// Pass over records that do not fit, and say how many
    #[arg(long, requires = "text")]
    skip_bad_records: bool,

    /// A mounted directory, to walk
    #[arg(long, value_name = "PATH")]
    dir: Option<PathBuf>,

    /// Do not walk into other file systems
    #[arg(long, requires = "dir")]
    one_file_system: bool,

    /// An object store, as in s3://bucket/prefix
    #[arg(long, value_name = "URL")]
    bucket: Option<String>,
}

fn layout_help() -> String {
    let presets = PRESETS.map(|(name, _)| name).join(", ");
    format!(
        "The listing's columns: a preset ({presets}), a list such as size,mtime,path, or a template such as '{{size}} {{path}}'"
    )
}

impl Source {
    pub fn is_given(&self) -> bool {
        !self.mdt.is_empty() || self.files().is_some()
    }

    pub fn reads_standard_input(&self) -> bool {
        self.listing.as_deref() == Some("-") || self.gufi.as_ref().is_some_and(|path| path == "-")
    }

    pub fn register(&self, ctx: &SessionContext) -> Result<()> {
        if !self.mdt.is_empty() {
            // A wrong device is reported at once. `files` alone needs every MDT, and says so when used.
            LustreTable::builder(Table::Inodes, &self.mdt).build()?;
            for table in Table::ALL {
                ctx.register_table(
                    table.name(),
                    Arc::new(LustreTable::builder(table, &self.mdt).unchecked()),
                )?;
            }
        } else if let Some(files) = self.files() {
            ctx.register_table("files", Arc::new(files))?;
        }
        Ok(())
    }

    fn files(&self) -> Option<FilesTable> {
        let listing = self.listing.as_ref().zip(self.layout.clone());
        (self
            .gufi
            .as_ref()
            .map(|path| Gufi::new(path).skip_bad_records(self.skip_bad_records).into()))
        .or(listing.map(|(path, layout)| {
            Listing::new(path, layout).skip_bad_records(self.skip_bad_records).into()
        }))
        .or(self
            .dir
            .as_ref()
            .map(|path| Walk::new(path).one_file_system(self.one_file_system).into()))
        .or(self.bucket.as_ref().map(FilesTable::bucket))
    }
}
