//! CSV, JSON and NDJSON.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;

use super::Format;
use super::cell::{Cell, write_csv_text, write_json_text};

pub fn opening(schema: &Schema, format: Format) -> Vec<u8> {
    let mut out = Vec::new();
    match format {
        Format::Csv => {
            for (index, field) in schema.fields().iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_csv_text(field.name().as_bytes(), &mut out);
            }
            out.push(b'\n');
        }
        Format::Json => out.push(b'['),
        Format::Ndjson | Format::Table | Format::Readable => {}
    }
    out
}

pub fn closing(format: Format) -> &'static [u8] {
    if format == Format::Json { b"\n]\n" } else { b"" }
}

/// The text of some rows, when no row comes before them.
pub fn as_first(rows: &[u8], format: Format) -> &[u8] {
    if format == Format::Json { &rows[1..] } else { rows }
}

pub fn rows(batch: &RecordBatch, format: Format) -> Result<Vec<u8>> {
    let schema = batch.schema();
    let columns = schema.fields().iter().zip(batch.columns());
    let mut cells = columns
        .map(|(field, column)| Cell::new(field, column, format))
        .collect::<Result<Vec<_>>>()?;
    // What comes before each value, after a row, and in place of NULL.
    let before = schema.fields().iter().enumerate().map(|(index, field)| {
        let mut text = match (format, index) {
            (Format::Csv, 0) => b"".to_vec(),
            (Format::Json, 0) => b",\n{".into(),
            (_, 0) => b"{".into(),
            _ => b",".into(),
        };
        if format != Format::Csv {
            write_json_text(field.name().as_bytes(), &mut text);
            text.push(b':');
        }
        text
    });
    let before: Vec<_> = before.collect();
    let (after, null): (&[u8], &[u8]) = match format {
        // A blank line would be passed over by most readers.
        Format::Csv => (b"\n", if cells.len() == 1 { b"\"\"" } else { b"" }),
        Format::Json => (b"}", b"null"),
        Format::Ndjson | Format::Table | Format::Readable => (b"}\n", b"null"),
    };
    let mut out = Vec::new();
    for row in 0..batch.num_rows() {
        for (cell, before) in cells.iter_mut().zip(&before) {
            match before[..] {
                [byte] => out.push(byte),
                _ => out.extend_from_slice(before),
            }
            if !cell.write(row, &mut out)? {
                out.extend_from_slice(null);
            }
        }
        out.extend_from_slice(after);
        if row == 15 {
            out.reserve(out.len() * batch.num_rows() / 14);
        }
    }
    Ok(out)
}
