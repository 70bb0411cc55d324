//! Writes a row as a [`Template`] says. What the source does not know is a question mark.

use std::io::Write;

use chrono::{DateTime, Datelike, Local, TimeDelta, Timelike, Utc};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Int32Type, Int64Type, TimestampMicrosecondType};
use datafusion::arrow::util::display::array_value_to_string;
use metafusion::extension::Owners;
use metafusion::schema::symbolic_mode;
use metafusion::schema::text::unescape;

use super::printf::{Directive, Field, Piece, Template, inode_column};
use crate::output::printable;
use crate::subject::Subject;

/// How paths are shown.
pub struct Style {
    top: String,
    shown_top: Vec<u8>,
    shown_start: Vec<u8>,
    start_len: usize,
    now: DateTime<Utc>,
    /// Names from a disk must not steer a terminal.
    pub is_terminal: bool,
}

impl Style {
    pub fn new(subject: &Subject, is_terminal: bool) -> Self {
        let [shown_top, shown_start] =
            [&subject.shown_top, subject.shown_start()].map(|it| unescape(it).into_owned());
        Self {
            top: subject.top.clone(),
            shown_top,
            shown_start,
            start_len: subject.start_len(),
            now: Utc::now(),
            is_terminal,
        }
    }
}

pub struct Rows<'a> {
    columns: Vec<(&'a str, &'a ArrayRef)>,
    paths: &'a StringArray,
    /// Whether each path is its own bytes, as nearly all are.
    are_plain: bool,
    style: &'a Style,
}

impl<'a> Rows<'a> {
    pub fn new(batch: &'a RecordBatch, style: &'a Style) -> Self {
        let paths = batch["path"].as_string::<i32>();
        let names = batch.schema_ref().fields().iter().map(|it| it.name().as_str());
        Self {
            columns: names.zip(batch.columns()).collect(),
            paths,
            are_plain: memchr::memchr(b'\\', paths.value_data()).is_none(),
            style,
        }
    }

    /// About how many bytes the paths take, each with an ending.
    pub fn printed_len(&self) -> usize {
        let offsets = self.paths.value_offsets();
        let own = (offsets[self.paths.len()] - offsets[0]) as usize;
        own + self.paths.len() * (self.style.shown_start.len() + 1)
    }

