//! How a scan shows itself in `EXPLAIN`.

use std::fmt;

use datafusion::arrow::datatypes::Schema;
use datafusion::physical_plan::DisplayFormatType;

pub fn projection(schema: &Schema) -> String {
    let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    format!("projection=[{}]", names.join(", "))
}

/// Writes `key=value` parts. The tree format needs a line for each.
pub fn write(parts: &[String], format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
    f.write_str(&parts.join(if format == DisplayFormatType::TreeRender { "\n" } else { ", " }))
}
