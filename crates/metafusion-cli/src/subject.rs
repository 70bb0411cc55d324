//! What `find`, `du` and `report` look at: a source, a path within it, and where it is mounted.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::Args;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::prelude::SessionContext;
use metafusion::extension::{DEVICE_COLUMN, Owners};
use metafusion::schema::FileColumn;
use metafusion::schema::text::escape;
use metafusion_index::{Source, Store, Version};

use crate::source::{self, SourceOptions};
use crate::{Error, Result};

#[derive(Args, Clone)]
#[command(mut_group("origin", |group| group.required(true)))]
pub struct SubjectOptions {
    /// Where to start: a path from the source's root, or below the mount point [default: the root]
    path: Option<OsString>,

    /// Where the file system is mounted, which paths then start with [default: the directory walked]
    #[arg(long, value_name = "DIR")]
    mount: Option<PathBuf>,

    #[command(flatten)]
    source: SourceOptions,
}

/// Its rows are the session's table `files`.
pub struct Subject {
    pub source: Source,
    /// What the rows came from at first.
    pub origin: Source,
    pub snapshot: Option<(Store, Version)>,
    pub schema: SchemaRef,
    /// The start, as `path` has it.
    pub top: String,
    /// The start as it is printed, which is as the user wrote it.
    pub shown_top: String,
}

/// A text as a literal of SQL.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn text(path: &Path) -> String {
    escape(path.as_os_str().as_bytes()).into()
}

impl SubjectOptions {
    pub async fn open(self, ctx: &SessionContext) -> Result<Subject> {
        let mut source = self.source.required().described(ctx).await?;
        let mut snapshot = None;
        if let Source::Snapshot { store, version } = &mut source {
            let store = Store::open(ctx, store)?;
            let found = store.version(*version).await?;
            *version = Some(found.number);
            snapshot = Some((store, found));
        }
        source::register(ctx, &source).await?;
        let origin = snapshot.as_ref().map_or(&source, |it| &it.1.source).clone();
        let walked = if let Source::Dir { path, .. } = &origin { Some(path.clone()) } else { None };
        let mount = self.mount.or(walked).unwrap_or_default();
        let given = Path::new(self.path.as_deref().unwrap_or(OsStr::new("")));
        let [whole, whole_mount] = [given, &mount].map(|it| std::path::absolute(it).ok());
        let respelt =
            whole.as_ref().zip(whole_mount).and_then(|(it, mount)| it.strip_prefix(mount).ok());
        let inside = given
            .strip_prefix(&mount)
            .ok()
            .filter(|_| mount != Path::new(""))
            .or(respelt.filter(|_| given.is_absolute() || given.starts_with(".")));
        if inside.unwrap_or(given).components().any(|it| it.as_os_str() == "..") {
            return Err(Error::Usage("a path within a source cannot hold ..".into()));
        }
        let top: PathBuf = Path::new("/").join(inside.unwrap_or(given)).components().collect();
        let (top, shown_mount) = (text(&top), text(&mount));
        let mount = shown_mount.trim_end_matches('/').to_owned();
        let shown_top = match inside {
            Some(_) => text(given),
            None if top == "/" && !shown_mount.is_empty() => shown_mount,
            None => format!("{mount}{top}"),
        };
        let schema = ctx.table_provider("files").await?.schema();
        Ok(Subject { source, origin, snapshot, schema, top, shown_top })
    }
}

impl Subject {
    /// Whether the rows can have a value in a column.
    pub fn knows(&self, column: &str) -> bool {
        match FileColumn::ALL.iter().find(|it| it.name() == column) {
            Some(&shared) => self.origin.knows(shared),
            None => self.schema.column_with_name(column).is_some(),
        }
    }

    /// The SQL that is true for a column of paths at and below the start, unless that is the root.
    pub fn scope(&self, path: &str) -> Option<String> {
        let (top, below) = (quoted(&self.top), quoted(&format!("{}/", self.top)));
        (self.top != "/").then(|| format!("({path} = {top} OR starts_with({path}, {below}))"))
    }

