//! Fits a layout to one file, and parses that file's records.

use memchr::{memchr, memrchr};
use metafusion_schema::{FileColumn, FilesBuilder};

use super::layout::{Escape, Kind, Layout, Text};
use super::record::Record;
use super::shortcut::Shortcut;
use super::split::{Misfit, Piece, split_csv, split_line, whole_csv_records};
use super::template::kind_of;
use crate::text::{Dialect, Fault, Format, MAX_PREAMBLE, excerpt};

/// What a spreadsheet may have put in place of the layout's separator.
const SEPARATORS: [u8; 4] = *b",;\t|";

pub struct Fitted {
    layout: Layout,
    /// Whether a CR before a newline is part of the line's end, and not of a name.
    strips_cr: bool,
}

impl Format for Layout {
    type Dialect = Fitted;

    fn knows(&self, column: FileColumn) -> bool {
        self.knows(column)
    }

    fn sniff(&self, head: &[u8], is_whole: bool) -> Result<(Fitted, usize), Fault> {
        let mut candidates: Vec<_> =
            self.variants().map(|layout| Fitted { layout, strips_cr: false }).collect();
        let (mut start, mut passed_over, mut suspect) = (0, 0, None);
        while start < head.len() && passed_over < MAX_PREAMBLE {
            let rest = &head[start..];
            let line_len = candidates[0].line_len(rest);
            if !candidates[0].is_ignorable(&rest[..line_len]) {
                let strips_cr = self.strips_cr(rest);
                candidates.iter_mut().for_each(|it| it.strips_cr = strips_cr);
                let mut trials: Vec<_> = candidates.iter().map(|it| it.try_record(rest)).collect();
                let best = (0..trials.len())
                    .rev()
                    .max_by_key(|&at| (trials[at].fault.is_none(), trials[at].sound_columns))
                    .unwrap_or(0);
                let is_record = trials[best].fault.is_none()
                    || (trials[best].starts_soundly && rest[..line_len].contains(&b'/'))
                    || trials[best].sound_columns
                        >= self.checked_columns().saturating_sub(1).clamp(1, 2);
                if is_record {
                    return Ok((candidates.swap_remove(best), start));
                }
                let at_line = |fault| Fault { offset: start, ..fault };
                let header = trials
                    .iter_mut()
                    .filter_map(|it| it.header.take())
                    .max_by_key(|(agreeing, clash)| (*agreeing, clash.is_none()));
                let is_header = header.is_some();
                if let Some((_, Some(clash))) = header {
                    return Err(at_line(clash));
                }
                let fault = trials.swap_remove(best).fault.map(at_line);
                suspect = if is_header { None } else { suspect.or(fault) };
                passed_over += 1;
            }
            start += line_len;
        }
        // Lines that no record follows are no title: the layout is wrong.
        match suspect {
            Some(fault) if start < head.len() || is_whole => Err(fault),
            _ => Ok((candidates.swap_remove(0), start)),
        }
    }
}

impl Layout {
    /// The layout with and without its optional column, and for CSV with each likely separator.
    fn variants(&self) -> impl Iterator<Item = Self> {
        let own = self.columns[0].separator.first().copied();
        let others = SEPARATORS
            .into_iter()
            .filter(move |&it| self.is_csv && own.is_some_and(|own| own != it));
        let optional = self.columns.iter().position(|column| column.is_optional);
        std::iter::once(None).chain(others.map(Some)).flat_map(move |separator| {
            std::iter::once(None).chain(optional.map(Some)).map(move |left_out| {
                let mut layout = self.clone();
                if let Some(at) = left_out {
                    layout.columns.remove(at);
                }
                let separators = layout.columns.iter_mut().flat_map(|column| &mut column.separator);
                separators
                    .zip(std::iter::repeat(separator))
                    .for_each(|(byte, new)| *byte = new.unwrap_or(*byte));
                layout
            })
        })
    }

