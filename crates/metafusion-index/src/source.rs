//! Where a snapshot's rows come from, in a form that a store can record.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::prelude::SessionContext;
use metafusion::extension::{Files, LocalFiles};
use metafusion::schema::FileColumn;
use metafusion::{FilesTable, Globs, Gufi, Listing, LustreTable, Table, Walk};
use metafusion_cluster::Cluster;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, Store};

/// A source of the `files` table. It holds no credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum Source {
    /// All the MDTs of a Lustre file system, and any of its OSTs.
    Mdt {
        devices: Vec<PathBuf>,
        #[serde(default)]
        osts: Vec<PathBuf>,
    },
    /// The workers that hold the targets of a Lustre file system. [`Self::described`] sets `has_osts`.
    Workers { addresses: Vec<String>, has_osts: bool },
    /// A GUFI index, or its traces.
    Gufi { path: PathBuf, skip_bad_records: bool },
    /// A text listing, and a preset's name or a description of its columns.
    Listing { location: String, layout: String, skip_bad_records: bool },
    /// A mounted directory.
    Dir { path: PathBuf, one_file_system: bool },
    /// The objects under a URL.
    Bucket { url: String },
    /// A version of a store, by default its newest.
    Snapshot { store: String, version: Option<u64> },
}

const STANDARD_INPUT: &str = "-";

impl Source {
    /// The source, with what only a look at it can tell.
    pub async fn described(mut self, ctx: &SessionContext) -> Result<Self> {
        if let Self::Workers { addresses, has_osts } = &mut self {
            *has_osts = Cluster::from_environment(ctx, addresses).await?.has_osts();
        }
        Ok(self)
    }

    /// Whether it is read from Lustre's devices.
    pub fn is_lustre(&self) -> bool {
        matches!(self, Self::Mdt { .. } | Self::Workers { .. })
    }

    /// Its `files` table.
    pub async fn table(&self, ctx: &SessionContext) -> Result<Arc<dyn TableProvider>> {
        self.table_within(ctx, None).await
    }

    /// The table, which may leave out what `globs` do not match.
    pub(crate) async fn table_within(
        &self,
        ctx: &SessionContext,
        globs: Option<&Globs>,
    ) -> Result<Arc<dyn TableProvider>> {
        match self.table_in_shares(ctx).await? {
            Some(table) => Ok(table),
            None => self.own_table(ctx, globs).await,
        }
    }

    pub(crate) async fn own_table(
        &self,
        ctx: &SessionContext,
        globs: Option<&Globs>,
    ) -> Result<Arc<dyn TableProvider>> {
        if let Self::Snapshot { store, version } = self {
            return Store::open(ctx, store)?.files(*version).await;
        }
        if let Self::Workers { addresses, .. } = self {
            return Ok(Cluster::from_environment(ctx, addresses).await?.files()?);
        }
        Ok(match self.export()? {
            Some(files) => Arc::new(globs.cloned().into_iter().fold(files, FilesTable::pruned_by)),
            None => {
                let Self::Mdt { devices, osts } = self else {
                    unreachable!("all others are exports")
                };
                Arc::new(LustreTable::builder(Table::Files, devices).osts(osts).unchecked())
            }
        })
    }

    /// The table of any source but Lustre and stores.
    fn export(&self) -> Result<Option<FilesTable>> {
        self.export_from(Arc::new(LocalFiles))
    }

    pub(crate) fn export_from(&self, files: Arc<dyn Files>) -> Result<Option<FilesTable>> {
        Ok(Some(match self {
            Self::Mdt { .. } | Self::Workers { .. } | Self::Snapshot { .. } => return Ok(None),
            Self::Gufi { path, skip_bad_records } => {
                Gufi::new(path).skip_bad_records(*skip_bad_records).with_storage(files).into()
            }
            Self::Listing { location, layout, skip_bad_records } => {
                let layout = layout.parse().map_err(Error::refused)?;
                Listing::new(location, layout)
                    .skip_bad_records(*skip_bad_records)
                    .with_storage(files)
                    .into()
            }
            Self::Dir { path, one_file_system } => {
                Walk::new(path).one_file_system(*one_file_system).into()
            }
            Self::Bucket { url } => FilesTable::bucket(url),
        }))
    }