    pub fn top_depth(&self) -> usize {
        self.top.split_terminator('/').count() - 1
    }

    /// What stands for the start in each path below it.
    pub fn shown_start(&self) -> &str {
        self.shown_top.strip_suffix('/').unwrap_or(&self.shown_top)
    }

    /// How much of each path below the start that replaces.
    pub fn start_len(&self) -> usize {
        self.top.trim_end_matches('/').len()
    }

    /// The SQL of a column of paths, as they are printed.
    pub fn shown(&self, path: &str) -> String {
        if self.shown_top == self.top {
            return path.into();
        }
        let [top, shown_top, start] = [&self.top, &self.shown_top, self.shown_start()].map(quoted);
        let first = self.top[..self.start_len()].chars().count() + 1;
        format!(
            "CASE WHEN {path} = {top} THEN {shown_top} ELSE {start} || substr({path}, {first}) END"
        )
    }

    /// The SQL that is true where a row's inode may have other names.
    pub fn is_shared(&self) -> &'static str {
        "(fid IS NOT NULL AND coalesce(nlink > 1, true) AND coalesce(type <> 'dir', true))"
    }

    /// The SQL of a table with one row for each inode at and below the start: its first name
    /// there. `filter` must be the same for all the names of an inode.
    pub fn inodes(&self, filter: &str) -> String {
        let Some(scope) = self.scope("path") else {
            return format!("files WHERE is_primary AND {filter}");
        };
        let (shared, identity) = (self.is_shared(), self.identity().join(", "));
        format!(
            "(SELECT *, row_number() OVER (PARTITION BY {identity} ORDER BY path) AS turn FROM files WHERE {scope} AND {filter}) \
             WHERE turn = 1 OR NOT {shared}"
        )
    }

    /// The SQL that picks one owner's files: by name where the source has names, or else by id.
    pub fn owned_by(&self, owners: Owners, name: &str) -> Result<String, String> {
        let [id, names] = owners.columns();
        let noun = names.trim_end_matches("_name");
        if self.knows(names) && !(self.knows(id) && name.parse::<u32>().is_ok()) {
            return Ok(format!("{names} = {}", quoted(name)));
        }
        match owners.id(name) {
            _ if !self.knows(id) => Err(format!("the source has no {id}")),
            Some(number) => Ok(format!("{id} = {number}")),
            None => Err(format!("this machine knows no {noun} '{name}'; give the number")),
        }
    }

    /// Whether two of its paths may be one inode, with no way to tell.
    pub fn hides_links(&self) -> bool {
        matches!(&self.origin, Source::Listing { layout, .. } if !layout.starts_with("s3-inventory"))
            && !self.knows("fid")
    }

    /// Warns that totals may be too large.
    pub fn note_hidden_links(&self, ctx: &SessionContext) {
        if self.hides_links() {
            metafusion::monitor(ctx)
                .notice("the listing has no inode numbers, so each name of a file counts".into());
        }
    }

    /// The columns that tell inodes apart.
    pub fn identity(&self) -> &'static [&'static str] {
        if self.knows(DEVICE_COLUMN) { &["fid", DEVICE_COLUMN] } else { &["fid"] }
    }

    /// Fails if there is nothing at or below the start. That takes a scan, so it is asked only once
    /// an answer has turned out empty.
    pub async fn require_top(&self, ctx: &SessionContext) -> Result<()> {
        match self.scope("path").filter(|_| !self.source.is_standard_input()) {
            Some(scope) if !has_row(ctx, &scope).await? => {
                Err(Error::Refused(format!("{}: no such path in {}", self.shown_top, self.source)))
            }
            _ => Ok(()),
        }
    }
}

pub async fn has_row(ctx: &SessionContext, filter: &str) -> Result<bool> {
    let first =
        ctx.sql(&format!("SELECT path FROM files WHERE {filter} LIMIT 1")).await?.collect().await?;
    Ok(first.iter().any(|rows| rows.num_rows() > 0))
}