    /// Whether a CR before a newline in `records` is no part of a name, as it is in `Icon\r`.
    fn strips_cr(&self, records: &[u8]) -> bool {
        let lines = records.split_inclusive(|&byte| byte == b'\n');
        let mut whole = lines.filter(|line| matches!(line, [_, .., b'\n'])).peekable();
        let is_crlf = whole.peek().is_some() && whole.all(|line| line.ends_with(b"\r\n"));
        !self.ends_in_nul && (is_crlf || matches!(self.escape, Escape::Percent | Escape::Url))
    }

    fn checked_columns(&self) -> usize {
        self.columns.iter().filter(|column| is_checked(&column.kind)).count()
    }
}

/// Whether some texts cannot be a value of this kind.
fn is_checked(kind: &Kind) -> bool {
    *kind == Kind::Text(Text::Path) || !matches!(kind, Kind::Ignored | Kind::Text(_))
}

/// How a line near the start of a file fares as a record.
struct Trial {
    fault: Option<Fault>,
    /// How many of its columns have a value of the right kind.
    sound_columns: usize,
    /// Whether its first column is among them.
    starts_soundly: bool,
    /// If some of its columns hold the names of columns: how many agree with the layout, and the
    /// complaint about the first that does not.
    header: Option<(usize, Option<Fault>)>,
}

impl Fitted {
    fn separator(&self) -> u8 {
        self.layout.columns[0].separator.first().copied().unwrap_or(b',')
    }

    fn line_len(&self, bytes: &[u8]) -> usize {
        memchr(self.terminator(), bytes).map_or(bytes.len(), |at| at + 1)
    }

    /// Whether a line is blank, or of a kind that the layout skips.
    fn is_ignorable(&self, line: &[u8]) -> bool {
        let is_filler = |byte: &u8| {
            byte.is_ascii_whitespace()
                || matches!(byte, 0 | 0x1A | b'"')
                || SEPARATORS.contains(byte)
        };
        line.iter().all(is_filler)
            || self.layout.skipped_starts.iter().any(|start| line.starts_with(start))
    }

