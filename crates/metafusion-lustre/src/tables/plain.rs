//! Tables whose rows are not inodes of an MDT, but plain values.

use std::sync::{Arc, LazyLock};

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use metafusion_schema::TextColumn;

use super::column::Value;
use crate::Result;

type Build<R> = dyn Fn(&[R]) -> Result<ArrayRef> + Send + Sync;

/// A column of rows of type `R`.
pub struct Plain<R> {
    field: Field,
    build: Box<Build<R>>,
}

impl<R> Plain<R> {
    pub fn of<V: Value>(name: &str, value: impl Fn(&R) -> V + Send + Sync + 'static) -> Self {
        let build = move |rows: &[R]| V::collect(rows.iter().map(&value));
        Self { field: Field::new(name, V::data_type(), V::NULLABLE), build: Box::new(build) }
    }

    pub fn text(name: &str, value: impl Fn(&R) -> Option<&[u8]> + Send + Sync + 'static) -> Self {
        let build = move |rows: &[R]| {
            let mut column = TextColumn::with_capacity(rows.len(), 16);
            rows.iter().for_each(|row| column.push_option(value(row)));
            Ok(Arc::new(column.finish()?) as _)
        };
        Self { field: Field::new(name, DataType::Utf8, true), build: Box::new(build) }
    }
}

pub struct PlainTable<R>(LazyLock<Vec<Plain<R>>>);

impl<R> PlainTable<R> {
    pub const fn new(columns: fn() -> Vec<Plain<R>>) -> Self {
        Self(LazyLock::new(columns))
    }

    pub fn schema(&self) -> SchemaRef {
        Schema::new(self.0.iter().map(|it| it.field.clone()).collect::<Vec<_>>()).into()
    }

    /// The columns at `projection`.
    pub fn batch(&self, rows: &[R], projection: &[usize]) -> Result<RecordBatch> {
        let columns =
            projection.iter().map(|&at| (self.0[at].build)(rows)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let schema = self.schema().project(projection)?.into();
        Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
    }
}
