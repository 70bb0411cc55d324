//! Traces: a record of delimited fields for each path. From GUFI 0.7.0 on, texts start with their
//! length, so that they can hold the delimiter or a newline.

use memchr::{memchr, memrchr};
use metafusion_schema::{FileColumn, FileId, FileKind, FileRow, FilesBuilder};

use crate::text::{Dialect, Fault, Format, MAX_PREAMBLE, excerpt, parse_signed, parse_unsigned};

const FIELDS: [&str; 23] = [
    "path", "type", "inode", "mode", "nlink", "uid", "gid", "size", "blksize", "blocks", "atime",
    "mtime", "ctime", "linkname", "xattrs", "crtime", "ossint1", "ossint2", "ossint3", "ossint4",
    "osstext1", "osstext2", "pinode",
];
const TEXTS: [usize; 5] = [0, 13, 14, 20, 21];
/// The fields up to `linkname`, which are all that a row needs.
const USED: usize = 14;

pub struct Trace;

#[derive(Clone, Copy)]
pub struct Shape {
    delimiter: u8,
    has_lengths: bool,
    /// Early versions wrote fewer than 23.
    field_count: usize,
}

type Fields<'a> = [&'a [u8]; USED];

/// A field's position, and what it should have been.
type Misfit = (usize, &'static str);

impl Format for Trace {
    type Dialect = Shape;

    fn knows(&self, column: FileColumn) -> bool {
        crate::is_from_stat(column)
    }

    fn sniff(&self, head: &[u8], _: bool) -> Result<(Shape, usize), Fault> {
        let (mut start, usual) =
            (0, Shape { delimiter: 0x1E, has_lengths: true, field_count: FIELDS.len() });
        for _ in 0..MAX_PREAMBLE {
            start += head[start..].iter().take_while(|byte| byte.is_ascii_whitespace()).count();
            let (rest, line) =
                (&head[start..], head[start..][..line_len(&head[start..])].trim_ascii_end());
            // The delimiter comes right after the first path, and at the end of the line.
            let with_lengths = length(rest)
                .and_then(|len| Some(Shape { delimiter: *rest.get(4 + len)?, ..usual }));
            let last = rest[..line_len(rest)].iter().rfind(|byte| !matches!(byte, b'\r' | b'\n'));
            let without = last.map(|&delimiter| {
                let field_count = memchr::memchr_iter(delimiter, &rest[..line_len(rest)])
                    .count()
                    .clamp(USED, FIELDS.len());
                Shape { delimiter, has_lengths: false, field_count }
            });
            let fits =
                |shape: &Shape| shape.split(rest).is_ok_and(|(fields, _)| to_row(&fields).is_ok());
            if let Some(shape) = with_lengths.into_iter().chain(without).find(fits) {
                return Ok((shape, start));
            }
            if head.trim_ascii().is_empty() {
                return Ok((usual, start));
            }
            // A title or a header has no numbers to speak of. Anything else is a bad record.
            if rest.is_empty()
                || line
                    .split(|byte| !byte.is_ascii_alphanumeric())
                    .filter_map(parse_unsigned)
                    .count()
                    > 6
            {
                break;
            }
            start += line_len(rest);
        }
        let offset = if start < head.len() { start } else { 0 };
        let found = excerpt(&head[offset..][..line_len(&head[offset..])]);
        Err(Fault {
            offset,
            column: (0, FIELDS[0].into()),
            expected: "a record of a GUFI trace".into(),
            found,
        })
    }
}

fn line_len(bytes: &[u8]) -> usize {
    memchr(b'\n', bytes).map_or(bytes.len(), |at| at + 1)
}

/// The four hex digits that a text starts with.
#[inline]
fn length(bytes: &[u8]) -> Option<usize> {
    bytes
        .get(..4)?
        .iter()
        .try_fold(0, |sum, &byte| Some(sum << 4 | char::from(byte).to_digit(16)? as usize))
}

/// Old versions wrote large inode numbers as negative ones.
pub fn parse_inode(text: &[u8]) -> Option<u64> {
    parse_unsigned(text).or_else(|| parse_signed(text).map(i64::cast_unsigned))
}

impl Shape {
    /// Cuts the record at the start of `bytes`, and gives its length.
    #[inline]
    fn split<'a>(&self, bytes: &'a [u8]) -> Result<(Fields<'a>, usize), Misfit> {
        let (mut fields, mut rest): (Fields, _) = ([&[]; USED], bytes);
        for index in 0..self.field_count {
            let (start, end) = if self.has_lengths && TEXTS.contains(&index) {
                (4, 4 + length(rest).ok_or((index, "a length of four hex digits"))?)
            } else {
                (
                    0,
                    rest.iter()
                        .position(|&byte| byte == self.delimiter || byte == b'\n')
                        .unwrap_or(rest.len()),
                )
            };
            if rest.get(end) != Some(&self.delimiter) {
                return Err((index, "the delimiter after it"));
            }
            if let Some(field) = fields.get_mut(index) {
                *field = &rest[start..end];
            }
            rest = &rest[end + 1..];
            // A record of two fields names an external database.
            if index == 1 && fields[1] == b"e" {
                return Ok((fields, bytes.len() - rest.len() + line_len(rest)));
            }
        }
        match rest {
            [] | [b'\n', ..] | [b'\r', b'\n', ..] => {
                Ok((fields, bytes.len() - rest.len() + line_len(rest)))
            }
            _ => Err((self.field_count - 1, "the record to end (a name may hold the delimiter)")),
        }
    }
}

