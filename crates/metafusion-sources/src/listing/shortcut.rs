//! A quick way through the commonest CSV records: bare digits, a letter for the type, and texts
//! with nothing to decode. It cuts and reads a record in one go, and leaves any other, good or bad,
//! to the general parser.

use memchr::{memchr, memchr3};
use metafusion_schema::{FileKind, FileRow, FilesBuilder};

use super::layout::{Escape, Kind, Layout, Text, TimeForm};
use super::values::{PLAUSIBLE, SECOND, parse_kind};
use crate::text::leading_digits;

/// The slots of the numbers. The four of the layout come first.
const MODE: usize = 4;
const SIZE: usize = 5;
const BLOCKS: usize = 6;
const TIMES: usize = 7;
const SLOTS: usize = 10;
/// The slots of the texts.
const TEXTS: [Text; 5] = [Text::Path, Text::Target, Text::User, Text::Group, Text::Fileset];

#[derive(Clone, Copy)]
enum Step {
    Number { slot: usize, most: u64, scale: i64 },
    Type,
    Text { slot: usize },
}

pub struct Shortcut {
    /// Each with the byte that ends its column.
    steps: Vec<(Step, u8)>,
    has_number: [bool; SLOTS],
    separator: u8,
    default_kind: Option<FileKind>,
}

impl Shortcut {
    /// `None` if the layout has columns that are never so plain.
    pub fn new(layout: &Layout, separator: u8) -> Option<Self> {
        let number = |slot, most, scale| Some(Step::Number { slot, most, scale });
        let step = |kind: &Kind| match *kind {
            Kind::Number(which) => number(which as usize, u32::MAX.into(), 1),
            Kind::Mode(10) => number(MODE, u32::MAX.into(), 1),
            Kind::Size(1) => number(SIZE, u64::MAX, 1),
            Kind::Blocks(512) => number(BLOCKS, u64::MAX >> 11, 1),
            Kind::Time(which, TimeForm::Auto) => {
                number(TIMES + which, (PLAUSIBLE.end / SECOND - 1).cast_unsigned(), SECOND)
            }
            Kind::Type => Some(Step::Type),
            Kind::Text(text) => Some(Step::Text { slot: TEXTS.iter().position(|&it| it == text)? }),
            Kind::Ignored => Some(Step::Text { slot: TEXTS.len() }),
            _ => None,
        };
        let steps = layout.columns.iter().map(|column| Some((step(&column.kind)?, separator)));
        let mut steps: Vec<_> = steps.collect::<Option<_>>()?;
        steps.last_mut()?.1 = b'\n';
        let has_number = std::array::from_fn(|at| {
            steps.iter().any(|it| matches!(it.0, Step::Number { slot, .. } if slot == at))
        });
        let is_plain = layout.is_csv && !layout.ends_in_nul && layout.escape == Escape::None;
        (is_plain && layout.skipped_starts.is_empty() && b",;\t|".contains(&separator))
            .then_some(Self { steps, has_number, separator, default_kind: layout.default_kind })
    }

    /// Adds the plain records at the start of `bytes`, and gives what follows them.
    #[inline(never)]
    pub fn add<'a>(&self, mut bytes: &'a [u8], rows: &mut FilesBuilder) -> &'a [u8] {
        let (mut numbers, mut texts) = ([0; SLOTS], [None; TEXTS.len() + 1]);
        while let Some((kind, rest)) = self.read(bytes, &mut numbers, &mut texts) {
            // Options that were stored in halves would stall the copy of each as a whole.
            let [nlink, uid, gid, projid, mode, size, blocks, atime, mtime, ctime] =
                std::array::from_fn(|at| self.has_number[at].then_some(numbers[at]));
            let [path, target, user_name, group_name, fileset, _] = texts;
            let by_mode = mode.map(|mode| FileKind::from_mode(mode as u32));
            let (Some(path @ [b'/', .., ..=b'.' | b'0'..]), true) =
                (path, by_mode.is_none_or(|it| it.is_some() && kind.is_none_or(|_| kind == it)))
            else {
                break;
            };
            #[rustfmt::skip]
            let mut row = FileRow {
                kind: kind.or(by_mode.flatten()).or(self.default_kind),
                nlink, uid, gid, projid, mode, size, blocks, atime, mtime, ctime,
                target, user_name, group_name, fileset,
                ..FileRow::default()
            };
            rows.set_path(&mut row, path);
            rows.push(&row);
            bytes = rest;
        }
        bytes
    }

    #[inline(always)]
    fn read<'a>(
        &self,
        mut bytes: &'a [u8],
        numbers: &mut [i64; SLOTS],
        texts: &mut [Option<&'a [u8]>],
    ) -> Option<(Option<FileKind>, &'a [u8])> {
        let (mut kind, separator) = (None, self.separator);
        for &(step, end) in &self.steps {
            let len = match step {
                Step::Number { slot, most, scale } => {
                    let (value, len) = leading_digits(bytes).filter(|it| it.0 <= most)?;
                    numbers[slot] = value.cast_signed() * scale;
                    len
                }
                Step::Type => {
                    kind = Some(parse_kind(bytes.get(..1)?)?);
                    1
                }
                Step::Text { slot } => {
                    let (text, quotes) = match bytes {
                        [b'"', rest @ ..] => (&rest[..memchr(b'"', rest)?], 2),
                        _ => (&bytes[..memchr3(separator, b'\n', b'\r', bytes)?], 0),
                    };
                    texts[slot] = (!text.is_empty()).then_some(text);
                    text.len() + quotes
                }
            };
            bytes = match bytes.get(len..)? {
                [byte, rest @ ..] if *byte == end => rest,
                [b'\r', b'\n', rest @ ..] if end == b'\n' => rest,
                _ => return None,
            };
        }
        Some((kind, bytes))
    }
}
