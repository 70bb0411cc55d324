//! Reads the rows of tables from an SQLite file.
//!
//! An index has a database for each directory, with few rows and a large schema. SQLite compiles
//! that schema on every open, which takes many times longer than reading the rows. The file
//! format is documented and stable, and scanning a table needs little of it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub const MAGIC: &[u8] = b"SQLite format 3\0";
const HEADER_LEN: usize = 100;
const INTERIOR_PAGE: u8 = 5;
const LEAF_PAGE: u8 = 13;
/// This much is read at once, which is all of most databases.
const HEAD_BYTES: usize = 64 << 10;
const MAX_ROW_BYTES: usize = 16 << 20;
/// The table that describes the others.
pub const SCHEMA_PAGE: u32 = 1;

pub fn damaged(what: &str) -> io::Error {
    io::Error::other(format!("damaged database: {what}"))
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Value<'a> {
    /// NULL, or a floating-point number.
    #[default]
    Other,
    Integer(i64),
    /// A text or a blob.
    Bytes(&'a [u8]),
}

/// Space that is reused from one database to the next.
#[derive(Clone, Default)]
pub struct Buffers {
    head: Vec<u8>,
    page: Vec<u8>,
    row: Vec<u8>,
    overflow: Vec<u8>,
}

pub struct Database<'a> {
    pages: Pages<'a>,
    page: &'a mut Vec<u8>,
    row: &'a mut Vec<u8>,
    overflow: &'a mut Vec<u8>,
}

struct Pages<'a> {
    file: &'a File,
    head: &'a [u8],
    size: usize,
    /// The size without what is reserved at the end.
    usable: usize,
    count: u64,
}

impl<'a> Pages<'a> {
    fn get<'b>(&self, number: u32, spare: &'b mut Vec<u8>) -> io::Result<&'b [u8]>
    where
        'a: 'b,
    {
        if number == 0 || u64::from(number) > self.count {
            return Err(damaged("it is cut off, or a page number is wrong"));
        }
        let start = (number as usize - 1) * self.size;
        if let Some(page) = self.head.get(start..start + self.usable) {
            return Ok(page);
        }
        spare.resize(self.usable, 0);
        self.file.read_exact_at(spare, start as u64)?;
        Ok(spare)
    }
}

impl<'a> Database<'a> {
    pub fn open(
        file: &'a File,
        Buffers { head, page, row, overflow }: &'a mut Buffers,
    ) -> io::Result<Self> {
        head.resize(HEAD_BYTES, 0);
        let len = file.read_at(head, 0)?;
        let head = &head[..len];
        if !head.starts_with(MAGIC) || len < HEADER_LEN {
            return Err(damaged("it is not an SQLite file"));
        }
        let size = match half(head, 16).unwrap_or(0) {
            1 => 1 << 16,
            size => size,
        };
        let usable = size.saturating_sub(head[20].into());
        if !size.is_power_of_two() || usable < 480 || word(head, 56) > Some(1) {
            return Err(damaged("its header is wrong, or its texts are not UTF-8"));
        }
        let file_len = if len < HEAD_BYTES { len as u64 } else { file.metadata()?.len() };
        if file_len < size as u64 {
            return Err(damaged("it is cut off"));
        }
        Ok(Self {
            pages: Pages { file, head, size, usable, count: file_len / size as u64 },
            page,
            row,
            overflow,
        })
    }