    /// It is asked for each field of each row, and a first letter rules out most.
    fn column(&self, name: &str) -> Option<&'a ArrayRef> {
        let is_it = |other: &str| other.bytes().next() == name.bytes().next() && other == name;
        self.columns.iter().find(|it| is_it(it.0)).map(|it| it.1)
    }

    fn known(&self, column: &str, row: usize) -> Option<&'a ArrayRef> {
        self.column(column).filter(|it| it.is_valid(row))
    }

    pub fn number(&self, column: &str, row: usize) -> Option<i64> {
        let column = self.known(column, row)?;
        match column.data_type() {
            DataType::Int64 => Some(column.as_primitive::<Int64Type>().value(row)),
            DataType::Int32 => Some(column.as_primitive::<Int32Type>().value(row).into()),
            _ => Some(column.as_primitive_opt::<TimestampMicrosecondType>()?.value(row)),
        }
    }

    pub fn text(&self, column: &str, row: usize) -> Option<&'a str> {
        Some(self.known(column, row)?.as_string_opt::<i32>()?.value(row))
    }

    pub fn write(&self, template: &Template, row: usize, out: &mut Vec<u8>) {
        for piece in &template.pieces {
            match piece {
                Piece::Bytes(bytes) => out.extend_from_slice(bytes),
                Piece::Field(Field::LongListing, _) => self.long_listing(row, out),
                Piece::Field(field, directive) => {
                    let start = out.len();
                    self.put(*field, row, out);
                    if self.style.is_terminal {
                        let text =
                            metafusion::schema::text::escape(&out.split_off(start)).into_owned();
                        out.extend(printable(&text).bytes());
                    }
                    if !directive.is_plain() {
                        directive.fit(*field, start, out);
                    }
                }
            }
        }
    }

    #[inline]
    pub fn path(&self, row: usize, out: &mut Vec<u8>) {
        let (path, style) = (self.paths.value(row), self.style);
        if path == style.top {
            return out.extend_from_slice(&style.shown_top);
        }
        out.extend_from_slice(&style.shown_start);
        let below = &path[style.start_len..];
        match self.are_plain {
            true => out.extend_from_slice(below.as_bytes()),
            false => out.extend_from_slice(&unescape(below)),
        }
    }

    #[inline]
    fn put(&self, field: Field, row: usize, out: &mut Vec<u8>) {
        self.field(field, row, out).unwrap_or_else(|| out.push(b'?'));
    }

    fn field(&self, field: Field, row: usize, out: &mut Vec<u8>) -> Option<()> {
        let below = || self.paths.value(row)[self.style.start_len..].trim_start_matches('/');
        let number = |number: i64, out: &mut Vec<u8>| {
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes())
        };
        match field {
            Field::Path | Field::LongListing => self.path(row, out),
            Field::RelativePath => out.extend_from_slice(&unescape(below())),
            Field::Start => out.extend_from_slice(&self.style.shown_top),
            Field::Name | Field::Directory => {
                let mut path = Vec::new();
                self.path(row, &mut path);
                let bare = &path[..path.iter().rposition(|&it| it != b'/').map_or(0, |at| at + 1)];
                match (field, bare.iter().rposition(|&it| it == b'/')) {
                    (Field::Name, slash) => {
                        out.extend_from_slice(&path[slash.map_or(0, |at| at + 1)..])
                    }
                    (_, Some(slash)) => out.extend_from_slice(&path[..slash]),
                    (_, None) => out.extend((!bare.is_empty()).then_some(b'.')),
                }
            }
            Field::Depth => number(below().split_terminator('/').count() as i64, out),
            Field::Plain(column) => match (self.number(column, row), self.text(column, row)) {
                (Some(value), _) => number(value, out),
                (_, Some(text)) => out.extend_from_slice(&unescape(text)),
                _ => out.extend(
                    array_value_to_string(self.known(column, row)?, row)
                        .ok()?
                        .replace(' ', "")
                        .bytes(),
                ),
            },
            Field::Kibibytes => number((self.number("blocks", row)? + 1) / 2, out),
            Field::OctalMode => write!(out, "{:o}", self.number("mode", row)? & 0o7777).ok()?,
            Field::SymbolicMode => out.extend(symbolic_mode(self.number("mode", row)?)),
            Field::Kind => out.push(
                self.text("type", row)
                    .map(|it| if it == "fifo" { b'p' } else { it.as_bytes()[0] })?,
            ),
            Field::Target => {
                out.extend_from_slice(&unescape(self.text("target", row).unwrap_or_default()))
            }
            Field::User | Field::Group => {
                let owners = if field == Field::User { Owners::Users } else { Owners::Groups };
                let [ids, names] = owners.columns();
                match self
                    .text(names, row)
                    .map(Into::into)
                    .or_else(|| owners.name(self.number(ids, row)?))
                {
                    Some(name) => out.extend_from_slice(&unescape(&name)),
                    None => number(self.number(ids, row)?, out),
                }
            }
            Field::Time(column, form) => write_time(self.number(column, row)?, form, out)?,
        }
        Some(())
    }

    /// A line of `ls -dils`.
    fn long_listing(&self, row: usize, out: &mut Vec<u8>) {
        let device = self.number("rdev_major", row).zip(self.number("rdev_minor", row));
        for (field, width) in [
            (Field::Plain(inode_column(self.column("client_ino").is_some())), 9_usize),
            (Field::Kibibytes, 6),
            (Field::SymbolicMode, 0),
            (Field::Plain("nlink"), 3),
            (Field::User, 8),
            (Field::Group, 8),
            (Field::Plain("size"), 8),
        ] {
            let start = out.len();
            match device.filter(|_| field == Field::Plain("size")) {
                Some((major, minor)) => out.extend(format!("{major:>3}, {minor:>3}").bytes()),
                None => self.put(field, row, out),
            }
            let mut len = out.len() - start;
            if !out[start..].iter().all(u8::is_ascii_graphic) {
                let text = printable(&String::from_utf8_lossy(&out.split_off(start))).into_owned();
                out.extend(text.bytes());
                len = text.chars().count();
            }
            let spaces = width.saturating_sub(len);
            out.resize(out.len() + spaces, b' ');
            if !matches!(field, Field::User | Field::Group) {
                out[start..].rotate_right(spaces);
            }
            out.push(b' ');
        }
        let time = self.number("mtime", row).and_then(DateTime::from_timestamp_micros);
        time.and_then(|it| write_short_time(it, self.style.now, out))
            .unwrap_or_else(|| out.push(b'?'));
        let target = self.text("target", row).map(|_| (" -> ", Field::Target));
        for (before, field) in [(" ", Field::Path)].into_iter().chain(target) {
            out.extend_from_slice(before.as_bytes());
            let start = out.len();
            self.put(field, row, out);
            if !out[start..].iter().fold(true, |all, &byte| all & is_bare(byte)) {
                quote(&out.split_off(start), out);
            }
        }
        out.push(b'\n');
    }
}