    /// Cuts the record at the start of `bytes`, and gives its length.
    #[inline(always)]
    fn split<'a>(&self, bytes: &'a [u8], pieces: &mut Vec<Piece<'a>>) -> Result<usize, Misfit> {
        pieces.clear();
        if self.layout.is_csv {
            return split_csv(
                bytes,
                self.layout.columns.len(),
                self.separator(),
                self.terminator(),
                pieces,
            );
        }
        let len = self.line_len(bytes);
        let line = bytes[..len].strip_suffix(&[self.terminator()]).unwrap_or(&bytes[..len]);
        let line = line.strip_suffix(b"\r").filter(|_| self.strips_cr).unwrap_or(line);
        split_line(line, &self.layout, pieces)?;
        if self.layout.ends_in_nul && line.len() == len { Err(Misfit::Unended) } else { Ok(len) }
    }

    fn try_record(&self, bytes: &[u8]) -> Trial {
        let (mut pieces, mut record, layout) = (Vec::new(), Record::default(), &self.layout);
        let fault = match self.split(bytes, &mut pieces) {
            Ok(_) => record
                .read_all(layout, &pieces)
                .err()
                .map(|(at, expected)| self.fault(at, expected, pieces[at].text)),
            Err(misfit) => Some(self.misfit(misfit, bytes, &pieces)),
        };
        let (mut sound_columns, mut starts_soundly, mut agreeing, mut clash) = (0, false, 0, None);
        for (at, (column, &piece)) in layout.columns.iter().zip(&pieces).enumerate() {
            let text = piece.text.trim_ascii();
            sound_columns += usize::from(match column.kind {
                Kind::Text(Text::Path) => text.starts_with(b"/"),
                _ => {
                    is_checked(&column.kind)
                        && !text.is_empty()
                        && record.read(layout, &column.kind, piece).is_some()
                }
            });
            starts_soundly |= at == 0 && sound_columns == 1;
            let Some(named) = kind_of(&String::from_utf8_lossy(text).to_lowercase(), "") else {
                continue;
            };
            if Some(&named) == kind_of(&column.name, "").as_ref() {
                agreeing += 1;
            } else if is_checked(&column.kind)
                && clash.is_none()
                && pieces.len() == layout.columns.len()
            {
                clash = Some(self.fault(at, "a header that agrees with the layout", text));
            }
        }
        let header = (agreeing > 0 || clash.is_some()).then_some((agreeing, clash));
        Trial { fault, sound_columns, starts_soundly, header }
    }

    #[cold]
    fn fault(&self, at: usize, expected: &str, found: &[u8]) -> Fault {
        Fault {
            offset: 0,
            column: (at, self.layout.columns[at].name.clone()),
            expected: expected.into(),
            found: excerpt(found),
        }
    }

    /// The complaint about a record that could not be cut.
    #[cold]
    fn misfit(&self, misfit: Misfit, bytes: &[u8], pieces: &[Piece]) -> Fault {
        let Layout { columns, prefix, is_csv, .. } = &self.layout;
        let (line, last) =
            (bytes[..self.line_len(bytes)].trim_ascii_end(), pieces.len().saturating_sub(1));
        let quoted = |text: &[u8]| format!("{:?}", String::from_utf8_lossy(text));
        match misfit {
            Misfit::Quote => self.fault(
                pieces.len().min(columns.len() - 1),
                "a closing quote at the end of the value",
                line,
            ),
            Misfit::Unended => self.fault(last, "a NUL at its end; is the file cut off?", line),
            Misfit::TooMany => self.fault(
                last,
                &format!("the record to end after {} columns", columns.len()),
                line,
            ),
            Misfit::TooFew if *is_csv => {
                self.fault(pieces.len(), &format!("{} columns", columns.len()), line)
            }
            Misfit::TooFew if pieces.is_empty() => {
                self.fault(0, &format!("the record to start with {}", quoted(prefix)), line)
            }
            Misfit::TooFew => {
                self.fault(last, &format!("{} after it", quoted(&columns[last].separator)), line)
            }
        }
    }
}

impl Dialect for Fitted {
    #[inline(always)]
    fn terminator(&self) -> u8 {
        if self.layout.ends_in_nul { 0 } else { b'\n' }
    }

    fn whole_records(&self, bytes: &[u8]) -> usize {
        match self.layout.is_csv {
            true => whole_csv_records(bytes, self.separator(), self.terminator()),
            false => memrchr(self.terminator(), bytes).map_or(0, |at| at + 1),
        }
    }

    fn parse(
        &self,
        records: &[u8],
        rows: &mut FilesBuilder,
        on_fault: &mut dyn FnMut(Fault) -> bool,
    ) {
        let (mut pieces, mut record, mut rest) = (Vec::new(), Record::default(), records);
        let mut shortcut = Shortcut::new(&self.layout, self.separator());
        loop {
            if let Some(shortcut) = &mut shortcut {
                rest = &records[shortcut.add(records, records.len() - rest.len(), rows)..];
            }
            if rest.is_empty() {
                return;
            }
            if self.layout.skipped_starts.iter().any(|start| rest.starts_with(start)) {
                rest = &rest[self.line_len(rest)..];
                continue;
            }
            let (len, fault) = match self.split(rest, &mut pieces) {
                Ok(len) => (
                    len,
                    record
                        .add(&self.layout, &pieces, rows)
                        .err()
                        .map(|(at, it)| self.fault(at, it, pieces[at].text)),
                ),
                Err(misfit) => (self.line_len(rest), Some(self.misfit(misfit, rest, &pieces))),
            };
            if let Some(fault) = fault
                && !self.is_ignorable(&rest[..len])
                && !on_fault(Fault { offset: records.len() - rest.len(), ..fault })
            {
                return;
            }
            rest = &rest[len..];
        }
    }
}