    /// Whether it has a shared column for files in general. Nothing is read to find out.
    pub fn knows(&self, column: FileColumn) -> bool {
        use FileColumn::{
            Blocks, Fileset, GroupName, IsPrimary, Name, Path, RawPath, SizeSource, UserName,
        };
        match (self.export(), self, column) {
            (.., Path | Name | RawPath | SizeSource | IsPrimary) => true,
            (Ok(Some(files)), ..) => files.knows(column),
            (_, Self::Mdt { osts, .. }, Blocks) => !osts.is_empty(),
            (_, &Self::Workers { has_osts, .. }, Blocks) => has_osts,
            _ => ![UserName, GroupName, Fileset].contains(&column),
        }
    }

    /// Whether it is read from standard input.
    pub fn is_standard_input(&self) -> bool {
        match self {
            Self::Gufi { path, .. } => path == STANDARD_INPUT,
            Self::Listing { location, .. } => location == STANDARD_INPUT,
            _ => false,
        }
    }

    /// The files and folders that it names on this machine.
    pub fn paths(&self) -> Vec<&Path> {
        match self {
            Self::Mdt { devices, osts } => devices.iter().chain(osts).map(AsRef::as_ref).collect(),
            Self::Gufi { path, .. } | Self::Dir { path, .. } => vec![path],
            Self::Listing { location, .. } | Self::Snapshot { store: location, .. } => {
                vec![location.as_ref()]
            }
            Self::Workers { .. } | Self::Bucket { .. } => Vec::new(),
        }
    }

    /// Whether it can stand for an `older` one: a newer export, or the same devices by other names.
    pub(crate) fn is_like(&self, older: &Self) -> bool {
        match (self, older) {
            (Self::Mdt { osts, .. }, Self::Mdt { osts: old, .. }) => osts.len() >= old.len(),
            (Self::Dir { path, .. }, Self::Dir { path: old, .. }) => path == old,
            _ => std::mem::discriminant(self) == std::mem::discriminant(older),
        }
    }

    /// Whether it is a listing or GUFI, in which a record that does not fit is an error.
    pub(crate) fn is_strict_export(&self) -> bool {
        matches!(
            self,
            Self::Gufi { skip_bad_records: false, .. }
                | Self::Listing { skip_bad_records: false, .. }
        )
    }

    /// Whether a path that it lacks is surely gone. An export may cover only a part.
    pub(crate) fn is_whole(&self) -> bool {
        !matches!(self, Self::Listing { .. })
    }

    /// The same source with each local path changed.
    pub(crate) fn map_paths(
        mut self,
        change: impl Fn(&Path) -> std::io::Result<PathBuf>,
    ) -> Result<Self> {
        let change = |path: &Path| {
            let changed = change(path)
                .map_err(|cause| Error::refused(format!("{}: {cause}", path.display())))?;
            let not_text = |_| {
                Error::refused(format!("{}: a store records only paths in UTF-8", path.display()))
            };
            changed.into_os_string().into_string().map_err(not_text)
        };
        match &mut self {
            Self::Mdt { devices, osts } => {
                for device in devices.iter_mut().chain(osts) {
                    *device = change(device)?.into();
                }
            }
            Self::Gufi { path, .. } | Self::Dir { path, .. } => *path = change(path)?.into(),
            Self::Listing { location, .. } | Self::Snapshot { store: location, .. }
                if !location.contains("://") =>
            {
                *location = change(location.as_ref())?;
            }
            _ => {}
        }
        Ok(self)
    }

    /// The source as it can be found again from any directory.
    pub(crate) fn absolute(self) -> Result<Self> {
        if self.is_standard_input() {
            Ok(self)
        } else {
            self.map_paths(|path| std::path::absolute(path))
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mdt { devices, osts } => {
                f.write_str("mdt")?;
                devices.iter().try_for_each(|device| write!(f, " {}", device.display()))?;
                if osts.is_empty() { Ok(()) } else { write!(f, " with {} OSTs", osts.len()) }
            }
            Self::Workers { addresses, .. } => write!(f, "workers {}", addresses.join(",")),
            Self::Gufi { path, .. } => write!(f, "gufi {}", path.display()),
            Self::Listing { location, .. } => write!(f, "listing {location}"),
            Self::Dir { path, .. } => write!(f, "dir {}", path.display()),
            Self::Bucket { url } => write!(f, "bucket {url}"),
            Self::Snapshot { store, .. } => write!(f, "snapshot {store}"),
        }
    }
}
