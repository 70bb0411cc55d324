//! One name for each inode. The rows of inodes that may have several wait in a sort, which spills.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray,
};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionContext;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use metafusion::extension::{received, sort_by_first_column, spawn};
use tokio::sync::mpsc::{Sender, channel};

use super::sink::Line;
use crate::Result;

static HELD: LazyLock<SchemaRef> = LazyLock::new(|| {
    use DataType::{Binary, Int64, Utf8};
    // The key is an inode and then a line, so that the same line is chosen in every run.
    let columns = [("key", Binary), ("inode_len", Int64), ("owner", Utf8), ("size", Int64)];
    Schema::new(Vec::from(columns.map(|(name, kind)| Field::new(name, kind, true)))).into()
});

pub struct Unique {
    inlet: Sender<RecordBatch>,
    sorted: BoxFuture<'static, Result<SendableRecordBatchStream, DataFusionError>>,
}

impl Unique {
    pub fn new(ctx: &SessionContext) -> Self {
        let ((inlet, held), context) = (channel(2), ctx.task_ctx());
        let held = received(held).map(Ok);
        let sorted = spawn(async move { sort_by_first_column(vec![held], &HELD, &context).await });
        Self { inlet, sorted: async { sorted.await? }.boxed() }
    }

    /// Takes lines, each with what tells its inode from others.
    pub async fn hold(&mut self, lines: &[(String, Line<'_>)]) -> Result<()> {
        let key = |(inode, line): &(String, Line)| [inode.as_bytes(), line.text].concat();
        let columns: [ArrayRef; 4] = [
            Arc::new(BinaryArray::from_iter_values(lines.iter().map(key))),
            Arc::new(Int64Array::from_iter_values(lines.iter().map(|it| it.0.len() as i64))),
            Arc::new(StringArray::from_iter(lines.iter().map(|it| it.1.owner.as_deref()))),
            Arc::new(Int64Array::from_iter(lines.iter().map(|it| it.1.size))),
        ];
        let batch = RecordBatch::try_new(Arc::clone(&HELD), columns.into());
        // If the sort has failed, `release` says why.
        let _ = self.inlet.send(batch.map_err(DataFusionError::from)?).await;
        Ok(())
    }

    /// Gives `deliver` the first line of each inode, some at a time.
    pub async fn release(self, mut deliver: impl FnMut(&[Line]) -> Result<()>) -> Result<()> {
        drop(self.inlet);
        let (mut sorted, mut last) = (self.sorted.await?, Vec::new());
        while let Some(batch) = sorted.try_next().await? {
            let (keys, owners) =
                (batch["key"].as_binary::<i32>(), batch["owner"].as_string::<i32>());
            let [lengths, sizes] =
                ["inode_len", "size"].map(|it| batch[it].as_primitive::<Int64Type>());
            let mut lines = Vec::new();
            for row in 0..batch.num_rows() {
                let (inode, text) = keys.value(row).split_at(lengths.value(row) as usize);
                if inode != last {
                    inode.clone_into(&mut last);
                    lines.push(Line {
                        text,
                        owner: owners.is_valid(row).then(|| owners.value(row).into()),
                        size: sizes.is_valid(row).then(|| sizes.value(row)),
                    });
                }
            }
            deliver(&lines)?;
        }
        Ok(())
    }
}
