//! A quick way through the commonest CSV records: bare digits, a letter for the type, and texts
//! with nothing to decode. It cuts some dozens of records, and then reads them a column at a time.
//! Any other record, good or bad, is left to the general parser.

use std::ops::{BitOr, Range};

use metafusion_schema::{FileColumn, FileKind, FileRow, FilesBuilder};
use wide::u8x16;

use super::layout::{Escape, Kind, Layout, Text, TimeForm};
use super::values::{PLAUSIBLE, SECOND, parse_kind};
use crate::text::last_digits;

/// So many rows stay in the core's nearest cache.
const ROWS_AT_ONCE: usize = 32;
const ROWS_ALONE: usize = 8;

#[derive(Clone, Copy)]
enum Step {
    Number {
        column: FileColumn,
        most: u64,
        scale: i64,
    },
    Type,
    /// `None` is passed over.
    Text(Option<Text>),
}

struct Column {
    step: Step,
    is_text: bool,
    /// The byte that ends it.
    end: u8,
    /// Where its value is, in each of the records that were cut last.
    values: [Range<usize>; ROWS_AT_ONCE],
}

pub struct Shortcut {
    columns: Vec<Column>,
    separator: u8,
    default_kind: Option<FileKind>,
}

impl Shortcut {
    /// `None` if the layout has columns that are never so plain.
    pub fn new(layout: &Layout, separator: u8) -> Option<Self> {
        use FileColumn::{Atime, Blocks, Ctime, Gid, Mode, Mtime, Nlink, Projid, Size, Uid};
        let number = |column, most, scale| Some(Step::Number { column, most, scale });
        let step = |kind: &Kind| match *kind {
            Kind::Number(which) => {
                number([Nlink, Uid, Gid, Projid][which as usize], u32::MAX.into(), 1)
            }
            Kind::Mode(10) => number(Mode, u32::MAX.into(), 1),
            Kind::Size(1) => number(Size, u64::MAX, 1),
            Kind::Blocks(512) => number(Blocks, u64::MAX >> 11, 1),
            Kind::Time(which, TimeForm::Auto) => {
                let last = (PLAUSIBLE.end / SECOND - 1).cast_unsigned();
                number([Atime, Mtime, Ctime][which], last, SECOND)
            }
            Kind::Type => Some(Step::Type),
            Kind::Text(Text::Parent | Text::Own(_)) => None,
            Kind::Text(text) => Some(Step::Text(Some(text))),
            Kind::Ignored => Some(Step::Text(None)),
            _ => None,
        };
        let columns = layout.columns.iter().map(|column| {
            let step = step(&column.kind)?;
            let is_text = matches!(step, Step::Text(_));
            Some(Column { step, is_text, end: separator, values: Default::default() })
        });
        let mut columns: Vec<_> = columns.collect::<Option<_>>()?;
        columns.last_mut()?.end = b'\n';
        let is_plain = layout.is_csv && !layout.ends_in_nul && layout.escape == Escape::None;
        (is_plain && layout.skipped_starts.is_empty() && b",;\t|".contains(&separator))
            .then_some(Self { columns, separator, default_kind: layout.default_kind })
    }

    /// Adds the plain records from `start` on, and gives their end.
    #[inline(never)]
    pub fn add(&mut self, bytes: &[u8], mut start: usize, builder: &mut FilesBuilder) -> usize {
        // It is asked again after each record that is not plain, so it must cost little to meet one.
        let mut first = [FileRow::default()];
        if (0..ROWS_ALONE).all(|_| self.add_some(bytes, &mut start, &mut first, builder)) {
            let mut rows = [FileRow::default(); ROWS_AT_ONCE];
            while self.add_some(bytes, &mut start, &mut rows, builder) {}
        }
        start
    }

    /// Adds up to `N` plain records, and moves `start` past them. Says whether there were that many.
    #[inline(always)]
    fn add_some<'a, const N: usize>(
        &mut self,
        bytes: &'a [u8],
        start: &mut usize,
        rows: &mut [FileRow<'a>; N],
        builder: &mut FilesBuilder,
    ) -> bool {
        let (mut starts, mut count) = ([*start; ROWS_AT_ONCE + 1], 0);
        while count < N
            && let Some(end) = self.cut(bytes, starts[count], count)
        {
            count += 1;
            starts[count] = end;
        }
        rows.iter_mut().for_each(|row| row.kind = None);
        for column in &self.columns {
            count = column.read(bytes, &mut rows[..count], builder);
        }
        let count = rows[..count].iter_mut().map_while(|row| self.settle_kind(row)).count();
        builder.extend(&rows[..count]);
        *start = starts[count];
        count == N
    }

