//! Reads what `lfs changelog` printed. Names are raw, so a record can go on over several lines.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use chrono::{NaiveDate, NaiveTime};

use super::record::{MARK, MIGRATE, RENAME, Record, type_name};
use crate::{Error, Fid, Result};

const MAX_LINE: u64 = 1 << 16;
const MAX_NAME: usize = 255;
/// How many lines of a title or a prompt may come before the first record.
const MAX_PREAMBLE: u64 = 5;
const EXPECTED: &str = "expected an MDT, or a record as lfs changelog prints it, such as \
    7 01CREAT 10:20:30.123456789 2026.01.31 0x0 t=[0x200000401:0x1:0x0] p=[0x200000007:0x1:0x0] name";

pub struct Reader {
    input: BufReader<File>,
    file: String,
    /// The line after the last record, without its end, and its number.
    ahead: Option<Vec<u8>>,
    line: u64,
    /// Whether lines end in CRLF, as the first does. Otherwise a CR belongs to a name.
    has_crlf: Option<bool>,
    /// Whether the last line that was read lacks its end.
    is_cut: bool,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let file = path.display().to_string();
        let input = File::open(path).map_err(|cause| Error::Device {
            device: file.clone(),
            cause: metafusion_ldiskfs::Error::Open(cause),
        })?;
        let mut reader = Self {
            input: BufReader::new(input),
            file,
            ahead: None,
            line: 0,
            has_crlf: None,
            is_cut: false,
        };
        let mut first_other = None;
        while reader.advance()?.is_some_and(|line| head(line).is_none())
            && reader.line <= MAX_PREAMBLE
        {
            first_other = first_other.or(reader
                .ahead
                .as_deref()
                .filter(|it| !is_blank(it))
                .map(|_| reader.line));
        }
        match first_other.filter(|_| reader.ahead.as_deref().and_then(head).is_none()) {
            Some(line) => Err(reader.fault(line, EXPECTED)),
            None => Ok(reader),
        }
    }

    fn fault(&self, line: u64, problem: impl std::fmt::Display) -> Error {
        Error::ChangelogText { file: self.file.clone(), line, problem: problem.to_string() }
    }

    fn advance(&mut self) -> Result<Option<&[u8]>> {
        let mut line = Vec::new();
        self.line += 1;
        let read = (&mut self.input).take(MAX_LINE).read_until(b'\n', &mut line);
        let len = read.map_err(|cause| self.fault(self.line, cause))?;
        if len as u64 == MAX_LINE || line.contains(&0) {
            return Err(self.fault(self.line, format!("not UTF-8 or ASCII text; {EXPECTED}")));
        }
        self.is_cut |= line.pop_if(|&mut it| it == b'\n').is_none() && !is_blank(&line);
        if *self.has_crlf.get_or_insert(line.ends_with(b"\r")) {
            line.pop_if(|&mut it| it == b'\r');
        }
        if self.line == 1 && line.starts_with("\u{FEFF}".as_bytes()) {
            line.drain(..3);
        }
        self.ahead = (len > 0).then_some(line);
        Ok(self.ahead.as_deref())
    }

    fn record(&mut self, mut text: Vec<u8>) -> Result<Record> {
        let (first, mut kept) = (self.line, text.len());
        while let Some(line) = self.advance()?.filter(|line| !starts_like_a_record(line)) {
            if text.len() as u64 <= MAX_LINE {
                text.extend(b"\n".iter().chain(line));
            }
            kept = if is_blank(line) { kept } else { text.len() };
        }
        let record = parse(&text[..kept]).ok_or_else(|| self.fault(first, EXPECTED))?;
        if self.is_cut && self.ahead.is_none() && !record.name.is_empty() {
            return Err(self.fault(
                first,
                "the line has no end, so its name may be cut short; if it is whole, add a newline",
            ));
        }
        Ok(record)
    }
}

impl Iterator for Reader {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        let text = self.ahead.take()?;
        Some(self.record(text))
    }
}

fn is_blank(line: &[u8]) -> bool {
    line.trim_ascii().is_empty()
}

/// A damaged record must fail, and not pass for the rest of the name before it.
fn starts_like_a_record(line: &[u8]) -> bool {
    let line = line.trim_ascii_start();
    let digits = line.iter().take_while(|it| it.is_ascii_digit()).count();
    digits > 0 && matches!(line[digits..], [b' ', b'0'..=b'9', b'0'..=b'9', b'A'..=b'Z', ..])
}

