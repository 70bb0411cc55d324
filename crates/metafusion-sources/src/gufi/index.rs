//! The index: a tree of directories, each with a database of its own entries.
//!
//! A rollup copies rows upward and leaves the originals. So every database is read, and of each
//! only `entries` and its directory's own row of `summary`.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;

use metafusion_schema::{FileColumn, FileId, FileKind, FileRow};
use rustix::fs::{AtFlags, FileType, FlockOperation, OFlags, fcntl_lock, statat};
use rustix::io::Errno;

use super::sqlite::{Buffers, Database, SCHEMA_PAGE, Value, column_names, damaged, values};
use crate::text::parse_signed;
use crate::tree::{Directory, Entries, Output, Visitor, open_quietly};

pub const DATABASE: &str = "db.db";

/// The columns that are read. Their positions differ between versions.
const NAMES: [&str; 15] = [
    "name", "type", "inode", "mode", "nlink", "uid", "gid", "size", "blocks", "atime", "mtime",
    "ctime", "linkname", "rectype", "isroot",
];
/// Those from `mode` to `ctime`.
const NUMBERS: std::ops::Range<usize> = 3..12;
/// What each of them is needed for, where it is not always.
const GIVES: [Option<FileColumn>; 15] = {
    use FileColumn::{Atime, Blocks, Ctime, Fid, Gid, Mtime, Nlink, Target, Uid};
    [
        None,
        None,
        Some(Fid),
        None,
        Some(Nlink),
        Some(Uid),
        Some(Gid),
        None,
        Some(Blocks),
        Some(Atime),
        Some(Mtime),
        Some(Ctime),
        Some(Target),
        None,
        None,
    ]
};

/// Where a table is, and which of [`NAMES`] each of its columns is.
#[derive(Clone, Default)]
struct Table {
    root: Option<u32>,
    sql: Vec<u8>,
    slots: Vec<Option<u8>>,
}

#[derive(Clone, Default)]
pub struct Databases {
    buffers: Buffers,
    /// `summary` and `entries`, kept because the next database nearly always has the same.
    tables: [Table; 2],
    unquoted: [Vec<u8>; 2],
}

impl Visitor for Databases {
    fn knows(column: FileColumn) -> bool {
        crate::is_from_stat(column)
    }

    /// The first directory that has a row, or a damaged database, is the top of an index. All below it
    /// must have a row, and inherit the length of its path.
    fn visit(&mut self, directory: &Directory, entries: &Entries, out: &mut Output) {
        let hash = || BuildHasherDefault::<DefaultHasher>::new().hash_one(&directory.path) as usize;
        let is_ours = out.request.share.is_none_or(|it| it.has(hash()));
        let top = directory.inherited.or_else(|| {
            // Whoever gives its rows also says what is wrong with it.
            let has_row = self.read(directory, false, false, out);
            let is_top = has_row.unwrap_or_else(|cause| cause.kind() != io::ErrorKind::NotFound);
            is_top.then_some(directory.path.len())
        });
        if entries.are_first && is_ours {
            let may_have_log = !entries.are_last
                || entries.iter().any(|(name, _)| name.to_bytes().starts_with(b"db.db-"));
            match self.read(directory, may_have_log, true, out) {
                Ok(_) => {}
                Err(cause) if cause.kind() == io::ErrorKind::NotFound && top.is_none() => {
                    // It may be a folder of indexes, or the top of one that has lost its database.
                    let path = metafusion_schema::text::escape(&directory.path);
                    out.request.monitor.notice(format!(
                        "in the index, {path} has no {DATABASE}, so only what is below it is listed, each directory as a file system of its own"
                    ));
                }
                Err(cause) => out.report(&[&directory.path, DATABASE.as_bytes()].concat(), cause),
            }
        }
        for (name, kind) in entries.iter() {
            let is_directory = || match kind {
                FileType::Unknown => statat(directory.fd(), name, AtFlags::SYMLINK_NOFOLLOW)
                    .is_ok_and(|it| FileKind::from_mode(it.st_mode) == Some(FileKind::Dir)),
                _ => kind == FileType::Directory,
            };
            if is_directory() && out.wants(directory, name.to_bytes()) != (false, false) {
                out.descend(directory, name.to_bytes(), top);
            }
        }
    }
}