    /// Notes the values of the record at `start` as those of `row`, and gives its end.
    #[inline(always)]
    fn cut(&mut self, bytes: &[u8], mut start: usize, row: usize) -> Option<usize> {
        let mut ends = Found::default();
        for column in &mut self.columns {
            let end = if column.is_text && *bytes.get(start)? == b'"' {
                let quote = Found::default().next([b'"'], bytes, start + 1)?;
                (column.values[row], ends) = (start + 1..quote, Found::default());
                quote + 1
            } else {
                let end = ends.next([self.separator, b'\n', b'\r'], bytes, start)?;
                column.values[row] = start..end;
                end
            };
            start = match bytes.get(end..)? {
                [byte, ..] if *byte == column.end => end + 1,
                [b'\r', b'\n', ..] if column.end == b'\n' => end + 2,
                _ => return None,
            };
        }
        Some(start)
    }

    /// `None` if the type and the mode disagree.
    #[inline(always)]
    fn settle_kind(&self, row: &mut FileRow) -> Option<()> {
        let Some(mode) = row.mode else {
            row.kind = row.kind.or(self.default_kind);
            return Some(());
        };
        let by_mode = FileKind::from_mode(mode as u32)?;
        (*row.kind.get_or_insert(by_mode) == by_mode).then_some(())
    }
}

impl Column {
    /// Sets its field in each of `rows`, until a value is not plain. Gives how many were.
    #[inline(always)]
    fn read<'a>(&self, bytes: &'a [u8], rows: &mut [FileRow<'a>], builder: &FilesBuilder) -> usize {
        let pairs = rows.iter_mut().zip(self.values.iter().cloned());
        macro_rules! each {
            (|$row:ident, $value:ident| $read:expr) => {
                pairs.map_while(|($row, $value)| $read).count()
            };
        }
        macro_rules! numbers {
            ($field:ident, $most:ident, $scale:ident) => {
                each!(|row, value| {
                    let number = last_digits(&bytes[..value.end], value.end - value.start)?;
                    row.$field = Some(number.cast_signed().wrapping_mul($scale));
                    (number <= $most).then_some(())
                })
            };
        }
        macro_rules! texts {
            ($field:ident) => {
                each!(|row, value| {
                    row.$field = Some(&bytes[value]).filter(|text| !text.is_empty());
                    Some(())
                })
            };
        }
        match self.step {
            Step::Number { column, most, scale } => match column {
                FileColumn::Mode => numbers!(mode, most, scale),
                FileColumn::Nlink => numbers!(nlink, most, scale),
                FileColumn::Uid => numbers!(uid, most, scale),
                FileColumn::Gid => numbers!(gid, most, scale),
                FileColumn::Projid => numbers!(projid, most, scale),
                FileColumn::Size => numbers!(size, most, scale),
                FileColumn::Blocks => numbers!(blocks, most, scale),
                FileColumn::Atime => numbers!(atime, most, scale),
                FileColumn::Mtime => numbers!(mtime, most, scale),
                _ => numbers!(ctime, most, scale),
            },
            Step::Type => each!(|row, value| {
                let letter = Some(&bytes[value]).filter(|it| it.len() == 1)?;
                row.kind = Some(parse_kind(letter)?);
                Some(())
            }),
            Step::Text(Some(Text::Path)) => each!(|row, value| {
                let path = &bytes[value];
                builder.set_path(row, path);
                matches!(path, [b'/', .., ..=b'.' | b'0'..]).then_some(())
            }),
            Step::Text(Some(Text::Target)) => texts!(target),
            Step::Text(Some(Text::User)) => texts!(user_name),
            Step::Text(Some(Text::Group)) => texts!(group_name),
            Step::Text(Some(Text::Fileset)) => texts!(fileset),
            Step::Text(Some(Text::Parent | Text::Own(_)) | None) => pairs.len(),
        }
    }
}

/// What a search of 64 bytes has found, and has yet to give.
#[derive(Default)]
struct Found {
    start: usize,
    bits: u64,
}

impl Found {
    /// The position of the next byte that is `wanted`. With none in hand, it searches `from` there.
    /// It may miss one in the last 63 bytes.
    #[inline(always)]
    fn next<const N: usize>(
        &mut self,
        wanted: [u8; N],
        bytes: &[u8],
        mut from: usize,
    ) -> Option<usize> {
        while self.bits == 0 {
            let lanes = bytes.get(from..)?.first_chunk::<64>()?.as_chunks().0.iter().rev();
            self.bits = lanes.fold(0, |bits, &lane| {
                let is = wanted.map(|byte| u8x16::from(lane).simd_eq(u8x16::splat(byte)));
                bits << 16 | u64::from(is.into_iter().fold(is[0], BitOr::bitor).to_bitmask())
            });
            (self.start, from) = (from, from + 64);
        }
        let position = self.start + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(position)
    }
}
