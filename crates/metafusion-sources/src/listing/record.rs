//! Turns the texts of a record's columns into a row.

use std::ops::Range;

use metafusion_schema::{FileId, FileKind, FileRow, FilesBuilder};

use super::layout::{Kind, Layout, MAX_OWN_COLUMNS, Number, Text, TimeForm};
use super::split::Piece;
use super::values::{
    parse_count, parse_human_size, parse_kind, parse_mode, parse_radix, parse_time, write_fid,
};
use crate::text::parse_unsigned;

/// A text that is in the record as it is, or was decoded into the scratch space.
#[derive(Clone)]
enum Stored<'a> {
    InPlace(&'a [u8]),
    Decoded(Range<usize>),
}

/// The values of one record.
#[derive(Default)]
pub struct Record<'a> {
    row: FileRow<'static>,
    permissions: Option<u32>,
    fid: Option<Range<usize>>,
    /// The path, its parent, the target, user, group and fileset.
    texts: [Option<Stored<'a>>; 6],
    own: [Option<Stored<'a>>; MAX_OWN_COLUMNS],
    is_dropped: bool,
    scratch: Vec<u8>,
}

impl<'a> Record<'a> {
    /// Reads all pieces and adds the row. The error is a column's position and what it should be.
    #[inline(always)]
    pub fn add(
        &mut self,
        layout: &Layout,
        pieces: &[Piece<'a>],
        rows: &mut FilesBuilder,
    ) -> Result<(), (usize, &'static str)> {
        self.read_all(layout, pieces)?;
        if self.is_dropped {
            return Ok(());
        }
        let get = |stored: &Option<Stored<'a>>| {
            stored.as_ref().map(|stored| match stored {
                Stored::InPlace(text) => *text,
                Stored::Decoded(range) => &self.scratch[range.clone()],
            })
        };
        let own: [_; MAX_OWN_COLUMNS];
        let mut row = self.row;
        row.set_path(get(&self.texts[0]).unwrap_or_default());
        let [.., target, user, group, fileset] = &self.texts;
        (row.target, row.fileset) = (get(target), get(fileset));
        (row.user_name, row.group_name) = (get(user), get(group));
        if !layout.own_columns.is_empty() {
            own = self.own.each_ref().map(get);
            row.own = &own;
        }
        if let Some(fid) = &self.fid {
            row.fid = Some(FileId::Text(&self.scratch[fid.clone()]));
        }
        rows.push(&row);
        Ok(())
    }

    #[inline(always)]
    pub fn read_all(
        &mut self,
        layout: &Layout,
        pieces: &[Piece<'a>],
    ) -> Result<(), (usize, &'static str)> {
        // Each column sets its field in every record, so only what is worked out needs clearing.
        (self.row.kind, self.row.mode, self.is_dropped) = (None, None, false);
        self.scratch.clear();
        for (index, (column, &piece)) in layout.columns.iter().zip(pieces).enumerate() {
            self.read(layout, &column.kind, piece)
                .ok_or_else(|| (index, expectation(&column.kind)))?;
        }
        let position = |test: fn(&Kind) -> bool| {
            layout.columns.iter().position(|it| test(&it.kind)).unwrap_or(0)
        };
        let by_mode = self.row.mode.and_then(|mode| FileKind::from_mode(mode as u32));
        if self.row.kind.zip(by_mode).is_some_and(|(a, b)| a != b) {
            return Err((
                position(|kind| matches!(kind, Kind::Mode(_))),
                "a mode that agrees with the type",
            ));
        }
        self.row.kind = self.row.kind.or(by_mode);
        self.settle_path(layout).ok_or_else(|| {
            (
                position(|kind| *kind == Kind::Text(Text::Path)),
                "a path that starts with / (or add {relative} to the layout)",
            )
        })?;
        if let (None, Some(kind), Some(permissions)) =
            (self.row.mode, self.row.kind, self.permissions)
        {
            self.row.mode = Some((kind.mode_bits() | permissions).into());
        }
        Ok(())
    }

    /// Reads one column. An empty one is NULL.
    #[inline(always)]
    pub fn read(&mut self, layout: &Layout, kind: &Kind, piece: Piece<'a>) -> Option<()> {
        let start = self.scratch.len();
        let is_encoded = (piece.has_doubled_quotes || layout.escape.occurs_in(piece.text))
            && *kind != Kind::Ignored;
        if is_encoded {
            self.decode(layout, piece)?;
        }
        if let Kind::Text(text) = kind {
            let stored = if is_encoded {
                Stored::Decoded(start..self.scratch.len())
            } else {
                Stored::InPlace(piece.text)
            };
            *match *text {
                Text::Path => &mut self.texts[0],
                Text::Parent => &mut self.texts[1],
                Text::Target => &mut self.texts[2],
                Text::User => &mut self.texts[3],
                Text::Group => &mut self.texts[4],
                Text::Fileset => &mut self.texts[5],
                Text::Own(at) => &mut self.own[at],
            } = (!piece.text.is_empty()).then_some(stored);
            return Some(());
        }
        let (row, text) = (
            &mut self.row,
            if is_encoded { &self.scratch[start..] } else { piece.text }.trim_ascii(),
        );
        macro_rules! unless_empty {
            ($value:expr) => {
                if text.is_empty() { None } else { Some($value) }
            };
        }
        match kind {
            Kind::Ignored | Kind::Text(_) => {}
            Kind::Number(number) => {
                *match number {
                    Number::Nlink => &mut row.nlink,
                    Number::Uid => &mut row.uid,
                    Number::Gid => &mut row.gid,
                    Number::Projid => &mut row.projid,
                } = unless_empty!(parse_count(text).filter(|&id| id <= u32::MAX.into())?);
            }
            Kind::Inode => row.fid = unless_empty!(FileId::Number(parse_unsigned(text)?)),
            Kind::Type => row.kind = unless_empty!(parse_kind(text)?),
            Kind::Mode(radix) => row.mode = unless_empty!(parse_mode(text, *radix)?.into()),
            Kind::Permissions => {
                self.permissions =
                    unless_empty!(parse_radix(text, 8).filter(|&bits| bits <= 0o7777)?)
            }
            Kind::Size(unit) => {
                (row.size, row.is_size_rough) =
                    (unless_empty!(parse_count(text)?.checked_mul(*unit)?), *unit > 1)
            }
            Kind::HumanSize => {
                let size = unless_empty!(parse_human_size(text)?);
                (row.size, row.is_size_rough) = (size.map(|it| it.0), size.is_some_and(|it| it.1));
            }
            Kind::Blocks(unit) => {
                row.blocks =
                    unless_empty!(parse_count(text)?.checked_mul(*unit)?.checked_add(511)? / 512)
            }
            Kind::Time(which, form) => {
                *[&mut row.atime, &mut row.mtime, &mut row.ctime][*which] =
                    unless_empty!(parse_time(text, form, layout)?)
            }
            Kind::Only(wanted) => {
                let value = [&b"false"[..], b"true"]
                    .iter()
                    .position(|word| word.eq_ignore_ascii_case(text))?
                    == 1;
                self.is_dropped |= value != *wanted;
            }
            Kind::Fid => {
                let mut copy = [0; 48];
                let copy = copy.get_mut(..text.len())?;
                copy.copy_from_slice(text);
                self.scratch.truncate(start);
                self.fid = if copy.is_empty() {
                    None
                } else {
                    Some(write_fid(copy, &mut self.scratch).map(|()| start..self.scratch.len())?)
                };
            }
        }
        Some(())
    }

    #[inline(never)]
    fn decode(&mut self, layout: &Layout, piece: Piece) -> Option<()> {
        let (start, mut rest) = (self.scratch.len(), piece.text);
        while piece.has_doubled_quotes
            && let Some(quote) = memchr::memchr(b'"', rest)
        {
            self.scratch.extend_from_slice(&rest[..=quote]);
            rest = rest.get(quote + 2..)?;
        }
        self.scratch.extend_from_slice(rest);
        layout.escape.decode(&mut self.scratch, start)
    }

    /// Makes the path start with one slash, and end without one.
    #[inline(always)]
    fn settle_path(&mut self, layout: &Layout) -> Option<()> {
        let is_settled = |path: &[u8]| matches!(path, [b'/'] | [b'/', .., ..=b'.' | b'0'..]);
        let is_settled = match self.texts[0].as_ref()? {
            Stored::InPlace(path) => is_settled(path),
            Stored::Decoded(range) => is_settled(&self.scratch[range.clone()]),
        };
        if !is_settled || self.texts[1].is_some() {
            self.rebuild_path(layout)?;
        }
        self.row.kind = self.row.kind.or(layout.default_kind);
        Some(())
    }

    #[inline(never)]
    fn rebuild_path(&mut self, layout: &Layout) -> Option<()> {
        let start = self.scratch.len();
        for part in [&self.texts[1], &self.texts[0]].into_iter().flatten() {
            let at = self.scratch.len();
            match part {
                Stored::InPlace(text) => self.scratch.extend_from_slice(text),
                Stored::Decoded(range) => self.scratch.extend_from_within(range.clone()),
            }
            match self.scratch[at..] {
                [b'/', ..] if at == start => {}
                [b'.'] | [b'.', b'/', ..] if at == start => drop(self.scratch.remove(at)),
                _ if at > start && self.scratch[at - 1] == b'/' => {}
                _ if at > start || layout.allows_relative => self.scratch.insert(at, b'/'),
                _ => return None,
            }
        }
        // A slash at the end marks a directory, as in an object store.
        if self.scratch.pop_if(|byte| *byte == b'/').is_some() {
            self.row.kind = self.row.kind.or(Some(FileKind::Dir));
        }
        if self.scratch.len() == start {
            self.scratch.push(b'/');
        }
        self.texts[0] = Some(Stored::Decoded(start..self.scratch.len()));
        Some(())
    }
}

fn expectation(kind: &Kind) -> &'static str {
    match kind {
        Kind::Ignored | Kind::Text(_) => "two hex digits after each %",
        Kind::Number(_) => "a whole number below 2^32",
        Kind::Inode | Kind::Size(_) | Kind::Blocks(_) => "a whole number",
        Kind::Fid => "a FID such as [0x200000401:0x1:0x0]",
        Kind::Type => "a type such as f, d, l, file or dir",
        Kind::Mode(_) => "a mode with its type, such as 33188 or -rw-r--r-- (for 644, use {perm})",
        Kind::Permissions => "octal permissions such as 644",
        Kind::HumanSize => "a size such as 1.5 KiB",
        Kind::Time(_, TimeForm::Auto) => {
            "seconds since 1970, or a time such as 2026-01-15 12:00:00 (the layout can name another form)"
        }
        Kind::Time(..) => "a time in the layout's form",
        Kind::Only(_) => "true or false",
    }
}