    /// Visits the record of each row of the table whose tree starts at page `root`.
    pub fn scan(
        &mut self,
        root: u32,
        mut visit: impl FnMut(&[u8]) -> Option<()>,
    ) -> io::Result<()> {
        let malformed = || damaged("a page or a row is malformed");
        let (mut pending, mut next, mut budget) = (Vec::new(), Some(root), self.pages.count);
        while let Some(number) = next {
            budget = budget.checked_sub(1).ok_or_else(|| damaged("its pages form a loop"))?;
            let page = self.pages.get(number, self.page)?;
            let header = &page[if number == SCHEMA_PAGE { HEADER_LEN } else { 0 }..];
            let pointers = &header[if header[0] == INTERIOR_PAGE { 12 } else { 8 }..];
            let cells = (0..half(header, 3).ok_or_else(malformed)?)
                .map(|index| page.get(half(pointers, 2 * index)?..));
            match header[0] {
                INTERIOR_PAGE if pending.len() as u64 <= budget => {
                    for child in cells.chain([header.get(8..)]).rev() {
                        pending.push(child.and_then(|cell| word(cell, 0)).ok_or_else(malformed)?);
                    }
                }
                // A page without cells has no content either. 0 stands for 65,536.
                LEAF_PAGE
                    if cells.len() > 0
                        || half(header, 5) == Some(self.pages.usable % (1 << 16)) =>
                {
                    for cell in cells {
                        let (len, rest) = cell.and_then(varint).ok_or_else(malformed)?;
                        let (_rowid, rest) = varint(rest).ok_or_else(malformed)?;
                        let record = match len as usize {
                            len if len <= self.pages.usable - 35 => rest.get(..len),
                            len @ ..MAX_ROW_BYTES => gather(
                                &self.pages,
                                rest,
                                len,
                                self.row,
                                self.overflow,
                                &mut budget,
                            )?,
                            _ => None,
                        };
                        record.and_then(&mut visit).ok_or_else(malformed)?;
                    }
                }
                _ => return Err(malformed()),
            }
            next = pending.pop();
        }
        Ok(())
    }
}

/// Puts together a record that goes on in a chain of other pages.
fn gather<'b>(
    pages: &Pages,
    cell: &[u8],
    len: usize,
    row: &'b mut Vec<u8>,
    spare: &mut Vec<u8>,
    budget: &mut u64,
) -> io::Result<Option<&'b [u8]>> {
    let least = (pages.usable - 12) * 32 / 255 - 23;
    let fitting = least + (len - least) % (pages.usable - 4);
    let local = if fitting <= pages.usable - 35 { fitting } else { least };
    let Some(mut next) = word(cell, local) else { return Ok(None) };
    row.clear();
    row.extend_from_slice(&cell[..local]);
    while row.len() < len {
        *budget = budget.checked_sub(1).ok_or_else(|| damaged("its pages form a loop"))?;
        let page = pages.get(next, spare)?;
        next = word(page, 0).unwrap_or(0);
        row.extend_from_slice(&page[4..]);
    }
    Ok(Some(&row[..len]))
}

/// Visits the first `count` values of a record, with their positions.
#[inline(always)]
pub fn values<'a>(
    record: &'a [u8],
    count: usize,
    mut visit: impl FnMut(usize, Value<'a>),
) -> Option<()> {
    let (header_len, rest) = varint(record)?;
    let (mut types, mut body) =
        rest.split_at_checked((header_len as usize).checked_sub(record.len() - rest.len())?)?;
    for position in 0..count {
        if types.is_empty() {
            break;
        }
        let (kind, bytes);
        (kind, types) = varint(types)?;
        let len = if kind < 12 {
            [0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0][kind as usize]
        } else {
            (kind as usize - 12) / 2
        };
        (bytes, body) = body.split_at_checked(len)?;
        visit(
            position,
            match kind {
                1..=6 => Value::Integer(
                    bytes[1..].iter().fold(bytes[0].cast_signed().into(), |sum: i64, &byte| {
                        sum << 8 | i64::from(byte)
                    }),
                ),
                8 | 9 => Value::Integer(kind as i64 - 8),
                12.. => Value::Bytes(bytes),
                _ => Value::Other,
            },
        );
    }
    Some(())
}

/// The names of the columns in a `CREATE TABLE` statement.
pub fn column_names(sql: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut depth = 0;
    let definitions = sql.split(move |&byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth == 1 && matches!(byte, b'(' | b',')
    });
    definitions.skip(1).map(|definition| {
        let mut words = definition.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
        words.find(|word| !word.is_empty()).unwrap_or_default()
    })
}

#[inline(always)]
fn varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().enumerate().take(9) {
        value = if index == 8 {
            value << 8 | u64::from(byte)
        } else {
            value << 7 | u64::from(byte & 0x7F)
        };
        if byte < 0x80 || index == 8 {
            return Some((value, &bytes[index + 1..]));
        }
    }
    None
}

#[inline]
fn half(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

#[inline]
fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}
