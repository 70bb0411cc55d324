//! Icicle's records. A value that the source does not know is `null`.

use std::borrow::Cow;

use chrono::DateTime;
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Int32Type, Int64Type, SchemaRef, TimestampMicrosecondType,
};
use metafusion::extension::STATISTICS;
use metafusion::schema::{FileKind, symbolic_mode};
use serde::Serialize;

use crate::compare::retain;
use crate::{Result, Version};

const MAX_SUBJECT_BYTES: usize = 500;
const MAX_FIELD_BYTES: usize = 32_000;
const PRIMARY_COLUMNS: [&str; 10] =
    ["path", "type", "mode", "uid", "gid", "size", "atime", "ctime", "mtime", "fileset"];
/// Our names and Icicle's.
const IDS: [(&str, &str); 2] = [("uid", "user_id"), ("gid", "group_id")];
const DATES: [(&str, &str); 3] =
    [("atime", "access_date"), ("ctime", "change_date"), ("mtime", "mod_date")];

#[derive(Clone, Copy)]
pub enum Index {
    Primary,
    Aggregate,
}

impl Index {
    pub fn name(self) -> &'static str {
        ["primary", "aggregate"][self as usize]
    }

    /// The columns that its records are made from. The first gives the subject.
    pub fn columns(self, version: &Version) -> Result<SchemaRef> {
        if let Self::Aggregate = self {
            return Ok(version.layout.aggregate()?.partial().schema());
        }
        let files = version.layout.schema()?;
        let positions = PRIMARY_COLUMNS
            .iter()
            .map(|name| files.index_of(name))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(files.project(&positions)?.into())
    }

    /// The rows that Icicle has a record for.
    pub fn select(self, rows: &RecordBatch) -> Result<RecordBatch> {
        retain(rows, |at| {
            let row = Row { rows, at };
            match self {
                Self::Primary => FileKind::counts_as_file(row.text("type")),
                Self::Aggregate => {
                    matches!(row.text("kind"), Some("user_id" | "group_id" | "dir"))
                        && row.number("file_count") > Some(0)
                }
            }
        })
    }

    /// Appends the content of a row's record, as JSON.
    pub fn write_content(self, rows: &RecordBatch, at: usize, out: &mut Vec<u8>) {
        out.push(b'{');
        let (row, mut content) =
            (Row { rows, at }, Content { fields: out, raw: Vec::with_capacity(256) });
        match self {
            Self::Primary => content.primary(row),
            Self::Aggregate => content.aggregate(row),
        }
        let Content { mut raw, .. } = content;
        raw.pop();
        [&br#""_raw":{"#[..], &raw, b"}}"].iter().for_each(|part| out.extend_from_slice(part));
    }
}

/// A key that is too long starts with its checksum, and so unlike any path or principal.
pub fn subject(key: &str) -> Cow<'_, str> {
    shortened(key, MAX_SUBJECT_BYTES)
}

fn shortened(text: &str, most: usize) -> Cow<'_, str> {
    if text.len() <= most {
        return text.into();
    }
    let head = format!("long::{}::", blake3::hash(text.as_bytes()));
    [&head, &text[..text.floor_char_boundary(most - head.len())]].concat().into()
}

#[derive(Clone, Copy)]
struct Row<'a> {
    rows: &'a RecordBatch,
    at: usize,
}

impl<'a> Row<'a> {
    fn text(self, name: &str) -> Option<&'a str> {
        let texts = self.rows[name].as_string::<i32>();
        texts.is_valid(self.at).then(|| texts.value(self.at))
    }

    /// A time is in whole seconds.
    fn number(self, name: &str) -> Option<i128> {
        let (column, at) = (&self.rows[name], self.at);
        column.is_valid(at).then(|| match column.data_type() {
            DataType::Int32 => column.as_primitive::<Int32Type>().value(at).into(),
            DataType::Int64 => column.as_primitive::<Int64Type>().value(at).into(),
            DataType::Decimal128(..) => column.as_primitive::<Decimal128Type>().value(at),
            _ => column
                .as_primitive::<TimestampMicrosecondType>()
                .value(at)
                .div_euclid(1_000_000)
                .into(),
        })
    }
}

/// The members of two objects of JSON, each with a comma after it.
struct Content<'a> {
    fields: &'a mut Vec<u8>,
    raw: Vec<u8>,
}

pub fn write_json(out: &mut Vec<u8>, value: impl Serialize) {
    serde_json::to_writer(out, &value).expect("plain data");
}

pub fn write_member(out: &mut Vec<u8>, name: &str, value: impl Serialize) {
    write_json(out, name);
    out.push(b':');
    write_json(out, value);
    out.push(b',');
}

impl Content<'_> {
    fn set(&mut self, name: &str, value: impl Serialize) {
        write_member(self.fields, name, value);
    }

    /// Sets a field to the text of a number, and its raw twin to the number.
    fn set_both(&mut self, name: &str, number: Option<i128>, text: fn(i128) -> Option<String>) {
        self.set(name, number.and_then(text));
        write_member(&mut self.raw, name, number.map(narrowed));
    }

    fn primary(&mut self, row: Row) {
        let letter = if row.text("type") == Some("link") { "l" } else { "f" };
        self.set("file_type", row.text("type").map(|_| letter));
        self.set("file_size", row.number("size").map(narrowed));
        IDS.iter().for_each(|(ours, theirs)| self.set_both(theirs, row.number(ours), decimal));
        self.set(
            "mode_first_char",
            row.number("mode").and_then(mode_text).map(|mode| mode[..1].to_owned()),
        );
        self.set_both("mode", row.number("mode"), mode_text);
        DATES.iter().for_each(|(ours, theirs)| self.set_both(theirs, row.number(ours), date));
        self.set("filename", row.text("path").map(|path| shortened(path, MAX_FIELD_BYTES)));
        if let Some(fileset) = row.text("fileset") {
            self.set("fileset_name", shortened(fileset, MAX_FIELD_BYTES));
        }
    }

    fn aggregate(&mut self, row: Row) {
        match (row.text("kind").unwrap_or_default(), row.text("key").unwrap_or_default()) {
            ("dir", path) => self.set("dir", shortened(path, MAX_FIELD_BYTES)),
            (kind, id) => self.set_both(kind, id.parse().ok(), decimal),
        }
        self.set_both("file_count", row.number("file_count"), decimal);
        for name in STATISTICS.iter().chain(&["total"]) {
            self.set_both(
                &format!("file_size_{name}_in_bytes"),
                row.number(&format!("size_{name}")),
                decimal,
            );
        }
        for (ours, theirs) in DATES {
            for name in STATISTICS {
                self.set_both(
                    &format!("{theirs}_{name}"),
                    row.number(&format!("{ours}_{name}")),
                    date,
                );
            }
        }
    }
}

/// Globus's integers have 64 bits. The text beside it has all of a larger total.
fn narrowed(number: i128) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

fn decimal(number: i128) -> Option<String> {
    Some(number.to_string())
}

fn date(seconds: i128) -> Option<String> {
    let time = DateTime::from_timestamp_secs(seconds.try_into().ok()?)?;
    Some(format!("{} +00:00", time.naive_utc()))
}

fn mode_text(mode: i128) -> Option<String> {
    String::from_utf8(symbolic_mode(mode.try_into().ok()?).into()).ok()
}