impl Databases {
    /// Says whether a directory's database has its own row, and may add its rows.
    fn read(
        &mut self,
        directory: &Directory,
        may_have_log: bool,
        gives_rows: bool,
        out: &mut Output,
    ) -> io::Result<bool> {
        // Whoever reads a share does so for others, who must not be led out of the index.
        let links = if out.request.share.is_some() { OFlags::NOFOLLOW } else { OFlags::empty() };
        let file = File::from(open_quietly(directory.fd(), DATABASE, OFlags::NONBLOCK | links)?);
        // Like SQLite's own readers, this keeps writers out until the file is closed.
        if let Err(Errno::AGAIN | Errno::ACCESS) =
            fcntl_lock(&file, FlockOperation::NonBlockingLockShared)
        {
            return Err(io::Error::other("the database is locked by a writer"));
        }
        if may_have_log && has_pending_log(directory) {
            return Err(io::Error::other(
                "the database has changes pending in its journal; it is being written, or its writer died",
            ));
        }
        let mut database = Database::open(&file, &mut self.buffers)?;
        let [summary, entries] = find_tables(&mut database, &mut self.tables, out)?;
        let [name, target] = &mut self.unquoted;
        let top = &directory.path[..directory.inherited.unwrap_or(directory.path.len())];
        let (own, mut has_row) = ([Some(top)], false);
        database.scan(
            summary.root.ok_or_else(|| damaged("it has no table summary"))?,
            |record| {
                let row = summary.read(record)?;
                let [.., kind, is_root] = row;
                if !has_row
                    && matches!(
                        (kind, is_root),
                        (Value::Integer(0) | Value::Other, Value::Integer(1) | Value::Other)
                    )
                {
                    let mut row = FileRow { kind: Some(FileKind::Dir), own: &own, ..to_row(&row) };
                    row.set_path(&directory.path[..(directory.path.len() - 1).max(1)]);
                    if gives_rows {
                        out.rows.push(&row);
                    }
                    has_row = true;
                }
                Some(())
            },
        )?;
        if !gives_rows {
            return Ok(has_row);
        }
        let mut needs_row = directory.inherited.is_some();
        database.scan(
            entries.root.ok_or_else(|| damaged("it has no table entries"))?,
            |record| {
                let values = entries.read(record)?;
                needs_row = true;
                let mut row = FileRow { own: &own, ..to_row(&values) };
                let is_name = |name: &&[u8]| !name.is_empty() && !name.contains(&b'/');
                (row.directory, row.name) =
                    (&directory.path, unquote(values[0], name).filter(is_name)?);
                row.target =
                    unquote(values[12], target).filter(|_| row.kind == Some(FileKind::Link));
                out.rows.push(&row);
                Some(())
            },
        )?;
        if needs_row && !has_row {
            return Err(damaged("it has no row for its directory"));
        }
        Ok(has_row)
    }
}

/// Whether a rollback journal or a write-ahead log holds anything.
fn has_pending_log(directory: &Directory) -> bool {
    ["db.db-journal", "db.db-wal"].into_iter().any(|name| {
        let (log, mut first) = (open_quietly(directory.fd(), name, OFlags::NONBLOCK), [0]);
        log.is_ok_and(|log| rustix::io::read(log, &mut first).is_ok()) && first != [0]
    })
}

fn find_tables<'t>(
    database: &mut Database,
    tables: &'t mut [Table; 2],
    out: &Output,
) -> io::Result<&'t [Table; 2]> {
    tables.iter_mut().for_each(|table| table.root = None);
    database.scan(SCHEMA_PAGE, |record| {
        let mut row = [Value::Other; 5];
        values(record, 5, |at, value| row[at] = value)?;
        if let [
            Value::Bytes(b"table"),
            Value::Bytes(name @ (b"summary" | b"entries")),
            _,
            Value::Integer(root),
            Value::Bytes(sql),
        ] = row
        {
            let table = &mut tables[usize::from(name == b"entries")];
            table.root = root.try_into().ok();
            if table.sql != sql {
                let is_needed = |&slot: &usize| {
                    GIVES[slot].is_none_or(|column| out.request.projection.has(column))
                };
                let slot = |name: &[u8]| {
                    NAMES
                        .iter()
                        .position(|it| it.as_bytes().eq_ignore_ascii_case(name))
                        .filter(is_needed)
                };
                table.slots =
                    column_names(sql).map(|name| slot(name).map(|slot| slot as u8)).collect();
                while table.slots.pop_if(|slot| slot.is_none()).is_some() {}
                table.sql = sql.into();
            }
        }
        Some(())
    })?;
    Ok(tables)
}

impl Table {
    #[inline(always)]
    fn read<'a>(&self, record: &'a [u8]) -> Option<[Value<'a>; NAMES.len()]> {
        let mut row = [Value::Other; NAMES.len()];
        values(record, self.slots.len(), |at, value| {
            if let Some(slot) = self.slots[at] {
                row[usize::from(slot)] = value;
            }
        })?;
        let is_junk = |value: &Value| matches!(value, Value::Bytes(text @ [_, ..]) if parse_signed(text).is_none());
        (!row[NUMBERS].iter().any(is_junk)).then_some(row)
    }
}

#[inline(always)]
fn to_row<'a>(values: &[Value; NAMES.len()]) -> FileRow<'a> {
    let number = |at: usize| match values[at] {
        Value::Integer(number) => Some(number),
        Value::Bytes(text) => parse_signed(text),
        Value::Other => None,
    };
    let time = |at| number(at)?.checked_mul(1_000_000);
    // Old versions wrote unsigned numbers as signed ones.
    let id = |at| number(at).map(|id| i64::from(id as u32));
    let inode = match values[2] {
        Value::Bytes(text) => super::trace::parse_inode(text),
        _ => number(2).map(i64::cast_unsigned),
    };
    let by_letter = || match values[1] {
        Value::Bytes(b"f") => Some(FileKind::File),
        Value::Bytes(b"l") => Some(FileKind::Link),
        _ => None,
    };
    FileRow {
        fid: inode.map(FileId::Number),
        kind: number(3).and_then(|mode| FileKind::from_mode(mode as u32)).or_else(by_letter),
        mode: number(3),
        nlink: number(4),
        uid: id(5),
        gid: id(6),
        size: number(7),
        blocks: number(8),
        atime: time(9),
        mtime: time(10),
        ctime: time(11),
        ..FileRow::default()
    }
}

/// GUFI stores each apostrophe twice.
#[inline(always)]
fn unquote<'a>(value: Value<'a>, spare: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let Value::Bytes(mut text) = value else { return None };
    if !text.contains(&b'\'') {
        return Some(text);
    }
    spare.clear();
    while let Some((&byte, rest)) = text.split_first() {
        spare.push(byte);
        text = rest.strip_prefix(b"'").filter(|_| byte == b'\'').unwrap_or(rest);
    }
    Some(spare)
}