/// The row, but for its path. `None` for a record that is no file.
#[inline]
fn to_row<'a>(fields: &Fields<'a>) -> Result<Option<FileRow<'a>>, Misfit> {
    let kind = match fields[1] {
        b"f" => FileKind::File,
        b"d" => FileKind::Dir,
        b"l" => FileKind::Link,
        b"e" => return Ok(None),
        _ => return Err((1, "d, f or l")),
    };
    let number = |at: usize| parse_signed(fields[at]).ok_or((at, "a whole number"));
    let id = |at| number(at).map(|id| Some(i64::from(id as u32)));
    let time = |at| number(at)?.checked_mul(1_000_000).map(Some).ok_or((at, "seconds since 1970"));
    Ok(Some(FileRow {
        fid: Some(FileId::Number(parse_inode(fields[2]).ok_or((2, "a whole number"))?)),
        kind: Some(kind),
        mode: Some(number(3)?),
        nlink: Some(number(4)?),
        uid: id(5)?,
        gid: id(6)?,
        size: Some(number(7)?),
        blocks: Some(number(9)?),
        atime: time(10)?,
        mtime: time(11)?,
        ctime: time(12)?,
        target: (kind == FileKind::Link).then_some(fields[13]),
        ..FileRow::default()
    }))
}

impl Dialect for Shape {
    fn terminator(&self) -> u8 {
        b'\n'
    }

    fn whole_records(&self, bytes: &[u8]) -> usize {
        let lines = &bytes[..memrchr(b'\n', bytes).map_or(0, |at| at + 1)];
        let mut whole = 0;
        while self.has_lengths && whole < lines.len() {
            whole += match self.split(&lines[whole..]) {
                Ok((_, len)) => len,
                // A record that fails near the end may only be cut off. No record is longer.
                Err(_) if lines.len() - whole < 5 << 16 => return whole,
                Err(_) => line_len(&lines[whole..]),
            };
        }
        lines.len()
    }

    fn parse(
        &self,
        records: &[u8],
        rows: &mut FilesBuilder,
        on_fault: &mut dyn FnMut(Fault) -> bool,
    ) {
        let (mut rest, mut path, mut device) = (records, Vec::new(), Vec::new());
        while !rest.is_empty() {
            let parsed =
                self.split(rest).and_then(|(fields, len)| Ok((to_row(&fields)?, fields[0], len)));
            let len = match parsed {
                Ok((Some(row), relative, len)) => {
                    path.clear();
                    // GUFI keeps the top as it was typed, as in `tree/` or `.`.
                    let names = relative.split(|&byte| byte == b'/');
                    for name in names.filter(|&it| !matches!(it, b"" | b".")) {
                        path.push(b'/');
                        path.extend_from_slice(name);
                    }
                    path.extend(path.is_empty().then_some(b'/'));
                    // As in a folder of indexes, each top counts as a file system of its own.
                    let top = relative.split(|&byte| byte == b'/').next().filter(|&it| it != b".");
                    device.clear();
                    device.extend_from_slice(&path[..=top.map_or(0, <[u8]>::len)]);
                    device.extend((device.len() > 1).then_some(b'/'));
                    let own = [Some(&device[..])];
                    let mut row = FileRow { own: &own, ..row };
                    row.set_path(&path);
                    rows.push(&row);
                    len
                }
                Ok((None, _, len)) => len,
                Err((index, expected)) => {
                    let (offset, line) = (records.len() - rest.len(), &rest[..line_len(rest)]);
                    let fault = Fault {
                        offset,
                        column: (index, FIELDS[index].into()),
                        expected: expected.into(),
                        found: excerpt(line),
                    };
                    if !line.trim_ascii().is_empty() && !on_fault(fault) {
                        return;
                    }
                    line.len()
                }
            };
            rest = &rest[len..];
        }
    }
}