impl Directive {
    /// Cuts and pads what was written from `start` on. As in GNU find, only two fields are numbers.
    fn fit(&self, field: Field, start: usize, out: &mut Vec<u8>) {
        let (has, is_number) =
            (|flag| self.flags.contains(&flag), matches!(field, Field::OctalMode | Field::Depth));
        let pad = |out: &mut Vec<u8>, at: usize, width: usize, byte: u8| {
            _ = out
                .splice(at..at, std::iter::repeat_n(byte, width.saturating_sub(out.len() - start)));
        };
        match self.precision {
            Some(digits) if is_number => pad(out, start, digits, b'0'),
            Some(len) => out.truncate(start + len),
            None => {}
        }
        if field == Field::OctalMode && has(b'#') && out[start] != b'0' {
            out.insert(start, b'0');
        }
        let is_zeroed = is_number && has(b'0') && self.precision.is_none() && !has(b'-');
        pad(
            out,
            if has(b'-') { out.len() } else { start },
            self.width,
            if is_zeroed { b'0' } else { b' ' },
        );
    }
}

/// Seconds get ten decimals, as in GNU find.
fn write_time(micros: i64, form: Option<u8>, out: &mut Vec<u8>) -> Option<()> {
    if form == Some(b'@') {
        return write!(
            out,
            "{}.{:06}0000",
            micros.div_euclid(1_000_000),
            micros.rem_euclid(1_000_000)
        )
        .ok();
    }
    let format = match form {
        None => "%a %b %e %H:%M:%S%.6f0000 %Y".into(),
        Some(b'+') => "%Y-%m-%d+%H:%M:%S%.6f0000".into(),
        Some(letter @ (b'S' | b'T' | b'X')) => format!("%{}%.6f0000", char::from(letter)),
        Some(letter) => format!("%{}", char::from(letter)),
    };
    write!(
        out,
        "{}",
        DateTime::from_timestamp_micros(micros)?.with_timezone(&Local).format(&format)
    )
    .ok()
}

/// As `ls` shows it: with the time of day if it is recent, and else with the year.
fn write_short_time(time: DateTime<Utc>, now: DateTime<Utc>, out: &mut Vec<u8>) -> Option<()> {
    let is_recent = (TimeDelta::hours(-1)..=TimeDelta::days(180)).contains(&(now - time));
    let time = time.with_timezone(&Local).naive_local();
    let month = &"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * time.month0() as usize..][..3];
    match is_recent {
        true => write!(out, "{month} {:>2} {:02}:{:02}", time.day(), time.hour(), time.minute()),
        false => write!(out, "{month} {:>2}  {:04}", time.day(), time.year()),
    }
    .ok()
}

/// Whether [`quote`] leaves a byte as it is.
#[inline]
fn is_bare(byte: u8) -> bool {
    byte.is_ascii_graphic() & (byte != b'\\') & (byte != b'"')
}

fn quote(name: &[u8], out: &mut Vec<u8>) {
    for &byte in name {
        match b"\\\n\x08\r\t\x0C \"".iter().position(|&it| it == byte) {
            Some(at) => out.extend([b'\\', b"\\nbrtf \""[at]]),
            None if byte.is_ascii_graphic() => out.push(byte),
            None => out.extend(format!("\\{byte:03o}").bytes()),
        }
    }
}
