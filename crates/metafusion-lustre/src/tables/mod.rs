//! The tables: their columns, and which records are their rows.

mod column;
mod files;
pub(crate) mod plain;
mod raw;
mod xattrs;

use std::sync::{Arc, LazyLock};

use arrow_schema::{Field, Fields, Schema, SchemaRef};

pub(crate) use self::column::{Cells, Column, Instant, Time};
use crate::decoder::Keep;
use crate::namespace::{path_lists, paths_type};
use crate::records::{InodeRow, Needs, Records, Role};

/// What [`fid2path`](crate::fid2path) gives for the inode of a row of any table.
pub(crate) static PATHS: LazyLock<Column> = LazyLock::new(|| {
    Column::custom(Field::new("paths", paths_type(), true), Needs::NAMES | Needs::PATHS, |cells| {
        let owners = cells.inodes.iter().copied().map(Some);
        Ok(Arc::new(path_lists(cells.mdts, cells.records, owners)?))
    })
});

/// A table over MDTs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// One row for each inode, as it is on its device.
    Inodes,
    /// One row for each name of an inode.
    Links,
    /// One row for each component of a layout.
    Layouts,
    /// One row for each OST object of a file.
    Objects,
    /// One row for each object that holds a directory's entries.
    Dirstripe,
    /// One row for each extended attribute.
    Xattrs,
    /// One row for each path that a client lists.
    Files,
}

/// Which inodes a table leaves out. [`Table::Dirstripe`] and [`Table::Files`] decide for
/// themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Skip {
    /// Those without a FID of their own.
    pub no_fid: bool,
    /// Those without a link attribute, and those that have one but no name that a client sees.
    pub no_linkea: bool,
}

impl Default for Skip {
    fn default() -> Self {
        Self { no_fid: true, no_linkea: true }
    }
}

/// What a filter on a column can tell of which inodes to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// The FID of the row's inode.
    Fid,
    /// The FID of the directory that holds the row's name.
    Parent,
    /// The row's path.
    Path,
    /// The number of the row's inode.
    Ino,
    /// The device of the row's inode.
    Device,
}

impl Table {
    /// Every table.
    pub const ALL: [Self; 7] = [
        Self::Inodes,
        Self::Links,
        Self::Layouts,
        Self::Objects,
        Self::Dirstripe,
        Self::Xattrs,
        Self::Files,
    ];

    /// The name, which is that of its SQL function without `lustre_`.
    pub fn name(self) -> &'static str {
        ["inodes", "links", "layouts", "objects", "dirstripe", "xattrs", "files"][self as usize]
    }

    /// The columns.
    pub fn schema(self) -> SchemaRef {
        let fields = self.columns().iter().map(|column| Arc::clone(&column.field));
        Arc::new(Schema::new(fields.collect::<Fields>()))
    }

    /// What a filter on the column at this position can tell.
    pub fn key(self, column: usize) -> Option<Key> {
        match (self, self.columns()[column].field.name().as_str()) {
            (Self::Dirstripe, "dir_fid") | (_, "fid") => Some(Key::Fid),
            (Self::Links | Self::Files, "parent_fid") => Some(Key::Parent),
            (_, "path") => Some(Key::Path),
            (_, "ino") => Some(Key::Ino),
            (_, "device") => Some(Key::Device),
            _ => None,
        }
    }

    /// Whether the options of [`Skip`] apply.
    pub fn takes_skip(self) -> bool {
        !matches!(self, Self::Dirstripe | Self::Files)
    }

    pub(crate) fn columns(self) -> &'static [Column] {
        static COLUMNS: [LazyLock<Vec<Column>>; 7] = [
            LazyLock::new(raw::inodes),
            LazyLock::new(raw::links),
            LazyLock::new(raw::layouts),
            LazyLock::new(raw::objects),
            LazyLock::new(raw::dirstripe),
            LazyLock::new(xattrs::columns),
            LazyLock::new(files::columns),
        ];
        &COLUMNS[self as usize]
    }

    /// What must be decoded to know the rows, whatever the columns.
    pub(crate) fn needs(self) -> Needs {
        match self {
            Self::Inodes => Needs::NOTHING,
            Self::Links | Self::Files => Needs::NAMES,
            Self::Layouts => Needs::COMPONENTS,
            Self::Objects => Needs::OBJECTS,
            Self::Xattrs => Needs::XATTRS,
            Self::Dirstripe => Needs::STRIPES | Needs::NAMES,
        }
    }

    /// The inodes that can give rows.
    pub(crate) fn keep(self, skip: Skip) -> Keep {
        match self {
            Self::Files => Keep::ALL,
            Self::Dirstripe => Keep::DIRECTORIES,
            _ => Keep {
                without_fid: !skip.no_fid,
                without_link: !skip.no_linkea || self == Self::Xattrs,
                agents: false,
                files: true,
            },
        }
    }

    /// For each row, the position of its inode and that of its own record.
    pub(crate) fn rows(self, skip: Skip, records: &Records) -> (Vec<u32>, Vec<u32>) {
        let admits = |inode: &InodeRow| {
            (inode.has_fid || !skip.no_fid)
                && (inode.has_link || !skip.no_linkea)
                && inode.role != Role::Agent
        };
        let names = records.names.iter().map(|row| row.owner);
        match self {
            Self::Inodes => select(records, 0..records.inodes.len() as u32, admits),
            Self::Links => {
                select(records, names, |inode| inode.role == Role::Ordinary && admits(inode))
            }
            Self::Layouts => {
                select(records, records.components.iter().map(|row| row.owner), admits)
            }
            Self::Objects => select(records, records.objects.iter().map(|row| row.owner), admits),
            Self::Dirstripe => {
                select(records, records.stripes.iter().map(|row| row.owner), |_| true)
            }
            Self::Xattrs => select(records, records.xattrs.iter().map(|row| row.owner), |inode| {
                admits(inode) || inode.role == Role::Root
            }),
            Self::Files => select(records, names, |inode| inode.role != Role::Shard),
        }
    }
}

#[inline]
fn select(
    records: &Records,
    owners: impl ExactSizeIterator<Item = u32>,
    admits: impl Fn(&InodeRow) -> bool,
) -> (Vec<u32>, Vec<u32>) {
    let (mut inodes, mut rows, mut len) = (vec![0; owners.len()], vec![0; owners.len()], 0);
    for (row, owner) in (0..).zip(owners) {
        (inodes[len], rows[len]) = (owner, row);
        len += usize::from(admits(&records.inodes[owner as usize]));
    }
    inodes.truncate(len);
    rows.truncate(len);
    (inodes, rows)
}