/// Takes the text up to the next space, and leaves that.
fn word<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    *rest = rest.trim_ascii_start();
    let len = rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len());
    str::from_utf8(rest.split_off(..len)?).ok()
}

/// Takes ` key=value`, whose value ends before the first of `ends`.
fn field<'a>(rest: &mut &'a [u8], key: &str, ends: &[&str]) -> Option<&'a [u8]> {
    *rest = rest.strip_prefix(key.as_bytes())?;
    let is_end = |&at: &usize| ends.iter().any(|end| rest[at..].starts_with(end.as_bytes()));
    rest.split_off(..(0..rest.len()).find(is_end).unwrap_or(rest.len()))
}

/// C's `%#x` writes zero with no prefix.
fn fid(text: &[u8]) -> Option<Fid> {
    match text.strip_prefix(b"[0:") {
        Some(rest) => Fid::parse(&[b"[0x0:", rest].concat()),
        None => Fid::parse(text),
    }
}

/// The fields that every record has, and what follows them.
fn head(mut rest: &[u8]) -> Option<(Record, &[u8])> {
    let index = word(&mut rest)?.parse().ok()?;
    let (kind, name) = word(&mut rest)?.split_at_checked(2)?;
    let kind = kind.parse().ok().filter(|&it| [name, "UNKNOWN"].contains(&type_name(it)))?;
    let numbers =
        |text: &str| text.split([':', '.']).map(str::parse).collect::<Result<Vec<u32>, _>>().ok();
    let [hour, minute, second, nano] = numbers(word(&mut rest)?)?[..] else { return None };
    let [year, month, day] = numbers(word(&mut rest)?)?[..] else { return None };
    let time = NaiveDate::from_ymd_opt(year.try_into().ok()?, month, day)?
        .and_time(NaiveTime::from_hms_nano_opt(hour, minute, second, nano)?);
    let record = Record {
        index,
        kind,
        time: time.and_utc().timestamp_nanos_opt()?,
        flags: u16::from_str_radix(word(&mut rest)?.strip_prefix("0x")?, 16).ok()?,
        target: fid(word(&mut rest)?.strip_prefix("t=")?.as_bytes())?,
        ..Record::default()
    };
    Some((record, rest))
}

fn parse(text: &[u8]) -> Option<Record> {
    let (mut record, mut rest) = head(text)?;
    let rest = &mut rest;
    record.job = field(rest, " j=", &[" ef=0x", " p=["]).unwrap_or_default().into();
    field(rest, " ef=", &[" "]);
    if let Some(owner) = field(rest, " u=", &[" "]) {
        let (uid, gid) = str::from_utf8(owner).ok()?.split_once(':')?;
        record.owner = Some([uid.parse().ok()?, gid.parse().ok()?]);
    }
    record.nid = field(rest, " nid=", &[" "]).unwrap_or_default().into();
    record.open_mode = field(rest, " m=", &[" "]).map(<[u8; 3]>::try_from).transpose().ok()?;
    record.xattr = field(rest, " x=", &[" p=["]).unwrap_or_default().into();
    record.parent = field(rest, " p=", &[" "]).map_or(Some(Fid::default()), fid)?;
    let ends: &[_] = if [RENAME, MIGRATE].contains(&record.kind) { &[" s=[0"] } else { &[] };
    record.name = field(rest, " ", ends).unwrap_or_default().into();
    if let Some(source) = field(rest, " s=", &[" "]) {
        (record.source, record.source_parent) = (fid(source)?, fid(field(rest, " sp=", &[" "])?)?);
        record.source_name = field(rest, " ", &[])?.into();
    }
    let is_name = |name: &[u8]| name.len() <= MAX_NAME && !name.contains(&b'/');
    let is_one_line = ![&record.job, &record.nid].iter().any(|it| it.contains(&b'\n'));
    let is_whole = !(MARK + 1..=RENAME).contains(&record.kind) || !record.name.is_empty();
    (rest.is_empty()
        && is_whole
        && is_one_line
        && is_name(&record.name)
        && is_name(&record.source_name))
    .then_some(record)
}
