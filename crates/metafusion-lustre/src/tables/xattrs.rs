//! The table of extended attributes.

use std::sync::Arc;

use arrow_array::{BinaryArray, StringArray};
use arrow_schema::{DataType, Field};

use super::column::Column;
use super::raw;
use crate::attr::acl;
use crate::records::{Needs, XattrRow};

pub fn columns() -> Vec<Column> {
    const NEEDS: Needs = Needs::XATTRS;
    let name = Field::new("name", DataType::Utf8, false);
    vec![
        raw::fid(),
        Column::text(name, NEEDS, |cells, row: &XattrRow, column| {
            column.push(cells.records.get(row.name));
        }),
        Column::custom(Field::new("value", DataType::Binary, false), NEEDS, |cells| {
            let values = cells.each().map(|row: &XattrRow| cells.records.get(row.value));
            Ok(Arc::new(BinaryArray::from_iter_values(values)))
        }),
        Column::custom(Field::new("text", DataType::Utf8, true), NEEDS, |cells| {
            let text = |row: &XattrRow| {
                let value = cells.records.get(row.value);
                match cells.records.get(row.name).starts_with(b"system.posix_acl_") {
                    true => acl::to_text(value).map(std::borrow::Cow::Owned),
                    false => plain_text(value).map(Into::into),
                }
            };
            Ok(Arc::new(StringArray::from_iter(cells.each().map(text))))
        }),
        Column::of("home", NEEDS, |row: &XattrRow| row.home),
        raw::device(),
    ]
}

/// Programs in C often store the NUL that ends their text.
fn plain_text(value: &[u8]) -> Option<&str> {
    let text = str::from_utf8(value.strip_suffix(b"\0").unwrap_or(value)).ok()?;
    (!text.contains(|it: char| it.is_control() && !it.is_ascii_whitespace())).then_some(text)
}
